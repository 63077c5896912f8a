import * as fc from "fast-check";
import { expect, test } from "vitest";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { describePermanentBlock, findBudgets, selectCandidateBudgets } from "../../../operations/drain/budgets.ts";
import { planDrain } from "../../../operations/drain/plan.ts";
import { bypassesCordon, isEvictable, listLosses } from "../../../operations/drain/pods.ts";
import { drainSchema } from "../../../operations/drain/schema.ts";
import { buildAvailabilityWait, getDesiredCount } from "../../../operations/drain/workloads.ts";

const NOW = Date.parse("2030-01-01T12:00:00Z");
const CORDONED_NODE = { kind: "Node", metadata: { name: "a" }, spec: { unschedulable: true } };

const buildPod = (name, { app = "web", isReady = true, phase = "Running", owner = "ReplicaSet" } = {}) => ({
  kind: "Pod",
  metadata: {
    name,
    uid: name,
    labels: { app },
    ownerReferences: [{ apiVersion: "apps/v1", kind: owner, controller: true }],
  },
  spec: { nodeName: "a" },
  status: {
    phase,
    conditions: [{ type: "Ready", status: isReady ? "True" : "False", lastTransitionTime: "2030-01-01T11:59:57Z" }],
  },
});
const buildBudget = (spec, status = {}, app = "web") => ({
  kind: "PodDisruptionBudget",
  metadata: { name: app, generation: 1 },
  spec: { selector: { matchLabels: { app } }, ...spec },
  status: { observedGeneration: 1, ...status },
});

function planPods(pods, budgets, { config, isPreview = false, attempts = [], node = CORDONED_NODE } = {}) {
  const observation = {
    node,
    pods,
    budgets,
    now: NOW,
    workloads: new Map(),
    newRecords: [],
    surges: [],
    dryRunErrors: [],
  };
  const context = { entry: "drain", isPreview, history: { runId: "run", attempts } };
  return planDrain(drainSchema.parse({ node: "a", ...config }), observation, context);
}

const listProblems = ({ diagnostics }) =>
  diagnostics.filter(({ severity }) => severity !== "info").map(({ severity, code }) => `${severity} ${code}`);

test.for([
  ["a ready pod under an exhausted budget", {}, {}, { disruptionsAllowed: 0 }, false],
  ["a ready pod under a budget with a stale status", {}, {}, { disruptionsAllowed: 1, observedGeneration: 0 }, false],
  ["a ready pod under a budget that allows a disruption", {}, {}, { disruptionsAllowed: 1 }, true],
  ["a pending pod", { phase: "Pending", isReady: false }, {}, {}, true],
  ["an unready pod of a healthy workload", { isReady: false }, {}, { currentHealthy: 2, desiredHealthy: 2 }, true],
  ["an unready pod of a disrupted workload", { isReady: false }, {}, { currentHealthy: 1, desiredHealthy: 2 }, false],
  ["an unready pod under AlwaysAllow", { isReady: false }, { unhealthyPodEvictionPolicy: "AlwaysAllow" }, {}, true],
  ["a pod under an empty selector", {}, { selector: {} }, {}, false],
  ["a pod under a budget without a selector", {}, { selector: undefined }, {}, true],
])("the eviction of %s", ([, pod, spec, status, isDue]) => {
  const { actions, waits } = planPods([buildPod("one", pod)], [buildBudget(spec, status)]);
  expect([actions[0].isDue, waits.length]).toEqual([isDue, isDue ? 0 : 1]);
});

test("each budget that allows a disruption has exactly one due eviction, and none precedes the cordon", async () => {
  const appsArbitrary = fc.array(fc.tuple(fc.integer({ min: 1, max: 4 }), fc.nat(3)), { maxLength: 5 });
  const property = fc.property(appsArbitrary, fc.boolean(), (apps, unschedulable) => {
    const pods = apps.flatMap(([podCount], app) =>
      Array.from({ length: podCount }, (_, index) => buildPod(`${app}-${index}`, { app: `${app}` })),
    );
    const budgets = apps.map(([, disruptionsAllowed], app) => buildBudget({}, { disruptionsAllowed }, `${app}`));
    const { actions } = planPods(pods, budgets, { node: { ...CORDONED_NODE, spec: { unschedulable } } });
    const expected = apps.flatMap(([, allowedCount], app) => (unschedulable && allowedCount ? `${app}-0` : []));
    expect([actions.length, actions.filter(({ isDue }) => isDue).map(({ uid }) => uid)]).toEqual([
      pods.length,
      expected,
    ]);
  });
  await fc.assert(property, { seed: 22, numRuns: 50 });
});

const SYNC_FAILED = [{ type: "DisruptionAllowed", reason: "SyncFailed" }];

test.for([
  [{ maxUnavailable: "0%" }, { expectedPods: 5 }, 5, true],
  [{ maxUnavailable: "1%" }, { expectedPods: 5 }, 5, false],
  [{ minAvailable: "100%" }, { expectedPods: 5 }, 5, true],
  [{ minAvailable: "81%" }, { expectedPods: 5 }, 5, true],
  [{ minAvailable: "80%" }, { expectedPods: 5 }, 5, false],
  // One of three replicas is missing at the moment.
  [{ minAvailable: 2 }, { expectedPods: 2 }, 3, false],
  [{}, { expectedPods: 2 }, 2, true],
  [{ maxUnavailable: 1 }, { conditions: SYNC_FAILED }, 2, true],
  [{ maxUnavailable: 1 }, { conditions: [{ type: "DisruptionAllowed" }] }, undefined, true],
  [{ maxUnavailable: 1 }, { observedGeneration: 0 }, undefined, false],
])("a budget %j with the status %j and %s replicas blocks permanently: %s", ([spec, status, replicas, expected]) => {
  expect(describePermanentBlock(buildBudget(spec, status), replicas) !== undefined).toBe(expected);
});

test("a blocking budget is a warning if it is accepted, or if an operator controls it", () => {
  const [pods, budget] = [[buildPod("one"), buildPod("two")], buildBudget({ maxUnavailable: 0 })];
  const controlled = { ...budget, metadata: { ...budget.metadata, ownerReferences: [{ controller: true }] } };
  const plans = [
    planPods(pods, [budget], { isPreview: true }),
    planPods(pods, [budget], { isPreview: true, config: { acceptBlockingBudgets: true } }),
    planPods(pods, [controlled], { isPreview: true }),
  ];
  expect(plans.flatMap(listProblems)).toEqual(
    ["error", "warning", "warning"].map((severity) => `${severity} drain/blocking-budget`),
  );
});

test.for([
  [429, "too many requests", []],
  [403, "unable to create new content in namespace shop because it is being terminated", []],
  [403, "denied", ["error rbac/forbidden"]],
])("an eviction that failed with %i %s", ([status, message, expected]) => {
  const attempts = [{ action: { verb: "drain" }, error: new ApiError("evict", status, message) }];
  expect(listProblems(planPods([buildPod("one")], [], { attempts }))).toEqual(expected);
});

test("the pod of a deleted DaemonSet is unmanaged, and a finished one is evicted", () => {
  const [running, failed] = ["Running", "Failed"].map((phase) => buildPod("agent", { owner: "DaemonSet", phase }));
  expect([isEvictable(running), isEvictable(running, false), isEvictable(failed)]).toEqual([false, true, true]);
  expect([listLosses(running), listLosses(failed)]).toEqual([["deleteUnmanagedPods"], []]);
});

test("a pod is available after minReadySeconds, and a deleted Deployment needs no pod", () => {
  const ref = { apiVersion: "apps/v1", kind: "Deployment", name: "web" };
  const workload = { ref, controller: { metadata: {}, spec: { replicas: 3, minReadySeconds: 5 } } };
  expect(buildAvailabilityWait(workload, [buildPod("one")], 1, NOW)).toMatchObject({ requeueAfterMs: 2000 });
  expect(buildAvailabilityWait(workload, [buildPod("one")], 1, NOW + 2000)).toBeUndefined();
  const custom = { ref: { apiVersion: "example.test/v1", kind: "Database" } };
  expect([workload, { ref }, custom].map(getDesiredCount)).toEqual([3, 0, Infinity]);
});

test.for([
  [{ key: "node.kubernetes.io/not-ready", operator: "Exists" }, {}, false],
  [{ operator: "Exists", effect: "NoExecute" }, {}, false],
  [{ operator: "Exists" }, {}, true],
  [{ key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" }, {}, true],
  [{ key: "other" }, { "f:nodeName": {} }, true],
])("a pod with the toleration %j and the managed fields %j bypasses a cordon: %s", ([toleration, fields, expected]) => {
  const pod = {
    metadata: { managedFields: [{ fieldsV1: { "f:spec": fields } }] },
    spec: { tolerations: [toleration] },
  };
  expect(bypassesCordon(pod)).toBe(expected);
});

test("the candidate budgets include each budget of a pod, and no budget of another workload", () => {
  const pods = [buildPod("a"), buildPod("b", { app: "db" })];
  const buildExpressionBudget = (operator, values) =>
    buildBudget({ selector: { matchExpressions: [{ key: "app", operator, values }] } });
  const relevant = [
    buildBudget(),
    buildBudget({ selector: {} }),
    buildExpressionBudget("In", ["other", "db"]),
    buildExpressionBudget("NotIn", ["other"]),
    buildExpressionBudget("Exists"),
  ];
  const others = Array.from({ length: 300 }, (_, index) => buildBudget({}, {}, `app-${index}`));
  const budgets = [...others, buildExpressionBudget("In", ["other"]), ...relevant];
  expect(new Set(pods.flatMap((pod) => findBudgets(pod, budgets)))).toEqual(new Set(relevant));
  expect(selectCandidateBudgets(pods, budgets)).toEqual(relevant);
});
