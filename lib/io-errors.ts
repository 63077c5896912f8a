// Failures of files, networks and other programs.
import pRetry from "p-retry";
import { createError, type DiagnosticCode, getErrorMessage, RunbookError } from "./diagnostics.ts";
import { toSingleLine } from "./text.ts";

const connectedRuns = new WeakSet<object>();

/** `operation` completes the sentence "Could not ...". */
export function createIoError(code: DiagnosticCode, operation: string, cause: string, hint?: string): RunbookError {
  const message = `Could not ${operation}: ${toSingleLine(cause.replace(/^error: /gm, ""))}`;
  return new RunbookError(createError(code, message, hint ?? "Fix the cause, then run the command again."));
}

/** Converts any other error of `task` to a RunbookError. */
export async function wrapIoErrors<T>(code: DiagnosticCode, operation: string, task: () => Promise<T>): Promise<T> {
  try {
    return await task();
  } catch (error) {
    if (error instanceof RunbookError) throw error;
    throw createIoError(code, operation, getErrorMessage((error instanceof Error && error.cause) || error));
  }
}

/**
 * The first read of `run` fails immediately. After one success, `read` is retried for about 30 s, which covers a dropped
 * SSH connection or a daemon restart.
 */
export async function retryAfterFirstSuccess<T>(run: object, signal: AbortSignal, read: () => Promise<T>): Promise<T> {
  const result = await pRetry(read, { retries: connectedRuns.has(run) ? 5 : 0, signal });
  connectedRuns.add(run);
  return result;
}
