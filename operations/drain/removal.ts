// Drains a Node that is about to be deleted, so the cordon is not an override.
import { isPodFinished } from "../../kubernetes/kinds.ts";
import { buildPatchRequest, isTerminating } from "../../kubernetes/objects.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import { planEvictions } from "./evictions.ts";
import { isCordoned, isEvictable, type Node, type Pod } from "./pods.ts";

interface RemovalOptions {
  scope: string;
  isKubeletRunning: boolean;
  /** When the run first evicted a pod from the node, in ms by the cluster's clock. */
  firstEvictionAt?: number;
}

/** Cordons `node` and evicts its pods within their disruption budgets. The plan is empty when the node is drained. */
export function planDrainForRemoval(node: Node, pods: Pod[], options: RemovalOptions): Plan {
  const { scope, isKubeletRunning, firstEvictionAt = Infinity } = options;
  const remainingPods = pods
    .filter((pod) => pod.spec.nodeName === node.metadata.name && isEvictable(pod) && !isPodFinished(pod))
    // A replacement that tolerates the cordon would return after each eviction. kubectl also evicts only its first list.
    .filter(({ metadata }) => !(Date.parse(metadata.creationTimestamp) > firstEvictionAt))
    // Only the kubelet completes the deletion of a pod.
    .filter((pod) => isKubeletRunning || !isTerminating(pod));
  const change = buildPatchRequest(node, { spec: { unschedulable: true } });
  const cordon: Action = { verb: "patch", ...toObjectFields(node), reason: "cordon", scope, isDue: true, change };
  const evictions = planEvictions(remainingPods, { scope, isCordoned: isCordoned(node) });
  return mergePlans({ actions: isCordoned(node) ? [] : [cordon] }, evictions);
}
