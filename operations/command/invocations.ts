// Runs commands one at a time. Each start is recorded first, so that a later run detects an unknown outcome.
import type { ExecResult } from "../../kubernetes/exec.ts";
import { createError, type Diagnostic, type DiagnosticCode } from "../../lib/diagnostics.ts";
import type { Action } from "../../reconciler/change.ts";
import { resolveInterruption, type TaskContext, type TaskPlan } from "../task.ts";
import { formatOutput, OutputTail } from "./output.ts";
import type { CommandSpec } from "./schema.ts";

export interface Invocation {
  /** Identifies the invocation in `InvocationState`. */
  key: string;
  /** The subject of error messages, such as `The command of step 2 of procedures.reboot`. */
  description: string;
  /** A function, so that no serialized action contains the command or its environment. */
  start: (onOutput: (chunk: Buffer) => void, signal: AbortSignal) => Promise<ProcessResult>;
}

/** With `hasNotStarted`, the outcome is a failure although `exitCode` is undefined. */
export type ProcessResult = ExecResult & { hasNotStarted?: boolean };

export interface InvocationState {
  /** The keys of the invocations that have succeeded. */
  succeeded: string[];
  /** The invocation that may have started, and has no recorded outcome. */
  started?: Pick<Invocation, "key" | "description"> & { runId: string };
}

type Outcome = ProcessResult & Pick<Invocation, "key" | "description"> & { output: string };
type Settings = Pick<CommandSpec, "env" | "idempotent" | "showOutput">;

export function isStartState({ started, succeeded }: InvocationState): boolean {
  return started !== undefined && succeeded.length === 0;
}

export async function applyInvocation({ start, key, description }: Invocation, signal: AbortSignal): Promise<Outcome> {
  const tail = new OutputTail();
  const result = await start((chunk) => tail.append(chunk), signal);
  return { ...result, key, description, output: tail.getText() };
}

/** Plans each of `actions` that has not succeeded. Only the first can be due. `code` is the code of a failure. */
export function planInvocations(
  actions: Action<Invocation>[],
  settings: Settings,
  code: DiagnosticCode,
  context: TaskContext<InvocationState>,
): TaskPlan<InvocationState, Invocation> & { state: InvocationState } {
  const { state: { started, succeeded: recorded } = { succeeded: [] }, history } = context;
  const outcomes = history.attempts.flatMap(({ result }) => (result as Outcome | undefined) ?? []);
  const succeeded = new Set([...recorded, ...outcomes.filter(({ exitCode }) => exitCode === 0).map(({ key }) => key)]);
  const failure = outcomes.find(({ exitCode }) => exitCode !== 0);
  const isUnknown = failure
    ? failure.exitCode === undefined && !failure.hasNotStarted
    : started?.runId !== history.runId;

  if (started && isUnknown && !settings.idempotent) {
    const resolution = resolveInterruption(context, `${started.runId} ${started.key}`, started.description);
    if (typeof resolution !== "string") {
      const message = failure?.error ? `${resolution.message} Cause: ${failure.error}.` : resolution.message;
      return { state: { succeeded: [...succeeded], started }, diagnostics: [{ ...resolution, message }] };
    }
    if (resolution === "done") succeeded.add(started.key);
  }
  const state = { succeeded: [...succeeded] };
  if (failure) return { state, diagnostics: [buildFailureError(failure, settings, code, context)] };

  const remaining = actions.filter(({ change }) => !succeeded.has(change.key));
  const [next] = remaining;
  // An outcome is stored before the next start, so that a run that stops in between leaves no unknown outcome.
  const due = next?.isDue && !context.isStopping && succeeded.size === recorded.length ? next : undefined;
  return {
    state: due
      ? { ...state, started: { key: due.change.key, description: due.change.description, runId: history.runId } }
      : state,
    actions: remaining.map((action) => ({ ...action, isDue: action === due })),
  };
}

function buildFailureError(
  { description, exitCode, error, output }: Outcome,
  { env, showOutput }: Settings,
  code: DiagnosticCode,
  { entry, isSecret }: TaskContext,
): Diagnostic {
  const secrets = isSecret ? Object.values(env).map(String) : [];
  const cause =
    exitCode === undefined
      ? `failed: ${error}.`
      : `exited with status ${exitCode}.${formatOutput(output, showOutput ?? !isSecret, secrets)}`;
  return createError(code, `${description} ${cause}`, "Fix the cause. The next up runs the command again.", entry);
}
