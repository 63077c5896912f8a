// The write that applies a temporary override also records it on the object, so that any later run can restore it.
import { isDeepStrictEqual } from "node:util";
import { ignoreForbidden } from "../kubernetes/api-error.ts";
import { type AccessRequest, type ObjectQuery, SYSTEM_NAMESPACE } from "../kubernetes/client.ts";
import { APPLICATION, DEPLOYMENT } from "../kubernetes/kinds.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import {
  buildPatchRequest,
  getApiGroup,
  getDisplayName,
  getObjectRef,
  type Kind,
  type KubeObject,
  type MergePatch,
  type WriteRequest,
} from "../kubernetes/objects.ts";
import { createError, type Diagnostic, throwError, toWarning } from "../lib/diagnostics.ts";
import { getFieldValue } from "../lib/field-path.ts";
import { parseJson } from "../lib/json.ts";
import {
  type Action,
  type FieldTest,
  getWriteRequest,
  type PlannedChange,
  type TemporaryOverride,
  toObjectFields,
} from "./change.ts";
import { mergePlans, type Plan, type Wait } from "./plan.ts";
import type { AnyStep, History } from "./step.ts";

export const OVERRIDDEN_LABEL = "pulumi-runbooks/held";
export const OVERRIDES_ANNOTATION = "pulumi-runbooks/holds";
const FORMAT = 1;
/** Must include every kind that a built-in planner overrides. A procedure lists the kinds of its overrides in its own record. */
const OVERRIDDEN_QUERIES: ObjectQuery[] = [APPLICATION, DEPLOYMENT].map(buildOverriddenQuery);

/** The stored form of an override, as an item of `holds` in the annotation. */
interface OverrideRecord {
  /** The run's identity in its Leases. */
  run: string;
  step: string;
  /** Set if the override outlasts its run. Only the procedure with this id restores it. */
  procedure?: string;
  name: string;
  /** A later override has a higher number. The overrides of one batch have the same. */
  order: number;
  restore: MergePatch;
  /** `TemporaryOverride.expectedFields`. */
  intact: FieldTest[];
  /** `TemporaryOverride.pendingWhile`. */
  settling?: FieldTest;
}

type OverrideOwner = Pick<OverrideRecord, "run" | "step" | "procedure">;
export type ActiveOverride = Omit<OverrideRecord, "intact" | "settling"> &
  Pick<TemporaryOverride, "target" | "expectedFields" | "pendingWhile">;

export function buildOverriddenQuery(scope: Pick<ObjectQuery, "apiVersion" | "kind" | "namespace">): ObjectQuery {
  return { ...scope, labels: { [OVERRIDDEN_LABEL]: "true" } };
}

/** Identifies an override among those of all objects. It has no UID, because a procedure may recreate the object. */
export function getOverrideKey({ target, name }: Pick<TemporaryOverride, "target" | "name">): string {
  return `${name} of ${getDisplayName(target)}`;
}

/** False if procedures own all overrides of `object`. */
export function mayHaveAbandonedOverride(object: KubeObject): boolean {
  const records = decodeRecords(object);
  return records.length === 0 || records.some(({ procedure }) => procedure === undefined);
}

/** Throws if the identity may not list an overridable kind cluster-wide. */
export async function listAllOverriddenObjects(cache: ObjectCache): Promise<KubeObject[]> {
  return (await Promise.all(OVERRIDDEN_QUERIES.map((query) => cache.list(query)))).flat();
}

/**
 * The overridden objects that this run must restore. A kind that the identity may not list cluster-wide is listed in
 * the state namespace only. `getOverrideAccess` keeps a run from overriding an object that this function would miss.
 */
export async function listOverriddenObjects(cache: ObjectCache, extraKinds: Kind[] = []): Promise<KubeObject[]> {
  const { client } = cache;
  const namespace = client.stateNamespace;
  const listReadableObjects = async (query: ObjectQuery): Promise<KubeObject[]> =>
    (await cache.list(query).catch(ignoreForbidden)) ??
    (await cache.list({ ...query, namespace }).catch(ignoreForbidden)) ??
    [];
  const extraQueries = extraKinds.map(({ apiVersion, kind }) => buildOverriddenQuery({ apiVersion, kind }));
  const queries = new Map(
    [...extraQueries, ...OVERRIDDEN_QUERIES].map((query) => [`${getApiGroup(query)} ${query.kind}`, query]),
  );
  const objects = (await Promise.all(queries.values().map(listReadableObjects))).flat();
  if (namespace === SYSTEM_NAMESPACE) return objects;
  // Overrides that only another identity can restore must not block a namespace admin who may read the whole cluster.
  const mayRestore = async (ref: ObjectQuery): Promise<boolean> =>
    ref.namespace === namespace || client.isAllowed({ ...ref, verb: "patch" });
  const isRestorable = await Promise.all(objects.map(getObjectRef).map(mayRestore));
  return objects.filter((_, index) => isRestorable[index]);
}

export function listOverrideKinds(declaredSteps: { step: Pick<AnyStep, "overrideKinds"> }[]): Kind[] {
  return declaredSteps.flatMap(({ step }) => step.overrideKinds ?? []);
}

/** The permissions to override `target`, and to find the override after a crash. */
export function getOverrideAccess(target: KubeObject, stateNamespace: string): AccessRequest[] {
  const ref = getObjectRef(target);
  const namespace = ref.namespace === stateNamespace ? stateNamespace : undefined;
  return [
    { ...ref, verb: "patch" },
    { ...ref, namespace, name: undefined, verb: "list" },
  ];
}

/** Returns the overrides in the order in which they were applied. */
export function getActiveOverrides(objects: KubeObject[]): ActiveOverride[] {
  return objects
    .flatMap((target) =>
      decodeRecords(target).map(({ intact, settling, ...record }) => ({
        ...record,
        target,
        expectedFields: intact,
        pendingWhile: settling,
      })),
    )
    .toSorted((first, second) => first.order - second.order);
}

export function hasOverride(object: KubeObject, name: string): boolean {
  return decodeRecords(object).some((record) => record.name === name);
}

/** The annotation value that `change` writes: `null` if it removes the annotation, undefined if it writes none. */
export function getWrittenOverrideRecord(change: PlannedChange): string | null | undefined {
  return (getWriteRequest(change)?.body as MergePatch | undefined)?.metadata?.annotations?.[OVERRIDES_ANNOTATION];
}

/**
 * When Argo CD clears a refresh request that was an Application's only annotation, it erases all annotations, including
 * one that was added concurrently. The label survives, and the run that wrote the record writes it again.
 */
export function planErasedRecords(objects: KubeObject[], { attempts }: Pick<History, "attempts">): Plan {
  const plans = objects
    .filter(({ metadata }) => metadata.annotations?.[OVERRIDES_ANNOTATION] === undefined)
    .map((target): Partial<Plan> => {
      const { object, uid } = toObjectFields(target);
      const record = attempts
        .filter(({ action, error }) => action.uid === uid && !error?.isStale)
        .map(({ action }) => getWrittenOverrideRecord(action))
        .findLast(Boolean);
      if (!record) {
        const message = `${object} has a temporary override, but the record of the original value has been erased.`;
        const hint = `Check the object's auto-sync or replica count, remove the label ${OVERRIDDEN_LABEL}, then run again.`;
        return { diagnostics: [createError("override/record-erased", message, hint, object)] };
      }
      const change = buildPatchRequest(target, { metadata: { annotations: { [OVERRIDES_ANNOTATION]: record } } });
      const reason = "the erased record of its temporary override";
      return { actions: [{ verb: "restore", object, uid, reason, isDue: true, change }] };
    });
  return mergePlans(...plans);
}

/**
 * Plans the next writes that move the `active` overrides toward the `desired` ones. A run applies a write only
 * while it holds the Lease for the object's namespace, so an override of any other run is abandoned. The overrides
 * with the keys `keptKeys` stay as they are.
 */
export function planOverrides(
  desired: TemporaryOverride[],
  active: ActiveOverride[],
  owner: OverrideOwner,
  keptKeys?: ReadonlySet<string>,
): Plan {
  const hasSameTarget = (override: TemporaryOverride, live: ActiveOverride): boolean =>
    live.name === override.name && live.target.metadata.uid === override.target.metadata.uid;
  const isSameOverride = (override: TemporaryOverride, live: ActiveOverride): boolean =>
    live.run === owner.run && live.procedure === owner.procedure && hasSameTarget(override, live);
  const foreign = active.filter(({ procedure }) => procedure !== owner.procedure);
  // An object has one record for each name, so a second owner would overwrite the original value.
  const blockers = foreign.filter((live) => desired.some((override) => hasSameTarget(override, live)));
  const due = desired.filter(({ isDue }) => isDue);
  // The other steps of this run manage their own overrides.
  const managed = active.filter(
    (live) => live.procedure === owner.procedure && (live.run !== owner.run || live.step === owner.step),
  );
  const obsolete = managed.filter(
    (live) => !keptKeys?.has(getOverrideKey(live)) && !due.some((override) => isSameOverride(override, live)),
  );
  const modified = managed.filter((live) => !obsolete.includes(live) && !hasExpectedFields(live) && !isPending(live));
  // An override with `pendingWhile` is a request to a controller, and is applied again if the controller missed it.
  const unapplied = due.filter(
    (override) =>
      !active.some((live) => isSameOverride(override, live) && !(modified.includes(live) && live.pendingWhile)),
  );
  const toRestore = obsolete.findLast((live) => !isPending(live));
  const actions: Action[] = [];
  if (toRestore) {
    const batch = owner.procedure ? obsolete.filter((live) => live.order === toRestore.order) : [toRestore];
    actions.push(...batch.filter((live) => !isPending(live)).map(buildRestoreAction));
  } else {
    const batch = owner.procedure ? selectBatch(unapplied) : unapplied.slice(0, 1);
    const occupied = [...obsolete, ...blockers];
    const order = (active.at(-1)?.order ?? 0) + 1;
    // With only a part of a batch, two procedures could each wait for an object of the other.
    if (!batch.some((override) => occupied.some((live) => hasSameTarget(override, live))))
      actions.push(...batch.map((override) => buildApplyAction(override, owner, order)));
  }

  const waits = obsolete
    .filter(isPending)
    .map(({ target, name }) => ({ object: getDisplayName(target), state: `its ${name} is still stopping` }));
  return mergePlans({
    actions,
    waits: [...waits, ...blockers.map(buildOwnerWait)],
    diagnostics: modified.filter((live) => !live.pendingWhile).map(createModifiedError),
  });
}

/** The leading `overrides` with one name, such as those of a selector. They are applied, and restored, concurrently. */
function selectBatch(overrides: TemporaryOverride[]): TemporaryOverride[] {
  const endIndex = overrides.findIndex(({ name }) => name !== overrides[0]?.name);
  const batch = endIndex < 0 ? overrides : overrides.slice(0, endIndex);
  return [...new Map(batch.map((override) => [override.target.metadata.uid, override])).values()];
}

export function buildOwnerWait({ target, name, step }: ActiveOverride): Wait {
  return { object: getDisplayName(target), state: `${step} has overridden its ${name}` };
}

/** Whether another client has changed the overridden fields. */
export function isOverrideModified(live: ActiveOverride): boolean {
  return !live.pendingWhile && !hasExpectedFields(live);
}

function createModifiedError({ target, name }: ActiveOverride): Diagnostic {
  const object = getDisplayName(target);
  const message = `Another client changed the ${name} of ${object} during this run's temporary override. The new value is kept.`;
  return createError("override/modified", message, "Find out who needed that change, then run again.", object);
}

/** The preview of the overrides that other runs have left on `objects`. */
export function planAbandonedOverrides(objects: KubeObject[]): Plan<undefined> {
  const actions = getActiveOverrides(objects)
    .filter(({ procedure }) => procedure === undefined)
    .toReversed()
    .map(({ target, name, run }) => ({
      verb: "restore" as const,
      ...toObjectFields(target),
      reason: `its ${name} is overridden by run ${run}; up restores it first, unless that run is still active`,
      isDue: true,
      change: undefined,
    }));
  return mergePlans({ actions, diagnostics: planErasedRecords(objects, { attempts: [] }).diagnostics.map(toWarning) });
}

function buildApplyAction(override: TemporaryOverride, owner: OverrideOwner, order: number): Action {
  const { target, name, patch, restore, expectedFields, pendingWhile, ...planned } = override;
  const record = { ...owner, name, order, restore, intact: expectedFields, settling: pendingWhile };
  return { ...planned, change: buildRecordedPatch(target, patch, name, record) };
}

export function buildRestoreAction(live: ActiveOverride): Action {
  const isRestorable = hasExpectedFields(live);
  return {
    verb: "restore",
    ...toObjectFields(live.target),
    reason: isRestorable ? `its ${live.name}` : `only the override's record, because its ${live.name} has changed`,
    isDue: true,
    change: buildRecordedPatch(live.target, isRestorable ? live.restore : {}, live.name),
  };
}

/** Applies `patch`, and in the same request replaces the record `name` with `record`, or removes it. */
function buildRecordedPatch(
  target: KubeObject,
  patch: MergePatch,
  name: string,
  record?: OverrideRecord,
): WriteRequest {
  const records = [...decodeRecords(target).filter((other) => other.name !== name), ...(record ? [record] : [])];
  const isEmpty = records.length === 0;
  const labels = { ...patch.metadata?.labels, [OVERRIDDEN_LABEL]: isEmpty ? null : "true" };
  const annotations = {
    ...patch.metadata?.annotations,
    [OVERRIDES_ANNOTATION]: isEmpty ? null : JSON.stringify({ format: FORMAT, holds: records }),
  };
  return buildPatchRequest(target, { ...patch, metadata: { ...patch.metadata, labels, annotations } });
}

function decodeRecords(object: KubeObject): OverrideRecord[] {
  const text = object.metadata.annotations?.[OVERRIDES_ANNOTATION];
  // A rollback can copy an old annotation back onto a Deployment, but never the label.
  if (text === undefined || object.metadata.labels?.[OVERRIDDEN_LABEL] === undefined) return [];
  const stored = parseJson(text) as { format: number; holds: OverrideRecord[] } | undefined;
  if (stored?.format === FORMAT) return stored.holds;
  throwError(
    "record/unreadable",
    `The annotation ${OVERRIDES_ANNOTATION} on ${getDisplayName(object)} was edited, or comes from a later release.`,
    `Use that release, or restore the values manually and remove the annotation and the label ${OVERRIDDEN_LABEL}.`,
    getDisplayName(object),
  );
}

function hasExpectedFields({ target, expectedFields }: ActiveOverride): boolean {
  return expectedFields.every((test) => passesFieldTest(target, test));
}

function isPending({ target, pendingWhile }: ActiveOverride): boolean {
  return pendingWhile !== undefined && passesFieldTest(target, pendingWhile);
}

function passesFieldTest(object: KubeObject, [path, expected]: FieldTest): boolean {
  return isDeepStrictEqual(getFieldValue(object, path) ?? null, expected);
}
