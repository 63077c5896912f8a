// `pulumi` is not on PATH in these tests, so a run that reaches the engine fails with a distinct error.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { DEPLOYMENT } from "../../../kubernetes/kinds.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { createObjects } from "../../../sandbox/manifests.ts";
import { CLI_PATH, createProject, startProcess } from "../../support/project.ts";
import { buildRef, buildStackConfig, deleteObject, recordWrites, useSandbox } from "../../support/sandbox.ts";

const REACHED_ENGINE = "[engine/not-installed]";
const GATE = { objects: { kind: "Namespace", name: "default", for: "create" } };
const TYPO = { gates: { a: { ...GATE, timeuot: "1m" } } };
const sandbox = useSandbox();

const createProjectWithoutEngine = (sections, program) =>
  createProject(buildStackConfig(sandbox(), sections), program, { env: { PATH: "/nonexistent" } });

test.for([
  ["an unknown key", TYPO, /config\/unknown-key[^]*Did you mean timeout\?/],
  ["an unknown section", { gate: {} }, /config\/unknown-key[^]*Did you mean gates\?/],
  ["a duration without a unit", { gates: { a: { ...GATE, timeout: 5 } } }, "[config/invalid] gates.a.timeout"],
  ["an unknown key of cluster", { cluster: { contxt: "a" } }, "[config/unknown-key] cluster.contxt"],
  [
    "a typo and no kubeconfig",
    { ...TYPO, cluster: { kubeconfig: "nowhere" } },
    /config\/unknown-key[^]*file\/unreadable.*nowhere/,
  ],
  ["a valid file", { gates: { a: GATE } }, REACHED_ENGINE],
  ["a short form that only the section's own code reads", { managedClusters: { clusters: ["a"] } }, REACHED_ENGINE],
  ["a section whose entries are all commented out", { gates: null }, REACHED_ENGINE],
  ["a section as JSON text", { gates: JSON.stringify({ a: GATE }) }, REACHED_ENGINE],
  ["a secret", { gates: { a: { ...GATE, timeout: { secure: "v1:x" } } } }, REACHED_ENGINE],
  ["another stack's output", { gates: { a: { ...GATE, timeout: { fromStack: "b", output: "c" } } } }, REACHED_ENGINE],
  ["a number that Pulumi may parse differently", { restarts: { a: { token: 1.1 } } }, REACHED_ENGINE],
  [
    "a typo and the wrong cluster",
    () => ({ ...TYPO, cluster: { ...buildStackConfig(sandbox()).cluster, id: "x" } }),
    REACHED_ENGINE,
  ],
  [
    "a typo and a missing object",
    { ...TYPO, restarts: { a: { namespace: "a", deployments: "b", token: "c" } } },
    REACHED_ENGINE,
  ],
])("%s", async ([, sections, expected]) => {
  const project = createProjectWithoutEngine(typeof sections === "function" ? sections() : sections);
  const { code, output, writes } = await recordWrites(sandbox(), () => project.runbook("up", "--yes"));
  expect([code, writes]).toEqual([1, []]);
  expect(output).toMatch(expected);
});

test("with an abandoned override to restore, even an invalid config reaches the engine", async () => {
  const deployment = buildDeployment("default/overridden", "image");
  deployment.metadata.labels = { "pulumi-runbooks/held": "true" };
  await createObjects(sandbox().client, deployment);
  onTestFinished(() => deleteObject(sandbox(), buildRef(DEPLOYMENT, "default/overridden")));
  expect((await createProjectWithoutEngine(TYPO).runbook("up", "--yes")).output).toContain(REACHED_ENGINE);
});

test("a custom program or an ESC environment always reaches the engine", async () => {
  expect((await createProjectWithoutEngine(TYPO, "export const own = 1;").runbook("preview")).output).toContain(
    REACHED_ENGINE,
  );
  const project = createProjectWithoutEngine({});
  writeFileSync(project.stackFile, "environment: [site]\nconfig:\n  runbooks:gate: {}\n");
  expect((await project.runbook("preview")).output).toContain(REACHED_ENGINE);
});

test("a file with a BOM and CRLF is validated, and --json reports the error", async () => {
  const project = createProjectWithoutEngine({});
  writeFileSync(project.stackFile, "\uFEFF# Comment\r\nconfig:\r\n\r\n  runbooks:gate: {}\r\n");
  expect(JSON.parse((await project.runbook("preview", "--json")).stdout)).toMatchObject({
    result: "failed",
    errors: [expect.stringContaining("[config/unknown-key] runbooks:gate")],
  });
});

test("a missing stack file is an error for a named or selected stack, from any directory", async () => {
  const { directory, env, stackFile, pulumi } = createProject({});
  await pulumi("stack", "init");
  rmSync(stackFile);
  mkdirSync(join(directory, "files"));
  for (const flags of [["--stack=test"], [], ["--cwd=files"]]) {
    const { code, output } = await startProcess(process.execPath, [CLI_PATH, "up", "--yes", ...flags], {
      cwd: directory,
      env,
    }).finished;
    expect([code, output]).toEqual([1, expect.stringContaining(`[config/missing-stack-file] ${stackFile}`)]);
  }
});

test("a missing stack file is an error if the program extends declareStack", async () => {
  const program = 'import { declareStack } from "pulumi-runbooks";\nexport const stack = await declareStack();';
  const project = createProjectWithoutEngine({}, program);
  rmSync(project.stackFile);
  expect((await project.runbook("up", "--yes")).output).toContain(`[config/missing-stack-file] ${project.stackFile}`);
});

test("a blank stack file is an error if the project has no main and configures only the cluster", async () => {
  const project = createProjectWithoutEngine({});
  const settings = "name: runbooks\nruntime: nodejs\nconfig:\n  runbooks:cluster: { value: { context: a } }\n";
  writeFileSync(join(project.directory, "Pulumi.yaml"), settings);
  writeFileSync(project.stackFile, "\n");
  expect((await project.runbook("up", "--yes")).output).toContain(`[config/missing-stack-file] ${project.stackFile}`);
  const { directory: cwd, env } = project;
  const rollout = await startProcess(process.execPath, [CLI_PATH, "rollout", "up", "test", "--yes"], { cwd, env })
    .finished;
  expect([rollout.code, rollout.output]).toEqual([1, expect.stringContaining("[config/missing-stack-file]")]);
});
