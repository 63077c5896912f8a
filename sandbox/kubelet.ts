// A simulated kubelet. No container runs: a pod becomes ready immediately, and a Job's pod succeeds immediately.
import { POD } from "../kubernetes/kinds.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import {
  buildPatchRequest,
  getObjectRef,
  isTerminating,
  type KubeObject,
  type WriteRequest,
} from "../kubernetes/objects.ts";
import { toKubernetesTimestamp } from "../reconciler/records.ts";

type Container = { name: string; image: string };

export interface Pod extends KubeObject {
  spec: { nodeName?: string; restartPolicy: string; containers: [Container, ...Container[]] };
  status: { phase: string };
}

export const IMAGES = {
  neverReady: "sandbox.test/never-ready",
  neverDone: "sandbox.test/never-done",
  /** A `KubeletServer` runs the container's command. */
  process: "sandbox.test/process",
  /** A `KubeletServer` reports that the pull failed. */
  missing: "sandbox.test/missing",
};

export async function simulateKubelet(cache: ObjectCache): Promise<void> {
  await syncPods(cache, await cache.list<Pod>(POD));
}

/** Starts each pending pod of `pods`, and completes the deletion of each terminating pod. */
export async function syncPods(cache: ObjectCache, pods: Pod[]): Promise<void> {
  const writes = pods.flatMap((pod): WriteRequest[] => {
    if (isTerminating(pod)) {
      // A new pod may already have the same name.
      const body = { gracePeriodSeconds: 0, preconditions: { uid: pod.metadata.uid } };
      return pod.metadata.finalizers?.length ? [] : [{ verb: "delete", ref: getObjectRef(pod), body }];
    }
    const { image } = pod.spec.containers[0];
    if (pod.status.phase !== "Pending" || [IMAGES.neverReady, IMAGES.process, IMAGES.missing].includes(image))
      return [];
    const isDone = pod.spec.restartPolicy !== "Always" && image !== IMAGES.neverDone;
    // Without lastTransitionTime, a pod never satisfies minReadySeconds.
    const conditions = [{ type: "Ready", status: "True", lastTransitionTime: toKubernetesTimestamp(cache.now()) }];
    const containerStatuses = pod.spec.containers.map(({ name }) => ({ name, ready: true, state: { running: {} } }));
    const status = isDone ? { phase: "Succeeded" } : { phase: "Running", conditions, containerStatuses };
    // The resourceVersion precondition preserves a status that a test has set meanwhile.
    return [{ ...buildPatchRequest(pod, { status }), subresource: "status" }];
  });
  // A pod can be deleted between the list and the write.
  await Promise.allSettled(writes.map((write) => cache.write(write)));
}
