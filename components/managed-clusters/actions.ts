// Builders for this section's actions. Each action has `mayFail`, so that an API error fails only its own cluster.
import { buildDeleteRequest, describeTermination, getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import type { Action, Verb } from "../../reconciler/change.ts";
import type { HubObject } from "./api.ts";

/** The remaining work for one object. */
export interface ObjectPlan {
  actions: Action[];
  /** Set while the object is not ready, or not yet deleted. */
  waitReason?: string;
}

export function buildAction(verb: Verb, change: Action["change"], reason: string, fields?: Partial<Action>): Action {
  return { verb, object: getDisplayName(change.ref), reason, change, isDue: true, mayFail: true, ...fields };
}

export function planDeletion(object: HubObject, reason: string, verb: Verb = "delete"): ObjectPlan {
  return isTerminating(object)
    ? { actions: [], waitReason: `${getDisplayName(object)} is ${describeTermination(object)}` }
    : { actions: [buildAction(verb, buildDeleteRequest(object), reason, { uid: object.metadata.uid })] };
}

/** Keeps `actions` in the preview, but makes none of them due. */
export function postponeActions(actions: Action[]): Action[] {
  return actions.map((action) => ({ ...action, isDue: false }));
}

export function postponeActionsUnlessDue(isDue: boolean, actions: Action[]): Action[] {
  return isDue ? actions : postponeActions(actions);
}
