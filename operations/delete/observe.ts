// Reads the targets of a deletion, their dependents, and the objects that could block or revert the deletion.
import type { Application } from "../../integrations/argocd/application.ts";
import { observeOwnerApplications } from "../../integrations/argocd/managers.ts";
import { observeOwnerGraph, type OwnerGraph } from "../../integrations/argocd/owner-graph.ts";
import { ApiError, ignoreForbidden } from "../../kubernetes/api-error.ts";
import type { ObjectQuery } from "../../kubernetes/client.ts";
import { CRD, hasKind, NAMESPACE, POD } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  findStatusCondition,
  getDisplayName,
  isTerminating,
  type KubeObject,
  ORPHAN_FINALIZER,
} from "../../kubernetes/objects.ts";
import type { ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { DISRUPTION_BUDGET, type DisruptionBudget } from "../drain/budgets.ts";
import { isValuesSecret } from "../patch/store.ts";
import { type KindResolution, resolveKind, validateScope } from "../targets/kind.ts";
import { describeMissingNamespace, describeMissingObject, listMissingNames } from "../targets/missing.ts";
import type { DeleteSpec } from "./schema.ts";

export interface DeleteObservation extends KindResolution {
  /** Undefined if the kind is not served, or if its scope does not match the config. */
  targets?: ObservedTargets;
}

interface ObservedTargets {
  objects: ObjectWithStatus[];
  /** The Applications that may manage `objects`. */
  applications: Application[];
  graph: OwnerGraph;
  /** Empty if listing is forbidden. The response to an eviction then names the budget. */
  budgets: DisruptionBudget[];
  blockers: Wait[];
  notFoundMessages: string[];
}

/** The checks and the waits of a deletion read the spec or the status of these kinds, and only the metadata of others. */
const KINDS_WITH_RELEVANT_BODY = ["Application", "CronJob", "Job", "Namespace", "Pod", "StatefulSet"];
const REMAINING_RESOURCE_PATTERN = /\S+(?= has \d+ resource instances)/g;
const MAX_DESCRIBED_NAMES = 20;

export async function observeDelete(spec: DeleteSpec, cache: ObjectCache): Promise<DeleteObservation> {
  const { apiVersion, kind, namespace, names, selector, allNamespaces } = spec;
  const { servedKind, similarKind } = await resolveKind(cache, spec);
  // Discovery omits an aggregated API that is down. This request fails in that case.
  if (!servedKind && apiVersion) await cache.isServed({ apiVersion, kind, namespace });
  if (!servedKind || (!allNamespaces && validateScope(spec, servedKind))) return { servedKind, similarKind };

  const scope = { apiVersion: servedKind.apiVersion, kind: servedKind.kind, namespace };
  const queries = names?.length
    ? names.map((name) => ({ name }))
    : [typeof selector === "string" ? { selector } : { labels: selector }];
  const isMetadataOnly = !KINDS_WITH_RELEVANT_BODY.includes(servedKind.kind) || undefined;
  const lists = await Promise.all(queries.map((query) => cache.list({ ...scope, ...query, isMetadataOnly })));
  const matches = new Set(lists.flat());
  // A negative selector also matches the unlabelled Secrets that store the previous values of patches.
  const objects = [...matches].filter((object) => !(selector && isValuesSecret(object)));
  const pending = objects.filter((object) => needsWrite(spec, object)).map((object) => projectFinalizers(spec, object));
  const evictsPods = pending.length > 0 && hasKind(servedKind, POD);
  const [applications, graph, budgets = [], blockers, notFoundMessages] = await Promise.all([
    observeOwnerApplications(cache, objects),
    observeOwnerGraph(cache, pending, spec.allowDataLoss),
    evictsPods ? cache.list<DisruptionBudget>({ ...DISRUPTION_BUDGET, namespace }).catch(ignoreForbidden) : [],
    Promise.all(objects.filter(isTerminating).map((object) => observeBlockers(cache, object))),
    describeMissingTargets(cache, spec, scope, objects),
  ]);
  return {
    servedKind,
    targets: { objects, applications, graph, budgets, blockers: blockers.flat(), notFoundMessages },
  };
}

async function describeMissingTargets(
  cache: ObjectCache,
  { names, selector }: DeleteSpec,
  scope: ObjectQuery,
  objects: KubeObject[],
): Promise<string[]> {
  const { kind, namespace } = scope;
  if (selector && objects.length === 0) {
    const missingNamespace = await describeMissingNamespace(cache, namespace);
    return [missingNamespace ?? `No ${kind}${namespace ? ` in ${namespace}` : ""} matches the selector.`];
  }
  const missingNames = listMissingNames(names, objects);
  const messages = await Promise.all(
    missingNames.slice(0, MAX_DESCRIBED_NAMES).map((name) => describeMissingObject(cache, { ...scope, name })),
  );
  const omittedCount = missingNames.length - messages.length;
  return omittedCount > 0 ? [...messages, `${omittedCount} more objects in names do not exist.`] : messages;
}

/** A wait for each object that keeps `parent`, if it is a Namespace or a CRD, terminating. */
async function observeBlockers(cache: ObjectCache, parent: ObjectWithStatus): Promise<Wait[]> {
  const namespace = parent.kind === NAMESPACE.kind ? parent.metadata.name : undefined;
  // A Namespace's condition names the remaining resources as `plural.group`, which avoids listing every served kind.
  const message = findStatusCondition(parent, "NamespaceContentRemaining")?.message;
  const resources = parent.kind === CRD.kind ? [parent.metadata.name] : message?.match(REMAINING_RESOURCE_PATTERN);
  const lists = (resources ?? []).map(async (resource) => {
    const servedKind = await cache.findKind(resource);
    if (!servedKind) return [];
    const query = { apiVersion: servedKind.apiVersion, kind: servedKind.kind, namespace, isMetadataOnly: true };
    // A kind that cannot be listed is omitted, because the wait for `parent` already names it.
    return cache.list(query).catch((error: Error) => (error instanceof ApiError ? [] : Promise.reject(error)));
  });
  return (await Promise.all(lists)).flat().map((object) => {
    const finalizers = object.metadata.finalizers?.join(", ");
    const state = `blocks the deletion of ${getDisplayName(parent)}${finalizers ? `; finalizers: ${finalizers}` : ""}`;
    return { object: getDisplayName(object), state };
  });
}

export function needsWrite({ removeFinalizers }: DeleteSpec, object: KubeObject): boolean {
  return !isTerminating(object) || removeFinalizers.some((name) => object.metadata.finalizers?.includes(name));
}

/** A copy of `object` with the finalizers that its deletion will have. */
export function projectFinalizers({ removeFinalizers, cascade }: DeleteSpec, object: KubeObject): KubeObject {
  const finalizers = object.metadata.finalizers?.filter((name) => !removeFinalizers.includes(name)) ?? [];
  if (cascade === "orphan" && !isTerminating(object)) finalizers.push(ORPHAN_FINALIZER);
  return { ...object, metadata: { ...object.metadata, finalizers } };
}
