import { isPlainObject } from "../lib/plain-object.ts";

/** The SDK has rejected a value that a step's function returned. Such an error has no frame of that function. */
export class InvalidResultError extends TypeError {}

export function getTypeName(value: unknown): string {
  if (value === null) return "null";
  return Array.isArray(value) ? "array" : typeof value;
}

/** Arguments and outputs pass between processes as JSON, which would silently change any other value. */
export function assertJson(value: unknown, path: string, ancestors: unknown[] = []): void {
  if (value == null || ["string", "number", "boolean"].includes(typeof value)) return;
  if (ancestors.includes(value)) throw new InvalidResultError(`${path} is circular.`);
  const prototype: unknown = Object.getPrototypeOf(value);
  // A test runner may create objects in another realm, which has its own `Object.prototype`.
  if (!Array.isArray(value) && prototype !== null && Object.getPrototypeOf(prototype) !== null)
    throw new InvalidResultError(`${path} must be JSON, but is a ${value.constructor.name}.`);
  const childAncestors = [...ancestors, value];
  for (const [key, child] of Object.entries(value)) assertJson(child, `${path}.${key}`, childAncestors);
}

/** Throws in the builder `functionName` itself, so that the stack trace has the line of the call. */
export function assertLiveObject(functionName: string, live: unknown): void {
  if (live !== undefined && !(isPlainObject(live) && isPlainObject(live.metadata) && live.metadata.name))
    throw new TypeError(`${functionName} expects an object that observe has read from the cluster, or undefined.`);
}
