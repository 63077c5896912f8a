import { defineClusterComponent } from "../runbook.ts";
import type { EdgeUpgradeArgs } from "./args.ts";
import type { EdgeUpgradeOutputs } from "./schema.ts";

export type { EdgeUpgradeArgs, EdgeUpgradeOutputs };

/** Moves an edge orchestrator from ingress-nginx to HAProxy under Argo CD. Later runs verify the result. */
export class EdgeUpgrade extends defineClusterComponent<EdgeUpgradeArgs, EdgeUpgradeOutputs>("edgeUpgrade") {}
