import { spawnSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { initProject } from "../../../automation/cli/init.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

test("init quotes the directory in the printed cd command", async () => {
  const directory = join(createTemporaryDirectory(), "it's $HOME");
  const [, cd] = (await initProject(directory)).split("\n");
  expect(spawnSync("sh", ["-c", `${cd} && pwd`], { encoding: "utf8" }).stdout).toBe(`${directory}\n`);
});

test("init rejects a CommonJS project whose main file is in a subdirectory", async () => {
  const directory = createTemporaryDirectory();
  mkdirSync(join(directory, "app"));
  writeFileSync(join(directory, "app/server.js"), "");
  writeFileSync(join(directory, "package.json"), '{ "main": "app/server.js" }');
  await expect(initProject(directory)).rejects.toMatchObject({ diagnostics: [{ code: "cli/directory-in-use" }] });
});
