import { expect, test } from "vitest";
import { createFailureSummary } from "../../reconciler/format.ts";
import { mergePlans } from "../../reconciler/plan.ts";

const hold = { verb: "hold", object: "StatefulSet shop/db", reason: "" };
const patch = { verb: "patch", object: "ConfigMap shop/settings", reason: "" };
const plan = mergePlans({ actions: [hold, patch], overrides: [{ ...hold }] });

test.for([
  ["an override once", [], ["Not done: hold StatefulSet shop/db", "patch ConfigMap shop/settings"]],
  [
    "an applied action only as done",
    [hold],
    ["Done: hold StatefulSet shop/db", "Not done: patch ConfigMap shop/settings"],
  ],
  [
    "a reverted action as done and as not done",
    [{ ...patch }, hold],
    ["Done: hold StatefulSet shop/db", "patch ConfigMap shop/settings", "Not done: patch ConfigMap shop/settings"],
  ],
])("a failure summary lists %s", ([, applied, expectedLines]) => {
  const [, ...lines] = createFailureSummary("step", plan, applied).message.split("\n");
  expect(lines.map((line) => line.trim())).toEqual(expectedLines);
});
