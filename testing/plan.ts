// Tests of a step's `plan` and `undo` with plain objects, in the caller's process.
import { randomUUID } from "node:crypto";
import { getDisplayName, type KubeObject, type ObjectRef } from "../kubernetes/objects.ts";
import { applyWrite } from "../kubernetes/projected-cache.ts";
import type { Diagnostic } from "../lib/diagnostics.ts";
import { isWrite, type PlannedChange } from "../reconciler/change.ts";
import { formatPlans } from "../reconciler/format.ts";
import { hasWork, type Wait } from "../reconciler/plan.ts";
import type { DeclaredStep } from "../reconciler/planner.ts";
import { getProtectedUndo } from "../reconciler/protection.ts";
import type { AnyStep } from "../reconciler/step.ts";
import type { Manifest } from "../sandbox/manifests.ts";
import type { LiveObject, StepDefinition } from "../sdk/types.ts";
import { resolveTestEntry } from "./entry.ts";
import { StepTestError } from "./errors.ts";

/** A plan as plain data, for assertions. */
export interface TestPlan {
  /** False if the step is complete: it has no change, wait or error. */
  hasWork: boolean;
  /**
   * The actions, followed by the temporary overrides. `change` is the argument of `apply`, or the request to the API
   * server. `isDue` is false for a later stage of `planInOrder`.
   */
  changes: (Pick<PlannedChange, "verb" | "object" | "reason"> & { isDue: boolean; change?: unknown })[];
  waits: Pick<Wait, "object" | "state">[];
  diagnostics: Diagnostic[];
  outputs?: Record<string, unknown>;
  /** The plan as a preview prints it. */
  text: string;
}

/**
 * Validates `config`, and returns the step's plan for `observation`, which replaces the result of `observe`.
 *
 * @example
 * ```ts
 * const plan = await planStep(cordons, { node: "a" }, buildObject({ apiVersion: "v1", kind: "Node", metadata: { name: "a" } }));
 * expect(plan.changes).toMatchObject([{ verb: "patch", object: "Node a" }]);
 * ```
 */
export async function planStep<Config, Observation>(
  step: StepDefinition<string, Config, boolean, Observation>,
  config: NoInfer<Config>,
  observation: NoInfer<Observation>,
): Promise<TestPlan> {
  return computePlan(await resolveTestEntry(step, config), observation, (declared) => declared.step);
}

/** Like `planStep`, for the step's `undo`. An undo changes only what the entry owns, so pass a result of `applyPlan`. */
export async function planUndo<Config, Observation>(
  step: StepDefinition<string, Config, boolean, Observation>,
  config: NoInfer<Config>,
  observation: NoInfer<Observation>,
): Promise<TestPlan> {
  return computePlan(await resolveTestEntry(step, config), observation, getProtectedUndo);
}

/** Adds the metadata that an API server would add to `manifest`. */
export function buildObject<T extends KubeObject = LiveObject>(manifest: Manifest): T {
  const defaults = {
    uid: randomUUID(),
    resourceVersion: "1",
    generation: 1,
    creationTimestamp: "2000-01-01T00:00:00Z",
  };
  return { ...manifest, metadata: { ...defaults, ...manifest.metadata } } as unknown as T;
}

/**
 * Returns `target` as the due actions of `plan` leave it, or undefined if they delete it. Pass a reference for an object
 * that does not exist yet. No defaulting and no controller is simulated.
 *
 * @example
 * ```ts
 * expect((await planStep(cordons, config, applyPlan(plan, node))).hasWork).toBe(false);
 * ```
 */
export function applyPlan<T extends KubeObject>(plan: TestPlan, target: T): T | undefined;
export function applyPlan(plan: TestPlan, target: ObjectRef): LiveObject | undefined;
export function applyPlan(plan: TestPlan, target: KubeObject | ObjectRef): KubeObject | undefined {
  const result = plan.changes
    .flatMap(({ isDue, change }) => (isDue && isWrite(change) ? change : []))
    .filter(({ ref }) => getDisplayName(ref) === getDisplayName(target))
    .reduce(applyWrite, "metadata" in target ? target : undefined);
  return result && buildObject({ ...result, metadata: { ...result.metadata } });
}

/** Plans the last of `entrySteps`, which provides the entry's outputs. */
function computePlan(
  entrySteps: DeclaredStep[],
  observation: unknown,
  selectStep: (declared: DeclaredStep) => AnyStep | undefined,
): TestPlan {
  const declared = entrySteps.at(-1);
  const step = declared && selectStep(declared);
  if (!declared || !step) throw new StepTestError("setup", `${declared?.name} has no undo.`);
  const plan = step.plan(declared.args, observation, { runId: "test", startedAt: Date.now(), attempts: [] });
  return {
    hasWork: hasWork(plan),
    changes: [
      ...plan.actions.map(({ verb, object, reason, isDue, change }) => ({ verb, object, reason, isDue, change })),
      ...plan.overrides.map(({ verb, object, reason, isDue }) => ({ verb, object, reason, isDue })),
    ],
    waits: plan.waits.map(({ object, state }) => ({ object, state })),
    diagnostics: plan.diagnostics,
    outputs: plan.outputs,
    text: formatPlans([{ name: declared.name, plan, hasWork: hasWork(plan) }]),
  };
}
