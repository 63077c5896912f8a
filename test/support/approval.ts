import { findUnapprovedChanges, toApproval, toApprovedChanges } from "../../reconciler/approval.ts";
import { listChanges } from "../../reconciler/plan.ts";

/** The messages of the errors that `up` reports for `plan`, if `reviewed` was approved for a step without predecessors. */
export function listUnapprovedChanges(reviewed, plan) {
  const allowances = reviewed.allowances.filter(({ isOnlyIfDeferred }) => !isOnlyIfDeferred);
  const approval = toApproval(toApprovedChanges({ ...reviewed, allowances }));
  return findUnapprovedChanges(approval, listChanges(plan))
    .map(({ message }) => message)
    .join("\n");
}
