import { expect, test } from "vitest";
import { isDeferralUseful, MIN_ENTRY_COUNT, runWithDeferredCheckpoints } from "../../automation/engine/checkpoints.ts";
import { CLUSTER_TYPE, STEP_TYPE } from "../../pulumi/stored-properties.ts";
import { getWriteAheadStatus } from "../../pulumi/write-ahead.ts";

const UPSTREAM = { type: "command:local:Command", outputs: {} };
const patchStep = { undo: {}, isUndoSafeBeforeRun: true, getSubject: ({ subject }) => subject };
const buildPlan = (fields) => ({
  name: "patches.a",
  step: patchStep,
  args: { subject: "web" },
  config: "{}",
  clusterId: "c1",
  hasWork: true,
  ...fields,
});
const buildCluster = (fields) => ({ type: CLUSTER_TYPE, outputs: { clusterId: "c1", stackId: "s1", ...fields } });
const buildStep = (fields) => ({
  type: STEP_TYPE,
  outputs: {
    name: "patches.a",
    step: "patches.main",
    args: "{}",
    clusterId: "c1",
    stackId: "s1",
    subject: "web",
    ...fields,
  },
});

test.for([
  ["the step is stored", "stored", {}, [buildCluster(), buildStep()]],
  ["another step is dropped", "stored", {}, [buildCluster(), buildStep(), buildStep({ name: "patches.b" })]],
  ["a new step has no undo", "stored", { step: {} }, [buildCluster()]],
  ["the step is new", "recordOnly", {}, [buildCluster()]],
  ["the config has changed", "recordOnly", { config: '{"a":1}' }, [buildCluster(), buildStep()]],
  ["the step lacks the stack id", "recordOnly", {}, [buildCluster(), buildStep({ stackId: undefined })]],
  ["the stack has no id", "recordOnly", { step: {} }, [buildCluster({ stackId: undefined })]],
  ["the stack has moved", "recordOnly", { step: {}, clusterId: "c2" }, [buildCluster()]],
  ["the undo needs an earlier run", "checkpointsRequired", { step: { undo: {} } }, [buildCluster()]],
  ["the step is renamed", "checkpointsRequired", { name: "patches.b" }, [buildCluster(), buildStep()]],
  ["the subject has changed", "checkpointsRequired", { config: "{ }", args: { subject: "db" } }, [buildStep()]],
  ["an upstream resource is stored", "checkpointsRequired", {}, [buildCluster(), buildStep(), UPSTREAM]],
  ["an upstream resource is declared", "checkpointsRequired", { hasUpstreamResources: true }, [buildStep()]],
])("if %s, the status is %s", ([, expectedStatus, fields, resources]) =>
  expect(getWriteAheadStatus([buildPlan(fields)], { ...resources })).toBe(expectedStatus),
);

const entries = Array.from({ length: MIN_ENTRY_COUNT }, (_, index) => ({
  name: `patches.p${index}`,
  config: {},
  retain: false,
}));
const storedSteps = entries.map(({ name }) => buildStep({ name }));

test.for([
  ["up", "every entry is new", true, []],
  ["up", "no entry has changed", true, storedSteps],
  ["up", "an entry is dropped", true, [...storedSteps, buildStep()]],
  ["up", "one entry is new", false, storedSteps.slice(1)],
  ["up", "entries are new and dropped", false, [buildStep()]],
  ["up", "retain has changed", false, storedSteps.map((step) => ({ ...step, retainOnDelete: true }))],
  ["up", "a replacement is unfinished", false, [...storedSteps, { ...storedSteps[0], delete: true }]],
  ["destroy", "the state has only steps", true, storedSteps],
  ["destroy", "the state has an upstream resource", false, [...storedSteps, UPSTREAM]],
])("%s, if %s, defers checkpoints: %s", ([verb, , expected, resources]) =>
  expect(isDeferralUseful(verb, entries, resources)).toBe(expected),
);

test.for([
  [["stored succeeded"], [true]],
  [["recordOnly interrupted"], [true]],
  [
    ["recordOnly succeeded", "stored failed"],
    [true, true],
  ],
  [
    ["checkpointsRequired failed", "none succeeded"],
    [true, false],
  ],
  [
    ["recordOnly succeeded", "recordOnly succeeded", "none succeeded"],
    [true, true, false],
  ],
])("the runs %j defer their checkpoints as %j, and report one plan", async ([outcomes, expectedDeferrals]) => {
  const [deferrals, events] = [[], []];
  const runAttempt = async (defersCheckpoints, onEvent) => {
    const [writeAheadStatus, status] = outcomes[deferrals.push(defersCheckpoints) - 1].split(" ");
    onEvent({ type: "plan", text: "the plan", steps: [] });
    return { status, collector: { writeAheadStatus, result: { resources: [], changes: {} } } };
  };
  const { status } = await runWithDeferredCheckpoints(runAttempt, (event) => events.push(event));
  expect([deferrals, events.length, status]).toEqual([expectedDeferrals, 1, outcomes.at(-1).split(" ")[1]]);
});
