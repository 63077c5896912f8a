import { expect, test } from "vitest";
import { DEPLOYMENT } from "../../kubernetes/kinds.ts";
import { buildDeleteRequest, buildPatchRequest } from "../../kubernetes/objects.ts";
import { checkApprovedPlan } from "../../pulumi/approved-plan.ts";
import {
  findUnapprovedChanges,
  toApproval,
  toApprovedChanges,
  UNPLANNED_ALLOWANCE,
} from "../../reconciler/approval.ts";
import { toObjectFields } from "../../reconciler/change.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import { buildObject } from "../support/objects.ts";

const web = buildObject(DEPLOYMENT, "shop/web");
const buildPatch = (spec, target = web, fields) => ({
  verb: "patch",
  ...toObjectFields(target),
  reason: "reason",
  change: buildPatchRequest(target, { spec }),
  ...fields,
});
const withMetadata = (metadata) => buildObject(DEPLOYMENT, "shop/web", { metadata });
const reviewed = buildPatch({ replicas: 5, paused: true });
const scaleDown = buildPatch({ replicas: 0 }, web, { scope: "scale" });
const deletion = { verb: "delete", ...toObjectFields(web), reason: "reason", change: buildDeleteRequest(web) };
const start = { verb: "start", object: "Domain a", reason: "reason", change: {} };
const allowance = { allowances: [{ scope: "scale", text: "scale" }] };
const reviewedConfig = { timeout: "1m", allowRunning: true };
const editedConfig = { config: { timeout: "2m", allowRunning: true } };

test.for([
  ["the same values", true, {}, reviewed],
  ["fewer values, with an edited config", true, {}, buildPatch({ replicas: 5 }), editedConfig],
  ["a new opt-in", false, {}, reviewed, { config: { ...reviewedConfig, takeOver: true } }],
  ["a removed opt-in", true, {}, reviewed, { config: { timeout: "1m" } }],
  ["a later resourceVersion", true, {}, buildPatch({ replicas: 5 }, withMetadata({ resourceVersion: "2" }))],
  ["a recreated object", false, {}, buildPatch({ replicas: 5 }, withMetadata({ uid: "other" }))],
  ["another value", false, {}, scaleDown],
  ["another field", false, {}, buildPatch({ replicas: 5, minReadySeconds: 1 })],
  ["another verb", false, {}, deletion],
  ["another value under an allowance", true, allowance, scaleDown],
  ["an allowance in the preflight", false, allowance, scaleDown, { isPreflight: true }],
  ["an allowance with fixed values", false, allowance, { ...scaleDown, hasFixedValues: true }],
  ["an allowance with an edited config", false, allowance, scaleDown, editedConfig],
  ["a change without values", true, { actions: [start] }, start],
  ["a change without values, with an edited config", false, { actions: [start] }, start, editedConfig],
  ["a change of an unplanned step", true, { allowances: [UNPLANNED_ALLOWANCE] }, start],
  ["a deletion of an unplanned step", false, { allowances: [UNPLANNED_ALLOWANCE] }, deletion],
  ["another value under format 1", true, {}, scaleDown, { isFormat1: true }],
  ["another action under format 1", false, {}, start, { isFormat1: true }],
  ["a record update under format 1", true, {}, { ...start, isRecordUpdate: true }, { isFormat1: true }],
  ["a record update", false, {}, { ...start, isRecordUpdate: true }],
])("approval of %s: %s", ([, isApproved, plan, action, { config = reviewedConfig, isPreflight, isFormat1 } = {}]) => {
  const changes = toApprovedChanges(mergePlans({ actions: [reviewed] }, plan), reviewedConfig);
  const approval = toApproval(isFormat1 ? { keys: changes.keys, scopes: changes.scopes } : changes, config);
  expect(findUnapprovedChanges(approval, [action], isPreflight)).toHaveLength(isApproved ? 0 : 1);
});

test("a plan of format 1 needs no step for a manifest or a command, and allows no unlisted action", async () => {
  const approvedPlan = { format: 1, steps: {} };
  const step = { name: "commands.backup.check", step: {}, config: "{}", hasUpstreamResources: true };
  expect(await checkApprovedPlan(approvedPlan, { ...step, plan: mergePlans() })).toEqual([]);
  expect(await checkApprovedPlan(approvedPlan, { ...step, plan: mergePlans({ actions: [reviewed] }) })).toHaveLength(1);
});
