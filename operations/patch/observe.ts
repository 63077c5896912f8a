// Reads the target of a patch, computes the edit and its writes, and sends the writes as dry runs.
import { isDeepStrictEqual } from "node:util";
import { type ApiError, ignoreForbidden } from "../../kubernetes/api-error.ts";
import type { ServedKind } from "../../kubernetes/discovery.ts";
import {
  hasKind,
  MUTATING_WEBHOOKS,
  SECRET,
  VALIDATING_WEBHOOKS,
  type WebhookConfiguration,
} from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { KubeObject, ObjectRef } from "../../kubernetes/objects.ts";
import {
  arePathsOverlapping,
  type Field,
  getFieldValue,
  hasFieldValue,
  hasSamePath,
  matchesDesired,
} from "../../lib/field-path.ts";
import type { PlanDiagnostic } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { type KindResolution, resolveKind, validateScope } from "../targets/kind.ts";
import { describeMissingObject } from "../targets/missing.ts";
import { type ConflictingManagers, observeConflictingManagers } from "./conflicting-managers.ts";
import { computeEdit, type Edit, type ProbeResults } from "./edit.ts";
import { type Conflict, findConflicts, getOwner, hasOwner, takeOverRecords } from "./field-ownership.ts";
import { type LegacyCopies, observeLegacyCopies } from "./legacy-copies.ts";
import { bindFields, locateRecords } from "./list-items.ts";
import { checkSchema } from "./path-validation.ts";
import type { DesiredField, FieldOwner } from "./record.ts";
import type { PatchSpec } from "./resolve.ts";
import { probeAmbiguousFields, pruneInvalidParents } from "./server-defaults.ts";
import { type PatchRecordStore, readSecretIfNeeded, readStore } from "./store.ts";
import { buildStoreWrites, buildUnrecordedWrites, type StoreWrites } from "./write-requests.ts";

export interface PatchObservation extends KindResolution {
  target?: ObservedTarget;
  /** Set if the target does not exist. Includes a near match. */
  notFoundMessage?: string;
  schemaDiagnostics?: PlanDiagnostic[];
}

export interface ObservedTarget extends LegacyCopies {
  object: KubeObject;
  /** The entry that is planned. */
  owner: FieldOwner;
  /** The paths of its records have the current list indices. */
  store: PatchRecordStore;
  /** The entry's fields, with each index bound to an item. */
  fields: DesiredField[];
  /** The entry's fields whose item no longer exists. */
  fieldsWithMissingItem: Field[];
  conflicts: Conflict[];
  probeResults: ProbeResults;
  edit: Edit;
  writes: StoreWrites;
  /** Undefined if there is nothing to write. */
  dryRuns?: DryRunResults;
}

export interface DryRunResults {
  kind: ServedKind;
  managers: ConflictingManagers;
  targetPatch: { object?: KubeObject; error?: ApiError };
  addValuesError?: ApiError;
  /** Undefined if listing is forbidden. */
  mutatingConfigurations?: WebhookConfiguration[];
  validatingConfigurations?: WebhookConfiguration[];
}

type EditedTarget = Omit<ObservedTarget, keyof LegacyCopies | "dryRuns">;

/** `listed` is the target, if the caller has already read it. */
export async function observePatch(
  spec: PatchSpec,
  cache: ObjectCache,
  listed?: KubeObject,
  history?: History,
): Promise<PatchObservation> {
  const { servedKind, similarKind } = await resolveKind(cache, spec);
  if (!servedKind || validateScope(spec, servedKind)) return { servedKind, similarKind };
  const ref = getTargetRef(spec, servedKind);
  const object = listed ?? (await cache.get(ref));
  const edited = object && (await editTarget(spec, cache, object));
  // A path that exists, or that an earlier run has recorded, is valid.
  const validFields = [...(spec.uncheckedPaths ?? []).map((path) => ({ path })), ...(edited?.store.records ?? [])];
  const newFields = (edited?.fields ?? spec.fields)
    .filter(({ path }) => getFieldValue(object, path) === undefined)
    .filter((field) => !validFields.some((other) => hasSamePath(other, field)));
  const observedTarget = edited && observeTarget(cache, servedKind, edited, history);
  const [target, schemaDiagnostics, notFoundMessage] = await Promise.all([
    observedTarget,
    listUnvalidatedFields(newFields, observedTarget).then((fields) => checkSchema(cache, servedKind, fields)),
    edited ? undefined : describeMissingObject(cache, ref),
  ]);
  return { servedKind, target, notFoundMessage, schemaDiagnostics };
}

/** An undo is a patch that declares no fields. */
export async function observeUndo(
  spec: PatchSpec,
  cache: ObjectCache,
  listed?: KubeObject,
  history?: History,
): Promise<PatchObservation> {
  const servedKind = await cache.findKind(spec.kind, spec.apiVersion);
  if (!servedKind || validateScope(spec, servedKind)) return { servedKind };
  const object = listed ?? (await cache.get(getTargetRef(spec, servedKind)));
  const edited = object && (await editTarget({ ...spec, fields: [] }, cache, object));
  return { servedKind, target: edited && (await observeTarget(cache, servedKind, edited, history)) };
}

/** An OpenAPI document can have several megabytes. A value that the dry run has stored is valid without that schema. */
async function listUnvalidatedFields(fields: Field[], target?: Promise<ObservedTarget>): Promise<Field[]> {
  // A removal needs the schema in any case, so the download starts concurrently with the dry run.
  if (fields.some(({ value }) => value == null)) return fields;
  const stored = (await target)?.dryRuns?.targetPatch.object;
  return fields.filter(({ path, value }) => !isDeepStrictEqual(getFieldValue(stored, path), value));
}

async function observeTarget(
  cache: ObjectCache,
  kind: ServedKind,
  target: EditedTarget,
  history?: History,
): Promise<ObservedTarget> {
  const [legacyCopies, dryRuns] = await Promise.all([
    observeLegacyCopies(cache, target.object, history),
    runDryRuns(cache, kind, target),
  ]);
  return { ...target, ...legacyCopies, dryRuns };
}

function getTargetRef({ namespace, name }: PatchSpec, { apiVersion, kind }: ServedKind): ObjectRef {
  return { apiVersion, kind, namespace, name };
}

async function editTarget(spec: PatchSpec, cache: ObjectCache, object: KubeObject): Promise<EditedTarget> {
  const owner = getOwner(spec);
  const stored = await readStore(cache, object);
  // Format 1 did not record whether a value is a secret.
  const locatedRecords = locateRecords(object, stored.records).map((record) =>
    stored.isFormat1 && spec.isSecret && hasOwner(record, owner) ? { ...record, isSecret: true } : record,
  );
  const { boundFields, fieldsWithMissingItem } = bindFields(object, locatedRecords, spec.fields, owner, spec.takeOver);
  const isSecret = ({ path }: Field): boolean =>
    spec.isSecret ||
    hasKind(object, SECRET) ||
    locatedRecords.some((record) => record.isSecret && arePathsOverlapping(record.path, path));
  const fields = boundFields.map((field) => ({ ...field, isSecret: isSecret(field) || undefined }));

  const allConflicts = findConflicts(locatedRecords, fields, owner, (field) => hasFieldValue(object, field));
  const records = spec.takeOver ? takeOverRecords(locatedRecords, fields, allConflicts, owner) : locatedRecords;
  const affectedRecords = records.filter(
    (record) => hasOwner(record, owner) || fields.some((field) => hasSamePath(field, record)),
  );
  const probeResults = await probeAmbiguousFields(cache, object, spec.subresource ? [] : fields, affectedRecords);
  const edit = await pruneInvalidParents(cache, object, computeEdit(object, records, fields, owner, probeResults));
  const isUnrecorded = spec.isUnrecorded || (spec.subresource !== undefined && fields.length > 0);
  const store = await readSecretIfNeeded(
    cache,
    { ...stored, records: locatedRecords },
    isUnrecorded ? [] : edit.records,
  );
  const writes = isUnrecorded
    ? buildUnrecordedWrites(object, edit.patched, spec.subresource)
    : buildStoreWrites(store, edit.patched, edit.records, owner);
  // The server omits some values, such as false, so only a dry run shows that the object has them.
  const isUnresolved = ({ field, record }: Conflict): boolean => !(record.hasNoValues && probeResults.get(field));
  const conflicts = spec.takeOver ? [] : allConflicts.filter(isUnresolved);
  return { object, owner, store, fields, fieldsWithMissingItem, conflicts, probeResults, edit, writes };
}

async function runDryRuns(
  cache: ObjectCache,
  kind: ServedKind,
  { object, store, writes, edit }: EditedTarget,
): Promise<DryRunResults | undefined> {
  const hasChanges = edit.changed.length > 0;
  if (!writes.targetPatch || (store.readError && !hasChanges)) return undefined;
  const [managers, targetPatch, addValues] = await Promise.all([
    hasChanges ? observeConflictingManagers(cache, object) : {},
    cache.dryRun(writes.targetPatch),
    writes.addValues && cache.dryRun(writes.addValues),
  ]);
  const isDenied = Boolean(targetPatch.error?.webhook ?? addValues?.error?.webhook);
  const isMutated =
    targetPatch.object &&
    edit.changed.some(({ path, value }) => !matchesDesired(getFieldValue(targetPatch.object, path), value));
  const [mutatingConfigurations, validatingConfigurations] = await Promise.all([
    isMutated || isDenied ? cache.list<WebhookConfiguration>(MUTATING_WEBHOOKS).catch(ignoreForbidden) : [],
    isDenied ? cache.list<WebhookConfiguration>(VALIDATING_WEBHOOKS).catch(ignoreForbidden) : [],
  ]);
  return {
    kind,
    managers,
    // The response of `scale` is another kind of object.
    targetPatch: writes.targetPatch.subresource === "scale" ? { error: targetPatch.error } : targetPatch,
    addValuesError: addValues?.error,
    mutatingConfigurations,
    validatingConfigurations,
  };
}
