// Creates one Job for each attempt, and waits for it. A new attempt starts only after a failure, and in a later run.
import { JOB } from "../../kubernetes/kinds.ts";
import { buildPatchRequest, findStatusCondition, getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { computeStatus } from "../../kubernetes/status/compute.ts";
import { createError, type Diagnostic, toWarning } from "../../lib/diagnostics.ts";
import { type Action, type ChangeAllowance, toObjectFields } from "../../reconciler/change.ts";
import { createDeferrableError, mergePlans } from "../../reconciler/plan.ts";
import { checkDryRun } from "../targets/dry-run.ts";
import { resolveInterruption, type TaskContext, type TaskPlan } from "../task.ts";
import { getJobName, MAX_TTL_SECONDS, TTL_ANNOTATION } from "./manifest.ts";
import { hasCondition, type Job, type JobObservation, type JobState, type NextJob } from "./observe.ts";
import { hasRunningContainer } from "./pods.ts";
import type { JobSpec } from "./schema.ts";

type Context = TaskContext<JobState>;
type JobPlan = TaskPlan<JobState>;

/** The reason that the step stopped the Job. */
const START_ERROR_ANNOTATION = "pulumi-runbooks/start-error";
const RETRY_HINT = "Fix the cause. The next up runs the Job again.";

export function planJob(spec: JobSpec, observation: JobObservation, context: Context): JobPlan {
  const { state, ...plan } = planAttempt(spec, observation, context);
  const { namespace } = spec;
  const allowances: ChangeAllowance[] = [
    {
      scope: getPatchScope(context),
      text: `stop the Job of ${context.entry} if its pod cannot start, and set its TTL after its success`,
      requiredAccess: [{ ...JOB, namespace, verb: "patch" }],
    },
  ];
  if (spec.fromCronJob) {
    const text = `run CronJob ${namespace}/${spec.fromCronJob} as earlier steps leave it`;
    allowances.push({ scope: getRunScope(context), text, isOnlyIfDeferred: true });
  }
  return { ...mergePlans(plan, { allowances }), state };
}

function planAttempt(spec: JobSpec, observation: JobObservation, context: Context): JobPlan {
  const { job, jobs } = observation;
  const { runId } = context.history;
  const recorded = context.state ?? { attempt: 1, namespace: spec.namespace, runId, phase: "Pending" };
  if (recorded.phase === "Complete" || (job && hasCondition(job, "Complete")))
    return { state: { ...recorded, phase: "Complete" }, actions: jobs.flatMap((each) => planTtl(each, context)) };
  if (!job) return planMissingJob(spec, observation, recorded, context);
  if (!hasCondition(job, "Failed"))
    return { ...planRunningJob(job, observation, context), state: { ...recorded, runId, phase: "Created" } };

  const error = buildFailureError(job, observation);
  if (context.state?.runId === runId && !context.isPreview)
    return { state: { ...recorded, phase: "Failed" }, diagnostics: [error] };
  const plan = planNextJob(spec, observation, context);
  const warning = toWarning({ ...error, hint: "This up runs the Job again." });
  return { ...plan, diagnostics: [warning, ...(plan.diagnostics ?? [])] };
}

function planMissingJob(spec: JobSpec, observation: JobObservation, recorded: JobState, context: Context): JobPlan {
  const { attempt, namespace, phase, runId } = recorded;
  const { next } = observation;
  // An admission policy can impose a TTL. The absence of the Job then does not prove that it was never created.
  const ttl = next && "dryRun" in next ? next.dryRun.object?.spec?.ttlSecondsAfterFinished : undefined;
  const mayHaveExpired = (ttl ?? MAX_TTL_SECONDS) < MAX_TTL_SECONDS && runId !== context.history.runId;
  if (phase === "Created" || (phase === "Pending" && mayHaveExpired)) {
    const job = getDisplayName({ ...JOB, namespace, name: getJobName(context, attempt) });
    const resolution = resolveInterruption(
      context,
      `${attempt} ${runId}`,
      `The wait for ${job}, which no longer exists,`,
    );
    if (resolution === "done") return { state: { ...recorded, phase: "Complete" } };
    if (resolution !== "retry") return { diagnostics: [resolution] };
  }
  return planNextJob(spec, observation, context);
}

function planNextJob(spec: JobSpec, { next, runningWork }: JobObservation, context: Context): JobPlan {
  if (!next) return {};
  if ("notFoundMessage" in next) {
    const hint = "Correct fromCronJob, or create the CronJob first.";
    return { diagnostics: [createDeferrableError("target/not-found", next.notFoundMessage, hint, context.entry)] };
  }
  const { attempt, request, dryRun, blockers } = next;
  const diagnostics = checkDryRun("job/rejected", request, dryRun.error, context);
  const waits = [...runningWork, ...blockers];
  const isDue = waits.length + diagnostics.length === 0;
  const action: Action = {
    verb: "run",
    object: getDisplayName(request.ref),
    reason: describeJob(spec, next, context.isSecret),
    scope: getRunScope(context),
    isDue,
    change: request,
  };
  const state = { attempt, namespace: spec.namespace, runId: context.history.runId, phase: "Pending" as const };
  return { state: isDue ? state : undefined, actions: [action], waits, diagnostics };
}

function describeJob({ fromCronJob }: JobSpec, { template, attempt }: NextJob, isSecret: boolean): string {
  const images = template.spec.template.spec.containers.map(({ image }) => image).join(", ");
  const parts = [fromCronJob && `from CronJob ${fromCronJob}`, !isSecret && `image ${images}`, `attempt ${attempt}`];
  return parts.filter(Boolean).join("; ");
}

function planRunningJob(job: Job, { pods, startError }: JobObservation, context: Context): JobPlan {
  const object = getDisplayName(job);
  if (job.metadata.annotations?.[START_ERROR_ANNOTATION] || isTerminating(job))
    return { waits: [{ object, state: "stopping" }] };
  const status = computeStatus(pods.at(-1) ?? job);
  const waits = [{ object, state: startError ?? (status.state === "InProgress" ? status.message : "running") }];
  if (!startError || context.isPreview) return { waits };
  if (pods.some(hasRunningContainer)) {
    const message = `${object} cannot complete: ${startError}. It is not stopped, because another container is running.`;
    const hint = "Fix the cause, or delete the Job. Then run up again.";
    return { waits, diagnostics: [createError("job/cannot-start", message, hint, object)] };
  }
  // Otherwise the Job would start as soon as the cause is fixed, after the overrides have been restored.
  const patch = {
    metadata: { annotations: { [START_ERROR_ANNOTATION]: startError } },
    spec: { activeDeadlineSeconds: 1 },
  };
  return { waits, actions: [buildPatchAction(job, patch, "stop the Job, because its pod cannot start", context)] };
}

function buildFailureError(job: Job, { failureDetails }: JobObservation): Diagnostic {
  const object = getDisplayName(job);
  const startError = job.metadata.annotations?.[START_ERROR_ANNOTATION];
  if (startError)
    return createError(
      "job/cannot-start",
      `${object} could not start, and was stopped: ${startError}`,
      RETRY_HINT,
      object,
    );
  const { reason, message } = findStatusCondition(job, "Failed") ?? {};
  return createError("job/failed", `${object} failed (${reason}: ${message}). ${failureDetails}`, RETRY_HINT, object);
}

function planTtl(job: Job, context: Context): Action[] {
  const ttl = job.metadata.annotations?.[TTL_ANNOTATION];
  if (ttl === undefined || isTerminating(job)) return [];
  const patch = {
    metadata: { annotations: { [TTL_ANNOTATION]: null } },
    spec: { ttlSecondsAfterFinished: Number(ttl) },
  };
  return [buildPatchAction(job, patch, `set ttlSecondsAfterFinished to ${ttl}`, context)];
}

function buildPatchAction(job: Job, patch: Record<string, object>, reason: string, context: Context): Action {
  const change = buildPatchRequest(job, patch);
  return { verb: "patch", ...toObjectFields(job), reason, scope: getPatchScope(context), isDue: true, change };
}

function getPatchScope({ entry }: Context): string {
  return `patch the Job of ${entry}`;
}

function getRunScope({ entry }: Context): string {
  return `run the Job of ${entry}`;
}
