import { expect, test } from "vitest";
import { describeRules, matchesRequest } from "../../../integrations/admission-webhooks/rules.ts";

const buildRules = (pattern) => [{ operations: ["*"], apiGroups: ["*"], resources: [pattern] }];

test.for([
  ["deployments", "apps/v1", "deployments", true],
  ["deployments/*", "apps/v1", "deployments", true],
  ["*/*", "apps/v1", "deployments", true],
  ["deployments/scale", "apps/v1", "deployments", false],
  ["*/status", "apps/v1", "deployments", false],
  ["pods/*", "apps/v1", "deployments", false],
  ["*", "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", false],
  ["*", "admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings", false],
])("the pattern %s matches %s %s: %s", ([pattern, apiVersion, resource, expected]) =>
  expect(matchesRequest({ rules: buildRules(pattern) }, { apiVersion, resource }, "UPDATE")).toBe(expected),
);

test.for([
  [{ objectSelector: {} }, ""],
  [{ objectSelector: { matchLabels: { a: "b" } } }, ", where its selectors match"],
  [{ matchConditions: [{ name: "a", expression: "false" }] }, ", where its matchConditions match"],
])("the description of a webhook with %j ends with '%s'", ([filters, suffix]) =>
  expect(describeRules({ rules: buildRules("pods"), ...filters })).toBe(`every write of pods.*${suffix}`),
);
