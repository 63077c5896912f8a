// Entries that are replaced, misspelled or missing from state, and clusters that no longer exist, through the real engine.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CONFIG_MAP } from "../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { writeStack } from "../../sandbox/project.ts";
import { IS_EXHAUSTIVE } from "../faults/fault-case.ts";
import { CLI_PATH, createProject, expectSuccess, listJsonErrors, runCli, startProcess } from "../support/project.ts";
import { startProxy } from "../support/proxy.ts";
import { buildRef, buildStackConfig, useSandbox } from "../support/sandbox.ts";
import { isOnPath } from "../support/stacks.ts";
import { runDestroy, runUp } from "../support/steps.ts";

const sandbox = useSandbox();
const createConfigMaps = (...names) =>
  createObjects(sandbox().client, ...names.map((name) => buildManifest(CONFIG_MAP, `default/${name}`)));
const readData = async (name) => (await sandbox().client.get(buildRef(CONFIG_MAP, `default/${name}`))).data;
const buildPatchSection = (name, key = "a") => ({
  patches: { main: { kind: "ConfigMap", namespace: "default", name, set: { [`data.${key}`]: "1" } } },
});

async function createPatchedProject(name, kubeconfig) {
  await createConfigMaps(name);
  const project = createProject(buildStackConfig(sandbox(), buildPatchSection(name), kubeconfig));
  await expectSuccess(project.runbook("up", "--yes"));
  return project;
}

test("two stacks with the same entry name do not undo each other", async () => {
  await createConfigMaps("shared");
  const runAsStack = (run, key) =>
    expectSuccess(
      run(buildStackConfig(sandbox(), buildPatchSection("shared", key)), { env: { STACK: `runbooks/${key}` } }),
    );
  await runAsStack(runUp, "a");
  await runAsStack(runUp, "b");
  expect(await readData("shared")).toEqual({ a: "1", b: "1" });
  await runAsStack(runDestroy, "a");
  expect(await readData("shared")).toEqual({ b: "1" });
});

test("a renamed stack keeps its fields, and a new stack with its former name cannot change them", async () => {
  const project = await createPatchedProject("kept");
  await expectSuccess(project.pulumi("stack", "rename", "new"));
  const runInRenamedStack = (...args) =>
    startProcess(process.execPath, [CLI_PATH, ...args, "--yes", "--stack=new"], {
      cwd: project.directory,
      env: project.env,
    }).finished;
  const buildSections = (value) =>
    buildStackConfig(sandbox(), {
      patches: { main: { ...buildPatchSection("kept").patches.main, set: { "data.a": value } } },
    });

  project.configure(buildSections("3"));
  expect(await project.runbook("up", "--yes")).toMatchObject({
    code: 1,
    output: expect.stringContaining("[ownership/conflict]"),
  });
  writeStack(project.directory, "new", buildSections("2"));
  await expectSuccess(runInRenamedStack("up"));
  expect(await readData("kept")).toEqual({ a: "2" });
});

test("a failed move that is reverted in the config leaves the first target patched", async () => {
  const project = await createPatchedProject("first");
  await createConfigMaps("second");
  const never = {
    objects: [{ kind: "ConfigMap", name: "default/never", for: "create" }],
    after: ["patches"],
    timeout: "1s",
  };
  project.configure(buildStackConfig(sandbox(), { ...buildPatchSection("second"), gates: { never } }));
  expect(listJsonErrors(await project.runbook("up", "--yes", "--json"))).toEqual([
    { code: "run/timeout", object: "gates.never" },
  ]);
  project.configure(buildStackConfig(sandbox(), buildPatchSection("first")));
  await expectSuccess(project.runbook("up", "--yes"));
  expect([await readData("first"), await readData("second")]).toEqual([{ a: "1" }, undefined]);
});

test("a stack loads completely after a kill has left empty files in its backend", async () => {
  const project = await createPatchedProject("torn");
  const outputs = await project.runbook("outputs");
  const truncateFile = (path = "stacks/runbooks/test.json.attrs") =>
    writeFileSync(join(project.directory, "state/.pulumi", path), "");
  truncateFile();
  expect((await project.pulumi("stack", "export")).stderr).toContain("failed to load checkpoint");
  await expectSuccess(project.runbook("preview", "--detailed-exit-code"));

  truncateFile("locks/organization/runbooks/test/lock.json.1.tmp");
  await expectSuccess(project.runbook("up", "--yes"));

  truncateFile();
  const cluster = { ...buildStackConfig(sandbox()).cluster, id: { fromStack: "test", output: "cluster.id" } };
  writeStack(project.directory, "reader", { cluster });
  const options = { cwd: project.directory, env: project.env };
  const readerResult = await expectSuccess(
    startProcess(process.execPath, [CLI_PATH, "up", "--yes", "--stack=reader"], options).finished,
  );
  expect(readerResult.output).not.toContain("EOF");

  truncateFile();
  project.env.PULUMI_BACKEND_URL = "file://./state?no_tmp_dir=true";
  expect(await project.runbook("outputs")).toMatchObject({
    code: 0,
    stdout: outputs.stdout,
    stderr: expect.stringMatching(/^Deleted \S+\/test\.json\.attrs: /),
  });
});

test("a destroy fails if retain is set in the stack file but not in state, also under bare Pulumi", async () => {
  const project = await createPatchedProject("retained");
  const retained = { ...buildPatchSection("retained").patches.main, retain: true };
  project.configure(buildStackConfig(sandbox(), { patches: { main: retained } }));

  const previewed = await project.runbook("destroy", "--yes", "--json");
  expect([previewed.code, listJsonErrors(previewed)]).toEqual([
    1,
    [{ code: "entry/not-stored", object: "patches.main" }],
  ]);
  const bare = await project.pulumi("destroy", "--yes", "--skip-preview");
  expect(bare.code).not.toBe(0);
  expect(bare.output).toContain("[entry/not-stored] patches.main has retain: true");
  expect(await readData("retained")).toEqual({ a: "1" });

  project.configure(buildStackConfig(sandbox(), buildPatchSection("retained")));
  await expectSuccess(project.pulumi("destroy", "--yes", "--skip-preview"));
  expect(await readData("retained")).toBeUndefined();
});

test.for([["--stack="], ["--plan="], ["--config-file="]])("up with an empty %s fails", async ([flag]) =>
  expect(await runCli(["up", "--yes", flag])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(flag.slice(0, -1)),
  }),
);

test.runIf(IS_EXHAUSTIVE)("a section with a misspelled prefix does not count as dropped", async () => {
  const project = await createPatchedProject("typo");
  writeFileSync(
    project.stackFile,
    readFileSync(project.stackFile, "utf8").replace("runbooks:patches", "runbook:patches"),
  );
  const { output } = await project.pulumi("up", "--yes", "--skip-preview");
  expect([output, await readData("typo")]).toEqual([
    expect.stringContaining("Did you mean runbooks:patches?"),
    { a: "1" },
  ]);
});

test.runIf(IS_EXHAUSTIVE)("the preview of a destroy fails for an entry that is missing from state", async () => {
  await createConfigMaps("stateless");
  const project = await createPatchedProject("stored");
  const { stackId } = (await project.exportState()).deployment.resources.find(
    ({ outputs }) => outputs?.stackId,
  ).outputs;
  // As after a run that was killed between the write and the checkpoint.
  const sections = buildStackConfig(sandbox(), { patches: { unstored: buildPatchSection("stateless").patches.main } });
  await expectSuccess(runUp(sections, { env: { STACK_ID: stackId } }));
  project.configure(sections);
  const result = await project.runbook("destroy", "--yes", "--json");
  expect([result.code, listJsonErrors(result)]).toEqual([
    1,
    [{ code: "state/entry-missing", object: "patches.unstored" }],
  ]);
  await expectSuccess(project.runbook("up", "--yes"));
  await expectSuccess(project.runbook("destroy", "--yes"));
  expect(await readData("stateless")).toBeUndefined();
});

test.runIf(IS_EXHAUSTIVE)("an entry that is dropped during the confirmation prompt is not undone", async ({ skip }) => {
  skip(!isOnPath("script"), "script is not on PATH");
  const project = await createPatchedProject("asked");
  await createConfigMaps("other");
  const second = { second: buildPatchSection("other").patches.main };
  project.configure(buildStackConfig(sandbox(), { patches: { ...buildPatchSection("asked").patches, ...second } }));
  const run = startProcess("script", ["-qec", `node ${CLI_PATH} up --stack test`, "/dev/null"], {
    cwd: project.directory,
    env: project.env,
  });
  await expect.poll(() => run.output).toContain("Proceed on test?");
  project.configure(buildStackConfig(sandbox(), { patches: second }));
  run.child.stdin.write("y\n");
  expect(await run.finished).toMatchObject({ code: 1, output: expect.stringContaining("[plan/not-approved]") });
  expect(await readData("asked")).toEqual({ a: "1" });
});

test.runIf(IS_EXHAUSTIVE)("a stack whose cluster no longer exists can be emptied as documented", async () => {
  const proxy = await startProxy(sandbox().controlPlane);
  const project = await createPatchedProject("gone", proxy.kubeconfig);
  proxy.interceptor = (exchange) => exchange.dropConnection();
  expect(await project.runbook("destroy", "--yes", "--skip-preview")).toMatchObject({
    code: 1,
    output: expect.stringContaining("docs/cli.md"),
  });
  const urn = "urn:pulumi:test::runbooks::runbooks:index:Cluster::cluster";
  await expectSuccess(project.pulumi("state", "delete", "--yes", "--target-dependents", urn));
  await expectSuccess(project.runbook("destroy", "--yes", "--skip-preview"));
  expect((await project.exportState()).deployment.resources ?? []).toEqual([]);
});

test.runIf(IS_EXHAUSTIVE)("a destroy with --run-program runs the undo", async ({ skip }) => {
  const project = await createPatchedProject("run");
  skip(!(await project.pulumi("destroy", "--help")).output.includes("--run-program"), "this Pulumi is too old");
  await expectSuccess(project.pulumi("destroy", "--yes", "--run-program"));
  expect(await readData("run")).toBeUndefined();
});
