// The owner record: an annotation that names the owning entry, and the keys that the entry has set on the object.
import * as z from "zod";
import { getDisplayName, type KubeObject, type ObjectRef } from "../../kubernetes/objects.ts";
import { RunbookError, throwError } from "../../lib/diagnostics.ts";
import { memoizeByIdentity } from "../../lib/memoize.ts";
import {
  buildMetadataPatch,
  getMetadataKeys,
  listPatchedKeys,
  type Metadata,
  type MetadataPatch,
} from "../../operations/owned-metadata.ts";
import { checkOwnership } from "../../reconciler/ownership.ts";
import { decodeRecord, encodeRecord } from "../../reconciler/records.ts";
import type { FleetSettings } from "./settings.ts";

/** The annotation with the owner record, and the label that selects objects with a record. */
export const OWNER_KEY = "pulumi-runbooks/fleet";
/** A release keeps this annotation, so that the cluster accepts only the same agent after it is adopted again. */
export const AGENT_KEY = "pulumi-runbooks/agent";

const keysSchema = z.array(z.string()).optional();
const agentSchema = z.string();
const ownerRecordSchema = z.object({
  stack: z.string(),
  stackId: z.string().optional(),
  entry: z.string(),
  cluster: z.string(),
  // The display name. A copy of the object under another name has the same record, but is not owned.
  object: z.string(),
  // The stack did not create the object, and so never deletes it.
  isAdopted: z.boolean().optional(),
  labels: keysSchema,
  annotations: keysSchema,
  taints: keysSchema,
  urls: keysSchema,
  conditions: keysSchema,
  fields: keysSchema,
});

type OwnerRecord = z.output<typeof ownerRecordSchema>;

/** Throws if the record was edited, or comes from a later release. */
export const getOwnerRecord = memoizeByIdentity((object: KubeObject): OwnerRecord | undefined => {
  const record = decodeAnnotation(object, OWNER_KEY, ownerRecordSchema);
  return record?.object === getDisplayName(object) ? record : undefined;
});

/** Treats an unreadable record as absent, for objects that the config does not name. */
export function tryGetOwnerRecord(object: KubeObject | undefined): OwnerRecord | undefined {
  try {
    return object && getOwnerRecord(object);
  } catch (error) {
    if (error instanceof RunbookError) return undefined;
    throw error;
  }
}

export function getRecordedAgent(cluster: KubeObject | undefined): string | undefined {
  return cluster && decodeAnnotation(cluster, AGENT_KEY, agentSchema);
}

/** Throws if another stack owns `object`. See `checkOwnership` for `hasChanges`. */
export function assertNoOtherOwner(fleet: FleetSettings, object: KubeObject | undefined, hasChanges: boolean): void {
  const errors = object ? checkOwnership(fleet, [[getDisplayName(object), getOwnerRecord(object)]], hasChanges) : [];
  if (errors.length > 0) throw new RunbookError(...errors);
}

/** The patch that gives `live` the labels and annotations of `desired`, and an owner record with `recordFields`. */
export function buildOwnedMetadata(
  { stack, stackId, entry, takeOver }: FleetSettings,
  live: KubeObject | undefined,
  desired: Metadata & { ref: ObjectRef },
  recordFields: Pick<OwnerRecord, "cluster" | "isAdopted" | "taints" | "urls" | "conditions" | "fields">,
): MetadataPatch {
  const previous = live && getOwnerRecord(live);
  const { cluster, isAdopted, ...keyLists } = recordFields;
  // The record is compared as a string, so the order of its fields is part of the stored format.
  const ownedKeys = Object.entries({ ...getMetadataKeys(desired), ...keyLists })
    .filter(([, keys]) => keys.length > 0)
    .map(([field, keys]) => [field, [...new Set(keys)].toSorted()] as const)
    .toSorted(([a], [b]) => (a < b ? -1 : 1));
  const record = { stack, entry, cluster, object: getDisplayName(desired.ref), ...(isAdopted && { isAdopted }) };
  const buildPatch = (id: string | undefined): MetadataPatch => {
    const text = encodeRecord({ ...record, ...Object.fromEntries(ownedKeys), stackId: id });
    const labels = { ...desired.labels, [OWNER_KEY]: "true" };
    const annotations = { ...desired.annotations, [OWNER_KEY]: text };
    return buildMetadataPatch(live?.metadata ?? {}, { labels, annotations }, previous);
  };
  // The stack ID alone causes no write, so that a run with empty state is idempotent.
  const patch = buildPatch(previous?.stackId);
  return takeOver || listPatchedKeys(patch).length > 0 ? buildPatch(stackId) : patch;
}

/** The labels and annotations of `patch` for `Action.values`, without the owner record, which changes during a run. */
export function getMetadataValues(patch: MetadataPatch): Record<string, unknown> {
  const entries = Object.entries(patch).flatMap(([field, map]) =>
    Object.entries(map).flatMap(([key, value]) => (key === OWNER_KEY ? [] : [[`${field}.${key}`, value] as const])),
  );
  return Object.fromEntries(entries);
}

/** The value is validated, because a cluster's agent can write to its own ManagedCluster. */
function decodeAnnotation<Value>(object: KubeObject, key: string, schema: z.ZodType<Value>): Value | undefined {
  const text = object.metadata.annotations?.[key];
  if (text === undefined) return undefined;
  const { data } = schema.safeParse(decodeRecord(text, object));
  if (data !== undefined) return data;
  const name = getDisplayName(object);
  throwError("record/unreadable", `The annotation ${key} on ${name} is invalid.`, "Remove it, and run again.", name);
}
