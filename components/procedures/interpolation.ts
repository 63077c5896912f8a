// Replaces `${item.NAME}` in the config of a task.
import type { Violation } from "../../config/schema.ts";
import { isPlainObject } from "../../lib/plain-object.ts";

const PLACEHOLDER = /\$\{\s*item\.([^}]*?)\s*\}/g;
/** A key, or a segment of a patch's field path, whose value a shell or a program interprets. */
const COMMAND_KEY = /(^|[./])(run|command|args|script|stdin)($|[./[])/;

export function toEnvironmentName(valueName: string): string {
  return `ITEM_${valueName.replace(/[A-Z]/g, "_$&").toUpperCase()}`;
}

export function interpolate(config: unknown, getValue: (name: string) => string): unknown {
  if (typeof config === "string") return config.replace(PLACEHOLDER, (_, name: string) => getValue(name));
  if (Array.isArray(config)) return config.map((item) => interpolate(item, getValue));
  if (!isPlainObject(config)) return config;
  return Object.fromEntries(Object.entries(config).map(([key, value]) => [key, interpolate(value, getValue)]));
}

/** `valueNames` is undefined without `forEach`. `path` is the config path of `config`, relative to the entry. */
export function validatePlaceholders(
  config: unknown,
  valueNames: string[] | undefined,
  path: string,
  isCommand = false,
): Violation[] {
  if (typeof config === "object" && config !== null)
    return Object.entries(config).flatMap(([key, value]) => [
      key.search(PLACEHOLDER) >= 0 && `${path}: \${item.*} is replaced only in values, not in keys`,
      ...validatePlaceholders(value, valueNames, `${path}.${key}`, isCommand || COMMAND_KEY.test(key)),
    ]);
  if (typeof config !== "string") return [];
  return [...config.matchAll(PLACEHOLDER)].map(([, name = ""]) => {
    if (!valueNames) return `${path}: \${item.*} requires forEach`;
    if (!valueNames.includes(name))
      return `${path}: an item has only the values ${valueNames.join(", ")}. Add others to forEach.values`;
    const variable = toEnvironmentName(name);
    return isCommand && `${path}: a command gets an item's values only as environment variables. Use ${variable}`;
  });
}
