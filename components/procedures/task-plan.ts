// Adapts the plan of one task to the plan of the whole procedure.
import type { WriteRequest } from "../../kubernetes/objects.ts";
import type { TaskPlan } from "../../operations/task.ts";
import { isWrite, type PlannedChange } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import { createError, type Diagnostic, RunbookError, toWarning } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import type { ItemProgress } from "./record.ts";
import { hasStartedDeletion, type TaskInstance } from "./sequence.ts";
import type { ProcedureSettings } from "./settings.ts";
import { type CustomTasks, getTask } from "./tasks.ts";

/** A change that is not a write, for the `apply` method of the task with the key `taskKey`. */
export interface TaskChange {
  taskKey: string;
  change: unknown;
  timeout: { ms: number; error: Diagnostic };
}

export type ProcedurePlan = Plan<WriteRequest | TaskChange>;

const DEFAULT_TASK_TIMEOUT = "10m";

export function getTaskTimeout({ spec, context }: TaskInstance): TaskChange["timeout"] & { hint: string } {
  const timeout = isPlainObject(spec) && typeof spec.timeout === "string" ? spec.timeout : DEFAULT_TASK_TIMEOUT;
  const message = `Timed out after ${timeout} in ${context.displayName}.`;
  const hint = `Fix the cause, or increase ${context.entry}.timeout, then run again.`;
  return { ms: toMilliseconds(timeout), hint, error: createError("run/timeout", message, hint, context.entry) };
}

/** An allowance covers only its own task and item. A procedure claims nothing, because its changes do not last. */
export function adaptTaskPlan(
  settings: ProcedureSettings,
  instance: TaskInstance,
  item: ItemProgress,
  taskPlan: TaskPlan<unknown, unknown>,
): ProcedurePlan {
  const { key, context } = instance;
  const { actions, overrides, waits, diagnostics, allowances } = mergePlans(taskPlan);
  // An override that is repeated after a step has deleted its target has nothing left to override.
  const notFoundErrors = diagnostics.filter(({ code }) => code === "target/not-found");
  if (notFoundErrors.length > 0 && key.startsWith("overrides.") && hasStartedDeletion(settings, item)) {
    const hint = `${context.displayName} is skipped, because an earlier step may have deleted its target.`;
    return mergePlans({ diagnostics: notFoundErrors.map((error) => ({ ...toWarning(error), hint })) });
  }
  const qualifyScope = <T extends PlannedChange>(change: T): T => ({
    ...change,
    scope: change.scope && `${context.id} ${change.scope}`,
    implies: change.implies?.map(qualifyScope),
  });
  return mergePlans<WriteRequest | TaskChange>({
    actions: actions.map(({ change, ...action }) => ({
      ...qualifyScope(action),
      partition: context.id,
      change: isWrite(change) ? change : { taskKey: key, change, timeout: getTaskTimeout(instance) },
    })),
    overrides: overrides.map(qualifyScope),
    waits,
    diagnostics,
    allowances: allowances.map((allowance) => ({ ...allowance, scope: `${context.id} ${allowance.scope}` })),
  });
}

export async function applyTaskChange(
  { taskKey, change, timeout }: TaskChange,
  signal: AbortSignal,
  customTasks?: CustomTasks,
): Promise<unknown> {
  const deadline = AbortSignal.timeout(timeout.ms);
  try {
    return await getTask(taskKey, customTasks).apply?.(change, AbortSignal.any([signal, deadline]));
  } catch (error) {
    throw deadline.aborted ? new RunbookError(timeout.error) : error;
  }
}
