// A user's step through the real engine, without a cluster.
import { cpSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CLI_PATH,
  createProject,
  createTemporaryDirectory,
  expectSuccess,
  listJsonErrors,
  REPOSITORY_ROOT,
  startProcess,
} from "../../support/project.ts";
import { writeStack } from "../../../sandbox/project.ts";
import { runScript } from "../../automation/library/script.ts";
import { buildProgram, RECORDS_STEP, startRecordApi, writeFiles } from "./fixtures.ts";

function createStepProject(config, program = buildProgram("./steps/records.ts")) {
  const project = createProject(config, program);
  writeFiles(project.directory, { "steps/records.ts": RECORDS_STEP });
  return project;
}

async function listStoredModules(project) {
  const { resources } = (await project.exportState()).deployment;
  return [...new Set(resources.flatMap(({ outputs }) => Object.values(outputs?.modules ?? {})))];
}

test("a section has after, defaults and outputs, and survives edits and moves of its module and its project", async () => {
  const api = await startRecordApi();
  const project = createStepProject({
    defaults: { records: { first: { value: "1" } } },
    records: { second: { url: `${api.url}/b`, value: 2, after: "records.first" }, first: { url: `${api.url}/a` } },
  });
  const { stdout } = await expectSuccess(project.runbook("up", "--yes", "--json"));
  expect(api.writes).toEqual(["a=1", "b=2"]);
  expect(JSON.parse(stdout).outputs.records).toEqual({ first: { value: "1" }, second: { value: "2" } });
  const { resources } = (await project.exportState()).deployment;
  const properties = JSON.stringify(resources.map(({ inputs, outputs }) => [inputs, outputs]));
  expect(properties).toContain('"modules":{"records":"./steps/records.ts"}');
  expect(properties).not.toMatch(new RegExp(`assertValid|${RegExp.escape(project.directory)}`));

  const copy = createTemporaryDirectory();
  cpSync(project.directory, copy, { recursive: true, verbatimSymlinks: true });
  writeFiles(copy, { "steps/records.ts": RECORDS_STEP.replaceAll("assertValid", "checkValue") });
  const previewArgs = ["preview", "--expect-no-changes", "--refresh", "--stack", "test"];
  await expectSuccess(startProcess("pulumi", previewArgs, { cwd: copy, env: project.env }).finished);

  // The destroy runs no program, and no `up` has stored the new path.
  renameSync(join(project.directory, "steps"), join(project.directory, "lib"));
  await expectSuccess(project.pulumi("destroy", "--yes", "--skip-preview"));
  expect(api.writes.slice(2)).toEqual(["b=", "a="]);
});

test("a missing module fails the run before any write, unless its entry is retained", async () => {
  const api = await startRecordApi();
  const entries = {
    kept: { url: `${api.url}/a`, value: "1", retain: true },
    undone: { url: `${api.url}/b`, value: "2" },
  };
  const project = createStepProject({ records: entries });
  await expectSuccess(project.runbook("up", "--yes"));
  api.writes.length = 0;

  const otherStep = RECORDS_STEP.replace('name: "records"', 'name: "others"');
  writeFiles(project.directory, { "index.ts": buildProgram("./others.ts"), "others.ts": otherStep });
  rmSync(join(project.directory, "steps/records.ts"));
  project.configure({ others: { added: { url: `${api.url}/c`, value: "3" } } });
  const failure = await project.runbook("up", "--yes", "--json");
  expect(listJsonErrors(failure)).toEqual([{ code: "step/module-missing", object: "./steps/records.ts" }]);
  const preview = await project.runbook("destroy", "--yes", "--json");
  expect(listJsonErrors(preview)).toEqual([{ code: "step/module-missing", object: "./steps/records.ts" }]);
  const destroy = await project.pulumi("destroy", "--yes", "--skip-preview");
  expect(destroy.output).toContain("from the module ./steps/records.ts, which does not exist");
  expect(api.writes).toEqual([]);

  writeFiles(project.directory, { "steps/records.ts": RECORDS_STEP });
  await expectSuccess(project.runbook("up", "--yes"));
  expect(api.values).toEqual({ a: "1", c: "3" });

  project.configure({ others: { added: { url: `${api.url}/c`, value: "3", retain: true } } });
  await expectSuccess(project.runbook("up", "--yes"));
  writeFiles(project.directory, { "index.ts": buildProgram("./steps/records.ts") });
  rmSync(join(project.directory, "others.ts"));
  project.configure({ records: {} });
  await expectSuccess(project.runbook("up", "--yes"));
  expect(await listStoredModules(project)).toEqual([]);
  expect(api.values).toEqual({ a: "1", c: "3" });
});

test("a rollout passes a custom step's outputs to the next stack, and up stores a moved module", async () => {
  const api = await startRecordApi();
  const project = createStepProject({ records: { main: { url: `${api.url}/a`, value: "1" } } });
  const value = { fromStack: "test", output: "records.main.value" };
  writeStack(project.directory, "dependent", { records: { main: { url: `${api.url}/b`, value } } });
  const { directory: cwd, env } = project;
  const rolloutArgs = [CLI_PATH, "rollout", "up", "dependent", "test", "--yes"];
  await expectSuccess(startProcess(process.execPath, rolloutArgs, { cwd, env }).finished);
  expect(api.writes).toEqual(["a=1", "b=1"]);

  renameSync(join(cwd, "steps/records.ts"), join(cwd, "moved.ts"));
  writeFiles(cwd, { "index.ts": buildProgram("./moved.ts") });
  await expectSuccess(project.runbook("up", "--yes"));
  expect(await listStoredModules(project)).toEqual(["./moved.ts"]);
  expect(api.writes).toHaveLength(2);
});

test("a linked package with its own copy of pulumi-runbooks is stored by name, and a renamed entry is not undone", async () => {
  const api = await startRecordApi();
  const record = { url: `${api.url}/a`, value: "1" };
  const project = createProject({ records: { before: record } }, buildProgram("@example/steps"));
  const packageDirectory = createTemporaryDirectory();
  writeFiles(packageDirectory, {
    "package.json": { name: "@example/steps", type: "module", exports: { import: "./index.js" } },
    "index.js": 'export { records } from "./lib/records.js";',
    "lib/records.js": RECORDS_STEP,
  });
  for (const path of ["dist", "package.json"])
    cpSync(join(REPOSITORY_ROOT, path), join(packageDirectory, "node_modules/pulumi-runbooks", path), {
      recursive: true,
    });
  symlinkSync(join(REPOSITORY_ROOT, "node_modules/zod"), join(packageDirectory, "node_modules/zod"));
  mkdirSync(join(project.directory, "node_modules/@example"));
  symlinkSync(packageDirectory, join(project.directory, "node_modules/@example/steps"));

  await expectSuccess(project.runbook("up", "--yes"));
  expect(await listStoredModules(project)).toEqual(["@example/steps"]);
  project.configure({ records: { after: record } });
  await expectSuccess(project.runbook("up", "--yes"));
  expect(api.writes).toEqual(["a=1"]);

  project.configure({ records: { after: { ...record, valeu: "2" } } });
  expect(listJsonErrors(await project.runbook("preview", "--json"))).toEqual([
    { code: "config/unknown-key", object: "records.after.valeu" },
  ]);
  project.configure({ records: { after: record } });
  await expectSuccess(project.runbook("destroy", "--yes"));
  expect(api.values).toEqual({});
});

test("a component's secret input reaches neither state nor the message of an exception", async () => {
  const api = await startRecordApi();
  const project = createStepProject(
    {},
    `import { secret } from "@pulumi/pulumi";
    import { defineComponent } from "pulumi-runbooks";
    import { records } from "./steps/records.ts";
    const Record = defineComponent(records);
    const first = new Record("first", { url: secret("${api.url}/hunter" + 1), value: "1" });
    new Record("second", { url: "${api.url}/b", value: "invalid", token: secret("hunter" + 2) }, { dependsOn: first });`,
  );
  await expectSuccess(project.pulumi("stack", "init"));
  const { output, code } = await project.pulumi("up", "--yes", "--skip-preview");
  expect(code).not.toBe(0);
  expect(output).toMatch(/RangeError: the API rejected the token \[secret]\s+at assertValid .*steps\/records\.ts:4:/);
  expect(output + project.readBackendText()).not.toMatch(/hunter[12]/);
  expect(api.values).toEqual({ hunter1: "1" });

  // The provider compares the encrypted subject with the declared one, and must not replace the entry.
  writeFiles(project.directory, { "steps/records.ts": RECORDS_STEP.replace('=== "invalid"', '=== "other"') });
  await expectSuccess(project.pulumi("up", "--yes", "--skip-preview"));
  expect(api.writes).toEqual(["hunter1=1", "b=invalid"]);
});

test("the provider imports a step of a CommonJS project that Pulumi's ts-node runs", async () => {
  const api = await startRecordApi();
  // The sandbox's language host does not enable ts-node for `runtime: nodejs`.
  const env = { PULUMI_NODEJS_TYPESCRIPT: "true", PULUMI_NODEJS_TRANSPILE_ONLY: "true" };
  const project = createProject({ records: { main: { url: `${api.url}/a`, value: "1" } } }, undefined, { env });
  writeFiles(project.directory, {
    "Pulumi.yaml": "name: runbooks\nruntime: nodejs\n",
    "package.json": { name: "site", type: "commonjs" },
    "index.ts": buildProgram("./steps/records").replace("export default", "export ="),
    "steps/methods.ts": 'export enum Method { Put = "PUT" }',
    "steps/records.ts": `import { Method } from "./methods";\n${RECORDS_STEP.replace('"PUT"', "Method.Put")}`,
  });
  await expectSuccess(project.runbook("up", "--yes"));
  await expectSuccess(project.pulumi("destroy", "--yes", "--skip-preview"));
  expect(api.writes).toEqual(["a=1", "a="]);
});

test("an inline program finds its step from the workspace's directory", async () => {
  const api = await startRecordApi();
  const project = createStepProject({});
  const outputs = await runScript(
    async ({ createStack, updateStack, destroyStack, defineComponent, directory, url }) => {
      const { records } = await process.getBuiltinModule("node:module").createRequire(`${directory}/`)(
        "./steps/records.ts",
      );
      const program = async () => ({ record: new (defineComponent(records))("main", { url, value: "1" }).outputs });
      const projectSettings = { name: "inline", runtime: "nodejs", main: directory };
      const stack = await createStack("test", program, {}, { projectSettings });
      const { outputs } = await updateStack(stack);
      await destroyStack(stack);
      return outputs;
    },
    { project, parameters: { url: `${api.url}/a` } },
  );
  expect(outputs).toEqual({ record: { value: "1" } });
  expect(api.writes).toEqual(["a=1", "a="]);
});

test("a step in the program's entry file is rejected before any write", async () => {
  const api = await startRecordApi();
  const program = `import { declareStack } from "pulumi-runbooks";
    ${RECORDS_STEP.replace("export const", "const")}
    export default () => declareStack({ sections: [records] });`;
  const project = createProject({ records: { main: { url: `${api.url}/a`, value: "1" } } }, program);
  const result = await project.runbook("up", "--yes", "--json");
  expect(listJsonErrors(result)).toEqual([{ code: "step/not-importable", object: "records" }]);
  expect(result.output).toContain("./index.ts, which runs the Pulumi program");
  expect(api.writes).toEqual([]);
});

test.for([[[]], [["steps/records.ts"]]])(
  "runbook schema %j adds the step to sections and procedures",
  async ([modules]) => {
    const { directory, env } = createStepProject({});
    await expectSuccess(
      startProcess(process.execPath, [CLI_PATH, "schema", ...modules], { cwd: directory, env }).finished,
    );
    const { Ajv } = await import("ajv");
    const text = readFileSync(join(directory, "stack.schema.json"), "utf8");
    const validate = new Ajv({ strict: false }).compile(JSON.parse(text));
    const buildConfigs = (record) => [
      { "runbooks:records": { main: record } },
      { "runbooks:procedures": { main: { token: "a", steps: [{ records: record }] } } },
    ];
    expect(buildConfigs({ url: "a", timeout: "1m" }).map((config) => validate({ config }))).toEqual([true, true]);
    expect(buildConfigs({ ulr: "a" }).map((config) => validate({ config }))).toEqual([false, false]);
    expect(text).toContain("The record's URL.");
  },
);
