import { expect, test } from "vitest";
import { checkOwnership, compareOwners, decodeOwner, encodeOwner } from "../../reconciler/ownership.ts";

const CURRENT = { entry: "guests.lab", stack: "runbooks/production", stackId: "1" };

test.for([
  // Recorded owner, expected relation, and whether it is a conflict without and with planned changes.
  [undefined, "none", false, false],
  [CURRENT, "same", false, false],
  [{ entry: CURRENT.entry }, "same", false, false],
  [{ ...CURRENT, stackId: undefined }, "same", false, false],
  [{ ...CURRENT, entry: "guests.renamed" }, "otherEntry", false, false],
  [{ ...CURRENT, stackId: "2" }, "otherStackId", false, true],
  [{ ...CURRENT, entry: "guests.renamed", stackId: "2" }, "otherStackId", false, true],
  [{ ...CURRENT, stack: "runbooks/staging" }, "otherStack", true, true],
])("the recorded owner %j is %s", ([recorded, expectedRelation, ...expectedConflicts]) => {
  const hasConflict = (current, hasChanges) => checkOwnership(current, [["Domain a", recorded]], hasChanges).length > 0;
  expect(compareOwners(CURRENT, recorded)).toBe(expectedRelation);
  expect([hasConflict(CURRENT, false), hasConflict(CURRENT, true)]).toEqual(expectedConflicts);
  expect(hasConflict({ ...CURRENT, takeOver: true }, true)).toBe(false);
});

test("conflicts are grouped by owner", () => {
  const objects = ["a", "b", "a"].map((stack, index) => [`Domain ${index}`, { stack }]);
  expect(checkOwnership(CURRENT, objects, true)).toMatchObject([
    { code: "ownership/conflict", message: expect.stringContaining("Domain 0, Domain 2") },
    { code: "ownership/conflict", object: "Domain 1" },
  ]);
});

test.for([
  ["ingressCutovers.main", { entry: "ingressCutovers.main" }],
  ["cutover in place in runbooks/production", { entry: "cutover in place", stack: "runbooks/production" }],
  ["cutover in place", { entry: "cutover in place" }],
])("the stored owner %j round-trips", ([text, owner]) => {
  expect([decodeOwner(text), encodeOwner(owner)]).toEqual([owner, text]);
});
