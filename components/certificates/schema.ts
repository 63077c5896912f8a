import * as z from "zod";
import { omitUndefined, rejectEmptyValues } from "../../config/empty-values.ts";
import {
  checksumSchema,
  durationSchema,
  hostAddressSchema,
  namespacedNameSchema,
  parseSection,
  throwIfInvalid,
} from "../../config/schema.ts";
import { MAX_CA_FILE_MIB, parseCertificates } from "../../integrations/tls/certificates.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { expandHome } from "../../lib/home.ts";
import { readTextFile } from "../../lib/text-file.ts";

const SIZE = /^(\d+(?:\.\d+)?) ?(?:([kmg])(i)?)?b?$/i;
const INVALID_SIZE = "expected a size of at most 1GiB, such as 500KiB or 64MiB";
const INVALID_DURATION = "expected a duration with a unit, such as 12h or 30d";

const fileSchema = z
  .strictObject({
    path: z
      .string()
      .regex(/^(?!\w+:|\/\/).*[^/]$/, "expected the path of a file, such as /boot/ipxe.efi")
      .describe("The file's path on the endpoint."),
    sha256: checksumSchema.optional().describe("Waits until the file has this checksum."),
    maxSize: z
      .string(INVALID_SIZE)
      .refine((text) => toBytes(text) > 0 && toBytes(text) <= 2 ** 30, INVALID_SIZE)
      .default("64MiB")
      .describe("A larger file is an error. At most `1GiB`."),
    saveAs: z
      .string()
      .regex(/^(?!\.\.?$)[^/\\]+$/, "expected a file name, without a directory")
      .optional()
      .describe("The file's name in `directory` and in the outputs. Default: the last segment of `path`."),
  })
  .check(rejectEmptyValues("sha256"));

export const certificateSchema = z
  .strictObject({
    certificate: namespacedNameSchema
      .optional()
      .describe("A cert-manager Certificate, as `namespace/name`. Its Secret is checked too."),
    secret: namespacedNameSchema.optional().describe("A TLS Secret, as `namespace/name`."),
    url: z
      .string()
      .refine(
        (text) => /^https:\/\/[^@/]+(\/|$)/i.test(addScheme(text)) && URL.canParse(addScheme(text)),
        "expected https://host[:port], without credentials",
      )
      .optional()
      .describe("An HTTPS endpoint. With `certificate` or `secret`, the endpoint must serve that certificate."),
    address: hostAddressSchema
      .optional()
      .describe("The address to connect to, like curl's `--resolve`. TLS still verifies the host of `url`."),
    names: z
      .array(z.string())
      .default([])
      .describe("Host names or IP addresses to require, in addition to the host of `url` and the Certificate's own."),
    minRemaining: z
      .string(INVALID_DURATION)
      .refine((text) => toMilliseconds(text) >= 0, INVALID_DURATION)
      .refine((text) => !/M(?![A-Za-z])/.test(text), "expected days for months, such as 90d, or m for minutes")
      .default("0s")
      .describe("The minimum remaining validity of the whole chain, such as `30d`."),
    caFile: z
      .string()
      .optional()
      .describe("A PEM file with the only CAs to trust. Default: `ca.crt`, else a root in `tls.crt`, else Node's CAs."),
    files: z.array(fileSchema).default([]).describe("Files to download from the endpoint."),
    directory: z.string().optional().describe("The directory to save `files` in. If unset, they are only verified."),
    timeout: durationSchema.default("10m").describe("Timeout for the wait and the downloads."),
  })
  .check(rejectEmptyValues("caFile"));

export interface DesiredFile {
  name: string;
  /** The request path, with its query. */
  path: string;
  displayUrl: string;
  sha256?: string;
  maxBytes: number;
}

export interface Settings extends Omit<z.output<typeof certificateSchema>, "files" | "caFile" | "minRemaining"> {
  files: DesiredFile[];
  /** The certificates in `caFile`. */
  caPem?: string;
  minRemainingMs: number;
}

export async function resolveSettings(entry: string, config: unknown, isSecret = false): Promise<Settings> {
  const { caFile, minRemaining, ...parsed } = parseSection(entry, certificateSchema, omitUndefined(config));
  const url = parsed.url && new URL(addScheme(parsed.url)).href;
  const files = url ? parsed.files.map((file) => resolveFile(file, url, isSecret)) : [];
  const caText = caFile && (await readTextFile(caFile, MAX_CA_FILE_MIB, "The CA file", `Correct ${entry}.caFile.`));
  const caPem = caText && parseCertificates(Buffer.from(caText)).join("");
  const hasValidNames = new Set(files.map(({ name }) => name).filter(Boolean)).size === files.length;
  throwIfInvalid(entry, [
    !parsed.certificate && !parsed.secret && !url && "the entry needs a certificate, a secret or a url",
    parsed.certificate && parsed.secret && "the entry takes a certificate or a secret, not both",
    !url && (parsed.address || parsed.files.length > 0) && "the entry needs a url for its address or files",
    parsed.directory && parsed.files.length === 0 && ".directory requires files",
    !hasValidNames && ".files need distinct names; set saveAs",
    caPem === "" && ".caFile contains no readable PEM certificate",
  ]);
  const directory = parsed.directory && expandHome(parsed.directory);
  return { ...parsed, url, files, directory, caPem, minRemainingMs: toMilliseconds(minRemaining) };
}

function resolveFile(file: z.output<typeof fileSchema>, baseUrl: string, isSecret: boolean): DesiredFile {
  const { origin, pathname, search } = new URL(file.path, baseUrl.replace(/\/?$/, "/"));
  const name = file.saveAs ?? pathname.slice(pathname.lastIndexOf("/") + 1);
  // The engine masks a secret only where it appears whole and unmodified.
  const displayUrl = isSecret ? `the URL of ${name}` : origin + pathname;
  return { name, path: pathname + search, displayUrl, sha256: file.sha256, maxBytes: toBytes(file.maxSize) };
}

function addScheme(url: string): string {
  return url.includes("://") ? url : `https://${url}`;
}

function toBytes(size: string): number {
  const [, number, prefix = " ", binary] = SIZE.exec(size) ?? [];
  return Math.floor(Number(number) * (binary ? 1024 : 1000) ** " kmg".indexOf(prefix.toLowerCase()));
}
