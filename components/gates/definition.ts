import { containsSecret, getSecretNames, resolveWait } from "../../operations/wait/resolve.ts";
import { waitSchema } from "../../operations/wait/schema.ts";
import { waitStep } from "../../operations/wait/step.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import { defineStep } from "../../sdk/define.ts";

export const definition = defineStep({
  name: "gates",
  schema: waitSchema,
  resolveArgs: (entry: string, config: unknown, { isSecret }: EntryContext) => resolveWait(entry, config, isSecret),
  containsSecret,
  getSecretNames,
  ...waitStep,
});
