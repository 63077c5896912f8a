import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import { kindSchemaFields } from "../targets/kind.ts";
import { labelMapSchema, selectorSchema, targetNameSchema } from "../targets/syntax.ts";

export const deleteSchema = z
  .strictObject({
    ...kindSchemaFields,
    names: z.array(targetNameSchema).optional().describe("The objects to delete. Set either this or `selector`."),
    selector: z
      .union([selectorSchema, labelMapSchema])
      .optional()
      .describe("A label selector in kubectl's syntax, or a map of labels. Must not be empty."),
    allNamespaces: booleanSchema.default(false).describe("Deletes in every namespace. Replaces `namespace`."),
    cascade: z
      .enum(["background", "foreground", "orphan"])
      .default("background")
      .describe("`foreground` also waits until the dependents are deleted. `orphan` keeps the dependents."),
    removeFinalizers: z
      .array(z.string())
      .default([])
      .describe("The finalizers to remove. The deletion waits for all other finalizers."),
    allowDataLoss: booleanSchema
      .default(false)
      .describe(
        "Allows deleting Namespaces, CRDs, PersistentVolumes and PersistentVolumeClaims, including by garbage collection.",
      ),
    allowRunning: booleanSchema
      .default(false)
      .describe("Allows deleting a running Job or its CronJob. Otherwise the deletion waits for the Job."),
    timeout: durationSchema.default("5m").describe("Timeout for the deletion of the objects."),
  })
  .refine(
    ({ names, selector }) => Boolean(names?.length) !== Boolean(selector),
    "expected either names or a selector that is not empty",
  )
  .refine(
    ({ namespace, allNamespaces }) => !(namespace && allNamespaces),
    "expected namespace or allNamespaces, not both",
  );

export type DeleteSpec = z.output<typeof deleteSchema> & {
  entry: string;
  /** In a procedure, a controller may replace a deleted object. */
  allowsRecreation?: boolean;
};
