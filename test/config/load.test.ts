import { describe, expect, test } from "vitest";
import { SECTIONS } from "../../components/registry.ts";
import { loadStackConfig } from "../../config/load.ts";
import { lookUpOutput } from "../../config/references.ts";
import { throwError } from "../../lib/diagnostics.ts";

const REFERENCE = { fromStack: "lab", output: "cluster.id" };
const gates = { a: {}, b: {} };

const readOutput = async ({ output }, path) =>
  output === "missing"
    ? throwError("config/missing-output", "No such output.", "Run up.", path)
    : { value: `value of ${path}`, isSecret: output === "password" };
const load = (sections, source) => loadStackConfig(SECTIONS, { sections, readOutput, ...source });

describe("the cluster", () => {
  const missing = { fromStack: "lab", output: "missing" };

  test.for([
    ["is declared if the stack names it", { cluster: {} }, true],
    ["is not declared if only the defaults name it", { defaults: { cluster: { context: "a" } } }, false],
    ["is not declared before okd has created it", { cluster: { from: "OKD" }, okd: {} }, false],
    ["is declared despite an invalid entry", { cluster: {}, gate: {} }, true],
    ["is declared despite an unreadable reference", { defaults: { cluster: {} }, okd: missing }, true],
    ["is not declared if it has an unreadable reference", { cluster: { kubeconfig: missing } }, false],
    ["is not declared if it is an unreadable reference", { cluster: missing }, false],
  ])("%s", async ([, sections, expected]) => expect((await load(sections)).declaresCluster).toBe(expected));

  test.for([
    { cluster: { from: "okd" }, gates },
    { cluster: { from: "guests" }, okd: {}, gates },
    { cluster: { from: "okd", context: "a" }, okd: {}, gates },
  ])("in %j is invalid, so no entry is returned", async (sections) => {
    expect(await load(sections)).toMatchObject({
      entries: [],
      declaresCluster: false,
      diagnostics: [{ code: "config/invalid", object: "cluster.from" }],
    });
  });
});

describe("stack references", () => {
  test("are resolved at any depth, without modifying the input", async () => {
    const sections = { cluster: REFERENCE, gates: { a: { objects: ["x", REFERENCE] } } };
    const original = structuredClone(sections);
    expect(await load(sections)).toMatchObject({
      cluster: "value of cluster",
      entries: [{ config: { objects: ["x", "value of gates.a.objects.1"] } }],
    });
    expect(sections).toEqual(original);
  });

  test("are listed but not resolved without readOutput", async () => {
    expect(await load({ gates: { a: { timeout: REFERENCE, retain: true } } }, { readOutput: undefined })).toMatchObject(
      {
        references: [{ path: "gates.a.timeout", reference: REFERENCE }],
        entries: [{ config: { timeout: REFERENCE }, retain: true }],
      },
    );
  });

  test.for([
    [
      { fromstack: "a", output: "b" },
      { code: "config/unknown-key", hint: "Did you mean fromStack?" },
    ],
    [{ fromStack: "a" }, { code: "config/invalid", object: "okd.output" }],
    [
      { fromStack: "project/stack", output: "b" },
      { code: "config/invalid", object: "okd.fromStack" },
    ],
    [
      { fromStack: "a", output: "missing" },
      { code: "config/missing-output", object: "okd" },
    ],
  ])("%j is an error, so no entry is returned", async ([okd, expected]) => {
    const { entries, diagnostics } = await load({ okd, gates });
    expect([entries, diagnostics]).toEqual([[], expect.arrayContaining([expect.objectContaining(expected)])]);
  });

  test.for([
    ["okd.kubeconfig", { key: "okd.kubeconfig", value: "secret" }],
    ["okd.files.boot.efi", { key: "okd", value: "sum" }],
    ["okd.list.1", { key: "okd", value: 0 }],
    ["okd.constructor", undefined],
    ["okd.list.1.more", undefined],
  ])("the output path %s resolves to %j", ([path, expected]) => {
    const outputs = { okd: { files: { "boot.efi": "sum" }, list: [1, 0] }, "okd.kubeconfig": "secret" };
    expect(lookUpOutput(outputs, path)).toEqual(expected);
  });
});

test.for([
  ["a secret section", { gates }, ["gates"], ["gates.a", "gates.b"]],
  ["secret defaults", { defaults: { cluster: {} }, gates }, ["defaults"], ["cluster"]],
  ["a secret output", { gates: { ...gates, a: { timeout: { ...REFERENCE, output: "password" } } } }, [], ["gates.a"]],
])("isSecret covers %s", async ([, sections, secretSections, expected]) => {
  const { isSecret } = await load(sections, { secretSections });
  expect(["cluster", "gates.a", "gates.b"].filter(isSecret)).toEqual(expected);
});
