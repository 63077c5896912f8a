// Identities for simulated agents and kubelets, which create real CertificateSigningRequests.
import { Client } from "../kubernetes/client.ts";
import type { Endpoint } from "../kubernetes/kubeconfig.ts";
import { buildManifest, type Manifest } from "./manifests.ts";

const apiGroup = "rbac.authorization.k8s.io";

export function buildCsrRoleBinding(name: string, ...subjects: { kind: "User" | "Group"; name: string }[]): Manifest {
  return buildManifest({ apiVersion: `${apiGroup}/v1`, kind: "ClusterRoleBinding" }, name, {
    roleRef: { apiGroup, kind: "ClusterRole", name: "system:node-bootstrapper" },
    subjects,
  });
}

export function createImpersonatingClient(admin: Endpoint, user: string, group?: string): Client {
  const identity = { "impersonate-user": user, ...(group && { "impersonate-group": group }) };
  const getRequestOptions: Endpoint["getRequestOptions"] = async () => {
    const options = await admin.getRequestOptions();
    return { ...options, headers: { ...options.headers, ...identity } };
  };
  return new Client({ ...admin, getRequestOptions });
}
