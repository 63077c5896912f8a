// Finds and removes the copies of an annotation of format 1, which stored values in plaintext.
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildPatchRequest,
  getApiGroup,
  type KubeObject,
  LAST_APPLIED_ANNOTATION,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import { parseJson } from "../../lib/json.ts";
import type { History } from "../../reconciler/step.ts";
import { hasExposedValues, RECORD_ANNOTATION } from "./store.ts";

export interface LegacyCopies {
  /** One write for the object and for each of its revisions, if that has a copy. */
  scrubWrites: WriteRequest[];
  /** `scrubWrites` patch a ControllerRevision, and RBAC forbids that. */
  isScrubForbidden: boolean;
}

/** The controllers of these kinds copy a workload's annotations to each revision. */
const REVISION_KINDS: Record<string, string> = {
  Deployment: "ReplicaSet",
  DaemonSet: "ControllerRevision",
  StatefulSet: "ControllerRevision",
};

/** Returns the last-applied configuration of `object` without the record, if that record exposes values. */
function scrubLastApplied({ metadata }: KubeObject): Record<string, string> {
  const applied = parseJson(metadata.annotations?.[LAST_APPLIED_ANNOTATION] ?? "") as Partial<KubeObject> | undefined;
  const annotations = applied?.metadata?.annotations;
  if (!annotations || !hasExposedValues(annotations[RECORD_ANNOTATION])) return {};
  delete annotations[RECORD_ANNOTATION];
  return { [LAST_APPLIED_ANNOTATION]: `${JSON.stringify(applied)}\n` };
}

function hasExposedRecord({ metadata }: KubeObject): boolean {
  return hasExposedValues(metadata.annotations?.[RECORD_ANNOTATION]);
}

async function listRevisions(cache: ObjectCache, object: KubeObject, history?: History): Promise<KubeObject[]> {
  const kind = getApiGroup(object) === "apps" ? REVISION_KINDS[object.kind] : undefined;
  if (!kind) return [];
  // The preflight has found no copy, and only an exposed record on `object` can produce a new one.
  if (history?.mayChangeKind?.(kind) === false && !hasExposedRecord(object)) return [];
  const { namespace, uid } = object.metadata;
  const labels = getFieldValue(object, ["spec", "selector", "matchLabels"]) as Record<string, string> | undefined;
  const request = cache.list({
    apiVersion: "apps/v1",
    kind,
    namespace,
    labels,
    isMetadataOnly: true,
    omit: ["metadata.managedFields"],
  });
  // The permission to list revisions is required only if a copy is known to exist.
  const revisions = (await (hasExposedRecord(object) ? request : request.catch(ignoreForbidden))) ?? [];
  return revisions.filter(({ metadata }) => metadata.ownerReferences?.some((owner) => owner.uid === uid) ?? true);
}

export async function observeLegacyCopies(
  cache: ObjectCache,
  object: KubeObject,
  history?: History,
): Promise<LegacyCopies> {
  const scrubWrites = [object, ...(await listRevisions(cache, object, history))].flatMap((candidate) => {
    const annotations = {
      ...scrubLastApplied(candidate),
      ...(candidate !== object && hasExposedRecord(candidate) && { [RECORD_ANNOTATION]: null }),
    };
    return Object.keys(annotations).length > 0 ? buildPatchRequest(candidate, { metadata: { annotations } }) : [];
  });
  const ref = scrubWrites.find((write) => write.ref.kind === "ControllerRevision")?.ref;
  const isAllowed =
    !ref || (await cache.poll(`access ${ref.name}`, () => cache.client.isAllowed({ ...ref, verb: "patch" })));
  return { scrubWrites, isScrubForbidden: !isAllowed };
}
