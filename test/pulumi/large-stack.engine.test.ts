// A stack that is large enough for deferred checkpoints, through the real engine.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MIN_ENTRY_COUNT } from "../../automation/engine/checkpoints.ts";
import { CONFIG_MAP } from "../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { createProject, expectSuccess } from "../support/project.ts";
import { startProxy } from "../support/proxy.ts";
import { buildStackConfig, useSandbox } from "../support/sandbox.ts";

/** The creation of the stack and two runs of the engine each write one. A current engine writes one more in total. */
const CHECKPOINT_COUNTS = [3, 4];

const sandbox = useSandbox();
const names = Array.from({ length: MIN_ENTRY_COUNT }, (_, index) => `large-${index}`);

async function createLargeProject(namespace, kubeconfig) {
  await createObjects(sandbox().client, ...names.map((name) => buildManifest(CONFIG_MAP, `${namespace}/${name}`)));
  const patches = names.map((name) => [name, { kind: "ConfigMap", namespace, name, set: { "data.a": "1" } }]);
  const config = buildStackConfig(sandbox(), { patches: Object.fromEntries(patches) }, kubeconfig);
  // With this variable, the backend keeps a copy of each checkpoint that it writes.
  return createProject(config, undefined, { env: { PULUMI_RETAIN_CHECKPOINTS: "true" } });
}

async function countPatched(namespace) {
  const { items } = await sandbox().client.list({ ...CONFIG_MAP, namespace });
  return items.filter(({ metadata, data }) => metadata.name.startsWith("large-") && data?.a === "1").length;
}

function countCheckpoints({ directory }) {
  return readdirSync(join(directory, "state/.pulumi/stacks/runbooks")).filter((name) => /json\.\d+$/.test(name)).length;
}

test("up writes a constant count of checkpoints, and reports its two runs as one", async () => {
  const project = await createLargeProject("default");
  const { changes, resources, steps } = JSON.parse(
    (await expectSuccess(project.runbook("up", "--yes", "--json"))).stdout,
  );
  expect(await countPatched("default")).toBe(MIN_ENTRY_COUNT);
  expect(countCheckpoints(project)).toBeOneOf(CHECKPOINT_COUNTS);
  expect(Object.keys(changes)).toEqual(["create"]);
  expect(resources.map(({ op }) => op)).toEqual(Array(MIN_ENTRY_COUNT + 1).fill("create"));
  expect(steps).toHaveLength(MIN_ENTRY_COUNT);
  await expectSuccess(project.pulumi("preview", "--expect-no-changes"));
});

test("a destroy undoes every write of a first up that was killed", async () => {
  const namespace = "kube-public";
  const proxy = await startProxy(sandbox().controlPlane);
  const project = await createLargeProject(namespace, proxy.kubeconfig);
  let patchCount = 0;
  const run = project.startRunbook("up", "--yes");
  proxy.interceptor = async ({ isWrite, url, forward, dropConnection }) => {
    if (!isWrite || !url.pathname.includes("/configmaps/large-")) return;
    if (++patchCount > 10) return dropConnection();
    if (patchCount < 10) return;
    await forward();
    run.killTree();
  };
  await run.finished;
  proxy.interceptor = async () => {};
  expect(await countPatched(namespace)).toBeGreaterThan(0);
  await expectSuccess(project.runbook("destroy", "--yes", "--skip-preview"));
  expect(await countPatched(namespace)).toBe(0);
  expect(countCheckpoints(project)).toBeOneOf(CHECKPOINT_COUNTS);
});
