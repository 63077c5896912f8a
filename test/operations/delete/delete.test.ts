import { describe, expect, test } from "vitest";
import { definition } from "../../../components/absent/definition.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { APPLICATION, CONFIG_MAP, CRD, DEPLOYMENT, NAMESPACE, POD, STATEFUL_SET } from "../../../kubernetes/kinds.ts";
import { listChanges } from "../../../reconciler/plan.ts";
import {
  buildFakeApplication,
  buildObject,
  buildResourceStatus,
  createFakeCache,
  EMPTY_HISTORY,
} from "../../support/objects.ts";
import { describePlan } from "../../support/plans.ts";

/** The first of `objects` is the target. `isForbidden` denies a query. */
async function planAbsent(objects, config, isForbidden = () => false) {
  const [{ kind, metadata }] = objects;
  const args = definition.resolveArgs("absent.it", { kind, namespace: metadata.namespace, ...config });
  const cache = createFakeCache(objects);
  const list = async (query) => {
    if (isForbidden(query)) throw new ApiError("list", 403, "forbidden");
    return cache.list(query);
  };
  const getAll = async (refs) => (await Promise.all(refs.map(list))).flat();
  const { observe, plan } = definition.steps.main;
  return plan(args, await observe(args, { ...cache, list, getAll }), EMPTY_HISTORY);
}

test("a selector applies if names is empty", async () => {
  const old = buildObject(CONFIG_MAP, "edge/old", { metadata: { labels: { release: "old" } } });
  expect(describePlan(await planAbsent([old], { names: [], selector: { release: "old" } }))).toBe("delete");
});

test("only a name gets an allowance, which covers no other name", async () => {
  const objects = ["a", "b"].map((name) =>
    buildObject(CONFIG_MAP, `edge/${name}`, { metadata: { labels: { old: "" } } }),
  );
  const getScopes = ({ allowances, actions }) => [allowances, actions].map((list) => list.map(({ scope }) => scope));
  const scopes = ["delete ConfigMap edge/a", "delete ConfigMap edge/b"];
  expect(getScopes(await planAbsent(objects, { names: ["a", "b"] }))).toEqual([scopes, scopes]);
  expect(getScopes(await planAbsent(objects, { selector: { old: "" } }))).toEqual([[], [undefined, undefined]]);
});

describe("data loss", () => {
  const CASCADE = ["resources-finalizer.argocd.argoproj.io"];
  const CLAIM = { apiVersion: "v1", kind: "PersistentVolumeClaim" };
  const VOLUME = { apiVersion: "v1", kind: "PersistentVolume" };
  const APPLICATION_SET = { ...APPLICATION, kind: "ApplicationSet" };
  const DATABASE = { apiVersion: "example.test/v1", kind: "Database" };
  const TENANT = { apiVersion: "example.test/v1", kind: "Tenant" };
  const SPECS = {
    deletesClaims: { volumeClaimTemplates: [{}], persistentVolumeClaimRetentionPolicy: { whenDeleted: "Delete" } },
    retainsClaims: { volumeClaimTemplates: [{}], persistentVolumeClaimRetentionPolicy: { whenDeleted: "Retain" } },
  };
  const buildApplication = (name, finalizers, ...resources) =>
    buildFakeApplication(name, {
      metadata: { finalizers },
      resources: resources.map((resource) => buildResourceStatus(...resource)),
    });
  const setOwner = (child, { apiVersion, kind, metadata: { name, uid } }) => ({
    ...child,
    metadata: { ...child.metadata, ownerReferences: [{ apiVersion, kind, name, uid }] },
  });
  /** Each object owns the next one. An item is an object, or the arguments of `buildObject`. */
  const buildChain = (...items) =>
    items
      .map((item) => (Array.isArray(item) ? buildObject(...item) : item))
      .map((child, index, chain) => (index === 0 ? child : setOwner(child, chain[index - 1])));
  const database = [DATABASE, "edge/it"];
  const claim = [CLAIM, "edge/data"];
  const statefulSet = [STATEFUL_SET, "edge/db"];
  const orphaning = { metadata: { finalizers: ["orphan"] } };
  const remoteApplication = buildApplication("it", CASCADE, [STATEFUL_SET, "db/db"]);
  remoteApplication.spec.destination = { server: "https://other.example.test" };

  test.for([
    ["Database -> claim", buildChain(database, claim)],
    ["Database -> StatefulSet -> claim", buildChain(database, statefulSet, claim)],
    ["Database -> retention policy", buildChain(database, [...statefulSet, { spec: SPECS.deletesClaims }])],
    ["a retention policy", buildChain([STATEFUL_SET, "edge/it", { spec: SPECS.deletesClaims }])],
    ["ConfigMap -> Pod -> claim", buildChain([CONFIG_MAP, "edge/it"], [POD, "edge/pod"], claim)],
    ["Tenant -> Namespace", buildChain([TENANT, "it"], [NAMESPACE, "shop"])],
    ["Tenant -> Tenant -> CRD", buildChain([TENANT, "it"], [TENANT, "child"], [CRD, "widgets.example.test"])],
    ["Tenant -> volume", buildChain([TENANT, "it"], [VOLUME, "disk"])],
    ["Tenant -> Database -> claim", buildChain([TENANT, "it"], [DATABASE, "edge/db"], claim)],
    [
      "an ownership cycle -> claim",
      buildChain(setOwner(buildObject(...database), buildObject(...statefulSet)), statefulSet, claim),
    ],
    ["Database -> Application -> claim", buildChain(database, buildApplication("app", CASCADE, [CLAIM, "db/data"]))],
    [
      "ApplicationSet -> Application -> claim",
      buildChain([APPLICATION_SET, "edge/it"], buildApplication("app", CASCADE, [CLAIM, "db/data"])),
    ],
    [
      "Application -> Application -> Database -> StatefulSet -> claim, in another namespace",
      [
        buildApplication("it", CASCADE, [APPLICATION, "edge/child"]),
        buildApplication("child", CASCADE, [DATABASE, "db/main"]),
        ...buildChain([DATABASE, "db/main"], [STATEFUL_SET, "db/db"], [CLAIM, "db/data"]),
      ],
    ],
    [
      "Application -> Tenant -> Namespace",
      [buildApplication("it", CASCADE, [TENANT, "acme"]), ...buildChain([TENANT, "acme"], [NAMESPACE, "shop"])],
    ],
    [
      "Application -> retention policy",
      [buildApplication("it", CASCADE, statefulSet), buildObject(...statefulSet, { spec: SPECS.deletesClaims })],
    ],
    ["an Application of another cluster", [remoteApplication], "check/unverified"],
  ])("%s needs allowDataLoss", async ([, objects, code = "delete/data-loss"]) => {
    expect(describePlan(await planAbsent(objects, { names: "it" }))).toBe(code);
    expect(describePlan(await planAbsent(objects, { names: "it", allowDataLoss: true }))).toBe("delete");
  });

  test.for([
    [
      "a Database in the namespace of another owner's claim",
      [buildObject(...database), ...buildChain(statefulSet, claim)],
    ],
    [
      "an Application without the finalizer",
      [buildApplication("it", [], statefulSet), ...buildChain(statefulSet, claim)],
    ],
    ["an Application with a CRD", [buildApplication("it", CASCADE, [CRD, "widgets.example.test"])]],
    [
      "the generator of an Application without the finalizer",
      buildChain([APPLICATION_SET, "edge/it"], buildApplication("app", [], claim)),
    ],
    ["a StatefulSet that retains its claims", buildChain([STATEFUL_SET, "edge/it", { spec: SPECS.retainsClaims }])],
    ["an owner with the orphan finalizer", buildChain([...database, orphaning], claim)],
  ])("%s needs no opt-in", async ([, objects]) =>
    expect(describePlan(await planAbsent(objects, { names: "it" }))).toBe("delete"),
  );

  test("removing the orphan finalizer of an owner needs allowDataLoss, and precedes the deletion", async () => {
    const objects = buildChain([...database, orphaning], claim);
    const config = { names: "it", removeFinalizers: "orphan" };
    expect(describePlan(await planAbsent(objects, config))).toBe("delete/data-loss");
    expect(describePlan(await planAbsent(objects, { ...config, allowDataLoss: true }))).toBe("unblock");
  });

  test("the plan lists the claims of a Namespace that is deleted", async () => {
    const objects = [...buildChain([TENANT, "it"], [NAMESPACE, "edge"]), buildObject(...claim)];
    expect(
      listChanges(await planAbsent(objects, { names: "it", allowDataLoss: true })).map(({ object }) => object),
    ).toEqual(["Tenant it", "Namespace edge", "PersistentVolumeClaim edge/data"]);
  });

  const namespaceObjects = [
    buildObject(CONFIG_MAP, "edge/it"),
    ...buildChain([TENANT, "acme"], [DATABASE, "edge/db"], claim),
  ];
  test.for([
    ["PersistentVolumeClaim", "PersistentVolumeClaim objects in edge", namespaceObjects],
    ["StatefulSet", "StatefulSet objects in edge", namespaceObjects],
    ["Database", "Database objects in edge", namespaceObjects],
    ["Application", "Application objects in edge", buildChain(database)],
    ["Namespace", "Namespace objects cluster-wide", buildChain([TENANT, "it"])],
  ])("a forbidden list of %s objects blocks the deletion", async ([kind, expected, objects]) => {
    const isForbidden = (query) => query.kind === kind;
    const { actions, diagnostics } = await planAbsent(objects, { names: "it" }, isForbidden);
    expect([actions, diagnostics]).toMatchObject([
      [],
      [{ code: "check/unverified", message: expect.stringContaining(`cannot list ${expected}`) }],
    ]);
    expect(describePlan(await planAbsent(objects, { names: "it", allowDataLoss: true }, isForbidden))).toBe("delete");
  });

  test("a namespaced target needs no read outside its namespace", async () => {
    const isForbidden = ({ namespace, kind }) => namespace !== "edge" || kind === APPLICATION.kind;
    expect(describePlan(await planAbsent(namespaceObjects, { names: "it" }, isForbidden))).toBe("delete");
  });

  test("the plan states that the orphan finalizer keeps the dependents", async () => {
    const [{ reason, change }] = (await planAbsent([buildObject(DEPLOYMENT, "edge/it", orphaning)], { names: "it" }))
      .actions;
    expect([reason, change.body.propagationPolicy]).toEqual([
      expect.stringContaining("keeps its dependents"),
      "Orphan",
    ]);
  });
});

test.for([
  ["matches by label", { matchLabels: { app: "web" } }, 0, "True", "wait"],
  ["matches by expression", { matchExpressions: [{ key: "app", operator: "Exists" }] }, 0, "True", "wait"],
  ["matches every pod", {}, 0, "True", "wait"],
  ["has no selector", undefined, 0, "True", "delete"],
  ["matches other pods", { matchLabels: { app: "db" } }, 0, "True", "delete"],
  ["allows a disruption", {}, 1, "True", "delete"],
  ["matches a pod that is not ready", {}, 0, "False", "delete"],
])("an eviction under a budget that %s", async ([, selector, disruptionsAllowed, readyStatus, expected]) => {
  const status = { phase: "Running", conditions: [{ type: "Ready", status: readyStatus }] };
  const objects = [
    buildObject(POD, "edge/it", { metadata: { labels: { app: "web" } }, status }),
    buildObject({ apiVersion: "policy/v1", kind: "PodDisruptionBudget" }, "edge/web", {
      spec: { selector },
      status: { disruptionsAllowed },
    }),
  ];
  const result = await planAbsent(objects, { names: "it" });
  expect([describePlan(result), result.actions[0].change]).toMatchObject([
    expected,
    { subresource: "eviction", body: { deleteOptions: { preconditions: { uid: "uid-it" } } } },
  ]);
});

test.for([
  [[], "delete"],
  [[{ name: "it-1" }], "wait"],
])("a CronJob with the running Jobs %j: %s", async ([active, expected]) => {
  const cronJob = buildObject({ apiVersion: "batch/v1", kind: "CronJob" }, "edge/it", { status: { active } });
  expect(describePlan(await planAbsent([cronJob], { names: "it" }))).toBe(expected);
});

test.for([
  ["apps/v1", "target/unknown-kind"],
  ["v1", "target/unknown-kind"],
  ["policy/v1beta1", "done"],
  ["example.test/v1", "done"],
])("a kind that %s does not have: %s", ([apiVersion, expected]) => {
  const args = definition.resolveArgs("absent.it", { kind: "Deploymnet", apiVersion, names: "it" });
  expect(describePlan(definition.steps.main.plan(args, {}, EMPTY_HISTORY))).toBe(expected);
});

test("a name with its namespace is rejected, because it would match nothing", () =>
  expect(() => definition.resolveArgs("absent.it", { kind: "ConfigMap", names: "shop/old" })).toThrow(
    "a name without /",
  ));

test.for([
  [{ names: "old*" }, "wildcards"],
  [{ names: "old-{a,b}" }, "wildcards"],
  [{ names: "old " }, "surrounding spaces"],
  [{ names: ".." }, "expected a Kubernetes name"],
  [{ names: "old", namespace: "shop.eu" }, "expected a namespace"],
  [{ names: "old", namespace: "shop*" }, "expected a namespace"],
  [{ names: "old", kind: "cm,secret" }, "expected one kind"],
  [{ selector: "app=old*" }, "expected a label selector"],
  [{ selector: "app: web" }, "expected a label selector"],
  [{ selector: "app in a,b" }, "expected a label selector"],
  [{ selector: { app: "old*" } }, "expected label keys and values"],
  [{ selector: { app: "a,tier=b" } }, "expected label keys and values"],
  [{ selector: { app: null } }, "absent.it.selector"],
])("%j can match no object, and is rejected", ([config, expected]) =>
  expect(() => definition.resolveArgs("absent.it", { kind: "ConfigMap", ...config })).toThrow(expected),
);

test.for(["app", "!app", "app=", "example.com/App_1 == v1.2, tier!=db", "tier notin (a, b),wave>2,!old"])(
  "the selector %j is accepted",
  (selector) => expect(definition.resolveArgs("absent.it", { kind: "ConfigMap", selector }).selector).toBe(selector),
);

test.for([
  [CONFIG_MAP, "Old_Settings", "target/invalid-name"],
  [CONFIG_MAP, "a,b", "target/invalid-name"],
  [CONFIG_MAP, "old.settings", "done"],
  [NAMESPACE, "shop.eu", "target/invalid-name"],
  [{ apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole" }, "system:Old", "done"],
])("a missing %j named %s: %s", async ([kind, name, expected]) =>
  expect(describePlan(await planAbsent([buildObject(kind, "other")], { names: name }))).toBe(expected),
);

test.for([{}, { selector: "" }, { selector: " , " }, { selector: {} }, { names: [] }])(
  "%j would match every object, and is rejected",
  (config) => expect(() => definition.resolveArgs("absent.it", { kind: "Pod", ...config })).toThrow(/empty/),
);
