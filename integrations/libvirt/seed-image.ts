// cloud-init's NoCloud seed: an ISO 9660 image with the label cidata. It has no timestamps, so it is reproducible.
const SECTOR_BYTES = 2048;
const SECTORS = { descriptor: 16, terminator: 17, littleEndianPaths: 18, bigEndianPaths: 19, root: 20, files: 21 };

export function buildSeedImage(files: Record<string, string>): Buffer {
  let sectorCount = SECTORS.files;
  const extents = Object.entries(files)
    .toSorted(([a], [b]) => a.localeCompare(b))
    .map(([name, text]) => {
      const [body, sector] = [Buffer.from(text), sectorCount];
      sectorCount += Math.ceil(body.length / SECTOR_BYTES) || 1;
      // Linux shows this name in lower case, without the version suffix.
      return { body, sector, record: buildDirectoryRecord(`${name.toUpperCase()}.;1`, sector, body.length) };
    });
  const image = Buffer.alloc(sectorCount * SECTOR_BYTES);
  const writeBytes = (sector: number, offset: number, ...parts: (Buffer | number[])[]): void =>
    image.set(Buffer.concat(parts.map((part) => Buffer.from(part))), sector * SECTOR_BYTES + offset);
  const rootRecord = buildDirectoryRecord("\0", SECTORS.root, SECTOR_BYTES, true);
  const parentRecord = buildDirectoryRecord("\x01", SECTORS.root, SECTOR_BYTES, true);

  writeBytes(SECTORS.descriptor, 0, Buffer.from(`\x01CD001\x01\0${"".padEnd(32)}${"cidata".padEnd(32)}`));
  writeBytes(SECTORS.descriptor, 80, encodeBothEndian(sectorCount, 4));
  writeBytes(SECTORS.descriptor, 120, ...[1, 1, SECTOR_BYTES].map((value) => encodeBothEndian(value, 2)));
  writeBytes(SECTORS.descriptor, 132, encodeBothEndian(10, 4));
  writeBytes(SECTORS.descriptor, 140, [SECTORS.littleEndianPaths], Buffer.alloc(10), [SECTORS.bigEndianPaths]);
  writeBytes(SECTORS.descriptor, 156, rootRecord);
  writeBytes(SECTORS.descriptor, 881, [1]);
  writeBytes(SECTORS.terminator, 0, Buffer.from("\xffCD001\x01", "latin1"));
  writeBytes(SECTORS.littleEndianPaths, 0, [1, 0, SECTORS.root, 0, 0, 0, 1, 0]);
  writeBytes(SECTORS.bigEndianPaths, 0, [1, 0, 0, 0, 0, SECTORS.root, 0, 1]);
  writeBytes(SECTORS.root, 0, rootRecord, parentRecord, ...extents.map(({ record }) => record));
  for (const { sector, body } of extents) writeBytes(sector, 0, body);
  return image;
}

function buildDirectoryRecord(name: string, sector: number, byteCount: number, isDirectory = false): Buffer {
  const record = Buffer.alloc(33 + name.length + ((name.length + 1) % 2));
  const unixEpoch = [70, 1, 1, 0, 0, 0, 0];
  record.set([record.length, 0, ...encodeBothEndian(sector, 4), ...encodeBothEndian(byteCount, 4), ...unixEpoch]);
  record.set([isDirectory ? 2 : 0, 0, 0, ...encodeBothEndian(1, 2), name.length, ...Buffer.from(name)], 25);
  return record;
}

function encodeBothEndian(value: number, width: number): Buffer {
  const bytes = Buffer.alloc(width * 2);
  bytes.writeUIntLE(value, 0, width);
  bytes.writeUIntBE(value, width, width);
  return bytes;
}
