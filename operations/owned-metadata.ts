// Labels and annotations on a shared object. The owner records the keys that it sets, and changes or removes only those.
export type StringMap = Record<string, string>;

export interface Metadata {
  labels?: StringMap;
  annotations?: StringMap;
}

export type MetadataKeys = Record<keyof Metadata, string[]>;
export type MetadataPatch = Record<keyof Metadata, Record<string, string | null>>;

export function getMetadataKeys({ labels = {}, annotations = {} }: Metadata): MetadataKeys {
  return { labels: Object.keys(labels).sort(), annotations: Object.keys(annotations).sort() };
}

/** A merge patch that sets the `desired` values, and removes the `ownedKeys` that `desired` no longer has. */
export function buildMetadataPatch(
  live: Metadata,
  desired: Metadata,
  ownedKeys?: Partial<MetadataKeys>,
): MetadataPatch {
  return {
    labels: diffMaps(live.labels, desired.labels, ownedKeys?.labels),
    annotations: diffMaps(live.annotations, desired.annotations, ownedKeys?.annotations),
  };
}

export function listPatchedKeys({ labels, annotations }: MetadataPatch): string[] {
  return Object.keys({ ...labels, ...annotations });
}

function diffMaps(live: StringMap = {}, desired: StringMap = {}, ownedKeys: string[] = []): MetadataPatch["labels"] {
  const removedKeys = ownedKeys.filter((key) => Object.hasOwn(live, key) && !Object.hasOwn(desired, key));
  return Object.fromEntries<string | null>([
    ...removedKeys.map((key) => [key, null] as const),
    ...Object.entries(desired).filter(([key, value]) => live[key] !== value),
  ]);
}
