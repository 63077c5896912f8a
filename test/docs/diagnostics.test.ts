import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { REPOSITORY_ROOT } from "../support/project.ts";

/** These string literals look like codes, but are an object name and an XML path. */
const OTHER_LITERALS = ["kyverno/kyverno-admission-controller", "target/path"];

const readFile = (path) => readFileSync(join(REPOSITORY_ROOT, path), "utf8");
const listMatches = (text, pattern) => [...text.matchAll(pattern)].map(([, code]) => code);

test("docs/diagnostics.md lists each code of the source once, and no other code", () => {
  const documentedCodes = listMatches(readFile("docs/diagnostics.md"), /^\| `([a-z]+\/[a-z\d-]+)`/gm);
  // The examples in the comments of sdk/ have codes of their own.
  const source = globSync(
    "{automation,components,config,integrations,kubernetes,lib,operations,pulumi,reconciler,sandbox,sdk}/**/*.ts",
    {
      cwd: REPOSITORY_ROOT,
    },
  )
    .map((path) => readFile(path).replaceAll(/^ \* .*/gm, ""))
    .join("\n");
  const areas = new Set(documentedCodes.map((code) => code.split("/")[0]));
  const usedCodes = new Set([
    ...listMatches(source, /(?:(?:Error|Warning)\(\s*|\bcode: )"([a-z]+\/[a-z\d-]+)"/g),
    ...listMatches(source, new RegExp(`"((?:${[...areas].join("|")})/[a-z\\d-]+)"`, "g")),
  ]);
  const expectedCodes = [...usedCodes].filter((code) => !code.startsWith("note/") && !OTHER_LITERALS.includes(code));
  expect(documentedCodes.toSorted()).toEqual(expectedCodes.toSorted());
});
