// Parses an Ansible inventory in INI or YAML format, without evaluating templates.
import { throwError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { parseYaml } from "../../lib/yaml.ts";

export type Variables = Record<string, string>;
/** By group name. Group and variable names are in lower case, and a group's `-` is `_`. */
export type Inventory = Map<string, Group>;
type Fail = (cause: string) => never;

interface Group {
  hosts: Map<string, Variables>;
  variables: Variables;
  children: Set<string>;
  /** The keys of a YAML group other than `hosts`, `vars` and `children`. Ansible skips them. */
  ignoredKeys?: string[];
}

// Ranges and inheritance multiply the size of the input.
const MAX_RANGE_LENGTH = 1000;
const MAX_GROUP_COUNT = 100;
const MAX_VALUE_COUNT = 5000;

/** An inventory has no required file extension, so its first line determines the format. */
export async function parseInventory(text: string, file: string): Promise<Inventory> {
  const firstLine = text.split(/[\r\n]/).find((line) => /^\s*[^\s#]/.test(line)) ?? "";
  if (!/^\s*(---|%YAML|\{|["']?[\w.-]+["']?\s*:(\s|$))/.test(firstLine)) return parseIniInventory(text, file);
  const throwInventoryError: Fail = (cause) =>
    throwError("file/invalid", `${file}: ${cause}.`, "Use Ansible's YAML format.", file);
  return buildYamlInventory(await parseYamlValue(text, file), throwInventoryError);
}

export async function parseYamlValue(text: string, source: string): Promise<unknown> {
  const documents = await parseYaml(text, source, { maxAliases: 1000, maxValues: MAX_VALUE_COUNT });
  const [document, secondDocument] = documents.filter((candidate) => candidate !== null);
  if (secondDocument === undefined) return document;
  throwError("file/invalid", `${source} has several YAML documents.`, "Use one document.");
}

/** As in the INI format, a list of scalars is separated by commas, and a map is JSON. */
export function toVariables(map: Record<string, unknown>): Variables {
  const formatValue = (value: unknown): string => {
    if (Array.isArray(value) && value.length > 0 && value.every((item) => typeof item === "string"))
      return value.join();
    return typeof value === "string" ? value : JSON.stringify(value);
  };
  const entries = Object.entries(map).filter(([, value]) => value !== null);
  return Object.fromEntries(entries.map(([key, value]) => [key.toLowerCase(), formatValue(value)]));
}

function buildYamlInventory(document: unknown, throwInventoryError: Fail): Inventory {
  const inventory: Inventory = new Map();
  let valueCount = 0;
  const toMap = (value: unknown, path: string): Record<string, unknown> => {
    // Ansible accepts a single name instead of a map.
    const map = typeof value === "string" && /\.(hosts|children)$/.test(path) ? { [value]: null } : (value ?? {});
    return isPlainObject(map) ? map : throwInventoryError(`${path} must be a map`);
  };
  const addGroup = (name: string, definition: unknown): void => {
    const group = getGroup(inventory, name);
    if (inventory.size > MAX_GROUP_COUNT)
      throwInventoryError(`an inventory may have at most ${MAX_GROUP_COUNT} groups`);
    const { hosts, vars, children, ...ignored } = toMap(definition, name);
    group.ignoredKeys = [...(group.ignoredKeys ?? []), ...Object.keys(ignored)];
    Object.assign(group.variables, toVariables(toMap(vars, `${name}.vars`)));
    for (const [pattern, values] of Object.entries(toMap(hosts, `${name}.hosts`))) {
      valueCount += addHosts(group, pattern, toVariables(toMap(values, pattern)), throwInventoryError);
      if (valueCount > MAX_VALUE_COUNT)
        throwInventoryError(`an inventory may have at most ${MAX_VALUE_COUNT} hosts and values`);
    }
    for (const [child, childDefinition] of Object.entries(toMap(children, `${name}.children`))) {
      group.children.add(normalizeGroupName(child));
      addGroup(child, childDefinition);
    }
  };
  for (const [name, definition] of Object.entries(toMap(document, "the document"))) addGroup(name, definition);
  return inventory;
}

function normalizeGroupName(name: string): string {
  return name.toLowerCase().replaceAll("-", "_");
}

function parseIniInventory(text: string, file: string): Inventory {
  const inventory: Inventory = new Map();
  let [groupName, sectionType, valueCount] = ["ungrouped", "hosts", 0];
  for (const [index, rawLine] of text.split(/\r\n|\r|\n/).entries()) {
    // The message does not quote the line, which can contain a password.
    const throwInventoryError: Fail = (cause) =>
      throwError("file/invalid", `${file}, line ${index + 1}: ${cause}.`, "Use Ansible's INI format.", file);
    const line = rawLine.trim().replace(/\s+/g, " ");
    if (/^([#;]|$)/.test(line)) continue;
    if (line.startsWith("[")) {
      const [, name, type] =
        /^\[\s*([^\s:\]]+)(?::(vars|children|hosts))?\s*\]\s*([#;].*)?$/.exec(line.toLowerCase()) ?? [];
      [groupName, sectionType] = [name ?? throwInventoryError("invalid group header"), type ?? "hosts"];
      getGroup(inventory, groupName);
    } else if (sectionType === "vars") {
      Object.assign(getGroup(inventory, groupName).variables, parseVariableLine(line, throwInventoryError));
      valueCount++;
    } else {
      valueCount += addHostLine(getGroup(inventory, groupName), line, sectionType === "children", throwInventoryError);
    }
    if (inventory.size > MAX_GROUP_COUNT)
      throwInventoryError(`an inventory may have at most ${MAX_GROUP_COUNT} groups`);
    if (valueCount > MAX_VALUE_COUNT)
      throwInventoryError(`an inventory may have at most ${MAX_VALUE_COUNT} hosts and values`);
  }
  return inventory;
}

/** Creates the group if it does not exist. */
export function getGroup(inventory: Inventory, name: string): Group {
  return inventory.getOrInsertComputed(normalizeGroupName(name), () => ({
    hosts: new Map(),
    variables: {},
    children: new Set(),
  }));
}

/** The hosts of a group and of its descendants, with their inherited variables. */
export function listHosts(inventory: Inventory, groupName: string): [host: string, variables: Variables][] {
  const groupNames = new Set([groupName]);
  for (const name of groupNames) for (const child of inventory.get(name)?.children ?? []) groupNames.add(child);
  const hosts = [...groupNames].flatMap((name) => [...(inventory.get(name)?.hosts.keys() ?? [])]);
  return hosts.map((host) => [host, resolveVariables(inventory, host)]);
}

/** In increasing precedence: `all`, parent groups, the host's groups, the host. */
export function resolveVariables(inventory: Inventory, host: string): Variables {
  const ancestors = new Set([...inventory].flatMap(([name, { hosts }]) => (hosts.has(host) ? name : [])));
  for (const child of ancestors)
    for (const [name, { children }] of inventory) if (children.has(child)) ancestors.add(name);
  const groups = ["all", ...[...ancestors].toReversed().filter((name) => name !== "all")].flatMap(
    (name) => inventory.get(name) ?? [],
  );
  const layers = [...groups.map(({ variables }) => variables), ...groups.map(({ hosts }) => hosts.get(host) ?? {})];
  return Object.fromEntries(layers.flatMap((layer) => Object.entries(layer)));
}

function parseVariableLine(line: string, throwInventoryError: Fail): Variables {
  const [, key, value = ""] = /^([^\s=]+)\s*=\s*(.*)$/.exec(line) ?? [];
  if (!key) throwInventoryError("expected key=value");
  return { [key.toLowerCase()]: /^(["'])(.*?)\1\s*([#;].*)?$/.exec(value)?.[2] ?? value.replace(/\s+[#;].*/, "") };
}

/** Returns the number of hosts and values that `line` expands to. */
function addHostLine(group: Group, line: string, isChildGroup: boolean, throwInventoryError: Fail): number {
  const tokens = line.replace(/\s*=\s*(?=[^\s=]+(\s|$))/g, "=").match(/(?:"[^"]*"|'[^']*'|[^\s"'])+|["']/g) ?? [];
  const commentIndex = tokens.findIndex((token) => /^[#;]/.test(token));
  const [pattern = line, ...assignments] = commentIndex < 0 ? tokens : tokens.slice(0, commentIndex);
  const variables: Variables = {};
  for (const assignment of assignments) {
    const [, key, value = ""] = /^([^="']+)=(.*)$/.exec(assignment) ?? [];
    if (!key) throwInventoryError("expected key=value after the host name");
    variables[key.toLowerCase()] = value.replace(/"([^"]*)"|'([^']*)'/g, "$1$2");
  }
  if (!isChildGroup) return addHosts(group, pattern, variables, throwInventoryError);
  group.children.add(normalizeGroupName(pattern));
  return 1;
}

/** Returns the number of hosts and values that `pattern` expands to. */
function addHosts(group: Group, pattern: string, variables: Variables, throwInventoryError: Fail): number {
  const hosts = expandHostRange(pattern, throwInventoryError);
  const valueCount = hosts.length * (1 + Object.keys(variables).length);
  if (valueCount <= MAX_VALUE_COUNT)
    for (const host of hosts) group.hosts.set(host, { ...group.hosts.get(host), ...variables });
  return valueCount;
}

/** For example, `compute-[01:03]` expands to three hosts. */
function expandHostRange(pattern: string, throwInventoryError: Fail): string[] {
  const [range, first, last] = /\[(\d+):(\d+)\]/.exec(pattern) ?? [];
  if (!range || !first) return [pattern];
  const length = Number(last) - Number(first) + 1;
  if (length < 1 || length > MAX_RANGE_LENGTH) throwInventoryError(`a range may have 1 to ${MAX_RANGE_LENGTH} hosts`);
  const numbers = Array.from({ length }, (_, index) => String(Number(first) + index).padStart(first.length, "0"));
  return numbers.map((number) => pattern.replace(range, number));
}
