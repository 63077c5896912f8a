// The sequence of preview, approval, check and change. The CLI, the rollout and the library all use it.
import type { SavedPlan } from "../../pulumi/protocol.ts";
import type { Operation } from "./operation.ts";
import { hasChanges, type OperationResult } from "./result.ts";
import { toSavedPlan } from "./saved-plan.ts";

/** `check` is the preview that compares the stack with the approved plan. `apply` is the update or the destroy. */
export type Phase = "preview" | "check" | "apply";

export type PhaseRunner = (phase: Phase, operation: Operation) => Promise<OperationResult>;

export interface Workflow {
  verb: "up" | "destroy";
  /** A plan that was approved earlier. */
  plan?: SavedPlan;
  /** Receives a successful preview, whose plan is then binding. Throws to decline. */
  approve?: (preview: OperationResult) => Promise<void>;
  /** Previews also without `approve`. Only its preview checks a destroy before the first deletion. */
  requiresPreview?: boolean;
  /** An update without changes still stores the stack's outputs. */
  skipsUnchanged?: boolean;
}

/** Returns the result of the last phase that has run. */
export async function runWorkflow(runPhase: PhaseRunner, workflow: Workflow): Promise<OperationResult> {
  const { verb, approve, requiresPreview, skipsUnchanged } = workflow;
  const previewStack = (phase: Phase, plan?: SavedPlan): Promise<OperationResult> =>
    runPhase(phase, { verb: "preview", isDestroyPreview: verb === "destroy" || undefined, plan });
  let { plan } = workflow;
  let needsCheck = plan !== undefined;
  if (approve || requiresPreview) {
    const preview = await previewStack("preview", plan);
    const isUnchanged = verb === "up" && !hasChanges(preview);
    if (preview.result !== "succeeded" || (isUnchanged && skipsUnchanged)) return preview;
    if (approve) plan = toSavedPlan(preview);
    needsCheck = approve !== undefined && !isUnchanged;
    if (needsCheck) await approve?.(preview);
  }
  if (needsCheck) {
    // Only a preview can compare the engine's own operations with the plan. The files may have changed since the review.
    const check = await previewStack("check", plan);
    if (check.result !== "succeeded") return check;
  }
  return runPhase("apply", { verb, plan });
}
