// Predicts the Eviction API's decision from PodDisruptionBudgets. The API server still enforces every budget.
import { isPodFinished } from "../../kubernetes/kinds.ts";
import {
  type Condition,
  findStatusCondition,
  getDisplayName,
  isTerminating,
  type Kind,
  type KubeObject,
} from "../../kubernetes/objects.ts";
import { type LabelSelector, matchesLabelSelector } from "../../kubernetes/selector.ts";
import { isPodReady, type Pod } from "./pods.ts";

type StatusCounter = "observedGeneration" | "disruptionsAllowed" | "currentHealthy" | "desiredHealthy" | "expectedPods";

export interface DisruptionBudget extends KubeObject {
  spec?: {
    selector?: LabelSelector;
    minAvailable?: number | string;
    maxUnavailable?: number | string;
    unhealthyPodEvictionPolicy?: string;
  };
  status?: Partial<Record<StatusCounter, number>> & { conditions?: Condition[] };
}

export const DISRUPTION_BUDGET: Kind = { apiVersion: "policy/v1", kind: "PodDisruptionBudget" };

/** The budgets that apply to an eviction of `pod`. None applies to a pod that is pending, finished or terminating. */
export function findBudgets(
  pod: KubeObject & { status?: { phase?: string } },
  budgets: DisruptionBudget[],
): DisruptionBudget[] {
  if (pod.status?.phase === "Pending" || isPodFinished(pod) || isTerminating(pod)) return [];
  const { namespace, labels } = pod.metadata;
  return budgets.filter(
    ({ metadata, spec }) =>
      metadata.namespace === namespace && spec?.selector && matchesLabelSelector(spec.selector, labels),
  );
}

/**
 * The budgets that may select one of `pods`, in one pass. The planner then compares each pod only with these, so its
 * cost for each event does not grow with the count of the workloads in a namespace.
 */
export function selectCandidateBudgets(pods: KubeObject[], budgets: DisruptionBudget[]): DisruptionBudget[] {
  const labelValuesByNamespace = new Map<string | undefined, Set<string>>();
  for (const { metadata } of pods) {
    const values = labelValuesByNamespace.getOrInsertComputed(metadata.namespace, () => new Set());
    for (const value of Object.values(metadata.labels ?? {})) values.add(value);
  }
  return budgets.filter(({ metadata, spec }) => {
    const values = labelValuesByNamespace.get(metadata.namespace);
    const { matchLabels = {}, matchExpressions = [] } = spec?.selector ?? {};
    return (
      values &&
      Object.values(matchLabels).every((value) => values.has(value)) &&
      matchExpressions.every((term) => term.operator !== "In" || term.values?.some((value) => values.has(value)))
    );
  });
}

/** Whether `pod` is not ready, and `budget` lets such a pod be evicted without counting a disruption. */
export function isExempt(pod: Pod, { spec, status }: DisruptionBudget): boolean {
  if (isPodReady(pod)) return false;
  const { currentHealthy = 0, desiredHealthy = 0 } = status ?? {};
  return spec?.unhealthyPodEvictionPolicy === "AlwaysAllow" || (desiredHealthy > 0 && currentHealthy >= desiredHealthy);
}

/** Undefined if `budget` allows a disruption now. */
export function describeExhaustion(budget: DisruptionBudget): string | undefined {
  const { disruptionsAllowed = 0, currentHealthy = 0, desiredHealthy = 0 } = budget.status ?? {};
  const name = getDisplayName(budget);
  if (!isStatusCurrent(budget)) return `the disruption controller has not observed ${name}`;
  if (disruptionsAllowed > 0) return undefined;
  return `${name} allows no disruption (healthy pods: ${currentHealthy}, required: ${desiredHealthy})`;
}

/**
 * Why `budget` would allow no disruption even if every pod were healthy, or undefined. `replicas` is the desired
 * pod count of one workload under the budget. `surgeCount` pods will be added to those that the status counts.
 */
export function describePermanentBlock(budget: DisruptionBudget, replicas = 0, surgeCount = 0): string | undefined {
  const { minAvailable, maxUnavailable } = budget.spec ?? {};
  if (maxUnavailable !== undefined && scaleUp(maxUnavailable, 1) === 0) return `maxUnavailable is ${maxUnavailable}`;
  if (maxUnavailable === undefined && minAvailable === undefined)
    return "it sets neither minAvailable nor maxUnavailable";
  const condition = isStatusCurrent(budget) ? findStatusCondition(budget, "DisruptionAllowed") : undefined;
  if (condition?.reason === "SyncFailed") return `its status cannot be computed: ${condition.message}`;
  const podCount = Math.max(budget.status?.expectedPods ?? 0, replicas) + surgeCount;
  if (podCount === 0) return condition && "its pods have no controller with a replica count";
  if (minAvailable === undefined || scaleUp(minAvailable, podCount) < podCount) return undefined;
  return `minAvailable is ${minAvailable}, and the pod count is ${podCount}`;
}

function isStatusCurrent({ metadata, status }: DisruptionBudget): boolean {
  return (status?.observedGeneration ?? 0) >= (metadata.generation ?? 0);
}

/** The disruption controller rounds a percentage of `total` up. */
function scaleUp(value: number | string, total: number): number {
  return typeof value === "number" ? value : Math.ceil((parseInt(value) * total) / 100);
}
