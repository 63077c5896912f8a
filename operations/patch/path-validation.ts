// Finds mistyped paths: paths that the kind's OpenAPI schema excludes, and paths that name a missing list item.
import { isDeepStrictEqual } from "node:util";
import { isStableBuiltInApi, type ServedKind } from "../../kubernetes/discovery.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, type Kind, type KubeObject } from "../../kubernetes/objects.ts";
import { getKindSchema, type KindSchema, lookUpPath } from "../../kubernetes/openapi.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import {
  type Field,
  type FieldPath,
  formatFieldPath,
  getFieldValue,
  getParentList,
  isPathWithin,
  listChildren,
  listPrefixes,
} from "../../lib/field-path.ts";
import { findNearMatch } from "../../lib/near-match.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { createNote, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { isContainerList } from "../../reconciler/redaction.ts";

export const PATH_HINT = "Correct the path. Select a list item with [0] or [name=web].";

const TYPE_PREDICATES: Record<string, (value: unknown) => boolean> = {
  integer: Number.isInteger,
  number: (value) => typeof value === "number",
  boolean: (value) => typeof value === "boolean",
  string: (value) => typeof value === "string",
  array: Array.isArray,
  object: isPlainObject,
};

export async function checkSchema(cache: ObjectCache, kind: ServedKind, fields: Field[]): Promise<PlanDiagnostic[]> {
  if (fields.length === 0) return [];
  let schema = await getKindSchema(cache.client, kind);
  // A CRD may have been installed or updated since the schema was cached.
  if (!isStableBuiltInApi(kind.apiVersion) && (!schema || findSchemaErrors(schema, kind, fields).length > 0))
    schema = await cache.poll(`schema ${kind.apiVersion} ${kind.kind}`, () => getKindSchema(cache.client, kind, true));
  if (schema) return findSchemaErrors(schema, kind, fields);
  // The dry run validates the paths under `set`.
  const reason = `is absent, and its spelling was not checked: no OpenAPI schema of ${kind.kind} is available.`;
  const removals = fields.filter(({ value }) => value === undefined);
  return removals.map(({ path }) => createWarning("patch/not-validated", `${formatFieldPath(path)} ${reason}`));
}

export function findSchemaErrors(schema: KindSchema, kind: Kind, fields: Field[]): PlanDiagnostic[] {
  // A manifest or a command can upgrade a CRD.
  const warningIf = isStableBuiltInApi(kind.apiVersion) ? undefined : "deferred";
  return fields.flatMap(({ path, value }) => {
    const { excludedIndex, allowedKeys = [], type } = lookUpPath(schema, path);
    if (excludedIndex === undefined) {
      if (value == null || type === undefined) return [];
      if (TYPE_PREDICATES[type]?.(value) ?? true) return findSchemaErrors(schema, kind, listChildren({ path, value }));
      const message = `${formatFieldPath(path)} of a ${kind.kind} has the type ${type}, and the value under set does not.`;
      const hint = type === "string" ? "Put the value in quotes." : "Correct the value.";
      return { ...createError("patch/invalid-type", message, hint), warningIf };
    }
    const segment = path[excludedIndex];
    const match = typeof segment === "string" && findNearMatch(segment, allowedKeys);
    const parent = formatFieldPath(path.slice(0, excludedIndex)) || "the object";
    const key = formatFieldPath(path.slice(excludedIndex, excludedIndex + 1));
    const reason = type === "object" ? `has no field ${key}` : `has the type ${type}`;
    const message = `The schema of ${kind.kind} excludes ${formatFieldPath(path)}: ${parent} ${reason}.`;
    const hint = match ? `Did you mean ${match}?` : PATH_HINT;
    return { ...createError("patch/invalid-path", message, hint), warningIf: match ? undefined : warningIf };
  });
}

interface MissingItem {
  itemPath: FieldPath;
  name: string;
  siblingNames: string[];
  /** The sibling that `name` probably means. */
  nearMatch?: string;
}

/** Checks the named items in `fields` that `object` does not have. `assignments` are the entries of `set` as written. */
export function checkItemNames(object: KubeObject, fields: Field[], assignments: Field[]): PlanDiagnostic[] {
  const objectName = getDisplayName(object);
  const errorsByItem = new Map<string, PlanDiagnostic>();
  const notes: PlanDiagnostic[] = [];
  for (const field of fields) {
    const item = findMissingItem(object, field.path, fields);
    if (!item) continue;
    const { name, siblingNames, nearMatch } = item;
    const pathText = formatFieldPath(item.itemPath);
    const isRemoval = field.value === undefined;
    const message = `${objectName} has no item ${pathText}.${nearMatch ? ` Did you mean ${nearMatch}?` : ""}`;
    const hint =
      `Correct the name${siblingNames.length > 0 ? ` (the list has ${siblingNames.join(", ")})` : ""}.` +
      (isRemoval ? "" : ` To add the item, set ${pathText} to a map that includes name: ${name}.`);
    // A manifest or a command can add an item, but a near match indicates a typo.
    const warningIf = nearMatch ? undefined : "deferred";
    if (isMistyped(field, item, assignments))
      errorsByItem.set(pathText, { ...createError("patch/unknown-item", message, hint, objectName), warningIf });
    else if (isRemoval && nearMatch) notes.push(createNote("status", message, objectName));
  }
  return [...errorsByItem.values(), ...notes];
}

/** The first named item in `path` that `object` does not have. `fields` are all fields of the patch. */
function findMissingItem(object: KubeObject, path: FieldPath, fields: Field[]): MissingItem | undefined {
  for (const itemPath of listPrefixes(path)) {
    const segment = itemPath.at(-1);
    if (typeof segment !== "object" || !("name" in segment) || getFieldValue(object, itemPath) !== undefined) continue;
    const siblings = getParentList(object, itemPath) ?? [];
    const listNames = (items: unknown[]): string[] =>
      items.map((item) => getFieldValue(item, ["name"])).filter((name) => typeof name === "string");
    // A name with an image is how a strategic merge patch updates the image of an existing container.
    const image = fields.find((field) => isDeepStrictEqual(field.path, [...itemPath, "image"]))?.value;
    const hasSameRepository = (item: unknown): boolean =>
      image !== undefined && getImageRepository(getFieldValue(item, ["image"])) === getImageRepository(image);
    const siblingNames = listNames(siblings);
    const nearMatch = findNearMatch(segment.name, siblingNames) ?? listNames(siblings.filter(hasSameRepository))[0];
    return { itemPath, name: segment.name, siblingNames, nearMatch };
  }
  return undefined;
}

/** Whether `field` is probably meant for an existing item, and not for adding or removing the missing item. */
function isMistyped({ path, value }: Field, { itemPath, name, nearMatch }: MissingItem, assignments: Field[]): boolean {
  const isContainer = isContainerList(itemPath.at(-2));
  const setsWholeItem = assignments.some((assignment) => isPathWithin(itemPath, assignment.path));
  if (value === undefined) return isContainer && path.length > itemPath.length && !setsWholeItem;
  const repeatsName = assignments.some(
    (assignment) => isDeepStrictEqual(assignment.path, itemPath) && getFieldValue(assignment.value, ["name"]) === name,
  );
  if (repeatsName) return false;
  if (isContainer) return !setsWholeItem || nearMatch !== undefined;
  const isNameValuePair = path[itemPath.length] === "value" || path[itemPath.length] === "valueFrom";
  return !setsWholeItem && !isNameValuePair && nearMatch !== undefined;
}

function getImageRepository(image: unknown): string | undefined {
  return typeof image === "string" ? image.replace(/(:[^/@]*)?(@.*)?$/, "") : undefined;
}
