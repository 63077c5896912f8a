// `runbook up`.
import { hasChanges } from "../engine/result.ts";
import { loadPlan } from "../engine/saved-plan.ts";
import { runWorkflow } from "../engine/workflow.ts";
import { formatElapsed } from "../report/terminal.ts";
import { assertCanConfirm } from "./prompt.ts";
import {
  createPhaseRunner,
  reportResult,
  requireConfirmation,
  resolveStackOptions,
  type StackFlags,
} from "./stack-operation.ts";

export async function runUp(flags: StackFlags): Promise<number> {
  assertCanConfirm(flags);
  const plan = flags.plan ? await loadPlan(flags.plan, resolveStackOptions(flags)) : undefined;
  const showsPreview = !flags.yes && (plan !== undefined || !flags.skipPreview);
  const confirm = (): Promise<void> => requireConfirmation(flags, "Proceed");
  if (!showsPreview) await confirm();
  const result = await runWorkflow(createPhaseRunner(flags, showsPreview), {
    verb: "up",
    plan,
    approve: showsPreview ? confirm : undefined,
    skipsUnchanged: true,
  });
  return reportResult(result, flags, hasChanges(result) ? `Up to date after ${formatElapsed()}.` : "No changes.");
}
