import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readTextFile } from "../../lib/text-file.ts";
import { createTemporaryDirectory } from "../support/project.ts";

test.for([
  ["# café\na: b", "latin1", "read"],
  ["a: b # café", "latin1", "read"],
  ["# note\na: café", "latin1", "rejected"],
  ["a: b#é", "latin1", "rejected"],
  ["a: café \uFFFD", "utf8", "read"],
  ["a: b", "utf16le", "rejected"],
])("%j in %s is %s", async ([text, encoding, expected]) => {
  const path = join(createTemporaryDirectory(), "file");
  writeFileSync(path, text, encoding);
  const result = await readTextFile(path, 1, "The file", "").then(
    () => "read",
    ({ diagnostics }) => diagnostics[0].code === "file/invalid" && "rejected",
  );
  expect(result).toBe(expected);
});
