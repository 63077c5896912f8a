// Creates a Kubernetes Event for each change, in the background.
import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { ApiError } from "../../kubernetes/api-error.ts";
import { type Client, MAX_CONCURRENT_REQUESTS } from "../../kubernetes/client.ts";
import { buildCreateRequest, type ObjectRef } from "../../kubernetes/objects.ts";
import { toSingleLine } from "../../lib/text.ts";
import { toKubernetesTimestamp } from "../records.ts";
import type { ChangeRecord, RunRecord } from "./record.ts";

const COMPONENT = "pulumi-runbooks";
const MAX_REASON_LENGTH = 600;
const REQUEST_TIMEOUT_MS = 5000;

export class EventPublisher {
  readonly #client: Client;
  readonly #limitRequests = pLimit(MAX_CONCURRENT_REQUESTS);
  readonly #pendingRequests = new Set<Promise<unknown>>();
  readonly #forbiddenNamespaces = new Set<string>();

  constructor(client: Client) {
    this.#client = client;
  }

  /** Never fails. After an RBAC denial, it sends no more requests to that namespace. */
  publish(involvedObject: ObjectRef & { uid?: string }, change: ChangeRecord, run: RunRecord): void {
    // The API server accepts the Events of a cluster-scoped object only in this namespace.
    const namespace = involvedObject.namespace ?? "default";
    const ref = { apiVersion: "v1", kind: "Event", namespace, name: `${COMPONENT}.${randomUUID()}` };
    const timestamp = toKubernetesTimestamp(Date.parse(change.time));
    const origin = `${run.operation} of ${run.stack ?? "a stack"} by ${run.user ?? run.actor}, run ${run.id}`;
    const request = buildCreateRequest(ref, {
      involvedObject,
      type: "Normal",
      reason: `Runbook${change.verb.replace(/(?:^| )(\w)/g, (_, initial: string) => initial.toUpperCase())}`,
      message: `${change.step}: ${toSingleLine(change.reason, MAX_REASON_LENGTH)} (${origin})`,
      source: { component: COMPONENT },
      reportingComponent: COMPONENT,
      firstTimestamp: timestamp,
      lastTimestamp: timestamp,
      count: 1,
    });
    const pending = this.#limitRequests(async () => {
      if (this.#forbiddenNamespaces.has(namespace)) return;
      await this.#client.write(request, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch((error: unknown) => {
        if (error instanceof ApiError && error.isRbacDenied) this.#forbiddenNamespaces.add(namespace);
      });
    }).finally(() => this.#pendingRequests.delete(pending));
    this.#pendingRequests.add(pending);
  }

  async waitUntilIdle(): Promise<void> {
    await Promise.all(this.#pendingRequests);
  }
}
