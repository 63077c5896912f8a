// Shared zod schemas, and the validation of a config value against a schema.
import * as z from "zod";
import { createError, type Diagnostic, RunbookError } from "../lib/diagnostics.ts";
import { toMilliseconds } from "../lib/duration.ts";
import { findNearMatch } from "../lib/near-match.ts";
import { isPlainObject } from "../lib/plain-object.ts";

type Schema = z.core.$ZodType;

const NAME = "[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?";

export const objectNameSchema = z
  .string()
  .regex(new RegExp(`^${NAME}$`), "expected a Kubernetes name: lower-case letters, digits, - and .");
export const namespacedNameSchema = z.string().regex(new RegExp(`^${NAME}/${NAME}$`), "expected namespace/name");

export const DNS_LABEL = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;

export const hostAddressSchema = z.union(
  [z.ipv4(), z.ipv6(), z.hostname()],
  "expected an IP address or a host name, without a port",
);

export const checksumSchema = z
  .string()
  .regex(/^(sha256:)?[0-9a-f]{64}$/i, "expected 64 hexadecimal digits")
  .overwrite((text) => text.slice(-64).toLowerCase());

export const booleanSchema = z.boolean("expected true or false");

/** For the schema of a section that stores data or serves traffic. */
export const protectSchema = booleanSchema
  .default(true)
  .describe("Destroying or removing the entry fails. A change to this key takes effect with the next `up`.");

const DURATION_ERROR = "expected a duration with a unit, such as 90s, 10m or 1h30m";
export const durationSchema = z
  .string(DURATION_ERROR)
  .refine((text) => !Number.isNaN(toMilliseconds(text)), { error: DURATION_ERROR, abort: true })
  .refine(
    (text) => toMilliseconds(text) > 0 && toMilliseconds(text) <= toMilliseconds("24h"),
    "expected more than 0s and at most 24h",
  );

/** Validates the config at `path`. Errors name the config path, and never include a value, which could be a secret. */
export function parseSection<T extends z.ZodObject>(path: string, schema: T, value: unknown): z.output<T> {
  // Most schemas are used once, so compiling them would take longer than parsing.
  const result = schema.safeParse(coerceValue(value, schema) ?? {}, { jitless: true });
  if (result.success) return result.data;
  const errors = result.error.issues.flatMap((issue) => {
    const issuePath = [path, ...issue.path].join(".");
    if (issue.code === "unrecognized_keys") {
      const parentSchema = getSchemaAtPath(schema, issue.path);
      const knownKeys = Object.keys((parentSchema instanceof z.ZodObject ? parentSchema : schema).shape);
      return issue.keys.map((key) => buildUnknownKeyDiagnostic(`${issuePath}.${key}`, key, knownKeys));
    }
    // For an invalid key of a map, the nested issue has the reason.
    const [{ message } = issue] = issue.code === "invalid_key" ? issue.issues : [];
    return createInvalidConfigError(issuePath, message.replace("Invalid input: ", ""));
  });
  throw new RunbookError(...errors);
}

/**
 * The reason that a config is invalid, or a falsy value, so that a rule can be written as `condition && "reason"`. A
 * reason that starts with a dot extends the path, as in `.directory requires files`.
 */
export type Violation = string | false | undefined;

/** Reports the rules between keys that a schema cannot express. */
export function throwIfInvalid(path: string, violations: Violation[], otherErrors: Diagnostic[] = []): void {
  const reasons = violations.filter((violation) => typeof violation === "string").filter(Boolean);
  const errors = [...reasons.map((reason) => createInvalidConfigError(path, reason)), ...otherErrors];
  if (errors.length > 0) throw new RunbookError(...errors);
}

function createInvalidConfigError(path: string, reason: string): Diagnostic {
  const separator = reason.startsWith(".") ? "" : ": ";
  return createError(
    "config/invalid",
    `${path}${separator}${reason}.`,
    "Correct the value in the stack's config.",
    path,
  );
}

export function buildUnknownKeyDiagnostic(path: string, key: string, knownKeys: string[]): Diagnostic {
  return createError("config/unknown-key", `${path} is not a known key.`, suggestKey(key, knownKeys), path);
}

/** A hint that names the case-insensitive near match of `key`, or else all of `knownKeys`. */
export function suggestKey(key: string, knownKeys: string[]): string {
  const keysByLowerCase = new Map(knownKeys.map((knownKey) => [knownKey.toLowerCase(), knownKey]));
  const match = findNearMatch(key.toLowerCase(), [...keysByLowerCase.keys()]);
  return match ? `Did you mean ${keysByLowerCase.get(match)}?` : `Use one of: ${knownKeys.join(", ")}.`;
}

/** YAML infers a type from a value's spelling. This converts the value to the schema's type, if that is unambiguous. */
function coerceValue(value: unknown, wrappedSchema: Schema | undefined): unknown {
  const schema = unwrapSchema(wrappedSchema);
  if (schema === undefined || schema instanceof z.ZodUnknown) return value;
  if (value == null || value === "") return undefined;
  if (schema instanceof z.ZodArray) return [value].flat().map((item) => coerceValue(item, schema.element));
  if (!isPlainObject(value)) return coerceScalar(value, schema);
  return Object.fromEntries(
    Object.entries(value).map(([key, field]) => [key, coerceValue(field, getChildSchema(schema, key))]),
  );
}

function coerceScalar(value: unknown, schema: Schema): unknown {
  if (schema instanceof z.ZodString && Number.isSafeInteger(value)) return JSON.stringify(value);
  if (typeof value !== "string") return value;
  if (schema instanceof z.ZodNumber && /^\d+$/.test(value)) return Number(value);
  if (schema instanceof z.ZodBoolean) return z.stringbool().safeParse(value).data ?? value;
  if (schema instanceof z.ZodEnum)
    return schema.options.find((option) => String(option).toLowerCase() === value.toLowerCase()) ?? value;
  return value;
}

export function getSchemaAtPath(schema: z.ZodObject, path: PropertyKey[]): Schema | undefined {
  return unwrapSchema(path.reduce<Schema | undefined>(getChildSchema, schema));
}

function getChildSchema(wrappedSchema: Schema | undefined, key: PropertyKey): Schema | undefined {
  const schema = unwrapSchema(wrappedSchema);
  if (schema instanceof z.ZodObject) return (schema.shape as Record<PropertyKey, Schema>)[key];
  // A list accepts a single item, whose path has no index.
  if (schema instanceof z.ZodArray)
    return /^\d+$/.test(String(key)) ? schema.element : getChildSchema(schema.element, key);
  return schema instanceof z.ZodRecord ? schema.valueType : undefined;
}

function unwrapSchema(schema: Schema | undefined): Schema | undefined {
  return schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault
    ? unwrapSchema(schema.unwrap())
    : schema;
}
