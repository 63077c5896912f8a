// Fixtures for the edge orchestrator's sandbox, and assertions on its state after an upgrade.
import { X509Certificate } from "node:crypto";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, inject } from "vitest";
import * as kinds from "../../kubernetes/kinds.ts";
import { getDisplayName, getNamespacedName } from "../../kubernetes/objects.ts";
import { BOOT_SECRET } from "../../sandbox/edge/cert-manager.ts";
import { Orchestrator } from "../../sandbox/edge/orchestrator.ts";
import { buildManifest } from "../../sandbox/manifests.ts";
import { waitUntil } from "../../sandbox/processes.ts";
import { listObjects, listUserObjects } from "./sandbox.ts";

export const KYVERNO_DEPLOYMENT = { ...kinds.DEPLOYMENT, namespace: "kyverno", name: "kyverno-admission-controller" };
export const UPGRADE_RECORD = { ...kinds.CONFIG_MAP, namespace: "edge", name: "pulumi-runbooks-edge-upgrade" };
/** In the shared orchestrator, nginx owns this object until a test changes its tracking id. */
export const ADOPTABLE_ACCOUNT = { apiVersion: "v1", kind: "ServiceAccount", namespace: "orch-boots", name: "shared" };
const FAILING_APPLICATIONS = ["namespace-label", "wait-istio-job", "ingress-haproxy"];

/**
 * Starts one sandbox for the tests of a file, and returns a getter for it. The getter restores the snapshot `v1` (the old
 * release) or `stuck` (Argo CD is stuck on the new release). Without an argument, it restores nothing.
 */
export function useOrchestrator(options = {}, { hasStuckSnapshot = true } = {}) {
  const instance = {};
  afterAll(() => instance.orchestrator?.stop());
  return useInstance(instance, options, hasStuckSnapshot);
}

const sharedInstance = {};

/**
 * Like `useOrchestrator`, but installed once for all files. Argo CD does not retry the blocked syncs, because an
 * Application's status omits the cause of the failure while a retry runs.
 */
export function useSharedOrchestrator() {
  afterAll(() => sharedInstance.orchestrator?.stopProcesses());
  const { apiVersion, kind } = ADOPTABLE_ACCOUNT;
  const transformChildApplications = (children) => {
    for (const name of FAILING_APPLICATIONS.filter((name) => name in children))
      children[name].syncPolicy.retry.backoff = { duration: "1h", maxDuration: "1h" };
    children["ingress-nginx"]?.manifests.push(
      buildManifest({ apiVersion, kind }, getNamespacedName(ADOPTABLE_ACCOUNT)),
    );
  };
  return useInstance(sharedInstance, { transformChildApplications }, true);
}

function useInstance(instance, options, hasStuckSnapshot) {
  let currentSnapshot;
  beforeAll(async () => {
    if (instance.isInstalled) return instance.orchestrator.restoreSnapshot((currentSnapshot = "stuck"));
    const directory = mkdtempSync(join(inject("sharedDirectory"), "edge-"));
    const orchestrator = await Orchestrator.start(directory, { waveDelaySeconds: 0, ...options });
    instance.orchestrator = orchestrator;
    orchestrator.saveSnapshot((currentSnapshot = "v1"));
    if (!hasStuckSnapshot) return;
    await orchestrator.publishStuckRelease();
    const haveSyncsFailed = async () => {
      const apps = await Promise.all(FAILING_APPLICATIONS.map((name) => orchestrator.readApplication(name)));
      return apps.every(({ status }) => status.operationState?.retryCount > 0 && status.operationState.finishedAt);
    };
    await orchestrator.waitWithArgoResync(waitUntil("the blocked syncs have failed", haveSyncsFailed));
    orchestrator.saveSnapshot((currentSnapshot = "stuck"));
    instance.isInstalled = true;
  });
  return async function getOrchestrator(snapshot?): Promise<Orchestrator> {
    if (snapshot && snapshot !== currentSnapshot) await instance.orchestrator.restoreSnapshot(snapshot);
    currentSnapshot = undefined;
    return instance.orchestrator;
  };
}

export function buildEdgeConfig(edge, overrides = {}, kubeconfig = edge.controlPlane.getKubeconfigPath("operator")) {
  return {
    cluster: { kubeconfig },
    edgeUpgrade: {
      envFile: edge.envFile,
      bootAddress: "127.0.0.1",
      allowAdmissionPause: true,
      timeout: "90s",
      ...overrides,
    },
  };
}

export async function readBootCertificate(edge) {
  return new X509Certificate(Buffer.from((await edge.client.get(BOOT_SECRET)).data["tls.crt"], "base64"));
}

const OBSERVED_KINDS = [
  "APPLICATION",
  "CLUSTER_POLICY",
  "CONFIG_MAP",
  "DEPLOYMENT",
  "INGRESS",
  "INGRESS_CLASS",
  "JOB",
  "LEASE",
  "SECRET",
  "SERVICE",
  "VALIDATING_WEBHOOKS",
];

export async function listEdgeObjects(edge) {
  const objects = await listObjects(edge, ...OBSERVED_KINDS.map((kind) => kinds[kind]));
  return objects.filter(({ metadata }) => !metadata.name.startsWith("apiserver-"));
}

export async function listOverriddenObjects(edge) {
  const hasOverrideMetadata = ({ metadata }) =>
    Object.keys({ ...metadata.labels, ...metadata.annotations }).some((key) => key.startsWith("pulumi-runbooks/h"));
  return (await listEdgeObjects(edge)).filter(hasOverrideMetadata).map(getDisplayName);
}

/** The fields that the pause of Kyverno overrides, and must restore. */
export async function readOverridableFields(edge) {
  const objects = await listEdgeObjects(edge);
  const targets = objects.filter(({ metadata }) =>
    ["root-app", "kyverno", KYVERNO_DEPLOYMENT.name].includes(metadata.name),
  );
  return Object.fromEntries(
    targets.map((object) => [getDisplayName(object), object.spec.syncPolicy ?? object.spec.replicas]),
  );
}

/** The cluster's state without UIDs, timestamps and private keys, so that the results of two runs can be compared. */
export async function readEdgeState(edge) {
  const summarizeObject = ({ metadata, spec, status, operation, data }) => ({
    isTerminating: "deletionTimestamp" in metadata,
    owner: metadata.annotations?.["argocd.argoproj.io/tracking-id"],
    runbookKeys: Object.keys({ ...metadata.labels, ...metadata.annotations }).filter((key) =>
      key.startsWith("pulumi-runbooks/"),
    ),
    keys: Object.keys(data ?? {}),
    syncPolicy: spec?.syncPolicy,
    state: status?.sync && [status.sync.status, status.health.status, operation ? "syncing" : "idle"],
    replicas: spec?.replicas,
    image: spec?.template?.spec.containers[0].image,
    // Each new pod template is a revision, so this counts restarts.
    revision: metadata.annotations?.["deployment.kubernetes.io/revision"],
    isRunning: status?.active,
  });
  return Object.fromEntries(
    (await listEdgeObjects(edge)).map((object) => [getDisplayName(object), summarizeObject(object)]),
  );
}

/** Polls, because after a run a parent can still report its child's earlier health, or Argo CD can see a restart. */
export async function expectApplicationsReady(edge) {
  const isUnready = ({ status, operation }) =>
    operation || status.sync.status !== "Synced" || status.health.status !== "Healthy";
  await expect
    .poll(async () => (await listUserObjects(edge, kinds.APPLICATION)).filter(isUnready).map(getDisplayName))
    .toEqual([]);
}

export async function expectUpgraded(edge) {
  await expectApplicationsReady(edge);
  const objects = await listEdgeObjects(edge);
  const apps = objects.filter(({ kind }) => kind === "Application");
  expect(apps.map(({ metadata }) => metadata.name)).toEqual(
    expect.arrayContaining(["ingress-haproxy", "haproxy-ingress-pxe-boots"]),
  );

  const listOwnerNames = ({ metadata }) => [
    metadata.annotations?.["argocd.argoproj.io/tracking-id"]?.split(":")[0],
    metadata.labels?.["app.kubernetes.io/instance"],
    apps.some((app) => app.metadata === metadata) && metadata.name,
  ];
  const isRetired = (object) =>
    listOwnerNames(object).some((name) => /(ingress-nginx|nginx-ingress-pxe-boots)$/.test(name)) ||
    object.metadata.name.startsWith("restart-");
  expect(objects.filter(isRetired).map(getDisplayName)).toEqual([]);

  expect(await listOverriddenObjects(edge)).toEqual([]);
  const largeConfig = objects.find(({ metadata }) => metadata.name === "large-config");
  expect(largeConfig.data.version, "only server-side apply can write this ConfigMap").not.toBe("v1");
  expect((await readBootCertificate(edge)).checkHost("tinkerbell-haproxy.edge.test")).toBeDefined();
  expect((await edge.client.get({ ...UPGRADE_RECORD, namespace: edge.options.targetEnv })).data.endedAt).toBeDefined();
}
