// Binds each list index in a path to an item, and finds that item again after the list has changed.
import { isDeepStrictEqual } from "node:util";
import { getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import {
  type Field,
  type FieldPath,
  getFieldValue,
  getParentList,
  hasFieldValue,
  isPathWithin,
} from "../../lib/field-path.ts";
import { toCanonicalJson } from "../../lib/json.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { computeSlowHash } from "../../lib/slow-hash.ts";
import { isSameEntry, isSameStack } from "./field-ownership.ts";
import type { DesiredField, FieldOwner, FieldRecord, ItemIdentity } from "./record.ts";

/** The keys by which Kubernetes and Argo CD distinguish the items of lists without names. */
const IDENTIFYING_KEY_PATTERN =
  /^(name|key|host|ip|type|kind|group|port|containerPort|path|mountPath|topologyKey|repoURL|chart)$/;
const DIGEST_BYTE_COUNT = 4;

/** The digest is in an annotation and an item may be a secret, so the hash is slow. */
function computeDigest(object: KubeObject, value: unknown): string {
  return computeSlowHash(toCanonicalJson(value ?? null), getDisplayName(object), DIGEST_BYTE_COUNT);
}

/** The list that segment `position` of `path` selects from by index. */
function getIndexedList(object: KubeObject, path: FieldPath, position: number): unknown[] | undefined {
  return typeof path[position] === "number" ? getParentList(object, path.slice(0, position + 1)) : undefined;
}

function selectKeys(item: unknown, keys: string[] | undefined): unknown {
  return keys ? keys.map((key) => getFieldValue(item, [key])) : item;
}

function getSingleMatch<T>(matches: T[]): T | undefined {
  return matches.length === 1 ? matches[0] : undefined;
}

/** Returns `records` with the identities of their items in `object`. */
export function identifyItems(object: KubeObject, records: FieldRecord[]): FieldRecord[] {
  return records.map((record) => {
    if (record.isItemLost) return record;
    const items = record.path.flatMap((_, position) => {
      const list = getIndexedList(object, record.path, position);
      return list ? identifyItem(object, list, record.path.slice(0, position + 1), records) : [];
    });
    return { ...record, items: items.length > 0 ? items : undefined };
  });
}

/** Identifies the item at `itemPath` by properties that none of `records` changes. */
function identifyItem(object: KubeObject, list: unknown[], itemPath: FieldPath, records: FieldRecord[]): ItemIdentity {
  const index = Number(itemPath.at(-1));
  const item = list[index];
  const unpatchedKeys = Object.keys(isPlainObject(item) ? item : {}).filter(
    (key) => !records.some(({ path }) => isPathWithin(path, [...itemPath, key])),
  );
  const isUnpatched = (candidate: number): boolean =>
    !records.some(({ path }) => isPathWithin(path, itemPath.with(-1, candidate)));
  const predecessorIndex =
    typeof item === "object" ? -1 : list.findLastIndex((_, candidate) => candidate < index && isUnpatched(candidate));
  const offset = predecessorIndex < 0 ? undefined : index - predecessorIndex;
  const getIdentity = (candidate: number, keys?: string[]): unknown[] => [
    selectKeys(list[candidate], keys),
    offset && list[candidate - offset],
  ];
  const isUnique = (keys?: string[]): boolean =>
    list.every((_, other) => other === index || !isDeepStrictEqual(getIdentity(other, keys), getIdentity(index, keys)));
  const keys = [unpatchedKeys.filter((key) => IDENTIFYING_KEY_PATTERN.test(key)), unpatchedKeys].find(
    (candidate) => candidate.length > 0 && isUnique(candidate),
  );
  return {
    index,
    listLength: list.length,
    keys,
    itemDigest: isUnique(keys) ? computeDigest(object, selectKeys(item, keys)) : undefined,
    // An item without identifying keys changes with its patched value, so its siblings identify it after drift.
    siblingsDigest: keys ? undefined : computeDigest(object, list.toSpliced(index, 1)),
    predecessor: offset ? { offset, digest: computeDigest(object, list[predecessorIndex]) } : undefined,
  };
}

/** `previousItem` is the item's value before the patch, to which another writer may have reverted it. */
function findItem(
  object: KubeObject,
  list: unknown[],
  { index, listLength, keys, itemDigest, siblingsDigest, predecessor }: ItemIdentity,
  previousItem: unknown,
): number | undefined {
  const hasPredecessor = (candidate: number): boolean =>
    !predecessor || computeDigest(object, list[candidate - predecessor.offset]) === predecessor.digest;
  const isItem = (candidate: number): boolean =>
    itemDigest !== undefined &&
    computeDigest(object, selectKeys(list[candidate], keys)) === itemDigest &&
    hasPredecessor(candidate);
  const isReverted = (candidate: number): boolean =>
    isDeepStrictEqual(list[candidate], previousItem) && hasPredecessor(candidate);
  const hasSameSiblings = (): boolean =>
    siblingsDigest !== undefined && computeDigest(object, list.toSpliced(index, 1)) === siblingsDigest;
  if (list.length === listLength && (isItem(index) || hasSameSiblings())) return index;
  if (itemDigest === undefined) return undefined;
  const match = getSingleMatch([...list.keys()].filter((candidate) => isItem(candidate) || isReverted(candidate)));
  // In a shorter list, the item may have been removed, and a sibling may have its previous value.
  return match !== undefined && (isItem(match) || list.length >= listLength) ? match : undefined;
}

/** Each path that differs from `path` only in its list indices. */
function expandIndices(object: KubeObject, path: FieldPath): FieldPath[] {
  return path.reduce<FieldPath[]>(
    (candidates, _, position) =>
      candidates.flatMap((candidate) => {
        const list = getIndexedList(object, candidate, position);
        return list ? list.map((_item, index) => candidate.with(position, index)) : [candidate];
      }),
    [path],
  );
}

/** Replaces the index of each uniquely named item by its name, unless one of `patchedPaths` changes that name. */
function replaceIndicesByNames(object: KubeObject, path: FieldPath, patchedPaths: FieldPath[]): FieldPath {
  return path.map((segment, position) => {
    const list = getIndexedList(object, path, position) ?? [];
    const namePath = [...path.slice(0, position + 1), "name"];
    const name = getFieldValue(object, namePath);
    const isUnique = list.filter((item) => getFieldValue(item, ["name"]) === name).length === 1;
    const isRenamed = patchedPaths.some((patched) => isDeepStrictEqual(patched, namePath));
    return typeof name === "string" && isUnique && !isRenamed ? { name } : segment;
  });
}

export function hasIndex(path: FieldPath): boolean {
  return path.some((segment) => typeof segment === "number");
}

function locateByIdentity(object: KubeObject, record: FieldRecord, items: ItemIdentity[]): FieldPath | undefined {
  const path = [...record.path];
  const identities = [...items];
  for (const [position, segment] of path.entries()) {
    const parent = getFieldValue(object, path.slice(0, position));
    if (typeof segment !== "number" || isPlainObject(parent)) continue;
    const identity = identities.shift();
    const previousItem = position === path.length - 1 ? record.before : undefined;
    const index = identity && Array.isArray(parent) ? findItem(object, parent, identity, previousItem) : undefined;
    if (index === undefined) return undefined;
    path[position] = index;
  }
  return path;
}

/** Each path that differs from that of `field` only in its list indices, and at which `object` has the field's value. */
function findPathsWithValue(object: KubeObject, { path, value }: Field): FieldPath[] {
  return expandIndices(object, path).filter((candidate) => hasFieldValue(object, { path: candidate, value }));
}

/** A record of format 1 has no identities, so only its values can identify the item. */
function locateByValue(object: KubeObject, record: FieldRecord): FieldPath | undefined {
  const { path } = record;
  if (hasFieldValue(object, record)) return path;
  const matches = [record.value, record.before].map((value) => findPathsWithValue(object, { path, value }));
  return getSingleMatch(matches.find((paths) => paths.length > 0) ?? expandIndices(object, path));
}

/** Returns `records` with the current index of each item, or with `isItemLost`. */
export function locateRecords(object: KubeObject, records: FieldRecord[]): FieldRecord[] {
  const recordedPaths = records.map(({ path }) => path);
  return records.map((record) => {
    if (record.items) {
      const path = locateByIdentity(object, record, record.items);
      return path ? { ...record, path } : { ...record, isItemLost: true };
    }
    if (!hasIndex(record.path)) return record;
    const path = locateByValue(object, record);
    const owners = record.owners.map((owner) => ({ declaredPath: record.path, ...owner }));
    if (!path) return { ...record, owners, isItemLost: true };
    return { ...record, owners, path: replaceIndicesByNames(object, path, recordedPaths) };
  });
}

/** Whether the item of `record` is lost while an item of that list still has the patched value. */
export function isItemAmbiguous(object: KubeObject, record: FieldRecord): boolean {
  if (!record.isItemLost || record.isClaimOnly || record.value === undefined) return false;
  return findPathsWithValue(object, record).length > 0;
}

/** Resolves each index in `fields` to the item to which one of the located `records` binds it, or to the live item. */
export function bindFields(
  object: KubeObject,
  records: FieldRecord[],
  fields: Field[],
  owner: FieldOwner,
  takeOver = false,
): { boundFields: DesiredField[]; fieldsWithMissingItem: Field[] } {
  const findRecord = (path: FieldPath, isOwner: (other: FieldOwner) => boolean): FieldRecord | undefined =>
    records.find(({ owners }) => owners.some((other) => isOwner(other) && isDeepStrictEqual(other.declaredPath, path)));
  // A renamed entry keeps its bindings, and so does a stack that has lost its state.
  const findBinding = (path: FieldPath): FieldRecord | undefined =>
    findRecord(path, (other) => isSameEntry(other, owner)) ??
    findRecord(path, (other) => isSameStack(other, owner)) ??
    findRecord(path, (other) => !takeOver && other.stack === owner.stack);
  const isNamedItemMissing = (path: FieldPath, position: number): boolean =>
    typeof path[position] === "object" && getFieldValue(object, path.slice(0, position + 1)) === undefined;
  // A new field of an item that the entry already patches belongs to that item.
  const inheritIndices = (path: FieldPath): FieldPath =>
    path.map((segment, position) => {
      const prefix = path.slice(0, position + 1);
      const sibling = records.find(
        (record) =>
          !record.isItemLost &&
          record.owners.some((other) => isSameEntry(other, owner) && isPathWithin(other.declaredPath ?? [], prefix)),
      );
      return sibling?.path[position] ?? segment;
    });

  const boundFields: DesiredField[] = [];
  const fieldsWithMissingItem: Field[] = [];
  const patchedPaths = fields.map(({ path }) => inheritIndices(path));
  for (const field of fields) {
    if (!hasIndex(field.path)) {
      boundFields.push(field);
      continue;
    }
    const binding = findBinding(field.path);
    const path = binding?.path ?? replaceIndicesByNames(object, inheritIndices(field.path), patchedPaths);
    const isMissing = field.path.some((key, position) => typeof key === "number" && isNamedItemMissing(path, position));
    if (binding?.isItemLost || isMissing) fieldsWithMissingItem.push(field);
    else boundFields.push({ ...field, path, declaredPath: field.path });
  }
  return { boundFields, fieldsWithMissingItem };
}
