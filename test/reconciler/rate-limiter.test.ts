import { expect, test, vi } from "vitest";
import { RateLimiter } from "../../reconciler/rate-limiter.ts";

const delays = vi.hoisted(() => []);
vi.mock("node:timers/promises", () => ({ setTimeout: async (ms) => void delays.push(Math.round(ms)) }));

test.for([
  [
    "a burst is planned without delay",
    [
      [0, 100],
      [0, 100],
    ],
    [],
  ],
  [
    "after a burst, planning gets a tenth of the time",
    [
      [0, 250],
      [0, 5],
    ],
    [50],
  ],
  [
    "an idle period allows another burst",
    [
      [0, 250],
      [3000, 200],
    ],
    [],
  ],
  ["the delay is at most one second", [[0, 5000]], [1000]],
])("%s", async ([, plans, expected], { onTestFinished }) => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  delays.length = 0;
  const rateLimiter = new RateLimiter();
  for (const [idleMs, planMs] of plans) {
    vi.advanceTimersByTime(idleMs);
    rateLimiter.recordUsage(planMs);
    await rateLimiter.waitForBudget();
  }
  expect(delays).toEqual(expected);
});
