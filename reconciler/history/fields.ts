// Derives the old and the new value of each field from a write request and the observed object.
import { isDeepStrictEqual } from "node:util";
import type { CachedObject } from "../../kubernetes/informer.ts";
import { hasKind, SECRET } from "../../kubernetes/kinds.ts";
import { LAST_APPLIED_ANNOTATION, type WriteRequest } from "../../kubernetes/objects.ts";
import { type FieldPath, formatFieldPath, getFieldValue } from "../../lib/field-path.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { OVERRIDDEN_LABEL, OVERRIDES_ANNOTATION } from "../overrides.ts";
import { formatValue } from "../redaction.ts";
import type { FieldChange } from "./record.ts";

interface Difference {
  path: FieldPath;
  before: unknown;
  after: unknown;
}

const MAX_FIELD_COUNT = 50;
/** An object's identity, the fields that the API server maintains, and the records that contain copies of values. */
const IGNORED_PATHS = new Set(
  [
    ["apiVersion"],
    ["kind"],
    ...["name", "namespace", "uid", "resourceVersion", "managedFields"].map((key) => ["metadata", key]),
    ["metadata", "labels", OVERRIDDEN_LABEL],
    ...[OVERRIDES_ANNOTATION, "pulumi-runbooks/patches", LAST_APPLIED_ANNOTATION].map((key) => [
      "metadata",
      "annotations",
      key,
    ]),
  ].map(formatFieldPath),
);

/** Empty for a deletion. If `isSecret`, or if the object is a Secret, every value is redacted. */
export function listFieldChanges(
  { verb, ref, subresource, body }: WriteRequest,
  cached: CachedObject | undefined,
  isSecret: boolean,
): FieldChange[] {
  if (verb === "delete" || subresource === "eviction") return [];
  const source = isSecret || hasKind(ref, SECRET) ? "secret" : "cluster";
  const isComplete = verb === "create" || cached?.isComplete === true;
  const sentBody = JSON.parse(JSON.stringify(body)) as unknown;
  const differences = listDifferences([], verb === "create" ? {} : cached?.object, sentBody, verb === "patch");
  const fields = differences
    .filter(({ before, after }) => before !== undefined || after !== undefined || !isComplete)
    .map(({ path, before, after }) => ({
      path: formatFieldPath(path),
      old: before === undefined && !isComplete ? "(unknown)" : formatValue(path, before, source),
      new: formatValue(path, after, source),
    }));
  const omittedCount = fields.length - MAX_FIELD_COUNT;
  const omission = { path: `(${omittedCount} more fields)`, old: "(omitted)", new: "(omitted)" };
  return omittedCount > 0 ? [...fields.slice(0, MAX_FIELD_COUNT), omission] : fields;
}

/** In a merge patch, a missing key is unchanged and `null` removes the key. A list is always replaced as a whole. */
function listDifferences(path: FieldPath, before: unknown, after: unknown, isMergePatch: boolean): Difference[] {
  if (IGNORED_PATHS.has(formatFieldPath(path)) || isDeepStrictEqual(before, after)) return [];
  const listChildDifferences = (segment: FieldPath[number], isMerged: boolean): Difference[] =>
    listDifferences([...path, segment], getFieldValue(before, [segment]), getFieldValue(after, [segment]), isMerged);
  if (isPlainObject(after)) {
    const oldKeys = !isMergePatch && isPlainObject(before) ? Object.keys(before) : [];
    return [...new Set([...Object.keys(after), ...oldKeys])].flatMap((key) => listChildDifferences(key, isMergePatch));
  }
  const [oldNames, newNames] = [listItemNames(before ?? []), listItemNames(after)];
  if (!oldNames || !newNames) return [{ path, before, after: after ?? undefined }];
  return [...new Set([...newNames, ...oldNames])].flatMap((name) => {
    const differences = listChildDifferences({ name }, false);
    const otherFields = differences.filter(
      (item) => item.path.length !== path.length + 2 || item.path.at(-1) !== "name",
    );
    return otherFields.length > 0 ? otherFields : differences;
  });
}

/** Undefined unless `value` is a list whose items have distinct names. */
function listItemNames(value: unknown): string[] | undefined {
  if (!Array.isArray(value)) return undefined;
  const names = value.flatMap((item) => (isPlainObject(item) && typeof item.name === "string" ? item.name : []));
  return new Set(names).size === value.length ? names : undefined;
}
