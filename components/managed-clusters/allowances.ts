// The changes that a preview cannot list, because they depend on a cluster's agent or on an earlier entry.
import { memoizeByIdentity } from "../../lib/memoize.ts";
import { formatList } from "../../lib/text.ts";
import { computeDigest } from "../../reconciler/approval.ts";
import type { ChangeAllowance } from "../../reconciler/change.ts";
import type { ClusterPlan } from "./outputs.ts";
import type { DesiredCluster } from "./settings.ts";

/**
 * `registration` covers recording the agent, approving its CSR and accepting the cluster. `setup` covers the other
 * non-destructive writes. Both include a digest of `cluster`, because the entry's config only names the inventory file.
 */
export const getScopes = memoizeByIdentity((cluster: DesiredCluster) => {
  const suffix = `${cluster.name} ${computeDigest(cluster)}`;
  return { registration: `register ${suffix}`, setup: `set up ${suffix}` };
});

export function planAllowances(clusters: DesiredCluster[], plans: ClusterPlan[]): ChangeAllowance[] {
  const pending = plans.filter(({ state }) => state === "pending");
  // The hub may create the namespace and add-ons of a joining cluster concurrently with this run.
  const joining = plans.filter(
    (plan) => plan.state === "joining" || plan.actions.some(({ verb }) => verb === "accept"),
  );
  const buildClusterAllowances = (
    scopeKey: "registration" | "setup",
    affected: ClusterPlan[],
    text: string,
  ): ChangeAllowance[] => {
    const names = new Set(affected.map(({ name }) => name));
    const nameList = formatList([...names]);
    return clusters.map((cluster) => ({
      scope: getScopes(cluster)[scopeKey],
      text: `${text}: ${names.has(cluster.name) ? nameList : "any listed cluster that an earlier entry affects"}`,
      isOnlyIfDeferred: !names.has(cluster.name),
    }));
  };
  return [
    ...buildClusterAllowances("registration", pending, "approve and accept, on registration"),
    ...buildClusterAllowances("setup", [...pending, ...joining], "apply the declared settings, add-ons and manifests"),
  ];
}
