// HealthyApplications and doctor on real Argo CD, with generic Application trees.
import { createInterface } from "node:readline";
import { load } from "js-yaml";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  hasValidComparison,
  isOperationRunning,
  isOperationSuperseded,
  isRefreshing,
  REFRESH_ANNOTATION,
} from "../../../integrations/argocd/application.ts";
import {
  APPLICATION,
  CONFIG_MAP,
  DEPLOYMENT,
  JOB,
  NAMESPACE,
  POD,
  SECRET,
  SERVICE,
  VALIDATING_WEBHOOKS,
} from "../../../kubernetes/kinds.ts";
import { ARGO_CONTROLLER } from "../../../sandbox/argocd.ts";
import { buildDeployment, buildJob, buildNodePortService } from "../../../sandbox/edge/workloads.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { encodeBase64 } from "../../../sandbox/tls.ts";
import { buildWebhook, buildWebhookConfiguration } from "../../../sandbox/webhooks.ts";
import {
  AUTO_SYNC_POLICY,
  buildArgoApp,
  getAppRef,
  MANUAL_SYNC_POLICY,
  matchStatusMessage,
  readApp,
  setTargetRevision,
  waitForApp,
} from "../../support/argo.ts";
import { waitForWebhookRejection } from "../../support/gates.ts";
import { runCli } from "../../support/project.ts";
import { startProxy } from "../../support/proxy.ts";
import {
  buildRef,
  buildStackConfig,
  deleteAllObjects,
  patchObject,
  recordWrites,
  useSandbox,
} from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runPreview, runUp, startSteps } from "../../support/steps.ts";

// The other tests of Argo CD track by annotation.
const sandbox = useSandbox({ argo: { tracking: "label" }, objects: [buildManifest(NAMESPACE, "team")] });
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const readObject = (kind, name) => sandbox().client.get(buildRef(kind, `default/${name}`));
const buildConfigMap = (name, version = "1", metadata = {}) =>
  buildManifest(CONFIG_MAP, `default/${name}`, { metadata, data: { version } });
// Self-heal is off, because it occasionally starts a second sync immediately after the first.
const AUTO_PRUNE_POLICY = { ...AUTO_SYNC_POLICY, automated: { prune: true } };
const buildApp = (name, tag, options) => buildArgoApp(sandbox(), name, tag, { policy: AUTO_PRUNE_POLICY, ...options });
const commitRelease = (tag, directories) => sandbox().repository.commit(tag, directories);
const buildSections = (name, fields) => ({
  applications: { [name]: { root: `argocd/${name}`, timeout: "90s", ...fields } },
});
const runDoctor = (kubeconfig = sandbox().controlPlane.getKubeconfigPath("operator")) =>
  recordWrites(sandbox(), async () =>
    JSON.parse((await runCli(["doctor", "--json", "--kubeconfig", kubeconfig])).stdout),
  );
const getFindings = async (root) =>
  (await runDoctor()).findings.filter(({ roots }) => roots.includes(`argocd/${root}`));
const FIRST_SYNC = { operation: { sync: {} } };

/** Installs the directories of `release("1")`, then points the root at `release("2")`. */
async function installAndUpgrade(root, buildRelease, options) {
  for (const version of ["1", "2"]) commitRelease(`${root}-${version}`, buildRelease(version, `${root}-${version}`));
  await createManifests(
    buildApp(root, `${root}-1`, { ...(options?.policy === MANUAL_SYNC_POLICY && FIRST_SYNC), ...options }),
  );
  await waitForApp(sandbox(), root);
  await setTargetRevision(sandbox(), root, `${root}-2`);
}

test("doctor finds all three error messages for an immutable Job in a nested tree, and its config repairs them", async () => {
  const buildJobs = (name, version) => [buildJob(`default/${name}`, `image:${version}`)];
  await installAndUpgrade("top", (version, tag) => {
    const source = { repoURL: sandbox().repository.url, targetRevision: tag };
    const serverDiff = { annotations: { "argocd.argoproj.io/compare-options": "ServerSideDiff=true" } };
    return {
      top: [buildApp("team/middle", tag)],
      middle: [
        buildApp("team/applied", tag, {
          sources: [
            { ...source, path: "applied" },
            { ...source, ref: "values" },
          ],
        }),
        buildApp("replaced", tag, { policy: { ...AUTO_PRUNE_POLICY, syncOptions: ["Replace=true"] } }),
        buildApp("compared", tag, {
          metadata: serverDiff,
          policy: { ...AUTO_PRUNE_POLICY, syncOptions: ["ServerSideApply=true"] },
        }),
      ],
      ...Object.fromEntries(["applied", "replaced", "compared"].map((name) => [name, buildJobs(name, version)])),
    };
  });
  await waitForApp(sandbox(), "team/applied", matchStatusMessage(/error when patching.*immutable/));
  await waitForApp(sandbox(), "replaced", matchStatusMessage(/error when replacing/));
  await waitForApp(sandbox(), "compared", matchStatusMessage(/ComparisonError/));

  const { findings, config, writes } = await runDoctor();
  expect([writes, findings.map(({ topic, object }) => `${topic}: ${object}`).toSorted()]).toEqual([
    [],
    ["applied", "compared", "replaced"].map((name) => `immutable Job: Job default/${name}`),
  ]);
  expect(findings.find(({ object }) => object.endsWith("applied")).chain).toMatch(
    /^Application argocd\/top waits for Application team\/middle, which waits for Application team\/applied, which waits for Job/,
  );

  const sections = { applications: load(config).config["runbooks:applications"] };
  expect((await expectRunSucceeds(runPreview, sections)).writes).toEqual([]);
  const { outputs } = await expectRunSucceeds(runUp, sections);
  expect(outputs["applications.argocd-top"].applications).toHaveLength(5);
  for (const name of ["applied", "replaced", "compared"])
    expect((await readObject(JOB, name)).spec.template.spec.containers[0].image).toBe("image:2");
  await expectNoChanges(sections);
  expect((await runDoctor()).findings).toEqual([]);
});

test("a refresh that Argo CD has lost from its cache is requested again", async () => {
  // Renames the annotation in every response, so that the controller's cache never has a request with this value.
  const hideRefreshRequest = async (exchange) => {
    if (!exchange.url.pathname.includes("/applications")) return;
    delete exchange.headers["accept-encoding"];
    const response = await exchange.forward();
    if (!response) return;
    const { clientResponse, dropConnection } = exchange;
    clientResponse.writeHead(response.statusCode, { "content-type": "application/json" }).flushHeaders();
    createInterface({ input: response })
      .on("line", (line) =>
        clientResponse.write(
          `${line.replaceAll(`"${REFRESH_ANNOTATION}":"normal"`, '"example.test/hidden":"normal"')}\n`,
        ),
      )
      .on("close", () => clientResponse.end())
      .on("error", dropConnection);
  };
  const argo = await startProxy(sandbox().controlPlane, hideRefreshRequest, "admin");
  await sandbox().restartArgoController(argo.kubeconfig);
  onTestFinished(() => sandbox().restartArgoController());
  commitRelease("lost-refresh", { "lost-refresh": [buildConfigMap("lost-refresh")] });
  await createManifests(buildApp("lost-refresh", "lost-refresh"));
  await waitForApp(sandbox(), "lost-refresh");

  await patchObject(sandbox(), getAppRef("lost-refresh"), {
    metadata: { annotations: { [REFRESH_ANNOTATION]: "normal" } },
  });
  const { attempts } = await expectRunSucceeds(runUp, buildSections("lost-refresh"));
  expect(attempts).toContainEqual(
    expect.objectContaining({ verb: "remind", object: "Application argocd/lost-refresh" }),
  );
  expect(isRefreshing(await readApp(sandbox(), "lost-refresh"))).toBe(false);
});

describe("operations", () => {
  test("a running sync is not stopped", async () => {
    const slow = buildDeployment("default/slow", IMAGES.neverReady);
    commitRelease("running", {
      running: [slow, buildConfigMap("after-slow", "1", { annotations: { "argocd.argoproj.io/sync-wave": "1" } })],
    });
    await createManifests(buildApp("running", "running"));
    await waitForApp(sandbox(), "running", matchStatusMessage(/waiting for healthy state/));
    const { startedAt } = (await readApp(sandbox(), "running")).status.operationState;
    const upRun = startSteps(buildStackConfig(sandbox(), buildSections("running")));
    await expect.poll(() => upRun.output).toContain("waiting for Application argocd/running");
    const listPods = async () =>
      (await sandbox().client.list({ ...POD, labels: { "app.kubernetes.io/name": "slow" } })).items;
    await expect.poll(listPods).toHaveLength(1);
    const [pod] = await listPods();
    await sandbox().client.write(
      buildStatusPatch(pod, { phase: "Running", conditions: [{ type: "Ready", status: "True" }] }),
    );
    expect((await upRun.finished).code).toBe(0);
    expect((await readApp(sandbox(), "running")).status.operationState).toMatchObject({
      startedAt,
      phase: "Succeeded",
    });
  });

  test("a sync that hangs on a superseded revision is stopped", async () => {
    const later = buildConfigMap("after-hung", "1", { annotations: { "argocd.argoproj.io/sync-wave": "1" } });
    commitRelease("hung-1", { hung: [buildDeployment("default/hung", IMAGES.neverReady), later] });
    commitRelease("hung-2", { hung: [buildDeployment("default/hung", "fixed"), later] });
    await createManifests(buildApp("hung", "hung-1"));
    await waitForApp(sandbox(), "hung", matchStatusMessage(/waiting for healthy state/));
    await setTargetRevision(sandbox(), "hung", "hung-2");
    await waitForApp(
      sandbox(),
      "hung",
      (hung) => hasValidComparison(hung) && isOperationRunning(hung) && isOperationSuperseded(hung),
    );
    expect(await getFindings("hung")).toMatchObject([
      { topic: "operation", chain: expect.stringContaining("older release") },
    ]);
    await expectRunSucceeds(runUp, buildSections("hung"));
    expect(await readObject(CONFIG_MAP, "after-hung")).toBeDefined();
  });

  test("a state without its operation is cleared, and an operation without a state is awaited", async () => {
    await installAndUpgrade("partial", (version) => ({ partial: [buildConfigMap("partial", version)] }), {
      policy: MANUAL_SYNC_POLICY,
    });
    await waitForApp(sandbox(), "partial", ({ status }) => status.sync.status === "OutOfSync");
    await patchObject(sandbox(), getAppRef("partial"), {
      status: { operationState: { phase: "Running", finishedAt: null } },
    });
    await expectRunSucceeds(runUp, buildSections("partial"));
    expect((await readObject(CONFIG_MAP, "partial")).data.version).toBe("2");

    await sandbox().controlPlane.processes.stop([ARGO_CONTROLLER]);
    await patchObject(sandbox(), getAppRef("partial"), {
      operation: { sync: {}, initiatedBy: { username: "other-user" } },
      status: { operationState: null },
    });
    const upRun = startSteps(buildStackConfig(sandbox(), buildSections("partial")));
    await expect
      .poll(() => upRun.output)
      .toContain("waiting for Application argocd/partial")
      .finally(() => sandbox().restartArgoController());
    expect((await upRun.finished).code).toBe(0);
    expect((await readApp(sandbox(), "partial")).status.operationState).toMatchObject({
      phase: "Succeeded",
      operation: { initiatedBy: { username: "other-user" } },
    });
  });
});

test("a closed sync window is reported, even if it allows manual syncs", async () => {
  await installAndUpgrade("night", (version) => ({ night: [buildConfigMap("night", version)] }), {
    policy: MANUAL_SYNC_POLICY,
  });
  const project = buildRef({ ...APPLICATION, kind: "AppProject" }, "argocd/default");
  await patchObject(sandbox(), project, {
    spec: {
      syncWindows: [{ kind: "deny", schedule: "* * * * *", duration: "1h", applications: ["nig*"], manualSync: true }],
    },
  });
  await waitForApp(sandbox(), "night", ({ status }) => status.sync.status === "OutOfSync");
  await expectPreflightError(
    buildSections("night"),
    { code: "argocd/sync-window-closed", object: "Application argocd/night" },
    "the deny window",
  );
  expect(await getFindings("night")).toMatchObject([{ topic: "sync window" }]);

  const runAs = (kubeconfig, fields) =>
    recordWrites(sandbox(), () => runUp(buildStackConfig(sandbox(), buildSections("night", fields), kubeconfig)));
  const forbidProjects = async (pattern) =>
    (
      await startProxy(
        sandbox().controlPlane,
        async ({ url, respond }) => void (pattern.test(url.pathname) && respond(403)),
      )
    ).kubeconfig;
  const [withoutList, withoutGet] = [await forbidProjects(/appprojects$/), await forbidProjects(/appprojects/)];
  expect(await runAs(withoutList)).toMatchObject({
    code: 1,
    writes: [],
    errors: [{ code: "argocd/sync-window-closed" }],
  });
  expect(await runAs(withoutGet, { acceptUnknownSyncWindows: "other" })).toMatchObject({
    code: 1,
    writes: [],
    errors: [{ code: "argocd/sync-window-unreadable", hint: expect.stringContaining("list default under") }],
  });
  await patchObject(sandbox(), project, { spec: { syncWindows: null } });
  const accepted = await runAs(withoutGet, { acceptUnknownSyncWindows: "default" });
  expect([accepted.code, (await readObject(CONFIG_MAP, "night")).data.version], accepted.output).toEqual([0, "2"]);
});

test("a global project's window blocks the run, as it blocks Argo CD's own sync", async ({ onTestFinished }) => {
  await installAndUpgrade("frozen", (version) => ({ frozen: [buildConfigMap("frozen", version)] }), {
    policy: MANUAL_SYNC_POLICY,
  });
  const syncWindows = [{ kind: "deny", schedule: "* * * * *", duration: "1h", applications: ["frozen"] }];
  await createObjects(
    sandbox().client,
    buildManifest({ ...APPLICATION, kind: "AppProject" }, "argocd/freeze", { spec: { syncWindows } }),
  );
  const setGlobalProjects = (globalProjects) =>
    patchObject(sandbox(), buildRef(CONFIG_MAP, "argocd/argocd-cm"), { data: { globalProjects } });
  await setGlobalProjects(
    "- projectName: freeze\n  labelSelector:\n    matchExpressions: [{ key: exempt, operator: DoesNotExist }]",
  );
  onTestFinished(() => setGlobalProjects(null));
  // Argo CD caches the merged project until the project itself changes.
  await patchObject(sandbox(), buildRef({ ...APPLICATION, kind: "AppProject" }, "argocd/default"), {
    metadata: { labels: { tier: "prod" } },
  });
  await waitForApp(sandbox(), "frozen", ({ status }) => status.sync.status === "OutOfSync");
  await expectPreflightError(buildSections("frozen"), "argocd/sync-window-closed", "AppProject argocd/freeze");

  await patchObject(sandbox(), buildRef(APPLICATION, "argocd/frozen"), { operation: { sync: {} } });
  await waitForApp(sandbox(), "frozen", matchStatusMessage(/blocked by sync window/));
});

test("a sync that was approved at one revision does not run at another", async () => {
  await installAndUpgrade("moved", (version) => ({ moved: [buildConfigMap("moved", version)] }), {
    policy: MANUAL_SYNC_POLICY,
  });
  await waitForApp(
    sandbox(),
    "moved",
    (moved) => hasValidComparison(moved) && moved.status.sync.status === "OutOfSync",
  );
  let hasMoved = false;
  // The Lease is taken after the plan is approved, and before the first write.
  const proxy = await startProxy(sandbox().controlPlane, async ({ requestName }) => {
    if (hasMoved || !requestName.startsWith("POST leases")) return;
    hasMoved = true;
    commitRelease("moved-3", { moved: [buildConfigMap("moved", "3")] });
    await setTargetRevision(sandbox(), "moved", "moved-3");
  });
  const result = await runUp(buildStackConfig(sandbox(), buildSections("moved"), proxy.kubeconfig));
  expectErrors(result, { code: "plan/not-approved", object: "Application argocd/moved" }, "for revision");
  expect((await readObject(CONFIG_MAP, "moved")).data.version).toBe("1");
  await expectRunSucceeds(runUp, buildSections("moved"));
  expect((await readObject(CONFIG_MAP, "moved")).data.version).toBe("3");
});

test("a Degraded child is awaited until its timeout, and an ignored child affects neither the run nor its parent", async () => {
  commitRelease("parent", {
    parent: [buildApp("flapping", "parent"), buildApp("stable", "parent")],
    flapping: [buildDeployment("default/flapping", "x")],
    stable: [buildConfigMap("stable")],
  });
  await createManifests(buildApp("parent", "parent"));
  await waitForApp(sandbox(), "flapping");
  await waitForApp(sandbox(), "parent");
  const setSkipReconcile = (value, status) =>
    patchObject(sandbox(), getAppRef("flapping"), {
      metadata: { annotations: { "argocd.argoproj.io/skip-reconcile": value } },
      status,
    });
  await setSkipReconcile("true", { health: { status: "Degraded" } });
  await patchObject(sandbox(), getAppRef("parent"), {
    metadata: { annotations: { "argocd.argoproj.io/refresh": "normal" } },
  });
  await waitForApp(sandbox(), "parent", ({ status }) => status.health.status === "Degraded");
  await expectNoChanges(buildSections("parent", { ignore: "flapping" }));

  await patchObject(sandbox(), getAppRef("flapping"), { status: { reconciledAt: "2100-01-01T00:00:00Z" } });
  const result = await run(runUp, buildSections("parent", { patience: "300ms" }));
  expectErrors(
    result,
    { code: "run/degraded-timeout", object: "Application argocd/flapping" },
    /300ms.*Synced, Degraded/,
  );
  const upRun = startSteps(buildStackConfig(sandbox(), buildSections("parent")));
  await expect.poll(() => upRun.output).toContain("waiting for");
  await setSkipReconcile(null, { reconciledAt: null });
  expect((await upRun.finished).code).toBe(0);
});

test("a sync with a permanent error fails immediately, with the resource's message", async () => {
  commitRelease("broken", { broken: [buildDeployment("default/broken", "x", -1)] });
  await createManifests(buildApp("broken", "broken"));
  const result = await run(runUp, buildSections("broken", { patience: "1h" }));
  expectErrors(
    result,
    { code: "argocd/sync-failed", object: "Application argocd/broken" },
    /Deployment broken: .*spec\.replicas/,
  );
});

test("a Job that is immutable again after its replacement fails the run", async () => {
  const buildRelease = (image) => ({ unstable: [buildJob("default/unstable", image)] });
  await installAndUpgrade("unstable", buildRelease, { policy: MANUAL_SYNC_POLICY });
  await waitForApp(sandbox(), "unstable", ({ status }) => status.sync.status === "OutOfSync");
  // Simulates a chart with a random value: the replacement Job differs from the next rendering.
  const proxy = await startProxy(sandbox().controlPlane, async (exchange) => {
    if (exchange.requestName !== "DELETE jobs/unstable") return;
    await exchange.forward();
    await createManifests(buildJob("default/unstable", "another rendering"));
  });
  const result = await runUp(buildStackConfig(sandbox(), buildSections("unstable"), proxy.kubeconfig));
  expectErrors(result, { code: "argocd/job-nondeterministic", object: "Job default/unstable" });
  expect(
    proxy.writes.filter(({ method, requestName }) => method === "DELETE" && requestName.includes("jobs")),
  ).toHaveLength(1);
});

test("a child that deploys to another cluster is awaited, and local objects of the same name are not changed", async () => {
  // Under another host name, the sandbox's own API server is indistinguishable from a remote cluster.
  const { controlPlane } = sandbox();
  const server = `https://localhost:${controlPlane.ports.api}`;
  const config = JSON.stringify({
    bearerToken: controlPlane.tokens.admin,
    tlsClientConfig: { caData: encodeBase64(controlPlane.tls.cert) },
  });
  await createManifests(
    buildManifest(SECRET, "argocd/remote", {
      metadata: { labels: { "argocd.argoproj.io/secret-type": "cluster" } },
      stringData: { name: "remote", server, config },
    }),
  );
  await installAndUpgrade("local", (version, tag) => ({
    local: [buildApp("remote", tag, { destination: { server, namespace: "default" } })],
    remote: [buildJob("default/remote", `image:${version}`)],
  }));
  await waitForApp(sandbox(), "remote", matchStatusMessage(/immutable/));
  const { uid } = (await readObject(JOB, "remote")).metadata;
  const result = await run(runUp, buildSections("local", { patience: "300ms" }));
  expectErrors(result, {
    code: "run/degraded-timeout",
    object: "Application argocd/remote",
    message: expect.stringContaining("immutable"),
  });
  expect((await readObject(JOB, "remote")).metadata.uid).toBe(uid);
});

test("an undeclared Application with a conflicting node port is pruned first, at a manual root only with prune", async () => {
  await installAndUpgrade(
    "ports",
    (version, tag) => ({
      ports: [buildApp(`port-${version}`, tag), buildApp("later", tag, { wave: 1 })],
      [`port-${version}`]: [buildNodePortService(`default/port-${version}`)],
      later: [buildConfigMap("later", version)],
    }),
    { policy: MANUAL_SYNC_POLICY },
  );
  expectErrors(await run(runUp, buildSections("ports")), "argocd/pruning-disabled", "Set prune: true");
  expect(await readObject(SERVICE, "port-1")).toBeDefined();
  await waitForApp(sandbox(), "port-2", matchStatusMessage(/already allocated/));
  const { findings, config } = await runDoctor();
  expect(findings.find(({ roots }) => roots.includes("argocd/ports"))).toMatchObject({
    topic: "port conflict",
    object: "Service default/port-1",
  });
  expect(config).toMatch(/root: argocd\/ports\n +# prune: true/);

  const { output } = await expectRunSucceeds(runUp, buildSections("ports", { prune: true }));
  expect(output).toContain("Node port 31443 is down from the deletion of Service default/port-1");
  expect([await readApp(sandbox(), "port-1"), (await readObject(SERVICE, "port-2")).spec.ports[0].nodePort]).toEqual([
    undefined,
    31443,
  ]);
});

test("an orphaned webhook that blocks a sync is removed only with its opt-in, and a third-party finalizer is kept", async () => {
  const guarded = { labels: { guarded: "yes" } };
  await installAndUpgrade(
    "gate",
    (version) => ({
      gate: [
        buildConfigMap("gate"),
        version === "1"
          ? buildConfigMap("pinned", "1", { finalizers: ["example.test/pin"] })
          : buildConfigMap("gated", "1", guarded),
      ],
    }),
    { policy: MANUAL_SYNC_POLICY },
  );
  await createManifests(
    buildWebhookConfiguration("leftover", [
      buildWebhook("gone.example.test", "gone", { objectSelector: { matchLabels: guarded.labels } }, "configmaps"),
    ]),
  );
  await waitForWebhookRejection(sandbox().client, buildConfigMap("x", "1", guarded));
  expectErrors(await run(runUp, buildSections("gate")), "webhook/orphaned");

  const upRun = startSteps(
    buildStackConfig(sandbox(), buildSections("gate", { prune: true, removeOrphanedWebhooks: true })),
  );
  await expect.poll(() => upRun.output).toMatch(/ConfigMap default\/pinned: .*example\.test\/pin/);
  await expect.poll(() => sandbox().client.get(buildRef(VALIDATING_WEBHOOKS, "leftover"))).toBeUndefined();
  // Doctor reports a finalizer only after a grace period, which it measures with the Date header of the responses.
  const proxy = await startProxy(sandbox().controlPlane, async (exchange) => {
    const response = await exchange.forward();
    if (response) response.headers.date = new Date(Date.now() + 60_000).toUTCString();
  });
  expect((await runDoctor(proxy.kubeconfig)).config).toMatch(/# +removeFinalizers: \[example\.test\/pin\]/);
  await patchObject(sandbox(), buildRef(CONFIG_MAP, "default/pinned"), { metadata: { finalizers: null } });
  const { code, output } = await upRun.finished;
  expect([code, await readObject(CONFIG_MAP, "gated")], output).toEqual([0, expect.anything()]);
});

test("doctor reports abandoned overrides, and its request count is the same for ten times the Applications", async () => {
  await sandbox().controlPlane.processes.stop([ARGO_CONTROLLER]);
  const stuck = await readApp(sandbox(), "remote");
  await deleteAllObjects(sandbox(), APPLICATION);
  const record = JSON.stringify({
    format: 1,
    holds: [{ name: "replica count", run: "dead", step: "any", order: 1, intact: [], restore: {} }],
  });
  await patchObject(sandbox(), buildRef(DEPLOYMENT, "default/flapping"), {
    metadata: { labels: { "pulumi-runbooks/held": "true" }, annotations: { "pulumi-runbooks/holds": record } },
  });

  const requestCounts = [];
  for (const [from, to] of [
    [0, 5],
    [5, 50],
  ]) {
    for (let index = from; index < to; index++) {
      const { spec, status, operation } = JSON.parse(
        JSON.stringify({ ...stuck, metadata: {} })
          .replaceAll(/https:\/\/localhost:\d+/g, "https://kubernetes.default.svc")
          .replaceAll(/(\\?")remote(\\?")/g, `$1remote-${index}$2`),
      );
      status.operationState.finishedAt = "2100-01-01T00:00:00Z";
      await createManifests(
        buildJob(`default/remote-${index}`, IMAGES.neverDone),
        buildManifest(APPLICATION, `team/copy-${index}`, { spec, status, operation }),
      );
    }
    let requestCount = 0;
    const { findings } = await runDoctor(
      (await startProxy(sandbox().controlPlane, async () => void requestCount++)).kubeconfig,
    );
    expect([findings.filter(({ topic }) => topic === "immutable Job").length, findings.at(-1).topic]).toEqual([
      to,
      "hold",
    ]);
    requestCounts.push(requestCount);
  }
  expect(requestCounts[1]).toBe(requestCounts[0]);

  // A running retry has no error. It fails again as soon as doctor starts to wait.
  const setOperationState = (operationState) =>
    patchObject(sandbox(), buildRef(APPLICATION, "team/copy-0"), { status: { operationState } });
  const { operationState } = (await readApp(sandbox(), "team/copy-0")).status;
  await patchObject(sandbox(), buildRef(APPLICATION, "team/copy-0"), { operation: { sync: {} } });
  await setOperationState({ phase: "Running", retryCount: 1, finishedAt: null, syncResult: null });
  const endRetry = async ({ isWatch }) =>
    void (isWatch && (await setOperationState({ ...operationState, phase: "Running" })));
  const { findings } = await runDoctor((await startProxy(sandbox().controlPlane, endRetry)).kubeconfig);
  expect(findings.map(({ object }) => object)).toContain("Job default/remote-0");
});
