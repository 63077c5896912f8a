// The changes that a plan allows `up` to make: by key, by the digest of each value, and by the scope of an allowance.
import { createHmac, hash } from "node:crypto";
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { toCanonicalJson } from "../lib/json.ts";
import { memoizeByIdentity } from "../lib/memoize.ts";
import { listLeaves } from "../lib/plain-object.ts";
import { formatList } from "../lib/text.ts";
import { type ChangeAllowance, getChangeKey, getWriteRequest, type PlannedChange, VERBS } from "./change.ts";
import { formatChange } from "./format.ts";
import { getWrittenOverrideRecord } from "./overrides.ts";
import { listChanges, type Plan } from "./plan.ts";

/** The keys of a plan's changes, and the scopes of its allowances. */
export interface AllowedChanges {
  keys: string[];
  scopes: string[];
}

/** One step of a plan, as a preview reports it. A saved plan of format 1 has only keys and scopes. */
export interface ApprovedChanges extends AllowedChanges {
  /** A digest for each value of each change, and for each opt-in of the config. */
  values?: string[];
  /** The digest of the entry's config. */
  config?: string;
}

/** One step of the approved plan, compared with the config of the current run. */
export interface Approval extends ApprovedChanges {
  /** The entry's config is not the reviewed one, so the approval covers only the values that it lists. */
  isConfigChanged: boolean;
  /** The opt-in keys of the config that the reviewed config lacks, or has with another value. */
  newOptIns: string[];
  /** Set if each string is an HMAC with this key, as in a plan file. */
  hmacKey?: string;
}

export const PREVIEW_AGAIN_HINT = "Preview again, and review the new plan.";

/** The allowance of a step that the preview could not plan, because its arguments or its cluster were unknown. */
export const UNPLANNED_ALLOWANCE: ChangeAllowance = {
  scope: "unplanned",
  text: "make the non-destructive changes that the entry's config requires",
};

/** Config keys that widen what an action may do or destroy, without changing its values. */
const OPT_IN_KEY = /^(allow|accept|abandon|takeOver|protect|retain)/;

/** A step checks each of its actions against the same plans, so each plan is indexed once. */
const indexAllowedChanges = memoizeByIdentity(
  ({ keys, scopes, values = [] }: ApprovedChanges) => new Set([...keys, ...scopes, ...values]),
);

export function getAllowedChanges(plan: Plan<unknown>): AllowedChanges {
  return { keys: listChanges(plan).map(getChangeKey), scopes: plan.allowances.map(({ scope }) => scope) };
}

/** `config` is undefined if the preview does not know it. */
export function toApprovedChanges(plan: Plan<unknown>, config?: object): ApprovedChanges {
  const values = listChanges(plan).flatMap((change) => [...(getValueDigests(change)?.values() ?? [])]);
  return {
    ...getAllowedChanges(plan),
    values: [...values, ...getOptInDigests(config).values()],
    config: config && computeDigest(config),
  };
}

export function toApproval(changes: ApprovedChanges, config: object = {}, hmacKey?: string): Approval {
  const isConfigChanged = changes.config !== undefined && changes.config !== applyHmac(computeDigest(config), hmacKey);
  const newOptIns = [...(isConfigChanged ? getOptInDigests(config) : [])]
    .filter(([, digest]) => !changes.values?.includes(applyHmac(digest, hmacKey)))
    .map(([key]) => key);
  return { ...changes, isConfigChanged, newOptIns, hmacKey };
}

export function isApproval(allowed: AllowedChanges): allowed is Approval {
  return "isConfigChanged" in allowed;
}

export function applyHmac(text: string, hmacKey?: string): string {
  return hmacKey ? createHmac("sha256", hmacKey).update(text).digest("base64url").slice(0, 22) : text;
}

export function computeDigest(value: unknown): string {
  return hash("sha256", toCanonicalJson(value), "base64url");
}

/** The plan has no UID for an object that a predecessor creates, so a key without a UID matches too. */
function isListed(change: PlannedChange, isAllowed: (key: string) => boolean): boolean {
  return isAllowed(getChangeKey(change)) || isAllowed(getChangeKey({ ...change, uid: undefined }));
}

/** An error for each destructive change that the run's own `initialPlan` does not allow. */
export function findUnplannedChanges(initialPlan: AllowedChanges, changes: PlannedChange[]): Diagnostic[] {
  const destructiveChanges = changes.filter(({ verb }) => VERBS[verb].isDestructive);
  if (destructiveChanges.length === 0) return [];
  const allowed = indexAllowedChanges(initialPlan);
  return destructiveChanges.flatMap((change) => {
    if (isListed(change, (key) => allowed.has(key)) || (change.scope !== undefined && allowed.has(change.scope)))
      return [];
    const message = `The run now needs a destructive change that its initial plan did not list: ${formatChange(change)}.`;
    return createError("plan/unplanned-change", message, PREVIEW_AGAIN_HINT, change.object);
  });
}

/**
 * An error for each of `changes` that `approval` does not cover. In a preflight no predecessor has run yet, so an
 * allowance does not cover a listed change whose values differ.
 */
export function findUnapprovedChanges(approval: Approval, changes: PlannedChange[], isPreflight = false): Diagnostic[] {
  if (changes.length === 0) return [];
  const { values, isConfigChanged, newOptIns, hmacKey } = approval;
  const approved = indexAllowedChanges(approval);
  const isApproved = (text: string): boolean => approved.has(applyHmac(text, hmacKey));

  /** Returns the end of the error message, or undefined if `change` is approved. */
  const describeDifference = (change: PlannedChange): string | undefined => {
    const isInPlan = isListed(change, isApproved);
    const hasFixedValues = isInPlan && (isPreflight || change.hasFixedValues);
    const hasAllowance =
      (change.scope !== undefined && isApproved(change.scope) && !hasFixedValues) ||
      (!VERBS[change.verb].isDestructive && isApproved(UNPLANNED_ALLOWANCE.scope));
    if (hasAllowance && !isConfigChanged) return undefined;
    if (!isInPlan) return change.isRecordUpdate && !values ? undefined : "";
    if (newOptIns.length > 0) return ` The reviewed config has another value, or none, for ${formatList(newOptIns)}.`;
    const digests = getValueDigests(change);
    if (!digests) return isConfigChanged ? " The entry's config differs from the reviewed one." : undefined;
    const fields = [...digests].filter(([, digest]) => values && !isApproved(digest)).map(([field]) => field);
    return fields.length > 0 ? ` The plan has another value, or none, for ${formatList(fields)}.` : undefined;
  };

  return changes.filter(needsApproval).flatMap((change) => {
    const difference = describeDifference(change);
    if (difference === undefined) return [];
    const message = `The reviewed plan does not cover: ${formatChange(change)}.${difference}`;
    return createError("plan/not-approved", message, PREVIEW_AGAIN_HINT, change.object);
  });
}

/** A refresh request changes no desired state, and no plan may prevent the restore of a temporary override. */
function needsApproval(change: PlannedChange): boolean {
  return change.verb !== "refresh" && !(change.verb === "restore" && getWrittenOverrideRecord(change) !== undefined);
}

function getOptInDigests(config: object = {}): Map<string, string> {
  const optIns = Object.entries(config).filter(([key, value]) => OPT_IN_KEY.test(key) && value !== undefined);
  return new Map(optIns.map((optIn) => [optIn[0], computeDigest(optIn)]));
}

/** The digests by field name. Undefined if the values of `change` are unknown; the entry's config is then bound instead. */
function getValueDigests(change: PlannedChange): Map<string, string> | undefined {
  const values = change.values ?? getWrittenValues(change);
  const key = getChangeKey({ ...change, uid: undefined });
  return values && new Map(Object.entries(values).map(([field, value]) => [field, computeDigest([key, field, value])]));
}

function getWrittenValues(change: PlannedChange): Record<string, unknown> | undefined {
  const request = getWriteRequest(change);
  // Other controllers change the list of finalizers, and the record of an override contains the run's id.
  if (!request || change.verb === "unblock" || getWrittenOverrideRecord(change) !== undefined) return undefined;
  if (request.verb === "delete" || request.subresource === "eviction") return {};
  const leaves = listLeaves(request.body).map(([path, value]) => [path.join("."), value] as const);
  return Object.fromEntries(
    leaves.filter(([path, value]) => value !== undefined && path !== "metadata.resourceVersion"),
  );
}
