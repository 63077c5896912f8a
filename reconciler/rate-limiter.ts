import { setTimeout as delay } from "node:timers/promises";

/** The fraction of the elapsed time that planning may use. */
const CPU_SHARE = 0.1;
const BURST_MS = 250;
const MAX_DELAY_MS = 1000;

/**
 * A token bucket for planning time. Many objects change continuously, and planning after each change would take the
 * CPU from the controllers on the same machine. A change after an idle period is still planned immediately.
 */
export class RateLimiter {
  #budgetMs = BURST_MS;
  #refilledAt = performance.now();

  recordUsage(durationMs: number): void {
    this.#refillBudget();
    this.#budgetMs = Math.max(this.#budgetMs - durationMs, -MAX_DELAY_MS * CPU_SHARE);
  }

  async waitForBudget(signal: AbortSignal): Promise<void> {
    this.#refillBudget();
    if (this.#budgetMs < 0) await delay(-this.#budgetMs / CPU_SHARE, undefined, { signal });
  }

  #refillBudget(): void {
    const now = performance.now();
    this.#budgetMs = Math.min(this.#budgetMs + (now - this.#refilledAt) * CPU_SHARE, BURST_MS);
    this.#refilledAt = now;
  }
}
