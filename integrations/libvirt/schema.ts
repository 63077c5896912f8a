// The config fields that the sections with libvirt guests share.
import * as z from "zod";
import { booleanSchema, checksumSchema, DNS_LABEL, durationSchema, protectSchema } from "../../config/schema.ts";
import { sizeSchema } from "./sizes.ts";

export const hostnameSchema = z
  .string()
  .regex(DNS_LABEL, "expected a host name: at most 63 lower-case letters, digits and -");
export const nameSchema = z.string().regex(/^\w[\w.+-]{0,63}$/, "expected letters, digits, ., _, + and -");
export const httpUrlSchema = z
  .string()
  .regex(/^https?:\/\/[^/@\s]+(\/\S*)?$/i, "expected an http or https URL without credentials");
export const ipv4Schema = z.ipv4("expected an IPv4 address");

export const imageSchema = z
  .strictObject({
    file: z.string().optional().describe("The path of a qcow2 or raw image: uncompressed, gz or xz."),
    url: httpUrlSchema.optional().describe("The URL of a qcow2 or raw image. Requires `sha256`."),
    sha256: checksumSchema.optional().describe("The checksum of the image file, before decompression."),
    stream: z.string().optional().describe("The path or URL of a CoreOS stream. New guests use its current release."),
  })
  .refine(({ file, url, stream }) => [file, url, stream].filter(Boolean).length === 1, "set one of file, url, stream")
  .refine(({ url, sha256 }) => !url || sha256, "url requires sha256")
  .refine(({ stream, sha256 }) => !stream || !sha256, "a stream includes its checksums, so sha256 is not allowed");

export const hypervisorFields = {
  uri: z
    .string()
    .regex(
      /^qemu(\+\w+)?:\/\/(?![^/@]*:[^/@]*@)\S*$/,
      "expected a URI such as qemu+ssh://host/system, without a password",
    )
    .default("qemu:///system")
    .describe("The libvirt connection URI: local, `qemu+ssh` or `qemu+tls`."),
  pool: nameSchema.default("default").describe("An active storage pool of type `dir`, `fs` or `netfs`."),
};

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- zod infers the type
export function buildHardwareFields(cpus: number, memory: string, disk: string) {
  return {
    cpus: z.int().min(1).max(255).default(cpus).describe("The CPU count. A change applies at the next cold start."),
    memory: sizeSchema.default(memory).describe("The memory size. A change applies at the next cold start."),
    disk: sizeSchema
      .default(disk)
      .describe("The disk size, raised to at least the image's size. A disk never shrinks."),
    mac: z
      .string()
      .regex(/^[0-9a-f][02468ace]([:-][0-9a-f]{2}){5}$/i, "expected a unicast MAC address")
      .overwrite((text) => text.toLowerCase().replaceAll("-", ":"))
      .optional()
      .describe("The MAC address. Default: derived from the names of the stack and the guest."),
  };
}

export const bootConfigFields = {
  ignition: z.string().optional().describe("An Ignition config, as JSON text. Stored as a secret."),
  ignitionFile: z.string().optional().describe("The path of an Ignition config."),
  cloudInit: z.string().optional().describe("cloud-init user data. Stored as a secret."),
  cloudInitFile: z.string().optional().describe("The path of cloud-init user data."),
};

/** The arguments of a `refine` call. */
export const SINGLE_BOOT_CONFIG_RULE = [
  (guest: Record<string, unknown>) => Object.keys(bootConfigFields).filter((key) => guest[key]).length <= 1,
  `set at most one of ${Object.keys(bootConfigFields).join(", ")}`,
] as const;

export const safetyFields = {
  protect: protectSchema,
  allowDiscard: z
    .array(hostnameSchema)
    .default([])
    .describe("Guests whose disk may be deleted when the guest is removed, or its image or boot config changes."),
  allowUncheckedDomains: z
    .array(z.string())
    .default([])
    .describe("Stopped domains with a qcow2 disk outside any pool, verified not to be backed by a guest's disk."),
  abandonUris: z
    .array(z.string())
    .default([])
    .describe("Former hypervisor URIs, whose guests are left in place and no longer managed."),
  allowOvercommit: booleanSchema.default(false).describe("Start guests despite insufficient memory or pool space."),
  takeOver: booleanSchema
    .default(false)
    .describe("Adopt declared guests from another stack, or after this stack's state was lost."),
  shutdownTimeout: durationSchema
    .default("2m")
    .describe("The timeout of a graceful shutdown. A guest that is being deleted is then powered off."),
};

export type ImageSettings = z.output<typeof imageSchema>;
export type BootConfigSettings = z.output<z.ZodObject<typeof bootConfigFields>>;
export type SafetySettings = z.output<z.ZodObject<typeof safetyFields>>;
