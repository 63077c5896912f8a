// Simulates cert-manager, and the operator that copies the boot certificate for DKAM.
import { type DataObject, decodeSecretValue, INGRESS, type Ingress, SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildCreateRequest, buildPatchRequest, isTerminating } from "../../kubernetes/objects.ts";
import { CERTIFICATE, type Certificate, ISSUER } from "../apis/cert-manager.ts";
import type { Simulator } from "../simulator.ts";
import { createSelfSignedCertificate, encodeBase64, isCertificateForHost } from "../tls.ts";

export const BOOT_SECRET = { ...SECRET, namespace: "orch-boots", name: "tls-boots" };
export const BOOT_SECRET_COPY = { ...SECRET, namespace: "orch-infra", name: "boots-ca-cert" };

/** The real cert-manager reissues when a Certificate's names change. Without `reissues`, the run must rotate it. */
export function simulateCertManager(reissues: boolean): Simulator {
  return async (cache) => {
    const [certificates, issuers] = await Promise.all([
      cache.list<Certificate>(CERTIFICATE),
      cache.list<Certificate>(ISSUER),
    ]);
    const unready = [...certificates, ...issuers].filter((object) => !object.status && !isTerminating(object));
    for (const object of unready)
      await cache.write(buildPatchRequest(object, { status: { conditions: [{ type: "Ready", status: "True" }] } }));
    await issueCertificate(cache, certificates[0]?.spec?.dnsNames?.[0], reissues);
  };
}

/** For an installation without cert-manager: issues the Secret for the boot Ingress, without a Certificate. */
export async function simulateExternalIssuer(cache: ObjectCache): Promise<void> {
  const [ingress] = await cache.list<Ingress>({ ...INGRESS, namespace: "orch-infra" });
  await issueCertificate(cache, ingress?.spec?.rules?.[0]?.host);
}

async function issueCertificate(cache: ObjectCache, host: string | undefined, reissues = false): Promise<void> {
  const issued = await cache.get<DataObject>(BOOT_SECRET);
  if (host && (!issued || (reissues && !isCertificateForHost(decodeSecretValue(issued, "tls.crt"), host)))) {
    const { cert, key } = createSelfSignedCertificate([host]);
    const fields = { type: "kubernetes.io/tls", data: { "tls.crt": encodeBase64(cert), "tls.key": encodeBase64(key) } };
    await cache.write(issued ? buildPatchRequest(issued, fields) : buildCreateRequest(BOOT_SECRET, fields));
  }
  const [secret, copy] = await Promise.all([
    cache.get<DataObject>(BOOT_SECRET),
    cache.get<DataObject>(BOOT_SECRET_COPY),
  ]);
  const data = { "ca.crt": secret?.data?.["tls.crt"] };
  if (secret && copy?.data?.["ca.crt"] !== data["ca.crt"])
    await cache.write(copy ? buildPatchRequest(copy, { data }) : buildCreateRequest(BOOT_SECRET_COPY, { data }));
}
