// Computes the object that results from one entry's fields, and the records that an undo needs.
import { isDeepStrictEqual } from "node:util";
import { isTerminating, type KubeObject } from "../../kubernetes/objects.ts";
import {
  type Field,
  type FieldPath,
  getFieldValue,
  getParentList,
  hasFieldValue,
  hasSamePath,
  isEmptyMap,
  isPathWithin,
  listPrefixes,
  removeField,
  setFieldValue,
} from "../../lib/field-path.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { hasOwner, isOwnedUnderOtherId, isRetainedUnderOtherId, isSameEntry, isSameStack } from "./field-ownership.ts";
import type { DesiredField, FieldOwner, FieldRecord } from "./record.ts";

export interface Edit {
  patched: KubeObject;
  /** All records of `patched`, including those of other entries. */
  records: FieldRecord[];
  changed: DesiredField[];
  /** The owner's records whose field the entry no longer declares. */
  released: FieldRecord[];
  /** The released records whose field gets its previous value. */
  restored: FieldRecord[];
  /** The released records whose field is kept, because another writer has changed it since the patch. */
  drifted: FieldRecord[];
  /** The fields whose path leads through a scalar or past the end of a list. */
  invalidPathFields: Field[];
  /** Maps that were created for restored fields, and are not empty because a user or the server has added keys. */
  createdParents: FieldRecord[];
}

/** For the fields and records that a dry run has probed: whether the live object has the value. */
export type ProbeResults = Map<Field, boolean>;

interface EditContext {
  live: KubeObject;
  owner: FieldOwner;
  probeResults: ProbeResults;
}

/** Restores the fields that `owner` no longer declares, and then applies `fields`. */
export function computeEdit(
  live: KubeObject,
  storedRecords: FieldRecord[],
  fields: DesiredField[],
  owner: FieldOwner,
  probeResults: ProbeResults = new Map(),
): Edit {
  const context = { live, owner, probeResults };
  const undeclared = storedRecords.filter((record) => !fields.some((field) => isRecordOfField(record, field)));
  const edit = releaseRecords(context, undeclared);
  const original = structuredClone(edit.patched);
  for (const field of fields) {
    const { path, value } = field;
    const record = storedRecords.find((candidate) => isRecordOfField(candidate, field));
    const isSatisfied = hasValue(context, edit.patched, field);
    const index = value === undefined ? findItemIndex(edit.patched, path) : undefined;
    // Declaring a map that the entry had removed restores its keys, such as `prune` and `selfHeal` in `automated`.
    const restoresMap = isPlainObject(value) && record?.value === undefined && isPlainObject(record?.before);
    if (!isSatisfied) {
      const isApplied = applyField(edit.patched, restoresMap ? { path, value: record.before } : field);
      (isApplied ? edit.changed : edit.invalidPathFields).push(field);
    }
    const displaced = isSatisfied
      ? undefined
      : { before: getFieldValue(original, path), depth: getExistingDepth(original, path, storedRecords), index };
    edit.records.push(buildRecord(context, field, record, displaced));
  }
  return { ...edit, createdParents: findCreatedParents(edit, fields) };
}

function isRecordOfField(record: FieldRecord, field: Field): boolean {
  return !record.isItemLost && hasSamePath(record, field);
}

function hasValue({ probeResults }: EditContext, object: KubeObject, field: Field): boolean {
  return probeResults.get(field) ?? hasFieldValue(object, field);
}

/** Removes the owner from `records`. The last owner of a field restores it. */
function releaseRecords(context: EditContext, records: FieldRecord[]): Edit {
  const { live, owner } = context;
  const released = records.filter((record) => hasOwner(record, owner));
  const isOtherEntry = (other: FieldOwner): boolean => !isSameEntry(other, owner);
  const remaining = records
    .map((record) => setOwners(record, record.owners.filter(isOtherEntry)))
    .filter(({ owners }) => owners.length > 0);
  const restorable = released.filter(
    ({ owners, hasNoValues, isClaimOnly }) => owners.length === 1 && !hasNoValues && !isClaimOnly,
  );
  const restored = restorable.filter((record) => canRestore(context, record));
  const drifted = restorable.filter((record) => !restored.includes(record));

  const patched = structuredClone(live);
  for (const { path, before, index } of restored.toReversed()) {
    const list = getParentList(patched, path);
    // A map that the patch created keeps the keys that others have added. If it is empty, it is pruned below.
    const isCreatedMap = before === undefined && isPlainObject(getFieldValue(live, path));
    if (index !== undefined && list) list.splice(index, 0, before);
    else if (!isCreatedMap) applyField(patched, { path, value: before });
  }
  for (const record of restored) pruneEmptyParents(patched, record);
  for (const record of remaining) preserveField(live, patched, record);
  return {
    patched,
    records: remaining,
    changed: [],
    released,
    restored,
    drifted,
    invalidPathFields: [],
    createdParents: [],
  };
}

function canRestore(context: EditContext, record: FieldRecord): boolean {
  const { live } = context;
  const hasParentItems = listPrefixes(record.path.slice(0, -1)).every(
    (prefix) => typeof prefix.at(-1) !== "object" || getFieldValue(live, prefix),
  );
  // The API server rejects a new finalizer on a terminating object.
  const isBlockedFinalizer = isTerminating(live) && record.path[1] === "finalizers";
  return !record.isItemLost && hasValue(context, live, record) && hasParentItems && !isBlockedFinalizer;
}

/** `displaced` is the value that this edit replaces. It is undefined if the field already has the desired value. */
function buildRecord(
  context: EditContext,
  { path, value, declaredPath, isSecret }: DesiredField,
  record: FieldRecord | undefined,
  displaced: Pick<FieldRecord, "before" | "depth" | "index"> | undefined,
): FieldRecord {
  const { live, owner } = context;
  // A stack that has lost its state writes nothing, because it looks like a stack of that name in another backend.
  if (!displaced && record && isOwnedUnderOtherId(record, owner)) return record;
  // After drift, the other writer's value replaces the recorded previous value.
  const isRecordCurrent = record && !record.hasNoValues && !record.isClaimOnly && hasValue(context, live, record);
  const previous = isRecordCurrent
    ? { before: record.before, depth: record.depth, index: value === undefined ? record.index : undefined }
    : (displaced ?? { isClaimOnly: true, depth: path.length });
  // Without this filter, each repair of drift from empty state would add an owner.
  const otherOwners = (record?.owners ?? []).filter((other) => !displaced || !isRetainedUnderOtherId(other, owner));
  const owners = replaceOwner(otherOwners, { ...owner, declaredPath });
  return setOwners({ path, value, ...previous, isSecret, key: record?.key }, owners);
}

/** `owner` replaces another entry of its stack, which was renamed or no longer declares the field. */
function replaceOwner(owners: FieldOwner[], owner: FieldOwner): FieldOwner[] {
  const replaced = owners.find((other) => isSameStack(other, owner));
  if (!replaced) return [...owners, owner];
  return owners.map((other) => (other === replaced ? { ...owner, stackId: owner.stackId ?? other.stackId } : other));
}

/** If all `owners` are retained, nothing will restore the field, so the result has no values. */
function setOwners(record: Omit<FieldRecord, "owners">, owners: FieldOwner[]): FieldRecord {
  if (!owners.every(({ isRetained }) => isRetained)) return { ...record, owners };
  const { path, items, isSecret, isItemLost } = record;
  return { path, items, isSecret, isItemLost, owners, depth: path.length, hasNoValues: true };
}

function findCreatedParents({ patched, records, restored, drifted }: Edit, fields: Field[]): FieldRecord[] {
  const keptFields = [...records, ...drifted, ...fields];
  const isUnusedMap = (path: FieldPath): boolean =>
    isPlainObject(getFieldValue(patched, path)) && !keptFields.some((field) => isPathWithin(field.path, path));
  return restored.flatMap((record) => {
    const path = listPrefixes(record.path).slice(record.depth).find(isUnusedMap);
    return path ? { ...record, path } : [];
  });
}

export function removeCreatedParents(edit: Edit, parents: FieldRecord[]): Edit {
  const patched = structuredClone(edit.patched);
  for (const parent of parents) {
    removeField(patched, parent.path);
    pruneEmptyParents(patched, parent);
  }
  return { ...edit, patched };
}

/** Reverts the effect that restoring an overlapping path had on a field that another entry owns. */
function preserveField(live: KubeObject, patched: KubeObject, { path, value, isItemLost }: FieldRecord): void {
  const [liveValue, patchedValue] = [getFieldValue(live, path), getFieldValue(patched, path)];
  if (isItemLost || isDeepStrictEqual(liveValue, patchedValue)) return;
  if (!isEmptyMap(value)) applyField(patched, { path, value: liveValue });
  else if (patchedValue === undefined) applyField(patched, { path, value });
}

/** The index of the value at `path`, if that value is a map in a list. */
function findItemIndex(object: KubeObject, path: FieldPath): number | undefined {
  const item = getFieldValue(object, path);
  return isPlainObject(item) ? getParentList(object, path)?.indexOf(item) : undefined;
}

/** Returns false if the path of the field is unreachable. */
function applyField(object: KubeObject, { path, value }: Field): boolean {
  if (value === undefined) removeField(object, path);
  return value === undefined || setFieldValue(object, path, value);
}

/** Removes the created parents that are empty, or have only a name. An empty `automated: {}` would enable auto-sync. */
function pruneEmptyParents(object: KubeObject, { path, depth }: FieldRecord): void {
  for (const prefix of listPrefixes(path).slice(depth).toReversed()) {
    const value = getFieldValue(object, prefix);
    if ([{}, [], prefix.at(-1)].some((empty) => typeof empty === "object" && isDeepStrictEqual(value, empty)))
      removeField(object, prefix);
  }
}

/** The number of segments of `path` that exist in `object`, not counting parents that an earlier patch created. */
function getExistingDepth(object: KubeObject, path: FieldPath, records: FieldRecord[]): number {
  const isCreatedByPatch = (prefix: FieldPath): boolean =>
    getFieldValue(object, prefix) === undefined ||
    records.some((record) => record.depth < prefix.length && isPathWithin(record.path, prefix));
  const depth = listPrefixes(path).findIndex(isCreatedByPatch);
  return depth < 0 ? path.length : depth;
}
