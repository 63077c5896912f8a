// The Services, Secrets and further Ingresses that a conversion generates. Each is owned by the originals that need it,
// so it outlives their in-place conversion, and the garbage collector deletes it with the last of them.
import { GENERATED_LABEL } from "../../integrations/haproxy/conversion/services.ts";
import { HAPROXY_PREFIX } from "../../integrations/haproxy/conversion/prefixes.ts";
import type { Routing } from "../../integrations/haproxy/routing.ts";
import { INGRESS, type Ingress } from "../../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildDeleteRequest,
  buildPatchRequest,
  getDisplayName,
  getObjectRef,
  type KubeObject,
  type MergePatch,
} from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { createMergePatch, matchesDesired } from "../../lib/field-path.ts";
import { computeDigest } from "../../reconciler/approval.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import type { CutoverContext } from "./context.ts";
import { COPY_SCOPE, EXTERNAL_DNS_ANNOTATIONS } from "./copies.ts";
import { isGenerated } from "./observe-generated.ts";

type GeneratedObject = KubeObject & { spec?: object; data?: object };

export function planGeneratedObjects(context: CutoverContext): { writes: Plan; deletions: Plan } {
  const liveObjects = new Map(context.generatedObjects.map((object) => [getDisplayName(object), object]));
  const uses = context.convertedIngresses.flatMap(({ ingress, generatedObjects }) =>
    generatedObjects.map((object) => ({ object, ingress })),
  );
  const usesByName = Map.groupBy(uses, ({ object }) => getDisplayName(object));
  const originalUids = getOriginalUids(context.routing);
  const writes = [...usesByName].map(([name, objectUses]) => {
    const owners = objectUses.map(({ ingress }) => ingress);
    return objectUses[0] ? planWrite(objectUses[0].object, owners, liveObjects.get(name), originalUids) : {};
  });
  const unused = context.generatedObjects.filter((object) => !usesByName.has(getDisplayName(object)));
  const deletions = buildGeneratedDeletions(unused, context.routing, "no converted Ingress needs it");
  return { writes: mergePlans(...writes), deletions: mergePlans({ actions: deletions }) };
}

/** Keeps an object that has any owner other than nginx's Ingresses, such as an Ingress that is already converted. */
export function buildGeneratedDeletions(objects: KubeObject[], routing: Routing, reason: string): Action[] {
  const originalUids = getOriginalUids(routing);
  return objects.flatMap((object): Action | [] => {
    const { ownerReferences = [] } = object.metadata;
    if (!isGenerated(object) || ownerReferences.length === 0) return [];
    if (!ownerReferences.every(({ uid }) => originalUids.has(uid))) return [];
    const change = buildDeleteRequest(object);
    return { verb: "delete", ...toObjectFields(object), reason, scope: COPY_SCOPE, isDue: true, change };
  });
}

function getOriginalUids({ ingresses }: Routing): Set<string> {
  return new Set(ingresses.map(({ metadata }) => metadata.uid));
}

function planWrite(
  generated: GeneratedObject,
  owners: Ingress[],
  live: GeneratedObject | undefined,
  originalUids: Set<string>,
): Partial<Plan> {
  const object = getDisplayName(generated);
  const ownerNames = owners.map(getDisplayName).join(", ");
  if (live && !isGenerated(live)) {
    const message = `${object} exists, and was not generated for ${ownerNames}.`;
    return { diagnostics: [createError("ingress/copy-name-conflict", message, "Rename that object.", object)] };
  }
  const ownerReferences = [
    ...(live?.metadata.ownerReferences ?? []).filter(({ uid }) => !originalUids.has(uid)),
    ...owners.map(({ metadata }) => ({ ...INGRESS, name: metadata.name, uid: metadata.uid })),
  ].toSorted((a, b) => (a.name < b.name ? -1 : 1));
  // An object without owners was applied from the audit's output, and Ingresses outside this cutover may need it.
  const isUnowned = live !== undefined && !live.metadata.ownerReferences?.length;
  const { metadata, spec, data } = generated;
  const labels = { ...metadata.labels, [GENERATED_LABEL]: metadata.labels?.[GENERATED_LABEL] ?? "true" };
  const annotations = { ...metadata.annotations, ...EXTERNAL_DNS_ANNOTATIONS };
  const desired = { metadata: { labels, annotations, ...(!isUnowned && { ownerReferences }) }, spec, data };
  const patch = live && createMergePatch(getManagedFields(live, desired), desired);
  if (patch && Object.keys(patch).length === 0) return {};
  const change = patch
    ? buildPatchRequest(live, patch)
    : buildCreateRequest(getObjectRef(generated), { ...generated, ...desired });
  const values = { spec, annotations, data: computeDigest(data ?? {}) };
  const reason = `generated for ${ownerNames}`;
  return {
    actions: [{ verb: "write", object, reason, isDue: true, change, values, scope: COPY_SCOPE, mayBeDenied: true }],
  };
}

/** Omits the labels and annotations of other clients, and the fields that the API server adds to a Service. */
function getManagedFields(live: GeneratedObject, desired: MergePatch & { spec?: object }): MergePatch {
  const pickMetadata = (field: "labels" | "annotations"): Record<string, string> => {
    const isManaged = (key: string): boolean =>
      key.startsWith(HAPROXY_PREFIX) || key in { ...desired.metadata?.[field] };
    return Object.fromEntries(Object.entries(live.metadata[field] ?? {}).filter(([key]) => isManaged(key)));
  };
  const { ownerReferences } = live.metadata;
  const metadata = {
    labels: pickMetadata("labels"),
    annotations: pickMetadata("annotations"),
    ...(ownerReferences?.length ? { ownerReferences } : {}),
  };
  if (live.kind !== "Service") return { metadata, spec: live.spec, data: live.data };
  const desiredFields = Object.entries(live.spec ?? {}).filter(([key]) => key in { ...desired.spec });
  return { metadata, spec: matchesDesired(live.spec, desired.spec) ? desired.spec : Object.fromEntries(desiredFields) };
}
