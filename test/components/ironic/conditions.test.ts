import { expect, test } from "vitest";
import { IRONIC } from "../../../components/ironic/api.ts";
import {
  getIronicReadyCondition,
  planReadyWait,
  selectMirrorCondition,
} from "../../../components/ironic/conditions.ts";
import { READY } from "../../support/ironic-plans.ts";
import { BASE_TIME, buildObject, LATER_TIME } from "../../support/objects.ts";

const buildCondition = (type, status, severity, lastTransitionTime = BASE_TIME) => ({
  type,
  status,
  severity,
  lastTransitionTime,
});
const RANKED = [
  buildCondition("a", "False", "Error"),
  buildCondition("b", "False", "Warning"),
  buildCondition("c", "False", "Info"),
  buildCondition("d", "Unknown"),
  buildCondition("e", "True"),
  buildCondition("f", "False"),
];

test.for(RANKED.map(({ type }, index) => [type, RANKED.slice(index)]))(
  "%s outranks those after it, in any order",
  ([type, conditions]) => {
    expect([conditions, conditions.toReversed()].map((conditions) => selectMirrorCondition(conditions).type)).toEqual([
      type,
      type,
    ]);
  },
);

test.for([
  ["Ready", [buildCondition("Ready", "True"), ...RANKED]],
  ["latest", [buildCondition("latest", "False", "Info", LATER_TIME), buildCondition("b", "False", "Info")]],
  ["last", [buildCondition("a", "False", "Info"), buildCondition("last", "False", "Info")]],
])("the %s condition wins", ([type, conditions]) => expect(selectMirrorCondition(conditions).type).toBe(type));

const PASSWORD = {
  ...buildCondition("InputReady", "False", "Warning"),
  reason: "Error",
  message: "password does not meet the requirements",
};
test.for([
  [READY, undefined],
  [undefined, "Requested: the operator has not set a status"],
  [{ ...READY, observedGeneration: 1 }, "Requested: the controller has not observed the latest generation"],
  [{ observedGeneration: 2, conditions: [buildCondition("DBReady", "True")] }, "Requested: in progress"],
  [
    { observedGeneration: 2, conditions: [buildCondition("Ready", "False"), buildCondition("DBReady", "True")] },
    "Ready is False",
  ],
  [
    { observedGeneration: 2, conditions: [buildCondition("Ready", "Unknown"), PASSWORD] },
    "InputReady is False: Error: password does not meet",
  ],
  [
    { observedGeneration: 2, conditions: [buildCondition("DBSyncReady", "False", "Error")] },
    "DBSyncReady is False",
    true,
  ],
])("plans the wait for Ironic (%#)", ([status, state, failsEarly]) => {
  const ironic = buildObject(IRONIC, "os/ironic", { metadata: { generation: 2 }, status });
  const waits = planReadyWait(ironic, getIronicReadyCondition(ironic)).map((wait) => [
    wait.state,
    wait.timeout && true,
  ]);
  expect(waits).toEqual(state ? [[expect.stringContaining(state), failsEarly]] : []);
});
