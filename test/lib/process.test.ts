import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runProgram } from "../../lib/process.ts";
import { createTemporaryDirectory } from "../support/project.ts";

test("a program that exits without reading its input returns its result", async () => {
  const result = await runProgram("sh", ["-c", "echo $LC_ALL; echo cause >&2; exit 3"], { input: "x".repeat(2 ** 20) });
  expect(result).toEqual({ isOk: false, stdout: "C", stderr: "cause" });
});

test("a missing program is an error", async () => {
  await expect(runProgram(join(createTemporaryDirectory(), "missing"), [])).rejects.toThrow("[process/failed]");
});

test("an abort does not wait for a descendant that keeps the pipes open", async () => {
  const marker = join(createTemporaryDirectory(), "started");
  const controller = new AbortController();
  // The descendant exits when the temporary directory is removed.
  const script = '(touch "$1"; while [ -e "$1" ]; do sleep 0.1; done) & wait';
  const result = runProgram("sh", ["-c", script, "sh", marker], { signal: controller.signal });
  await expect.poll(() => existsSync(marker)).toBe(true);
  controller.abort();
  await expect(result).rejects.toThrow("[run/interrupted]");
});
