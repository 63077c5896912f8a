// Plans the whole fleet. Each cluster is planned independently, and `maxUnavailable` decides the result.
import { getDisplayName } from "../../kubernetes/objects.ts";
import { createError, createWarning, type Diagnostic, getDiagnostics } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { resolveIntOrPercent } from "../../lib/int-or-percent.ts";
import { formatList, toSingleLine } from "../../lib/text.ts";
import { isOwnedBy } from "../../reconciler/ownership.ts";
import { createDeferrableError, createNote, mergePlans, type Plan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { planAllowances } from "./allowances.ts";
import { ADD_ON, getClusterDisplayName } from "./api.ts";
import { buildDetachAllowance, checkDetachNames, planDetach } from "./detach.ts";
import { planJoin } from "./join.ts";
import type { ClusterContext, HubState } from "./observe.ts";
import { buildOutputs, type ClusterPlan, formatStateTable, limitErrors } from "./outputs.ts";
import { tryGetOwnerRecord } from "./ownership.ts";
import { isPendingRegistration } from "./registration.ts";
import { planRelease } from "./release.ts";
import { checkRetryLimit } from "./retries.ts";
import { type FleetSettings, getDesiredClusters } from "./settings.ts";

/** `joinTimeout` ends by this fraction of `timeout`, so that the step can still succeed without the cluster. */
const JOIN_TIMEOUT_MAX_FRACTION = 0.8;
/** These errors fail the preflight. Any other error of a cluster fails the step after the other clusters are done. */
const PREFLIGHT_ERROR_CODES = ["ownership/conflict", "fleet/template-conflict", "fleet/agent-unreachable"];

export function planFleet(fleet: FleetSettings, hub: HubState, history: History): Plan {
  if (fleet.errors.length > 0) return mergePlans({ diagnostics: fleet.errors });
  const desiredClusters = [...getDesiredClusters(fleet).values()];
  const declaredNames = new Set([...getDesiredClusters(fleet).keys(), ...fleet.detach]);
  if (hub.unservedKinds.length > 0 && declaredNames.size > 0) {
    const message = `The cluster does not serve ${hub.unservedKinds.join(" or ")}, so it is not an Open Cluster Management hub.`;
    const error = createDeferrableError("fleet/not-a-hub", message, "Set cluster to the hub, or run clusteradm init.");
    return mergePlans({ diagnostics: [error], allowances: planAllowances(desiredClusters, []) });
  }

  const attempts = Map.groupBy(history.attempts, ({ action }) => action.object);
  const getContext = (name: string): ClusterContext => ({ fleet, hub, attempts, name, live: hub.clusters.get(name) });
  const listed = desiredClusters.map((desired) =>
    planCluster(getContext(desired.name), (context) => planJoin(context, desired)),
  );
  const detaching = fleet.detach.map((name) => planCluster(getContext(name), planDetach));
  const releasedNames = [...getOwnedClusterNames(fleet, hub).difference(declaredNames)];
  const releasing = releasedNames.map((name) => planCluster(getContext(name), planRelease));
  const removed = [...detaching, ...releasing];
  const clusters = [...listed, ...removed];

  const getTimeLeftMs = ({ name, state }: ClusterPlan): number => getJoinTimeLeftMs(getContext(name), state, history);
  const { awaited, ...availability } = checkAvailability(fleet, listed, getTimeLeftMs);
  for (const cluster of removed) if (["detaching", "releasing"].includes(cluster.state)) awaited.set(cluster, Infinity);
  const active = clusters.filter((cluster) => awaited.has(cluster) || cluster.actions.some(({ isDue }) => isDue));
  const isInitialPlan = history.attempts.length === 0;
  const errors = [...collectErrors(removed), ...availability.errors].map((error) => ({
    ...error,
    isNonBlocking: !isInitialPlan || !PREFLIGHT_ERROR_CODES.includes(error.code),
  }));
  const summary = [...formatStateTable(clusters), ...describePendingCsrs(listed, hub, declaredNames)];

  return mergePlans({
    actions: active.flatMap(({ actions }) => actions),
    waits: [...awaited].map(([{ name, state, detail = state }, requeueAfterMs]) => ({
      object: getClusterDisplayName(name),
      state: detail,
      requeueAfterMs,
    })),
    diagnostics: [
      ...errors,
      // After the first write, a missing name may be a cluster that this run has detached.
      ...(isInitialPlan ? checkDetachNames(fleet, hub, releasedNames) : []),
      ...summary.map((line) => createNote("summary", line)),
      ...(active.length === 0 ? availability.warnings : []),
    ],
    allowances: [
      ...planAllowances(desiredClusters, listed),
      ...detaching.filter(({ state }) => state === "detaching").map(({ name }) => buildDetachAllowance(fleet, name)),
    ],
    claims: [...declaredNames].map(getClusterDisplayName),
    outputs: { ...buildOutputs([...listed, ...detaching], fleet.hubUrl ?? hub.server) },
  });
}

function getOwnedClusterNames(fleet: FleetSettings, hub: HubState): Set<string> {
  const owned = [...hub.clusters].filter(([, cluster]) => isOwnedBy(fleet, tryGetOwnerRecord(cluster)));
  return new Set([...owned.map(([name]) => name), ...hub.ownedDependents.keys()]);
}

/** Runs `planner`, and converts its errors and exhausted retries into the state `failed` of that cluster. */
function planCluster(context: ClusterContext, planner: (context: ClusterContext) => ClusterPlan): ClusterPlan {
  let plan: ClusterPlan;
  try {
    plan = planner(context);
  } catch (error) {
    plan = { name: context.name, state: "failed", actions: [], errors: getDiagnostics(error) };
  }
  const retryErrors = plan.actions.map((action) => checkRetryLimit(action, context.attempts));
  const errors = [...plan.errors, ...retryErrors.filter((error) => error !== undefined)];
  if (errors.length === 0) return plan;
  const actions = plan.actions.filter(({ isDue }, index) => isDue && !retryErrors[index]);
  return { ...plan, state: "failed", detail: errors.map(({ message }) => message).join(" "), errors, actions };
}

/** Applies `maxUnavailable`. Each value of `awaited` is the remaining `joinTimeout` of that cluster, or Infinity. */
function checkAvailability(
  { maxUnavailable, waitForPending }: FleetSettings,
  listed: ClusterPlan[],
  getTimeLeftMs: (cluster: ClusterPlan) => number,
): { awaited: Map<ClusterPlan, number>; errors: Diagnostic[]; warnings: Diagnostic[] } {
  const unavailable = listed.filter(({ state }) => state !== "available" && (state !== "pending" || waitForPending));
  const failed = unavailable.filter(({ state }) => state === "failed");
  const limit = resolveIntOrPercent(maxUnavailable, listed.length);
  // If too many clusters have failed, waiting for the others cannot make the step succeed.
  const needsMoreClusters = unavailable.length > limit && failed.length <= limit;
  const awaited = new Map<ClusterPlan, number>();
  for (const cluster of unavailable.filter(({ state }) => state !== "failed")) {
    const timeLeftMs = getTimeLeftMs(cluster);
    if (timeLeftMs > 0) awaited.set(cluster, timeLeftMs);
    else if (needsMoreClusters) awaited.set(cluster, Infinity);
  }
  if (failed.length > limit) {
    const message = `${failed.length} of ${listed.length} clusters failed, and maxUnavailable is ${maxUnavailable}.`;
    const error = createError("fleet/clusters-failed", message, "Fix the errors of those clusters, and run up again.");
    return { awaited, errors: [...collectErrors(failed), error], warnings: [] };
  }
  const names = formatList(unavailable.map(({ name }) => name));
  const message = `Not available, within maxUnavailable of ${maxUnavailable}: ${names}.`;
  return { awaited, errors: [], warnings: names ? [createWarning("fleet/clusters-unavailable", message)] : [] };
}

/** `joinTimeout` starts at this run's last approval, acceptance or add-on write. Without such a write, returns 0. */
function getJoinTimeLeftMs({ fleet, hub, attempts, name }: ClusterContext, state: string, history: History): number {
  const csrs = hub.csrs.get(name)?.map(({ csr }) => csr) ?? [];
  const dependents = hub.ownedDependents.get(name) ?? [];
  const addOns = state === "incomplete" ? dependents.filter(({ kind }) => kind === ADD_ON.kind) : [];
  const writes = [
    ...(attempts.get(getClusterDisplayName(name)) ?? []).filter(({ action }) => action.verb === "accept"),
    ...[...csrs, ...addOns].flatMap((object) => attempts.get(getDisplayName(object)) ?? []),
  ].filter(({ action }) => action.verb !== "mark");
  if (writes.length === 0) return 0;
  const localStart = history.startedAt - hub.now + hub.localNow;
  // An attempt whose response was lost has no time, but may have taken effect.
  const joinDeadline = Math.max(...writes.map(({ at = localStart }) => at)) + toMilliseconds(fleet.joinTimeout);
  return Math.min(joinDeadline, localStart + toMilliseconds(fleet.timeout) * JOIN_TIMEOUT_MAX_FRACTION) - hub.localNow;
}

function collectErrors(clusters: ClusterPlan[]): Diagnostic[] {
  const errors = clusters.flatMap((cluster) => cluster.errors);
  return limitErrors(errors, "fleet/clusters-failed").map((item) => ({ ...item, message: toSingleLine(item.message) }));
}

function describePendingCsrs(listed: ClusterPlan[], hub: HubState, declaredNames: Set<string>): string[] {
  const unlisted = [...hub.csrs]
    .filter(([name]) => !declaredNames.has(name) && !tryGetOwnerRecord(hub.clusters.get(name)))
    .flatMap(([name, csrs]) => csrs.filter(({ csr }) => isPendingRegistration(csr)).map(({ csr }) => ({ name, csr })))
    .map(({ name, csr }) => [csr.metadata.name, `the cluster ${name} is not listed`]);
  const pendingCsrs = [...listed.flatMap(({ leftPending = [] }) => leftPending), ...unlisted];
  return pendingCsrs.map(([csrName, reason]) => toSingleLine(`CSR ${csrName} stays pending: ${reason}.`));
}
