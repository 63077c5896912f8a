import { describe, expect, test } from "vitest";
import { IRONIC } from "../../../components/ironic/api.ts";
import { definition } from "../../../components/ironic/definition.ts";
import { buildOwnerRecord } from "../../../components/ironic/desired-object.ts";
import { OWNER_ANNOTATION } from "../../../components/ironic/ownership.ts";
import { planIronicRemoval, planUndo } from "../../../components/ironic/removal.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import { encodeRecord } from "../../../reconciler/records.ts";
import {
  buildDesiredObjects,
  buildLiveObject,
  buildPlan,
  buildSettings,
  EMPTY_STATE,
  listDueActions,
  listErrors,
  PLAIN_HTTP,
  READY,
} from "../../support/ironic-plans.ts";
import { LOAD_BALANCER_OVERRIDE, NO_TLS } from "../../support/ironic.ts";
import { buildObject } from "../../support/objects.ts";

describe("two stacks with one namespace", () => {
  const changes = {
    ...NO_TLS,
    template: { ironicAPI: LOAD_BALANCER_OVERRIDE, ironicInspector: LOAD_BALANCER_OVERRIDE },
  };
  const buildOwnedState = (stack) => ({
    ...EMPTY_STATE,
    ironic: buildLiveObject(buildDesiredObjects(changes).ironic, READY, stack),
  });

  test.for([
    ["site/a", ["delete ironic"]],
    ["site/b", []],
  ])("site/a removes the Ironic of %s: %j", ([stack, expected]) => {
    const settings = definition.resolveArgs(
      "ironic",
      { enabled: false, protect: false },
      { isSecret: false, stack: "site/a" },
    );
    expect([planIronicRemoval, planUndo].map((plan) => listDueActions(plan(settings, buildOwnedState(stack))))).toEqual(
      [expected, expected],
    );
  });

  const listOwnerErrors = (liveObjects, overrides) =>
    getErrors(buildPlan({ ...changes, ...overrides }, liveObjects, { stack: "site/a" }));

  test("another stack's Ironic is an error, and so is its Route that the plan would delete", () => {
    const routes = {
      "ironic-public": buildLiveObject(buildDesiredObjects(PLAIN_HTTP)["ironic-public"], undefined, "site/b"),
    };
    const conflict = {
      code: "ownership/conflict",
      message: expect.stringContaining("site/b"),
      hint: expect.stringContaining("ironic.takeOver: true"),
    };
    expect([...listOwnerErrors(buildOwnedState("site/b")), ...listOwnerErrors({ routes })]).toMatchObject([
      { ...conflict, object: "Ironic os/ironic" },
      { ...conflict, object: "Route os/ironic-public" },
    ]);
    expect(listOwnerErrors({ ...buildOwnedState("site/b"), routes }, { takeOver: true })).toEqual([]);
  });

  test("a stack with the same name and another ID deletes nothing, and changes Ironic only with takeOver", () => {
    const liveObjects = {
      ...EMPTY_STATE,
      ironic: buildLiveObject(buildDesiredObjects(changes).ironic, READY, "site/a", "first-id"),
    };
    const owner = { stack: "site/a", stackId: "second-id" };
    expect(listDueActions(planUndo({ ...buildSettings(changes), ...owner }, liveObjects))).toEqual([]);
    const unchanged = buildPlan(changes, liveObjects, owner);
    expect([unchanged.actions, listErrors(unchanged)]).toEqual([[], []]);
    expect(listErrors(buildPlan({ ...changes, storageClass: "fast" }, liveObjects, owner))).toEqual([
      "ownership/conflict Ironic os/ironic",
    ]);
    const takeover = buildPlan({ ...changes, takeOver: true }, liveObjects, owner);
    expect([getErrors(takeover), takeover.actions[0].change.body.metadata.annotations[OWNER_ANNOTATION]]).toEqual([
      [],
      expect.stringContaining("second-id"),
    ]);
  });

  test("an owned, renamed or unowned Ironic needs no takeOver", () => {
    const buildAnnotatedState = (annotations) => ({
      ironic: buildObject(IRONIC, "os/ironic", { metadata: { annotations } }),
    });
    const renamedRecord = encodeRecord(
      buildOwnerRecord({ entry: "former", stack: "site/a" }, buildDesiredObjects(changes).ironic),
    );
    expect(
      [
        buildOwnedState("site/a"),
        buildAnnotatedState({ [OWNER_ANNOTATION]: renamedRecord }),
        buildAnnotatedState({}),
      ].flatMap((item) => listOwnerErrors(item)),
    ).toEqual([]);
  });

  test("takeOver reports the previous owner, and rewrites the record", () => {
    const listActions = (stack) =>
      buildPlan({ ...changes, takeOver: true }, buildOwnedState(stack), { stack: "site/a" }).actions;
    expect(listActions("site/a")).toEqual([]);
    const [{ reason, change }] = listActions("site/b");
    expect(reason).toBe("adopt from ironic of the stack site/b");
    expect(change.body.metadata.annotations[OWNER_ANNOTATION]).toContain('"stack":"site/a"');
  });
});
