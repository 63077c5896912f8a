// Finds, applies and restores the temporary overrides of a procedure, which outlast a killed run.
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { Action, TemporaryOverride } from "../../reconciler/change.ts";
import {
  type ActiveOverride,
  buildOverriddenQuery,
  buildRestoreAction,
  getActiveOverrides,
  getOverrideKey,
  isOverrideModified,
  planOverrides,
} from "../../reconciler/overrides.ts";
import type { Plan, Wait } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { getRecordPartition, type ItemProgress, type Run, type StoredRecord } from "./record.ts";
import { buildTaskContext, instantiateTask, isRestoring } from "./sequence.ts";
import type { ProcedureSettings } from "./settings.ts";
import { getTask } from "./tasks.ts";

export interface ObservedOverrides {
  procedureId: string;
  /** Those of every owner, in the order in which they were applied. */
  all: ActiveOverride[];
  /** Those of the procedure, by key. */
  own: Map<string, ActiveOverride>;
}

export async function observeOverrides(
  { entry }: ProcedureSettings,
  cache: ObjectCache,
  run?: Run,
): Promise<ObservedOverrides> {
  const lists = await Promise.all((run?.overrideScopes ?? []).map((scope) => cache.list(buildOverriddenQuery(scope))));
  // A cluster-wide scope includes the objects of the state namespace's scope.
  const all = getActiveOverrides([...new Map(lists.flat().map((object) => [object.metadata.uid, object])).values()]);
  const procedureId = run?.procedureId ?? entry;
  const own = all.filter(({ procedure }) => procedure === procedureId);
  return { procedureId, all, own: new Map(own.map((live) => [getOverrideKey(live), live])) };
}

/** Adds the scope of each of `overrides`, for which `getOverrideAccess` requires the permission to list. */
export function addOverrideScopes(
  run: Run,
  overrides: TemporaryOverride[],
  stateNamespace?: string,
): Run["overrideScopes"] {
  const scopes = overrides.map(({ target: { apiVersion, kind, metadata } }) => {
    return { apiVersion, kind, namespace: metadata.namespace === stateNamespace ? stateNamespace : undefined };
  });
  const entries = [...run.overrideScopes, ...scopes].map(
    (scope) => [[scope.apiVersion, scope.kind, scope.namespace].join(), scope] as const,
  );
  return [...new Map(entries).values()];
}

/** Plans the next write toward the overrides `desired` and `keptKeys`. */
export function planOverrideWrite(
  { entry }: ProcedureSettings,
  { record, overrides }: { record: StoredRecord; overrides: ObservedOverrides },
  { runId }: History,
  desired: TemporaryOverride[],
  keptKeys: string[],
): Plan {
  const { procedureId } = overrides;
  const active = overrides.all.map((live) => (live.procedure === procedureId ? { ...live, run: runId } : live));
  const owner = { run: runId, step: entry, procedure: procedureId };
  const plan = planOverrides(desired, active, owner, new Set(keptKeys));
  return { ...plan, actions: plan.actions.map((action) => ({ ...action, partition: getRecordPartition(record) })) };
}

/**
 * Removes the record of each override that another client has changed since an earlier run, and keeps the new value.
 * The items that need such an override then apply it again.
 */
export function planModifiedOverrides({ own }: ObservedOverrides): Action[] {
  return [...own.values()].filter(isOverrideModified).map(buildRestoreAction);
}

/** Finds what `overrideKeys` cannot, such as the uncordon of a Node that was cordoned before its drain. */
export async function hasRevertedOverride(
  settings: ProcedureSettings,
  cache: ObjectCache,
  history: History,
  item: ItemProgress,
): Promise<boolean> {
  if (isRestoring(item)) return false;
  const checks = settings.overrides.slice(0, item.overrideIndex).map(async (config) => {
    const { task, spec } = instantiateTask(settings, item, config, history);
    return task.isReverted?.(spec, cache);
  });
  return (await Promise.all(checks)).includes(true);
}

/** The restore of each override that is in place, for a preview. */
export function listLaterRestores({ own }: ObservedOverrides): Action[] {
  return [...own.values()].toReversed().map((live) => ({ ...buildRestoreAction(live), isDue: false }));
}

/** The work of `item` under which no override may be restored. It needs only the record, not the current config. */
export async function listRunningWork(
  settings: ProcedureSettings,
  cache: ObjectCache,
  history: History,
  run: Run,
  item: ItemProgress,
): Promise<Wait[]> {
  const lists = Object.keys(item.states).map(async (key) =>
    getTask(key).listRunningWork?.(cache, buildTaskContext(settings, item, key, history, run.digests.token)),
  );
  return (await Promise.all(lists)).flatMap((waits) => waits ?? []);
}
