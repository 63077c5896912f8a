// The example "database migration under Argo CD", with a root Application and self-healing on both levels.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { extractSections } from "../../../config/section.ts";
import { CONFIG_MAP, DEPLOYMENT, JOB, LEASE, NAMESPACE, POD } from "../../../kubernetes/kinds.ts";
import { buildDeployment, buildJob } from "../../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { runPreviewAndUp } from "../../faults/fault-case.ts";
import { testUnderFaults } from "../../faults/harness.ts";
import { AUTO_SYNC_POLICY, buildArgoApp, readApp, waitForApp, waitUntilArgoIsIdle } from "../../support/argo.ts";
import { createProject, expectSuccess, REPOSITORY_ROOT } from "../../support/project.ts";
import { buildRef, buildStackConfig, deleteAllObjects, listUserObjects, useSandbox } from "../../support/sandbox.ts";
import { expectErrors } from "../../support/steps.ts";

const EXAMPLE = join(REPOSITORY_ROOT, "examples/procedures/Pulumi.database-migration.yaml");
const WEB = buildRef(DEPLOYMENT, "shop/web");
const sandbox = useSandbox({ argo: true, objects: [buildManifest(NAMESPACE, "shop")] });

async function resetCluster() {
  if (!(await readApp(sandbox(), "root"))) {
    const cronJob = buildManifest({ apiVersion: "batch/v1", kind: "CronJob" }, "shop/migrate", {
      spec: { schedule: "@yearly", suspend: true, jobTemplate: { spec: buildJob("shop/migrate", "migrate").spec } },
    });
    sandbox().repository.commit("v1", {
      root: [buildArgoApp(sandbox(), "shop", "v1")],
      shop: [buildDeployment("shop/web", "web", 2, { app: "web" }), cronJob],
    });
    await createObjects(sandbox().client, buildArgoApp(sandbox(), "root", "v1"));
  }
  await deleteAllObjects(sandbox(), JOB);
  const { items } = await sandbox().client.list({ ...CONFIG_MAP, namespace: "kube-system" });
  for (const { metadata } of items.filter(({ metadata }) => metadata.name.startsWith("pulumi-runbooks-")))
    await sandbox().client.write({
      verb: "delete",
      ref: buildRef(CONFIG_MAP, `kube-system/${metadata.name}`),
      body: {},
    });
  for (const name of ["root", "shop"]) await waitForApp(sandbox(), name);
  await waitUntilArgoIsIdle(sandbox());
  return sandbox();
}

function buildSections(_, overrides = {}, kubeconfig) {
  const sections = extractSections(load(readFileSync(EXAMPLE, "utf8")).config);
  Object.assign(sections.procedures.migrate, overrides);
  return buildStackConfig(sandbox(), sections, kubeconfig);
}

async function readEndState() {
  const apps = await Promise.all(["root", "shop"].map((name) => readApp(sandbox(), name)));
  const web = await sandbox().client.get(WEB);
  const leases = await listUserObjects(sandbox(), LEASE);
  return {
    syncPolicies: apps.map(({ spec }) => spec.syncPolicy),
    replicas: web.spec.replicas,
    overriddenCount: [...apps, web].filter(({ metadata }) => metadata.labels?.["pulumi-runbooks/held"]).length,
    succeededCounts: (await listUserObjects(sandbox(), JOB)).map(({ status }) => status.succeeded),
    ...Object.fromEntries(leases.map(({ metadata }) => [`Lease ${metadata.name}`, true])),
  };
}

const FINISHED_STATE = {
  syncPolicies: [AUTO_SYNC_POLICY, AUTO_SYNC_POLICY],
  replicas: 2,
  overriddenCount: 0,
  succeededCounts: [1],
};

const scenario = {
  name: "migration",
  // A renamed procedure is a new one, and runs again.
  skippedSuites: ["sequences", "secrets", "mutations"],
  start: resetCluster,
  buildSections,
  readEndState,
  expectReconciled: async () => expect(await readEndState()).toEqual(FINISHED_STATE),
  midpointRequest: "scale down deployments/web",
};

testUnderFaults(scenario);

test("the Job starts without web pods and without auto-sync, and its rejection restores everything", async () => {
  await resetCluster();
  let stateAtCreation;
  async function interceptor(exchange) {
    if (!exchange.isWrite || exchange.method !== "POST" || !exchange.url.pathname.endsWith("/jobs")) return;
    const { items: pods } = await sandbox().client.list({ ...POD, namespace: "shop", selector: "app=web" });
    const { syncPolicies, replicas } = await readEndState();
    stateAtCreation = { pods, replicas, automated: syncPolicies.map(({ automated }) => automated) };
    exchange.respond(403);
  }
  expectErrors(await runPreviewAndUp(scenario, sandbox(), { interceptor }), "Still overridden: nothing");
  expect(stateAtCreation).toEqual({ pods: [], replicas: 0, automated: [undefined, undefined] });
  expect(await readEndState()).toEqual({ ...FINISHED_STATE, succeededCounts: [] });
});

test("under the engine, a saved plan runs the migration, and a stack with empty state does not repeat it", async () => {
  await resetCluster();
  const project = createProject(buildSections());
  await expectSuccess(project.runbook("preview", "--save-plan", "plan.json"));
  await expectSuccess(project.runbook("up", "--yes", "--plan", "plan.json"));
  await expectSuccess(project.runbook("preview", "--detailed-exit-code"));
  await expectSuccess(project.runbook("destroy", "--yes"));
  await expectSuccess(project.runbook("up", "--yes"));
  const { stdout } = await expectSuccess(project.runbook("outputs"));
  expect([await readEndState(), stdout]).toEqual([FINISHED_STATE, expect.stringContaining("finishedAt")]);
});
