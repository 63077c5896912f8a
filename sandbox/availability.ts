// Workloads under PodDisruptionBudgets, and a watch that measures their availability independently of the budgets.
import type { Client } from "../kubernetes/client.ts";
import { POD } from "../kubernetes/kinds.ts";
import {
  type Condition,
  findStatusCondition,
  isTerminating,
  type Kind,
  type KubeObject,
} from "../kubernetes/objects.ts";
import { buildManifest, type Manifest } from "./manifests.ts";
import { DELAY_ANNOTATIONS } from "./nodes.ts";

type Pod = KubeObject & { status: { conditions?: Condition[] } };

interface WorkloadOptions {
  spec?: object;
  podSpec?: object;
  startupMs?: number;
  shutdownMs?: number;
}

export interface AvailabilityWatch {
  /** Ends the watch, and returns the lowest count of ready pods for each value of the label `app`. */
  stop(): Promise<Record<string, number>>;
}

/** A workload in the namespace `default`, whose pods have the label `app: NAME`. */
export function buildAppWorkload(kind: Kind, name: string, options: WorkloadOptions = {}): Manifest {
  const { spec, podSpec, startupMs = 0, shutdownMs = 0 } = options;
  const labels = { app: name };
  const annotations = { [DELAY_ANNOTATIONS.startup]: `${startupMs}`, [DELAY_ANNOTATIONS.shutdown]: `${shutdownMs}` };
  const template = {
    metadata: { labels, annotations },
    spec: { containers: [{ name: "main", image: "sandbox.test/app" }], ...podSpec },
  };
  return buildManifest(kind, `default/${name}`, { spec: { selector: { matchLabels: labels }, template, ...spec } });
}

export function buildAppBudget(name: string, spec: object): Manifest {
  return buildManifest({ apiVersion: "policy/v1", kind: "PodDisruptionBudget" }, `default/${name}`, {
    spec: { selector: { matchLabels: { app: name } }, ...spec },
  });
}

/** Evaluates every event, which an informer would coalesce. A gap in the events fails `stop`. */
export async function watchAvailability(client: Client): Promise<AvailabilityWatch> {
  const query = { ...POD, selector: "app" };
  const readyPods = new Map<string, Set<string>>();
  const recordPod = (pod: Pod, isDeleted = false): [app: string, readyCount: number] => {
    const app = pod.metadata.labels?.app ?? "";
    const uids = readyPods.getOrInsertComputed(app, () => new Set());
    if (isDeleted || isTerminating(pod) || findStatusCondition(pod, "Ready")?.status !== "True")
      uids.delete(pod.metadata.uid);
    else uids.add(pod.metadata.uid);
    return [app, uids.size];
  };
  const list = await client.list<Pod>(query);
  const minimums = Object.fromEntries(list.items.map((pod) => recordPod(pod)));
  const controller = new AbortController();
  const runWatch = async (resourceVersion: string): Promise<void> => {
    for await (const { type, object } of client.watch(query, resourceVersion, controller.signal)) {
      ({ resourceVersion } = object.metadata);
      if (type === "BOOKMARK") continue;
      const [app, readyCount] = recordPod(object as Pod, type === "DELETED");
      minimums[app] = Math.min(minimums[app] ?? 0, readyCount);
    }
    return runWatch(resourceVersion);
  };
  const failure = runWatch(list.resourceVersion ?? "").catch((error: Error) =>
    controller.signal.aborted ? undefined : error,
  );
  return {
    async stop() {
      controller.abort();
      const error = await failure;
      if (error) throw error;
      return minimums;
    },
  };
}
