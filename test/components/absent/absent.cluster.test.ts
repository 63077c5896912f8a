// Absent, with a real Argo CD that may manage its targets.
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import {
  APPLICATION,
  CONFIG_MAP,
  CRD,
  DEPLOYMENT,
  JOB,
  LEASE,
  NAMESPACE,
  POD,
  STATEFUL_SET,
} from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { buildDeployment, buildJob } from "../../../sandbox/edge/workloads.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, buildSchemalessCrd, createObjects } from "../../../sandbox/manifests.ts";
import { buildArgoApp, CASCADE_FINALIZER, getAppRef, waitForApp } from "../../support/argo.ts";
import { buildRef, buildStackConfig, deleteObject, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runPreview, runUp, startSteps } from "../../support/steps.ts";

const APPLICATION_SET = { ...APPLICATION, kind: "ApplicationSet" };
const CLAIM = { apiVersion: "v1", kind: "PersistentVolumeClaim" };
const DATABASE = { apiVersion: "example.test/v1", kind: "Database" };
const TENANT = { apiVersion: "example.test/v1", kind: "Tenant" };
const WIDGET = { apiVersion: "example.test/v1", kind: "Widget" };
const CLAIM_SPEC = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } };
const PINNED = { metadata: { finalizers: ["example.test/pin"] } };
const sandbox = useSandbox({
  argo: {},
  crds: [
    buildSchemalessCrd(APPLICATION_SET, "applicationsets", "Namespaced"),
    buildSchemalessCrd(DATABASE, "databases", "Namespaced"),
    buildSchemalessCrd(TENANT, "tenants", "Cluster"),
    buildSchemalessCrd(WIDGET, "widgets", "Cluster"),
  ],
  objects: [buildManifest(NAMESPACE, "stuck"), buildManifest(CONFIG_MAP, "stuck/pinned", PINNED)],
});
// The namespace controller starts 5 s after the deletion.
beforeAll(() => deleteObject(sandbox(), buildRef(NAMESPACE, "stuck")));
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const readObject = (kind, name) => sandbox().client.get(buildRef(kind, `default/${name}`));
const buildConfigMap = (name, fields) => buildManifest(CONFIG_MAP, `default/${name}`, fields);
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);

/** Creates each object as a dependent of the previous one. */
async function createChain(...manifests) {
  let ownerReferences;
  for (const item of manifests) {
    await createManifests({ ...item, metadata: { ...item.metadata, ownerReferences } });
    const { apiVersion, kind, metadata } = await sandbox().client.get(getObjectRef(item));
    ownerReferences = [{ apiVersion, kind, name: metadata.name, uid: metadata.uid }];
  }
}

describe("Absent", () => {
  const buildSections = (fields) => ({ absent: { it: { kind: "ConfigMap", namespace: "default", ...fields } } });

  test("deletes by selector, removes only the listed finalizers, and waits for the others", async () => {
    const labels = { sweep: "yes" };
    await createManifests(
      buildConfigMap("plain", { metadata: { labels } }),
      buildConfigMap("unselected"),
      buildConfigMap("finalized", { metadata: { labels, finalizers: ["example.test/listed", "example.test/other"] } }),
    );
    const sections = buildSections({ selector: "sweep in (yes)", removeFinalizers: "example.test/listed" });
    const running = startSteps(buildStackConfig(sandbox(), sections));
    await expect
      .poll(async () => (await readObject(CONFIG_MAP, "finalized")).metadata.finalizers)
      .toEqual(["example.test/other"]);
    expect(running.child.exitCode).toBeNull();
    await patchObject(sandbox(), buildRef(CONFIG_MAP, "default/finalized"), { metadata: { finalizers: null } });
    expect((await running.finished).code).toBe(0);
    expect([await readObject(CONFIG_MAP, "plain"), await readObject(CONFIG_MAP, "unselected")]).toEqual([
      undefined,
      expect.anything(),
    ]);
    await expectNoChanges(sections);
  });

  test("requires allowDataLoss, also for the resources of an Application, and names a manager that would recreate a target", async () => {
    const claim = buildManifest(CLAIM, "default/data", { spec: CLAIM_SPEC });
    sandbox().repository.commit("store", { store: [claim, buildConfigMap("of-store")] });
    await createManifests(buildManifest(NAMESPACE, "obsolete"), buildArgoApp(sandbox(), "store", "store"));
    await createChain(
      buildManifest(APPLICATION_SET, "argocd/fleet"),
      buildArgoApp(sandbox(), "generated", "store", { policy: {}, metadata: { finalizers: [] } }),
    );
    await waitForApp(sandbox(), "store", ({ status }) => status.sync?.status === "Synced");
    const store = { kind: "Application", namespace: "argocd", names: "store" };
    await expectPreflightError(
      {
        absent: {
          store,
          namespace: { kind: "ns", names: "obsolete" },
          kept: { kind: "ConfigMap", namespace: "default", names: "of-store" },
          generated: { ...store, names: "generated" },
        },
      },
      { code: "delete/data-loss", message: expect.stringContaining("PersistentVolumeClaim default/data") },
      { code: "delete/data-loss", object: "Namespace obsolete" },
      {
        code: "delete/managed",
        object: "ConfigMap default/of-store",
        message: expect.stringContaining("Application argocd/store"),
      },
      {
        code: "delete/managed",
        object: "Application argocd/generated",
        message: expect.stringContaining("ApplicationSet fleet"),
      },
    );

    await expectRunSucceeds(runUp, { absent: { store: { ...store, removeFinalizers: CASCADE_FINALIZER } } });
    expect([
      await sandbox().client.get(getAppRef("store")),
      (await readObject(CLAIM, "data")).metadata.deletionTimestamp,
    ]).toEqual([undefined, undefined]);
    await expectRunSucceeds(
      runUp,
      buildSections({
        kind: "pvc",
        names: "data",
        allowDataLoss: true,
        removeFinalizers: "kubernetes.io/pvc-protection",
      }),
    );
    expect(await readObject(CLAIM, "data")).toBeUndefined();
  });

  test("does not mistake an unavailable aggregated API for a removed API", async () => {
    const service = buildManifest(
      { apiVersion: "apiregistration.k8s.io/v1", kind: "APIService" },
      "v1.down.example.test",
      {
        spec: {
          group: "down.example.test",
          version: "v1",
          service: { namespace: "default", name: "down" },
          groupPriorityMinimum: 1,
          versionPriority: 1,
          insecureSkipTLSVerify: true,
        },
      },
    );
    const sections = buildSections({ apiVersion: "down.example.test/v1", kind: "Widget", names: "a" });
    await expectRunSucceeds(runUp, sections);
    await createManifests(service);
    onTestFinished(() => deleteObject(sandbox(), getObjectRef(service)));
    const getDiscoveryError = () =>
      sandbox()
        .client.isServed({ apiVersion: "down.example.test/v1", kind: "Widget" })
        .catch(({ reason }) => reason);
    await expect.poll(getDiscoveryError).toContain("service unavailable");
    expect((await run(runUp, sections)).output).toContain("service unavailable");
  });

  test("a running Job is awaited", async () => {
    await createManifests(buildJob("default/backup", IMAGES.neverDone));
    const running = startSteps(buildStackConfig(sandbox(), buildSections({ kind: "Job", names: "backup" })));
    await expect.poll(() => running.output).toContain("waiting for Job default/backup");
    running.child.kill("SIGINT");
    const { code, output } = await running.finished;
    expect([code, output, await readObject(JOB, "backup")]).toEqual([
      1,
      expect.stringContaining("the deletion waits until the Job finishes"),
      expect.anything(),
    ]);
  });

  test("a misspelled kind fails despite a predecessor, and a missing name or namespace gets a suggestion", async () => {
    await createManifests(buildConfigMap("existing"));
    const first = { kind: "ConfigMap", namespace: "default", names: "existing" };
    const misspelled = { apiVersion: APPLICATION.apiVersion, kind: "Aplication", namespace: "argocd", names: "a" };
    await expectPreflightError(
      { absent: { first, kind: { ...misspelled, after: "absent.first" }, name: { ...first, names: "Existing" } } },
      "Did you mean Application (argoproj.io/v1alpha1)?",
      { code: "target/invalid-name", object: "absent.name" },
    );
    const { output } = await expectRunSucceeds(runPreview, {
      absent: { name: { ...first, names: "exsiting" }, namespace: { ...first, namespace: "defualt" } },
    });
    expect(output).toContain("ConfigMap default/exsiting does not exist. Did you mean existing?");
    expect(output).toContain("Namespace defualt does not exist. Did you mean default?");
  });

  test("an object that is labelled while a predecessor runs is not deleted, and the run names it", async () => {
    await createManifests(buildConfigMap("predecessor", PINNED), buildConfigMap("late"));
    const target = { kind: "ConfigMap", namespace: "default" };
    const absent = {
      first: { ...target, names: "predecessor" },
      second: { ...target, selector: "expired=yes", after: "absent.first" },
    };
    const running = startSteps(buildStackConfig(sandbox(), { absent }));
    await expect
      .poll(async () => (await readObject(CONFIG_MAP, "predecessor")).metadata.deletionTimestamp)
      .toBeDefined();
    await patchObject(sandbox(), buildRef(CONFIG_MAP, "default/late"), { metadata: { labels: { expired: "yes" } } });
    await patchObject(sandbox(), buildRef(CONFIG_MAP, "default/predecessor"), { metadata: { finalizers: null } });
    const { code, output } = await running.finished;
    expect([code, await readObject(CONFIG_MAP, "late")], output).toEqual([1, expect.anything()]);
    expect(output).toMatch(/\[plan\/[\w-]+\].*delete ConfigMap default\/late/);
  });

  test("deleting data through transitive owner references needs allowDataLoss", async () => {
    const { selector, template } = buildDeployment("default/db", "db").spec;
    await createChain(
      buildManifest(DATABASE, "default/orders"),
      buildManifest(STATEFUL_SET, "default/db", { spec: { selector, template } }),
      buildManifest(CLAIM, "default/db-0", { spec: CLAIM_SPEC }),
    );
    await createChain(buildManifest(TENANT, "acme"), buildManifest(NAMESPACE, "acme"));
    const database = { kind: "Database", namespace: "default", names: "orders" };
    await expectPreflightError(
      { absent: { database, tenant: { kind: "Tenant", names: "acme" } } },
      { code: "delete/data-loss", message: expect.stringContaining("PersistentVolumeClaim default/db-0") },
      { code: "delete/data-loss", object: "Tenant acme", message: expect.stringContaining("Namespace acme") },
    );
    const { output } = await expectRunSucceeds(runUp, { absent: { database: { ...database, allowDataLoss: true } } });
    expect(output).toContain("PersistentVolumeClaim default/db-0: dependent of Database default/orders");
    await expect.poll(async () => (await readObject(CLAIM, "db-0")).metadata.deletionTimestamp).toBeDefined();
  });

  test("a Role in one namespace suffices once it can list claims, and a Pod needs the permission to evict", async () => {
    const getRbacKind = (kind) => ({ apiVersion: "rbac.authorization.k8s.io/v1", kind });
    const grantPermissions = async (name, resources, verbs) => {
      await createManifests(
        buildManifest(getRbacKind("Role"), `team/${name}`, { rules: [{ apiGroups: ["*"], resources, verbs }] }),
        buildManifest(getRbacKind("RoleBinding"), `team/${name}`, {
          roleRef: { kind: "Role", name },
          subjects: [{ kind: "User", name: "guest" }],
        }),
      );
    };
    const cluster = { kubeconfig: sandbox().controlPlane.getKubeconfigPath("guest"), stateNamespace: "team" };
    const runAsGuest = (fields) => runUp({ cluster, ...buildSections({ namespace: "team", ...fields }) });
    await createManifests(
      buildManifest(NAMESPACE, "team"),
      // The released Lease of an earlier run saves the handover delay.
      buildManifest(LEASE, "team/pulumi-runbooks", { spec: { renewTime: "2027-01-01T00:00:00.000000Z" } }),
      buildManifest(CONFIG_MAP, "team/old"),
      buildDeployment("team/old", "old"),
      buildManifest(POD, "team/pod", { spec: buildDeployment("team/pod", "pod").spec.template.spec }),
    );
    await grantPermissions("targets", ["leases", "namespaces", "configmaps", "deployments", "pods"], ["*"]);
    expect(await runAsGuest({ names: "old" })).toMatchObject({
      code: 1,
      output: expect.stringContaining("cannot list PersistentVolumeClaim objects in team"),
    });
    await grantPermissions("claims", ["persistentvolumeclaims"], ["list"]);
    expect((await runAsGuest({ kind: "Pod", names: "pod" })).output).toContain("create Pod/eviction");
    for (const kind of [CONFIG_MAP, DEPLOYMENT]) {
      const { code, output } = await runAsGuest({ ...kind, names: "old" });
      expect([code, await sandbox().client.get(buildRef(kind, "team/old"))], output).toEqual([0, undefined]);
    }
  });

  test("a Pod is evicted only once its PodDisruptionBudget allows a disruption", async () => {
    const budget = buildManifest({ apiVersion: "policy/v1", kind: "PodDisruptionBudget" }, "default/guard", {
      spec: { minAvailable: 1, selector: { matchLabels: { guarded: "yes" } } },
    });
    const { spec } = buildDeployment("default/guarded", "guarded").spec.template;
    await createManifests(
      budget,
      buildManifest(POD, "default/guarded", { metadata: { labels: { guarded: "yes" } }, spec }),
    );
    await expect.poll(async () => (await readObject(POD, "guarded")).status.phase).toBe("Running");
    const running = startSteps(buildStackConfig(sandbox(), buildSections({ kind: "Pod", names: "guarded" })));
    await expect.poll(() => running.output).toContain("waiting for Pod default/guarded");
    expect(running.output).toContain("the eviction waits, because PodDisruptionBudget default/guard allows no");
    expect((await readObject(POD, "guarded")).metadata.deletionTimestamp).toBeUndefined();
    // The sandbox runs no disruption controller.
    const status = { observedGeneration: 1, disruptionsAllowed: 1, currentHealthy: 2, desiredHealthy: 1 };
    await sandbox().client.write({ verb: "patch", ref: getObjectRef(budget), subresource: "status", body: { status } });
    expect([(await running.finished).code, await readObject(POD, "guarded")]).toEqual([0, undefined]);
    expect((await sandbox().client.get(getObjectRef(budget))).status.disruptedPods).toHaveProperty("guarded");
  });

  test("the orphan finalizer keeps the dependents of a Deployment, unless removeFinalizers lists it", async () => {
    const absent = {};
    for (const [name, removeFinalizers] of [
      ["orphaning", []],
      ["cascading", ["orphan"]],
    ]) {
      const owner = buildDeployment(`default/${name}`, name);
      await createChain(
        { ...owner, metadata: { ...owner.metadata, finalizers: ["orphan"] } },
        buildConfigMap(`of-${name}`),
      );
      absent[name] = { kind: "Deployment", namespace: "default", names: name, removeFinalizers };
    }
    const { output } = await expectRunSucceeds(runUp, { absent });
    expect(output).toContain(
      "Deployment default/orphaning: declared absent; the finalizer orphan keeps its dependents",
    );
    await expect.poll(() => readObject(CONFIG_MAP, "of-cascading")).toBeUndefined();
    expect([await readObject(DEPLOYMENT, "orphaning"), await readObject(DEPLOYMENT, "cascading")]).toEqual([
      undefined,
      undefined,
    ]);
    expect((await readObject(CONFIG_MAP, "of-orphaning")).metadata.ownerReferences).toBeUndefined();
  });

  test("the objects that keep a Namespace or a CRD terminating are named", async () => {
    await createManifests(buildManifest(WIDGET, "pinned", PINNED));
    await deleteObject(sandbox(), buildRef(CRD, "widgets.example.test"));
    await expect
      .poll(async () => (await sandbox().client.get(buildRef(NAMESPACE, "stuck"))).status.conditions)
      .toBeDefined();
    const { output } = await expectRunSucceeds(runPreview, {
      absent: { namespace: { kind: "Namespace", names: "stuck" }, crd: { kind: "crd", names: "widgets.example.test" } },
    });
    expect(output).toContain(
      "ConfigMap stuck/pinned: blocks the deletion of Namespace stuck; finalizers: example.test/pin",
    );
    expect(output).toContain("Widget pinned: blocks the deletion of CustomResourceDefinition widgets.example.test");
    expect(output).not.toContain("finalizers: none");
  });
});
