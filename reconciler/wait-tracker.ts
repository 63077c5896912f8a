// The timers of a step's waits, which span consecutive plans.
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { formatDuration } from "../lib/duration.ts";
import type { Action } from "./change.ts";
import type { Wait } from "./plan.ts";

const FIRST_REFRESH_DELAY_MS = 10_000;

/** Measures how long consecutive plans have waited for each object with a timeout or a refresh request. */
export class WaitTracker {
  #timeoutStarts = new Map<string, number>();
  #refreshSchedules = new Map<string, { startedAt: number; dueAt: number }>();

  /** Returns the timeouts and refresh requests that are due, and the delay until the next one or the next requeue. */
  update(waits: Wait[]): { timeoutErrors: Diagnostic[]; refreshRequests: Action[]; nextEventMs: number } {
    const now = performance.now();
    const [previousStarts, previousSchedules] = [this.#timeoutStarts, this.#refreshSchedules];
    this.#timeoutStarts = new Map();
    this.#refreshSchedules = new Map();
    const timeoutErrors: Diagnostic[] = [];
    const refreshRequests: Action[] = [];
    let nextEventMs = Infinity;
    for (const { object, state, timeout, refreshRequest, requeueAfterMs = Infinity } of waits) {
      nextEventMs = Math.min(nextEventMs, requeueAfterMs);
      if (timeout) {
        const remainingMs =
          this.#timeoutStarts.getOrInsert(object, previousStarts.get(object) ?? now) + timeout.ms - now;
        const message = `${object} did not recover within ${formatDuration(timeout.ms)}: ${state}`;
        if (remainingMs <= 0)
          timeoutErrors.push({
            ...createError("run/degraded-timeout", message, timeout.hint, object),
            ...timeout.error,
          });
        nextEventMs = Math.min(nextEventMs, remainingMs);
      }
      if (refreshRequest) {
        const initial = previousSchedules.get(object) ?? { startedAt: now, dueAt: now + FIRST_REFRESH_DELAY_MS };
        const schedule = this.#refreshSchedules.getOrInsert(object, initial);
        if (schedule.dueAt <= now) {
          refreshRequests.push(refreshRequest);
          // The controller may only be busy, so the delay doubles.
          schedule.dueAt = now + (now - schedule.startedAt);
        }
        nextEventMs = Math.min(nextEventMs, schedule.dueAt - now);
      }
    }
    return { timeoutErrors, refreshRequests, nextEventMs };
  }
}

/** Implements `Step.getStability`. */
export class StabilityTimer {
  #fingerprint: string | undefined;
  #startedAt = 0;

  /** Returns a wait until consecutive calls have passed the same fingerprint for `stability.ms`. */
  update(stability: { ms: number; fingerprint: string } | undefined): Wait[] {
    const now = performance.now();
    if (stability?.fingerprint !== this.#fingerprint) this.#startedAt = now;
    this.#fingerprint = stability?.fingerprint;
    if (!stability || this.#startedAt + stability.ms <= now) return [];
    const state = `all conditions are met, but not yet for ${formatDuration(stability.ms)}`;
    return [{ object: "stability", state, requeueAfterMs: this.#startedAt + stability.ms - now }];
  }
}
