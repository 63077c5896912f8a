import { execFileSync } from "node:child_process";
import { beforeEach, expect, test } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { buildHistoryQuery } from "../../../reconciler/history/record.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { createProject, expectSuccess, runCli } from "../../support/project.ts";
import { startProxy } from "../../support/proxy.ts";
import { buildRef, buildStackConfig, deleteObject, useSandbox } from "../../support/sandbox.ts";
import { runUp, startSteps } from "../../support/steps.ts";

const sandbox = useSandbox();
const namespace = "default";
const listRecords = async () => (await sandbox().client.list(buildHistoryQuery("kube-system"))).items;
const listEvents = async (name) =>
  (await sandbox().client.list({ apiVersion: "v1", kind: "Event", namespace })).items.filter(
    ({ involvedObject, reportingComponent }) =>
      involvedObject.name === name && reportingComponent === "pulumi-runbooks",
  );
const createConfigMap = (name) =>
  createObjects(sandbox().client, buildManifest(CONFIG_MAP, `default/${name}`, { data: { mode: "slow" } }));
const buildPatches = (name, mode = "fast") => ({
  patches: { mode: { kind: "ConfigMap", namespace, name, set: { "data.mode": mode } } },
});
const failingGate = {
  late: {
    after: ["patches.mode"],
    objects: { kind: "ConfigMap", namespace, name: "missing", for: "create" },
    timeout: "1s",
  },
};

async function readRuns() {
  const kubeconfig = sandbox().controlPlane.getKubeconfigPath("operator");
  return JSON.parse((await expectSuccess(runCli(["history", "--kubeconfig", kubeconfig, "--json"]))).stdout).runs;
}

beforeEach(async () => {
  for (const record of await listRecords()) await deleteObject(sandbox(), getObjectRef(record));
});

test("records a bare up and a destroy, and nothing for a run without changes", async () => {
  await createConfigMap("plain");
  const project = createProject(buildStackConfig(sandbox(), buildPatches("plain")));
  const runGit = (...args) => execFileSync("git", args, { cwd: project.directory, encoding: "utf8" }).trim();
  runGit("init", "--quiet");
  runGit("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "--message=initial");
  await project.pulumi("stack", "init");
  await expectSuccess(project.pulumi("up", "--yes", "--skip-preview"));
  const records = await listRecords();
  await expectSuccess(project.runbook("up", "--yes", "--skip-preview"));
  expect(await listRecords()).toEqual(records);
  await expectSuccess(project.runbook("destroy", "--yes", "--skip-preview"));

  const common = { stack: expect.stringMatching(/\/test$/), user: "operator", commit: runGit("rev-parse", "HEAD") };
  const buildChanges = (oldValue, newValue) => [
    { object: "ConfigMap default/plain", fields: [{ path: "data.mode", old: oldValue, new: newValue }] },
  ];
  expect(await readRuns()).toMatchObject([
    { ...common, operation: "destroy", result: "succeeded", changes: buildChanges('"fast"', '"slow"') },
    { ...common, operation: "up", result: "succeeded", changes: buildChanges('"slow"', '"fast"') },
  ]);
  const { stdout } = await expectSuccess(project.runbook("history", "--limit", "1"));
  expect(stdout).toMatch(/destroy of .*: succeeded\n.*by operator.*\n.*data\.mode: "fast" -> "slow"/);
  expect(stdout).not.toContain("up of");
  const kubeconfig = sandbox().controlPlane.getKubeconfigPath("operator");
  const otherStack = await expectSuccess(runCli(["history", "--kubeconfig", kubeconfig, "--stack", "org/other/test"]));
  expect(otherStack.stdout).toContain("No recorded run");
  const { metadata } = await sandbox().client.get(buildRef(CONFIG_MAP, "default/plain"));
  const events = (await listEvents("plain")).map(({ reason, involvedObject }) => `${reason} ${involvedObject.uid}`);
  expect(events.toSorted()).toEqual([`RunbookPatch ${metadata.uid}`, `RunbookRestore ${metadata.uid}`]);
});

test("records the failure of a later step, and no secret of the config", async () => {
  await createConfigMap("sensitive");
  const project = createProject(buildStackConfig(sandbox(), { ...buildPatches("sensitive"), gates: failingGate }));
  await project.pulumi("stack", "init");
  const path = 'runbooks:patches.mode.set["data.mode"]';
  await expectSuccess(project.pulumi("config", "set", "--secret", "--path", path, "walrus"));
  expect((await project.runbook("up", "--yes", "--skip-preview")).output).toContain("[run/timeout]");
  expect(await readRuns()).toMatchObject([
    {
      result: "failed",
      errorCodes: ["run/timeout"],
      changes: [{ fields: [{ path: "data.mode", new: "(redacted)" }] }],
    },
  ]);
  const events = await listEvents("sensitive");
  expect(events).toHaveLength(1);
  expect(JSON.stringify([await listRecords(), events])).not.toContain("walrus");
});

test("keeps the change that was in flight when the run was killed", async () => {
  await createObjects(sandbox().client, buildDeployment("default/killed", "web", 2));
  const proxy = await startProxy(sandbox().controlPlane, async (exchange) => {
    if (!exchange.requestName.startsWith("scale down")) return;
    await exchange.forward();
    running.killTree();
  });
  const patches = { stop: { kind: "Deployment", namespace, name: "killed", set: { "spec.replicas": 0 } } };
  const running = startSteps(buildStackConfig(sandbox(), { patches }, proxy.kubeconfig));
  await running.finished;
  expect(await readRuns()).toMatchObject([
    {
      result: "unfinished",
      changes: [{ isUnconfirmed: true, fields: [{ path: "spec.replicas", old: "2", new: "0" }] }],
    },
  ]);
});

test("a run succeeds if every request for the history and for Events fails", async () => {
  await createConfigMap("denied");
  const proxy = await startProxy(sandbox().controlPlane);
  proxy.historyInterceptor = (exchange) => exchange.respond(403);
  await expectSuccess(runUp(buildStackConfig(sandbox(), buildPatches("denied"), proxy.kubeconfig)));
  expect((await sandbox().client.get(buildRef(CONFIG_MAP, "default/denied"))).data).toEqual({ mode: "fast" });
  expect([await listRecords(), await listEvents("denied")]).toEqual([[], []]);
});
