// Decides which values a plan may show, and which values an annotation may store.
import { type Field, type FieldPath, getFieldValue } from "../lib/field-path.ts";
import { isPlainObject } from "../lib/plain-object.ts";

export const REDACTED = "(redacted)";

/** `config`: the value is in a stack file in plaintext. `cluster`: nothing is known about the value. */
export type ValueSource = "config" | "cluster" | "secret";

/** Matches one word of a name. Short words also match as suffixes, because `PGPASS` has no word boundary. */
const SENSITIVE_WORD =
  /^(pin|cred|private)$|((?<!by|com)pass|pw|psk|auth|authorization|bearer|cookie|creds|dsn|salt|.keys?)$|passw|passphrase|pwd|secret|token|credential|(api|access|private)key/;
/** Fields whose values are identifiers. */
const IDENTIFIER_FIELD =
  /(^|\.)(image|name|namespace|tag|repository|repoURL|chart|targetRevision|mountPath|\w+Name|finalizers)$|(^|\.)(labels|matchLabels|nodeSelector|selector)\./;
const USER_INFO = /:\/\/[^\s/]*@|^[^\s/:]+:[^\s/]+@(?!sha\d)/;
const ASSIGNED_NAME = /(?<![\w-])([\w-]+)(?=["']?\s*[=:>]|\s+\S)/g;
/** A word, a camel-case identifier, a number with a unit, a version, or a short code such as `k8s`. */
const ORDINARY_TOKEN = /^([A-Z]?[a-z]{1,15}([A-Z][a-z]{2,15})*|[A-Z]{1,12}|v?\d{1,7}[a-zA-Z]{0,2}|\w{0,4})$/;
const ORDINARY_SEPARATORS = /[\s.,:;/=_\-[\]{}()"'*#<>]+/;
/** An env value that is too short for a password, or is an address or a file path. */
const ORDINARY_ENV_VALUE = /^.{0,7}$|[./]/;
const MAX_DISPLAY_LENGTH = 200;

/** Whether `segment` is the key of a list such as `containers` or `initContainers`. */
export function isContainerList(segment: FieldPath[number] | undefined): boolean {
  return typeof segment === "string" && /containers$/i.test(segment);
}

function isSensitiveName(name: string): boolean {
  const words = name.split(/[^a-zA-Z]+|(?<=[a-z])(?=[A-Z])/).map((word) => word.toLowerCase());
  return words.some((word) => SENSITIVE_WORD.test(word) || (/^keys?$/.test(word) && words.length > 1));
}

function hasSensitiveName(path: FieldPath): boolean {
  return path.some((segment, index) => {
    if (typeof segment === "string") return isSensitiveName(segment);
    const isContainer = isContainerList(path[index - 1]);
    return typeof segment === "object" && "name" in segment && !isContainer && isSensitiveName(segment.name);
  });
}

function isDisplayable(path: FieldPath, value: unknown, source: ValueSource): boolean {
  if (source === "secret") return false;
  if (typeof value !== "string") return typeof value !== "number" || !hasSensitiveName(path);
  if (["", "true", "false"].includes(value)) return true;
  if (USER_INFO.test(value)) return false;
  const keys = path.filter((segment) => typeof segment === "string").join(".");
  if (path[0] !== "data" && IDENTIFIER_FIELD.test(keys)) return true;
  const assignsCredential = value.matchAll(ASSIGNED_NAME).some(([name]) => name === "key" || isSensitiveName(name));
  if (hasSensitiveName(path) || assignsCredential) return false;
  if (source === "config") return true;
  if (keys.endsWith("env.value") && !ORDINARY_ENV_VALUE.test(value)) return false;
  return value.split(ORDINARY_SEPARATORS).every((token) => ORDINARY_TOKEN.test(token));
}

/** The segment that represents item `index` in checks of names: the item's name, or the flag before it. */
function getItemSegment(list: unknown[], index: number): FieldPath[number] {
  const [previous, item] = [list[index - 1], list[index]];
  if (isPlainObject(item) && typeof item.name === "string") return { name: item.name };
  return typeof previous === "string" && /^-[^=]*$/.test(previous) ? { name: previous } : index;
}

/** Replaces each leaf of `value` that may be a secret by the result of `replace`. */
function redactLeaves({ path, value }: Field, source: ValueSource, replace: (leaf: unknown) => unknown): unknown {
  const redactChild = (segment: FieldPath[number], child: unknown): unknown =>
    redactLeaves({ path: [...path, segment], value: child }, source, replace);
  if (Array.isArray(value)) return value.map((item, index) => redactChild(getItemSegment(value, index), item));
  if (isPlainObject(value))
    return Object.fromEntries(Object.entries(value).map(([key, child]) => [key, redactChild(key, child)]));
  return isDisplayable(path, value, source) ? value : replace(value);
}

/** Formats `value`, which is at `path`, for a plan. `parent` is the map or list that contains it. */
export function formatValue(path: FieldPath, value: unknown, source: ValueSource, parent?: unknown): string {
  if (value === undefined) return "(absent)";
  if (source === "secret") return REDACTED;
  const last = path.at(-1);
  const namedPath =
    Array.isArray(parent) && typeof last === "number" ? path.with(-1, getItemSegment(parent, last)) : path;
  const redactedValue = redactLeaves({ path: namedPath, value }, source, () => REDACTED);
  const text = JSON.stringify(redactedValue).replaceAll(`"${REDACTED}"`, REDACTED);
  return text.length > MAX_DISPLAY_LENGTH ? `${text.slice(0, MAX_DISPLAY_LENGTH)}… (${text.length} characters)` : text;
}

/** Removes from `message` each string of `objects` that a plan would not show. Admission errors quote whole objects. */
export function redactMessage(message: string, objects: object[], secretPaths: FieldPath[]): string {
  const texts: string[] = [];
  const collectText = (leaf: unknown): unknown => typeof leaf === "string" && leaf.length > 2 && texts.push(leaf);
  for (const object of objects) {
    redactLeaves({ path: [], value: object }, "cluster", collectText);
    for (const path of secretPaths) redactLeaves({ path, value: getFieldValue(object, path) }, "secret", collectText);
  }
  return texts
    .flatMap((text) => [text, JSON.stringify(text).slice(1, -1)])
    .toSorted((a, b) => b.length - a.length)
    .reduce((redacted, text) => redacted.replaceAll(text, REDACTED), message);
}

/** Any string may be a password, so an annotation stores only booleans, numbers, finalizers, and maps and lists of these. */
export function isAnnotationSafe(path: FieldPath, value: unknown): boolean {
  if (path[0] === "metadata" && path[1] === "finalizers") return true;
  if (typeof value === "object" && value !== null)
    return Object.entries(value).every(([key, child]) => isAnnotationSafe([...path, key], child));
  return typeof value !== "string" && isDisplayable(path, value, "cluster");
}
