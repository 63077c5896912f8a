// Applies the ownership rules to single fields, which several stacks can own together.
import { isDeepStrictEqual } from "node:util";
import { arePathsOverlapping, type Field, getFieldValue, hasSamePath, isEmptyMap } from "../../lib/field-path.ts";
import { compareOwners, describeOwner, type OwnerRelation } from "../../reconciler/ownership.ts";
import type { FieldOwner, FieldRecord } from "./record.ts";
import type { PatchSpec } from "./resolve.ts";

export interface Conflict {
  field: Field;
  record: FieldRecord;
}

export function getTargetType({ kind, apiVersion }: PatchSpec): string {
  return [apiVersion, kind.toLowerCase()].filter(Boolean).join("/");
}

/** Respelling `kind` replaces the entry. The owner includes the type, so that the old entry's undo skips the new patch. */
export function getOwner(spec: PatchSpec): FieldOwner {
  const { entry, stack, stackId, isRetained } = spec;
  return { entry: `${entry} on ${getTargetType(spec)}`, stack, stackId, isRetained: isRetained || undefined };
}

/** The state of an older release has no stack name or id, so a field that `current` lacks matches too. */
function getRelation(recorded: FieldOwner, current: FieldOwner): OwnerRelation {
  const { stack = recorded.stack, stackId = recorded.stackId } = current;
  return compareOwners({ ...current, stack, stackId }, recorded);
}

export function isSameStack(recorded: FieldOwner, current: FieldOwner): boolean {
  return ["same", "otherEntry"].includes(getRelation(recorded, current));
}

export function isSameEntry(recorded: FieldOwner, current: FieldOwner): boolean {
  return getRelation(recorded, current) === "same";
}

/** Whether `recorded` is the retained entry `current` under another stack id, as after the loss of the stack's state. */
export function isRetainedUnderOtherId(recorded: FieldOwner, current: FieldOwner): boolean {
  const isRetainedEntry = recorded.isRetained === true && recorded.entry === current.entry;
  return isRetainedEntry && getRelation(recorded, current) === "otherStackId";
}

export function hasOwner({ owners }: FieldRecord, owner: FieldOwner): boolean {
  return owners.some((other) => isSameEntry(other, owner));
}

/** Whether a stack with the name of `owner` and another id owns the record, and the stack of `owner` does not. */
export function isOwnedUnderOtherId({ owners }: FieldRecord, owner: FieldOwner): boolean {
  const hasOtherId = owners.some((other) => getRelation(other, owner) === "otherStackId");
  return hasOtherId && !owners.some((other) => isSameStack(other, owner));
}

export function getForeignOwners({ owners }: FieldRecord, owner: FieldOwner): FieldOwner[] {
  return owners.filter((other) => !isSameStack(other, owner));
}

export function describeOwners(others: FieldOwner[], current: FieldOwner): string {
  return others
    .map((other) => describeOwner(current, { ...other, entry: other.entry.replace(/ on \S+$/, "") }))
    .join(" and ");
}

/** `isSatisfied` returns whether the live object has the desired value of a field. */
export function findConflicts(
  records: FieldRecord[],
  fields: Field[],
  owner: FieldOwner,
  isSatisfied: (field: Field) => boolean,
): Conflict[] {
  // The same retained entry under another id has recorded no value, so a live value that differs counts as drift.
  const hasForeignOwner = (record: FieldRecord): boolean =>
    getForeignOwners(record, owner).some((other) => !(record.hasNoValues && isRetainedUnderOtherId(other, owner)));
  const foreignRecords = records.filter((record) => !record.isItemLost && hasForeignOwner(record));
  return fields.flatMap((field) =>
    foreignRecords
      .filter((record) => arePathsOverlapping(record.path, field.path))
      .filter((record) => !(record.hasNoValues ? isSatisfied(field) : areCompatible(field, record)))
      .map((record) => ({ field, record })),
  );
}

/** Whether one object can satisfy both fields, whose paths overlap. */
function areCompatible(first: Field, second: Field): boolean {
  const [parent, child] = first.path.length <= second.path.length ? [first, second] : [second, first];
  const relativePath = child.path.slice(parent.path.length);
  // An empty map only requires that the map exists.
  if (relativePath.length > 0 && isEmptyMap(parent.value)) return true;
  return isDeepStrictEqual(getFieldValue(parent.value, relativePath), child.value);
}

/** Removes other stacks from the records of `fields` and of `conflicts`. A record of the same path keeps its values. */
export function takeOverRecords(
  records: FieldRecord[],
  fields: Field[],
  conflicts: Conflict[],
  owner: FieldOwner,
): FieldRecord[] {
  return records.flatMap((record) => {
    const isDeclared = !record.isItemLost && fields.some((field) => hasSamePath(field, record));
    if (!isDeclared && !conflicts.some((conflict) => conflict.record === record)) return record;
    const owners = record.owners.filter((other) => isSameStack(other, owner));
    return isDeclared || owners.length > 0 ? { ...record, owners } : [];
  });
}
