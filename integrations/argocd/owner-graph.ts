// Finds the data and the Applications that the garbage collector or Argo CD deletes together with an object.
import { ApiError } from "../../kubernetes/api-error.ts";
import type { ObjectQuery } from "../../kubernetes/client.ts";
import { isStableBuiltInApi } from "../../kubernetes/discovery.ts";
import { APPLICATION, CRD, NAMESPACE, STATEFUL_SET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  getApiGroup,
  getDisplayName,
  getObjectRef,
  type KubeObject,
  type ObjectRef,
  ORPHAN_FINALIZER,
} from "../../kubernetes/objects.ts";
import {
  getManagedResources,
  isApplication,
  isCascading,
  isDataKind,
  targetsLocalCluster,
  toResourceRef,
} from "./application.ts";

interface StatefulSet extends KubeObject {
  spec?: { volumeClaimTemplates?: object[]; persistentVolumeClaimRetentionPolicy?: { whenDeleted?: string } };
}

/** The objects whose deletion can lose data, and their transitive owners. */
export interface OwnerGraph {
  /** By `getObjectKey`. */
  objects: Map<string, KubeObject>;
  /** By the UID of each owner, and by the display name of the Namespace. */
  children: Map<string, KubeObject[]>;
  /** The lists that failed, such as `PersistentVolumeClaim objects in shop`. The graph is incomplete if there are any. */
  failedLists: string[];
}

export interface Cascade {
  /** The objects with data, and the Applications, that are deleted with the target. */
  dependents: { kind: string; object: string }[];
  /** The reasons why `dependents` may be incomplete. */
  unverified: string[];
}

const VOLUME_CLAIM = { apiVersion: "v1", kind: "PersistentVolumeClaim" };
const CLUSTER_SCOPED_DATA_KINDS = [NAMESPACE, CRD, { apiVersion: "v1", kind: "PersistentVolume" }];
const OMITTED_FIELDS = ["metadata.managedFields", "metadata.annotations"];
const METADATA_ONLY = { isMetadataOnly: true, omit: OMITTED_FIELDS };
/** For more namespaces than this, one cluster-wide list replaces the list of each. */
const MAX_NAMESPACE_LISTS = 8;

/**
 * An owner reference cannot lead out of the owner's namespace, so this reads only the namespaces that the deletion of
 * `targets` reaches. It reads the whole cluster once the deletion reaches a cluster-scoped object.
 */
export async function observeOwnerGraph(
  cache: ObjectCache,
  targets: KubeObject[],
  allowDataLoss: boolean,
): Promise<OwnerGraph> {
  const namespaces = new Set<string | undefined>();
  const hasCustomTargets = targets.some(({ apiVersion }) => !isStableBuiltInApi(apiVersion));
  let graph = buildGraph([], []);
  for (;;) {
    const scopeCount = namespaces.size;
    for (const target of targets.filter((target) => !isOrphaning(target) || isCascading(target) || isDataKind(target)))
      for (const { namespace } of traverseGraph(target, graph)) namespaces.add(namespace || undefined);
    if (namespaces.size === scopeCount) return graph;
    graph = await readGraph(cache, namespaces, hasCustomTargets, allowDataLoss);
  }
}

async function readGraph(
  cache: ObjectCache,
  namespaces: Set<string | undefined>,
  hasCustomTargets: boolean,
  allowDataLoss: boolean,
): Promise<OwnerGraph> {
  const isClusterScoped = namespaces.has(undefined);
  const isClusterWide = isClusterScoped || namespaces.size > MAX_NAMESPACE_LISTS;
  const failedLists = new Set<string>();
  const tryListObjects = <T>(read: Promise<T[]>, query: ObjectQuery, isRequired = true): Promise<T[]> =>
    read.catch((error: unknown) => {
      // Without allowDataLoss, the reconciler retries a server error.
      if (!(error instanceof ApiError && (error.status === 403 || (allowDataLoss && error.status >= 500)))) throw error;
      if (isRequired)
        failedLists.add(`${query.kind} objects ${query.namespace ? `in ${query.namespace}` : "cluster-wide"}`);
      return [];
    });
  const listObjects = (query: ObjectQuery, isRequired?: boolean): Promise<KubeObject[]> =>
    tryListObjects(cache.list(query), query, isRequired);

  const listNamespace = async (namespace?: string): Promise<KubeObject[]> => {
    const claims = await listObjects({ ...VOLUME_CLAIM, namespace, ...METADATA_ONLY });
    // No controller makes a built-in namespaced object the owner of an Application, and the `admin` role cannot list them.
    const needsApplications = isClusterScoped || hasCustomTargets;
    const [statefulSets, applications] = await Promise.all([
      listObjects({ ...STATEFUL_SET, namespace, omit: [...OMITTED_FIELDS, "spec.template"] }, claims.length > 0),
      listObjects({ ...APPLICATION, namespace }, needsApplications),
    ]);
    return [...claims, ...statefulSets.filter(deletesClaims), ...applications];
  };
  const readOwners = async (children: KubeObject[]): Promise<KubeObject[]> => {
    const reads = groupOwnerRefs(children, isClusterWide).map(async ({ query, refs }) => {
      const served = await cache.findKind(query.kind, query.apiVersion);
      if (served && !served.isNamespaced && !isClusterScoped) return [];
      // Discovery omits an aggregated API that is down. Its list fails, while the list of a removed kind is empty.
      const apiVersion = served?.apiVersion ?? query.apiVersion;
      const scope = served?.isNamespaced === false ? { apiVersion, namespace: undefined } : { apiVersion };
      const ownerRefs = refs.map((ref) => ({ ...ref, ...scope }));
      return tryListObjects(cache.getAll(ownerRefs, METADATA_ONLY), query);
    });
    return (await Promise.all(reads)).flat();
  };

  const lists = await Promise.all([
    ...(isClusterWide ? [undefined] : [...namespaces]).map(listNamespace),
    ...(isClusterScoped ? CLUSTER_SCOPED_DATA_KINDS : []).map((kind) => listObjects({ ...kind, ...METADATA_ONLY })),
  ]);
  const objects = new Map<string, KubeObject>();
  for (let level = lists.flat(); level.length > 0;) {
    for (const object of level) objects.set(object.metadata.uid, object);
    const owners = await readOwners(level.filter((object) => !isApplication(object) || isCascading(object)));
    level = owners.filter(({ metadata }) => !objects.has(metadata.uid));
  }
  return buildGraph([...objects.values()], [...failedLists].toSorted());
}

/** The owner references of `children`, grouped by the list that returns the owners. */
function groupOwnerRefs(children: KubeObject[], isClusterWide: boolean): { query: ObjectQuery; refs: ObjectRef[] }[] {
  const groups = new Map<string, { query: ObjectQuery; refs: ObjectRef[] }>();
  for (const { namespace, ownerReferences = [] } of children.map(({ metadata }) => metadata))
    for (const { apiVersion, kind, name } of ownerReferences) {
      const query = { apiVersion, kind, namespace: isClusterWide ? undefined : namespace };
      groups.getOrInsert(JSON.stringify(query), { query, refs: [] }).refs.push({ apiVersion, kind, namespace, name });
    }
  return [...groups.values()];
}

function buildGraph(objects: KubeObject[], failedLists: string[]): OwnerGraph {
  const children = new Map<string, KubeObject[]>();
  for (const object of objects) {
    const { namespace, ownerReferences = [] } = object.metadata;
    const keys = [
      ...ownerReferences.map(({ uid }) => uid),
      ...(namespace ? [getDisplayName({ ...NAMESPACE, name: namespace })] : []),
    ];
    for (const key of keys) children.getOrInsert(key, []).push(object);
  }
  return {
    objects: new Map(objects.map((object) => [getObjectKey(getObjectRef(object)), object])),
    children,
    failedLists,
  };
}

function getObjectKey(ref: ObjectRef): string {
  return `${getApiGroup(ref)} ${getDisplayName(ref)}`;
}

/** `target` and every object that is deleted with it. `object` is undefined for a resource of an Application outside the graph. */
function traverseGraph(target: KubeObject, graph: OwnerGraph): (ObjectRef & { object?: KubeObject })[] {
  const visited = new Map<string, ObjectRef & { object?: KubeObject }>();
  const visit = (ref: ObjectRef, object = graph.objects.get(getObjectKey(ref))): unknown =>
    visited.getOrInsert(getObjectKey(ref), { ...ref, object });
  visit(getObjectRef(target), target);
  for (const { object } of visited.values()) {
    if (!object) continue;
    // Argo CD overrides the `orphan` finalizer of the resources that it deletes, so only the target's is trusted.
    const owned = object === target && isOrphaning(target) ? [] : graph.children.get(object.metadata.uid);
    const contained = graph.children.get(getDisplayName(object));
    for (const child of [...(owned ?? []), ...(contained ?? [])]) visit(getObjectRef(child), child);
    if (!isCascading(object)) continue;
    // Argo CD never deletes a CRD.
    for (const resource of getManagedResources(object)) if (resource.kind !== CRD.kind) visit(toResourceRef(resource));
  }
  return [...visited.values()];
}

/** `target` has the finalizers that it will have when it is deleted. */
export function findCascade(target: KubeObject, graph: OwnerGraph): Cascade {
  const deleted = traverseGraph(target, graph);
  const objects = deleted.flatMap(({ object }) => object ?? []);
  const statefulSets = objects.filter((object) => deletesClaims(object) && !(object === target && isOrphaning(target)));
  const remoteApplications = objects
    .filter(isCascading)
    .filter((app) => !targetsLocalCluster(app, {}) && getManagedResources(app)[0]);
  return {
    dependents: [
      ...deleted
        .slice(1)
        .filter((ref) => isDataKind(ref) || isApplication(ref))
        .map((ref) => ({ kind: ref.kind, object: getDisplayName(ref) })),
      // The StatefulSet controller adds the owner references later, so the claims may not have one yet.
      ...statefulSets.map((object) => ({
        kind: VOLUME_CLAIM.kind,
        object: `each ${VOLUME_CLAIM.kind} of ${getDisplayName(object)}`,
      })),
    ],
    unverified: [
      ...graph.failedLists.map((list) => `this identity cannot list ${list}`),
      ...remoteApplications.map((app) => `${getDisplayName(app)} deploys to another cluster`),
    ],
  };
}

export function isOrphaning({ metadata }: KubeObject): boolean {
  return metadata.finalizers?.includes(ORPHAN_FINALIZER) ?? false;
}

export function deletesClaims({ kind, spec }: StatefulSet): boolean {
  const whenDeleted = spec?.persistentVolumeClaimRetentionPolicy?.whenDeleted;
  return kind === STATEFUL_SET.kind && Boolean(spec?.volumeClaimTemplates?.length) && whenDeleted === "Delete";
}
