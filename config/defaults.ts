// In Pulumi, a stack's config object replaces the project's. The section `defaults` is deep-merged instead.
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { buildUnknownKeyDiagnostic } from "./schema.ts";
import { findSection, type SectionRegistry, type SectionValues } from "./section.ts";

export function validateDefaults(registry: SectionRegistry, defaults: unknown): Diagnostic[] {
  if (!defaults) return [];
  const path = "runbooks:defaults";
  const hint = `Write it in Pulumi.yaml as ${path}: { value: { SECTION: … } }.`;
  if (!isPlainObject(defaults))
    return [createError("config/invalid", `${path} must map sections to their defaults.`, hint, path)];
  const knownNames = ["cluster", ...Object.keys(registry)];
  return Object.keys(defaults)
    .filter((name) => !knownNames.includes(name))
    .map((name) => buildUnknownKeyDiagnostic(`${path}.${name}`, name.replace("runbooks:", ""), knownNames));
}

/** Defaults add no section except `cluster`, which any entry may use. The value `false` removes a section or an entry. */
export function applyDefaults(registry: SectionRegistry, { defaults, ...sections }: SectionValues): SectionValues {
  const sectionDefaults = isPlainObject(defaults) ? defaults : {};
  const enabledSections = Object.entries({ ...("cluster" in sectionDefaults && { cluster: {} }), ...sections }).filter(
    // Removing `cluster` would select the ambient cluster, so `cluster: false` is left for the schema to reject.
    ([name, value]) => name === "cluster" || !isDisabled(value),
  );
  return Object.fromEntries(
    enabledSections.map(([name, value]) => {
      if (name === "cluster" && hasClusterFrom(value)) return [name, value];
      const merged = mergeDefault(sectionDefaults[name], value);
      const metadata = findSection(registry, name);
      if (!metadata || metadata.isSingleton || !isPlainObject(merged)) return [name, merged];
      return [name, Object.fromEntries(Object.entries(merged).filter(([, entryConfig]) => !isDisabled(entryConfig)))];
    }),
  );
}

/** `cluster.from` excludes all other keys of `cluster`, including defaults. */
export function hasClusterFrom(cluster: unknown): cluster is { from: unknown } {
  return isPlainObject(cluster) && "from" in cluster;
}

function isDisabled(value: unknown): boolean {
  return value === false || (typeof value === "string" && /^false$/i.test(value));
}

/** Merges maps by key. Any other value, including a list or a stack reference, replaces the default. */
function mergeDefault(defaultValue: unknown, value: unknown): unknown {
  if (!isPlainObject(defaultValue)) return value;
  // Pulumi passes a key without a value as an empty string.
  if (value == null || value === "") return defaultValue;
  if (!isPlainObject(value) || "fromStack" in value) return value;
  if ("fromStack" in defaultValue && Object.keys(value).length > 0) return value;
  const fields = Object.entries(value).map(([key, field]) => [key, mergeDefault(defaultValue[key], field)] as const);
  return { ...defaultValue, ...Object.fromEntries(fields) };
}
