// Converts the results of a patch's dry runs and writes to errors, and decides which predecessor can resolve each.
import { matchesRequest } from "../../integrations/admission-webhooks/rules.ts";
import { describeLastWriter } from "../../integrations/argocd/managers.ts";
import type { ApiError } from "../../kubernetes/api-error.ts";
import { hasKind, NAMESPACE, SECRET } from "../../kubernetes/kinds.ts";
import { getDisplayName, getObjectRef, type ObjectRef, type WriteRequest } from "../../kubernetes/objects.ts";
import { getGroupKind } from "../../kubernetes/status/compute.ts";
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { type Field, formatFieldPath, getFieldValue, matchesDesired } from "../../lib/field-path.ts";
import { formatList, toSingleLine } from "../../lib/text.ts";
import { createDeferrableError, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { type History, wasApplied } from "../../reconciler/step.ts";
import { findConflictingManager } from "./conflicting-managers.ts";
import type { DryRunResults, ObservedTarget } from "./observe.ts";
import { redactMessage } from "../../reconciler/redaction.ts";
import type { PatchSpec } from "./resolve.ts";
import { mayBeOmitted } from "./server-defaults.ts";

const POLICY_KIND_PATTERN = /Policy|Quota|LimitRange|gatekeeper\.sh/;
const MUTATOR_KIND_PATTERN = /Mutating|kyverno\.io|mutations\.gatekeeper\.sh/;

/** A redacted error for each write of this run that the server rejected. The reconciler retries the other failures. */
export function checkFailedWrites(spec: PatchSpec, target: ObservedTarget, { attempts }: History): Diagnostic[] {
  // With a selector, the history has the attempts for the other objects too.
  const objectNames = [target.object, target.store.secretRef, ...target.scrubWrites.map(({ ref }) => ref)].map(
    getDisplayName,
  );
  return attempts.flatMap(({ action, error }) => {
    // A webhook can deny a request with any status.
    if (
      !error ||
      !objectNames.includes(action.object) ||
      ((error.isStale || error.isTransient) && !error.denyingWebhook)
    )
      return [];
    const reason = redactReason(spec, target, error, action.object);
    const redact = (text: string): string => text.replace(error.reason, () => reason);
    return error.diagnostics.map((diagnostic) => ({ ...diagnostic, message: redact(diagnostic.message) }));
  });
}

export function checkDryRuns(spec: PatchSpec, target: ObservedTarget, history: History): PlanDiagnostic[] {
  const { object, store, edit, dryRuns } = target;
  if (!dryRuns) return [];
  const { targetPatch, addValuesError } = dryRuns;
  const name = getDisplayName(object);
  const checkRejection = (ref: ObjectRef, error: ApiError | undefined, hint: string): PlanDiagnostic[] => {
    if (!error || error.isStale || error.isServerUnavailable || error.isRbacDenied) return [];
    const refName = getDisplayName(ref);
    const message = `A dry run of the change to ${refName} was rejected: ${redactReason(spec, target, error, refName)}`;
    const rejection = createError("patch/rejected", message, hint, refName);
    const isResolvedBy = (write: WriteRequest): boolean =>
      patchesNamespace(write, ref) || writesDenyingPolicy(write, error, dryRuns);
    return [error.isDenial ? { ...rejection, warningIf: "deferred", isResolvedBy } : rejection];
  };
  const targetPatchHint =
    edit.changed.length === 0 && edit.restored.length > 0
      ? `Fix the cause. To keep the patched values instead, first run up with ${spec.entry}.retain: true.`
      : "Correct the patch, or fix the cause.";
  const secretHint = `That Secret stores the previous values of ${name}. Fix the cause, or set retain: true to store none.`;
  const skippedMessage = `The change to ${name} was not validated, because a dry run needs the permission to patch.`;
  return [
    ...edit.changed.flatMap((field) => checkChangedField(field, target, dryRuns, history) ?? []),
    ...(targetPatch.error?.isRbacDenied ? [createWarning("patch/not-validated", skippedMessage, undefined, name)] : []),
    ...checkRejection(getObjectRef(object), targetPatch.error, targetPatchHint),
    ...checkRejection(store.secretRef, addValuesError, secretHint),
  ];
}

/** An error if `field` would not keep its desired value. */
function checkChangedField(
  field: Field,
  { object, probeResults }: ObservedTarget,
  dryRuns: DryRunResults,
  history: History,
): PlanDiagnostic | undefined {
  const { path, value } = field;
  const name = getDisplayName(object);
  const fieldName = `${formatFieldPath(path)} of ${name}`;
  const manager = findConflictingManager(object, path, dryRuns.managers);
  if (manager) {
    const hint = "Make the change in that manager's source, or configure the manager to ignore the field.";
    return createDeferrableError("patch/managed", `${manager} would revert ${fieldName}.`, hint, name);
  }
  const storedValue = getFieldValue(dryRuns.targetPatch.object, path);
  const isKnownPath = getFieldValue(object, path) !== undefined || probeResults.has(field);
  const isStored = matchesDesired(storedValue, value) || (mayBeOmitted(storedValue, value) && isKnownPath);
  if (dryRuns.targetPatch.object && !isStored) return buildMutationError(getObjectRef(object), fieldName, dryRuns);
  if (!wasApplied(history, "patch", name) && !wasApplied(history, "unblock", name)) return undefined;
  const message = `This run changed ${fieldName}, and ${describeLastWriter(object)} reverted it.`;
  return createError("patch/reverted", message, "Make the change through that writer, then run again.", name);
}

function buildMutationError(ref: ObjectRef, fieldName: string, dryRuns: DryRunResults): PlanDiagnostic {
  const { kind, mutatingConfigurations } = dryRuns;
  const allWebhooks = mutatingConfigurations?.flatMap(({ webhooks = [] }) => webhooks) ?? [];
  const webhookNames = allWebhooks.filter((webhook) => matchesRequest(webhook, kind, "UPDATE")).map(({ name }) => name);
  const hasWebhooks = webhookNames.length > 0;
  const mayBeWebhook = hasWebhooks || !mutatingConfigurations;
  const webhooks = hasWebhooks ? `the mutating webhook ${formatList(webhookNames, 8, " or ")}` : "a mutating webhook";
  const message = `In a dry run, ${mayBeWebhook ? `${webhooks} or ` : ""}the API server changed or dropped ${fieldName}.`;
  const hint = `Check the path, and write the value as kubectl get prints it${mayBeWebhook ? ", or exempt the object from the webhook" : ""}.`;
  return {
    ...createError("patch/mutated", message, hint, getDisplayName(ref)),
    warningIf: hasWebhooks ? "deferred" : undefined,
    isResolvedBy: (write) =>
      MUTATOR_KIND_PATTERN.test(getGroupKind(write.ref)) || (hasWebhooks && patchesNamespace(write, ref)),
  };
}

/** Whether `write` patches the Namespace of `ref`, whose labels select webhooks, policies and the Pod Security level. */
function patchesNamespace(write: WriteRequest, ref: ObjectRef): boolean {
  return write.verb === "patch" && write.ref.kind === NAMESPACE.kind && write.ref.name === ref.namespace;
}

/** Whether the request changes the webhook or the policy that `error` names. */
function writesDenyingPolicy({ ref }: WriteRequest, error: ApiError, dryRuns: DryRunResults): boolean {
  const { mutatingConfigurations = [], validatingConfigurations = [] } = dryRuns;
  const writesWebhook = [...mutatingConfigurations, ...validatingConfigurations]
    .filter((configuration) => getDisplayName(configuration) === getDisplayName(ref))
    .some(({ webhooks = [] }) => webhooks.some(({ name }) => name === error.webhook));
  const isNamedInError = error.reason.split(/[^\w.-]+/).includes(ref.name);
  return writesWebhook || (POLICY_KIND_PATTERN.test(getGroupKind(ref)) && isNamedInError);
}

/** The reason of `error` without secrets. The server quotes rejected values, and a policy may use any encoding. */
function redactReason(spec: PatchSpec, target: ObservedTarget, error: ApiError, objectName: string): string {
  const { object, store, edit } = target;
  if (error.isRbacDenied) return error.reason;
  const deniedBy = error.webhook ?? error.denyingPolicy;
  if (spec.isSecret || hasKind(object, SECRET) || (objectName === getDisplayName(store.secretRef) && deniedBy))
    return `status ${error.status} from ${deniedBy ?? "the API server"}`;
  const secretPaths = [...store.records, ...edit.changed].filter(({ isSecret }) => isSecret).map(({ path }) => path);
  return toSingleLine(redactMessage(error.reason, [object, edit.patched], secretPaths));
}
