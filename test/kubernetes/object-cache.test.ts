import { expect, test } from "vitest";
import { CONFIG_MAP, SECRET } from "../../kubernetes/kinds.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { parseNamespacedName } from "../../kubernetes/objects.ts";

test("each new relistKey lists once, and stops the previous informer", async () => {
  const signals = [];
  const list = async (_, signal) => {
    const resourceVersion = String(signals.push(signal));
    return { items: [{ metadata: { name: "a", resourceVersion } }], resourceVersion };
  };
  const cache = new ObjectCache({ list });
  const versions = [];
  for (const relistKey of [undefined, "first", "first", "second", "first", undefined])
    versions.push((await cache.list({ ...CONFIG_MAP, relistKey }))[0].metadata.resourceVersion);
  expect(versions).toEqual(["1", "2", "2", "3", "3", "3"]);
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true, false]);
});

test.for([
  ["few objects by name", CONFIG_MAP, ["a/1", "b/2"], ["a/1", "b/2"]],
  ["many objects by namespace", CONFIG_MAP, ["a/1", "a/2", "a/3", "a/4", "a/5", "b/1"], ["a/*", "b/1"]],
  ["many namespaces cluster-wide", CONFIG_MAP, ["a/1", "b/1", "c/1", "d/1", "e/1"], ["*/*"]],
  ["Secrets by name", SECRET, ["a/1", "a/2", "a/3", "a/4", "a/5"], ["a/1", "a/2", "a/3", "a/4", "a/5"]],
])("getAll lists %s", async ([, kind, paths, expectedLists]) => {
  const lists = [];
  const list = async ({ namespace = "*", name = "*" }) => (lists.push(`${namespace}/${name}`), { items: [] });
  await new ObjectCache({ list }).getAll(paths.map((path) => ({ ...kind, ...parseNamespacedName(path) })));
  expect(lists).toEqual(expectedLists);
});

test("a write without watches is observed through its response, and the next wait watches from the list", async () => {
  const buildVersion = (resourceVersion) => ({ ...CONFIG_MAP, metadata: { name: "a", uid: "u", resourceVersion } });
  const watchedVersions = [];
  const cache = new ObjectCache({
    list: async () => ({ items: [buildVersion("1")], resourceVersion: "1" }),
    write: async () => buildVersion("2"),
    async *watch(_, resourceVersion) {
      watchedVersions.push(resourceVersion);
      yield { type: "MODIFIED", object: buildVersion("3") };
    },
  });
  const ref = { ...CONFIG_MAP, name: "a" };
  const getVersion = async () => (await cache.get(ref)).metadata.resourceVersion;
  await getVersion();
  await cache.writeWithResponse({ verb: "patch", ref, body: {} }, false);
  expect([await getVersion(), cache.isFresh, watchedVersions]).toEqual(["2", false, []]);
  await cache.waitForChange();
  expect([await getVersion(), watchedVersions[0]]).toEqual(["3", "1"]);
  cache.reset();
  expect(cache.isFresh).toBe(true);
});
