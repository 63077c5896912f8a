// The workloads of evicted pods, and their availability. Pods are counted, because a status can predate an eviction.
import { DEPLOYMENT, hasKind, STATEFUL_SET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  describeCondition,
  findStatusCondition,
  getControllerRef,
  getDisplayName,
  isTerminating,
  type Kind,
  type KubeObject,
  type ObjectRef,
} from "../../kubernetes/objects.ts";
import { type LabelSelector, matchesLabelSelector } from "../../kubernetes/selector.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { isPodReady, type Pod, POD_QUERY } from "./pods.ts";

export interface Controller extends KubeObject {
  spec: { replicas?: number; selector?: LabelSelector; minReadySeconds?: number; strategy?: { type?: string } };
  status?: { observedGeneration?: number };
}

export interface Workload {
  ref: ObjectRef;
  /** Undefined for a kind that is not in `SCALABLE_KINDS`, and for a controller that was deleted. */
  controller?: Controller;
}

const REPLICA_SET: Kind = { apiVersion: "apps/v1", kind: "ReplicaSet" };
const SCALABLE_KINDS = [DEPLOYMENT, REPLICA_SET, STATEFUL_SET];

/** The existing controllers among `refs`, by display name. Every Node shares the one list of each kind. */
export async function readControllers(
  cache: ObjectCache,
  refs: ObjectRef[],
  kinds = SCALABLE_KINDS,
): Promise<Map<string, Controller>> {
  const lists = kinds.map(async (kind) => {
    const names = new Set(refs.filter((ref) => hasKind(ref, kind)).map(({ name }) => name));
    if (names.size === 0) return [];
    const objects = await cache.list<Controller>({ ...kind, omit: ["metadata.managedFields", "spec.template"] });
    return objects.filter(({ metadata }) => names.has(metadata.name));
  });
  return new Map((await Promise.all(lists)).flat().map((controller) => [getDisplayName(controller), controller]));
}

export function getControllerObjectRef(object: KubeObject): ObjectRef | undefined {
  const owner = getControllerRef(object);
  return (
    owner && { apiVersion: owner.apiVersion, kind: owner.kind, namespace: object.metadata.namespace, name: owner.name }
  );
}

/** The workload of each pod that runs until it is deleted, by the pod's UID. A Deployment replaces its ReplicaSet. */
export async function observeWorkloads(cache: ObjectCache, pods: Pod[]): Promise<Map<string, Workload>> {
  const owners = pods.flatMap((pod) => {
    const ref = getControllerObjectRef(pod);
    return ref && pod.spec.restartPolicy === "Always" && ref.kind !== "DaemonSet" ? { uid: pod.metadata.uid, ref } : [];
  });
  const replicaSets = await readControllers(
    cache,
    owners.map(({ ref }) => ref),
    [REPLICA_SET],
  );
  const roots = owners.map(({ uid, ref }) => {
    const replicaSet = replicaSets.get(getDisplayName(ref));
    const parent = replicaSet && getControllerObjectRef(replicaSet);
    return { uid, ref: parent && hasKind(parent, DEPLOYMENT) ? parent : ref };
  });
  const controllers = await readControllers(
    cache,
    roots.map(({ ref }) => ref),
  );
  return new Map(roots.map(({ uid, ref }) => [uid, { ref, controller: findController(controllers, ref) }]));
}

/** A custom resource can have the kind and the name of a built-in controller. */
export function findController(controllers: Map<string, Controller>, ref: ObjectRef): Controller | undefined {
  const controller = controllers.get(getDisplayName(ref));
  return controller && hasKind(controller, ref) ? controller : undefined;
}

/** The pods of `workload` on every Node, without those that are terminating. */
export async function listWorkloadPods(cache: ObjectCache, { ref, controller }: Workload): Promise<Pod[]> {
  const selector = controller?.spec.selector;
  const omit = [...POD_QUERY.omit, "metadata.managedFields"];
  const pods = await cache.list<Pod>({ ...POD_QUERY, omit, namespace: ref.namespace, labels: selector?.matchLabels });
  return pods.filter((pod) => {
    const owner = getControllerRef(pod);
    const isOwned =
      controller?.kind === DEPLOYMENT.kind
        ? owner?.kind === REPLICA_SET.kind && matchesLabelSelector(selector, pod.metadata.labels)
        : owner?.kind === ref.kind && owner.name === ref.name;
    return isOwned && !isTerminating(pod);
  });
}

/** The most pods that `workload` can have. That count is unknown for a custom controller. */
export function getDesiredCount({ ref, controller }: Workload): number {
  if (!SCALABLE_KINDS.some((kind) => hasKind(ref, kind))) return Infinity;
  return controller && !isTerminating(controller) ? (controller.spec.replicas ?? 1) : 0;
}

/** Undefined if `requiredCount` of `pods` have been ready for the workload's `minReadySeconds` at the time `now`. */
export function buildAvailabilityWait(
  workload: Workload,
  pods: Pod[],
  requiredCount: number,
  now: number,
): Wait | undefined {
  const minReadyMs = (workload.controller?.spec.minReadySeconds ?? 0) * 1000;
  const remainingTimes = pods.filter(isPodReady).map((pod) => {
    const readyAt = Date.parse(findStatusCondition(pod, "Ready")?.lastTransitionTime ?? "");
    return minReadyMs && (readyAt + minReadyMs - now || 0);
  });
  const availableCount = remainingTimes.filter((ms) => ms <= 0).length;
  if (availableCount >= requiredCount) return undefined;
  const unreadyPod = pods.find((pod) => !isPodReady(pod));
  const count = `${availableCount} of ${requiredCount} pods are available`;
  return {
    object: getDisplayName(workload.ref),
    state: unreadyPod ? `${count}; ${describeUnreadyPod(unreadyPod)}` : count,
    requeueAfterMs: remainingTimes.filter((ms) => ms > 0).toSorted((first, second) => first - second)[0],
  };
}

function describeUnreadyPod(pod: Pod): string {
  const condition = ["PodScheduled", "Ready"]
    .map((type) => findStatusCondition(pod, type))
    .find((candidate) => candidate?.status === "False");
  return `${getDisplayName(pod)}: ${condition ? describeCondition(condition) : (pod.status?.phase ?? "Pending")}`;
}
