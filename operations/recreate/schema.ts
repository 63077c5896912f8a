import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import type { PatchSpec } from "../patch/resolve.ts";
import { changeSchemaFields } from "../patch/schema.ts";
import { kindSchemaFields } from "../targets/kind.ts";
import { targetNameSchema } from "../targets/syntax.ts";

export const recreateSchema = z
  .strictObject({
    ...kindSchemaFields,
    name: targetNameSchema.describe("The name of the target, which must exist."),
    set: changeSchemaFields.set,
    remove: changeSchemaFields.remove,
    allowFinalizers: booleanSchema
      .default(false)
      .describe("Allows a target with finalizers, whose controllers may delete what the target stands for."),
    timeout: durationSchema.default("5m").describe("Timeout for the deletion and the creation."),
  })
  .refine(({ set, remove }) => Object.keys(set).length + remove.length > 0, "expected set or remove");

export type RecreateSpec = Omit<z.output<typeof recreateSchema>, "set" | "remove"> &
  Pick<PatchSpec, "entry" | "fields" | "assignments">;
