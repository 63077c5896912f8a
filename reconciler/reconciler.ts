// The loop that runs every step: observe, plan, apply the due actions, wait for a change.
import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import pLimit, { type LimitFunction } from "p-limit";
import { type ApiError, computeBackoffMs, isTransientApiError } from "../kubernetes/api-error.ts";
import { type Client, MAX_CONCURRENT_REQUESTS } from "../kubernetes/client.ts";
import { ObjectCache } from "../kubernetes/object-cache.ts";
import type { KubeObject, WriteRequest } from "../kubernetes/objects.ts";
import { createError, type Diagnostic, getDiagnostics, getErrorMessage, RunbookError } from "../lib/diagnostics.ts";
import { formatDuration, toMilliseconds } from "../lib/duration.ts";
import { memoizeByIdentity } from "../lib/memoize.ts";
import type { AllowedChanges } from "./approval.ts";
import { AttemptLog } from "./attempts.ts";
import { type Action, isWrite, VERBS } from "./change.ts";
import { createFailureSummary, formatProgressEvent } from "./format.ts";
import { yieldToProcedures } from "./held-objects.ts";
import type { ActionRecorder } from "./history/recorder.ts";
import { getLeaseNamespaces, type RunLease } from "./lease.ts";
import { getActiveOverrides, listOverriddenObjects, planErasedRecords, planOverrides } from "./overrides.ts";
import {
  getBlockingErrors,
  getErrors,
  getNotes,
  hasDueWrites,
  hasWork,
  mergePlans,
  type Plan,
  type Wait,
} from "./plan.ts";
import type { ProgressEvent, ProgressListener } from "./progress.ts";
import { RateLimiter } from "./rate-limiter.ts";
import { getStepClient, type Session } from "./session.ts";
import type { AnyStep, StepArgs } from "./step.ts";
import { StabilityTimer, WaitTracker } from "./wait-tracker.ts";

export interface ReconcileOptions {
  /** Undefined for a standalone step. */
  session?: Session;
  /** The step's name in messages and in the records of its overrides. */
  name: string;
  /** The initial plan, and the approved plan if there is one. An action runs only if each of them allows it. */
  allowedChanges: AllowedChanges[];
  onProgress: ProgressListener;
  /** Called before each action is applied. */
  onAttempt?: (action: Action<unknown>) => void;
  /** Adds each action to the run history. */
  recordAction?: ActionRecorder;
  /** Stops the step, with the signal's reason as the error. */
  signal?: AbortSignal;
  /** Set if the step's writes change nothing that another run could depend on. */
  needsNoLease?: boolean;
  /** Set if the initial plan has due writes. Acquiring the Lease first then saves one observation. */
  expectsWrites?: boolean;
}

/** Restarts after each applied action, because a procedure can have hundreds of overrides. */
const RESTORE_TIMEOUT_MS = 15_000;
/** A Lease that is not released delays a run on another machine by 30 s. */
const LEASE_RELEASE_TIMEOUT_MS = 3000;
/** The awaited state can change many times per second, which is too fast to read. */
const WAITING_EVENT_INTERVAL_MS = 700;
/** A patch writes the Secret with its previous values, and then its target. */
const MAX_UNWATCHED_WRITE_ROUNDS = 2;
const API_SERVER = "the API server";
/** The limit for all steps of a run. Each concurrent write needs its own connection. */
const MAX_CONCURRENT_RUN_WRITES = 2 * MAX_CONCURRENT_REQUESTS;

const getWriteLimiter = memoizeByIdentity<Client, LimitFunction>(() => pLimit(MAX_CONCURRENT_RUN_WRITES));

/** Plans no overrides, so reconciling this step restores the existing ones. */
export const NOOP_STEP: AnyStep = { observe: () => Promise.resolve(), plan: () => mergePlans() };

/** Runs `step` until its plan is complete, and returns its outputs. Overrides are restored on failure too. */
export function reconcile(step: AnyStep, args: StepArgs, options: ReconcileOptions): Promise<Plan["outputs"]> {
  return new Reconciler(args, options, getStepClient(options.session, step, args)).run(step);
}

class Reconciler {
  readonly #args: StepArgs;
  readonly #options: ReconcileOptions;
  readonly #client: Client;
  readonly #attemptLog: AttemptLog;
  readonly #rateLimiter = new RateLimiter();
  readonly #waitTracker = new WaitTracker();
  readonly #stabilityTimer = new StabilityTimer();
  /** The Lease to acquire before a write, if the step needs one. */
  readonly #lease: RunLease | undefined;
  #acquiredLease: RunLease | undefined;
  #writeRoundCount = 0;
  #isRestoring = false;
  /** The last observation found no overridden object. */
  #hasNoOverrides = false;
  /** The next observation only confirms the last writes, which can neither apply nor restore an override. */
  #isConfirming = false;
  #restoreTimer: NodeJS.Timeout | undefined;
  readonly #backgroundErrors: unknown[] = [];
  #lastPlan: Plan<unknown> = mergePlans();
  #pendingWaits: Wait[] = [];
  #reportedWaitsText = "";
  #waitingEventTimer: NodeJS.Timeout | undefined;

  constructor(args: StepArgs, options: ReconcileOptions, client: Client) {
    this.#args = args;
    this.#options = options;
    this.#client = client;
    this.#lease = options.needsNoLease ? undefined : options.session?.lease;
    this.#attemptLog = new AttemptLog(options.session?.lease.runId ?? "", client.now(), options.allowedChanges);
  }

  async run(step: AnyStep): Promise<Plan["outputs"]> {
    const { session, name } = this.#options;
    const { timeout } = this.#args;
    const deadline = new AbortController();
    const hint = "Fix the objects that the step waits for, or increase its timeout, then run again.";
    const timeoutError = createError("run/timeout", `${name} timed out after ${timeout}.`, hint, name);
    const timer = setTimeout(() => deadline.abort(new RunbookError(timeoutError)), toMilliseconds(timeout));
    const signals = [deadline.signal, session?.lease.lostSignal, this.#options.signal];
    const signal = AbortSignal.any(signals.filter((candidate) => candidate !== undefined));
    setMaxListeners(0, signal);
    if (this.#options.expectsWrites) this.#options.recordAction?.prefetch?.();
    try {
      await this.#runUntilComplete(step, signal).finally(() => this.#reportSummary());
      return this.#lastPlan.outputs;
    } catch (error) {
      const plan = this.#lastPlan;
      const cause: unknown = signal.aborted ? signal.reason : error;
      // An aborted command has an unknown outcome, so the failure of another partition lets the command end.
      await Promise.all(this.#attemptLog.busyPartitions.values());
      const restoreErrors = await this.#restoreOverrides({
        overrideKinds: step.overrideKinds,
        ...(step.cleanup ?? NOOP_STEP),
      });
      const nonBlockingErrors = getErrors(plan).filter(({ isNonBlocking }) => isNonBlocking);
      const errors = new Set([...getDiagnostics(cause), ...nonBlockingErrors, ...restoreErrors]);
      throw new RunbookError(
        ...errors,
        createFailureSummary(name, plan, this.#attemptLog.appliedChanges, this.#lastPlan),
      );
    } finally {
      clearTimeout(timer);
      clearTimeout(this.#waitingEventTimer);
      await this.#acquiredLease?.release(AbortSignal.timeout(LEASE_RELEASE_TIMEOUT_MS));
    }
  }

  async #restoreOverrides(cleanup: AnyStep): Promise<Diagnostic[]> {
    if (!this.#acquiredLease) return [];
    this.#isRestoring = true;
    this.#isConfirming = false;
    this.#backgroundErrors.length = 0;
    const deadline = new AbortController();
    const timeoutError = new Error(`no restore has succeeded for ${formatDuration(RESTORE_TIMEOUT_MS)}.`);
    this.#restoreTimer = setTimeout(() => deadline.abort(timeoutError), RESTORE_TIMEOUT_MS);
    const signal = AbortSignal.any([deadline.signal, this.#acquiredLease.lostSignal]);
    try {
      await this.#runUntilComplete(cleanup, signal);
      return [];
    } catch (error) {
      const cause: unknown = signal.aborted ? signal.reason : error;
      const message = `A temporary override may still be active: ${getErrorMessage(cause).split("\n")[0]}`;
      return [createError("override/not-restored", message, "Run up again, which restores the overrides.")];
    } finally {
      clearTimeout(this.#restoreTimer);
    }
  }

  async #runUntilComplete(step: AnyStep, signal: AbortSignal): Promise<void> {
    const cache = new ObjectCache(this.#client, signal);
    try {
      for (let failureCount = 0; ;) {
        signal.throwIfAborted();
        try {
          if (await this.#runIteration(step, cache, signal)) return;
          failureCount = 0;
          cache.releaseUnusedInformers();
        } catch (error) {
          if (!isTransientApiError(error)) throw error;
          const otherWaits = this.#lastPlan.waits.filter(({ object }) => object !== API_SERVER);
          this.#reportWaits([...toOutageWaits(error), ...otherWaits]);
          this.#stabilityTimer.update(undefined);
          cache.reset();
          await delay(computeBackoffMs(failureCount++, error), undefined, { signal });
        }
      }
    } finally {
      cache.reset();
    }
  }

  /** Observes, plans, and then either applies actions or waits. Returns whether the step is complete. */
  async #runIteration(step: AnyStep, cache: ObjectCache, signal: AbortSignal): Promise<boolean> {
    if (this.#options.expectsWrites) await this.#acquireLease(signal);
    const [plan, dueActions] = await this.#observeAndPlan(step, cache);
    const { timeoutErrors, refreshRequests, nextEventMs } = this.#waitTracker.update(plan.waits);
    const waits = [...dueActions.flatMap((action) => this.#attemptLog.getRetryWaits(action)), ...plan.waits];
    this.#lastPlan = { ...plan, waits };

    const hasOtherWork = hasWork({ ...plan, diagnostics: getBlockingErrors(plan) });
    const errors = [...(hasOtherWork ? getBlockingErrors(plan) : getErrors(plan)), ...timeoutErrors];
    if (errors.length > 0 || !hasOtherWork) {
      // A watch can lag, so fresh lists must confirm both success and failure.
      if (!cache.isFresh) cache.reset();
      else if (errors.length > 0) throw new RunbookError(...errors);
      else return true;
      return false;
    }

    if (hasDueWrites({ actions: dueActions }) && (await this.#lockNamespaces(plan, signal))) {
      // Another run may have written between the observation and the lock.
      cache.reset();
      return false;
    }

    const readyActions = dueActions.filter((action) => this.#attemptLog.getRetryDelayMs(action) === 0);
    this.#attemptLog.assertAllowed(readyActions);
    if (readyActions.length + refreshRequests.length > 0) {
      const isLastIteration =
        cache.isFresh && readyActions.length === plan.actions.length && plan.overrides.length + plan.waits.length === 0;
      // A refresh request changes no desired state, so it needs neither the Lease nor an approval.
      await this.#applyActions(step, [...readyActions, ...refreshRequests], cache, isLastIteration, signal);
      this.#isConfirming = isLastIteration && this.#hasNoOverrides && step.isPredictable === true;
    } else {
      this.#reportWaits(waits);
      const retryDelays = dueActions.map((action) => this.#attemptLog.getRetryDelayMs(action));
      await cache.waitForChange(retryDelays.reduce((first, second) => Math.min(first, second), nextEventMs));
    }
    await this.#rateLimiter.waitForBudget(signal);
    return false;
  }

  /** Returns the step's plan, merged with the next write for its overrides and with the reconciler's own waits. */
  async #observeAndPlan(step: AnyStep, cache: ObjectCache): Promise<[Plan<unknown>, dueActions: Action<unknown>[]]> {
    const lease = this.#lease;
    const [observation, allOverridden] = await this.#observe(step, cache);
    if (this.#backgroundErrors.length > 0) throw this.#backgroundErrors.shift();
    // An override in a namespace that another run has locked must not keep this run from restoring its own overrides.
    const overridden = allOverridden.filter(
      ({ metadata }) => !this.#isRestoring || lease?.isLocked(metadata.namespace),
    );
    const planningStart = performance.now();
    // Without the records, a planner would treat overridden values as the original values.
    const repairPlan = planErasedRecords(overridden, this.#attemptLog);
    const needsRepair = hasWork(repairPlan);
    const stepPlan = needsRepair
      ? mergePlans()
      : yieldToProcedures(
          this.#options.name,
          step,
          deferStaleErrors(step.plan(this.#args, observation, this.#attemptLog)),
          overridden,
        );
    const owner = { run: this.#attemptLog.runId, step: this.#options.name };
    const overridePlan = needsRepair
      ? repairPlan
      : planOverrides(stepPlan.overrides, getActiveOverrides(overridden), owner);
    const isComplete = !needsRepair && !hasWork(stepPlan) && !cache.listError;
    const stabilityWaits = this.#stabilityTimer.update(
      isComplete ? step.getStability?.(this.#args, observation) : undefined,
    );
    this.#rateLimiter.recordUsage(performance.now() - planningStart);
    const plan = mergePlans(stepPlan, overridePlan, { waits: [...toOutageWaits(cache.listError), ...stabilityWaits] });
    return [plan, [...overridePlan.actions, ...stepPlan.actions.filter(({ isDue }) => isDue)]];
  }

  /** The confirmation of a predictable step lists the overridden objects only if the step has work left. */
  async #observe(step: AnyStep, cache: ObjectCache): Promise<[observation: unknown, overridden: KubeObject[]]> {
    const isConfirming = this.#isConfirming;
    this.#isConfirming = false;
    const observation = step.observe(this.#args, cache, this.#attemptLog);
    const isConfirmed = isConfirming && !hasWork(step.plan(this.#args, await observation, this.#attemptLog));
    const needsOverrides = this.#lease && !step.isReadOnly && !isConfirmed;
    const result = await Promise.all([
      observation,
      needsOverrides ? listOverriddenObjects(cache, step.overrideKinds) : [],
    ]);
    this.#hasNoOverrides = result[1].length === 0;
    return result;
  }

  /** Returns whether this call acquired the Lease. */
  async #acquireLease(signal: AbortSignal): Promise<boolean> {
    if (!this.#lease || this.#acquiredLease) return false;
    await this.#lease.acquire(signal, this.#options.onProgress);
    this.#acquiredLease = this.#lease;
    return true;
  }

  /** Returns whether this call acquired any Lease. */
  async #lockNamespaces(plan: Plan<unknown>, signal: AbortSignal): Promise<boolean> {
    const isNewlyAcquired = await this.#acquireLease(signal);
    const hasMoreLeases = await this.#lease?.lockNamespaces(getLeaseNamespaces(plan), signal, this.#options.onProgress);
    return hasMoreLeases || isNewlyAcquired;
  }

  /** In the last round, fresh lists confirm the writes anyway, so the writes bypass the cache's watch and read-back. */
  async #applyActions(
    step: AnyStep,
    actions: Action<unknown>[],
    cache: ObjectCache,
    isLastIteration: boolean,
    signal: AbortSignal,
  ): Promise<void> {
    const startsWatches = this.#needsWatches(step);
    this.#writeRoundCount++;
    const write = (request: WriteRequest): Promise<unknown> =>
      isLastIteration ? this.#client.write(request, { signal }) : cache.writeWithResponse(request, startsWatches);
    const applyAction = async (action: Action<unknown>): Promise<void> => {
      const { change, verb, object, reason } = action;
      signal.throwIfAborted();
      this.#acquiredLease?.assertValid();
      this.#options.onAttempt?.(action);
      const applyChange = async (): Promise<unknown> => {
        // The history can delay the first change of a run.
        this.#acquiredLease?.assertValid();
        if (isWrite(change)) return write(change);
        if (!step.apply) throw new TypeError(`The step has no apply method for the action "${verb} ${object}".`);
        return step.apply(change, signal, this.#args);
      };
      const { recordAction } = this.#options;
      const isApplied = await this.#attemptLog.attempt(action, () =>
        recordAction ? recordAction(action, cache, applyChange) : applyChange(),
      );
      if (!isApplied) return;
      this.#restoreTimer?.refresh();
      this.#options.onProgress({ type: "applied", verb, object, reason });
    };
    const startInBackground = (action: Action<unknown>, partition: string): void => {
      const { busyPartitions } = this.#attemptLog;
      const application = applyAction(action).catch((error) => void this.#backgroundErrors.push(error));
      // The actions of one partition end together.
      const allApplications = Promise.all([busyPartitions.get(partition), application]).then(() => {
        if (busyPartitions.get(partition) === allApplications) busyPartitions.delete(partition);
        cache.notifyChange();
      });
      busyPartitions.set(partition, allApplications);
    };
    const errors: unknown[] = [];
    const tryApplyAction = async (action: Action<unknown>): Promise<void> => {
      if (errors.length === 0) await applyAction(action).catch((error) => errors.push(error));
    };
    // Every request must have ended before overrides are restored.
    await pLimit(MAX_CONCURRENT_REQUESTS).map(actions, async (action) => {
      if (errors.length > 0) return;
      if (action.partition && !isWrite(action.change)) startInBackground(action, action.partition);
      else if (this.#isRestoring || !isWrite(action.change)) await tryApplyAction(action);
      // The queue precedes the check of the Lease. A restore does not wait for the writes of other steps.
      else await getWriteLimiter(this.#client)(tryApplyAction, action);
    });
    if (errors.length > 0) throw errors[0];
    if (isLastIteration || actions.some(({ change, partition }) => !isWrite(change) && !partition)) cache.reset();
  }

  /** Each watch costs a connection. A short sequence of conditional, non-destructive writes needs only their responses. */
  #needsWatches({ isPredictable }: AnyStep): boolean {
    const { actions, overrides, waits } = this.#lastPlan;
    if (!isPredictable || this.#writeRoundCount >= MAX_UNWATCHED_WRITE_ROUNDS) return true;
    return overrides.length + waits.length > 0 || actions.some(({ verb }) => VERBS[verb].isDestructive);
  }

  #reportSummary(): void {
    for (const message of getNotes(this.#lastPlan, "summary")) this.#options.onProgress({ type: "summary", message });
  }

  #reportWaits(waits: Wait[]): void {
    this.#lastPlan = { ...this.#lastPlan, waits };
    this.#pendingWaits = waits;
    this.#waitingEventTimer ??= setTimeout(() => {
      this.#waitingEventTimer = undefined;
      const latestWaits = this.#pendingWaits.map(({ object, state }) => ({ object, state }));
      const event: ProgressEvent = { type: "waiting", waits: latestWaits };
      // The text lists only the first waits, so a change to a later wait would repeat the same line.
      const text = formatProgressEvent(event);
      if (latestWaits.length === 0 || text === this.#reportedWaitsText) return;
      this.#reportedWaitsText = text;
      this.#options.onProgress(event);
    }, WAITING_EVENT_INTERVAL_MS);
  }
}

function toOutageWaits(error: ApiError | undefined): Wait[] {
  return error ? [{ object: API_SERVER, state: error.reason }] : [];
}

/** If every blocking error may be stale, replaces `plan` with its status refresh, which has no overrides. */
function deferStaleErrors(plan: Plan<unknown>): Plan<unknown> {
  const { statusRefresh, diagnostics } = plan;
  const errors = getBlockingErrors(plan);
  return statusRefresh && hasWork(statusRefresh) && errors.length > 0 && errors.every(({ mayBeStale }) => mayBeStale)
    ? mergePlans(statusRefresh, { diagnostics: diagnostics.filter(({ severity }) => severity !== "error") })
    : plan;
}
