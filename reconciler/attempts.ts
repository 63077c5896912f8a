import { ApiError, computeBackoffMs } from "../kubernetes/api-error.ts";
import { createError, RunbookError } from "../lib/diagnostics.ts";
import { type AllowedChanges, findUnapprovedChanges, findUnplannedChanges, isApproval } from "./approval.ts";
import { type Action, addImpliedChanges, getChangeKey, isWrite, type PlannedChange, VERBS } from "./change.ts";
import type { Wait } from "./plan.ts";
import type { History } from "./step.ts";

/** If a change to one object is needed more often, another controller is reverting it. */
const MAX_REPEAT_COUNT = { destructive: 3, other: 25 };

/** Records a step's attempts, and decides whether and when an action may be applied. */
export class AttemptLog implements History {
  readonly runId: string;
  readonly startedAt: number;
  readonly attempts: History["attempts"] = [];
  readonly partitions = new Map<string, History["attempts"]>();
  readonly busyPartitions = new Map<string, Promise<void>>();
  readonly abortedPartitions = new Set<string | undefined>();
  readonly #allowedChanges: AllowedChanges[];
  readonly #successCounts = new Map<string, number>();
  readonly #retries = new Map<string, { failureCount: number; retryAt: number; error: ApiError }>();

  constructor(runId: string, startedAt: number, allowedChanges: AllowedChanges[]) {
    this.runId = runId;
    this.startedAt = startedAt;
    this.#allowedChanges = allowedChanges;
  }

  get appliedChanges(): PlannedChange[] {
    return this.attempts.filter(({ error }) => !error).map(({ action }) => action);
  }

  /** An own property, because the step API passes a copy of the history. */
  readonly mayChangeKind = (kind: string): boolean => {
    const initialPlan = this.#allowedChanges.find((plan) => !isApproval(plan));
    return !initialPlan || initialPlan.scopes.length > 0 || initialPlan.keys.some((key) => key.includes(` ${kind} `));
  };

  /** Throws unless every one of `actions` may be applied. */
  assertAllowed(actions: Action<unknown>[]): void {
    const changes = addImpliedChanges(actions);
    const unplanned = this.#allowedChanges.flatMap((plan) =>
      isApproval(plan) ? [] : findUnplannedChanges(plan, changes),
    );
    const unapproved = this.#allowedChanges
      .filter(isApproval)
      .flatMap((approval) => findUnapprovedChanges(approval, changes));
    const reverted = actions.flatMap((action) => {
      const { verb, object } = action;
      // A suspension is a temporary override, which each sync wave of a release may need again.
      const maxCount = MAX_REPEAT_COUNT[VERBS[verb].isDestructive && verb !== "suspend" ? "destructive" : "other"];
      if ((this.#successCounts.get(getRepeatKey(action)) ?? 0) < maxCount) return [];
      const message = `Another client keeps reverting the change "${verb} ${object}".`;
      return createError("run/change-reverted", message, "Stop that controller or policy, then run again.", object);
    });
    const errors = [...(unplanned.length > 0 ? unplanned : unapproved), ...reverted];
    if (errors.length > 0) throw new RunbookError(...errors);
  }

  getRetryDelayMs(action: Action<unknown>): number {
    return Math.max((this.#retries.get(getChangeKey(action))?.retryAt ?? 0) - performance.now(), 0);
  }

  /** A wait that shows the last error of `action`, unless that error was a conflict. */
  getRetryWaits(action: Action<unknown>): Wait[] {
    const error = this.#retries.get(getChangeKey(action))?.error;
    if (!error || error.isStale) return [];
    return [{ object: action.object, state: `cannot ${action.verb} yet: ${error.reason}` }];
  }

  /** Returns whether `apply` succeeded. Throws an error that is not retryable. */
  async attempt(action: Action<unknown>, apply: () => Promise<unknown>): Promise<boolean> {
    const key = getChangeKey(action);
    try {
      const result = await apply();
      this.#record(action, { at: Date.now(), result: isWrite(action.change) ? undefined : result });
      const repeatKey = getRepeatKey(action);
      this.#successCounts.set(repeatKey, (this.#successCounts.get(repeatKey) ?? 0) + 1);
      this.#retries.delete(key);
      return true;
    } catch (error) {
      if (!(error instanceof ApiError && isRetryable(action, error))) {
        this.abortedPartitions.add(action.partition);
        throw error;
      }
      const failureCount = this.#retries.get(key)?.failureCount ?? 0;
      // The object was read back, so a first conflict is retried immediately.
      const retryAt =
        error.isStale && failureCount === 0 ? 0 : performance.now() + computeBackoffMs(failureCount, error);
      this.#record(action, { error });
      this.#retries.set(key, { failureCount: failureCount + 1, retryAt, error });
      return false;
    }
  }

  #record(action: Action<unknown>, outcome: Omit<History["attempts"][number], "action">): void {
    const attempt = { action, ...outcome };
    this.attempts.push(attempt);
    if (action.partition) this.partitions.getOrInsert(action.partition, []).push(attempt);
  }
}

function getRepeatKey({ verb, object, partition }: Action<unknown>): string {
  return [verb, object, partition].join(" ");
}

function isRetryable({ mayBeDenied, mayFail }: Action<unknown>, error: ApiError): boolean {
  return Boolean(
    error.isStale || error.isTransient || (mayBeDenied && error.webhook) || (mayFail && error.status !== 401),
  );
}
