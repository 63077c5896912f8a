// The state machine of a running procedure. It observes and plans only the current task of each active item.
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getOverrideKey } from "../../reconciler/overrides.ts";
import { createNote, getBlockingErrors, getErrors, hasWork, mergePlans, postponePlan } from "../../reconciler/plan.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import type { History } from "../../reconciler/step.ts";
import { findBaselineStep, removeStaleBaseline } from "./baseline.ts";
import {
  checkSelection,
  createRun,
  getMaxActiveCount,
  listPendingItems,
  observeSelection,
  type Selection,
} from "./items.ts";
import {
  addOverrideScopes,
  hasRevertedOverride,
  type ObservedOverrides,
  observeOverrides,
  planModifiedOverrides,
  planOverrideWrite,
} from "./overrides.ts";
import {
  buildProgressAction,
  isSameJson,
  type ItemProgress,
  MAX_FINISHED_COUNT,
  readProcedureRecord,
  type Run,
  type StoredRecord,
} from "./record.ts";
import { describeOverrides, observeRelease, planRelease, type ReleaseObservation } from "./release.ts";
import { decideResumption } from "./resume.ts";
import {
  completeTask,
  describeProgress,
  getCurrentTask,
  instantiateTask,
  isRecreating,
  isRestoring,
  rewindItem,
  skipCompleteSteps,
  type TaskInstance,
} from "./sequence.ts";
import type { ProcedureSettings } from "./settings.ts";
import { adaptTaskPlan, getTaskTimeout, type ProcedurePlan } from "./task-plan.ts";

export type RunObservation =
  | { type: "stop"; plan: ProcedurePlan }
  | { type: "release"; release?: ReleaseObservation; nextRun?: Run }
  | ActiveObservation;

interface ActiveObservation {
  type: "continue";
  record: StoredRecord;
  run: Run;
  selection: Selection;
  overrides: ObservedOverrides;
  items: ItemObservation[];
  now: number;
  stateNamespace: string;
  /** A result may be outdated, so no task may be treated as complete. */
  mayBeStale: boolean;
}

interface ItemObservation {
  item: ItemProgress;
  /** Undefined if the item's progress has to be stored first, or if the item has no task left. */
  current?: { instance: TaskInstance; observation?: unknown; isBusy: boolean };
}

interface ItemPlan {
  /** Undefined if the item is finished. */
  next?: ItemProgress;
  plan: ProcedurePlan;
}

export async function observeRun(
  settings: ProcedureSettings,
  cache: ObjectCache,
  history: History,
): Promise<RunObservation> {
  const record = await readProcedureRecord(settings, cache);
  const resumption = decideResumption(settings, record);
  if (resumption.type === "stop") return resumption;
  if (resumption.type === "release") return { ...resumption, release: await observeRelease(settings, cache, history) };
  const [selection, overrides] = await Promise.all([
    observeSelection(settings, cache, resumption.run),
    observeOverrides(settings, cache, resumption.run),
  ]);
  const run = resumption.run ?? createRun(settings, selection, cache.client.stateNamespace);
  const items = await Promise.all(
    run.activeItems.map((item) => observeItem(settings, cache, history, item, overrides, run.runId !== history.runId)),
  );
  const { stateNamespace } = cache.client;
  const mayBeStale = cache.listError !== undefined;
  return { type: "continue", record, run, selection, overrides, items, now: cache.now(), stateNamespace, mayBeStale };
}

async function observeItem(
  settings: ProcedureSettings,
  cache: ObjectCache,
  history: History,
  storedItem: ItemProgress,
  overrides: ObservedOverrides,
  isResumed: boolean,
): Promise<ItemObservation> {
  const item = skipCompleteSteps(settings, storedItem);
  const config = getCurrentTask(settings, item);
  if (!config || !isSameJson(item, storedItem)) return { item };
  const instance = instantiateTask(settings, item, config, history);
  const { task, spec, context } = instance;
  if (history.busyPartitions?.has(context.id)) return { item, current: { instance, isBusy: true } };
  if (isRestoring(item)) {
    if (item.overrideKeys.length > 0) return { item };
    return {
      item,
      current: { instance, observation: await task.afterRestore?.observe(spec, cache, context), isBusy: false },
    };
  }
  const liveKeys = item.overrideKeys.filter((key) => overrides.own.has(key));
  // The outcome of a command that has just ended must be stored first, and a recreated object may keep its overrides.
  const mayRewind = !isRecreating(item) && !("apply" in task && context.history.attempts.length > 0);
  const hasLostOverride =
    liveKeys.length < item.overrideKeys.length ||
    (isResumed && (await hasRevertedOverride(settings, cache, history, item)));
  if (hasLostOverride && mayRewind) return { item: rewindItem(item, liveKeys) };

  const baselineStep = findBaselineStep(settings, item, history);
  if (baselineStep && baselineStep.context.state === undefined) {
    const baseline = await baselineStep.task.observeBaseline?.(baselineStep.spec, cache, baselineStep.context);
    const states = { ...item.states, [baselineStep.key]: baseline };
    return { item: { ...item, states, baselineRunId: history.runId } };
  }
  return { item, current: { instance, observation: await task.observe(spec, cache, context), isBusy: false } };
}

export function planRun(settings: ProcedureSettings, observation: RunObservation, history: History): ProcedurePlan {
  if (observation.type === "stop") return observation.plan;
  if (observation.type === "continue") return planActiveRun(settings, observation, history);
  const { release, nextRun } = observation;
  // The record has changed between two reads.
  if (!release)
    return mergePlans({ waits: [{ object: settings.entry, state: "its record has changed", requeueAfterMs: 0 }] });
  return planRelease(settings, release, history, nextRun);
}

function planActiveRun(settings: ProcedureSettings, observation: ActiveObservation, history: History): ProcedurePlan {
  const { record, run, selection, overrides, items, stateNamespace } = observation;
  const [recordRemoval] = run.runId === history.runId ? [] : planModifiedOverrides(overrides);
  if (recordRemoval) return mergePlans({ actions: [recordRemoval], diagnostics: describeOverrides(overrides) });
  const selectionErrors = record.value.run ? selection.errors : checkSelection(settings, selection);
  const neededKeys = new Set(items.flatMap(({ item }) => (isRestoring(item) ? [] : item.overrideKeys)));
  const itemPlans = items.map((item) => planItem(settings, observation, history, item, neededKeys));
  const taskPlan = mergePlans(...itemPlans.map(({ plan }) => plan), { diagnostics: selectionErrors });
  const overridePlan = planOverrideWrite(settings, observation, history, taskPlan.overrides, [...neededKeys]);
  const remainingItems = itemPlans.flatMap(({ next }) => next ?? []);
  const hasFailed = getErrors(mergePlans(taskPlan, overridePlan)).length > 0;
  const freeCount = hasFailed ? 0 : getMaxActiveCount(settings, run) - remainingItems.length;
  const pending = listPendingItems(settings, selection, run, freeCount);
  const startedItems = pending.errors.length > 0 ? [] : pending.items;
  const next: Run = {
    ...run,
    runId: history.runId,
    finishedCount: run.finishedCount + items.length - remainingItems.length,
    cursor: startedItems.at(-1)?.key ?? run.cursor,
    activeItems: [...remainingItems, ...startedItems],
    overrideScopes: addOverrideScopes(run, taskPlan.overrides, stateNamespace),
  };
  const notes = [
    ...(settings.forEach
      ? [createNote("progress", `${run.finishedCount} of ${run.itemCount} items are finished`)]
      : []),
    ...items.map(({ item }) => createNote("progress", describeProgress(settings, item))),
    ...describeOverrides(overrides),
  ];
  const plan = mergePlans({ ...taskPlan, overrides: [] }, overridePlan, { diagnostics: [...pending.errors, ...notes] });
  const isIdle = next.activeItems.length + overrides.own.size === 0 && !hasWork(plan);
  if (isIdle) return mergePlans({ actions: [buildFinishAction(settings, observation, next)] });
  if (isSameJson(next, record.value.run) || (hasFailed && !record.value.run)) return plan;
  // The record is written before any effect that depends on it, and before an error stops the run.
  const progress = next.activeItems.map((item) => describeProgress(settings, item)).join("; ");
  const update = buildProgressAction(
    settings,
    record,
    { ...record.value, run: next },
    progress || "all items are finished",
  );
  return mergePlans({ actions: [update], waits: plan.waits, diagnostics: notes });
}

function buildFinishAction(
  settings: ProcedureSettings,
  { record, now }: ActiveObservation,
  run: Run,
): ProcedurePlan["actions"][number] {
  const { digests, context } = settings;
  const finishedRun = {
    token: digests.token,
    config: digests.config,
    stack: context.stack,
    stackId: context.stackId,
    finishedAt: toKubernetesTimestamp(now),
    itemCount: run.finishedCount,
  };
  const finished = [...record.value.finished, finishedRun].slice(-MAX_FINISHED_COUNT);
  return buildProgressAction(settings, record, { finished }, "the procedure is finished");
}

/** `neededKeys` are the overrides of the items whose steps are not complete. */
function planItem(
  settings: ProcedureSettings,
  { overrides, mayBeStale }: ActiveObservation,
  history: History,
  { item, current }: ItemObservation,
  neededKeys: Set<string>,
): ItemPlan {
  if (!current) {
    if (!isRestoring(item)) return { next: item, plan: mergePlans() };
    if (item.overrideKeys.some((key) => overrides.own.has(key) && !neededKeys.has(key)))
      return { next: item, plan: mergePlans() };
    return { next: getCurrentTask(settings, item) && { ...item, overrideKeys: [] }, plan: mergePlans() };
  }
  const { instance, observation, isBusy } = current;
  const { key, task, spec, context } = instance;
  const waits = [{ object: context.displayName, state: task.describe(spec), timeout: getTaskTimeout(instance) }];
  if (isBusy) return { next: item, plan: mergePlans({ waits }) };

  const taskPlan = (isRestoring(item) ? task.afterRestore : task)?.plan(spec, observation, context) ?? {};
  const plan = adaptTaskPlan(settings, instance, item, taskPlan);
  const { state = context.state } = taskPlan;
  if (!isSameJson(state, context.state)) {
    const { states } = task.isStartState?.(state) ? removeStaleBaseline(settings, item, instance, history) : item;
    return { next: { ...item, states: { ...states, [key]: state } }, plan: mergePlans(plan, { waits }) };
  }
  const unapplied = plan.overrides.filter((override) => !overrides.own.has(getOverrideKey(override)));
  const hasOtherWork = hasWork({ ...plan, overrides: unapplied, diagnostics: getBlockingErrors(plan) });
  if (!hasOtherWork && getErrors(plan).length === 0 && !mayBeStale)
    return { next: completeTask(settings, item, plan.overrides.map(getOverrideKey)), plan: mergePlans({ waits }) };
  // An error that lets the task do its other work first stops the procedure after that work.
  const diagnostics = plan.diagnostics.flatMap((diagnostic) =>
    diagnostic.isNonBlocking && hasOtherWork ? [] : { ...diagnostic, isNonBlocking: false },
  );
  const { actions } = unapplied.some(({ isDue }) => isDue) ? postponePlan(plan) : plan;
  return { next: item, plan: mergePlans({ ...plan, actions, diagnostics }, { waits }) };
}
