// Resolves the entry's config, inventory and templates to the desired state of each cluster.
import type * as z from "zod";
import { parseSection, throwIfInvalid } from "../../config/schema.ts";
import { getDisplayName, type ObjectRef } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic, getDiagnostics } from "../../lib/diagnostics.ts";
import { memoizeByIdentity } from "../../lib/memoize.ts";
import { formatList } from "../../lib/text.ts";
import type { Metadata } from "../../operations/owned-metadata.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import { ADD_ON, type ClientConfig, CLUSTER_SET_LABEL, type Taint } from "./api.ts";
import type { NewCondition } from "./conditions.ts";
import { checkClusterCount, readInventory } from "./inventory.ts";
import { type AddOnSettings, type ClusterSettings, managedClustersSchema } from "./schema.ts";
import { expandShortForms } from "./short-forms.ts";
import { readTemplates, renderTemplate, type Template } from "./templates.ts";

/** The step's arguments. They are sent to the provider as JSON, so `defaults` and `templates` are not expanded yet. */
export interface FleetSettings extends Omit<z.output<typeof managedClustersSchema>, "clusters"> {
  stack: string;
  stackId?: string;
  entry: string;
  /** Each cluster's layers of settings. A later layer overrides an earlier layer. */
  clusters: [name: string, layers: ClusterSettings[]][];
  /** The templates of each item of `manifests`, by the item's JSON. */
  templates: Record<string, Template[]>;
  /** Errors that depend on the files. They fail `up`, but not a destroy, which needs no file. */
  errors: Diagnostic[];
}

/** A saved plan stores a digest of this object, so its field names and those of its parts must not change. */
export interface DesiredCluster {
  name: string;
  agent?: string;
  labels: Record<string, string>;
  taints: Taint[];
  clientConfigs: ClientConfig[];
  conditions: NewCondition[];
  dependents: DependentObject[];
}

/** An add-on, or an object from a template. */
export interface DependentObject extends Metadata {
  ref: ObjectRef;
  /** The spec of an add-on, or the top-level fields of another object. */
  fields: Record<string, unknown>;
  conditions?: NewCondition[];
}

export async function resolveFleetSettings(
  entry: string,
  input: unknown,
  { stack = "", stackId }: Partial<EntryContext> = {},
): Promise<FleetSettings> {
  const config = parseSection(entry, managedClustersSchema, expandShortForms(entry, input));
  const detach = new Set(config.detach);
  const detachErrors = (["deleteNamespaces", "abandonWorkloads"] as const).flatMap((key) =>
    config[key].filter((name) => !detach.has(name)).map((name) => `.${key} lists ${name}, which is not in detach`),
  );
  throwIfInvalid(entry, detachErrors);

  const errors: Diagnostic[] = [];
  const recordError = (error: unknown): undefined => void errors.push(...getDiagnostics(error));
  const inventory = config.file === undefined ? {} : await readInventory(config.file, entry).catch(recordError);
  const layersByName = new Map<string, ClusterSettings[]>();
  for (const [name, layer] of [...Object.entries(inventory ?? {}), ...Object.entries(config.clusters)])
    layersByName.getOrInsert(name, []).push(layer);
  const clusters = [...layersByName];

  const templates: FleetSettings["templates"] = {};
  for (const [name, layers] of [["", [config.defaults]] as const, ...clusters])
    for (const [index, item] of layers.flatMap(({ manifests = [] }) => manifests).entries()) {
      const configPath = `${entry}.${name ? `clusters.${name}` : "defaults"}.manifests.${index}`;
      templates[JSON.stringify(item)] ??= (await readTemplates(item, configPath).catch(recordError)) ?? [];
    }

  const fleet = { ...config, detach: [...detach], stack, stackId, entry, clusters, templates, errors };
  errors.push(...checkClusterCount(entry, clusters.length + detach.size), ...validateClusters(fleet));
  return fleet;
}

function validateClusters({ entry, clusters, defaults, detach }: FleetSettings): Diagnostic[] {
  const { labels, taints = [], conditions = [], addOns } = defaults;
  const listKeys = [...taints.map(({ key }) => key), ...conditions.map(({ type }) => type)];
  const defaultKeys = [...Object.keys({ ...labels, ...addOns }), ...listKeys];
  const detachNames = new Set(detach);
  const violations = clusters.flatMap(([name, layers]) => {
    const hasUnknownKey = layers.some(({ without = [] }) => without.some((key) => !defaultKeys.includes(key)));
    const hasUnusedBundle = layers.some(({ caBundle }) => caBundle) && !layers.some(({ urls }) => urls?.length);
    return [
      detachNames.has(name) && `both listed and in ${entry}.detach`,
      hasUnknownKey && `without has a key that is not in ${entry}.defaults (${defaultKeys.join(", ") || "empty"})`,
      hasUnusedBundle && "caBundle is set without urls",
    ].flatMap((cause) => (cause ? { name, cause } : []));
  });
  return [...Map.groupBy(violations, ({ cause }) => cause)].map(([cause, group]) => {
    const message = `${formatList(group.map(({ name }) => name))}: ${cause}.`;
    return createError("config/invalid", message, "Correct the settings of these clusters.", entry);
  });
}

export const getDesiredClusters = memoizeByIdentity(
  (fleet: FleetSettings) => new Map(fleet.clusters.map(([name, layers]) => [name, mergeLayers(fleet, name, layers)])),
);

function mergeLayers(fleet: FleetSettings, name: string, overrides: ClusterSettings[]): DesiredCluster {
  const { defaults, templates } = fleet;
  const layers: ClusterSettings[] = [defaults, ...overrides];
  const excludedKeys = overrides.flatMap(({ without = [] }) => without);
  const getLastValue = <Key extends keyof ClusterSettings>(key: Key): ClusterSettings[Key] =>
    layers.findLast((layer) => layer[key] !== undefined)?.[key];
  const collectEntries = <Value>(getEntries: (layer: ClusterSettings) => [string, Value][]): [string, Value][] => [
    ...getEntries(defaults).filter(([key]) => !excludedKeys.includes(key)),
    ...overrides.flatMap(getEntries),
  ];
  const labels = collectEntries(({ labels = {} }) => Object.entries(labels));
  const taints = collectEntries(({ taints = [] }) => taints.map((taint) => [taint.key, taint]));
  const conditions = collectEntries(({ conditions = [] }) => conditions.map((item) => [item.type, item]));
  const addOns = collectEntries(({ addOns = {} }) => Object.entries(addOns));
  const manifests = layers
    .flatMap(({ manifests = [] }) => manifests.flatMap((item) => templates[JSON.stringify(item)] ?? []))
    .map((template) => toDependentObject(renderTemplate(template, name)));
  const clusterSet = getLastValue("clusterSet");
  const pem = getLastValue("caBundle");
  const caBundle = pem && Buffer.from(pem).toString("base64");
  return {
    name,
    agent: getLastValue("agent"),
    labels: { ...Object.fromEntries(labels), ...(clusterSet && { [CLUSTER_SET_LABEL]: clusterSet }) },
    taints: [...new Map(taints).values()],
    conditions: [...new Map(conditions).values()],
    clientConfigs: [...new Set(getLastValue("urls"))].map((url) => ({ url, ...(caBundle && { caBundle }) })),
    dependents: [...keepLastByKey(manifests, ({ ref }) => getDisplayName(ref)), ...mergeAddOns(name, addOns)],
  };
}

function mergeAddOns(cluster: string, entries: [name: string, AddOnSettings][]): DependentObject[] {
  return [...Map.groupBy(entries, ([name]) => name)].map(([name, group]) => {
    const fields = group
      .flatMap(([, layer]) => Object.entries(layer))
      .filter(([key, value]) => value && key !== "conditions");
    const conditions = group.flatMap(([, layer]) => layer.conditions ?? []);
    const ref = { ...ADD_ON, namespace: cluster, name };
    return { ref, fields: Object.fromEntries(fields), conditions: keepLastByKey(conditions, ({ type }) => type) };
  });
}

function toDependentObject({ apiVersion, kind, metadata, ...fields }: Template): DependentObject {
  const { name, namespace, labels, annotations } = metadata;
  return { ref: { apiVersion, kind, namespace, name }, labels, annotations, fields };
}

function keepLastByKey<Item>(items: Item[], getKey: (item: Item) => string): Item[] {
  return [...new Map(items.map((item) => [getKey(item), item])).values()];
}
