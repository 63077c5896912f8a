// One run has five clusters: it joins, adopts, releases and detaches one each, and the fifth stays pending.
import { expect } from "vitest";
import { ADD_ON, MANAGED_CLUSTER, MANIFEST_WORK } from "../../../components/managed-clusters/api.ts";
import { OWNER_KEY } from "../../../components/managed-clusters/ownership.ts";
import { HUB_TAINT_KEYS } from "../../../components/managed-clusters/taints.ts";
import { CSR, getCsrState } from "../../../kubernetes/csr.ts";
import { LEASE } from "../../../kubernetes/kinds.ts";
import { findStatusCondition, getDisplayName } from "../../../kubernetes/objects.ts";
import { encodeRecord } from "../../../reconciler/records.ts";
import { WORK_FINALIZER } from "../../../sandbox/apis/ocm.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { testUnderFaults } from "../../faults/harness.ts";
import { buildRoleBinding, ROLE_BINDING, useHub } from "../../support/managed-clusters.ts";
import { buildStackConfig, listUserObjects } from "../../support/sandbox.ts";

const { hub, sandbox, getCluster, resetHub, waitUntilReachable } = await useHub();
const work = buildManifest(MANIFEST_WORK, "detached/shop", { metadata: { finalizers: [WORK_FINALIZER] } });
const buildOldBinding = (metadata) =>
  buildManifest(ROLE_BINDING, "dropped/old", { metadata, roleRef: { kind: "Role", name: "old" } });

async function prepareHub() {
  await resetHub(ROLE_BINDING);
  const { client } = sandbox();
  const buildOwnerMetadata = (object, ownedKeys) => {
    const record = { stack: "runbooks/test", entry: "managedClusters", cluster: "dropped", object, ...ownedKeys };
    return { labels: { [OWNER_KEY]: "true" }, annotations: { [OWNER_KEY]: encodeRecord(record) } };
  };
  const ownerMetadata = buildOwnerMetadata("ManagedCluster dropped", { taints: ["example.test/old"] });
  const joined = { type: "ManagedClusterJoined", status: "True", reason: "Joined", message: "" };
  for (const [name, metadata] of Object.entries({ adopted: {}, detached: {}, dropped: ownerMetadata })) {
    const spec = { hubAcceptsClient: true, taints: [{ key: "example.test/old", effect: "NoSelect" }] };
    await createObjects(client, buildManifest(MANAGED_CLUSTER, name, { metadata, spec }));
    const conditions = [{ ...joined, lastTransitionTime: "2027-01-01T00:00:00Z" }];
    await client.write(buildStatusPatch(await getCluster(name), { conditions }));
  }
  await hub.register("fresh", { name: "fresh-1" });
  await hub.register("absent", { name: "absent-1", username: "unknown-user" });
  for (const name of ["adopted", "detached", "dropped"])
    await expect
      .poll(async () => findStatusCondition(await getCluster(name), "ManagedClusterConditionAvailable"))
      .toBeDefined();
  await waitUntilReachable("adopted", "detached", "dropped");
  await createObjects(
    client,
    work,
    buildOldBinding(buildOwnerMetadata("RoleBinding dropped/old")),
    buildManifest(ADD_ON, "detached/policy", { spec: {} }),
  );
  await expect.poll(async () => (await listUserObjects(sandbox(), ADD_ON))[0].status).toBeDefined();
  return sandbox();
}

function buildConfig(_, { timeout = "1m", ...overrides } = {}, kubeconfig) {
  const managedClusters = {
    defaults: { taints: ["example.test/new:NoSelectIfNew"], conditions: ["Wave=True:One"] },
    clusters: {
      fresh: {
        clusterSet: "edge",
        addOns: { policy: { conditions: ["Wave"] } },
        manifests: [buildRoleBinding("readers")],
      },
      adopted: { urls: ["https://adopted.example.test"] },
      absent: {},
    },
    detach: ["detached"],
    hubUrl: "https://hub.example.test",
    timeout,
    ...overrides,
  };
  return buildStackConfig(sandbox(), { managedClusters }, kubeconfig);
}

async function readEndState() {
  const summarizeObject = ({ kind, metadata, spec, status, roleRef }) =>
    kind === CSR.kind
      ? getCsrState({ status })
      : {
          labels: metadata.labels,
          // A release keeps an add-on, so a later run adopts it.
          records: JSON.stringify(metadata.annotations)?.replace(/,\\"isAdopted\\":true/, ""),
          spec: {
            ...spec,
            taints: spec?.taints?.flatMap(({ key }) => (HUB_TAINT_KEYS.includes(key) ? [] : key)).toSorted(),
          },
          conditions: status?.conditions?.map(({ type, status }) => `${type}=${status}`).toSorted(),
          roleRef,
        };
  const objects = await listUserObjects(sandbox(), MANAGED_CLUSTER, ADD_ON, MANIFEST_WORK, ROLE_BINDING, CSR, LEASE);
  return Object.fromEntries(objects.map((object) => [getDisplayName(object), summarizeObject(object)]));
}

testUnderFaults({
  name: "managedClusters",
  isSlow: true,
  component: "ManagedClusters",
  start: prepareHub,
  buildSections: buildConfig,
  readEndState,
  async expectReconciled() {
    const state = await readEndState();
    expect(Object.keys(state).filter((name) => /detached|dropped\/old/.test(name))).toEqual([]);
    expect(state).toMatchObject({
      "ManagedCluster fresh": {
        spec: { hubAcceptsClient: true, taints: ["example.test/new"] },
        conditions: expect.arrayContaining(["ManagedClusterConditionAvailable=True", "Wave=True"]),
      },
      "ManagedCluster adopted": { spec: { taints: ["example.test/new", "example.test/old"] } },
      "ManagedCluster absent": { spec: { hubAcceptsClient: false } },
      "ManagedCluster dropped": { records: undefined, spec: { hubAcceptsClient: true, taints: [] } },
      "ManagedClusterAddOn fresh/policy": { conditions: ["Available=True", "Wave=True"] },
      "RoleBinding fresh/readers": { roleRef: { name: "view" } },
      "CertificateSigningRequest fresh-1": "issued",
      "CertificateSigningRequest absent-1": "pending",
    });
  },
  midpointRequest: "PUT fresh-1/approval",
  recreatedObjects: { "DELETE rolebindings/old": buildOldBinding() },
  variants: [{}, { defaults: { taints: ["example.test/new=2:NoSelect"], conditions: ["Wave=False:Two"] } }],
  invalidVariants: [{ detach: ["fresh"] }, { file: "missing.csv" }],
  injectSecrets: () => ({ overrides: {}, listSecretMarkers: () => [] }),
});
