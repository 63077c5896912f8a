// Plans the boot config, the base image and the disk of one guest.
import { extname } from "node:path";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import { redactLocation } from "../../lib/download.ts";
import type { PlannedChange } from "../../reconciler/change.ts";
import { createDeferrableError, mergePlans, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { type HostOperation, POOL_BUSY_ERROR } from "./apply.ts";
import {
  buildHostAction,
  type Guest,
  type HostAction,
  type HostContext,
  type HostPlan,
  listUploads,
} from "./context.ts";
import type { Volume } from "./host.ts";
import { getBaseImageStem, getDiskName, getUploadName, shortenChecksum } from "./names.ts";
import { formatSize } from "./sizes.ts";
import type { Image } from "./sources.ts";

export const BASE_IMAGE_SCOPE = "base image";

/** The values that an approved plan binds. A generated boot config has no value before the run. */
export function getSourceValues({ source, keepsDisk, declaredImage }: Guest): PlannedChange["values"] {
  if (keepsDisk) return { image: declaredImage?.sha256 };
  return { image: source?.image.sha256, bootConfig: source?.bootConfig?.sha256 };
}

export function planVolumes(guest: Guest): HostPlan & { bootConfigName?: string } {
  const [bootConfig, baseImage] = [planBootConfig(guest), planBaseImage(guest)];
  // The disk is created after the boot config.
  const overlay = baseImage.volume && !bootConfig.actions ? buildOverlayOperation(guest, baseImage.volume) : undefined;
  const diagnostics = checkDiskSize(guest, baseImage.volume);
  const plan = mergePlans(bootConfig, baseImage, { actions: planDisk(guest, overlay), diagnostics });
  return { ...plan, bootConfigName: bootConfig.volumeName };
}

function planBootConfig(guest: Guest): Partial<HostPlan> & { volumeName?: string } {
  const { context, name, source, keepsDisk, volumePrefix, origin } = guest;
  const stem = `${volumePrefix}config-${origin?.config}`;
  const uploads = listUploads(context, stem);
  const existing = uploads.find(({ uploadState }) => uploadState === "complete");
  const desired = selectByChecksum(source?.bootConfig, origin?.config);
  if (existing || (origin && !desired)) return { volumeName: existing?.name };
  const reason = `${describeRetry(uploads)}read at the first boot`;
  const values = keepsDisk ? {} : { bootConfig: desired?.sha256 };
  const planned: PlannedChange = { verb: "create", object: `Boot config of ${name}`, reason, values };
  const volumeName = desired && getUploadName(stem, desired.body.length, desired.extension);
  return { actions: [buildHostAction(context, planned, desired && { upload: { ...desired, stem } })], volumeName };
}

function planBaseImage(guest: Guest): Partial<HostPlan> & { volume?: Volume } {
  const { context, disk, origin } = guest;
  if (!origin) return planImageUpload(guest, undefined, "the image that the installer specifies");
  const stem = getBaseImageStem(origin.image);
  const uploads = listUploads(context, stem);
  const volume = uploads.find(({ uploadState }) => uploadState === "complete");
  const modified = uploads.find(({ uploadState }) => uploadState === "modified");
  const image = selectByChecksum(guest.source?.image, origin.image);
  // A modified image contains a guest's data, so it is neither uploaded again nor used for a new disk.
  if (modified ? disk : volume) return { volume };
  if (image && !modified) return planImageUpload(guest, image, describeRetry(uploads) + redactLocation(image.location));
  const message = modified
    ? `The base image ${modified.path} was modified, so it cannot back a new disk.`
    : `The base image of the disk of ${guest.name} is missing, and the config specifies another image.`;
  const hint = modified
    ? "Detach its guests with virsh blockpull and delete the volume, or use another image for this guest."
    : `Restore the volume ${stem}-*, or specify that image in the config.`;
  return { diagnostics: [createError("libvirt/base-image-unusable", message, hint, `Disk of ${guest.name}`)] };
}

function planImageUpload(guest: Guest, image: Image | undefined, reason: string): Partial<HostPlan> {
  const { context, declaredImage } = guest;
  const object = `Base image ${image ? `${shortenChecksum(image.sha256)} ` : ""}on ${context.uri}`;
  const planned = { object, reason, values: { image: image?.sha256 }, scope: BASE_IMAGE_SCOPE };
  const operation = { ...(image ? { baseImage: image } : { commands: [] }), isShared: true };
  const actions = [buildHostAction(context, { verb: "create", ...planned }, operation, image !== undefined)];
  return { actions, diagnostics: checkImageFile(context, image ?? declaredImage) };
}

function checkImageFile(context: HostContext, image: Image | undefined): PlanDiagnostic[] {
  if (!image?.isMissing) return [];
  const uploads = listUploads(context, getBaseImageStem(image.sha256));
  if (uploads.some(({ uploadState }) => uploadState !== "partial")) return [];
  const message = `The image file ${image.location} does not exist, and ${context.uri} has no copy.`;
  const hint = "Correct image.file, which is relative to the Pulumi project.";
  // A preceding command can build the file.
  return [createDeferrableError("file/unreadable", message, hint, image.location)];
}

function planDisk(guest: Guest, overlay?: HostOperation): HostAction[] {
  const { context, disk, domain, uuid, diskBytes: size } = guest;
  const object = `Disk of ${guest.name}`;
  if (!disk) {
    const [reason, values] = [`${formatSize(size)}, copy-on-write`, { size, ...getSourceValues(guest) }];
    return [buildHostAction(context, { verb: "create", object, reason, values }, overlay)];
  }
  if (disk.capacityBytes >= size) return [];
  const reason = `grow from ${formatSize(disk.capacityBytes)} to ${formatSize(size)}`;
  const commands = [[...(domain?.isActive ? ["blockresize", uuid] : ["vol-resize"]), disk.path, `${size}B`]];
  return [buildHostAction(context, { verb: "patch", object, reason, values: { size } }, { commands })];
}

function checkDiskSize({ name, disk, diskBytes }: Guest, base?: Volume): PlanDiagnostic[] {
  if (!disk || !base || disk.capacityBytes <= Math.max(diskBytes, base.capacityBytes)) return [];
  const message = `The disk of ${name} stays at ${formatSize(disk.capacityBytes)}: shrinking it to ${formatSize(diskBytes)} would destroy its file system.`;
  return [createWarning("libvirt/disk-not-shrunk", message, "Set disk to the current size.", `Disk of ${name}`)];
}

function buildOverlayOperation({ context: { pool }, ...guest }: Guest, base: Volume): HostOperation | undefined {
  if (!guest.origin) return undefined;
  const name = getDiskName(guest.volumePrefix, guest.origin);
  // libvirt accepts an overlay that is smaller than its base, which truncates the file system.
  const capacity = String(Math.max(guest.diskBytes, base.capacityBytes));
  const backingFlags = ["--backing-vol", base.name, "--backing-vol-format", extname(base.name).slice(1)];
  const create = ["vol-create-as", "--pool", pool, "--name", name, "--capacity", capacity, "--format", "qcow2"];
  const commands = [["pool-refresh", pool], create.concat(backingFlags)];
  return { commands, needsStorageLock: true, ignoredError: POOL_BUSY_ERROR };
}

function selectByChecksum<File extends { sha256: string }>(file?: File, shortChecksum?: string): File | undefined {
  return file && shortenChecksum(file.sha256) === shortChecksum ? file : undefined;
}

function describeRetry(partialUploads: Volume[]): string {
  return partialUploads.length > 0 ? "repeats an interrupted upload; " : "";
}
