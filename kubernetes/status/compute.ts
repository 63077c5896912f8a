// Computes whether an object is ready for use, in the terms of kstatus. The rules are stricter than kstatus's, and an
// object of an unknown kind is never ready.
import { isPlainObject } from "../../lib/plain-object.ts";
import {
  type Condition,
  describeCondition,
  findStatusCondition,
  getApiGroup,
  type Kind,
  type KubeObject,
} from "../objects.ts";
import { describePendingRollout, getRolloutFailure, type Workload } from "./rollout.ts";

export type Status = { state: "Current"; message?: undefined } | NotReadyStatus;

export interface NotReadyStatus {
  /** `Failed` is terminal: the object will not become ready without a change. */
  state: "InProgress" | "Failed";
  message: string;
}

export interface ObjectWithStatus<Spec = object, StatusFields = object> extends KubeObject {
  spec?: Spec;
  status?: StatusFields & { observedGeneration?: number | string; phase?: string; conditions?: Condition[] };
}

/** Undefined if the object satisfies the rule. */
type RuleResult = NotReadyStatus | undefined;

/** By `getGroupKind`. A rule takes an object of its kind. */
export type StatusRules = Record<string, (object: never) => RuleResult>;

type ContainerStatuses = { name: string; state?: { waiting?: { reason?: string } } }[];
type Pod = ObjectWithStatus<
  object,
  { reason?: string; initContainerStatuses?: ContainerStatuses; containerStatuses?: ContainerStatuses }
>;
type Service = ObjectWithStatus<{ type?: string }, { loadBalancer?: { ingress?: object[] } }>;
type Route = ObjectWithStatus<{ host?: string }, { ingress?: { host?: string; conditions?: Condition[] }[] }>;

const NO_PROGRESS_DEADLINE = 2 ** 31 - 1;
/** The controllers of these kinds always set `status.observedGeneration`, so a status without it is stale. */
const OBSERVED_GENERATION_KINDS = ["Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "Stack.pulumi.com"];

export const STATUS_RULES: StatusRules = {
  "Deployment.apps": evaluateDeployment,
  "StatefulSet.apps": evaluateRollout,
  "DaemonSet.apps": evaluateRollout,
  "Job.batch": evaluateJob,
  "Pod.": evaluatePod,
  "Node.": requireConditions("Ready"),
  "PersistentVolumeClaim.": evaluateVolumeClaim,
  "Service.": evaluateService,
  "CustomResourceDefinition.apiextensions.k8s.io": evaluateCrd,
  "APIService.apiregistration.k8s.io": requireConditions("Available"),
  "Certificate.cert-manager.io": requireConditions("Ready"),
  "Route.route.openshift.io": evaluateRoute,
  "ManagedCluster.cluster.open-cluster-management.io": evaluateManagedCluster,
  "Stack.pulumi.com": requireConditions("Ready"),
};

export function computeStatus(object: ObjectWithStatus, rules = STATUS_RULES): Status {
  const rule = rules[getGroupKind(object)] ?? (() => createInProgressStatus(`${object.kind} has no status rule`));
  return findStaleStatus(object) ?? findControllerCondition(object) ?? rule(object as never) ?? { state: "Current" };
}

export function getGroupKind(kind: Kind): string {
  return `${kind.kind}.${getApiGroup(kind)}`;
}

export function createInProgressStatus(message: string): NotReadyStatus {
  return { state: "InProgress", message };
}

/** Returns a status if `object` is terminating, or if its `status` describes an older generation. */
export function findStaleStatus(object: ObjectWithStatus): RuleResult {
  const { deletionTimestamp, generation } = object.metadata;
  if (deletionTimestamp) return createInProgressStatus("terminating");
  // Some controllers store a hash in this field. As for kubectl, such a value counts as not set.
  const observedGeneration = Number(object.status?.observedGeneration);
  const isStale = Number.isNaN(observedGeneration)
    ? OBSERVED_GENERATION_KINDS.includes(getGroupKind(object))
    : generation !== undefined && observedGeneration !== generation;
  return isStale ? createInProgressStatus("the controller has not observed the latest generation") : undefined;
}

/** Evaluates kstatus's generic conditions `Reconciling` and `Stalled`. If both are true, the first in the list applies. */
export function findControllerCondition(object: ObjectWithStatus): RuleResult {
  const condition = listConditions(object).find(
    ({ type }) => (type === "Reconciling" || type === "Stalled") && !findUnmetCondition(object, type),
  );
  if (!condition) return undefined;
  return { state: condition.type === "Stalled" ? "Failed" : "InProgress", message: describeCondition(condition) };
}

/** Returns undefined if the condition `type` has `status` at the latest generation. Ignores case, as kubectl does. */
export function findUnmetCondition(object: ObjectWithStatus, type: string, status = "True"): RuleResult {
  const condition = findConditionIgnoringCase(object, type);
  if (!condition) return createInProgressStatus(`condition ${type} is not set`);
  if ((condition.observedGeneration ?? Infinity) < (object.metadata.generation ?? 0))
    return createInProgressStatus(`condition ${condition.type} is from an older generation`);
  return equalsIgnoringCase(condition.status, status)
    ? undefined
    : createInProgressStatus(describeCondition(condition));
}

/** Returns a `Failed` status if the condition `type` has `status` at the latest generation. */
export function findFailureCondition(object: ObjectWithStatus, type: string, status?: string): RuleResult {
  const condition = findConditionIgnoringCase(object, type);
  if (!condition || findUnmetCondition(object, type, status)) return undefined;
  return { state: "Failed", message: describeCondition(condition) };
}

/** In a custom resource, `status.conditions` may be a map, or have items that are not objects. */
export function listConditions({ status }: ObjectWithStatus): Condition[] {
  return Array.isArray(status?.conditions) ? status.conditions.filter(isPlainObject) : [];
}

function findConditionIgnoringCase(object: ObjectWithStatus, type: string): Condition | undefined {
  return listConditions(object).find((condition) => equalsIgnoringCase(condition.type, type));
}

/** The conditions of a custom resource are not validated, so `actual` may have any type. */
function equalsIgnoringCase(actual: unknown, expected: string): boolean {
  return String(actual).toLowerCase() === expected.toLowerCase();
}

function requireConditions(...types: string[]): (object: ObjectWithStatus) => RuleResult {
  return (object) => types.map((type) => findUnmetCondition(object, type)).find(Boolean);
}

function evaluateRollout(workload: Workload): RuleResult {
  const message = describePendingRollout(workload);
  return message === undefined ? undefined : createInProgressStatus(message);
}

function evaluateDeployment(deployment: Workload & { spec: { progressDeadlineSeconds?: number } }): RuleResult {
  const failure = getRolloutFailure(deployment);
  if (failure) return { state: "Failed", message: failure };
  const { status, reason = "not started" } = findStatusCondition(deployment, "Progressing") ?? {};
  const isRolloutComplete =
    (deployment.spec.progressDeadlineSeconds ?? NO_PROGRESS_DEADLINE) === NO_PROGRESS_DEADLINE ||
    (status === "True" && reason === "NewReplicaSetAvailable");
  return (
    evaluateRollout(deployment) ??
    (isRolloutComplete
      ? findUnmetCondition(deployment, "Available")
      : createInProgressStatus(`the rollout is not complete: ${reason}`))
  );
}

function evaluateJob(job: ObjectWithStatus<{ suspend?: boolean }>): RuleResult {
  const pending = createInProgressStatus(job.spec?.suspend ? "suspended" : "not complete");
  return findFailureCondition(job, "Failed") ?? (findUnmetCondition(job, "Complete") && pending);
}

/** A crashing or unschedulable pod often recovers while a cluster starts, so neither state is terminal. */
function evaluatePod(pod: Pod): RuleResult {
  const { phase = "Pending", reason, initContainerStatuses = [], containerStatuses = [] } = pod.status ?? {};
  if (phase === "Failed") return { state: "Failed", message: `phase is Failed${reason ? `: ${reason}` : ""}` };
  const notReady = findUnmetCondition(pod, "Ready");
  if (phase === "Succeeded" || (phase === "Running" && !notReady)) return undefined;
  const causes = [
    ...[...initContainerStatuses, ...containerStatuses].map(
      ({ name, state }) => state?.waiting?.reason && `${name}: ${state.waiting.reason}`,
    ),
    findFailureCondition(pod, "PodScheduled", "False")?.message,
  ].filter(Boolean);
  const details = causes.length > 0 ? causes : [notReady?.message];
  return createInProgressStatus([`phase is ${phase}`, ...details].filter(Boolean).join("; "));
}

function evaluateVolumeClaim({ status }: ObjectWithStatus): RuleResult {
  const phase = status?.phase ?? "Pending";
  const note = phase === "Pending" ? "; a WaitForFirstConsumer claim binds only when a pod uses it" : "";
  return phase === "Bound" ? undefined : createInProgressStatus(`phase is ${phase}${note}`);
}

function evaluateService({ spec, status }: Service): RuleResult {
  const isPending = spec?.type === "LoadBalancer" && !status?.loadBalancer?.ingress?.length;
  return isPending ? createInProgressStatus("the load balancer has no address") : undefined;
}

function evaluateCrd(crd: ObjectWithStatus): RuleResult {
  const isInstalling = findStatusCondition(crd, "Established")?.reason === "Installing";
  return (
    findFailureCondition(crd, "NamesAccepted", "False") ??
    (isInstalling ? undefined : findFailureCondition(crd, "Established", "False")) ??
    findUnmetCondition(crd, "Established")
  );
}

/** Ignores a router's status for a previous `spec.host`. */
function evaluateRoute(route: Route): RuleResult {
  const desiredHost = route.spec?.host;
  const results = (route.status?.ingress ?? [])
    .filter(({ host = desiredHost }) => !desiredHost || host === desiredHost)
    .map((status) => findUnmetCondition({ ...route, status }, "Admitted"));
  if (results.includes(undefined)) return undefined;
  return results[0] ?? createInProgressStatus("no router has admitted the Route");
}

/** An old hub that fails to create the agent's RBAC objects still reports `True`, with the reason `Error`. */
function evaluateManagedCluster(cluster: ObjectWithStatus): RuleResult {
  const accepted = findStatusCondition(cluster, "HubAcceptedManagedCluster");
  if (accepted?.reason === "Error") return createInProgressStatus(describeCondition(accepted));
  const types = ["HubAcceptedManagedCluster", "ManagedClusterJoined", "ManagedClusterConditionAvailable"];
  return requireConditions(...types)(cluster);
}
