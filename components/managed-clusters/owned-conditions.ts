// Plans the status conditions that the entry owns on a ManagedCluster or an add-on.
import { buildPatchRequest, findStatusCondition } from "../../kubernetes/objects.ts";
import type { Action } from "../../reconciler/change.ts";
import { buildAction } from "./actions.ts";
import type { HubObject } from "./api.ts";
import { buildStatusPatch, type NewCondition, removeConditions, setCondition } from "./conditions.ts";
import { tryGetOwnerRecord } from "./ownership.ts";

/** The condition types for the owner record. A type that is no longer desired stays until the status has lost it. */
export function getOwnedConditionTypes(live: HubObject | undefined, desired: NewCondition[]): string[] {
  return [...desired.map(({ type }) => type), ...(live ? getObsoleteConditionTypes(live, desired) : [])];
}

function getObsoleteConditionTypes(live: HubObject, desired: NewCondition[]): string[] {
  const ownedTypes = tryGetOwnerRecord(live)?.conditions ?? [];
  return ownedTypes.filter((type) => findStatusCondition(live, type) && !desired.some((item) => item.type === type));
}

/** Sets the `desired` conditions on `live`, and removes the other conditions that the entry owns. */
export function planConditions(live: HubObject, desired: NewCondition[], now: number): Action[] {
  const obsoleteTypes = getObsoleteConditionTypes(live, desired);
  if (desired.length + obsoleteTypes.length === 0) return [];
  let conditions = removeConditions(live.status?.conditions, ...obsoleteTypes);
  for (const condition of desired) conditions = setCondition(conditions, condition, now);
  const change = buildStatusPatch(live, { ...live.status, conditions });
  if (!change) return [];
  const removals = obsoleteTypes.map((type) => [type, null] as const);
  const entries = [...desired.map((condition) => [condition.type, condition] as const), ...removals];
  const reasons = entries.map(([type, condition]) => (condition ? `${type}=${condition.status}` : `remove ${type}`));
  const values = Object.fromEntries(entries.map(([type, condition]) => [`conditions.${type}`, condition]));
  return [buildAction("mark", change, reasons.join(", "), { values })];
}

/** Lists the record patch that follows the removal of a condition. It is never due, because the next plan builds it. */
export function planRecordUpdate(live: HubObject, desired: NewCondition[]): Action[] {
  const obsoleteTypes = getObsoleteConditionTypes(live, desired);
  if (obsoleteTypes.length === 0) return [];
  const reason = `remove ${obsoleteTypes.join(", ")} from the ownership annotation`;
  return [buildAction("patch", buildPatchRequest(live, {}), reason, { isDue: false, values: {} })];
}
