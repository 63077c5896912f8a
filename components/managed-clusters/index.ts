import { defineClusterComponent } from "../runbook.ts";
import type { ManagedClustersArgs } from "./args.ts";
import type { ManagedClustersOutputs } from "./outputs.ts";

export type { ManagedClustersArgs, ManagedClustersOutputs };

/** Manages the clusters of an Open Cluster Management hub: registration, taints, add-ons, manifests and detachment. */
export class ManagedClusters extends defineClusterComponent<ManagedClustersArgs, ManagedClustersOutputs>(
  "managedClusters",
) {}
