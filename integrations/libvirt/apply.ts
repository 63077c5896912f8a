// Applies planned changes to a hypervisor.
import { stat } from "node:fs/promises";
import { throwError } from "../../lib/diagnostics.ts";
import { detectFormat, downloadFile, redactLocation, type Source } from "../../lib/download.ts";
import { readUploads } from "./host.ts";
import { getBaseImageStem, getUploadName } from "./names.ts";
import { Virsh } from "./virsh.ts";
import { INPUT_PATH } from "./virsh-script.ts";

/** The error of `pool-refresh` while another client creates a volume. */
export const POOL_BUSY_ERROR = /asynchronous jobs/;

interface Upload {
  stem: string;
  extension: string;
  /** The contents, or a local file. */
  body: Buffer | { path: string; length: number };
}

export type HostOperation = (
  | { commands: string[][]; input?: string; ignoredError?: RegExp; needsStorageLock?: boolean }
  | { upload: Upload }
  | { baseImage: Source }
) & {
  /** Several guests can plan this operation on one pool or base image. It is applied once. */
  isShared?: boolean;
};

export type HostChange = HostOperation & { uri: string; pool: string };

export async function applyHostChange(change: HostChange, signal: AbortSignal): Promise<void> {
  const virsh = Virsh.getShared(change.uri, signal);
  if ("baseImage" in change) return uploadVolume(virsh, change.pool, await downloadImage(change.baseImage, signal));
  if ("upload" in change) return uploadVolume(virsh, change.pool, change.upload);
  const runCommands = async (): Promise<void> => {
    for (const args of change.commands)
      await virsh.write(args, args.includes(INPUT_PATH) ? change.input : undefined, change.ignoredError);
  };
  if (!change.needsStorageLock) return runCommands();
  return virsh.withStorageLock(runCommands, change.commands.map(([name]) => name).join());
}

async function downloadImage(source: Source, signal: AbortSignal): Promise<Upload> {
  const path = await downloadFile(source, signal);
  const [extension, { size }] = await Promise.all([detectFormat(path), stat(path)]);
  // Uploaded as a raw disk, any other format would not boot.
  if (extension !== "qcow2" && extension !== "raw") {
    const message = `The image ${redactLocation(source.location)} is a ${extension} file.`;
    throwError("file/invalid", message, "Use a qcow2 or raw image: uncompressed, gz or xz.");
  }
  return { stem: getBaseImageStem(source.sha256), extension, body: { path, length: size } };
}

function uploadVolume(virsh: Virsh, pool: string, { stem, extension, body }: Upload): Promise<void> {
  const name = getUploadName(stem, body.length, extension);
  const volumeFlags = ["--pool", pool, "--vol", name];
  const [file, input] = "path" in body ? [body.path] : [INPUT_PATH, body];
  const upload = async (): Promise<void> => {
    const existing = (await readUploads(virsh, pool, stem)).find((volume) => volume.name === name);
    if (existing && existing.uploadState !== "partial") return;
    // An upload does not truncate the volume. The refresh drops a volume whose file was deleted outside libvirt.
    await virsh.write(existing ? ["vol-delete", ...volumeFlags] : ["pool-refresh", pool], undefined, POOL_BUSY_ERROR);
    await virsh.write(["vol-create-as", "--pool", pool, "--name", name, "--capacity", "0", "--format", "raw"]);
    await virsh.write(["vol-upload", ...volumeFlags, "--file", file], input);
    // libvirt reads the virtual size of a qcow2 image only during a refresh.
    if (extension === "qcow2") await virsh.write(["pool-refresh", pool], undefined, POOL_BUSY_ERROR);
  };
  // A base image holds the lock alone, because no volume may be in creation during its last refresh.
  return virsh.withStorageLock(upload, "path" in body ? undefined : "upload");
}
