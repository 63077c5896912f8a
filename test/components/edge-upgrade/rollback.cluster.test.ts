// Reverting to v1 leaves Argo CD stuck in the same ways as the upgrade. The `applications` section repairs that.
import { expect, test } from "vitest";
import { CLUSTER_POLICY, INGRESS, JOB, SERVICE } from "../../../kubernetes/kinds.ts";
import { getDisplayName } from "../../../kubernetes/objects.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import {
  buildEdgeConfig,
  expectApplicationsReady,
  listOverriddenObjects,
  readOverridableFields,
  useSharedOrchestrator,
} from "../../support/edge.ts";
import { runCli } from "../../support/project.ts";
import { buildRef, buildStackConfig, recordWrites } from "../../support/sandbox.ts";
import { createStepRunners, runUp } from "../../support/steps.ts";

const getOrchestrator = useSharedOrchestrator();

async function expectRollbackSucceeds(edge) {
  const originalFields = await readOverridableFields(edge);
  await edge.publishRelease("v1");
  const sections = { applications: { edge: { root: "edge/root-app", timeout: "90s" } } };
  const { code, output } = await runUp(buildStackConfig(edge, sections));
  expect(code, output).toBe(0);

  expect([
    (await edge.client.get(buildRef(SERVICE, "orch-boots/ingress-nginx-controller"))).spec.ports[0].nodePort,
    (await edge.client.get(buildRef(INGRESS, "orch-infra/tinkerbell-nginx-ingress"))).spec.ingressClassName,
    (await edge.client.list(CLUSTER_POLICY)).items.filter(({ metadata }) => !metadata.deletionTimestamp).length,
    (await edge.client.get(buildRef(JOB, "ns-label/namespace-label"))).spec.template.spec.containers[0].image,
    (await edge.client.get(buildRef(JOB, "billing/tenancy-datamodel"))).status.active,
    await listOverriddenObjects(edge),
    await readOverridableFields(edge),
    (await edge.listApplications()).map(getDisplayName).filter((name) => name.includes("haproxy")),
  ]).toEqual([31443, "nginx", 4, "sandbox.test/job:v1", 1, [], originalFields, []]);
  await expectApplicationsReady(edge);
  await createStepRunners(() => edge).expectNoChanges(sections);
}

test("doctor reports the root causes of the stuck upgrade, and writes nothing", async () => {
  const edge = await getOrchestrator("stuck");
  const kubeconfig = edge.controlPlane.getKubeconfigPath("operator");
  const { output, writes } = await recordWrites(edge, () => runCli(["doctor", "--kubeconfig", kubeconfig]));
  expect(output).toMatch(
    /root-app waits for the deletion of Application edge\/nginx-ingress-pxe-boots, which waits for the finalizer foregroundDeletion of Ingress .*, whose removal the live webhook validate\.nginx\.\S+ denies in a dry run/,
  );
  for (const topic of ["port conflict", "immutable Job"]) expect(output).toContain(`[${topic}]`);
  expect(output).toContain("root: edge/root-app");
  expect(writes).toEqual([]);
});

test("a rollback in the middle of the upgrade succeeds", async () => expectRollbackSucceeds(await getOrchestrator()));

test.runIf(IS_EXHAUSTIVE)("a rollback after the upgrade succeeds", async () => {
  const edge = await getOrchestrator();
  await edge.publishRelease("v2");
  const { code, output } = await runUp(buildEdgeConfig(edge));
  expect(code, output).toBe(0);
  await expectRollbackSucceeds(edge);
});
