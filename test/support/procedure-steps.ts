// Helpers for the tests of single procedure steps.
import { load } from "js-yaml";
import { buildStackConfig } from "./sandbox.ts";
import { readExample } from "./stacks.ts";
import { startSteps } from "./steps.ts";

export function buildProcedure(name, step, settings = {}) {
  return { procedures: { [name]: { token: "first", steps: [step].flat(), ...settings } } };
}

export function readProcedureExample(name) {
  return { procedures: load(readExample(`procedures/Pulumi.${name}.yaml`)).config["runbooks:procedures"] };
}

/** Starts `up`, and kills it and its descendants when `waitForProgress` resolves. */
export async function killUpAfter(sandbox, sections, waitForProgress) {
  const run = startSteps(buildStackConfig(sandbox, sections));
  await waitForProgress();
  run.killTree();
  await run.finished;
}

/** The key of the error `procedure/interrupted` in `result`. */
export function getInterruptionKey({ output }) {
  return /attempt-\w+/.exec(output)[0];
}
