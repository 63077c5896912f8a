// Streams large files into a per-user cache, in which each file is named by its checksum.
import { createHash, hash } from "node:crypto";
import { createReadStream, createWriteStream, existsSync } from "node:fs";
import { chmod, mkdir, open, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import { throwError } from "./diagnostics.ts";
import { fetchWithProxy } from "./fetch.ts";
import { getCachePath } from "./home.ts";
import { createIoError, wrapIoErrors } from "./io-errors.ts";
import { isRunning } from "./process-identity.ts";
import { type ProgramOptions, runProgram } from "./process.ts";

export interface Source {
  /** A path or a URL. */
  location: string;
  /** The checksum of the file at `location`, before decompression. */
  sha256: string;
}

const MAGIC_NUMBERS = {
  gzip: "1f8b",
  xz: "fd377a585a00",
  bzip2: "425a68",
  zstd: "28b52ffd",
  zip: "504b0304",
  qcow2: "514649fb",
  VMDK: "4b444d56",
  VHDX: "76686478",
};
/** Process-wide, because concurrent steps can request the same file. */
const pendingWrites = new Map<string, Promise<void>>();

function isUrl(location: string): boolean {
  return /^https?:\/\//i.test(location);
}

/** Removes the query of a URL, which can contain a signature. */
export function redactLocation(location: string): string {
  return isUrl(location) ? location.replace(/\?.*/s, "") : location;
}

export function getDownloadPath(name: string): string {
  return getCachePath("downloads", name);
}

export async function openSource(location: string, signal?: AbortSignal): Promise<Readable> {
  if (!isUrl(location)) return createReadStream(location, { signal });
  const response = await fetchWithProxy(location, { signal, headers: { "accept-encoding": "identity" } });
  if (!response.ok || !response.body) throw new Error(`the server returned HTTP ${response.status}`);
  return Readable.from(response.body);
}

/** Cached until the file changes, because reading gigabytes is too slow for a preview. */
export async function computeChecksum(path: string): Promise<string> {
  const { dev, ino, size, ctimeNs } = await stat(path, { bigint: true });
  const checksumPath = getDownloadPath(`${hash("sha256", `${dev} ${ino} ${size} ${ctimeNs}`)}.sum`);
  const cachedChecksum = await readFile(checksumPath, "utf8").catch(() => "");
  if (cachedChecksum.length === 64) return cachedChecksum;
  const hasher = createHash("sha256");
  await pipeline(createReadStream(path), hasher);
  const checksum = hasher.digest("hex");
  // The home directory may be read-only.
  await ensureCacheFile(checksumPath, (temporaryPath) => writeFile(temporaryPath, checksum)).catch(() => {});
  return checksum;
}

/** Returns a key of `MAGIC_NUMBERS`, or `raw`. */
export async function detectFormat(path: string): Promise<string> {
  await using file = await open(path);
  const header = (await file.read(Buffer.alloc(8))).buffer.toString("hex");
  return Object.entries(MAGIC_NUMBERS).find(([, magicNumber]) => header.startsWith(magicNumber))?.[0] ?? "raw";
}

/** Returns the path of a verified, decompressed copy of `source`. */
export function downloadFile({ location, sha256 }: Source, signal?: AbortSignal): Promise<string> {
  const verifyChecksum = (actual: string): void => {
    if (actual === sha256) return;
    const message = `${redactLocation(location)} has the SHA-256 ${actual}, not ${sha256}.`;
    throwError("download/checksum-mismatch", message, "Verify the file's origin, then correct its location or sha256.");
  };
  const saveResponse = async (temporaryPath: string): Promise<void> => {
    const hasher = createHash("sha256");
    const body = (await openSource(location, signal)).on("data", (chunk: Buffer) => hasher.update(chunk));
    await pipeline(body, createWriteStream(temporaryPath));
    verifyChecksum(hasher.digest("hex"));
  };
  return wrapIoErrors("download/failed", `fetch ${redactLocation(location)}`, async () => {
    const decompressedPath = getDownloadPath(sha256);
    if (existsSync(decompressedPath)) return decompressedPath;
    if (!isUrl(location)) verifyChecksum(await computeChecksum(location));
    const path = isUrl(location) ? await ensureCacheFile(`${decompressedPath}.download`, saveResponse) : location;
    const format = await detectFormat(path);
    if (format !== "gzip" && format !== "xz") return path;
    await ensureCacheFile(decompressedPath, (outputFile) =>
      format === "gzip"
        ? pipeline(createReadStream(path), createGunzip(), createWriteStream(outputFile), { signal })
        : extractFile("xz", ["--decompress", "--stdout", "--", path], { outputFile, signal }),
    );
    if (isUrl(location)) await rm(path, { force: true });
    return decompressedPath;
  });
}

export function getProgramPath({ sha256 }: Source, name: string): string {
  return getDownloadPath(`${sha256}.${name}`);
}

/** Extracts the executable `name` from the tar archive `source` to `getProgramPath(source, name)`. */
export function downloadProgram(source: Source, name: string, signal?: AbortSignal): Promise<string> {
  return ensureCacheFile(getProgramPath(source, name), async (outputFile) => {
    await extractFile("tar", ["-xOf", await downloadFile(source, signal), name], { outputFile, signal });
    await chmod(outputFile, 0o755);
  });
}

async function extractFile(command: string, args: string[], options: ProgramOptions): Promise<void> {
  const { isOk, stderr } = await runProgram(command, args, options);
  if (!isOk) throw createIoError("download/failed", `run ${command} ${args.join(" ")}`, stderr);
}

/** Creates `path` atomically unless it exists, and removes the temporary files of killed processes. */
async function ensureCacheFile(path: string, write: (temporaryPath: string) => Promise<void>): Promise<string> {
  const createFile = async (): Promise<void> => {
    const [directory, temporaryPath] = [dirname(path), `${path}.draft-${process.pid}`];
    await mkdir(directory, { recursive: true, mode: 0o700 });
    for (const name of await readdir(directory)) {
      const [stem, pid] = name.split(".draft-");
      if (pid && stem === basename(path) && !isRunning(Number(pid))) await rm(join(directory, name), { force: true });
    }
    try {
      await write(temporaryPath);
      await using file = await open(temporaryPath);
      await file.sync();
      await rename(temporaryPath, path);
    } finally {
      await rm(temporaryPath, { force: true });
    }
  };
  if (existsSync(path)) return path;
  await pendingWrites.getOrInsertComputed(path, () => createFile().finally(() => pendingWrites.delete(path)));
  return path;
}
