import { type Condition, findStatusCondition, type KubeObject } from "../objects.ts";

type StatusCounter =
  | "observedGeneration"
  | "replicas"
  | "updatedReplicas"
  | "availableReplicas"
  | "desiredNumberScheduled"
  | "currentNumberScheduled"
  | "updatedNumberScheduled"
  | "numberAvailable";

/** A Deployment, a StatefulSet or a DaemonSet. */
export interface Workload extends KubeObject {
  spec: {
    replicas?: number;
    paused?: boolean;
    updateStrategy?: { type?: string; rollingUpdate?: { partition?: number } };
    template: { metadata?: { labels?: Record<string, string>; annotations?: Record<string, string> } };
  };
  status?: Partial<Record<StatusCounter, number>> & {
    currentRevision?: string;
    updateRevision?: string;
    conditions?: Condition[];
  };
}

/** Returns undefined once exactly the desired pods exist, and all are updated and available. */
export function describePendingRollout(workload: Workload): string | undefined {
  if (!isGenerationObserved(workload)) return "the controller has not observed the latest generation";
  const { kind, spec, status = {} } = workload;
  if (kind === "DaemonSet") return describePendingDaemonSet(status);

  const desiredCount = spec.replicas ?? 1;
  const { replicas = 0, updatedReplicas, availableReplicas, currentRevision, updateRevision } = status;
  const skippedCount = kind === "StatefulSet" ? countSkippedPods(spec) : 0;
  const isRevisionPending = skippedCount === 0 && currentRevision !== updateRevision;
  return (
    describeMissingPods(updatedReplicas, desiredCount - skippedCount, "updated") ??
    (replicas > desiredCount ? `${replicas - desiredCount} old pods remain` : undefined) ??
    describeMissingPods(availableReplicas, desiredCount, "available") ??
    (isRevisionPending ? "currentRevision differs from updateRevision" : undefined)
  );
}

function describePendingDaemonSet(status: NonNullable<Workload["status"]>): string | undefined {
  const desiredCount = status.desiredNumberScheduled;
  if (desiredCount === undefined) return "status.desiredNumberScheduled is not set";
  return (
    describeMissingPods(status.currentNumberScheduled, desiredCount, "scheduled") ??
    describeMissingPods(status.updatedNumberScheduled, desiredCount, "updated") ??
    describeMissingPods(status.numberAvailable, desiredCount, "available")
  );
}

/** The StatefulSet controller updates no pod under `OnDelete`, and none below the partition. */
function countSkippedPods({ updateStrategy }: Workload["spec"]): number {
  return updateStrategy?.type === "OnDelete" ? Infinity : (updateStrategy?.rollingUpdate?.partition ?? 0);
}

/** Whether `workload` is scaled to zero or matches no node. Its rollout is then complete although no pod runs. */
export function hasZeroDesiredPods({ spec, status }: Workload): boolean {
  return (spec.replicas ?? status?.desiredNumberScheduled) === 0;
}

/** The controller's message if the current rollout has exceeded its progress deadline. Only a Deployment has one. */
export function getRolloutFailure(workload: Workload): string | undefined {
  const progress = findStatusCondition(workload, "Progressing");
  return isGenerationObserved(workload) && progress?.reason === "ProgressDeadlineExceeded"
    ? (progress.message ?? progress.reason)
    : undefined;
}

function isGenerationObserved({ metadata, status }: Workload): boolean {
  return (status?.observedGeneration ?? 0) >= (metadata.generation ?? 0);
}

function describeMissingPods(count = 0, desiredCount: number, state: string): string | undefined {
  return count < desiredCount ? `${count} of ${desiredCount} pods are ${state}` : undefined;
}
