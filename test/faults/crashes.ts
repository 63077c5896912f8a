import { expect, test } from "vitest";
import { createCrashInjector, formatCrashPoint, listCrashPoints } from "../../testing/crash-points.ts";
import { createProject } from "../support/project.ts";
import { startProxy } from "../support/proxy.ts";
import {
  expectEndState,
  expectRecovery,
  IS_EXHAUSTIVE,
  isSuiteEnabled,
  makeReadyWhenWaiting,
  runPreviewAndUp,
  shuffleBySeed,
} from "./fault-case.ts";

const LONG_TIMEOUT = { timeout: 3 * 3_600_000 };

export async function runCrashCase(scenario, baselineRun, crash) {
  const sandbox = await scenario.start();
  await runPreviewAndUp(scenario, sandbox, crash);
  await expectRecovery(scenario, sandbox, baselineRun);
  return crash.hasCrashed;
}

/** Tests `points` in order until `count` of them have been reached. */
async function testCrashPoints(points, count, annotate, runCase) {
  const [reached, missed, failures] = [[], [], []];
  for (const point of points) {
    if (reached.length + failures.length >= count) break;
    const name = formatCrashPoint(point);
    try {
      // Some writes depend on a race with Argo CD, so a run may not make a particular write.
      ((await runCase(createCrashInjector(point))) ? reached : missed).push(name);
    } catch (error) {
      failures.push(Object.assign(error, { message: `Killed ${name}: ${error.message}` }));
      console.error(error.message);
    }
  }
  await annotate(
    `${reached.length} crash points reached${IS_EXHAUSTIVE ? "" : `: ${reached.join(", ")}`}${missed.length > 0 ? `; not reached: ${missed.join(", ")}` : ""}`,
  );
  if (failures.length > 0) throw new AggregateError(failures);
  expect(reached.length, "most crash points are reached").toBeGreaterThan(count / 2);
}

export function testCrashes(scenario, baselineRun) {
  test("after a kill at any write, the next run finishes", LONG_TIMEOUT, async ({ annotate }) => {
    const points = listCrashPoints(baselineRun);
    // A crash in the middle of the work is the hardest case, so a sample of two includes it. The seed selects the other.
    const midPoints = points.filter(
      ({ requestName, when }) => requestName === scenario.midpointRequest && when === "after",
    );
    await testCrashPoints(
      [...new Set([...(scenario.isSlow ? [] : midPoints), ...(await shuffleBySeed(points))])],
      IS_EXHAUSTIVE ? points.length : scenario.isSlow ? 1 : 2,
      annotate,
      (crash) => runCrashCase(scenario, baselineRun, crash),
    );
  });

  test.runIf(isSuiteEnabled(scenario, "engine crashes"))(
    "after a kill under the engine, the next run clears the lock and the pending operation, and finishes",
    LONG_TIMEOUT,
    async ({ annotate }) => {
      await testCrashPoints(
        await shuffleBySeed(listCrashPoints(baselineRun)),
        IS_EXHAUSTIVE ? 8 : 1,
        annotate,
        async (crash) => {
          const sandbox = await scenario.start();
          const proxy = await startProxy(sandbox.controlPlane, (exchange) => crash.interceptor(exchange, run));
          const project = createProject(scenario.buildSections(sandbox, {}, proxy.kubeconfig));
          const run = project.startRunbook("up", "--yes");
          await Promise.all([run.finished, makeReadyWhenWaiting(scenario, sandbox, run)]);
          await scenario.makeTargetsReady?.(sandbox);
          proxy.interceptor = () => {};

          const preview = await project.runbook("preview", "--save-plan", "plan.json");
          expect(preview.code, preview.output).toBe(0);
          const next = await project.runbook("up", "--yes", "--plan", "plan.json");
          expect(next.code, next.output).toBe(0);
          expect((await project.exportState()).deployment.pending_operations ?? []).toEqual([]);
          await expectEndState(scenario, sandbox, baselineRun);
          return crash.hasCrashed;
        },
      );
    },
  );
}
