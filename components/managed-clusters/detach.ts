// Detaches a cluster: deletes its workloads and its ManagedCluster, in stages.
import { closest } from "fastest-levenshtein";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import {
  buildPatchRequest,
  buildRemoveFinalizersRequest,
  getDisplayName,
  getObjectRef,
  isTerminating,
} from "../../kubernetes/objects.ts";
import { findUnmetCondition } from "../../kubernetes/status/compute.ts";
import { createError, createWarning, type Diagnostic, RunbookError } from "../../lib/diagnostics.ts";
import { findNearMatch } from "../../lib/near-match.ts";
import { formatList } from "../../lib/text.ts";
import type { Action, ChangeAllowance } from "../../reconciler/change.ts";
import { createDeferrableError } from "../../reconciler/plan.ts";
import { buildAction, type ObjectPlan, planDeletion } from "./actions.ts";
import {
  ADD_ON,
  AVAILABLE,
  CLEANUP_PRIORITY_ANNOTATION,
  CLUSTER_NAME_LABEL,
  getClusterDisplayName,
  type HubObject,
  JOINED,
  type ManagedCluster,
} from "./api.ts";
import type { ClusterContext, HubState } from "./observe.ts";
import type { ClusterPlan } from "./outputs.ts";
import { assertNoOtherOwner, buildOwnedMetadata, getOwnerRecord } from "./ownership.ts";
import { planCleanup } from "./release.ts";
import { type AttemptsByObject, createRecreatedError } from "./retries.ts";
import type { FleetSettings } from "./settings.ts";
import { addTaint } from "./taints.ts";

const DETACHING_TAINT = { key: "pulumi-runbooks/detaching", effect: "NoSelect" };
const MAX_LISTED_NAMES = 50;

/** Throws if the cluster cannot be detached. */
export function planDetach(context: ClusterContext): ClusterPlan {
  const { fleet, hub, attempts, name, live } = context;
  if (live && wasRecreated(live, attempts)) {
    const hint = `If the agent recreated it, run clusteradm unjoin --cluster-name ${name} on the cluster. Then run again.`;
    throw new RunbookError(createRecreatedError(getDisplayName(live), hint));
  }
  assertNoOtherOwner(fleet, live, true);
  const stages = [
    [{ actions: live && !isTerminating(live) ? planDetachingTaint(fleet, live) : [] }],
    ...planWorkloadStages(context),
    live ? [planDeletion(live, "listed in detach", "detach")] : [],
    ...planCleanupStages(context),
  ].filter((stage) => stage.some(({ actions, waitReason }) => actions.length > 0 || waitReason));
  const [currentStage] = stages;
  if (!currentStage) {
    const isNamespaceKept = fleet.deleteNamespaces.includes(name) && hub.namespaces.has(name);
    const detail = isNamespaceKept ? "the namespace is kept: neither the hub nor this stack created it" : undefined;
    return { name, state: "detached", detail, actions: [], errors: [] };
  }
  // The finalizers of abandoned workloads can block any stage, so their removal does not wait for its own stage.
  const actions = stages.flatMap((stage) =>
    stage
      .flatMap((plan) => plan.actions)
      .map((action) => (stage === currentStage || action.verb === "unblock" ? action : { ...action, isDue: false })),
  );
  const detail = currentStage.find((plan) => plan.waitReason)?.waitReason;
  return { name, state: "detaching", detail, actions, errors: [] };
}

export function buildDetachAllowance({ abandonWorkloads }: FleetSettings, name: string): ChangeAllowance {
  const suffix = abandonWorkloads.includes(name) ? ", and remove their finalizers if the agent is unreachable" : "";
  return { scope: `detach ${name}`, text: `delete add-ons and ManifestWorks that are created for ${name}${suffix}` };
}

/** Reports the names in `detach` that the hub lacks. A detached cluster leaves no trace, so each may be a typo. */
export function checkDetachNames({ entry, detach }: FleetSettings, hub: HubState, released: string[]): Diagnostic[] {
  const missingNames = detach.filter((name) => !hub.clusters.has(name));
  if (missingNames.length === 0) return [];
  const path = `${entry}.detach`;
  // A release keeps a cluster accepted and removes its taints, which is the opposite of the intended detach.
  const releasedClusters = released.filter((name) => hub.clusters.has(name));
  const errors = missingNames.flatMap((name) => {
    const match = findNearMatch(name, releasedClusters);
    const message = `${path} lists ${name}, which is not on the hub, and this run would release ${match} without detaching it.`;
    const hint = `Correct the name to ${match}. If ${name} is already detached, remove it from ${path}.`;
    return match ? createError("fleet/detach-not-found", message, hint, path) : [];
  });
  const candidates = [...new Set(hub.clusters.keys()).difference(new Set(detach))];
  const items = missingNames.map((name, index) =>
    index < MAX_LISTED_NAMES && candidates.length > 0 ? `${name} (nearest: ${closest(name, candidates)})` : name,
  );
  const message = `Not on the hub, so already detached or misspelled: ${formatList(items, MAX_LISTED_NAMES)}.`;
  return [...errors, createWarning("fleet/detach-not-found", message, `Correct or remove each name in ${path}.`, path)];
}

function wasRecreated(object: HubObject, attempts: AttemptsByObject): boolean {
  const uids = attempts.get(getDisplayName(object))?.map(({ action }) => action.uid) ?? [];
  return uids.some((uid) => uid && uid !== object.metadata.uid);
}

/** The taint is recorded like a declared taint, so it is removed if the cluster is listed again. */
function planDetachingTaint(fleet: FleetSettings, live: ManagedCluster): Action[] {
  const { taints, isUpdated } = addTaint(live.spec?.taints, DETACHING_TAINT);
  if (!isUpdated) return [];
  const { labels: labelKeys = [], urls = [], conditions = [], taints: taintKeys = [] } = getOwnerRecord(live) ?? {};
  const { name, labels: liveLabels = {} } = live.metadata;
  const labels = Object.fromEntries(Object.entries(liveLabels).filter(([key]) => labelKeys.includes(key)));
  const recordFields = { cluster: name, urls, conditions, taints: [...taintKeys, DETACHING_TAINT.key] };
  const metadata = buildOwnedMetadata(fleet, live, { ref: getObjectRef(live), labels }, recordFields);
  const change = buildPatchRequest(live, { metadata, spec: { taints } });
  return [buildAction("patch", change, "taint to stop placements", { values: { addedTaint: DETACHING_TAINT } })];
}

/** Deletes the add-ons and ManifestWorks, in one stage for each cleanup priority. */
function planWorkloadStages({ fleet, hub, attempts, name, live }: ClusterContext): ObjectPlan[][] {
  const workloads = hub.workloads.get(name) ?? [];
  const isReachable = live?.spec?.hubAcceptsClient && !findUnmetCondition(live, AVAILABLE);
  const isAbandoned = !isReachable && fleet.abandonWorkloads.includes(name);
  if (!isReachable && !isAbandoned) assertNoRunningWorkloads(name, live, workloads);
  const { scope } = buildDetachAllowance(fleet, name);
  const planWorkload = (object: HubObject): ObjectPlan => {
    const { actions, waitReason } = planDeletion(object, `a workload of ${name}`);
    if (isAbandoned && object.metadata.finalizers?.length) {
      const change = buildRemoveFinalizersRequest(object, () => true);
      const fields = { uid: object.metadata.uid, isDue: isTerminating(object) };
      actions.push(buildAction("unblock", change, `the workload is abandoned on ${name}`, fields));
    }
    return { actions: actions.map((action) => ({ ...action, scope })), waitReason };
  };
  // A workload that its controller has recreated is left to the hub, which deletes it with the ManagedCluster.
  const deletable = workloads.filter((item) => !wasRecreated(item, attempts) || (isAbandoned && isTerminating(item)));
  const groups = [...Map.groupBy(deletable, getCleanupOrder)].toSorted(([a], [b]) => a - b);
  return groups.map(([, objects]) => objects.map(planWorkload));
}

function assertNoRunningWorkloads(name: string, live: ManagedCluster | undefined, workloads: HubObject[]): void {
  const hasJoined = live && !findUnmetCondition(live, JOINED);
  // A workload that never ran has no finalizer from the agent.
  const running = workloads.filter(({ metadata }) => hasJoined || metadata.finalizers?.length);
  if (running.length === 0) return;
  const message = `The agent of ${name} is unreachable, so it cannot remove ${formatList(running.map(getDisplayName), 30)}.`;
  const hint = `Restore the agent, or add ${name} to abandonWorkloads, which leaves the workloads running.`;
  // An earlier gate can wait for the agent.
  throw new RunbookError(createDeferrableError("fleet/agent-unreachable", message, hint, getClusterDisplayName(name)));
}

/** The hub's order: add-ons before ManifestWorks, each by ascending cleanup priority. */
function getCleanupOrder({ kind, metadata }: HubObject): number {
  const priority = Number(metadata.annotations?.[CLEANUP_PRIORITY_ANNOTATION]);
  const isValid = Number.isInteger(priority) && priority >= 0 && priority <= 100;
  return (kind === ADD_ON.kind ? 0 : 1000) + (isValid ? priority : 0);
}

/** Deletes the owned roles and bindings, and then the namespaces if `deleteNamespaces` lists the cluster. */
function planCleanupStages({ fleet, hub, name }: ClusterContext): ObjectPlan[][] {
  const owned = hub.ownedDependents.get(name) ?? [];
  // A Namespace keeps its owner record, so that a later run with deleteNamespaces finds it.
  const rbacObjects = owned.filter(({ kind }) => kind !== ADD_ON.kind && kind !== NAMESPACE.kind);
  const namespaces = new Set(owned.filter((item) => item.kind === NAMESPACE.kind && !getOwnerRecord(item)?.isAdopted));
  const clusterNamespace = hub.namespaces.get(name);
  if (clusterNamespace?.metadata.labels?.[CLUSTER_NAME_LABEL] === name) namespaces.add(clusterNamespace);
  const deletedNamespaces = fleet.deleteNamespaces.includes(name) ? [...namespaces] : [];
  return [
    rbacObjects.map((object) => planCleanup(object, hub, `${name} is detached`)),
    deletedNamespaces.map((namespace) => planDeletion(namespace, `${name} is in deleteNamespaces`)),
  ];
}
