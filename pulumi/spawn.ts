import { type ChildProcess, spawn } from "node:child_process";
import { addAbortListener, once } from "node:events";
import type { Readable, Writable } from "node:stream";
import { text } from "node:stream/consumers";
import { getHostId } from "../lib/process-identity.ts";
import { getEnvironment, resolvePath } from "../lib/process-scope.ts";

/** The backend stores this prefix and the engine's process identity in each update's `exec.agent`. */
export const AGENT_PREFIX = "pulumi-runbooks/";

export interface SpawnOptions {
  cwd?: string;
  /** Added to the environment of the run. Its `PATH` selects the `pulumi` executable. */
  env?: Record<string, string>;
  input?: string;
  /** For a preview or an update: receives standard output line by line, and interrupts the engine on `signal`. */
  stream?: { onLine: (line: string) => void; signal: AbortSignal };
  /** With `stream`: a pipe that the engine keeps open until it exits, and never writes to. */
  livenessPipe?: Writable;
}

export interface SpawnResult {
  status: "succeeded" | "failed" | "killed" | "notInstalled";
  /** Empty if the output was streamed. */
  stdout: string;
  stderr: string;
}

/**
 * Replaces the shell with `pulumi`, and sends it one SIGINT when standard input closes: on an abort, or because this
 * process was killed. A second signal would make the engine kill its providers before they restore their overrides.
 * File descriptor 3 is `livenessPipe`.
 */
const INTERRUPT_ON_EOF = `exec 4<&0; (read -r _ <&4; kill -INT $$) >/dev/null 2>&1 3>&- & exec pulumi "$@" "--exec-agent=$0/$$" </dev/null 4<&-`;
const COMMAND_NOT_FOUND = 127;

/** The only function that starts the `pulumi` CLI. It does not use execa, whose import would delay the engine's start. */
export async function spawnPulumi(
  args: string[],
  { cwd, env, input, stream, livenessPipe }: SpawnOptions = {},
): Promise<SpawnResult> {
  const options = {
    cwd: resolvePath(cwd ?? "."),
    env: { ...getEnvironment(), PULUMI_SKIP_UPDATE_CHECK: "true", ...env },
  };
  const pulumiArgs = [...args, "--non-interactive"];
  if (!stream) {
    const command = spawn("pulumi", pulumiArgs, options);
    command.stdin.on("error", () => {}).end(input);
    return waitForResult(command, text);
  }

  const engine = spawn("/bin/sh", ["-c", INTERRUPT_ON_EOF, AGENT_PREFIX + getHostId(), ...pulumiArgs], {
    ...options,
    // A detached process does not receive the terminal's signals.
    detached: true,
    stdio: ["pipe", "pipe", "pipe", livenessPipe ?? "ignore"],
  });
  engine.stdin?.on("error", () => {});
  using cleanup = new DisposableStack();
  cleanup.use(addAbortListener(stream.signal, () => engine.stdin?.end()));
  return await waitForResult(engine, async (stdout) => {
    let partialLine = "";
    // `readline` would also split at U+2028 and U+2029, which JSON strings may contain.
    for await (const chunk of stdout.setEncoding("utf8") as AsyncIterable<string>) {
      const [firstPart = "", ...parts] = chunk.split("\n");
      const lines = [partialLine + firstPart, ...parts];
      partialLine = lines.pop() ?? "";
      for (const line of lines) stream.onLine(line);
    }
    if (partialLine) stream.onLine(partialLine);
    return "";
  });
}

async function waitForResult(
  child: ChildProcess,
  readStdout: (stdout: Readable) => Promise<string>,
): Promise<SpawnResult> {
  const [stdout, stderr, error] = await Promise.all([
    child.stdout ? readStdout(child.stdout) : "",
    child.stderr ? text(child.stderr) : "",
    once(child, "exit").then(
      () => undefined,
      (error: NodeJS.ErrnoException) => error,
    ),
  ]);
  const output = { stdout: stdout.replace(/\n$/, ""), stderr: error?.message ?? stderr.replace(/\n$/, "") };
  if (error?.code === "ENOENT" || child.exitCode === COMMAND_NOT_FOUND) return { status: "notInstalled", ...output };
  return { status: child.exitCode === 0 ? "succeeded" : child.signalCode ? "killed" : "failed", ...output };
}
