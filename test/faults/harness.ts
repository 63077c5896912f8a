import { describe, expect, test } from "vitest";
import { waitUntilArgoIsIdle } from "../support/argo.ts";
import { testApiFaults } from "./api-faults.ts";
import { testConcurrency } from "./concurrency.ts";
import { testCrashes } from "./crashes.ts";
import { isSuiteEnabled, runPreviewAndUp } from "./fault-case.ts";
import { testHarnessCanFail } from "./mutation-tests.ts";
import { testSecrets } from "./secrets.ts";
import { testSequences } from "./sequences.ts";

type SlowSuite = "concurrency" | "engine crashes" | "mutations" | "secrets" | "sequences" | "blocking faults";

/** A write is identified by its `requestName`, which testing/proxy.ts derives. */
interface FaultScenario {
  name: string;
  /** The component class, if the section has no named entries. */
  component?: string;
  /** The slow suites that a plain `npm test` runs. */
  defaultSuites?: SlowSuite[];
  /** The slow suites that do not apply. */
  skippedSuites?: SlowSuite[];
  /** A plain `npm test` runs only one crash. */
  isSlow?: boolean;
  /** The `timeout` of runs that must time out. */
  shortTimeout?: string;
  /** Resets the cluster to the state before the work, and returns the sandbox. */
  start(): Promise<object>;
  /** Returns the stack's sections. */
  buildSections(sandbox, overrides?: object, kubeconfig?: string): object;
  /** Returns the cluster's state in a form that is equal between runs. */
  readEndState(sandbox): Promise<object>;
  /** Checks the result of the baseline run. */
  expectReconciled(sandbox): Promise<void>;
  /** A request in the middle of the work: a write, or a read in a read-only scenario. Default: `overrideWrite`. */
  midpointRequest?: string;
  /** The write after which the temporary overrides are in place. */
  overrideWrite?: string;
  /** Another client's edit to an overridden field. */
  buildConcurrentEdit?(sandbox): { ref: object; spec: object };
  /** Only for a read-only scenario, whose crash points are reads. Called when a run reports a wait. */
  makeTargetsReady?(sandbox): Promise<void>;
  /** The manifests to recreate, by the write that would delete the object. */
  recreatedObjects?: Record<string, object>;
  /** Additional faults that keep a run from finishing. */
  blockingFaults?: Record<string, (sandbox) => object>;
  /** Valid and invalid `overrides` for the config sequences. */
  variants?: object[];
  invalidVariants?: object[];
  /** Creates secret values. Returns the `overrides` that refer to them, and a function `listSecretMarkers` that lists them. */
  injectSecrets?(sandbox, directory: string): object;
}

/**
 * Defines the fault tests of `scenario`. Every test compares its result with that of the baseline run, which comes first.
 * With `-t`, include "baseline" in the pattern.
 */
export function testUnderFaults(scenario: FaultScenario) {
  const baselineRun = {};
  scenario.midpointRequest ??= scenario.overrideWrite;
  test("a baseline run reaches the desired state", async ({ annotate }) => {
    const sandbox = await scenario.start();
    const { code, output, writes, reads } = await runPreviewAndUp(scenario, sandbox);
    expect(code, output).toBe(0);
    await scenario.expectReconciled(sandbox);
    await waitUntilArgoIsIdle(sandbox);
    Object.assign(baselineRun, { writes, reads, state: await scenario.readEndState(sandbox) });
    await annotate(`${writes.length} writes`);
  });
  describe("crashes", () => testCrashes(scenario, baselineRun));
  describe("API faults", () => testApiFaults(scenario, baselineRun));
  const slowSuites = {
    // A read-only scenario has no Lease and no overrides on which runs could conflict.
    ...(!scenario.makeTargetsReady && { concurrency: testConcurrency }),
    sequences: testSequences,
    secrets: testSecrets,
    ...(scenario.overrideWrite && { mutations: testHarnessCanFail }),
  };
  for (const [suite, defineTests] of Object.entries(slowSuites))
    if (isSuiteEnabled(scenario, suite)) describe(suite, () => defineTests(scenario, baselineRun));
}
