// Per-cluster manifests. A template is parsed once, and the cluster name is substituted into its strings, never into YAML.
import * as z from "zod";
import { parseSection } from "../../config/schema.ts";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import type { Kind } from "../../kubernetes/objects.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { readTextFile } from "../../lib/text-file.ts";
import type { Metadata } from "../../operations/owned-metadata.ts";
import { RBAC_GROUP } from "./api.ts";
import { qualifiedNameSchema, stringSchema as string } from "./schema.ts";
import { parseYamlAsStrings } from "./yaml.ts";

const PLACEHOLDER = /\{\{-?\s*\.?(managed)?(cluster(name)?|name)\s*-?\}\}/gi;
/** Replaces the placeholder before parsing, because `{{` does not start a plain scalar in YAML. */
const NAME_TOKEN = "__MANAGED_CLUSTER_NAME__";
const MAX_SIZE_MIB = 1;

// `parseSection` reads "" as no value, but "" is the core API group and a valid label value.
const strings = z.array(string.default("")).optional();
const stringMap = z.record(qualifiedNameSchema, string.default("")).optional();
const creationTimestamp = z.unknown().optional();
const metadata = z.strictObject({ name: string, labels: stringMap, annotations: stringMap, creationTimestamp });
const namespacedMetadata = metadata.extend({ namespace: string });
const ruleLists = { apiGroups: strings, resources: strings, resourceNames: strings, nonResourceURLs: strings };
const rules = z.array(z.strictObject({ verbs: z.array(string), ...ruleLists })).default([]);
const subjectKind = z.enum(["User", "Group", "ServiceAccount"]);
const subject = z
  .strictObject({ apiGroup: string.optional(), kind: subjectKind, name: string, namespace: string.optional() })
  // The API server applies the same default.
  .overwrite((value) => (value.kind === "ServiceAccount" ? value : { ...value, apiGroup: RBAC_GROUP }));
const roleKind = z.enum(["Role", "ClusterRole"]);
const roleRef = z.strictObject({ apiGroup: string.default(RBAC_GROUP), kind: roleKind, name: string });
const subjects = z.array(subject).default([]);
const FIELDS_BY_KIND = {
  Namespace: { metadata },
  ClusterRole: { metadata, rules },
  ClusterRoleBinding: { metadata, roleRef, subjects },
  Role: { metadata: namespacedMetadata, rules },
  RoleBinding: { metadata: namespacedMetadata, roleRef, subjects },
};

export const TEMPLATE_KINDS: Kind[] = Object.keys(FIELDS_BY_KIND).map((kind) =>
  kind === NAMESPACE.kind ? NAMESPACE : { apiVersion: `${RBAC_GROUP}/v1`, kind },
);

export interface Template extends Kind {
  metadata: Metadata & { name: string; namespace?: string };
  [field: string]: unknown;
}

/** Reads the item of `manifests` at `configPath`, which is an object or the path of a YAML file. */
export async function readTemplates(item: unknown, configPath: string): Promise<Template[]> {
  const insertToken = (text: string): string => text.replace(PLACEHOLDER, NAME_TOKEN);
  if (typeof item !== "string") return [parseTemplate(mapStrings(item, insertToken), configPath)];
  const text = await readTextFile(item, MAX_SIZE_MIB, "The template", `Correct ${configPath}.`);
  const documents = await parseYamlAsStrings(insertToken(text), item);
  if (documents.length === 0) throwTemplateError(item, "is empty", `Remove ${configPath}.`);
  return documents.map((document, index) => parseTemplate(document, `${item}[${index}]`));
}

export function renderTemplate(template: Template, cluster: string): Template {
  return mapStrings(template, (text) => text.replaceAll(NAME_TOKEN, cluster)) as Template;
}

function parseTemplate(document: unknown, source: string): Template {
  const { apiVersion, kind, ...fields } = isPlainObject(document) ? document : {};
  const supported = TEMPLATE_KINDS.find((item) => item.kind === kind);
  if (!supported || (apiVersion ?? supported.apiVersion) !== supported.apiVersion) {
    const cause =
      typeof kind === "string" ? `has the unsupported kind ${[apiVersion, kind].join(" ").trim()}` : "has no kind";
    throwTemplateError(source, cause, `Use version v1 of one of: ${Object.keys(FIELDS_BY_KIND).join(", ")}.`);
  }
  const schema = z.strictObject(FIELDS_BY_KIND[supported.kind as keyof typeof FIELDS_BY_KIND]);
  const template: Template = { ...supported, ...parseSection(source, schema, fields) };
  // In JSON, `{{` can occur only inside a string.
  if (JSON.stringify(template).includes("{{"))
    throwTemplateError(source, "has an unknown placeholder", "Use {{ .ManagedClusterName }}.");
  if (![template.metadata.name, template.metadata.namespace].join().includes(NAME_TOKEN)) {
    const hint = "Use {{ .ManagedClusterName }} in metadata.name or metadata.namespace.";
    throwTemplateError(source, "would be the same object for every cluster", hint);
  }
  return template;
}

function throwTemplateError(source: string, cause: string, hint: string): never {
  throwError("fleet/invalid-template", `${source} ${cause}.`, hint, source);
}

/** Applies `transform` to every string and key in `value`, and converts booleans to strings. */
function mapStrings(value: unknown, transform: (text: string) => string): unknown {
  if (typeof value === "string") return transform(value);
  if (typeof value === "boolean") return String(value);
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, transform));
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [transform(key), mapStrings(item, transform)]));
}
