// Saves the original, deletes it without its dependents, creates the new object, and removes the copy.
import { isDeepStrictEqual } from "node:util";
import { isDataKind } from "../../integrations/argocd/application.ts";
import { describeLastWriter } from "../../integrations/argocd/managers.ts";
import { buildDeletionWait } from "../../integrations/argocd/waits.ts";
import { hasKind, JOB, NODE, POD, SECRET } from "../../kubernetes/kinds.ts";
import {
  buildDeleteRequest,
  getControllerRef,
  getDisplayName,
  isTerminating,
  type KubeObject,
  ORPHAN_FINALIZER,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import { formatFieldPath, getFieldValue, hasFieldValue } from "../../lib/field-path.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { getErrors, mergePlans, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { checkManagers } from "../delete/checks.ts";
import { formatValue } from "../../reconciler/redaction.ts";
import { checkDryRun } from "../targets/dry-run.ts";
import type { TaskContext, TaskPlan } from "../task.ts";
import { buildBackupRequest, decodeBackup, ORIGINAL_UID_ANNOTATION } from "./backup.ts";
import type { ObservedTarget, RecreateObservation } from "./observe.ts";
import type { RecreateSpec } from "./schema.ts";

/** Its presence tells the procedure that the target may be absent. */
export interface RecreateState {
  /** Set before the copy is removed, because the copy is the only other record of the step's progress. */
  isRecreated: boolean;
}

type Context = TaskContext<RecreateState>;
type RecreatePlan = TaskPlan<RecreateState>;

export function planRecreate(
  spec: RecreateSpec,
  { target, diagnostics }: RecreateObservation,
  context: Context,
): RecreatePlan {
  if (context.state?.isRecreated) return { actions: target?.backup ? [buildBackupRemoval(target, context)] : [] };
  const text = `recreate ${spec.kind} ${spec.name}, as earlier steps leave it`;
  const allowances = [{ scope: getScope(context), text, isOnlyIfDeferred: true }];
  if (!target || getErrors({ diagnostics }).length > 0) return { allowances, diagnostics };
  const { state, ...plan } = planTarget(spec, target, context);
  const initialState = plan.actions?.some(({ isDue }) => isDue) ? { isRecreated: false } : undefined;
  return { ...mergePlans({ allowances, diagnostics }, plan), state: state ?? initialState };
}

function planTarget(spec: RecreateSpec, target: ObservedTarget, context: Context): RecreatePlan {
  const { live, isReplaced, backup, backupRef, original, creation, dryRunError } = target;
  if (live && !isTerminating(live)) {
    const originalUid = original.metadata.annotations?.[ORIGINAL_UID_ANNOTATION];
    // The API server can normalize a value, so the step's own object may differ from `fields`.
    const isOwnObject = isReplaced && live.metadata.annotations?.[ORIGINAL_UID_ANNOTATION] === originalUid;
    if (isOwnObject || spec.fields.every((field) => hasFieldValue(live, field)))
      return backup ? { state: { isRecreated: true }, actions: [buildBackupRemoval(target, context)] } : {};
    if (isReplaced) return { diagnostics: [buildConflictError(live, target)] };
  }
  const rejections = checkDryRun("recreate/rejected", creation, dryRunError, context);
  const finalActions = [
    buildCreation(spec, target, !live && rejections.length === 0, context),
    { ...buildBackupRemoval(target, context), isDue: false },
  ];
  if (live && !(backup && isTerminating(live))) {
    const plan = planDeletion(spec, live, target, rejections, context);
    return mergePlans(plan, { actions: finalActions });
  }
  const hint = `The original is deleted, and saved in ${getDisplayName(backupRef)}. Correct the cause, then run up again.`;
  return {
    actions: finalActions,
    waits: live ? [buildDeletionWait(live)] : [],
    diagnostics: rejections.map((error) => ({ ...error, hint })),
  };
}

function planDeletion(
  spec: RecreateSpec,
  live: KubeObject,
  target: ObservedTarget,
  rejections: PlanDiagnostic[],
  context: Context,
): RecreatePlan {
  const { backup, backupRef, original, dryRunError } = target;
  const diagnostics = [...checkDeletion(spec, live, target), ...rejections];
  if (dryRunError?.isRbacDenied && !context.isPreview) diagnostics.push(...dryRunError.diagnostics);
  const isValidated = getErrors({ diagnostics }).length === 0 && (dryRunError?.status ?? 409) === 409;
  const isSaved = backup !== undefined && isDeepStrictEqual(decodeBackup(backup), original);
  const request = buildDeleteRequest(live);
  const deletion: Action = {
    verb: "delete",
    ...toObjectFields(live),
    reason: "to create it again; its dependents are kept",
    scope: getScope(context),
    isDue: isValidated && isSaved,
    change: { ...request, body: { ...request.body, propagationPolicy: "Orphan" } },
  };
  const reason = `save ${getDisplayName(live)} until it is created again`;
  const saving = buildBackupAction(buildBackupRequest(backupRef, backup, original), reason, context);
  const state = `the dry run of the new object has not succeeded: status ${dryRunError?.status}`;
  return {
    actions: isSaved ? [deletion] : [{ ...saving, isDue: isValidated }, deletion],
    waits: dryRunError?.isServerUnavailable ? [{ object: getDisplayName(live), state }] : [],
    diagnostics,
  };
}

function checkDeletion(spec: RecreateSpec, live: KubeObject, { applications }: ObservedTarget): PlanDiagnostic[] {
  const object = getDisplayName(live);
  const reject = (cause: string, hint: string): PlanDiagnostic[] => [
    createError("recreate/unsafe", `${object} cannot be recreated, because ${cause}.`, hint, object),
  ];
  if (isDataKind(live)) return reject("its deletion discards data", "Use patch, or copy the data to a new object.");
  if ([POD, JOB, NODE].some((kind) => hasKind(live, kind)))
    return reject("its deletion ends or repeats running work", "Use the steps restart, job or delete.");
  if (isTerminating(live))
    return reject("another client is deleting it", "Create the object again, then run up again.");
  const finalizers = live.metadata.finalizers?.filter((name) => name !== ORPHAN_FINALIZER) ?? [];
  if (finalizers.length > 0 && !spec.allowFinalizers) {
    const hint = `Check what they delete, then set ${spec.entry}.allowFinalizers: true.`;
    return reject(`its deletion would run the finalizers ${finalizers.join(", ")}`, hint);
  }
  const managerError = checkManagers(live, applications);
  if (managerError) return [{ ...managerError, hint: "Add a pause override for the object." }];
  if (!getControllerRef(live)) return [];
  const message = `The controller of ${describeLastWriter(live)} may create ${object} again before this step does.`;
  return [createWarning("recreate/controlled", message, "Stop that controller with an override.", object)];
}

function buildCreation(
  spec: RecreateSpec,
  { original, creation }: ObservedTarget,
  isDue: boolean,
  context: Context,
): Action {
  const isSecret = context.isSecret || hasKind(original, SECRET);
  const changes = spec.fields
    .filter((field) => !hasFieldValue(original, field))
    .map(({ path, value }) => {
      const before = formatValue(path, getFieldValue(original, path), isSecret ? "secret" : "cluster");
      return `${formatFieldPath(path)}: ${before} → ${formatValue(path, value, isSecret ? "secret" : "config")}`;
    });
  return {
    verb: "create",
    object: getDisplayName(original),
    reason: `from the saved original, with ${changes.join("; ") || "no change"}`,
    scope: getScope(context),
    values: Object.fromEntries(spec.fields.map(({ path, value }) => [formatFieldPath(path), value ?? null])),
    isDue,
    change: creation,
  };
}

function buildConflictError(live: KubeObject, { backupRef }: ObservedTarget): PlanDiagnostic {
  const [object, backup] = [getDisplayName(live), getDisplayName(backupRef)];
  const message = `After its deletion, ${object} was created by ${describeLastWriter(live)}, without the new values.`;
  const hint = `Stop that writer. Then delete ${backup}, which has the original, to start again from the current object.`;
  return createError("recreate/conflict", message, hint, object);
}

function buildBackupRemoval({ backup, backupRef }: ObservedTarget, context: Context): Action {
  const change = backup ? buildDeleteRequest(backup) : { verb: "delete" as const, ref: backupRef, body: {} };
  return buildBackupAction(change, "remove the saved original afterwards", context);
}

function buildBackupAction(change: WriteRequest, reason: string, context: Context): Action {
  const object = getDisplayName(change.ref);
  return {
    verb: "write",
    object,
    reason,
    scope: getScope(context),
    values: {},
    isRecordUpdate: true,
    isDue: true,
    change,
  };
}

function getScope({ entry }: Context): string {
  return `recreate the object of ${entry}`;
}
