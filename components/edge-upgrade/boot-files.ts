// Downloads the files that DKAM serves to booting devices.
import type { X509Certificate } from "node:crypto";
import { getSecretCertificates } from "../../integrations/tls/certificates.ts";
import { downloadFile, type DownloadResult } from "../../integrations/tls/download.ts";
import { type DataObject, SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { parseNamespacedName } from "../../kubernetes/objects.ts";
import type { Settings } from "./schema.ts";

export const CERTIFICATE_FILE = {
  name: "Full_server.crt",
  path: "/tink-stack/keys/Full_server.crt",
  maxBytes: 2 ** 20,
};
export const SIGNER_FILE = { name: "db.der", path: "/tink-stack/keys/db.der", maxBytes: 2 ** 20 };
export const IMAGE_FILE = { name: "signed_ipxe.efi", path: "/tink-stack/signed_ipxe.efi", maxBytes: 64 * 2 ** 20 };

export const BOOT_HOST_HINT =
  "Check DNS, https_proxy and no_proxy for the boot host, or set bootAddress. Then run again.";

export type BootFile = typeof CERTIFICATE_FILE;

export function readBootSecret(cache: ObjectCache, settings: Settings): Promise<DataObject | undefined> {
  return cache.get<DataObject>({ ...SECRET, ...parseNamespacedName(settings.bootSecret) });
}

/** The leaf certificate is first. */
export function getTrustedCertificates(secret: DataObject | undefined): X509Certificate[] {
  return [...getSecretCertificates(secret, "tls.crt"), ...getSecretCertificates(secret, "ca.crt")];
}

export function getBootFileUrl({ bootHost, bootPort }: Settings, file: BootFile): string {
  return new URL(file.path, `https://${bootHost}:${bootPort}`).href;
}

/** Trusts only the certificates in `bootSecret`. */
export async function fetchBootFile(cache: ObjectCache, settings: Settings, file: BootFile): Promise<DownloadResult> {
  const trusted = getTrustedCertificates(await readBootSecret(cache, settings));
  const [leaf] = trusted;
  if (!leaf) return { error: `Secret ${settings.bootSecret} contains no certificate` };
  const endpoint = { host: settings.bootHost, port: settings.bootPort, address: settings.bootAddress, trusted };
  const key = `${getBootFileUrl(settings, file)} ${leaf.fingerprint256}`;
  return cache.poll(key, (signal) => downloadFile(endpoint, file.path, file.maxBytes, signal));
}
