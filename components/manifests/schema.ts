import * as z from "zod";
import { booleanSchema, durationSchema, objectNameSchema } from "../../config/schema.ts";

export const manifestsSchema = z
  .strictObject({
    files: z
      .array(z.string())
      .default([])
      .describe("YAML or JSON files, directories of such files, or glob patterns such as `manifests/*.yaml`."),
    objects: z.array(z.record(z.string(), z.unknown())).default([]).describe("Inline objects, in addition to `files`."),
    namespace: objectNameSchema.optional().describe("The namespace of objects that have none. Default: the context's."),
    allowDataLoss: booleanSchema
      .default(false)
      .describe("Allows deleting the entry's Namespaces, CRDs, volumes and claims. Takes effect with the next `up`."),
    timeout: durationSchema.default("10m").describe("How long the provider waits for each object to be ready."),
  })
  .refine(({ files, objects }) => files.length + objects.length > 0, "expected files or objects");

export type ManifestsSettings = z.output<typeof manifestsSchema>;

export interface ManifestsOutputs {
  /** The declared objects, as `Kind namespace/name`. */
  objects: string[];
  /** The `objects` that have Pulumi's `protect`. Absent if no object is of a kind that stores data. */
  protectedObjects?: string[];
}
