// Patch, ApplicationPatch, Absent, Restart and WebhookRemoval in one stack.
import { expect, test } from "vitest";
import {
  APPLICATION,
  CONFIG_MAP,
  DEPLOYMENT,
  INGRESS,
  LEASE,
  SECRET,
  SERVICE,
  VALIDATING_WEBHOOKS,
} from "../../kubernetes/kinds.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { ARGO_CRDS } from "../../sandbox/argocd.ts";
import { buildDeployment } from "../../sandbox/edge/workloads.ts";
import { buildHAProxyManifests } from "../../sandbox/ingress.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { encodeBase64 } from "../../sandbox/tls.ts";
import { buildWebhook, buildWebhookConfiguration } from "../../sandbox/webhooks.ts";
import { testUnderFaults } from "../faults/harness.ts";
import { readFixture } from "../support/fixtures.ts";
import { buildRef, buildStackConfig, deleteAllObjects, listUserObjects, useSandbox } from "../support/sandbox.ts";
import { createStepRunners, runDestroy, runUp } from "../support/steps.ts";

const KINDS = [VALIDATING_WEBHOOKS, APPLICATION, DEPLOYMENT, SERVICE, SECRET, CONFIG_MAP];
const PASSWORD = "marker-in-secret";
const sandbox = useSandbox({ crds: ARGO_CRDS });
const buildStaleConfigMap = (name, finalizers) =>
  buildManifest(CONFIG_MAP, `default/${name}`, { metadata: { labels: { stale: "yes" }, finalizers } });

async function resetCluster() {
  await deleteAllObjects(sandbox(), ...KINDS);
  await createObjects(
    sandbox().client,
    buildManifest(APPLICATION, "default/shop", { spec: { syncPolicy: { automated: { prune: true } } } }),
    buildDeployment("default/web", "web", 2),
    buildManifest(SECRET, "default/login", { stringData: { password: PASSWORD, legacy: `${PASSWORD}-2` } }),
    buildStaleConfigMap("old"),
    buildStaleConfigMap("pinned", ["example.test/pin"]),
    buildManifest(SERVICE, "default/live", { spec: { ports: [{ port: 443 }] } }),
    buildWebhookConfiguration("mixed", [
      buildWebhook("dead.example.test", "dead"),
      buildWebhook("live.example.test", "live"),
    ]),
  );
  // A restart before the controller has observed the first template would create no second revision.
  await expect.poll(async () => (await readEndState())["Deployment default/web"].revision).toBe("1");
  return sandbox();
}

function buildConfig(_, { timeout = "1m", ...overrides } = {}, kubeconfig) {
  const common = { namespace: "default", timeout };
  const set = { "spec.replicas": 1, "spec.revisionHistoryLimit": 5 };
  const sections = {
    patches: {
      web: { ...common, kind: "Deployment", name: "web", set, ...overrides },
      login: { ...common, kind: "Secret", name: "login", remove: "data.legacy" },
    },
    applicationPatches: { shop: { application: "default/shop", autoSync: false, timeout } },
    absent: { stale: { ...common, kind: "ConfigMap", selector: "stale", removeFinalizers: "example.test/pin" } },
    restarts: { web: { ...common, deployments: "web", secrets: "login", after: "patches" } },
    webhookRemovals: { dead: { orphaned: true, timeout } },
  };
  return buildStackConfig(sandbox(), sections, kubeconfig);
}

async function readEndState() {
  const summarizeObject = ({ metadata, spec, data, webhooks }) => ({
    // The owners depend on which stacks have run, and the keys of the values Secret on the order of the writes.
    records: JSON.parse(metadata.annotations?.["pulumi-runbooks/patches"] ?? "{}").records?.map(
      ({ path, value, before }) => ({ path, value, before }),
    ),
    revision: metadata.annotations?.["deployment.kubernetes.io/revision"],
    spec: [spec?.replicas, spec?.syncPolicy, spec?.template?.metadata.annotations],
    data: metadata.name.startsWith("pulumi-runbooks-") ? Object.values(data ?? {}) : data,
    webhooks,
  });
  const objects = await listUserObjects(sandbox(), ...KINDS, LEASE);
  // The name of a values Secret contains the UID of its target.
  return Object.fromEntries(
    objects.map((object) => [getDisplayName(object).replace(/-[\da-f-]{36}$/, ""), summarizeObject(object)]),
  );
}

testUnderFaults({
  name: "objects",
  defaultSuites: ["concurrency", "blocking faults", "sequences", "secrets"],
  start: resetCluster,
  buildSections: buildConfig,
  readEndState,
  async expectReconciled() {
    const state = await readEndState();
    expect(state).toMatchObject({
      "Deployment default/web": { revision: "2", spec: [1, undefined, expect.anything()] },
      "Application default/shop": { spec: [undefined, {}, undefined] },
      "ValidatingWebhookConfiguration mixed": { webhooks: [{ name: "live.example.test" }] },
    });
    expect((await sandbox().client.get(buildRef(SECRET, "default/login"))).data).toEqual({
      password: encodeBase64(PASSWORD),
    });
    expect(Object.keys(state).filter((name) => name.startsWith("ConfigMap default"))).toEqual([]);
  },
  midpointRequest: "patch secrets/login",
  recreatedObjects: { "DELETE configmaps/old": buildStaleConfigMap("old") },
  // A walk ends with a second stack that shares the last variant's fields, so each is a subset of the first.
  variants: [{}, { set: { "spec.replicas": 1 } }],
  invalidVariants: [{ name: "missing" }],
  injectSecrets: () => ({ overrides: {}, listSecretMarkers: () => [PASSWORD, `${PASSWORD}-2`] }),
});

test("reads the records of format 1", async () => {
  const { client } = sandbox();
  const { expectRunSucceeds } = createStepRunners(sandbox);
  const readObject = (kind, name) => client.get(buildRef(kind, `default/${name}`));
  await deleteAllObjects(sandbox(), ...KINDS);
  await createObjects(client, ...["stored", "of-nginx"].map((name) => buildManifest(SECRET, `default/${name}`)));
  const [UID, NGINX_UID] = await Promise.all(
    ["stored", "of-nginx"].map(async (name) => (await readObject(SECRET, name)).metadata.uid),
  );
  await createObjects(
    client,
    ...JSON.parse(readFixture("objects.json", { UID, NGINX_UID })),
    ...buildHAProxyManifests("haproxy", "default", { service: { type: "NodePort" } }),
  );
  const target = { namespace: "default", name: "stored" };
  const patches = {
    stored: { ...target, kind: "ConfigMap", set: { "data.a": "2" } },
    secret: { ...target, kind: "Secret", remove: "data.key" },
  };
  const { outputs } = await expectRunSucceeds(runUp, {
    restarts: { stored: { namespace: "default", deployments: "stored", token: "a" } },
    webhookRemovals: { stored: { names: "stored" } },
    ingressCutovers: { stored: { phase: "retire", nginxClass: "stored", timeout: "30s" } },
  });
  await expectRunSucceeds(runDestroy, { patches });
  expect([
    (await readObject(CONFIG_MAP, "stored")).data,
    (await readObject(SECRET, "stored")).data,
    (await readObject(DEPLOYMENT, "stored")).metadata.generation,
    outputs["webhookRemovals.stored"].removed.length,
    outputs["ingressCutovers.stored"].gapSeconds > 0,
    await readObject(SECRET, "of-nginx"),
    await readObject(INGRESS, "gone-haproxy"),
  ]).toEqual([{ a: "1" }, { key: encodeBase64("old") }, 1, 1, true, undefined, undefined]);
});
