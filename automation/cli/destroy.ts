// `runbook destroy`.
import { hasChanges } from "../engine/result.ts";
import { runWorkflow } from "../engine/workflow.ts";
import { assertCanConfirm } from "./prompt.ts";
import { createPhaseRunner, reportResult, requireConfirmation, type StackFlags } from "./stack-operation.ts";

export async function runDestroy(flags: StackFlags): Promise<number> {
  assertCanConfirm(flags);
  const confirm = (): Promise<void> => requireConfirmation(flags, "Destroy");
  if (flags.skipPreview) await confirm();
  const result = await runWorkflow(createPhaseRunner(flags, false), {
    verb: "destroy",
    requiresPreview: !flags.skipPreview,
    approve: flags.skipPreview || flags.yes ? undefined : confirm,
  });
  return reportResult(result, flags, hasChanges(result) ? "The stack is empty." : "The stack was already empty.");
}
