// Pure checks of certificates. Each `validate` function returns the failure, or undefined if the check passes.
import { createPrivateKey, type X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { formatDuration } from "../../lib/duration.ts";
import { type CertificateChain, formatExpiry } from "./certificates.ts";

export function isIssuedBy(certificate: X509Certificate, issuer: X509Certificate): boolean {
  return certificate.issuer === issuer.subject && certificate.verify(issuer.publicKey);
}

export function validatePrivateKey(leaf: X509Certificate, key: Buffer): string | undefined {
  try {
    return leaf.checkPrivateKey(createPrivateKey(key)) ? undefined : "tls.key does not match the certificate";
  } catch {
    return "tls.key is missing or unreadable";
  }
}

export function validateNames(leaf: X509Certificate, names: string[]): string | undefined {
  const altNames = leaf.subjectAltName?.replace(/DNS:|IP Address:/g, "");
  // Clients ignore the common name. A wildcard in `names` must be listed literally.
  const matchesCertificateName = (name: string): unknown =>
    isIP(name)
      ? leaf.checkIP(name)
      : altNames?.split(", ").includes(name) || leaf.checkHost(name, { subject: "never" });
  const missing = [...new Set(names)].filter((name) => !matchesCertificateName(name));
  return missing.length > 0 ? `the certificate is for ${altNames ?? "no host"}, not ${missing.join(", ")}` : undefined;
}

/**
 * Passes if a path from the leaf to one of `trusted` is valid from `now` for `minRemainingMs`. Every path is tried,
 * because a CA may have been renewed or cross-signed.
 */
export function validateChain(
  [leaf, ...intermediates]: CertificateChain,
  trusted: X509Certificate[],
  now: number,
  minRemainingMs: number,
): string | undefined {
  const visited = new Set<X509Certificate>();
  const validatePath = (certificate: X509Certificate): string | undefined => {
    visited.add(certificate);
    const subject = certificate === leaf ? "the certificate" : `the CA ${certificate.subject}`;
    const remainingMs = certificate.validToDate.getTime() - now;
    if (certificate.validFromDate.getTime() > now)
      return `${subject} is not valid before ${certificate.validFromDate.toISOString()}`;
    if (remainingMs <= 0) return `${subject} expired at ${formatExpiry(certificate)}`;
    if (remainingMs < minRemainingMs)
      return `${subject} expires at ${formatExpiry(certificate)}, in less than ${formatDuration(minRemainingMs)}`;
    if (trusted.some(({ fingerprint256 }) => fingerprint256 === certificate.fingerprint256)) return undefined;
    const failures = [...trusted, ...intermediates]
      .filter((issuer) => issuer.ca && !visited.has(issuer) && isIssuedBy(certificate, issuer))
      .map(validatePath);
    if (failures.includes(undefined)) return undefined;
    return failures[0] ?? `the chain ends at ${certificate.issuer}, which is missing or not trusted`;
  };
  return validatePath(leaf);
}
