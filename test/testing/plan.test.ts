import { defineStep, planOverride, planPatch, planWait, z } from "pulumi-runbooks/sdk";
import { expect, test } from "vitest";
import { applyPlan, buildObject, planStep, planUndo } from "../../testing/index.ts";
import { listDifferences } from "../../testing/state.ts";

const options = { name: "cordons", schema: z.object({ node: z.string() }), observe() {} };
const cordons = defineStep({
  ...options,
  plan: (_args, node) => planPatch(node, { spec: { unschedulable: true } }),
  undo: (_args, node) => planPatch(node, { spec: { unschedulable: null } }),
});
const config = { node: "a" };
const node = buildObject({ apiVersion: "v1", kind: "Node", metadata: { name: "a" }, spec: {} });

test("a plan, its result and its undo are computed from plain objects", async () => {
  const plan = await planStep(cordons, config, node);
  expect(plan).toMatchObject({ hasWork: true, changes: [{ verb: "patch", object: "Node a", isDue: true }] });
  expect(plan.text).toContain("~ Node a: spec.unschedulable");

  const cordoned = applyPlan(plan, node);
  expect([cordoned.spec, cordoned.metadata.uid, node.spec]).toEqual([{ unschedulable: true }, node.metadata.uid, {}]);
  expect((await planStep(cordons, config, cordoned)).hasWork).toBe(false);
  expect(applyPlan(await planUndo(cordons, config, cordoned), cordoned).spec).toEqual({});
  const protectedPlan = await planUndo(cordons, { ...config, protect: true }, cordoned);
  expect(protectedPlan.diagnostics).toMatchObject([{ code: "entry/protected" }]);
});

test("a plan lists its overrides, and an invalid config or a missing undo is rejected", async () => {
  const step = defineStep({
    ...options,
    plan: (_args, app) => [planOverride(app, { spec: { replicas: 0 } }), planWait("pods", "1 is running")],
  });
  const app = buildObject({
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: { name: "a" },
    spec: { replicas: 1 },
  });
  expect((await planStep(step, config, app)).changes).toMatchObject([{ verb: "hold", object: "Deployment a" }]);
  await expect(planStep(step, { nod: "a" }, app)).rejects.toThrow("cordons.test");
  await expect(planUndo(step, config, app)).rejects.toThrow("has no undo");
});

test.for([
  [{ a: [1, 2] }, { a: [1, 2] }, []],
  [{ a: [1, 2] }, { a: [1] }, ["a.1: expected 2, actual nothing"]],
  [new Map([["a", 1]]), new Map([["a", "1"]]), ["a: expected 1, actual '1'"]],
  [new Set([1]), new Set([2]), ["state: expected Set(1) { 1 }, actual Set(1) { 2 }"]],
])("listDifferences(%o, %o)", ([expected, actual, differences]) => {
  expect(listDifferences(expected, actual)).toEqual(differences);
});
