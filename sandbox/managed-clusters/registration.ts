// Creates the CSR with which an agent registers after `clusteradm join`.
import { randomUUID } from "node:crypto";
import type { Client } from "../../kubernetes/client.ts";
import { CSR } from "../../kubernetes/csr.ts";
import type { Endpoint } from "../../kubernetes/kubeconfig.ts";
import { AGENT_SIGNER, CLUSTER_NAME_LABEL, SUBJECT_PREFIX } from "../apis/ocm.ts";
import { createImpersonatingClient } from "../csr-clients.ts";
import { buildManifest, createObjects } from "../manifests.ts";
import { createSigningRequestPem, encodeBase64 } from "../tls.ts";

export interface CsrOptions {
  agent?: string;
  /** In OpenSSL's format, such as `/O=group/CN=name`. */
  subject?: string;
  name?: string;
  username?: string;
  group?: string;
  signerName?: string;
  labels?: Record<string, string>;
}

export function buildAgentSubject(cluster: string, agent = "agent1"): string {
  return `/O=${SUBJECT_PREFIX}${cluster}/O=${SUBJECT_PREFIX}managed-clusters/CN=${SUBJECT_PREFIX}${cluster}:${agent}`;
}

/** Creates the CSR by impersonating the bootstrap user through `admin`, and returns the CSR's name. */
export async function createRegistrationCsr(
  admin: Endpoint,
  cluster: string,
  options: CsrOptions = {},
): Promise<string> {
  const {
    subject = buildAgentSubject(cluster, options.agent),
    name = `${cluster}-${randomUUID().slice(0, 5)}`,
    signerName = AGENT_SIGNER,
  } = options;
  const request = encodeBase64(await createSigningRequestPem(subject));
  const spec = { request, signerName, usages: ["digital signature", "key encipherment", "client auth"] };
  const metadata = { labels: { [CLUSTER_NAME_LABEL]: cluster, ...options.labels } };
  await createObjects(createRequesterClient(admin, options), buildManifest(CSR, name, { metadata, spec }));
  return name;
}

export function createRequesterClient(admin: Endpoint, options: CsrOptions = {}): Client {
  const { username = "system:bootstrap:abcdef", group = "system:bootstrappers:managedcluster" } = options;
  return createImpersonatingClient(admin, username, group);
}
