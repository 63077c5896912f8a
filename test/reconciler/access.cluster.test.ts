// Namespace-scoped identities, mutual exclusion between stacks, and the cluster guard, with real RBAC.
import { hash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { Client } from "../../kubernetes/client.ts";
import { APPLICATION, CONFIG_MAP, DEPLOYMENT, LEASE, NAMESPACE } from "../../kubernetes/kinds.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, getObjectRef } from "../../kubernetes/objects.ts";
import { checkAccess } from "../../reconciler/access.ts";
import { planOverrides } from "../../reconciler/overrides.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import { reconcile } from "../../reconciler/reconciler.ts";
import { buildRecordAction, readRecord } from "../../reconciler/records.ts";
import { bindCluster, openSession, verifyCluster } from "../../reconciler/session.ts";
import { buildManifest, buildSchemalessCrd, createObjects } from "../../sandbox/manifests.ts";
import { waitUntil } from "../../sandbox/processes.ts";
import { buildGateDeployment, mockMonotonicClock } from "../support/gates.ts";
import { buildTrackingMetadata } from "../support/objects.ts";
import { buildTlsSecret, issueTestCertificate } from "../support/pki.ts";
import { createProject, runCli } from "../support/project.ts";
import { buildRef, deleteObject, patchObject, recordWrites, useSandbox } from "../support/sandbox.ts";
import { createStacks, readExample } from "../support/stacks.ts";
import { runDestroy, runPreview, runUp } from "../support/steps.ts";

const RBAC_VERSION = "rbac.authorization.k8s.io/v1";
const CLUSTER_ROLE = { apiVersion: RBAC_VERSION, kind: "ClusterRole" };
const EXAMPLE_RULES = load(readExample("rbac/namespace.yaml")).rules;
const READ_ONLY_RULES = [
  { apiGroups: [""], resources: ["namespaces"], verbs: ["get"] },
  { apiGroups: [""], resources: ["configmaps"], verbs: ["list"] },
];
const NEVER_ABORTED = new AbortController().signal;

const sandbox = useSandbox({ crds: [buildSchemalessCrd(APPLICATION, "applications", "Namespaced")] });
const createInSandbox = (...manifests) => createObjects(sandbox().client, ...manifests);
const getObject = (kind, path) => sandbox().client.get(buildRef(kind, path));
const getLease = (namespace) => getObject(LEASE, `${namespace}/pulumi-runbooks`);
const getConnection = (user, stateNamespace) => ({
  kubeconfig: sandbox().controlPlane.getKubeconfigPath(user),
  stateNamespace,
});
const connect = (user, stateNamespace) => openSession(getConnection(user, stateNamespace));

let namespace;
let namespaceCount = 0;
beforeEach(async () => void (namespace = await createNamespace()));

// The sandbox does not run the controller that aggregates the built-in roles.
beforeAll(async () => {
  const names = ["admin", "edit", "view"].map((role) => `system:aggregate-to-${role}`);
  const getRoles = () => Promise.all(names.map((name) => getObject(CLUSTER_ROLE, name)));
  await waitUntil("the built-in roles exist", async () => !(await getRoles()).includes(undefined));
  const guest = await Client.connect(getConnection("guest"));
  await waitUntil("the guest may use discovery", () => guest.isServed(NAMESPACE));
  const roles = await getRoles();
  await patchObject(sandbox(), buildRef(CLUSTER_ROLE, "admin"), { rules: roles.flatMap(({ rules }) => rules) });
});

async function createNamespace() {
  const name = `team-${++namespaceCount}`;
  await createInSandbox(
    buildManifest(NAMESPACE, name),
    buildManifest(CONFIG_MAP, `${name}/settings`, { data: { mode: "old" } }),
  );
  return name;
}

/** Grants `rules` to the user `guest` until the test ends: in `target`, or cluster-wide. The default is `admin`. */
async function grantToGuest(target, rules) {
  const kind = target ? "Role" : "ClusterRole";
  const name = `guest-${hash("sha1", JSON.stringify([namespace, rules]))}`;
  const path = target ? `${target}/${name}` : name;
  const binding = buildManifest({ apiVersion: RBAC_VERSION, kind: `${kind}Binding` }, path, {
    roleRef: rules ? { kind, name } : { kind: "ClusterRole", name: "admin" },
    subjects: [{ kind: "User", name: "guest" }],
  });
  await createInSandbox(
    ...(rules ? [buildManifest({ apiVersion: RBAC_VERSION, kind }, path, { rules })] : []),
    binding,
  );
  onTestFinished(() => deleteObject(sandbox(), getObjectRef(binding)).catch(() => {}));
  const { apiGroups, resources, verbs } = (rules ?? READ_ONLY_RULES)[0];
  const attributes = { namespace: target, group: apiGroups[0], resource: resources[0], verb: verbs[0] };
  const review = buildManifest({ apiVersion: "authorization.k8s.io/v1", kind: "SubjectAccessReview" }, "", {
    spec: { user: "guest", resourceAttributes: attributes },
  });
  const sendReview = () => sandbox().client.write({ verb: "create", ref: getObjectRef(review), body: review });
  await expect.poll(async () => (await sendReview()).status.allowed, { interval: 5 }).toBe(true);
}

/** Creates the Lease that an earlier run leaves in its state namespace, which saves the handover delay. */
const createReleasedLease = (target) =>
  createInSandbox(
    buildManifest(LEASE, `${target}/pulumi-runbooks`, { spec: { renewTime: "2027-01-01T00:00:00.000000Z" } }),
  );

/** Simulates a live run on another host that holds the Lease of `target`. */
async function acquireLeaseAsOtherHost(target) {
  const lease = buildManifest(LEASE, `${target}/pulumi-runbooks`, { spec: { holderIdentity: "other-host/1/run" } });
  await createInSandbox(lease);
  let isStopped = false;
  const renewals = (async () => {
    for (let count = 0; !isStopped; count++)
      await patchObject(sandbox(), getObjectRef(lease), { spec: { leaseTransitions: count } });
  })();
  onTestFinished(async () => {
    isStopped = true;
    await renewals;
    await deleteObject(sandbox(), getObjectRef(lease));
  });
}

/** Acquires the session's Leases until the test ends. */
async function lockNamespaces({ lease }, namespaces = [], onProgress = () => {}) {
  await lease.acquire(NEVER_ABORTED, onProgress);
  onTestFinished(() => lease.release(NEVER_ABORTED));
  await lease.lockNamespaces(namespaces, NEVER_ABORTED, onProgress);
}

const buildPatchSection = (target) => ({
  patches: { mode: { kind: "ConfigMap", namespace: target, name: "settings", set: { "data.mode": "new" } } },
});
const buildGateSection = () => ({
  gates: { settings: { objects: [{ kind: "ConfigMap", namespace, name: "settings", for: "create" }] } },
});
const getMode = async (target) => (await getObject(CONFIG_MAP, `${target}/settings`)).data.mode;
const getReplicas = async (target) => (await getObject(DEPLOYMENT, `${target}/web`)).spec.replicas;
const runAudited = (command, sections) => recordWrites(sandbox(), () => command(sections));

function buildReplicasOverride(target) {
  const restore = { spec: { replicas: 1 } };
  const fields = { patch: { spec: { replicas: 0 } }, expectedFields: [[["spec", "replicas"], 0]], restore };
  return {
    verb: "hold",
    object: getDisplayName(target),
    reason: "test",
    target,
    name: "replicas",
    isDue: true,
    ...fields,
  };
}

/** Creates the Deployment `web`, scaled to zero by an override of another run. */
async function createOverriddenDeployment(target) {
  await createInSandbox(buildGateDeployment(`${target}/web`));
  const deployment = await getObject(DEPLOYMENT, `${target}/web`);
  const { body } = planOverrides([buildReplicasOverride(deployment)], [], { run: "other", step: "step" }).actions[0]
    .change;
  await patchObject(sandbox(), getObjectRef(deployment), {
    ...body,
    metadata: { ...body.metadata, resourceVersion: undefined },
  });
  onTestFinished(() => deleteObject(sandbox(), getObjectRef(deployment)));
}

describe("an identity with permissions in one namespace", () => {
  test.for([
    ["the built-in role admin", undefined],
    ["examples/rbac/namespace.yaml", EXAMPLE_RULES],
  ])("runs the namespaced sections with %s", async ([, rules]) => {
    await grantToGuest(namespace, rules);
    await createReleasedLease(namespace);
    await patchObject(sandbox(), buildRef(CONFIG_MAP, `${namespace}/settings`), {
      metadata: buildTrackingMetadata("shop", CONFIG_MAP, `${namespace}/settings`),
    });
    await createInSandbox(
      buildGateDeployment(`${namespace}/web`),
      buildManifest(CONFIG_MAP, `${namespace}/obsolete`),
      buildTlsSecret(`${namespace}/tls`, issueTestCertificate("shop", { names: ["shop.test"] })),
    );
    const sections = {
      cluster: getConnection("guest", namespace),
      ...buildPatchSection(namespace),
      absent: { obsolete: { kind: "ConfigMap", namespace, names: ["obsolete"] } },
      restarts: { web: { namespace, deployments: ["web"], configMaps: ["settings"], after: ["patches"] } },
      gates: { web: { objects: [{ kind: "Deployment", namespace, name: "web" }], after: ["restarts"] } },
      certificates: { tls: { secret: `${namespace}/tls` } },
    };

    const previewed = await runAudited(runPreview, sections);
    expect([previewed.code, previewed.writes], previewed.output).toEqual([0, []]);
    expect(previewed.output).not.toMatch(/warning|permission/i);
    const updated = await runAudited(runUp, sections);
    expect(updated.code, updated.output).toBe(0);
    expect(updated.writes.filter((write) => write.namespace !== namespace)).toEqual([]);
    expect(await getMode(namespace)).toBe("new");
    expect(await getObject(CONFIG_MAP, `${namespace}/obsolete`)).toBeUndefined();
    expect((await getObject(DEPLOYMENT, `${namespace}/web`)).metadata.generation).toBe(2);

    const destroyed = await runDestroy(sections);
    expect([destroyed.code, await getMode(namespace)], destroyed.output).toEqual([0, "old"]);
    expect((await getLease(namespace)).spec.holderIdentity).toBeUndefined();
  });

  test("passes a gate without a Lease or a list of Applications", async () => {
    await grantToGuest(namespace, READ_ONLY_RULES);
    const { code, writes, output } = await runAudited(runUp, {
      cluster: getConnection("guest", namespace),
      ...buildGateSection(),
    });
    expect([code, writes], output).toEqual([0, []]);
  });

  test("shares its stack with the read-only identity of examples/rbac/preview.yaml", async () => {
    await grantToGuest(undefined, load(readExample("rbac/preview.yaml")).rules);
    const { code, output } = await runPreview({
      cluster: getConnection("guest", namespace),
      ...buildPatchSection(namespace),
    });
    expect([code, output]).toEqual([0, expect.stringContaining(`create Lease in ${namespace}`)]);
  });

  test("fails a preview if it may write, but lacks a permission that up needs", async () => {
    const rules = [{ apiGroups: ["", "coordination.k8s.io"], resources: ["configmaps", "leases"], verbs: ["*"] }];
    await grantToGuest(namespace, [...rules, { apiGroups: [""], resources: ["namespaces"], verbs: ["get"] }]);
    const { code, output } = await runPreview({
      cluster: getConnection("guest", namespace),
      ...buildPatchSection(namespace),
    });
    expect([code, output]).toEqual([1, expect.stringContaining("may not read Secret")]);
  });

  test("is referred to cluster.stateNamespace by the errors for kube-system and its Lease", async () => {
    await grantToGuest(namespace);
    await expect(connect("guest")).rejects.toThrow(/Namespace kube-system[^]*cluster\.stateNamespace/);
    await grantToGuest("kube-system", READ_ONLY_RULES);
    const { code, writes, output } = await runAudited(runUp, {
      cluster: getConnection("guest"),
      ...buildPatchSection(namespace),
    });
    expect([code, writes]).toEqual([1, []]);
    expect(output).toMatch(/create Lease in kube-system[^]*cluster\.stateNamespace/);
  });

  test("restores an abandoned override in its namespace, and ignores an override that it may only read", async () => {
    const otherNamespace = await createNamespace();
    await Promise.all([grantToGuest(namespace), createReleasedLease(namespace)]);
    await Promise.all([namespace, otherNamespace].map(createOverriddenDeployment));
    const sections = { cluster: getConnection("guest", namespace), ...buildGateSection() };
    const restored = await runUp(sections);
    expect([restored.code, await getReplicas(namespace)], restored.output).toEqual([0, 1]);

    await grantToGuest(undefined, [{ apiGroups: ["apps"], resources: ["deployments"], verbs: ["list"] }]);
    const ignored = await runUp(sections);
    expect([ignored.code, await getReplicas(otherNamespace)], ignored.output).toEqual([0, 0]);
  });

  test("may not apply an override that its next run would not find", async () => {
    const otherNamespace = await createNamespace();
    await Promise.all([namespace, otherNamespace].map((target) => grantToGuest(target)));
    const session = await connect("guest", namespace);
    const checkOverride = (target) =>
      checkAccess(
        session,
        mergePlans({ overrides: [buildReplicasOverride(buildGateDeployment(`${target}/web`))] }),
        new Map(),
      );
    expect(await checkOverride(namespace)).toEqual([]);
    expect((await checkOverride(otherNamespace))[0].message).toBe(
      "This identity lacks permission to: list Deployment.",
    );
  });
});

describe("mutual exclusion", () => {
  test("the first namespaced run fails while a cluster-wide run writes in its namespace", async () => {
    await grantToGuest(namespace);
    const clusterWide = await connect("operator");
    await lockNamespaces(clusterWide, [namespace]);
    await createOverriddenDeployment(namespace);
    const { code, output } = await runUp({
      cluster: getConnection("guest", namespace),
      ...buildPatchSection(namespace),
    });

    expect([code, await getMode(namespace), await getReplicas(namespace)], output).toEqual([1, "old", 0]);
    expect(output).toContain(`${clusterWide.lease.runId} holds Lease ${namespace}/pulumi-runbooks`);
    expect(clusterWide.lease.lostSignal.aborted).toBe(false);
  });

  test("the first namespaced run acquires its Lease after the handover delay", async () => {
    await grantToGuest(namespace);
    const [session, advanceClock, events] = [await connect("guest", namespace), mockMonotonicClock(), []];
    const locking = lockNamespaces(session, [], (event) => events.push(event));
    await expect.poll(() => events, { interval: 5 }).toMatchObject([{ type: "waiting" }]);
    expect((await getLease(namespace)).spec.holderIdentity).toBeUndefined();
    advanceClock(8000);
    await locking;
    expect((await getLease(namespace)).spec.holderIdentity).toBe(session.lease.runId);
  });

  test.for(["the default", "another"])("a stack with %s state namespace fails on a locked namespace", async (mode) => {
    const stateNamespace = mode === "another" ? await createNamespace() : undefined;
    await acquireLeaseAsOtherHost(namespace);
    const { code, output } = await runUp({
      cluster: getConnection("operator", stateNamespace),
      ...buildPatchSection(namespace),
    });
    expect([code, await getMode(namespace)]).toEqual([1, "old"]);
    expect(output).toContain(`other-host/1/run holds Lease ${namespace}/pulumi-runbooks`);
  });

  test("a namespaced stack needs the system Lease only for a cluster-scoped object", async () => {
    await createReleasedLease(namespace);
    await acquireLeaseAsOtherHost("kube-system");
    const cluster = getConnection("operator", namespace);
    const namespaced = await runUp({ cluster, ...buildPatchSection(namespace) });
    expect(namespaced.code, namespaced.output).toBe(0);
    const patches = { label: { kind: "Namespace", name: namespace, set: { "metadata.labels.team": "shop" } } };
    expect((await runUp({ cluster, patches })).output).toContain("holds Lease kube-system/pulumi-runbooks");
  });

  test("a cluster-wide run writes only the system Lease for namespaces without their own", async () => {
    const { lease } = await connect("operator");
    const namespaces = Array.from({ length: 500 }, (_, index) => `site-${index}`);
    const { writes } = await recordWrites(sandbox(), async () => {
      await lease.acquire(NEVER_ABORTED, () => {});
      await lease.lockNamespaces([namespace, ...namespaces], NEVER_ABORTED, () => {});
      await lease.release(NEVER_ABORTED);
    });
    expect(writes.map((write) => `${write.verb} ${write.namespace}`)).toEqual([
      "create kube-system",
      "delete kube-system",
    ]);
  });

  test("a missing or terminating namespace is locked with the system Lease", async () => {
    const terminating = await createNamespace();
    await patchObject(sandbox(), buildRef(CONFIG_MAP, `${terminating}/settings`), {
      metadata: { finalizers: ["test/keep"] },
    });
    await deleteObject(sandbox(), buildRef(NAMESPACE, terminating));
    const probe = buildManifest(LEASE, `${terminating}/probe`);
    const createProbe = () =>
      sandbox().client.write({ verb: "create", ref: getObjectRef(probe), body: probe }, { dryRun: true });
    await expect.poll(() => createProbe().catch(({ status }) => status), { interval: 5 }).toBe(403);

    const session = await connect("operator", namespace);
    await lockNamespaces(session, [terminating, "missing"]);
    expect((await getLease("kube-system")).spec.holderIdentity).toBe(session.lease.runId);
    expect([terminating, "missing"].map((name) => session.lease.isLocked(name))).toEqual([true, true]);
  });

  test("a cluster-wide identity must be able to read a namespace's Lease, and to patch it if it exists", async () => {
    await grantToGuest("kube-system");
    await grantToGuest(namespace, [{ apiGroups: [""], resources: ["configmaps"], verbs: ["patch"] }]);
    const session = await connect("guest");
    const change = { verb: "patch", ref: buildRef(CONFIG_MAP, `${namespace}/settings`), body: {} };
    const getErrors = async () =>
      (await checkAccess(session, mergePlans({ actions: [{ change }] }), new Map())).map(({ message }) => message);

    expect(await getErrors()).toEqual([expect.stringContaining(`to: get Lease pulumi-runbooks in ${namespace}.`)]);
    await grantToGuest(namespace, [{ apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get"] }]);
    expect(await getErrors()).toEqual([]);
    await createReleasedLease(namespace);
    expect(await getErrors()).toEqual([expect.stringContaining(`to: patch Lease pulumi-runbooks in ${namespace}.`)]);
  });

  test("a step that fails on another run's override restores its own override only", async () => {
    const otherNamespace = await createNamespace();
    await createInSandbox(buildGateDeployment(`${namespace}/web`));
    await acquireLeaseAsOtherHost(otherNamespace);
    let otherOverride;
    const step = {
      async observe(_, cache) {
        const deployment = await cache.get(buildRef(DEPLOYMENT, `${namespace}/web`));
        if (deployment.spec.replicas === 0) await (otherOverride ??= createOverriddenDeployment(otherNamespace));
        return deployment;
      },
      plan: (_, deployment) => mergePlans({ overrides: [buildReplicasOverride(deployment)] }),
    };
    const options = { session: await connect("operator"), name: "step", allowedChanges: [], onProgress: () => {} };
    const { diagnostics } = await reconcile(step, { timeout: "1m" }, options).catch((error) => error);

    expect(diagnostics).toMatchObject([
      { code: "lease/conflict", object: `Lease ${otherNamespace}/pulumi-runbooks` },
      { code: "note/stopped" },
    ]);
    expect([await getReplicas(namespace), await getReplicas(otherNamespace)]).toEqual([1, 0]);
  });

  test("the preview fails if the plan deletes the state namespace", async () => {
    const absent = { self: { kind: "Namespace", names: [namespace], allowDataLoss: true } };
    const { errors } = await runPreview({ cluster: getConnection("operator", namespace), absent });
    expect(errors).toMatchObject([{ code: "cluster/state-namespace-deleted" }]);
  });
});

test("a record in kube-system is read after stateNamespace is added, and copied by the next write", async () => {
  const readWithStateNamespace = async (stateNamespace) =>
    readRecord(new ObjectCache((await connect("operator", stateNamespace)).client), "test");
  await sandbox().client.write(buildRecordAction(await readWithStateNamespace(), ["first"], "").change);
  const inherited = await readWithStateNamespace(namespace);
  await sandbox().client.write(buildRecordAction(inherited, [...inherited.value, "second"], "").change);

  expect(await readWithStateNamespace(namespace)).toMatchObject({
    object: { metadata: { namespace } },
    value: ["first", "second"],
  });
  expect((await readWithStateNamespace()).value).toEqual(["first"]);
});

describe("the cluster guard", () => {
  test.for([
    // Identity and state namespace, stored ids, configured id, expected error, expected stored ids
    ["guest team", "", undefined, "", "team"],
    ["operator team", "", undefined, "", "team"],
    ["operator team", "system", undefined, "", "system,team"],
    ["operator team", "system", "system", "", "system,team"],
    ["guest team", "system,team", undefined, "", "system,team"],
    ["operator", "team", undefined, "", "team,system"],
    ["guest team", "system", undefined, "cluster/unverified", "system"],
    ["guest team", "system", "team", "cluster/unverified", "system,team"],
    ["guest team", "other,otherTeam", undefined, "cluster/wrong-cluster", "other,otherTeam"],
    ["operator team", "other", undefined, "cluster/wrong-cluster", "other"],
    ["operator", "otherTeam", undefined, "cluster/wrong-cluster", "otherTeam"],
    ["operator", "other", "system", "cluster/wrong-cluster", "system"],
  ])("%s, stored %j, cluster.id %s", async ([identity, stored, configured, expectedError, expectedIds]) => {
    await grantToGuest(namespace);
    const ids = {
      system: (await getObject(NAMESPACE, "kube-system")).metadata.uid,
      team: `${namespace}/${(await getObject(NAMESPACE, namespace)).metadata.uid}`,
      other: "other-uid",
      otherTeam: `${namespace}/other-uid`,
    };
    const toIds = (names) => names?.replace(/\w+/g, (name) => ids[name]) || undefined;
    const [user, hasStateNamespace] = identity.split(" ");
    const session = await connect(user, hasStateNamespace && namespace);

    const errors = await verifyCluster(session, toIds(stored));
    expect(errors.map(({ code }) => code)).toEqual(expectedError ? [expectedError] : []);
    const binding = { storedIds: toIds(stored), configuredId: toIds(configured), observedClusterId: session.clusterId };
    expect(await bindCluster(binding, async () => session)).toBe(toIds(expectedIds));
  });

  test("an existing stack adds stateNamespace and drops an entry, and a namespace admin takes the stack over", async () => {
    await Promise.all([grantToGuest(namespace), createReleasedLease(namespace)]);
    const id = (await getObject(NAMESPACE, "kube-system")).metadata.uid;
    const project = createProject({});
    const runAs = async (connection, sections, ...args) => {
      project.configure({ cluster: { ...connection, id }, ...sections });
      const { code, output, stdout } = await project.runbook(...args, "--yes", "--json");
      expect(code, output).toBe(0);
      return { output, outputs: JSON.parse(stdout).outputs };
    };
    await runAs(getConnection("operator"), buildPatchSection(namespace), "up");
    const migrated = await runAs(getConnection("operator", namespace), buildGateSection(), "up");
    expect(migrated.output).toMatch(/Plan for stack[^]*data\.mode/);
    expect([await getMode(namespace), migrated.outputs.cluster]).toEqual(["old", { id }]);

    await runAs(getConnection("guest", namespace), buildPatchSection(namespace), "up");
    expect(await getMode(namespace)).toBe("new");
    await runAs(getConnection("guest", namespace), buildPatchSection(namespace), "destroy");
    expect(await getMode(namespace)).toBe("old");
  });
});

describe("an empty connection setting", () => {
  test("is an error in the CLI", async () => {
    const commands = [["wait", "pod/web"], ["doctor"], ["ingress", "audit"]];
    const cases = commands.flatMap((command) => [
      [[...command, "--kubeconfig", ""], "kubeconfig"],
      [[...command, "--kubeconfig", sandbox().controlPlane.getKubeconfigPath("operator"), "--context", ""], "context"],
    ]);
    for (const [args, option] of cases)
      expect(await runCli(args)).toMatchObject({
        code: 1,
        stderr: expect.stringContaining(`${option} option is empty`),
      });
  });

  test("does not select the ambient cluster, not even to restore an override", async () => {
    await createOverriddenDeployment(namespace);
    const stacks = createStacks(
      { cluster: { context: null, id: "" } },
      { test: buildPatchSection(namespace) },
      { KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("operator") },
    );
    await stacks.pulumi("stack", "init", "test");
    await stacks.pulumi("config", "set", "--secret", "--path", "runbooks:cluster.kubeconfig", "");
    const { code, output, writes } = await recordWrites(sandbox(), () =>
      stacks.pulumi("up", "--yes", "--skip-preview"),
    );

    expect([code === 0, writes], output).toEqual([false, []]);
    for (const key of ["kubeconfig", "context", "id"]) expect(output).toContain(`cluster.${key}: the value is empty`);
  });

  test("in a program is an error, and a destroy of state without a kubeconfig checks the cluster id", async () => {
    const program = `import { Cluster } from "pulumi-runbooks";
      new Cluster("cluster", { kubeconfig: process.env.CI_KUBECONFIG });`;
    const project = createProject({}, program, {
      env: { KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("operator") },
    });
    expect((await project.runbook("up", "--yes")).code).toBe(0);
    project.env.CI_KUBECONFIG = "";
    expect((await project.runbook("preview")).output).toContain("cluster.kubeconfig: the value is empty");

    // The previous release stored no kubeconfig for an empty value, as this release does for an unset one.
    const { uid } = (await getObject(NAMESPACE, "kube-system")).metadata;
    const stateFile = join(project.directory, "state.json");
    writeFileSync(stateFile, JSON.stringify(await project.exportState()).replaceAll(uid, "other-uid"));
    await project.pulumi("stack", "import", "--file", stateFile);
    const { code, output } = await project.pulumi("destroy", "--yes", "--skip-preview");
    expect([code === 0, output]).toEqual([false, expect.stringContaining("cluster/wrong-cluster")]);
  });
});
