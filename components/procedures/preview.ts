// Plans every remaining task of every remaining item, for the preview and the preflight.
import pLimit from "p-limit";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildPatchRequest, type WriteRequest } from "../../kubernetes/objects.ts";
import { ProjectedCache } from "../../kubernetes/projected-cache.ts";
import { getDiagnostics, toWarning } from "../../lib/diagnostics.ts";
import { formatCount, formatList, toSingleLine } from "../../lib/text.ts";
import { getOverrideKey, isOverrideModified } from "../../reconciler/overrides.ts";
import {
  createNote,
  getWrites,
  hasWork,
  mergePlans,
  type PlanDiagnostic,
  postponePlan,
} from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { checkSelection, createRun, getMaxActiveCount, listPendingItems, observeSelection } from "./items.ts";
import {
  hasRevertedOverride,
  listLaterRestores,
  type ObservedOverrides,
  observeOverrides,
  planModifiedOverrides,
} from "./overrides.ts";
import { buildProgressAction, type ItemProgress, readProcedureRecord, type Run, type StoredRecord } from "./record.ts";
import { observeRelease, planRelease } from "./release.ts";
import { decideResumption } from "./resume.ts";
import { describePosition, instantiateTask, isRestoring, listRemainingTasks, rewindItem } from "./sequence.ts";
import type { ProcedureSettings, TaskConfig } from "./settings.ts";
import { adaptTaskPlan, type ProcedurePlan } from "./task-plan.ts";

/** The combined effects of the tasks that precede a task. */
interface Effects {
  writes: WriteRequest[];
  hasWork: boolean;
  isUnpredictable: boolean;
}

interface PreviewContext {
  settings: ProcedureSettings;
  cache: ObjectCache;
  history: History;
  overrides: ObservedOverrides;
}

const MAX_CONCURRENT_ITEMS = 16;

/** Each task is observed with the planned writes of its predecessors, so observing and planning alternate. */
export async function previewProcedure(
  settings: ProcedureSettings,
  cache: ObjectCache,
  history: History,
): Promise<ProcedurePlan> {
  const record = await readProcedureRecord(settings, cache);
  const overrides = await observeOverrides(settings, cache, record.value.run);
  const plan = await previewRecord({ settings, cache, history, overrides }, record);
  if (overrides.own.size === 0) return plan;
  const text = `Still overridden by ${settings.entry}: ${formatList([...overrides.own.keys()])}.`;
  const diagnostics = plan.diagnostics.map((diagnostic) =>
    diagnostic.severity === "error" ? { ...diagnostic, message: `${diagnostic.message}\n  ${text}` } : diagnostic,
  );
  return { ...plan, diagnostics: [createNote("status", text), ...diagnostics] };
}

async function previewRecord(context: PreviewContext, record: StoredRecord): Promise<ProcedurePlan> {
  const { settings, cache, history } = context;
  const resumption = decideResumption(settings, record);
  if (resumption.type === "stop") return resumption.plan;
  if (resumption.type === "continue") {
    const actions = planModifiedOverrides(context.overrides);
    const own = new Map(context.overrides.own.entries().filter(([, live]) => !isOverrideModified(live)));
    const runContext = {
      ...context,
      cache: new ProjectedCache(cache, getWrites({ actions })),
      overrides: { ...context.overrides, own },
    };
    return mergePlans({ actions }, await previewRun(runContext, record, resumption.run));
  }
  const { nextRun, reason } = resumption;
  const release = await observeRelease(settings, cache, history);
  const releasePlan = release ? planRelease(settings, release, history, nextRun) : mergePlans();
  const releasedContext = {
    ...context,
    cache: new ProjectedCache(cache, getWrites(releasePlan)),
    overrides: { ...context.overrides, all: [], own: new Map() },
  };
  const laterPlan = await previewRecord(releasedContext, { ...record, value: { ...record.value, run: nextRun } });
  return mergePlans({ diagnostics: [createNote("status", reason)] }, releasePlan, { ...laterPlan, outputs: undefined });
}

async function previewRun(context: PreviewContext, record: StoredRecord, storedRun?: Run): Promise<ProcedurePlan> {
  const { settings, cache } = context;
  const selection = await observeSelection(settings, cache);
  const run = storedRun ?? createRun(settings, selection, cache.client.stateNamespace);
  const pending = listPendingItems(settings, selection, run);
  const items = [...run.activeItems, ...pending.items];
  const errors = [...(storedRun ? selection.errors : checkSelection(settings, selection)), ...pending.errors];
  const itemPlans = await pLimit(MAX_CONCURRENT_ITEMS).map(pending.errors.length > 0 ? [] : items, (item, index) =>
    previewItem(context, item, index > 0),
  );
  const notes = [
    storedRun && "An unfinished run of this token continues.",
    settings.forEach &&
      `${formatCount(items.length, "item")} to run, at most ${getMaxActiveCount(settings, run)} at a time.`,
  ];
  const update = buildProgressAction(settings, record, record.value, "the progress of the procedure");
  const diagnostics = [...errors, ...notes.flatMap((note) => (note ? createNote("status", note) : []))];
  return mergePlans({ actions: [update, ...listLaterRestores(context.overrides)], diagnostics }, ...itemPlans);
}

async function previewItem(
  context: PreviewContext,
  storedItem: ItemProgress,
  hasPredecessor: boolean,
): Promise<ProcedurePlan> {
  const { settings, cache, history, overrides } = context;
  const hasAllOverrides =
    storedItem.overrideKeys.every((key) => overrides.own.has(key)) &&
    !(await hasRevertedOverride(settings, cache, history, storedItem));
  const item = hasAllOverrides ? storedItem : rewindItem(storedItem);
  const effects: Effects = { writes: [], hasWork: hasPredecessor, isUnpredictable: false };
  const plans: ProcedurePlan[] = [];
  for (const config of listRemainingTasks(settings, item))
    plans.push(
      await previewTask(context, item, config, effects).catch((error: unknown) =>
        mergePlans({ diagnostics: getDiagnostics(error) }),
      ),
    );
  const hasRestore = settings.overrides.length > 0 || isRestoring(item);
  return mergePlans(...plans, {
    diagnostics: hasRestore ? [createSequenceNote(item, "then: restore the overrides")] : [],
  });
}

/** Adds the effects of the task to `effects`. */
async function previewTask(
  { settings, cache, history, overrides }: PreviewContext,
  item: ItemProgress,
  config: TaskConfig,
  effects: Effects,
): Promise<ProcedurePlan> {
  const instance = instantiateTask(settings, item, config, history);
  const { key, task, spec } = instance;
  const context = { ...instance.context, isPreview: true, isDeferred: effects.hasWork };
  const taskPlan = await task.observe(spec, new ProjectedCache(cache, effects.writes), context).then(
    (observation) => task.plan(spec, observation, context),
    (error: unknown) => ({ diagnostics: getDiagnostics(error) }),
  );
  const plan = postponePlan(adaptTaskPlan(settings, instance, item, taskPlan));
  const isResolvable = ({ severity, warningIf, isResolvedBy }: PlanDiagnostic): boolean =>
    severity === "error" &&
    ((warningIf === "deferred" && effects.isUnpredictable) || effects.writes.some((write) => isResolvedBy?.(write)));
  const result: ProcedurePlan = {
    ...plan,
    overrides: plan.overrides.filter((override) => !overrides.own.has(getOverrideKey(override))),
    // The current state of an object says nothing about a later task.
    waits: effects.hasWork ? [] : plan.waits,
    diagnostics: [
      createSequenceNote(item, `${describePosition(key)}: ${task.describe(spec)}`),
      ...plan.diagnostics
        .filter(({ code }) => !(code === "note/status" && effects.hasWork))
        .map((diagnostic) => (isResolvable(diagnostic) ? toWarning(diagnostic) : diagnostic)),
    ],
    allowances: plan.allowances.map((allowance) =>
      effects.hasWork ? { ...allowance, isOnlyIfDeferred: false } : allowance,
    ),
  };
  if (hasWork(plan)) {
    effects.hasWork = true;
    effects.isUnpredictable ||= !task.isPredictable;
    effects.writes.push(...result.overrides.map(({ target, patch }) => buildPatchRequest(target, patch)));
    if (task.isPredictable) effects.writes.push(...getWrites(plan));
  }
  return result;
}

function createSequenceNote({ key }: ItemProgress, text: string): PlanDiagnostic {
  return createNote("status", toSingleLine(key ? `${key}, ${text}` : text));
}
