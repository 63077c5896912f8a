import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runOperation } from "../../../automation/engine/operation.ts";
import { SpareHosts } from "../../../automation/engine/spare-hosts.ts";
import { isRunning } from "../../../lib/process-identity.ts";
import { writeStack } from "../../../sandbox/project.ts";
import { createProject, expectSuccess } from "../../support/project.ts";

test("a spare host runs with the request and the config of a later stack, and an unused one is ended", async () => {
  const project = createProject({});
  const cwd = project.directory;
  const [logPath, preloadPath] = [join(cwd, "log"), join(cwd, "preload.cjs")];
  const logLine = `process.pid + " " + require("node:path").basename(process.argv[2]) + "\\n"`;
  writeFileSync(preloadPath, `require("node:fs").appendFileSync(${JSON.stringify(logPath)}, ${logLine});`);
  const listHosts = () => readFileSync(logPath, "utf8").trim().split("\n");
  const env = { ...project.env, NODE_OPTIONS: `--require ${preloadPath}` };
  await expectSuccess(project.pulumi("stack", "init"));
  await expectSuccess(project.pulumi("stack", "init", "--stack=later"));
  {
    using spareHosts = new SpareHosts();
    const runUpdate = (stack) => runOperation({ verb: "up", spareHosts }, { stack, cwd, env }, () => {});
    expect(await runUpdate("test")).toMatchObject({ result: "succeeded", diagnostics: [] });
    spareHosts.fill(2);
    await expect.poll(listHosts).toHaveLength(3);
    writeStack(cwd, "later", { patchs: {} });
    expect(await runUpdate("later")).toMatchObject({ stack: "later", diagnostics: [{ code: "config/unknown-key" }] });
  }
  expect(listHosts().map((line) => line.split(" ")[1])).toEqual(["Pulumi.test.yaml", "--spare", "--spare"]);
  await expect.poll(() => listHosts().filter((line) => isRunning(parseInt(line)))).toEqual([]);
});
