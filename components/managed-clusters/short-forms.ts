// Expands short forms such as `key=value:Effect` before validation. Invalid input passes through to the schema.
import { throwError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";

const TAINT_PATTERN = /^(?<key>[^=:]*)(=(?<value>[^:]*))?(:(?<effect>.*))?$/s;
const CONDITION_PATTERN = /^(?<type>[^=]*)(=(?<status>[^:]*)(:(?<reason>.*))?)?$/s;

export function expandShortForms(entry: string, config: unknown): unknown {
  if (!isPlainObject(config)) return config;
  const clusters = expandClusters(config.clusters, `${entry}.clusters`);
  return { ...config, clusters, defaults: expandSettings(config.defaults) };
}

export function expandClusters(clusters: unknown, source: string): unknown {
  return mapValues(toMapByName(clusters, source), expandSettings);
}

function expandSettings(settings: unknown): unknown {
  if (!isPlainObject(settings)) return settings;
  return {
    ...settings,
    labels: mapValues(settings.labels, stringifyBoolean),
    taints: expandList(settings.taints, TAINT_PATTERN),
    conditions: expandList(settings.conditions, CONDITION_PATTERN),
    addOns: mapValues(toMapByName(settings.addOns, "A list of addOns"), (addOn) =>
      isPlainObject(addOn) ? { ...addOn, conditions: expandList(addOn.conditions, CONDITION_PATTERN) } : addOn,
    ),
  };
}

/** Converts a list of names, or of objects with a `name`, to a map. `source` identifies the list in errors. */
function toMapByName(list: unknown, source: string): unknown {
  if (!list || isPlainObject(list)) return list;
  const itemsByName = new Map<string, unknown>();
  const throwSyntaxError = (cause: string): never =>
    throwError("config/invalid", `${source} ${cause}.`, "Give each item a unique name.");
  for (const [index, item] of [list].flat().entries()) {
    const { name, ...settings } = isPlainObject(item) ? item : { name: item };
    if (typeof name !== "string" && !Number.isSafeInteger(name)) throwSyntaxError(`has no name in item ${index + 1}`);
    if (itemsByName.has(String(name))) throwSyntaxError(`lists ${String(name)} twice`);
    itemsByName.set(String(name), settings);
  }
  return Object.fromEntries(itemsByName);
}

/** Replaces each string in `list` by the named groups of `pattern`. */
function expandList(list: unknown, pattern: RegExp): unknown {
  const expandItem = (item: unknown): unknown => (typeof item === "string" ? pattern.exec(item)?.groups : item);
  return list && [list].flat().map((item) => mapValues(expandItem(item), stringifyBoolean));
}

function mapValues(map: unknown, transform: (value: unknown) => unknown): unknown {
  if (!isPlainObject(map)) return map;
  return Object.fromEntries(Object.entries(map).map(([key, value]) => [key, transform(value)]));
}

function stringifyBoolean(value: unknown): unknown {
  return typeof value === "boolean" ? String(value) : value;
}
