import { apply as applyMergePatch } from "tiny-merge-patch";
import { deepMerge } from "../lib/plain-object.ts";
import type { ObjectQuery } from "./client.ts";
import type { ServedKind } from "./discovery.ts";
import { NAMESPACE } from "./kinds.ts";
import { ObjectCache } from "./object-cache.ts";
import {
  getApiGroup,
  getNamespacedName,
  type KubeObject,
  type MergePatch,
  type ObjectRef,
  type WriteRequest,
} from "./objects.ts";
import { matchesLabelSelector, matchesSelector } from "./selector.ts";

/**
 * The cluster as it will be after planned writes, for planning only. It shares the lists of the live cache, and does
 * not predict how controllers react to the writes.
 */
export class ProjectedCache extends ObjectCache {
  readonly #live: ObjectCache;
  readonly #writes: WriteRequest[];
  readonly #queries: ObjectQuery[] = [];

  constructor(live: ObjectCache, writes: WriteRequest[] = []) {
    super(live.client);
    this.#live = live;
    this.#writes = writes.filter(({ subresource }) => !subresource || subresource === "eviction");
  }

  /** Whether `write` can change the result of any earlier `list` call on this cache. */
  isAffectedBy(write: WriteRequest): boolean {
    return this.#queries.some((query) => isInScope(query, write.ref) || deletesNamespace(write, query.namespace));
  }

  /** False if `isAffectedBy` is false for every write whose `listScopeKeys` are in `scopeKeys`. */
  mayBeAffectedBy(scopeKeys: ReadonlySet<string>): boolean {
    return this.#queries.some(
      ({ kind, namespace, name }) =>
        scopeKeys.has(formatScopeKey(kind, namespace, name)) || scopeKeys.has(formatScopeKey("*", namespace)),
    );
  }

  override async list<T extends KubeObject>(query: ObjectQuery): Promise<T[]> {
    this.#queries.push(query);
    const objects = new Map((await this.#live.list(query)).map((object) => [getNamespacedName(object), object]));
    const writesInScope = this.#writes.filter(({ ref }) => isInScope(query, ref));
    for (const [key, writes] of Map.groupBy(writesInScope, ({ ref }) => getNamespacedName(ref))) {
      // A write of labels can make an object match the query that does not match it now.
      const labelWrite = writes.find(({ body }) => (body as MergePatch).metadata?.labels !== undefined);
      const live = objects.get(key) ?? (labelWrite && (await this.#live.get(labelWrite.ref)));
      const projected = writes.reduce(applyWrite, live);
      if (projected && matchesLabels(query, projected)) objects.set(key, projected);
      else objects.delete(key);
    }
    const deletions = this.#writes.filter(({ verb, ref }) => verb === "delete" && ref.kind === NAMESPACE.kind);
    return [...objects.values()].filter(
      ({ metadata }) => !deletions.some((write) => deletesNamespace(write, metadata.namespace)),
    ) as T[];
  }

  override isServed(query: ObjectQuery): Promise<boolean> {
    return this.#live.isServed(query);
  }

  override findKind(text: string, apiVersion?: string): Promise<ServedKind | undefined> {
    return this.#live.findKind(text, apiVersion);
  }

  override poll<T>(key: string, read: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return this.#live.poll(key, read);
  }

  /** Combines a patch with the planned patches of its object. The result is empty if any of the writes is not a patch. */
  override async dryRun(write: WriteRequest, key?: string): ReturnType<ObjectCache["dryRun"]> {
    const writes = [...this.#writes.filter(({ ref }) => isInScope(write.ref, ref)), write];
    if (writes.length === 1) return this.#live.dryRun(write, key);
    if (writes.some(({ verb }) => verb !== "patch")) return {};
    // Unlike applying one patch to the other, deepMerge keeps the nulls that delete fields.
    return this.#live.dryRun({ ...write, body: writes.map(({ body }) => body as MergePatch).reduce(deepMerge) });
  }
}

/** The keys of the queries that can return the object of `write`. */
export function listScopeKeys({ verb, ref: { kind, namespace, name } }: WriteRequest): string[] {
  const keys = [undefined, namespace].flatMap((scope) => [
    formatScopeKey(kind, scope),
    formatScopeKey(kind, scope, name),
  ]);
  return verb === "delete" && kind === NAMESPACE.kind ? [...keys, formatScopeKey("*", name)] : keys;
}

function formatScopeKey(kind: string, namespace = "", name = ""): string {
  return `${kind}/${namespace}/${name}`;
}

function isInScope(query: ObjectQuery, ref: ObjectRef): boolean {
  const { kind, namespace = ref.namespace, name = ref.name } = query;
  const isSameKind = kind === ref.kind && getApiGroup(query) === getApiGroup(ref);
  return isSameKind && namespace === ref.namespace && name === ref.name;
}

function deletesNamespace({ verb, ref }: WriteRequest, namespace: string | undefined): boolean {
  return verb === "delete" && namespace !== undefined && isInScope({ ...NAMESPACE, name: namespace }, ref);
}

function matchesLabels({ labels: matchLabels, selector = "" }: ObjectQuery, { metadata }: KubeObject): boolean {
  return matchesLabelSelector({ matchLabels }, metadata.labels) && matchesSelector(selector, metadata.labels);
}

export function applyWrite(
  object: KubeObject | undefined,
  { verb, subresource, body }: WriteRequest,
): KubeObject | undefined {
  if (verb === "delete" || subresource === "eviction") return undefined;
  if (verb !== "patch") return body as KubeObject;
  if (!object) return undefined;
  // The JSON round trip removes undefined fields, as sending the patch would.
  const patched = applyMergePatch(object, JSON.parse(JSON.stringify(body)) as unknown) as KubeObject;
  // A new generation makes the status stale, as on the API server.
  const { generation } = object.metadata;
  if (!("spec" in body && generation)) return patched;
  return { ...patched, metadata: { ...patched.metadata, generation: generation + 1 } };
}
