import type { Ingress } from "../../kubernetes/kinds.ts";
import { ANNOTATION_SCHEMA, type InvalidValueEffect, isBoolean, isInteger } from "./annotation-schema.ts";

export const NGINX_PREFIX = "nginx.ingress.kubernetes.io/";

/** The non-empty nginx annotations of an Ingress, without their prefix. */
export function getNginxAnnotations({ metadata }: Ingress): Record<string, string> {
  const entries = Object.entries(metadata.annotations ?? {})
    .filter(([key, value]) => key.toLowerCase().startsWith(NGINX_PREFIX) && value.trim())
    .map(([key, value]) => [key.slice(NGINX_PREFIX.length), value.trim()] as const);
  return Object.fromEntries(entries);
}

export interface ParsedAnnotations {
  /** The trimmed values, without those that the controller replaces with a default. Names have no prefix. */
  values: Record<string, string>;
  invalid: { name: string; effect: InvalidValueEffect }[];
  /** The names that the controller does not define. They have no effect. */
  undefinedNames: string[];
}

/**
 * Reads the annotations as the controller does. `isValidated` is false for a controller before 1.12, or with
 * `--enable-annotation-validation=false`, which checks only booleans, integers and address lists.
 */
export function parseAnnotations({ metadata }: Ingress, isValidated = true): ParsedAnnotations {
  const result: ParsedAnnotations = { values: {}, invalid: [], undefinedNames: [] };
  for (const [key, value] of Object.entries(metadata.annotations ?? {})) {
    if (!key.toLowerCase().startsWith(NGINX_PREFIX) || !value.trim()) continue;
    const name = key.slice(NGINX_PREFIX.length);
    const definition = key.startsWith(NGINX_PREFIX) ? ANNOTATION_SCHEMA.get(name) : undefined;
    if (!definition) {
      result.undefinedNames.push(key.startsWith(NGINX_PREFIX) ? name : key);
      continue;
    }
    const { isValid } = definition;
    const isTyped = isValid === isBoolean || isValid === isInteger;
    const effect = isTyped && !isValidated ? "default" : definition.effect;
    const isInvalid = (isValidated || isTyped || effect === "deny") && !isValid(value);
    if (isInvalid) result.invalid.push({ name, effect });
    if (!isInvalid || (effect !== "default" && !isTyped)) result.values[name] = value.trim();
  }
  return result;
}

/** Accepts the forms of Go's `strconv.ParseBool`. */
export function isTrue(value = ""): boolean {
  return /^(true|t|1)$/i.test(value);
}

export function splitList(value = ""): string[] {
  return value.split(",").map((item) => item.trim());
}
