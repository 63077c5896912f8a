// Ends the ownership of clusters and of their dependent objects.
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import { buildPatchRequest, type MergePatch } from "../../kubernetes/objects.ts";
import type { Action } from "../../reconciler/change.ts";
import { isOwnedBy } from "../../reconciler/ownership.ts";
import { buildAction, type ObjectPlan, planDeletion } from "./actions.ts";
import { ADD_ON, type HubObject } from "./api.ts";
import type { ClusterContext, HubState } from "./observe.ts";
import type { ClusterPlan } from "./outputs.ts";
import { planConditions } from "./owned-conditions.ts";
import { getOwnerRecord, OWNER_KEY, tryGetOwnerRecord } from "./ownership.ts";
import { removeTaints } from "./taints.ts";

/** The agent needs the roles and bindings with this prefix. */
const AGENT_RBAC_PREFIX = "open-cluster-management:managedcluster:";

/** Releases a cluster that is no longer listed. Its labels, cluster set and add-ons stay, because workloads use them. */
export function planRelease({ fleet, hub, name, live }: ClusterContext): ClusterPlan {
  const plans = (hub.ownedDependents.get(name) ?? []).map((object) => {
    const isKept = object.kind === ADD_ON.kind || object.metadata.name.startsWith(AGENT_RBAC_PREFIX);
    return planCleanup(object, hub, `${name} is no longer listed`, isKept);
  });
  const actions = plans.flatMap((plan) => plan.actions);
  const record = tryGetOwnerRecord(live);
  if (live && isOwnedBy(fleet, record)) {
    const removedTaints = record?.taints ?? [];
    const { taints, isUpdated } = removeTaints(live.spec?.taints, ...removedTaints);
    const reason = `the cluster stays on the hub with its workloads${isUpdated ? `; remove the taints ${removedTaints.join(" ")}` : ""}`;
    const [patch, values] = isUpdated ? [{ spec: { taints } }, { removedTaints }] : [{}, {}];
    actions.push(...planOwnerRemoval(live, hub, reason, patch, values));
  }
  return { name, state: "releasing", detail: plans.find((plan) => plan.waitReason)?.waitReason, actions, errors: [] };
}

/** Deletes an owned object that is no longer desired, or releases it if it `isKept`, is a Namespace or was adopted. */
export function planCleanup(object: HubObject, hub: HubState, reason: string, isKept = false): ObjectPlan {
  const isReleased = isKept || object.kind === NAMESPACE.kind || getOwnerRecord(object)?.isAdopted;
  return isReleased ? { actions: planOwnerRemoval(object, hub, reason) } : planDeletion(object, reason);
}

/** Removes the owned conditions first, because only the owner record lists them. */
function planOwnerRemoval(
  object: HubObject,
  hub: HubState,
  reason: string,
  patch?: MergePatch,
  values?: Action["values"],
): Action[] {
  const statusUpdates = planConditions(object, [], hub.now);
  const metadata = { labels: { [OWNER_KEY]: null }, annotations: { [OWNER_KEY]: null } };
  const change = buildPatchRequest(object, { metadata, ...patch });
  return [...statusUpdates, buildAction("release", change, reason, { isDue: statusUpdates.length === 0, values })];
}
