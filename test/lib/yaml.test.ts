import { expect, test } from "vitest";
import { parseYaml } from "../../lib/yaml.ts";

const OPTIONS = { maxDepth: 5, maxAliases: 10, maxValues: 50 };

test("merge keys work with any schema, and empty documents are kept", async () => {
  const selectFailsafeSchema = ({ FAILSAFE_SCHEMA }) => FAILSAFE_SCHEMA;
  const text = "a: &a { n: 007 }\r\nb: { <<: *a }\r\n";
  expect(await parseYaml(`${text}---\n`, "The file", OPTIONS)).toEqual([{ a: { n: 7 }, b: { n: 7 } }, null]);
  expect(await parseYaml(text, "The file", { ...OPTIONS, schema: selectFailsafeSchema })).toEqual([
    { a: { n: "007" }, b: { n: "007" } },
  ]);
});

test.for([
  ["a: b\ntoken: hunter2: [", "is not valid YAML at line 2"],
  ["token: *hunter2", "is not valid YAML at line 1"],
  ["token: !hunter2 x", "is not valid YAML at line 1"],
  ["hunter2: a\nhunter2: b", "has a key twice at line 2"],
  ["[[[[[[[hunter2]]]]]]]", "is nested more than 5 levels"],
  [`[&a hunter2${", *a".repeat(11)}]`, "too many aliases: at most 10"],
  [`[&a [${Array(9).fill("hunter2")}]${", *a".repeat(9)}]`, "more than 50 values"],
  ["&a [hunter2, *a]", "once its aliases are expanded"],
])("%j is rejected without being quoted", async ([text, cause]) => {
  const { message } = await parseYaml(text, "The file", OPTIONS).catch((error) => error);
  expect(message).toContain(cause);
  expect(message).not.toContain("hunter2");
});
