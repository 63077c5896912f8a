import { expect, test } from "vitest";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { planProbe } from "../../../operations/wait/webhook-probe.ts";

const expectError = (code, warningIf) => ({ diagnostics: [expect.objectContaining({ code, warningIf })] });
const expectWait = (state) => ({ waits: [{ object: "webhook c", state: expect.stringMatching(state) }] });

test.for([
  ["an existing object", {}, 409, "already exists", {}],
  ["an RBAC denial", {}, 403, "cannot create resource", expectError("rbac/forbidden", "readOnly")],
  ["an exhausted quota", {}, 403, "exceeded quota", expectError("gate/probe-rejected", "deferred")],
  ["an invalid object of a built-in kind", {}, 422, "is invalid", expectError("gate/probe-rejected", undefined)],
  [
    "an invalid custom resource",
    { ref: { apiVersion: "a.test/v1" } },
    422,
    "is invalid",
    expectError("gate/probe-rejected", "deferred"),
  ],
  [
    "a webhook with side effects",
    {},
    400,
    'admission webhook "probed" does not support dry run',
    {
      diagnostics: [
        expect.objectContaining({
          code: "gate/probe-rejected",
          message: expect.stringContaining("does not support dry run"),
        }),
      ],
    },
  ],
  [
    "another webhook's denial",
    { acceptDenial: true },
    400,
    'admission webhook "other" denied the request',
    expectWait(/denied/),
  ],
  [
    "a denial that quotes a secret",
    { redactsValues: true },
    400,
    'admission webhook "probed" denied the request: hunter2',
    expectWait(/status 400 from probed$/),
  ],
])("planProbe handles %s", ([, probe, status, reason, expected]) => {
  const result = { webhooks: [{ name: "probed" }], error: new ApiError("create", status, reason) };
  expect(planProbe({ configuration: "c", ref: { apiVersion: "v1" }, ...probe }, result)).toEqual(expected);
});
