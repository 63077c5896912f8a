// The interface that the discovery of each controller implements.
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { KubeObject, MergePatch } from "../../kubernetes/objects.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import { deepMerge } from "../../lib/plain-object.ts";
import { type TemporaryOverride, toObjectFields } from "../../reconciler/change.ts";
import { hasOverride } from "../../reconciler/overrides.ts";

/** An object that configures a controller to revert changes to another object. */
export interface Manager {
  object: KubeObject;
  /** Undefined if the manager is already suspended by another client. */
  override?: TemporaryOverride;
  /** Describes the work that the controller may still do although the manager is suspended. */
  pendingWork?: string;
}

/** Thrown if the manager of an object cannot be read, for a cause other than an API error. */
export class ManagerNotFoundError extends Error {}

export type ManagerFinder = (cache: ObjectCache, object: KubeObject) => Promise<Manager[]>;

/** Lists the objects of `groupKind`, such as `ScaledObject.keda.sh`. Needs no permission if the kind is not served. */
export async function listIfServed<T extends KubeObject>(
  cache: ObjectCache,
  groupKind: string,
  scope: { namespace?: string; name?: string } = {},
): Promise<T[]> {
  const servedKind = await cache.findKind(groupKind);
  return servedKind ? cache.list<T>({ apiVersion: servedKind.apiVersion, kind: servedKind.kind, ...scope }) : [];
}

/** An override that sets each field to its value. `null` removes a field. */
export function buildFieldOverride(
  target: KubeObject,
  name: string,
  reason: string,
  fields: TemporaryOverride["expectedFields"],
): TemporaryOverride {
  const buildPatch = (values: typeof fields): MergePatch =>
    values
      .map(([path, value]) => path.reduceRight((child, key) => ({ [key]: child }), value) as MergePatch)
      .reduce(deepMerge);
  // A parent that the patch creates is removed as a whole, together with the defaults that the API server adds to it.
  const originals = fields.map(([path]): (typeof fields)[number] => {
    const missingIndex = path.findIndex((_, index) => getFieldValue(target, path.slice(0, index + 1)) === undefined);
    const isWholePath = missingIndex < 0 || path[0] === "metadata";
    return isWholePath ? [path, getFieldValue(target, path) ?? null] : [path.slice(0, missingIndex + 1), null];
  });
  return {
    verb: "hold",
    ...toObjectFields(target),
    reason,
    target,
    name,
    isDue: true,
    patch: buildPatch(fields),
    restore: buildPatch(originals),
    expectedFields: fields,
  };
}

/** Returns `override` if its target is active, or is suspended only because of that override. */
export function selectOverride(isActive: boolean, override: TemporaryOverride): TemporaryOverride | undefined {
  return isActive || hasOverride(override.target, override.name) ? override : undefined;
}
