import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CONFIG_MAP, SECRET } from "../../../kubernetes/kinds.ts";
import { BOOT_SECRET } from "../../../sandbox/edge/cert-manager.ts";
import { buildIngress, buildJob } from "../../../sandbox/edge/workloads.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest } from "../../../sandbox/manifests.ts";
import { testUnderFaults } from "../../faults/harness.ts";
import { buildEdgeConfig, expectUpgraded, readEdgeState, useOrchestrator } from "../../support/edge.ts";
import { patchObject } from "../../support/sandbox.ts";

const SECRET_MARKERS = { file: "marker-in-env-file", secret: "marker-in-secret", job: "marker-in-job" };

const getOrchestrator = useOrchestrator({
  transformChildApplications(children) {
    children["ingress-nginx"]?.manifests.push(
      buildManifest(SECRET, "orch-boots/dhparam", { stringData: { value: SECRET_MARKERS.secret } }),
    );
    // The API server quotes this value when it rejects the update of the Job.
    children["namespace-label"].manifests[0].spec.template.spec.containers[0].env = [
      { name: "PASSWORD", value: SECRET_MARKERS.job },
    ];
  },
});

const setSkipReconcile = (edge, value) =>
  patchObject(edge, edge.getApplicationRef("web-ui"), {
    metadata: { annotations: { "argocd.argoproj.io/skip-reconcile": value } },
  });

testUnderFaults({
  name: "edgeUpgrade",
  isSlow: true,
  shortTimeout: "8s",
  component: "EdgeUpgrade",
  start: () => getOrchestrator("stuck"),
  buildSections: buildEdgeConfig,
  readEndState: readEdgeState,
  expectReconciled: expectUpgraded,
  overrideWrite: "scale down deployments/kyverno-admission-controller",
  buildConcurrentEdit: (edge) => ({
    ref: edge.getApplicationRef("root-app"),
    spec: { syncPolicy: { automated: { prune: false, selfHeal: false } } },
  }),
  recreatedObjects: {
    "DELETE jobs/namespace-label": buildJob("ns-label/namespace-label", IMAGES.neverDone),
    "DELETE configmaps/ingress-nginx-controller": buildManifest(CONFIG_MAP, "orch-boots/ingress-nginx-controller"),
    "DELETE ingresses/tinkerbell-nginx-ingress": buildIngress(
      "orch-infra/tinkerbell-nginx-ingress",
      "haproxy",
      "third-party.test",
    ),
  },
  blockingFaults: {
    "a Healthy status from before the release": async (edge) => {
      await setSkipReconcile(edge, "true");
      return { clearFault: () => setSkipReconcile(edge, null) };
    },
  },
  variants: [{}, { artifactsDir: "first" }, { artifactsDir: "second", timeout: "2m" }],
  invalidVariants: [{ targetEnv: "elsewhere" }, { clusterFqdn: "egde.test" }],
  injectSecrets(edge, directory) {
    writeFileSync(join(directory, ".env"), `${readFileSync(edge.envFile, "utf8")}GIT_TOKEN=${SECRET_MARKERS.file}\n`);
    const listSecretMarkers = async () => {
      const key = (await edge.client.get(BOOT_SECRET)).data["tls.key"];
      return [...Object.values(SECRET_MARKERS), key, Buffer.from(key, "base64").toString().split("\n")[2]];
    };
    return { overrides: { envFile: ".env" }, listSecretMarkers };
  },
});
