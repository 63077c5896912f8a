// `npm start`: runs the edge upgrade on a stuck sandbox, and shows that a second preview is empty.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Orchestrator } from "./edge/orchestrator.ts";
import { createPulumiEnvironment } from "./pulumi-environment.ts";

const directory = mkdtempSync(join(tmpdir(), "runbooks-demo-"));
process.on("exit", () => rmSync(directory, { recursive: true, force: true, maxRetries: 10 }));
process.on("SIGINT", () => process.exit(130));

// Uses a copy of the `dev` stack's file, because Pulumi writes a salt into it.
const configFile = join(directory, "Pulumi.demo.yaml");
writeFileSync(configFile, readFileSync("Pulumi.dev.yaml", "utf8").replaceAll(".sandbox", directory));

async function runCommand(title: string, ...args: string[]): Promise<void> {
  console.log(`\n=== ${title}\n$ runbook ${args.join(" ")}`);
  const env = { ...process.env, ...createPulumiEnvironment(directory) };
  const child = spawn(
    process.execPath,
    ["dist/automation/main.cjs", ...args, "--stack=demo", `--config-file=${configFile}`],
    { env, stdio: "inherit" },
  );
  const [code] = (await once(child, "exit")) as [number | null];
  if (code !== 0) process.exit(code ?? 1);
}

console.log("=== Starting a control plane and Argo CD, and installing the old release");
const orchestrator = await Orchestrator.start(directory);
console.log("=== Publishing the new release, on which Argo CD gets stuck");
await orchestrator.publishStuckRelease();

await runCommand("The plan", "preview");
await runCommand("The upgrade", "up", "--yes");
await runCommand("A second preview is empty", "preview", "--detailed-exit-code");
await runCommand("The stack's outputs", "outputs");
await orchestrator.stop();
