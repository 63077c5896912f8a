import * as z from "zod";
import { durationSchema, objectNameSchema } from "../../config/schema.ts";

export const storageVersionSchema = z.strictObject({
  crd: objectNameSchema.describe("The name of the CustomResourceDefinition, such as `widgets.example.com`."),
  version: objectNameSchema.optional().describe("The step fails unless this is the CRD's storage version."),
  timeout: durationSchema.default("30m").describe("Timeout for rewriting all objects."),
});

export type StorageVersionSpec = z.output<typeof storageVersionSchema>;
