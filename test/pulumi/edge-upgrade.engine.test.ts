// The edge upgrade through the real engine, on real Argo CD.
import { hash } from "node:crypto";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { INGRESS, JOB, NAMESPACE, VALIDATING_WEBHOOKS } from "../../kubernetes/kinds.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { ControlPlane } from "../../sandbox/control-plane.ts";
import { IMAGE_PATH } from "../../sandbox/edge/dkam.ts";
import { buildSingleWebhookConfiguration } from "../../sandbox/edge/releases.ts";
import { buildIngress } from "../../sandbox/edge/workloads.ts";
import { createObjects } from "../../sandbox/manifests.ts";
import { IS_EXHAUSTIVE } from "../faults/fault-case.ts";
import { waitUntilArgoIsIdle } from "../support/argo.ts";
import {
  buildEdgeConfig,
  expectUpgraded,
  listEdgeObjects,
  readBootCertificate,
  readOverridableFields,
  useSharedOrchestrator,
} from "../support/edge.ts";
import { createProject, createTemporaryDirectory, listJsonErrors } from "../support/project.ts";
import { buildRef, deleteObject, LEASE, recordWrites } from "../support/sandbox.ts";

const getOrchestrator = useSharedOrchestrator();

describe("on the stuck cluster", () => {
  test("preview lists the work, most harmful first, and writes nothing", async () => {
    const edge = await getOrchestrator("stuck");
    const project = createProject(buildEdgeConfig(edge, { artifactsDir: "out" }));
    const lines = [
      "Node port 31443 is down",
      "tinkerbell-nginx.edge.test goes offline permanently",
      "kyverno-admission-controller: 3 -> 0 -> 3",
      "- Application edge/ingress-nginx",
      "- ValidatingWebhookConfiguration ingress-nginx-admission",
      "± Job ns-label/wait-istio-job",
      "? replace, once, a finished Job",
      "devices have enrolled",
      "must enroll the new db.der",
      "~ Deployment orch-infra/dkam",
      "+ out/Full_server.crt",
    ];
    const { code, output, writes } = await recordWrites(edge, () => project.runbook("preview", "--detailed-exit-code"));
    const positions = lines.map((line) => output.indexOf(line));
    expect(positions, output).not.toContain(-1);
    expect([code, positions]).toEqual([2, positions.toSorted((a, b) => a - b)]);
    expect([writes, existsSync(join(project.directory, "out"))]).toEqual([[], false]);
  });

  test("under --skip-preview, an error in only the last step prevents every write", async () => {
    const edge = await getOrchestrator();
    const project = createProject(buildEdgeConfig(edge, { artifactsDir: "Pulumi.yaml" }));
    await project.pulumi("stack", "init");
    const { code, output, writes } = await recordWrites(edge, () => project.pulumi("up", "--yes", "--skip-preview"));

    expect(code).not.toBe(0);
    expect(output).toContain("[file/unwritable] artifactsDir Pulumi.yaml");
    expect(output).not.toMatch(/^\s+at /m);
    expect(writes).toEqual([]);
  });

  test("all preflight errors are reported together", async () => {
    const edge = await getOrchestrator();
    await createObjects(edge.client, buildIngress("billing/invoices", "nginx", "invoices.test"));
    const settings = {
      allowAdmissionPause: false,
      neverReplace: ["ns-label/wait-istio-job"],
      clusterFqdn: "egde.test",
    };
    const project = createProject({ ...buildEdgeConfig(edge, settings), clustr: {} });
    onTestFinished(() => deleteObject(edge, buildRef(INGRESS, "billing/invoices")));

    const result = await recordWrites(edge, () => project.runbook("up", "--yes", "--json"));
    const errors = listJsonErrors(result);
    expect(errors).toContainEqual({ code: "config/unknown-key", object: "runbooks:clustr" });
    expect(errors).toContainEqual({ code: "nginx/unserved-ingress", object: "Ingress billing/invoices" });
    expect(errors.map(({ code }) => code)).toEqual(
      expect.arrayContaining(["kyverno/pause-required", "argocd/job-protected", "edge/boot-host-mismatch"]),
    );
    expect([result.code, result.writes]).toEqual([1, []]);
  });

  test("up stays within a saved plan", async () => {
    const edge = await getOrchestrator();
    const project = createProject(buildEdgeConfig(edge));
    expect((await project.runbook("preview", "--save-plan", "plan.json")).code).toBe(0);
    const plan = JSON.parse(readFileSync(join(project.directory, "plan.json"), "utf8"));
    plan.steps["edgeUpgrade.bootCertificate"] = { ...plan.steps["edgeUpgrade.bootCertificate"], keys: [], scopes: [] };
    writeFileSync(join(project.directory, "plan.json"), JSON.stringify(plan));

    const { code, output, writes } = await recordWrites(edge, () =>
      project.runbook("up", "--yes", "--plan", "plan.json"),
    );
    expect([code, writes]).toEqual([1, []]);
    expect(output).toMatch(/\[plan\/not-approved] .*rotate Secret orch-boots\/tls-boots/);
  });

  test("bare pulumi up upgrades the cluster, leaves unrelated objects unchanged, and then has nothing to do", async () => {
    const edge = await getOrchestrator();
    const isUnrelated = ({ metadata }) =>
      metadata.namespace === "billing" || /^(nightly-backup|require-labels|restrict-registries)$/.test(metadata.name);
    const listUnrelatedObjects = async () =>
      (await listEdgeObjects(edge)).filter(isUnrelated).map((object) => [getDisplayName(object), object.metadata.uid]);
    const before = [await listUnrelatedObjects(), await readOverridableFields(edge)];
    const project = createProject(buildEdgeConfig(edge, { artifactsDir: "out" }));
    await project.pulumi("stack", "init");

    const first = await project.pulumi("up", "--yes");
    expect(first.code, first.output).toBe(0);
    await expectUpgraded(edge);
    expect(before[0]).toHaveLength(4);
    expect([await listUnrelatedObjects(), await readOverridableFields(edge)]).toEqual(before);
    expect((await edge.client.get(buildRef(JOB, "ns-label/nightly-backup"))).status.active).toBe(1);
    expect(await edge.client.get(LEASE)).toBeUndefined();

    const [certificate, signer, image] = ["Full_server.crt", "db.der", "signed_ipxe.efi"].map((name) =>
      readFileSync(join(project.directory, "out", name)),
    );
    expect(certificate.toString()).toBe((await readBootCertificate(edge)).toString());
    expect(image.includes(certificate), "the image was built after the rotation").toBe(true);
    expect(JSON.parse((await project.runbook("outputs", "--json")).stdout)).toEqual({
      cluster: { id: (await edge.client.get(buildRef(NAMESPACE, "kube-system"))).metadata.uid },
      edgeUpgrade: {
        certificateSha256: hash("sha256", certificate),
        secureBootCertificateSha256: hash("sha256", signer),
        imageSha256: hash("sha256", image),
        certificateExpiresAt: (await readBootCertificate(edge)).validToDate.toISOString().replace(".000", ""),
      },
    });

    await waitUntilArgoIsIdle(edge);
    for (const command of [["preview"], ["up", "--yes"], ["refresh", "--yes"]]) {
      const rerun = await recordWrites(edge, () => project.pulumi(...command, "--expect-no-changes"));
      expect([rerun.code, rerun.writes], rerun.output).toEqual([0, []]);
    }
  });
});

describe("on the upgraded cluster", () => {
  test("a stack with empty state writes nothing; drift shows in a plain preview, and up repairs it", async () => {
    const edge = await getOrchestrator();
    const project = createProject(buildEdgeConfig(edge, { artifactsDir: "out" }));
    const { code, stdout, writes } = await recordWrites(edge, () => project.runbook("up", "--yes", "--json"));

    expect([code, writes]).toEqual([0, []]);
    expect(JSON.parse(stdout)).toMatchObject({
      result: "succeeded",
      outputs: { edgeUpgrade: { imageSha256: hash("sha256", edge.dkam.files.get(IMAGE_PATH).body) } },
    });

    const service = { namespace: "orch-boots", name: "ingress-nginx-controller-admission" };
    await createObjects(
      edge.client,
      buildSingleWebhookConfiguration("ingress-nginx-admission", "validate.nginx.test", "networking.k8s.io/ingresses", {
        service,
      }),
    );
    rmSync(join(project.directory, "out/signed_ipxe.efi"));

    const previewed = await project.pulumi("preview", "--expect-no-changes");
    expect(previewed.code).not.toBe(0);
    expect(previewed.output).toContain("- ValidatingWebhookConfiguration ingress-nginx-admission");
    expect((await project.runbook("up", "--yes")).code).toBe(0);
    expect(await edge.client.get(buildRef(VALIDATING_WEBHOOKS, "ingress-nginx-admission"))).toBeUndefined();
    expect(readFileSync(join(project.directory, "out/signed_ipxe.efi"))).toEqual(edge.dkam.files.get(IMAGE_PATH).body);
    expect((await project.runbook("preview", "--detailed-exit-code")).code).toBe(0);
  });

  test.runIf(IS_EXHAUSTIVE)(
    "other credentials show no diff, a run on another cluster fails, and destroy changes nothing",
    async ({ onTestFinished }) => {
      const edge = await getOrchestrator();
      const otherCluster = await ControlPlane.create(createTemporaryDirectory());
      onTestFinished(() => otherCluster.processes.stop());
      otherCluster.startEtcd();
      await otherCluster.startApiServer();
      const project = createProject(buildEdgeConfig(edge, { artifactsDir: "out" }, "kubeconfig"));
      const writeKubeconfig = (controlPlane, user) =>
        writeFileSync(join(project.directory, "kubeconfig"), controlPlane.renderKubeconfig(user));

      writeKubeconfig(otherCluster, "operator");
      expect((await project.runbook("up", "--yes")).output, "a failed run does not bind the stack").toContain(
        "[argocd/root-not-found]",
      );
      writeKubeconfig(edge.controlPlane, "admin");
      expect((await project.runbook("up", "--yes")).code).toBe(0);

      writeKubeconfig(otherCluster, "operator");
      for (const result of [
        await project.runbook("up", "--yes"),
        await project.runbook("destroy", "--yes"),
        await project.pulumi("destroy", "--yes", "--skip-preview"),
      ]) {
        expect(result.code).not.toBe(0);
        expect(result.output).toContain("[cluster/wrong-cluster]");
      }
      expect(otherCluster.readAuditedWrites()).toEqual([]);

      project.configure(buildEdgeConfig(edge, { artifactsDir: "out" }));
      expect((await project.runbook("preview", "--detailed-exit-code")).code).toBe(0);
      await project.runbook("up", "--yes");
      const destroyed = await recordWrites(edge, () => project.runbook("destroy", "--yes"));
      expect([destroyed.code, destroyed.writes], destroyed.output).toEqual([0, []]);
      expect(destroyed.output).toContain("nginx is not restored");
      expect((await project.exportState()).deployment.resources ?? []).toEqual([]);
      expect(existsSync(join(project.directory, "out/signed_ipxe.efi"))).toBe(true);
    },
  );

  test.runIf(IS_EXHAUSTIVE)(
    "a hand-written program can pass the components an Output that preview cannot know",
    async () => {
      const edge = await getOrchestrator();
      const { cluster, edgeUpgrade } = buildEdgeConfig(edge);
      const project = createProject(
        {},
        `import { Cluster, EdgeUpgrade } from "pulumi-runbooks";
       const cluster = new Cluster("site", ${JSON.stringify(cluster)});
       const first = new EdgeUpgrade("first", cluster, ${JSON.stringify(edgeUpgrade)});
       const artifactsDir = first.outputs.imageSha256.apply((sum) => "out/" + sum.slice(0, 8));
       export const second = new EdgeUpgrade("second", cluster, { ...${JSON.stringify(edgeUpgrade)}, artifactsDir }).outputs;`,
      );
      const previewed = await project.runbook("preview");
      expect(previewed.code, previewed.output).toBe(0);
      expect(previewed.output).toMatch(/second .*\[plan\/unchecked]/);

      const { second } = JSON.parse((await project.runbook("up", "--yes", "--json")).stdout).outputs;
      expect(existsSync(join(project.directory, "out", second.imageSha256.slice(0, 8), "signed_ipxe.efi"))).toBe(true);
    },
  );
});
