import type { ApiError } from "../../kubernetes/api-error.ts";
import { getDisplayName, type WriteRequest } from "../../kubernetes/objects.ts";
import { createError, type DiagnosticCode } from "../../lib/diagnostics.ts";
import type { PlanDiagnostic } from "../../reconciler/plan.ts";
import { redactMessage } from "../../reconciler/redaction.ts";
import type { TaskConfigContext } from "../task.ts";

/**
 * An error if the dry run of `write` failed with `error`. The RBAC preflight reports a missing permission, and the
 * reconciler retries after a conflict or an outage.
 */
export function checkDryRun(
  code: DiagnosticCode,
  write: WriteRequest,
  error: ApiError | undefined,
  { entry, isSecret }: TaskConfigContext,
): PlanDiagnostic[] {
  if (!error || error.isRbacDenied || error.isServerUnavailable || error.status === 409) return [];
  const object = getDisplayName(write.ref);
  const secretPaths = [...(isSecret ? [["spec"]] : []), ["data"], ["stringData"]];
  const message = `The API server rejects ${object}: ${redactMessage(error.reason, [write.body], secretPaths)}`;
  // A predecessor can create the namespace or change a policy, but cannot make an invalid object valid.
  const warningIf = error.isDenial || error.isNamespaceUnavailable ? "deferred" : undefined;
  return [{ ...createError(code, message, `Correct ${entry}, or the policy that rejects it.`, object), warningIf }];
}
