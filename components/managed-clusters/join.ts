// Plans one listed cluster: its ManagedCluster, the registration of its agent, and its dependent objects.
import { buildApprovalRequest, CSR } from "../../kubernetes/csr.ts";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import { buildPatchRequest, getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { computeStatus, findUnmetCondition } from "../../kubernetes/status/compute.ts";
import { createError, type Diagnostic, getDiagnostics } from "../../lib/diagnostics.ts";
import { type Action, VERBS } from "../../reconciler/change.ts";
import { buildAction, type ObjectPlan, postponeActions, postponeActionsUnlessDue } from "./actions.ts";
import { getScopes } from "./allowances.ts";
import { ARN_ANNOTATION, getClusterDisplayName, JOINED, MANAGED_CLUSTER, type ManagedCluster } from "./api.ts";
import { planClusterWrite } from "./cluster-write.ts";
import { isNamespaceActive, planDependent } from "./dependents.ts";
import type { ClusterContext } from "./observe.ts";
import type { ClusterPlan } from "./outputs.ts";
import { planConditions, planRecordUpdate } from "./owned-conditions.ts";
import { assertNoOtherOwner, getRecordedAgent } from "./ownership.ts";
import { evaluateRegistration, type Registration } from "./registration.ts";
import { planCleanup } from "./release.ts";
import type { DesiredCluster } from "./settings.ts";

// The API server and the hub's webhook check these permissions, which the request URLs do not imply.
const APPROVE_ACCESS = { ...CSR, kind: "signer", resource: "signers", verb: "approve" };
const ACCEPT_ACCESS = {
  ...MANAGED_CLUSTER,
  apiVersion: "register.open-cluster-management.io/v1",
  resource: "managedclusters",
  subresource: "accept",
  verb: "update",
};

interface JoinState extends Registration {
  isJoined: boolean;
  /** The agent can authenticate to the hub: it has joined, has an approved CSR, or uses an AWS identity. */
  hasIdentity: boolean;
  /** The agent has an identity, or a CSR that this run approves. */
  isRegistered: boolean;
}

export function planJoin(context: ClusterContext, desired: DesiredCluster): ClusterPlan {
  const { fleet, hub, name, live } = context;
  assertNoOtherOwner(fleet, live, false);
  if (live && isTerminating(live))
    return { name, state: "unavailable", detail: "the ManagedCluster is being deleted", actions: [], errors: [] };

  const join = getJoinState(context, desired);
  const clusterWrite = planClusterWrite(context, desired, join.agent);
  // The preview also lists the writes that follow the creation of the ManagedCluster.
  const cluster = live ?? (clusterWrite?.change.body as ManagedCluster);
  const registrationActions = planRegistration(desired, cluster, join);
  const isAcceptDue = registrationActions.some(({ verb, isDue }) => verb === "accept" && isDue);
  const statusUpdates = postponeActionsUnlessDue(!isAcceptDue, planConditions(cluster, desired.conditions, hub.now));
  // The agent is recorded before its CSR is approved, so that a crash cannot admit a second agent.
  const clusterActions = clusterWrite
    ? [clusterWrite, ...postponeActions([...registrationActions, ...statusUpdates])]
    : [...registrationActions, ...statusUpdates, ...planRecordUpdate(cluster, desired.conditions)];
  const { plans, errors } = planDependents(context, desired, join.isRegistered);
  const actions = [...clusterActions, ...plans.flatMap((plan) => plan.actions)];
  for (const action of actions) if (!VERBS[action.verb].isDestructive) action.scope ??= getScopes(desired).setup;
  if (actions.length > 0) assertNoOtherOwner(fleet, live, true);
  if (!join.isRegistered && join.csrState === "failed") {
    const message = `The signer failed the CSR of ${name}.`;
    const hint = "Delete the CSR, so that the agent retries.";
    errors.push(createError("fleet/csr-failed", message, hint, getClusterDisplayName(name)));
  }
  const status = join.isRegistered ? getRegisteredState(cluster, join, plans) : getPendingState(join, hub.hasCsrApi);
  return { name, ...status, actions, errors, agent: join.agent, leftPending: join.leftPending };
}

function getJoinState({ fleet, hub, name, live }: ClusterContext, desired: DesiredCluster): JoinState {
  const isJoined = live !== undefined && !findUnmetCondition(live, JOINED);
  const request = { name, pinnedAgent: desired.agent, recordedAgent: getRecordedAgent(live), isJoined };
  const registration = evaluateRegistration(request, hub.csrs.get(name) ?? [], fleet);
  const hasApprovedCsr = ["approved", "issued", "deleted"].some((state) => state === registration.csrState);
  const hasIdentity = isJoined || hasApprovedCsr || live?.metadata.annotations?.[ARN_ANNOTATION] !== undefined;
  return { ...registration, isJoined, hasIdentity, isRegistered: hasIdentity || registration.approvable.length > 0 };
}

/** Approves the agent's CSRs, and then accepts the cluster. */
function planRegistration(desired: DesiredCluster, cluster: ManagedCluster, join: JoinState): Action[] {
  const { name } = desired;
  const fields = { values: { agent: join.agent }, scope: getScopes(desired).registration };
  const approvals = join.approvable.map((csr) => {
    const change = buildApprovalRequest(csr, "DeclaredCluster");
    const reason = `agent ${join.agent} of ${name}`;
    return buildAction("approve", change, reason, {
      ...fields,
      requiredAccess: [{ ...APPROVE_ACCESS, name: csr.spec.signerName }],
    });
  });
  if (!join.isRegistered || cluster.spec?.hubAcceptsClient) return approvals;
  const change = buildPatchRequest(cluster, { spec: { hubAcceptsClient: true } });
  const reason = join.isJoined ? "the cluster has joined, but is not accepted" : "the agent has registered";
  const requiredAccess = [{ ...ACCEPT_ACCESS, name }];
  return [...approvals, buildAction("accept", change, reason, { ...fields, isDue: join.hasIdentity, requiredAccess })];
}

function planDependents(
  context: ClusterContext,
  { dependents }: DesiredCluster,
  isRegistered: boolean,
): { plans: ObjectPlan[]; errors: Diagnostic[] } {
  const { hub, name } = context;
  const desiredNames = new Set(dependents.map(({ ref }) => getDisplayName(ref)));
  const plans: ObjectPlan[] = [];
  const errors: Diagnostic[] = [];
  for (const desired of dependents) {
    const { namespace } = desired.ref;
    const isNamespaceDesired = namespace && desiredNames.has(getDisplayName({ ...NAMESPACE, name: namespace }));
    // The hub creates a cluster's namespace only after the cluster is accepted.
    if (!isRegistered && !isNamespaceDesired && !isNamespaceActive(hub, namespace)) continue;
    try {
      const plan = planDependent(context, desired);
      plans.push({ ...plan, actions: postponeActionsUnlessDue(context.live !== undefined, plan.actions) });
    } catch (error) {
      errors.push(...getDiagnostics(error));
    }
  }
  const obsolete = hub.ownedDependents.get(name)?.filter((object) => !desiredNames.has(getDisplayName(object))) ?? [];
  plans.push(...obsolete.map((object) => planCleanup(object, hub, `no longer declared for ${name}`)));
  return { plans, errors };
}

type StateAndDetail = Pick<ClusterPlan, "state" | "detail">;

function getPendingState({ leftPending, csrState }: JoinState, hasCsrApi: boolean): StateAndDetail {
  if (!hasCsrApi) return { state: "pending", detail: "the hub serves no CSR API" };
  if (leftPending.length > 0) return { state: "pending", detail: "the CSR failed a check" };
  return { state: "pending", detail: csrState === "denied" ? "the CSR was denied" : "no agent has registered" };
}

function getRegisteredState(cluster: ManagedCluster, join: JoinState, dependentPlans: ObjectPlan[]): StateAndDetail {
  const state = join.isJoined ? "unavailable" : "joining";
  if (!cluster.spec?.hubAcceptsClient) return { state, detail: "not accepted yet" };
  const { message } = computeStatus(cluster);
  const isAwaitingSigner = !join.isJoined && join.csrState === "approved";
  if (message) return { state, detail: isAwaitingSigner ? "the CSR is approved, but not issued yet" : message };
  const detail = dependentPlans.find(({ waitReason }) => waitReason)?.waitReason;
  return { state: detail ? "incomplete" : "available", detail };
}
