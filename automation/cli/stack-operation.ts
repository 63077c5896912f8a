// The parts that the commands for a single stack share.
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { throwError } from "../../lib/diagnostics.ts";
import { validateWithoutEngine } from "../engine/early-validation.ts";
import type { Operation } from "../engine/operation.ts";
import {
  createFailedResult,
  EXIT_CODES,
  formatErrors,
  formatResultJson,
  type OperationResult,
} from "../engine/result.ts";
import { findStackFile } from "../engine/stack-file.ts";
import type { PhaseRunner } from "../engine/workflow.ts";
import type { StackOptions } from "../engine/workspace.ts";
import { getSuppression, printRepair, runWithProgress, type Suppression } from "../report/progress.ts";
import { Terminal } from "../report/terminal.ts";
import { askYesNo, type PromptFlags } from "./prompt.ts";
import { trapTerminationSignals } from "./termination.ts";

export interface StackFlags extends Pick<StackOptions, "cwd" | "configFile">, PromptFlags {
  stack?: string[];
  json?: boolean;
  markdown?: boolean;
  skipPreview?: boolean;
  detailedExitCode?: boolean;
  savePlan?: string;
  plan?: string;
  showSecrets?: boolean;
}

export function hasMultipleStacks({ stack = [] }: StackFlags): boolean {
  return /[*,]/.test(stack.join());
}

export function resolveStackOptions(flags: StackFlags): StackOptions {
  if (hasMultipleStacks(flags)) {
    const hint = "Name one stack. For several stacks, use preview without --config-file, or rollout.";
    throwError("cli/multiple-stacks", "This command takes only one stack.", hint);
  }
  const { stack, cwd, configFile } = flags;
  // As with Pulumi, the config file is relative to the project.
  const options = { stack: stack?.[0], cwd: resolve(cwd), configFile: configFile && resolve(cwd, configFile) };
  // Pulumi treats a missing config file as empty, and would remove every entry.
  const missingPath = [options.cwd, options.configFile].find((path) => path && !existsSync(path));
  if (missingPath)
    throwError("file/unreadable", `${missingPath} does not exist.`, "Correct --cwd or --config-file.", missingPath);
  return { ...options, onRepair: printRepair };
}

/** Validates the stack file, and then runs the engine. */
export async function runStackOperation(
  operation: Operation,
  flags: StackFlags,
  suppress?: Suppression,
): Promise<OperationResult> {
  const options = resolveStackOptions(flags);
  const { verb, isDestroyPreview, plan } = operation;
  // An `up` with a plan follows a preview, which has validated the file.
  const needsValidation = verb === "preview" ? !isDestroyPreview : verb === "up" && !plan;
  const file = needsValidation && (await findStackFile(options));
  const errors = file ? await validateWithoutEngine(file, verb === "preview") : [];
  if (errors.length > 0) return { ...createFailedResult(...errors), stack: options.stack };
  using termination = trapTerminationSignals();
  return await runWithProgress(
    { ...operation, signal: termination.signal, selectsNewStack: true },
    options,
    new Terminal(flags),
    { suppress },
  );
}

export function createPhaseRunner(flags: StackFlags, isPlanPrinted: boolean): PhaseRunner {
  return (phase, operation) => runStackOperation(operation, flags, getSuppression(phase, isPlanPrinted));
}

export async function requireConfirmation({ yes, stack }: StackFlags, action: "Proceed" | "Destroy"): Promise<void> {
  if (yes || (await askYesNo(stack ? `${action} on ${stack[0]}` : action))) return;
  throwError("cli/declined", "The confirmation was declined. Nothing was changed.", "Run the command again to retry.");
}

/** Prints the errors and the final line or JSON object, and returns the exit code. */
export function reportResult(runResult: OperationResult, { json, markdown }: StackFlags, successMessage = ""): number {
  const errors = new Set(formatErrors(runResult));
  for (const text of errors) console.error(text);
  if (json) console.log(formatResultJson(runResult));
  else if (runResult.result === "succeeded") console[markdown ? "error" : "log"](successMessage);
  else if (errors.size === 0) console.error(`The run ${runResult.result === "failed" ? "failed" : "was interrupted"}.`);
  return EXIT_CODES[runResult.result];
}
