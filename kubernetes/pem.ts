// Reads the certificates and keys that a kubeconfig holds or names.
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { createSecureContext, getCACertificates, type SecureContext } from "node:tls";

/** Reads the base64 field `FIELD-data` of `entry`, or else the file that `FIELD` names relative to `directory`. */
export async function readPem<Field extends string>(
  entry: Partial<Record<NoInfer<Field | `${Field}-data`>, string>>,
  field: Field,
  directory: string,
): Promise<string | undefined> {
  const [base64, path] = [entry[`${field}-data`], entry[field]];
  return base64 ? Buffer.from(base64, "base64").toString() : path && readFile(resolve(directory, path), "utf8");
}

/** As in Go, any certificate in `ca` is a trust anchor. Without `ca`, the system's store and SSL_CERT_FILE apply. */
export function createTlsContext({ ca, cert, key }: { ca?: string; cert?: string; key?: string }): SecureContext {
  const trusted = ca ?? [...getCACertificates("system"), ...getCACertificates("default")];
  return createSecureContext({ ca: trusted, cert, key, allowPartialTrustChain: true });
}
