// The CLI does not change a stack file's values, and the program rejects scalars that Pulumi would change.
import { existsSync, readdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CONFIG_MAP } from "../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { CLI_PATH, createProject, expectSuccess, startProcess } from "../support/project.ts";
import { buildRef, buildStackConfig, recordWrites, useSandbox } from "../support/sandbox.ts";

const sandbox = useSandbox();
const getData = async (name) => (await sandbox().client.get(buildRef(CONFIG_MAP, `default/${name}`))).data;
const getSnapshot = (path) => [readFileSync(path, "utf8"), statSync(path).mtimeMs];

/** Pulumi would reformat this file, and change `False` and `0.50`. */
async function createPatchProject(name, fields, env) {
  await createObjects(sandbox().client, buildManifest(CONFIG_MAP, `default/${name}`));
  const project = createProject({}, undefined, { env });
  const lines = [
    "config:",
    `    runbooks:cluster: ${JSON.stringify(buildStackConfig(sandbox()).cluster)}`,
    "",
    "    other:ratio: 0.50",
    "    runbooks:patches:",
    "        target:",
    ...["kind: ConfigMap", "namespace: default", `name: ${name}`, "retain: False", "set:"].map(
      (line) => `          ${line}`,
    ),
    ...fields.map((line) => `            ${line}`),
  ];
  writeFileSync(project.stackFile, lines.join("\r\n"));
  return project;
}

test("preview creates the stack without writing its file, up only appends the salt, and secrets work afterwards", async () => {
  const environment = { PULUMI_BACKEND_URL: "file://./state", PULUMI_CONFIG_PASSPHRASE_FILE: "passphrase" };
  const project = await createPatchProject("unchanged", ['data.day: "2027-03-01"'], environment);
  delete project.env.PULUMI_CONFIG_PASSPHRASE;
  writeFileSync(join(project.directory, "passphrase"), "correct horse");
  const original = getSnapshot(project.stackFile);
  await expectSuccess(project.runbook("preview"));
  expect(getSnapshot(project.stackFile)).toEqual(original);

  await expectSuccess(project.runbook("up", "--yes"));
  expect(readFileSync(project.stackFile, "utf8").split(/\r\nencryptionsalt: \S+\r\n$/)).toEqual([original[0], ""]);

  // No --stack: the preview has selected the stack that it created.
  const options = { cwd: project.directory, env: project.env };
  const path = 'runbooks:patches.target.set["data.password"]';
  await expectSuccess(
    startProcess("pulumi", ["config", "set", "--secret", "--path", path, "hunter2"], options).finished,
  );
  const withSecret = getSnapshot(project.stackFile);
  await expectSuccess(startProcess(process.execPath, [CLI_PATH, "up", "--yes"], options).finished);
  expect(await getData("unchanged")).toEqual({ day: "2027-03-01", password: "hunter2" });
  expect(getSnapshot(project.stackFile)).toEqual(withSecret);
});

test("an unquoted date is rejected, also by bare pulumi after it has rewritten the file", async () => {
  const project = await createPatchProject("dated", ["data.day: 2027-03-01", "data.id: 007"]);
  const otherFile = join(project.directory, "other.yaml");
  renameSync(project.stackFile, otherFile);
  const original = getSnapshot(otherFile);
  const first = await recordWrites(sandbox(), () => project.runbook("preview", "--config-file=other.yaml"));
  expect(first.output).toMatch(/ambiguous-scalar. \S+data.day .*unquoted date[^]*ambiguous-scalar. \S+data.id /);
  expect([first.code, getSnapshot(otherFile), existsSync(project.stackFile)]).toEqual([1, original, false]);

  renameSync(otherFile, project.stackFile);
  const second = await recordWrites(sandbox(), () => project.pulumi("up", "--yes", "--skip-preview"));
  expect(readFileSync(project.stackFile, "utf8")).toContain("data.day: 2027-03-01 00:00:00 +0000 UTC");
  expect(second.output).toMatch(/ambiguous-scalar. \S+data.day .*reformatted/);
  expect([second.code === 0, first.writes, second.writes]).toEqual([false, [], []]);
});

test("bare pulumi does not remove every entry when the stack file has lost its config", async () => {
  const project = await createPatchProject("lost", ["data.a: b"]);
  await expectSuccess(project.runbook("up", "--yes"));
  const [salt] = /^encryptionsalt: \S+/m.exec(readFileSync(project.stackFile, "utf8"));
  writeFileSync(project.stackFile, salt);
  const { code, output, writes } = await recordWrites(sandbox(), () => project.pulumi("up", "--yes", "--skip-preview"));
  expect(output).toContain("[config/lost]");
  expect([code === 0, writes, await getData("lost")]).toEqual([false, [], { a: "b" }]);
});

test("a preview of several stacks writes none of their files", async () => {
  const { directory, env, stackFile } = await createPatchProject("several", ["data.a: b"]);
  const paths = [stackFile, join(directory, "Pulumi.second.yaml")];
  writeFileSync(paths[1], `secretsprovider: passphrase\n${readFileSync(stackFile, "utf8")}`);
  const originals = paths.map(getSnapshot);
  await expectSuccess(
    startProcess(process.execPath, [CLI_PATH, "preview", "--stack=*"], { cwd: directory, env }).finished,
  );
  expect(paths.map(getSnapshot)).toEqual(originals);
});

test("up finishes and unlocks the stack when the reader of its output has exited", async () => {
  const project = await createPatchProject("piped", ["data.a: b"]);
  const run = project.startRunbook("up", "--yes");
  run.child.stdout.once("data", () => [run.child.stdout, run.child.stderr].forEach((stream) => stream.destroy()));
  await expectSuccess(run.finished);
  expect(await getData("piped")).toEqual({ a: "b" });
  const locks = readdirSync(join(project.directory, "state/.pulumi/locks"), { recursive: true });
  expect(locks.filter((name) => name.endsWith(".json"))).toEqual([]);
});

test.for([
  ["a closed standard output", "--help", "", "stdout", 0, ""],
  ["a closed standard error", "import kubeinit missing.ini", "", "stderr", 1, ""],
  [
    "a full disk",
    "sandbox bin",
    ">/dev/full",
    undefined,
    1,
    expect.stringMatching(/^Could not write[^\n]*ENOSPC.*\n$/),
  ],
])("%s causes no stack trace", async ([, command, redirection, closedStream, code, stderr]) => {
  const run = startProcess("sh", ["-c", `exec "$0" "$1" ${command} ${redirection}`, process.execPath, CLI_PATH]);
  run.child[closedStream]?.destroy();
  expect(await run.finished).toMatchObject({ code, stderr });
});
