// The writes that control an Application, equivalent to those of the Argo CD API server. No override is due during a
// refresh, because the end of a refresh can erase the annotation that records the override.
import { buildPatchRequest, getDisplayName, type MergePatch } from "../../kubernetes/objects.ts";
import { type Action, type TemporaryOverride, toObjectFields } from "../../reconciler/change.ts";
import { hasWork, mergePlans, type Plan } from "../../reconciler/plan.ts";
import { type History, wasApplied } from "../../reconciler/step.ts";
import {
  type Application,
  findRunningHook,
  getComparisonError,
  getRevisions,
  hasObservedSpec,
  isOperationRunning,
  isRefreshing,
  type Operation,
  REFRESH_ANNOTATION,
} from "./application.ts";
import { buildControllerWait } from "./waits.ts";

export const SYNC_SCOPE = "sync";
export const SYNC_OVERRIDE = "sync";
export const AUTO_SYNC_OVERRIDE = "auto-sync";

const INITIATOR = "pulumi-runbooks";
const REFRESH_PATCH: MergePatch = { metadata: { annotations: { [REFRESH_ANNOTATION]: "normal" } } };

/** An operation inherits nothing from the sync policy, so this copies the policy's options and retries. */
export function buildSyncOperation(app: Application, prune: boolean, operationId: string): Operation {
  const { syncOptions, retry } = app.spec.syncPolicy ?? {};
  // The sync is pinned to the compared revision, so that it prunes only objects that the plan lists.
  const revisions = getRevisions(app.status?.sync);
  const pin = revisions.length === 0 ? {} : app.spec.sources?.length ? { revisions } : { revision: revisions[0] };
  const info = [{ name: INITIATOR, value: operationId }];
  return { initiatedBy: { username: INITIATOR }, info, retry, sync: { ...pin, prune, syncOptions } };
}

/** The id of the last operation, if this program started the operation. */
export function getOperationId(app: Application): string | undefined {
  const operation = app.operation ?? app.status?.operationState?.operation;
  return operation?.info?.find(({ name }) => name === INITIATOR)?.value;
}

export function buildRefreshAction(app: Application): Action {
  const change = buildPatchRequest(app, REFRESH_PATCH);
  const reason = "the status may predate the release";
  return { verb: "refresh", ...toObjectFields(app), reason, scope: SYNC_SCOPE, isDue: true, change };
}

/** Refreshes `app` once per run if `mayBeStale`, and waits for the comparison. Undefined if nothing remains to do. */
export function planStatusRefresh(app: Application, mayBeStale: boolean, history: History): Plan | undefined {
  const isCompared = !isRefreshing(app) && (hasObservedSpec(app) || getComparisonError(app) !== undefined);
  const plan = mergePlans({
    actions: mayBeStale && !wasApplied(history, "refresh", getDisplayName(app)) ? [buildRefreshAction(app)] : [],
    waits: isCompared ? [] : [buildControllerWait(app, "Argo CD has not finished the comparison with Git")],
  });
  return hasWork(plan) ? plan : undefined;
}

export function buildSyncAction(app: Application, operation: Operation, reason: string): Action {
  const change = buildPatchRequest(app, buildOperationPatch(operation));
  return { verb: "sync", ...toObjectFields(app), reason, scope: SYNC_SCOPE, isDue: true, change };
}

/**
 * Terminates the running sync. Auto-sync never retries a revision whose sync was terminated, so this is an override,
 * and restoring it starts `nextOperation`.
 */
export function buildStopOverride(app: Application, reason: string, nextOperation?: Operation): TemporaryOverride {
  const isRunning = isOperationRunning(app);
  return {
    verb: "stop",
    ...toObjectFields(app),
    reason,
    scope: SYNC_SCOPE,
    target: app,
    name: SYNC_OVERRIDE,
    // Terminating a sync deletes its running hooks, such as a migration.
    isDue: isRunning && !isRefreshing(app) && !findRunningHook(app),
    patch: isRunning ? { status: { operationState: { phase: "Terminating" } } } : {},
    pendingWhile: [["status", "operationState", "phase"], "Terminating"],
    expectedFields: [
      [["operation"], null],
      [["status", "operationState", "startedAt"], app.status?.operationState?.startedAt ?? null],
    ],
    restore: nextOperation ? buildOperationPatch(nextOperation) : {},
  };
}

/** Removes `automated`, which pauses every version of Argo CD. `selfHeal: false` does not pause auto-sync. */
export function buildAutoSyncOverride(app: Application, reason: string): TemporaryOverride {
  return {
    verb: "hold",
    ...toObjectFields(app),
    reason,
    target: app,
    name: AUTO_SYNC_OVERRIDE,
    isDue: !isRefreshing(app),
    // This refresh ends after any comparison that began with auto-sync enabled and could still start a sync.
    patch: { ...REFRESH_PATCH, spec: { syncPolicy: { automated: null } } },
    expectedFields: [[["spec", "syncPolicy", "automated"], null]],
    // Without this refresh, the status would still describe the paused Application.
    restore: { ...REFRESH_PATCH, spec: { syncPolicy: { automated: app.spec.syncPolicy?.automated } } },
  };
}

/** Also clears the old state. Otherwise the controller merges its fields, such as `prune`, into `operation`. */
function buildOperationPatch(operation: Operation): MergePatch {
  return { operation, status: { operationState: null } };
}
