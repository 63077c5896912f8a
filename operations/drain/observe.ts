// Reads a Node, its pods, and their workloads and PodDisruptionBudgets.
import type { ApiError } from "../../kubernetes/api-error.ts";
import { DAEMON_SET, NODE } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildPatchRequest, getDisplayName, type ObjectRef } from "../../kubernetes/objects.ts";
import { describeMissingObject } from "../targets/missing.ts";
import type { TaskContext } from "../task.ts";
import { DISRUPTION_BUDGET, type DisruptionBudget, selectCandidateBudgets } from "./budgets.ts";
import { bypassesCordon, isCordoned, isEvictable, isPodReady, type Node, type Pod, POD_QUERY } from "./pods.ts";
import type { DrainSpec } from "./schema.ts";
import { observeSurge, type Surge, SURGE_PATCH } from "./surge.ts";
import {
  getControllerObjectRef,
  listWorkloadPods,
  observeWorkloads,
  readControllers,
  type Workload,
} from "./workloads.ts";

/** Stored in the procedure's record. */
export interface DrainState {
  /**
   * The pods that the run `runId` evicts: those created before `createdBefore`, and those with one of `uidPrefixes`.
   * A later pod is evicted too, unless it bypasses the cordon and so would return after each eviction.
   */
  selection: { runId: string; createdBefore: number; uidPrefixes: string[] };
  /** Each evicted workload, with the count of its ready pods before the first eviction. */
  workloads: WorkloadRecord[];
}

type WorkloadRecord = ObjectRef & { readyCount: number };

export interface DrainObservation {
  now: number;
  node?: Node;
  notFoundMessage?: string;
  /** The pods to evict, and those that are terminating. */
  pods: Pod[];
  budgets: DisruptionBudget[];
  /** By the pod's UID. */
  workloads: Map<string, Workload>;
  /** The workloads with a ready pod on the cordoned Node that the state lacks. */
  newRecords: WorkloadRecord[];
  surges: Surge[];
  dryRunErrors: ApiError[];
}

export const CORDON_PATCH = { spec: { unschedulable: true } };

export async function observeDrain(
  spec: DrainSpec,
  cache: ObjectCache,
  context: TaskContext<DrainState>,
): Promise<DrainObservation> {
  const nodeRef = { ...NODE, name: spec.node };
  const [node, pods, allBudgets] = await Promise.all([
    cache.get<Node>(nodeRef),
    listEvictablePods(spec, cache, context),
    spec.disableEviction
      ? []
      : cache.list<DisruptionBudget>({ ...DISRUPTION_BUDGET, omit: ["metadata.managedFields"] }),
  ]);
  const workloads = await observeWorkloads(cache, pods);
  const pauseOptions = { ...spec.surgePause, timeout: spec.timeout, entry: `${context.entry}.surgePause` };
  const surgeCandidates = spec.surge ? pods : [];
  const surges = (
    await Promise.all(
      surgeCandidates.map((pod) => observeSurge(cache, pauseOptions, pod, workloads.get(pod.metadata.uid))),
    )
  ).filter((surge) => surge !== undefined);
  const needsRecords = spec.waitForWorkloads && isCordoned(node) && !context.isPreview;
  const readyWorkloads = pods.filter(isPodReady).flatMap(({ metadata }) => workloads.get(metadata.uid) ?? []);
  return {
    node,
    notFoundMessage: node ? undefined : await describeMissingObject(cache, nodeRef),
    pods,
    budgets: selectCandidateBudgets(pods, allBudgets),
    workloads,
    newRecords: needsRecords ? await countReadyPods(cache, readyWorkloads, context.state?.workloads) : [],
    surges,
    dryRunErrors: node && context.isPreview ? await runDryRuns(cache, node, surges) : [],
    now: cache.now(),
  };
}

export function getSelection({
  state,
  history,
  isPreview,
}: TaskContext<DrainState>): DrainState["selection"] | undefined {
  return !isPreview && state?.selection.runId === history.runId ? state.selection : undefined;
}

async function listEvictablePods(
  spec: DrainSpec,
  cache: ObjectCache,
  context: TaskContext<DrainState>,
): Promise<Pod[]> {
  const { createdBefore = Infinity, uidPrefixes = [] } = getSelection(context) ?? {};
  const query = { ...POD_QUERY, fields: { "spec.nodeName": spec.node }, selector: spec.podSelector };
  const isSelected = ({ metadata }: Pod): boolean =>
    Date.parse(metadata.creationTimestamp) < createdBefore ||
    uidPrefixes.some((prefix) => metadata.uid.startsWith(prefix));
  const pods = (await cache.list<Pod>(query))
    // A ProjectedCache does not evaluate field selectors.
    .filter((pod) => pod.spec.nodeName === spec.node)
    // The scheduler can bind a pod before it has observed the cordon.
    .filter((pod) => isSelected(pod) || !bypassesCordon(pod));
  const daemonSets = await readControllers(
    cache,
    pods.flatMap((pod) => getControllerObjectRef(pod) ?? []),
    [DAEMON_SET],
  );
  return pods.filter((pod) => {
    const controller = getControllerObjectRef(pod);
    return isEvictable(pod, controller !== undefined && daemonSets.has(getDisplayName(controller)));
  });
}

function countReadyPods(
  cache: ObjectCache,
  workloads: Workload[],
  recorded: WorkloadRecord[] = [],
): Promise<WorkloadRecord[]> {
  const unrecorded = new Map(workloads.map((workload) => [getDisplayName(workload.ref), workload]));
  for (const record of recorded) unrecorded.delete(getDisplayName(record));
  return Promise.all(
    unrecorded.values().map(async (workload) => {
      const pods = await listWorkloadPods(cache, workload);
      return { ...workload.ref, readyCount: pods.filter(isPodReady).length };
    }),
  );
}

/** An eviction has no dry run, because its result depends on the evictions before it. */
async function runDryRuns(cache: ObjectCache, node: Node, surges: Surge[]): Promise<ApiError[]> {
  const overrides = surges
    .filter(({ skipReason }) => !skipReason)
    .map(({ deployment }) => ({ target: deployment, patch: SURGE_PATCH }));
  const writes = [...(isCordoned(node) ? [] : [{ target: node, patch: CORDON_PATCH }]), ...overrides];
  const results = await Promise.all(writes.map(({ target, patch }) => cache.dryRun(buildPatchRequest(target, patch))));
  // The access check reports a missing permission.
  return results.flatMap(({ error }) => (error && !error.isRbacDenied ? error : []));
}
