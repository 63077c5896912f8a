// The entry point for loading a stack's config, which the program, the provider and the CLI share.
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { applyDefaults, hasClusterFrom, validateDefaults } from "./defaults.ts";
import { type Entry, listEntries } from "./entries.ts";
import { findStackReferences, type OutputReader, type ReferenceLocation, resolveReferences } from "./references.ts";
import { type StackFileLocation, validateScalars } from "./scalars.ts";
import type { SectionMetadata, SectionRegistry, SectionValues } from "./section.ts";

export interface ConfigSource {
  /** Includes `cluster` and `defaults`. */
  sections: SectionValues;
  /** The sections that contain a secret. Pulumi does not report where in a section the secret is. */
  secretSections?: string[];
  /** The errors that the caller found while it read `sections`. */
  diagnostics?: Diagnostic[];
  /** If set, the scalars in `sections` are validated against the source text of this file. */
  stackFile?: StackFileLocation;
  /** If unset, stack references stay unresolved. */
  readOutput?: OutputReader;
}

export interface StackConfig<Metadata = SectionMetadata> {
  /** In dependency order, with unvalidated arguments. Incomplete or empty if `diagnostics` has an error. */
  entries: Entry<Metadata>[];
  /** The unvalidated arguments of the `Cluster`. */
  cluster: unknown;
  /** The program must connect to `cluster` even if no entry uses it. */
  declaresCluster: boolean;
  /** The section that creates the stack's cluster. */
  clusterFrom?: string;
  /** The stack references in the config, resolved or not. */
  references: ReferenceLocation[];
  /** Whether the arguments of the entry `name`, or of `cluster`, may contain a secret. */
  isSecret: (name: string) => boolean;
  diagnostics: Diagnostic[];
}

/** Applies the defaults, validates the scalars, resolves the stack references, and lists the entries. */
export async function loadStackConfig<Metadata extends SectionMetadata>(
  registry: SectionRegistry<Metadata>,
  source: ConfigSource,
): Promise<StackConfig<Metadata>> {
  const merged = structuredClone(applyDefaults(registry, source.sections));
  const scalarErrors = source.stackFile ? await validateScalars(registry, merged, source.stackFile) : [];
  const references = findStackReferences(merged);
  const resolution = source.readOutput && (await resolveReferences(references, source.readOutput));
  const { defaults } = source.sections;
  const defaultsErrors = validateDefaults(registry, defaults);
  const inputErrors = [source.diagnostics ?? [], defaultsErrors, scalarErrors, resolution?.diagnostics ?? []].flat();

  const secretPaths = [...(source.secretSections ?? []), ...(resolution?.secretPaths ?? [])];
  if (secretPaths.includes("defaults") && isPlainObject(defaults)) secretPaths.push(...Object.keys(defaults));
  const isSecret = (name: string): boolean =>
    secretPaths.some((path) => `${path}.`.startsWith(`${name}.`) || name.startsWith(`${path}.`));
  const { cluster, ...sections } = merged;
  const config = { entries: [], cluster, declaresCluster: false, references, isSecret };
  if (inputErrors.length > 0) {
    // A run that fails its preflight still restores abandoned overrides, provided that the cluster is known.
    const isClusterKnown =
      isPlainObject(cluster) && !hasClusterFrom(cluster) && findStackReferences({ cluster }).length === 0;
    return { ...config, declaresCluster: isClusterKnown, diagnostics: inputErrors };
  }
  if (hasClusterFrom(cluster)) return { ...config, ...listEntriesOfCreatedCluster(registry, sections, cluster) };
  return { ...config, declaresCluster: "cluster" in source.sections, ...listEntries(registry, sections) };
}

/** Returns no entries if there is any error, because the entry that creates the cluster may be the invalid one. */
function listEntriesOfCreatedCluster<Metadata extends SectionMetadata>(
  registry: SectionRegistry<Metadata>,
  sections: SectionValues,
  cluster: { from: unknown },
): Pick<StackConfig<Metadata>, "entries" | "clusterFrom" | "diagnostics"> {
  const isValid = Object.keys(cluster).length === 1 && /^okd$/i.test(String(cluster.from)) && "okd" in sections;
  const clusterFrom = isValid ? "okd" : undefined;
  const { entries, diagnostics } = listEntries(registry, sections, clusterFrom);
  if (!isValid) {
    const message = "cluster.from accepts only okd, requires the okd section, and excludes all other keys of cluster.";
    const hint = "Write cluster: { from: okd }, or set cluster.kubeconfig instead.";
    diagnostics.push(createError("config/invalid", message, hint, "cluster.from"));
  }
  return { entries: diagnostics.length > 0 ? [] : entries, clusterFrom, diagnostics };
}
