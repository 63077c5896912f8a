// Source: cert-manager/cert-manager, deploy/crds/cert-manager.io_{certificates,issuers}.yaml.
import type { Condition, Kind, KubeObject } from "../../kubernetes/objects.ts";
import type { CustomKind } from "../crds.ts";

export const CERTIFICATE: Kind = { apiVersion: "cert-manager.io/v1", kind: "Certificate" };
export const ISSUER: Kind = { apiVersion: "cert-manager.io/v1", kind: "Issuer" };

export const CERT_MANAGER_CRDS: CustomKind[] = [
  { ...CERTIFICATE, plural: "certificates", scope: "Namespaced" },
  { ...ISSUER, plural: "issuers", scope: "Namespaced" },
];

export interface Certificate extends KubeObject {
  spec?: { secretName?: string; dnsNames?: string[] };
  status?: { conditions?: Condition[] };
}
