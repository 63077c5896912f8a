// Builders for changes to Kubernetes objects. Each compares the object with the desired state, and checks its owner.
import { isDeepStrictEqual } from "node:util";
import {
  buildCreateRequest,
  buildPatchRequest,
  describeTermination,
  getApiGroup,
  getDisplayName,
  isTerminating,
  type KubeObject,
  type MergePatch,
  type ObjectRef,
} from "../kubernetes/objects.ts";
import { createError } from "../lib/diagnostics.ts";
import { formatFieldPath, getFieldValue } from "../lib/field-path.ts";
import { isPlainObject, listLeaves } from "../lib/plain-object.ts";
import { formatList } from "../lib/text.ts";
import { computeDigest } from "../reconciler/approval.ts";
import { type FieldTest, toObjectFields } from "../reconciler/change.ts";
import { checkOwnership, compareOwners, encodeOwner, isOwnedBy } from "../reconciler/ownership.ts";
import { createDeferrableError, type Plan } from "../reconciler/plan.ts";
import { formatValue, REDACTED } from "../reconciler/redaction.ts";
import { assertLiveObject, InvalidResultError } from "./invalid-result.ts";
import { encodeOwners, OBJECT_KEY, type Owners, OWNERS_ANNOTATION, readOwners, toPath } from "./owner-record.ts";
import {
  createField,
  describeFields,
  getPreviousField,
  hasFieldValue,
  isSecret,
  listFields,
  type PatchField,
  toBoundValues,
  toPatch,
} from "./patch-fields.ts";
import type { BuildContext, PlanPart } from "./types.ts";

/** After this many identical patches, the API server or another client does not keep the values. */
const MAX_PATCH_COUNT = 3;

/**
 * Creates the object `ref`, or patches `live` until it has `fields`. It removes the fields that an earlier call has set
 * and that `fields` no longer has. If the entry has created the object, `planDelete` in an undo deletes it. In an undo,
 * it changes an existing object as `planPatch` does.
 *
 * @example
 * ```ts
 * planObject({ apiVersion: "v1", kind: "ConfigMap", namespace, name: "banner" }, configMap, { data: { text } });
 * ```
 */
export function planObject(ref: ObjectRef, live: KubeObject | undefined, fields: MergePatch): PlanPart {
  assertArguments("planObject", live, fields);
  const desired = listFields(ref, fields);
  const claims = [getObjectClaim(ref), ...getFieldClaims(ref, desired)];
  return {
    build(context) {
      const exists = live && !isTerminating(live);
      if (exists && context.isUndo) return buildRevert(live, desired, context);
      return {
        ...(exists ? buildUpdate(live, desired, context, true) : buildCreate(ref, live, desired, context)),
        claims,
      };
    },
  };
}

/**
 * Sets the fields of the merge patch `patch` that differ from `live`; `null` removes a field. In an undo it changes
 * only the fields that this entry has changed. A missing object is an error, except in an undo.
 *
 * @example
 * ```ts
 * planPatch(node, { spec: { unschedulable: true } });
 * ```
 */
export function planPatch(live: KubeObject | undefined, patch: MergePatch): PlanPart {
  assertArguments("planPatch", live, patch);
  return {
    build(context) {
      if (!live) return context.isUndo ? {} : buildNotFound(context, patch);
      const fields = listFields(live, patch);
      if (context.isUndo) return buildRevert(live, fields, context);
      const plan = buildUpdate(live, fields, context, false);
      const actions = plan.actions?.map((action) => ({ ...action, scope: getScope(patch) }));
      return { ...plan, actions, claims: getFieldClaims(live, fields) };
    },
  };
}

/**
 * Applies the merge patch `patch` only while the step's plans include this part. The previous values are restored when
 * a plan omits it, on failure, on Ctrl-C, and by the next `up` after a crash. It is work until it is applied, so later
 * stages of `planInOrder` wait for it. Kinds other than Deployment and Application must be in `overrideKinds`.
 *
 * @example
 * ```ts
 * isMigrated ? [] : planInOrder(planOverride(deployment, { spec: { replicas: 0 } }), planChange(migration));
 * ```
 */
export function planOverride(live: KubeObject | undefined, patch: MergePatch): PlanPart {
  assertArguments("planOverride", live, patch);
  return {
    build(context) {
      if (!live) return buildNotFound(context, patch);
      const fields = listFields(live, patch);
      const previous = fields.map(({ path }) => getPreviousField(live, path));
      const name = fields.map(({ path }) => formatFieldPath(path)).join(", ");
      const source = context.identity.isSecret ? "cluster" : "config";
      const hasSecret =
        previous.some(({ path, value }) => formatValue(path, value, "cluster").includes(REDACTED)) ||
        fields.some(({ path, value }) => formatValue(path, value, source).includes(REDACTED));
      if (isSecret(live) || hasSecret)
        throw new InvalidResultError(
          `an override stores its values in an annotation, and ${name} of ${getDisplayName(live)} may be secret.`,
        );
      const override = {
        verb: "hold" as const,
        ...toObjectFields(live),
        reason: describeFields(live, live, fields, context.identity.isSecret),
        values: toBoundValues(fields),
        scope: getScope(patch),
        target: live,
        name,
        isDue: true,
        isAuxiliary: true,
        patch: toPatch(fields),
        restore: toPatch(previous),
        // A failed test would prevent the restore.
        expectedFields: fields.filter(isStoredVerbatim).map(({ path, value }): FieldTest => [path, value]),
      };
      return { overrides: [override] };
    },
  };
}

function buildCreate(
  ref: ObjectRef,
  terminating: KubeObject | undefined,
  fields: PatchField[],
  { identity, history, isUndo }: BuildContext,
): Partial<Plan> {
  const object = getDisplayName(ref);
  const present = fields.filter(({ value }) => value !== null);
  const owners: Owners = new Map(present.map(({ key, shape }) => [key, { ...identity, shape }]));
  owners.set(OBJECT_KEY, identity);
  // An entry owns nothing after its undo.
  const body = toPatch(isUndo ? present : [...present, toRecordField(owners)]);
  const change = { ...buildCreateRequest(ref, body), isStrict: true };
  const reason = describeFields(ref, undefined, present, identity.isSecret) || "does not exist";
  // The reconciler retries a 404 silently, which for a create request means that the namespace or the kind is missing.
  const lastError = history.attempts.findLast(({ action }) => action.object === object)?.error;
  const state = terminating ? describeTermination(terminating) : lastError?.status === 404 && lastError.reason;
  return {
    actions: [{ verb: "create", object, reason, isDue: !terminating, change, values: toBoundValues(present) }],
    waits: state ? [{ object, state }] : [],
  };
}

/** Patches the `fields` that differ, and records the entry as their owner. */
function buildUpdate(
  live: KubeObject,
  fields: PatchField[],
  context: BuildContext,
  isWholeObject: boolean,
): Partial<Plan> {
  const { identity, hasUndo } = context;
  const recorded = readOwners(live);
  const keys = new Set([...fields.map(({ key }) => key), ...(isWholeObject ? [OBJECT_KEY] : [])]);
  const previousOwner = recorded.get(OBJECT_KEY) ?? identity;
  const obsolete = [...recorded]
    .filter(
      ([key, owner]) =>
        isWholeObject && !keys.has(key) && (isOwnedBy(identity, owner) || isOwnedBy(previousOwner, owner)),
    )
    .map(([key]) => createField(toPath(key), null));
  const desired = toPatch(fields);
  // An obsolete path may be the parent of a desired field.
  const removals = obsolete.filter(({ path }) => getFieldValue(desired, path) === undefined);
  const changed = [...removals, ...fields].filter(
    (field) => !hasFieldValue(live, field) || isReshaped(field, recorded),
  );

  const owners = new Map(recorded);
  for (const { key } of obsolete) owners.delete(key);
  for (const key of keys) {
    const relation = compareOwners(identity, recorded.get(key));
    if (relation === "otherEntry" || (identity.takeOver && relation !== "none"))
      owners.set(key, { ...identity, shape: recorded.get(key)?.shape });
  }
  // A field that already had its value is not recorded, so an undo keeps it.
  for (const { key, shape } of changed)
    if (keys.has(key) && (hasUndo || isWholeObject || shape)) owners.set(key, { ...identity, shape });

  const object = getDisplayName(live);
  const conflicts = new Map(
    [...keys]
      .flatMap((key) => recorded.get(key) ?? [])
      .map((owner) => [`${encodeOwner(owner)} ${owner.stackId}`, owner]),
  );
  const errors = checkOwnership(
    identity,
    [...conflicts.values()].map((owner) => [object, owner]),
    changed.length > 0,
  );
  return errors.length > 0 ? { diagnostics: errors } : buildPatch(live, changed, owners, context);
}

/**
 * Patches the parts of `fields` that the entry owns, and removes the entry as their owner. The paths of an undo may differ
 * from the recorded ones: it may set the keys of a map that the entry has removed, or remove a map whose keys it has set.
 */
function buildRevert(live: KubeObject, fields: PatchField[], context: BuildContext): Partial<Plan> {
  const recorded = readOwners(live);
  const ownedPaths = [...recorded]
    .filter(([key, owner]) => key !== OBJECT_KEY && isOwnedBy(context.identity, owner))
    .map(([key]) => toPath(key));
  const isOwned = (path: string[]): boolean => ownedPaths.some((ownedPath) => isPathPrefix(ownedPath, path));
  const reverts = fields.flatMap((field) => {
    if (isOwned(field.path)) return field;
    const childPaths = ownedPaths.filter((ownedPath) => isPathPrefix(field.path, ownedPath));
    if (childPaths.length === 0) return [];
    const liveLeaves = listLeaves(getFieldValue(live, field.path), field.path);
    // The keys of other clients are kept.
    const isMapOwned = !isPlainObject(field.value) && liveLeaves.every(([path]) => isOwned(path));
    return isMapOwned ? field : childPaths.map((path) => createField(path, null));
  });
  const changed = reverts.filter((field) => !hasFieldValue(live, field) || isReshaped(field, recorded));
  const owners = new Map(recorded);
  for (const ownedPath of ownedPaths)
    if (fields.some(({ path }) => isPathPrefix(ownedPath, path) || isPathPrefix(path, ownedPath)))
      owners.delete(JSON.stringify(ownedPath));
  return buildPatch(live, changed, owners, context);
}

function isPathPrefix(prefix: string[], path: string[]): boolean {
  return prefix.every((segment, index) => segment === path[index]);
}

/** Whether the items of a list have other keys than those that its owner has written. */
function isReshaped({ key, shape }: PatchField, recorded: Owners): boolean {
  return shape !== undefined && shape !== (recorded.get(key)?.shape ?? shape);
}

function buildPatch(
  live: KubeObject,
  changed: PatchField[],
  owners: Owners,
  { identity, history }: BuildContext,
): Partial<Plan> {
  const isRecordChanged = encodeOwners(owners) !== encodeOwners(readOwners(live));
  if (changed.length === 0 && !isRecordChanged) return {};
  const { object, uid } = toObjectFields(live);
  const values = toBoundValues(changed);
  const earlierPatches = history.attempts.filter(
    ({ action, error }) => !error && action.uid === uid && isDeepStrictEqual(action.values, values),
  );
  if (changed.length > 0 && earlierPatches.length >= MAX_PATCH_COUNT) {
    const message = `${object} does not keep the value of ${formatList(Object.keys(values))}.`;
    const hint =
      "Write each value as the API server stores it (null for an omitted false, 0 or empty string), or stop the client that reverts it.";
    return { diagnostics: [createError("run/change-reverted", message, hint, object)] };
  }
  const patch = toPatch(isRecordChanged ? [...changed, toRecordField(owners)] : changed);
  const reason = describeFields(live, live, changed, identity.isSecret) || `update the annotation ${OWNERS_ANNOTATION}`;
  const change = { ...buildPatchRequest(live, patch), isStrict: true };
  return { actions: [{ verb: "patch", object, uid, reason, isDue: true, change, values, overriddenTarget: live }] };
}

function toRecordField(owners: Owners): PatchField {
  return createField(["metadata", "annotations", OWNERS_ANNOTATION], encodeOwners(owners));
}

/** The same text as the claim of `manifests`. */
function getObjectClaim(ref: ObjectRef): string {
  return [getDisplayName(ref), getApiGroup(ref)].filter(Boolean).join(" of ");
}

/** The same text as the claims of `patches`. */
function getFieldClaims(target: ObjectRef | KubeObject, fields: PatchField[]): string[] {
  return fields.map(({ path }) => `${formatFieldPath(path)} of ${getDisplayName(target)}`);
}

/** An error, or else an allowance for exactly `patch`, if an earlier entry or stage may create the object. */
function buildNotFound({ identity: { entry } }: BuildContext, patch: MergePatch): Partial<Plan> {
  const hint = `Correct the config of ${entry}, or name the entry that creates the object in ${entry}.after.`;
  const paths = formatList(listFields({ apiVersion: "", kind: "" }, patch).map(({ path }) => formatFieldPath(path)));
  const message = `${entry} changes ${paths} of an object that does not exist.`;
  return {
    diagnostics: [createDeferrableError("target/not-found", message, hint, entry)],
    allowances: [{ scope: getScope(patch), text: `change ${paths} of an object that does not exist yet` }],
  };
}

function getScope(patch: MergePatch): string {
  return `patch ${computeDigest(patch)}`;
}

/** The API server may omit a zero value, add defaults to a list or a map, and normalize a quantity. */
function isStoredVerbatim({ path, value }: PatchField): boolean {
  if (value === null || path.at(-1) === "replicas") return true;
  return Boolean(value) && typeof value !== "object" && !path.some((key) => /^(resources|hard|capacity)$/.test(key));
}

function assertArguments(functionName: string, live: unknown, patch: unknown): void {
  assertLiveObject(functionName, live);
  if (!isPlainObject(patch))
    throw new TypeError(`${functionName} expects the fields as an object, such as { spec: { replicas: 2 } }.`);
}
