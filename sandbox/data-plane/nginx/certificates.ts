// Selects the certificate of each host name. A host with a certificate redirects HTTP to HTTPS.
import { X509Certificate } from "node:crypto";
import type { ParsedIngress, Server } from "./model.ts";
import type { ObjectStore } from "./store.ts";

/** The certificate and key of `server` in PEM format. Undefined if no Ingress of the host has `spec.tls`. */
export function selectCertificate(server: Server, store: ObjectStore, defaultPem: string): string | undefined {
  const ingress = server.ingresses.find(({ spec }) => spec?.tls?.length);
  return ingress && (findCertificate(ingress, server.hostname, store) ?? defaultPem);
}

export function isValidForHost(pem: string, hostname: string): boolean {
  try {
    return new X509Certificate(pem).checkHost(hostname.replace(/^\*/, "wildcard")) !== undefined;
  } catch {
    return false;
  }
}

function findCertificate({ metadata, spec }: ParsedIngress, hostname: string, store: ObjectStore): string | undefined {
  const listedEntry = spec?.tls?.find(({ hosts }) => hosts?.some((host) => host.toLowerCase() === hostname));
  return (listedEntry ? [listedEntry] : (spec?.tls ?? []))
    .map(({ secretName }) => store.getSecretData(`${metadata.namespace}/${secretName}`))
    .map((data) => `${data?.["tls.crt"]}\n${data?.["tls.key"]}`)
    .find((pem) => isValidForHost(pem, hostname));
}
