import { EventEmitter, once, setMaxListeners } from "node:events";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { ApiError, ignoreForbidden } from "./api-error.ts";
import { matchBuiltInKind } from "./built-in-kinds.ts";
import type { Client, ObjectQuery } from "./client.ts";
import { matchKind, type ServedKind } from "./discovery.ts";
import { type CachedObject, Informer, type PageOptions } from "./informer.ts";
import { CRD, hasKind, SECRET } from "./kinds.ts";
import {
  getDisplayName,
  getNamespacedName,
  isTerminating,
  type KubeObject,
  type ObjectRef,
  omitResourceVersion,
  type WriteRequest,
} from "./objects.ts";
import { getQueryKey } from "./query.ts";

/** The interval of `poll` is this fraction of the time since the first poll, within these bounds. */
const POLL_INTERVAL = { fraction: 0.1, minMs: 200, maxMs: 5000 };

/** Above this count, `releaseUnusedInformers` stops informers. */
const MAX_IDLE_INFORMERS = 100;

/** `getAll` sends up to this many narrow lists, by name or by namespace, instead of one wider list. */
const MAX_NARROW_LISTS = 4;

type ListOptions = Pick<ObjectQuery, "isMetadataOnly" | "omit" | "relistKey">;

/**
 * The cluster as a step observes it. Each distinct query costs one list request. After the step's first write or wait,
 * watches keep the results up to date.
 */
export class ObjectCache {
  readonly client: Client;
  readonly #stepSignal: AbortSignal | undefined;
  readonly #informers = new Map<string, Informer>();
  /** The keys of the informers, the least recently used first. */
  readonly #usage = new Map<string, { generation: number; controller: AbortController }>();
  #generation = 0;
  /** Each `ObjectQuery.relistKey` that has been applied, with the key of its informer. */
  readonly #appliedRelists = new Set<string>();
  readonly #polls = new Map<string, { value: Promise<unknown>; firstPollAt: number; expiresAt: number }>();
  readonly #events = new EventEmitter();
  /** Cancels all reads at the next `reset`. */
  #reads: { controller: AbortController; signal: AbortSignal };
  #kinds: ServedKind[] = [];
  #isWatching = false;
  #hasWritten = false;
  #hasChanged = false;
  #nextPollAt = Infinity;

  constructor(client: Client, signal?: AbortSignal) {
    this.client = client;
    this.#stepSignal = signal;
    this.#reads = createAbortScope(signal);
  }

  /** Whether every result comes from a list, with no write or wait since. Unlike a list, a watch can lag. */
  get isFresh(): boolean {
    return !this.#isWatching && !this.#hasWritten;
  }

  /** Set while a result may be stale because its last list failed. */
  get listError(): ApiError | undefined {
    return this.#informers.values().find(({ listError }) => listError)?.listError;
  }

  /** Aborted when the step stops. Undefined in a preview. */
  get signal(): AbortSignal | undefined {
    return this.#stepSignal;
  }

  get server(): string {
    return this.client.server;
  }

  now(): number {
    return this.client.now();
  }

  async list<T extends KubeObject>(query: ObjectQuery): Promise<T[]> {
    return (await this.#getInformer(query)).getObjects() as T[];
  }

  /** A part of `list(query)`, at a cost that does not grow with the whole list. It ignores projected writes. */
  async listPage(query: ObjectQuery, options: PageOptions): Promise<KubeObject[]> {
    return (await this.#getInformer(query)).getPage(options);
  }

  /** Distinguishes a kind that is not served from a kind without objects. It shares the request of `list(query)`. */
  async isServed(query: ObjectQuery): Promise<boolean> {
    return (await this.#getInformer(query)).isServed;
  }

  async get<T extends KubeObject>(ref: ObjectRef): Promise<T | undefined> {
    return (await this.list<T>(ref))[0];
  }

  /** The latest version of `ref` among the results of earlier queries. Sends no request. */
  findCachedObject(ref: ObjectRef): CachedObject | undefined {
    const matches = [...this.#informers.values()].flatMap((informer) => informer.findObject(ref) ?? []);
    const getVersion = ({ object }: CachedObject): number => Number(object.metadata.resourceVersion);
    return matches.sort((a, b) => getVersion(b) - getVersion(a) || Number(b.isComplete) - Number(a.isComplete))[0];
  }

  /** Returns the objects that exist. Many objects of the same kind share a list request, if RBAC allows that list. */
  async getAll<T extends KubeObject>(refs: ObjectRef[], options: ListOptions = {}): Promise<T[]> {
    const uniqueRefs = new Map(refs.map((ref) => [`${ref.apiVersion} ${getDisplayName(ref)}`, ref])).values();
    const groups = Map.groupBy(uniqueRefs, ({ apiVersion, kind }) => `${apiVersion} ${kind}`).values();
    return (await Promise.all(groups.map((group) => this.#getAllOfKind<T>(group, options)))).flat();
  }

  async #getAllOfKind<T extends KubeObject>(refs: ObjectRef[], options: ListOptions): Promise<T[]> {
    const [first] = refs;
    const refsByNamespace = [...Map.groupBy(refs, ({ namespace }) => namespace).values()];
    if (refsByNamespace.length > 1 && refsByNamespace.length <= MAX_NARROW_LISTS)
      return (await Promise.all(refsByNamespace.map((group) => this.#getAllOfKind<T>(group, options)))).flat();
    // A namespace can contain many large Secrets, such as those of Helm releases.
    if (first && refs.length > MAX_NARROW_LISTS && (options.isMetadataOnly || !hasKind(first, SECRET))) {
      const { apiVersion, kind } = first;
      const namespace = refsByNamespace.length === 1 ? first.namespace : undefined;
      const names = new Set(refs.map(getNamespacedName));
      const objects = await this.list<T>({ apiVersion, kind, namespace, ...options }).catch(ignoreForbidden);
      if (objects) return objects.filter((object) => names.has(getNamespacedName(object)));
    }
    return (await Promise.all(refs.map((ref) => this.list<T>({ ...ref, ...options })))).flat();
  }

  /** Resolves a kind by any name that kubectl accepts. While a step waits, discovery of a missing kind is repeated. */
  async findKind(text: string, apiVersion?: string): Promise<ServedKind | undefined> {
    const cached = matchBuiltInKind(text, apiVersion) ?? matchKind(this.#kinds, text, apiVersion);
    if (cached) return cached;
    // A change to any CRD triggers discovery immediately. Polling is still needed, because discovery lags behind CRDs.
    const crds = this.#isWatching
      ? await this.list({ ...CRD, isMetadataOnly: true, omit: ["metadata.managedFields"] }).catch(ignoreForbidden)
      : [];
    const versions = crds?.map(({ metadata }) => metadata.resourceVersion).join();
    this.#kinds = await this.poll(`kinds ${versions}`, (signal) => this.client.listKinds(signal));
    return matchKind(this.#kinds, text, apiVersion);
  }

  /** Caches a value that cannot be watched, such as a download. While a step waits, `read` is repeated with backoff. */
  async poll<T>(key: string, read: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const now = performance.now();
    let poll = this.#polls.get(key);
    if (poll === undefined || (this.#isWatching && poll.expiresAt <= now)) {
      const { fraction, minMs, maxMs } = POLL_INTERVAL;
      const firstPollAt = poll?.firstPollAt ?? now;
      const intervalMs = Math.min(Math.max((now - firstPollAt) * fraction, minMs), maxMs);
      poll = { value: read(this.#reads.signal), firstPollAt, expiresAt: now + intervalMs };
      this.#polls.set(key, poll);
    }
    this.#nextPollAt = Math.min(this.#nextPollAt, poll.expiresAt);
    return poll.value as Promise<T>;
  }

  /** Polls a server-side dry run of `write`. The cache key `key` must include every input that affects the result. */
  dryRun(write: WriteRequest, key = JSON.stringify(write)): Promise<{ object?: KubeObject; error?: ApiError }> {
    return this.poll(key, async (signal) => {
      try {
        return { object: await this.client.write(omitResourceVersion(write), { dryRun: true, signal }) };
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.isRbacDenied) this.client.deniedDryRuns.add(`${write.verb} ${getDisplayName(write.ref)}`);
        return { error };
      }
    });
  }

  async write(write: WriteRequest): Promise<void> {
    await this.writeWithResponse(write);
  }

  /**
   * Sends `write`, and updates the results with the written object. Unless the response is that object, it reads the
   * object, even after an error, because a write can succeed while its response is lost. Without `startsWatches`, the
   * results get no other update until the next wait.
   */
  async writeWithResponse(write: WriteRequest, startsWatches = true): Promise<KubeObject> {
    this.#hasWritten = true;
    if (startsWatches) this.#startWatches();
    let response: KubeObject | undefined;
    try {
      response = await this.client.write<KubeObject>(write, { signal: this.#stepSignal });
      return response;
    } finally {
      const read =
        response && isStoredObject(write, response)
          ? Promise.resolve(response)
          : this.client.get(write.ref, this.#reads.signal);
      const updates = this.#informers.values().map((informer) => informer.recordDirectRead(write.ref, read));
      await Promise.all([read, ...updates]).catch(() => this.reset());
    }
  }

  /** Returns when any result may have changed since the previous call, or after `timeoutMs`. */
  async waitForChange(timeoutMs = Infinity): Promise<void> {
    this.#startWatches();
    const waitMs = Math.min(timeoutMs, this.#nextPollAt - performance.now());
    const timer = waitMs < Infinity ? setTimeout(() => this.notifyChange(), Math.max(waitMs, 0) + 1) : undefined;
    try {
      if (!this.#hasChanged) await once(this.#events, "change", { signal: this.#reads.signal });
      // This coalesces a burst of events into one plan.
      await yieldToEventLoop();
    } finally {
      clearTimeout(timer);
      this.#hasChanged = false;
      this.#nextPollAt = Infinity;
    }
  }

  /** Stops the watches and clears the cache, so that the next observation sends new requests. */
  reset(): void {
    this.#reads.controller.abort();
    this.#reads = createAbortScope(this.#stepSignal);
    this.#informers.clear();
    this.#usage.clear();
    this.#appliedRelists.clear();
    this.#polls.clear();
    this.#isWatching = false;
    this.#hasWritten = false;
  }

  /** Bounds the watches of a step that works through many objects. Keeps each informer used since the previous call. */
  releaseUnusedInformers(): void {
    for (const [key, { generation, controller }] of this.#usage) {
      if (generation === this.#generation || this.#usage.size <= MAX_IDLE_INFORMERS) break;
      controller.abort();
      this.#usage.delete(key);
      this.#informers.delete(key);
    }
    this.#generation++;
  }

  async #getInformer(query: ObjectQuery): Promise<Informer> {
    const key = getQueryKey(query);
    if (query.relistKey !== undefined) this.#discardInformerOnce(key, query.relistKey);
    const controller = this.#usage.get(key)?.controller ?? new AbortController();
    this.#usage.delete(key);
    this.#usage.set(key, { generation: this.#generation, controller });
    const informer = this.#informers.getOrInsertComputed(key, () => {
      const signal = AbortSignal.any([this.#reads.signal, controller.signal]);
      return new Informer(this.client, query, signal, () => this.notifyChange());
    });
    if (this.#isWatching) informer.startWatch();
    await informer.synced;
    return informer;
  }

  #discardInformerOnce(key: string, relistKey: string): void {
    if (this.#appliedRelists.has(relistKey + key)) return;
    this.#appliedRelists.add(relistKey + key);
    const controller = this.#usage.get(key)?.controller;
    const stopInformer = (): void => controller?.abort();
    // Another caller may still await the initial list.
    this.#informers.get(key)?.synced.then(stopInformer, stopInformer);
    this.#informers.delete(key);
    this.#usage.delete(key);
  }

  #startWatches(): void {
    this.#isWatching = true;
    for (const informer of this.#informers.values()) informer.startWatch();
  }

  /** Ends the current or the next `waitForChange`. */
  notifyChange(): void {
    this.#hasChanged = true;
    this.#events.emit("change");
  }
}

/** The response to the removal of the last finalizer is an object that no longer exists. */
function isStoredObject({ verb, subresource }: WriteRequest, response: KubeObject): boolean {
  return verb !== "delete" && !subresource && Boolean(response.metadata.resourceVersion) && !isTerminating(response);
}

function createAbortScope(parent: AbortSignal | undefined): { controller: AbortController; signal: AbortSignal } {
  const controller = new AbortController();
  const signal = AbortSignal.any(parent ? [controller.signal, parent] : [controller.signal]);
  setMaxListeners(0, signal);
  return { controller, signal };
}
