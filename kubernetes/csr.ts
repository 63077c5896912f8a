// Decodes and approves CertificateSigningRequests. Each section has its own approval policy.
import type * as X509 from "@peculiar/x509";
import { type Condition, getObjectRef, type Kind, type KubeObject, type WriteRequest } from "./objects.ts";

export const CSR: Kind = { apiVersion: "certificates.k8s.io/v1", kind: "CertificateSigningRequest" };

/** With a second PEM block, the signer could read a different request than the approver. */
const SINGLE_PEM_BLOCK = /^-----BEGIN CERTIFICATE REQUEST-----([\sA-Za-z0-9+/=]+)-----END CERTIFICATE REQUEST-----\s*$/;

export interface Csr extends KubeObject {
  spec: { signerName: string; username?: string; groups?: string[]; usages?: string[]; request: string };
  status?: { conditions?: Condition[]; certificate?: string };
}

export interface CsrSubject {
  commonNames: string[];
  organizations: string[];
  /** `DNS:NAME`, `IP:ADDRESS`, or `other` for any other type. */
  altNames: string[];
}

export interface DecodedCsr {
  csr: Csr;
  /** Absent if `spec.request` cannot be decoded. */
  subject?: CsrSubject;
}

export type CsrState = "pending" | "approved" | "issued" | "denied" | "failed";

export async function decodeCsrs(csrs: Csr[]): Promise<DecodedCsr[]> {
  if (csrs.length === 0) return [];
  // Imported on demand, to keep start-up fast. The library requires the Reflect metadata polyfill.
  await import("reflect-metadata");
  const x509 = await import("@peculiar/x509");
  return csrs.map((csr) => {
    try {
      return { csr, subject: decodeSubject(x509, Buffer.from(csr.spec.request, "base64").toString()) };
    } catch {
      return { csr };
    }
  });
}

function decodeSubject(x509: typeof X509, pem: string): CsrSubject | undefined {
  const body = SINGLE_PEM_BLOCK.exec(pem)?.[1];
  if (!body) return undefined;
  const { subjectName, attributes } = new x509.Pkcs10CertificateRequest(Buffer.from(body, "base64"));
  const extensionRequests = attributes.filter((attribute) => attribute instanceof x509.ExtensionsAttribute);
  // The library decodes only the first value of an attribute.
  if (extensionRequests.some(({ values }) => values.length > 1)) return undefined;
  const altNames = extensionRequests
    .flatMap(({ items }) => items)
    .filter((extension) => extension instanceof x509.SubjectAlternativeNameExtension)
    .flatMap((extension) => listAltNames(x509, extension));
  return { commonNames: subjectName.getField("CN"), organizations: subjectName.getField("O"), altNames };
}

function listAltNames(x509: typeof X509, { names }: X509.SubjectAlternativeNameExtension): string[] {
  const altNames = names.items.map(({ type, value }) =>
    type === "dns" ? `DNS:${value.toLowerCase()}` : type === "ip" ? `IP:${value}` : "other",
  );
  // The library omits names of types that it does not support. Encoding its list again detects the omission.
  return names.equal(new x509.GeneralNames(names.toJSON())) ? altNames : [...altNames, "other"];
}

/** Uses `update`, because approvers are granted that verb, and old API servers accept no other. */
export function buildApprovalRequest(csr: Csr, reason: string): WriteRequest {
  const approval = { type: "Approved", status: "True", reason, message: "Approved by pulumi-runbooks" };
  const status = { conditions: [...(csr.status?.conditions ?? []), approval] };
  return { verb: "update", ref: getObjectRef(csr), subresource: "approval", body: { ...csr, status } };
}

/** An approved request can still fail. In `v1beta1`, a condition without a status is true. */
export function getCsrState({ status }: Pick<Csr, "status">): CsrState {
  const hasCondition = (type: string): boolean =>
    (status?.conditions ?? []).some((condition) => condition.type === type && (condition.status || "True") === "True");
  if (hasCondition("Denied")) return "denied";
  if (hasCondition("Failed")) return "failed";
  if (!hasCondition("Approved")) return "pending";
  return status?.certificate ? "issued" : "approved";
}

/** The newest version that `cluster` serves. A failed discovery throws, and never returns `none`. */
export async function getCsrApiVersion(cluster: {
  isServed(kind: Kind): Promise<boolean>;
}): Promise<"v1" | "v1beta1" | "none"> {
  for (const version of ["v1", "v1beta1"] as const) if (await cluster.isServed(getCsrKind(version))) return version;
  return "none";
}

export function getCsrKind(version: string): Kind {
  return { ...CSR, apiVersion: `certificates.k8s.io/${version}` };
}
