// The override `drain` of a procedure.
import { parseSection } from "../../config/schema.ts";
import { NODE } from "../../kubernetes/kinds.ts";
import type { Task } from "../task.ts";
import { type DrainObservation, type DrainState, observeDrain } from "./observe.ts";
import { planDrain } from "./plan.ts";
import { isCordoned, type Node, type Pod } from "./pods.ts";
import { type DrainSpec, drainSchema } from "./schema.ts";
import {
  buildAvailabilityWait,
  findController,
  getDesiredCount,
  listWorkloadPods,
  readControllers,
  type Workload,
} from "./workloads.ts";

interface AvailabilityObservation {
  workloads: { workload: Workload; pods: Pod[]; readyCount: number }[];
  now: number;
}

/** Runs after the uncordon, because a pod with a local volume or a strict affinity may fit only on the drained Node. */
const waitForWorkloads: Pick<Task<DrainSpec, AvailabilityObservation, DrainState>, "observe" | "plan"> = {
  async observe(spec, cache, { state }) {
    const records = spec.waitForWorkloads ? (state?.workloads ?? []) : [];
    const controllers = await readControllers(cache, records);
    const workloads = records.map(async ({ readyCount, ...ref }) => {
      const workload = { ref, controller: findController(controllers, ref) };
      return { workload, readyCount, pods: await listWorkloadPods(cache, workload) };
    });
    return { workloads: await Promise.all(workloads), now: cache.now() };
  },
  plan: (_spec, { workloads, now }) => ({
    waits: workloads.flatMap(
      ({ workload, pods, readyCount }) =>
        buildAvailabilityWait(workload, pods, Math.min(readyCount, getDesiredCount(workload)), now) ?? [],
    ),
  }),
};

export const drainTask: Task<DrainSpec, DrainObservation, DrainState> = {
  resolve: (config, { entry }) => parseSection(entry, drainSchema, config),
  describe: ({ node }) => `cordon and drain Node ${node}`,
  observe: observeDrain,
  plan: planDrain,
  async isReverted({ node: name }, cache) {
    const node = await cache.get<Node>({ ...NODE, name });
    return node !== undefined && !isCordoned(node);
  },
  afterRestore: waitForWorkloads,
};
