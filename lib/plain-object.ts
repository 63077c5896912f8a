export function isPlainObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Merges maps recursively. Any other value in `overrides`, including a list or null, replaces the value in `base`. */
export function deepMerge(base: Record<string, unknown>, overrides: Record<string, unknown>): Record<string, unknown> {
  const fields = Object.entries(overrides).map(([key, value]): [string, unknown] => [
    key,
    isPlainObject(base[key]) && isPlainObject(value) ? deepMerge(base[key], value) : value,
  ]);
  return { ...base, ...Object.fromEntries(fields) };
}

/** The values below `value` that are not maps with keys. A list is one leaf, because a merge patch replaces it whole. */
export function listLeaves(value: unknown, path: string[] = []): [path: string[], value: unknown][] {
  const entries = isPlainObject(value) ? Object.entries(value) : [];
  return entries.length > 0 ? entries.flatMap(([key, child]) => listLeaves(child, [...path, key])) : [[path, value]];
}
