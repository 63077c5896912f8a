import type { WriteRequest } from "../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import {
  type Action,
  addImpliedChanges,
  type ChangeAllowance,
  isWrite,
  type PlannedChange,
  type TemporaryOverride,
} from "./change.ts";

/** All that remains to be done for one step. A plan without actions, overrides, waits and errors is complete. */
export interface Plan<Change = WriteRequest> {
  actions: Action<Change>[];
  overrides: TemporaryOverride[];
  waits: Wait[];
  diagnostics: PlanDiagnostic[];
  allowances: ChangeAllowance[];
  /** The fields and objects that no other step of the stack may manage. */
  claims: string[];
  /** The values under the key `secrets` are stored and output separately, encrypted. */
  outputs?: Record<string, unknown>;
  /** Requests that make a controller update a stale status. `up` sends them before it reports a `mayBeStale` error. */
  statusRefresh?: Plan;
}

export interface Wait {
  object: string;
  /** The last observed state. */
  state: string;
  /** The step fails if consecutive plans wait for `object` with a timeout for `ms`. `error` replaces the default error. */
  timeout?: { ms: number; hint: string; error?: Pick<Diagnostic, "code" | "message"> };
  /** Sent with exponential backoff, in case the controller has not observed the previous write. */
  refreshRequest?: Action;
  /** Plans again after this delay, even if no watched object changes. */
  requeueAfterMs?: number;
}

/** By default, an error fails the preflight, and stops a running step immediately. */
export interface PlanDiagnostic extends Diagnostic {
  /**
   * The condition under which the preflight reports this error as a warning:
   * - `deferred`: a predecessor whose effects no plan lists (a manifest, a command, a sync) may resolve the error.
   * - `previewing`: the run is a preview.
   * - `readOnly`: the run is a preview by an identity that may not write.
   * - `unprotected`: the run is an `up` that has to store `protect: false`.
   */
  warningIf?: "deferred" | "previewing" | "readOnly" | "unprotected";
  /** For an error of a dry run: whether the planned `write` of a predecessor resolves it. */
  isResolvedBy?: (write: WriteRequest) => boolean;
  /** The error is based on a status that the plan's `statusRefresh` may change. */
  mayBeStale?: boolean;
  /** The error concerns one member of a set. The step does its other work first, and then fails. */
  isNonBlocking?: boolean;
}

/**
 * - `status`: the current state, at the top of the step's preview.
 * - `summary`: like `status`, and printed again when the step ends.
 * - `traffic`: an interruption that the plan causes.
 * - `serving`: whether traffic is served now, printed if the step fails.
 * - `progress`: how far a sequence has advanced, printed if the step fails.
 * - `overridden`: an override that outlasts the step, printed if the step fails.
 * - `keep`: an object that the plan leaves unchanged.
 */
export type NoteTopic = "status" | "summary" | "traffic" | "serving" | "progress" | "overridden" | "keep";

export function createNote(topic: NoteTopic, message: string, object?: string): Diagnostic {
  return { code: `note/${topic}`, severity: topic === "traffic" ? "warning" : "info", object, message };
}

/** An error that a predecessor with unlisted effects may resolve. */
export function createDeferrableError(...args: Parameters<typeof createError>): PlanDiagnostic {
  return { ...createError(...args), warningIf: "deferred" };
}

export function getNotes({ diagnostics = [] }: Partial<Plan<unknown>>, topic: NoteTopic): string[] {
  return diagnostics.filter(({ code }) => code === `note/${topic}`).map(({ message }) => message);
}

export function getErrors({ diagnostics = [] }: Partial<Plan<unknown>>): PlanDiagnostic[] {
  return diagnostics.filter(({ severity }) => severity === "error");
}

export function getBlockingErrors(plan: Partial<Plan<unknown>>): PlanDiagnostic[] {
  return getErrors(plan).filter(({ isNonBlocking }) => !isNonBlocking);
}

export function mergePlans<Change = WriteRequest>(...parts: Partial<Plan<Change>>[]): Plan<Change> {
  const outputs = parts.map((part) => part.outputs).filter((values) => values !== undefined);
  const statusRefreshes = parts.flatMap((part) => part.statusRefresh ?? []);
  // The `satisfies` clause makes the compiler reject a field of `Plan` that is not merged.
  return {
    actions: parts.flatMap((part) => part.actions ?? []),
    overrides: parts.flatMap((part) => part.overrides ?? []),
    waits: parts.flatMap((part) => part.waits ?? []),
    diagnostics: parts.flatMap((part) => part.diagnostics ?? []),
    allowances: parts.flatMap((part) => part.allowances ?? []),
    claims: parts.flatMap((part) => part.claims ?? []),
    outputs: outputs.length > 0 ? Object.fromEntries(outputs.flatMap((part) => Object.entries(part))) : undefined,
    statusRefresh: statusRefreshes.length > 0 ? mergePlans(...statusRefreshes) : undefined,
  } satisfies Record<keyof Plan, unknown>;
}

/** A copy of `plan` in which no action or override is due. */
export function postponePlan<Change = WriteRequest>(plan: Plan<Change>): Plan<Change> {
  return {
    ...plan,
    actions: plan.actions.map((action) => ({ ...action, isDue: false })),
    overrides: plan.overrides.map((override) => ({ ...override, isDue: false })),
  };
}

export function hasWork(plan: Plan<unknown>): boolean {
  return [plan.actions, plan.overrides, plan.waits, getErrors(plan)].some((list) => list.length > 0);
}

/** Merges `plans`, and postpones each that follows a plan with work. */
export function sequencePlans(...plans: Plan[]): Plan {
  const firstWithWork = plans.findIndex(hasWork);
  return mergePlans(...plans.map((plan, index) => (index > firstWithWork ? postponePlan(plan) : plan)));
}

export function listChanges(plan: Plan<unknown>): PlannedChange[] {
  return addImpliedChanges([...plan.actions, ...plan.overrides]);
}

export function getWrites({ actions }: Pick<Plan<unknown>, "actions">): WriteRequest[] {
  return actions.map(({ change }) => change).filter(isWrite);
}

export function hasDueWrites({ actions }: Pick<Plan<unknown>, "actions">): boolean {
  return actions.some(({ isDue, change }) => isDue && isWrite(change));
}
