import { once } from "node:events";
import { execa } from "execa";
import { expect, test } from "vitest";

/** Accessing `process.stdin` makes the pipe non-blocking, as loading the CLI does. */
const SCRIPT = `
  import { readTextFile } from ${JSON.stringify(new URL("../../lib/text-file.ts", import.meta.url))};
  process.stdin;
  const reading = readTextFile("-", 1, "The file", "").catch((error) => error.message);
  setTimeout(() => console.error("reading"), 50);
  console.log(await reading);`;

test.for([
  ["late input", "late", "late"],
  ["input above the limit", "x".repeat(2 ** 21), "larger than 1 MiB"],
])("standard input is read until its end or the limit: %s", async ([, input, expected]) => {
  const child = execa(process.execPath, ["--input-type=module", "--eval", SCRIPT], { reject: false });
  await once(child.stderr, "data");
  child.stdin.end(input);
  expect((await child).stdout).toContain(expected);
});
