// The interface that each kind of step and override of a procedure implements.
import type * as z from "zod";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import type { WriteRequest } from "../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { computeDigest } from "../reconciler/approval.ts";
import type { Plan, Wait } from "../reconciler/plan.ts";
import type { EntryContext, History } from "../reconciler/step.ts";

/** One step or override of a procedure. The procedure runs it once for each item, and never again after it is complete. */
export interface Task<Spec = unknown, Observation = unknown, State = unknown, OwnChange = never> {
  /** Validates `config`, in which each `${item.*}` has been replaced, or throws a RunbookError. Reads nothing. */
  resolve(config: unknown, context: TaskConfigContext): Spec;
  /** One line for the preview's sequence, such as `run a Job from CronJob shop/migrate`. */
  describe(spec: Spec): string;
  /** Reads the live system, sends dry runs, and writes nothing. */
  observe(spec: Spec, cache: ObjectCache, context: TaskContext<State>): Promise<Observation>;
  /** A pure function. The task is complete if the plan has no action, wait or error, and its overrides are applied. */
  plan(spec: Spec, observation: Observation, context: TaskContext<State>): TaskPlan<State, OwnChange>;
  /** Makes a change that is not a write to the cluster. The next plan finds the result in `history.attempts`. */
  apply?(change: OwnChange, signal: AbortSignal): Promise<unknown>;
  /**
   * The work that continues without this process, such as a Job. The item's overrides stay until the list is empty.
   * It is called only if the task has a state, and gets no spec, because the config may have changed since.
   */
  listRunningWork?(cache: ObjectCache, context: TaskContext<State>): Promise<Wait[]>;
  /** Whether the step compares objects with a baseline. Its first `state` is then the result of `observeBaseline`. */
  hasBaseline?(spec: Spec): boolean;
  /** Runs when the item starts, or when the previous step with a baseline is complete. */
  observeBaseline?(spec: Spec, cache: ObjectCache, context: TaskContext<State>): Promise<State>;
  /** Whether `state` records a start of the step, of which no part has succeeded. */
  isStartState?(state: State): boolean;
  /** For a complete override that may have had nothing to change: whether a later run has to repeat it. */
  isReverted?(spec: Spec, cache: ObjectCache): Promise<boolean>;
  /** For an override: runs after a successful item's overrides are restored. The next item starts when it is complete. */
  afterRestore?: Pick<Task<Spec, unknown, State>, "observe" | "plan">;
  /** The planned writes are all of the task's effects, so the task resolves no other error of a later task. */
  isPredictable?: boolean;
}

export type AnyTask = Task<unknown, unknown, unknown, unknown>;

/** A task, and the schema of its config for the generated reference. */
export interface TaskDefinition {
  schema: z.ZodType;
  task: AnyTask;
}

export interface TaskConfigContext extends EntryContext {
  /** The task's config path, such as `procedures.migrate.steps.1.job`. */
  entry: string;
}

export interface TaskContext<State = unknown> extends TaskConfigContext {
  /** 12 hexadecimal digits that depend only on the procedure's name and token, the item, and the task's index. */
  id: string;
  /** Names the task and its item, such as `step 2 of procedures.reboot for Node worker-1`. */
  displayName: string;
  /** The item's values, such as `ITEM_NAME`. Empty without `forEach`. */
  environment: Record<string, string>;
  /** The last `TaskPlan.state` that was stored on the cluster, by this run or an earlier one. */
  state: State | undefined;
  /** `attempts` has only this task's actions for this item. */
  history: History;
  /** The plan is for a preview or a preflight: none of its actions is applied, and its `state` is not stored. */
  isPreview: boolean;
  /** In a preview: earlier tasks or items have work left, so the objects may differ when this task runs. */
  isDeferred: boolean;
  /** The run has failed or was interrupted. Only the plan's `state` is used, so it must not record another start. */
  isStopping?: boolean;
  /** The procedure's key `interrupted`. Read it with `resolveInterruption`. */
  resolutions: Record<string, Resolution>;
}

export interface TaskPlan<State = unknown, OwnChange = never> extends Partial<Plan<WriteRequest | OwnChange>> {
  /**
   * JSON without secrets, of a few kilobytes at most. If it differs from `TaskContext.state`, the procedure stores it
   * and plans again before it applies an action, reports an error or completes the task. Undefined keeps the state.
   */
  state?: State;
}

export type Resolution = "done" | "retry";

/**
 * The user's decision about an effect with an unknown outcome, or else the error that asks for that decision.
 * `attemptKey` must differ for each attempt, for example by including the id of the run that started it.
 */
export function resolveInterruption(
  { id, entry, resolutions }: TaskContext,
  attemptKey: string,
  description: string,
): Resolution | Diagnostic {
  const key = `attempt-${computeDigest([id, attemptKey]).replace(/[\W_]/g, "").slice(0, 8).toLowerCase()}`;
  const path = `${entry.replace(/\.(steps|overrides)\.\d+\.\w+$/, "")}.interrupted.${key}`;
  const message = `${description} was interrupted, so its outcome is unknown. It is not repeated automatically.`;
  const hint = `Check its effect. Then set ${path} to done to continue after it, or to retry to run it again.`;
  return resolutions[key] ?? createError("procedure/interrupted", message, hint, entry);
}
