// Finds the files from which another process can import a step.
import { createRequire } from "node:module";
import { isAbsolute, join } from "node:path";
import { fileURLToPath } from "node:url";
import { getCallSites } from "node:util";
import { isStepDefinition } from "../sdk/define.ts";
import type { StepDefinition } from "../sdk/types.ts";
import { StepTestError } from "./errors.ts";
import { REQUEST_VARIABLE, type StepSource } from "./step-request.ts";

const MAX_CALL_SITES = 50;
/** A frame of Node or of a test framework, below which the frames belong to the importer of the step's module. */
const LOADER_FRAME = /^node:|\/node_modules\/(@?vitest|vite|vite-node|jiti|@?jest[\w-]*)\//;

export const DIST_DIRECTORY = join(createRequire(import.meta.url).resolve("pulumi-runbooks/package.json"), "../dist");

/** Call it before the first `await`, while the test's own file is on the call stack. */
export function getStepSource(step: StepDefinition): StepSource {
  if (!isStepDefinition(step)) throw new StepTestError("setup", "The first argument must be a result of defineStep.");
  const files = listUserFiles(step.sourceFiles);
  const testFiles = listUserFiles(getCallSites(MAX_CALL_SITES, { sourceMap: false }).map((site) => site.scriptName));
  if (process.env[REQUEST_VARIABLE] === undefined && !files.some((file) => testFiles.includes(file)))
    return { name: step.name, files };
  throw new StepTestError(
    "setup",
    `The step ${step.name} is defined in a test file. It runs in a separate process, as under Pulumi, so move defineStep to its own module, export the step, and import it in the test.`,
  );
}

function listUserFiles(scriptNames: readonly string[]): string[] {
  const loaderIndex = scriptNames.findIndex((name) => LOADER_FRAME.test(name));
  const paths = scriptNames
    .slice(0, loaderIndex < 0 ? undefined : loaderIndex)
    .map((name) => (name.startsWith("file:") ? fileURLToPath(name) : name));
  return [...new Set(paths)].filter((path) => isAbsolute(path) && !path.startsWith(DIST_DIRECTORY));
}
