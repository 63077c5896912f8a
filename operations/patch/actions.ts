// Describes the writes of a patch or of its undo as the actions of a plan.
import { isDeepStrictEqual } from "node:util";
import { getDisplayName, type KubeObject, type WriteRequest } from "../../kubernetes/objects.ts";
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { formatFieldPath, getFieldValue, hasSamePath } from "../../lib/field-path.ts";
import { type Action, type PlannedChange, toObjectFields } from "../../reconciler/change.ts";
import { getActiveOverrides } from "../../reconciler/overrides.ts";
import { createNote, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { describeOwners, getForeignOwners, hasOwner, isOwnedUnderOtherId } from "./field-ownership.ts";
import type { ObservedTarget } from "./observe.ts";
import type { DesiredField, FieldOwner, FieldRecord } from "./record.ts";
import { formatValue, type ValueSource } from "../../reconciler/redaction.ts";

export const PATCH_SCOPE = "patch";

/** `options.isSecret` is true if the entry's config is a Pulumi secret. */
export function planWrites(target: ObservedTarget, options: { isUndo: boolean; isSecret: boolean }): Partial<Plan> {
  const { object, store, writes, scrubWrites } = target;
  const targetPatchChange = describeTargetPatch(target, options.isUndo, options.isSecret);
  if (store.readError && usesValuesSecret(target)) return planUnreadableSecret(target, targetPatchChange);
  const name = getDisplayName(object);
  const { addValues, targetPatch, removeValues, removeAnnotation } = writes;
  const overriddenTarget = getActiveOverrides([object]).length > 0 ? object : undefined;
  const actions = [
    addValues && buildRecordUpdate(addValues, `store the previous values of ${name}`, true),
    targetPatch && { ...targetPatchChange, isDue: !addValues, mayFail: true, overriddenTarget, change: targetPatch },
    removeValues && buildRecordUpdate(removeValues, `discard the unused previous values of ${name}`, !targetPatch),
    removeAnnotation && { ...targetPatchChange, isDue: false, change: removeAnnotation },
    // Before the target patch, a controller would copy the old annotation again.
    ...scrubWrites.map((write) => buildRecordUpdate(write, "remove a plaintext copy of a patch record", !targetPatch)),
  ];
  return {
    actions: actions.filter((action) => action !== undefined),
    diagnostics: [
      ...(target.isScrubForbidden ? [buildForbiddenScrubError(object)] : []),
      ...store.records.flatMap((record) => explainUnrestoredField(record, target) ?? []),
    ],
  };
}

function usesValuesSecret({ store, edit, fields, writes }: ObservedTarget): boolean {
  const isAffected = (record: FieldRecord): boolean =>
    edit.released.includes(record) || fields.some((field) => hasSamePath(field, record));
  return writes.addValues !== undefined || store.records.some((record) => record.key && isAffected(record));
}

function buildRecordUpdate(change: WriteRequest, reason: string, isDue: boolean): Action {
  const object = getDisplayName(change.ref);
  const approval = { scope: PATCH_SCOPE, values: {}, isRecordUpdate: true };
  return { verb: "write", object, reason, ...approval, mayFail: true, isDue, change };
}

function buildForbiddenScrubError(object: KubeObject): PlanDiagnostic {
  const name = getDisplayName(object);
  const message = `The ControllerRevisions of ${name} contain plaintext copies of a 0.2.0 patch record, and this identity may not remove them.`;
  const hint = `Grant patch on controllerrevisions.apps in ${object.metadata.namespace} for one run, as examples/rbac/namespace.yaml does. The built-in role admin does not.`;
  return { ...createError("rbac/forbidden", message, hint, name), warningIf: "readOnly" };
}

/** Without the values Secret, a plan can determine only whether the fields have their desired values. */
function planUnreadableSecret(target: ObservedTarget, targetPatchChange: PlannedChange): Partial<Plan> {
  const { object, owner, store, edit, fields, writes } = target;
  const ownRecords = store.records.filter((record) => hasOwner(record, owner) || isOwnedUnderOtherId(record, owner));
  const isRecorded = fields.every((field) => ownRecords.some((record) => hasSamePath(record, field)));
  if (isRecorded && !store.isFormat1 && edit.changed.length + edit.released.length === 0) return {};
  const secretName = getDisplayName(store.secretRef);
  const message = `This identity may not read ${secretName}, which stores the previous values of ${getDisplayName(object)}.`;
  const hint = "Run up with an identity that can list, watch, create, patch and delete that Secret.";
  return {
    actions: writes.targetPatch ? [{ ...targetPatchChange, isDue: false, change: writes.targetPatch }] : [],
    diagnostics: [{ ...createError("rbac/forbidden", message, hint, secretName), warningIf: "readOnly" }],
  };
}

/** Describes the write that changes the fields and the annotation. */
function describeTargetPatch(target: ObservedTarget, isUndo: boolean, isSecret: boolean): PlannedChange {
  const { object, owner, store, edit } = target;
  const { patched, changed } = edit;
  const restored = edit.restored.filter(
    ({ path }) => !isDeepStrictEqual(getFieldValue(object, path), getFieldValue(patched, path)),
  );
  const fieldChanges = [
    ...changed.map((field) => {
      const operation = field.value === undefined ? "remove" : "set";
      return `${operation} ${formatFieldChange(target, field, isSecret ? "secret" : getNewValueSource(field, patched))}`;
    }),
    ...restored.map((record) => `restore ${formatFieldChange(target, record, record.isSecret ? "secret" : "cluster")}`),
  ];
  const changedPaths = [...changed, ...restored].map(({ path }) => path);
  const takeovers = findTakeovers(target);
  const removesFinalizer = changed.some(
    ({ path, value }) => path[1] === "finalizers" && (value === undefined || path[0] === "spec"),
  );
  const isRestore = isUndo || (changed.length === 0 && edit.released.length > 0);
  const recordChange = store.isFormat1 ? "migrate the patch record to format 2" : "update the patch record";
  return {
    verb: removesFinalizer ? "unblock" : isRestore ? "restore" : "patch",
    ...toObjectFields(object),
    reason: [
      ...(fieldChanges.length > 0 ? fieldChanges : [recordChange, "no field changes"]),
      ...takeovers.map(({ pathText, owners }) => `take over ${pathText} from ${describeOwners(owners, owner)}`),
    ].join("; "),
    // The allowance covers the declared fields. The restore of a dropped field and a takeover must be listed.
    scope: restored.length + takeovers.length === 0 ? PATCH_SCOPE : undefined,
    values: Object.fromEntries([
      ...changedPaths.map((path) => [formatFieldPath(path), getFieldValue(patched, path) ?? null] as const),
      ...takeovers.map(({ pathText, owners }) => [`the owners of ${pathText}`, owners] as const),
    ]),
    isRecordUpdate: fieldChanges.length + takeovers.length === 0,
  };
}

/** The new value differs from the config if the field restores a removed map with its previous keys. */
function getNewValueSource({ path, value, isSecret }: DesiredField, patched: KubeObject): ValueSource {
  if (isDeepStrictEqual(getFieldValue(patched, path), value)) return "config";
  return isSecret ? "secret" : "cluster";
}

/** `PATH: OLD -> NEW` */
function formatFieldChange(target: ObservedTarget, { path, isSecret }: DesiredField, newSource: ValueSource): string {
  const { object, store, edit } = target;
  const isFromConfig =
    !store.isFormat1 &&
    store.records.some((record) => isDeepStrictEqual([record.path, record.value], [path, getFieldValue(object, path)]));
  const liveSource = isSecret ? "secret" : isFromConfig ? "config" : "cluster";
  const formatSide = (root: KubeObject, source: ValueSource): string =>
    formatValue(path, getFieldValue(root, path), source, getFieldValue(root, path.slice(0, -1)));
  return `${formatFieldPath(path)}: ${formatSide(object, liveSource)} -> ${formatSide(edit.patched, newSource)}`;
}

/** The fields from which the edit removes owners of other stacks, with those owners. */
function findTakeovers({ owner, store, edit }: ObservedTarget): { pathText: string; owners: FieldOwner[] }[] {
  const remainingOwners = new Set(edit.records.flatMap(({ owners }) => owners));
  return store.records.flatMap((record) => {
    const owners = getForeignOwners(record, owner).filter((other) => !remainingOwners.has(other));
    return owners.length > 0 ? { pathText: formatFieldPath(record.path), owners } : [];
  });
}

/** A note or warning if the entry has changed the field of `record`, and will not restore it. */
function explainUnrestoredField(record: FieldRecord, target: ObservedTarget): Diagnostic | undefined {
  const { object, owner, store, edit, fields } = target;
  const name = getDisplayName(object);
  const fieldName = `${formatFieldPath(record.path)} of ${name}`;
  const createKeepNote = (reason: string): Diagnostic => createNote("keep", `${fieldName}: ${reason}`, name);
  const isReleased = edit.released.includes(record);
  const isDeclared = fields.some((field) => hasSamePath(field, record));
  if (record.hasNoValues && record.key && !store.readError && (isReleased || isDeclared)) {
    const message = `${fieldName} cannot be restored: its previous value is missing from ${getDisplayName(store.secretRef)}.`;
    return createWarning("patch/previous-value-missing", message, undefined, name);
  }
  const takeOverHint = "To restore it, first run up with takeOver: true";
  if (!isDeclared && isOwnedUnderOtherId(record, owner) && record.owners.some(({ entry }) => entry === owner.entry))
    return createKeepNote(`owned by ${describeOwners(record.owners, owner)}. ${takeOverHint}`);
  if (!isReleased || record.isClaimOnly) return undefined;
  const otherOwners = getForeignOwners(record, owner);
  if (otherOwners.length > 0) return createKeepNote(`also set by ${describeOwners(otherOwners, owner)}`);
  if (record.hasNoValues) return createKeepNote("patched with retain: true");
  return edit.drifted.includes(record) ? createKeepNote("changed by another writer since the patch") : undefined;
}
