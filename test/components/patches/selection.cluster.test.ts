// `patches` with `selector` and `subresource`, and `absent` with `cascade`.
import { expect, test } from "vitest";
import { CONFIG_MAP, DEPLOYMENT, NAMESPACE, POD, SECRET } from "../../../kubernetes/kinds.ts";
import { buildDeployment } from "../../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildRef, deleteObject, listUserObjects, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runDestroy, runPreview, runUp } from "../../support/steps.ts";

const sandbox = useSandbox();
const { expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(sandbox);
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const readObject = (kind, path) => sandbox().client.get(buildRef(kind, path));
const buildConfigMap = (name, metadata) =>
  buildManifest(CONFIG_MAP, `default/${name}`, { metadata, data: { mode: name } });
const readConfigMaps = (...names) => Promise.all(names.map((name) => readObject(CONFIG_MAP, `default/${name}`)));
const buildPatch = (fields) => ({ patches: { it: { kind: "ConfigMap", namespace: "default", ...fields } } });

test("a selector patches each match, and restores an object once it is no longer selected", async () => {
  const tiers = { a: "web", b: "web", c: "db" };
  await createManifests(...Object.entries(tiers).map(([name, tier]) => buildConfigMap(name, { labels: { tier } })));
  const readModes = async () => (await readConfigMaps("a", "b", "c")).map(({ data }) => data.mode).join();
  const buildSections = (selector) => buildPatch({ selector, set: { "data.mode": "x" } });

  expect((await expectRunSucceeds(runPreview, buildSections("tier=web"))).writes).toEqual([]);
  await expectRunSucceeds(runUp, buildSections("tier=web"));
  expect(await readModes()).toBe("x,x,c");
  await expectNoChanges(buildSections({ tier: "web" }));

  await patchObject(sandbox(), buildRef(CONFIG_MAP, "default/b"), { metadata: { labels: { tier: null } } });
  await expectRunSucceeds(runUp, buildSections("tier=web"));
  expect(await readModes()).toBe("x,b,c");
  await expectRunSucceeds(runUp, buildSections("tier=db"));
  expect(await readModes()).toBe("a,b,x");
  await expectRunSucceeds(runDestroy, buildSections("tier=db"));
  expect([await readModes(), await listUserObjects(sandbox(), SECRET)]).toEqual(["a,b,c", []]);
});

test("a patch of the selected label keeps its targets until it is destroyed", async () => {
  await createManifests(buildConfigMap("d", { labels: { track: "old" } }));
  const sections = buildPatch({ selector: "track=old", set: { "metadata.labels.track": "new" } });
  const readTrack = async () => (await readObject(CONFIG_MAP, "default/d")).metadata.labels.track;
  await expectRunSucceeds(runUp, sections);
  await expectNoChanges(sections);
  expect(await readTrack()).toBe("new");
  await expectRunSucceeds(runDestroy, sections);
  expect(await readTrack()).toBe("old");
});

test("a selector without a match is a warning, and name with selector is an error", async () => {
  const set = { "data.mode": "x" };
  expect((await expectRunSucceeds(runUp, buildPatch({ selector: "a=b", set }))).output).toContain("matches no");
  await expectPreflightError(buildPatch({ selector: "a=b", name: "a", set }), "config/invalid");
});

test("subresource writes the scale and the status, which a patch of the object cannot reach", async () => {
  await createManifests(buildDeployment("default/web", "x"));
  const buildSections = (subresource, set) => buildPatch({ kind: "Deployment", name: "web", subresource, set });
  const scale = buildSections("scale", { "spec.replicas": 0 });
  const status = buildSections("status", { "status.collisionCount": 3 });
  for (const sections of [scale, status]) {
    await expectRunSucceeds(runUp, sections);
    await expectNoChanges(sections);
  }
  expect(await readObject(DEPLOYMENT, "default/web")).toMatchObject({
    spec: { replicas: 0 },
    status: { collisionCount: 3 },
  });
  await expectPreflightError(buildSections("scale", { "spec.paused": true }), "config/invalid");
});

test("the subresource finalize releases a stuck Namespace only with allowDataLoss", async () => {
  await createManifests(buildManifest(NAMESPACE, "stuck", { spec: { finalizers: ["example.test/cleanup"] } }));
  await deleteObject(sandbox(), buildRef(NAMESPACE, "stuck"));
  const config = { kind: "Namespace", name: "stuck", subresource: "finalize", set: { "spec.finalizers": [] } };
  await expectPreflightError({ patches: { it: config } }, "config/invalid", "allowDataLoss");
  const sections = { patches: { it: { ...config, allowDataLoss: true } } };
  await expectRunSucceeds(runUp, sections);
  await expect.poll(() => readObject(NAMESPACE, "stuck")).toBeUndefined();
  await expectNoChanges(sections);
});

test.for([
  ["orphan", true],
  ["foreground", false],
])("absent with cascade: %s keeps the dependent: %s", async ([cascade, isKept]) => {
  await createManifests(buildConfigMap(cascade));
  const { uid } = (await readObject(CONFIG_MAP, `default/${cascade}`)).metadata;
  const ownerReferences = [{ ...CONFIG_MAP, name: cascade, uid, blockOwnerDeletion: true }];
  await createManifests(buildConfigMap(`${cascade}-child`, { ownerReferences }));
  await expectRunSucceeds(runUp, {
    absent: { it: { kind: "ConfigMap", namespace: "default", names: cascade, cascade } },
  });
  expect((await readConfigMaps(cascade, `${cascade}-child`)).map(Boolean)).toEqual([false, isKept]);
});

test("cascade: orphan keeps the dependent of a Pod, which is deleted by an eviction", async () => {
  const spec = { containers: [{ name: "main", image: "web" }] };
  await createManifests(buildManifest(POD, "default/owner", { spec }));
  const { uid } = (await readObject(POD, "default/owner")).metadata;
  await createManifests(buildConfigMap("pod-child", { ownerReferences: [{ ...POD, name: "owner", uid }] }));
  await expectRunSucceeds(runUp, {
    absent: { it: { kind: "Pod", namespace: "default", names: "owner", cascade: "orphan" } },
  });
  const { metadata } = await readObject(CONFIG_MAP, "default/pod-child");
  expect([await readObject(POD, "default/owner"), metadata.ownerReferences]).toEqual([undefined, undefined]);
});

test("cascade: orphan is rejected for a Namespace, whose contents it would not keep", async () => {
  await createManifests(buildManifest(NAMESPACE, "kept"));
  const config = { kind: "Namespace", names: "kept", cascade: "orphan", allowDataLoss: true };
  await expectPreflightError({ absent: { it: config } }, "delete/data-loss");
});
