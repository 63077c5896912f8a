// Plans the write for a desired object. A dry run separates server defaults from drift, and finds invalid fields.
import { isDeepStrictEqual } from "node:util";
import { omitUndefined } from "../../config/empty-values.ts";
import { type ApiError, getInvalidSpecFields, getUnknownFields } from "../../kubernetes/api-error.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  getDisplayName,
  type MergePatch,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import {
  createMergePatch,
  flattenFields,
  formatFieldPath,
  getFieldValue,
  matchesDesired,
} from "../../lib/field-path.ts";
import { memoizeByIdentity } from "../../lib/memoize.ts";
import { formatList, toSingleLine } from "../../lib/text.ts";
import { buildMetadataPatch, type Metadata } from "../../operations/owned-metadata.ts";
import type { Action } from "../../reconciler/change.ts";
import { describeOwner } from "../../reconciler/ownership.ts";
import { mergePlans, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { encodeRecord } from "../../reconciler/records.ts";
import { getApprovalFields } from "./allowances.ts";
import { buildOwnerRecord, type DesiredObject, needsReplacement } from "./desired-object.ts";
import { getOwner, getOwnerRecord, isOwned, OWNER_ANNOTATION } from "./ownership.ts";
import { planDeletion } from "./removal.ts";
import type { Settings } from "./schema.ts";

type LiveObject = NonNullable<DesiredObject["live"]>;
export type DryRunResult = { object?: LiveObject; error?: ApiError };
export type WritePlan = Plan & { changesSpec: boolean };

/** A successful dry run is reused while the spec is unchanged, so that a long wait does not load the operator's webhook. */
const getDryRunCache = memoizeByIdentity<ObjectCache, Map<string, DryRunResult>>(() => new Map());

export async function runDryRun(cache: ObjectCache, settings: Settings, desired: DesiredObject): Promise<DryRunResult> {
  const { ref, live, isIncomplete, blockedUntil, configPath } = desired;
  const { spec } = live ? buildPatch(settings, desired, live) : desired;
  if (isIncomplete || !spec || needsReplacement(desired)) return {};
  // The initial plan has already checked these objects. During the run, a second dry run would only delay a write.
  if (!cache.isFresh && (blockedUntil || !(live || configPath))) return {};
  const request: WriteRequest = live
    ? { verb: "patch", ref, body: { spec } }
    : buildCreateRequest(ref, buildFields(settings, desired));
  const key = JSON.stringify([request, live?.spec]);
  const result = getDryRunCache(cache).get(key) ?? (await cache.dryRun({ ...request, isStrict: true }, key));
  if (result.object) getDryRunCache(cache).set(key, result);
  return result;
}

export function planWrite(settings: Settings, desired: DesiredObject, dryRun: DryRunResult = {}): WritePlan {
  const { ref, live, blockedUntil, replaceReason = "" } = desired;
  const buildAction = (verb: "create" | "patch", reason: string, request: WriteRequest): Action => ({
    verb,
    object: getDisplayName(ref),
    reason: blockedUntil ? `${reason}, once ${blockedUntil}` : reason,
    isDue: !blockedUntil && !needsReplacement(desired),
    change: { ...request, isStrict: true },
  });
  const dryRunPlan = dryRun.error ? planDryRunError(settings, desired, dryRun.error) : {};
  if (!live || needsReplacement(desired)) {
    const fields = buildFields(settings, desired);
    const action = buildAction("create", desired.description, buildCreateRequest(ref, fields));
    const actions = [{ ...action, ...getApprovalFields(settings, desired, fields) }];
    const priorWork = live ? planDeletion(live, replaceReason, !blockedUntil) : dryRunPlan;
    return { ...mergePlans(priorWork, { actions }), changesSpec: false };
  }
  const patch = buildPatch(settings, desired, live);
  const specPaths = getChangedSpecPaths(live, patch, dryRun);
  const metadataFields = flattenFields(["metadata"], patch.metadata).filter(
    ([[, , key]]) => key && key !== OWNER_ANNOTATION,
  );
  const paths = [...specPaths, ...metadataFields.map(([path]) => formatFieldPath(path))];
  const reason = describeChanges(settings, desired, live, paths);
  const action = buildAction("patch", reason || "update", buildPatchRequest(live, patch));
  const approvalFields = getApprovalFields(settings, desired, patch, isOwned(settings, live) ? paths : undefined);
  const actions = reason || blockedUntil ? [{ ...action, ...approvalFields }] : [];
  return { ...mergePlans(dryRunPlan, { actions }), changesSpec: specPaths.length > 0 };
}

function buildFields(settings: Settings, desired: DesiredObject): { metadata: Metadata; spec: object } {
  const { labels = {}, spec, fullSpec = spec } = desired;
  const annotations = { ...desired.annotations, [OWNER_ANNOTATION]: encodeRecord(buildOwnerRecord(settings, desired)) };
  return { metadata: { labels, annotations }, spec: omitUndefined(fullSpec) as object };
}

/** The patch replaces the whole spec, but only the labels and annotations that the entry owns. */
function buildPatch(settings: Settings, desired: DesiredObject, live: LiveObject): MergePatch {
  const { metadata, spec } = buildFields(settings, desired);
  const specPatch = createMergePatch({ spec: live.spec }, { spec });
  return { metadata: buildMetadataPatch(live.metadata, metadata, getOwnerRecord(live)), ...specPatch };
}

function getChangedSpecPaths(live: LiveObject, patch: MergePatch, { object }: DryRunResult): string[] {
  // Without a dry run, a live field that the config does not set may be a server default.
  const fields = object
    ? flattenFields([], createMergePatch({ spec: live.spec }, { spec: object.spec }))
    : flattenFields([], { spec: patch.spec }).filter(
        ([path, value]) => value != null && !matchesDesired(getFieldValue(live, path), value),
      );
  return fields.map(([path]) => formatFieldPath(path)).filter(Boolean);
}

/** Returns "" if `live` needs no write. The text has paths but no values, because a value can be a key or a password. */
function describeChanges(settings: Settings, desired: DesiredObject, live: LiveObject, paths: string[]): string {
  const previous = getOwner(live);
  // The stack ID alone causes no write, so that a run with empty state is idempotent.
  const current = { ...settings, stackId: settings.takeOver ? settings.stackId : previous?.stackId };
  const changes = paths.length > 0 ? [`change ${formatList(paths)}`] : [];
  if (!isOwned(current, live)) changes.unshift(previous ? `adopt from ${describeOwner(settings, previous)}` : "adopt");
  const record = { host: undefined, stack: undefined, stackId: undefined, ...getOwnerRecord(live) };
  const isRecordCurrent = isDeepStrictEqual(record, buildOwnerRecord(current, desired));
  return changes.join("; ") || (isRecordCurrent ? "" : "record the new spec");
}

function planDryRunError({ isSecret }: Settings, { ref, configPath }: DesiredObject, error: ApiError): Partial<Plan> {
  const object = getDisplayName(ref);
  if (error.isStale) return {};
  if (error.isTransient) return { waits: [{ object, state: `the dry run failed: ${error.reason}` }] };
  if (error.isRbacDenied) {
    const message = `This identity may not write ${ref.kind} objects, so no dry run checks them for misspelled or added fields.`;
    return { diagnostics: [createWarning("check/unverified", message)] };
  }
  const unknownFieldErrors = getUnknownFields(error).map((field) => {
    const path = configPath ? field.replace(/^spec/, configPath) : `${field} of ${object}`;
    const message = `${path} is not a field of ${ref.kind} on this cluster.`;
    return createError("ironic/unknown-field", message, "Correct the spelling, or update the operator.", path);
  });
  if (unknownFieldErrors.length > 0) return { diagnostics: unknownFieldErrors };
  // The server's message quotes the rejected values, so for a secret config only the field paths are reported.
  const cause = isSecret
    ? formatList([`status ${error.status}`, ...getInvalidSpecFields(error)])
    : toSingleLine(error.reason);
  const message = `${error.webhook ? `The webhook ${error.webhook}` : "The API server"} rejects ${object}: ${cause}`;
  // An earlier entry can change a policy, but cannot make an invalid spec valid.
  const diagnostic: PlanDiagnostic = {
    ...createError("ironic/spec-rejected", message, `Correct ${configPath ?? "the config"}, or the policy.`, object),
    warningIf: error.isDenial ? "deferred" : undefined,
    isResolvedBy: (write) => error.isDenial && /WebhookConfiguration|Policy|Quota/.test(write.ref.kind),
  };
  return { diagnostics: [diagnostic] };
}
