import { setTimeout as delay } from "node:timers/promises";
import { ApiError, computeBackoffMs } from "./api-error.ts";
import type { Client, ObjectQuery } from "./client.ts";
import { getNamespacedName, type KubeObject, type ObjectRef } from "./objects.ts";
import { matchesLabelSelector } from "./selector.ts";

/** A server may reject an expired resourceVersion by ending the watch immediately, so a shorter watch is not resumed. */
const MIN_RESUMABLE_WATCH_MS = 1000;

export interface CachedObject {
  object: KubeObject;
  /** False if the query omits fields of the object other than `managedFields`. */
  isComplete: boolean;
}

/** The first `maxCount` objects that pass `filter`, in the order of their namespaced names, after the name `after`. */
export interface PageOptions {
  after: string;
  maxCount: number;
  filter: (object: KubeObject) => boolean;
}

/** The objects that match one query: listed once, then updated by a watch. */
export class Informer {
  /** Settles when the initial list has finished. */
  readonly synced: Promise<void>;
  /** Set while the objects may be stale because the last list failed. */
  listError: ApiError | undefined;
  readonly #client: Client;
  readonly #query: ObjectQuery;
  readonly #signal: AbortSignal;
  readonly #onChange: () => void;
  /** The results of reads after writes. Each overrides the store until the watch has reached its resourceVersion. */
  readonly #directReads = new Map<string, { object?: KubeObject; previousUid?: string }>();
  /** The listed and watched objects, by namespaced name. */
  #store = new Map<string, KubeObject>();
  /** The keys of `#store`, including those of objects deleted since. Undefined after a key is added. */
  #sortedKeys: string[] | undefined;
  #resourceVersion: string | undefined;
  #isWatching = false;

  constructor(client: Client, query: ObjectQuery, signal: AbortSignal, onChange: () => void) {
    this.#client = client;
    this.#query = query;
    this.#signal = signal;
    this.#onChange = onChange;
    this.synced = this.#list();
  }

  get isServed(): boolean {
    return this.#resourceVersion !== undefined;
  }

  getObjects(): KubeObject[] {
    if (this.#directReads.size === 0) return [...this.#store.values()];
    const keys = new Set([...this.#store.keys(), ...this.#directReads.keys()]);
    return [...keys].flatMap((key) => this.#getObject(key) ?? []);
  }

  /** Costs a binary search and the objects that it visits. It omits an object until the list or the watch has it. */
  getPage({ after, maxCount, filter }: PageOptions): KubeObject[] {
    const keys = (this.#sortedKeys ??= [...this.#store.keys()].sort());
    let [start, end] = [0, keys.length];
    while (start < end) {
      const middle = (start + end) >>> 1;
      if ((keys[middle] ?? "") > after) end = middle;
      else start = middle + 1;
    }
    const objects: KubeObject[] = [];
    for (let index = start; index < keys.length && objects.length < maxCount; index++) {
      const object = this.#getObject(keys[index] ?? "");
      if (object && filter(object)) objects.push(object);
    }
    return objects;
  }

  findObject(ref: ObjectRef): CachedObject | undefined {
    const { apiVersion, kind, isMetadataOnly, omit = [] } = this.#query;
    const object = ref.apiVersion === apiVersion && ref.kind === kind && this.#getObject(getNamespacedName(ref));
    const isComplete = !isMetadataOnly && omit.every((path) => path === "metadata.managedFields");
    return object ? { object, isComplete } : undefined;
  }

  /** Records the read that follows a write, so that no plan observes the object as it was before that write. */
  async recordDirectRead(ref: ObjectRef, read: Promise<KubeObject | undefined>): Promise<void> {
    const { apiVersion, kind, namespace, name, selector, fields } = this.#query;
    if (ref.apiVersion !== apiVersion || ref.kind !== kind) return;
    if ((namespace && namespace !== ref.namespace) || (name && name !== ref.name)) return;
    const key = getNamespacedName(ref);
    const previous = this.#getObject(key);
    // Only the server decides whether a new object matches a selector.
    if ((selector || fields) && !previous) return;
    const previousUid = previous?.metadata.uid ?? this.#directReads.get(key)?.previousUid;
    const object = await read;
    const { isMetadataOnly } = this.#query;
    this.#directReads.set(key, {
      previousUid,
      object: object && isMetadataOnly ? { apiVersion, kind, metadata: object.metadata } : object,
    });
  }

  startWatch(): void {
    if (this.#isWatching) return;
    this.#isWatching = true;
    // The loop ends when the signal is aborted. A failure of the initial list is reported through `synced`.
    this.synced.then(() => this.#runWatchLoop()).catch(() => {});
  }

  #getObject(key: string): KubeObject | undefined {
    const stored = this.#store.get(key);
    const { object, previousUid } = this.#directReads.get(key) ?? {};
    if (object === undefined) return stored?.metadata.uid === previousUid ? undefined : stored;
    // The resourceVersions of one kind are increasing integers.
    if (BigInt(object.metadata.resourceVersion) <= BigInt(this.#resourceVersion ?? 0)) {
      this.#directReads.delete(key);
      return stored;
    }
    return matchesLabelSelector({ matchLabels: this.#query.labels }, object.metadata.labels) ? object : undefined;
  }

  async #list(): Promise<void> {
    const { items, resourceVersion } = await this.#client.list(this.#query, this.#signal);
    this.#store = new Map(items.map((object) => [getNamespacedName(object), object]));
    this.#sortedKeys = undefined;
    this.#resourceVersion = resourceVersion;
  }

  /** Relists after a failure. If watching is forbidden, or the kind is not served, the loop therefore polls. */
  async #runWatchLoop(): Promise<never> {
    let needsRelist = false;
    for (let failureCount = 0; ; failureCount++) {
      let apiError: ApiError | undefined;
      try {
        if (needsRelist) await this.#relist();
        needsRelist = false;
        while (this.#resourceVersion !== undefined && (await this.#watchOnce(this.#resourceVersion))) failureCount = 0;
      } catch (error) {
        if (error instanceof ApiError) apiError = error;
      }
      // A list would add load to a server that is already throttling.
      needsRelist ||= apiError?.status !== 429;
      await delay(computeBackoffMs(failureCount, apiError), undefined, { signal: this.#signal });
    }
  }

  async #relist(): Promise<void> {
    try {
      await this.#list();
      this.listError = undefined;
    } catch (error) {
      if (error instanceof ApiError) this.listError = error;
      throw error;
    } finally {
      if (!this.#signal.aborted) this.#onChange();
    }
  }

  /** Returns whether the watch can be resumed without a list. */
  async #watchOnce(resourceVersion: string): Promise<boolean> {
    const startedAt = performance.now();
    for await (const { type, object } of this.#client.watch(this.#query, resourceVersion, this.#signal)) {
      this.#resourceVersion = object.metadata.resourceVersion;
      if (type === "BOOKMARK") continue;
      if (!this.#store.has(getNamespacedName(object))) this.#sortedKeys = undefined;
      if (type === "DELETED") this.#store.delete(getNamespacedName(object));
      else this.#store.set(getNamespacedName(object), object);
      this.#onChange();
    }
    return performance.now() - startedAt > MIN_RESUMABLE_WATCH_MS;
  }
}
