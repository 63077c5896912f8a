import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import { isSecretKind, kindSchemaFields } from "../../operations/targets/kind.ts";
import { selectorSchema, targetNameSchema } from "../../operations/targets/syntax.ts";
import type { TaskDefinition } from "../../operations/task.ts";
import { parseJsonPath } from "../../operations/wait/json-path.ts";
import { OVERRIDE_TASKS, STEP_TASKS } from "./tasks.ts";

export const BUILT_IN_VALUES = ["name", "namespace", "kind"];

const MAX_TASK_COUNT = 100;
const MAX_UNAVAILABLE_ERROR = "expected a count from 1, or a percentage from 1% to 100%";

/** A list of maps, each with one key of `definitions`. */
function buildTaskListSchema(
  definitions: Record<string, Pick<TaskDefinition, "schema">>,
  noun: string,
): z.ZodArray<z.ZodType> {
  const fields = Object.entries(definitions).map(([kind, { schema }]) => {
    return [kind, schema.optional().describe(`The arguments of a \`${kind}\` ${noun}.`)] as const;
  });
  const taskSchema = z
    .strictObject(Object.fromEntries(fields))
    .refine(
      (config) => Object.keys(config).length === 1 && Object.values(config)[0] !== undefined,
      `expected exactly one of ${Object.keys(definitions).join(", ")}, with its arguments`,
    );
  return z.array(taskSchema).max(MAX_TASK_COUNT, `expected at most ${MAX_TASK_COUNT} items`);
}

const forEachSchema = z
  .strictObject({
    ...kindSchemaFields,
    kind: kindSchemaFields.kind.describe("The kind of the items, by any name that kubectl accepts."),
    namespace: kindSchemaFields.namespace.describe("The namespace of the items."),
    allNamespaces: booleanSchema.default(false).describe("Selects items in every namespace. Replaces `namespace`."),
    selector: selectorSchema.optional().describe("A label selector. Default: every object of the kind."),
    names: z.array(targetNameSchema).min(1).optional().describe("Limits the items to these names, which must exist."),
    maxUnavailable: z
      .union(
        [z.int().min(1), z.string().regex(/^([1-9]\d*|([1-9]\d?|100)%)$/, MAX_UNAVAILABLE_ERROR)],
        MAX_UNAVAILABLE_ERROR,
      )
      .default(1)
      .describe("How many items run at the same time: a count, or a percentage that is rounded down to at least 1."),
    values: z
      .record(
        z.string().regex(/^[a-z][a-zA-Z\d]*$/, "expected a name in camel case, such as internalIp"),
        z.string().refine((text) => parseJsonPath(text) !== undefined, "expected a JSONPath, such as .spec.nodeName"),
      )
      .default({})
      .describe("JSONPaths into the item, by name. `internalIp` becomes `${item.internalIp}` and `ITEM_INTERNAL_IP`."),
  })
  .refine(
    ({ namespace, allNamespaces }) => !(namespace && allNamespaces),
    "expected namespace or allNamespaces, not both",
  )
  .refine(
    ({ values }) => !BUILT_IN_VALUES.some((name) => Object.hasOwn(values, name)),
    `expected no value named ${BUILT_IN_VALUES.join(", ")}, which every item has`,
  )
  .refine(
    ({ kind, values }) => !isSecretKind(kind) || Object.keys(values).length === 0,
    "expected no values for Secrets, because the procedure's record stores them unencrypted",
  );

export const procedureSchema = z.strictObject({
  token: z
    .string("expected a string, such as a ticket number")
    .describe("Any string. The procedure runs once for each value."),
  forEach: forEachSchema.optional().describe("Runs the overrides and steps for each selected object, in name order."),
  overrides: buildTaskListSchema(OVERRIDE_TASKS, "override")
    .default([])
    .describe("Temporary changes, applied in order before the steps, and restored in reverse after them."),
  steps: buildTaskListSchema(STEP_TASKS, "step").default([]).describe("The steps, which run in order."),
  onFailure: z
    .enum(["restore", "keep"])
    .default("restore")
    .describe("`keep` leaves the overrides after a failure, until the next `up` or `destroy`."),
  interrupted: z
    .record(z.string(), z.enum(["done", "retry"]))
    .default({})
    .describe("The decision about each interrupted `exec` or `command`, by the key that the error names."),
  timeout: durationSchema.default("24h").describe("Timeout for one run of the whole procedure. Each step has its own."),
});

/** `procedureSchema`, whose `steps` also accepts the keys of `customTasks`. */
export function buildProcedureSchema(
  customTasks: Record<string, Pick<TaskDefinition, "schema">>,
): typeof procedureSchema {
  if (Object.keys(customTasks).length === 0) return procedureSchema;
  const steps = buildTaskListSchema({ ...STEP_TASKS, ...customTasks }, "step").default([]);
  return procedureSchema.extend({ steps: steps.describe(procedureSchema.shape.steps.description ?? "") });
}

export type ProcedureConfig = z.output<typeof procedureSchema>;

export interface ProcedureOutputs {
  /** When the procedure finished for its token, in RFC 3339 format. */
  finishedAt: string;
  /** 1 without `forEach`. */
  itemCount: number;
}
