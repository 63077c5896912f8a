// The events and the result of one operation on a stack, and the result's JSON form. All texts are masked.
import { type Diagnostic, formatDiagnostic } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { type SavedPlan, type StepReport, UNCHECKED_CODE } from "../../pulumi/protocol.ts";
import type { ProgressEvent } from "../../reconciler/progress.ts";
import type { ResourceChange } from "./resource-changes.ts";

export type OperationEvent =
  | { type: "plan"; text: string; steps: StepReport[] }
  | { type: "progress"; step: string; event: ProgressEvent }
  /** A warning that is not part of a plan. Errors are only in the result. */
  | { type: "diagnostic"; diagnostic: Diagnostic }
  /** Untyped output, as from an upstream provider or a hand-written program. */
  | { type: "log"; text: string }
  | { type: "resourceStarted"; name: string }
  | { type: "resourceFinished"; name: string; status: "succeeded" | "deleted" | "failed" };

export interface OperationResult {
  result: "succeeded" | "failed" | "interrupted";
  /** Undefined if the engine stopped before it reported a resource. */
  stack?: string;
  /** Pulumi's count of changed resources, by operation. */
  changes: Record<string, number>;
  steps: StepReport[];
  resources: ResourceChange[];
  /** All errors with their `info` details, and the warnings that are not part of a plan. */
  diagnostics: Diagnostic[];
  outputs?: Record<string, unknown>;
  /** The `text` of each `plan` event. It is not in the JSON form. */
  planTexts?: string[];
  /** For `toSavedPlan`. It is not in the JSON form. */
  approvals?: Pick<SavedPlan, "steps" | "hmacKey">;
}

export const EXIT_CODES = { succeeded: 0, failed: 1, changes: 2, interrupted: 130 };

export function createFailedResult(...diagnostics: Diagnostic[]): OperationResult {
  return { result: "failed", changes: {}, steps: [], resources: [], diagnostics };
}

/** Whether `diagnostic` reports a check that the preview could not make. */
export function isUnchecked(diagnostic: Diagnostic): boolean {
  return diagnostic.code === UNCHECKED_CODE;
}

/** The restore of an abandoned override is work, although it changes no resource. */
export function hasChanges({ changes, steps }: OperationResult): boolean {
  return Object.keys(changes).length > 0 || steps.some(({ hasWork }) => hasWork);
}

export function getResultStatus(runResult: OperationResult): "changed" | "unchanged" | "failed" | "interrupted" {
  if (runResult.result !== "succeeded") return runResult.result;
  return hasChanges(runResult) ? "changed" : "unchanged";
}

export function formatChangedNames({ steps, resources }: OperationResult): string {
  const unplanned = resources.filter(({ isOwn, isDestructive }) => !isOwn || isDestructive);
  const names = [...steps.filter(({ hasWork }) => hasWork), ...unplanned].map(({ name }) => name);
  return formatList([...new Set(names)]) || "only in the stack's state";
}

/** The `--json` output for one stack, or for a rollout. */
export function formatResultJson(
  value: OperationResult | { result: string; stacks: { outcome?: OperationResult }[] },
): string {
  if (!("stacks" in value)) return JSON.stringify(toJson(value), null, 2);
  const stacks = value.stacks.map((stack) => ({ ...stack, outcome: stack.outcome && toJson(stack.outcome) }));
  return JSON.stringify({ ...value, stacks }, null, 2);
}

/** Adds the documented fields that hold diagnostics as text. */
function toJson(runResult: OperationResult): object {
  const { diagnostics } = runResult;
  return {
    ...runResult,
    approvals: undefined,
    planTexts: undefined,
    steps: runResult.steps.map(({ allowances, ...step }) => ({
      ...step,
      permissions: allowances,
      warnings: formatWarnings(step.diagnostics),
      refusals: step.diagnostics
        .filter(({ severity }) => severity === "error")
        .map(({ message, hint = "" }) => ({ problem: message, next: hint })),
    })),
    unchecked: formatWarnings(diagnostics.filter(isUnchecked)),
    warnings: formatWarnings(diagnostics.filter((diagnostic) => !isUnchecked(diagnostic))),
    errors: formatErrors(runResult),
  };
}

export function formatErrors({ diagnostics }: OperationResult): string[] {
  return diagnostics.filter(({ severity }) => severity !== "warning").map(formatDiagnostic);
}

export function formatWarnings(diagnostics: Diagnostic[]): string[] {
  const warnings = diagnostics.filter(({ severity }) => severity === "warning");
  return warnings.map(({ message, hint }) => (hint ? `${message} ${hint}` : message));
}
