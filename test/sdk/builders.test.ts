import * as fc from "fast-check";
import { apply as applyMergePatch } from "tiny-merge-patch";
import { describe, expect, test } from "vitest";
import {
  APPLICATION,
  CONFIG_MAP,
  DEPLOYMENT,
  JOB,
  NAMESPACE,
  POD,
  SECRET,
  STATEFUL_SET,
} from "../../kubernetes/kinds.ts";
import { findUnapprovedChanges, toApproval, toApprovedChanges } from "../../reconciler/approval.ts";
import {
  planChange,
  planDelete,
  planInOrder,
  planObject,
  planOverride,
  planPatch,
  planReady,
  planWait,
} from "../../sdk/index.ts";
import { OWNERS_ANNOTATION } from "../../sdk/owner-record.ts";
import { buildObject } from "../support/objects.ts";
import { describePlan } from "../support/plans.ts";
import { defineTestStep, planEntry } from "../support/sdk.ts";

const REF = { ...CONFIG_MAP, namespace: "shop", name: "banner" };
const buildConfigMap = (data, metadata) => buildObject(CONFIG_MAP, "shop/banner", { data, metadata });
const planWith = (plan, live, options) =>
  planEntry(defineTestStep({ plan: () => plan, undo: () => plan }), live, options);
const isApproved = (reviewed, plan) =>
  findUnapprovedChanges(toApproval(toApprovedChanges(reviewed)), plan.actions).length === 0;

/** The object after the plan's write. */
function applyPlan(live, { actions: [action] }) {
  if (!action) return live;
  const body = JSON.parse(JSON.stringify(action.change.body));
  return applyMergePatch(structuredClone(live ?? buildConfigMap()), body);
}

const dataArbitrary = fc.dictionary(fc.constantFrom("a", "b.c", "d/e", "0"), fc.constantFrom("x", "y"), {
  noNullPrototype: true,
});

describe("planObject", () => {
  const created = applyPlan(undefined, planWith(planObject(REF, undefined, { data: { a: "x" } })));
  const planUpdate = (data, options) => planWith(planObject(REF, created, { data }), created, options);

  test("converges with one write, and removes only the fields that it has set", async () => {
    const property = fc.property(fc.array(dataArbitrary, { minLength: 1 }), (configs) => {
      let live = buildConfigMap({ foreign: "z" });
      for (const data of configs) {
        live = applyPlan(live, planWith(planObject(REF, live, { data })));
        expect(live.data).toEqual({ ...data, foreign: "z" });
        expect(describePlan(planWith(planObject(REF, live, { data })))).toBe("done");
      }
    });
    await fc.assert(property, { seed: 23, numRuns: 50 });
  });

  test.for([
    ["the owner", {}, "x", "done"],
    ["another stack", { stack: "site/other" }, "x", "ownership/conflict"],
    ["another stack with takeOver", { stack: "site/other", config: { takeOver: true } }, "x", "patch"],
    ["lost state", { stackId: "id-2" }, "x", "done"],
    ["lost state and another value", { stackId: "id-2" }, "y", "ownership/conflict"],
    ["a renamed entry", { entry: "sample.two" }, "x", "patch"],
  ])("checks the owner for %s", ([, options, a, expected]) =>
    expect(describePlan(planUpdate({ a }, options))).toBe(expected),
  );

  test("lets an undo delete only the object that the entry has created", () => {
    const adopted = applyPlan(created, planUpdate({ a: "x" }, { entry: "sample.two" }));
    const existing = applyPlan(buildConfigMap({}), planWith(planObject(REF, buildConfigMap({}), { data: { a: "x" } })));
    const plans = [created, adopted, existing, undefined].map((live) =>
      planWith(planDelete(live), live, { isUndo: true }),
    );
    expect(plans.map(describePlan)).toEqual(["delete", "done", "done", "done"]);
  });

  test("is kept after a rename, also if the plan of the new entry omits it", () => {
    const step = defineTestStep({ undo: (_, live) => planDelete(live), getSubject: () => "banner" });
    const { claims } = planEntry(step, created, { entry: "sample.two" });
    const plans = [claims, []].map((adoptedClaims) => planEntry(step, created, { isUndo: true, adoptedClaims }));
    expect(plans.map(describePlan)).toEqual(["done", "delete"]);
  });

  test("in an undo changes only the fields that the entry owns", () => {
    const adopted = applyPlan(created, planUpdate({ a: "x" }, { entry: "sample.two" }));
    const planUndo = (live) => planWith(planObject(REF, live, { data: { a: "y" } }), live, { isUndo: true });
    const recreated = applyPlan(undefined, planUndo(undefined));
    const plans = [created, adopted, buildConfigMap({ a: "x" }), undefined, recreated].map(planUndo);
    expect(plans.map(describePlan)).toEqual(["patch", "done", "done", "create", "done"]);
  });

  test("removes a key from a list item, but ignores the server's defaults", () => {
    const planItem = (live, item) => planWith(planObject(REF, live, { items: [item] }));
    const live = applyPlan(undefined, planItem(undefined, { name: "a", privileged: true }));
    live.items[0].defaulted = 1;
    expect(describePlan(planItem(live, { privileged: true, name: "a" }))).toBe("done");
    const updated = applyPlan(live, planItem(live, { name: "a" }));
    expect([updated.items, describePlan(planItem(updated, { name: "a", privileged: undefined }))]).toEqual([
      [{ name: "a" }],
      "done",
    ]);
  });

  test("binds the values, but not the stack's random id", () => {
    const planCreate = (a, stackId) => planWith(planObject(REF, undefined, { data: { a } }), undefined, { stackId });
    expect([planCreate("x", "2"), planCreate("y", "1")].map((plan) => isApproved(planCreate("x", "1"), plan))).toEqual([
      true,
      false,
    ]);
  });

  test("shows no value of a Secret or of a secret config", () => {
    const plans = [
      planWith(planObject({ ...REF, ...SECRET }, undefined, { stringData: { a: "walrus" } })),
      planUpdate({ a: "walrus" }, { isSecret: true }),
    ];
    expect(plans.map(({ actions }) => actions[0].reason)).toEqual([
      "data.a: (redacted)",
      "data.a: (redacted) → (redacted)",
    ]);
  });

  test("creates an object again only after its deletion has ended", () => {
    const terminating = buildConfigMap({}, { deletionTimestamp: "2027-01-01T00:00:00Z" });
    const plan = planWith(planObject(REF, terminating, {}));
    expect([describePlan(plan), plan.actions[0].verb]).toEqual(["wait", "create"]);
  });

  test.for(["{", '{"format":2,"owners":[]}', '{"format":1,"owners":[{"paths":[[1]]}]}'])(
    "rejects the record %s",
    (text) => {
      const live = buildConfigMap({}, { annotations: { [OWNERS_ANNOTATION]: text } });
      expect(() => planWith(planObject(REF, live, {}))).toThrow(/record\/unreadable/);
    },
  );
});

describe("planPatch", () => {
  test("in an undo changes only the fields that the entry has changed, and leaves no record", async () => {
    const property = fc.property(dataArbitrary, dataArbitrary, (initial, data) => {
      const live = buildConfigMap(initial);
      const patched = applyPlan(live, planWith(planPatch(live, { data })));
      const removal = { data: Object.fromEntries(Object.keys(data).map((key) => [key, null])) };
      const undone = applyPlan(patched, planWith(planPatch(patched, removal), patched, { isUndo: true }));
      const unchanged = Object.entries(initial).filter(([key, value]) => (data[key] ?? value) === value);
      expect(undone.data).toEqual(Object.fromEntries(unchanged));
      expect(undone.metadata.annotations?.[OWNERS_ANNOTATION]).toBeUndefined();
    });
    await fc.assert(property, { seed: 23, numRuns: 50 });
  });

  test.for([
    ["sets the keys of a map that the entry has removed", { sync: { a: 1 } }, null, { a: 1 }],
    ["removes a map that the entry has created", {}, { a: 1 }, null],
    ["keeps another client's keys of a map", { sync: { b: 2 } }, { a: 1 }, null],
    ["keeps a map that the entry has not changed", { sync: { a: 1 } }, { a: 1 }, null],
  ])("in an undo %s", ([, spec, sync, undoSync]) => {
    const live = buildObject(APPLICATION, "shop/web", { spec });
    const patched = applyPlan(live, planWith(planPatch(live, { spec: { sync } })));
    const planUndo = (object) => planWith(planPatch(object, { spec: { sync: undoSync } }), object, { isUndo: true });
    const undone = applyPlan(patched, planUndo(patched));
    expect([undone.spec, undone.metadata.annotations?.[OWNERS_ANNOTATION]]).toEqual([spec, undefined]);
    expect(describePlan(planUndo(undone))).toBe("done");
  });

  test("has the claims of the section patches", () => {
    expect(planWith(planPatch(buildConfigMap({ a: "x" }), { data: { a: "x" } })).claims).toEqual([
      "data.a of ConfigMap shop/banner",
    ]);
  });

  test("of a missing object allows only that patch later", () => {
    const reviewed = planWith(planPatch(undefined, { data: { a: "x" } }));
    expect(reviewed.diagnostics).toMatchObject([{ code: "target/not-found", warningIf: "deferred" }]);
    const plans = ["x", "y"].map((a) => planWith(planPatch(buildConfigMap({}), { data: { a } })));
    expect(plans.map((plan) => isApproved(reviewed, plan))).toEqual([true, false]);
  });
});

describe("planDelete", () => {
  const claimKind = { apiVersion: "v1", kind: "PersistentVolumeClaim" };
  const buildStatefulSet = (whenDeleted) =>
    buildObject(STATEFUL_SET, "shop/db", {
      spec: { volumeClaimTemplates: [{}], persistentVolumeClaimRetentionPolicy: { whenDeleted } },
    });

  test.for([
    ["a Namespace", buildObject(NAMESPACE, "shop"), "delete/data-loss"],
    ["a claim", buildObject(claimKind, "shop/db"), "delete/data-loss"],
    ["a StatefulSet that deletes its claims", buildStatefulSet("Delete"), "delete/data-loss"],
    ["a StatefulSet that keeps its claims", buildStatefulSet("Retain"), "delete"],
    ["a custom resource", buildObject(APPLICATION, "shop/web"), "check/unverified"],
  ])("checks %s for data loss, unless allowDataLoss is set", ([, live, expected]) => {
    const plans = [{}, { allowDataLoss: true }].map((options) => planWith(planDelete(live, options)));
    expect(plans.map(describePlan)).toEqual([expected, "delete"]);
  });

  test("in an undo keeps a claim that the entry has created", () => {
    const ref = { ...claimKind, namespace: "shop", name: "db" };
    const claim = applyPlan(buildObject(claimKind, "shop/db"), planWith(planObject(ref, undefined, {})));
    expect(planWith(planDelete(claim), claim, { isUndo: true })).toMatchObject({
      actions: [],
      diagnostics: [{ code: "delete/data-loss" }],
    });
  });

  test("waits for a running Job, unless allowRunning is set", () => {
    const job = buildObject(JOB, "shop/backup");
    const plans = [{}, { allowRunning: true }].map((options) => planWith(planDelete(job, options)));
    expect(plans.map(describePlan)).toEqual(["wait", "delete"]);
  });

  test("evicts a Pod", () => {
    expect(planWith(planDelete(buildObject(POD, "shop/web"))).actions[0].change.subresource).toBe("eviction");
  });
});

describe("planChange", () => {
  const step = defineTestStep({
    plan: (_, change) => planChange({ verb: "create", object: "record a", reason: "missing", change }),
    undo: () => planChange({ verb: "delete", object: "record a", reason: "removed", change: {} }),
    apply() {},
    getSubject: () => "a",
  });
  const config = { url: "http://127.0.0.1:1" };
  const reviewed = planEntry(step, { ref: "main", ttl: 60 }, { config });

  test.for([
    [{ ttl: 60, ref: "main" }, { ...config, timeout: "1h" }, true],
    [{ ref: "main", ttl: 61 }, config, false],
    [{ ref: "main" }, config, false],
    [{ ref: "main", ttl: 60 }, { url: "http://127.0.0.1:2" }, false],
  ])("%o with the config %o is approved: %s", ([change, otherConfig, expected]) => {
    expect(isApproved(reviewed, planEntry(step, change, { config: otherConfig }))).toBe(expected);
  });

  test("is omitted from the undo of a renamed entry", () => {
    const plans = [reviewed.claims, []].map((adoptedClaims) => planEntry(step, {}, { isUndo: true, adoptedClaims }));
    expect(plans.map(describePlan)).toEqual(["done", "delete"]);
  });
});

describe("planInOrder", () => {
  const ref = { ...DEPLOYMENT, namespace: "shop", name: "web" };
  const conditions = [{ type: "Progressing", status: "False", reason: "ProgressDeadlineExceeded" }];
  const failed = buildObject(DEPLOYMENT, "shop/web", {
    metadata: { generation: 1 },
    spec: { replicas: 2 },
    status: { observedGeneration: 1, conditions },
  });
  const planScale = (replicas) => planPatch(failed, { spec: { replicas } });
  const override = planOverride(failed, { spec: { replicas: 0 } });

  test.for([
    ["a stage after a wait", planInOrder(planWait("a", "b"), planScale(3)), "wait"],
    ["a stage after complete stages", planInOrder(false, [], planScale(2), planScale(3)), "patch"],
    ["a failed rollout", planInOrder(planScale(2), planReady(ref, failed)), "step/object-failed"],
    ["a failed rollout that a patch may repair", planInOrder(planScale(3), planReady(ref, failed)), "patch"],
    ["a missing object", planReady(ref, undefined), "wait"],
    ["a stage after an override", planInOrder(override, planDelete(buildConfigMap())), "hold"],
    ["an override without other work", planInOrder(override, planDelete(undefined)), "done"],
  ])("plans %s", ([, part, expected]) => expect(describePlan(planWith(part))).toBe(expected));
});

test("planOverride stores no possible secret in an annotation", () => {
  const live = buildObject(DEPLOYMENT, "shop/web", { metadata: { annotations: { password: "walrus" } } });
  expect(() => planWith(planOverride(live, { metadata: { annotations: { password: null } } }))).toThrow(
    /may be secret/,
  );
});

test("planOverride restores the absence of a parent, except that of a map that other clients share", () => {
  const live = buildObject(APPLICATION, "shop/web", { spec: { syncPolicy: {} } });
  const patch = { metadata: { labels: { a: "b" } }, spec: { syncPolicy: { automated: { prune: true } } } };
  expect(planWith([planOverride(live, patch), planWait("a", "b")]).overrides[0].restore).toEqual({
    metadata: { labels: { a: null } },
    spec: { syncPolicy: { automated: null } },
  });
});
