// Gives a single-replica Deployment a second pod before its only pod is evicted.
import { DEPLOYMENT, isPodFinished, NODE } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, isTerminating, type KubeObject } from "../../kubernetes/objects.ts";
import { type TemporaryOverride, toObjectFields } from "../../reconciler/change.ts";
import { hasOverride } from "../../reconciler/overrides.ts";
import { getErrors, mergePlans, type Plan, type Wait } from "../../reconciler/plan.ts";
import { observePause, planPause } from "../pause/task.ts";
import type { PauseSpec } from "../pause/schema.ts";
import { isCordoned, isPodReady, type Node, type Pod } from "./pods.ts";
import { buildAvailabilityWait, type Controller, listWorkloadPods, type Workload } from "./workloads.ts";

export interface Surge {
  pod: Pod;
  workload: Workload;
  deployment: Controller;
  /** Why two pods of the Deployment must not, or cannot, run at the same time. */
  skipReason?: string;
  /** The Deployment's pods on other Nodes that no concurrent drain evicts before `pod`. */
  replacements: Pod[];
  /** Suspends the controllers that would revert the surge. */
  pausePlan: Plan;
}

type Claim = KubeObject & { spec: { accessModes?: string[] } };

export const SURGE_OVERRIDE = "surge";

/** Undefined unless `pod` serves a Deployment with one replica. */
export async function observeSurge(
  cache: ObjectCache,
  pauseOptions: Omit<PauseSpec, "kind" | "name">,
  pod: Pod,
  workload?: Workload,
): Promise<Surge | undefined> {
  const deployment = workload?.controller;
  if (!workload || deployment?.kind !== DEPLOYMENT.kind || isTerminating(pod) || isPodFinished(pod)) return undefined;
  const isSurging = hasOverride(deployment, SURGE_OVERRIDE);
  if (!isSurging && (deployment.spec.replicas !== 1 || !isPodReady(pod))) return undefined;
  const skipReason = await findSkipReason(cache, pod, deployment);
  // Until the controller has observed the surge, another pod may be one that an earlier scale-down is about to delete.
  const isScaledUp = isSurging && (deployment.status?.observedGeneration ?? 0) >= (deployment.metadata.generation ?? 0);
  const others = (isScaledUp ? await listWorkloadPods(cache, workload) : []).filter(
    ({ spec }) => spec.nodeName !== pod.spec.nodeName,
  );
  const nodes = await Promise.all(
    others.map(async ({ spec: { nodeName: name } }) => (name ? cache.get<Node>({ ...NODE, name }) : undefined)),
  );
  // If both pods are on cordoned Nodes, their names decide which one is evicted first.
  const replacements = others.filter(
    ({ metadata }, index) => !isCordoned(nodes[index]) || metadata.name > pod.metadata.name,
  );
  const pauseSpec = { ...pauseOptions, ...workload.ref };
  const pausePlan = skipReason ? mergePlans() : planPause(pauseSpec, await observePause(pauseSpec, cache));
  return { pod, workload, deployment, skipReason, replacements, pausePlan };
}

async function findSkipReason(cache: ObjectCache, pod: Pod, deployment: Controller): Promise<string | undefined> {
  if (deployment.spec.strategy?.type === "Recreate") return "its strategy is Recreate";
  const scope = { apiVersion: "v1", kind: "PersistentVolumeClaim", namespace: pod.metadata.namespace };
  const names = pod.spec.volumes?.flatMap(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName ?? []) ?? [];
  const claims = await cache.getAll<Claim>(names.map((name) => ({ ...scope, name })));
  const exclusive = claims.find(({ spec }) => !spec.accessModes?.some((mode) => mode.endsWith("Many")));
  return exclusive && `only one Node can mount ${getDisplayName(exclusive)}`;
}

export const SURGE_PATCH = { spec: { replicas: 2 } };

/** The overrides of `surge`. The Deployment is scaled up when its managers are suspended. */
export function planSurge({ pod, deployment, pausePlan }: Surge, scope: string): Partial<Plan> {
  const isPaused =
    pausePlan.waits.length + getErrors(pausePlan).length === 0 &&
    pausePlan.overrides.every(({ target, name }) => hasOverride(target, name));
  const scaleUp: TemporaryOverride = {
    verb: "hold",
    ...toObjectFields(deployment),
    reason: `spec.replicas: 1 → 2, until ${getDisplayName(pod)} is evicted`,
    target: deployment,
    name: SURGE_OVERRIDE,
    isDue: isPaused || hasOverride(deployment, SURGE_OVERRIDE),
    patch: SURGE_PATCH,
    restore: { spec: { replicas: 1 } },
    expectedFields: [[["spec", "replicas"], 2]],
  };
  return {
    overrides: [...pausePlan.overrides, scaleUp].map((override) => ({ ...override, scope })),
    waits: pausePlan.waits,
    diagnostics: pausePlan.diagnostics.filter(({ severity }) => severity !== "info"),
  };
}

/** Undefined once a replacement is available. */
export function buildSurgeWait({ workload, replacements }: Surge, now: number): Wait | undefined {
  const wait = buildAvailabilityWait(workload, replacements, 1, now);
  return wait && { ...wait, state: `on other Nodes, ${wait.state}` };
}
