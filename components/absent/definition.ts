import { parseSection } from "../../config/schema.ts";
import { observeDelete } from "../../operations/delete/observe.ts";
import { planDelete } from "../../operations/delete/plan.ts";
import { deleteSchema, type DeleteSpec } from "../../operations/delete/schema.ts";
import { defineStep } from "../../sdk/define.ts";

export const definition = defineStep({
  name: "absent",
  schema: deleteSchema,
  resolveArgs: (entry: string, config: unknown): DeleteSpec => ({
    ...parseSection(entry, deleteSchema, config),
    entry,
  }),
  observe: observeDelete,
  plan: planDelete,
  isPredictable: true,
  onDestroy: "deleted objects are not recreated",
});
