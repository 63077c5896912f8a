// Runs that start at v1: before the release is published, and when Argo CD does not sync it automatically.
import { expect, test } from "vitest";
import { DEPLOYMENT, INGRESS, NAMESPACE } from "../../../kubernetes/kinds.ts";
import { buildDeployment, buildIngress } from "../../../sandbox/edge/workloads.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { buildEdgeConfig, expectUpgraded, readOverridableFields, useOrchestrator } from "../../support/edge.ts";
import { buildRef, deleteObject, patchObject, recordWrites } from "../../support/sandbox.ts";
import { expectErrors, runPreview, runUp } from "../../support/steps.ts";

// Every option differs from the default sandbox.
const getOrchestrator = useOrchestrator(
  {
    targetEnv: "gitops",
    argoNamespace: "gitops",
    tracking: "label",
    isMultiSource: false,
    followsBranch: true,
    hasCertManager: false,
    rootPolicy: {},
    transformChildApplications(children) {
      delete children["tenancy-datamodel"];
      children.kyverno.manifests[0].spec.replicas = 2;
      children.kyverno.syncPolicy.automated = { selfHeal: true };
      delete children["tenancy-api-mapping"].syncPolicy.retry;
    },
  },
  { hasStuckSnapshot: false },
);

test("while Git declares nginx, preview warns and runs its checks, and up fails after one refresh", async () => {
  const edge = await getOrchestrator("v1");
  const preview = await recordWrites(edge, () => runPreview(buildEdgeConfig(edge)));
  expect([preview.code, preview.writes]).toEqual([0, []]);
  expect(preview.output).toContain("[edge/release-pending]");

  const pendingRun = await recordWrites(edge, () => runUp(buildEdgeConfig(edge)));
  expectErrors(pendingRun, "edge/release-pending", "ingress-nginx and nginx-ingress-pxe-boots");
  expect(pendingRun.writes.filter(({ status }) => status === 200)).toMatchObject([{ verb: "patch", name: "root-app" }]);

  await createObjects(edge.client, buildIngress("billing/invoices", "nginx", "invoices.test"));
  const unservedRun = await recordWrites(edge, () => runUp(buildEdgeConfig(edge)));
  expectErrors(unservedRun, { code: "nginx/unserved-ingress", object: "Ingress billing/invoices" });
  expect(unservedRun.writes, "a refresh cannot resolve this error, so none is requested").toEqual([]);
});

test("up finds a release that Argo CD has not noticed, and syncs the Applications without auto-sync", async () => {
  const edge = await getOrchestrator();
  await patchObject(edge, edge.getApplicationRef("tenancy-api-mapping"), { spec: { syncPolicy: { automated: null } } });
  const originalFields = await readOverridableFields(edge);
  await edge.publishRelease("v2", (children, version) => {
    edge.options.transformChildApplications(children, version);
    delete children["tenancy-api-mapping"].syncPolicy.automated;
  });
  const config = buildEdgeConfig(edge, { acceptOffline: ["billing/invoices"] });
  expect((await runPreview(config)).output).toContain("[edge/release-pending]");

  const { code, output } = await runUp(config);
  expect(code, output).toBe(0);
  expect(output).toMatch(/! Ingress billing\/invoices .*offline/);
  await expectUpgraded(edge);
  expect(await readOverridableFields(edge)).toEqual(originalFields);
  expect(
    (await edge.client.get(buildRef(DEPLOYMENT, "orch-ui/web-ui"))).spec.template.spec.containers[0].image,
  ).toMatch(/v2$/);
  expect(await edge.client.get(buildRef(INGRESS, "billing/invoices"))).toBeDefined();
  expect(output, "no Certificate issues the Secret, so its key is backed up").toMatch(
    /write Secret orch-boots\/tls-boots-before-/,
  );
  await deleteObject(edge, buildRef(INGRESS, "billing/invoices"));
});

test.runIf(IS_EXHAUSTIVE)("nginx is kept while HAProxy has no available pod", async () => {
  const edge = await getOrchestrator("v1");
  await edge.publishRelease("v2", (children, version) => {
    edge.options.transformChildApplications(children, version);
    children["ingress-haproxy"].manifests[0] = buildDeployment(
      "orch-boots/ingress-haproxy-kubernetes-ingress",
      IMAGES.neverReady,
    );
  });
  const result = await runUp(buildEdgeConfig(edge, { timeout: "8s" }));

  expectErrors(result, "run/timeout", /has no available pod[^]*Traffic: nginx is still running/);
  expect(await edge.client.get(buildRef(DEPLOYMENT, "orch-boots/ingress-nginx-controller"))).toBeDefined();
});

test.runIf(IS_EXHAUSTIVE)(
  "a Namespace that is deleted with a pruned Application is listed before it is pruned",
  async () => {
    const edge = await getOrchestrator("v1");
    await edge.publishRelease("v1", (children, version) => {
      edge.options.transformChildApplications(children, version);
      children["web-ui"].manifests.push(buildManifest(NAMESPACE, "scratch"));
    });
    await patchObject(edge, edge.getApplicationRef("web-ui"), {
      metadata: { annotations: { "argocd.argoproj.io/refresh": "normal" } },
    });
    await expect.poll(() => edge.client.get(buildRef(NAMESPACE, "scratch"))).toBeDefined();
    await edge.waitUntilHealthy();
    await edge.publishRelease("v2", (children, version) => {
      edge.options.transformChildApplications(children, version);
      delete children["web-ui"];
    });

    const { code, output } = await runUp(buildEdgeConfig(edge, { allowDataLoss: true }));
    expect(code, output).toBe(0);
    expect(output).toMatch(/Prune[^]*- Namespace scratch: deleted with web-ui[^]*sync Application gitops\/root-app/);
    expect(await edge.readApplication("web-ui")).toBeUndefined();
  },
);
