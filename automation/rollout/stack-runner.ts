// Runs the engine for each stack of a rollout, and keeps the plan that binds each stack's update.
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import { getShortStackName } from "../../config/project.ts";
import { getDiagnostics, getErrorMessage, throwError } from "../../lib/diagnostics.ts";
import type { SavedPlan } from "../../pulumi/protocol.ts";
import { createFailedResult, type OperationEvent } from "../engine/result.ts";
import { loadPlan, savePlan, toSavedPlan } from "../engine/saved-plan.ts";
import { SpareHosts } from "../engine/spare-hosts.ts";
import { findStackFile } from "../engine/stack-file.ts";
import { type PhaseRunner, runWorkflow } from "../engine/workflow.ts";
import type { StackOptions } from "../engine/workspace.ts";
import { getSuppression, printRepair, runWithProgress } from "../report/progress.ts";
import type { Terminal } from "../report/terminal.ts";
import type { StackOperation } from "./scheduler.ts";

export interface StackRunnerFlags {
  cwd: string;
  parallel: number;
  yes?: boolean;
  /** `plan` and `savePlan` are directories, with one file for each stack. */
  plan?: string;
  savePlan?: string;
}

export function getLinePrefix(stack: string): string {
  return `${stack} | `;
}

/** Loads the plans of `--plan`, and creates the directory of `--save-plan`. */
export async function createStackRunner(
  stacks: string[],
  { cwd, parallel, yes, plan: inputDirectory, savePlan: outputDirectory }: StackRunnerFlags,
  terminal: Terminal,
  rolloutSignal: AbortSignal,
): Promise<Disposable & { preview: StackOperation; update: StackOperation; previewsBeforeUpdate: boolean }> {
  const loginCache = {};
  const getOptions = (stack: string): StackOptions => ({ stack, cwd, onRepair: printRepair, loginCache });
  const plans = new Map<string, SavedPlan>();
  if (inputDirectory)
    await pLimit(parallel).map(stacks, async (stack) =>
      plans.set(stack, await loadPlan(getPlanPath(inputDirectory, stack), getOptions(stack))),
    );
  if (outputDirectory)
    await mkdir(outputDirectory, { recursive: true }).catch((error: unknown) => {
      const hint = "With several stacks, --save-plan must be a writable directory.";
      throwError("cli/unwritable-directory", `Could not save the plans: ${getErrorMessage(error)}`, hint);
    });
  // Both a confirmation and a saved plan need a preview.
  const previewsBeforeUpdate = !yes || inputDirectory !== undefined;

  const spareHosts = new SpareHosts();
  const queuedStacks = new Set(stacks);
  /** The stacks whose engine runs, but has not started a step yet. They need the CPU before a spare host does. */
  const startingStacks = new Set<string>();

  function createPhaseRunner(stack: string): PhaseRunner {
    const onEvent = ({ type }: OperationEvent): void => {
      if (type === "resourceStarted" && startingStacks.delete(stack))
        spareHosts.fill(Math.min(parallel - startingStacks.size, queuedStacks.size));
    };
    return (phase, operation) => {
      if (phase === "apply") queuedStacks.delete(stack);
      startingStacks.add(stack);
      return runWithProgress({ ...operation, signal: rolloutSignal, spareHosts }, getOptions(stack), terminal, {
        prefix: getLinePrefix(stack),
        suppress: getSuppression(phase, previewsBeforeUpdate),
        onEvent,
      }).finally(() => startingStacks.delete(stack));
    };
  }

  const preview = withStackFileCheck(cwd, async (stack) => {
    const runResult = await createPhaseRunner(stack)("preview", { verb: "preview", plan: plans.get(stack) });
    if (runResult.result !== "succeeded") return runResult;
    if (outputDirectory) await savePlan(getPlanPath(outputDirectory, stack), toSavedPlan(runResult), getOptions(stack));
    // The plan that the user confirms replaces the saved plan.
    if (!yes) plans.set(stack, toSavedPlan(runResult));
    return runResult;
  });
  const update = withStackFileCheck(cwd, (stack) => {
    const [runPhase, plan] = [createPhaseRunner(stack), plans.get(stack)];
    // Without a prompt, the wave's preview has just checked the plan.
    return yes ? runPhase("apply", { verb: "up", plan }) : runWorkflow(runPhase, { verb: "up", plan });
  });
  return { preview, update, previewsBeforeUpdate, [Symbol.dispose]: () => spareHosts[Symbol.dispose]() };
}

/** Fails if the stack file is missing or blank. Returns any expected failure as a result, so that the rollout continues. */
function withStackFileCheck(cwd: string, operation: StackOperation): StackOperation {
  return (stack) =>
    findStackFile({ stack, cwd })
      .then(() => operation(stack))
      .catch((error: unknown) => createFailedResult(...getDiagnostics(error)));
}

function getPlanPath(directory: string, stack: string): string {
  return join(directory, `${getShortStackName(stack)}.json`);
}
