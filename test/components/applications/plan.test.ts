import { expect, test } from "vitest";
import { definition } from "../../../components/applications/definition.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { APPLICATION, DEPLOYMENT, SERVICE, STATEFUL_SET } from "../../../kubernetes/kinds.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import { buildWebhook, buildWebhookConfiguration } from "../../../sandbox/webhooks.ts";
import { listUnapprovedChanges } from "../../support/approval.ts";
import {
  BASE_TIME,
  buildFakeApplication,
  buildObject,
  buildOperationState,
  buildResourceStatus,
  buildTrackingMetadata,
  createFakeCache,
  EMPTY_HISTORY,
} from "../../support/objects.ts";
import { describePlan } from "../../support/plans.ts";

async function planApplications(objects, config, cache = createFakeCache(objects)) {
  const settings = definition.resolveArgs("applications.test", { root: "edge/root", ...config });
  const { observe, plan } = definition.steps.main;
  return plan(settings, await observe(settings, cache), { ...EMPTY_HISTORY, startedAt: Date.parse(BASE_TIME) });
}

test.for([
  [[], []],
  [["team"], [{ code: "argocd/ignored-pruned", object: "Application edge/team" }]],
])("a sync that prunes a child, with ignore: %j", async ([ignore, expectedErrors]) => {
  const prunable = buildResourceStatus(APPLICATION, "edge/team", { status: "OutOfSync", requiresPruning: true });
  const apps = [
    buildFakeApplication("root", { sync: "OutOfSync", resources: [prunable] }),
    buildFakeApplication("team"),
  ];
  const plan = await planApplications(apps, { prune: true, ignore });
  expect(plan.actions).toMatchObject([{ verb: "sync", implies: [{ verb: "prune" }] }]);
  expect(getErrors(plan)).toMatchObject(expectedErrors);
});

test.for([
  ["no Application declares", [], ["disable"]],
  ["an ignored Application declares", [buildResourceStatus(SERVICE, "default/guard", { status: "OutOfSync" })], []],
])("a blocking webhook whose Service %s", async ([, resources, removals]) => {
  const failed = buildOperationState("Failed", [], {
    message: 'failed calling webhook "guard.test": service not found',
  });
  const objects = [
    buildFakeApplication("root", { sync: "OutOfSync", operationState: failed }),
    buildFakeApplication("team", { resources }),
    buildWebhookConfiguration("guard", [buildWebhook("guard.test", "guard")]),
  ];
  const plan = await planApplications(objects, { ignore: ["team"], removeOrphanedWebhooks: true });
  expect(plan.actions.map(({ verb }) => verb).filter((verb) => verb === "disable")).toEqual(removals);
});

test("a sync that prunes an ApplicationSet lists its dependents, and fails if one is ignored", async () => {
  const prunable = buildResourceStatus({ ...APPLICATION, kind: "ApplicationSet" }, "edge/dbs", {
    status: "OutOfSync",
    requiresPruning: true,
  });
  const apps = [
    buildFakeApplication("root", { sync: "OutOfSync", resources: [prunable] }),
    buildFakeApplication("db", {
      metadata: {
        finalizers: ["resources-finalizer.argocd.argoproj.io"],
        ownerReferences: [{ ...APPLICATION, kind: "ApplicationSet", name: "dbs" }],
      },
      resources: [buildResourceStatus({ apiVersion: "v1", kind: "PersistentVolumeClaim" }, "db/data")],
    }),
  ];
  expect(describePlan(await planApplications(apps, { prune: true }))).toBe("argocd/data-loss");
  const [{ implies }] = (await planApplications(apps, { prune: true, allowDataLoss: true })).actions;
  expect(implies.map(({ object, scope }) => [object, scope])).toEqual([
    ["ApplicationSet edge/dbs", "prune"],
    ["Application edge/db", "prune"],
    ["PersistentVolumeClaim db/data", undefined],
  ]);
  const errors = getErrors(await planApplications(apps, { prune: true, allowDataLoss: true, ignore: "db" }));
  expect(errors).toMatchObject([{ code: "argocd/ignored-pruned", object: "Application edge/db" }]);
});

test.for([
  [1, "done"],
  [0, "wait"],
])(
  "with an ignored child that is Degraded, the root's own Deployment has %i pods: %s",
  async ([podCount, expected]) => {
    const resources = [buildResourceStatus(APPLICATION, "edge/team"), buildResourceStatus(DEPLOYMENT, "shop/web")];
    const status = {
      observedGeneration: 1,
      replicas: 1,
      updatedReplicas: 1,
      availableReplicas: podCount,
      conditions: [{ type: "Available", status: "True" }],
    };
    const objects = [
      buildFakeApplication("root", { health: "Degraded", resources }),
      buildFakeApplication("team", { health: "Degraded" }),
      buildObject(DEPLOYMENT, "shop/web", { spec: {}, status }),
    ];
    expect(describePlan(await planApplications(objects, { ignore: "team" }))).toBe(expected);
  },
);

test.for([
  ["payment", [expect.stringContaining("Did you mean payments?")]],
  ["edge/paymnets", [expect.stringContaining("Did you mean edge/payments?")]],
  ["payments", []],
  ["retired-long-ago", []],
])("ignore: %s fails only if it is a misspelled Application", async ([ignore, hints]) => {
  const apps = [
    buildFakeApplication("root", { resources: [buildResourceStatus(APPLICATION, "edge/payments")] }),
    buildFakeApplication("payments"),
  ];
  expect(getErrors(await planApplications(apps, { ignore })).map(({ hint }) => hint)).toEqual(hints);
});

test.for([
  ["the same state", {}, /^$/],
  ["fewer pruned objects", { pruned: [] }, /^$/],
  ["another revision", { revision: "c3" }, /sync Application edge\/root.* for revision/],
  ["another pruned object", { pruned: ["old", "labelled"] }, /the pruning of Service shop\/labelled/],
])("an approved sync with %s", async ([, change, error]) => {
  const planSync = ({ revision = "b2", pruned = ["old"] }) => {
    const prunable = pruned.map((name) =>
      buildResourceStatus(SERVICE, `shop/${name}`, { status: "OutOfSync", requiresPruning: true }),
    );
    const resources = [buildResourceStatus(DEPLOYMENT, "shop/web", { status: "OutOfSync" }), ...prunable];
    const root = buildFakeApplication("root", { sync: "OutOfSync", resources });
    root.status.sync.revision = revision;
    return planApplications([root], { prune: true });
  };
  expect(listUnapprovedChanges(await planSync({}), await planSync(change))).toMatch(error);
});

test("a child whose status is older than the root's revision may sync to that revision", async () => {
  const planAtRevision = (revision, reconciledAt) => {
    const resources = [buildResourceStatus(DEPLOYMENT, "shop/web", { status: "OutOfSync" })];
    const child = buildFakeApplication("child", { sync: "OutOfSync", resources, reconciledAt });
    child.status.sync.revision = revision;
    return planApplications([
      buildFakeApplication("root", { resources: [buildResourceStatus(APPLICATION, "edge/child")] }),
      child,
    ]);
  };
  const refreshed = await planAtRevision("b2", BASE_TIME);
  expect([
    describePlan(refreshed),
    listUnapprovedChanges(await planAtRevision("a1", "2027-01-01T11:00:00Z"), refreshed),
  ]).toEqual(["sync", ""]);
});

const CLAIM = { apiVersion: "v1", kind: "PersistentVolumeClaim" };
const DATABASE = { apiVersion: "example.test/v1", kind: "Database" };

test.for([
  ["owns no data", { hasClaim: false }, /^$/],
  ["owns a claim through a StatefulSet", {}, /would delete data: PersistentVolumeClaim shop\/data/],
  ["owns a claim, with allowDataLoss", { allowDataLoss: true }, /^$/],
  ["may own claims that cannot be listed", { forbiddenKind: CLAIM.kind }, /cannot list PersistentVolumeClaim/],
  ["is in another cluster", { server: "https://remote.test" }, /the owner is in another cluster/],
])(
  "pruning a custom resource that %s",
  async ([, { hasClaim = true, allowDataLoss, forbiddenKind, server }, error]) => {
    const buildOwnerFields = (kind, name) => ({
      metadata: { ownerReferences: [{ ...kind, name, uid: `uid-${name}` }] },
    });
    const resources = [buildResourceStatus(DATABASE, "shop/db", { status: "OutOfSync", requiresPruning: true })];
    const root = buildFakeApplication("root", { sync: "OutOfSync", resources });
    if (server) root.spec.destination.server = server;
    const cache = createFakeCache([
      root,
      buildObject(DATABASE, "shop/db"),
      buildObject(STATEFUL_SET, "shop/replicas", buildOwnerFields(DATABASE, "db")),
      buildObject(CLAIM, "shop/data", hasClaim ? buildOwnerFields(STATEFUL_SET, "replicas") : {}),
    ]);
    const list = (query) =>
      query.kind === forbiddenKind ? Promise.reject(new ApiError("list", 403, "")) : cache.list(query);
    const plan = await planApplications([], { prune: true, allowDataLoss }, { ...cache, list });
    expect(
      getErrors(plan)
        .map(({ message }) => message)
        .join(),
    ).toMatch(error);
    expect(describePlan(plan)).toBe(error.test("") ? "sync" : "argocd/data-loss");
  },
);

test.for([
  [[], undefined, true],
  [[], "Prune=confirm", false],
  [["Prune=false"], undefined, false],
  [["Prune=confirm"], "Replace=true", false],
  [["Prune=confirm"], "Replace=true, Prune=true", true],
])(
  "with the sync options %j and the annotation %s, a Service is deleted for its node port: %s",
  async ([syncOptions, annotation, isDeleted]) => {
    const metadata = buildTrackingMetadata("root", SERVICE, "shop/old");
    metadata.annotations["argocd.argoproj.io/sync-options"] = annotation;
    const message = "Invalid value: 30080: provided port is already allocated";
    const root = buildFakeApplication("root", {
      sync: "OutOfSync",
      syncPolicy: { automated: { prune: true, allowEmpty: true }, syncOptions },
      resources: [buildResourceStatus(SERVICE, "shop/old", { status: "OutOfSync", requiresPruning: true })],
      operationState: buildOperationState("Failed", [], { message }),
    });
    const service = buildObject(SERVICE, "shop/old", { metadata, spec: { ports: [{ nodePort: 30080 }] } });
    const { actions } = await planApplications([root, service]);
    expect(actions.some(({ change }) => change.verb === "delete")).toBe(isDeleted);
  },
);

test.for([
  [{}, {}, "argocd/pruning-disabled"],
  [{ allowEmpty: true }, {}, "sync"],
  [{}, { prune: true }, "sync"],
])("a release without resources, with automated %j and config %j: %s", async ([automated, config, expectedPlan]) => {
  const root = buildFakeApplication("root", {
    sync: "OutOfSync",
    syncPolicy: { automated: { prune: true, ...automated } },
    resources: [buildResourceStatus(DEPLOYMENT, "shop/web", { status: "OutOfSync", requiresPruning: true })],
  });
  expect(describePlan(await planApplications([root], config))).toBe(expectedPlan);
});
