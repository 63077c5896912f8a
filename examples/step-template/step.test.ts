import { applyPlan, planStep, verifyStep } from "pulumi-runbooks/testing";
import { expect, test } from "vitest";
import step from "./step.ts";

const config = { name: "greeting", message: "Hello" };

test("plans a missing ConfigMap, and then has no work", async () => {
  const plan = await planStep(step, config, undefined);
  expect(plan.changes).toMatchObject([{ verb: "create", object: "ConfigMap default/greeting" }]);

  const configMap = applyPlan(plan, { apiVersion: "v1", kind: "ConfigMap", namespace: "default", name: "greeting" });
  expect(configMap?.data).toEqual({ message: "Hello" });
  expect((await planStep(step, config, configMap)).hasWork).toBe(false);
});

// Starts a local API server. The first run on a machine installs it, with micromamba, mamba or conda.
test("converges after a crash at any write, is idempotent, and can be undone", { timeout: 600_000 }, async () => {
  await verifyStep(step, { config });
});
