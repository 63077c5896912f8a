// Replaces finished Jobs that block a sync because their pod template is immutable.
import { JOB, type Job } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildDeleteRequest,
  findStatusCondition,
  getDisplayName,
  getNamespacedName,
  isTerminating,
  type KubeObject,
  type ObjectRef,
} from "../../kubernetes/objects.ts";
import { createError, type DiagnosticCode } from "../../lib/diagnostics.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import { formatList } from "../../lib/text.ts";
import { type ChangeAllowance, toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import {
  type Application,
  findManagedResource,
  getComparisonError,
  getCurrentSyncError,
  getFailedResources,
  getManagedResources,
  hasValidComparison,
  type ManagedResource,
  toResourceRef,
} from "./application.ts";
import { isImmutableJobError } from "./messages.ts";
import type { SyncRepair } from "./repairs.ts";
import { getTrackedOwner, isTrackedBy } from "./tracking.ts";
import { type ApplicationNode, type ApplicationTree, getLocalNodes } from "./tree.ts";
import { buildDeletionWait } from "./waits.ts";

/** A Job whose update was rejected, according to the status of `node`. It may have been deleted or replaced since. */
export interface RejectedJob {
  node: ApplicationNode;
  ref: ObjectRef;
  job?: Job;
}

interface JobOptions {
  /** Jobs, as `namespace/name`. */
  neverReplace: string[];
  /** Whether the status of `app` is recent enough to base a deletion on. */
  isFresh(app: Application): boolean;
}

export const JOB_SCOPE = "replace-jobs";

export async function observeJobs(cache: ObjectCache, ...trees: ApplicationTree[]): Promise<RejectedJob[]> {
  const nodes = trees.flatMap(getLocalNodes);
  const rejected = nodes.flatMap((node) => findRejectedJobs(node.app).map((ref) => ({ node, ref })));
  const jobs = await cache.getAll<Job>(rejected.map(({ ref }) => ref));
  const jobsByName = new Map(jobs.map((job) => [getNamespacedName(job), job]));
  return rejected.map(({ node, ref }) => ({ node, ref, job: jobsByName.get(getNamespacedName(ref)) }));
}

/** The error messages have no namespace, so the references come from the Application's resource lists. */
export function findRejectedJobs(app: Application): ObjectRef[] {
  const declared = filterJobs(getManagedResources(app));
  const inComparison = declared
    .filter(({ name }) => isImmutableJobError(name, getComparisonError(app)))
    .filter((job) => declared.every((other) => other === job || other.name !== job.name));
  const failed = getCurrentSyncError(app) ? filterJobs(getFailedResources(app)) : [];
  const inSync = failed.filter(({ name, message }) => isImmutableJobError(name, message));
  return (inComparison.length > 0 ? inComparison : inSync).map(toResourceRef);
}

export function isJobFinished(job: Job): boolean {
  return ["Complete", "Failed"].some((type) => findStatusCondition(job, type)?.status === "True");
}

export function planJobs(options: JobOptions, rejected: RejectedJob[], history: History): Plan & SyncRepair {
  const blocking = rejected.filter(isBlockingSync);
  const listNames = (jobs: RejectedJob[], app: Application): string =>
    jobs.flatMap(({ node, ref }) => (node.app === app ? getDisplayName(ref) : [])).join(", ");
  return {
    ...mergePlans(...blocking.map(({ node, job }) => planJob(options, node, job, history))),
    getSyncBlocker: (app) => listNames(blocking, app) && `${listNames(blocking, app)} is immutable`,
    getRepairState: (app) => listNames(rejected, app),
    causes: blocking.map(({ node, job }) => ({
      topic: "immutable Job",
      object: getDisplayName(job),
      blockedNode: node,
      text: `${getDisplayName(job)}, which is immutable and ${isJobFinished(job) ? "has finished" : "is still running"}`,
    })),
  };
}

export function buildJobAllowance(neverReplace: string[], tree: ApplicationTree): ChangeAllowance {
  const jobs = getLocalNodes(tree)
    .flatMap(({ app }) => filterJobs(getManagedResources(app)).map(toResourceRef))
    .filter((ref) => !neverReplace.includes(getNamespacedName(ref)));
  const current = jobs.length > 0 ? ` (current Jobs: ${formatList(jobs.map(getNamespacedName), 20)})` : "";
  const exceptions = neverReplace.length > 0 ? `, but never ${neverReplace.join(", ")}` : "";
  return {
    scope: JOB_SCOPE,
    text: `replace, once, a finished Job that blocks a sync under ${tree.root.app.metadata.name}${current}${exceptions}`,
    requiredAccess: jobs.map(({ namespace }) => ({ ...JOB, namespace, verb: "delete" })),
  };
}

function filterJobs(resources: ManagedResource[]): ManagedResource[] {
  return resources.filter(({ group, kind }) => group === "batch" && kind === JOB.kind);
}

/** A Job that was created after the failure is not the Job that caused the failure. */
function isBlockingSync(rejected: RejectedJob): rejected is Required<RejectedJob> {
  const { node, ref, job } = rejected;
  const { operationState, reconciledAt } = node.app.status ?? {};
  const isComparisonError = isImmutableJobError(ref.name, getComparisonError(node.app));
  const failedAt = isComparisonError ? reconciledAt : operationState?.finishedAt;
  const isSynced = hasValidComparison(node.app) && findManagedResource(node.app, ref)?.status === "Synced";
  return job !== undefined && failedAt !== undefined && job.metadata.creationTimestamp <= failedAt && !isSynced;
}

function planJob(options: JobOptions, node: ApplicationNode, job: Job, history: History): Partial<Plan> {
  const { app, hasCurrentSpec } = node;
  const object = getDisplayName(job);
  const { name } = app.metadata;
  // With an outdated spec the error is not certain: the current release may not change the Job.
  const planError = (code: DiagnosticCode, detail: string, hint: string): Partial<Plan> => {
    const message = `${object} is immutable and blocks the sync of ${name}, ${detail}.`;
    return { diagnostics: hasCurrentSpec ? [createError(code, message, hint, object)] : [] };
  };

  if (isTerminating(job)) return { waits: [buildDeletionWait(job)] };
  if (options.neverReplace.includes(getNamespacedName(job))) {
    const hint = "Delete the Job manually when that is safe, or remove it from neverReplace.";
    return planError("argocd/job-protected", "but neverReplace lists it", hint);
  }
  const owner = getTrackedOwner(job);
  if (owner !== undefined && !isTrackedBy(job, app.metadata))
    return planError("argocd/job-conflict", `but ${owner} owns it`, "Rename one Job, or delete this Job manually.");
  const replacements = history.attempts.filter(({ action }) => action.verb === "replace" && action.object === object);
  if (replacements.some(({ action }) => action.uid !== job.metadata.uid)) {
    const hint = "The chart renders a different pod template each time. Make it deterministic, or make the Job a hook.";
    return planError("argocd/job-nondeterministic", "although this run has already replaced it", hint);
  }
  if (!isJobFinished(job)) return { waits: [{ object, state: `still running, and must finish before ${name} syncs` }] };

  const reason = `the finished Job is immutable, and blocks ${name}`;
  const isDue = hasCurrentSpec && options.isFresh(app);
  const change = buildDeleteRequest(job);
  return { actions: [{ verb: "replace", ...toObjectFields(job), reason, scope: JOB_SCOPE, isDue, change }] };
}

/** Includes a CronJob with an active Job, because deleting a CronJob deletes its Jobs. */
export function isRunningJob(object: KubeObject): boolean {
  if (object.kind === "CronJob") return getFieldValue(object, ["status", "active", 0]) !== undefined;
  return object.kind === JOB.kind && !isJobFinished(object);
}
