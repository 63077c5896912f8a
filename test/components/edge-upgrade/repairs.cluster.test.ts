// Runs that start with a stuck upgrade, and runs after the upgrade has ended.
import { hash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CLUSTER_POLICY, DEPLOYMENT, JOB, POD, SERVICE } from "../../../kubernetes/kinds.ts";
import { BOOT_SECRET } from "../../../sandbox/edge/cert-manager.ts";
import { CERTIFICATE_PATH, IMAGE_PATH, SIGNER_PATH } from "../../../sandbox/edge/dkam.ts";
import { createSigningKey } from "../../../sandbox/edge/secure-boot.ts";
import { buildClusterPolicy, buildJob } from "../../../sandbox/edge/workloads.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../../sandbox/tls.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { waitForApp } from "../../support/argo.ts";
import {
  ADOPTABLE_ACCOUNT,
  buildEdgeConfig,
  expectUpgraded,
  listOverriddenObjects,
  readBootCertificate,
  readOverridableFields,
  UPGRADE_RECORD,
  useSharedOrchestrator,
} from "../../support/edge.ts";
import { createTemporaryDirectory } from "../../support/project.ts";
import { buildRef, deleteObject, patchObject, recordWrites } from "../../support/sandbox.ts";
import { expectErrors, runPreview, runUp, startSteps } from "../../support/steps.ts";

const getOrchestrator = useSharedOrchestrator();

const otherKey = await createSigningKey();

const isKyvernoWrite = ({ resource, name }) => resource === "deployments" && name === "kyverno-admission-controller";

test("a read-only identity can preview, and its up fails without a write", async () => {
  const edge = await getOrchestrator("stuck");
  const getRbacKind = (kind) => ({ apiVersion: "rbac.authorization.k8s.io/v1", kind });
  await createObjects(
    edge.client,
    buildManifest(getRbacKind("ClusterRole"), "reader", {
      rules: [{ apiGroups: ["*"], resources: ["*"], verbs: ["get", "list"] }],
    }),
    buildManifest(getRbacKind("ClusterRoleBinding"), "reader", {
      roleRef: { kind: "ClusterRole", name: "reader" },
      subjects: [{ kind: "User", name: "guest" }],
    }),
  );
  const config = buildEdgeConfig(edge, {}, edge.controlPlane.getKubeconfigPath("guest"));
  const preview = await runPreview(config);
  expect(preview.code, preview.output).toBe(0);
  expect(preview.output).toContain("[kyverno/dry-run-inconclusive]");

  const result = await recordWrites(edge, () => runUp(config));
  expect(result.writes).toEqual([]);
  expectErrors(result, { code: "rbac/forbidden", message: expect.stringContaining("delete Job") });
});

test("up does not change Kyverno, a valid certificate, an adopted object or a third-party finalizer", async () => {
  const edge = await getOrchestrator();
  await createObjects(
    edge.client,
    buildClusterPolicy("third-party", { finalizers: ["example.test/keep", "foregroundDeletion"] }),
  );
  await edge.client.write({
    verb: "delete",
    ref: buildRef(CLUSTER_POLICY, "third-party"),
    body: { propagationPolicy: "Foreground" },
  });
  edge.behaviour.kyvernoDenies = "none";
  const { cert, key } = createSelfSignedCertificate(["*.edge.test"]);
  await patchObject(edge, BOOT_SECRET, { data: { "tls.crt": encodeBase64(cert), "tls.key": encodeBase64(key) } });
  await patchObject(edge, edge.getApplicationRef("ingress-nginx"), { spec: { syncPolicy: { automated: null } } });
  await patchObject(edge, ADOPTABLE_ACCOUNT, {
    metadata: { annotations: { "argocd.argoproj.io/tracking-id": "elsewhere:/ServiceAccount:orch-boots/shared" } },
  });

  const { code, output, writes } = await recordWrites(edge, () =>
    runUp(buildEdgeConfig(edge, { allowAdmissionPause: false })),
  );
  expect(code, output).toBe(0);
  await expectUpgraded(edge);
  expect(writes.filter(isKyvernoWrite)).toEqual([]);
  expect((await readBootCertificate(edge)).toString()).toBe(cert);
  expect(await edge.client.get(ADOPTABLE_ACCOUNT)).toBeDefined();
  expect((await edge.client.get(buildRef(CLUSTER_POLICY, "third-party"))).metadata.finalizers).toEqual([
    "example.test/keep",
  ]);
  expect(
    (await edge.client.get(buildRef(SERVICE, "orch-boots/ingress-nginx-controller"))).spec.type,
    "HAProxy's Service of the same name",
  ).toBe("ExternalName");
  expect(
    writes.filter(({ name, status }) => name === "dkam" && status === 200),
    "DKAM restarts even without a rotation",
  ).toHaveLength(1);
});

test("after a crash that follows DKAM's restart, the old files are not accepted without Last-Modified", async ({
  onTestFinished,
}) => {
  const edge = await getOrchestrator();
  const oldSigner = edge.dkam.files.get(SIGNER_PATH).body;
  Object.assign(edge.dkam, { sendsLastModified: false, isBuildPaused: true });
  onTestFinished(() => void Object.assign(edge.dkam, { sendsLastModified: true, isBuildPaused: false }));
  // Another start time makes the run restart DKAM again, with the same boot certificate.
  await patchObject(edge, UPGRADE_RECORD, { data: { startedAt: "2020-01-01T00:00:00Z", endedAt: null } });
  const artifactsDir = createTemporaryDirectory();
  const startUntilWaiting = async () => {
    const run = startSteps(buildEdgeConfig(edge, { artifactsDir }));
    await expect.poll(() => run.output, { timeout: 30_000 }).toMatch(/db\.der: unchanged since before DKAM's restart/);
    return run;
  };
  const crashed = await startUntilWaiting();
  crashed.killTree();
  await crashed.finished;

  const resumed = await startUntilWaiting();
  expect(readdirSync(artifactsDir)).toEqual([]);
  edge.dkam.isBuildPaused = false;
  const { code, output } = await resumed.finished;
  expect(code, output).toBe(0);
  const signer = readFileSync(join(artifactsDir, "db.der"));
  expect([signer.equals(oldSigner), signer.equals(edge.dkam.files.get(SIGNER_PATH).body)]).toEqual([false, true]);
  expect((await edge.client.get(buildRef(DEPLOYMENT, "orch-infra/dkam"))).metadata.annotations).toMatchObject({
    "pulumi-runbooks/previous-db-der": hash("sha256", oldSigner),
  });
});

describe("after the upgrade has ended", () => {
  test("up ignores a new release with a blocked Job, and a Degraded Application", async () => {
    const edge = await getOrchestrator();
    await edge.publishRelease("v3");
    await expect
      .poll(async () => (await edge.readApplication("namespace-label")).status.operationState.message)
      .toContain("immutable");
    await expect
      .poll(
        async () =>
          (await edge.readApplication("ingress-haproxy")).status.operationState.syncResult.sources[0].targetRevision,
      )
      .toBe("v3");
    await waitForApp(edge, "edge/ingress-haproxy");
    await patchObject(edge, edge.getApplicationRef("web-ui"), {
      metadata: { annotations: { "argocd.argoproj.io/skip-reconcile": "true" } },
      status: { health: { status: "Degraded" } },
    });

    const { code, writes } = await recordWrites(edge, () => runUp(buildEdgeConfig(edge)));
    expect([code, writes]).toEqual([0, []]);
  });

  test("up also ignores them without a record, as after fix-ha-proxy.sh", async () => {
    const edge = await getOrchestrator();
    await deleteObject(edge, UPGRADE_RECORD);
    const { code, plans, writes } = await recordWrites(edge, () => runUp(buildEdgeConfig(edge)));
    expect([code, writes, plans.filter(({ hasWork }) => hasWork)]).toEqual([0, [], []]);
  });

  test.for([
    ["an error page instead of the image", IMAGE_PATH, () => Buffer.from("<html>"), "not a PE file"],
    ["a truncated image", IMAGE_PATH, (body) => body.subarray(0, 600), "truncated"],
    ["a db.der of another key", SIGNER_PATH, () => otherKey.certificate.raw, "not signed with the key of db.der"],
    ["an image over the size limit", IMAGE_PATH, () => Buffer.alloc(65 * 2 ** 20), "64 MiB"],
    [
      "an additional certificate",
      CERTIFICATE_PATH,
      (body) => Buffer.from(body + createSelfSignedCertificate(["other.test"]).cert),
      "not the certificate in the cluster's Secret",
    ],
  ])("%s fails the run, and the old files are kept", async ([, path, corrupt, message], { onTestFinished }) => {
    const edge = await getOrchestrator();
    const original = edge.dkam.files.get(path);
    edge.dkam.files.set(path, { ...original, body: corrupt(original.body) });
    onTestFinished(() => void edge.dkam.files.set(path, original));
    const artifactsDir = createTemporaryDirectory();
    const names = ["Full_server.crt", "db.der", "signed_ipxe.efi"];
    for (const name of names) writeFileSync(join(artifactsDir, name), "old");

    expectErrors(await runUp(buildEdgeConfig(edge, { artifactsDir, patience: "100ms" })), message);
    expect(readdirSync(artifactsDir).map((name) => [name, readFileSync(join(artifactsDir, name), "utf8")])).toEqual(
      names.map((name) => [name, "old"]),
    );
  });

  test("a server with another certificate is not trusted, even with NODE_TLS_REJECT_UNAUTHORIZED=0", async () => {
    const edge = await getOrchestrator();
    const config = buildEdgeConfig(edge, { bootHost: "localhost", bootSecret: "orch-boots/other", patience: "100ms" });
    await createObjects(
      edge.client,
      buildManifest({ apiVersion: "v1", kind: "Secret" }, "orch-boots/other", {
        data: { "tls.crt": encodeBase64(createSelfSignedCertificate(["localhost"]).cert) },
      }),
    );
    const result = await runUp(config, { env: { NODE_TLS_REJECT_UNAUTHORIZED: "0", NODE_NO_WARNINGS: "1" } });
    expectErrors(result, "run/degraded-timeout", "self-signed certificate");
  });
});

test.runIf(IS_EXHAUSTIVE)("a running Job is awaited, and replaced only once it has finished", async () => {
  const edge = await getOrchestrator("stuck");
  const jobRef = buildRef(JOB, "ns-label/wait-istio-job");
  const { annotations } = (await edge.client.get(jobRef)).metadata;
  await patchObject(edge, edge.getApplicationRef("wait-istio-job"), {
    metadata: { annotations: { "argocd.argoproj.io/skip-reconcile": "true" } },
  });
  await deleteObject(edge, jobRef);
  const runningJob = buildJob("ns-label/wait-istio-job", IMAGES.neverDone);
  await createObjects(edge.client, { ...runningJob, metadata: { ...runningJob.metadata, annotations } });
  await patchObject(edge, edge.getApplicationRef("wait-istio-job"), {
    metadata: { annotations: { "argocd.argoproj.io/skip-reconcile": null } },
  });
  const { uid } = (await edge.client.get(jobRef)).metadata;

  const run = startSteps(buildEdgeConfig(edge));
  await expect
    .poll(() => run.output, { timeout: 60_000 })
    .toMatch(/waiting for Job ns-label\/wait-istio-job: still running/);
  expect((await edge.client.get(jobRef)).metadata.uid).toBe(uid);
  const { items } = await edge.client.list({ ...POD, namespace: "ns-label", labels: { "controller-uid": uid } });
  await edge.client.write(buildStatusPatch(items[0], { phase: "Succeeded" }));
  const { code, output } = await run.finished;
  expect(code, output).toBe(0);
  await expectUpgraded(edge);
});

test.runIf(IS_EXHAUSTIVE)(
  "if no dry run predicts Kyverno's denial, preview warns, and up fails without an override",
  async () => {
    const edge = await getOrchestrator("v1");
    edge.behaviour.kyvernoDenies = "terminating";
    const config = buildEdgeConfig(edge, { allowAdmissionPause: false });
    expect((await runPreview(config)).output).toContain("[kyverno/dry-run-inconclusive]");

    await edge.publishStuckRelease();
    edge.behaviour.kyvernoDenies = "terminating, but not in a dry run";
    const originalFields = await readOverridableFields(edge);
    const failed = await recordWrites(edge, () => runUp(config));
    expectErrors(failed, "kyverno/pause-required", "cutover stopped");
    expect([
      failed.writes.filter(isKyvernoWrite),
      await listOverriddenObjects(edge),
      await readOverridableFields(edge),
    ]).toEqual([[], [], originalFields]);
    expect(failed.output, "the run does not stop during the outage").toMatch(
      /Traffic: (nginx is still running|HAProxy is serving)/,
    );

    const finished = await runUp(buildEdgeConfig(edge));
    expect(finished.code, finished.output).toBe(0);
    await expectUpgraded(edge);
  },
);

test.runIf(IS_EXHAUSTIVE)("a sync with a permanent error ends the run with the resource's message", async () => {
  const edge = await getOrchestrator("stuck");
  await edge.publishRelease("v2-broken", (children) => {
    children["web-ui"].manifests[0].spec.replicas = -1;
    delete children["web-ui"].syncPolicy.retry;
  });
  const error = { code: "argocd/sync-failed", object: "Application edge/web-ui" };
  expectErrors(await runUp(buildEdgeConfig(edge)), error, "spec.replicas", "Traffic: HAProxy is serving");
  expect(await listOverriddenObjects(edge)).toEqual([]);
  expect((await edge.client.get(buildRef(DEPLOYMENT, "orch-infra/dkam"))).metadata.generation).toBe(1);
});
