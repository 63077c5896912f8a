import type { AnyStep, SectionDefinition } from "../reconciler/step.ts";

/** Config values by section name, without the `runbooks:` prefix. */
export type SectionValues = Record<string, unknown>;

/** The part of a section's registration that loading a config needs. Its methods may receive invalid arguments. */
export interface SectionMetadata {
  /** The keys of the steps, in order. They are stored in state. The last step provides the outputs. Default: `main`. */
  steps?: string[];
  /** The section's value is the arguments of one entry, instead of a map of named entries. */
  isSingleton?: boolean;
  /** No entry of the section uses the stack's cluster. */
  isStandalone?: boolean;
  /** Whether the entry with `config` works without the stack's cluster. */
  isStandaloneEntry?(config: Record<string, unknown>): boolean;
  /** Whether the entry with `config` must run after the entry of `otherSection` with `otherConfig`, even without `after`. */
  mustFollow?(config: Record<string, unknown>, otherSection: string, otherConfig: Record<string, unknown>): boolean;
  /** Imports the section lazily, so that unused sections add nothing to the startup time. */
  load(): Promise<{ definition: SectionDefinition }>;
}

/** All sections except `cluster` and `defaults`, by name. */
export type SectionRegistry<Metadata extends SectionMetadata = SectionMetadata> = Record<string, Metadata>;

/** The module of each custom step that an entry uses, by step name: `./PATH` in the project, or a package specifier. */
export type StepModules = Record<string, string>;

/**
 * Loads a step by its `id` in state, such as `edgeUpgrade.cutover`. `modules` is stored with the id. `directory` is the
 * Pulumi program's directory, and defaults to the working directory.
 */
export type StepLoader = (
  id: string,
  modules?: StepModules,
  directory?: string,
) => Promise<Pick<SectionDefinition, "resolveArgs"> & { step: AnyStep }>;

/** A loader that loads each step once, because resolving a custom step reads files. */
export function memoizeStepLoader(loadStep: StepLoader): StepLoader {
  const results = new Map<string, ReturnType<StepLoader>>();
  return (...parameters) => results.getOrInsertComputed(JSON.stringify(parameters), () => loadStep(...parameters));
}

export function findSection<T>(registry: Record<string, T>, name: string): T | undefined {
  return Object.hasOwn(registry, name) ? registry[name] : undefined;
}

export function listSectionNames(registry: SectionRegistry): string[] {
  return ["cluster", "defaults", ...Object.keys(registry)];
}

/** The `runbooks:` keys of a Pulumi config, without that prefix. */
export function extractSections<Value>(config: Record<string, Value>): Record<string, Value> {
  const sections = Object.entries(config).filter(([key]) => key.startsWith("runbooks:"));
  return Object.fromEntries(sections.map(([key, value]) => [key.slice("runbooks:".length), value]));
}
