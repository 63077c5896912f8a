import type { Step } from "../../reconciler/step.ts";
import { ANCHOR_STEP } from "../../sdk/adapter.ts";
import { defineSection } from "../../sdk/define.ts";
import { type HubState, observeHub } from "./observe.ts";
import { planFleet } from "./plan.ts";
import { managedClustersSchema } from "./schema.ts";
import { type FleetSettings, resolveFleetSettings } from "./settings.ts";

function removeAllClusters(fleet: FleetSettings): FleetSettings {
  return { ...fleet, clusters: [], detach: [], deleteNamespaces: [], abandonWorkloads: [], errors: [] };
}

/** Reconciling an entry without clusters releases every cluster that the entry owns. */
const undo: Step<FleetSettings, HubState> = {
  observe: (fleet, cache) => observeHub(removeAllClusters(fleet), cache),
  plan: (fleet, hub, history) => planFleet(removeAllClusters(fleet), hub, history),
};

const onDestroy = "the clusters stay on the hub, with their labels, add-ons, namespaces and workloads";
const main: Step<FleetSettings, HubState> = { observe: observeHub, plan: planFleet, undo, onDestroy };
const anchor: Step<FleetSettings, unknown, unknown> = { ...ANCHOR_STEP, undo };

export const definition = defineSection({
  name: "managedClusters",
  schema: managedClustersSchema,
  steps: { anchor, main },
  resolveArgs: resolveFleetSettings,
});
