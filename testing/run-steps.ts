// Runs steps as the program and the provider do, but without the engine.
import { getDiagnostics, RunbookError } from "../lib/diagnostics.ts";
import { getAllowedChanges, toApproval, toApprovedChanges } from "../reconciler/approval.ts";
import { type Action, getWriteRequest } from "../reconciler/change.ts";
import { formatPlans, formatProgressEvent } from "../reconciler/format.ts";
import type { ActionRecorder } from "../reconciler/history/recorder.ts";
import { hasDueWrites, listChanges } from "../reconciler/plan.ts";
import type { DeclaredStep } from "../reconciler/planner.ts";
import { type NamedPlan, runDestroyPreflight, runPreflight, STANDALONE } from "../reconciler/preflight.ts";
import type { ProgressEvent } from "../reconciler/progress.ts";
import { reconcile } from "../reconciler/reconciler.ts";
import type { Session } from "../reconciler/session.ts";
import type { StepArgs } from "../reconciler/step.ts";
import type { RunMessage } from "./run-messages.ts";

interface RunOptions {
  /** Undefined for standalone steps. */
  session?: Session;
  expectedClusterId?: string;
  isPreview: boolean;
  isDestroy: boolean;
  /** By default the initial plan binds every action and value, as after a confirmation. */
  skipApproval?: boolean;
  signal?: AbortSignal;
  createActionRecorder?: (name: string) => ActionRecorder | undefined;
  sendMessage: (message: RunMessage) => void;
}

export async function runSteps(steps: DeclaredStep[], options: RunOptions): Promise<void> {
  const { session, isPreview, createActionRecorder, sendMessage } = options;
  const reportProgress = (step: string, event: ProgressEvent): void =>
    sendMessage({ line: formatProgressEvent(event), event: { ...event, step } });
  const reportAttempt = (step: string | undefined, action: Action<unknown>): void => {
    const request = getWriteRequest(action);
    const write = request && { ...request, body: undefined };
    const planned = { ...action, change: undefined };
    sendMessage({ attempt: { ...planned, step, write } });
  };
  const clusterTarget = {
    name: "cluster",
    getSession: () => Promise.resolve(session),
    getExpectedClusterId: () => Promise.resolve(options.expectedClusterId),
  };
  const preflight = options.isDestroy ? runDestroyPreflight : runPreflight;
  const { errors, plans } = await preflight(session ? clusterTarget : STANDALONE, steps, {
    isPreview,
    hasErrors: false,
    onProgress: reportProgress,
    onAttempt: (action) => reportAttempt(undefined, action),
    recordAction: createActionRecorder?.("cluster"),
  });
  sendMessage({ line: formatPlans(plans) });
  for (const planned of plans) sendMessage(toPlanMessage(planned));
  if (errors.length > 0) throw new RunbookError(...errors);
  if (isPreview) return;

  // The preflight of a destroy only lists abandoned overrides. As in the provider, an undo without work restores them.
  const needsRestore = options.isDestroy && plans.some(({ step, plan }) => !step && plan.actions.length > 0);
  const runs = new Map<string, Promise<void>>();
  const runStep = async ({ name, step, args, plan, hasWork, after = [] }: NamedPlan): Promise<void> => {
    if (!step) return;
    await Promise.all(after.flatMap((predecessor) => runs.get(predecessor) ?? []));
    const approvals = options.skipApproval ? [] : [toApproval(toApprovedChanges(plan))];
    const outputs = !(hasWork || needsRestore)
      ? plan.outputs
      : // The program passes the arguments to the provider as JSON.
        await reconcile(step, JSON.parse(JSON.stringify(args)) as StepArgs, {
          session,
          name,
          allowedChanges: [getAllowedChanges(plan), ...approvals],
          expectsWrites: hasDueWrites(plan),
          signal: options.signal,
          onProgress: (event) => reportProgress(name, event),
          onAttempt: (action) => reportAttempt(name, action),
          recordAction: createActionRecorder?.(name),
        });
    sendMessage({ finished: { step: name, outputs } });
  };
  for (const planned of plans) runs.set(planned.name, runStep(planned));
  // As under the engine, a failed step does not cancel concurrent steps.
  const results = await Promise.allSettled(runs.values());
  const failures = results.flatMap((result): unknown[] => (result.status === "rejected" ? [result.reason] : []));
  if (failures.length > 0) throw new RunbookError(...[...new Set(failures)].flatMap(getDiagnostics));
}

/** Rethrows an error that is not a RunbookError. */
export function toFailureMessage(error: unknown): RunMessage {
  const errors = getDiagnostics(error).filter(({ severity }) => severity === "error");
  return { line: (error as Error).message, errors };
}

function toPlanMessage({ name: step, plan, hasWork }: NamedPlan): RunMessage {
  const { diagnostics, outputs } = plan;
  const changes = listChanges(plan).map(({ verb, object, reason }) => ({ verb, object, reason }));
  return { plan: { step, hasWork, diagnostics, allowedChanges: getAllowedChanges(plan), changes, outputs } };
}
