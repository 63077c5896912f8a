// Explains why a target was not found: its namespace or its name does not exist.
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import type { ObjectQuery } from "../../kubernetes/client.ts";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, type KubeObject, type ObjectRef } from "../../kubernetes/objects.ts";
import { findNearMatch } from "../../lib/near-match.ts";

/** The distinct `names` that none of `objects` has. */
export function listMissingNames(names: string[] | undefined, objects: KubeObject[]): string[] {
  return [...new Set(names).difference(new Set(objects.map(({ metadata }) => metadata.name)))];
}

/** Describes an object that the caller did not find. Without the permission to list, it omits the suggestion. */
export async function describeMissingObject(cache: ObjectCache, ref: ObjectRef): Promise<string> {
  const { apiVersion, kind, namespace, name } = ref;
  const names = (await listNames(cache, { apiVersion, kind, namespace })) ?? [];
  const missingNamespace = names.length === 0 && (await describeMissingNamespace(cache, namespace));
  return `${getDisplayName(ref)} does not exist.${missingNamespace ? ` ${missingNamespace}` : formatSuggestion(name, names)}`;
}

/** Returns undefined if `namespace` exists or is undefined, or if listing Namespaces is forbidden. */
export async function describeMissingNamespace(cache: ObjectCache, namespace?: string): Promise<string | undefined> {
  if (namespace === undefined) return undefined;
  const names = await listNames(cache, NAMESPACE);
  if (!names || names.includes(namespace)) return undefined;
  return `Namespace ${namespace} does not exist.${formatSuggestion(namespace, names)}`;
}

async function listNames(cache: ObjectCache, query: ObjectQuery): Promise<string[] | undefined> {
  const objects = await cache
    .list({ ...query, isMetadataOnly: true, omit: ["metadata.managedFields", "metadata.annotations"] })
    .catch(ignoreForbidden);
  return objects?.map(({ metadata }) => metadata.name);
}

function formatSuggestion(name: string, names: string[]): string {
  const match = findNearMatch(name, names);
  return match && match !== name ? ` Did you mean ${match}?` : "";
}
