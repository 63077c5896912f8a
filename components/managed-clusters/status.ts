// Status updates for library users, independent of any stack.
import { setTimeout as delay } from "node:timers/promises";
import { ApiError, computeBackoffMs } from "../../kubernetes/api-error.ts";
import type { Client } from "../../kubernetes/client.ts";
import { getDisplayName, type ObjectRef } from "../../kubernetes/objects.ts";
import { type DiagnosticCode, RunbookError, throwError } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { ADD_ON, type HubObject, MANAGED_CLUSTER, type Status } from "./api.ts";
import { buildStatusPatch, type NewCondition, setCondition } from "./conditions.ts";

/** Mutates a copy of the status. After a conflict, the mutator is called again with a fresh copy. */
export type StatusMutator = (status: Status) => unknown;

export interface StatusOptions {
  /** How long to retry conflicts. Default: `1m`. */
  timeout?: string;
  /** The UID that the object must have. Default: the UID at the first read. */
  uid?: string;
}

export interface StatusUpdate {
  status: Status;
  isUpdated: boolean;
}

/** Creates a mutator that adds or replaces `condition`. */
export function createConditionMutator(condition: NewCondition): StatusMutator {
  return (status) => (status.conditions = setCondition(status.conditions, condition));
}

export function updateManagedClusterStatus(
  client: Client,
  name: string,
  mutators: StatusMutator[],
  options?: StatusOptions,
): Promise<StatusUpdate> {
  return updateStatus(client, { ...MANAGED_CLUSTER, name }, mutators, options);
}

export function updateManagedClusterAddOnStatus(
  client: Client,
  cluster: string,
  name: string,
  mutators: StatusMutator[],
  options?: StatusOptions,
): Promise<StatusUpdate> {
  return updateStatus(client, { ...ADD_ON, namespace: cluster, name }, mutators, options);
}

/** Applies `mutators` in order, and writes the status if it changed. If a mutator throws, nothing is written. */
export async function updateStatus(
  client: Client,
  ref: ObjectRef,
  mutators: StatusMutator[],
  { timeout = "1m", uid }: StatusOptions = {},
): Promise<StatusUpdate> {
  function throwStatusError(code: DiagnosticCode, cause: string, hint: string): never {
    throwError(code, `The status update of ${getDisplayName(ref)} failed: ${cause}.`, hint, getDisplayName(ref));
  }
  if (!(toMilliseconds(timeout) > 0))
    throwStatusError("fleet/invalid-argument", "timeout is invalid", "Use a duration such as 90s.");
  const signal = AbortSignal.timeout(Math.ceil(toMilliseconds(timeout)));
  let lastError: ApiError | undefined;
  try {
    for (let failureCount = 0; ; failureCount++) {
      const object = await client.get<HubObject>(ref, signal);
      if (!object) throwStatusError("target/not-found", "the object does not exist", "Check the name.");
      uid ??= object.metadata.uid;
      if (object.metadata.uid !== uid)
        throwStatusError("fleet/object-recreated", "the UID has changed", "Check the new object.");
      const status = structuredClone(object.status ?? {});
      for (const mutate of mutators) await mutate(status);
      const request = buildStatusPatch(object, status);
      if (!request) return { status, isUpdated: false };
      try {
        return { status: (await client.write<HubObject>(request, { signal })).status ?? {}, isUpdated: true };
      } catch (error) {
        // After any other error the write may have taken effect, and a mutator may not be idempotent.
        if (!(error instanceof ApiError && [409, 429].includes(error.status))) throw error;
        lastError = error;
      }
      // The jitter keeps concurrent writers from conflicting again.
      const delayMs = Math.max(computeBackoffMs(failureCount) * Math.random(), lastError.retryAfterMs);
      await delay(delayMs, undefined, { signal });
    }
  } catch (error) {
    if (!signal.aborted || error instanceof RunbookError) throw error;
    const cause = `timed out after ${timeout} (${lastError?.reason ?? "no response"})`;
    throwStatusError("fleet/status-timeout", cause, "Try again, or increase timeout.");
  }
}
