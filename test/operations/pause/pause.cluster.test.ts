import { expect, test } from "vitest";
import { DEPLOYMENT } from "../../../kubernetes/kinds.ts";
import { loadCrds } from "../../../sandbox/crds.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildRef, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runUp } from "../../support/steps.ts";

const HPA = { apiVersion: "autoscaling/v2", kind: "HorizontalPodAutoscaler" };
const KUSTOMIZATION = { apiVersion: "kustomize.toolkit.fluxcd.io/v1", kind: "Kustomization" };
const sandbox = useSandbox({ crds: loadCrds([{ ...KUSTOMIZATION, plural: "kustomizations", scope: "Namespaced" }]) });
const { expectRunSucceeds, expectPreflightError } = createStepRunners(sandbox);

const getFluxLabels = (name) => ({
  "kustomize.toolkit.fluxcd.io/name": name,
  "kustomize.toolkit.fluxcd.io/namespace": "default",
});
const buildWait = (kind, name, predicate) => ({ kind, namespace: "default", name, for: `jsonpath=${predicate}` });
const buildSections = (name, objects) => ({
  procedures: {
    [name]: {
      token: "a",
      overrides: [{ pause: { kind: "Deployment", namespace: "default", name } }],
      steps: [{ wait: { objects, timeout: "10s" } }],
    },
  },
});

test("suspends a Kustomization and then its HPA, and restores both exactly", async () => {
  const scaleTargetRef = { ...DEPLOYMENT, name: "web" };
  await createObjects(
    sandbox().client,
    buildDeployment("default/web", "web", 2),
    buildManifest(KUSTOMIZATION, "default/shop", { spec: { interval: "1m" } }),
    buildManifest(HPA, "default/web", {
      metadata: { labels: getFluxLabels("shop") },
      spec: { scaleTargetRef, minReplicas: 2, maxReplicas: 5 },
    }),
  );
  const refs = [buildRef(KUSTOMIZATION, "default/shop"), buildRef(HPA, "default/web")];
  const readSpecs = () => Promise.all(refs.map(async (ref) => (await sandbox().client.get(ref)).spec));
  const originalSpecs = await readSpecs();
  const { writes } = await expectRunSucceeds(
    runUp,
    buildSections("web", [
      buildWait("Kustomization", "shop", "{.spec.suspend}=true"),
      buildWait("HorizontalPodAutoscaler", "web", "{.spec.behavior.scaleUp.selectPolicy}=Disabled"),
    ]),
  );
  const names = writes.filter(({ resource }) => /^(kustom|horizontal)/.test(resource)).map(({ name }) => name);
  expect(names).toEqual(["shop", "web", "web", "shop"]);
  expect(await readSpecs()).toEqual(originalSpecs);
});

test("fails before any write if the Kustomization is not in this cluster", async () => {
  const deployment = buildDeployment("default/remote", "remote", 1);
  deployment.metadata.labels = getFluxLabels("hub");
  await createObjects(sandbox().client, deployment);
  const sections = buildSections("remote", [buildWait("Deployment", "remote", "{.spec.replicas}=1")]);
  await expectPreflightError(sections, "pause/unverified", "Kustomization default/hub");
});
