// Runs a shell script in its own process group, which ends on an abort, and when this process is killed.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import type { Writable } from "node:stream";
import { setTimeout as delay } from "node:timers/promises";
import { getErrorMessage } from "../../lib/diagnostics.ts";
import { getHostId, hasProcessGroupExited } from "../../lib/process-identity.ts";
import type { ProcessResult } from "./invocations.ts";

/** The time between SIGTERM and SIGKILL. The provider has 10 s to stop, and must also restore its overrides. */
const GRACE_PERIOD_SECONDS = 3;
const EXIT_POLL_INTERVAL_MS = 20;
/** A background process can keep the pipes open after the shell has exited. */
const OUTPUT_TIMEOUT_MS = 200;
/** Ends the group if descriptor 3 closes without a line, which means that this process was killed. */
const WATCHDOG = `(trap '' TERM; read -r line <&3 || { kill -s TERM 0; sleep ${GRACE_PERIOD_SECONDS}; kill -s KILL 0; }) >/dev/null 2>&1 &
exec 3<&-
`;

/** Throws only on an abort, after the group has ended. */
export async function runScript(
  script: string,
  onOutput: (chunk: Buffer) => void,
  signal: AbortSignal,
): Promise<ProcessResult> {
  signal.throwIfAborted();
  // A provider that the engine has started has the stack's decrypted config in this variable.
  const env = { ...process.env, PULUMI_CONFIG: undefined };
  const shell = spawn("sh", ["-s"], { env, detached: true, stdio: ["pipe", "pipe", "pipe", "pipe"] });
  const { pid, stdin, stdout, stderr } = shell;
  if (pid === undefined) return { hasNotStarted: true, error: getErrorMessage((await once(shell, "error"))[0]) };
  const watchdogPipe = shell.stdio[3] as Writable;
  const closed = once(shell, "close");
  // The shell may exit before it has read its input.
  for (const pipe of [stdin, watchdogPipe]) pipe.on("error", () => {});
  for (const pipe of [stdout, stderr]) pipe.on("data", onOutput);
  stdin.end(WATCHDOG + script);
  try {
    const [exitCode, signalName] = (await once(shell, "exit", { signal })) as [number | null, NodeJS.Signals];
    watchdogPipe.end("\n");
    if (exitCode !== null) return { exitCode };
    await terminateGroup(pid);
    return { error: `the shell received signal ${constants.signals[signalName]} (${signalName})` };
  } catch {
    watchdogPipe.end("\n");
    await terminateGroup(pid);
    throw signal.reason;
  } finally {
    await Promise.race([closed, delay(OUTPUT_TIMEOUT_MS)]);
    for (const pipe of shell.stdio) pipe?.destroy();
  }
}

async function terminateGroup(groupId: number): Promise<void> {
  for (const signalName of ["SIGTERM", "SIGKILL"]) {
    try {
      process.kill(-groupId, signalName);
    } catch {
      // The group has no process left that this user may signal.
      return;
    }
    const deadline = performance.now() + GRACE_PERIOD_SECONDS * 1000;
    while (performance.now() < deadline) {
      if (hasProcessGroupExited(`${getHostId()}/${groupId}`)) return;
      await delay(EXIT_POLL_INTERVAL_MS);
    }
  }
}
