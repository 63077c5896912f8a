// The leaves of a merge patch: listing them, comparing them with an object, and describing them.
import { isDeepStrictEqual } from "node:util";
import { getApiGroup, type Kind, type KubeObject, type MergePatch } from "../kubernetes/objects.ts";
import { formatFieldPath, getFieldValue, setFieldValue } from "../lib/field-path.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { computeDigest } from "../reconciler/approval.ts";
import { formatValue } from "../reconciler/redaction.ts";

export interface PatchField {
  path: string[];
  /** `path` as JSON. */
  key: string;
  /** Null removes the field. */
  value: unknown;
  /** For a list of objects: a digest of the keys, without values. It tells a removed key from a default of the API server. */
  shape?: string;
}

/** The API server omits these maps if they are empty. */
const STRING_MAP_KEY = /^(labels|annotations|data|binaryData|stringData)$/;
/** A manifest has these fields, which the object's reference determines. */
const IDENTITY_PATH = /^(apiVersion|kind|metadata\.(name|namespace))$/;

export function isSecret(kind: Kind): boolean {
  return kind.kind === "Secret" && getApiGroup(kind) === "";
}

/** A list is one field, because a merge patch replaces it whole. */
export function listFields(kind: Kind, patch: MergePatch): PatchField[] {
  return listLeaves(patch, [])
    .filter(([path]) => !IDENTITY_PATH.test(path.join(".")))
    .map(([path, value]) => {
      // The API server stores `stringData` as `data`.
      if (!isSecret(kind) || path[0] !== "stringData") return createField(path, value);
      return createField(
        path.with(0, "data"),
        typeof value === "string" ? Buffer.from(value).toString("base64") : value,
      );
    });
}

export function createField(path: string[], value: unknown): PatchField {
  const hasObjectItems = Array.isArray(value) && value.some(isPlainObject);
  const shape = hasObjectItems ? computeDigest(omitValues(value)).slice(0, 12) : undefined;
  return { path, key: JSON.stringify(path), value, shape };
}

function omitValues(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(omitValues);
  if (!isPlainObject(value)) return value === undefined ? undefined : null;
  return Object.fromEntries(Object.entries(value).map(([key, child]) => [key, omitValues(child)]));
}

function listLeaves(value: unknown, path: string[]): [path: string[], value: unknown][] {
  if (!isPlainObject(value)) return value === undefined ? [] : [[path, value]];
  const isEmptyLeaf = Object.keys(value).length === 0 && path.length > 0 && !STRING_MAP_KEY.test(path.at(-1) ?? "");
  return isEmptyLeaf
    ? [[path, value]]
    : Object.entries(value).flatMap(([key, child]) => listLeaves(child, [...path, key]));
}

/** The field that reverts a patch of `path`. It removes a parent that the patch creates, because `{}` may enable a feature. */
export function getPreviousField(live: KubeObject, path: string[]): PatchField {
  const missingIndex = path.findIndex((_, index) => getFieldValue(live, path.slice(0, index + 1)) === undefined);
  // Other clients add keys to these maps, and an empty one has no effect.
  const isSharedMap = STRING_MAP_KEY.test(path.at(-2) ?? "");
  if (missingIndex < 0 || isSharedMap) return createField(path, getFieldValue(live, path) ?? null);
  return createField(path.slice(0, missingIndex + 1), null);
}

export function toPatch(fields: PatchField[]): MergePatch {
  const patch = {};
  for (const { path, value } of fields) setFieldValue(patch, path, value);
  return patch;
}

export function hasFieldValue(object: KubeObject, { path, value }: PatchField): boolean {
  return containsValue(getFieldValue(object, path), value);
}

/** The items of a list may have more keys than `desired`, because the API server adds defaults. */
function containsValue(actual: unknown, desired: unknown): boolean {
  if (desired === null) return actual == null;
  if (Array.isArray(desired)) {
    const items = actual ?? [];
    return (
      Array.isArray(items) &&
      items.length === desired.length &&
      desired.every((item, index) => containsValue(items[index], item))
    );
  }
  if (!isPlainObject(desired)) return desired === undefined || isDeepStrictEqual(actual, desired);
  return isPlainObject(actual) && Object.entries(desired).every(([key, value]) => containsValue(actual[key], value));
}

/** The values that an approved plan binds. */
export function toBoundValues(fields: PatchField[]): Record<string, unknown> {
  return Object.fromEntries(fields.map(({ path, value }) => [formatFieldPath(path), value]));
}

/** Lists the old and the new values, except those that may be secret. */
export function describeFields(
  kind: Kind,
  live: KubeObject | undefined,
  fields: PatchField[],
  hasSecretConfig: boolean,
): string {
  const isHidden = hasSecretConfig || isSecret(kind);
  const describeField = ({ path, value }: PatchField): string => {
    const oldText = live ? `${formatValue(path, getFieldValue(live, path), isHidden ? "secret" : "cluster")} → ` : "";
    return `${formatFieldPath(path)}: ${oldText}${formatValue(path, value ?? undefined, isHidden ? "secret" : "config")}`;
  };
  return fields.map(describeField).join(", ");
}
