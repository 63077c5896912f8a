// Defines steps with the step API, and plans or runs them in the test's process.
import { getDiagnostics } from "../../lib/diagnostics.ts";
import { listEntrySteps } from "../../reconciler/planner.ts";
import { defineStep, z } from "../../sdk/index.ts";
import { parseRunReport } from "../../testing/run-messages.ts";
import { runSteps, toFailureMessage } from "../../testing/run-steps.ts";
import { EMPTY_HISTORY } from "./objects.ts";

const CONTEXT = { isSecret: false, stack: "site/test", stackId: "id-1" };

export function defineTestStep(options) {
  return defineStep({ name: "sample", schema: z.looseObject({}), observe() {}, plan: () => [], ...options });
}

/** `options` may override the fields of the entry's context and of the history. */
export function planEntry(definition, observation, { entry = "sample.one", config = {}, isUndo, ...options } = {}) {
  const args = definition.resolveArgs(entry, config, { ...CONTEXT, ...options });
  const { main } = definition.steps;
  return (isUndo ? main.undo : main).plan(args, observation, { ...EMPTY_HISTORY, ...options });
}

export function catchDiagnostic(action) {
  try {
    action();
  } catch (error) {
    return getDiagnostics(error)[0];
  }
}

/** Runs the entry with its initial plan as the approved plan. */
export async function runEntry(definition, config, { entry = "sample.one", stack = CONTEXT.stack, ...options } = {}) {
  const args = await definition.resolveArgs(entry, config, { ...CONTEXT, stack });
  const steps = listEntrySteps(entry, definition.stepKeys, definition, { args, after: [] });
  let jsonLines = "";
  const sendMessage = (message) => void (jsonLines += `${JSON.stringify(message)}\n`);
  await runSteps(steps, { ...options, sendMessage }).catch((error) => sendMessage(toFailureMessage(error)));
  return parseRunReport(jsonLines, "");
}
