import { execFile, execFileSync } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { promisify } from "node:util";
import { getToolPath } from "./tools.ts";

export interface KeyPair {
  cert: string;
  key: string;
}

/** Self-signed, unless `extraArgs` for `openssl req` name a CA. */
export function createCertificate(
  commonName: string,
  names: string[],
  days: number,
  extraArgs: string[] = [],
): KeyPair {
  const args = [...buildRequestArgs(`/CN=${commonName}`, names), "-x509", "-keyout", "-", "-days", String(days)];
  const pem = execFileSync(getToolPath("openssl"), [...args, ...extraArgs], { encoding: "utf8", stdio: "pipe" });
  const certificateStart = pem.indexOf("-----BEGIN CERTIFICATE");
  return { key: pem.slice(0, certificateStart), cert: pem.slice(certificateStart) };
}

export function createSelfSignedCertificate(names: string[], days = 365): KeyPair {
  return createCertificate(String(names[0]), names, days);
}

/** `subject` has OpenSSL's form, such as `/O=group/CN=name`. The private key is discarded. */
export async function createSigningRequestPem(subject: string, names: string[] = []): Promise<string> {
  const args = [...buildRequestArgs(subject, names), "-new", "-keyout", "/dev/null"];
  return (await promisify(execFile)(getToolPath("openssl"), args)).stdout;
}

function buildRequestArgs(subject: string, names: string[]): string[] {
  const altNames = names.map((name) => `${isIP(name) ? "IP" : "DNS"}:${name}`).join();
  const extension = altNames ? ["-addext", `subjectAltName=${altNames}`] : [];
  return ["req", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-subj", subject, ...extension];
}

/** Checks the first certificate in `pem`. Returns false if it cannot be parsed. */
export function isCertificateForHost(pem: Buffer, host: string): boolean {
  try {
    return new X509Certificate(pem).checkHost(host) !== undefined;
  } catch {
    return false;
  }
}

export function encodeBase64(text: string): string {
  return Buffer.from(text).toString("base64");
}
