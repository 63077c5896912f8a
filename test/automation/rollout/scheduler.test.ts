import { setImmediate as nextTurn } from "node:timers/promises";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createFailedResult } from "../../../automation/engine/result.ts";
import { runWaves } from "../../../automation/rollout/scheduler.ts";

describe("runWaves", () => {
  /** A stack's first letter is its result: failed, interrupted, unchanged or changed. `b<a` means that b depends on a. */
  async function runSchedule(text, { isInteractive, ...options } = {}) {
    const log = [];
    const interrupt = new AbortController();
    let running = 0;
    let maxConcurrent = 0;
    const createOperation = (verb) => async (stack) => {
      log.push(`${verb} ${stack}`);
      maxConcurrent = Math.max(maxConcurrent, ++running);
      await nextTurn();
      running--;
      if (stack[0] === "i") interrupt.abort();
      const result = { f: "failed", i: "interrupted" }[stack[0]] ?? "succeeded";
      return { ...createFailedResult(), result, changes: stack[0] === "u" ? {} : { update: 1 } };
    };
    const parseMember = (word) => ({ stack: word.split("<")[0], dependencies: word.split("<").slice(1) });
    const results = await runWaves({
      waves: text.split(" | ").map((wave) => wave.split(" ").map(parseMember)),
      parallel: 1,
      maxFailures: 0,
      signal: interrupt.signal,
      run: createOperation("up"),
      ...(isInteractive && {
        preview: createOperation("preview"),
        confirm: async (wave, stacks) => (log.push(`ask ${stacks}`), wave < 3),
      }),
      onWave() {},
      onResult() {},
      ...options,
    });
    return { log, maxConcurrent, results, statuses: results.map(({ status }) => status).join(" ") };
  }

  test("a failed canary stops the rollout even if it runs after its dependency", async () => {
    const waves = ["c1", "f2", "c3"].map((stack) => [{ stack, dependencies: [], isCanary: stack !== "c3" }]);
    expect((await runSchedule("c1", { waves, maxFailures: 5 })).statuses).toBe("changed failed skipped");
  });

  test.for([
    ["f1 | c2", 5, "failed skipped", "the canary f1 failed"],
    ["c1 | f2 c3 | c4", 0, "changed failed skipped skipped", "1 failed, and --max-failures is 0"],
    ["c1 | f2 u3 | f4 c5", 1, "changed failed unchanged failed skipped", "2 failed, and --max-failures is 1"],
    ["c1 | f2 | c3 c4<f2 | c5<c4", 1, "changed failed changed skipped skipped", "its dependency c4 did not succeed"],
    ["c1 | i2 c3", 0, "changed interrupted skipped", "the rollout was interrupted"],
    ["f1 | f2 c3", Infinity, "failed failed changed", undefined],
  ])("%s with --max-failures %d ends as %s", async ([waves, maxFailures, statuses, reason]) => {
    const run = await runSchedule(waves, { maxFailures });
    expect([run.statuses, run.results.at(-1).reason]).toEqual([statuses, reason]);
  });

  test("the confirmation lists the stacks with changes, and declining skips the remaining stacks", async () => {
    const { log, statuses } = await runSchedule("u1 | c2 u3 | c4 | c5", { isInteractive: true });
    expect(log).toEqual(["preview u1", "preview c2", "preview u3", "ask c2", "up c2", "preview c4", "ask c4"]);
    expect(statuses).toBe("unchanged changed unchanged skipped skipped");
  });

  test("parallelism is used and bounded, waves keep their order, and skipped stacks never run", () => {
    const wavesArbitrary = fc.array(fc.array(fc.constantFrom("c", "c", "u", "f"), { minLength: 1 }), {
      minLength: 1,
      maxLength: 4,
    });
    const checkProperty = async (waves, parallel, maxFailures) => {
      const text = waves
        .map((wave, waveIndex) => wave.map((kind, index) => `${kind}${waveIndex}.${index}`).join(" "))
        .join(" | ");
      const { log, maxConcurrent, results } = await runSchedule(text, { parallel, maxFailures });
      expect(log).toEqual(results.filter(({ status }) => status !== "skipped").map(({ stack }) => `up ${stack}`));
      expect(maxConcurrent).toBeLessThanOrEqual(parallel);
      expect(maxConcurrent).toBeGreaterThanOrEqual(Math.min(parallel, waves[0].length));
      expect(results.filter(({ status }) => status === "failed").length).toBeLessThanOrEqual(maxFailures + parallel);
    };
    return fc.assert(fc.asyncProperty(wavesArbitrary, fc.integer({ min: 1, max: 5 }), fc.nat(3), checkProperty), {
      seed: 1,
    });
  });
});
