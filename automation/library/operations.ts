import type { Stack } from "@pulumi/pulumi/automation/index.js";
import type { SavedPlan } from "../../pulumi/protocol.ts";
import { REDACTED_SECRET } from "../../lib/secret-masking.ts";
import { toDisplayValue } from "../engine/resource-changes.ts";
import { loadPlan, savePlan, toSavedPlan } from "../engine/saved-plan.ts";
import { runWorkflow } from "../engine/workflow.ts";
import { readOutputs, type StackOptions } from "../engine/workspace.ts";
import type { DestroyOptions, PreviewOptions, UpdateOptions } from "./options.ts";
import { Secret, StackPlan, type StackResult } from "./result.ts";
import { StackRun } from "./stack-run.ts";

/**
 * Plans an update or a destroy against the live system, and writes nothing.
 *
 * @throws {@link StackError} if the preview fails or is interrupted.
 * @example
 * const { plan } = await previewStack(stack);
 * if (plan.hasChanges) console.log(plan.text);
 */
export async function previewStack(stack: Stack, options: PreviewOptions = {}): Promise<StackResult> {
  validateOptions("previewStack", options, ["destroy", "savePlan"]);
  const { destroy, savePlan: path } = options;
  if (destroy && path !== undefined) throw new TypeError("previewStack cannot combine destroy with savePlan.");
  const run = new StackRun(stack, options);
  return run.complete(async () => {
    const result = await run.runPhase("preview", { verb: "preview", isDestroyPreview: destroy });
    if (path !== undefined && result.result === "succeeded")
      await savePlan(path, toSavedPlan(result), run.stackOptions);
    return result;
  }, !destroy);
}

/**
 * Reconciles the stack. Without `approve` and `plan`, it is one run of the engine, like `runbook up --yes`.
 *
 * @throws {@link StackError} if the update fails or is interrupted.
 * @example
 * const { status, outputs } = await updateStack(stack, {
 *   approve: (plan) => !plan.resources.some(({ isDestructive }) => isDestructive),
 *   signal: AbortSignal.timeout(600_000),
 * });
 */
export async function updateStack(stack: Stack, options: UpdateOptions = {}): Promise<StackResult> {
  validateOptions("updateStack", options, ["approve", "plan", "showSecrets"]);
  const run = new StackRun(stack, options);
  let secrets: StackResult["secrets"] = {};
  const result = await run.complete(async () => {
    const plan = await resolvePlan(options.plan, stack.name, run.stackOptions);
    const outcome = await runWorkflow(run.runPhase, { verb: "up", plan, approve: run.createApprover() });
    if (options.showSecrets && outcome.result === "succeeded")
      secrets = await readSecrets(outcome.outputs, run.stackOptions);
    return outcome;
  });
  return { ...result, secrets };
}

/**
 * Undoes the stack's entries, and removes all of its resources. The stack and its config remain.
 *
 * @throws {@link StackError} if the destroy fails or is interrupted.
 */
export async function destroyStack(stack: Stack, options: DestroyOptions = {}): Promise<StackResult> {
  validateOptions("destroyStack", options, ["approve"]);
  const run = new StackRun(stack, options);
  return run.complete(() =>
    runWorkflow(run.runPhase, { verb: "destroy", requiresPreview: true, approve: run.createApprover() }),
  );
}

/** A misspelled `approve` must not start a run without an approval. */
function validateOptions(caller: string, options: object, ownNames: string[]): void {
  const names = [...ownNames, "onEvent", "signal"];
  if (typeof options !== "object") throw new TypeError(`The second argument of ${caller} is not an object of options.`);
  for (const [name, value] of Object.entries(options)) {
    if (!names.includes(name)) throw new TypeError(`${caller} has no option ${name}. Use: ${names.join(", ")}.`);
    if ((name === "approve" || name === "onEvent") && value !== undefined && typeof value !== "function")
      throw new TypeError(`The option ${name} of ${caller} is not a function.`);
  }
}

async function resolvePlan(plan: unknown, stack: string, options: StackOptions): Promise<SavedPlan | undefined> {
  if (plan === undefined) return undefined;
  return typeof plan === "string" ? loadPlan(plan, options) : StackPlan.getBinding(plan, stack);
}

/** The engine's events have only masked outputs, so this function starts `pulumi` if one of them is secret. */
async function readSecrets(masked: object = {}, options: StackOptions): Promise<Record<string, Secret>> {
  const names = Object.entries(masked).flatMap(([name, value]) =>
    JSON.stringify(toDisplayValue(value)).includes(REDACTED_SECRET) ? name : [],
  );
  if (names.length === 0) return {};
  const outputs = (await readOutputs(options, true)) as Record<string, unknown>;
  return Object.fromEntries(names.map((name) => [name, new Secret(outputs[name])]));
}
