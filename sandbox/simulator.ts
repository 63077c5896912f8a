import { setTimeout as delay } from "node:timers/promises";
import { ApiError } from "../kubernetes/api-error.ts";
import type { Client } from "../kubernetes/client.ts";
import { ObjectCache } from "../kubernetes/object-cache.ts";
import { getObjectRef, type KubeObject, type WriteRequest } from "../kubernetes/objects.ts";

/** One reconciliation of a simulated controller. It may return a requeue delay in milliseconds. */
export type Simulator = (cache: ObjectCache) => Promise<number | void>;

/** Runs `simulator` after every change to the objects that it reads, until `signal` is aborted. */
export async function runSimulator(client: Client, simulator: Simulator, signal: AbortSignal): Promise<void> {
  const cache = new ObjectCache(client, signal);
  while (!signal.aborted) {
    try {
      await cache.waitForChange((await simulator(cache)) ?? Infinity);
    } catch (error) {
      if (!signal.aborted && !(error instanceof ApiError)) throw error;
      cache.reset();
      await delay(50);
    }
  }
}

/** The request fails if `object` has been recreated with another UID. */
export function buildStatusPatch(object: KubeObject, status: object): WriteRequest {
  return {
    verb: "patch",
    ref: getObjectRef(object),
    subresource: "status",
    body: { metadata: { uid: object.metadata.uid }, status },
  };
}
