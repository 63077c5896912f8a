// The evictions of one Node's pods, for a procedure's `drain` and for the removal of an OKD node.
import {
  buildEvictionRequest,
  describeTermination,
  getDisplayName,
  getObjectRef,
  isTerminating,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import { describeExhaustion, type DisruptionBudget, findBudgets, isExempt } from "./budgets.ts";
import { listLosses, LOSSES, type Pod } from "./pods.ts";
import type { DrainSpec } from "./schema.ts";

interface EvictionOptions extends Partial<Pick<DrainSpec, "disableEviction" | "gracePeriodSeconds">> {
  scope: string;
  isCordoned: boolean;
  /** Without them, the API server's rejections delay the evictions. */
  budgets?: DisruptionBudget[];
  /** Why a pod may not be evicted yet, by the pod's UID. */
  blockers?: Map<string, string>;
}

/** Evicts each of `pods` as soon as its budget allows, and waits until the pod is deleted. */
export function planEvictions(pods: Pod[], options: EvictionOptions): Plan {
  const { scope, isCordoned, budgets = [], blockers, disableEviction, gracePeriodSeconds } = options;
  const usedBudgets = new Set<DisruptionBudget | undefined>();
  const plans = pods.map((pod): Partial<Plan> => {
    const object = getDisplayName(pod);
    if (isTerminating(pod))
      return { waits: [{ object, state: pod.metadata.finalizers?.length ? describeTermination(pod) : "terminating" }] };
    const budget = findBudgets(pod, budgets).find((candidate) => !isExempt(pod, candidate));
    const blocker = blockers?.get(pod.metadata.uid) ?? (budget && describeExhaustion(budget));
    // Concurrent evictions conflict on their budget's status, and the API server then sleeps for 500 ms.
    const isDue = isCordoned && !blocker && !usedBudgets.has(budget);
    if (budget && isDue) usedBudgets.add(budget);
    const operation = disableEviction ? "delete, ignoring PodDisruptionBudgets," : "evict";
    const action: Action = {
      verb: "drain",
      ...toObjectFields(pod),
      reason: [`${operation} from ${pod.spec.nodeName}`, ...listLosses(pod).map((loss) => LOSSES[loss])].join("; "),
      scope,
      values: {
        ...(disableEviction && { disableEviction }),
        ...(gracePeriodSeconds !== undefined && { gracePeriodSeconds }),
      },
      isDue,
      change: buildRemovalRequest(pod, options),
    };
    return { actions: [action], waits: blocker ? [{ object, state: blocker }] : [] };
  });
  return mergePlans(...plans);
}

function buildRemovalRequest(pod: Pod, { disableEviction, gracePeriodSeconds }: EvictionOptions): WriteRequest {
  const deleteOptions = { preconditions: { uid: pod.metadata.uid }, gracePeriodSeconds };
  if (disableEviction) return { verb: "delete", ref: getObjectRef(pod), body: deleteOptions };
  const eviction = buildEvictionRequest(pod);
  return { ...eviction, body: { ...eviction.body, deleteOptions } };
}
