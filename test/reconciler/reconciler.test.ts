import { expect, onTestFinished, test, vi } from "vitest";
import { createError } from "../../lib/diagnostics.ts";
import { formatProgressEvent } from "../../reconciler/format.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import { reconcile } from "../../reconciler/reconciler.ts";

const buildAction = (verb, object) => ({ verb, object, reason: "test", isDue: true, change: {} });
const TEST_ERROR = createError("test/failed", "The status is bad.", "Repair the object.");

async function runStep(step, timeout = "1m", otherOptions = {}) {
  const events = [];
  const options = { name: "test", allowedChanges: [], onProgress: (event) => events.push(event), ...otherOptions };
  const result = await reconcile(
    { observe: async () => {}, apply: async () => {}, ...step },
    { timeout },
    options,
  ).then(
    (outputs) => ({ outputs }),
    ({ diagnostics }) => ({ codes: diagnostics.map(({ code }) => code) }),
  );
  return { ...result, events };
}

test.for([
  ["good", { outputs: { status: "good" } }],
  ["bad", { codes: ["test/failed", "note/stopped"] }],
])("an error that may be stale depends on the refreshed status %s", async ([refreshedStatus, expected]) => {
  let liveStatus = "stale";
  const result = await runStep({
    observe: async () => liveStatus,
    plan: (_, status, { attempts }) =>
      mergePlans({
        diagnostics: status === "good" ? [] : [{ ...TEST_ERROR, mayBeStale: true }],
        statusRefresh: attempts.length === 0 ? mergePlans({ actions: [buildAction("refresh", "App a")] }) : undefined,
        outputs: { status },
      }),
    apply: async () => void (liveStatus = refreshedStatus),
  });
  expect(result).toEqual({
    ...expected,
    events: [{ type: "applied", verb: "refresh", object: "App a", reason: "test" }],
  });
});

test.for([
  [false, []],
  [true, ["Domain a"]],
])("an error with isNonBlocking %s lets the step apply %j", async ([isNonBlocking, expectedObjects]) => {
  const { codes, events } = await runStep({
    plan: (_, __, { attempts }) =>
      mergePlans({
        diagnostics: [{ ...TEST_ERROR, isNonBlocking }],
        actions: attempts.length === 0 ? [buildAction("start", "Domain a")] : [],
      }),
  });
  expect(codes).toEqual(["test/failed", "note/stopped"]);
  expect(events.map(({ object }) => object)).toEqual(expectedObjects);
});

test("a wait with requeueAfterMs is planned again without a change, and a wait without it times out", async () => {
  const runWaitingStep = (requeueAfterMs, timeout) => {
    let planCount = 0;
    const waits = [{ object: "Domain a", state: "booting", requeueAfterMs }];
    return runStep({ plan: () => mergePlans(++planCount < 4 ? { waits } : { outputs: {} }) }, timeout);
  };
  expect(await runWaitingStep(1)).toMatchObject({ outputs: {} });
  expect(await runWaitingStep(undefined, "20ms")).toMatchObject({ codes: ["run/timeout", "note/stopped"] });
});

test("a waiting event is sent again only if its text changes", async () => {
  // The text lists the first two waits, and counts the third.
  const statesByPlan = ["a a a", "a a b", "b a b"];
  // This is longer than the delay of a waiting event.
  const requeueAfterMs = 750;
  const plan = () => {
    const states = statesByPlan.shift()?.split(" ") ?? [];
    return mergePlans({ waits: states.map((state, index) => ({ object: `Pod ${index}`, state, requeueAfterMs })) });
  };
  const { events } = await runStep({ plan });
  expect(events.map(formatProgressEvent)).toEqual([
    "waiting for Pod 0: a; Pod 1: a; and 1 more",
    "waiting for Pod 0: b; Pod 1: a; and 1 more",
  ]);
});

test.for([
  [10_000, 3, ["test/failed", "note/stopped"]],
  [20_000, 1, ["test/failed", "override/not-restored", "note/stopped"]],
])("if each restore takes %i ms, the cleanup applies %i of 3", async ([durationMs, expectedCount, expectedCodes]) => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => vi.useRealTimers());
  const lease = { lostSignal: new AbortController().signal, acquire() {}, assertValid() {}, release() {} };
  const cleanup = {
    isReadOnly: true,
    observe: async () => {},
    plan: (_, __, { attempts: { length } }) =>
      mergePlans({ actions: length < 3 ? [buildAction("restore", `Node ${length}`)] : [] }),
    apply: async () => void vi.advanceTimersByTime(durationMs),
  };
  const step = { isReadOnly: true, plan: () => mergePlans({ diagnostics: [TEST_ERROR] }), cleanup };
  const session = { lease, client: { now: Date.now } };
  const { codes, events } = await runStep(step, "1m", { session, expectsWrites: true });
  expect([events.length, codes]).toEqual([expectedCount, expectedCodes]);
});

test("mergePlans keeps every field of every part", () => {
  const buildPartialPlan = (name) => ({
    ...Object.fromEntries(
      ["actions", "overrides", "waits", "diagnostics", "allowances", "claims"].map((field) => [field, [name]]),
    ),
    outputs: { [name]: true },
    statusRefresh: mergePlans({ actions: [name] }),
  });
  const { outputs, statusRefresh, ...lists } = mergePlans(buildPartialPlan("first"), {}, buildPartialPlan("second"));
  expect(outputs).toEqual({ first: true, second: true });
  for (const list of [statusRefresh.actions, ...Object.values(lists)]) expect(list).toEqual(["first", "second"]);
});
