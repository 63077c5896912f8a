import { expect, test } from "vitest";
import { checkRetryLimit } from "../../../components/managed-clusters/retries.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";

test("stops retrying a write that keeps being reverted, or that is denied at every version", () => {
  const buildAction = (resourceVersion) => ({
    verb: "patch",
    object: "a",
    change: { ref: {}, body: { metadata: { resourceVersion } } },
  });
  const checkAfter = (count, error) => {
    const attempts = Array.from({ length: count }, (_, index) => ({ action: buildAction(index), error }));
    return checkRetryLimit(buildAction(count), new Map([["a", attempts]]));
  };
  const [denial, conflict] = [400, 409].map((status) => new ApiError("patch a", status, "no"));
  expect([checkAfter(2), checkAfter(2, denial), checkAfter(100, conflict)]).toEqual([undefined, undefined, undefined]);
  expect(checkAfter(10)).toMatchObject({ code: "fleet/write-reverted", object: "a" });
  expect(checkAfter(8, denial)).toBe(denial.diagnostics[0]);
});
