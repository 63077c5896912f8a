// Checks field paths against the OpenAPI v3 schema that the cluster publishes for a kind.
import { ignoreForbidden } from "./api-error.ts";
import type { Client } from "./client.ts";
import { getApiGroup, type Kind } from "./objects.ts";

interface Schema {
  $ref?: string;
  allOf?: Schema[];
  type?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  "x-kubernetes-preserve-unknown-fields"?: boolean;
  "x-kubernetes-group-version-kind"?: { group: string; version: string; kind: string }[];
}

type Definitions = Record<string, Schema>;

export interface KindSchema {
  root: Schema;
  definitions: Definitions;
}

/** A string is the key of a map. Any other segment selects an item of a list. */
type Segment = string | number | object;

export interface SchemaLookup {
  /** The index of the first segment that the schema excludes. */
  excludedIndex?: number;
  /** The keys that the schema allows in place of the excluded segment. */
  allowedKeys?: string[];
  /** The type of the field, or of the parent of the excluded segment. */
  type?: string;
}

/** Undefined if the cluster publishes no schema for `kind`, or if the identity may not read it. */
export async function getKindSchema(client: Client, kind: Kind, isRefresh = false): Promise<KindSchema | undefined> {
  const document = await client.getOpenApiDocument(kind.apiVersion, isRefresh).catch(ignoreForbidden);
  const definitions = (document as { components?: { schemas?: Definitions } } | undefined)?.components?.schemas ?? {};
  const group = getApiGroup(kind);
  const root = Object.values(definitions).find((schema) =>
    schema["x-kubernetes-group-version-kind"]?.some((gvk) => gvk.kind === kind.kind && gvk.group === group),
  );
  return root && { root, definitions };
}

/** The result is empty for a path into a part of the object that the schema does not describe. */
export function lookUpPath({ root, definitions }: KindSchema, path: Segment[]): SchemaLookup {
  const dereference = (schema: Schema): Schema => {
    const reference = schema.$ref ?? schema.allOf?.[0]?.$ref;
    return reference ? (definitions[reference.slice(reference.lastIndexOf("/") + 1)] ?? {}) : schema;
  };
  let current = root;
  for (const [index, segment] of path.entries()) {
    const { type, properties, additionalProperties, items } = current;
    const excluded = { excludedIndex: index, allowedKeys: Object.keys(properties ?? {}), type };
    if (type === undefined) return {};
    if (type === "array" && typeof segment !== "string") {
      current = dereference(items ?? {});
      continue;
    }
    if (type !== "object" || typeof segment === "object") return excluded;
    const child = properties && Object.hasOwn(properties, segment) ? properties[segment] : additionalProperties;
    if (typeof child === "object") current = dereference(child);
    else return child || !properties || current["x-kubernetes-preserve-unknown-fields"] ? {} : excluded;
  }
  return { type: current.type };
}
