// Bundles the step runner like the package, because the tests start it thousands of times.
import { dirname, join } from "node:path";
import { build } from "rolldown";
import { createBuildOptions } from "../../rolldown.config.ts";

export const STEP_RUNNER = join(import.meta.dirname, "../../node_modules/.cache/step-runner/main.cjs");

export async function setup() {
  await build(createBuildOptions(dirname(STEP_RUNNER), { main: join(import.meta.dirname, "step-runner.ts") }));
}
