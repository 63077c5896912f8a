// Generates Secure Boot keys and signs EFI images, as DKAM does with `openssl req` and `sbsign`.
import { execFile } from "node:child_process";
import { hash, sign, X509Certificate } from "node:crypto";
import { promisify } from "node:util";
import { getToolPath } from "../tools.ts";

export interface SigningKey {
  /** In PEM format. */
  privateKey: string;
  certificate: X509Certificate;
}

const ALIGNMENT = 512;
const [COFF_HEADER, OPTIONAL_HEADER, SECTION_HEADER] = [0x80, 0x98, 0x188];
const CHECKSUM = OPTIONAL_HEADER + 64;
const CERTIFICATE_TABLE_ENTRY = OPTIONAL_HEADER + 144;
const COMMON_NAME = "Secure Boot DB";

/** The DER contents of object identifiers, in hexadecimal. */
const OIDS = {
  commonName: "550403",
  contentType: "2a864886f70d010903",
  indirectData: "2b060104018237020104",
  messageDigest: "2a864886f70d010904",
  peImageData: "2b06010401823702010f",
  rsa: "2a864886f70d010101",
  sha256: "608648016503040201",
  signedData: "2a864886f70d010702",
};
const TAGS = { integer: 2, bits: 3, octets: 4, null: 5, oid: 6, utf8: 12, sequence: 0x30, set: 0x31, context0: 0xa0 };

/** DKAM's keys have 4096 bits, which take seconds to generate. */
export async function createSigningKey(): Promise<SigningKey> {
  const args = ["req", "-x509", "-newkey", "rsa:2048", "-noenc", "-keyout", "-", "-sha512", "-days", "3650"];
  const subject = ["-subj", `/CN=${COMMON_NAME}`, "-set_serial", "1"];
  const { stdout } = await promisify(execFile)(getToolPath("openssl"), [...args, ...subject]);
  const certificateStart = stdout.indexOf("-----BEGIN CERTIFICATE");
  const certificate = new X509Certificate(stdout.slice(certificateStart));
  return { privateKey: stdout.slice(0, certificateStart), certificate };
}

/** An unsigned PE32+ file with one section, which contains `payload`. */
export function buildImage(payload: Buffer): Buffer {
  const sectionBytes = Math.ceil(payload.length / ALIGNMENT) * ALIGNMENT;
  const image = Buffer.alloc(ALIGNMENT + sectionBytes);
  image.write("MZ");
  image.writeUInt32LE(COFF_HEADER, 0x3c);
  image.write("PE", COFF_HEADER);
  image.writeUInt16LE(0x8664, COFF_HEADER + 4);
  image.writeUInt16LE(1, COFF_HEADER + 6);
  image.writeUInt16LE(SECTION_HEADER - OPTIONAL_HEADER, COFF_HEADER + 20);
  image.writeUInt16LE(0x20b, OPTIONAL_HEADER);
  image.writeUInt32LE(ALIGNMENT, OPTIONAL_HEADER + 36);
  image.writeUInt32LE(ALIGNMENT, OPTIONAL_HEADER + 60);
  image.writeUInt32LE(16, OPTIONAL_HEADER + 108);
  image.writeUInt32LE(sectionBytes, SECTION_HEADER + 16);
  image.writeUInt32LE(ALIGNMENT, SECTION_HEADER + 20);
  payload.copy(image, ALIGNMENT);
  return image;
}

/** Appends an Authenticode signature to `image`, which must be a result of `buildImage`. */
export function signImage(image: Buffer, key: SigningKey): Buffer {
  const hashedParts = [
    image.subarray(0, CHECKSUM),
    image.subarray(CHECKSUM + 4, CERTIFICATE_TABLE_ENTRY),
    image.subarray(CERTIFICATE_TABLE_ENTRY + 8),
  ];
  const signedData = buildSignedData(hash("sha256", Buffer.concat(hashedParts), "buffer"), key);
  const table = Buffer.alloc(8 + Math.ceil(signedData.length / 8) * 8);
  table.writeUInt32LE(8 + signedData.length);
  table.writeUInt16LE(0x200, 4);
  table.writeUInt16LE(2, 6);
  signedData.copy(table, 8);
  const signed = Buffer.concat([image, table]);
  signed.writeUInt32LE(image.length, CERTIFICATE_TABLE_ENTRY);
  signed.writeUInt32LE(table.length, CERTIFICATE_TABLE_ENTRY + 4);
  return signed;
}

function buildSignedData(imageDigest: Buffer, { privateKey, certificate }: SigningKey): Buffer {
  const one = encodeDer("integer", Buffer.of(1));
  const sha256 = encodeDer("sequence", encodeOid("sha256"), encodeDer("null"));
  const indirectData = Buffer.concat([
    encodeDer("sequence", encodeOid("peImageData"), encodeDer("sequence", encodeDer("bits", Buffer.of(0)))),
    encodeDer("sequence", sha256, encodeDer("octets", imageDigest)),
  ]);
  const contentDigest = encodeDer("octets", hash("sha256", indirectData, "buffer"));
  const attributes = [
    encodeDer("sequence", encodeOid("contentType"), encodeDer("set", encodeOid("indirectData"))),
    encodeDer("sequence", encodeOid("messageDigest"), encodeDer("set", contentDigest)),
  ];
  const commonName = encodeDer("sequence", encodeOid("commonName"), encodeDer("utf8", Buffer.from(COMMON_NAME)));
  const signerInfo = [
    one,
    encodeDer("sequence", encodeDer("sequence", encodeDer("set", commonName)), one),
    sha256,
    encodeDer("context0", ...attributes),
    encodeDer("sequence", encodeOid("rsa"), encodeDer("null")),
    encodeDer("octets", sign("sha256", encodeDer("set", ...attributes), privateKey)),
  ];
  return encodeContentInfo("signedData", [
    one,
    encodeDer("set", sha256),
    encodeContentInfo("indirectData", [indirectData]),
    encodeDer("context0", certificate.raw),
    encodeDer("set", encodeDer("sequence", ...signerInfo)),
  ]);
}

function encodeContentInfo(type: keyof typeof OIDS, fields: Buffer[]): Buffer {
  return encodeDer("sequence", encodeOid(type), encodeDer("context0", encodeDer("sequence", ...fields)));
}

function encodeOid(name: keyof typeof OIDS): Buffer {
  return encodeDer("oid", Buffer.from(OIDS[name], "hex"));
}

/** The contents must be shorter than 64 KiB. */
function encodeDer(tag: keyof typeof TAGS, ...parts: Buffer[]): Buffer {
  const contents = Buffer.concat(parts);
  const { length } = contents;
  const lengthBytes = length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length & 0xff];
  return Buffer.concat([Buffer.of(TAGS[tag], ...lengthBytes), contents]);
}
