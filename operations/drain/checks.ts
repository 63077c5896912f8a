// The causes that stop a drain: data loss without an opt-in, and budgets that can never allow an eviction.
import { getControllerRef, getDisplayName, getNamespacedName } from "../../kubernetes/objects.ts";
import { createError, createWarning, type Diagnostic, toWarning } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { hasOverride } from "../../reconciler/overrides.ts";
import type { History } from "../../reconciler/step.ts";
import { describePermanentBlock, type DisruptionBudget, findBudgets, isExempt } from "./budgets.ts";
import type { DrainObservation } from "./observe.ts";
import { listLosses, type Loss, type Pod } from "./pods.ts";
import type { DrainSpec } from "./schema.ts";
import { SURGE_OVERRIDE } from "./surge.ts";

const LOSS_ERRORS = {
  deleteEmptyDirData: ["drain/empty-dir", "whose emptyDir data an eviction would delete"],
  deleteUnmanagedPods: ["drain/unmanaged-pod", "that no controller would recreate"],
} as const;

export function checkLosses(spec: DrainSpec, pods: Pod[], entry: string): Diagnostic[] {
  return (Object.keys(LOSS_ERRORS) as Loss[]).flatMap((loss) => {
    const names = pods.filter((pod) => listLosses(pod).includes(loss)).map(getNamespacedName);
    if (spec[loss] || names.length === 0) return [];
    const [code, description] = LOSS_ERRORS[loss];
    const message = `Node ${spec.node} has pods ${description}: ${formatList(names, 30)}.`;
    const hint = `Set ${entry}.${loss}: true to evict them, or exclude them with podSelector.`;
    return createError(code, message, hint, `Node ${spec.node}`);
  });
}

/** The messages name no Node, so that a budget with pods on many Nodes is reported once. */
export function checkBudgets(spec: DrainSpec, observation: DrainObservation, entry: string): Diagnostic[] {
  const diagnostics = observation.pods.flatMap((pod): Diagnostic[] => {
    const budgets = findBudgets(pod, observation.budgets);
    const [budget] = budgets;
    if (!budget) return [];
    const error = budgets.length > 1 ? createOverlapError(budgets) : checkBudget(budget, pod, observation, entry);
    if (!error) return [];
    // An operator may move the pod or change its own budget when the Node is cordoned.
    const isTolerated = spec.acceptBlockingBudgets || budgets.some(getControllerRef);
    return [
      isTolerated ? toWarning({ ...error, hint: "The drain waits until the budget or its pods change." }) : error,
    ];
  });
  return [...new Map(diagnostics.map((diagnostic) => [diagnostic.message, diagnostic])).values()];
}

function createOverlapError(budgets: DisruptionBudget[]): Diagnostic {
  const names = budgets.map(getDisplayName);
  const message = `${names.join(" and ")} select the same pod, and the API server never evicts such a pod.`;
  return createError(
    "drain/overlapping-budgets",
    message,
    "Change the selectors, so that each pod has one budget.",
    names[0],
  );
}

function checkBudget(
  budget: DisruptionBudget,
  pod: Pod,
  observation: DrainObservation,
  entry: string,
): Diagnostic | undefined {
  if (isExempt(pod, budget)) return undefined;
  const surge = observation.surges.find((candidate) => candidate.pod === pod && !candidate.skipReason);
  const controller = observation.workloads.get(pod.metadata.uid)?.controller;
  const surgeCount = surge && !hasOverride(surge.deployment, SURGE_OVERRIDE) ? 1 : 0;
  const reason = describePermanentBlock(budget, controller?.spec.replicas, surgeCount);
  if (!reason) return undefined;
  const isSurgeEffective =
    controller?.kind === "Deployment" && controller.spec.replicas === 1 && !describePermanentBlock(budget, 1, 1);
  const hint =
    `Relax the budget, or add replicas${isSurgeEffective ? `, or set ${entry}.surge: true` : ""}. ` +
    "If an operator changes the budget after the cordon, set acceptBlockingBudgets: true.";
  const object = getDisplayName(budget);
  return createError("drain/blocking-budget", `${object} can never allow an eviction: ${reason}.`, hint, object);
}

export function checkSkippedSurges({ surges }: DrainObservation): Diagnostic[] {
  return surges.flatMap(({ deployment, skipReason }) => {
    const object = getDisplayName(deployment);
    const message = `${object} gets no second pod, because ${skipReason}. It is unavailable until its pod is replaced.`;
    return skipReason ? createWarning("drain/surge-skipped", message, undefined, object) : [];
  });
}

/** As for kubectl, an eviction in a terminating Namespace is retried, although the API server answers 403. */
export function checkFailedEvictions({ attempts }: History): Diagnostic[] {
  return attempts.flatMap(({ action, error }) => {
    if (action.verb !== "drain" || !error) return [];
    return error.isStale || error.isTransient || error.isNamespaceUnavailable ? [] : error.diagnostics;
  });
}
