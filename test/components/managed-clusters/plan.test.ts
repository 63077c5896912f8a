import { describe, expect, test } from "vitest";
import { MANAGED_CLUSTER } from "../../../components/managed-clusters/api.ts";
import { planFleet } from "../../../components/managed-clusters/plan.ts";
import { resolveFleetSettings } from "../../../components/managed-clusters/settings.ts";
import { findUnapprovedChanges, toApproval, toApprovedChanges } from "../../../reconciler/approval.ts";
import { hasWork } from "../../../reconciler/plan.ts";
import { buildObject } from "../../support/objects.ts";

function buildHubState(clusterNames = []) {
  const hub = { unservedKinds: [], server: "https://hub", hasCsrApi: true };
  for (const key of ["csrs", "namespaces", "dependents", "ownedDependents", "workloads"]) hub[key] = new Map();
  return { ...hub, clusters: new Map(clusterNames.map((name) => [name, buildObject(MANAGED_CLUSTER, name)])) };
}

describe("a name in detach", () => {
  async function planDetach(detach, clusterNames, attempts = []) {
    const fleet = await resolveFleetSettings("managedClusters", { detach });
    const plan = planFleet(fleet, buildHubState(clusterNames), { attempts });
    return [hasWork(plan), ...plan.diagnostics.filter(({ severity }) => severity === "warning")];
  }
  const matchWarning = (text) =>
    expect.objectContaining({
      code: "fleet/detach-not-found",
      object: "managedClusters.detach",
      message: expect.stringContaining(text),
    });

  test("that is not on the hub needs no change, and the warning names the nearest cluster", async () => {
    expect(await planDetach(["olso"], ["bergen", "oslo"])).toEqual([false, matchWarning("olso (nearest: oslo).")]);
    expect(await planDetach(["oslo"], [])).toEqual([false, matchWarning(": oslo.")]);
  });

  test("that is on the hub, or that this run has detached, causes no warning", async () => {
    expect(await planDetach(["oslo"], ["oslo"])).toEqual([true]);
    const action = { verb: "detach", object: "ManagedCluster oslo" };
    expect(await planDetach(["oslo"], [], [{ action }])).toEqual([false]);
  });
});

describe("an approved plan", () => {
  /** The errors for `clusters` after a review of `reviewedClusters`. No cluster has registered. */
  async function findUnapprovedActions(reviewedClusters, clusters) {
    const buildPlan = async (config) =>
      planFleet(await resolveFleetSettings("a", config), buildHubState(), { attempts: [] });
    // Without a config digest, as when only the inventory file has changed.
    const approval = toApproval(toApprovedChanges(await buildPlan({ clusters: reviewedClusters })));
    return findUnapprovedChanges(approval, (await buildPlan({ clusters })).actions);
  }

  test.for([
    ["the reviewed cluster", { a: { clusterSet: "edge" } }, undefined],
    ["another cluster", { a: { clusterSet: "edge" }, b: {} }, /create ManagedCluster b/],
    ["another cluster set", { a: { clusterSet: "core" } }, /value.*clusterset/],
    ["another taint", { a: { clusterSet: "edge", taints: "t:NoSelect" } }, /value.*taints/],
  ])("with an allowance for a pending cluster, checks %s", async ([, clusters, pattern]) =>
    expect(await findUnapprovedActions({ a: { clusterSet: "edge" } }, clusters)).toMatchObject(
      pattern ? [{ code: "plan/not-approved", message: expect.stringMatching(pattern) }] : [],
    ),
  );
});
