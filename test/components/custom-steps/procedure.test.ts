import { expect, test } from "vitest";
import { toTaskDefinition } from "../../../components/procedures/custom-task.ts";
import { createDefinition } from "../../../components/procedures/definition.ts";
import { defineSection, defineStep, z } from "../../../sdk/index.ts";

const functions = { observe: () => {}, plan: () => [] };
const options = { name: "dns", schema: z.object({ token: z.string().optional() }) };
const buildConfig = (dns) => ({ token: "a", steps: [{ dns }] });

test.for([
  ["several steps", defineSection({ ...options, steps: { first: functions, main: functions } })],
  ["cleanup", defineStep({ ...options, ...functions, cleanup: functions })],
])("a procedure rejects a custom step that has %s", ([reason, step]) => {
  const resolveArgs = () => createDefinition([step]).resolveArgs("procedures.p", buildConfig({}), { isSecret: false });
  expect(resolveArgs).toThrow(`procedures.p.steps.0.dns: dns has ${reason}`);
});

test("a procedure's config is secret if a custom step has a secret key", () => {
  const { containsSecret } = createDefinition([defineStep({ ...options, ...functions, secretKeys: ["token"] })]);
  expect([{}, { token: "abc" }].map((config) => containsSecret(buildConfig(config)))).toEqual([false, true]);
});

test("a custom step in a procedure has the timeout of its config or of its schema", () => {
  const { task } = toTaskDefinition(defineStep({ ...options, ...functions }));
  const timeouts = [{}, { timeout: "1h" }].map((config) => task.resolve(config, { entry: "a" }).timeout);
  expect(timeouts).toEqual(["5m", "1h"]);
});
