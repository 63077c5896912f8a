import { X509Certificate } from "node:crypto";
import { type DataObject, decodeSecretValue } from "../../kubernetes/kinds.ts";

export const MAX_CA_FILE_MIB = 4;

/** The leaf certificate is first. */
export type CertificateChain = [leaf: X509Certificate, ...issuers: X509Certificate[]];

/** Returns the certificates in `pem` in order, or none if any of them is malformed. */
export function parseCertificates(pem: Buffer): X509Certificate[] {
  const blocks = pem.toString().match(/(?<=-----BEGIN CERTIFICATE-----)[^-]+(?=-----END CERTIFICATE-----)/g) ?? [];
  try {
    return blocks.map((base64) => new X509Certificate(Buffer.from(base64, "base64")));
  } catch {
    return [];
  }
}

export function getSecretCertificates(secret: DataObject | undefined, key: string): X509Certificate[] {
  return parseCertificates(decodeSecretValue(secret, key));
}

export function formatExpiry(certificate: X509Certificate): string {
  return certificate.validToDate.toISOString().replace(".000", "");
}

/** Returns why `certificate` cannot serve `host` at the time `now`, or undefined if it can. */
export function validateForHost(
  certificate: X509Certificate | undefined,
  host: string,
  now: number,
): string | undefined {
  if (!certificate) return "there is no readable certificate";
  const names = certificate.subjectAltName?.replaceAll("DNS:", "") ?? certificate.subject;
  if (!certificate.checkHost(host)) return `the certificate is for ${names}, not ${host}`;
  const isExpired = certificate.validToDate.getTime() <= now;
  return isExpired ? `the certificate expired at ${formatExpiry(certificate)}` : undefined;
}
