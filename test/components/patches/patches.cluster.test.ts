// Patch and ApplicationPatch, with a real Argo CD that may manage their targets.
import { createServer } from "node:https";
import { json } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { hasObservedSpec } from "../../../integrations/argocd/application.ts";
import {
  APPLICATION,
  CONFIG_MAP,
  DEPLOYMENT,
  LEASE,
  MUTATING_WEBHOOKS,
  NAMESPACE,
  SECRET,
  STATEFUL_SET,
  VALIDATING_WEBHOOKS,
} from "../../../kubernetes/kinds.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { buildManifest, buildSchemalessCrd, createObjects } from "../../../sandbox/manifests.ts";
import { listenOnLoopback, LOOPBACK } from "../../../sandbox/processes.ts";
import { encodeBase64 } from "../../../sandbox/tls.ts";
import { buildWebhook, buildWebhookConfiguration } from "../../../sandbox/webhooks.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { AUTO_SYNC_POLICY, buildArgoApp, readApp, waitForApp } from "../../support/argo.ts";
import { createProject } from "../../support/project.ts";
import { startProxy } from "../../support/proxy.ts";
import { buildRef, buildStackConfig, deleteObject, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runDestroy, runPreview, runUp } from "../../support/steps.ts";

const APPLICATION_SET = { ...APPLICATION, kind: "ApplicationSet" };
const sandbox = useSandbox({
  argo: {},
  crds: [buildSchemalessCrd(APPLICATION_SET, "applicationsets", "Namespaced")],
});
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const readObject = (kind, name) => sandbox().client.get(buildRef(kind, `default/${name}`));
const buildConfigMap = (name, fields) => buildManifest(CONFIG_MAP, `default/${name}`, fields);
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);

/** Creates a self-healing Application that declares `manifests`. */
async function createSelfHealingApp(name, manifests, spec) {
  sandbox().repository.commit(name, { [name]: manifests });
  await createManifests(buildArgoApp(sandbox(), name, name, spec));
  await waitForApp(sandbox(), name);
}

const RECORD_ANNOTATION = "pulumi-runbooks/patches";
const buildTarget = (name, kind = "Deployment") => ({ kind, namespace: "default", name });
const getValuesSecret = ({ metadata: { namespace = "kube-system", uid } }) =>
  sandbox().client.get(buildRef(SECRET, `${namespace}/pulumi-runbooks-${uid}`));
const decodeValues = (secret) => Object.values(secret.data).map(atob).join();
/** Returns `operation` (up, preview or destroy) bound to the stack with this name and id. */
const bindToStack = (operation, name, id) => (sections) => operation(sections, { env: { STACK: name, STACK_ID: id } });

describe("Patch", () => {
  test("sets and removes fields, repairs drift, and restores the fields that no other writer has changed", async () => {
    const original = buildDeployment("default/api", "api:1", 3);
    Object.assign(original.metadata, {
      labels: { tier: "old", stays: "yes" },
      finalizers: ["example.test/a", "example.test/b"],
    });
    original.spec.template.spec.containers[0].env = [{ name: "KEPT", value: "1" }];
    await createManifests(original);
    const before = await readObject(DEPLOYMENT, "api");
    const patches = {
      api: {
        ...buildTarget("api", "deploy"),
        set: {
          "spec.replicas": 1,
          "metadata.labels.example.test/paused": true,
          spec: {
            minReadySeconds: 1,
            template: { spec: { containers: [{ name: "main", env: [{ name: "NEW", value: "2" }] }] } },
          },
        },
        remove: "metadata.labels.tier",
        removeFinalizers: ["example.test/b"],
      },
    };
    const previewed = await expectRunSucceeds(runPreview, { patches });
    expect([previewed.writes, previewed.output]).toEqual([[], expect.stringContaining("set spec.replicas: 3 -> 1")]);
    await expectRunSucceeds(runUp, { patches });
    const { metadata, spec } = await readObject(DEPLOYMENT, "api");
    expect([metadata.labels, metadata.finalizers, spec.replicas, spec.template.spec.containers]).toMatchObject([
      { stays: "yes", "example.test/paused": "true" },
      ["example.test/a"],
      1,
      [{ image: "api:1", env: [{ name: "KEPT" }, { name: "NEW", value: "2" }] }],
    ]);
    expect(metadata.labels.tier).toBeUndefined();
    await expectNoChanges({ patches });

    await patchObject(sandbox(), buildRef(DEPLOYMENT, "default/api"), { spec: { replicas: 5 } });
    await expectRunSucceeds(runUp, { patches });
    await patchObject(sandbox(), buildRef(DEPLOYMENT, "default/api"), { spec: { minReadySeconds: 7 } });
    const { output } = await expectRunSucceeds(runDestroy, { patches });
    expect(output).toContain("spec.minReadySeconds of Deployment default/api: changed by another writer");
    expect(output).toContain("restore spec.replicas: 1 -> 5");
    const after = await readObject(DEPLOYMENT, "api");
    expect([after.spec, after.metadata.labels, after.metadata.finalizers]).toEqual([
      { ...before.spec, replicas: 5, minReadySeconds: 7 },
      before.metadata.labels,
      before.metadata.finalizers,
    ]);
    expect(JSON.stringify(after.metadata.annotations ?? {})).not.toContain("pulumi-runbooks");
  });

  test("is idempotent and can be undone when the server adds defaults or omits empty values", async () => {
    const original = buildDeployment("default/filled", "x");
    original.spec.paused = true;
    original.spec.template.spec.initContainers = ["migrate", "seed"].map((name) => ({ name, image: "x" }));
    await createManifests(original);
    const before = await readObject(DEPLOYMENT, "filled");
    const main = "spec.template.spec.containers[name=main]";
    const set = {
      "spec.paused": false,
      "spec.template.metadata.annotations.team": "a",
      [`${main}.env`]: [{ name: "PROXY", value: "" }],
      [`${main}.ports`]: [{ name: "metrics", containerPort: 9090 }],
      [`${main}.livenessProbe.httpGet`]: { port: 9090 },
      "spec.template.spec.containers": [{ name: "side", image: "side" }],
    };
    const patches = {
      it: { ...buildTarget("filled"), set, remove: "spec.template.spec.initContainers[name=migrate]" },
    };
    await expectRunSucceeds(runUp, { patches });
    const { spec } = await readObject(DEPLOYMENT, "filled");
    expect([spec.paused, spec.template.spec.containers]).toMatchObject([
      undefined,
      [{ ports: [{ protocol: "TCP" }], env: [{ name: "PROXY" }] }, { name: "side" }],
    ]);
    await expectNoChanges({ patches });
    const annotations = { foreign: "kept" };
    await patchObject(sandbox(), buildRef(DEPLOYMENT, "default/filled"), {
      spec: { template: { metadata: { annotations } } },
    });
    await expectRunSucceeds(runDestroy, { patches });
    before.spec.template.metadata.annotations = annotations;
    expect((await readObject(DEPLOYMENT, "filled")).spec).toEqual(before.spec);
    await expectPreflightError(
      { patches: { it: { ...buildTarget("filled"), set: { "spec.pausd": false } } } },
      "Did you mean paused?",
    );
  });

  test("does not mistake concurrent changes and server errors for a reverted field", async () => {
    const original = buildDeployment("default/busy", "x");
    original.spec.paused = true;
    await createManifests(original);
    const proxy = await startProxy(sandbox().controlPlane, async (exchange) => {
      if (exchange.requestName !== "DRY RUN busy" || !exchange.url.searchParams.has("fieldValidation")) return;
      await patchObject(sandbox(), buildRef(DEPLOYMENT, "default/busy"), {
        metadata: { annotations: { seen: exchange.id } },
      });
      if (/[13579]$/.test(exchange.id)) exchange.respond(500);
    });
    const patches = { it: { ...buildTarget("busy"), set: { "spec.paused": false } } };
    const { code, output } = await runUp(buildStackConfig(sandbox(), { patches }, proxy.kubeconfig));
    expect([code, (await readObject(DEPLOYMENT, "busy")).spec.paused], output).toEqual([0, undefined]);
    const { plans } = await runPreview(buildStackConfig(sandbox(), { patches }, proxy.kubeconfig));
    expect(plans.map(({ hasWork }) => hasWork)).toEqual([false]);
  });

  test("replaces a list whose items have extra keys, unless those keys are server defaults", async () => {
    const POLICY = { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy" };
    const podSelector = { matchLabels: { role: "web" } };
    const buildRules = (peer, port) => [{ from: [{ podSelector, ...peer }], ports: [{ port: 80, ...port }] }];
    await createManifests(
      buildManifest(POLICY, "default/wide", { spec: { podSelector, ingress: buildRules({ namespaceSelector: {} }) } }),
    );
    const patches = { it: { ...buildTarget("wide", POLICY.kind), set: { "spec.ingress": buildRules() } } };
    await expectRunSucceeds(runUp, { patches });
    expect((await readObject(POLICY, "wide")).spec.ingress).toEqual(buildRules({}, { protocol: "TCP" }));
    await expectNoChanges({ patches });
  });

  test("reports all preflight errors together, before any write", async () => {
    await createManifests(buildConfigMap("fine"), buildDeployment("default/strict", "x"));
    await expectPreflightError(
      {
        patches: {
          fine: { ...buildTarget("fine", "ConfigMap"), set: { "data.a": "1" } },
          duplicate: { ...buildTarget("fine", "cm"), set: { "data.a": "2" } },
          missing: { ...buildTarget("missing"), set: { "spec.replicas": 1 } },
          typo: { ...buildTarget("strict"), set: { "spec.replicaz": 1 } },
          invalid: { ...buildTarget("strict"), set: { "spec.replicas": -1 } },
          kind: { ...buildTarget("strict", "Deploymnet"), set: { "spec.replicas": 1 } },
          similar: { ...buildTarget("strikt"), set: { "spec.replicas": 1 } },
          removal: { ...buildTarget("strict"), remove: "spec.templte.x" },
          valueless: { ...buildTarget("fine", "ConfigMap"), set: { "data.b": null } },
          container: { ...buildTarget("strict"), set: { "spec.template.spec.containers[name=mian].image": "y" } },
          scope: { kind: "Deployment", name: "strict", set: { "spec.paused": true } },
        },
      },
      /patches.fine and patches.duplicate .*data.a/,
      { code: "target/not-found", object: "Deployment default/missing" },
      "default/strikt does not exist. Did you mean strict?",
      { code: "patch/invalid-path", message: expect.stringContaining("spec.replicaz") },
      /excludes spec.templte.x: spec has no field templte\.\s+Next: Did you mean template\?/,
      "data.b under set is or contains null",
      "has no item spec.template.spec.containers[name=mian]. Did you mean main?",
      { code: "patch/rejected", message: expect.stringContaining("greater than or equal to 0") },
      { code: "target/unknown-kind", object: "patches.kind" },
      { code: "target/wrong-scope", object: "patches.scope" },
    );
  });

  test("a predecessor defers a missing target, but no misspelled path and no invalid value", async () => {
    await createManifests(buildDeployment("default/validated", "x", 0));
    const gates = { pending: { objects: [{ kind: "ConfigMap", name: "default/never", for: "create" }] } };
    const buildEntry = (name, set) => ({ ...buildTarget(name), set, after: "gates" });
    const missing = buildEntry("future", { "spec.replicas": 2 });
    expect((await expectRunSucceeds(runPreview, { gates, patches: { missing } })).output).toContain(
      "change Deployment default/future after earlier entries have run: set spec.replicas to 2",
    );
    const patches = {
      path: buildEntry("future", { "spec.replicass": 2 }),
      nested: buildEntry("future", { "spec.template.spec.tolerations": [{ kye: "a" }] }),
      type: buildEntry("future", { "spec.paused": "yes" }),
      invalid: buildEntry("validated", { "spec.replicas": -1 }),
    };
    const { code, output, errors } = await run(runPreview, { gates, patches });
    expect([code, errors], output).toEqual([
      1,
      ["excludes spec.replicass", "has no field kye", "has the type boolean", "greater than or equal to 0"].map(
        (text) => expect.objectContaining({ message: expect.stringContaining(text) }),
      ),
    ]);
  });

  test("a denial by a webhook is deferred only by a predecessor that changes that webhook", async () => {
    const objectSelector = { matchLabels: { guarded: "yes" } };
    await createManifests(
      buildConfigMap("guarded", { metadata: { labels: objectSelector.matchLabels } }),
      buildConfigMap("unrelated"),
      buildWebhookConfiguration("guard", [
        buildWebhook("guard.example.test", "gone", { objectSelector }, "configmaps"),
      ]),
    );
    onTestFinished(() => deleteObject(sandbox(), buildRef(VALIDATING_WEBHOOKS, "guard")));
    const guardedPatch = { verb: "patch", ref: buildRef(CONFIG_MAP, "default/guarded"), body: { data: { a: "1" } } };
    const getDenial = () => sandbox().client.write(guardedPatch, { dryRun: true }).catch(String);
    await expect.poll(getDenial).toContain("guard.example.test");
    const buildSections = (first) => ({
      patches: {
        first,
        it: { ...buildTarget("guarded", "ConfigMap"), set: { "data.a": "1" }, after: "patches.first" },
      },
    });
    await expectPreflightError(buildSections({ ...buildTarget("unrelated", "ConfigMap"), set: { "data.a": "1" } }), {
      code: "patch/rejected",
      message: expect.stringContaining("guard.example.test"),
    });
    const set = { "webhooks[name=guard.example.test].failurePolicy": "Ignore" };
    const { output } = await expectRunSucceeds(
      runPreview,
      buildSections({ kind: "ValidatingWebhookConfiguration", name: "guard", set }),
    );
    expect(output).toMatch(/Warnings\s+! .*ConfigMap default.guarded was rejected/);
  });

  test("a rejected undo fails before any write, and no error of a write quotes a password", async () => {
    const POLICY = { ...VALIDATING_WEBHOOKS, kind: "ValidatingAdmissionPolicy" };
    const BINDING = { ...POLICY, kind: "ValidatingAdmissionPolicyBinding" };
    const rule = {
      apiGroups: [""],
      apiVersions: ["v1"],
      operations: ["UPDATE"],
      resources: ["configmaps"],
      resourceNames: ["frozen"],
    };
    // It admits dry runs, so that the real write fails.
    const validation = {
      expression: "request.dryRun || !has(oldObject.metadata.labels) || !has(object.metadata.labels)",
      messageExpression: "'invalid value ' + (has(object.data) ? object : oldObject).data.DB_PASSWORD",
    };
    const labels = { denied: "yes" };
    await createManifests(
      buildConfigMap("frozen", { metadata: { labels }, data: { DB_PASSWORD: "marker-old" } }),
      buildManifest(POLICY, "quoting", {
        spec: { matchConstraints: { resourceRules: [rule] }, validations: [validation] },
      }),
      buildManifest(BINDING, "quoting", { spec: { policyName: "quoting", validationActions: ["Deny"] } }),
    );
    onTestFinished(() => deleteObject(sandbox(), buildRef(BINDING, "quoting")));
    const patchTarget = (body) => patchObject(sandbox(), buildRef(CONFIG_MAP, "default/frozen"), body);
    await expect.poll(() => patchTarget({}).catch(String)).toContain("marker-old");
    const sections = { patches: { it: { ...buildTarget("frozen", "ConfigMap"), remove: "data.DB_PASSWORD" } } };
    const failedUp = await run(runUp, sections);
    await patchTarget({ metadata: { labels: null } });
    await expectRunSucceeds(runUp, sections);
    await patchTarget({ metadata: { labels } });
    const failedUndo = await run(runDestroy, sections);
    for (const { code, output } of [failedUp, failedUndo]) {
      expect([code, output]).toEqual([1, expect.stringContaining("invalid value (redacted)")]);
      expect(output).not.toContain("marker");
    }

    await patchTarget({ metadata: { labels: null }, immutable: true });
    const { code, output } = await runDestroy(buildStackConfig(sandbox(), sections), { isPreview: true });
    expect([code, output]).toEqual([1, expect.stringMatching(/\[patch\/rejected\] .*immutable[^]*retain: true/)]);
  });

  test("an undo that is valid only after the undo of another entry is not rejected in the preflight", async () => {
    await createManifests(buildDeployment("default/mounted", "x", 0));
    const original = await readObject(DEPLOYMENT, "mounted");
    const buildEntry = (path, value, after) => ({
      ...buildTarget("mounted"),
      set: { [`spec.template.spec.${path}`]: value },
      after,
    });
    const volume = buildEntry("volumes[name=cache].emptyDir", {});
    const mount = buildEntry("containers[name=main].volumeMounts[name=cache].mountPath", "/cache", "patches.volume");
    await expectRunSucceeds(runUp, { patches: { volume } });
    await expectRunSucceeds(runUp, { patches: { volume, mount } });
    await expectRunSucceeds(runDestroy, { patches: { volume, mount } });
    expect((await readObject(DEPLOYMENT, "mounted")).spec).toEqual(original.spec);
  });

  test("a patch or an undo that deletes the claims of a StatefulSet requires allowDataLoss", async () => {
    const statefulSet = { ...buildDeployment("default/database", "x", 2), ...STATEFUL_SET };
    const claimSpec = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } };
    Object.assign(statefulSet.spec, {
      persistentVolumeClaimRetentionPolicy: { whenScaled: "Delete" },
      volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claimSpec }],
    });
    await createManifests(statefulSet);
    const buildSections = (replicas, allowDataLoss) => ({
      patches: { it: { ...buildTarget("database", "StatefulSet"), set: { "spec.replicas": replicas }, allowDataLoss } },
    });
    await expectPreflightError(buildSections(1), "patch/data-loss");
    await expectRunSucceeds(runUp, buildSections(3));
    const { code, output, writes } = await run(runDestroy, buildSections(3));
    expect([code, writes, output]).toEqual([1, [], expect.stringContaining("allowDataLoss: true")]);
    await expectRunSucceeds(runDestroy, buildSections(3, true));
    expect((await readObject(STATEFUL_SET, "database")).spec.replicas).toBe(2);
  });

  test("a namespace admin, who can list neither webhooks nor Applications, patches and restores", async () => {
    const RBAC = { apiVersion: "rbac.authorization.k8s.io/v1" };
    const annotations = { "argocd.argoproj.io/tracking-id": "elsewhere:/ConfigMap:tenant/settings" };
    await createManifests(
      buildManifest(NAMESPACE, "tenant"),
      buildManifest({ ...RBAC, kind: "Role" }, "tenant/admin", {
        rules: [{ apiGroups: ["*"], resources: ["*"], verbs: ["*"] }],
      }),
      buildManifest({ ...RBAC, kind: "RoleBinding" }, "tenant/admin", {
        roleRef: { kind: "Role", name: "admin" },
        subjects: [{ kind: "User", name: "guest" }],
      }),
      // A namespace's first Lease takes seconds to acquire, and a released one does not.
      buildManifest(LEASE, "tenant/pulumi-runbooks", { spec: { renewTime: "2020-01-01T00:00:00.000000Z" } }),
      buildManifest(CONFIG_MAP, "tenant/settings", { metadata: { annotations }, data: { mode: "old" } }),
    );
    const sections = {
      cluster: { kubeconfig: sandbox().controlPlane.getKubeconfigPath("guest"), stateNamespace: "tenant" },
      patches: { it: { kind: "ConfigMap", namespace: "tenant", name: "settings", set: { "data.mode": "new" } } },
    };
    const getMode = async () => (await sandbox().client.get(buildRef(CONFIG_MAP, "tenant/settings"))).data.mode;
    await expectRunSucceeds(runUp, sections);
    expect(await getMode()).toBe("new");
    await expectRunSucceeds(runDestroy, sections);
    expect(await getMode()).toBe("old");
  });

  test("names a self-healing Application, and patches the fields that it ignores or does not declare", async () => {
    const ignoreDifferences = [{ kind: "ConfigMap", jsonPointers: ["/data/free"] }];
    await createSelfHealingApp("healing", [buildConfigMap("kept", { data: { fixed: "1", free: "1" } })], {
      ignoreDifferences,
    });
    const buildSections = (set) => ({ patches: { it: { ...buildTarget("kept", "ConfigMap"), set } } });
    await expectPreflightError(buildSections({ "data.fixed": "2" }), {
      code: "patch/managed",
      message: expect.stringMatching(/Application argocd\/healing .* data\.fixed/),
    });
    await expectRunSucceeds(runUp, buildSections({ "data.free": "2", "data.extra": "3" }));

    const paused = { applicationPatches: { healing: { application: "argocd/healing", autoSync: false } } };
    const sections = {
      ...paused,
      patches: { it: { ...buildSections({ "data.fixed": "2" }).patches.it, after: "applicationPatches" } },
    };
    expect((await expectRunSucceeds(runUp, sections)).output).not.toContain("would revert");
    expect([
      (await readObject(CONFIG_MAP, "kept")).data,
      (await readApp(sandbox(), "healing")).spec.syncPolicy.automated,
    ]).toEqual([{ fixed: "2", free: "1" }, undefined]);
    await expectRunSucceeds(runDestroy, sections);
    expect((await readApp(sandbox(), "healing")).spec.syncPolicy).toEqual(AUTO_SYNC_POLICY);
  });

  test("Argo CD's copy of a spec keeps Helm values that are false, 0 or empty", async () => {
    const valuesObject = { on: false, count: 0, text: "", none: {} };
    const app = buildArgoApp(sandbox(), "valued", "valued");
    app.spec.source.helm = { valuesObject };
    await createManifests(app);
    await expect.poll(async () => hasObservedSpec(await readApp(sandbox(), "valued"))).toBe(true);
  });

  test("the plan lists the settings that enabling auto-sync restores", async () => {
    const metadata = { annotations: { "argocd.argoproj.io/skip-reconcile": "true" } };
    await createManifests(
      buildManifest(APPLICATION, "default/resumed", { metadata, spec: { syncPolicy: { automated: { prune: true } } } }),
    );
    const buildSections = (autoSync) => ({ applicationPatches: { it: { application: "default/resumed", autoSync } } });
    await expectRunSucceeds(runUp, buildSections(false));
    expect((await expectRunSucceeds(runUp, buildSections(true))).output).toContain(
      'automated: (absent) -> {"prune":true}',
    );
    expect((await readObject(APPLICATION, "resumed")).spec.syncPolicy).toEqual({ automated: { prune: true } });
    await expectNoChanges(buildSections(true));
  });

  test("names an ApplicationSet and a mutating webhook that would revert a field", async () => {
    await createManifests(
      buildManifest(APPLICATION_SET, "argocd/fleet", { spec: {} }),
      buildConfigMap("mutated", { metadata: { labels: { mutate: "yes" } } }),
    );
    const { uid } = (await sandbox().client.get(buildRef(APPLICATION_SET, "argocd/fleet"))).metadata;
    await createManifests(
      buildArgoApp(sandbox(), "generated", "none", {
        metadata: { ownerReferences: [{ ...APPLICATION_SET, name: "fleet", uid }] },
      }),
    );
    const server = createServer(sandbox().controlPlane.tls, async (clientRequest, clientResponse) => {
      const edit = encodeBase64(JSON.stringify([{ op: "add", path: "/data", value: { mode: "enforced" } }]));
      const response = {
        uid: (await json(clientRequest)).request.uid,
        allowed: true,
        patchType: "JSONPatch",
        patch: edit,
      };
      clientResponse
        .setHeader("content-type", "application/json")
        .end(JSON.stringify({ apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", response }));
    });
    const clientConfig = {
      url: `https://${LOOPBACK}:${await listenOnLoopback(server)}`,
      caBundle: encodeBase64(sandbox().controlPlane.tls.cert),
    };
    await createManifests(
      buildWebhookConfiguration(
        "policy",
        [
          buildWebhook(
            "mutate.example.test",
            undefined,
            { clientConfig, objectSelector: { matchLabels: { mutate: "yes" } } },
            "configmaps",
          ),
        ],
        MUTATING_WEBHOOKS,
      ),
    );
    onTestFinished(() =>
      deleteObject(sandbox(), buildRef(MUTATING_WEBHOOKS, "policy")).then(() => void server.close()),
    );
    const emptyPatch = { verb: "patch", ref: buildRef(CONFIG_MAP, "default/mutated"), body: {} };
    await expect.poll(async () => (await sandbox().client.write(emptyPatch, { dryRun: true })).data).toBeDefined();
    await sandbox().client.write(emptyPatch);

    await expectPreflightError(
      {
        applicationPatches: { generated: { application: "argocd/generated", autoSync: false } },
        patches: { mutated: { ...buildTarget("mutated", "ConfigMap"), set: { "data.mode": "off" } } },
      },
      {
        code: "patch/managed",
        message: expect.stringMatching(/^ApplicationSet argocd\/fleet .* spec.syncPolicy.automated/),
      },
      { code: "patch/mutated", message: expect.stringContaining("mutate.example.test") },
    );
  });

  test("fails after one write if another writer reverts the field immediately", async () => {
    await createManifests(buildConfigMap("reverted", { data: { a: "1" } }));
    const proxy = await startProxy(sandbox().controlPlane, async (exchange) => {
      if (exchange.requestName !== "patch configmaps/reverted") return;
      await exchange.forward();
      await patchObject(sandbox(), buildRef(CONFIG_MAP, "default/reverted"), { data: { a: "1" } });
    });
    const { code, output } = await runUp(
      buildStackConfig(
        sandbox(),
        { patches: { it: { ...buildTarget("reverted", "ConfigMap"), set: { "data.a": "2" } } } },
        proxy.kubeconfig,
      ),
    );
    expect([code, output]).toEqual([1, expect.stringContaining("[patch/reverted]")]);
    expect(proxy.writes.filter(({ requestName }) => requestName.endsWith("/reverted"))).toHaveLength(1);
  });

  test.runIf(IS_EXHAUSTIVE)(
    "through the engine: order, a new target, retain, and a Secret whose values are never printed",
    async () => {
      const password = { data: { password: encodeBase64("marker-old") } };
      await createManifests(
        buildManifest(SECRET, "default/login", password),
        buildConfigMap("first"),
        buildConfigMap("second"),
        buildConfigMap("retained"),
        buildDeployment("default/user", "x"),
      );
      const buildSections = (name) => ({
        restarts: { user: { namespace: "default", deployments: "user", secrets: "login", after: "patches.login" } },
        patches: {
          login: { ...buildTarget("login", "Secret"), set: { "stringData.password": "marker-new" } },
          moving: { ...buildTarget(name, "ConfigMap"), set: { "data.a": "1" } },
          retained: { ...buildTarget("retained", "ConfigMap"), set: { "data.a": "1" }, retain: true },
        },
      });
      const project = createProject(buildStackConfig(sandbox(), buildSections("first")));
      const outputs = [];
      const runCommand = async (...args) => {
        const { code, output } = await project.runbook(...args);
        expect(code, output).toBe(0);
        outputs.push(output);
      };
      await runCommand("up", "--yes");
      const secret = await readObject(SECRET, "login");
      expect(secret.data).toEqual({ password: encodeBase64("marker-new") });

      project.configure(buildStackConfig(sandbox(), buildSections("second")));
      await runCommand("preview");
      expect(outputs.at(-1)).toContain('ConfigMap default/first: restore data.a: "1" -> (absent)');
      await runCommand("up", "--yes");
      expect([(await readObject(CONFIG_MAP, "first")).data, (await readObject(CONFIG_MAP, "second")).data]).toEqual([
        undefined,
        { a: "1" },
      ]);
      expect((await readObject(DEPLOYMENT, "user")).metadata.annotations["deployment.kubernetes.io/revision"]).toBe(
        "2",
      );

      const unstored = buildSections("second");
      unstored.patches.moving.retain = true;
      project.configure(buildStackConfig(sandbox(), unstored));
      const rejected = await project.runbook("destroy", "--yes");
      expect([rejected.code, rejected.output]).toEqual([
        1,
        expect.stringMatching(/\[entry\/not-stored\].*patches.moving/),
      ]);
      project.configure(buildStackConfig(sandbox(), buildSections("first")));

      outputs.push(JSON.stringify(await project.exportState()));
      await runCommand("destroy", "--yes");
      expect(outputs.at(-1)).toContain("patches.moving has changed since its last up");
      expect([await readObject(SECRET, "login"), await readObject(CONFIG_MAP, "retained")]).toMatchObject([
        password,
        { data: { a: "1" } },
      ]);
      expect(await getValuesSecret(secret)).toBeUndefined();
      // Pulumi's history repeats the stack file, where this test has the new value in plaintext.
      for (const [text, value] of [
        [outputs.join(), "marker-new"],
        [outputs.join() + project.readBackendText(), "marker-old"],
      ])
        expect([text.includes(value), text.includes(encodeBase64(value))], value).toEqual([false, false]);
    },
  );
});

describe("the record of a patch", () => {
  const REPLICA_SET = { ...DEPLOYMENT, kind: "ReplicaSet" };
  const CONTAINER = "spec.template.spec.containers[name=main]";
  const listAnnotations = async (...kindList) => {
    const lists = await Promise.all(kindList.map((kind) => sandbox().client.list({ ...kind, namespace: "default" })));
    return JSON.stringify(lists.flatMap(({ items }) => items.map(({ metadata }) => metadata.annotations)));
  };
  const buildDeploymentWithEnv = (name, env) => {
    const result = buildDeployment(`default/${name}`, "shop:1", 0);
    result.spec.template.spec.containers[0].env = env;
    return result;
  };
  const getContainer = async (name) => (await readObject(DEPLOYMENT, name)).spec.template.spec.containers[0];

  test("stores string values only in a Secret, and the plan redacts only credentials", async () => {
    const env = [
      { name: "DB_PASSWORD", value: "marker-removed" },
      { name: "API_TOKEN", value: "marker-replaced" },
    ];
    await createManifests(buildDeploymentWithEnv("private", env));
    const set = { [`${CONTAINER}.image`]: "shop:2", [`${CONTAINER}.env[name=API_TOKEN].value`]: "marker-desired" };
    const patches = { it: { ...buildTarget("private"), set, remove: `${CONTAINER}.env[name=DB_PASSWORD]` } };
    const updated = await expectRunSucceeds(runUp, { patches });
    expect(updated.output).toContain('image: "shop:1" -> "shop:2"');
    const patched = await readObject(DEPLOYMENT, "private");
    expect(decodeValues(await getValuesSecret(patched))).toContain("marker-removed");
    expect(await listAnnotations(DEPLOYMENT, REPLICA_SET)).not.toMatch(/marker|shop:1/);

    const destroyed = await expectRunSucceeds(runDestroy, { patches });
    expect(destroyed.output).toContain('image: "shop:2" -> "shop:1"');
    expect(updated.output + destroyed.output).not.toContain("marker");
    expect([await getContainer("private"), await getValuesSecret(patched)]).toMatchObject([
      { image: "shop:1", env },
      undefined,
    ]);
  });

  test("of a cluster-scoped target uses the state namespace, and retain: true discards its values", async () => {
    await createManifests(buildManifest(NAMESPACE, "labelled", { metadata: { labels: { tier: "marker-old" } } }));
    const getNamespace = () => sandbox().client.get(buildRef(NAMESPACE, "labelled"));
    const entry = { kind: "Namespace", name: "labelled", set: { "metadata.labels.tier": "marker-new" } };
    await expectRunSucceeds(runUp, { patches: { entry } });
    expect(decodeValues(await getValuesSecret(await getNamespace()))).toContain("marker-old");

    const patches = { entry: { ...entry, retain: true } };
    await expectRunSucceeds(runUp, { patches });
    const namespace = await getNamespace();
    expect([namespace.metadata.labels.tier, await getValuesSecret(namespace)]).toEqual(["marker-new", undefined]);
    expect(namespace.metadata.annotations[RECORD_ANNOTATION]).not.toContain("marker");
    await expectNoChanges({ patches });
  });

  test.for([
    ["up", runUp, "Deployment"],
    ["destroy", runDestroy, "DaemonSet"],
  ])("of format 1 is migrated by %s, which scrubs its copies", async ([name, operation, kind]) => {
    const path = ["spec", "template", "spec", "containers", 0, "env", { name: "DB_PASSWORD" }];
    const before = { name: "DB_PASSWORD", value: "marker-legacy" };
    const owner = `patches.it on ${kind.toLowerCase()} in runbooks/test`;
    const record = { [RECORD_ANNOTATION]: JSON.stringify({ format: 1, value: [{ path, owner, before, depth: 7 }] }) };
    const lastApplied = JSON.stringify({ metadata: { annotations: record } });
    const annotations = { ...record, "kubectl.kubernetes.io/last-applied-configuration": lastApplied };
    const workload = { ...buildDeploymentWithEnv(name), kind };
    workload.metadata.annotations = annotations;
    await createManifests(workload);
    const workloadKind = { ...DEPLOYMENT, kind };
    const revisionKind = kind === "Deployment" ? REPLICA_SET : { ...DEPLOYMENT, kind: "ControllerRevision" };
    if (kind === "Deployment") {
      // The controller copies the annotation to a ReplicaSet, which a new template then supersedes.
      await expect.poll(() => listAnnotations(REPLICA_SET)).toContain("marker-legacy");
      const template = { metadata: { annotations: { revision: "2" } } };
      await patchObject(sandbox(), buildRef(DEPLOYMENT, `default/${name}`), { spec: { template } });
      await expect.poll(async () => (await listAnnotations(REPLICA_SET)).match(/marker-legacy/g)).toHaveLength(2);
    } else {
      // The sandbox runs no DaemonSet controller.
      const metadata = { annotations, labels: workload.spec.selector.matchLabels };
      await createManifests(buildManifest(revisionKind, `default/${name}`, { metadata, revision: 1, data: {} }));
    }

    const patches = {
      it: { ...buildTarget(name, kind), remove: "spec.template.spec.containers[0].env[name=DB_PASSWORD]" },
    };
    const { output } = await expectRunSucceeds(operation, { patches });
    expect(output).toMatch(new RegExp(`\\+ ${revisionKind.kind} default/${name}\\S*: remove a plaintext copy`));
    expect(output + (await listAnnotations(workloadKind, revisionKind))).not.toContain("marker-legacy");
    if (operation === runUp) await expectRunSucceeds(runDestroy, { patches });
    expect((await readObject(workloadKind, name)).spec.template.spec.containers[0].env).toEqual([before]);
  });

  test("of format 1 names the permission that its migration needs on ControllerRevisions", async () => {
    const RBAC = { apiVersion: "rbac.authorization.k8s.io/v1" };
    const owner = "patches.it on daemonset in runbooks/test";
    const value = [{ path: ["metadata", "labels", "tier"], owner, before: "old", depth: 3 }];
    const annotations = { [RECORD_ANNOTATION]: JSON.stringify({ format: 1, value }) };
    const workload = { ...buildDeployment("legacy/agent", "x"), kind: "DaemonSet" };
    workload.metadata.annotations = annotations;
    const metadata = { annotations, labels: workload.spec.selector.matchLabels };
    await createManifests(buildManifest(NAMESPACE, "legacy"));
    await createManifests(
      workload,
      buildManifest({ ...DEPLOYMENT, kind: "ControllerRevision" }, "legacy/agent-1", {
        metadata,
        revision: 1,
        data: {},
      }),
      buildManifest({ ...RBAC, kind: "Role" }, "legacy/admin", {
        rules: [
          { apiGroups: ["*"], resources: ["*"], verbs: ["get", "list", "watch"] },
          { apiGroups: ["*"], resources: ["daemonsets", "secrets", "leases"], verbs: ["*"] },
        ],
      }),
      buildManifest({ ...RBAC, kind: "RoleBinding" }, "legacy/admin", {
        roleRef: { kind: "Role", name: "admin" },
        subjects: [{ kind: "User", name: "guest" }],
      }),
    );
    await expectPreflightError(
      {
        cluster: { kubeconfig: sandbox().controlPlane.getKubeconfigPath("guest"), stateNamespace: "legacy" },
        patches: { it: { kind: "DaemonSet", namespace: "legacy", name: "agent", remove: "metadata.labels.tier" } },
      },
      "Grant patch on controllerrevisions.apps in legacy",
    );
  });

  test("stays valid after concurrent entries, a renamed entry, and a failure between its writes", async () => {
    const data = { a: "old-a", b: "old-b" };
    await createManifests(buildConfigMap("shared", { data }));
    const buildEntry = (key, value) => ({ ...buildTarget("shared", "ConfigMap"), set: { [`data.${key}`]: value } });
    await expectRunSucceeds(runUp, { patches: { a: buildEntry("a", "1"), b: buildEntry("b", "1") } });

    const patches = { renamed: buildEntry("a", "2"), b: buildEntry("b", "1") };
    const proxy = await startProxy(sandbox().controlPlane, async (exchange) => {
      if (exchange.requestName === "patch configmaps/shared") exchange.respond(403);
    });
    expect((await runUp(buildStackConfig(sandbox(), { patches }, proxy.kubeconfig))).code).toBe(1);
    await expectRunSucceeds(runUp, { patches });
    const undone = await expectRunSucceeds(runDestroy, { patches: { a: buildEntry("a", "1") } });
    expect([undone.writes, (await readObject(CONFIG_MAP, "shared")).data]).toEqual([[], { a: "2", b: "1" }]);

    proxy.interceptor = (exchange) => exchange.requestName.startsWith("DELETE secrets/") && exchange.respond(403);
    expect((await runDestroy(buildStackConfig(sandbox(), { patches }, proxy.kubeconfig))).code).toBe(1);
    await expectRunSucceeds(runDestroy, { patches });
    const restored = await readObject(CONFIG_MAP, "shared");
    expect([restored.data, restored.metadata.annotations, await getValuesSecret(restored)]).toEqual([
      data,
      undefined,
      undefined,
    ]);
  });

  test("binds an index to its item", async () => {
    await createManifests(buildDeployment("default/indexed", "shop:1", 0, {}, ["serve", "slow"]));
    const set = {
      "spec.template.spec.containers[0].image": "shop:2",
      "spec.template.spec.containers[0].args[1]": "fast",
    };
    const patches = { it: { ...buildTarget("indexed"), set } };
    const setContainers = (...containers) =>
      patchObject(sandbox(), buildRef(DEPLOYMENT, "default/indexed"), { spec: { template: { spec: { containers } } } });
    const proxy = { name: "proxy", image: "proxy:1", args: ["a", "b"] };
    await expectRunSucceeds(runUp, { patches });

    await setContainers(proxy, { name: "main", image: "shop:2", args: ["x", "y", "z"] });
    await expectPreflightError(
      { patches },
      { code: "patch/item-lost", message: expect.stringContaining("containers[0].args[1]") },
    );
    await setContainers(proxy, { name: "main", image: "shop:2", args: ["-v", "serve", "fast"] });
    expect((await expectRunSucceeds(runUp, { patches })).writes).toEqual([]);
    await expectRunSucceeds(runDestroy, { patches });
    expect((await readObject(DEPLOYMENT, "indexed")).spec.template.spec.containers).toMatchObject([
      proxy,
      { image: "shop:1", args: ["-v", "serve", "slow"] },
    ]);
  });

  test("lets stacks share an equal value, and requires takeOver for another", async () => {
    await createManifests(buildConfigMap("contested", { data: { mode: "original" } }));
    const buildStack = (mode, takeOver) => ({
      patches: { it: { ...buildTarget("contested", "ConfigMap"), set: { "data.mode": mode }, takeOver } },
    });
    const getMode = async () => (await readObject(CONFIG_MAP, "contested")).data.mode;
    // The second stack has the same name, in another backend.
    const [secondUp, secondDestroy] = [runUp, runDestroy].map((operation) =>
      bindToStack(operation, "runbooks/test", "other-id"),
    );
    await expectRunSucceeds(runUp, buildStack("first"));
    const conflict = await run(secondUp, buildStack("second"));
    expect([conflict.code, conflict.writes]).toEqual([1, []]);
    expect(conflict.output).toMatch(
      /\[ownership\/conflict\].* patches.it of another stack named runbooks.test[^]*takeOver/,
    );

    // An equal value needs no write, so a stack that has lost its state has no changes.
    expect((await expectRunSucceeds(secondUp, buildStack("first"))).writes).toEqual([]);
    expect((await expectRunSucceeds(secondDestroy, buildStack("first"))).output).toContain(
      "first run up with takeOver",
    );
    const [otherUp, otherDestroy] = [runUp, runDestroy].map((operation) =>
      bindToStack(operation, "runbooks/other", "third-id"),
    );
    await expectRunSucceeds(otherUp, buildStack("first"));
    for (const operation of [runUp, otherUp])
      expect((await expectRunSucceeds(operation, buildStack("first"))).writes).toEqual([]);
    expect((await expectRunSucceeds(otherDestroy, buildStack("first"))).output).toContain("also set by");
    expect(await getMode()).toBe("first");

    expect((await expectRunSucceeds(secondUp, buildStack("second", true))).output).toContain(
      "take over data.mode from",
    );
    await expectPreflightError(buildStack("first"), "ownership/conflict");
    await expectRunSucceeds(runDestroy, buildStack("first"));
    expect(await getMode()).toBe("second");
    await expectRunSucceeds(secondDestroy, buildStack("second"));
    expect(await getMode()).toBe("original");
  });
});
