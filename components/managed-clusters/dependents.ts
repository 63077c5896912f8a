// Plans a cluster's dependent objects: its add-ons, and the objects from its templates.
import { isDeepStrictEqual } from "node:util";
import { buildCreateRequest, buildPatchRequest, getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { findUnmetCondition } from "../../kubernetes/status/compute.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { buildMetadataPatch, listPatchedKeys, type MetadataPatch } from "../../operations/owned-metadata.ts";
import type { Action } from "../../reconciler/change.ts";
import { buildAction, type ObjectPlan, planDeletion, postponeActions, postponeActionsUnlessDue } from "./actions.ts";
import { ADD_ON, type HubObject, RBAC_GROUP } from "./api.ts";
import type { ClusterContext, HubState } from "./observe.ts";
import { getOwnedConditionTypes, planConditions, planRecordUpdate } from "./owned-conditions.ts";
import { assertNoOtherOwner, buildOwnedMetadata, getMetadataValues, getOwnerRecord } from "./ownership.ts";
import type { DependentObject } from "./settings.ts";

/** Also true for a cluster-scoped object, whose `namespace` is undefined. */
export function isNamespaceActive({ namespaces }: HubState, namespace: string | undefined): boolean {
  const live = namespace === undefined ? undefined : namespaces.get(namespace);
  return live ? !isTerminating(live) : namespace === undefined;
}

/** Throws if the live object belongs to another owner. */
export function planDependent(context: ClusterContext, desired: DependentObject): ObjectPlan {
  const { ref } = desired;
  const isAddOn = ref.kind === ADD_ON.kind;
  const title = isAddOn ? `add-on ${ref.name}` : getDisplayName(ref);
  const live = context.hub.dependents.get(getDisplayName(ref));
  if (live && !isTerminating(live)) {
    const unmet = isAddOn ? findUnmetCondition(live, "Available") : undefined;
    return { actions: planUpdate(context, desired, live), waitReason: unmet && `${title}: ${unmet.message}` };
  }
  const canCreate = !live && isNamespaceActive(context.hub, ref.namespace);
  const state = live ? "is being deleted" : canCreate ? "does not exist yet" : "is waiting for its namespace";
  return {
    actions: postponeActionsUnlessDue(canCreate, planCreation(context, desired)),
    waitReason: `${title} ${state}`,
  };
}

function planCreation(context: ClusterContext, desired: DependentObject): Action[] {
  const { ref, fields, conditions = [] } = desired;
  const isAddOn = ref.kind === ADD_ON.kind;
  const metadata = buildMetadata(context, desired);
  const change = buildCreateRequest(ref, { metadata, ...(isAddOn ? { spec: fields } : fields) });
  const values = { ...getMetadataValues(metadata), ...fields };
  return [
    buildAction("create", change, isAddOn ? "a declared add-on" : "from a template", { values }),
    ...postponeActions(planConditions(change.body as HubObject, conditions, context.hub.now)),
  ];
}

function planUpdate(context: ClusterContext, desired: DependentObject, live: HubObject): Action[] {
  const { ref, conditions = [] } = desired;
  const object = getDisplayName(ref);
  const record = getOwnerRecord(live);
  assertNoOtherOwner(context.fleet, live, false);
  if (record && record.cluster !== context.name)
    throwTemplateConflict(object, `belongs to the cluster ${record.cluster}`, "Rename the object in the template.");
  const fields = getChangedFields(desired, live);
  if (!record) {
    // An object without an owner is adopted only if it must change.
    const changedKeys = [...Object.keys(fields), ...listPatchedKeys(buildMetadataPatch(live.metadata, desired))];
    if (changedKeys.length + conditions.length === 0) return [];
    if (ref.apiVersion.startsWith(RBAC_GROUP)) {
      const cause = "differs from its template, and this stack did not create it";
      throwTemplateConflict(object, cause, "Delete the object, or rename it in the template.");
    }
  }
  if ("roleRef" in fields) {
    const { actions } = planDeletion(live, "roleRef is immutable, so the binding is recreated");
    return [...actions, ...postponeActions(planCreation(context, desired))];
  }

  const metadata = buildMetadata(context, desired, live);
  const statusUpdates = planConditions(live, conditions, context.hub.now);
  const isUpToDate = Object.keys(fields).length + listPatchedKeys(metadata).length === 0;
  if (isUpToDate) return [...statusUpdates, ...planRecordUpdate(live, conditions)];
  const change = buildPatchRequest(live, { metadata, ...(ref.kind === ADD_ON.kind ? { spec: fields } : fields) });
  const values = { ...getMetadataValues(metadata), ...fields };
  const reason = Object.keys(values).join(", ") || "update the ownership annotation";
  return [buildAction("patch", change, reason, { values }), ...postponeActions(statusUpdates)];
}

function throwTemplateConflict(object: string, cause: string, hint: string): never {
  throwError("fleet/template-conflict", `${object} ${cause}.`, hint, object);
}

function buildMetadata({ fleet, name }: ClusterContext, desired: DependentObject, live?: HubObject): MetadataPatch {
  const isAdopted = live && (getOwnerRecord(live) ?? { isAdopted: true }).isAdopted;
  const fields = desired.ref.kind === ADD_ON.kind ? Object.keys(desired.fields) : [];
  const conditions = getOwnedConditionTypes(live, desired.conditions ?? []);
  return buildOwnedMetadata(fleet, live, desired, { cluster: name, isAdopted, fields, conditions });
}

/** The desired fields that differ from `live`, and `null` for each owned field that is no longer desired. */
function getChangedFields(desired: DependentObject, live: HubObject): Record<string, unknown> {
  const liveFields: Record<string, unknown> = { ...(desired.ref.kind === ADD_ON.kind ? live.spec : live) };
  const removals = Object.fromEntries((getOwnerRecord(live)?.fields ?? []).map((key) => [key, null]));
  const isEqual = (a: unknown, b: unknown): boolean => isDeepStrictEqual(omitEmpty(a), omitEmpty(b));
  const fields = Object.entries({ ...removals, ...desired.fields });
  return Object.fromEntries(fields.filter(([key, value]) => !isEqual(liveFields[key], value)));
}

/** Drops empty values, as the API server does. */
function omitEmpty(value: unknown): unknown {
  if (Array.isArray(value)) return value.length > 0 ? value.map(omitEmpty) : undefined;
  if (!isPlainObject(value)) return value === "" || value === null ? undefined : value;
  const entries = Object.entries(value).map(([key, field]) => [key, omitEmpty(field)]);
  return Object.fromEntries(entries.filter(([, field]) => field !== undefined));
}
