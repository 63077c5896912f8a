// Answers many concurrent lists with few requests: equal queries share one, and so do many queries of one collection.
import { ApiError, NO_RESPONSE } from "./api-error.ts";
import { hasKind, SECRET } from "./kinds.ts";
import type { KubeObject } from "./objects.ts";
import { getQueryKey, type ObjectQuery } from "./query.ts";
import { RequestBatcher } from "./request-batcher.ts";
import { matchesLabelSelector } from "./selector.ts";

export interface ListResult<T = KubeObject> {
  items: T[];
  /** Undefined if the cluster does not serve the kind. */
  resourceVersion?: string;
  /** The list has stopped at its `maxCount`. */
  isTruncated?: boolean;
}

type ListSender = (query: ObjectQuery, signal: AbortSignal, maxCount?: number) => Promise<ListResult>;

/** Fewer distinct queries than this are sent separately. */
const MIN_MERGED_QUERY_COUNT = 8;
/** A merged list downloads at most this many objects for each query that it replaces. */
const MAX_OBJECTS_PER_QUERY = { complete: 3, metadataOnly: 12 };
/** After these statuses, separate lists would fail too, and would add load. */
const UNAVAILABLE_STATUSES = [NO_RESPONSE, 429, 502, 503, 504];

export class ListBatcher {
  readonly #sendList: ListSender;
  readonly #batcher = new RequestBatcher<ObjectQuery, ListResult>((queries, signal) =>
    this.#sendBatch(queries, signal),
  );
  /** By collection: twice the `maxCount` at which its list was truncated, or Infinity if its list has failed. */
  readonly #minUsefulCounts = new Map<string, number>();

  constructor(sendList: ListSender) {
    this.#sendList = sendList;
  }

  async list(query: ObjectQuery, signal?: AbortSignal): Promise<ListResult> {
    const key = getQueryKey(isMergeable(query) ? toCollectionQuery(query) : query);
    const { items, resourceVersion } = await this.#batcher.read(`${isMergeable(query)} ${key}`, query, signal);
    return resourceVersion === undefined ? { items: [] } : { items: [...items], resourceVersion };
  }

  #sendBatch(queries: ObjectQuery[], signal: AbortSignal): Promise<ListResult>[] {
    const collection = this.#listCollection(queries, signal).then((result) => result && createQueryEvaluator(result));
    const results = new Map<string, Promise<ListResult>>();
    return queries.map((query) =>
      results.getOrInsertComputed(getQueryKey(query), () =>
        collection.then((evaluateQuery) => evaluateQuery?.(query) ?? this.#sendList(query, signal)),
      ),
    );
  }

  /** Undefined if there are few `queries`, if their collection is much larger, or if it cannot be listed. */
  async #listCollection(queries: ObjectQuery[], signal: AbortSignal): Promise<ListResult | undefined> {
    const queryCount = new Set(queries.map(getQueryKey)).size;
    if (!queries[0] || queryCount < MIN_MERGED_QUERY_COUNT) return undefined;
    const query = toCollectionQuery(queries[0]);
    const key = getQueryKey(query);
    const maxCount = queryCount * MAX_OBJECTS_PER_QUERY[query.isMetadataOnly ? "metadataOnly" : "complete"];
    if (maxCount < (this.#minUsefulCounts.get(key) ?? 0)) return undefined;
    const result = await this.#sendList(query, signal, maxCount).catch(ignoreCollectionError);
    if (result && !result.isTruncated) return result;
    this.#minUsefulCounts.set(key, result ? 2 * maxCount : Infinity);
    return undefined;
  }
}

/**
 * RBAC may allow only some names, and one object that the server cannot convert or decrypt fails the whole collection.
 */
function ignoreCollectionError(error: unknown): undefined {
  if (!(error instanceof ApiError) || UNAVAILABLE_STATUSES.includes(error.status)) throw error;
}

/** The data of a Secret is downloaded only if a query selects that Secret. */
function isMergeable(query: ObjectQuery): boolean {
  const { name, labels, selector, fields, isMetadataOnly, omit } = query;
  if (selector || fields || omit?.includes("metadata.labels")) return false;
  return Boolean(name ?? labels) && (isMetadataOnly === true || !hasKind(query, SECRET));
}

function toCollectionQuery({ apiVersion, kind, namespace, isMetadataOnly, omit }: ObjectQuery): ObjectQuery {
  return { apiVersion, kind, namespace, isMetadataOnly, omit };
}

/** Indexes `items` by name and by label, so that the cost of a query does not grow with the collection. */
function createQueryEvaluator({ items, resourceVersion }: ListResult): (query: ObjectQuery) => ListResult {
  const index = new Map<string, KubeObject[]>();
  for (const object of items) for (const key of listIndexKeys(object.metadata)) index.getOrInsert(key, []).push(object);
  return ({ name, labels }) => {
    const candidates = listIndexKeys({ name, labels })
      .map((key) => index.get(key) ?? [])
      .reduce((first, second) => (second.length < first.length ? second : first), items);
    const isMatch = ({ metadata }: KubeObject): boolean =>
      (!name || metadata.name === name) && matchesLabelSelector({ matchLabels: labels }, metadata.labels);
    return { items: candidates.filter(isMatch), resourceVersion };
  };
}

function listIndexKeys({ name, labels = {} }: Pick<ObjectQuery, "name" | "labels">): string[] {
  return [...(name ? [`name ${name}`] : []), ...Object.entries(labels).map(([key, value]) => `label ${key}=${value}`)];
}
