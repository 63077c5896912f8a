// Patches through a subresource. Such a write cannot store a record, so it owns no field and is never undone.
import type { Violation } from "../../config/schema.ts";
import { getObjectRef, type KubeObject, type WriteRequest } from "../../kubernetes/objects.ts";
import { type Field, formatFieldPath, isPathWithin } from "../../lib/field-path.ts";

/** The field that each subresource can change. */
const SUBRESOURCE_PATHS = {
  status: ["status"],
  scale: ["spec", "replicas"],
  resize: ["spec", "containers"],
  finalize: ["spec", "finalizers"],
};

export type Subresource = keyof typeof SUBRESOURCE_PATHS;

export function validateSubresource(
  { subresource, allowDataLoss }: { subresource?: Subresource; allowDataLoss: boolean },
  fields: Field[],
): Violation[] {
  if (!subresource) return [];
  const root = SUBRESOURCE_PATHS[subresource];
  return [
    fields.some(({ path }) => !isPathWithin(path, root)) &&
      `the subresource ${subresource} can change only ${formatFieldPath(root)}`,
    subresource === "finalize" &&
      !allowDataLoss &&
      "the subresource finalize abandons the Namespace's remaining objects in etcd. To accept that, set allowDataLoss: true",
  ];
}

/** `patch` turns the object into `patched`. */
export function toSubresourceWrite(patch: WriteRequest, subresource: Subresource, patched: KubeObject): WriteRequest {
  // This subresource accepts no PATCH.
  if (subresource === "finalize") return { verb: "update", ref: getObjectRef(patched), subresource, body: patched };
  return { ...patch, subresource };
}
