import { defineClusterComponent } from "../runbook.ts";
import type { HealthyApplicationsArgs } from "./args.ts";
import type { HealthyApplicationsOutputs } from "./schema.ts";

export type { HealthyApplicationsArgs, HealthyApplicationsOutputs };

/** Syncs a tree of Argo CD Applications, repairs what blocks the syncs, and waits until the tree is healthy. */
export class HealthyApplications extends defineClusterComponent<HealthyApplicationsArgs, HealthyApplicationsOutputs>(
  "applications",
) {}
