// The launchers of the pinned engine, and the warning about an engine that is too old for Node 26.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { getToolPath } from "../../sandbox/tools.ts";
import { createProject, createTemporaryDirectory, REPOSITORY_ROOT, startProcess } from "../support/project.ts";

function writeScript(directory, name, body) {
  mkdirSync(directory, { recursive: true });
  writeFileSync(join(directory, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
}

test("the launchers work from a cache inside an ES module package, and the engine does not retry its probe", async () => {
  const project = createProject({}, "export const answer = 42;");
  // The stub installs only the engine, without the network. $6 is the value of --prefix.
  const installerDirectory = createTemporaryDirectory();
  writeScript(installerDirectory, "micromamba", `mkdir -p "$6/bin"; ln -s '${getToolPath("pulumi")}' "$6/bin"`);
  const env = { PATH: `${installerDirectory}:${process.env.PATH}`, XDG_CACHE_HOME: join(project.directory, ".cache") };
  const { stdout } = await startProcess("sh", [join(REPOSITORY_ROOT, "sandbox/tools.sh")], { env }).finished;
  expect(stdout).toContain(env.XDG_CACHE_HOME);

  // grpc-go logs each attempt to connect: a few without the stall, over a thousand with it.
  Object.assign(project.env, { PATH: `${stdout.trim()}:${process.env.PATH}`, GRPC_GO_LOG_SEVERITY_LEVEL: "info" });
  await project.pulumi("stack", "init");
  const { code, output } = await project.pulumi("preview");
  expect([code, output]).toEqual([0, expect.stringMatching(/answer: 42/)]);
  expect(output.match(/picks a new address/g).length).toBeLessThan(50);
});

test.for([
  ["v3.99.0", true],
  ["v3.142.0", true],
  ["v3.143.0", false],
  ["v4.0.0-alpha.1", false],
  ["", false],
])("for the Pulumi version '%s', whether runbook warns is %s", async ([version, isWarningExpected]) => {
  const directory = createTemporaryDirectory();
  writeScript(directory, "pulumi", `[ "$1" != version ] || echo ${version}`);
  const { stdout, stderr } = await createProject({}, "", { env: { PATH: directory } }).runbook("preview", "--json");
  expect(/\[engine\/outdated] Pulumi 3\.\d+\.0 .*3\.143\.0/.test(stderr), stderr).toBe(isWarningExpected);
  expect(JSON.parse(stdout).result).toBe("succeeded");
});

test("a program runs on the pinned engine and the pinned Node, with no warning", async () => {
  const project = createProject({}, "export {};", { env: { PATH: dirname(getToolPath("pulumi")) } });
  const { code, output } = await project.runbook("preview");
  expect([code, output]).toEqual([0, expect.not.stringContaining("[engine/outdated]")]);
});
