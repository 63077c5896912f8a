import { mkdir, realpath, rename, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";

/** Writes `path`, or the target of that symbolic link, atomically. */
export async function replaceFile(path: string, contents: string | Buffer, mode: number): Promise<void> {
  const target = await realpath(path).catch(() => path);
  const temporaryPath = `${target}.pulumi-runbooks`;
  await mkdir(dirname(target), { recursive: true });
  await rm(temporaryPath, { force: true });
  await writeFile(temporaryPath, contents, { mode, flag: "wx", flush: true });
  await rename(temporaryPath, target);
}
