import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import { kindSchemaFields } from "../targets/kind.ts";
import { labelMapSchema, selectorSchema } from "../targets/syntax.ts";

/** The keys of a patch other than those that select its target. */
export const changeSchemaFields = {
  set: z
    .record(z.string(), z.unknown())
    .default({})
    .describe("Values by field path, such as `spec.replicas: 2`. Maps and lists of named items are merged."),
  remove: z.array(z.string()).default([]).describe("The paths of the fields to remove."),
  addFinalizers: z.array(z.string()).default([]).describe("The finalizers to add."),
  removeFinalizers: z.array(z.string()).default([]).describe("The finalizers to remove."),
  takeOver: booleanSchema.default(false).describe("Makes this entry the only owner of fields that another stack sets."),
  timeout: durationSchema.default("2m").describe("Timeout for applying the patch."),
};

export const patchSchema = z.strictObject({
  ...kindSchemaFields,
  name: z
    .string("expected the object's name")
    .optional()
    .describe("The name of the target, which must exist. Set either this or `selector`."),
  selector: z
    .union([selectorSchema, labelMapSchema])
    .optional()
    .describe("Patches each matching object: a label selector in kubectl's syntax, or a map of labels."),
  subresource: z
    .enum(["status", "scale", "resize", "finalize"])
    .optional()
    .describe("Writes through this subresource. Such a patch is never undone."),
  ...changeSchemaFields,
  allowDataLoss: booleanSchema
    .default(false)
    .describe("Allows `subresource: finalize`, and scaling down a StatefulSet that then deletes its volume claims."),
});
