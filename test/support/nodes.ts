// Helpers for the tests of a sandbox with Nodes.
import { expect } from "vitest";
import { CONFIG_MAP, DAEMON_SET, DEPLOYMENT, NODE, POD, SECRET, STATEFUL_SET } from "../../kubernetes/kinds.ts";
import { getObjectRef } from "../../kubernetes/objects.ts";
import { createObjects } from "../../sandbox/manifests.ts";
import { deleteAllObjects, patchObject } from "./sandbox.ts";

const BUDGET = { apiVersion: "policy/v1", kind: "PodDisruptionBudget" };
const REPLICA_SET = { apiVersion: "apps/v1", kind: "ReplicaSet" };

export const listPods = async ({ client }, app) => (await client.list({ ...POD, labels: app && { app } })).items;
export const listNodes = async ({ client }) => (await client.list(NODE)).items;

export async function listCordonedNodes(sandbox) {
  return (await listNodes(sandbox)).filter(({ spec }) => spec.unschedulable).map(({ metadata }) => metadata.name);
}

export async function setCordoned(sandbox, name, isCordoned) {
  await patchObject(sandbox, { ...NODE, name }, { spec: { unschedulable: isCordoned } });
}

/** A pod spec with which the scheduler chooses the Node `name`, unless that Node is cordoned. */
export function preferNode(name) {
  const preference = { matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values: [name] }] };
  return {
    affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] } },
    // Any constraint replaces the scheduler's default spreading.
    topologySpreadConstraints: [
      { topologyKey: "kubernetes.io/hostname", maxSkew: 9, whenUnsatisfiable: "DoNotSchedule" },
    ],
  };
}

/** Replaces every workload with `manifests`, and waits until `podCount` pods run and each budget has counted them. */
export async function resetWorkloads(sandbox, podCount, manifests) {
  await deleteAllObjects(sandbox, BUDGET, DEPLOYMENT, REPLICA_SET, STATEFUL_SET, DAEMON_SET, POD, CONFIG_MAP, SECRET);
  const metadata = { labels: { "pulumi-runbooks/held": null }, annotations: null };
  for (const node of await listNodes(sandbox))
    await patchObject(sandbox, getObjectRef(node), { metadata, spec: { unschedulable: null } });
  await createObjects(sandbox.client, ...manifests);
  const countRunningPods = async (app) =>
    (await listPods(sandbox, app)).filter(({ status }) => status.phase === "Running").length;
  await expect.poll(() => countRunningPods()).toBe(podCount);
  for (const {
    metadata: { name },
    spec,
  } of manifests.filter(({ kind }) => kind === BUDGET.kind)) {
    const readStatus = async () => (await sandbox.client.get({ ...BUDGET, namespace: "default", name })).status;
    const currentHealthy = await countRunningPods(spec.selector.matchLabels.app);
    await expect.poll(readStatus).toMatchObject({ observedGeneration: 1, currentHealthy });
  }
}
