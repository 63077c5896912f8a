import { parseSection } from "../../config/schema.ts";
import { observeRestarts } from "../../operations/restart/observe.ts";
import { planRestarts } from "../../operations/restart/plan.ts";
import { restartSchema } from "../../operations/restart/schema.ts";
import { defineStep } from "../../sdk/define.ts";

export const definition = defineStep({
  name: "restarts",
  schema: restartSchema,
  resolveArgs: (entry: string, config: unknown) => parseSection(entry, restartSchema, config),
  observe: observeRestarts,
  plan: planRestarts,
  isPredictable: true,
  onDestroy: "the pod template's annotation is kept, because removing it would restart the pods",
});
