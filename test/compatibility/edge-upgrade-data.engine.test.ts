// Every later release must be able to read the state and the cluster records of an edge upgrade.
import { hash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isRefreshing } from "../../integrations/argocd/application.ts";
import { DEPLOYMENT, NAMESPACE } from "../../kubernetes/kinds.ts";
import { CERTIFICATE_PATH, IMAGE_PATH, SIGNER_PATH } from "../../sandbox/edge/dkam.ts";
import { createObjects } from "../../sandbox/manifests.ts";
import {
  buildEdgeConfig,
  expectUpgraded,
  KYVERNO_DEPLOYMENT,
  listOverriddenObjects,
  readBootCertificate,
  readOverridableFields,
  UPGRADE_RECORD,
  useSharedOrchestrator,
} from "../support/edge.ts";
import { readFixture } from "../support/fixtures.ts";
import { createProject } from "../support/project.ts";
import { buildRef, patchObject, recordWrites } from "../support/sandbox.ts";
import { runUp } from "../support/steps.ts";

const getOrchestrator = useSharedOrchestrator();

test("up finishes the upgrade of a crashed run, from its Lease, record and overrides", async () => {
  const edge = await getOrchestrator("stuck");
  const originalFields = await readOverridableFields(edge);
  const { operationState, sync } = (await edge.readApplication("ingress-haproxy")).status;
  const {
    lease,
    record,
    held: overrides,
  } = JSON.parse(
    readFixture("crashed-run.json", { SYNC_STARTED_AT: operationState.startedAt, REVISION: sync.revisions[0] }),
  );
  await createObjects(edge.client, { ...lease, spec: { ...lease.spec, leaseDurationSeconds: 1 } }, record);
  for (const { target, patch: body } of overrides) {
    await patchObject(edge, target, body);
    // A pause takes effect when its refresh has ended. Until then, self-heal could revert the next override.
    await edge.waitWithArgoResync(expect.poll(async () => isRefreshing(await edge.client.get(target))).toBe(false));
  }
  expect([await listOverriddenObjects(edge), (await edge.client.get(KYVERNO_DEPLOYMENT)).spec.replicas]).toEqual([
    expect.objectContaining({ length: 4 }),
    0,
  ]);

  const { code, output } = await runUp(buildEdgeConfig(edge));
  expect(code, output).toBe(0);
  expect(output).toContain("restore Application edge/ingress-haproxy (its sync)");
  await expectUpgraded(edge);
  expect(await readOverridableFields(edge)).toEqual(originalFields);
  expect((await edge.client.get(UPGRADE_RECORD)).data.startedAt, "the run continued the recorded upgrade").toBe(
    record.data.startedAt,
  );
});

test("a restart that an earlier release recorded is not repeated", async () => {
  const edge = await getOrchestrator();
  const { record, restartToken } = JSON.parse(
    readFixture("crashed-run.json", {
      FINGERPRINT: (await readBootCertificate(edge)).fingerprint256.replaceAll(":", "").slice(0, 12),
    }),
  );
  expect((await edge.client.get(buildRef(DEPLOYMENT, "orch-infra/dkam"))).spec.template.metadata.annotations).toEqual(
    restartToken,
  );
  await patchObject(edge, UPGRADE_RECORD, { data: { ...record.data, endedAt: null } });
  const { code, writes } = await recordWrites(edge, () => runUp(buildEdgeConfig(edge)));
  expect([code, writes.filter(({ resource }) => resource === "deployments")]).toEqual([0, []]);
});

test("a stack's state gains only the digest of db.der, and can be destroyed", async () => {
  const edge = await getOrchestrator();
  const project = createProject({});
  writeFileSync(project.stackFile, readFixture("Pulumi.test.yaml"));
  writeFileSync(join(project.directory, "kubeconfig"), edge.controlPlane.renderKubeconfig("operator"));
  writeFileSync(join(project.directory, ".env"), readFileSync(edge.envFile));
  const values = {
    CLUSTER_ID: (await edge.client.get(buildRef(NAMESPACE, "kube-system"))).metadata.uid,
    CERTIFICATE_SHA256: hash("sha256", edge.dkam.files.get(CERTIFICATE_PATH).body),
    IMAGE_SHA256: hash("sha256", edge.dkam.files.get(IMAGE_PATH).body),
    EXPIRES_AT: (await readBootCertificate(edge)).validToDate.toISOString().replace(".000", ""),
  };
  writeFileSync(join(project.directory, "state.json"), readFixture("state.json", values));
  await project.pulumi("stack", "init");
  expect((await project.pulumi("stack", "import", "--file", "state.json")).code).toBe(0);

  const updated = await recordWrites(edge, () => project.pulumi("up", "--yes", "--skip-preview"));
  expect([updated.code, updated.writes], updated.output).toEqual([0, []]);
  expect(updated.output).toMatch(/~ 1 updated\s+\d+ unchanged/);
  expect(updated.output).toContain(hash("sha256", edge.dkam.files.get(SIGNER_PATH).body));
  for (const command of [
    ["preview", "--expect-no-changes"],
    ["destroy", "--yes", "--skip-preview"],
  ]) {
    const { code, output, writes } = await recordWrites(edge, () => project.pulumi(...command));
    expect([code, writes], output).toEqual([0, []]);
  }
});
