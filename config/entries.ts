// Splits a stack's sections into entries, and sorts the entries topologically by `after`.
import * as z from "zod";
import { createError, type Diagnostic, getDiagnostics } from "../lib/diagnostics.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { booleanSchema, buildUnknownKeyDiagnostic, parseSection, suggestKey } from "./schema.ts";
import { findSection, listSectionNames, type SectionMetadata, type SectionRegistry } from "./section.ts";

/** The keys that every entry accepts in addition to its section's arguments. */
export const entryOptionsSchema = z.looseObject({
  after: z
    .array(z.string())
    .default([])
    .describe("Sections, or entries as `section.name`, that must finish first. Unordered entries run concurrently."),
  retain: booleanSchema.default(false).describe("Skip the undo when the entry is destroyed or removed."),
});

export interface Entry<Metadata = SectionMetadata> {
  section: string;
  metadata: Metadata;
  /** `section.key`, or the name of a singleton section. */
  name: string;
  key?: string;
  config: Record<string, unknown>;
  /** The names of the entry's predecessors. Entries with the same `after` in the config share one array. */
  after: string[];
  retain: boolean;
  /** The entry does not use the stack's cluster. */
  isStandalone: boolean;
}

interface EntryList<Metadata> {
  entries: Entry<Metadata>[];
  diagnostics: Diagnostic[];
}

/** `clusterFrom` is the section that creates the stack's cluster. Each entry that uses the cluster runs after it. */
export function listEntries<Metadata extends SectionMetadata>(
  registry: SectionRegistry<Metadata>,
  sections: Record<string, unknown>,
  clusterFrom?: string,
): EntryList<Metadata> {
  const parsedSections = Object.entries(sections).map(([section, value]) => parseEntries(registry, section, value));
  const entries = parsedSections.flatMap(({ entries }) => entries);
  for (const entry of entries) if (clusterFrom && !entry.isStandalone) entry.after.push(clusterFrom);
  const findPredecessors = indexEntries(entries);
  addImplicitOrder(entries, findPredecessors);
  const sorted = sortEntries(entries, findPredecessors);
  return { ...sorted, diagnostics: [...parsedSections, sorted].flatMap(({ diagnostics }) => diagnostics) };
}

function parseEntries<Metadata extends SectionMetadata>(
  registry: SectionRegistry<Metadata>,
  section: string,
  value: unknown,
): EntryList<Metadata> {
  const path = `runbooks:${section}`;
  const metadata = findSection(registry, section);
  if (!metadata) {
    const error = buildUnknownKeyDiagnostic(path, section, listSectionNames(registry));
    const hint = `${error.hint} For a step of your own, pass it to declareStack({ sections }).`;
    return { entries: [], diagnostics: [{ ...error, hint }] };
  }
  const configs = metadata.isSingleton ? [[undefined, value] as const] : listNamedConfigs(value);
  if (!configs) {
    const message = `${path} must map entry names to arguments.`;
    const hint = "Put the arguments under a name that consists of letters, digits, - and _.";
    return { entries: [], diagnostics: [createError("config/invalid", message, hint, path)] };
  }
  const result: EntryList<Metadata> = { entries: [], diagnostics: [] };
  for (const [key, config] of configs) {
    const name = key === undefined ? section : `${section}.${key}`;
    try {
      const { after, retain, ...entryConfig } = parseSection(name, entryOptionsSchema, config || {});
      const isStandalone = metadata.isStandalone ?? metadata.isStandaloneEntry?.(entryConfig) ?? false;
      result.entries.push({ section, metadata, name, key, config: entryConfig, after, retain, isStandalone });
    } catch (error) {
      result.diagnostics.push(...getDiagnostics(error));
    }
  }
  return result;
}

/** Undefined unless `value` maps valid entry names to maps or empty values. */
function listNamedConfigs(value: unknown): [string, unknown][] | undefined {
  if (!isPlainObject(value)) return undefined;
  const configs = Object.entries(value);
  return configs.every(([key, config]) => /^[\w-]+$/.test(key) && isPlainObject(config || {})) ? configs : undefined;
}

/** Returns the entries that `name`, an item of `entry.after`, refers to. */
type PredecessorFinder<T> = (entry: T, name: string) => T[];

function indexEntries<T extends Entry>(entries: T[]): PredecessorFinder<T> {
  const entriesBySection = Map.groupBy(entries, ({ section }) => section);
  const entriesByName = Map.groupBy(entries, ({ name }) => name);
  return (entry, name) => {
    const sectionEntries = entriesBySection.get(name) ?? [];
    const isOwnSection = name === entry.section;
    return (
      entriesByName.get(name) ?? (isOwnSection ? sectionEntries.filter((other) => other !== entry) : sectionEntries)
    );
  };
}

/** Adds the predecessors that `mustFollow` requires, unless the config orders the two entries the other way. */
function addImplicitOrder<T extends Entry>(entries: T[], findPredecessors: PredecessorFinder<T>): void {
  const dependsOn = (entry: T, other: T): boolean => {
    const reachable = new Set([entry]);
    for (const current of reachable)
      for (const name of current.after)
        for (const predecessor of findPredecessors(current, name)) reachable.add(predecessor);
    return reachable.has(other);
  };
  for (const entry of entries.filter(({ metadata }) => "mustFollow" in metadata)) {
    for (const other of entries) {
      if (!entry.metadata.mustFollow?.(entry.config, other.section, other.config)) continue;
      const isListed = entry.after.includes(other.name) || entry.after.includes(other.section);
      if (!isListed && !dependsOn(other, entry)) entry.after.push(other.name);
    }
  }
}

/**
 * A depth-first topological sort, without recursion, because a chain can have any length. In the result, `after`
 * contains only the names of earlier entries.
 */
function sortEntries<Metadata extends SectionMetadata>(
  entries: Entry<Metadata>[],
  findPredecessors: PredecessorFinder<Entry<Metadata>>,
): EntryList<Metadata> {
  const sorted = new Map<Entry, Entry<Metadata>>();
  const diagnostics: Diagnostic[] = [];
  const entryNames = entries.map(({ name }) => name);
  /** The resolved `after` of each sorted entry whose predecessors are all sorted, by the `after` of its config. */
  const resolvedLists = new Map<string, string[]>();
  /** The entries that are being visited, each a dependent of the next. */
  const dependents = new Set<string>();

  /** Yields each predecessor, which the caller must visit before it resumes. */
  function* visitEntry(entry: Entry<Metadata>): Generator<Entry<Metadata>> {
    const path = `${entry.name}.after`;
    if (dependents.has(entry.name)) {
      const names = [...dependents, entry.name];
      const cycle = names.slice(names.indexOf(entry.name)).join(" after ");
      const hint = "Remove one of these dependencies from after.";
      diagnostics.push(createError("config/dependency-cycle", `The order is circular: ${cycle}.`, hint, path));
      return;
    }
    for (const name of entry.after.filter((name) => name !== "cluster" && findPredecessors(entry, name).length === 0)) {
      const message = `${path} names ${name}, which is not in the stack.`;
      diagnostics.push(createError("config/unknown-dependency", message, suggestKey(name, entryNames), path));
    }
    // An entry's own section excludes that entry, so the list is not shared.
    const key = JSON.stringify([entry.after, entry.after.includes(entry.section) && entry.name]);
    let after = resolvedLists.get(key);
    if (!after) {
      const predecessors = entry.after.flatMap((name) => findPredecessors(entry, name));
      dependents.add(entry.name);
      yield* predecessors;
      dependents.delete(entry.name);
      after = predecessors.filter((other) => sorted.has(other)).map(({ name }) => name);
      if (after.length === predecessors.length) resolvedLists.set(key, after);
    }
    sorted.set(entry, { ...entry, after });
  }

  const iterators: Iterator<Entry<Metadata>>[] = [entries.values()];
  for (let iterator; (iterator = iterators.at(-1));) {
    const next = iterator.next();
    if (next.done) iterators.pop();
    else if (!sorted.has(next.value)) iterators.push(visitEntry(next.value));
  }
  return { entries: [...sorted.values()], diagnostics };
}
