// Reads the parts of a PE file that Authenticode uses.
import { createHash } from "node:crypto";

export interface PeImage {
  /** The Authenticode SHA-256, which excludes the checksum and the certificate table. */
  digest: Buffer;
  /** The PKCS #7 structures in the certificate table. */
  signatures: Buffer[];
}

type ByteRange = [start: number, end: number];

const PE_OFFSET_FIELD = 0x3c;
const PE_SIGNATURE = 0x4550;
const COFF_HEADER_BYTES = 24;
const SECTION_HEADER_BYTES = 40;
const CERTIFICATE_TABLE_INDEX = 4;
const CERTIFICATE_HEADER_BYTES = 8;
const MAX_CERTIFICATE_TABLE_BYTES = 2 ** 20;
/** The offset of the data directories in the optional header, by magic number: PE32 and PE32+. */
const DATA_DIRECTORY_OFFSETS: Record<number, number> = { 0x10b: 96, 0x20b: 112 };

/** Returns an error message, unless `image` is a complete PE file with a certificate table. */
export function parsePeImage(image: Buffer): PeImage | string {
  const truncated = `the file is truncated at ${image.length} bytes`;
  if (image.toString("latin1", 0, 2) !== "MZ") return "not a PE file";
  try {
    const coffHeader = image.readUInt32LE(PE_OFFSET_FIELD);
    const optionalHeader = coffHeader + COFF_HEADER_BYTES;
    const directoriesOffset = DATA_DIRECTORY_OFFSETS[image.readUInt16LE(optionalHeader)];
    if (image.readUInt32LE(coffHeader) !== PE_SIGNATURE || directoriesOffset === undefined) return "not a PE file";

    const directories = optionalHeader + directoriesOffset;
    const directoryCount = image.readUInt32LE(directories - 4);
    const tableEntry = directories + 8 * CERTIFICATE_TABLE_INDEX;
    const [tableOffset, tableBytes] = [image.readUInt32LE(tableEntry), image.readUInt32LE(tableEntry + 4)];
    if (directoryCount <= CERTIFICATE_TABLE_INDEX || tableOffset === 0 || tableBytes === 0)
      return "the image is not signed";
    if (tableBytes > MAX_CERTIFICATE_TABLE_BYTES) return "the image's certificate table is larger than 1 MiB";

    const sections = readSectionRanges(image, coffHeader);
    const table: ByteRange = [tableOffset, tableOffset + tableBytes];
    if ([table, ...sections].some(([, end]) => end > image.length)) return truncated;
    const [headerBytes, checksum] = [image.readUInt32LE(optionalHeader + 60), optionalHeader + 64];
    const trailerOffset = sections.reduce((sum, [start, end]) => sum + end - start, headerBytes);
    if (trailerOffset + tableBytes > image.length) return "the image's sections overlap";

    const hashedRanges: ByteRange[] = [
      [0, checksum],
      [checksum + 4, tableEntry],
      [tableEntry + 8, headerBytes],
      ...sections,
      [trailerOffset, image.length - tableBytes],
    ];
    const hash = createHash("sha256");
    for (const range of hashedRanges) hash.update(image.subarray(...range));
    return { digest: hash.digest(), signatures: splitCertificateTable(image.subarray(...table)) };
  } catch {
    // A header points past the end of the buffer.
    return truncated;
  }
}

/** The sections that have data, in file order. */
function readSectionRanges(image: Buffer, coffHeader: number): ByteRange[] {
  const sectionTable = coffHeader + COFF_HEADER_BYTES + image.readUInt16LE(coffHeader + 20);
  const ranges = Array.from({ length: image.readUInt16LE(coffHeader + 6) }, (_, index): ByteRange => {
    const sectionHeader = sectionTable + index * SECTION_HEADER_BYTES;
    const start = image.readUInt32LE(sectionHeader + 20);
    return [start, start + image.readUInt32LE(sectionHeader + 16)];
  });
  return ranges.filter(([start, end]) => end > start).toSorted(([a], [b]) => a - b);
}

/** Each entry starts with its length, and is padded to 8 bytes. */
function splitCertificateTable(table: Buffer): Buffer[] {
  const signatures: Buffer[] = [];
  for (let offset = 0; offset + CERTIFICATE_HEADER_BYTES < table.length;) {
    const entryBytes = table.readUInt32LE(offset);
    if (entryBytes <= CERTIFICATE_HEADER_BYTES || offset + entryBytes > table.length) break;
    signatures.push(table.subarray(offset + CERTIFICATE_HEADER_BYTES, offset + entryBytes));
    offset += Math.ceil(entryBytes / 8) * 8;
  }
  return signatures;
}
