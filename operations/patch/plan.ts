// Plans a patch or its undo: first the errors that prevent it, then its writes.
// The requests are built in observe.ts, which dry-runs them.
import { getDisplayName, getNamespacedName, type KubeObject } from "../../kubernetes/objects.ts";
import { getGroupKind } from "../../kubernetes/status/compute.ts";
import { createError, type Diagnostic, toWarning } from "../../lib/diagnostics.ts";
import { type Field, formatFieldPath, getFieldValue, hasSamePath, listDescendantPaths } from "../../lib/field-path.ts";
import { createNote, mergePlans, type Plan, type PlanDiagnostic, postponePlan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { buildUnservedKindError, validateScope } from "../targets/kind.ts";
import { PATCH_SCOPE, planWrites } from "./actions.ts";
import { checkDryRuns, checkFailedWrites } from "./admission.ts";
import { describeOwners, getForeignOwners, isSameStack } from "./field-ownership.ts";
import { hasIndex, isItemAmbiguous } from "./list-items.ts";
import type { ObservedTarget, PatchObservation } from "./observe.ts";
import { checkItemNames, PATH_HINT } from "./path-validation.ts";
import { formatValue } from "../../reconciler/redaction.ts";
import type { PatchSpec } from "./resolve.ts";

export function planPatch(spec: PatchSpec, observation: PatchObservation, history: History): Plan {
  const { servedKind, target } = observation;
  const name = `${servedKind?.kind ?? spec.kind} ${getNamespacedName({ ...spec, apiVersion: "" })}`;
  const operations = spec.fields.map(({ path, value }) =>
    value === undefined
      ? `remove ${formatFieldPath(path)}`
      : `set ${formatFieldPath(path)} to ${formatValue(path, value, spec.isSecret ? "secret" : "config")}`,
  );
  const text = `change ${name} after earlier entries have run: ${operations.join("; ")}`;
  return mergePlans(planFields(spec, name, observation, history), {
    claims: listClaimedPaths(target?.fields ?? spec.fields, target?.object).map((path) => `${path} of ${name}`),
    allowances: [{ scope: PATCH_SCOPE, text, isOnlyIfDeferred: true }],
  });
}

export function planUndo(spec: PatchSpec, { target }: PatchObservation, history: History): Plan {
  if (!target) return mergePlans();
  return mergePlans(planEdit(spec, target, history, true), { diagnostics: checkRestores(target) });
}

function planFields(spec: PatchSpec, name: string, observation: PatchObservation, history: History): Partial<Plan> {
  const { servedKind, similarKind, target, schemaDiagnostics = [] } = observation;
  if (spec.nullPaths.length > 0) return { diagnostics: buildNullErrors(spec) };
  const kindError = servedKind ? validateScope(spec, servedKind) : buildUnservedKindError(spec, similarKind);
  if (kindError) return { diagnostics: [kindError] };
  if (schemaDiagnostics.some(isError)) return { diagnostics: schemaDiagnostics };
  if (!target) return { diagnostics: [checkMissingTarget(spec, name, observation)] };

  const { object, fields, store } = target;
  // After a removal, its item is missing. The run that recorded the removal has checked the item's name.
  const uncheckedFields = fields.filter(
    (field) => field.value !== undefined || !store.records.some((record) => hasSamePath(record, field)),
  );
  const diagnostics = [
    ...schemaDiagnostics,
    ...checkItemNames(object, uncheckedFields, spec.assignments),
    ...checkFields(spec, target),
    ...checkRestores(target),
  ];
  if (diagnostics.some(isError)) return { diagnostics };
  return mergePlans({ diagnostics }, planEdit(spec, target, history, false));
}

/** The writes of a patch or of its undo, with the errors that prevent them. */
function planEdit(spec: PatchSpec, target: ObservedTarget, history: History, isUndo: boolean): Plan {
  const { object, owner, edit } = target;
  const writeErrors = checkFailedWrites(spec, target, history);
  const dryRunDiagnostics = writeErrors.length === 0 ? checkDryRuns(spec, target, history) : [];
  // The undo of another entry may run first and make this undo valid, as for a mount and its volume.
  const mayFollowUndo =
    isUndo && edit.records.some(({ owners }) => owners.some((other) => isSameStack(other, owner) && !other.isRetained));
  const plan = mergePlans(planWrites(target, { isUndo, isSecret: spec.isSecret }), {
    diagnostics: [
      ...(spec.allowDataLoss ? [] : checkDataLoss(spec.entry, object, edit.patched)),
      ...(mayFollowUndo ? dryRunDiagnostics.filter(isError).map(toWarning) : dryRunDiagnostics),
      ...writeErrors,
    ],
  });
  // For an action that is still due, the reconciler would print the last error without redaction.
  return writeErrors.length > 0 ? postponePlan(plan) : plan;
}

function isError({ severity }: Diagnostic): boolean {
  return severity === "error";
}

/** A field that replaces a list also claims the contents of the desired and the live list. */
function listClaimedPaths(fields: Field[], object: KubeObject | undefined): string[] {
  const paths = fields.flatMap(({ path, value }) => {
    const lists = Array.isArray(value) ? [value, getFieldValue(object, path)] : [];
    return [path, ...lists.flatMap((list) => listDescendantPaths(path, list))];
  });
  return [...new Set(paths.map(formatFieldPath))];
}

function buildNullErrors({ entry, nullPaths }: PatchSpec): Diagnostic[] {
  const hint = 'Set a value ("" for an empty string), or list the path under remove.';
  return nullPaths.map((path) =>
    createError("config/invalid", `${entry}: ${formatFieldPath(path)} under set is or contains null.`, hint, entry),
  );
}

function checkMissingTarget(
  { fields, subresource }: PatchSpec,
  name: string,
  observation: PatchObservation,
): PlanDiagnostic {
  const { notFoundMessage = `${name} does not exist.` } = observation;
  // Removing the last finalizer of a terminating object deletes the object.
  if (subresource === "finalize" || fields.every(({ path, value }) => path[1] === "finalizers" && value === undefined))
    return createNote("status", notFoundMessage, name);
  const hint = "A patch never creates its target. Correct the name, or create the object first.";
  return { ...createError("target/not-found", notFoundMessage, hint, name), warningIf: "deferred" };
}

/** Errors for the fields that have no location in the object, or that another stack owns. */
function checkFields({ entry }: PatchSpec, target: ObservedTarget): PlanDiagnostic[] {
  const { object, owner, fields, fieldsWithMissingItem, conflicts, edit } = target;
  const name = getDisplayName(object);
  const duplicates = fields.filter((field, index) => fields.findIndex((other) => hasSamePath(other, field)) < index);
  return [
    ...fieldsWithMissingItem.map(({ path }) => {
      const message = `${entry}: the list item that ${formatFieldPath(path)} selected in ${name} was removed, or can no longer be identified.`;
      const hint = "Select the item by name or by its new index, or drop the field for one run to rebind it.";
      return createError("patch/item-lost", message, hint, name);
    }),
    ...duplicates.map(({ path }) => {
      const message = `${entry}: two paths select ${formatFieldPath(path)} of ${name}. An index stays bound to the item that it first selected.`;
      const hint = "List each field once. To rebind an index, drop its field for one run.";
      return createError("patch/duplicate-field", message, hint, name);
    }),
    ...conflicts.map(({ field, record }) => {
      const message = `${entry}: ${formatFieldPath(field.path)} of ${name} conflicts with ${describeOwners(getForeignOwners(record, owner), owner)}, which has another value for ${formatFieldPath(record.path)}.`;
      const hint = `Use one value in both stacks, drop the field from one stack, or set ${entry}.takeOver: true for one run.`;
      return createError("ownership/conflict", message, hint, name);
    }),
    ...edit.invalidPathFields.map(({ path }): PlanDiagnostic => {
      const message = `${formatFieldPath(path)} of ${name} cannot be set: the path leads through a scalar or past the end of a list.`;
      // A manifest or a command can extend a list.
      const warningIf = hasIndex(path) ? "deferred" : undefined;
      return { ...createError("patch/invalid-path", message, PATH_HINT, name), warningIf };
    }),
  ];
}

function checkRestores({ object, edit, fieldsWithMissingItem }: ObservedTarget): Diagnostic[] {
  if (fieldsWithMissingItem.length > 0) return [];
  const name = getDisplayName(object);
  const hint = "Replace the patched value in that list manually, then run again.";
  return edit.drifted
    .filter((record) => isItemAmbiguous(object, record))
    .map(({ path }) => {
      const message = `${formatFieldPath(path)} of ${name} cannot be restored: the patched value is still in the list, but its item can no longer be identified.`;
      return createError("patch/ambiguous-restore", message, hint, name);
    });
}

/** An error if the change from `object` to `patched` removes a replica of a StatefulSet, and deletes its volume claims. */
export function checkDataLoss(entry: string, object: KubeObject, patched: KubeObject): Diagnostic[] {
  const deletesClaims =
    getGroupKind(object) === "StatefulSet.apps" &&
    getFieldValue(patched, ["spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"]) === "Delete" &&
    getFieldValue(patched, ["spec", "volumeClaimTemplates", 0]) !== undefined;
  const [current, desired] = [getOrdinalRange(object), getOrdinalRange(patched)];
  const removesReplica = current.end > current.start && (desired.start > current.start || desired.end < current.end);
  if (!deletesClaims || !removesReplica) return [];
  const name = getDisplayName(object);
  const message = `${entry} would remove replicas of ${name}, which deletes their PersistentVolumeClaims, because whenScaled is Delete.`;
  const hint = `Set spec.persistentVolumeClaimRetentionPolicy.whenScaled to Retain, or set ${entry}.allowDataLoss: true. An undo uses the value of the entry's last up.`;
  return [createError("patch/data-loss", message, hint, name)];
}

function getOrdinalRange(statefulSet: KubeObject): { start: number; end: number } {
  const start = Number(getFieldValue(statefulSet, ["spec", "ordinals", "start"]) ?? 0);
  return { start, end: start + Number(getFieldValue(statefulSet, ["spec", "replicas"]) ?? 1) };
}
