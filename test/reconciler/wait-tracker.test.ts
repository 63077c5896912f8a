import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { StabilityTimer, WaitTracker } from "../../reconciler/wait-tracker.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const unobserved = { object: "App a", state: "not reconciled", refreshRequest: { verb: "remind", object: "App a" } };

test("refresh requests back off exponentially, and an object gets one at a time", () => {
  const requestSeconds = [];
  const tracker = new WaitTracker();
  while (requestSeconds.length < 4) {
    const { refreshRequests, nextEventMs } = tracker.update([unobserved, unobserved]);
    requestSeconds.push(...refreshRequests.map(() => performance.now() / 1000));
    vi.advanceTimersByTime(nextEventMs);
  }
  expect(requestSeconds).toEqual([10, 20, 40, 80]);
});

test("a timeout and a refresh request have separate timers, and each resets when its wait ends", () => {
  const tracker = new WaitTracker();
  const degraded = { object: "App a", state: "Degraded", timeout: { ms: 15_000, hint: "Repair the App." } };
  const advanceTimeAndUpdate = (ms, ...waits) => (vi.advanceTimersByTime(ms), tracker.update(waits));
  expect(advanceTimeAndUpdate(0, unobserved).nextEventMs).toBe(10_000);
  expect(advanceTimeAndUpdate(9000, degraded).nextEventMs).toBe(15_000);
  expect(advanceTimeAndUpdate(9000, degraded, unobserved)).toEqual({
    timeoutErrors: [],
    refreshRequests: [],
    nextEventMs: 6000,
  });
  expect(advanceTimeAndUpdate(6000, degraded).timeoutErrors).toMatchObject([
    { code: "run/degraded-timeout", object: "App a", hint: "Repair the App." },
  ]);
  expect(advanceTimeAndUpdate(60_000, unobserved).nextEventMs).toBe(10_000);
});

test("the stability timer resets when the fingerprint changes or the plan has work", () => {
  const timer = new StabilityTimer();
  const getRemainingMs = (elapsedMs, fingerprint) => {
    vi.advanceTimersByTime(elapsedMs);
    return timer.update(fingerprint && { ms: 1000, fingerprint })[0]?.requeueAfterMs;
  };
  expect([getRemainingMs(0, "a"), getRemainingMs(400, "a"), getRemainingMs(400, "b")]).toEqual([1000, 600, 1000]);
  expect([getRemainingMs(400), getRemainingMs(400, "b"), getRemainingMs(1000, "b")]).toEqual([
    undefined,
    1000,
    undefined,
  ]);
});
