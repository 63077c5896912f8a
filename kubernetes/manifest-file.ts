// Reads the Kubernetes objects in a YAML or JSON file, with Lists flattened and aliases expanded.
import type { TagDefinition } from "js-yaml";
import { isPlainObject } from "../lib/plain-object.ts";
import { readTextFile, throwFileError } from "../lib/text-file.ts";
import { parseYaml } from "../lib/yaml.ts";
import type { Kind } from "./objects.ts";

const MAX_FILE_MIB = 64;

export interface ManifestFile {
  /** `location` has the form `document 2, item 1`. */
  manifests: { manifest: Kind & Record<string, unknown>; location: string }[];
  /** The file contains only whitespace. */
  isBlank: boolean;
  /** Throws `file/invalid`. `reason` continues a sentence that starts with the file's name. */
  throwFileError: (reason: string, hint?: string) => never;
}

/** The path `-` is standard input. `tags` override the tags of YAML 1.2. */
export async function readManifestFile(path: string, tags: TagDefinition[] = []): Promise<ManifestFile> {
  const source = path === "-" ? "Standard input" : path;
  const fail = (reason: string, hint?: string): never => throwFileError(source, reason, hint, path);
  const text = await readTextFile(path, MAX_FILE_MIB, "The file", "Pass a manifest file, or - for standard input.");
  const documents = await parseYaml(separateJsonDocuments(text), source, {
    maxAliases: 100_000,
    maxValues: 5_000_000,
    schema: ({ CORE_SCHEMA }) => CORE_SCHEMA.withTags(tags),
    hint: text.includes("{{") ? "If the file is a template, render it first." : undefined,
  });
  const flattenLists = (value: unknown, location: string): ManifestFile["manifests"] => {
    if (value == null) return [];
    const items = Array.isArray(value) ? value : getListItems(value);
    if (items) return items.flatMap((item, index) => flattenLists(item, `${location}, item ${index + 1}`));
    if (hasTypeMeta(value)) return [{ manifest: value, location }];
    const hint = "Pass Kubernetes manifests. For a chart, pass the output of helm template.";
    return fail(`is not a Kubernetes object in ${location}: apiVersion or kind is missing`, hint);
  };
  const manifests = documents.flatMap((document, index) =>
    flattenLists(cloneWithoutNulls(document), `document ${index + 1}`),
  );
  return { manifests, isBlank: text.trim() === "", throwFileError: fail };
}

/** Undefined unless `manifest` is a List. The items of a typed list, such as NamespaceList, may omit their type. */
export function getListItems(manifest: unknown): unknown[] | undefined {
  if (!isPlainObject(manifest)) return undefined;
  const { apiVersion, kind, items } = manifest;
  if (typeof kind !== "string" || !kind.endsWith("List") || !Array.isArray(items)) return undefined;
  const itemType = kind === "List" ? {} : { apiVersion, kind: kind.slice(0, -"List".length) };
  return items.map((item: unknown) => (isPlainObject(item) ? { ...itemType, ...item } : item));
}

function hasTypeMeta(value: unknown): value is Kind & Record<string, unknown> {
  return isPlainObject(value) && typeof value.kind === "string" && typeof value.apiVersion === "string";
}

/** `jq` prints concatenated objects, which are neither valid JSON nor valid YAML. */
function separateJsonDocuments(text: string): string {
  return /^\s*\{/.test(text) ? text.replace(/^(\{.*)?\}\r?\n\s*(?=\{)/gm, "$&\n---\n") : text;
}

/** The clone shares no values between aliases, and omits keys without a value. */
function cloneWithoutNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(cloneWithoutNulls);
  if (!isPlainObject(value)) return value;
  const fields = Object.entries(value).filter(([, field]) => field !== null);
  return Object.fromEntries(fields.map(([key, field]) => [key, cloneWithoutNulls(field)]));
}
