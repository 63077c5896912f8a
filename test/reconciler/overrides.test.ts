import * as fc from "fast-check";
import { expect, test } from "vitest";
import { buildAutoSyncOverride, buildStopOverride } from "../../integrations/argocd/operations.ts";
import { findUnapprovedChanges, toApproval, toApprovedChanges } from "../../reconciler/approval.ts";
import { getActiveOverrides, planErasedRecords, planOverrides } from "../../reconciler/overrides.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import { buildFakeApplication, buildOperationState, EMPTY_HISTORY } from "../support/objects.ts";

const OWNER = { run: "run", step: "step" };

/** A JSON merge patch. An emptied map is removed, as in an object's metadata. */
function applyMergePatch(target, patch, key) {
  if (typeof patch !== "object" || patch === null || Array.isArray(patch)) return patch;
  const fields = Object.entries(patch)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => [name, applyMergePatch(target?.[name], value, name)]);
  const result = Object.entries({ ...target, ...Object.fromEntries(fields) }).filter(([, value]) => value !== null);
  return result.length === 0 && ["labels", "annotations"].includes(key) ? null : Object.fromEntries(result);
}

const planAppOverrides = (app, desired, owner = OWNER) => planOverrides(desired, getActiveOverrides([app]), owner);
const applyNextWrite = (app, desired, owner) =>
  applyMergePatch(app, planAppOverrides(app, desired, owner).actions[0].change.body);
const clearRefreshRequest = (app) =>
  applyMergePatch(app, { metadata: { annotations: { "argocd.argoproj.io/refresh": null } } });
const pauseAutoSync = (app) => clearRefreshRequest(applyNextWrite(app, [buildAutoSyncOverride(app, "")]));
const automatedApp = buildFakeApplication("app", { syncPolicy: { automated: { prune: true } } });

test("any sync policy is restored exactly, by a run that reads only the object", async () => {
  const automated = fc.record(
    { prune: fc.boolean(), selfHeal: fc.boolean(), allowEmpty: fc.boolean(), enabled: fc.constant(true) },
    { requiredKeys: [] },
  );
  const property = fc.property(automated, (value) => {
    const app = buildFakeApplication("app", { syncPolicy: { automated: value, retry: { limit: 1 } } });
    const overridden = JSON.parse(JSON.stringify(pauseAutoSync(app)));
    expect(overridden.spec.syncPolicy).toEqual({ retry: { limit: 1 } });
    expect(clearRefreshRequest(applyNextWrite(overridden, [], { run: "next", step: "other" }))).toEqual(app);
  });
  await fc.assert(property, { seed: 1 });
});

test("a value that another client sets during an override is kept, and fails the run", () => {
  const edited = applyMergePatch(pauseAutoSync(automatedApp), {
    spec: { syncPolicy: { automated: { selfHeal: true } } },
  });
  expect(planAppOverrides(edited, [buildAutoSyncOverride(edited, "")]).diagnostics).toMatchObject([
    { code: "override/modified" },
  ]);
  const restored = applyNextWrite(edited, []);
  expect([restored.spec.syncPolicy.automated, getActiveOverrides([restored])]).toEqual([{ selfHeal: true }, []]);
});

test("an override of another step of the same run is not restored", () => {
  expect(planAppOverrides(pauseAutoSync(automatedApp), [], { run: "run", step: "other" })).toEqual(mergePlans());
});

test("a procedure applies the leading overrides of one name together, and restores them together", () => {
  const owner = { ...OWNER, procedure: "p" };
  const apps = ["a", "b", "c", "d"].map((name) => ({
    ...automatedApp,
    metadata: { ...automatedApp.metadata, name, uid: name },
  }));
  const [first, second, third, fourth] = apps.map((app) => buildAutoSyncOverride(app, ""));
  const { actions } = planOverrides([first, second, first, { ...third, name: "other" }, fourth], [], owner);
  expect(actions.map(({ uid }) => uid)).toEqual(["a", "b"]);
  const overridden = actions.map(({ change }, index) => applyMergePatch(apps[index], change.body));
  expect(planOverrides([], getActiveOverrides(overridden), owner).actions.map(({ uid }) => uid)).toEqual(["a", "b"]);
  expect(planOverrides([first, second], [], OWNER).actions).toHaveLength(1);
});

test("a stopped sync is started again once it has ended, unless another has run since", () => {
  const running = buildFakeApplication("app", {
    operation: { sync: {} },
    operationState: buildOperationState("Running"),
  });
  const next = { sync: { prune: true } };
  const terminating = applyNextWrite(running, [buildStopOverride(running, "", next)]);
  expect(planAppOverrides(terminating, [])).toMatchObject({ actions: [], waits: [{}] });

  const ended = applyMergePatch(terminating, { operation: null, status: { operationState: { phase: "Failed" } } });
  expect(applyNextWrite(ended, []).operation).toEqual(next);
  expect(
    applyNextWrite(applyMergePatch(ended, { status: { operationState: { startedAt: "later" } } }), []).operation,
  ).toBeUndefined();
});

test("an erased record is written again by its own run, and is an error in any other run", () => {
  const [applyAction] = planAppOverrides(automatedApp, [buildAutoSyncOverride(automatedApp, "")]).actions;
  const erased = applyMergePatch(applyMergePatch(automatedApp, applyAction.change.body), {
    metadata: { annotations: null },
  });
  const [repair] = planErasedRecords([erased], { attempts: [{ action: applyAction }] }).actions;
  expect(applyNextWrite(applyMergePatch(erased, repair.change.body), []).spec).toEqual(automatedApp.spec);
  expect(planErasedRecords([erased], EMPTY_HISTORY).diagnostics).toMatchObject([{ code: "override/record-erased" }]);
});

test("an approved override covers its patch, the rewrite of its record and its restore, in any run", () => {
  const override = buildAutoSyncOverride(automatedApp, "");
  const buildApproval = (overrides) => toApproval(toApprovedChanges(mergePlans({ overrides: overrides })));
  const [applyAction] = planAppOverrides(automatedApp, [override], { run: "later", step: "step" }).actions;
  const overridden = applyMergePatch(automatedApp, applyAction.change.body);
  const erased = applyMergePatch(overridden, { metadata: { annotations: null } });
  const [rewrite] = planErasedRecords([erased], { attempts: [{ action: applyAction }] }).actions;
  const [restore] = planAppOverrides(overridden, []).actions;
  expect(findUnapprovedChanges(buildApproval([override]), [applyAction, rewrite, restore])).toEqual([]);
  expect(findUnapprovedChanges(buildApproval([]), [applyAction])).toHaveLength(1);
});
