// The step `restart` of a procedure.
import { parseSection } from "../../config/schema.ts";
import { formatList } from "../../lib/text.ts";
import type { Task } from "../task.ts";
import { observeRestarts, type RestartObservation } from "./observe.ts";
import { planRestarts } from "./plan.ts";
import { type RestartSpec, restartTaskSchema } from "./schema.ts";

export const restartTask: Task<RestartSpec, RestartObservation> = {
  resolve: (config, { entry }) => parseSection(entry, restartTaskSchema, config),
  describe: ({ namespace, deployments, statefulSets, daemonSets }) =>
    `restart ${formatList([...deployments, ...statefulSets, ...daemonSets])} in ${namespace}`,
  observe: observeRestarts,
  plan: (spec, observation, { id, history }) => planRestarts(spec, observation, history, id),
  isPredictable: true,
};
