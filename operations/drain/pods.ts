// Which pods a drain evicts, and what their eviction destroys. The rules are those of `kubectl drain`.
import type { ObjectQuery } from "../../kubernetes/client.ts";
import { DAEMON_SET, hasKind, isPodFinished, POD } from "../../kubernetes/kinds.ts";
import {
  type Condition,
  findStatusCondition,
  getControllerRef,
  isTerminating,
  type KubeObject,
} from "../../kubernetes/objects.ts";
import { getFieldValue } from "../../lib/field-path.ts";

export interface Pod extends KubeObject {
  spec: {
    nodeName?: string;
    restartPolicy?: string;
    tolerations?: { key?: string; operator?: string; effect?: string }[];
    volumes?: { emptyDir?: object; persistentVolumeClaim?: { claimName: string } }[];
  };
  status?: { phase?: string; conditions?: Condition[] };
}

export type Node = KubeObject & { spec?: { unschedulable?: boolean }; status?: { conditions?: Condition[] } };

export const POD_QUERY: ObjectQuery & { omit: string[] } = {
  ...POD,
  omit: ["spec.containers", "spec.initContainers", "status.containerStatuses"],
};

/** What an eviction can destroy, by the config key that allows it. */
export const LOSSES = {
  deleteUnmanagedPods: "no controller recreates this pod",
  deleteEmptyDirData: "its emptyDir data is deleted",
};

export type Loss = keyof typeof LOSSES;

const MIRROR_ANNOTATION = "kubernetes.io/config.mirror";

function isDaemonSetPod(pod: Pod): boolean {
  const controller = getControllerRef(pod);
  return controller !== undefined && hasKind(controller, DAEMON_SET);
}

/** A static pod, or a running pod of a DaemonSet that exists, would be recreated on the same Node. */
export function isEvictable(pod: Pod, hasDaemonSet = true): boolean {
  if (pod.metadata.annotations?.[MIRROR_ANNOTATION] !== undefined) return false;
  return !isDaemonSetPod(pod) || !hasDaemonSet || isPodFinished(pod);
}

/** `pod` is evictable, so if a DaemonSet controls it and it still runs, that DaemonSet was deleted. */
export function listLosses(pod: Pod): Loss[] {
  if (isPodFinished(pod) || isTerminating(pod)) return [];
  const losses: Loss[] = [];
  if (!getControllerRef(pod) || isDaemonSetPod(pod)) losses.push("deleteUnmanagedPods");
  if (pod.spec.volumes?.some(({ emptyDir }) => emptyDir)) losses.push("deleteEmptyDirData");
  return losses;
}

/** Whether a pod like `pod` can start on a cordoned Node: it tolerates the cordon, or its creator has set `spec.nodeName`. */
export function bypassesCordon({ metadata, spec }: Pod): boolean {
  const isTolerating = spec.tolerations?.some(
    ({ key, operator, effect }) =>
      (key ? key === "node.kubernetes.io/unschedulable" : operator === "Exists") &&
      (!effect || effect === "NoSchedule"),
  );
  // The scheduler's Binding adds no managed field.
  const isPreassigned = metadata.managedFields?.some(({ fieldsV1 }) =>
    getFieldValue(fieldsV1, ["f:spec", "f:nodeName"]),
  );
  return Boolean(isTolerating) || Boolean(isPreassigned);
}

export function isPodReady(pod: Pod): boolean {
  return !isTerminating(pod) && findStatusCondition(pod, "Ready")?.status === "True";
}

export function isCordoned(node: Node | undefined): boolean {
  return node?.spec?.unschedulable === true;
}
