import { expect, test } from "vitest";
import { CONFIG_MAP, NAMESPACE, POD, SECRET, SERVICE, STATEFUL_SET } from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildNode } from "../../../sandbox/nodes.ts";
import { buildStatusPatch } from "../../../sandbox/simulator.ts";
import { encodeBase64 } from "../../../sandbox/tls.ts";
import { buildProcedure, killUpAfter, readProcedureExample } from "../../support/procedure-steps.ts";
import { buildRef, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runPreview, runUp } from "../../support/steps.ts";

const CLAIM = { apiVersion: "v1", kind: "PersistentVolumeClaim" };
const STORAGE_CLASS = { apiVersion: "storage.k8s.io/v1", kind: "StorageClass" };
const FINALIZER = "example.com/block";

/** Binds each claim to a new volume, and expands it immediately. */
async function simulateStorage(cache) {
  for (const claim of await cache.list(CLAIM)) {
    const { metadata, spec, status } = claim;
    const capacity = spec.resources.requests;
    if (!spec.volumeName) {
      const volumeSpec = { capacity, accessModes: spec.accessModes, hostPath: { path: "/unused" } };
      await createObjects(
        cache.client,
        buildManifest({ ...CLAIM, kind: "PersistentVolume" }, metadata.name, { spec: volumeSpec }),
      );
      const body = {
        metadata: { annotations: { "pv.kubernetes.io/bind-completed": "yes" } },
        spec: { volumeName: metadata.name },
      };
      await cache.write({ verb: "patch", ref: getObjectRef(claim), body });
    } else if (status.capacity?.storage !== capacity.storage)
      await cache.write(buildStatusPatch(claim, { phase: "Bound", capacity }));
  }
}

const getSandbox = useSandbox({
  nodes: [buildNode("worker")],
  objects: [
    buildManifest(NAMESPACE, "shop"),
    buildManifest(STORAGE_CLASS, "fast", { provisioner: "example.com/disk", allowVolumeExpansion: true }),
  ],
  simulators: [simulateStorage],
});
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(getSandbox);
const getObject = (kind, name) => getSandbox().client.get(buildRef(kind, `shop/${name}`));
const listObjects = async (kind) => (await getSandbox().client.list({ ...kind, namespace: "shop" })).items;
const listBackups = async () =>
  (await listObjects(SECRET)).filter(({ metadata }) => metadata.name.includes("original"));
const createObject = (kind, name, fields) =>
  createObjects(getSandbox().client, buildManifest(kind, `shop/${name}`, fields));
const buildSections = (kind, name, fields) =>
  buildProcedure(name, { recreate: { kind, namespace: "shop", name, ...fields } });

test("the example grows a StatefulSet's claims, and keeps its pods", async () => {
  const labels = { app: "db" };
  const claimSpec = {
    storageClassName: "fast",
    accessModes: ["ReadWriteOnce"],
    resources: { requests: { storage: "10Gi" } },
  };
  await createObject(STATEFUL_SET, "db", {
    spec: {
      replicas: 2,
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers: [{ name: "db", image: "db" }] } },
      volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claimSpec }],
      persistentVolumeClaimRetentionPolicy: { whenDeleted: "Delete" },
    },
  });
  await expect.poll(async () => (await getObject(STATEFUL_SET, "db")).status.readyReplicas).toBe(2);
  const listUids = async () =>
    [...(await listObjects(POD)), ...(await listObjects(CLAIM))].map(({ metadata }) => [
      metadata.uid,
      metadata.deletionTimestamp,
    ]);
  const initialUids = await listUids();
  const sections = readProcedureExample("grow-claims");
  const allowExpansion = (allowVolumeExpansion) =>
    patchObject(getSandbox(), buildRef(STORAGE_CLASS, "fast"), { allowVolumeExpansion });
  await allowExpansion(false);
  await expectPreflightError(sections, "support resize");
  await allowExpansion(true);
  const preview = await expectRunSucceeds(runPreview, sections);
  expect(preview.writes).toEqual([]);
  expect(preview.output).toContain('spec.volumeClaimTemplates[0].spec.resources.requests.storage: "10Gi" → "20Gi"');

  await expectRunSucceeds(runUp, sections);
  const { metadata, spec } = await getObject(STATEFUL_SET, "db");
  expect(spec.volumeClaimTemplates[0].spec.resources.requests.storage).toBe("20Gi");
  expect((await listObjects(CLAIM)).map(({ status }) => status.capacity.storage)).toEqual(["20Gi", "20Gi"]);
  expect((await listObjects(POD)).map((pod) => pod.metadata.ownerReferences[0].uid)).toEqual([
    metadata.uid,
    metadata.uid,
  ]);
  expect([await listUids(), await listBackups()]).toEqual([initialUids, []]);
  await expectNoChanges(sections);
});

/** Leaves the Secret `name` deleted, as after a crash before the create request. */
async function crashAfterDeletion(name) {
  const data = { kept: encodeBase64("kept-password"), changed: encodeBase64("old-password") };
  await createObject(SECRET, name, { metadata: { finalizers: [FINALIZER] }, immutable: true, data });
  const sections = buildSections("Secret", name, {
    set: { "stringData.changed": "new-password" },
    allowFinalizers: true,
  });
  await killUpAfter(getSandbox(), sections, () =>
    expect
      .poll(async () => (await getObject(SECRET, name)).metadata)
      .toMatchObject({ finalizers: [FINALIZER], deletionTimestamp: expect.any(String) }),
  );
  await patchObject(getSandbox(), buildRef(SECRET, `shop/${name}`), { metadata: { finalizers: null } });
  expect(await getObject(SECRET, name)).toBeUndefined();
  return sections;
}

test("after a crash, the object is created from the copy, and a Secret's data stays in Secrets", async () => {
  const sections = await crashAfterDeletion("credentials");
  const records = JSON.stringify((await getSandbox().client.list(CONFIG_MAP)).items);
  const { output } = await expectRunSucceeds(runUp, sections);
  const data = { kept: encodeBase64("kept-password"), changed: encodeBase64("new-password") };
  expect(await getObject(SECRET, "credentials")).toMatchObject({ immutable: true, data });
  for (const text of ["-password", ...Object.values(data), encodeBase64("old-password")])
    expect(output + records).not.toContain(text);
  expect(await listBackups()).toEqual([]);
});

test("a Service keeps its node port, and can become headless", async () => {
  await createObject(SERVICE, "public", { spec: { type: "NodePort", ports: [{ port: 80, nodePort: 30080 }] } });
  await expectRunSucceeds(runUp, buildSections("Service", "public", { set: { "spec.clusterIP": "127.96.0.80" } }));
  expect((await getObject(SERVICE, "public")).spec).toMatchObject({
    clusterIP: "127.96.0.80",
    ports: [{ nodePort: 30080 }],
  });
  await createObject(SERVICE, "peers", { spec: { ports: [{ port: 80 }] } });
  await expectRunSucceeds(runUp, buildSections("Service", "peers", { set: { "spec.clusterIP": "None" } }));
  expect((await getObject(SERVICE, "peers")).spec.clusterIP).toBe("None");
});

test.for([
  ["later", [{ command: { run: "true" } }]],
  ["first", []],
])("an override of the target is restored on the new object of a %s step", async ([name, earlierSteps]) => {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: { containers: [{ name: "queue", image: "queue" }] } };
  await createObject(STATEFUL_SET, name, { spec: { replicas: 1, selector: { matchLabels: labels }, template } });
  const target = { kind: "StatefulSet", namespace: "shop", name };
  const recreate = { ...target, set: { "spec.podManagementPolicy": "Parallel" } };
  const overrides = [{ patch: { ...target, set: { "spec.replicas": 0 } } }];
  await expectRunSucceeds(runUp, buildProcedure(name, [...earlierSteps, { recreate }], { overrides }));
  const { metadata, spec } = await getObject(STATEFUL_SET, name);
  expect([spec.replicas, spec.podManagementPolicy]).toEqual([1, "Parallel"]);
  expect(Object.keys(metadata.annotations)).toEqual(["pulumi-runbooks/recreated-from"]);
});

test("an object that has the values is not deleted", async () => {
  await createObject(CONFIG_MAP, "current", { data: { mode: "fast" } });
  const { writes } = await expectRunSucceeds(
    runUp,
    buildSections("ConfigMap", "current", { set: { "data.mode": "fast" } }),
  );
  expect(
    writes.filter(({ verb, name }) => name === "current" || (verb === "delete" && name.includes("original"))),
  ).toEqual([]);
});

test("the preflight rejects an invalid object, a misspelled path, finalizers and data loss", async () => {
  await createObject(SERVICE, "guarded", { metadata: { finalizers: [FINALIZER] }, spec: { ports: [{ port: 80 }] } });
  const expectRejection = (fields, code) => expectPreflightError(buildSections("Service", "guarded", fields), code);
  await expectRejection({ set: { "spec.ports[0].port": 70_000 }, allowFinalizers: true }, "recreate/rejected");
  await expectRejection({ remove: ["spec.selctor"], allowFinalizers: true }, "patch/invalid-path");
  await expectRejection({ set: { "spec.ports[0].port": 81 } }, "recreate/unsafe");
  const recreate = { kind: "Namespace", name: "shop", set: { "metadata.labels.tier": "web" } };
  await expectPreflightError(buildProcedure("namespace", { recreate }), "recreate/unsafe");
});

test("another client's object is not replaced, and the copy is kept", async () => {
  const sections = await crashAfterDeletion("contested");
  await createObject(SECRET, "contested", { stringData: { other: "value" } });
  expectErrors(await run(runUp, sections), "recreate/conflict");
  expect([Object.keys((await getObject(SECRET, "contested")).data), (await listBackups()).length]).toEqual([
    ["other"],
    1,
  ]);
});
