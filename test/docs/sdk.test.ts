import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { SECTION_KEYS, STEP_KEYS } from "../../sdk/definition-checks.ts";
import * as sdk from "../../sdk/index.ts";
import { REPOSITORY_ROOT } from "../support/project.ts";

const readFile = (path) => readFileSync(join(REPOSITORY_ROOT, path), "utf8");

/** The names in the first column of each table of docs/sdk.md whose first heading matches `heading`. */
function listDocumentedNames(heading) {
  const tables = readFile("docs/sdk.md").match(new RegExp(`^\\| (${heading}) +\\|.*\\n(\\|.*\\n)+`, "gm"));
  const cells = tables.flatMap((table) => table.match(/^\|[^|]+/gm));
  return cells.flatMap((cell) => cell.match(/(?<=[|,] `)\w+/g) ?? []).toSorted();
}

test("docs/sdk.md lists each export, type and option once, and no other", () => {
  const exportLists = readFile("sdk/index.ts").matchAll(/export (type )?\{([^}]+)\}/g);
  const typeNames = [...exportLists].flatMap(
    ([, isTypeOnly, names]) => names.match(isTypeOnly ? /\w+/g : /(?<=type )\w+/g) ?? [],
  );
  expect(listDocumentedNames("Export|Builder")).toEqual(Object.keys(sdk).toSorted());
  expect(listDocumentedNames("Type")).toEqual(typeNames.toSorted());
  expect(listDocumentedNames("Option")).toEqual(Object.keys({ ...SECTION_KEYS, ...STEP_KEYS }).toSorted());
});

test("the code in docs/writing-a-step.md is that of the examples", async () => {
  const embeddedFile = /<!-- (examples\/\S+) -->\n\n```ts\n[^]*?^```$/gm;
  const page = readFile("docs/writing-a-step.md");
  expect(page.match(embeddedFile)).toHaveLength(3);
  const expected = page.replace(embeddedFile, (_, path) => `<!-- ${path} -->\n\n\`\`\`ts\n${readFile(path)}\`\`\``);
  await expect(expected).toMatchFileSnapshot("../../docs/writing-a-step.md");
});
