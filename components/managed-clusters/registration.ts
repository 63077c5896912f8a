// Decides which registration CSRs to approve. A CSR must pass the checks of both `clusteradm accept` and the hub's approver.
import { type Csr, type CsrState, type DecodedCsr, getCsrState } from "../../kubernetes/csr.ts";
import { ADD_ON_NAME_LABEL } from "./api.ts";

export const AGENT_SIGNER = "kubernetes.io/kube-apiserver-client";
/** The hub's gRPC server creates an agent's CSR with this signer, and stores its caller in the annotation. */
const GRPC_SIGNER = "open-cluster-management.io/grpc";
const GRPC_USER_ANNOTATION = "open-cluster-management.io/csr-user";
const SUBJECT_PREFIX = "system:open-cluster-management:";
const ALL_CLUSTERS_GROUP = `${SUBJECT_PREFIX}managed-clusters`;

interface Requesters {
  requesters: string[];
  requesterGroups: string[];
  allowGrpc: boolean;
}

interface JoinRequest {
  name: string;
  /** The agent that the config sets. */
  pinnedAgent?: string;
  /** The agent in the ManagedCluster's annotation. */
  recordedAgent?: string;
  isJoined: boolean;
}

export interface Registration {
  /** The cluster's agent, if it is known. */
  agent?: string;
  approvable: Csr[];
  leftPending: [csrName: string, reason: string][];
  /** The result of the agent's CSRs. Kubernetes garbage-collects every CSR within a day, which gives `deleted`. */
  csrState?: CsrState | "deleted";
}

/** False for renewals and for the CSRs of add-ons, which the hub approves. */
export function isRegistrationCsr(csr: Csr): boolean {
  const isRenewal = listRequesters(csr).some((username) => username.startsWith(SUBJECT_PREFIX));
  return csr.metadata.labels?.[ADD_ON_NAME_LABEL] === undefined && !isRenewal;
}

/** Any client can set the annotation, so its user can only exclude a CSR, and never proves an agent's identity. */
function listRequesters({ metadata, spec: { username = "", signerName } }: Csr): string[] {
  return signerName === GRPC_SIGNER ? [username, metadata.annotations?.[GRPC_USER_ANNOTATION] ?? ""] : [username];
}

export function isPendingRegistration(csr: Csr): boolean {
  return isRegistrationCsr(csr) && getCsrState(csr) === "pending";
}

export function evaluateRegistration(request: JoinRequest, csrs: DecodedCsr[], allowed: Requesters): Registration {
  const { name, pinnedAgent } = request;
  const registrations = csrs
    .filter(({ csr }) => isRegistrationCsr(csr))
    .map(({ csr, subject }) => ({
      csr,
      state: getCsrState(csr),
      agent: parseAgentName(subject?.commonNames[0], name),
      error: checkSubject({ csr, subject }, name),
    }));
  const valid = registrations.filter(({ error }) => !error);
  // An agent has a certificate if anyone approved its CSR, or if it authenticated as the requester of a CSR.
  const certifiedAgents = new Set([
    ...valid.flatMap(({ state, agent }) => (agent && (state === "approved" || state === "issued") ? agent : [])),
    ...csrs.flatMap(({ csr }) => parseAgentName(csr.spec.username, name) ?? []),
  ]);
  const pending = registrations
    .filter(({ state }) => state === "pending")
    .map(({ csr, agent, error }) => ({ csr, agent, error: error ?? checkRequester(csr, allowed) }));
  const claimingAgents = new Set([...certifiedAgents, ...pending.flatMap(({ agent, error }) => (error ? [] : agent))]);
  const isAgentUnknown = request.isJoined && request.recordedAgent === undefined && certifiedAgents.size === 0;
  for (const item of pending) item.error ??= checkAgent(item.agent, request, claimingAgents.size, isAgentUnknown);
  const approvable = pending.filter(({ error }) => !error);

  const agent = approvable[0]?.agent ?? getKnownAgent(request, certifiedAgents);
  const states = valid.filter((item) => agent === undefined || item.agent === agent).map(({ state }) => state);
  const results: CsrState[] = agent === undefined ? ["failed", "denied"] : ["issued", "approved", "failed", "denied"];
  const isDeleted = agent !== undefined && agent === (pinnedAgent ?? agent) && states.length === 0;
  return {
    agent,
    approvable: approvable.map(({ csr }) => csr),
    leftPending: pending.flatMap(({ csr, error }): [string, string][] => (error ? [[csr.metadata.name, error]] : [])),
    csrState: isDeleted ? "deleted" : results.find((state) => states.includes(state)),
  };
}

/** `pinnedAgent` replaces `recordedAgent` only after it has a certificate, so that a typo cannot erase the record. */
function getKnownAgent({ pinnedAgent, recordedAgent }: JoinRequest, certifiedAgents: Set<string>): string | undefined {
  if (pinnedAgent !== undefined) return certifiedAgents.has(pinnedAgent) ? pinnedAgent : recordedAgent;
  return recordedAgent ?? (certifiedAgents.size === 1 ? [...certifiedAgents][0] : undefined);
}

/** Extracts AGENT from `system:open-cluster-management:CLUSTER:AGENT`. */
function parseAgentName(userName: string | undefined, cluster: string): string | undefined {
  const prefix = `${SUBJECT_PREFIX}${cluster}:`;
  const agent = userName?.startsWith(prefix) ? userName.slice(prefix.length) : "";
  return /^[^:]+$/.test(agent) ? agent : undefined;
}

// Each check returns the reason why the CSR must stay pending, or undefined.

function checkSubject({ csr, subject }: DecodedCsr, cluster: string): string | undefined {
  if (csr.spec.signerName !== AGENT_SIGNER && csr.spec.signerName !== GRPC_SIGNER)
    return `the signer is not ${AGENT_SIGNER} or ${GRPC_SIGNER}`;
  if (!subject) return "the request is not exactly one valid PEM block";
  const organizations = subject.organizations.filter((organization) => organization !== ALL_CLUSTERS_GROUP);
  if (organizations.length !== 1 || organizations[0] !== SUBJECT_PREFIX + cluster)
    return `the organization is not exactly ${SUBJECT_PREFIX}${cluster}`;
  if (subject.commonNames.length !== 1 || parseAgentName(subject.commonNames[0], cluster) === undefined)
    return `the common name is not ${SUBJECT_PREFIX}${cluster}:AGENT`;
}

function checkRequester(csr: Csr, { requesters, requesterGroups, allowGrpc }: Requesters): string | undefined {
  const { username = "", groups = [], signerName } = csr.spec;
  if (signerName === GRPC_SIGNER && !allowGrpc) return "the agent registers over gRPC, and allowGrpc is not set";
  const unlistedUser = listRequesters(csr).find(
    (user) => !requesters.some((name) => (name.endsWith("*") ? user.startsWith(name.slice(0, -1)) : user === name)),
  );
  if (unlistedUser !== undefined) return `the requester ${unlistedUser} is not in requesters`;
  if (!groups.some((group) => requesterGroups.includes(group)))
    return `the requester ${username} is in none of requesterGroups`;
}

function checkAgent(
  agent: string | undefined,
  request: JoinRequest,
  agentCount: number,
  isAgentUnknown: boolean,
): string | undefined {
  const { name, pinnedAgent, recordedAgent } = request;
  const expectedAgent = pinnedAgent ?? recordedAgent;
  const hint = `to approve this CSR, set agent: ${agent} for ${name}`;
  if (expectedAgent !== undefined && agent !== expectedAgent) return `the agent is not ${expectedAgent}; ${hint}`;
  if (pinnedAgent !== undefined) return undefined;
  if (agentCount > 1) return `${agentCount} agents claim this cluster; ${hint}`;
  if (isAgentUnknown) return `the cluster has already joined with an unknown agent; ${hint}`;
}
