// Simulated Nodes and their kubelets, for the real scheduler and workload controllers.
import { randomUUID } from "node:crypto";
import { NODE, POD } from "../kubernetes/kinds.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import {
  buildPatchRequest,
  getControllerRef,
  isTerminating,
  type KubeObject,
  type WriteRequest,
} from "../kubernetes/objects.ts";
import { type Pod, syncPods } from "./kubelet.ts";
import { buildManifest, type Manifest } from "./manifests.ts";
import type { Simulator } from "./simulator.ts";

interface Node extends KubeObject {
  spec: { taints?: { key: string }[] };
  status: { nodeInfo: { bootID: string } };
}

type Budget = KubeObject & { status: { disruptedPods?: Record<string, string> } };

export const NODE_CONTROLLERS = ["disruption", "statefulset", "daemonset"];
/** On a Node: a new value reboots the Node, and becomes its `bootID`. */
export const BOOT_ID_ANNOTATION = "sandbox.test/boot-id";
/** On a pod: the milliseconds from its scheduling to its readiness, and from its deletion to its exit. The default is 0. */
export const DELAY_ANNOTATIONS = { startup: "sandbox.test/startup-ms", shutdown: "sandbox.test/shutdown-ms" };

const NOT_READY_TAINT = "node.kubernetes.io/not-ready";
const BUDGET_POLL_MS = 20;

/** A ready Node. `status` replaces fields of its status, such as `addresses` and `daemonEndpoints`. */
export function buildNode(name: string, labels: Record<string, string> = {}, status: object = {}): Manifest {
  const capacity = { cpu: "64", memory: "256Gi", pods: "250" };
  return buildManifest(NODE, name, {
    metadata: { labels: { "kubernetes.io/hostname": name, ...labels } },
    status: {
      capacity,
      allocatable: capacity,
      conditions: [{ type: "Ready", status: "True", reason: "KubeletReady" }],
      nodeInfo: { bootID: randomUUID() },
      ...status,
    },
  });
}

/** Reboots Nodes on request, and removes the taint that admission adds to a new Node, as the lifecycle controller would. */
export async function simulateNodes(cache: ObjectCache): Promise<void> {
  const writes = (await cache.list<Node>(NODE)).flatMap((node): WriteRequest[] => {
    const taints = node.spec.taints ?? [];
    if (taints.some(({ key }) => key === NOT_READY_TAINT))
      return [buildPatchRequest(node, { spec: { taints: taints.filter(({ key }) => key !== NOT_READY_TAINT) } })];
    const bootID = node.metadata.annotations?.[BOOT_ID_ANNOTATION];
    if (bootID === undefined || bootID === node.status.nodeInfo.bootID) return [];
    return [{ ...buildPatchRequest(node, { status: { nodeInfo: { bootID } } }), subresource: "status" }];
  });
  await Promise.allSettled(writes.map((write) => cache.write(write)));
}

/** The kubelets of all Nodes. They ignore unscheduled pods, and apply `DELAY_ANNOTATIONS`. */
export function createNodeKubelets(): Simulator {
  let deadlines = new Map<string, number>();
  return async (cache) => {
    const pods = await cache.list<Pod>({ ...POD, omit: ["metadata.managedFields"] });
    const now = performance.now();
    const transitions = pods
      .filter((pod) => pod.spec.nodeName && (isTerminating(pod) || pod.status.phase === "Pending"))
      .map((pod) => {
        const annotation = DELAY_ANNOTATIONS[isTerminating(pod) ? "shutdown" : "startup"];
        const key = `${pod.metadata.uid} ${annotation}`;
        return { pod, key, deadline: deadlines.get(key) ?? now + Number(pod.metadata.annotations?.[annotation] ?? 0) };
      });
    deadlines = new Map(transitions.map(({ key, deadline }) => [key, deadline]));
    const { due = [], later = [] } = Object.groupBy(transitions, ({ deadline }) => (deadline <= now ? "due" : "later"));
    const duePods = due.map(({ pod }) => pod);
    const unobserved = await listUnobservedEvictions(cache, duePods);
    await syncPods(
      cache,
      duePods.filter((pod) => !unobserved.includes(pod)),
    );
    const nextDeadline = Math.min(...later.map(({ deadline }) => deadline));
    return Math.min(nextDeadline - performance.now(), unobserved.length > 0 ? BUDGET_POLL_MS : Infinity);
  };
}

/**
 * The StatefulSet pods whose eviction the disruption controller has not observed. If such a pod exited at once, unlike
 * a real one, the controller would count its successor of the same name as disrupted for two minutes.
 */
async function listUnobservedEvictions({ client }: ObjectCache, pods: Pod[]): Promise<Pod[]> {
  const evicted = pods.filter((pod) => isTerminating(pod) && getControllerRef(pod)?.kind === "StatefulSet");
  if (evicted.length === 0) return [];
  const { items } = await client.list<Budget>({ apiVersion: "policy/v1", kind: "PodDisruptionBudget" });
  return evicted.filter(({ metadata }) => items.some(({ status }) => status.disruptedPods?.[metadata.name]));
}
