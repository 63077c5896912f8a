// Validates the argument of `defineStep` and `defineSection`, which plain JavaScript passes unchecked.
import * as z from "zod";
import { suggestKey } from "../config/schema.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { getTypeName } from "./invalid-result.ts";
import type { SectionOptions, StepFunctions } from "./types.ts";

type KeyTypes = Record<string, string>;

export const SECTION_KEYS = {
  name: "string",
  schema: "object",
  isStandalone: "boolean",
  secretKeys: "array",
  resolveArgs: "function",
  containsSecret: "function",
  getSecretNames: "function",
} satisfies Record<keyof SectionOptions<string, z.ZodObject, object>, string>;

export const STEP_KEYS = {
  observe: "function",
  plan: "function",
  undo: "function or object",
  apply: "function",
  preview: "object",
  cleanup: "object",
  getSubject: "function",
  hasExclusiveSubject: "boolean",
  getStability: "function",
  getEndpoint: "function",
  checkDeletions: "function",
  overrideKinds: "array",
  isAnchor: "boolean",
  isPredictable: "boolean",
  isUndoSafeBeforeRun: "boolean",
  isReadOnly: "boolean",
  onOverrideConflict: "string",
  onDestroy: "string",
} satisfies Record<keyof StepFunctions<object>, string>;

const NAME_PATTERN = /^[a-z][a-zA-Z0-9]{0,62}$/;
/** The stack file's loader consumes these keys of an entry. */
const RESERVED_KEYS = ["after", "retain", "$entry"];

/** Throws a TypeError that lists every problem of `options`. */
export function validateSection(options: unknown, functionName: "defineStep" | "defineSection"): void {
  if (!isPlainObject(options))
    throw new TypeError(`${functionName} expects an object, such as { name, schema, observe, plan }.`);
  const problems = [
    ...(functionName === "defineStep" ? checkSingleStep(options) : checkSteps(options)),
    ...checkNameAndSchema(options),
  ];
  if (problems.length === 0) return;
  const name = typeof options.name === "string" ? ` for ${options.name}` : "";
  throw new TypeError(`Invalid argument of ${functionName}${name}:${problems.map((text) => `\n- ${text}`).join("")}`);
}

function checkSingleStep(options: Record<string, unknown>): string[] {
  const problems = checkStep(options, "", SECTION_KEYS);
  if (options.apply && options.undo && !options.getSubject)
    problems.push(
      "getSubject is required with apply and undo. It returns the id of the external resource, so that renaming an entry does not delete that resource.",
    );
  return problems;
}

function checkSteps(options: Record<string, unknown>): string[] {
  const steps = Object.entries(isPlainObject(options.steps) ? options.steps : {});
  return [
    ...checkKeys(options, "", { ...SECTION_KEYS, steps: "object" }),
    ...(steps.length === 0 ? ["steps must have at least one step."] : []),
    ...steps.flatMap(([key, step]) =>
      NAME_PATTERN.test(key) && isPlainObject(step)
        ? checkStep(step, `steps.${key}.`)
        : `steps.${key} must have a key in camel case, and be an object with observe and plan.`,
    ),
  ];
}

function checkStep(step: Record<string, unknown>, prefix: string, otherKeys?: KeyTypes): string[] {
  return [
    ...checkKeys(step, prefix, { ...otherKeys, ...STEP_KEYS }),
    ...["observe", "plan"].flatMap((key) => (step[key] === undefined ? `${prefix}${key} is required.` : [])),
    ...(Array.isArray(step.overrideKinds) && !step.overrideKinds.every(isKind)
      ? [`${prefix}overrideKinds must be a list of { apiVersion, kind }.`]
      : []),
    ...["undo", "preview", "cleanup"].flatMap((key) =>
      isPlainObject(step[key]) ? checkStep(step[key], `${prefix}${key}.`) : [],
    ),
  ];
}

function isKind(value: unknown): boolean {
  return isPlainObject(value) && typeof value.apiVersion === "string" && typeof value.kind === "string";
}

function checkKeys(options: Record<string, unknown>, prefix: string, keyTypes: KeyTypes): string[] {
  return Object.entries(options).flatMap(([key, value]) => {
    const expected = Object.hasOwn(keyTypes, key) && keyTypes[key];
    if (!expected) return `${prefix}${key} is not a known key. ${suggestKey(key, Object.keys(keyTypes))}`;
    const actual = getTypeName(value);
    return value === undefined || expected.includes(actual)
      ? []
      : `${prefix}${key}: expected ${expected}, received ${actual}.`;
  });
}

function checkNameAndSchema({ name, schema, secretKeys }: Record<string, unknown>): string[] {
  const isNameValid = typeof name === "string" && NAME_PATTERN.test(name);
  const problems = isNameValid ? [] : ["name must be in camel case, such as dnsRecords, with at most 63 characters."];
  if (!(schema instanceof z.ZodObject))
    return [...problems, 'schema must be z.object({ … }) of zod 4. Import z from "pulumi-runbooks/sdk".'];
  const keys = Object.keys(schema.shape);
  return [
    ...problems,
    ...RESERVED_KEYS.filter((key) => keys.includes(key)).map((key) => `schema must not have the reserved key ${key}.`),
    ...(Array.isArray(secretKeys) ? secretKeys.map(String) : [])
      .filter((key) => !keys.includes(key))
      .map((key) => `secretKeys has ${key}, which is not a key of schema. ${suggestKey(key, keys)}`),
  ];
}
