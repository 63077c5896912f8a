// Pins the number and the width of the requests that a run sends.
import { expect, test } from "vitest";
import { BUILT_IN_KINDS, matchBuiltInKind } from "../../kubernetes/built-in-kinds.ts";
import { Client } from "../../kubernetes/client.ts";
import { matchKind } from "../../kubernetes/discovery.ts";
import { CONFIG_MAP, DEPLOYMENT, NAMESPACE, SECRET } from "../../kubernetes/kinds.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildPatchRequest } from "../../kubernetes/objects.ts";
import { buildDeployment } from "../../sandbox/edge/workloads.ts";
import { buildManifest, buildSchemalessCrd, createObjects, installCrds } from "../../sandbox/manifests.ts";
import { startProxy } from "../support/proxy.ts";
import { buildRef, buildStackConfig, useSandbox } from "../support/sandbox.ts";
import { runPreview, runUp } from "../support/steps.ts";

const sandbox = useSandbox();
const createManifests = (...manifests) => createObjects(sandbox().client, ...manifests);
const generateNames = (count) => Array.from({ length: count }, (_, index) => `o${index}`);
const listRequestNames = (exchanges) => exchanges.map(({ requestName }) => requestName);

/** Returns the reads and the dry runs of a successful run. */
async function recordReads(runSteps, sections) {
  const proxy = await startProxy(sandbox().controlPlane);
  const { code, output } = await runSteps(buildStackConfig(sandbox(), sections, proxy.kubeconfig));
  expect(code, output).toBe(0);
  return proxy.reads;
}

test("the built-in kinds agree with discovery", async () => {
  const servedKinds = await sandbox().client.listKinds();
  for (const name of BUILT_IN_KINDS.flatMap(({ names }) => names)) {
    const { apiVersion, kind, resource, isNamespaced } = matchKind(servedKinds, name);
    expect(matchBuiltInKind(name)).toMatchObject({ apiVersion, kind, resource, isNamespaced });
  }
  expect([matchBuiltInKind("Service", "serving.knative.dev/v1"), matchBuiltInKind("CronJob", "batch/v1beta1")]).toEqual(
    [undefined, undefined],
  );
});

test("discovery downloads a document again only after a change", async () => {
  const proxy = await startProxy(sandbox().controlPlane);
  const client = await Client.connect(proxy);
  const listKindNames = async () => (await client.listKinds()).map(({ kind }) => kind);
  expect(await listKindNames()).toEqual(await listKindNames());
  expect(proxy.reads.filter(({ requestName }) => requestName === "GET api").map(({ status }) => status)).toEqual([
    200, 304,
  ]);
  await installCrds(
    sandbox().client,
    buildSchemalessCrd({ apiVersion: "sandbox.test/v1", kind: "Widget" }, "widgets", "Namespaced"),
  );
  await expect.poll(listKindNames).toContain("Widget");
});

test("a cache observes its own patch without reading the object", async () => {
  await createManifests(buildManifest(CONFIG_MAP, "default/written"));
  const ref = buildRef(CONFIG_MAP, "default/written");
  // The watch never gets a response.
  const proxy = await startProxy(sandbox().controlPlane, ({ isWatch }) => isWatch && new Promise(() => {}));
  const cache = new ObjectCache(await Client.connect(proxy));
  await cache.write(buildPatchRequest(await cache.get(ref), { data: { key: "new" } }));
  expect((await cache.get(ref)).data).toEqual({ key: "new" });
  cache.reset();
  expect(listRequestNames(proxy.reads.filter(({ isWatch }) => !isWatch))).toEqual(["GET configmaps"]);
});

test("a preview of patches sends one request for each entry, and up sends no discovery for a built-in kind", async () => {
  const names = generateNames(12);
  await createManifests(
    buildManifest(NAMESPACE, "many"),
    ...names.map((name) => buildDeployment(`many/${name}`, "x", 0)),
  );
  const buildEntry = (name) => [name, { kind: "deploy", namespace: "many", name, set: { "spec.minReadySeconds": 5 } }];
  const buildSections = (count) => ({ patches: Object.fromEntries(names.slice(0, count).map(buildEntry)) });
  const [few, many] = await Promise.all([8, 12].map((count) => recordReads(runPreview, buildSections(count))));
  expect(many.length - few.length).toBe(4);

  const reads = await recordReads(runUp, buildSections(1));
  const discovery = reads.filter(({ url }) => /^\/(api(\/v1)?|apis(\/apps\/v1)?|openapi.*)$/.test(url.pathname));
  expect(discovery).toEqual([]);
  expect(listRequestNames(reads).filter((name) => /replicasets|webhook/.test(name))).toEqual(["GET replicasets"]);
  const { spec } = await sandbox().client.get(buildRef(DEPLOYMENT, "many/o0"));
  expect(spec.minReadySeconds).toBe(5);
});

test("a patch that stores its values in a Secret opens no watch, and repeats no dry run while it writes", async () => {
  await createManifests(buildManifest(CONFIG_MAP, "default/settings", { data: { mode: "old" } }));
  const entry = { kind: "ConfigMap", namespace: "default", name: "settings", set: { "data.mode": "new" } };
  const requestNames = listRequestNames(await recordReads(runUp, { patches: { it: entry } }));
  // The preflight sends the other dry run.
  expect(requestNames.filter((name) => /^WATCH|^DRY RUN settings/.test(name))).toEqual(
    Array(2).fill("DRY RUN settings"),
  );
  expect((await sandbox().client.get(buildRef(CONFIG_MAP, "default/settings"))).data).toEqual({ mode: "new" });
});

test("only the Secrets that a patch selects are downloaded with their data", async () => {
  const namespace = "releases";
  const buildSecret = (name, owner) =>
    buildManifest(SECRET, `${namespace}/${name}`, { metadata: { labels: { owner } } });
  await createManifests(buildManifest(NAMESPACE, namespace), buildSecret("a", "helm"), buildSecret("b", "shop"));
  const reads = await recordReads(runUp, {
    absent: { it: { kind: "Secret", namespace, selector: "owner=helm" } },
    gates: { it: { objects: [{ kind: "Secret", namespace, selector: "owner", for: "create" }] } },
    patches: { it: { kind: "Secret", namespace, selector: "owner=shop", set: { "metadata.labels.tier": "web" } } },
  });
  const selectors = reads
    .filter(
      ({ url, headers }) => url.pathname.endsWith("/secrets") && !headers.accept.includes("PartialObjectMetadata"),
    )
    .filter(({ method }) => method === "GET")
    .map(({ url }) => url.searchParams.get("labelSelector") ?? url.searchParams.get("fieldSelector"));
  // The other list reads the Secret that stores the previous values of the patch.
  expect(new Set(selectors.filter((selector) => !selector?.startsWith("metadata.name=pulumi-runbooks-")))).toEqual(
    new Set(["owner=shop"]),
  );
  const { items } = await sandbox().client.list({ ...SECRET, namespace, selector: "owner" });
  expect(items.map(({ metadata }) => metadata.labels)).toEqual([{ owner: "shop", tier: "web" }]);
});
