import type { EntryContext, Step } from "../../reconciler/step.ts";
import { ANCHOR_STEP } from "../../sdk/adapter.ts";
import { defineSection } from "../../sdk/define.ts";
import type { StepDefinition } from "../../sdk/types.ts";
import { toTaskDefinition } from "./custom-task.ts";
import { previewProcedure } from "./preview.ts";
import { cleanupStep, undoStep } from "./release.ts";
import { observeRun, planRun, type RunObservation } from "./run.ts";
import { buildProcedureSchema } from "./schema.ts";
import { containsSecret, listSteps, type ProcedureSettings, resolveProcedure } from "./settings.ts";
import { applyTaskChange, type ProcedurePlan, type TaskChange } from "./task-plan.ts";

type ProcedureStep<Observation, Change> = Step<ProcedureSettings, Observation, Change>;

export const definition = createDefinition([]);

/** The section whose procedures may also use `customSteps`. */
export function createDefinition(customSteps: StepDefinition[]): StepDefinition {
  const customTasks = Object.fromEntries(customSteps.map((step) => [step.name, toTaskDefinition(step)]));
  const bindTasks = <Observation, Change>(
    step: ProcedureStep<Observation, Change>,
  ): ProcedureStep<Observation, Change> => ({
    ...step,
    observe: (settings, cache, history) => step.observe({ ...settings, customTasks }, cache, history),
    plan: (settings, observation, history) => step.plan({ ...settings, customTasks }, observation, history),
  });
  const undo = bindTasks(undoStep);
  const main: ProcedureStep<RunObservation, TaskChange> = {
    ...bindTasks<RunObservation, TaskChange>({ observe: observeRun, plan: planRun }),
    apply: (change, signal) => applyTaskChange(change, signal, customTasks),
    preview: bindTasks<ProcedurePlan, TaskChange>({ observe: previewProcedure, plan: (_, plan) => plan }),
    cleanup: bindTasks(cleanupStep),
    undo,
    onDestroy:
      "remaining overrides are restored; complete steps are not undone, and the cluster keeps the record of each token",
  };
  return defineSection({
    name: "procedures",
    schema: buildProcedureSchema(customTasks),
    steps: { anchor: { ...ANCHOR_STEP, undo }, main },
    resolveArgs: (name: string, config: unknown, context: EntryContext) =>
      resolveProcedure(name, config, context, customTasks),
    containsSecret: (config) =>
      containsSecret(config) ||
      listSteps(config).some((step) =>
        customSteps.find(({ name }) => name === step.kind)?.containsSecret?.(step.config),
      ),
  });
}
