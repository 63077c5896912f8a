import { expect, test } from "vitest";
import * as z from "zod";
import { SECTIONS } from "../../components/registry.ts";
import { stackClusterSchema } from "../../config/cluster-schema.ts";
import { entryOptionsSchema } from "../../config/entries.ts";
import { referenceSchema } from "../../config/references.ts";

function listTableRows({ properties = {}, required = [] }, prefix = "") {
  const formatValue = (value) =>
    [value]
      .flat()
      .flatMap((item) => (typeof item === "object" ? [] : `\`${item}\``))
      .join(", ") || "none";
  return Object.entries(properties).flatMap(([key, field]) => {
    const type = field.enum
      ? formatValue(field.enum)
      : ({ array: "list", object: "map" }[field.type] ?? field.type ?? "string");
    const defaultText = required.includes(key)
      ? "required"
      : field.default === undefined
        ? ""
        : formatValue(field.default);
    return [
      ...(field.description ? [`| \`${prefix}${key}\` | ${type} | ${defaultText} | ${field.description} |`] : []),
      ...listTableRows(field.items ?? field, `${prefix}${key}${field.items ? "[]" : ""}.`),
      ...listTableRows(field.additionalProperties || {}, `${prefix}${key}.NAME.`),
    ];
  });
}

function formatSection(heading, schema) {
  const rows = listTableRows(z.toJSONSchema(schema, { io: "input" }));
  return [`## ${heading}`, "", "| Key | Type | Default | Meaning |", "| --- | --- | --- | --- |", ...rows, ""].join(
    "\n",
  );
}

test("the config reference matches the schemas", async () => {
  const sections = await Promise.all(
    Object.entries(SECTIONS).map(async ([name, { isSingleton, isUpstreamOnly, component, load }]) =>
      formatSection(
        `\`runbooks:${name}${isSingleton ? "" : ".NAME"}\`${isUpstreamOnly ? "" : ` (\`${component}\`)`}`,
        (await load()).definition.schema,
      ),
    ),
  );
  const page = [
    "# Config reference",
    "",
    "Generated from the schemas by `npm test -- --project unit test/docs --update`. Every section is optional, and `NAME` is a name of your",
    "choice for an entry. An unknown key is an error. Durations carry a unit, and accept Go's syntax: `500ms`, `90s`, `1.5h`,",
    "`1h30m`. Paths are relative to the Pulumi project.",
    "",
    formatSection("`runbooks:cluster` (`Cluster`)", stackClusterSchema),
    formatSection("Any other section or entry", entryOptionsSchema),
    formatSection("Instead of any value", referenceSchema),
    ...sections,
  ];
  await expect(page.join("\n")).toMatchFileSnapshot("../../docs/config.md");
});
