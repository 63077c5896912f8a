// Parses field paths, and reads and writes the fields of a JSON value by path.
import { isDeepStrictEqual } from "node:util";
import { isPlainObject } from "./plain-object.ts";

/** A map key, a list index, the list item with this `name`, or the list item that equals the string `is`. */
type PathSegment = string | number | { name: string } | { is: string };
export type FieldPath = PathSegment[];

/** A field without `value` must be absent. */
export interface Field {
  path: FieldPath;
  value?: unknown;
}

const SEGMENT_PATTERN = /\[(\d+)\]|\[name=([^\]]+)\]|\["([^"]+)"\]|\['([^']+)'\]|(?:^|\.)([^.[\]\s]+)/gy;
/** The keys of these maps often contain dots, and their values are always strings. */
const STRING_MAP_PATTERN = /^((?:.*\.)?metadata\.(?:labels|annotations)|data|stringData|binaryData)\.(.+)$/;

/** Parses `spec.containers[name=web].args[0]`, `metadata.labels["a.b/c"]` or a JSON pointer. Undefined if invalid. */
export function parseFieldPath(text: string): FieldPath | undefined {
  const [, map, key] = STRING_MAP_PATTERN.exec(text) ?? [];
  if (map && key) return parseFieldPath(map)?.concat(key);
  if (text.startsWith("/")) {
    const parts = text.slice(1).split("/");
    return parts.map((part) => (/^\d+$/.test(part) ? Number(part) : part.replaceAll("~1", "/").replaceAll("~0", "~")));
  }
  const matches = [...text.matchAll(SEGMENT_PATTERN)];
  if (!text || matches.map(([match]) => match).join("") !== text) return undefined;
  return matches.map(([, index, name, ...keys]) => (index ? Number(index) : name ? { name } : keys.join("")));
}

export function formatFieldPath(path: FieldPath): string {
  const formatSegment = (segment: PathSegment): string => {
    if (typeof segment === "object") return "name" in segment ? `[name=${segment.name}]` : `[${segment.is}]`;
    return typeof segment === "string" && /^[\w-]+$/.test(segment) ? `.${segment}` : `[${JSON.stringify(segment)}]`;
  };
  return path.map(formatSegment).join("").replace(/^\./, "");
}

/** Splits maps and lists of named items into their leaf fields, so that they are merged and not replaced. */
export function flattenFields(path: FieldPath, value: unknown): [FieldPath, unknown][] {
  if (isPlainObject(value) && Object.keys(value).length > 0)
    return Object.entries(value).flatMap(([key, field]) => flattenFields([...path, key], field));
  const items: unknown[] = Array.isArray(value) ? value : [];
  if (
    items.length > 0 &&
    items.every((item): item is { name: string } => isPlainObject(item) && typeof item.name === "string")
  )
    return items.flatMap(({ name, ...fields }) => flattenFields([...path, { name }], fields));
  const needsString =
    STRING_MAP_PATTERN.test(path.filter((segment) => typeof segment === "string").join(".")) &&
    (typeof value === "number" || typeof value === "boolean");
  return [[path, needsString ? String(value) : value]];
}

function findKey(parent: unknown, segment: PathSegment): string | number | undefined {
  if (!Array.isArray(parent))
    return isPlainObject(parent) && typeof segment !== "object" && Object.hasOwn(parent, segment) ? segment : undefined;
  if (typeof segment === "string") return undefined;
  const index =
    typeof segment === "number"
      ? segment
      : parent.findIndex((item) =>
          "is" in segment ? item === segment.is : isPlainObject(item) && item.name === segment.name,
        );
  return index in parent ? index : undefined;
}

export function getFieldValue(root: unknown, path: FieldPath): unknown {
  return path.reduce((parent, segment) => {
    const key = findKey(parent, segment);
    return key === undefined ? undefined : ((parent as Record<string, unknown>)[key] ?? undefined);
  }, root);
}

/** The list that contains the value at `path`. Undefined if the parent of that value is not a list. */
export function getParentList(root: unknown, path: FieldPath): unknown[] | undefined {
  const parent = getFieldValue(root, path.slice(0, -1));
  return Array.isArray(parent) ? parent : undefined;
}

/** Creates missing parents. Returns false if `path` leads through a scalar or past the end of a list. */
export function setFieldValue(root: unknown, [segment, ...childPath]: FieldPath, value: unknown): boolean {
  if (segment === undefined || segment === "__proto__") return false;
  const key = findKey(root, segment) ?? getNewKey(root, segment);
  if (key === undefined) return false;
  const parent = root as Record<string, unknown>;
  const itemName = typeof segment === "object" && "name" in segment ? segment : undefined;
  if (childPath.length === 0) {
    parent[key] = structuredClone(itemName ? { ...itemName, ...(value as object) } : value);
    return true;
  }
  parent[key] ??= typeof childPath[0] === "string" ? { ...itemName } : [];
  return setFieldValue(parent[key], childPath, value);
}

/** The key under which `segment` can be added to `parent`. An index cannot be added. */
function getNewKey(parent: unknown, segment: PathSegment): string | number | undefined {
  if (Array.isArray(parent)) return typeof segment === "object" ? parent.length : undefined;
  return isPlainObject(parent) && typeof segment === "string" ? segment : undefined;
}

export function removeField(root: unknown, path: FieldPath): void {
  const parent = getFieldValue(root, path.slice(0, -1));
  const segment = path.at(-1);
  const key = segment === undefined ? undefined : findKey(parent, segment);
  if (key === undefined) return;
  if (Array.isArray(parent)) parent.splice(Number(key), 1);
  else if (isPlainObject(parent)) delete parent[key];
}

/** Ignores extra keys in `live`, which may be server defaults, and accepts a quantity that is stored as a string. */
export function matchesDesired(live: unknown, desired: unknown): boolean {
  if (Array.isArray(desired)) {
    const items = live ?? [];
    return (
      Array.isArray(items) &&
      items.length === desired.length &&
      desired.every((item, index) => matchesDesired(items[index], item))
    );
  }
  if (isPlainObject(desired))
    return isPlainObject(live) && Object.entries(desired).every(([key, field]) => matchesDesired(live[key], field));
  return live === desired || (typeof desired === "number" && live === String(desired));
}

export function hasFieldValue(root: unknown, { path, value }: Field): boolean {
  return matchesDesired(getFieldValue(root, path), value);
}

/** The JSON merge patch that turns `before` into `after`. */
export function createMergePatch(
  before: Record<string, unknown>,
  after: Record<string, unknown>,
): Record<string, unknown> {
  const changed = Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before[key], after[key]));
  return Object.fromEntries(
    changed.map((key) => [
      key,
      isPlainObject(before[key]) && isPlainObject(after[key])
        ? createMergePatch(before[key], after[key])
        : (after[key] ?? null),
    ]),
  );
}

export function hasSamePath(first: Field, second: Field): boolean {
  return isDeepStrictEqual(first.path, second.path);
}

/** The non-empty prefixes of `path`, from the shortest to `path` itself. */
export function listPrefixes(path: FieldPath): FieldPath[] {
  return path.map((_, index) => path.slice(0, index + 1));
}

/** Whether `path` equals `parent` or leads through it. */
export function isPathWithin(path: FieldPath, parent: FieldPath): boolean {
  return isDeepStrictEqual(path.slice(0, parent.length), parent);
}

export function arePathsOverlapping(first: FieldPath, second: FieldPath): boolean {
  return isPathWithin(first, second) || isPathWithin(second, first);
}

export function isEmptyMap(value: unknown): boolean {
  return isPlainObject(value) && Object.keys(value).length === 0;
}

/** The items of a list, or the entries of a map. */
export function listChildren({ path, value }: Field): Field[] {
  const entries = Array.isArray(value) ? [...value.entries()] : Object.entries(isPlainObject(value) ? value : {});
  return entries.map(([key, child]: [string | number, unknown]) => ({ path: [...path, key], value: child }));
}

/** The path of each item and key below `value`, which is at `path`. A named item is listed by index and by name. */
export function listDescendantPaths(path: FieldPath, value: unknown): FieldPath[] {
  return listChildren({ path, value }).flatMap((child) => {
    const name = Array.isArray(value) && getFieldValue(child.value, ["name"]);
    const childPaths = typeof name === "string" ? [child.path, [...path, { name }]] : [child.path];
    return childPaths.flatMap((childPath) => [childPath, ...listDescendantPaths(childPath, child.value)]);
  });
}
