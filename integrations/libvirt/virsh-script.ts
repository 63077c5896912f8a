// Runs several commands in one virsh process, and so on one connection.
import { randomUUID } from "node:crypto";
import { closeSync, openSync, unlinkSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { getErrorMessage } from "../../lib/diagnostics.ts";
import { createIoError } from "../../lib/io-errors.ts";
import { runProgram } from "../../lib/process.ts";
import { quoteShellWord } from "../../lib/shell.ts";

/** The argument that stands for the file with a command's `input`. */
export const INPUT_PATH = "/dev/stdin";
const FIRST_INPUT_DESCRIPTOR = 3;

export interface Command {
  args: string[];
  input?: string | Buffer;
}

export interface CommandResult {
  /** False if virsh exited first. `stderr` can then concern an earlier command. */
  hasEnded: boolean;
  isOk: boolean;
  stdout: string;
  stderr: string;
}

/**
 * virsh continues after a failed command, so `commands` must be independent. Identical commands run once. If `signal`
 * aborts the process, the commands that have ended keep their results.
 */
export async function runScript(
  connectionArgs: string[],
  commands: Command[],
  signal?: AbortSignal,
): Promise<PromiseSettledResult<CommandResult>[]> {
  using cleanup = new DisposableStack();
  const descriptors: number[] = [];
  const lines = commands.map(({ args, input }) => {
    const path = `/dev/fd/${FIRST_INPUT_DESCRIPTOR + descriptors.length}`;
    if (input !== undefined) descriptors.push(openUnlinkedFile(input, cleanup));
    return args.map((arg) => quoteShellWord(input !== undefined && arg === INPUT_PATH ? path : arg)).join(" ");
  });
  const uniqueLines = [...new Set(lines)];
  // virsh reports only the last command's status, so a delimiter on both streams ends each command's output.
  const delimiter = randomUUID();
  const script = uniqueLines.map((line) => `${line}; echo ${delimiter}; echo --err ${delimiter}`).join("; ");

  let stderr = "";
  const onStderr = (text: string): void => void (stderr += text);
  const [run] = await Promise.allSettled([
    runProgram("virsh", [...connectionArgs, script], { signal, descriptors, onStderr }),
  ]);
  const outputs = run.status === "fulfilled" ? run.value.stdout.split(delimiter) : [];
  const errors = stderr.split(new RegExp(`(?:error: )?${delimiter}`));
  return lines.map((line) => {
    const index = uniqueLines.indexOf(line);
    const hasEnded = index < errors.length - 1;
    if (!hasEnded && run.status === "rejected") return run;
    const ownErrors = errors[Math.min(index, errors.length - 1)]?.trim() ?? "";
    const isOk = hasEnded && !/^error:/m.test(ownErrors);
    const cause = hasEnded || ownErrors ? ownErrors : "virsh exited before the command ended";
    return { status: "fulfilled", value: { hasEnded, isOk, stdout: outputs[index]?.trim() ?? "", stderr: cause } };
  });
}

/** `contents` can be a secret, so the file has no name by the time it is written, and a crash leaves nothing behind. */
function openUnlinkedFile(contents: string | Buffer, cleanup: DisposableStack): number {
  const [path, bytes] = [join(tmpdir(), `runbooks-virsh-${randomUUID()}`), Buffer.from(contents)];
  try {
    const descriptor = cleanup.adopt(openSync(path, "wx+", 0o600), closeSync);
    unlinkSync(path);
    // On macOS, /dev/fd shares the descriptor's offset, which a write at a position leaves at 0.
    for (let offset = 0; offset < bytes.length;) offset += writeSync(descriptor, bytes, offset, undefined, offset);
    return descriptor;
  } catch (error) {
    const hint = "Set TMPDIR to a writable directory with free space.";
    throw createIoError("file/unwritable", "write the input of virsh", getErrorMessage(error), hint);
  }
}
