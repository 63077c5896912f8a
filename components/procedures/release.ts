// Restores the overrides of an unfinished run: after a failure, on destroy, and for a new token or new overrides.
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { formatList } from "../../lib/text.ts";
import { isOverrideModified } from "../../reconciler/overrides.ts";
import { createNote, hasWork, mergePlans, type Plan, type Wait } from "../../reconciler/plan.ts";
import type { History, Step } from "../../reconciler/step.ts";
import {
  listLaterRestores,
  listRunningWork,
  type ObservedOverrides,
  observeOverrides,
  planOverrideWrite,
} from "./overrides.ts";
import {
  buildProgressAction,
  isSameJson,
  isSameStack,
  type ItemProgress,
  readProcedureRecord,
  type Run,
  type StoredRecord,
} from "./record.ts";
import { completeTask, getCurrentTask, instantiateTask, isRestoring, rewindItem } from "./sequence.ts";
import type { ProcedureSettings } from "./settings.ts";
import { getTask } from "./tasks.ts";

export interface ReleaseObservation {
  record: StoredRecord;
  run: Run;
  overrides: ObservedOverrides;
  items: { item: ItemProgress; runningWork: Wait[] }[];
}

const RUNNING_WORK_TIMEOUT_MS = 10 * 60_000;

/** Whether the entry may continue or abandon `run`. */
export function ownsRun(settings: ProcedureSettings, run: Run): boolean {
  const { token, config } = settings.digests;
  return isSameStack(settings, run) || (run.digests.token === token && run.digests.config === config);
}

export async function observeRelease(
  settings: ProcedureSettings,
  cache: ObjectCache,
  history: History,
): Promise<ReleaseObservation | undefined> {
  const record = await readProcedureRecord(settings, cache);
  const { run } = record.value;
  if (!run || !ownsRun(settings, run)) return undefined;
  const items = run.activeItems.map(async (item) => ({
    item,
    runningWork: await listRunningWork(settings, cache, history, run, item),
  }));
  const [overrides, ...observedItems] = await Promise.all([observeOverrides(settings, cache, run), ...items]);
  return { record, run, overrides, items: observedItems };
}

/** Waits for the running work, restores every override, and then replaces the record's run with `nextRun`. */
export function planRelease(
  settings: ProcedureSettings,
  observation: ReleaseObservation,
  history: History,
  nextRun: Run | undefined,
): Plan {
  const { record, overrides, items } = observation;
  const waits = items
    .flatMap(({ runningWork }) => runningWork)
    .map((wait) => {
      const message = `${wait.object} is still running, so the overrides of ${settings.entry} are not restored.`;
      const hint = "Wait for it or delete it, then run again.";
      return {
        ...wait,
        timeout: { ms: RUNNING_WORK_TIMEOUT_MS, hint, error: { code: "procedure/still-running" as const, message } },
      };
    });
  const nextWrite = waits.length > 0 ? mergePlans() : planOverrideWrite(settings, observation, history, [], []);
  const laterRestores = listLaterRestores(overrides).filter(
    ({ object, reason }) => !nextWrite.actions.some((next) => next.object === object && next.reason === reason),
  );
  const plan = mergePlans(nextWrite, { waits, actions: laterRestores, diagnostics: describeOverrides(overrides) });
  if (isSameJson(nextRun, record.value.run)) return plan;
  const update = buildProgressAction(settings, record, { ...record.value, run: nextRun }, "the overrides are restored");
  return mergePlans(plan, { actions: [{ ...update, isDue: !hasWork(plan) }] });
}

export function rewindRun(run: Run): Run {
  return { ...run, activeItems: run.activeItems.map((item) => rewindItem(item)) };
}

export function describeOverrides({ own }: ObservedOverrides, reason = ""): Plan["diagnostics"] {
  return [...own.keys()].map((key) => createNote("overridden", `${key}${reason}`));
}

/** Keeps the record, so that the entry neither repeats a finished token nor a complete step if it is added again. */
export const undoStep: Step<ProcedureSettings, ReleaseObservation | undefined> = {
  observe: observeRelease,
  plan: (settings, observation, history) =>
    observation ? planRelease(settings, observation, history, rewindRun(observation.run)) : mergePlans(),
  isPredictable: true,
  onOverrideConflict: "wait",
};

/** Stores the outcome of each command that has ended, and restores the overrides that no running work needs. */
export const cleanupStep: Step<ProcedureSettings, ReleaseObservation | undefined> = {
  async observe(settings, cache, history) {
    const observation = await observeRelease(settings, cache, history);
    if (observation?.run.digests.token !== settings.digests.token) return observation;
    const items = observation.items.map(async (observed) => ({
      ...observed,
      item: await addOutcome(settings, cache, history, observed.item),
    }));
    return { ...observation, items: await Promise.all(items) };
  },

  plan(settings, observation, history) {
    if (!observation) return mergePlans();
    const { record, run, overrides, items } = observation;
    const keepsAll = settings.onFailure === "keep";
    const runningWork = items.flatMap((observed) => observed.runningWork);
    const activeItems = items.map(({ item, runningWork }) =>
      keepsAll || runningWork.length > 0 ? item : rewindItem(item),
    );
    const neededKeys = new Set(
      keepsAll
        ? overrides.own.keys()
        : items.flatMap(({ item, runningWork }) => (runningWork.length > 0 ? item.overrideKeys : [])),
    );
    const kept = new Map(
      overrides.own.entries().filter(([key, live]) => neededKeys.has(key) && !isOverrideModified(live)),
    );
    const { actions, waits } = planOverrideWrite(settings, observation, history, [], [...kept.keys()]);
    const value = { ...record.value, run: { ...run, activeItems } };
    // A failure of this write must not prevent a restore, so it comes last.
    if (actions.length + waits.length === 0 && !isSameJson(value, record.value))
      actions.push(buildProgressAction(settings, record, value, "the run has stopped"));

    const cause =
      runningWork.length > 0
        ? `${formatList(runningWork.map(({ object }) => object))} is still running`
        : "onFailure is keep";
    const isSettled = kept.size === overrides.own.size;
    const diagnostics = describeOverrides(
      overrides,
      isSettled ? ` (kept until the next up or destroy, because ${cause})` : "",
    );
    return mergePlans({
      actions,
      waits,
      diagnostics: overrides.own.size > 0 ? diagnostics : [createNote("overridden", "nothing")],
    });
  },
};

/** Otherwise the next run would treat a command that has ended, or has not started, as interrupted. */
async function addOutcome(
  settings: ProcedureSettings,
  cache: ObjectCache,
  history: History,
  item: ItemProgress,
): Promise<ItemProgress> {
  const config = isRestoring(item) ? undefined : getCurrentTask(settings, item);
  if (!config || !("apply" in getTask(config.key, settings.customTasks)) || item.states[config.key] === undefined)
    return item;
  const { key, task, spec, ...instance } = instantiateTask(settings, item, config, history);
  const context = { ...instance.context, isStopping: true };
  if (history.abortedPartitions?.has(context.id)) return item;
  const plan = task.plan(spec, await task.observe(spec, cache, context), context);
  if (!hasWork(mergePlans(plan))) return completeTask(settings, item);
  return plan.state === undefined ? item : { ...item, states: { ...item.states, [key]: plan.state } };
}
