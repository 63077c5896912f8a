// Verifies the Authenticode signature of an EFI image, in the form that `sbsign` writes: SHA-256 with signed attributes.
import { hash, verify, type X509Certificate } from "node:crypto";
import type { AsnType } from "asn1js";
import { parsePeImage } from "./pe-image.ts";

interface Signature {
  /** The digest of the image, as stated in `content`. */
  imageDigest: Buffer;
  /** The contents of the SpcIndirectDataContent. */
  content: Buffer;
  /** The digest of `content`, as stated in `signedAttributes`. */
  contentDigest: Buffer;
  signedAttributes: Buffer;
  value: Buffer;
}

/** The DER contents of the OID 1.2.840.113549.1.9.4. */
const MESSAGE_DIGEST_OID = Buffer.from("2a864886f70d010904", "hex");
const SET_TAG = 0x31;

/** Returns an error message, unless `image` is complete, unmodified, and signed with the key of `signer`. */
export async function validateSignedImage(image: Buffer, signer: X509Certificate): Promise<string | undefined> {
  const parsed = parsePeImage(image);
  if (typeof parsed === "string") return parsed;
  // Imported on demand, to keep start-up fast.
  const { fromBER } = await import("asn1js");
  const signatures = parsed.signatures.flatMap((der) => {
    try {
      return decodeSignature(fromBER(der).result);
    } catch {
      return [];
    }
  });
  if (signatures.length === 0) return "the image's signature is malformed";
  const authentic = signatures.filter((signature) => isSignedBy(signature, signer));
  if (authentic.length === 0) return "the image is not signed with the key of db.der";
  const isIntact = authentic.some(({ imageDigest }) => imageDigest.equals(parsed.digest));
  return isIntact ? undefined : "the image does not have the SHA-256 digest that was signed";
}

function isSignedBy({ content, contentDigest, signedAttributes, value }: Signature, signer: X509Certificate): boolean {
  try {
    const isContentSigned = contentDigest.equals(hash("sha256", content, "buffer"));
    return isContentSigned && verify("sha256", signedAttributes, signer.publicKey, value);
  } catch {
    // The key's algorithm, such as Ed25519, does not support SHA-256.
    return false;
  }
}

/** Follows the structure in RFC 2315, section 9. Throws if a field is missing. */
function decodeSignature(contentInfo: AsnType): Signature {
  const signedData = getDescendant(contentInfo, 1, 0);
  const indirectData = getDescendant(signedData, 2, 1, 0);
  const signerInfo = getDescendant(signedData, -1, 0);
  const attributes = getDescendant(signerInfo, 3);
  const isMessageDigest = (attribute: AsnType): boolean =>
    getContents(getDescendant(attribute, 0)).equals(MESSAGE_DIGEST_OID);
  return {
    imageDigest: getContents(getDescendant(indirectData, 1, 1)),
    content: getContents(indirectData),
    contentDigest: getContents(getDescendant(getChildren(attributes).find(isMessageDigest), 1, 0)),
    // The attributes are stored with an implicit tag, and signed with the tag of a SET.
    signedAttributes: Buffer.concat([Buffer.of(SET_TAG), attributes.valueBeforeDecodeView.subarray(1)]),
    value: getContents(getDescendant(signerInfo, 5)),
  };
}

function getChildren(node: AsnType | undefined): AsnType[] {
  return node?.idBlock.isConstructed ? (node.valueBlock as { value: AsnType[] }).value : [];
}

/** A negative index counts from the last child. */
function getDescendant(root: AsnType | undefined, ...indexes: number[]): AsnType {
  const node = indexes.reduce((parent, index) => getChildren(parent).at(index), root);
  if (!node) throw new Error(`The ASN.1 structure has no field at ${indexes.join(".")}.`);
  return node;
}

/** The encoding of `node`, without its tag and length. */
function getContents({ valueBeforeDecodeView, idBlock, lenBlock }: AsnType): Buffer {
  return Buffer.from(valueBeforeDecodeView.subarray(idBlock.blockLength + lenBlock.blockLength));
}
