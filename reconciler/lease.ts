// Mutual exclusion between runs. A namespace is locked by its own Lease if it has one, and otherwise by the system
// Lease in kube-system, which also locks cluster-scoped objects. Only a run with cluster.stateNamespace creates a
// namespace's Lease. That Lease stays after the run, so that runs with the system Lease know to acquire it too.
import { randomUUID } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import pLimit from "p-limit";
import { ApiError, computeBackoffMs, ignoreForbidden, isTransientApiError } from "../kubernetes/api-error.ts";
import { type AccessRequest, type Client, MAX_CONCURRENT_REQUESTS, SYSTEM_NAMESPACE } from "../kubernetes/client.ts";
import { LEASE, type Lease, NAMESPACE } from "../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildDeleteRequest,
  buildPatchRequest,
  getDisplayName,
  getObjectRef,
  type ObjectRef,
  type WriteRequest,
} from "../kubernetes/objects.ts";
import { createError, RunbookError, throwError } from "../lib/diagnostics.ts";
import { getProcessIdentity, hasProcessExited } from "../lib/process-identity.ts";
import { getWrites, type Plan } from "./plan.ts";
import type { ProgressListener } from "./progress.ts";

const LEASE_NAME = "pulumi-runbooks";
const RENEW_INTERVAL_MS = 4000;
const LEASE_DURATION_SECONDS = 30;
/** A holder stops writing after this long without a renewal, well before another run may take the Lease over. */
const RENEW_DEADLINE_MS = 20_000;
/** How long the holder of the system Lease may rely on a read that showed a namespace without a Lease. */
const MAX_ABSENCE_AGE_MS = 6000;
/** How long a new namespace Lease is left to the holder of the system Lease. Longer than `MAX_ABSENCE_AGE_MS`. */
const HANDOVER_DELAY_MS = 8000;
/** How long one list of Leases answers for further namespaces. Well below `MAX_ABSENCE_AGE_MS`. */
const MAX_LIST_AGE_MS = 2000;
const POLL_INTERVAL_MS = 200;

/** The state of one `#acquireLease` call. */
interface AcquireState {
  needsHandover: boolean;
  handoverDelayMs?: number;
  firstRead?: { version: string; at: number };
  reportWait(state: string): void;
}

interface LeaseList {
  /** When the request started. */
  readAt: number;
  /** Undefined if the identity may not list Leases cluster-wide. */
  leases: Lease[] | undefined;
}

/** The namespaces that a run must lock to apply `plan`. A cluster-scoped object needs `kube-system`. */
export function getLeaseNamespaces(plan: Plan<unknown>): string[] {
  const refs = [...getWrites(plan).map(({ ref }) => ref), ...plan.overrides.map(({ target }) => getObjectRef(target))];
  const namespaces = refs.flatMap(({ apiVersion, kind, namespace, name }) =>
    apiVersion === NAMESPACE.apiVersion && kind === NAMESPACE.kind
      ? [SYSTEM_NAMESPACE, name]
      : [namespace ?? SYSTEM_NAMESPACE],
  );
  return [...new Set(namespaces)];
}

function getLeaseRef(namespace: string): ObjectRef {
  return { ...LEASE, namespace, name: LEASE_NAME };
}

/** A released Lease keeps its `renewTime`. */
function isNeverAcquired(lease: Lease | undefined): boolean {
  return !lease?.spec?.holderIdentity && !lease?.spec?.renewTime;
}

/**
 * Whether another run may still hold `lease`. Throws if that run renews it. Clocks differ between machines, so the
 * holder has crashed only if this process observes no renewal for the whole duration of the Lease.
 */
function isHeld(lease: Lease, attempt: AcquireState): boolean {
  const { holderIdentity: holder, leaseDurationSeconds = LEASE_DURATION_SECONDS } = lease.spec ?? {};
  if (!holder || hasProcessExited(holder)) return false;
  if (!attempt.firstRead) attempt.reportWait(`held by ${holder}, which may have crashed`);
  attempt.firstRead ??= { version: lease.metadata.resourceVersion, at: performance.now() };
  if (attempt.firstRead.version !== lease.metadata.resourceVersion) {
    const object = getDisplayName(lease);
    const message = `Another run is changing this cluster: ${holder} holds ${object}.`;
    throwError("lease/conflict", message, "Wait for that run to finish, then run again.", object);
  }
  return performance.now() - attempt.firstRead.at < leaseDurationSeconds * 1000;
}

/** The lock on one cluster, which the steps of a run share. */
export class RunLease {
  readonly runId = `${getProcessIdentity()}/${randomUUID().slice(0, 8)}`;
  readonly #client: Client;
  readonly #lostController = new AbortController();
  /** The namespaces whose Lease this run holds. */
  readonly #acquired = new Set<string>();
  /** The namespaces without a Lease that this run has locked with the system Lease, and when each was last read. */
  readonly #absenceReadAt = new Map<string, number>();
  /** The response to this run's last write of each Lease. Its resourceVersion saves the read before the next write. */
  readonly #lastWritten = new Map<string, Lease>();
  /** The latest cluster-wide list of Leases that this run has read while it held the system Lease. */
  #leaseList: LeaseList | undefined;
  #referenceCount = 0;
  /** By the wall clock, which also advances while the machine is suspended. */
  #renewedAt = 0;
  readonly #serialize = pLimit(1);
  readonly #limitRequests = pLimit(MAX_CONCURRENT_REQUESTS);
  #renewal: AbortController | undefined;

  constructor(client: Client) {
    this.#client = client;
  }

  /** Aborted when this run can no longer verify that it holds its Leases. */
  get lostSignal(): AbortSignal {
    return this.#lostController.signal;
  }

  /** Throws if another run may have taken the Lease over, as after this process was suspended. */
  assertValid(): void {
    if (Date.now() - this.#renewedAt > RENEW_DEADLINE_MS) this.#abortAsLost(this.#client.stateNamespace);
    this.lostSignal.throwIfAborted();
  }

  isLocked(namespace = SYSTEM_NAMESPACE): boolean {
    return this.#acquired.has(namespace) || this.#absenceReadAt.has(namespace);
  }

  /** The permissions that `acquire` and `lockNamespaces` need. */
  async getRequiredAccess(namespaces: string[]): Promise<AccessRequest[]> {
    const { stateNamespace } = this.#client;
    const allNamespaces = [...new Set([stateNamespace, ...namespaces])];
    // The holder of the system Lease acquires the Lease of another namespace only if that Lease exists.
    const optional = new Set(allNamespaces.includes(SYSTEM_NAMESPACE) ? allNamespaces : []);
    for (const namespace of [SYSTEM_NAMESPACE, stateNamespace]) optional.delete(namespace);
    const { leases } = optional.size > 0 ? await this.#listLeases() : { leases: [] };
    const withLease = await this.#findNamespacesWithLease(optional, leases).catch(ignoreForbidden);
    const getVerbs = (namespace: string): string[] => {
      if (optional.has(namespace)) return !withLease ? ["get"] : withLease.has(namespace) ? ["get", "patch"] : [];
      return ["create", "get", "patch", ...(namespace === SYSTEM_NAMESPACE ? ["delete"] : [])];
    };
    return allNamespaces.flatMap((namespace) =>
      getVerbs(namespace).map((verb) => ({
        ...LEASE,
        namespace,
        verb,
        name: verb === "create" ? undefined : LEASE_NAME,
      })),
    );
  }

  /** Locks the state namespace. */
  acquire(signal: AbortSignal, onProgress: ProgressListener): Promise<void> {
    return this.#serialize(async () => {
      if (this.#referenceCount === 0) {
        this.#acquired.clear();
        this.#absenceReadAt.clear();
        this.#leaseList = undefined;
        await this.#acquireNamespaceLeases([this.#client.stateNamespace], signal, onProgress);
        this.#renewedAt = Date.now();
        this.#renewal = new AbortController();
        this.#renewPeriodically(this.#renewal.signal).catch(() => {});
        // This list overlaps the step's observation, and `lockNamespaces` then needs no request.
        if (this.#acquired.has(SYSTEM_NAMESPACE)) this.#refreshLeaseList(this.#renewal.signal).catch(() => {});
      }
      this.#referenceCount++;
    });
  }

  /**
   * Locks more namespaces until the last `release`. Returns whether it acquired a Lease. Runs cannot deadlock: a run
   * fails as soon as it sees another run renew a Lease that it needs.
   */
  async lockNamespaces(namespaces: string[], signal: AbortSignal, onProgress: ProgressListener): Promise<boolean> {
    if (this.#findUnlockedNamespaces(namespaces).length === 0) return false;
    const countBefore = this.#acquired.size;
    await this.#serialize(() => this.#acquireNamespaceLeases(namespaces, signal, onProgress));
    return this.#acquired.size !== countBefore;
  }

  /** A failed release is harmless, because the next run detects that the holder has exited or stopped renewing. */
  release(signal: AbortSignal): Promise<void> {
    return this.#serialize(async () => {
      if (--this.#referenceCount > 0) return;
      this.#renewal?.abort();
      await Promise.all([...this.#acquired].map((namespace) => this.#releaseLease(namespace, signal)));
    });
  }

  #findUnlockedNamespaces(namespaces: string[]): string[] {
    return namespaces.filter(
      (namespace) =>
        !this.#acquired.has(namespace) && Date.now() - (this.#absenceReadAt.get(namespace) ?? 0) > MAX_ABSENCE_AGE_MS,
    );
  }

  async #acquireNamespaceLeases(
    namespaces: string[],
    signal: AbortSignal,
    onProgress: ProgressListener,
  ): Promise<void> {
    const acquireAll = async (targets: string[]): Promise<void> => {
      // Every request must have ended before `release` reads `#acquired`.
      const results = await Promise.allSettled(
        targets.map((namespace) => this.#acquireLease(namespace, signal, onProgress)),
      );
      for (const result of results) if (result.status === "rejected") throw result.reason;
    };
    if (!this.#acquired.has(SYSTEM_NAMESPACE)) {
      if (!namespaces.includes(SYSTEM_NAMESPACE)) await acquireAll(this.#findUnlockedNamespaces(namespaces));
      // No Lease can be created in a namespace that is missing or terminating.
      if (this.#findUnlockedNamespaces(namespaces).length === 0) return;
      await acquireAll([SYSTEM_NAMESPACE]);
    }
    await acquireAll(await this.#recordAbsences(this.#findUnlockedNamespaces(namespaces), signal));
  }

  /** Records which of `namespaces` have no Lease, and returns the other namespaces. Requires the system Lease. */
  async #recordAbsences(namespaces: string[], signal: AbortSignal, maxAgeMs = MAX_LIST_AGE_MS): Promise<string[]> {
    if (namespaces.length === 0) return [];
    const { readAt, leases } =
      this.#leaseList && Date.now() - this.#leaseList.readAt < maxAgeMs
        ? this.#leaseList
        : await this.#refreshLeaseList(signal);
    const withLease = await this.#findNamespacesWithLease(new Set(namespaces), leases, signal);
    for (const namespace of namespaces) if (!withLease.has(namespace)) this.#absenceReadAt.set(namespace, readAt);
    return [...withLease];
  }

  /** Only a completed list is shared, so no caller depends on the signal of another. */
  async #refreshLeaseList(signal: AbortSignal): Promise<LeaseList> {
    return (this.#leaseList = await this.#listLeases(signal));
  }

  async #listLeases(signal?: AbortSignal): Promise<LeaseList> {
    const readAt = Date.now();
    const list = await this.#client.list<Lease>({ ...LEASE, name: LEASE_NAME }, signal).catch(ignoreForbidden);
    return { readAt, leases: list?.items };
  }

  async #findNamespacesWithLease(
    namespaces: Set<string>,
    listed: Lease[] | undefined,
    signal?: AbortSignal,
  ): Promise<Set<string>> {
    const leases = listed ?? (await Promise.all(namespaces.values().map((name) => this.#readLease(name, signal))));
    return namespaces.intersection(new Set(leases.map((lease) => lease?.metadata.namespace)));
  }

  /** Returns without the Lease if `namespace` is missing or terminating. */
  async #acquireLease(namespace: string, signal: AbortSignal, onProgress: ProgressListener): Promise<void> {
    const attempt: AcquireState = {
      needsHandover: namespace !== SYSTEM_NAMESPACE && !this.#acquired.has(SYSTEM_NAMESPACE),
      reportWait: (state) =>
        onProgress({ type: "waiting", waits: [{ object: getDisplayName(getLeaseRef(namespace)), state }] }),
    };
    // The system Lease exists only while a run holds it, so its creation usually succeeds without a read.
    const isCreated =
      namespace === SYSTEM_NAMESPACE && (await this.#tryWrite(this.#buildHolderRequest(namespace, undefined), signal));
    for (let failureCount = 0; !isCreated;) {
      try {
        const lease = await this.#readLease(namespace, signal);
        if (lease?.spec?.holderIdentity === this.runId) break;
        if (!lease && attempt.needsHandover) {
          await this.#writeLease(buildCreateRequest(getLeaseRef(namespace), {}), signal);
        } else if (lease && ((await this.#isHandoverPending(lease, attempt, signal)) || isHeld(lease, attempt))) {
          await delay(POLL_INTERVAL_MS, undefined, { signal });
        } else {
          await this.#writeLease(this.#buildHolderRequest(namespace, lease), signal);
          break;
        }
      } catch (error) {
        if (error instanceof ApiError && error.isNamespaceUnavailable && namespace !== SYSTEM_NAMESPACE) return;
        if (!isTransientApiError(error) && !(error instanceof ApiError && error.isStale)) throw error;
        await delay(computeBackoffMs(failureCount++, error), undefined, { signal });
      }
    }
    this.#acquired.add(namespace);
    this.#absenceReadAt.delete(namespace);
  }

  /** A run with the system Lease may be writing in the namespace of the new `lease`, and must acquire `lease` first. */
  async #isHandoverPending(lease: Lease, attempt: AcquireState, signal: AbortSignal): Promise<boolean> {
    if (!attempt.needsHandover || !isNeverAcquired(lease)) return false;
    attempt.firstRead ??= { version: lease.metadata.resourceVersion, at: performance.now() };
    if (attempt.handoverDelayMs === undefined) {
      const isUnlocked = await this.#readLease(SYSTEM_NAMESPACE, signal).then((found) => !found, ignoreForbidden);
      attempt.handoverDelayMs = isUnlocked ? 0 : HANDOVER_DELAY_MS;
      const state = `the Lease is new, and a cluster-wide run has ${HANDOVER_DELAY_MS / 1000}s to acquire it first`;
      if (!isUnlocked) attempt.reportWait(state);
    }
    return performance.now() - attempt.firstRead.at < attempt.handoverDelayMs;
  }

  async #releaseLease(namespace: string, signal: AbortSignal): Promise<void> {
    for (let failureCount = 0; failureCount < 4 && !signal.aborted; failureCount++) {
      try {
        const lease = this.#lastWritten.get(namespace) ?? (await this.#readLease(namespace, signal));
        if (lease?.spec?.holderIdentity !== this.runId) return;
        const write =
          namespace === SYSTEM_NAMESPACE
            ? buildDeleteRequest(lease)
            : buildPatchRequest(lease, { spec: { holderIdentity: null } });
        return void (await this.#writeLease(write, signal));
      } catch {
        // Retried with a fresh read.
      }
    }
  }

  async #renewPeriodically(signal: AbortSignal): Promise<never> {
    for (;;) {
      await delay(RENEW_INTERVAL_MS, undefined, { signal });
      this.assertValid();
      const attempt = AbortSignal.any([signal, this.lostSignal, AbortSignal.timeout(RENEW_INTERVAL_MS)]);
      try {
        await Promise.all([...this.#acquired].map((namespace) => this.#renewLease(namespace, attempt)));
        const withNewLease = await this.#recordAbsences([...this.#absenceReadAt.keys()], attempt, 0);
        await Promise.all(withNewLease.map((namespace) => this.#renewLease(namespace, attempt)));
        this.#renewedAt = Date.now();
      } catch {
        // Retried until `assertValid` aborts the run.
      }
    }
  }

  /** Also acquires a Lease that was created in a namespace that this run had locked with the system Lease. */
  async #renewLease(namespace: string, signal: AbortSignal): Promise<void> {
    const written = this.#lastWritten.get(namespace);
    if (written && (await this.#tryWrite(this.#buildHolderRequest(namespace, written), signal))) return;
    const lease = await this.#readLease(namespace, signal);
    if (!isNeverAcquired(lease) && lease?.spec?.holderIdentity !== this.runId) this.#abortAsLost(namespace);
    if (!lease && namespace !== SYSTEM_NAMESPACE && this.#acquired.has(SYSTEM_NAMESPACE)) {
      this.#acquired.delete(namespace);
      this.#absenceReadAt.set(namespace, 0);
      return;
    }
    try {
      await this.#writeLease(this.#buildHolderRequest(namespace, lease), signal);
      this.#acquired.add(namespace);
      this.#absenceReadAt.delete(namespace);
    } catch (error) {
      if (!(error instanceof ApiError && error.isNamespaceUnavailable && !lease)) throw error;
      // The Lease was deleted with its namespace. A further write there locks the namespace again.
      this.#acquired.delete(namespace);
    }
  }

  #readLease(namespace: string, signal?: AbortSignal): Promise<Lease | undefined> {
    return this.#limitRequests(() => this.#client.get<Lease>(getLeaseRef(namespace), signal));
  }

  async #writeLease(write: WriteRequest, signal: AbortSignal): Promise<void> {
    const namespace = write.ref.namespace ?? SYSTEM_NAMESPACE;
    this.#lastWritten.delete(namespace);
    const lease = await this.#limitRequests(() => this.#client.write<Lease>(write, { signal }));
    if (write.verb !== "delete" && lease.spec?.holderIdentity === this.runId) this.#lastWritten.set(namespace, lease);
  }

  /** Returns whether `write` succeeded. After a failure, the caller must read the Lease. */
  #tryWrite(write: WriteRequest, signal: AbortSignal): Promise<boolean> {
    return this.#writeLease(write, signal).then(
      () => true,
      () => false,
    );
  }

  #abortAsLost(namespace: string): void {
    const message = `This run lost ${getDisplayName(getLeaseRef(namespace))}, so it stopped writing.`;
    const hint = "Run up again, which also restores any temporary override.";
    this.#lostController.abort(new RunbookError(createError("lease/lost", message, hint)));
  }

  #buildHolderRequest(namespace: string, lease: Lease | undefined): WriteRequest {
    const renewTime = new Date().toISOString().replace("Z", "000Z");
    const spec = { holderIdentity: this.runId, leaseDurationSeconds: LEASE_DURATION_SECONDS, renewTime };
    return lease ? buildPatchRequest(lease, { spec }) : buildCreateRequest(getLeaseRef(namespace), { spec });
  }
}
