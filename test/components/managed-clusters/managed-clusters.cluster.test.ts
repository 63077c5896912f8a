// The section managedClusters on a real API server with real CSRs, and a simulated hub.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, test } from "vitest";
import { ADD_ON, CLUSTER_SET_LABEL, MANAGED_CLUSTER, MANIFEST_WORK } from "../../../components/managed-clusters/api.ts";
import * as library from "../../../components/managed-clusters/library.ts";
import { HUB_TAINT_KEYS } from "../../../components/managed-clusters/taints.ts";
import { buildApprovalRequest, CSR } from "../../../kubernetes/csr.ts";
import { NAMESPACE } from "../../../kubernetes/kinds.ts";
import { findStatusCondition, getObjectRef } from "../../../kubernetes/objects.ts";
import { WORK_FINALIZER } from "../../../sandbox/apis/ocm.ts";
import { buildAgentSubject } from "../../../sandbox/managed-clusters/registration.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { readFixture } from "../../support/fixtures.ts";
import {
  appendTaint,
  buildRoleBinding,
  CLUSTER_ROLE,
  CLUSTER_ROLE_BINDING,
  NAME_PLACEHOLDER,
  ROLE,
  ROLE_BINDING,
  useHub,
} from "../../support/managed-clusters.ts";
import { createProject, createTemporaryDirectory } from "../../support/project.ts";
import { startProxy } from "../../support/proxy.ts";
import { buildRef, buildStackConfig, deleteObject, patchObject, recordWrites } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runDestroy, runPreview, runUp, startSteps } from "../../support/steps.ts";

const { hub, sandbox, getObject, getCluster, readCsrState, resetHub, waitUntilReachable } = await useHub();
const runs = createStepRunners(sandbox);
const buildSections = (settings) => ({ managedClusters: { timeout: "20s", ...settings } });
const expectSuccess = async (settings, runSteps = runUp) => {
  const result = await runs.expectRunSucceeds(runSteps, buildSections(settings));
  return { ...result, clusters: result.outputs.managedClusters?.clusters };
};
const expectFailure = async (settings, ...expectations) => {
  const result = await runs.run(runUp, buildSections(settings));
  expectErrors(result, ...expectations);
  return result;
};
const joinClusters = async (settings, ...names) => {
  await Promise.all(names.map((name) => hub.register(name)));
  const result = await expectSuccess(settings);
  await waitUntilReachable(...names);
  return result;
};
const runThroughProxy = async (interceptor, settings, runSteps = runUp) => {
  const proxy = await startProxy(sandbox().controlPlane, interceptor);
  return { ...(await runSteps(buildStackConfig(sandbox(), buildSections(settings), proxy.kubeconfig))), proxy };
};
const createObject = (kind, path, fields) => createObjects(sandbox().client, buildManifest(kind, path, fields));
const getCustomTaints = async (name) =>
  (await getCluster(name)).spec.taints.filter(({ key }) => !HUB_TAINT_KEYS.includes(key));
const listDeletions = ({ writes }) =>
  writes
    .filter(({ verb, resource, status }) => verb === "delete" && resource !== "leases" && status < 300)
    .map(({ resource, name }) => `${resource}/${name}`);
const setClusterUnavailable = async (name) => {
  hub.offlineClusters.add(name);
  await expect.poll(async () => JSON.stringify((await getCluster(name)).spec)).toMatch(/unreachable/);
};

beforeEach(() => resetHub(ROLE_BINDING));

describe("joining", () => {
  test("creates or adopts, approves and waits for clusters, and leaves an unregistered cluster pending", async () => {
    const existing = { url: "https://10.0.0.1:6443", caBundle: "Y2E=" };
    await createObject(MANAGED_CLUSTER, "bergen", {
      metadata: { labels: { vendor: "k3s" } },
      spec: { hubAcceptsClient: false, managedClusterClientConfigs: [existing] },
    });
    const csrs = await Promise.all(["oslo", "bergen"].map((name) => hub.register(name, { agent: `${name}-agent` })));
    const file = join(createTemporaryDirectory(), "sites.csv");
    writeFileSync(file, "name,label.region,urls\noslo,east,\nbergen,west,https://bergen.example.test\nbodo,,\n");
    const settings = { file, defaults: { clusterSet: "edge", labels: { region: "north" }, addOns: ["policy"] } };

    const previewed = await expectSuccess(settings, runPreview);
    expect(previewed.writes).toEqual([]);
    expect(previewed.output).toMatch(/Approve[^]*oslo-agent[^]*Accept[^]*adopt[^]*ManagedClusterAddOn oslo\/policy/);
    expect(previewed.output).not.toContain("bodo/policy");

    const { clusters, output } = await expectSuccess(settings);
    const server = `https://127.0.0.1:${sandbox().controlPlane.ports.api}`;
    expect(clusters).toEqual({
      oslo: { state: "available", agent: "oslo-agent" },
      bergen: { state: "available", agent: "bergen-agent" },
      bodo: {
        state: "pending",
        command: `clusteradm join --hub-token "$HUB_TOKEN" --hub-apiserver '${server}' --cluster-name bodo`,
      },
    });
    expect(output).toMatch(/CLUSTERS\npending +1 +bodo: no agent has registered\navailable +2 +oslo, bergen\s*$/);
    expect(await Promise.all(csrs.map(readCsrState))).toEqual(["issued", "issued"]);
    expect(await getCluster("bergen")).toMatchObject({
      metadata: { labels: { vendor: "k3s", region: "west", [CLUSTER_SET_LABEL]: "edge" } },
      spec: { hubAcceptsClient: true, managedClusterClientConfigs: [existing, { url: "https://bergen.example.test" }] },
    });
    expect((await getCluster("bodo")).spec.hubAcceptsClient).toBe(false);
    expect(findStatusCondition(await getObject(ADD_ON, "oslo/policy"), "Available").status).toBe("True");

    for (const name of csrs) await deleteObject(sandbox(), buildRef(CSR, name));
    await runs.expectNoChanges(buildSections(settings));

    await patchObject(sandbox(), buildRef(MANAGED_CLUSTER, "oslo"), { spec: { hubAcceptsClient: false } });
    await deleteObject(sandbox(), buildRef(ADD_ON, "oslo/policy"));
    writeFileSync(file, "name\noslo\nbergen\nbodo\n");
    expect((await expectSuccess({ ...settings, defaults: { addOns: ["policy"] } })).clusters.oslo.state).toBe(
      "available",
    );
    expect((await getCluster("bergen")).spec.managedClusterClientConfigs).toEqual([existing]);
    expect((await getCluster("bergen")).metadata.labels).toEqual({
      vendor: "k3s",
      [CLUSTER_SET_LABEL]: "default",
      "pulumi-runbooks/fleet": "true",
    });
  });

  test("a CSR that fails a check stays pending, and is listed with the reason", async () => {
    const PREFIX = "system:open-cluster-management:";
    const cases = {
      signer: [{ signerName: "example.test/other" }, /the signer is not/],
      admins: [{ subject: `/O=cluster-admins${buildAgentSubject("c1")}` }, /the organization is not/],
      "no-organization": [{ subject: `/CN=${PREFIX}c1:a` }, /the organization is not/],
      "other-cluster": [{ subject: buildAgentSubject("c10") }, /the organization is not/],
      "longer-name": [{ subject: `/O=${PREFIX}c1/CN=${PREFIX}c10:a` }, /the common name is not/],
      "no-agent": [{ subject: `/O=${PREFIX}c1/CN=${PREFIX}c1:` }, /the common name is not/],
      colon: [{ agent: "a:b" }, /the common name is not/],
      "two-names": [{ subject: `${buildAgentSubject("c1")}/CN=admin` }, /the common name is not/],
      user: [{ username: "system:serviceaccount:open-cluster-management:cluster-bootstrap" }, /not in requesters/],
      group: [{ group: "guests" }, /none of requesterGroups/],
    };
    const ignored = {
      renewal: { username: `${PREFIX}c3:agent1` },
      "add-on": { labels: { "open-cluster-management.io/addon-name": "policy" } },
    };
    await Promise.all([
      ...Object.entries(cases).map(([name, [csrOptions]]) => hub.register("c1", { ...csrOptions, name })),
      ...["a", "b"].map((agent) => hub.register("c2", { agent, name: `duplicate-${agent}` })),
      ...Object.entries(ignored).map(([name, csrOptions]) => hub.register("c3", { ...csrOptions, name })),
      hub.register("unlisted", { name: "not-listed" }),
    ]);
    // The renewal proves that c3 has a certificate, so c3 is accepted. It has no agent that could join.
    const { clusters, output, writes } = await expectSuccess({
      clusters: ["c1", "c2", "c3"],
      maxUnavailable: 1,
      joinTimeout: "10ms",
    });
    expect(writes.filter(({ resource }) => resource === "certificatesigningrequests")).toEqual([]);
    for (const [name, [, reason]] of Object.entries(cases)) {
      expect(clusters.c1.leftPending[name], name).toMatch(reason);
      expect(output).toContain(`CSR ${name} stays pending: ${clusters.c1.leftPending[name]}`);
    }
    expect(output).toMatch(
      /CSR duplicate-a stays pending: 2 agents claim[^]*CSR not-listed stays pending: .*not listed/,
    );
    expect([clusters.c1.state, clusters.c2.state, clusters.c3]).toEqual([
      "pending",
      "pending",
      { state: "joining", agent: "agent1" },
    ]);
    expect((await getCluster("c1")).spec.hubAcceptsClient).toBe(false);

    const requesters = ["system:bootstrap:*", cases.user[0].username];
    const pinned = await expectSuccess({ clusters: { c1: {}, c2: { agent: "b" } }, requesters });
    expect(pinned.clusters).toMatchObject({ c1: { state: "available" }, c2: { state: "available", agent: "b" } });
    expect(await Promise.all(["user", "duplicate-a", "duplicate-b"].map(readCsrState))).toEqual([
      "issued",
      "pending",
      "issued",
    ]);
  });

  test("does not approve a second agent after the first CSR is deleted and the cluster is released", async () => {
    await hub.register("oslo", { name: "first" });
    await expectSuccess({ clusters: ["oslo"] });
    await deleteObject(sandbox(), buildRef(CSR, "first"));
    await expectSuccess({ clusters: ["oslo"] }, runDestroy);
    await hub.register("oslo", { name: "second", agent: "other" });
    expect((await expectSuccess({ clusters: ["oslo"] })).clusters.oslo).toEqual({
      state: "available",
      agent: "agent1",
      leftPending: { second: expect.stringContaining("the agent is not agent1") },
    });
    expect(await readCsrState("second")).toBe("pending");
    expect((await expectSuccess({ clusters: { oslo: { agent: "other" } } })).clusters.oslo.agent).toBe("other");
  });

  test("with waitForPending, approves a cluster as soon as it registers", async () => {
    const run = startSteps(buildStackConfig(sandbox(), buildSections({ clusters: ["late"], waitForPending: true })));
    await expect.poll(() => run.stdout).toContain("waiting for ManagedCluster late: no agent has registered");
    await hub.register("late");
    expect((await run.finished).outputs.managedClusters.counts).toEqual({ available: 1 });
  });

  test("discovers the CSR API version, and does not treat a discovery error as a missing API", async () => {
    const csr = await hub.register("oslo");
    const isV1Request = (exchange) => /^\/apis\/certificates\.k8s\.io\/v1(\/|$)/.test(exchange.url.pathname);
    const respondWith = (status) => (exchange) => void (isV1Request(exchange) && exchange.respond(status));
    const none = await runThroughProxy(respondWith(404), { clusters: ["oslo"] });
    expect([none.code, none.output]).toEqual([0, expect.stringContaining("oslo: the hub serves no CSR API")]);
    const broken = await runThroughProxy(respondWith(403), { clusters: ["oslo"] });
    expect([broken.code, broken.output, broken.proxy.writes]).toEqual([1, expect.stringContaining("403"), []]);

    // The sandbox's API server has no v1beta1, so the proxy serves v1 under that name.
    const old = await runThroughProxy(
      async (exchange) => {
        if (isV1Request(exchange)) return exchange.respond(404);
        exchange.url.pathname = exchange.url.pathname.replace("k8s.io/v1beta1", "k8s.io/v1");
        if (exchange.method !== "PUT") return;
        expect(exchange.body.apiVersion).toBe("certificates.k8s.io/v1beta1");
        const write = {
          ...buildApprovalRequest(await getObject(CSR, csr), "Unused"),
          body: { ...exchange.body, ...CSR },
        };
        await sandbox().client.write(write);
        exchange.respond(200);
      },
      { clusters: ["oslo"] },
    );
    expect(old.outputs.managedClusters?.counts, old.output).toEqual({ available: 1 });
    const connect = ({ proxy }) => library.Client.connect({ kubeconfig: proxy.kubeconfig });
    const versions = [sandbox().client, await connect(old), await connect(none)].map(library.csrApiOf);
    expect(await Promise.all(versions)).toEqual(["v1", "v1beta1", "none"]);
    await expect(library.csrApiOf(await connect(broken))).rejects.toThrow("403");
  });

  test("does not accept a cluster with a denied or failed CSR, and needs no CSR for an AWS identity", async () => {
    hub.isPaused = true;
    const [denied, broken] = await Promise.all(
      ["denied", "broken"].map(async (name) => getObject(CSR, await hub.register(name))),
    );
    const buildCondition = (type) => ({ type, status: "True" });
    await sandbox().client.write({
      ...buildStatusPatch(denied, { conditions: [buildCondition("Denied")] }),
      subresource: "approval",
    });
    const { status } = await sandbox().client.write(buildApprovalRequest(broken, "Manual"));
    await sandbox().client.write(
      buildStatusPatch(broken, { conditions: [...status.conditions, buildCondition("Failed")] }),
    );
    const annotations = { "agent.open-cluster-management.io/managed-cluster-arn": "arn:aws:eks:::cluster/eks" };
    await createObject(MANAGED_CLUSTER, "eks", { metadata: { annotations }, spec: {} });
    hub.isPaused = false;
    const { output } = await expectSuccess({
      clusters: ["denied", "broken", "eks"],
      maxUnavailable: 2,
      joinTimeout: "10ms",
    });
    expect(output).toMatch(/failed +1 +broken: The signer failed[^]*joining +1 +eks[^]*denied: the CSR was denied/);
    const accepted = ["denied", "broken", "eks"].map(async (name) => (await getCluster(name)).spec.hubAcceptsClient);
    expect(await Promise.all(accepted)).toEqual([false, false, true]);
  });

  test("checks the permissions that the request URLs do not imply before the first write", async () => {
    await hub.register("oslo");
    const rules = [
      { apiGroups: ["*"], resources: ["*"], verbs: ["get", "list", "watch", "patch", "delete"] },
      { apiGroups: ["*"], resources: ["leases", "managedclusters"], verbs: ["create"] },
    ];
    await createObject(CLUSTER_ROLE, "system:almost", { rules });
    const roleRef = { kind: "ClusterRole", name: "system:almost" };
    await createObject(CLUSTER_ROLE_BINDING, "system:almost", { roleRef, subjects: [{ kind: "User", name: "guest" }] });
    const stack = buildStackConfig(
      sandbox(),
      buildSections({ clusters: { oslo: { clusterSet: "edge" } } }),
      sandbox().controlPlane.getKubeconfigPath("guest"),
    );
    const { code, output, writes } = await recordWrites(sandbox(), () => runUp(stack));
    expect([code, writes], output).toEqual([1, []]);
    for (const permission of [
      "Request/approval",
      "approve signer",
      "ManagedCluster/accept oslo",
      "ManagedClusterSet/join edge",
    ])
      expect(output).toContain(permission);
  });
});

describe("failing clusters", () => {
  test("a denied cluster does not block the others, and maxUnavailable decides the result", async () => {
    hub.policy = ({ metadata }) => (metadata.name === "bad" ? "this site is under embargo" : undefined);
    await Promise.all(["good", "bad", "fine"].map((name) => hub.register(name)));
    const annotations = { "pulumi-runbooks/fleet": '{"format":1,"value":{"labels":5}}' };
    await createObject(MANAGED_CLUSTER, "edited", { metadata: { annotations }, spec: {} });
    const settings = { clusters: ["good", "bad", "edited", "fine"] };
    const { output } = await expectFailure(settings, "fleet/clusters-failed", {
      code: "record/unreadable",
      object: "ManagedCluster edited",
    });
    expect(output).toMatch(
      /failed +1 +bad: .*embargo\nfailed +1 +edited: .*\navailable +2 +good, fine\n[^]*2 of 4 clusters failed/,
    );
    expect((await expectSuccess({ ...settings, maxUnavailable: "50%" })).clusters.bad.state).toBe("failed");
  });

  test("an unavailable cluster or add-on fails the run at the timeout, unless maxUnavailable tolerates it", async () => {
    const settings = { clusters: ["up", "down"], defaults: { addOns: ["policy"] } };
    await joinClusters(settings, "up", "down");
    await setClusterUnavailable("down");
    await expectFailure(
      { ...settings, timeout: "1s" },
      "run/timeout",
      /unavailable +1 +down: ManagedClusterConditionAvailable is Unknown/,
    );
    await runs.expectNoChanges(buildSections({ ...settings, maxUnavailable: 1 }));

    // An add-on that the run creates is awaited, although maxUnavailable tolerates its cluster.
    hub.isPaused = true;
    const withMetrics = { ...settings, defaults: { addOns: ["policy", "metrics"] }, maxUnavailable: 2 };
    const running = startSteps(buildStackConfig(sandbox(), buildSections({ ...withMetrics, timeout: "2m" })));
    await expect.poll(() => running.stdout).toContain("waiting for ManagedCluster up: add-on metrics");
    hub.isPaused = false;
    expect((await running.finished).outputs.managedClusters.clusters.up.state).toBe("available");

    hub.brokenAddOns.add("up/logs");
    const withBrokenAddOn = {
      ...settings,
      defaults: { addOns: ["policy", "metrics", "logs"] },
      maxUnavailable: 2,
      joinTimeout: "10ms",
    };
    // The response is delayed until the hub has written the status, so that joinTimeout cannot expire before that.
    const waitForAddOnStatus = async (exchange) => {
      if (exchange.requestName !== "POST managedclusteraddons/logs" || !exchange.url.pathname.includes("/up/")) return;
      await exchange.forward();
      await expect.poll(async () => findStatusCondition(await getObject(ADD_ON, "up/logs"), "Available")).toBeDefined();
    };
    const { code, output } = await runThroughProxy(waitForAddOnStatus, withBrokenAddOn);
    expect([code, output]).toEqual([0, expect.stringMatching(/incomplete +1 +up: add-on logs: Available is False/)]);
  });

  test("does not release another stack's clusters, and adopts them only with takeOver", async () => {
    await joinClusters({ clusters: { oslo: { taints: ["a:NoSelect"] } } }, "oslo");
    const runUpInOtherStack = (stack) => runUp(stack, { env: { STACK: "site/other" } });
    expect((await expectSuccess({}, runUpInOtherStack)).writes).toEqual([]);
    const result = await runs.run(runUpInOtherStack, buildSections({ clusters: ["oslo"] }));
    expectErrors(result, { code: "ownership/conflict", object: "ManagedCluster oslo" }, /the stack runbooks\/test/);
    expect(result.writes).toEqual([]);
    const previewed = await runPreview(buildStackConfig(sandbox(), buildSections({ clusters: ["oslo"] })), {
      env: { STACK: "site/other" },
    });
    expect(previewed.code, previewed.output).toBe(1);
    await expectSuccess({ clusters: ["oslo"], takeOver: true }, runUpInOtherStack);
    expect(await getCustomTaints("oslo")).toEqual([]);
  });

  test("a stack with the same name in another backend releases nothing, and changes a cluster only with takeOver", async () => {
    const settings = { clusters: { oslo: { taints: ["a:NoSelect"] } } };
    await expectSuccess(settings);
    const runUpInOtherBackend = (stack) => runUp(stack, { env: { STACK_ID: "other-id" } });
    expect((await expectSuccess({}, runUpInOtherBackend)).writes).toEqual([]);
    expect((await expectSuccess(settings, runUpInOtherBackend)).writes).toEqual([]);
    const result = await runs.run(runUpInOtherBackend, buildSections({ clusters: ["oslo", "bergen"] }));
    expectErrors(result, { code: "ownership/conflict", object: "ManagedCluster oslo" }, /another stack named runbooks/);
    expect(result.writes).toEqual([]);
    await expectSuccess({ ...settings, takeOver: true }, runUpInOtherBackend);
    await expectSuccess({}, runUpInOtherBackend);
    expect(await getCustomTaints("oslo")).toEqual([]);
  });
});

describe("taints", () => {
  test("keeps one taint for each key, with a valid timeAdded, and keeps the taints of other owners", async () => {
    // Upstream's AddTaints leaves such duplicates when a value changes. The webhook accepts them only at creation.
    const duplicates = ["1", "2"].map((value) => ({ key: "wave", value, effect: "NoSelect" }));
    await createObject(MANAGED_CLUSTER, "oslo", {
      spec: { taints: [...duplicates, { key: "foreign", effect: "NoSelect" }] },
    });
    const applyTaints = (...taints) => expectSuccess({ clusters: { oslo: { taints } } });
    await applyTaints("wave=2:NoSelect", "steady:PreferNoSelect");
    await expect.poll(async () => (await getCluster("oslo")).spec.taints).toHaveLength(4);
    const [wave, ...others] = (await getCluster("oslo")).spec.taints;
    expect(wave).toEqual({ ...duplicates[1], timeAdded: expect.any(String) });

    await applyTaints("wave=3:NoSelectIfNew", "steady:PreferNoSelect");
    const [changed] = (await getCluster("oslo")).spec.taints;
    expect((await getCluster("oslo")).spec.taints).toEqual([
      { ...changed, value: "3", effect: "NoSelectIfNew" },
      ...others,
    ]);

    const withoutTime = others.map((taint) => ({ ...taint, timeAdded: undefined }));
    await expect(
      patchObject(sandbox(), buildRef(MANAGED_CLUSTER, "oslo"), { spec: { taints: withoutTime } }),
    ).rejects.toThrow("TimeAdded");
    await patchObject(sandbox(), buildRef(MANAGED_CLUSTER, "oslo"), { spec: { taints: [duplicates[0], ...others] } });
    await applyTaints("steady:PreferNoSelect");
    expect((await getCluster("oslo")).spec.taints).toEqual(others);
  });

  test("retries a write that the webhook denies only because it is out of date", async () => {
    await joinClusters({ clusters: ["oslo"] }, "oslo");
    await setClusterUnavailable("oslo");
    const setClusterAvailable = async ({ id }) => {
      if (id !== "patch managedclusters/oslo #1") return;
      hub.offlineClusters.clear();
      await waitUntilReachable("oslo");
    };
    const { code, output, proxy } = await runThroughProxy(setClusterAvailable, {
      clusters: { oslo: { taints: ["a:NoSelect"] } },
    });
    expect(code, output).toBe(0);
    expect(proxy.writes.filter(({ requestName }) => requestName.endsWith("/oslo")).map(({ status }) => status)).toEqual(
      [400, 200],
    );
    expect((await getCluster("oslo")).spec.taints).toMatchObject([{ key: "a" }]);
  });

  test("loses no update while other clients write to the same objects", async () => {
    const names = IS_EXHAUSTIVE ? ["a", "b", "c", "d"] : ["a", "b"];
    await joinClusters({ clusters: names, defaults: { addOns: ["policy"] } }, ...names);
    // Each write of the run conflicts twice with a concurrent write, while the hub's controllers also write.
    const concurrentKeys = [];
    const writeConcurrently = async ({ isWrite, url, id }) => {
      const name = /\/(?:namespaces|managedclusters)\/(\w)\b/.exec(url.pathname)?.[1];
      if (!isWrite || !name || Number(id.split("#")[1]) % 3 === 0) return;
      const key = `Other${concurrentKeys.length}`;
      concurrentKeys.push([name, key]);
      if (!hub.offlineClusters.delete(name)) hub.offlineClusters.add(name);
      const mutators = [library.settingCondition({ type: key, status: "True", reason: "Concurrent" })];
      await library.updateManagedClusterStatus(sandbox().client, name, mutators);
      await library.updateManagedClusterAddOnStatus(sandbox().client, name, "policy", mutators);
      await appendTaint(sandbox(), name, { key, effect: "NoSelect" });
    };
    const conditions = ["Ours=True:Rollout"];
    const defaults = { taints: ["ours:NoSelect"], conditions, addOns: { policy: { conditions } } };
    const { output, outputs, proxy } = await runThroughProxy(writeConcurrently, {
      clusters: names,
      defaults,
      maxUnavailable: "100%",
    });
    expect(outputs.managedClusters?.counts, output).toBeDefined();
    expect(proxy.writes.filter(({ status }) => status === 409).length).toBeGreaterThan(names.length * 3);
    for (const [name, key] of [...concurrentKeys, ...names.map((name) => [name, "Ours"])]) {
      expect(findStatusCondition(await getCluster(name), key), `${name} ${key}`).toBeDefined();
      expect(findStatusCondition(await getObject(ADD_ON, `${name}/policy`), key), `${name} ${key}`).toBeDefined();
      expect((await getCustomTaints(name)).map((taint) => taint.key)).toContain(key === "Ours" ? "ours" : key);
    }
    hub.offlineClusters.clear();
    await waitUntilReachable(...names);
  });
});

describe("conditions and add-ons in a stack", () => {
  test("sets them, keeps the transition time, and removes them when they leave the config", async () => {
    const buildSettings = (conditions, addOn) => ({
      clusters: { oslo: { conditions, addOns: { policy: { conditions, ...addOn } } } },
    });
    const configs = [{ resource: "configmaps", namespace: "default", name: "policy" }];
    await joinClusters(buildSettings(["Wave=True:One"], { installNamespace: "agents", configs }), "oslo");
    const getClusterAndAddOn = async () => [await getCluster("oslo"), await getObject(ADD_ON, "oslo/policy")];
    expect((await getClusterAndAddOn())[1].spec).toMatchObject({ installNamespace: "agents", configs });
    const lastTransitionTime = "2020-01-01T00:00:00Z";
    for (const object of await getClusterAndAddOn())
      await library.updateStatus(sandbox().client, getObjectRef(object), [
        (status) => (findStatusCondition({ status }, "Wave").lastTransitionTime = lastTransitionTime),
      ]);

    const second = buildSettings([{ type: "Wave", status: true, reason: "Two", message: "next" }], { configs });
    await expectSuccess(second);
    for (const object of await getClusterAndAddOn())
      expect(findStatusCondition(object, "Wave")).toEqual({
        ...second.clusters.oslo.conditions[0],
        status: "True",
        lastTransitionTime,
      });
    expect((await getClusterAndAddOn())[1].spec.installNamespace).not.toBe("agents");
    await runs.expectNoChanges(buildSections(second));

    await createObject(ADD_ON, "oslo/foreign", { spec: {} });
    await expectSuccess({ clusters: { oslo: { addOns: { policy: {}, foreign: { conditions: ["Wave"] } } } } });
    for (const object of await getClusterAndAddOn()) expect(findStatusCondition(object, "Wave")).toBeUndefined();
    expect(listDeletions(await expectSuccess({ clusters: ["oslo"] }))).toEqual(["managedclusteraddons/policy"]);
    expect((await getObject(ADD_ON, "oslo/foreign")).status.conditions).toMatchObject([{ type: "Available" }]);
  });
});

describe("manifests", () => {
  const rules = [{ apiGroups: [""], resources: ["pods"], verbs: ["get"] }];
  const TEMPLATES = [
    { kind: "Namespace", metadata: { name: `${NAME_PLACEHOLDER}-apps`, labels: { site: NAME_PLACEHOLDER } } },
    { kind: "ClusterRole", metadata: { name: `site:${NAME_PLACEHOLDER}` }, rules },
    {
      ...buildRoleBinding("", `site:${NAME_PLACEHOLDER}`),
      kind: "ClusterRoleBinding",
      metadata: { name: `site:${NAME_PLACEHOLDER}` },
    },
    { kind: "Role", metadata: { namespace: `${NAME_PLACEHOLDER}-apps`, name: "r1" }, rules },
    buildRoleBinding("", "view", { metadata: { namespace: `${NAME_PLACEHOLDER}-apps`, name: "rb1" } }),
  ];
  const listRbacObjects = (name) => [
    `clusterrolebindings/site:${name}`,
    `clusterroles/site:${name}`,
    "rolebindings/rb1",
    "roles/r1",
  ];

  test("creates and repairs all five kinds, and the cleanup reports each deletion and keeps the Namespace", async () => {
    const buildSettings = (manifests) => ({ clusters: ["n1"], defaults: { manifests } });
    await expectSuccess(buildSettings(TEMPLATES));
    expect((await getObject(NAMESPACE, "n1-apps")).metadata.labels.site).toBe("n1");
    expect((await getObject(CLUSTER_ROLE_BINDING, "site:n1")).subjects).toMatchObject([{ name: "n1-operators" }]);
    await runs.expectNoChanges(buildSections(buildSettings(TEMPLATES)));

    await patchObject(sandbox(), buildRef(ROLE, "n1-apps/r1"), { rules: [{ ...rules[0], verbs: ["*"] }] });
    await expectSuccess(buildSettings([...TEMPLATES, { ...TEMPLATES[4], roleRef: { kind: "Role", name: "r1" } }]));
    expect([
      (await getObject(ROLE, "n1-apps/r1")).rules,
      (await getObject(ROLE_BINDING, "n1-apps/rb1")).roleRef.name,
    ]).toEqual([rules, "r1"]);

    const cleanup = await expectSuccess(buildSettings([]));
    expect(listDeletions(cleanup).toSorted()).toEqual(listRbacObjects("n1"));
    expect(cleanup.output.match(/^delete \w*Role/gm)).toHaveLength(4);
    expect((await getObject(NAMESPACE, "n1-apps")).metadata).toMatchObject({ labels: { site: "n1" } });
    await runs.expectNoChanges(buildSections(buildSettings([])));
  });

  test("the cleanup ignores deleted objects, keeps unowned objects, and collects errors", async () => {
    await expectSuccess({ clusters: ["n2"], defaults: { manifests: TEMPLATES } });
    const { metadata } = await getObject(ROLE, "n2-apps/r1");
    await createObject(ROLE, "n2-apps/copy", {
      metadata: { labels: metadata.labels, annotations: metadata.annotations },
      rules,
    });
    const interceptor = async (exchange) => {
      if (exchange.requestName.startsWith("DELETE cluster")) exchange.respond(403);
      if (exchange.id === "DELETE roles/r1 #1") await deleteObject(sandbox(), buildRef(ROLE, "n2-apps/r1"));
    };
    const result = await runThroughProxy(interceptor, {}, runDestroy);
    expectErrors(result, "ClusterRole site:n2", "ClusterRoleBinding site:n2");
    expect(result.errors.filter(({ severity }) => severity === "error").map(({ code }) => code)).toEqual([
      "rbac/forbidden",
      "rbac/forbidden",
    ]);
    expect(await getObject(ROLE_BINDING, "n2-apps/rb1")).toBeUndefined();
    expect(listDeletions(await expectSuccess({}, runDestroy)).toSorted()).toEqual(listRbacObjects("n2").slice(0, 2));
    expect(await getObject(ROLE, "n2-apps/copy")).toBeDefined();
  });

  test("does not change or delete an unowned role, and rejects a template with a Secret", async () => {
    await createObject(CLUSTER_ROLE, "site:n3", { rules: [] });
    const stack = { clusters: ["n3"], defaults: { manifests: [TEMPLATES[1]] } };
    const secret = { apiVersion: "v1", kind: "Secret", metadata: { namespace: NAME_PLACEHOLDER, name: "s1" } };
    await runs.expectPreflightError(
      buildSections({ ...stack, defaults: { manifests: [...TEMPLATES, secret] } }),
      "fleet/invalid-template",
      "v1 Secret",
    );
    await expectFailure(stack, { code: "fleet/template-conflict", object: "ClusterRole site:n3" });
    expect(listDeletions(await expectSuccess(stack, runDestroy))).toEqual([]);
    expect((await getObject(CLUSTER_ROLE, "site:n3")).rules).toBeNull();
  });

  test.runIf(IS_EXHAUSTIVE)(
    "detaching deletes the roles and bindings, and a later deleteNamespaces deletes the Namespaces",
    async () => {
      await joinClusters({ clusters: ["n4"], defaults: { manifests: TEMPLATES } }, "n4");
      const detached = await expectSuccess({ detach: ["n4"] });
      expect(listDeletions(detached).toSorted()).toEqual([...listRbacObjects("n4"), "managedclusters/n4"].toSorted());
      const result = await expectSuccess({ detach: ["n4"], deleteNamespaces: ["n4"], timeout: "60s" });
      expect(listDeletions(result).toSorted()).toEqual(["namespaces/n4", "namespaces/n4-apps"]);
      expect([await getObject(NAMESPACE, "n4"), await getObject(NAMESPACE, "n4-apps")]).toEqual([undefined, undefined]);
    },
  );
});

describe("releasing and detaching", () => {
  const defaults = {
    labels: { wave: "one" },
    taints: ["a:NoSelect"],
    conditions: ["Wave"],
    addOns: ["policy"],
    manifests: [buildRoleBinding("readers")],
  };
  const createManifestWork = (path, annotations) =>
    createObject(MANIFEST_WORK, path, { metadata: { finalizers: [WORK_FINALIZER], annotations } });

  test("only releases a cluster that leaves the config, or whose stack is destroyed", async () => {
    await joinClusters({ clusters: ["oslo", "bergen"], defaults }, "oslo", "bergen");
    await createManifestWork("oslo/shop");
    for (const [name, runSteps] of [
      ["oslo", runUp],
      ["bergen", runDestroy],
    ]) {
      expect(listDeletions(await expectSuccess({ clusters: ["bergen"], defaults }, runSteps))).toEqual([
        "rolebindings/readers",
      ]);
      const released = await getCluster(name);
      expect([released.spec, released.metadata.labels, findStatusCondition(released, "Wave")]).toEqual([
        expect.objectContaining({ hubAcceptsClient: true, taints: [] }),
        { wave: "one", [CLUSTER_SET_LABEL]: "default" },
        undefined,
      ]);
      expect((await getObject(ADD_ON, `${name}/policy`)).metadata.annotations).toBeUndefined();
    }
    expect((await getObject(MANIFEST_WORK, "oslo/shop")).metadata.deletionTimestamp).toBeUndefined();
  });

  test("a misspelled name in detach does not release the intended cluster", async () => {
    await expectSuccess({ clusters: { oslo: { taints: ["a:NoSelect"] } } });
    await runs.expectPreflightError(
      buildSections({ detach: ["olso"] }),
      "fleet/detach-not-found",
      /olso.*release oslo/,
    );
  });

  test("detaches in stages, after a preview that lists each deletion", async () => {
    await joinClusters({ clusters: ["oslo"], defaults }, "oslo");
    await createManifestWork("oslo/base", { "open-cluster-management.io/cleanup-priority": "100" });
    await createManifestWork("oslo/shop");
    const { output } = await expectSuccess({ detach: ["oslo"] }, runPreview);
    expect(output).toMatch(
      /Detach.*\n.*ManagedCluster oslo[^]*AddOn oslo\/policy[^]*Work oslo\/shop[^]*Work oslo\/base/,
    );

    let isRecreated = false;
    const taints = [];
    const { clusters, writes } = await expectSuccess({ detach: ["oslo"] }, async ({ managedClusters }) => {
      const interceptDeletions = async ({ requestName }) => {
        if (requestName.startsWith("DELETE managedclusteraddons"))
          taints.push(...(await getCustomTaints("oslo")).map(({ key }) => key));
        // Recreates the add-on, as an install strategy does.
        if (requestName === "DELETE manifestworks/shop" && !isRecreated)
          await createObject(ADD_ON, "oslo/policy", { spec: {} });
        isRecreated ||= requestName === "DELETE manifestworks/shop";
      };
      return runThroughProxy(interceptDeletions, managedClusters);
    });
    expect(taints).toContain("pulumi-runbooks/detaching");
    expect(listDeletions({ writes })).toEqual([
      "managedclusteraddons/policy",
      "manifestworks/shop",
      "manifestworks/base",
      "managedclusters/oslo",
      "rolebindings/readers",
    ]);
    expect(clusters.oslo).toEqual({ state: "detached", command: "clusteradm unjoin --cluster-name oslo" });
    expect([await getCluster("oslo"), await getObject(ADD_ON, "oslo/policy")]).toEqual([undefined, undefined]);
    expect((await getObject(NAMESPACE, "oslo")).status.phase).toBe("Active");
    await runs.expectNoChanges(buildSections({ detach: ["oslo"] }));
  });

  test("keeps a cluster that is recreated just before its deletion", async () => {
    hub.isPaused = true;
    await createObject(MANAGED_CLUSTER, "again", { spec: {} });
    const recreateObject = async ({ id }) => {
      if (id !== "DELETE managedclusters/again #1") return;
      await deleteObject(sandbox(), buildRef(MANAGED_CLUSTER, "again"));
      await createObject(MANAGED_CLUSTER, "again", { spec: {} });
    };
    const result = await runThroughProxy(recreateObject, { detach: ["again"] });
    expectErrors(result, { code: "fleet/object-recreated", object: "ManagedCluster again" });
    expect((await getCluster("again")).spec.taints).toBeUndefined();
  });

  test("with an unreachable agent, fails and lists the workloads, unless they are abandoned", async () => {
    await joinClusters({ clusters: ["oslo"] }, "oslo");
    await createManifestWork("oslo/shop");
    await setClusterUnavailable("oslo");
    expect((await runs.run(runPreview, buildSections({ detach: ["oslo"] }))).code).toBe(1);
    await runs.expectPreflightError(
      buildSections({ detach: ["oslo"], clusters: ["bergen"] }),
      "fleet/agent-unreachable",
      "ManifestWork oslo/shop",
    );
    await expectSuccess({ detach: ["oslo"], abandonWorkloads: ["oslo"] });
    expect([await getCluster("oslo"), await getObject(MANIFEST_WORK, "oslo/shop")]).toEqual([undefined, undefined]);
  });
});

test("reads the owner records of format 1", async () => {
  const objects = JSON.parse(readFixture("fleet.json"));
  await createObjects(sandbox().client, ...objects);
  await hub.register("kept", { agent: "other", name: "second" });
  const result = await expectSuccess({ clusters: ["kept"], maxUnavailable: 1, joinTimeout: "10ms" });
  expect(result.clusters.kept).toMatchObject({ agent: "agent1", leftPending: { second: expect.any(String) } });
  expect([listDeletions(result), await getCustomTaints("kept")]).toEqual([["clusterroles/site:kept"], []]);
  expect((await getCluster("kept")).metadata.labels.region).toBeUndefined();
});

test.runIf(IS_EXHAUSTIVE)(
  "through the engine: outputs, an empty second preview, and a destroy that needs no file",
  async () => {
    await hub.register("oslo");
    const project = createProject(buildStackConfig(sandbox(), buildSections({ file: "sites.yaml" })));
    writeFileSync(join(project.directory, "sites.yaml"), "oslo: { taints: [a:NoSelect] }\nbodo:\n");
    const { code, stdout, output } = await project.runbook("up", "--yes", "--json");
    expect(code, output).toBe(0);
    expect(JSON.parse(stdout).outputs.managedClusters).toMatchObject({
      counts: { available: 1, pending: 1 },
      clusters: { oslo: { state: "available" }, bodo: { command: expect.stringContaining("clusteradm join") } },
    });
    expect((await project.runbook("preview", "--detailed-exit-code")).code).toBe(0);
    writeFileSync(join(project.directory, "sites.yaml"), "");
    const destroyed = await project.runbook("destroy", "--yes", "--skip-preview");
    expect(destroyed.output).toContain("release ManagedCluster oslo");
    expect([(await getCluster("oslo")).spec.hubAcceptsClient, await getCustomTaints("oslo")]).toEqual([true, []]);
  },
);

test.runIf(IS_EXHAUSTIVE)("through the engine, a first up that failed is undone by a destroy", async () => {
  await hub.register("oslo");
  hub.brokenAddOns.add("oslo/logs");
  const clusters = { oslo: { taints: ["a:NoSelect"], addOns: ["logs"] } };
  const project = createProject(buildStackConfig(sandbox(), buildSections({ clusters, timeout: "10s" })));
  expect([(await project.runbook("up", "--yes")).code, (await getCustomTaints("oslo")).length]).toEqual([1, 1]);
  const { code, output } = await project.runbook("destroy", "--yes");
  expect([code, await getCustomTaints("oslo")], output).toEqual([0, []]);
});
