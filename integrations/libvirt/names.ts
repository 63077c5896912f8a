// Stored names. A volume has no metadata, so its name records its guest, its origin and its complete size.
import { hash } from "node:crypto";

const GUEST_VOLUME_SUFFIX = /^(disk-[0-9a-f]{16}-([0-9a-f]{16}|none)\.qcow2|config-[0-9a-f]{16}-\d+\.(ign|iso))$/;

/** The short checksums of the image and the boot config that a disk was created from. */
export interface DiskOrigin {
  image: string;
  config: string;
}

export function shortenChecksum(sha256: string): string {
  return sha256.slice(0, 16);
}

export function deriveUuid(stack: string, name: string): string {
  return hash("sha256", `uuid ${stack} ${name}`).replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-8$3-a$4-$5");
}

/** 52 is a locally administered prefix. QEMU's full prefix 52:54:00 leaves too few bits to avoid collisions. */
export function deriveMac(stack: string, name: string): string {
  return `52${hash("sha256", `mac ${stack} ${name}`).slice(0, 10).replace(/../g, ":$&")}`;
}

export function getVolumePrefix(domainName: string, uuid: string): string {
  return `${domainName}.${uuid.slice(0, 8)}.`;
}

/** Excludes copies and snapshots, which have the same prefix and must not be deleted with the guest. */
export function isGuestVolume(prefix: string, name: string): boolean {
  return name.startsWith(prefix) && GUEST_VOLUME_SUFFIX.test(name.slice(prefix.length));
}

export function getDiskName(prefix: string, { image, config }: DiskOrigin): string {
  return `${prefix}disk-${image}-${config}.qcow2`;
}

export function parseDiskName(name = ""): DiskOrigin | undefined {
  const [, image, config] = /\.disk-(\w+)-(\w+)\.qcow2$/.exec(name) ?? [];
  return image && config ? { image, config } : undefined;
}

export function getBaseImageStem(checksum: string): string {
  return `runbooks-base-${shortenChecksum(checksum)}`;
}

/** The name includes the size, because libvirt cannot distinguish an interrupted upload from a complete one. */
export function getUploadName(stem: string, bytes: number, extension: string): string {
  return `${stem}-${bytes}.${extension}`;
}

export function hasUploadStem(name: string, stem: string): boolean {
  return name.startsWith(stem) && /^-\d+\.(qcow2|raw|ign|iso|json)$/.test(name.slice(stem.length));
}

/** A `modified` volume has grown since its upload, as after `virsh blockcommit`. */
export function getUploadState(name: string, bytes: number): "partial" | "complete" | "modified" {
  const expectedBytes = Number(/-(\d+)\.\w+$/.exec(name)?.[1]);
  return bytes === expectedBytes ? "complete" : bytes > expectedBytes ? "modified" : "partial";
}
