import { join } from "node:path";
import { expect, test } from "vitest";
import { toResourceChange } from "../../../automation/engine/resource-changes.ts";
import { findUnapprovedOperations, loadPlan, toSavedPlan } from "../../../automation/engine/saved-plan.ts";

const CONFIG_MAP = "kubernetes:core/v1:ConfigMap";

function buildChange(op, type, name, { inputs = {}, ...state } = {}) {
  const old = op === "create" ? undefined : { custom: true, inputs: {}, ...state };
  const current = op === "delete" ? undefined : { custom: true, inputs, ...state };
  return toResourceChange({ op, type, urn: `urn:pulumi:test::runbooks::${type}::${name}`, old, new: current });
}

test.for([
  [true, "delete", CONFIG_MAP, {}],
  [true, "replace", CONFIG_MAP, {}],
  [true, "create", "command:local:Command", {}],
  [true, "replace", "command:remote:Command", {}],
  [false, "delete", "command:local:Command", {}],
  [false, "delete", CONFIG_MAP, { retainOnDelete: true }],
  [false, "update", CONFIG_MAP, {}],
])("approval is required in format 1: %s for %s of %s %j", ([isRequired, op, type, state]) => {
  const resources = [buildChange(op, type, "a", state)];
  expect(findUnapprovedOperations({ format: 1, steps: {} }, resources)).toHaveLength(Number(isRequired));
  expect(findUnapprovedOperations(toSavedPlan({ resources }), resources)).toEqual([]);
});

test("a plan binds the values of an upstream resource, and contains neither names nor values", () => {
  const buildUpdate = (mode) => buildChange("update", CONFIG_MAP, "shop/settings", { inputs: { mode } });
  const plan = toSavedPlan({ resources: [buildUpdate("reviewed")] });
  expect(JSON.stringify(plan)).not.toMatch(/settings|reviewed/);
  expect(findUnapprovedOperations(plan, [buildUpdate("other")])).toMatchObject([
    { code: "plan/not-approved", object: "ConfigMap shop/settings" },
  ]);
});

test("a plan that an earlier release saved still loads", async () => {
  const plan = await loadPlan(join(import.meta.dirname, "../../fixtures/format-1/plan.json"), {});
  expect(plan.steps["absent.old"].keys).toHaveLength(1);
  expect(findUnapprovedOperations(plan, [buildChange("delete", CONFIG_MAP, "shop/gone")])).toEqual([]);
});
