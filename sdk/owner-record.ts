// The annotation that records which entry has created an object, and which entry has set each field.
import { getDisplayName, type KubeObject } from "../kubernetes/objects.ts";
import { throwError } from "../lib/diagnostics.ts";
import { parseJson } from "../lib/json.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import type { Owner } from "../reconciler/ownership.ts";

export const OWNERS_ANNOTATION = "pulumi-runbooks/owners";
/** The key of the entry that has created the object. Every other key is a path, as a JSON array. */
export const OBJECT_KEY = "[]";
const FORMAT = 1;

/** `shape` is the `PatchField.shape` that the owner has written. */
type FieldOwner = Owner & { shape?: string };
export type Owners = Map<string, FieldOwner>;
type StoredOwner = FieldOwner & { paths: string[][] };

export function readOwners(object: KubeObject): Owners {
  const text = object.metadata.annotations?.[OWNERS_ANNOTATION];
  if (text === undefined) return new Map();
  const stored = parseJson(text);
  const owners = isPlainObject(stored) && stored.format === FORMAT ? stored.owners : undefined;
  if (!Array.isArray(owners) || !owners.every(isStoredOwner)) {
    const name = getDisplayName(object);
    const message = `The annotation ${OWNERS_ANNOTATION} on ${name} was edited, or comes from a later release.`;
    throwError("record/unreadable", message, "Use that release, or remove the annotation.", name);
  }
  return new Map(owners.flatMap(({ paths, ...owner }) => paths.map((path) => [JSON.stringify(path), owner] as const)));
}

function isPath(value: unknown): boolean {
  return Array.isArray(value) && value.every((segment) => typeof segment === "string");
}

function isStoredOwner(value: unknown): value is StoredOwner {
  return isPlainObject(value) && Array.isArray(value.paths) && value.paths.every(isPath);
}

/** Returns null, which removes the annotation, if there is no owner. */
export function encodeOwners(owners: Owners): string | null {
  const groups = new Map<string, StoredOwner>();
  for (const [key, { entry, stack, stackId, shape }] of owners)
    groups
      .getOrInsert([entry, stack, stackId, shape].join(), { entry, stack, stackId, shape, paths: [] })
      .paths.push(toPath(key));
  return groups.size > 0 ? JSON.stringify({ format: FORMAT, owners: [...groups.values()] }) : null;
}

export function toPath(key: string): string[] {
  return JSON.parse(key) as string[];
}
