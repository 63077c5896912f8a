// The runs and assertions that all cases of the fault harness share.
import { crc32 } from "node:zlib";
import * as fc from "fast-check";
import { expect, inject } from "vitest";
import { listUnpreviewedChanges, listUnreportedWrites } from "../../testing/preview-coverage.ts";
import { waitUntilArgoIsIdle } from "../support/argo.ts";
import { startProxy } from "../support/proxy.ts";
import { runPreview, startSteps } from "../support/steps.ts";

export const IS_EXHAUSTIVE = process.env.RUNBOOKS_FAULTS === "all";
export const SEED = inject("faultSeed");

export async function shuffleBySeed(items, salt = "") {
  const [order] = await fc.sample(fc.noBias(fc.shuffledSubarray(items, { minLength: items.length })), {
    seed: SEED + crc32(salt),
    numRuns: 1,
  });
  return order;
}

/** Returns all `items` in an exhaustive run. Otherwise the seed and `salt` select `count` of them. */
export async function sampleBySeed(items, count, salt = "") {
  return IS_EXHAUSTIVE ? items : (await shuffleBySeed(items, salt)).slice(0, count);
}

/** Without RUNBOOKS_FAULTS, a slow suite runs only for the scenarios that list it in `defaultSuites`. */
export function isSuiteEnabled(scenario, suite) {
  return process.env.RUNBOOKS_FAULTS
    ? !scenario.skippedSuites?.includes(suite)
    : Boolean(scenario.defaultSuites?.includes(suite));
}

/**
 * Previews, then runs `up` through a proxy that calls `interceptor(exchange, run)`. Under any fault, the preview must
 * cover every write.
 */
export async function runPreviewAndUp(scenario, sandbox, { interceptor, overrides, env } = {}) {
  const proxy = await startProxy(sandbox.controlPlane);
  const config = scenario.buildSections(sandbox, overrides, proxy.kubeconfig);
  const preview = await runPreview(config);
  expect(
    proxy.writes.map(({ id }) => id),
    "a preview writes nothing",
  ).toEqual([]);

  if (interceptor) proxy.interceptor = (exchange) => interceptor(exchange, run);
  const run = startSteps(config, { env });
  const [result] = await Promise.all([run.finished, makeReadyWhenWaiting(scenario, sandbox, run)]);
  expect(listUnpreviewedChanges(preview.plans, result.attempts), "the preview covers every action").toEqual([]);
  expect(listUnreportedWrites(result.attempts, proxy.writes), "every write is an action").toEqual([]);
  expect(result.output, "no failure may show a stack trace").not.toMatch(/^\s+at /m);
  return { ...result, writes: proxy.writes, reads: proxy.reads };
}

/** For a read-only scenario: makes the targets ready when `run` first reports a wait. */
export async function makeReadyWhenWaiting(scenario, sandbox, run) {
  let readyPromise;
  run.child.stdout.on(
    "data",
    () => run.stdout.includes("waiting for ") && (readyPromise ??= scenario.makeTargetsReady?.(sandbox)),
  );
  await run.finished;
  await readyPromise;
}

/** Expects that a run without faults reaches the baseline run's end state, and that a further run writes nothing. */
export async function expectRecovery(scenario, sandbox, baselineRun) {
  const recovery = await runPreviewAndUp(scenario, sandbox);
  expect(recovery.code, recovery.output).toBe(0);
  await expectEndState(scenario, sandbox, baselineRun);
}

export async function expectEndState(scenario, sandbox, baselineRun) {
  // A run that is killed between its last action and the Lease's deletion leaves a Lease, which the next run ignores.
  const omitLeases = (state) =>
    Object.fromEntries(Object.entries(state).filter(([name]) => !name.startsWith("Lease ")));
  // Argo CD's statuses lag behind the last change.
  await expect
    .poll(async () => omitLeases(await scenario.readEndState(sandbox)))
    .toEqual(omitLeases(baselineRun.state));
  await waitUntilArgoIsIdle(sandbox);
  const lastRun = await runPreviewAndUp(scenario, sandbox);
  const stepsWithWork = lastRun.plans.filter(({ hasWork }) => hasWork);
  expect([lastRun.code, stepsWithWork, lastRun.writes.map(({ id }) => id)], lastRun.output).toEqual([0, [], []]);
}
