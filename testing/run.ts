// Single operations of a step: a preview, `up`, and the undo.
import type { Diagnostic } from "../lib/diagnostics.ts";
import type { PlannedChange } from "../reconciler/change.ts";
import type { StepDefinition } from "../sdk/types.ts";
import type { TestCluster } from "./cluster.ts";
import { formatFinding, StepTestError } from "./errors.ts";
import { runOperation } from "./operation.ts";
import type { Operation } from "./step-request.ts";
import { getStepSource } from "./step-source.ts";

export interface StepRunOptions<Config> {
  /** The config of one entry. Here, its `timeout` defaults to `30s`. */
  config: Config;
  /** Required unless the step is standalone. */
  cluster?: TestCluster;
}

export interface StepRunResult {
  /** The changes that a preview has listed, or that a run has applied, in order. */
  changes: Pick<PlannedChange, "verb" | "object" | "reason">[];
  /** The warnings and notes of the initial plan. */
  diagnostics: Diagnostic[];
  outputs?: Record<string, unknown>;
  /** The plan and the progress as the CLI prints them, followed by the step's own output. */
  text: string;
}

/** Previews the step. A preflight error rejects with a `StepTestError`, which has the `diagnostics`. */
export function previewStep<Config>(
  step: StepDefinition<string, Config>,
  options: StepRunOptions<NoInfer<Config>>,
): Promise<StepRunResult> {
  return runSingleOperation(step, options, "preview");
}

/**
 * Runs the step as `runbook up` does after a confirmation. A failure rejects with a `StepTestError`.
 *
 * @example
 * ```ts
 * const { changes } = await runStep(cordons, { cluster, config: { node: "a" } });
 * ```
 */
export function runStep<Config>(
  step: StepDefinition<string, Config>,
  options: StepRunOptions<NoInfer<Config>>,
): Promise<StepRunResult> {
  return runSingleOperation(step, options, "up");
}

/** Runs the step's undo, as `runbook destroy` does. */
export function undoStep<Config>(
  step: StepDefinition<string, Config>,
  options: StepRunOptions<NoInfer<Config>>,
): Promise<StepRunResult> {
  return runSingleOperation(step, options, "destroy");
}

async function runSingleOperation(
  step: StepDefinition,
  { config, cluster }: StepRunOptions<unknown>,
  operation: Operation,
): Promise<StepRunResult> {
  const source = getStepSource(step);
  if (!step.isStandalone && !cluster)
    throw new StepTestError("setup", `${step.name} is not standalone, so pass cluster: await startTestCluster().`);
  const target = { source, config, cluster: step.isStandalone ? undefined : cluster };
  const { outcome, output, errors, plans, events, outputs } = await runOperation(target, operation);
  if (outcome !== "succeeded")
    throw new StepTestError("run", formatFinding(`The ${operation} of ${step.name} failed.`, [output]), errors);
  const isPreview = operation === "preview";
  const changes = isPreview
    ? plans.flatMap((plan) => plan.changes)
    : events.filter((event) => event.type === "applied");
  return {
    changes: changes.map(({ verb, object, reason }) => ({ verb, object, reason })),
    diagnostics: plans.flatMap((plan) => plan.diagnostics),
    outputs: isPreview ? plans.at(-1)?.outputs : Object.values(outputs).at(-1),
    text: output,
  };
}
