// Decides when an item takes the baseline of a step, such as the values that a `wait` with `changed` compares with.
import type { History } from "../../reconciler/step.ts";
import type { ItemProgress } from "./record.ts";
import { instantiateTask, type TaskInstance } from "./sequence.ts";
import type { ProcedureSettings } from "./settings.ts";
import { getTask } from "./tasks.ts";

/** The current or the next step that has a baseline. */
export function findBaselineStep(
  settings: ProcedureSettings,
  item: ItemProgress,
  history: History,
): TaskInstance | undefined {
  return settings.steps
    .values()
    .drop(item.stepIndex)
    .filter(({ key }) => "hasBaseline" in getTask(key, settings.customTasks))
    .map((step) => instantiateTask(settings, item, step, history))
    .find((step) => step.task.hasBaseline?.(step.spec));
}

/**
 * Removes the baseline of an earlier run if `startingStep` has yet to cause the awaited change. Otherwise a change
 * since that run would end the wait at once: after a repeated reboot command, while the Node is shutting down.
 */
export function removeStaleBaseline(
  settings: ProcedureSettings,
  item: ItemProgress,
  startingStep: TaskInstance,
  history: History,
): ItemProgress {
  const baselineKey = findBaselineStep(settings, item, history)?.key;
  if (!baselineKey || item.baselineRunId === history.runId) return item;
  const keys = settings.steps.map(({ key }) => key);
  const effectKeys = keys.slice(0, keys.indexOf(baselineKey)).filter((key) => !key.endsWith(".wait"));
  // A complete step may be the cause of the change, unless the step that directly precedes the wait is repeated.
  const isRepeated = startingStep.context.state !== undefined;
  const isCause = startingStep.key === effectKeys[0] || (isRepeated && startingStep.key === effectKeys.at(-1));
  if (!isCause) return item;
  return { ...item, states: Object.fromEntries(Object.entries(item.states).filter(([key]) => key !== baselineKey)) };
}
