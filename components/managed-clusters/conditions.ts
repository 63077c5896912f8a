import { isDeepStrictEqual } from "node:util";
import { type Condition, getObjectRef, type WriteRequest } from "../../kubernetes/objects.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { createMergePatch } from "../../lib/field-path.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import type { HubObject, Status } from "./api.ts";

export const REASON_PATTERN = /^[A-Za-z]([A-Za-z0-9_,:]{0,1022}[A-Za-z0-9_])?$/;
export const REASON_FORMAT = "expected a word such as WaveTwo: a letter, then letters, digits and _, and no hyphen";

export interface NewCondition extends Condition {
  status: "True" | "False" | "Unknown";
  reason: string;
}

/** Returns `conditions` with the condition added or replaced. `lastTransitionTime` changes only if `status` changes. */
export function setCondition(
  conditions: Condition[] | null | undefined,
  { type, status, reason, message = "", observedGeneration, lastTransitionTime }: NewCondition,
  now = Date.now(),
): Condition[] {
  if (!reason || !REASON_PATTERN.test(reason))
    throwError("fleet/invalid-argument", `The reason of condition ${type}: ${REASON_FORMAT}.`, "Correct the reason.");
  const existing = conditions ?? [];
  const previous = existing.find((condition) => condition.type === type);
  const updated = {
    type,
    status,
    reason,
    message,
    ...(observedGeneration && { observedGeneration }),
    lastTransitionTime:
      (previous?.status === status ? previous.lastTransitionTime : undefined) ??
      toKubernetesTimestamp(lastTransitionTime ? Date.parse(lastTransitionTime) : now),
  };
  return previous ? existing.with(existing.indexOf(previous), updated) : [...existing, updated];
}

export function removeConditions(conditions: Condition[] | null | undefined, ...types: string[]): Condition[] {
  return (conditions ?? []).filter(({ type }) => !types.includes(type));
}

/** Returns undefined if `object` already has `status`. A merge patch replaces whole lists, so it needs preconditions. */
export function buildStatusPatch(object: HubObject, status: Status): WriteRequest | undefined {
  const [before, after] = [normalizeStatus(object.status ?? {}), normalizeStatus(status)];
  if (isDeepStrictEqual(before, after)) return undefined;
  const { uid, resourceVersion } = object.metadata;
  const body = { metadata: { uid, resourceVersion }, status: createMergePatch(before, after) };
  return { verb: "patch", ref: getObjectRef(object), subresource: "status", body };
}

/** Drops undefined fields, and an empty list of conditions. */
function normalizeStatus(status: Status): Status {
  const conditions = status.conditions?.length ? status.conditions : undefined;
  return JSON.parse(JSON.stringify({ ...status, conditions })) as Status;
}
