import { expect, test } from "vitest";
import { LEASE } from "../support/sandbox.ts";
import { expectErrors, runUp } from "../support/steps.ts";
import { expectEndState, expectRecovery, IS_EXHAUSTIVE, runPreviewAndUp } from "./fault-case.ts";

const OTHER_HOST_ENV = { FAKE_HOSTNAME: "another-machine" };

/** Forwards `scenario.midpointRequest`, and runs `callback` while the run waits for the response. */
function interceptMidpointRequest(scenario, callback) {
  let hasIntercepted = false;
  return async (exchange, run) => {
    if (
      hasIntercepted ||
      exchange.requestName !== scenario.midpointRequest ||
      (await exchange.forward()).statusCode >= 300
    )
      return;
    hasIntercepted = true;
    await callback(run);
  };
}

export function testConcurrency(scenario, baselineRun) {
  test("a run on another host fails on the Lease, and does not restore an active override", async () => {
    const sandbox = await scenario.start();
    let secondRun;
    const interceptor = interceptMidpointRequest(
      scenario,
      async () => (secondRun = await runPreviewAndUp(scenario, sandbox, { env: OTHER_HOST_ENV })),
    );
    const firstRun = await runPreviewAndUp(scenario, sandbox, { interceptor });

    expectErrors(secondRun, "lease/conflict");
    // A run detects a held Lease by the conflict of its own create request.
    const writes = secondRun.writes.map(({ requestName, status }) => [requestName, status]);
    expect(writes).toEqual([["POST leases/pulumi-runbooks", 409]]);
    expect(firstRun.code, firstRun.output).toBe(0);
    await expectEndState(scenario, sandbox, baselineRun);
  });

  test("the overrides of a run that crashed on another host are restored after its Lease expires", async () => {
    const sandbox = await scenario.start();
    await runPreviewAndUp(scenario, sandbox, {
      env: OTHER_HOST_ENV,
      interceptor: interceptMidpointRequest(scenario, (run) => run.killTree()),
    });
    // Shortens the Lease, so that the default test run does not wait for its expiry.
    if (!IS_EXHAUSTIVE)
      await sandbox.client.write({ verb: "patch", ref: LEASE, body: { spec: { leaseDurationSeconds: 1 } } });
    await expectRecovery(scenario, sandbox, baselineRun);
  });

  test.runIf(scenario.buildConcurrentEdit)(
    "a value that another client sets during an override is preserved",
    async () => {
      const sandbox = await scenario.start();
      const { ref, spec } = scenario.buildConcurrentEdit(sandbox);
      const interceptor = interceptMidpointRequest(scenario, () =>
        sandbox.client.write({ verb: "patch", ref, body: { spec } }),
      );
      await runPreviewAndUp(scenario, sandbox, { interceptor });
      const recovery = await runPreviewAndUp(scenario, sandbox);
      expect(recovery.code, recovery.output).toBe(0);
      expect((await sandbox.client.get(ref)).spec).toMatchObject(spec);
    },
  );

  test.runIf(IS_EXHAUSTIVE)(
    "of two simultaneous runs, one finishes and the other waits or fails on the Lease",
    async () => {
      const sandbox = await scenario.start();
      const runs = await Promise.all(
        [{}, OTHER_HOST_ENV].map((env) => runUp(scenario.buildSections(sandbox), { env })),
      );
      expect(
        runs.some(({ code }) => code === 0),
        runs.map(({ output }) => output).join("\n"),
      ).toBe(true);
      for (const run of runs.filter(({ code }) => code !== 0)) expectErrors(run, "lease/conflict");
      await expectEndState(scenario, sandbox, baselineRun);
    },
  );

  test.runIf(IS_EXHAUSTIVE)("a suspended run makes no write after its Lease was taken over", async () => {
    const sandbox = await scenario.start();
    let writeCountAtResume;
    const interceptor = interceptMidpointRequest(scenario, async (run) => {
      process.kill(run.child.pid, "SIGSTOP");
      await expectRecovery(scenario, sandbox, baselineRun).finally(() => {
        writeCountAtResume = sandbox.controlPlane.readAuditedWrites().length;
        process.kill(run.child.pid, "SIGCONT");
      });
    });
    const result = await runPreviewAndUp(scenario, sandbox, { interceptor, env: OTHER_HOST_ENV });
    expectErrors(result, "lease/lost");
    expect(
      sandbox.controlPlane
        .readAuditedWrites()
        .slice(writeCountAtResume)
        .filter(({ status }) => status < 300),
    ).toEqual([]);
  });
}
