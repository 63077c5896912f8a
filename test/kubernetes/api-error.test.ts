import { expect, test } from "vitest";
import { ApiError } from "../../kubernetes/api-error.ts";

test.for([
  [`secrets "s" is forbidden: ValidatingAdmissionPolicy 'a' with binding 'b' denied request: x`, "AdmissionPolicy 'a'"],
  ["policy 'a' with binding 'b' denied request: x", "policy 'a'"],
  ['policy "a" denied request: x', 'policy "a"'],
  ['secrets "s" is forbidden: exceeded quota: a', undefined],
])("the denying policy in %j is %s", ([message, expected]) =>
  expect(new ApiError("create Secret s", 403, message).denyingPolicy).toBe(expected),
);
