// HAProxyIngress retires nginx, and HealthyApplications concurrently repairs another tree, on real Argo CD.
import { beforeAll, expect } from "vitest";
import { isApplicationReady } from "../../../integrations/argocd/application.ts";
import { APPLICATION, CONFIG_MAP, INGRESS, JOB, NAMESPACE, SECRET } from "../../../kubernetes/kinds.ts";
import { buildJob } from "../../../sandbox/edge/workloads.ts";
import {
  buildHAProxyManifests,
  buildNginxIngress,
  buildNginxManifests,
  simulateLoadBalancers,
} from "../../../sandbox/ingress.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { testUnderFaults } from "../../faults/harness.ts";
import {
  buildArgoApp,
  MANUAL_SYNC_POLICY,
  matchStatusMessage,
  setTargetRevision,
  waitForApp,
} from "../../support/argo.ts";
import { readEdgeState } from "../../support/edge.ts";
import { useExternalServices } from "../../support/external-services.ts";
import { buildRef, buildStackConfig, listUserObjects, useSandbox } from "../../support/sandbox.ts";

const SECRET_MARKERS = { hash: "$6$marker$in-secret", job: "marker-in-job" };
const sandbox = useSandbox({
  argo: {},
  simulators: [simulateLoadBalancers],
  objects: ["public", "proxy", "shop"].map((name) => buildManifest(NAMESPACE, name)),
});
const externalServices = useExternalServices(sandbox);

let isFirstRun = true;
beforeAll(async () => {
  for (const tag of ["v1", "v2"]) {
    const migration = buildJob("shop/migrate", `image:${tag}`);
    migration.spec.template.spec.containers[0].env = [{ name: "PASSWORD", value: SECRET_MARKERS.job }];
    sandbox().repository.commit(tag, {
      nginx: buildNginxManifests("public"),
      haproxy: buildHAProxyManifests("haproxy", "proxy"),
      platform: [buildArgoApp(sandbox(), "shop", tag)],
      shop: [migration],
    });
  }
  const basicAuth = { "auth-type": "basic", "auth-secret-type": "auth-map", "auth-secret": "users" };
  await createObjects(
    sandbox().client,
    buildArgoApp(sandbox(), "nginx", "v1"),
    buildArgoApp(sandbox(), "haproxy", "v1", { policy: MANUAL_SYNC_POLICY }),
    buildArgoApp(sandbox(), "platform", "v1"),
    buildManifest(SECRET, "shop/users", { stringData: { ann: SECRET_MARKERS.hash } }),
    buildNginxIngress("shop/web", "public", "web.test", basicAuth),
  );
  for (const name of ["nginx", "shop", "platform"]) await waitForApp(sandbox(), name);
  await setTargetRevision(sandbox(), "platform", "v2");
  await waitForApp(sandbox(), "shop", matchStatusMessage(/immutable/));
  sandbox().saveSnapshot("stuck");
});

async function readEndState() {
  const ingresses = await listUserObjects(sandbox(), INGRESS);
  return {
    ...(await readEdgeState(sandbox())),
    routes: ingresses.map(({ metadata, spec }) => [metadata.annotations, spec]),
  };
}

testUnderFaults({
  name: "cutover",
  isSlow: true,
  shortTimeout: "6s",
  async start() {
    if (!isFirstRun) await sandbox().restoreSnapshot("stuck");
    isFirstRun = false;
    return sandbox();
  },
  buildSections(_, { timeout = "90s", ...overrides } = {}, kubeconfig) {
    const cutover = {
      phase: "retire",
      nginxClass: "public",
      nginxApplications: "argocd/nginx",
      haproxyApplication: "argocd/haproxy",
      dnsServers: externalServices.dnsServers,
      verifyAddresses: externalServices.verifyAddresses,
      // HAProxy is installed by this run, so DNS cannot point at it yet.
      acceptOffline: { "shop/web": "dns" },
      probes: [{ host: "web.test", tls: false, port: externalServices.port }],
    };
    const sections = {
      ingressCutovers: { public: { ...cutover, timeout, ...overrides } },
      applications: { platform: { root: "argocd/platform", timeout } },
    };
    return buildStackConfig(sandbox(), sections, kubeconfig);
  },
  readEndState,
  async expectReconciled() {
    // Self-heal can start another sync immediately after a sync has ended.
    const getReadiness = async () =>
      (await listUserObjects(sandbox(), APPLICATION)).map((app) => [app.metadata.name, isApplicationReady(app)]);
    await expect.poll(getReadiness).toEqual(["haproxy", "platform", "shop"].map((name) => [name, true]));
    const { spec } = await sandbox().client.get(buildRef(JOB, "shop/migrate"));
    const { routes, ...objects } = await readEndState();
    expect(spec.template.spec.containers[0].image).toBe("image:v2");
    expect(routes).toMatchObject([
      [
        { "haproxy.org/backend-config-snippet": expect.stringContaining("http_auth(") },
        { ingressClassName: "haproxy" },
      ],
      [{ "haproxy.org/auth-secret": "users" }, { ingressClassName: "haproxy" }],
    ]);
    expect(Object.keys(objects).filter((name) => / public/.test(name))).toEqual([]);
  },
  midpointRequest: "DELETE applications/nginx",
  recreatedObjects: {
    "DELETE jobs/migrate": buildJob("shop/migrate", IMAGES.neverDone),
    "DELETE configmaps/tcp": buildManifest(CONFIG_MAP, "public/tcp"),
  },
  variants: [{}, { keepCopies: true }],
  invalidVariants: [{ haproxyClass: "public" }],
  injectSecrets: () => ({ overrides: {}, listSecretMarkers: () => Object.values(SECRET_MARKERS) }),
});
