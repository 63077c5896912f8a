// The fault harness for a user's step: its options, and the systems whose state it reads and resets.
import type { StepDefinition } from "../sdk/types.ts";
import { type ClusterContents, startTestCluster, type TestCluster } from "./cluster.ts";
import { StepTestError } from "./errors.ts";
import { type FaultTestReport, FaultTest, type SystemUnderTest } from "./fault-test.ts";
import type { StepRunOptions } from "./run.ts";
import { readClusterState } from "./state.ts";
import { getStepSource } from "./step-source.ts";

export type { FaultTestReport };

export interface FaultTestOptions<Config> extends ClusterContents, Pick<StepRunOptions<Config>, "config"> {
  /** Default: a new cluster, unless the step is standalone. The objects of this cluster are restored afterwards. */
  cluster?: TestCluster;
  /** For a step with `apply`: puts the external system into its initial state. Called before each case. */
  reset?: () => unknown;
  /** For a step with `apply`: returns the external system's state, without values that differ between runs, such as ids. */
  readState?: () => unknown;
  /** Edits the objects, by display name, before they are compared. Delete values that differ between runs. */
  normalizeObjects?: (objects: Record<string, Record<string, unknown>>) => void;
  /** Set it to false if the undo is not meant to restore the initial state exactly. Default: true. */
  undoRestoresState?: boolean;
}

/**
 * Runs the fault harness, and rejects with a `StepTestError` unless the step has these properties:
 * - A preview changes nothing, and lists every change that `up` makes.
 * - `up` converges, and a second `up` has no work.
 * - After `kill -9` at any write, the next `up` reaches the same state.
 * - The same holds for the undo, which also restores the initial state.
 *
 * @example
 * ```ts
 * await verifyStep(cordons, { config: { node: "a" }, objects: [node] });
 * await verifyStep(dnsRecords, { config, reset: () => records.clear(), readState: () => records });
 * ```
 */
export async function verifyStep<Config>(
  step: StepDefinition<string, Config>,
  options: FaultTestOptions<NoInfer<Config>>,
): Promise<FaultTestReport> {
  const source = getStepSource(step);
  const { config, objects = [], undoRestoresState = true } = options;
  const steps = Object.values(step.steps);
  const hasApply = steps.some((part) => part.apply !== undefined || part.undo?.apply !== undefined);
  if (hasApply && !(options.reset && options.readState)) {
    const message = `${step.name} has an apply function, so verifyStep needs the options reset and readState for the system that it changes.`;
    throw new StepTestError("setup", message);
  }
  const ownCluster = step.isStandalone || options.cluster ? undefined : await startTestCluster({ objects });
  const cluster = step.isStandalone ? undefined : (options.cluster ?? ownCluster);
  const callerObjects = ownCluster ? undefined : await cluster?.sandbox.saveObjects();
  try {
    if (!ownCluster) await cluster?.create(...objects);
    const test = new FaultTest({ source, config, cluster }, await createSystem(cluster, options));
    return await test.run({ hasUndo: steps.some(({ undo }) => undo), undoRestoresState });
  } finally {
    if (callerObjects) await cluster?.sandbox.restoreObjects(callerObjects);
    await ownCluster?.stop();
  }
}

async function createSystem(
  cluster: TestCluster | undefined,
  { reset, readState, normalizeObjects }: FaultTestOptions<unknown>,
): Promise<SystemUnderTest> {
  const initialObjects = await cluster?.sandbox.saveObjects();
  return {
    async reset() {
      if (initialObjects) await cluster?.sandbox.restoreObjects(initialObjects);
      await reset?.();
    },
    async readState() {
      const objects = cluster ? await readClusterState(cluster.sandbox.client) : {};
      normalizeObjects?.(objects);
      // The copy keeps an earlier state from changing with the caller's object.
      return { ...objects, state: structuredClone(await readState?.()) };
    },
  };
}
