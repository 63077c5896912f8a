// Compares what a run did with what its preview listed, independently of the reconciler's own check.
import type { AllowedChanges } from "../reconciler/approval.ts";
import { addImpliedChanges, type PlannedChange } from "../reconciler/change.ts";
import { type Exchange, isLeaseRequest } from "./proxy.ts";
import type { ReportedAttempt, ReportedPlan } from "./run-messages.ts";

const METHODS = { create: "POST", update: "PUT", patch: "PATCH", delete: "DELETE" };
const OVERRIDE_VERBS = ["hold", "stop", "suspend"];

/** Whether a previewed plan's `keys` or `scopes` cover the change. */
export function isChangeAllowed(
  { keys, scopes }: AllowedChanges,
  { verb, object, uid, scope }: PlannedChange,
): boolean {
  const isListed = keys.includes(`${verb} ${object} ${uid}`) || keys.includes(`${verb} ${object}`);
  return isListed || (scope !== undefined && scopes.includes(scope));
}

/** The changes of `attempts` that none of the previewed `plans` covers. */
export function listUnpreviewedChanges(plans: ReportedPlan[], attempts: ReportedAttempt[]): string[] {
  const isPreviewed = (change: PlannedChange, step: string | undefined): boolean =>
    plans.some(
      (plan) =>
        (!step || plan.step === step || change.verb === "restore") && isChangeAllowed(plan.allowedChanges, change),
    );
  // A planned override implies its restore.
  const isRestoreOfOverride = ({ verb, uid }: PlannedChange): boolean =>
    verb === "restore" && attempts.some((other) => OVERRIDE_VERBS.includes(other.verb) && other.uid === uid);
  return attempts.flatMap((attempt) =>
    addImpliedChanges([attempt])
      .filter((change) => !isPreviewed(change, attempt.step) && !isRestoreOfOverride(change))
      // No preview lists the refresh request of a wait.
      .filter(({ verb }) => verb !== "remind")
      .map(({ verb, object }) => `${verb} ${object}`),
  );
}

/** The ids of the `writes` to the API server that belong to none of `attempts`. */
export function listUnreportedWrites(attempts: ReportedAttempt[], writes: Exchange[]): string[] {
  const isReported = ({ method, requestName }: Exchange): boolean =>
    attempts.some(
      ({ write }) =>
        write &&
        METHODS[write.verb] === method &&
        requestName.endsWith(write.subresource ? `${write.ref.name}/${write.subresource}` : `/${write.ref.name}`),
    );
  return writes.filter((write) => !isLeaseRequest(write) && !isReported(write)).map(({ id }) => id);
}
