// A patch whose target is an Argo CD Application.
import * as z from "zod";
import { booleanSchema, namespacedNameSchema, parseSection } from "../../config/schema.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import { parseNamespacedName } from "../../kubernetes/objects.ts";
import { resolvePatch } from "../../operations/patch/resolve.ts";
import { changeSchemaFields } from "../../operations/patch/schema.ts";
import { patchStep } from "../../operations/patch/step.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import { defineSection } from "../../sdk/define.ts";

const schema = z.strictObject({
  application: namespacedNameSchema.describe("The Application, as `namespace/name`."),
  autoSync: booleanSchema.optional().describe("Disables or enables auto-sync, on any version of Argo CD."),
  ...changeSchemaFields,
});

const AUTOMATED_PATH = "spec.syncPolicy.automated";
const ENABLED_PATH = `${AUTOMATED_PATH}.enabled`;

export const definition = defineSection({
  name: "applicationPatches",
  schema,
  steps: { main: patchStep },
  resolveArgs(entry: string, config: unknown, context: EntryContext) {
    const { application, autoSync, ...change } = parseSection(entry, schema, config);
    const set = autoSync ? { [AUTOMATED_PATH]: {}, ...change.set } : change.set;
    const remove = [...change.remove, ...(autoSync === undefined ? [] : [autoSync ? ENABLED_PATH : AUTOMATED_PATH])];
    const target = { ...APPLICATION, ...parseNamespacedName(application), allowDataLoss: false };
    return {
      ...resolvePatch({ ...target, ...change, set, remove }, { ...context, entry }),
      // The CRD of an older Argo CD does not have this field.
      uncheckedPaths: autoSync ? [ENABLED_PATH.split(".")] : [],
    };
  },
});
