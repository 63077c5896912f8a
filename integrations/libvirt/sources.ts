// Resolves the image and the boot config from which a guest is created.
import assert from "node:assert";
import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { computeChecksum, getDownloadPath, openSource, redactLocation, type Source } from "../../lib/download.ts";
import { expandHome } from "../../lib/home.ts";
import { wrapIoErrors } from "../../lib/io-errors.ts";
import { parseJson } from "../../lib/json.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { readTextFile } from "../../lib/text-file.ts";
import type { BootConfigSettings, ImageSettings } from "./schema.ts";
import { buildSeedImage } from "./seed-image.ts";

export interface Image extends Source {
  /** A new release of the stream applies only to new guests. */
  isFromStream?: boolean;
  /** The file neither exists nor is cached. This is an error only if the pool has no copy. */
  isMissing?: boolean;
}

export interface BootConfig {
  extension: "ign" | "iso";
  body: Buffer;
  /** Independent of JSON whitespace and line endings. */
  sha256: string;
}

export type SourceSettings = BootConfigSettings & { hostname: string; image: ImageSettings };

export interface GuestSource {
  image: Image;
  bootConfig?: BootConfig;
}

interface CoreOsStream {
  architectures?: { x86_64?: { artifacts?: { qemu?: { formats?: Record<string, { disk?: Partial<Source> }> } } } };
}

export const MAX_FILE_MIB = 16;
const STREAM_TIMEOUT_MS = 30_000;
const imagesByRun = new WeakMap<ObjectCache, Map<string, Promise<Image>>>();

/** `path` is the guest's path in the stack config. */
export async function observeSource(cache: ObjectCache, path: string, guest: SourceSettings): Promise<GuestSource> {
  const pendingBootConfig = cache.poll(path, () => readBootConfig(path, guest));
  const [image, bootConfig] = await Promise.all([resolveImage(cache, guest.image), pendingBootConfig]);
  return { image, bootConfig };
}

/** Reads each image once for `cache`, so that the release of a stream cannot change during a run. */
export function resolveImage(cache: ObjectCache, settings: ImageSettings): Promise<Image> {
  const { file, url, stream, sha256 } = settings;
  const location = file ? expandHome(file) : (url ?? stream);
  assert(location, "imageSchema requires file, url or stream");
  return imagesByRun.getOrInsert(cache, new Map()).getOrInsertComputed(JSON.stringify(settings), () =>
    wrapIoErrors("download/failed", `read the image ${redactLocation(location)}`, async () => {
      if (stream) return readStreamImage(stream);
      if (!sha256) return { location, sha256: await computeChecksum(location) };
      return { location, sha256, isMissing: !url && !existsSync(location) && !existsSync(getDownloadPath(sha256)) };
    }),
  );
}

async function readStreamImage(streamLocation: string): Promise<Image> {
  const chunks: Buffer[] = [];
  let byteCount = 0;
  const body: AsyncIterable<Buffer> = await openSource(streamLocation, AbortSignal.timeout(STREAM_TIMEOUT_MS));
  for await (const chunk of body) {
    byteCount += chunk.length;
    if (byteCount > MAX_FILE_MIB * 2 ** 20) throw new Error(`the stream is larger than ${MAX_FILE_MIB} MiB`);
    chunks.push(chunk);
  }
  const stream = parseJson(Buffer.concat(chunks).toString()) as CoreOsStream | undefined;
  const formats = Object.entries(stream?.architectures?.x86_64?.artifacts?.qemu?.formats ?? {});
  const { location, sha256 } = formats.find(([name]) => name.startsWith("qcow2"))?.[1].disk ?? {};
  if (location && sha256 && /^[0-9a-f]{64}$/.test(sha256)) return { location, sha256, isFromStream: true };
  throw new Error("the file is not a CoreOS stream with a QEMU image for x86_64");
}

async function readBootConfig(configPath: string, settings: SourceSettings): Promise<BootConfig | undefined> {
  const readSetting = async (key: "ignition" | "cloudInit"): Promise<string | undefined> => {
    const file = settings[`${key}File`];
    return file ? readTextFile(file, MAX_FILE_MIB, "The file", `Correct ${configPath}.${key}File.`) : settings[key];
  };
  const ignition = await readSetting("ignition");
  if (ignition !== undefined) return encodeIgnition(parseIgnition(ignition, `The Ignition config of ${configPath}`));
  const userData = await readSetting("cloudInit");
  if (userData === undefined) return undefined;
  // A checkout with CRLF line endings must have the same checksum, and a script with CRLF does not run.
  const files = {
    "user-data": userData.replaceAll("\r\n", "\n"),
    "meta-data": JSON.stringify({ "instance-id": settings.hostname, "local-hostname": settings.hostname }),
  };
  return { extension: "iso", body: buildSeedImage(files), sha256: hash("sha256", JSON.stringify(files)) };
}

export function parseIgnition(text: string, description: string): Record<string, unknown> {
  const config = parseJson(text);
  if (isPlainObject(config) && isPlainObject(config.ignition) && config.ignition.version) return config;
  const hint = "Use an Ignition config. Convert a Butane file with butane first.";
  throwError("file/invalid", `${description} is not JSON with an ignition.version field.`, hint);
}

export function encodeIgnition(config: object): BootConfig {
  const body = Buffer.from(JSON.stringify(config));
  return { extension: "ign", body, sha256: hash("sha256", body) };
}
