import { describe, expect, test } from "vitest";
import { getSyncError } from "../../../integrations/argocd/application.ts";
import { planSyncs } from "../../../integrations/argocd/syncs.ts";
import { buildTree } from "../../../integrations/argocd/tree.ts";
import { buildDeletionWait } from "../../../integrations/argocd/waits.ts";
import { APPLICATION, CONFIG_MAP, JOB, NAMESPACE } from "../../../kubernetes/kinds.ts";
import { AttemptLog } from "../../../reconciler/attempts.ts";
import { listChanges } from "../../../reconciler/plan.ts";
import {
  BASE_TIME,
  buildFakeApplication,
  buildObject,
  buildOperationState,
  buildResourceStatus,
  EMPTY_HISTORY,
  LATER_TIME,
} from "../../support/objects.ts";
import { describePlan } from "../../support/plans.ts";

const OPTIONS = { degradedTimeoutMs: 1000, pruning: "root", now: Date.parse(LATER_TIME) };
const HISTORY = { ...EMPTY_HISTORY, startedAt: Date.parse(BASE_TIME) };
const OPERATION = { sync: {} };
const changedResources = [buildResourceStatus(CONFIG_MAP, "a/b", { status: "OutOfSync" })];
const buildPrunableResource = (kind, path) =>
  buildResourceStatus(kind, path, { status: "OutOfSync", requiresPruning: true });
const failedResources = [buildResourceStatus(CONFIG_MAP, "a/b", { status: "SyncFailed", message: "no" })];

function planChildren(children, repairs = []) {
  const resources = children.map(({ metadata }, syncWave) =>
    buildResourceStatus(APPLICATION, `edge/${metadata.name}`, { syncWave }),
  );
  return planSyncs(OPTIONS, buildTree(buildFakeApplication("root", { resources }), children), repairs, HISTORY);
}

test.for([
  ["Synced and Healthy", {}, "done"],
  ["Healthy from before the upgrade", { reconciledAt: "2027-01-01T11:59:59Z" }, "refresh"],
  ["Healthy for another spec", { compared: "v1" }, "wait"],
  [
    "Healthy from before its last sync",
    { reconciledAt: BASE_TIME, operationState: buildOperationState("Succeeded", [], { finishedAt: LATER_TIME }) },
    "wait",
  ],
  [
    "Healthy from before a sync that ended half a minute ago",
    {
      reconciledAt: BASE_TIME,
      operationState: buildOperationState("Succeeded", [], { finishedAt: "2027-01-01T12:00:01Z" }),
    },
    "refresh",
  ],
  ["Healthy with a refresh pending", { metadata: { annotations: { "argocd.argoproj.io/refresh": "hard" } } }, "wait"],
  [
    "Healthy with a failed hook",
    {
      operationState: buildOperationState("Failed", [
        buildResourceStatus(JOB, "a/hook", { hookType: "PostSync", hookPhase: "Failed" }),
      ]),
    },
    "sync",
  ],
  ["Progressing", { health: "Progressing" }, "wait"],
  ["Degraded", { health: "Degraded" }, "wait with timeout"],
  [
    "not comparable",
    { sync: "Unknown", conditions: [{ type: "ComparisonError", message: "no repo" }] },
    "wait with timeout",
  ],
  ["OutOfSync", { sync: "OutOfSync", resources: changedResources }, "sync"],
  [
    "OutOfSync just after a sync",
    {
      sync: "OutOfSync",
      resources: changedResources,
      operationState: buildOperationState("Succeeded", [], { finishedAt: LATER_TIME }),
    },
    "wait",
  ],
  [
    "syncing",
    {
      sync: "OutOfSync",
      operation: OPERATION,
      operationState: buildOperationState("Running", [], { finishedAt: undefined }),
    },
    "wait",
  ],
  ["starting a sync, without an operationState", { sync: "OutOfSync", operation: OPERATION }, "wait"],
  [
    "in retry backoff",
    { sync: "OutOfSync", operation: OPERATION, operationState: buildOperationState("Running", failedResources) },
    "stop",
  ],
  [
    "in retry backoff, while Git is unreachable",
    { sync: "Unknown", operation: OPERATION, operationState: buildOperationState("Running", failedResources) },
    "wait with timeout",
  ],
  [
    "syncing an older release",
    {
      sync: "OutOfSync",
      operation: OPERATION,
      operationState: buildOperationState("Running", [], {
        finishedAt: undefined,
        syncResult: { source: { targetRevision: "v1" }, revision: "a1" },
      }),
    },
    "stop",
  ],
  [
    "running a hook of an older release",
    {
      sync: "OutOfSync",
      operation: OPERATION,
      operationState: buildOperationState("Running", [], {
        finishedAt: undefined,
        syncResult: {
          revision: "a1",
          resources: [buildResourceStatus(JOB, "a/hook", { hookType: "PreSync", hookPhase: "Running" })],
        },
      }),
    },
    "wait",
  ],
  [
    "OutOfSync after the last retry failed",
    { sync: "OutOfSync", operationState: buildOperationState("Failed", failedResources) },
    "sync",
  ],
  [
    "OutOfSync only for a resource that its policy does not prune",
    { sync: "OutOfSync", resources: [buildPrunableResource(CONFIG_MAP, "a/b")] },
    "argocd/pruning-disabled",
  ],
])("a child that is %s", ([, state, expected]) => {
  expect(describePlan(planChildren([buildFakeApplication("child", state)]))).toBe(expected);
});

test("an error that is based on a stale status requests a refresh", () => {
  const child = buildFakeApplication("child", {
    sync: "OutOfSync",
    resources: [buildPrunableResource(CONFIG_MAP, "a/b")],
    reconciledAt: "2027-01-01T11:59:59Z",
  });
  expect(planChildren([child])).toMatchObject({
    diagnostics: [{ code: "argocd/pruning-disabled", object: "Application edge/child", mayBeStale: true }],
    statusRefresh: { actions: [{ verb: "refresh" }] },
  });
});

test("no pruning is listed while the comparison fails", () => {
  const state = {
    syncPolicy: { automated: { prune: true, allowEmpty: true } },
    resources: [buildPrunableResource(NAMESPACE, "shop")],
  };
  const blockingRepairs = [{ getSyncBlocker: () => "a port", getRepairState: () => "" }];
  const listVerbs = (sync) =>
    listChanges(planChildren([buildFakeApplication("child", { ...state, sync })], blockingRepairs)).map(
      ({ verb }) => verb,
    );
  expect([listVerbs("OutOfSync"), listVerbs("Unknown")]).toEqual([["sync", "prune"], []]);
});

test("a child is not synced until its parent has updated its spec", () => {
  const root = buildFakeApplication("root", {
    resources: [buildResourceStatus(APPLICATION, "edge/child", { status: "OutOfSync" })],
  });
  const tree = buildTree(root, [buildFakeApplication("child", { sync: "OutOfSync", resources: changedResources })]);
  expect(describePlan(planSyncs(OPTIONS, tree, [], HISTORY))).toBe("wait");
});

test("children are synced in the order of their waves", () => {
  const plan = planChildren(
    ["first", "second"].map((name) => buildFakeApplication(name, { sync: "OutOfSync", resources: changedResources })),
  );
  expect(plan.actions.map(({ object, isDue }) => [object, isDue])).toEqual([
    ["Application edge/first", true],
    ["Application edge/second", false],
  ]);
});

test("a sync has the policy's options and retries, is pinned, and clears the old state", () => {
  const syncPolicy = { syncOptions: ["Replace=true"], retry: { limit: 3 } };
  const [{ change }] = planChildren([
    buildFakeApplication("child", { sync: "OutOfSync", resources: changedResources, syncPolicy }),
  ]).actions;
  expect(change.body).toMatchObject({
    metadata: { resourceVersion: "1" },
    operation: { retry: { limit: 3 }, sync: { revision: "b2", prune: false, syncOptions: ["Replace=true"] } },
    status: { operationState: null },
  });
});

test("a sync that this run started is retried only after the repair state changes", () => {
  const buildFailedChildren = (operation) => [
    buildFakeApplication("child", {
      sync: "OutOfSync",
      operationState: buildOperationState("Failed", failedResources, { operation }),
    }),
  ];
  const buildRepairs = (repairState) => [{ getRepairState: () => repairState }];
  const { operation } = planChildren(buildFailedChildren(), buildRepairs("first")).actions[0].change.body;
  expect(describePlan(planChildren(buildFailedChildren(operation), buildRepairs("first")))).toBe("argocd/sync-failed");
  expect(describePlan(planChildren(buildFailedChildren(operation), buildRepairs("second")))).toBe("sync");
});

describe("pruning at the root", () => {
  const planPruning = (resource, allowDataLoss) => {
    const tree = buildTree(buildFakeApplication("root", { sync: "OutOfSync", resources: [resource] }), []);
    return planSyncs({ ...OPTIONS, allowDataLoss }, tree, [], HISTORY);
  };
  const checkAgainstInitialPlan = (plan, keys) => () =>
    new AttemptLog("run", 0, [{ keys, scopes: ["prune", "sync"] }]).assertAllowed(plan.actions);

  test("is covered by the prune allowance", () => {
    const plan = planPruning(buildPrunableResource(CONFIG_MAP, "a/b"));
    expect(listChanges(plan).map(({ verb }) => verb)).toEqual(["sync", "prune"]);
    expect(checkAgainstInitialPlan(plan, [])).not.toThrow();
  });

  test.for([
    [NAMESPACE, "data"],
    [{ apiVersion: "v1", kind: "PersistentVolumeClaim" }, "a/data"],
    [{ apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" }, "things.example.test"],
  ])("of %o needs allowDataLoss, and the initial plan to list it", ([kind, path]) => {
    expect(describePlan(planPruning(buildPrunableResource(kind, path)))).toBe("argocd/data-loss");
    const plan = planPruning(buildPrunableResource(kind, path), true);
    expect(describePlan(plan)).toBe("sync");
    expect(checkAgainstInitialPlan(plan, [])).toThrow(new RegExp(`plan/unplanned-change.*prune ${kind.kind} ${path}`));
    expect(checkAgainstInitialPlan(plan, [`prune ${kind.kind} ${path}`])).not.toThrow();
  });
});

test.for([
  'Job.batch "b" is invalid: spec.template: Invalid value: {"env":[{"value":"hunter2"}]}: field is immutable',
  'Job.batch "b" is invalid: spec.template: Invalid value: core.PodTemplateSpec{Value:"hunter2"}: field is immutable',
  'error when applying patch:\n{"stringData":{"password":"hunter2"}}\nto: Resource "secrets"',
])("getSyncError redacts the object dump in %s", (message) => {
  const error = getSyncError(
    buildFakeApplication("child", {
      operationState: buildOperationState("Failed", [
        buildResourceStatus(JOB, "a/b", { status: "SyncFailed", message }),
      ]),
    }),
  );
  expect(error).toContain("…");
  expect(error).not.toContain("hunter2");
});

test("an Application that is OutOfSync after every sync is synced only twice, even without the operation id", () => {
  const tree = buildTree(buildFakeApplication("root", { sync: "OutOfSync", resources: changedResources }), []);
  const attempts = [];
  const results = Array.from({ length: 3 }, () => {
    const plan = planSyncs(OPTIONS, tree, [], { ...HISTORY, attempts });
    attempts.push(...plan.actions.map((action) => ({ action })));
    return describePlan(plan);
  });
  expect(results).toEqual(["sync", "sync", "wait with timeout"]);
});

const buildRefreshFields = (type) => ({ metadata: { annotations: { "argocd.argoproj.io/refresh": type } } });

test.for([
  ["a spec that is not compared", { compared: "v1" }, "normal"],
  ["a sync that has not started", { sync: "OutOfSync", operation: OPERATION }, "normal"],
  ["a refresh", buildRefreshFields("normal"), "again"],
  ["a repeated refresh", buildRefreshFields("again"), "normal"],
  ["another client's hard refresh", buildRefreshFields("hard"), undefined],
  ["a rollout", { health: "Progressing" }, undefined],
])("the refresh request while waiting for %s", ([, fields, request]) => {
  const [{ refreshRequest }] = planChildren([buildFakeApplication("child", fields)]).waits;
  expect(refreshRequest?.change.body.metadata.annotations["argocd.argoproj.io/refresh"]).toBe(request);
});

test.for([
  ["an Application that Argo CD must finalize", APPLICATION, "resources-finalizer.argocd.argoproj.io", true],
  ["an Application with another finalizer", APPLICATION, "example.com/pin", false],
  ["another kind", CONFIG_MAP, "resources-finalizer.argocd.argoproj.io", false],
])("the refresh request while waiting for the deletion of %s", ([, kind, finalizer, hasRefreshRequest]) => {
  const terminating = buildObject(kind, "a/b", { metadata: { deletionTimestamp: BASE_TIME, finalizers: [finalizer] } });
  expect(buildDeletionWait(terminating).refreshRequest !== undefined).toBe(hasRefreshRequest);
});
