import type * as z from "zod";

/**
 * An object check for optional keys whose default is unsafe as a fallback, because an unset CI secret expands to an
 * empty string. `parseSection` converts `null` and `""` to `undefined`, but keeps the key.
 */
export function rejectEmptyValues(...keys: string[]): z.core.CheckFn<Record<string, unknown>> {
  return ({ value, issues }) => {
    for (const key of keys) {
      if (key in value && !(value[key] as string | undefined)?.trim()) {
        const message = "the value is empty; set a value, or remove the key to use the default";
        issues.push({ code: "custom", input: undefined, path: [key], message });
      }
    }
  };
}

/** In a program, `undefined` means that an optional key is not set. Call this before a schema with `rejectEmptyValues`. */
export function omitUndefined(config: unknown): unknown {
  return JSON.parse(JSON.stringify(config ?? {}));
}
