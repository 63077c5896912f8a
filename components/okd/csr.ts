// The approval policy for kubelet CSRs. It follows OpenShift's machine approver, with declared guests as the Machines.
import { buildApprovalRequest, type Csr, type CsrSubject, decodeCsrs, type DecodedCsr } from "../../kubernetes/csr.ts";
import { createWarning } from "../../lib/diagnostics.ts";
import { toSingleLine } from "../../lib/text.ts";
import { toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";

export const CSR_SCOPE = "node certificates";
export const SIGNERS = {
  client: "kubernetes.io/kube-apiserver-client-kubelet",
  serving: "kubernetes.io/kubelet-serving",
};
export const BOOTSTRAPPER = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
const BOOTSTRAPPER_GROUPS = [
  "system:serviceaccounts:openshift-machine-config-operator",
  "system:serviceaccounts",
  "system:authenticated",
];
const MAX_CLOCK_SKEW_MS = 10_000;
const MAX_GUEST_AGE_MS = 2 * 3_600_000;

/** The rule that a request violates, or undefined if the request may be approved. */
type Violation = string | undefined;

/** A declared node whose domain is active. */
export interface Machine {
  /** The short and the fully qualified host name. */
  names: string[];
  address: string;
  /** By the cluster's clock. */
  createdAt: number;
  hasNode: boolean;
}

export function decodeKubeletCsrs(csrs: Csr[]): Promise<DecodedCsr[]> {
  return decodeCsrs(csrs.filter(({ spec }) => Object.values(SIGNERS).includes(spec.signerName)));
}

export function getCsrNodeName({ subject }: DecodedCsr): string | undefined {
  return subject?.commonNames[0]?.match(/^system:node:(.*)/s)?.[1];
}

export function getCsrPurpose({ csr }: DecodedCsr): keyof typeof SIGNERS {
  return csr.spec.signerName === SIGNERS.client ? "client" : "serving";
}

/** `Approved`, `Denied`, `Failed` or `Pending`. */
export function getCsrCondition({ csr }: DecodedCsr): string {
  return csr.status?.conditions?.at(-1)?.type ?? "Pending";
}

export function planCsrApprovals(requests: DecodedCsr[], machines: Machine[], approveRenewals: boolean): Plan {
  const pendingRequests = requests.filter((request) => getCsrCondition(request) === "Pending");
  const plans = pendingRequests.map((request): Partial<Plan> => {
    const { object, uid } = toObjectFields(request.csr);
    const violation = validateCsr(request, machines, approveRenewals);
    const message = toSingleLine(`${object} is not approved: ${violation}.`);
    if (violation) return { diagnostics: [createWarning("okd/csr-not-approved", message, undefined, object)] };
    const reason = `${getCsrPurpose(request)} certificate of ${getCsrNodeName(request)}`;
    const change = buildApprovalRequest(request.csr, "DeclaredGuest");
    // `values` is empty because the UID identifies the request, which is immutable.
    return { actions: [{ verb: "approve", object, uid, reason, values: {}, scope: CSR_SCOPE, isDue: true, change }] };
  });
  return mergePlans(...plans);
}

export function validateCsr(request: DecodedCsr, machines: Machine[], approveRenewals: boolean): Violation {
  const { subject, csr } = request;
  const name = getCsrNodeName(request);
  if (!subject) return "spec.request cannot be decoded";
  if (!name || subject.commonNames.length > 1 || !isSameSet(subject.organizations, ["system:nodes"]))
    return "the subject is not a node identity";
  const machine = machines.find(({ names }) => names.includes(name));
  if (!machine) return `${name} is not a declared, running guest`;
  const isClient = getCsrPurpose(request) === "client";
  const usages = csr.spec.usages?.filter((usage) => usage !== "key encipherment");
  if (!isSameSet(usages, ["digital signature", isClient ? "client auth" : "server auth"]))
    return "spec.usages has unexpected values";
  return isClient
    ? validateClientCsr(csr, subject, machine, approveRenewals)
    : validateServingCsr(csr, subject, machine, name);
}

function validateClientCsr(csr: Csr, subject: CsrSubject, machine: Machine, approveRenewals: boolean): Violation {
  const { username, groups } = csr.spec;
  if (username !== BOOTSTRAPPER || !isSameSet(groups, BOOTSTRAPPER_GROUPS))
    return `the requester ${username} is not the node bootstrapper`;
  if (subject.altNames.length > 0) return "a client certificate must not have alternative names";
  const guestAgeMs = Date.parse(csr.metadata.creationTimestamp) - machine.createdAt;
  if (guestAgeMs < -MAX_CLOCK_SKEW_MS) return "the request is older than the guest";
  if (approveRenewals || (!machine.hasNode && guestAgeMs <= MAX_GUEST_AGE_MS)) return undefined;
  const cause = machine.hasNode ? "the Node already exists" : "the guest was more than two hours old";
  return `${cause}; if that node sent the request, set approveRenewals: true`;
}

function validateServingCsr({ spec }: Csr, subject: CsrSubject, machine: Machine, name: string): Violation {
  const hasNodeGroups = ["system:nodes", "system:authenticated"].every((group) => spec.groups?.includes(group));
  if (spec.username !== `system:node:${name}` || !hasNodeGroups)
    return `the requester ${spec.username} is not that node`;
  const allowedNames = [...machine.names.map((hostname) => `DNS:${hostname}`), `IP:${machine.address}`];
  const foreignName = subject.altNames.find(
    (altName) => !allowedNames.includes(altName.replace(/(?<=^DNS:).*/, (host) => host.toLowerCase())),
  );
  if (foreignName) return `the alternative name ${foreignName} does not belong to that guest`;
  return machine.hasNode ? undefined : `Node ${name} does not exist`;
}

function isSameSet(actual: string[] | undefined, expected: string[]): boolean {
  return actual?.length === expected.length && expected.every((item) => actual.includes(item));
}
