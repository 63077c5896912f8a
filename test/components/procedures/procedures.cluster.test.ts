import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { CONFIG_MAP, DEPLOYMENT, NAMESPACE, POD, SECRET } from "../../../kubernetes/kinds.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { buildRef, buildStackConfig, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runDestroy, runPreview, runUp, startSteps } from "../../support/steps.ts";

const sandbox = useSandbox();
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);
const directory = mkdtempSync(join(tmpdir(), "runbooks-procedures-"));
afterAll(() => rmSync(directory, { recursive: true }));

const namespace = "default";
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const getRef = (kind, name) => buildRef(kind, `default/${name}`);
const readObject = (kind, name) => sandbox().client.get(getRef(kind, name));
const readReplicas = async (name) => (await readObject(DEPLOYMENT, name)).spec.replicas;
const buildConfigMap = (name, data = {}, labels = {}) =>
  buildManifest(CONFIG_MAP, `default/${name}`, { metadata: { labels }, data });
const buildSections = (name, config) => ({ procedures: { [name]: { token: "a", ...config } } });
const startUp = (sections) => startSteps(buildStackConfig(sandbox(), sections));
const buildScaleDown = (name) => ({ patch: { kind: "Deployment", namespace, name, set: { "spec.replicas": 0 } } });
const buildDataPatch = (name, data) => ({ patch: { kind: "ConfigMap", namespace, name, set: { data } } });
const buildDataWait = (name, value, timeout = "30s") => ({
  wait: { objects: { kind: "ConfigMap", namespace, name, for: `jsonpath={.data.state}=${value}` }, timeout },
});
const getLogPath = (name) => join(directory, name);
const readLog = (name) =>
  existsSync(getLogPath(name)) ? readFileSync(getLogPath(name), "utf8").trim().split("\n") : [];
const buildLogCommand = (name, text, suffix = "") => ({
  command: { run: `echo "${text}" >>${getLogPath(name)}${suffix}` },
});

async function killRun(running) {
  running.killTree();
  await running.finished;
}

/** Starts a procedure that scales the Deployment `name` down, and returns when its Job runs. */
async function startMigration(name, jobTimeout = "1m") {
  await createManifests(buildDeployment(`default/${name}`, "web", 2));
  const labels = { migration: name };
  const template = {
    metadata: { labels },
    spec: { restartPolicy: "Never", containers: [{ name: "main", image: IMAGES.neverDone }] },
  };
  const config = {
    overrides: [buildScaleDown(name)],
    steps: [{ job: { namespace, spec: { template }, timeout: jobTimeout } }],
  };
  const running = startUp(buildSections(name, config));
  const listPods = async () => (await sandbox().client.list({ ...POD, namespace, labels })).items;
  await expect.poll(async () => (await listPods())[0]?.status.phase).toBe("Running");
  const finishJob = async () => sandbox().client.write(buildStatusPatch((await listPods())[0], { phase: "Succeeded" }));
  return { config, running, listPods, finishJob };
}

test("runs each kind of step under an override, once for each token", async () => {
  await createManifests(
    buildDeployment("default/once", "web", 2),
    buildDeployment("default/proxy", "web", 1),
    buildConfigMap("once"),
    buildConfigMap("once-old"),
  );
  const config = {
    overrides: [buildScaleDown("once")],
    steps: [
      { wait: { objects: { kind: "Deployment", namespace, name: "once" } } },
      buildDataPatch("once", { schema: "2" }),
      { delete: { kind: "ConfigMap", namespace, names: "once-old" } },
      { restart: { namespace, deployments: "proxy" } },
      buildLogCommand("once", "ran"),
    ],
  };
  const preview = await expectRunSucceeds(runPreview, buildSections("once", config));
  expect(preview.writes).toEqual([]);
  expect(preview.output).toMatch(
    /override 1: patch spec.replicas[^]*step 1: wait[^]*step 5: run[^]*restore the overrides/,
  );
  expect(preview.output).toContain("spec.replicas: 2 -> 0");

  const { attempts, outputs } = await expectRunSucceeds(runUp, buildSections("once", config));
  const verbs = attempts.filter(({ isRecordUpdate }) => !isRecordUpdate).map(({ verb }) => verb);
  expect(verbs.filter((verb, index) => verb !== verbs[index - 1])).toEqual([
    "hold",
    "patch",
    "delete",
    "restart",
    "run",
    "restore",
  ]);
  expect(outputs["procedures.once"]).toEqual({ finishedAt: expect.stringMatching(/Z$/), itemCount: 1 });
  const { data, metadata } = await readObject(CONFIG_MAP, "once");
  expect([await readReplicas("once"), data, metadata.annotations, await readObject(CONFIG_MAP, "once-old")]).toEqual([
    2,
    { schema: "2" },
    undefined,
    undefined,
  ]);

  await createManifests(buildConfigMap("once-old"));
  await expectNoChanges(buildSections("once", config));
  await expectRunSucceeds(runUp, buildSections("once", { ...config, token: "b" }));
  await expectNoChanges(buildSections("once", config));
  expect(readLog("once")).toEqual(["ran", "ran"]);
});

test("reports the errors of all steps before the first write", async () => {
  await createManifests(
    buildDeployment("default/checked", "web", 1),
    buildManifest(SECRET, "default/checked", { stringData: { key: "marker" } }),
  );
  const invalid = { patch: { kind: "Deployment", namespace, name: "checked", set: { "spec.replicas": -1 } } };
  const secret = { patch: { kind: "Secret", namespace, name: "checked", set: { "stringData.key": "other" } } };
  const sections = buildSections("checked", {
    overrides: [secret],
    steps: [buildDataPatch("missing", { a: "1" }), invalid],
  });
  await expectPreflightError(sections, "target/not-found", "patch/rejected", "override/secret-value");
  const forEach = { kind: "ConfigMap", namespace, selector: "typo" };
  await expectPreflightError(
    buildSections("checked", { forEach, steps: [buildLogCommand("never", "")] }),
    "procedure/no-items",
  );
});

test("after a timeout, restores an override of any kind, and the next up continues at the failed step", async () => {
  await createManifests(buildConfigMap("retry", { mode: "open" }), buildConfigMap("retry-gate"));
  const buildConfig = (timeout, onFailure) =>
    buildSections("resumed", {
      overrides: [buildDataPatch("retry", { mode: "closed" })],
      steps: [
        buildLogCommand("resumed", "first"),
        buildDataWait("retry-gate", "go", timeout),
        buildLogCommand("resumed", "last"),
      ],
      onFailure,
    });
  const readMode = async () => (await readObject(CONFIG_MAP, "retry")).data.mode;
  expectErrors(await run(runUp, buildConfig("300ms")), "run/timeout", "at step 2 (wait)", "Still overridden: nothing");
  expect(await readMode()).toBe("open");
  expectErrors(
    await run(runUp, buildConfig("300ms", "keep")),
    /Still overridden: data.mode of ConfigMap default\/retry .*onFailure is keep/,
  );
  expect(await readMode()).toBe("closed");

  const changed = buildConfig("1m");
  changed.procedures.resumed.steps.unshift(buildLogCommand("resumed", "inserted"));
  const patches = { mode: buildDataPatch("retry", { mode: "open" }).patch };
  expect((await expectRunSucceeds(runUp, { patches })).writes).toEqual([]);
  await expectPreflightError(changed, "procedure/config-changed", "Still overridden by procedures.resumed");
  await expectRunSucceeds(runDestroy, buildConfig("1m"));
  expect(await readMode()).toBe("open");
  await patchObject(sandbox(), getRef(CONFIG_MAP, "retry-gate"), { data: { state: "go" } });
  await expectRunSucceeds(runUp, buildConfig("1m"));
  expect([await readMode(), readLog("resumed")]).toEqual(["open", ["first", "last"]]);
});

test("after kill -9, nothing scales the application up under the running Job, and the Job runs once", async () => {
  const { config, running, listPods, finishJob } = await startMigration("killed");
  await killRun(running);
  const patches = { replicas: { kind: "Deployment", namespace, name: "killed", set: { "spec.replicas": 2 } } };
  const { output } = await expectRunSucceeds(runUp, { patches });
  expect([await readReplicas("killed"), output]).toEqual([0, expect.stringContaining("override/held")]);

  const resumed = startUp(buildSections("killed", config));
  await expect.poll(() => resumed.stdout).toContain("waiting for");
  expect(await readReplicas("killed")).toBe(0);
  await finishJob();
  const result = await resumed.finished;
  expect([result.code, await readReplicas("killed"), (await listPods()).length], result.output).toEqual([0, 2, 1]);
});

test("Ctrl-C keeps the overrides under a running Job, and a new token waits for that Job", async () => {
  const { config, running, finishJob } = await startMigration("stopped");
  running.child.kill("SIGINT");
  expectErrors(
    await running.finished,
    "run/interrupted",
    /Still overridden: spec.replicas of Deployment default\/stopped .*Job .* is still running/,
  );
  expect(await readReplicas("stopped")).toBe(0);

  const next = startUp(buildSections("stopped", { ...config, token: "b", steps: [buildLogCommand("stopped", "b")] }));
  await expect.poll(() => next.stdout).toContain("waiting for Job");
  expect([await readReplicas("stopped"), readLog("stopped")]).toEqual([0, []]);
  await finishJob();
  const result = await next.finished;
  expect([result.code, await readReplicas("stopped"), readLog("stopped")], result.output).toEqual([0, 2, ["b"]]);
});

test.for([
  ["done", ["started", "next"]],
  ["retry", ["started", "started", "next"]],
])("an interrupted command stops the next run until it is marked as %s", async ([resolution, expectedLog]) => {
  const marker = getLogPath(`${resolution}-marker`);
  const steps = [
    buildLogCommand(resolution, "started", `; test -e ${marker} || sleep 30`),
    buildLogCommand(resolution, "next"),
  ];
  const running = startUp(buildSections(resolution, { steps }));
  await expect.poll(() => readLog(resolution)).toEqual(["started"]);
  running.child.kill("SIGINT");
  await running.finished;
  writeFileSync(marker, "");
  const { output } = await expectPreflightError(buildSections(resolution, { steps }), "procedure/interrupted");
  const [key] = /attempt-\w+/.exec(output);
  await expectRunSucceeds(runUp, buildSections(resolution, { steps, interrupted: { [key]: resolution } }));
  expect(readLog(resolution)).toEqual(expectedLog);
});

test("forEach shares an override, stays within maxUnavailable, and stops at the first failure", async () => {
  const names = ["a", "b", "c", "d", "e"].map((name) => `shard-${name}`);
  await createManifests(
    buildConfigMap("shards", { mode: "open" }),
    ...names.map((name) => buildConfigMap(name, { ownerName: `$(exit 1) ${name}` }, { role: "shard" })),
  );
  const marker = getLogPath("shards-marker");
  const sections = buildSections("shards", {
    forEach: {
      kind: "cm",
      namespace,
      selector: "role=shard",
      maxUnavailable: "40%",
      values: { ownerName: ".data.ownerName" },
    },
    overrides: [buildDataPatch("shards", { mode: "closed" }), buildDataPatch("${item.name}", { mode: "closed" })],
    steps: [
      buildLogCommand("shards", "$ITEM_OWNER_NAME", `; test $ITEM_NAME != shard-b -o -e ${marker}`),
      buildDataPatch("${item.name}", { state: "${item.kind}" }),
    ],
  });
  const { output } = await expectRunSucceeds(runPreview, sections);
  for (const name of names) expect(output).toContain(`ConfigMap default/${name}, step 2: patch data.state`);
  const failed = await run(runUp, sections);
  expectErrors(failed, "command/failed", "Still overridden: nothing");
  expect(readLog("shards").filter((line) => /shard-[de]/.test(line))).toEqual([]);
  writeFileSync(marker, "");
  const { attempts, outputs } = await expectRunSucceeds(runUp, sections);

  const overridden = new Set();
  for (const { verb, object } of [...failed.attempts, ...attempts]) {
    if (verb === "hold") overridden.add(object);
    if (verb === "restore") overridden.delete(object);
    if (verb === "run") expect(overridden).toContain("ConfigMap default/shards");
    expect(overridden.size).toBeLessThanOrEqual(3);
  }
  expect(readLog("shards").toSorted()).toEqual([...names, "shard-b"].toSorted().map((name) => `$(exit 1) ${name}`));
  for (const name of names)
    expect((await readObject(CONFIG_MAP, name)).data).toEqual({ ownerName: expect.any(String), state: "ConfigMap" });
  expect([overridden.size, outputs["procedures.shards"].itemCount]).toEqual([0, 5]);
});

test("changed compares with the value before the earlier steps, also after kill -9", async () => {
  await createManifests(buildConfigMap("boot", { id: "1" }));
  const wait = { objects: { kind: "ConfigMap", namespace, name: "boot", changed: ".data.id" }, stableFor: "200ms" };
  const sections = buildSections("boot", { steps: [buildLogCommand("boot", "reboot"), { wait }] });
  const running = startUp(sections);
  await expect.poll(() => running.stdout).toContain(".data.id has not changed yet");
  await killRun(running);
  await patchObject(sandbox(), getRef(CONFIG_MAP, "boot"), { data: { id: "2" } });
  await expectRunSucceeds(runUp, sections);
  expect(readLog("boot")).toEqual(["reboot"]);
});

test("a repeated command gets a new baseline, so the change of its first attempt does not end the wait", async () => {
  await createManifests(buildConfigMap("reboot", { id: "1" }));
  const marker = getLogPath("reboot-marker");
  const wait = { objects: { kind: "ConfigMap", namespace, name: "reboot", changed: ".data.id" }, timeout: "300ms" };
  const sections = buildSections("reboot", { steps: [{ command: { run: `test -e ${marker}` } }, { wait }] });
  const writeId = (id) => patchObject(sandbox(), getRef(CONFIG_MAP, "reboot"), { data: { id } });
  expectErrors(await run(runUp, sections), "command/failed");
  await writeId("2");
  writeFileSync(marker, "");
  expectErrors(await run(runUp, sections), "run/timeout", ".data.id has not changed yet");
  await writeId("3");
  await expectRunSucceeds(runUp, sections);
});

test("another stack's procedure with the same name neither restores an override nor counts as this one", async () => {
  await createManifests(buildDeployment("default/staging", "web", 2), buildDeployment("default/production", "web", 2));
  await createManifests(buildManifest(NAMESPACE, "team"));
  const buildConfig = (name, command) =>
    buildSections("twin", {
      overrides: [buildScaleDown(name)],
      steps: [{ command: { run: command } }],
      onFailure: "keep",
    });
  const runOtherStack = (stateNamespace) => {
    const { cluster, procedures } = buildStackConfig(sandbox(), buildConfig("production", "true"));
    const env = { STACK: "runbooks/production", STACK_ID: "production-id" };
    return startSteps({ cluster: { ...cluster, stateNamespace }, procedures }, { env }).finished;
  };
  expectErrors(await run(runUp, buildConfig("staging", "false")), "command/failed");
  expectErrors(await runOtherStack(), "ownership/conflict", "unfinished run");
  const { code, output } = await runOtherStack("team");
  expect([code, await readReplicas("staging"), await readReplicas("production")], output).toEqual([0, 0, 2]);
  await expectRunSucceeds(runUp, buildConfig("staging", "true"));
  expectErrors(await runOtherStack(), "ownership/conflict", "this config has not run");
});

test("delete ignores the pods that replace the deleted ones", async () => {
  const deployment = buildDeployment("default/cache", "cache", 2);
  await createManifests(deployment);
  const selector = deployment.spec.selector.matchLabels;
  const listUids = async () =>
    (await sandbox().client.list({ ...POD, namespace, labels: selector })).items.map(({ metadata }) => metadata.uid);
  await expect.poll(listUids).toHaveLength(2);
  const oldUids = await listUids();
  const { attempts } = await expectRunSucceeds(
    runUp,
    buildSections("cache", { steps: [{ delete: { kind: "Pod", namespace, selector } }] }),
  );
  expect(new Set(attempts.filter(({ verb }) => verb === "delete").map(({ uid }) => uid))).toEqual(new Set(oldUids));
  expect((await listUids()).filter((uid) => oldUids.includes(uid))).toEqual([]);
});

test("another client's change to an overridden field stops the run, and is kept", async () => {
  await createManifests(buildDeployment("default/edited", "web", 2), buildConfigMap("edited"));
  const running = startUp(
    buildSections("edited", { overrides: [buildScaleDown("edited")], steps: [buildDataWait("edited", "go")] }),
  );
  await expect.poll(() => running.stdout).toContain("waiting for");
  await patchObject(sandbox(), getRef(DEPLOYMENT, "edited"), { spec: { replicas: 5 } });
  expectErrors(await running.finished, "override/modified");
  const { spec, metadata } = await readObject(DEPLOYMENT, "edited");
  expect([spec.replicas, metadata.labels?.["pulumi-runbooks/held"]]).toEqual([5, undefined]);
});

test("two procedures that override the same field run one after the other", async () => {
  await createManifests(buildDeployment("default/shared", "web", 3));
  const config = {
    token: "a",
    overrides: [buildScaleDown("shared")],
    steps: [buildLogCommand("shared", "start", `; sleep 0.3; echo end >>${getLogPath("shared")}`)],
  };
  await expectRunSucceeds(runUp, { procedures: { first: config, second: config } });
  expect([await readReplicas("shared"), readLog("shared")]).toEqual([3, ["start", "end", "start", "end"]]);
});

test("an override that was changed between two runs is applied again before the next step", async () => {
  await createManifests(buildDeployment("default/rescaled", "web", 2));
  const marker = getLogPath("rescaled-marker");
  const steps = [{ command: { run: `test -e ${marker}` } }];
  const sections = buildSections("rescaled", { overrides: [buildScaleDown("rescaled")], steps, onFailure: "keep" });
  expectErrors(await run(runUp, sections), "command/failed");
  await patchObject(sandbox(), getRef(DEPLOYMENT, "rescaled"), { spec: { replicas: 4 } });
  writeFileSync(marker, "");
  const { attempts } = await expectRunSucceeds(runUp, sections);
  const verbs = attempts.filter(({ isRecordUpdate }) => !isRecordUpdate).map(({ verb }) => verb);
  expect([await readReplicas("rescaled"), ...new Set(verbs)]).toEqual([4, "restore", "hold", "run"]);
});

test("concurrent items restart one workload once each, and repeat a shared change more often than a step may", async () => {
  const names = Array.from({ length: 28 }, (_, index) => `many-${index}`);
  const buildItem = (name, index) => buildConfigMap(name, {}, { many: String(index < 2) });
  await createManifests(buildDeployment("default/many", "web", 1), buildConfigMap("many"), ...names.map(buildItem));
  const forEach = { kind: "ConfigMap", namespace, selector: "many" };
  const { attempts } = await expectRunSucceeds(runUp, {
    procedures: {
      restarts: {
        token: "a",
        forEach: { ...forEach, selector: "many=true", maxUnavailable: 2 },
        steps: [{ restart: { namespace, deployments: "many" } }],
      },
      holds: { token: "a", forEach, overrides: [buildDataPatch("many", { mode: "closed" })] },
    },
  });
  const { metadata } = await readObject(DEPLOYMENT, "many");
  expect([metadata.generation > 2, attempts.filter(({ verb }) => verb === "hold").length]).toEqual([true, 28]);
  expect((await readObject(CONFIG_MAP, "many")).data).toBeUndefined();
});

test("a command that times out is stopped, its override is restored, and its outcome is unknown", async () => {
  await createManifests(buildDeployment("default/slow", "web", 2));
  const steps = [{ command: { run: "sleep 30", timeout: "300ms" } }];
  const sections = buildSections("slow", { overrides: [buildScaleDown("slow")], steps });
  expectErrors(await run(runUp, sections), "run/timeout", "Still overridden: nothing");
  expect(await readReplicas("slow")).toBe(2);
  await expectPreflightError(sections, "procedure/interrupted");
});

test("an identity that is limited to its state namespace runs a procedure with a selector override", async () => {
  const apiVersion = "rbac.authorization.k8s.io/v1";
  const names = ["tenant/a", "tenant/b"];
  await createManifests(buildManifest(NAMESPACE, "tenant"));
  await createManifests(
    ...names.map((name) => buildManifest(CONFIG_MAP, name, { metadata: { labels: { app: "web" } } })),
    buildManifest({ apiVersion, kind: "Role" }, "tenant/owner", {
      rules: [{ apiGroups: ["*"], resources: ["*"], verbs: ["*"] }],
    }),
    buildManifest({ apiVersion, kind: "RoleBinding" }, "tenant/owner", {
      roleRef: { kind: "Role", name: "owner" },
      subjects: [{ kind: "User", name: "guest" }],
    }),
  );
  const cluster = { kubeconfig: sandbox().controlPlane.getKubeconfigPath("guest"), stateNamespace: "tenant" };
  const patch = { kind: "ConfigMap", namespace: "tenant", selector: "app=web", set: { "data.mode": "closed" } };
  const { code, output, attempts } = await runUp({ cluster, ...buildSections("tenant", { overrides: [{ patch }] }) });
  const verbs = attempts.filter(({ isRecordUpdate }) => !isRecordUpdate).map(({ verb }) => verb);
  expect([code, verbs], output).toEqual([0, ["hold", "hold", "restore", "restore"]]);
});

test("a missing permission for the last step fails the run before its first write", async () => {
  const apiVersion = "rbac.authorization.k8s.io/v1";
  const rules = [
    { apiGroups: ["*"], resources: ["*"], verbs: ["get", "list", "watch"] },
    { apiGroups: ["*"], resources: ["configmaps", "leases"], verbs: ["create", "patch", "delete"] },
  ];
  await createManifests(
    buildConfigMap("limited"),
    buildDeployment("default/limited", "web", 1),
    buildManifest({ apiVersion, kind: "ClusterRole" }, "limited", { rules }),
    buildManifest({ apiVersion, kind: "ClusterRoleBinding" }, "limited", {
      roleRef: { kind: "ClusterRole", name: "limited" },
      subjects: [{ kind: "User", name: "guest" }],
    }),
  );
  const steps = [buildDataPatch("limited", { a: "1" }), { restart: { namespace, deployments: "limited" } }];
  const kubeconfig = sandbox().controlPlane.getKubeconfigPath("guest");
  const result = await runUp(buildStackConfig(sandbox(), buildSections("limited", { steps }), kubeconfig));
  expectErrors(result, "rbac/forbidden", "patch Deployment limited in default");
  expect(result.attempts).toEqual([]);
});

test("an override survives a step that recreates its object", async () => {
  await createManifests(buildDeployment("default/recreated", "web", 2));
  const { uid } = (await readObject(DEPLOYMENT, "recreated")).metadata;
  const recreate = { kind: "Deployment", namespace, name: "recreated", set: { "spec.revisionHistoryLimit": 3 } };
  const steps = [{ recreate }, buildLogCommand("recreated", "ran")];
  const sections = buildSections("recreated", { overrides: [buildScaleDown("recreated")], steps });
  const { attempts } = await expectRunSucceeds(runUp, sections);
  const verbs = attempts.map(({ verb }) => verb);
  expect(verbs.indexOf("restore")).toBeGreaterThan(verbs.indexOf("run"));
  const { metadata, spec } = await readObject(DEPLOYMENT, "recreated");
  expect([metadata.uid === uid, spec.replicas, spec.revisionHistoryLimit]).toEqual([false, 2, 3]);
});
