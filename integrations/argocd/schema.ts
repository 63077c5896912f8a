// Config keys that the sections that sync Applications have in common.
import * as z from "zod";
import { booleanSchema, namespacedNameSchema, objectNameSchema } from "../../config/schema.ts";
import { toMilliseconds } from "../../lib/duration.ts";

export const acceptUnknownSyncWindows = z
  .array(objectNameSchema)
  .default([])
  .describe("Names of AppProjects whose Applications may be synced even if their sync windows cannot be read.");

export const syncSchemaFields = {
  allowDataLoss: booleanSchema
    .default(false)
    .describe("Allow a sync to prune the volumes, claims, Namespaces and CRDs that the plan lists."),
  acceptUnknownSyncWindows,
  neverReplace: z
    .array(namespacedNameSchema)
    .default([])
    .describe("Jobs, as `namespace/name`, that must not run again. The run fails if such a Job blocks a sync."),
};

export type SyncSettings<Config> = Omit<Config, "patience"> & { degradedTimeoutMs: number };

/** Maps the documented config key `patience` to `degradedTimeoutMs`. */
export function toSyncSettings<Config extends { patience: string }>(config: Config): SyncSettings<Config> {
  const { patience, ...settings } = config;
  return { ...settings, degradedTimeoutMs: toMilliseconds(patience) };
}
