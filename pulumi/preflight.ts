// Delays the registration of every step until all steps are planned, so that every error comes before the first write.
import { createWarning, type Diagnostic, getDiagnostics, RunbookError, toWarning } from "../lib/diagnostics.ts";
import { formatList } from "../lib/text.ts";
import { getAllowedChanges } from "../reconciler/approval.ts";
import { RunRecorder } from "../reconciler/history/recorder.ts";
import { getBlockingErrors, hasDueWrites } from "../reconciler/plan.ts";
import type { DeclaredStep } from "../reconciler/planner.ts";
import {
  type ClusterTarget,
  type NamedPlan,
  type PreflightResult,
  runDestroyPreflight,
  runPreflight,
  STANDALONE,
} from "../reconciler/preflight.ts";
import { openSession, type Session } from "../reconciler/session.ts";
import { type RerunAfterUndo, selectUndoPlans } from "../reconciler/undo.ts";
import { checkApprovedPlan, getApprovals } from "./approved-plan.ts";
import { compareWithState, type DeclaredEntry } from "./destroy-checks.ts";
import type { EntryTracker } from "./entry-tracker.ts";
import { logMessage, logPlans, logUnchecked, logWarnings } from "./program-log.ts";
import type { RunProgress, SavedPlan, StepInstructions, WriteAheadStatus } from "./protocol.ts";
import type { RunContext } from "./run-context.ts";
import { createRunId } from "./run-history.ts";
import * as pulumi from "./sdk.ts";
import type { StackState } from "./stack-state.ts";
import { getWriteAheadStatus } from "./write-ahead.ts";

interface Registration {
  target?: ClusterTarget;
  entry?: DeclaredEntry;
  /** Throws a RunbookError if the config is invalid. */
  listSteps?: () => Promise<DeclaredStep[]>;
}

type InstructionsByStep = Map<string, StepInstructions>;

export class Preflight {
  readonly #context: RunContext;
  readonly #state: StackState;
  readonly #entries: EntryTracker;
  #batch: { registrations: Registration[]; result: Promise<InstructionsByStep> } | undefined;
  #lastResult: Promise<unknown> | undefined;
  /** After a failed preflight, an entry with invalid config is indistinguishable from a dropped entry. */
  #hasFailed = false;
  /** Records the restores of abandoned overrides. The provider continues the record. */
  readonly #recorder = new RunRecorder({
    id: createRunId(),
    operation: "up",
    stack: `${pulumi.getProject()}/${pulumi.getStack()}`,
  });
  #workStepCount = 0;

  constructor(context: RunContext, state: StackState, entries: EntryTracker) {
    this.#context = context;
    this.#state = state;
    this.#entries = entries;
    if (!context.request.isDestroyPreview) this.#runAtProgramEnd(() => this.#checkUndeclaredClusters());
  }

  /**
   * Resolves when all registrations of the current tick have passed their checks. An entry whose arguments depend on
   * another resource registers later, and is checked in a later batch.
   */
  register(registration: Registration): Promise<InstructionsByStep> {
    if (!this.#batch) {
      const registrations: Registration[] = [];
      const previousResult = this.#lastResult;
      const result = new Promise(setImmediate).then(async () => {
        this.#batch = undefined;
        const instructions = await this.#checkBatch(registrations);
        // No step may start after an earlier batch has failed.
        await previousResult;
        return instructions;
      });
      this.#lastResult = result;
      this.#batch = { registrations, result };
      pulumi.keepProgramAlive(result);
    }
    this.#batch.registrations.push(registration);
    return this.#batch.result;
  }

  async #checkBatch(registrations: Registration[]): Promise<InstructionsByStep> {
    const { isDestroyPreview, approvedPlan } = this.#context.request;
    const errors: Diagnostic[] = [];
    const stepsByTarget = new Map<ClusterTarget, DeclaredStep[]>();
    for (const { target, listSteps } of registrations) {
      const steps = await listSteps?.().catch((error: unknown) => {
        // An invalid section does not prevent a destroy.
        if (!isDestroyPreview) errors.push(...getDiagnostics(error));
      });
      if (target) stepsByTarget.getOrInsert(target, []).push(...(steps ?? []));
    }
    if (errors.length === 0)
      errors.push(...(await this.#entries.checkDeletions([...stepsByTarget.values()].flat()).catch(getDiagnostics)));
    // The stack may have dropped its last standalone entry.
    if (!isDestroyPreview) stepsByTarget.getOrInsert(STANDALONE, []);

    const results = await Promise.all(
      [...stepsByTarget].map(([target, steps]) => this.#checkTarget(target, steps, errors.length > 0)),
    );
    errors.push(...results.flatMap((result) => result.errors));
    if (isDestroyPreview && errors.length === 0) errors.push(...(await this.#checkDestroy(registrations, results)));
    const hasOverrides = results.some((result) => result.hasOverrides);
    const writeAheadStatus = errors.length === 0 ? await this.#checkWriteAhead(stepsByTarget, results) : undefined;
    const workSteps = results.flatMap(({ plans }) => plans).filter(({ step, hasWork }) => step && hasWork);
    if (!writeAheadStatus || writeAheadStatus === "stored") this.#workStepCount += workSteps.length;
    const run = await this.#storeHistory(errors);
    if (errors.length > 0) await this.#reportFailure(errors, hasOverrides);
    if (writeAheadStatus === "checkpointsRequired")
      throw pulumi.createRunError("This update needs a checkpoint for each resource, so runbook starts it again.");

    const isRecordOnly = writeAheadStatus === "recordOnly" || undefined;
    const secretValues = this.#context.redactor.listSecrets();
    return new Map(
      results.flatMap(({ plans, undoPlans }) =>
        plans.map((plan) => [
          plan.name,
          { ...toInstructions(plan, undoPlans?.reruns.get(plan.name), approvedPlan), secretValues, run, isRecordOnly },
        ]),
      ),
    );
  }

  /** Undefined unless the checkpoints are deferred. `results` has the order of `stepsByTarget`. */
  async #checkWriteAhead(
    stepsByTarget: Map<ClusterTarget, DeclaredStep[]>,
    results: PreflightResult[],
  ): Promise<WriteAheadStatus | undefined> {
    if (!this.#context.request.defersCheckpoints) return undefined;
    const sessions = await Promise.all(stepsByTarget.keys().map((target) => target.getSession()));
    const plans = results.flatMap(({ plans }, index) =>
      plans.map((plan) => ({ ...plan, clusterId: sessions[index]?.clusterId })),
    );
    const code = getWriteAheadStatus(plans, await this.#state.resources);
    await logMessage(this.#context, { type: "writeAhead", code });
    return code;
  }

  async #storeHistory(errors: Diagnostic[]): Promise<RunProgress> {
    const recorder = this.#recorder;
    if (errors.length > 0) await recorder.finish(new RunbookError(...errors));
    else await (this.#workStepCount === 0 ? recorder.finish() : recorder.flush());
    return { id: recorder.run.id, workStepCount: this.#workStepCount, recordedClusterIds: recorder.recordedClusterIds };
  }

  /** A preview that finds abandoned overrides only warns: its failure would prevent the `up` that restores them. */
  async #reportFailure(errors: Diagnostic[], hasOverrides = false): Promise<void> {
    if (!hasOverrides) throw pulumi.createRunError(`Preflight failed:\n${this.#context.serializeDiagnostics(errors)}`);
    this.#hasFailed = true;
    const message = "up will restore the temporary overrides, and then fail for the reasons that follow.";
    await logWarnings(this.#context, [createWarning("plan/errors-deferred", message), ...errors.map(toWarning)]);
  }

  async #checkTarget(target: ClusterTarget, steps: DeclaredStep[], hasErrors: boolean): Promise<PreflightResult> {
    const { isDestroyPreview } = this.#context.request;
    try {
      const session = await target.getSession();
      const dropped = hasErrors || isDestroyPreview ? [] : await this.#entries.takeDroppedEntries(session, steps);
      const result = await (isDestroyPreview
        ? runDestroyPreflight(target, steps)
        : runPreflight(target, steps, {
            isPreview: pulumi.isDryRun(),
            hasErrors,
            dropped,
            recordAction: this.#recorder.createActionRecorder(session, {
              name: target.name,
              isSecret: false,
              redact: (text) => this.#context.redactor.redact(text),
            }),
            onProgress: (step, event) => void logMessage(this.#context, { type: "progress", step, event }),
          }));

      // A hand-written program may still declare a stored entry, until the program ends.
      const { certain = [], uncertain } = Object.groupBy(dropped, ({ move }) =>
        this.#entries.isProgramComplete || move ? "certain" : "uncertain",
      );
      if (uncertain)
        this.#runAtProgramEnd(() => {
          const undeclared = uncertain.filter(({ name }) => !this.#entries.declaredEntries.has(name));
          return this.#publishPlans(session, [], selectUndoPlans(result.undoPlans, undeclared));
        });
      const errors = await this.#publishPlans(session, result.plans, selectUndoPlans(result.undoPlans, certain));
      if (session && pulumi.isDryRun() && session.client.deniedDryRuns.size > 0) {
        const writes = formatList([...session.client.deniedDryRuns]);
        const message = `Server-side dry runs need write access, so the cluster may still deny: ${writes}.`;
        await logUnchecked(this.#context, message);
      }
      return { ...result, errors: [...result.errors, ...errors] };
    } catch (error) {
      return { errors: getDiagnostics(error), plans: [] };
    }
  }

  /** Logs the plans. Returns the errors of `undos`, and an error for each change that the approved plan does not cover. */
  async #publishPlans(session: Session | undefined, plans: NamedPlan[], undos: NamedPlan[]): Promise<Diagnostic[]> {
    const { approvedPlan } = this.#context.request;
    await logPlans(this.#context, [...plans, ...undos], session);
    const unapproved = await Promise.all([
      ...plans.map((plan) => checkApprovedPlan(approvedPlan, plan, session)),
      ...undos.map((undo) => checkApprovedPlan(getPlanForUndos(approvedPlan), undo, session)),
    ]);
    return [...undos.flatMap(({ plan }) => getBlockingErrors(plan)), ...unapproved.flat()];
  }

  async #checkDestroy(registrations: Registration[], results: PreflightResult[]): Promise<Diagnostic[]> {
    const plans = results.flatMap((result) => result.plans);
    const entries = registrations.flatMap(({ entry }) => entry ?? []);
    const diagnostics = (await Promise.all(entries.map((entry) => compareWithState(entry, plans, this.#state)))).flat();
    const { error: errors = [], warning: warnings = [] } = Object.groupBy(diagnostics, ({ severity }) => severity);
    await logWarnings(this.#context, warnings);
    return errors;
  }

  /** Plans the dropped entries of each cluster that the program no longer declares, with their stored connection. */
  async #checkUndeclaredClusters(): Promise<Diagnostic[]> {
    this.#entries.isProgramComplete = true;
    const errors: Diagnostic[] = [];
    for (const [clusterId, connection] of await this.#entries.listUnplannedClusters()) {
      let session: Promise<Session> | undefined;
      const target: ClusterTarget = {
        name: "cluster",
        getSession: () => (session ??= openSession(connection)),
        getExpectedClusterId: () => Promise.resolve(clusterId),
      };
      errors.push(...(await this.#checkTarget(clusterId === undefined ? STANDALONE : target, [], false)).errors);
    }
    return errors;
  }

  #runAtProgramEnd(check: () => Promise<Diagnostic[]>): void {
    pulumi.onProgramEnd(async () => {
      // The SDK reports the unhandled rejection, and exits with an error.
      const errors = this.#hasFailed ? [] : await check();
      if (errors.length > 0) await this.#reportFailure(errors);
    });
  }
}

/** A saved plan of format 1 has no steps for undos. It approves a dropped entry as an operation of the engine. */
function getPlanForUndos(approvedPlan: SavedPlan | undefined): SavedPlan | undefined {
  return approvedPlan?.format === 1 ? undefined : approvedPlan;
}

function toInstructions(namedPlan: NamedPlan, rerun?: RerunAfterUndo, approvedPlan?: SavedPlan): StepInstructions {
  const { plan, hasWork, args } = namedPlan;
  const allowedChanges = [getAllowedChanges(plan), ...getApprovals(approvedPlan, namedPlan)];
  const rerunStep = rerun?.plannedStep;
  const rerunChanges = rerunStep && [
    getAllowedChanges(rerunStep.plan),
    ...getApprovals(getPlanForUndos(approvedPlan), rerunStep),
  ];
  return {
    hasWork,
    resolvedArgs: args,
    outputs: plan.outputs,
    expectsWrites: hasDueWrites(plan),
    allowedChanges,
    rerun: rerun && { undoNames: rerun.undoNames, allowedChanges: rerunChanges ?? allowedChanges },
  };
}
