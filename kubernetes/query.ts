import type { Kind } from "./objects.ts";

/** Selects objects of one kind. */
export interface ObjectQuery extends Kind {
  namespace?: string;
  name?: string;
  labels?: Record<string, string>;
  /** A label selector in kubectl's syntax. */
  selector?: string;
  /** A field selector on immutable fields, such as `{ "spec.nodeName": "worker-1" }`. */
  fields?: Record<string, string>;
  /** The server returns only the metadata of each object. */
  isMetadataOnly?: boolean;
  /** Fields to remove from each received object, such as `spec` or `metadata.managedFields`, to save memory. */
  omit?: string[];
  /** The first time that a cache gets the query with this key, it lists again, because its watch may lag. */
  relistKey?: string;
}

/** Queries with the same key have the same result. */
export function getQueryKey(query: ObjectQuery): string {
  const { apiVersion, kind, namespace, name, labels, selector, fields, isMetadataOnly, omit } = query;
  return JSON.stringify([apiVersion, kind, namespace, name, labels, selector, fields, isMetadataOnly, omit]);
}
