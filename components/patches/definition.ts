import { parseSection } from "../../config/schema.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { resolvePatch } from "../../operations/patch/resolve.ts";
import { patchSchema } from "../../operations/patch/schema.ts";
import { patchStep } from "../../operations/patch/step.ts";
import { isSecretKind } from "../../operations/targets/kind.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import { defineSection } from "../../sdk/define.ts";

export const definition = defineSection({
  name: "patches",
  schema: patchSchema,
  steps: { main: patchStep },
  resolveArgs: (entry: string, config: unknown, context: EntryContext) =>
    resolvePatch(parseSection(entry, patchSchema, config), { ...context, entry }),
  containsSecret: (config) => isPlainObject(config) && isSecretKind(config.kind),
});
