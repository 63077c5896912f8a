// A cluster whose ironic-operator connects the neutron agent to OVN.
import { expect, test } from "vitest";
import { CERTIFICATE } from "../../../kubernetes/kinds.ts";
import { ISSUER } from "../../../sandbox/apis/cert-manager.ts";
import { IRONIC } from "../../../sandbox/apis/openstack.ts";
import { buildOpenStackCrds, prepareNamespace, SimulatedOperators } from "../../../sandbox/ironic/openstack.ts";
import { buildManifest, buildSchemalessCrd, createObjects } from "../../../sandbox/manifests.ts";
import { buildConfig } from "../../support/ironic.ts";
import { buildRef, buildStackConfig, useSandbox } from "../../support/sandbox.ts";
import { expectErrors, runPreview, runUp } from "../../support/steps.ts";

// Sources: ovn-operator's CRD, and ironic-operator's api/v1beta1/ironicneutronagent_types.go.
const OVN_DB_CLUSTER = { apiVersion: "ovn.openstack.org/v1beta1", kind: "OVNDBCluster" };
const openAPIV3Schema = ["spec", "ironicNeutronAgent", "tls", "ovn", "secretName"].reduceRight(
  (schema, key) => ({ type: "object", "x-kubernetes-preserve-unknown-fields": true, properties: { [key]: schema } }),
  { type: "string" },
);
const sandbox = useSandbox({
  crds: [
    ...buildOpenStackCrds().filter(({ spec }) => spec.names.kind !== IRONIC.kind),
    buildSchemalessCrd(IRONIC, "ironics", "Namespaced", { subresources: { status: {} }, schema: { openAPIV3Schema } }),
    buildSchemalessCrd(OVN_DB_CLUSTER, "ovndbclusters", "Namespaced"),
  ],
  simulators: new SimulatedOperators().simulators,
});

test("the neutron agent requires OVN, and has a client certificate while it has replicas", async () => {
  const { client } = sandbox();
  const buildSections = (replicas) =>
    buildStackConfig(sandbox(), {
      ironic: buildConfig("os", { template: { ironicInspector: { replicas: 0 }, ironicNeutronAgent: { replicas } } }),
    });
  const getCertificate = () => client.get(buildRef(CERTIFICATE, "os/ironic-ovndbs"));
  await prepareNamespace(client, "os");
  const code = "ironic/missing-prerequisite";
  expectErrors(
    await runPreview(buildSections(1)),
    { code, object: "OVNDBCluster in os" },
    { code, object: "Issuer os/rootca-ovn" },
  );

  const issuer = buildManifest(ISSUER, "os/rootca-ovn", { spec: { selfSigned: {} } });
  await createObjects(client, issuer, buildManifest(OVN_DB_CLUSTER, "os/northbound"));
  expect(await runUp(buildSections(1))).toMatchObject({ code: 0 });
  const { spec } = await client.get(buildRef(IRONIC, "os/ironic"));
  expect((await getCertificate()).spec).toMatchObject({
    secretName: spec.ironicNeutronAgent.tls.ovn.secretName,
    issuerRef: { name: "rootca-ovn" },
    usages: expect.arrayContaining(["client auth"]),
  });

  expect(await runUp(buildSections(0))).toMatchObject({ code: 0 });
  expect(await getCertificate()).toBeUndefined();
});
