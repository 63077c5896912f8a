import { expect, test } from "vitest";
import { observeJobs, planJobs } from "../../../integrations/argocd/jobs.ts";
import { buildTree } from "../../../integrations/argocd/tree.ts";
import { JOB } from "../../../kubernetes/kinds.ts";
import { getNamespacedName } from "../../../kubernetes/objects.ts";
import {
  buildFakeApplication,
  buildObject,
  buildOperationState,
  buildResourceStatus,
  buildTrackingMetadata,
  EMPTY_HISTORY,
  LATER_TIME,
} from "../../support/objects.ts";
import { describePlan } from "../../support/plans.ts";

const IMMUTABLE_MESSAGE =
  'Job.batch "init" is invalid: spec.template: Invalid value: core.PodTemplateSpec{}: field is immutable';
const buildJobStatus = (type) => ({ conditions: [{ type, status: "True" }] });
const buildFinishedJob = (fields = {}, path = "iam/init") =>
  buildObject(JOB, path, { status: buildJobStatus("Complete"), ...fields });
const buildFailedStatus = (message, fields) => ({
  operationState: buildOperationState(
    "Failed",
    [buildResourceStatus(JOB, "iam/init", { status: "SyncFailed", message })],
    fields,
  ),
});

async function planForJob({
  status = buildFailedStatus(IMMUTABLE_MESSAGE),
  jobs = [buildFinishedJob()],
  neverReplace = [],
  attempts = [],
}) {
  const app = buildFakeApplication("owner", {
    sync: "OutOfSync",
    resources: [buildResourceStatus(JOB, "iam/init", { status: "OutOfSync" })],
    ...status,
  });
  const cache = {
    getAll: async (refs) =>
      jobs.filter((candidate) => refs.map(getNamespacedName).includes(getNamespacedName(candidate))),
  };
  return planJobs({ neverReplace, isFresh: () => true }, await observeJobs(cache, buildTree(app, [app])), {
    ...EMPTY_HISTORY,
    attempts,
  });
}

test.for([
  ["complete", {}, "replace"],
  ["failed", { jobs: [buildFinishedJob({ status: buildJobStatus("Failed") })] }, "replace"],
  [
    "rejected in a Replace=true sync",
    {
      status: buildFailedStatus(
        'error when replacing "/dev/shm/1": Job.batch "init" is invalid: [spec.selector: Required value, …]',
      ),
    },
    "replace",
  ],
  [
    "rejected in a server-side diff",
    {
      status: {
        sync: "Unknown",
        conditions: [{ type: "ComparisonError", message: `dryrun mode for resource Job/init: ${IMMUTABLE_MESSAGE}` }],
      },
    },
    "replace",
  ],
  [
    "a hook, and therefore not in status.resources",
    { status: { ...buildFailedStatus(IMMUTABLE_MESSAGE), resources: [] } },
    "replace",
  ],
  ["still running", { jobs: [buildFinishedJob({ status: { active: 1 } })] }, "wait"],
  ["listed in neverReplace", { neverReplace: ["iam/init"] }, "argocd/job-protected"],
  [
    "owned by another Application",
    { jobs: [buildFinishedJob({ metadata: buildTrackingMetadata("other", JOB, "iam/init") })] },
    "argocd/job-conflict",
  ],
  [
    "immutable again after its replacement",
    { attempts: [{ action: { verb: "replace", object: "Job iam/init", uid: "older" } }] },
    "argocd/job-nondeterministic",
  ],
  ["newer than the failure", { jobs: [buildFinishedJob({ metadata: { creationTimestamp: LATER_TIME } })] }, "done"],
  ["in another namespace, with the same name", { jobs: [buildFinishedJob({}, "billing/init")] }, "done"],
  [
    "invalid for another reason",
    { status: buildFailedStatus('Job.batch "init" is invalid: spec.parallelism: Invalid value: -1') },
    "done",
  ],
  [
    "rejected in a sync of an older release",
    {
      status: buildFailedStatus(IMMUTABLE_MESSAGE, {
        syncResult: {
          revision: "a1",
          resources: [buildResourceStatus(JOB, "iam/init", { status: "SyncFailed", message: IMMUTABLE_MESSAGE })],
        },
      }),
    },
    "done",
  ],
])("a Job that is %s", async ([, options, expected]) => {
  expect(describePlan(await planForJob(options))).toBe(expected);
});

test("the deletion has the Job's UID and resourceVersion as preconditions", async () => {
  const { actions } = await planForJob({});
  expect(actions[0].change.body.preconditions).toEqual({ uid: "uid-init", resourceVersion: "1" });
});
