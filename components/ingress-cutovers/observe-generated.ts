import { GENERATED_LABEL } from "../../integrations/haproxy/conversion/services.ts";
import type { Conversion } from "../../integrations/haproxy/conversion/ingresses.ts";
import type { Routing } from "../../integrations/haproxy/routing.ts";
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import { SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, getObjectRef, type KubeObject } from "../../kubernetes/objects.ts";

/** Returns the live generated objects, and each object that has the name of one in `conversions`. */
export async function observeGeneratedObjects(
  cache: ObjectCache,
  { cluster }: Routing,
  conversions: Conversion["ingresses"] = [],
): Promise<KubeObject[]> {
  const desired = conversions.flatMap(({ generatedObjects }) => generatedObjects);
  const secrets = await Promise.all([
    // Without this permission, an unused Secret remains until its original is deleted.
    cache.list({ ...SECRET, selector: GENERATED_LABEL }).catch(ignoreForbidden),
    ...desired.filter(({ kind }) => kind === "Secret").map((secret) => cache.list(getObjectRef(secret))),
  ]);
  const desiredNames = new Set(desired.map(getDisplayName));
  const objects = [...cluster.services, ...cluster.ingresses, ...secrets.flatMap((list) => list ?? [])];
  const matches = objects.filter((object) => isGenerated(object) || desiredNames.has(getDisplayName(object)));
  return [...new Map(matches.map((object) => [getDisplayName(object), object])).values()];
}

export function isGenerated({ metadata }: KubeObject): boolean {
  return metadata.labels?.[GENERATED_LABEL] !== undefined;
}
