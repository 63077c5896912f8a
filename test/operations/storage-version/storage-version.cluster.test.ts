import { expect, test } from "vitest";
import { CRD, NAMESPACE } from "../../../kubernetes/kinds.ts";
import { buildManifest, buildSchemalessCrd, createObjects, installCrds } from "../../../sandbox/manifests.ts";
import { LOOPBACK } from "../../../sandbox/processes.ts";
import { encodeBase64 } from "../../../sandbox/tls.ts";
import { buildProcedure, readProcedureExample } from "../../support/procedure-steps.ts";
import { buildRef, deleteObject, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runPreview, runUp } from "../../support/steps.ts";

const POLICY = { apiVersion: "admissionregistration.k8s.io/v1", kind: "ValidatingAdmissionPolicy" };
const BINDING = { ...POLICY, kind: "ValidatingAdmissionPolicyBinding" };

const getSandbox = useSandbox({ objects: [buildManifest(NAMESPACE, "shop")] });
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(getSandbox);
const getCrdRef = (plural) => buildRef(CRD, `${plural}.example.com`);
const getStoredVersions = async (plural) => (await getSandbox().client.get(getCrdRef(plural))).status.storedVersions;

/** Stores objects as v1alpha1, and returns the CRD's versions with v1 as the storage version. */
async function createOldObjects(kindName, plural, paths) {
  const { client } = getSandbox();
  const kind = { apiVersion: "example.com/v1alpha1", kind: kindName };
  const crd = buildSchemalessCrd(kind, plural, "Namespaced");
  const [oldVersion] = crd.spec.versions;
  crd.spec.versions.unshift({ ...oldVersion, name: "v1", storage: false });
  await installCrds(client, crd);
  await Promise.all(paths.map((path) => createObjects(client, buildManifest(kind, path, { spec: { path } }))));
  return crd.spec.versions.map((version) => ({ ...version, storage: version.name === "v1" }));
}

/** Reads etcd, because the API server converts each object to the requested version. */
async function readEtcdObjects(plural) {
  const prefix = `/registry/example.com/${plural}`;
  const body = JSON.stringify({ key: encodeBase64(`${prefix}/`), range_end: encodeBase64(`${prefix}0`) });
  const url = `http://${LOOPBACK}:${getSandbox().controlPlane.ports.etcd}/v3/kv/range`;
  const { kvs } = await (await fetch(url, { method: "POST", body })).json();
  return kvs.map(({ value }) => JSON.parse(Buffer.from(value, "base64").toString()));
}

test("the example stores every object in the new version, so that the old version can be removed", async () => {
  const paths = Array.from({ length: 40 }, (_, index) => `${index % 2 ? "shop" : "default"}/widget-${index}`);
  const versions = await createOldObjects("Widget", "widgets", paths);
  const sections = readProcedureExample("crd-storage");
  await expectPreflightError(sections, "storage-version/mismatch");
  await patchObject(getSandbox(), getCrdRef("widgets"), { spec: { versions } });
  const preview = await expectRunSucceeds(runPreview, sections);
  expect([preview.writes, preview.output]).toEqual([[], expect.stringContaining("40 objects")]);
  const initialObjects = await readEtcdObjects("widgets");
  expect(initialObjects[0].apiVersion).toBe("example.com/v1alpha1");

  await expectRunSucceeds(runUp, sections);
  expect(await readEtcdObjects("widgets")).toMatchObject(
    initialObjects.map(({ spec }) => ({ apiVersion: "example.com/v1", spec })),
  );
  expect(await getStoredVersions("widgets")).toEqual(["v1"]);
  await patchObject(getSandbox(), getCrdRef("widgets"), { spec: { versions: versions.slice(0, 1) } });
  await expectNoChanges(sections);
});

test("storedVersions is kept until every object is rewritten", async () => {
  await createOldObjects("Gadget", "gadgets", ["shop/a", "shop/b", "shop/locked"]);
  const resourceRules = [
    { apiGroups: ["example.com"], apiVersions: ["*"], operations: ["UPDATE"], resources: ["gadgets"] },
  ];
  const validations = [{ expression: "object.metadata.name != 'locked'" }];
  await createObjects(
    getSandbox().client,
    buildManifest(POLICY, "lock", { spec: { matchConstraints: { resourceRules }, validations } }),
    buildManifest(BINDING, "lock", { spec: { policyName: "lock", validationActions: ["Deny"] } }),
  );
  const write = {
    verb: "patch",
    ref: buildRef({ apiVersion: "example.com/v1", kind: "Gadget" }, "shop/locked"),
    body: {},
  };
  const isLocked = () =>
    getSandbox()
      .client.write(write, { dryRun: true })
      .then(
        () => false,
        ({ denyingPolicy }) => Boolean(denyingPolicy),
      );
  await expect.poll(isLocked).toBe(true);
  const crd = "gadgets.example.com";
  const set = { "spec.versions[name=v1].storage": true, "spec.versions[name=v1alpha1].storage": false };
  const sections = buildProcedure("gadgets", [
    { patch: { kind: "crd", name: crd, set } },
    { migrateStorageVersion: { crd } },
  ]);

  expectErrors(await run(runUp, sections), "storage-version/rewrite-failed", "Gadget shop/locked");
  expect(await getStoredVersions("gadgets")).toEqual(["v1alpha1", "v1"]);
  await deleteObject(getSandbox(), buildRef(BINDING, "lock"));
  await expect.poll(isLocked).toBe(false);
  await expectRunSucceeds(runUp, sections);
  expect((await readEtcdObjects("gadgets")).map(({ apiVersion }) => apiVersion)).toEqual(
    Array(3).fill("example.com/v1"),
  );
  expect(await getStoredVersions("gadgets")).toEqual(["v1"]);
});
