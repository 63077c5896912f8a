import { expect, test } from "vitest";
import { DEPLOYMENT, STATEFUL_SET } from "../../../kubernetes/kinds.ts";
import { planRestart, RESTART_ANNOTATION } from "../../../operations/restart/plan.ts";
import { mergePlans } from "../../../reconciler/plan.ts";
import { buildObject } from "../../support/objects.ts";
import { describePlan } from "../../support/plans.ts";

test.for([
  ["has been restarted", "new", 1, "done"],
  ["is still restarting", "new", 0, "restart/blocked"],
  ["has not been restarted", "old", 1, "restart/blocked"],
])("a paused Deployment that %s", ([, token, updatedReplicas, expected]) => {
  const spec = { paused: true, template: { metadata: { annotations: { [RESTART_ANNOTATION]: token } } } };
  const workload = buildObject(DEPLOYMENT, "shop/web", { spec, status: { updatedReplicas, availableReplicas: 1 } });
  expect(describePlan(mergePlans(planRestart(workload, "new", "")))).toBe(expected);
});

test.for([
  [0, "restart"],
  [2, "restart/blocked"],
])("a StatefulSet with the partition %d: %s", ([partition, expected]) => {
  const spec = { updateStrategy: { rollingUpdate: { partition } }, template: {} };
  expect(describePlan(mergePlans(planRestart(buildObject(STATEFUL_SET, "shop/db", { spec }), "new", "")))).toBe(
    expected,
  );
});
