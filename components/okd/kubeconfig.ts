// Edits a kubeconfig file, and preserves the entries of other clusters.
import { isDeepStrictEqual } from "node:util";
import { KUBECONFIG_YAML_OPTIONS } from "../../kubernetes/kubeconfig.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { parseYaml } from "../../lib/yaml.ts";

export interface Kubeconfig {
  clusters?: { name: string; cluster: object }[];
  users?: { name: string; user: object }[];
  contexts?: { name: string; context: object }[];
  "current-context"?: string;
}

const LIST_KEYS = ["clusters", "users", "contexts"] as const;

/** Rejects a second YAML document, because rewriting the file would lose it. */
export async function parseKubeconfig(text: string, description: string): Promise<Kubeconfig> {
  // The default hint applies, because the file is not the stack's cluster.kubeconfig.
  const documents = await parseYaml(text, description, { ...KUBECONFIG_YAML_OPTIONS, hint: undefined });
  const [document = {}, secondDocument] = documents.filter((candidate) => candidate !== null);
  const hasLists = isPlainObject(document) && LIST_KEYS.every((key) => Array.isArray(document[key] ?? []));
  if (hasLists && secondDocument === undefined) return document;
  const hint = "Use one document, with lists of clusters, users and contexts.";
  throwError("file/invalid", `${description} is not a valid kubeconfig.`, hint);
}

/** Adds the entries of `admin` to `existing`, or removes them. Another current context is kept. */
export function mergeKubeconfig(existing: Kubeconfig, admin: Kubeconfig, isRemoval: boolean): Kubeconfig {
  const lists = LIST_KEYS.map((key): [string, object[]] => {
    const [entries, adminEntries] = [existing[key] ?? [], admin[key] ?? []];
    const otherEntries = entries.filter((entry) => !adminEntries.some(({ name }) => name === entry?.name));
    // kubectl sorts the entries when it saves the file, so their order is not drift.
    const isMerged = adminEntries.every((adminEntry) => entries.some((entry) => isDeepStrictEqual(entry, adminEntry)));
    return [key, isRemoval ? otherEntries : isMerged ? entries : [...otherEntries, ...adminEntries]];
  });
  const [current, adminContext] = [existing["current-context"] ?? "", admin["current-context"]];
  const context = isRemoval ? (current === adminContext ? "" : current) : current || adminContext;
  return { ...admin, ...existing, ...Object.fromEntries(lists), "current-context": context };
}
