// The background process of `runbook sandbox up`. The sandbox stops when this process exits.
import assert from "node:assert";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { quoteShellWord } from "../lib/shell.ts";
import { Orchestrator } from "./edge/orchestrator.ts";
import { createPulumiEnvironment } from "./pulumi-environment.ts";

const directory = process.argv[2];
assert(directory, "Expected the sandbox directory as argv[2].");
const exitWithError = (): never => process.exit(1);
// The parent process can be interrupted before the sandbox is ready.
process.on("disconnect", exitWithError);

void Orchestrator.start(directory).then(async (orchestrator) => {
  await orchestrator.publishStuckRelease();

  const exports = Object.entries(createPulumiEnvironment(directory)).map(
    ([name, value]) => `export ${name}=${quoteShellWord(value)}\n`,
  );
  writeFileSync(join(directory, "activate"), exports.join(""));
  process.on("SIGTERM", () => void orchestrator.stop().then(() => process.exit()));
  process.off("disconnect", exitWithError).send?.("ready");
});
