import * as z from "zod";
import { booleanSchema, durationSchema, namespacedNameSchema } from "../../config/schema.ts";
import { syncSchemaFields, type SyncSettings } from "../../integrations/argocd/schema.ts";

export const applicationsSchema = z.strictObject({
  root: namespacedNameSchema.describe("The root Application of the tree, as `namespace/name`. Children are optional."),
  ignore: z
    .array(z.string())
    .default([])
    .describe("Applications, by name or as `namespace/name`, to exclude from the run, with their descendants."),
  prune: booleanSchema.default(false).describe("Prune at the root even if the root's sync policy does not prune."),
  ...syncSchemaFields,
  removeOrphanedWebhooks: booleanSchema
    .default(false)
    .describe("Remove an admission webhook that blocks a sync if its Service does not exist."),
  timeout: durationSchema.default("20m").describe("Timeout for the whole tree to become Synced and Healthy."),
  patience: durationSchema
    .default("1m")
    .describe("Timeout for an Application that is Degraded or has a transient error."),
});

export type Settings = SyncSettings<z.output<typeof applicationsSchema>>;

export interface HealthyApplicationsOutputs {
  /** The Applications of the tree, as `namespace/name`. */
  applications: string[];
}
