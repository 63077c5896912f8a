// Uses dry runs to learn which parts of an object are server defaults, and whether the server omits a field whose value
// is false, 0 or "".
import { isDeepStrictEqual } from "node:util";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildPatchRequest, type KubeObject } from "../../kubernetes/objects.ts";
import {
  createMergePatch,
  type Field,
  getFieldValue,
  hasFieldValue,
  hasSamePath,
  setFieldValue,
} from "../../lib/field-path.ts";
import { type Edit, type ProbeResults, removeCreatedParents } from "./edit.ts";

/** Probes the fields and records that a comparison cannot decide. `object` has a field if setting it changes nothing. */
export async function probeAmbiguousFields(
  cache: ObjectCache,
  object: KubeObject,
  fields: Field[],
  records: Field[],
): Promise<ProbeResults> {
  const results: ProbeResults = new Map();
  const probeField = async (field: Field): Promise<void> => {
    const { path, value } = field;
    const liveValue = getFieldValue(object, path);
    const hasExtraKeys =
      Array.isArray(value) && hasFieldValue(object, field) && !isDeepStrictEqual(liveValue ?? [], value);
    if (!hasExtraKeys && !mayBeOmitted(liveValue, value)) return;
    const patched = structuredClone(object);
    if (!setFieldValue(patched, path, value)) return;
    const { object: stored, error } = await dryRunPatch(cache, object, patched, true);
    // A new item with an omitted value does not have the field either, so the parent's existence is compared too.
    const getState = (root: KubeObject): unknown[] => [
      getFieldValue(root, path),
      getFieldValue(root, path.slice(0, -1)) === undefined,
    ];
    const isRecorded = records.some((record) => hasSamePath(record, field) && isDeepStrictEqual(record.value, value));
    if (stored) results.set(field, isDeepStrictEqual(getState(stored), getState(object)));
    // If the dry run fails, a record proves that the field was set. An admission denial must not hide drift in a list.
    else if (isRecorded && (error?.isRbacDenied || !hasExtraKeys)) results.set(field, true);
  };
  await Promise.all([...fields, ...records].map(probeField));
  return results;
}

export function mayBeOmitted(liveValue: unknown, desiredValue: unknown): boolean {
  return liveValue === undefined && (desiredValue === false || desiredValue === 0 || desiredValue === "");
}

/** Removes the `createdParents` that make the object invalid, such as a port that has only its default protocol left. */
export async function pruneInvalidParents(cache: ObjectCache, object: KubeObject, edit: Edit): Promise<Edit> {
  const isValid = async ({ patched }: Edit): Promise<boolean> =>
    (await dryRunPatch(cache, object, patched)).error?.status !== 422;
  let invalidParents = edit.createdParents;
  if (invalidParents.length === 0 || (await isValid(edit))) return edit;
  for (const parent of edit.createdParents) {
    const others = invalidParents.filter((other) => !hasSamePath(other, parent));
    if (await isValid(removeCreatedParents(edit, others))) invalidParents = others;
  }
  return removeCreatedParents(edit, invalidParents);
}

/** Throws if the server is unavailable, because that error says nothing about the patch. */
async function dryRunPatch(
  cache: ObjectCache,
  object: KubeObject,
  patched: KubeObject,
  isStrict = false,
): ReturnType<ObjectCache["dryRun"]> {
  const request = buildPatchRequest(object, createMergePatch({ ...object }, { ...patched }));
  const result = await cache.dryRun({ ...request, isStrict });
  if (result.error?.isServerUnavailable) throw result.error;
  return result;
}
