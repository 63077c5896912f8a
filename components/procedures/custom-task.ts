// Adapts a custom step to a step of a procedure.
import * as z from "zod";
import { throwIfInvalid } from "../../config/schema.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import type { Task, TaskConfigContext, TaskDefinition } from "../../operations/task.ts";
import { isWrite } from "../../reconciler/change.ts";
import type { AnyStep, StepArgs } from "../../reconciler/step.ts";
import type { StepDefinition } from "../../sdk/types.ts";

interface CustomSpec {
  /** `observe` validates it for each item, because `resolveArgs` is asynchronous and may depend on the item's values. */
  config: unknown;
  context: TaskConfigContext;
  timeout: unknown;
}

interface CustomObservation {
  args: StepArgs;
  observation: unknown;
}

interface CustomChange {
  args: StepArgs;
  change: unknown;
}

const UNSUPPORTED_FUNCTIONS = ["cleanup", "getStability", "getEndpoint"] as const;

/** A procedure never undoes a complete step, so the step's `undo` and its anchor are not used. */
export function toTaskDefinition(definition: StepDefinition): TaskDefinition {
  const { name, schema, steps, stepKeys } = definition;
  const [step, ...laterSteps] = stepKeys.flatMap((key) => steps[key] ?? []).filter(({ isAnchor }) => !isAnchor);
  if (!step) throw new TypeError(`The section ${name} has no step other than an anchor.`);
  const getPlanner = (isPreview: boolean): Pick<AnyStep, "observe" | "plan"> => (isPreview && step.preview) || step;
  const task: Task<CustomSpec, CustomObservation, unknown, CustomChange> = {
    resolve(config, context) {
      throwIfInvalid(context.entry, [
        laterSteps.length > 0 && `${name} has several steps, so it can only be an entry of its own section`,
        ...UNSUPPORTED_FUNCTIONS.map((key) => step[key] && `${name} has ${key}, which a procedure does not call`),
      ]);
      const timeout = isPlainObject(config) ? config.timeout : undefined;
      return {
        config,
        context,
        timeout: z.safeParse((schema.shape as z.ZodRawShape).timeout ?? z.never(), timeout).data,
      };
    },
    describe: () => `run ${name}`,
    async observe({ config, context }, cache, { history, isPreview }) {
      const args = await definition.resolveArgs(context.entry, config, context);
      return { args, observation: await getPlanner(isPreview).observe(args, cache, history) };
    },
    plan(_, { args, observation }, { history, isPreview }) {
      const plan = getPlanner(isPreview).plan(args, observation, history);
      const actions = plan.actions.map(({ change, ...action }) => ({
        ...action,
        change: isWrite(change) ? change : { args, change },
      }));
      return { ...plan, actions };
    },
    ...(step.apply && { apply: async ({ args, change }, signal) => step.apply?.(change, signal, args) }),
    isPredictable: step.isPredictable,
  };
  return { schema, task };
}
