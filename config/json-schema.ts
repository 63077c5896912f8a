// Generates stack.schema.json, with which an editor completes and validates a stack file.
import * as z from "zod";
import { stackClusterSchema } from "./cluster-schema.ts";
import { entryOptionsSchema } from "./entries.ts";
import { referenceSchema } from "./references.ts";
import type { SectionRegistry } from "./section.ts";

interface JsonSchema {
  type?: unknown;
  description?: string;
  default?: unknown;
  const?: unknown;
  enum?: unknown[];
  anyOf?: JsonSchema[];
  oneOf?: JsonSchema[];
  properties?: Record<string, JsonSchema>;
  items?: JsonSchema;
  additionalProperties?: JsonSchema | boolean;
  /** The types that the section accepts in place of this object. */
  shortForms?: string[];
  $ref?: string;
  $schema?: string;
}

const SECURE_VALUE = {
  type: "object",
  properties: { secure: { type: "string" } },
  required: ["secure"],
  additionalProperties: false,
};

/** The text of the schema for the sections of `registry`. */
export async function formatStackSchema(registry: SectionRegistry): Promise<string> {
  const sections: Record<string, JsonSchema> = { cluster: toEditorSchema(toJsonSchema(stackClusterSchema)) };
  for (const [name, metadata] of Object.entries(registry)) {
    const ownSchema = toJsonSchema((await metadata.load()).definition.schema);
    const properties = { ...ownSchema.properties, ...toJsonSchema(entryOptionsSchema).properties };
    const entry = allowFalse(toEditorSchema({ ...ownSchema, properties }));
    sections[name] = metadata.isSingleton
      ? entry
      : allowFalse({ anyOf: [{ type: "object", additionalProperties: entry }, buildRef("indirectValue")] });
  }
  const defaults = {
    description: "In Pulumi.yaml: merged under the sections that a stack names.",
    type: "object",
    properties: {
      value: {
        type: "object",
        properties: mapValues(sections, (_, name) => buildRef(name)),
        additionalProperties: false,
      },
    },
  };
  const config = {
    type: "object",
    properties: {
      ...Object.fromEntries(Object.keys(sections).map((name) => [`runbooks:${name}`, buildRef(name)])),
      "runbooks:defaults": defaults,
    },
    patternProperties: { "^(?!runbooks:)": {} },
    additionalProperties: false,
  };
  const header = {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "A stack file, or the Pulumi.yaml, of pulumi-runbooks",
    type: "object",
    properties: { config },
  };
  const indirectValue = { anyOf: [toJsonSchema(referenceSchema), SECURE_VALUE, { type: "null" }] };
  // A line for each section keeps the file short, and merges simple.
  const lines = Object.entries({ indirectValue, ...sections }).map(
    ([name, part]) => `"${name}":${JSON.stringify(part)}`,
  );
  return `${JSON.stringify(header).slice(0, -1)},"definitions":{\n${lines.join(",\n")}\n}}\n`;
}

/** A type that JSON Schema cannot express, such as `z.date()`, accepts any value. */
function toJsonSchema(schema: z.ZodType): JsonSchema {
  const jsonSchema = z.toJSONSchema(schema, { io: "input", target: "draft-7", unrepresentable: "any" });
  return { ...(jsonSchema as JsonSchema), $schema: undefined };
}

/** No key is required, because a default may provide it. Patterns are left to the program: JSON Schema has no flag for letter case. */
function toEditorSchema(node: JsonSchema, isInUnion = false): JsonSchema {
  const convertChild = (part: JsonSchema): JsonSchema => toEditorSchema(part, isInUnion);
  const { description, properties, items, additionalProperties, shortForms = [] } = node;
  const ownSchema = {
    type: node.type,
    enum: node.enum ?? (node.const === undefined ? undefined : [node.const]),
    anyOf: (node.anyOf ?? node.oneOf)?.map((part) => toEditorSchema(part, true)),
    properties: properties && mapValues(properties, convertChild),
    items: items && convertChild(items),
    additionalProperties:
      typeof additionalProperties === "object" ? convertChild(additionalProperties) : additionalProperties,
  };
  const acceptsAnyValue = Object.values(ownSchema).every((part) => part === undefined);
  // The program accepts one item instead of a list, except within a union.
  const singleItem = ownSchema.items && !isInUnion ? [ownSchema.items] : [];
  const anyOf = [ownSchema, ...singleItem, ...shortForms.map((type) => ({ type })), buildRef("indirectValue")];
  return { description, default: node.default, ...(!acceptsAnyValue && { anyOf }) };
}

function allowFalse(schema: JsonSchema): JsonSchema {
  return { anyOf: [schema, { const: false }] };
}

function buildRef(name: string): JsonSchema {
  return { $ref: `#/definitions/${name}` };
}

function mapValues<T, U>(map: Record<string, T>, mapValue: (value: T, key: string) => U): Record<string, U> {
  return Object.fromEntries(Object.entries(map).map(([key, value]) => [key, mapValue(value, key)]));
}
