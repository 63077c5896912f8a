import { expect, test } from "vitest";
import { SECTIONS } from "../../components/registry.ts";
import { loadStackConfig } from "../../config/load.ts";

const load = (sections) => loadStackConfig(SECTIONS, { sections });

async function getOrder(sections) {
  const { entries, diagnostics } = await load(sections);
  expect(diagnostics).toEqual([]);
  return entries.map(({ name, after }) => [name, after]);
}

test("after accepts a section or an entry", async () => {
  const sections = {
    restarts: { web: { after: "patches" } },
    patches: { b: { after: ["patches.a"] }, a: { after: "cluster" } },
  };
  expect(await getOrder(sections)).toEqual([
    ["patches.a", []],
    ["patches.b", ["patches.a"]],
    ["restarts.web", ["patches.b", "patches.a"]],
  ]);
});

test.for([
  [
    { patches: { a: { after: "absent" } }, absent: { b: { after: "patches.a" } } },
    { code: "config/dependency-cycle", message: expect.stringContaining("patches.a after absent.b") },
  ],
  [{ cluster: { from: "okd" }, edgeUpgrade: {}, okd: { after: "edgeUpgrade" } }, { code: "config/dependency-cycle" }],
  [
    { patches: { web: {}, b: { after: "patches.wbe" } } },
    { code: "config/unknown-dependency", object: "patches.b.after", hint: "Did you mean patches.web?" },
  ],
  [
    { patchs: {} },
    {
      code: "config/unknown-key",
      object: "runbooks:patchs",
      hint: expect.stringMatching(/^Did you mean patches\?.*declareStack/),
    },
  ],
  [{ patches: { kind: "Deployment" } }, { code: "config/invalid", object: "runbooks:patches" }],
])("%j is invalid", async ([sections, expected]) => {
  expect((await load(sections)).diagnostics).toMatchObject([expected]);
});

test.for([
  [{ kind: "secret", namespace: "shop", name: "ca" }, ["patches.source"]],
  [{ kind: "cm", namespace: "shop", name: "settings" }, ["patches.source"]],
  [{ kind: "ConfigMap", namespace: "shop", name: "ca" }, []],
  [{ kind: "Secret", namespace: "other", name: "ca" }, []],
  [{ kind: "Secret", namespace: "shop", name: "ca", after: "restarts" }, []],
])("with the patch %j, a restart runs after %j", async ([source, expected]) => {
  const restarts = { web: { namespace: "shop", secrets: ["ca"], configMaps: "settings" } };
  expect(await getOrder({ restarts, patches: { source } })).toContainEqual(["restarts.web", expected]);
});

test("entries that use the cluster run after the section that creates it", async () => {
  expect(await getOrder({ cluster: { from: "okd" }, edgeUpgrade: {}, guests: { lab: {} }, okd: {} })).toEqual([
    ["okd", []],
    ["edgeUpgrade", ["okd"]],
    ["guests.lab", []],
  ]);
});

test("a command with useCluster: false may run before the section that creates the cluster", async () => {
  const commands = { prepare: { useCluster: "false" }, smoke: {} };
  expect(await getOrder({ cluster: { from: "okd" }, okd: { after: ["commands.prepare"] }, commands })).toEqual([
    ["commands.prepare", []],
    ["okd", ["commands.prepare"]],
    ["commands.smoke", ["okd"]],
  ]);
});

test("a chain of any length is sorted, and the entries that follow one section share their predecessors", async () => {
  const count = 12_000;
  const chain = Array.from({ length: count }, (_, index) => [`p${index}`, { after: `patches.p${index + 1}` }]);
  const gates = { a: { after: "patches" }, b: { after: "patches" } };
  const order = await getOrder({ patches: { ...Object.fromEntries(chain), [`p${count}`]: {} }, gates });
  expect([order[0][0], order[count][0]]).toEqual([`patches.p${count}`, "patches.p0"]);
  expect(order.at(-1)[1]).toHaveLength(count + 1);
  expect(order.at(-1)[1]).toBe(order.at(-2)[1]);
});
