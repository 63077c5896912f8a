// The order of one item's tasks: overrides, steps, the restore, and each override's `afterRestore`.
import { hash } from "node:crypto";
import type { AnyTask, TaskContext } from "../../operations/task.ts";
import type { History } from "../../reconciler/step.ts";
import { interpolate, toEnvironmentName } from "./interpolation.ts";
import type { ItemProgress } from "./record.ts";
import type { ProcedureSettings, TaskConfig } from "./settings.ts";
import { getTask } from "./tasks.ts";

/** A task with its arguments for one item. */
export interface TaskInstance {
  key: string;
  task: AnyTask;
  spec: unknown;
  context: TaskContext;
}

export function buildTaskContext(
  settings: ProcedureSettings,
  item: ItemProgress,
  key: string,
  { runId, startedAt, partitions }: History,
  tokenDigest = settings.digests.token,
): TaskContext {
  const { entry } = settings;
  const id = hash("sha256", JSON.stringify([tokenDigest, item.key, key])).slice(0, 12);
  return {
    ...settings.context,
    entry: `${entry}.${key}`,
    id,
    displayName: `${describePosition(key)} of ${entry}${item.key && ` for ${item.key}`}`,
    environment: Object.fromEntries(
      Object.entries(item.values).map(([name, value]) => [toEnvironmentName(name), value]),
    ),
    state: item.states[key],
    history: { runId, startedAt, attempts: partitions?.get(id) ?? [] },
    isPreview: false,
    isDeferred: false,
    resolutions: settings.interrupted,
  };
}

export function instantiateTask(
  settings: ProcedureSettings,
  item: ItemProgress,
  { key, config }: TaskConfig,
  history: History,
): TaskInstance {
  const task = getTask(key, settings.customTasks);
  const context = buildTaskContext(settings, item, key, history);
  const spec = task.resolve(
    interpolate(config, (name) => item.values[name] ?? ""),
    { ...settings.context, entry: context.entry },
  );
  return { key, task, spec, context };
}

/** `steps.0.job` becomes `step 1`. */
export function describePosition(key: string): string {
  const [list = "", index] = key.split(".");
  return `${list.slice(0, -1)} ${Number(index) + 1}`;
}

/** Whether a step has started that deletes an object and creates it again, so that an override's target may be absent. */
export function isRecreating({ states }: ItemProgress): boolean {
  return Object.keys(states).some((key) => key.endsWith(".recreate"));
}

/** Whether a `delete` or `recreate` step of `item` has started or is complete. */
export function hasStartedDeletion({ steps }: ProcedureSettings, item: ItemProgress): boolean {
  const completeKeys = steps.slice(0, getCompletedStepCount(item)).map(({ key }) => key);
  return [...completeKeys, ...Object.keys(item.states)].some((key) => /\.(delete|recreate)$/.test(key));
}

export function isRestoring({ afterRestoreIndex }: ItemProgress): boolean {
  return afterRestoreIndex !== undefined;
}

/** Undefined if the steps are complete and, for an item that is restoring, each `afterRestore` is too. */
export function getCurrentTask({ overrides, steps }: ProcedureSettings, item: ItemProgress): TaskConfig | undefined {
  if (item.afterRestoreIndex === undefined) return overrides[item.overrideIndex] ?? steps[item.stepIndex];
  return overrides.filter(({ key }) => getTask(key).afterRestore)[item.afterRestoreIndex];
}

/** The progress after the current task. `overrideKeys` are those of the task's final plan. */
export function completeTask(
  settings: ProcedureSettings,
  item: ItemProgress,
  overrideKeys: string[] = [],
): ItemProgress {
  const { overrides, steps } = settings;
  if (item.afterRestoreIndex !== undefined) return { ...item, afterRestoreIndex: item.afterRestoreIndex + 1 };
  const next = { ...item };
  const step = steps[item.stepIndex];
  if (item.overrideIndex < overrides.length) {
    next.overrideIndex++;
    next.overrideKeys = [...new Set([...item.overrideKeys, ...overrideKeys])];
  } else if (step) {
    next.stepIndex++;
    next.states = Object.fromEntries(Object.entries(item.states).filter(([key]) => key !== step.key));
  }
  return skipCompleteSteps(settings, next);
}

/** Moves `item` to its next task that has to run, or to the restore. */
export function skipCompleteSteps({ overrides, steps }: ProcedureSettings, item: ItemProgress): ItemProgress {
  if (isRestoring(item) || item.overrideIndex < overrides.length) return item;
  const { stepIndex, resumeIndex = stepIndex } = item;
  if (overrides.length > 0 && !isRecreating(item) && stepIndex < resumeIndex && steps[stepIndex]?.key.endsWith(".wait"))
    return item;
  return {
    ...item,
    stepIndex: resumeIndex,
    resumeIndex: undefined,
    afterRestoreIndex: resumeIndex < steps.length ? undefined : 0,
  };
}

/**
 * The progress after the item has lost overrides, and has only `overrideKeys` left. The leading `wait` steps repeat
 * with the overrides, because they wait for the effect of those, such as the deletion of pods.
 */
export function rewindItem(item: ItemProgress, overrideKeys: string[] = []): ItemProgress {
  if (isRestoring(item)) return { ...item, overrideKeys };
  const rewound = { ...item, overrideIndex: 0, stepIndex: 0, resumeIndex: getCompletedStepCount(item) };
  // An override of the absent object is skipped. Its key stays, so that the item is rewound again after the step.
  return isRecreating(item) ? rewound : { ...rewound, overrideKeys };
}

export function getCompletedStepCount({ stepIndex, resumeIndex }: ItemProgress): number {
  return resumeIndex ?? stepIndex;
}

/** The tasks that remain before the restore, in order. */
export function listRemainingTasks(settings: ProcedureSettings, start: ItemProgress): TaskConfig[] {
  const tasks: TaskConfig[] = [];
  for (let item = skipCompleteSteps(settings, start); !isRestoring(item); item = completeTask(settings, item))
    tasks.push(...[getCurrentTask(settings, item) ?? []].flat());
  return tasks;
}

export function describeProgress(settings: ProcedureSettings, item: ItemProgress): string {
  const key = getCurrentTask(settings, item)?.key;
  const position =
    isRestoring(item) || !key ? "all steps are complete" : `at ${describePosition(key)} (${key.split(".")[2]})`;
  return item.key ? `${item.key}: ${position}` : position;
}
