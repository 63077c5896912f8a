// The processes that a rollout starts, on the real engine and a real API server.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { isRunning } from "../../../lib/process-identity.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { createTemporaryDirectory, expectSuccess } from "../../support/project.ts";
import { buildRef, buildStackConfig, useSandbox } from "../../support/sandbox.ts";
import { createStacks } from "../../support/stacks.ts";

const sandbox = useSandbox();

/** Each Node process logs its own start, and the start of `pulumi stack export`, as `PID ARGUMENTS`. */
const buildPreload = (path) => `
const log = (args) => require("node:fs").appendFileSync(${JSON.stringify(path)}, process.pid + " " + args.join(" ") + "\\n");
log(process.argv.slice(1));
const { prototype } = require("node:child_process").ChildProcess;
const { spawn } = prototype;
prototype.spawn = function (options) {
  if (options.args.includes("export")) log(options.args);
  return spawn.call(this, options);
};`;

test("each stack after the canary gets a spare host, and a stopped rollout leaves none running", async () => {
  await createObjects(
    sandbox().client,
    ...["a", "b", "d"].map((name) => buildManifest(CONFIG_MAP, `default/${name}`, { data: {} })),
  );
  const buildStack = (name) =>
    buildStackConfig(sandbox(), {
      patches: { owner: { kind: "ConfigMap", namespace: "default", name, set: { "data.owner": name } } },
    });
  const directory = createTemporaryDirectory();
  const [logPath, preloadPath] = [join(directory, "log"), join(directory, "preload.cjs")];
  writeFileSync(preloadPath, buildPreload(logPath));
  const names = ["a", "b", "c", "d"];
  const project = createStacks({}, Object.fromEntries(names.map((name) => [name, buildStack(name)])), {
    NODE_OPTIONS: `--require ${preloadPath}`,
  });
  for (const name of names) await expectSuccess(project.pulumi("stack", "init", name));

  // The preflight of c fails, because its ConfigMap does not exist.
  const { stdout, output } = await project.runbook("rollout", "up", "--yes", "--json", "-wa", "-wb", "-wc", "d");
  const statuses = JSON.parse(stdout).stacks.map(({ status }) => status);
  expect(statuses, output).toEqual(["changed", "changed", "failed", "skipped"]);
  const configMaps = ["a", "b", "d"].map((name) => sandbox().client.get(buildRef(CONFIG_MAP, `default/${name}`)));
  expect((await Promise.all(configMaps)).map(({ data }) => data?.owner)).toEqual(["a", "b", undefined]);

  const lines = readFileSync(logPath, "utf8").trim().split("\n");
  const startedHosts = lines.filter((line) => line.includes("host.cjs") && !line.endsWith("--spare"));
  expect(startedHosts).toEqual([expect.stringContaining("Pulumi.a.yaml")]);
  expect(lines.filter((line) => !/(main|host)\.cjs/.test(line))).toEqual([]);
  expect(lines.map((line) => parseInt(line)).filter(isRunning)).toEqual([]);
});
