// Reads the Jobs and pods of all attempts, and what the next attempt needs.
import { isJobFinished } from "../../integrations/argocd/jobs.ts";
import { ApiError, ignoreForbidden } from "../../kubernetes/api-error.ts";
import { isPodFinished, JOB, POD } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  findStatusCondition,
  getControllerRef,
  getDisplayName,
  getObjectRef,
  type KubeObject,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import type { ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { formatOutput, OUTPUT_LINE_COUNT, OutputTail } from "../command/output.ts";
import { describeMissingObject } from "../targets/missing.ts";
import type { TaskContext } from "../task.ts";
import { buildJobRequest, getJobName, type JobTemplate, TASK_LABEL } from "./manifest.ts";
import { type Event, findFailedContainer, findStartError, hasRunningContainer, type Pod } from "./pods.ts";
import type { JobSpec } from "./schema.ts";

export interface JobState {
  /** Starts at 1, and is part of the Job's name. */
  attempt: number;
  /** The namespace of the attempt's Job. The config may name another one by now. */
  namespace: string;
  /** The last run that created or awaited the Job. Only that run fails with the Job. */
  runId: string;
  /** The last observed phase. `Pending`: the create request may have been sent. */
  phase: "Pending" | "Created" | "Failed" | "Complete";
}

export type Job = ObjectWithStatus<{ ttlSecondsAfterFinished?: number; suspend?: boolean }>;

interface CronJob extends KubeObject {
  spec: { concurrencyPolicy?: string; jobTemplate: JobTemplate };
  status?: { active?: { name: string }[] };
}

export interface JobObservation {
  /** The Jobs of all attempts. */
  jobs: Job[];
  runningWork: Wait[];
  /** The Job of the recorded attempt, and its pods. */
  job?: Job;
  pods: Pod[];
  startError?: string;
  /** The failed container of `job` and its log, as sentences. */
  failureDetails?: string;
  /** Undefined while `job` runs, and after its success. */
  next?: NextJob | { notFoundMessage: string };
}

export interface NextJob {
  attempt: number;
  request: WriteRequest;
  template: JobTemplate;
  dryRun: { object?: Job; error?: ApiError };
  /** The CronJob's own Jobs, if it forbids concurrent runs. */
  blockers: Wait[];
}

const CRON_JOB = { ...JOB, kind: "CronJob" };
const EVENT = { apiVersion: "v1", kind: "Event" };

export async function observeJob(
  spec: JobSpec,
  cache: ObjectCache,
  context: TaskContext<JobState>,
): Promise<JobObservation> {
  const { attempt = 1, phase = "Pending" } = context.state ?? {};
  const [jobs, allPods] = await listAttempts(cache, (context.state ?? spec).namespace, context.id);
  const job = jobs.find(({ metadata }) => metadata.name === getJobName(context, attempt));
  const pods = allPods.filter((pod) => job && getControllerRef(pod)?.uid === job.metadata.uid);
  const observation = { jobs, job, pods, runningWork: describeRunningWork(jobs, allPods) };
  if (phase === "Complete" || (job && hasCondition(job, "Complete"))) return observation;
  if (job && !isJobFinished(job)) {
    const query = { ...EVENT, namespace: job.metadata.namespace, omit: ["metadata.managedFields"] };
    const events = pods.some(hasRunningContainer) ? [] : await cache.list<Event>(query).catch(ignoreForbidden);
    return { ...observation, startError: findStartError(job, pods, events ?? []) };
  }
  const [next, failureDetails] = await Promise.all([
    observeNextJob(spec, cache, context, job || phase !== "Pending" ? attempt + 1 : attempt),
    job && describeFailedPod(cache, pods, spec.showOutput ?? !context.isSecret),
  ]);
  return { ...observation, next, failureDetails };
}

export async function listRunningWork(cache: ObjectCache, { state, id }: TaskContext<JobState>): Promise<Wait[]> {
  return state ? describeRunningWork(...(await listAttempts(cache, state.namespace, id))) : [];
}

export function hasCondition(job: Job, type: "Complete" | "Failed"): boolean {
  return findStatusCondition(job, type)?.status === "True";
}

function listAttempts(cache: ObjectCache, namespace: string, id: string): Promise<[Job[], Pod[]]> {
  const query = { namespace, labels: { [TASK_LABEL]: id } };
  return Promise.all([cache.list<Job>({ ...JOB, ...query }), cache.list<Pod>({ ...POD, ...query })]);
}

function describeRunningWork(jobs: Job[], pods: Pod[]): Wait[] {
  const runningJobs = jobs.filter((job) => !isJobFinished(job));
  const running = runningJobs.length > 0 ? runningJobs : pods.filter((pod) => !isPodFinished(pod));
  return running.map((object) => ({ object: getDisplayName(object), state: "still running" }));
}

async function observeNextJob(
  spec: JobSpec,
  cache: ObjectCache,
  context: TaskContext,
  attempt: number,
): Promise<JobObservation["next"]> {
  const { namespace, fromCronJob: name } = spec;
  const cronJob = name ? await cache.get<CronJob>({ ...CRON_JOB, namespace, name }) : undefined;
  if (name && !cronJob)
    return { notFoundMessage: await describeMissingObject(cache, { ...CRON_JOB, namespace, name }) };
  const template = cronJob?.spec.jobTemplate ?? { spec: spec.spec as JobTemplate["spec"] };
  const request = buildJobRequest(spec, template, attempt, context);
  const activeJobs = cronJob?.spec.concurrencyPolicy === "Allow" ? [] : (cronJob?.status?.active ?? []);
  const blockers = activeJobs.map((active) => ({
    object: getDisplayName({ ...JOB, namespace, name: active.name }),
    state: `still running, and CronJob ${name} allows no concurrent Job`,
  }));
  return { attempt, request, template, blockers, dryRun: await cache.dryRun(request) };
}

async function describeFailedPod(cache: ObjectCache, pods: Pod[], includesLog: boolean): Promise<string> {
  const failed = findFailedContainer(pods);
  if (!failed) return "No failed pod is left to read a log from.";
  const { pod, container, exitCode } = failed;
  const outcome = exitCode === undefined ? "failed" : `exited with status ${exitCode}`;
  const log = await cache.poll(`log ${pod.metadata.uid}`, async (signal) => {
    if (!includesLog) return formatOutput("", false);
    try {
      const tail = new OutputTail();
      tail.append(Buffer.from(await cache.client.readLog(getObjectRef(pod), container, OUTPUT_LINE_COUNT, signal)));
      return formatOutput(tail.getText(), true);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      return ` Its log is unavailable: ${error.reason}`;
    }
  });
  return `Container ${container} of ${getDisplayName(pod)} ${outcome}.${log}`;
}
