import * as z from "zod";

const SIZE_PATTERN = /^(\d+(?:\.\d+)?) ?([KMGT])(i?B?)$/i;
const SIZE_ERROR = "expected a size with a unit, such as 512MiB or 16GiB";
const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export const sizeSchema = z
  .string(SIZE_ERROR)
  .regex(SIZE_PATTERN, { error: SIZE_ERROR, abort: true })
  .refine((text) => parseSize(text) <= 64 * 2 ** 40 && parseSize(text) > 0, "expected more than 0 and at most 64TiB");

/** Returns bytes, rounded up to MiB as in QEMU. As in virsh, `G`, `Gi` and `GiB` are powers of 1024, and `GB` of 1000. */
export function parseSize(text: string): number {
  const [, amount, unit, suffix] = SIZE_PATTERN.exec(text.toUpperCase()) ?? [];
  const exponent = [undefined, "K", "M", "G", "T"].indexOf(unit);
  return Math.ceil((Number(amount) * (suffix === "B" ? 1000 : 1024) ** exponent) / MIB) * MIB;
}

export function formatSize(bytes: number): string {
  return bytes < GIB ? `${Math.round(bytes / MIB)}MiB` : `${Number((bytes / GIB).toFixed(1))}GiB`;
}
