// Starts and stops a sandbox that outlives the command that started it.
import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, openSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { extname, join } from "node:path";
import { throwError } from "../lib/diagnostics.ts";
import { isRunning } from "../lib/process-identity.ts";
import { waitUntil } from "./processes.ts";
import { getToolsDirectory } from "./tools.ts";

export async function startInBackground(directory: string): Promise<void> {
  if (findDaemonPid(directory))
    throwError("sandbox/already-running", `A sandbox is running in ${directory}.`, "Run `runbook sandbox down` first.");
  await stopInBackground(directory);
  // Installs the tools in the foreground, where the user sees the progress.
  getToolsDirectory();
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  const logFile = join(directory, "daemon.log");
  const output = openSync(logFile, "w");
  const daemon = fork(new URL(`daemon${extname(import.meta.url)}`, import.meta.url), [directory], {
    detached: true,
    stdio: ["ignore", output, output, "ipc"],
  });
  writeFileSync(getPidFilePath(directory), String(daemon.pid));
  const [message] = (await Promise.race([once(daemon, "message"), once(daemon, "exit")])) as [unknown];
  if (message !== "ready")
    throwError("sandbox/start-failed", "The sandbox did not start.", `See ${logFile} and the logs beside it.`);
  daemon.disconnect();
  daemon.unref();
}

/** Also deletes `directory`, which includes the sandbox's Pulumi state. */
export async function stopInBackground(directory: string): Promise<void> {
  if (!existsSync(directory) || readdirSync(directory).length === 0) return;
  if (!existsSync(getPidFilePath(directory)))
    throwError("cli/directory-in-use", `${directory} is not empty, and is not a sandbox.`, "Pass another --dir.");
  const pid = findDaemonPid(directory);
  if (pid) {
    process.kill(pid);
    await waitUntil("the sandbox has stopped", () => !isRunning(pid), 10_000);
  }
  rmSync(directory, { recursive: true, maxRetries: 5 });
}

function findDaemonPid(directory: string): number | undefined {
  const pid = existsSync(getPidFilePath(directory)) ? Number(readFileSync(getPidFilePath(directory), "utf8")) : 0;
  if (!pid || !isRunning(pid)) return undefined;
  // After a reboot, the PID can belong to another process.
  const commandLine = execFileSync("ps", ["-ww", "-o", "args=", "-p", String(pid)], { encoding: "utf8" });
  return commandLine.includes(directory) ? pid : undefined;
}

function getPidFilePath(directory: string): string {
  // The file keeps its name, so that `sandbox down` finds a sandbox that an earlier release started.
  return join(directory, "owner.pid");
}
