// Reads the inventory: the YAML or CSV file of clusters that the key `file` names.
import { DNS_LABEL, parseSection } from "../../config/schema.ts";
import { createError, type Diagnostic, getDiagnostics, RunbookError, throwError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { readTextFile, throwFileError } from "../../lib/text-file.ts";
import { parseCsvInventory } from "./inventory-csv.ts";
import { limitErrors } from "./outputs.ts";
import { clusterSchema, type ClusterSettings, NAME_FORMAT } from "./schema.ts";
import { expandClusters } from "./short-forms.ts";
import { parseYamlAsStrings } from "./yaml.ts";

const MAX_CLUSTERS = 10_000;
const MAX_SIZE_MIB = 16;

export async function readInventory(path: string, entry: string): Promise<Record<string, ClusterSettings>> {
  const text = await readTextFile(path, MAX_SIZE_MIB, "The inventory", `Correct ${entry}.file.`);
  const isCsv = /\.(csv|tsv|txt)$/i.test(path);
  const items = await (isCsv ? parseCsvInventory(text, path, MAX_CLUSTERS + 1) : parseYamlInventory(text, path, entry));
  // A file that was emptied by accident would release every cluster.
  const emptyHint = `For no clusters, remove ${entry}.file, or use a YAML file that contains [].`;
  if (!items) throwError("fleet/empty-inventory", `${path} is empty.`, emptyHint, path);
  if (items.length > MAX_CLUSTERS) throw new RunbookError(...checkClusterCount(path, items.length));

  const clusters: Record<string, ClusterSettings> = {};
  const errors: Diagnostic[] = [];
  for (const [name, settings] of Object.entries(expandClusters(items, path) as object)) {
    try {
      if (!DNS_LABEL.test(name)) throwFileError(`${path}: ${name}:`, NAME_FORMAT, undefined, path);
      clusters[name] = parseSection(`${path}: ${name}`, clusterSchema, settings);
    } catch (error) {
      errors.push(...getDiagnostics(error));
    }
  }
  if (errors.length > 0) throw new RunbookError(...limitErrors(errors.map(toFileError), "file/invalid"));
  return clusters;
}

function toFileError(error: Diagnostic): Diagnostic {
  return error.code === "config/invalid" ? { ...error, code: "file/invalid", hint: "Correct the file." } : error;
}

export function checkClusterCount(source: string, count: number): Diagnostic[] {
  const message = `${source} has more than ${MAX_CLUSTERS} clusters.`;
  return count > MAX_CLUSTERS ? [createError("fleet/too-many-clusters", message, "Use several stacks.", source)] : [];
}

/** Returns the clusters as a list, or undefined if the file has no documents. */
async function parseYamlInventory(text: string, path: string, entry: string): Promise<unknown[] | undefined> {
  const documents = (await parseYamlAsStrings(text, path))
    .map((root) => (isPlainObject(root) && Object.keys(root).join() === "clusters" ? root.clusters : root))
    .filter(Boolean);
  if (documents.length === 0) return undefined;
  return documents.flatMap((clusters): unknown[] => {
    if (Array.isArray(clusters)) return clusters;
    if (!isPlainObject(clusters)) throwFileError(path, "is not a map or a list", "For CSV, use the extension .csv.");
    if ("defaults" in clusters) throwFileError(path, "must not have defaults", `Move them to ${entry}.defaults.`);
    return Object.entries(clusters).map(([name, settings]) => {
      if (settings && !isPlainObject(settings)) throwFileError(path, `has no map of settings for ${name}`);
      return { ...(settings as object), name };
    });
  });
}
