// Inspects and writes the local directory that receives downloaded files.
import { createHash } from "node:crypto";
import { constants, createReadStream, existsSync } from "node:fs";
import { access, mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { createError, type Diagnostic, getErrorMessage, throwError } from "../../lib/diagnostics.ts";

export interface DirectoryState {
  /** The SHA-256 of each existing file, by name. */
  checksums: Record<string, string | undefined>;
  writeError?: string;
}

export interface FileSet {
  directory: string;
  files: Record<string, Buffer>;
}

export async function inspectDirectory(directory: string, fileNames: string[]): Promise<DirectoryState> {
  const state: DirectoryState = { checksums: {} };
  const recordError = (error: NodeJS.ErrnoException): void => {
    if (error.code !== "ENOENT") state.writeError ??= getErrorMessage(error);
  };
  let existingPath = resolve(directory);
  while (!existsSync(existingPath)) existingPath = dirname(existingPath);
  // The trailing dot makes the check fail if `existingPath` is a file.
  await access(`${existingPath}/.`, constants.W_OK).catch(recordError);
  for (const name of fileNames) {
    const hash = createHash("sha256");
    const reading = pipeline(createReadStream(join(directory, name)), hash);
    await reading.then(() => (state.checksums[name] = hash.digest("hex")), recordError);
  }
  return state;
}

/** `configKey` is the key whose value is `directory`. */
export function checkDirectoryWritable(configKey: string, directory: string, state?: DirectoryState): Diagnostic[] {
  if (!state?.writeError) return [];
  const message = `${configKey} ${directory} cannot be written: ${state.writeError}`;
  return [createError("file/unwritable", message, "Choose a directory that this user can write to.")];
}

/** Writes all files to temporary paths before the first rename, so that a failed write keeps the old files. */
export async function writeFiles({ directory, files }: FileSet): Promise<void> {
  const getTemporaryPath = (name: string): string => join(directory, `.${name}.partial`);
  const removeTemporaryFiles = (): Promise<unknown> =>
    Promise.allSettled(Object.keys(files).map((name) => rm(getTemporaryPath(name), { force: true })));
  try {
    await mkdir(directory, { recursive: true });
    await removeTemporaryFiles();
    for (const [name, body] of Object.entries(files))
      await writeFile(getTemporaryPath(name), body, { flag: "wx", flush: true });
    for (const name of Object.keys(files)) await rename(getTemporaryPath(name), join(directory, name));
  } catch (error) {
    await removeTemporaryFiles();
    const message = `Could not write to ${directory}: ${getErrorMessage(error)}`;
    throwError("file/unwritable", message, "Make the directory writable, then run again.");
  }
}
