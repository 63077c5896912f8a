/** Whether the other entry patches a Secret or a ConfigMap that triggers the `restarts` entry with `args`. */
export function isSourcePatchedBy(
  args: Record<string, unknown>,
  section: string,
  { kind, namespace, name }: Record<string, unknown>,
): boolean {
  if (section !== "patches" || namespace !== args.namespace) return false;
  // This function runs for each pair of entries, so the cheapest test comes first.
  if (!includesName(args.secrets, name) && !includesName(args.configMaps, name)) return false;
  const [, secretKind, configMapKind] = /^(?:(secrets?)|(configmaps?|cm))(?:\.|$)/i.exec(String(kind)) ?? [];
  return includesName(secretKind ? args.secrets : configMapKind ? args.configMaps : [], name);
}

function includesName(names: unknown, name: unknown): boolean {
  return Array.isArray(names) ? names.includes(name) : names === name;
}
