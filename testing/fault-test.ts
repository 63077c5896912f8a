// The checks of `verifyStep`, in order: the preview, `up`, crashes of `up`, the undo, and crashes of the undo.
import { setTimeout as delay } from "node:timers/promises";
import { formatList } from "../lib/text.ts";
import { formatCrashPoint, listCrashPoints } from "./crash-points.ts";
import { formatFinding, type StepCheck, StepTestError } from "./errors.ts";
import { type Crash, type OperationResult, runOperation, type StepTarget } from "./operation.ts";
import { listUnpreviewedChanges, listUnreportedWrites } from "./preview-coverage.ts";
import { isLeaseRequest } from "./proxy.ts";
import { listDifferences } from "./state.ts";

export interface SystemUnderTest {
  reset(): Promise<void>;
  readState(): Promise<unknown>;
}

export interface FaultTestReport {
  /** The points at which the step was killed, such as `up: after PUT /records/shop`. */
  crashPoints: string[];
  /** The points of the first run that a later run did not reach, because its writes depend on timing. */
  unreachedCrashPoints: string[];
}

/** A violated check, in the words that follow the step's name. */
interface Failure {
  check: StepCheck;
  finding: string;
  hint: string;
}

type Phase = "up" | "destroy";

/** How long a state may take to become the expected state, as in an eventually consistent API. */
const SETTLE_TIMEOUT_MS = 2000;
const SETTLE_INTERVAL_MS = 100;

const FAILURES = {
  previewFailed: {
    check: "run",
    finding: "fails its preview",
    hint: "Correct the step, or the test's config and initial state.",
  },
  noWork: {
    check: "setup",
    finding: "has no work in the initial state, so the test would verify nothing",
    hint: "Start from a state that differs from the desired state.",
  },
  noEffect: {
    check: "setup",
    finding: "has applied changes, but the state that the test reads is unchanged",
    hint: "Make readState return the data that apply changes.",
  },
  incompleteReset: {
    check: "setup",
    finding: "cannot be tested, because reset does not restore the initial state",
    hint: "Make reset remove all that the step changes, and omit ids and timestamps from readState.",
  },
  writeInObserve: {
    check: "preview",
    finding: "writes in observe or plan: the system changed although no change was applied",
    hint: "Only read in observe. Return each write from plan, so that the preview lists it.",
  },
  unpreviewedChange: {
    check: "preview",
    finding: "makes a change that its preview did not list",
    hint: "Return all remaining changes from plan, with planInOrder if some must wait, and with the same values in each run.",
  },
  runFailed: { check: "run", finding: "fails without any fault", hint: "Correct the step, or the test's config." },
  notConverged: {
    check: "convergence",
    finding: "does not converge: its plan still has work after its changes",
    hint: "Make observe show the effect of each change, and make plan return nothing for the desired state. For a slow step, increase config.timeout.",
  },
  notIdempotent: {
    check: "idempotence",
    finding: "is not idempotent: after a successful run, the next run has work again",
    hint: "Plan from the observation alone. A new run has neither the attempts nor the variables of the previous run.",
  },
  notRestored: {
    check: "undo",
    finding: "has an undo that does not restore the initial state",
    hint: "Make undo revert each change. If the difference is intended, pass undoRestoresState: false.",
  },
} satisfies Record<string, Failure>;

const FAILURE_BY_CODE: Record<string, Failure | undefined> = {
  "plan/not-approved": FAILURES.unpreviewedChange,
  "plan/unplanned-change": FAILURES.unpreviewedChange,
  "run/timeout": FAILURES.notConverged,
  "run/change-reverted": FAILURES.notConverged,
};

export class FaultTest {
  readonly #target: StepTarget;
  readonly #system: SystemUnderTest;
  readonly #report: FaultTestReport = { crashPoints: [], unreachedCrashPoints: [] };

  constructor(target: StepTarget, system: SystemUnderTest) {
    this.#target = target;
    this.#system = system;
  }

  async run({
    hasUndo,
    undoRestoresState,
  }: Record<"hasUndo" | "undoRestoresState", boolean>): Promise<FaultTestReport> {
    await this.#system.reset();
    const initialState = await this.#system.readState();
    const resetSystem = async (): Promise<void> => {
      await this.#system.reset();
      await this.#assertState(initialState, FAILURES.incompleteReset);
    };

    const preview = await this.#verifyPreview(initialState);
    const up = await this.#runToCompletion("up");
    const unpreviewed = listUnpreviewedChanges(preview.plans, up.attempts);
    if (unpreviewed.length > 0) this.#fail(FAILURES.unpreviewedChange, [...unpreviewed, "Preview:", preview.output]);
    const desiredState = await this.#system.readState();
    await this.#verifyIdempotence("up", desiredState);
    if (up.applyPoints.length > 0 && listDifferences(initialState, desiredState).length === 0)
      this.#fail(FAILURES.noEffect, [up.output]);
    await this.#verifyCrashes("up", up, desiredState, resetSystem);
    if (!hasUndo) return this.#report;

    const undo = await this.#runToCompletion("destroy");
    if (undoRestoresState) await this.#assertState(initialState, FAILURES.notRestored);
    const undoneState = await this.#system.readState();
    await this.#verifyIdempotence("destroy", undoneState);
    await this.#verifyCrashes("destroy", undo, undoneState, async () => {
      await resetSystem();
      await this.#runToCompletion("up");
    });
    return this.#report;
  }

  async #verifyPreview(initialState: unknown): Promise<OperationResult> {
    const preview = await runOperation(this.#target, "preview");
    const differences = listDifferences(initialState, await this.#system.readState());
    const evidence = [...preview.writes.map(({ id }) => id), ...differences];
    if (evidence.length > 0) this.#fail(FAILURES.writeInObserve, evidence);
    if (preview.outcome !== "succeeded") this.#fail(FAILURES.previewFailed, [preview.output], preview);
    if (!preview.plans.some(({ hasWork }) => hasWork)) this.#fail(FAILURES.noWork, [preview.output]);
    return preview;
  }

  /** `failure` replaces the failure that the run's errors indicate. */
  async #runToCompletion(phase: Phase, failure?: Failure): Promise<OperationResult> {
    const result = await runOperation(this.#target, phase);
    if (result.outcome !== "succeeded") {
      const indicated = result.errors.map(({ code }) => FAILURE_BY_CODE[code]).find(Boolean) ?? FAILURES.runFailed;
      this.#fail(failure ?? forPhase(phase, indicated), [result.output], result);
    }
    // An `apply` may write to the cluster with its own client.
    const unreported = result.applyPoints.length > 0 ? [] : listUnreportedWrites(result.attempts, result.writes);
    if (unreported.length > 0) this.#fail(failure ?? forPhase(phase, FAILURES.writeInObserve), unreported);
    return result;
  }

  async #verifyIdempotence(phase: Phase, expectedState: unknown, failure?: Failure): Promise<void> {
    const notIdempotent = failure ?? forPhase(phase, FAILURES.notIdempotent);
    const { plans, attempts, output } = await this.#runToCompletion(phase, notIdempotent);
    const hasWork = phase === "up" ? plans.some((plan) => plan.hasWork) : plans.some(({ changes }) => changes.length);
    if (hasWork || attempts.length > 0) this.#fail(notIdempotent, [output]);
    await this.#assertState(expectedState, failure ?? forPhase(phase, FAILURES.writeInObserve));
  }

  /** Kills `phase` at each crash point of `baseline`. `prepare` recreates the state in which `baseline` has started. */
  async #verifyCrashes(
    phase: Phase,
    baseline: OperationResult,
    expectedState: unknown,
    prepare: () => Promise<void>,
  ): Promise<void> {
    // The Lease is not the step's own write.
    const writes = baseline.writes.filter((write) => !isLeaseRequest(write));
    const crashes = [
      ...listCrashPoints({ writes, reads: [] }).map((point): [string, Crash] => [formatCrashPoint(point), point]),
      ...baseline.applyPoints.map((name, index): [string, Crash] => [name, index]),
    ];
    for (const [name, crash] of crashes) {
      await prepare();
      const killed = await runOperation(this.#target, phase, crash);
      if (killed.outcome === "failed") this.#fail(forPhase(phase, FAILURES.runFailed), [killed.output], killed);
      const failure = forPhase(phase, {
        check: "crash-safety",
        finding: `is not crash-safe: after kill -9 ${name}, the next run does not reach the result of an uninterrupted run`,
        hint: "Make observe detect each partial result, and make plan return the remaining changes. Use planOverride for a temporary change.",
      });
      await this.#runToCompletion(phase, failure);
      await this.#verifyIdempotence(phase, expectedState, failure);
      this.#report[killed.outcome === "killed" ? "crashPoints" : "unreachedCrashPoints"].push(`${phase}: ${name}`);
    }
  }

  async #assertState(expectedState: unknown, failure: Failure): Promise<void> {
    const deadline = performance.now() + SETTLE_TIMEOUT_MS;
    for (;;) {
      const isLastAttempt = performance.now() > deadline;
      const differences = listDifferences(expectedState, await this.#system.readState());
      if (differences.length === 0) return;
      if (isLastAttempt) this.#fail(failure, [formatList(differences, 20, "\n")]);
      await delay(SETTLE_INTERVAL_MS);
    }
  }

  #fail({ check, finding, hint }: Failure, evidence: string[], result?: OperationResult): never {
    const message = formatFinding(`The step ${this.#target.source.name} ${finding}.`, evidence, hint);
    throw new StepTestError(check, message, result?.errors);
  }
}

function forPhase(phase: Phase, failure: Failure): Failure {
  return phase === "up" ? failure : { ...failure, check: "undo", finding: `has an undo that ${failure.finding}` };
}
