import { addAbortListener } from "node:events";
import { throwError } from "./diagnostics.ts";
import { getEnvironment, getWorkingDirectory } from "./process-scope.ts";

export interface ProgramResult {
  isOk: boolean;
  stdout: string;
  stderr: string;
}

export interface ProgramOptions {
  signal?: AbortSignal;
  /** Standard input. Pass secrets here, because other users can read a process's arguments. */
  input?: string | Buffer;
  /** Receives standard output, which is then not returned. */
  outputFile?: string;
  /** Open files, which the program inherits as the descriptors from 3 on. */
  descriptors?: number[];
  /** Receives standard error as it arrives, even if the program is then aborted. */
  onStderr?: (text: string) => void;
}

/** Runs `command` in the C locale, so that its output can be parsed. Throws only if it cannot start, or is aborted. */
export async function runProgram(command: string, args: string[], options?: ProgramOptions): Promise<ProgramResult> {
  const { signal, input = "", outputFile, descriptors = [], onStderr } = options ?? {};
  const { execa } = await import("execa");
  const subprocess = execa(command, args, {
    input,
    // execa accepts any descriptor, but its types list only those below 10.
    stdio: ["pipe", outputFile ? { file: outputFile } : "pipe", "pipe", ...(descriptors as 3[])],
    buffer: { stdout: !outputFile },
    cwd: getWorkingDirectory(),
    env: { ...getEnvironment(), LC_ALL: "C" },
    cancelSignal: signal,
    reject: false,
    // The cleanup option installs signal handlers, which would compete with the run's own handling of Ctrl-C.
    cleanup: false,
  });
  if (onStderr) subprocess.stderr.on("data", (chunk: Buffer) => onStderr(chunk.toString()));
  // A descendant such as ssh can keep the pipes open after an abort, and execa waits for them to close.
  const listener = signal && addAbortListener(signal, () => subprocess.stdio.forEach((pipe) => pipe?.destroy()));
  const { failed, isCanceled, code, stdout, stderr } = await subprocess;
  listener?.[Symbol.dispose]();
  if (isCanceled) throwError("run/interrupted", `${command} was interrupted.`, "Run the command again.");
  if (code)
    throwError("process/failed", `Could not run ${command}: ${code}.`, `Install ${command}, or correct its path.`);
  return { isOk: !failed, stdout: String(stdout ?? ""), stderr };
}
