// Interprets the pods of a Job, and the Events of both.
import { isPodFinished } from "../../kubernetes/kinds.ts";
import { getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";

interface ContainerStatus {
  name: string;
  state?: { waiting?: { reason?: string; message?: string }; running?: object; terminated?: { exitCode: number } };
}

export interface Pod extends KubeObject {
  spec: {
    nodeName?: string;
    containers: { name: string }[];
    initContainers?: { name: string; restartPolicy?: string }[];
  };
  status?: { phase?: string; initContainerStatuses?: ContainerStatus[]; containerStatuses?: ContainerStatus[] };
}

export interface Event extends KubeObject {
  involvedObject: { uid?: string };
  reason?: string;
  message?: string;
}

const START_ERROR_REASON =
  /^(ErrImagePull|ImagePullBackOff|ErrImageNeverPull|InvalidImageName|CreateContainerConfigError)$/;
/** The kubelet or the Job controller recovers from these causes without a change of the config. */
const TRANSIENT_CAUSE = /QPS exceeded|timed out waiting|exceeded quota/;
const MISSING_VOLUME_SOURCE = /(secret|configmap) "[^"]+" not found|references non-existent/;

/** Why a pod of `job` cannot start until its image or its config is corrected. */
export function findStartError(job: KubeObject, pods: Pod[], events: Event[]): string | undefined {
  const activePods = pods.filter((pod) => !isPodFinished(pod));
  const findMessages = ({ metadata }: KubeObject, reason: string, pattern: RegExp): string[] =>
    events
      .filter((event) => event.involvedObject.uid === metadata.uid && event.reason === reason)
      .flatMap(({ message = "" }) => (pattern.test(message) ? `${reason}: ${message}` : []));
  const podErrors = activePods.flatMap((pod) => {
    const containerErrors = listStatuses(pod).flatMap(({ name, state }) => {
      const { reason = "", message } = state?.waiting ?? {};
      return START_ERROR_REASON.test(reason) ? [`container ${name}`, reason, message].filter(Boolean).join(": ") : [];
    });
    // An Event outlives its cause, so it counts only until a container has started.
    const hasStarted = listStatuses(pod).some(({ state }) => state?.running ?? state?.terminated);
    const mountErrors = hasStarted ? [] : findMessages(pod, "FailedMount", MISSING_VOLUME_SOURCE);
    return [...containerErrors, ...mountErrors].map((error) => `${getDisplayName(pod)}: ${error}`);
  });
  const creationErrors = pods.length === 0 ? findMessages(job, "FailedCreate", /forbidden|invalid|denied/) : [];
  return [...podErrors, ...creationErrors].find((error) => !TRANSIENT_CAUSE.test(error));
}

/** A sidecar, which is an init container that restarts, does not count. */
export function hasRunningContainer(pod: Pod): boolean {
  return listWorkStatuses(pod).some(({ state }) => state?.running);
}

/** The container that failed in the newest failed pod. */
export function findFailedContainer(pods: Pod[]): { pod: Pod; container: string; exitCode?: number } | undefined {
  const pod = pods
    .filter(({ status }) => status?.phase === "Failed")
    .toSorted((first, second) => first.metadata.creationTimestamp.localeCompare(second.metadata.creationTimestamp))
    .at(-1);
  if (!pod) return undefined;
  const status = listWorkStatuses(pod).find(({ state }) => state?.terminated?.exitCode);
  const container = (status ?? pod.spec.containers[0])?.name ?? "";
  return { pod, container, exitCode: status?.state?.terminated?.exitCode };
}

export function listStatuses({ status }: Pod): ContainerStatus[] {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
}

function listWorkStatuses(pod: Pod): ContainerStatus[] {
  const sidecars = pod.spec.initContainers?.filter(({ restartPolicy }) => restartPolicy === "Always") ?? [];
  return listStatuses(pod).filter(({ name }) => !sidecars.some((sidecar) => sidecar.name === name));
}
