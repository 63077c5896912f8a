// Plans the refreshes and syncs that make every Application of a tree Synced and Healthy.
import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { formatList, toSingleLine } from "../../lib/text.ts";
import type { ChangeAllowance, PlannedChange } from "../../reconciler/change.ts";
import { hasOverride } from "../../reconciler/overrides.ts";
import { getErrors, mergePlans, type Plan, postponePlan, type Wait } from "../../reconciler/plan.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import { type History, wasApplied } from "../../reconciler/step.ts";
import {
  type Application,
  describeApplicationStatus,
  describeTargetRevision,
  findRunningHook,
  getComparisonError,
  getCurrentSyncError,
  getFailedResources,
  getManagedResources,
  getResourceName,
  getRevisions,
  getSources,
  getSyncError,
  hasFailedHook,
  hasObservedSpec,
  hasOlderRevision,
  hasValidComparison,
  isApplicationIdle,
  isApplicationReady,
  isEmptyReleaseBlocked,
  isHealthy,
  isOperationStartingOrStopping,
  isOperationSuperseded,
  isPinnedToCommit,
  isRefreshing,
  isSynced,
  type ManagedResource,
  matchesResource,
  toResourceRef,
} from "./application.ts";
import { isPermanentError } from "./messages.ts";
import * as operations from "./operations.ts";
import { buildPruneChanges, guardDataLoss, isPruningEnabled, PRUNE_SCOPE, type PruneOptions } from "./pruning.ts";
import type { SyncRepair } from "./repairs.ts";
import { type ApplicationNode, type ApplicationTree, isApplicationResource } from "./tree.ts";
import { buildControllerWait } from "./waits.ts";

interface SyncOptions extends PruneOptions {
  /** Whether the status of `app` is accepted regardless of its age. */
  isTrusted?(app: Application): boolean;
  /** How long an Application may stay Degraded, or keep failing with an error that no planner repairs. */
  degradedTimeoutMs: number;
  now: number;
  /** Traffic is down until this Application syncs, so it waits neither for earlier waves nor for a new approval. */
  priorityApp?: Application;
}

interface SyncContext extends SyncOptions {
  tree: ApplicationTree;
  repairs: SyncRepair[];
  history: History;
}

/** A planned sync, with its cause as typed fields. */
export interface SyncChange extends PlannedChange {
  /** The sync replaces a running sync of an older release. */
  isSuperseded?: boolean;
  /** The display names of the OutOfSync resources that the sync must fix. */
  outOfSync?: string[];
}

/** Argo CD sees the result of a sync through its watches. A second sync within this time would rerun the hooks. */
const STATUS_LAG_MS = 5000;
/** Argo CD can skip the comparison after a sync, as when the API server restarts. The next one is minutes later. */
const COMPARISON_TIMEOUT_MS = 20_000;
const MAX_SYNC_ATTEMPTS = 2;

export function planSyncs(options: SyncOptions, tree: ApplicationTree, repairs: SyncRepair[], history: History): Plan {
  const context = { ...options, tree, repairs, history };
  // A parent usually waits for a child, so the waits of leaves are more informative, and are listed first.
  const nodes = tree.nodes.toSorted(
    (a, b) => Number(b.hasCurrentSpec) - Number(a.hasCurrentSpec) || a.children.length - b.children.length,
  );
  return mergePlans(...nodes.map((node) => planNode(node, context)));
}

export function buildSyncAllowances(tree: ApplicationTree, pruning: SyncOptions["pruning"]): ChangeAllowance[] {
  const namespaces = new Set(tree.nodes.map(({ app }) => app.metadata.namespace));
  const requiredAccess = [...namespaces].map((namespace) => ({ ...APPLICATION, namespace, verb: "patch" }));
  const { name } = tree.root.app.metadata;
  const location = `${pruning === "root" ? `at ${name}, and ` : ""}where the sync policy prunes`;
  return [
    { scope: PRUNE_SCOPE, text: `prune ${location}, except volumes, Namespaces and CRDs not listed above` },
    { scope: operations.SYNC_SCOPE, text: `refresh, stop and sync ${name} and its descendants`, requiredAccess },
  ];
}

/**
 * Whether the status describes the current spec, and is recent enough to base a write on. It must be from this run,
 * because Git may have received the fix for the error that stopped an earlier run.
 */
export function hasFreshStatus(app: Application, history: History): boolean {
  const isRecent =
    (app.status?.reconciledAt ?? "") >= toKubernetesTimestamp(history.startedAt) ||
    isPinnedToCommit(app) ||
    wasApplied(history, "refresh", getDisplayName(app));
  return isRecent && hasObservedSpec(app) && !isRefreshing(app);
}

function planNode(node: ApplicationNode, context: SyncContext): Partial<Plan> {
  const { app, parent, hasCurrentSpec } = node;
  const { history } = context;
  if (!hasCurrentSpec) return planWait(app, `${parent?.app.metadata.name ?? "the release"} has not updated the spec`);
  // Argo CD compares a changed spec without a refresh request.
  if (!hasObservedSpec(app) || isRefreshing(app)) {
    const error = getComparisonError(app);
    const wait = buildControllerWait(app, error ?? "Argo CD has not finished the comparison with Git");
    const wasRefreshed = wasApplied(history, "refresh", wait.object);
    return {
      waits: [{ ...wait, timeout: error ? buildDegradedTimeout(context) : undefined }],
      statusRefresh: wasRefreshed ? operations.planStatusRefresh(app, false, history) : undefined,
    };
  }
  const plan = planFromStatus(node, context);
  if (context.isTrusted?.(app) || hasFreshStatus(app, history)) return plan;

  // The status is stale: refresh it, and only list the changes that it implies. If the refresh will find the root's
  // newer revision, do not list a sync to the old one.
  const forecast = postponePlan(mergePlans(plan));
  const { actions = [], overrides = [] } = hasOlderRevision(app, context.tree.root.app) ? {} : forecast;
  return {
    actions: [operations.buildRefreshAction(app), ...actions],
    overrides,
    waits: forecast.waits,
    diagnostics: forecast.diagnostics.map((diagnostic) => ({ ...diagnostic, mayBeStale: true })),
    statusRefresh: getErrors(forecast).length > 0 ? operations.planStatusRefresh(app, true, history) : undefined,
  };
}

function planFromStatus(node: ApplicationNode, context: SyncContext): Partial<Plan> {
  const { app } = node;
  if (isApplicationReady(app)) return {};
  if (isOperationStartingOrStopping(app))
    return { waits: [buildControllerWait(app, "the sync is starting or stopping")] };
  // Restoring this override starts the next sync.
  if (!app.operation && hasOverride(app, operations.SYNC_OVERRIDE))
    return planWait(app, "this run has stopped the sync");

  const blocker =
    context.repairs.map((repair) => repair.getSyncBlocker?.(app)).find(Boolean) ?? describeUnhealthyChild(node);
  if (blocker) {
    // Without a comparison the revision is unknown, so the plan cannot list the sync. An allowance covers it.
    const needsSync = hasValidComparison(app) && (!app.operation || getSyncError(app) !== undefined);
    const sync = needsSync ? postponePlan(planSync(node, context, { reason: blocker })) : {};
    return mergePlans(planWait(app, blocker), sync);
  }
  const wasAttempted = operations.getOperationId(app) === computeOperationId(app, context);
  return (app.operation ? planWithOperation : planWithoutOperation)(node, context, wasAttempted);
}

/** `wasAttempted`: this run started the operation, and nothing that could affect its result has changed since. */
function planWithOperation(node: ApplicationNode, context: SyncContext, wasAttempted: boolean): Partial<Plan> {
  const { app } = node;
  const error = getSyncError(app);
  const isSuperseded = isOperationSuperseded(app);
  const isCompared = hasValidComparison(app);
  if (isCompared && !wasAttempted) {
    if (isSuperseded)
      return planSync(node, context, { reason: "the running sync is for an older release", isSuperseded });
    if (error) return planSync(node, context, { reason: `a failed sync is in retry backoff: ${error}` });
  }
  if (!error) return planWait(app, describeApplicationStatus(app));
  if (isCompared && wasAttempted && !isSuperseded && isPermanentError(error)) return planSyncFailure(app, error);
  return planWait(app, `the sync failed, and Argo CD will retry: ${error}`, { timeout: buildDegradedTimeout(context) });
}

function planWithoutOperation(node: ApplicationNode, context: SyncContext, wasAttempted: boolean): Partial<Plan> {
  const { app } = node;
  if (!isApplicationIdle(app)) {
    const state = "status.reconciledAt is older than the last sync";
    const requeueAfterMs = COMPARISON_TIMEOUT_MS - getTimeSinceLastSync(app, context.now);
    if (requeueAfterMs > 0) return planWait(app, state, { requeueAfterMs });
    return { ...planWait(app, state), actions: [operations.buildRefreshAction(app)] };
  }
  const status = describeApplicationStatus(app);
  const timeout = buildDegradedTimeout(context);
  if (!hasValidComparison(app)) return planWait(app, status, { timeout });

  const error = getCurrentSyncError(app);
  if (error && wasAttempted) return planSyncFailure(app, error);
  if (error && (!isSynced(app) || hasFailedHook(app)))
    return planSync(node, context, { reason: "the last sync failed" });
  if (!isSynced(app)) return planOutOfSync(node, context, wasAttempted);
  return planWait(app, status, app.status?.health?.status === "Progressing" ? {} : { timeout });
}

function planOutOfSync(node: ApplicationNode, context: SyncContext, wasAttempted: boolean): Partial<Plan> {
  const { app, parent, wave } = node;
  const differing = getOutOfSyncResources(app);
  const remaining = differing.filter((resource) => !(resource.requiresPruning && isDeletedByRepair(resource, context)));
  if (remaining.length === 0 && differing.length > 0)
    return planWait(app, `the deletion of ${formatList(differing.map(getResourceName))} is pending`);
  const outOfSync = remaining.map(getResourceName);
  const names = formatList(outOfSync);
  const needsOnlyPruning = remaining.length > 0 && remaining.every(({ requiresPruning }) => requiresPruning);

  const isLooping = countSyncAttempts(app, outOfSync, context.history) >= MAX_SYNC_ATTEMPTS;
  const requeueAfterMs = getRemainingStatusLag(app, needsOnlyPruning, context.now);
  if (!isLooping && requeueAfterMs > 0) return planWait(app, "the sync has just succeeded", { requeueAfterMs });
  if (isLooping || wasAttempted)
    return planWait(app, `OutOfSync again after a sync: ${names}`, { timeout: buildDegradedTimeout(context) });

  if (needsOnlyPruning && !isPruningEnabled(node, context)) return planPruningDisabled(app, names);
  const sync = planSync(node, context, { reason: `OutOfSync: ${names}`, outOfSync });
  if (needsOnlyPruning && isPruningDeferred(app, context))
    return mergePlans(planWait(app, "pruning is deferred"), postponePlan(sync));
  const predecessor = parent?.children.find(
    (sibling) => sibling.wave < wave && !(sibling.hasCurrentSpec && isApplicationReady(sibling.app)),
  );
  if (!predecessor || app === context.priorityApp) return sync;
  return mergePlans(planWait(app, `${predecessor.app.metadata.name} is in an earlier wave`), postponePlan(sync));
}

/** Starts a sync. Argo CD runs one operation at a time, so a running sync is stopped first. */
function planSync(node: ApplicationNode, context: SyncContext, trigger: Omit<SyncChange, "verb" | "object">): Plan {
  const { app } = node;
  const prunes = isPruningEnabled(node, context);
  const operationId = computeOperationId(app, context);
  const operation = operations.buildSyncOperation(app, prunes && !isPruningDeferred(app, context), operationId);
  const implies = prunes ? listPrunedObjects(app, context) : [];
  const reason = `${trigger.reason}; to ${describeTargetRevision(app)}`;
  // The operation contains this run's id, so an approved plan binds only the revision and the pruned objects.
  const pruneValues = Object.fromEntries(implies.map(({ object }) => [`the pruning of ${object}`, true]));
  const values = { revision: getRevisions(app.status?.sync), ...pruneValues };
  const fields = { ...trigger, reason, implies, values, hasFixedValues: app !== context.priorityApp };
  const hook = app.operation && findRunningHook(app);
  const plan: Partial<Plan> = app.operation
    ? { overrides: [{ ...operations.buildStopOverride(app, reason, operation), ...fields }] }
    : { actions: [{ ...operations.buildSyncAction(app, operation, reason), ...fields }] };
  return guardDataLoss(mergePlans(plan, hook ? planWait(app, `the hook ${hook.name} is running`) : {}), app, context);
}

function planPruningDisabled(app: Application, resourceNames: string): Partial<Plan> {
  const name = getDisplayName(app);
  const [cause, hint] = isEmptyReleaseBlocked(app)
    ? ["pruning every resource requires allowEmpty", "Fix the source, or set spec.syncPolicy.automated.allowEmpty."]
    : ["the sync policy does not prune", "Prune the objects manually, then run again."];
  const message = `${name} stays OutOfSync: the release no longer declares ${resourceNames}, and ${cause}.`;
  return { diagnostics: [createError("argocd/pruning-disabled", message, hint, name)] };
}

function planSyncFailure(app: Application, error: string): Partial<Plan> {
  const name = getDisplayName(app);
  const message = `The sync of ${name} failed: ${toSingleLine(error)}`;
  return { diagnostics: [createError("argocd/sync-failed", message, "Fix the cause, then run again.", name)] };
}

/** A digest of the preconditions of a sync. A failed sync is started again only after the digest has changed. */
function computeOperationId(app: Application, { repairs, history }: SyncContext): string {
  const hasSucceeded = !app.operation && app.status?.operationState?.phase === "Succeeded";
  const preconditions = [
    getRevisions(app.status?.sync),
    getSources(app.spec),
    repairs.map((repair) => [repair.getRepairState?.(app), repair.defersPruning?.(app)]),
    getFailedResources(app).filter(isApplicationResource).map(getResourceName),
    hasSucceeded && getOutOfSyncResources(app).map(getResourceName),
  ];
  return `${history.runId}#${hash("sha256", JSON.stringify(preconditions)).slice(0, 8)}`;
}

/** Reads the history, because a sync started by self-heal replaces the operation id of this run's sync. */
function countSyncAttempts(app: Application, outOfSync: string[], { attempts }: History): number {
  const isSameSync = (change: SyncChange): boolean =>
    change.object === getDisplayName(app) && isDeepStrictEqual(change.outOfSync, outOfSync);
  return attempts.filter(({ action, error }) => !error && isSameSync(action)).length;
}

function getTimeSinceLastSync(app: Application, now: number): number {
  const finishedAt = app.status?.operationState?.finishedAt;
  return finishedAt ? now - Date.parse(finishedAt) : Infinity;
}

/** Positive while OutOfSync may only mean that the status does not reflect the last successful sync yet. */
function getRemainingStatusLag(app: Application, needsOnlyPruning: boolean, now: number): number {
  const { phase, operation } = app.status?.operationState ?? {};
  const mayLag = phase === "Succeeded" && !isOperationSuperseded(app) && (!needsOnlyPruning || operation?.sync?.prune);
  return mayLag ? STATUS_LAG_MS - getTimeSinceLastSync(app, now) : 0;
}

/** A parent's sync fails while a child that it waits for is Degraded. A retry is useless until the child recovers. */
function describeUnhealthyChild({ app, children }: ApplicationNode): string | undefined {
  if (getCurrentSyncError(app) === undefined) return undefined;
  const failed = getFailedResources(app).filter(({ status }) => status !== "SyncFailed");
  const child = children
    .filter((node) => node.hasCurrentSpec && !isHealthy(node.app))
    .find((node) => failed.some((resource) => matchesResource(resource, node.app)));
  return child && `the sync failed on ${child.app.metadata.name}, which is not Healthy`;
}

function isPruningDeferred(app: Application, { repairs }: SyncContext): boolean {
  return repairs.some((repair) => repair.defersPruning?.(app));
}

function isDeletedByRepair(resource: ManagedResource, { repairs }: SyncContext): boolean {
  return repairs.some((repair) => repair.deletesObject?.(toResourceRef(resource)));
}

function listPrunedObjects(app: Application, context: SyncContext): PlannedChange[] {
  const isExcluded = (resource: ManagedResource): boolean => isDeletedByRepair(resource, context);
  const pruned = getManagedResources(app).filter((resource) => resource.requiresPruning && !isExcluded(resource));
  return pruned.flatMap((resource) => buildPruneChanges(resource, app, context.tree.applications, context, isExcluded));
}

function getOutOfSyncResources(app: Application): ManagedResource[] {
  return getManagedResources(app).filter(({ status }) => status === "OutOfSync");
}

function planWait(app: Application, state: string, timing?: Omit<Wait, "object" | "state">): Partial<Plan> {
  return { waits: [{ object: getDisplayName(app), state, ...timing }] };
}

function buildDegradedTimeout({ degradedTimeoutMs }: SyncOptions): Wait["timeout"] {
  return { ms: degradedTimeoutMs, hint: "Fix the Application and run again, or increase the config key patience." };
}
