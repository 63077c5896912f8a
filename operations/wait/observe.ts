// Reads the objects of one check.
import type { ServedKind } from "../../kubernetes/discovery.ts";
import { CONFIG_MAP, CRD, DEPLOYMENT, hasKind, POD, SECRET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getControllerRef, isTerminating, type ObjectRef } from "../../kubernetes/objects.ts";
import { computeStatus, type ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import { type KindResolution, resolveKind } from "../targets/kind.ts";
import { describeMissingNamespace, describeMissingObject } from "../targets/missing.ts";
import type { ObjectCheck } from "./resolve.ts";

export interface CheckObservation extends KindResolution {
  /** False if `servedKind` is undefined, or if the kind's CRD was removed after discovery. */
  isServed: boolean;
  objects: ObjectWithStatus[];
  /** The workloads that control the selected pods. */
  workloads?: ObjectWithStatus[];
  /** The names of the established CRDs in `objects` that discovery does not list yet. */
  undiscoveredCrds?: string[];
  /** Set if a wait for deletion finds no object. Includes a near match. */
  notFoundMessage?: string;
}

/** For more names than this, one list of the namespace is cheaper than one list for each name. */
const MAX_SINGLE_OBJECT_LISTS = 10;
/** The largest fields of an object, which no status rule reads. */
const LARGE_FIELDS = ["metadata.managedFields"];
const LARGE_POD_FIELDS = [...LARGE_FIELDS, "metadata.annotations", "spec"];
const LARGE_WORKLOAD_FIELDS = [...LARGE_FIELDS, "metadata.annotations", "spec.template"];

export function isNamespaceMissing({ namespace, allNamespaces }: ObjectCheck, kind: ServedKind): boolean {
  return kind.isNamespaced && !namespace && !allNamespaces;
}

export function isDeletionCheck({ predicates }: ObjectCheck): boolean {
  return predicates[0]?.type === "delete";
}

export async function observeCheck(check: ObjectCheck, cache: ObjectCache): Promise<CheckObservation> {
  const { servedKind, similarKind } = await resolveKind(cache, check);
  if (!servedKind || isNamespaceMissing(check, servedKind))
    return { servedKind, similarKind, isServed: servedKind !== undefined, objects: [] };

  const namespace = servedKind.isNamespaced ? check.namespace : undefined;
  const scope = { apiVersion: servedKind.apiVersion, kind: servedKind.kind, namespace };
  const options = {
    omit: listOmittedFields(check, servedKind),
    relistKey: check.relistKey,
    isMetadataOnly: canOmitData(check, servedKind) || undefined,
  };
  const refs = check.names.map((name) => ({ ...scope, name }));
  const selection = { ...scope, selector: check.selector };
  const queries = refs.length > 0 ? refs : [selection];
  const objects =
    refs.length > MAX_SINGLE_OBJECT_LISTS
      ? await cache.getAll<ObjectWithStatus>(refs, options)
      : (await Promise.all(queries.map((query) => cache.list<ObjectWithStatus>({ ...query, ...options })))).flat();
  if (objects.length > 0)
    return { servedKind, isServed: true, objects, ...(await observeRelated(check, objects, cache)) };

  const [firstRef] = refs;
  const isServed = await cache.isServed({ ...(firstRef ?? selection), ...options });
  // Only a preview shows the message, so a step that is already waiting skips the lists for it.
  if (!isDeletionCheck(check) || check.targetUids || !cache.isFresh) return { servedKind, isServed, objects };
  const message = firstRef ? describeMissingObject(cache, firstRef) : describeMissingNamespace(cache, namespace);
  return { servedKind, isServed, objects, notFoundMessage: await message };
}

/** A Secret or a ConfigMap can have a megabyte of data, and has no status. Only a JSONPath reads that data. */
function canOmitData({ predicates, failOn, outputs }: ObjectCheck, kind: ServedKind): boolean {
  const hasJsonPath =
    Object.keys(outputs).length > 0 || [...predicates, ...failOn].some(({ type }) => type === "jsonpath");
  return !hasJsonPath && (hasKind(kind, SECRET) || hasKind(kind, CONFIG_MAP));
}

/** The large fields that no JSONPath of `check` can read. */
function listOmittedFields({ predicates, failOn, outputs }: ObjectCheck, kind: ServedKind): string[] {
  const paths = [
    ...[...predicates, ...failOn].flatMap((predicate) => (predicate.type === "jsonpath" ? predicate.path : [])),
    ...Object.values(outputs),
  ];
  const mayRead = (field: string): boolean =>
    paths.some(({ text }) => text.includes(field.replace("metadata.", "")) || /\.\.|\.\*|^\W*\*/.test(text));
  return (hasKind(kind, POD) ? LARGE_POD_FIELDS : LARGE_FIELDS).filter((field) => !mayRead(field));
}

/** Reads the other state on which the readiness of `objects` depends. */
async function observeRelated(
  { predicates, names }: ObjectCheck,
  objects: ObjectWithStatus[],
  cache: ObjectCache,
): Promise<Pick<CheckObservation, "workloads" | "undiscoveredCrds">> {
  if (predicates.length > 0 && !predicates.some(({ type }) => type === "ready")) return {};
  const pods = names.length === 0 ? objects.filter((object) => hasKind(object, POD)) : [];
  const workloadRefs = pods.flatMap((pod) => getWorkloadRef(pod) ?? []);
  const crdNames = objects
    .filter((object) => hasKind(object, CRD) && computeStatus(object).state === "Current")
    .map(({ metadata }) => metadata.name);
  const [workloads, servedKinds] = await Promise.all([
    cache.getAll<ObjectWithStatus>(workloadRefs, { omit: LARGE_WORKLOAD_FIELDS }),
    Promise.all(crdNames.map((name) => cache.findKind(name))),
  ]);
  return { workloads, undiscoveredCrds: crdNames.filter((_, index) => !servedKinds[index]) };
}

function getWorkloadRef(pod: ObjectWithStatus): ObjectRef | undefined {
  const { namespace, labels } = pod.metadata;
  const controller = getControllerRef(pod);
  if (controller?.apiVersion !== "apps/v1" || isTerminating(pod)) return undefined;
  const { apiVersion, kind, name } = controller;
  if (kind === "StatefulSet" || kind === "DaemonSet") return { apiVersion, kind, namespace, name };
  // The name of a ReplicaSet contains the name of its Deployment, which saves reading the ReplicaSet.
  const suffix = `-${labels?.["pod-template-hash"]}`;
  return name.endsWith(suffix) ? { ...DEPLOYMENT, namespace, name: name.slice(0, -suffix.length) } : undefined;
}
