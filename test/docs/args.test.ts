// Each component's args.ts is generated from its section's schema, by `npm test -- --project unit test/docs --update`.
import { format } from "prettier";
import { expect, test } from "vitest";
import * as z from "zod";
import { SECTIONS } from "../../components/registry.ts";

const capitalize = (text) => text.replace(/^./, (letter) => letter.toUpperCase());

/** Converts a JSON Schema to the interface `${component}Args`, and one interface for each distinct nested object. */
function generateInterfaces(component, schema) {
  const namesByBody = new Map();

  function formatType(node, name) {
    const types =
      (node.anyOf ?? node.oneOf)?.map((part) => formatType(part, name)) ??
      (node.enum ?? (node.const === undefined ? undefined : [node.const]))?.map((value) => JSON.stringify(value)) ??
      [node.type ?? "unknown"].flat().map((type) => formatBaseType(type, node, name));
    return [...new Set([...types, ...(node.shortForms ?? []).map((type) => formatBaseType(type, {}))])].join(" | ");
  }

  function formatBaseType(type, node, name) {
    if (type === "array") return `(${formatType(node.items ?? {}, name)})[]`;
    if (type !== "object") return type === "integer" ? "number" : type;
    if (!node.properties) return `Partial<Record<string, ${formatType(node.additionalProperties || {}, name)}>>`;
    const body = formatFields(node, name);
    const isNameUsed = [...namesByBody.values()].includes(name);
    return namesByBody.getOrInsert(body, isNameUsed ? `${name}${namesByBody.size}` : name);
  }

  function formatFields({ properties, required = [], additionalProperties }, name, isTopLevel = false) {
    const fields = Object.entries(properties).map(([key, field]) => {
      const hasDefault = field.default !== undefined && !/^(\[]|{})$/.test(JSON.stringify(field.default));
      const comment = [field.description, hasDefault && `@default ${JSON.stringify(field.default)}`].filter(Boolean);
      const tsdoc = comment.length > 0 ? `/** ${comment.join(" ").replaceAll("*/", "*\\/")} */\n` : "";
      const isOptional = !required.includes(key);
      const type = formatType(field, name + capitalize(key));
      return `${tsdoc}${JSON.stringify(key)}${isOptional ? "?" : ""}: ${isTopLevel ? `Input<${type}${isOptional ? " | undefined" : ""}>` : type};`;
    });
    return `{\n${fields.join("\n")}\n${additionalProperties ? "[key: string]: unknown;" : ""}}`;
  }

  const argsInterface = `export interface ${component}Args ${formatFields(schema, "", true)}`;
  return [argsInterface, ...namesByBody.entries().map(([body, name]) => `interface ${name} ${body}`)].join("\n\n");
}

const componentSections = Object.entries(SECTIONS).filter(([, { isUpstreamOnly }]) => !isUpstreamOnly);

test.for(componentSections)("the args type of %s matches its schema", async ([name, { component, load }]) => {
  const schema = z.toJSONSchema((await load()).definition.schema, { io: "input" });
  const source = `// Generated from the section's schema by \`npm test -- --project unit test/docs --update\`.
    import type { Input } from "@pulumi/pulumi";

    /** The arguments of \`${component}\`, which are also the keys of an entry of \`runbooks:${name}\`. */
    ${generateInterfaces(component, schema)}`;
  const directory = name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  await expect(await format(source, { parser: "typescript", printWidth: 120 })).toMatchFileSnapshot(
    `../../components/${directory}/args.ts`,
  );
  const undocumentedKeys = Object.keys(schema.properties).filter((key) => !schema.properties[key].description);
  expect(undocumentedKeys).toEqual([]);
});
