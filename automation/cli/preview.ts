// `runbook preview`.
import { EXIT_CODES, formatChangedNames, getResultStatus, isUnchecked } from "../engine/result.ts";
import { savePlan, toSavedPlan } from "../engine/saved-plan.ts";
import { renderMarkdown } from "../report/markdown.ts";
import type { RolloutFlags } from "./rollout.ts";
import {
  hasMultipleStacks,
  reportResult,
  resolveStackOptions,
  runStackOperation,
  type StackFlags,
} from "./stack-operation.ts";

export async function runPreview(flags: StackFlags & RolloutFlags): Promise<number> {
  if (flags.stack && hasMultipleStacks(flags) && !flags.configFile)
    return (await import("./rollout.ts")).runRollout("preview", flags.stack, { ...flags, isSingleWave: true });
  const runResult = await runStackOperation({ verb: "preview" }, flags);
  const status = getResultStatus(runResult);
  if (runResult.result === "succeeded" && flags.savePlan)
    await savePlan(flags.savePlan, toSavedPlan(runResult), resolveStackOptions(flags));
  if (flags.markdown) {
    const stack = flags.stack?.[0] ?? runResult.stack ?? "the selected stack";
    process.stdout.write(renderMarkdown([{ stack, status, outcome: runResult }]));
  }
  const summary = status === "changed" ? `Changes pending: ${formatChangedNames(runResult)}.` : "No changes.";
  const uncheckedNotice = runResult.diagnostics.some(isUnchecked)
    ? " Some checks were skipped: see the warnings above."
    : "";
  const exitCode = reportResult(runResult, flags, summary + uncheckedNotice);
  return status === "changed" && flags.detailedExitCode ? EXIT_CODES.changes : exitCode;
}
