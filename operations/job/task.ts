// The step `job`.
import { parseSection } from "../../config/schema.ts";
import type { Task } from "../task.ts";
import { type JobObservation, type JobState, listRunningWork, observeJob } from "./observe.ts";
import { planJob } from "./plan.ts";
import { jobSchema, type JobSpec } from "./schema.ts";

export const jobTask: Task<JobSpec, JobObservation, JobState> = {
  resolve: (config, { entry }) => parseSection(entry, jobSchema, config),
  describe: ({ namespace, fromCronJob }) =>
    fromCronJob ? `run a Job from CronJob ${namespace}/${fromCronJob}` : `run a Job in ${namespace}`,
  observe: observeJob,
  plan: planJob,
  listRunningWork,
  isStartState: ({ phase }) => phase === "Pending",
};
