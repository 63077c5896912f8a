// The public form of an operation's result.
import { inspect } from "node:util";
import { type Diagnostic, formatDiagnostic, throwError } from "../../lib/diagnostics.ts";
import type { SavedPlan } from "../../pulumi/protocol.ts";
import { REDACTED_SECRET } from "../../lib/secret-masking.ts";
import type { Verb } from "../../reconciler/change.ts";
import { formatResourceChanges, type ResourceChange, toDisplayValue } from "../engine/resource-changes.ts";
import { getResultStatus, hasChanges, type OperationResult } from "../engine/result.ts";
import { toSavedPlan } from "../engine/saved-plan.ts";

export interface PlannedStep {
  /** For example `patches.web`. */
  name: string;
  /** Empty for a step without a cluster. */
  clusterId: string;
  hasWork: boolean;
  actions: { verb: Verb; object: string; reason: string }[];
  /** The changes that the step may make to objects which are not known yet. */
  allowances: string[];
  /** The warnings about interrupted traffic. */
  traffic: string[];
  diagnostics: Diagnostic[];
}

/** What a run changes. All values are masked, so a plan can be logged. */
export class StackPlan {
  readonly stack: string;
  readonly hasChanges: boolean;
  /** The plan as `runbook preview` prints it. */
  readonly text: string;
  readonly steps: PlannedStep[];
  /** The engine's own operations: on the resources of steps, and on those of other providers. */
  readonly resources: ResourceChange[];
  /** Private, because it has the key of the plan's HMACs. */
  readonly #binding: SavedPlan | undefined;

  constructor(stack: string, result: OperationResult, isApprovable = false) {
    this.stack = stack;
    this.hasChanges = hasChanges(result);
    this.text = [...(result.planTexts ?? []), ...formatResourceChanges(result.resources)].join("\n");
    this.steps = result.steps;
    this.resources = result.resources;
    this.#binding = isApprovable ? toSavedPlan(result) : undefined;
  }

  /** @internal Throws unless `plan` comes from a successful preview of an update of `stack`. */
  static getBinding(plan: unknown, stack: string): SavedPlan {
    const isPlan = typeof plan === "object" && plan !== null && #binding in plan;
    if (isPlan && plan.#binding && plan.stack === stack) return plan.#binding;
    const message = `The option plan is not the plan of a successful previewStack call for an update of ${stack}.`;
    const hint = "Pass that call's result.plan, not a copy. For another process, use savePlan and pass the path.";
    throwError("automation/invalid-plan", message, hint, stack);
  }
}

/** A decrypted output. It appears as `[secret]` in a string, in JSON and in `console.log`. */
export class Secret {
  readonly #value: unknown;

  constructor(value: unknown) {
    this.#value = value;
  }

  reveal(): unknown {
    return this.#value;
  }

  toString(): string {
    return REDACTED_SECRET;
  }

  toJSON(): string {
    return REDACTED_SECRET;
  }

  [inspect.custom](): string {
    return REDACTED_SECRET;
  }
}

export interface StackResult {
  stack: string;
  /** After a preview, `changed` means that changes are pending. Only a `StackError` has `failed` and `interrupted`. */
  status: "changed" | "unchanged" | "declined" | "failed" | "interrupted";
  plan: StackPlan;
  /** The errors, and the warnings that are not part of a step's plan. */
  diagnostics: Diagnostic[];
  /** The stack's outputs after a successful update, with `[secret]` for each secret. Otherwise empty. */
  outputs: Record<string, unknown>;
  /** The outputs that are or contain a secret. Empty without `showSecrets`. */
  secrets: Record<string, Secret>;
}

/** The run has failed, or was interrupted. `cause` is the exception of a callback, or the reason of the signal. */
export class StackError extends Error {
  override readonly name = "StackError";
  declare readonly result: StackResult;

  constructor(result: StackResult, options?: ErrorOptions) {
    const errors = result.diagnostics.filter(({ severity }) => severity !== "warning").map(formatDiagnostic);
    const summary = `The run of stack ${result.stack} ${result.status === "failed" ? "failed" : "was interrupted"}.`;
    super([summary, ...new Set(errors)].join("\n"), options);
    // An uncaught error prints its enumerable properties, and the plan would hide the message.
    Object.defineProperty(this, "result", { value: result });
  }
}

export function toStackResult(plan: StackPlan, result: OperationResult): StackResult {
  const outputs = (result.result === "succeeded" && result.outputs) || {};
  return {
    stack: plan.stack,
    status: getResultStatus(result),
    plan,
    diagnostics: result.diagnostics,
    outputs: toDisplayValue(outputs) as Record<string, unknown>,
    secrets: {},
  };
}
