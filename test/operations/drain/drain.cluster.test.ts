import { expect, test } from "vitest";
import { DAEMON_SET, DEPLOYMENT, POD, STATEFUL_SET } from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { buildAppBudget, buildAppWorkload, watchAvailability } from "../../../sandbox/availability.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildNode } from "../../../sandbox/nodes.ts";
import { listCordonedNodes, listPods, preferNode, resetWorkloads, setCordoned } from "../../support/nodes.ts";
import { startProcess } from "../../support/project.ts";
import { buildRef, buildStackConfig, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runPreview, runUp, startSteps } from "../../support/steps.ts";

const NODE_NAMES = ["a", "b", "c", "d", "e"];
const sandbox = useSandbox({ nodes: NODE_NAMES.map((name) => buildNode(name)) });
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);

const buildSections = (drain = {}, procedure = {}) => ({
  procedures: {
    maintenance: { token: "1", overrides: [{ drain: { node: "a", timeout: "30s", ...drain } }], ...procedure },
  },
});
const buildRollingSections = (drain = {}, forEach = {}) =>
  buildSections({ node: "${item.name}", ...drain }, { forEach: { kind: "Node", ...forEach } });
const buildDeployment = (name, replicas, { spec, podSpec, ...delays } = {}) =>
  buildAppWorkload(DEPLOYMENT, name, {
    spec: { replicas, ...spec },
    podSpec: { ...preferNode("a"), ...podSpec },
    ...delays,
  });
const buildPod = (name, spec = {}, metadata = {}) =>
  buildManifest(POD, `default/${name}`, {
    metadata,
    spec: { nodeName: "a", containers: [{ name: "main", image: "sandbox.test/app" }], ...spec },
  });
const listEvictedNames = ({ writes }) =>
  writes.filter(({ resource, status }) => resource === "pods" && status < 300).map(({ name }) => name);
const readReplicas = async (name) =>
  (await sandbox().client.get(buildRef(DEPLOYMENT, `default/${name}`))).spec.replicas;
const EMPTY_DIR = { volumes: [{ name: "scratch", emptyDir: {} }] };

test("the evicted and the blocking pods are those of kubectl drain, for each combination of opt-ins", async () => {
  const controlledBy = (apiVersion, kind, controller = true) => ({
    // The garbage collector keeps a pod whose owner's API is not served.
    ownerReferences: [{ apiVersion, kind, name: "owner", uid: "0000", controller }],
  });
  await resetWorkloads(sandbox(), 13, [
    buildAppWorkload(DAEMON_SET, "agent", { podSpec: EMPTY_DIR }),
    buildDeployment("web", 1),
    buildDeployment("cache", 1, { podSpec: EMPTY_DIR }),
    buildPod("bare"),
    buildPod("bare-scratch", EMPTY_DIR),
    buildPod("finished", { ...EMPTY_DIR, restartPolicy: "Never" }),
    buildPod("static", EMPTY_DIR, { annotations: { "kubernetes.io/config.mirror": "hash" } }),
    buildPod("custom", {}, controlledBy("example.test/v1", "Database")),
    buildPod("only-owned", {}, controlledBy("example.test/v1", "Database", false)),
    buildPod("elsewhere", { nodeName: "b" }),
  ]);
  const extractNames = (text) => [...new Set(text.match(/(?<=default\/)[\w-]+/g))].toSorted();
  const kubeconfig = sandbox().controlPlane.getKubeconfigPath("admin");
  const cases = [
    [{}, [], 4],
    [{ deleteEmptyDirData: true }, ["--delete-emptydir-data"], 3],
    [{ deleteUnmanagedPods: true }, ["--force"], 2],
    [{ deleteEmptyDirData: true, deleteUnmanagedPods: true }, ["--delete-emptydir-data", "--force"], 7],
    [{ podSelector: "app in (web,agent)" }, ["--pod-selector=app in (web,agent)"], 1],
  ];
  for (const [options, flags, expectedCount] of cases) {
    const args = [
      `--kubeconfig=${kubeconfig}`,
      `--cache-dir=${kubeconfig}-cache`,
      "drain",
      "a",
      "--ignore-daemonsets",
      "--dry-run=server",
    ];
    const [oracle, preview] = await Promise.all([
      startProcess("kubectl", [...args, ...flags]).finished,
      run(runPreview, buildSections(options)),
    ]);
    expect(preview.code, preview.output).toBe(oracle.code);
    const expected = extractNames(oracle.output.match(/^(evicting pod|cannot delete) .*/gm).join("\n"));
    const lines = oracle.code
      ? preview.errors.map(({ message }) => message)
      : preview.plans.flatMap(({ allowedChanges }) => allowedChanges.keys.filter((key) => key.startsWith("drain ")));
    expect(extractNames(lines.join("\n")), oracle.output).toEqual(expected);
    expect(expected).toHaveLength(expectedCount);
  }
});

test("the preflight names each budget that can never allow an eviction, on any Node", async () => {
  const budgets = {
    "none-unavailable": { maxUnavailable: 0 },
    "all-available": { minAvailable: 2 },
    "rounded-up": { minAvailable: "60%" },
    relaxed: { minAvailable: "50%" },
    overlapping: { maxUnavailable: 1 },
  };
  await resetWorkloads(sandbox(), 10, [
    ...Object.entries(budgets).flatMap(([name, spec]) => [
      buildDeployment(name, 2, { podSpec: preferNode("c") }),
      buildAppBudget(name, spec),
    ]),
    buildAppBudget("second", { maxUnavailable: 1, selector: { matchLabels: { app: "overlapping" } } }),
  ]);
  const { errors } = await expectPreflightError(buildRollingSections());
  expect(errors.map(({ code, object }) => `${code} ${object.split("/")[1]}`).toSorted()).toEqual([
    "drain/blocking-budget all-available",
    "drain/blocking-budget none-unavailable",
    "drain/blocking-budget rounded-up",
    "drain/overlapping-budgets overlapping",
  ]);
  // The API server is the oracle: of all these pods, it evicts only those of `relaxed`.
  const evictableApps = new Set();
  for (const { metadata } of await listPods(sandbox())) {
    const body = {
      apiVersion: "policy/v1",
      kind: "Eviction",
      metadata: { name: metadata.name },
      deleteOptions: { dryRun: ["All"] },
    };
    const eviction = { verb: "create", ref: buildRef(POD, `default/${metadata.name}`), subresource: "eviction", body };
    await sandbox()
      .client.write(eviction)
      .then(
        () => evictableApps.add(metadata.labels.app),
        () => {},
      );
  }
  expect([...evictableApps]).toEqual(["relaxed"]);

  const bypass = await expectRunSucceeds(
    runUp,
    buildSections({ node: "c", disableEviction: true, gracePeriodSeconds: 0 }),
  );
  expect(listEvictedNames(bypass)).toHaveLength(10);
});

test("a rolling drain keeps budgets, waits for workloads without one, and leaves a cordoned Node cordoned", async () => {
  const delays = { startupMs: 300, shutdownMs: 50 };
  const spreadConstraint = { topologyKey: "kubernetes.io/hostname", labelSelector: { matchLabels: { app: "db" } } };
  const affinity = { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [spreadConstraint] } };
  await resetWorkloads(sandbox(), 13, [
    buildDeployment("web", 3, delays),
    buildAppBudget("web", { maxUnavailable: 1 }),
    // Each pod fits only on its own Node, so it returns after the uncordon.
    buildAppWorkload(STATEFUL_SET, "db", {
      spec: { replicas: 5, podManagementPolicy: "Parallel" },
      podSpec: { affinity },
      ...delays,
    }),
    buildAppWorkload(DAEMON_SET, "agent"),
  ]);
  await setCordoned(sandbox(), "e", true);
  const watch = await watchAvailability(sandbox().client);
  const sections = buildRollingSections({}, { names: ["a", "b", "c"] });
  const result = await expectRunSucceeds(runUp, sections);
  expect(await watch.stop()).toEqual({ web: 2, db: 4, agent: 5 });
  expect(listEvictedNames(result).filter((name) => name.startsWith("db-"))).toHaveLength(3);
  await expectNoChanges(sections);

  const cordoned = await expectRunSucceeds(
    runUp,
    buildSections({ node: "e", waitForWorkloads: false }, { token: "2" }),
  );
  expect(cordoned.writes.filter(({ resource }) => resource === "nodes")).toEqual([]);
  expect(listEvictedNames(cordoned)).toContainEqual(expect.stringMatching(/^db-/));
  expect(await listCordonedNodes(sandbox())).toEqual(["e"]);
});

test("a pod that returns to the cordoned Node is evicted once, and a StatefulSet's pod may move on every Node", async () => {
  await resetWorkloads(sandbox(), 2, [
    buildAppWorkload(STATEFUL_SET, "pinned", { podSpec: { nodeName: "a" } }),
    buildAppWorkload(STATEFUL_SET, "db", {
      podSpec: {
        affinity: {
          nodeAffinity: {
            preferredDuringSchedulingIgnoredDuringExecution: NODE_NAMES.map((name) => ({
              ...preferNode(name).affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0],
              weight: 100 - 20 * NODE_NAMES.indexOf(name),
            })),
          },
        },
      },
    }),
  ]);
  // With every override active at the same time, the pod moves from each Node to the next one.
  const overrides = ["a", "b", "c", "d"].map((node) => ({ drain: { node } }));
  const result = await expectRunSucceeds(runUp, buildSections({}, { overrides }));
  expect(listEvictedNames(result).toSorted()).toEqual(["db-0", "db-0", "db-0", "db-0", "pinned-0"]);
});

test("a workload that does not recover stops the procedure before the next Node, but an earlier failure does not", async () => {
  await resetWorkloads(sandbox(), 2, [
    buildAppWorkload(STATEFUL_SET, "db", { spec: { updateStrategy: { type: "OnDelete" } }, podSpec: preferNode("b") }),
    buildDeployment("web", 1),
    buildDeployment("broken", 1, { podSpec: { containers: [{ name: "main", image: IMAGES.neverReady }] } }),
  ]);
  const containers = [{ name: "main", image: IMAGES.neverReady }];
  await patchObject(sandbox(), buildRef(STATEFUL_SET, "default/db"), { spec: { template: { spec: { containers } } } });
  const result = await run(runUp, buildRollingSections({ timeout: "3s" }));
  expectErrors(result, "StatefulSet default/db");
  expect([...new Set(result.writes.filter(({ resource }) => resource === "nodes").map(({ name }) => name))]).toEqual([
    "a",
    "b",
  ]);
  expect(await listCordonedNodes(sandbox())).toEqual([]);
});

test("surge keeps a single replica available, also on concurrent Nodes, and skips a Recreate strategy", async () => {
  await resetWorkloads(sandbox(), 2, [
    buildDeployment("web", 1, { startupMs: 300 }),
    buildAppBudget("web", { minAvailable: 1 }),
    buildDeployment("exclusive", 1, { spec: { strategy: { type: "Recreate" } } }),
  ]);
  await expectPreflightError(buildRollingSections(), "drain/blocking-budget", "surge: true");
  const watch = await watchAvailability(sandbox().client);
  const result = await expectRunSucceeds(runUp, buildRollingSections({ surge: true }, { maxUnavailable: 2 }));
  expect(await watch.stop()).toEqual({ web: 1, exclusive: 0 });
  expect(result.output).toContain("drain/surge-skipped");
  expect([await readReplicas("web"), await listCordonedNodes(sandbox())]).toEqual([1, []]);
});

test("after a kill during a surge, the next run restores the replica count and the autoscaler", async () => {
  const autoscaler = buildManifest({ apiVersion: "autoscaling/v2", kind: "HorizontalPodAutoscaler" }, "default/web", {
    spec: { scaleTargetRef: { ...DEPLOYMENT, name: "web" }, maxReplicas: 3 },
  });
  await resetWorkloads(sandbox(), 1, [buildDeployment("web", 1), autoscaler]);
  const readAutoscalerSpec = async () => (await sandbox().client.get(getObjectRef(autoscaler))).spec;
  const originalSpec = await readAutoscalerSpec();
  for (const name of NODE_NAMES.slice(1)) await setCordoned(sandbox(), name, true);
  const watch = await watchAvailability(sandbox().client);
  const sections = buildSections({ surge: true });
  const killed = startSteps(buildStackConfig(sandbox(), sections));
  await expect.poll(() => readReplicas("web")).toBe(2);
  killed.killTree();
  await killed.finished;
  expect(await readAutoscalerSpec()).not.toEqual(originalSpec);
  await setCordoned(sandbox(), "b", false);
  await expectRunSucceeds(runUp, sections);
  expect([await watch.stop(), await readReplicas("web")]).toEqual([{ web: 1 }, 1]);
  expect(await readAutoscalerSpec()).toEqual(originalSpec);
  await expect.poll(async () => (await listPods(sandbox())).map(({ spec }) => spec.nodeName)).toEqual(["b"]);
});

test("a pod that never terminates is named in the timeout, unless skipWaitForDeleteTimeout applies", async () => {
  await resetWorkloads(sandbox(), 0, []);
  await createObjects(sandbox().client, buildPod("stuck", {}, { finalizers: ["example.test/pin"] }));
  const options = { deleteUnmanagedPods: true, gracePeriodSeconds: 0 };
  expectErrors(await run(runUp, buildSections({ ...options, timeout: "2s" })), "finalizers: example.test/pin");
  expect(await listCordonedNodes(sandbox())).toEqual([]);
  await expectRunSucceeds(runUp, buildSections({ ...options, skipWaitForDeleteTimeout: "1s" }));
  await expectPreflightError(buildSections({ node: "absent" }, { token: "2" }), "drain/node-not-found");
});

test("a Node that was already cordoned and is uncordoned between two runs is drained again", async () => {
  await resetWorkloads(sandbox(), 0, []);
  await setCordoned(sandbox(), "a", true);
  const buildConfig = (script) => buildSections({}, { steps: [{ command: { run: script } }], onFailure: "keep" });
  expectErrors(await run(runUp, buildConfig("false")), "command/failed");
  await setCordoned(sandbox(), "a", false);
  await createObjects(sandbox().client, buildDeployment("returned", 1));
  await expect.poll(async () => (await listPods(sandbox(), "returned"))[0]?.spec.nodeName).toBe("a");
  const [pod] = await listPods(sandbox(), "returned");
  expect((await expectRunSucceeds(runPreview, buildConfig("true"))).output).toContain(pod.metadata.name);
  const result = await expectRunSucceeds(runUp, buildConfig("true"));
  const verbs = result.attempts.filter(({ isRecordUpdate }) => !isRecordUpdate).map(({ verb }) => verb);
  expect([...new Set(verbs)]).toEqual(["hold", "drain", "run", "restore"]);
  expect([listEvictedNames(result), await listCordonedNodes(sandbox())]).toEqual([[pod.metadata.name], []]);
});
