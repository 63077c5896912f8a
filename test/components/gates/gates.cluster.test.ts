// Ready and `runbook wait` against the real API server and controller manager.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { Client } from "../../../kubernetes/client.ts";
import {
  CONFIG_MAP,
  CRD,
  DEPLOYMENT,
  JOB,
  NAMESPACE,
  POD,
  SECRET,
  VALIDATING_WEBHOOKS,
} from "../../../kubernetes/kinds.ts";
import { buildJob } from "../../../sandbox/edge/workloads.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, buildSchemalessCrd, createObjects, installCrds } from "../../../sandbox/manifests.ts";
import {
  buildGateDeployment,
  createPod,
  mockMonotonicClock,
  OSM,
  OSM_CRDS,
  OSM_DEPLOYMENTS,
  READY_POD_STATUS,
  setStatus,
  startGate,
  startWebhook,
  UNREADY_POD_STATUS,
  waitForWebhookRejection,
} from "../../support/gates.ts";
import { buildTlsSecret, issueTestCertificate } from "../../support/pki.ts";
import { CLI_PATH, createTemporaryDirectory, startProcess } from "../../support/project.ts";
import { startProxy } from "../../support/proxy.ts";
import { buildRef, buildStackConfig, deleteObject, patchObject, useSandbox } from "../../support/sandbox.ts";
import { runPreview } from "../../support/steps.ts";

const sandbox = useSandbox();
let [namespace, count] = ["", 0];
beforeEach(() => createManifests(buildManifest(NAMESPACE, (namespace = `test-${++count}`))));

const qualifyName = (name) => `${namespace}/${name}`;
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const createWebPod = (name, status, metadata) => createPod(sandbox(), qualifyName(name), "web", status, metadata);
const setPodStatus = (name, status) => setStatus(sandbox(), POD, qualifyName(name), status);
const startObjectGate = (...objects) =>
  startGate(sandbox().client, { objects: objects.map((check) => ({ namespace, ...check })) });
const WEB = { kind: "Pod", selector: "app=web" };

describe("a set of pods", () => {
  test("is awaited while it is empty, too small or not ready, ignoring finished pods", async () => {
    await Promise.all([
      createWebPod("evicted", { phase: "Failed", reason: "Evicted" }),
      createWebPod("done", { phase: "Succeeded" }),
    ]);
    const run = startObjectGate({ ...WEB, minCount: 2 });
    await run.expectWait(/0 of at least 2 exist$/);
    await createWebPod("one", READY_POD_STATUS);
    await run.expectWait(/1 of at least 2 exist$/);
    await createWebPod("two", UNREADY_POD_STATUS);
    await run.expectWait(/^Pod .*two: phase is Running; Ready is False$/);
    await setPodStatus("two", READY_POD_STATUS);
    await run.expectSuccess();
  });

  test("neither passes on a terminating pod nor waits for one", async () => {
    for (const [name, status] of Object.entries({ ready: READY_POD_STATUS, unready: UNREADY_POD_STATUS })) {
      await createWebPod(name, status, { finalizers: ["sandbox.test/stay"] });
      await deleteObject(sandbox(), buildRef(POD, qualifyName(name)));
    }
    const run = startObjectGate(WEB);
    await run.expectWait(/0 of at least 1 exist$/);
    await createWebPod("replacement", READY_POD_STATUS);
    await run.expectSuccess();
  });

  test("does not pass on the old revision, or on some of the desired pods", async () => {
    const deployment = buildRef(DEPLOYMENT, qualifyName("web"));
    await createManifests(buildGateDeployment(qualifyName("web")));
    await startObjectGate(WEB).expectSuccess();
    await patchObject(sandbox(), deployment, {
      spec: { paused: true, template: { metadata: { annotations: { v: "2" } } } },
    });
    const run = startObjectGate(WEB);
    await run.expectWait(/^Deployment .*web: 0 of 1 pods are updated$/);
    await patchObject(sandbox(), deployment, { spec: { paused: false, replicas: 3 } });
    await run.expectSuccess();
    expect((await sandbox().client.get(deployment)).status).toMatchObject({
      replicas: 3,
      updatedReplicas: 3,
      availableReplicas: 3,
    });
  });
});

describe("a gate", () => {
  test("follows a named pod that is replaced", async () => {
    await createWebPod("one", UNREADY_POD_STATUS);
    const run = startObjectGate({ kind: "po", name: "one" });
    await run.expectWait(/Ready is False/);
    await deleteObject(sandbox(), buildRef(POD, qualifyName("one")));
    await run.expectWait(/not found/);
    await createWebPod("one", READY_POD_STATUS);
    await run.expectSuccess();
  });

  test("requires all checks to pass at the same time", async () => {
    await Promise.all([createWebPod("one", READY_POD_STATUS), createWebPod("two", UNREADY_POD_STATUS)]);
    const run = startObjectGate({ kind: "Pod", name: "one" }, { kind: "Pod", name: "two" });
    await run.expectWait(/^Pod .*two/);
    await setPodStatus("one", UNREADY_POD_STATUS);
    await setPodStatus("two", READY_POD_STATUS);
    await run.expectWait(/^Pod .*one: .*False$/);
    await setPodStatus("one", READY_POD_STATUS);
    await run.expectSuccess();
  });

  test("checks immediately, and sends no request while nothing changes", async () => {
    const names = Array.from({ length: 12 }, (_, index) => `p${index}`);
    await Promise.all(names.map((name) => createWebPod(name, READY_POD_STATUS)));
    const proxy = await startProxy(sandbox().controlPlane);
    const client = await Client.connect(proxy);
    const listPodRequests = () =>
      proxy.reads.map(({ requestName }) => requestName).filter((requestName) => requestName.endsWith("pods"));
    await startGate(client, { objects: [{ kind: "Pod", namespace, names }] }).expectSuccess();
    expect(listPodRequests()).toEqual(["GET pods"]);

    const firstIndex = proxy.reads.length;
    const run = startGate(client, { objects: [{ ...WEB, namespace, minCount: 13 }] });
    await expect.poll(listPodRequests).toContain("WATCH pods");
    // The progress line follows the first plan by more than the shortest polling interval.
    await run.waitForLog(/waiting for/);
    const sentRequests = proxy.reads.slice(firstIndex).map(({ requestName }) => requestName);
    expect(sentRequests, "no request is repeated").toEqual([...new Set(sentRequests)]);
  });

  test("waits for a running Job, and fails as soon as the Job fails or failOn matches", async () => {
    const backup = buildJob(qualifyName("backup"), IMAGES.neverDone);
    await createManifests({ ...backup, spec: { ...backup.spec, backoffLimit: 0 } });
    const runs = [undefined, "condition=complete"].map((predicate) =>
      startObjectGate({ kind: "job", name: "backup", for: predicate }),
    );
    const failOnRun = startObjectGate({
      kind: "pods",
      all: true,
      minCount: 2,
      failOn: "jsonpath={.status.reason}=Evicted",
    });
    await runs[0].expectWait(/not complete/);
    await failOnRun.expectWait(/1 of at least 2 exist$/);
    const [{ metadata }] = (await sandbox().client.list({ ...POD, namespace })).items;
    await setPodStatus(metadata.name, { phase: "Failed", reason: "Evicted" });
    await failOnRun.expectFailure("gate/terminal-state", /\{.status.reason\} is Evicted/);
    for (const run of runs)
      await run.expectFailure(/Job .*backup will not become ready: Failed is True: BackoffLimitExceeded/);
    expect((await sandbox().client.get(buildRef(JOB, qualifyName("backup")))).status.failed).toBe(1);
  });

  test("restarts the stableFor period when a check stops passing", async () => {
    const MINUTE_MS = 60_000;
    const advanceClock = mockMonotonicClock();
    await createWebPod("one", READY_POD_STATUS);
    const run = startGate(sandbox().client, { objects: [{ ...WEB, namespace }], stableFor: "30m", timeout: "1h" });
    await run.expectWait(/^nothing/);
    advanceClock(20 * MINUTE_MS);
    await setPodStatus("one", UNREADY_POD_STATUS);
    await run.expectWait(/Ready is False/);
    const recoveredAt = performance.now();
    await setPodStatus("one", READY_POD_STATUS);
    await run.expectWait(/^nothing/);
    // Each annotation triggers a plan, which reads the advanced clock.
    for (let minute = 1; !run.isFinished; minute++) {
      advanceClock(MINUTE_MS);
      await patchObject(sandbox(), buildRef(POD, qualifyName("one")), {
        metadata: { annotations: { minute: String(minute) } },
      });
    }
    await run.expectSuccess();
    expect(performance.now() - recoveredAt).toBeGreaterThan(30 * MINUTE_MS);
  });

  test("waits for output fields, and returns a Secret's fields decoded under secrets", async () => {
    await createWebPod("one", READY_POD_STATUS);
    const run = startObjectGate(
      { kind: "Pod", name: "one", outputs: { address: ".status.podIP", image: "{.spec.containers[0].image}" } },
      { ...WEB, outputs: { names: ".metadata.name" } },
      { kind: "Secret", name: "db", outputs: { password: "{.data.db\\.password}" } },
    );
    await run.expectWait(/.status.podIP is not set\nSecret .*db: not found/);
    await Promise.all([
      setPodStatus("one", { podIP: "127.0.0.9" }),
      createManifests(buildManifest(SECRET, qualifyName("db"), { stringData: { "db.password": "hunter2" } })),
    ]);
    expect(await run.expectSuccess()).toEqual({
      address: "127.0.0.9",
      image: IMAGES.neverReady,
      names: ["one"],
      secrets: { password: "hunter2" },
    });
  });

  test.for([
    [{ kind: "ConfigMap", name: "x" }, "gate/no-status-rule", /condition=TYPE/],
    [{ kind: "Deploymnet", name: "x" }, "target/unknown-kind", /the kind Deploymnet/],
    [{ kind: "pdo", name: "x", for: "delete" }, "target/unknown-kind"],
    [{ kind: "Deploymnet", name: "x", for: "create" }, "target/unknown-kind", /Did you mean Deployment \(apps\/v1\)/],
    [{ kind: "Widget", apiVersion: "apps/v1", name: "x", for: "create" }, "target/unknown-kind", /Widget in apps/],
    [{ kind: "Pod", name: "Old_Pod", for: "delete" }, "target/invalid-name"],
    [{ kind: "Pod", name: "x", namespace: undefined }, "target/wrong-scope"],
    [{ kind: "Pod", selector: "app in web" }, /unable to parse requirement/],
  ])("rejects %j", ([check, ...expectations]) => startObjectGate(check).expectFailure(...expectations));

  test("after a predecessor, fails the preview for a misspelled kind, and defers an unknown kind", async () => {
    const previewDeletion = (kind) => {
      const gates = {
        first: { objects: { kind: "ConfigMap", name: qualifyName("later"), for: "create" } },
        second: { after: "gates.first", objects: { kind, name: qualifyName("x"), for: "delete" } },
      };
      return runPreview(buildStackConfig(sandbox(), { gates }));
    };
    expect(await previewDeletion("Deploymnet")).toMatchObject({
      code: 1,
      output: expect.stringContaining("Did you mean Deployment"),
    });
    expect(await previewDeletion("Migration")).toMatchObject({ code: 0 });
  });

  test("for a deletion, names a near match of an object that does not exist", async () => {
    await createManifests(buildManifest(CONFIG_MAP, qualifyName("settings")));
    const objects = { kind: "ConfigMap", name: qualifyName("setings"), for: "delete" };
    const { code, output } = await runPreview(buildStackConfig(sandbox(), { gates: { gone: { objects } } }));
    expect([code, output]).toEqual([0, expect.stringContaining("does not exist. Did you mean settings?")]);
  });
});

describe("a CRD", () => {
  const GADGET = { apiVersion: "sandbox.test/v1", kind: "Gadget" };

  test("whose names conflict fails with the server's message, and one that is terminating does not pass", async () => {
    await installCrds(sandbox().client, buildSchemalessCrd(GADGET, "gadgets", "Cluster"));
    await createManifests(
      buildSchemalessCrd(GADGET, "duplicates", "Cluster"),
      buildManifest(GADGET, "stuck", { metadata: { finalizers: ["sandbox.test/stay"] } }),
    );
    await startObjectGate({ kind: "crd", name: "duplicates.sandbox.test" }).expectFailure(
      /NamesAccepted is False: .*already in use/,
    );
    await startObjectGate({ kind: "crd", name: "gadgets.sandbox.test" }).expectSuccess();
    await deleteObject(sandbox(), buildRef(CRD, "gadgets.sandbox.test"));
    await startObjectGate({ kind: "crd", name: "gadgets.sandbox.test" }).expectWait(/terminating/);
  });

  test("that is established but not served does not pass", async () => {
    const definition = buildSchemalessCrd({ ...GADGET, kind: "Hidden" }, "hiddens", "Cluster");
    const [version] = definition.spec.versions;
    await createManifests({ ...definition, spec: { ...definition.spec, versions: [{ ...version, served: false }] } });
    const run = startObjectGate({ kind: "crd", name: "hiddens.sandbox.test" }, { kind: "APIService", name: "v1.apps" });
    await run.expectWait(/not in API discovery yet$/);
    await patchObject(sandbox(), buildRef(CRD, "hiddens.sandbox.test"), { spec: { versions: [version] } });
    await run.expectSuccess();
  });
});

describe("a webhook", () => {
  async function installWebhook(fields) {
    const webhook = await startWebhook();
    const namespaceSelector = { matchLabels: { "kubernetes.io/metadata.name": namespace } };
    await createManifests(webhook.buildConfiguration(namespace, "", "configmaps", { namespaceSelector, ...fields }));
    onTestFinished(
      async () => (await deleteObject(sandbox(), buildRef(VALIDATING_WEBHOOKS, namespace)), void webhook.close()),
    );
    return webhook;
  }
  const startWebhookGate = (fields, options) =>
    startGate(sandbox().client, {
      webhooks: [
        { configuration: namespace, object: { ...CONFIG_MAP, metadata: { namespace }, ...fields }, ...options },
      ],
    });

  test("that denies is not ready unless a denial is accepted, and nothing is stored", async () => {
    const webhook = Object.assign(await installWebhook(), { mode: "deny" });
    await waitForWebhookRejection(sandbox().client, buildManifest(CONFIG_MAP, qualifyName("probe")));
    webhook.reviews.length = 0;
    await startWebhookGate({}, { acceptDenial: true }).expectSuccess();
    expect(webhook.reviews.length).toBeGreaterThan(0);
    const run = startWebhookGate();
    await run.expectWait(/denied the request: denied by the test/);
    webhook.mode = "allow";
    await run.expectSuccess();
    expect(webhook.reviews.every(({ dryRun }) => dryRun)).toBe(true);
    expect((await sandbox().client.list({ ...CONFIG_MAP, namespace })).items).toEqual([]);
  });

  test("is not ready after a dry run that it does not intercept, or that is invalid", async () => {
    await startWebhookGate().expectWait(/the webhook configuration does not exist/);
    await installWebhook({ objectSelector: { matchExpressions: [{ key: "skip", operator: "DoesNotExist" }] } });
    for (const fields of [
      { kind: "Secret" },
      { metadata: { namespace: "default" } },
      { metadata: { namespace, labels: { skip: "yes" } } },
    ])
      await startWebhookGate(fields).expectWait(/no webhook intercepts/);
    await startWebhookGate({ data: { "no spaces": "" } }).expectFailure("gate/probe-rejected", /invalid/);
  });

  test("that the API server may skip by matchConditions is an error", async () => {
    await installWebhook({ matchConditions: [{ name: "never", expression: "false" }] });
    await startWebhookGate().expectFailure("gate/webhook-skippable", /has matchConditions/);
  });

  test("that fails open is an error", async () => {
    await installWebhook({ failurePolicy: "Ignore" });
    await startWebhookGate().expectFailure("gate/webhook-skippable", /failurePolicy Ignore/);
  });
});

test("the preset waits for the pods, both CRDs and a responding webhook, and for nothing with deploy: false", async () => {
  const webhook = Object.assign(await startWebhook(), { mode: "down" });
  onTestFinished(() => void webhook.close());
  const proxy = await startProxy(sandbox().controlPlane);
  await startGate(await Client.connect(proxy), { preset: "operatingSystemManager", deploy: false }).expectSuccess();
  expect(proxy.reads).toEqual([]);

  const run = startGate(sandbox().client, { preset: "operatingSystemManager" });
  await run.expectWait(
    /manager-webhook in kube-system: 0 of[^]*manager in kube-system: 0 of[^]*profiles.*not found[^]*configs.*not found/,
  );
  await createManifests(
    webhook.buildConfiguration(OSM, OSM, "operatingsystemprofiles"),
    ...OSM_DEPLOYMENTS,
    OSM_CRDS[0],
  );
  await run.expectWait(/^CustomResourceDefinition operatingsystemconfigs.*not found\nwebhook/);
  const profile = buildManifest(
    { apiVersion: `${OSM}/v1alpha1`, kind: "OperatingSystemProfile" },
    qualifyName("probe"),
  );
  await waitForWebhookRejection(sandbox().client, profile);
  await createManifests(OSM_CRDS[1]);
  await run.expectWait(/^webhook .*failed calling webhook/);
  webhook.mode = "allow";
  await run.expectSuccess();
  expect(webhook.reviews[0]).toMatchObject({ dryRun: true, kind: { kind: "OperatingSystemProfile" } });
});

describe("runbook wait", () => {
  /** The kubeconfig has two contexts, and the current context has the test's namespace. */
  function startWaitCommand(...args) {
    const config = JSON.parse(sandbox().controlPlane.renderKubeconfig("operator"));
    config.contexts[0].context.namespace = namespace;
    config.contexts.unshift({ name: "other", context: { ...config.contexts[0].context, namespace: "default" } });
    const KUBECONFIG = join(createTemporaryDirectory(), "config");
    writeFileSync(KUBECONFIG, JSON.stringify(config));
    const run = startProcess(process.execPath, [CLI_PATH, "wait", ...args], { env: { ...process.env, KUBECONFIG } });
    const runKubectl = () =>
      startProcess("kubectl", ["wait", `--cache-dir=${KUBECONFIG}.cache`, ...args], {
        env: { ...process.env, KUBECONFIG },
      }).finished;
    return Object.assign(run, { runKubectl, waitForOutput: (text) => expect.poll(() => run.output).toContain(text) });
  }

  test("a wait for a ready pod takes one request", async () => {
    await createWebPod("one", READY_POD_STATUS);
    const proxy = await startProxy(sandbox().controlPlane);
    const flags = ["--kubeconfig", proxy.kubeconfig, "-n", namespace, "--for=condition=Ready"];
    const { code, output } = await startWaitCommand("pods", "-l", "app=web", ...flags).finished;
    expect([code, proxy.reads.map(({ requestName }) => requestName)], output).toEqual([0, ["GET pods"]]);
  });

  test("matches kubectl's exit code and output for kubectl's syntax", async () => {
    await Promise.all([
      createPod(sandbox(), qualifyName("one"), "cli", READY_POD_STATUS),
      createPod(sandbox(), qualifyName("two"), "cli", READY_POD_STATUS),
    ]);
    await createManifests(buildGateDeployment(qualifyName("api"), { replicas: 0 }));
    for (const args of [
      ["pod/one", "pods/two", "--for=condition=ready", "--timeout=1m30s"],
      ["pod", "one", "two", "--for", "jsonpath={.status.phase}=Running", `-n=${namespace}`],
      ["po", "-l", "app in (cli)", "-A", '--for=jsonpath={.status.conditions[?(@.type=="Ready")].status}=True'],
      ["deploy.apps", "--all", "--for=condition=Available=true"],
      ["deployment.v1.apps/api", "--for=create"],
      ["pod/one", "--for=condition=Ready=false", "--timeout=0"],
    ]) {
      const run = startWaitCommand(...args);
      const [actual, expected] = await Promise.all([run.finished, run.runKubectl()]);
      expect([actual.code, actual.stdout], `${args}: ${actual.output}`).toEqual([expected.code, expected.stdout]);
    }
  });

  test("waits for a deletion, ignoring a replacement with the same name", async () => {
    await Promise.all([createWebPod("one"), createWebPod("two")]);
    const run = startWaitCommand("pod/one", "pod/two", "--for=delete");
    await run.waitForOutput("still exists");
    await deleteObject(sandbox(), buildRef(POD, qualifyName("one")));
    await createWebPod("one");
    await deleteObject(sandbox(), buildRef(POD, qualifyName("two")));
    expect((await run.finished).code, run.output).toBe(0);
  });

  test("explains a timeout and an interruption", async () => {
    await createWebPod("one", {
      containerStatuses: [
        {
          name: "main",
          image: "",
          imageID: "",
          ready: false,
          restartCount: 0,
          state: { waiting: { reason: "ImagePullBackOff" } },
        },
      ],
    });
    const [timedOut, interrupted] = [
      startWaitCommand("pod/one", "--timeout=3s"),
      startWaitCommand("pod/one", "--timeout=-1s"),
    ];
    await interrupted.waitForOutput("waiting for");
    interrupted.child.kill("SIGINT");
    expect(await interrupted.finished).toMatchObject({ code: 130, output: expect.stringContaining("interrupted") });
    expect(await timedOut.finished).toMatchObject({
      code: 1,
      output: expect.stringMatching(
        /run\/timeout.* 3s[^]*increase --timeout[^]*one: phase is Pending; main: ImagePullBackOff/,
      ),
    });
  });

  test("runs the gates of a file, and prints their outputs without secrets", async () => {
    const pair = issueTestCertificate("self", { names: ["self.test"] });
    await createManifests(buildTlsSecret(qualifyName("tls"), pair));
    const file = join(createTemporaryDirectory(), "gates.yaml");
    const objects = [
      { kind: "Secret", name: qualifyName("tls"), outputs: { key: ".data.tls\\.key" } },
      { kind: "ns", name: namespace, outputs: { phase: ".status.phase" } },
    ];
    writeFileSync(
      file,
      JSON.stringify({
        gates: { a: { objects, after: "certificates" } },
        certificates: { b: { secret: qualifyName("tls") } },
      }),
    );
    const { stdout, output } = await startWaitCommand("--gates", file, "--json").finished;
    expect(JSON.parse(stdout), output).toEqual({
      result: "succeeded",
      outputs: { "gates.a": { phase: "Active" }, "certificates.b": expect.objectContaining({ files: {} }) },
    });
  });
});
