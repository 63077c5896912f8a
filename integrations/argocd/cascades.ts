// Finds the data that the garbage collector deletes together with a resource of an Application.
import { ApiError } from "../../kubernetes/api-error.ts";
import { isStableBuiltInApi } from "../../kubernetes/discovery.ts";
import { STATEFUL_SET } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  getDisplayName,
  type Kind,
  type KubeObject,
  type ObjectRef,
  ORPHAN_FINALIZER,
} from "../../kubernetes/objects.ts";
import { getManagedResources, isDataKind, targetsLocalCluster, toResourceRef } from "./application.ts";
import { findCascade, observeOwnerGraph } from "./owner-graph.ts";
import type { ApplicationTree } from "./tree.ts";

type Dependent = { object: string; reason: string };

/** By the display name of an owner: the volumes, claims, Namespaces and CRDs that are or may be deleted with it. */
export type CascadingDeletions = Map<string, Dependent[]>;

export async function observeCascades(cache: ObjectCache, objects: KubeObject[]): Promise<CascadingDeletions> {
  // Argo CD and the nginx retirement send an explicit propagation policy, which overrides the `orphan` finalizer.
  const owners = objects.filter(mayOwnData).map((owner) => {
    const finalizers = owner.metadata.finalizers?.filter((finalizer) => finalizer !== ORPHAN_FINALIZER);
    return { ...owner, metadata: { ...owner.metadata, finalizers } };
  });
  const graph = await observeOwnerGraph(cache, owners, true);
  return new Map(
    owners.map((owner) => {
      const name = getDisplayName(owner);
      const { dependents, unverified } = findCascade(owner, graph);
      const data = dependents.filter(isDataKind).map(({ object }) => ({ object, reason: `deleted with ${name}` }));
      return [name, [...data, ...unverified.slice(0, 1).map((cause) => buildUnverifiedDependent(name, cause))]];
    }),
  );
}

/** The cascading deletions of the resources that a sync in `trees` would prune. */
export async function observePruneCascades(cache: ObjectCache, trees: ApplicationTree[]): Promise<CascadingDeletions> {
  const localRefs: ObjectRef[] = [];
  const unverified: CascadingDeletions = new Map();
  const addUnverifiedDependent = (ref: ObjectRef, cause: string): unknown =>
    unverified.set(getDisplayName(ref), [buildUnverifiedDependent(getDisplayName(ref), cause)]);
  for (const tree of trees)
    for (const { app } of tree.nodes) {
      const pruned = getManagedResources(app).filter(({ requiresPruning }) => requiresPruning);
      for (const ref of pruned.map(toResourceRef).filter(mayOwnData))
        if (targetsLocalCluster(app, tree)) localRefs.push(ref);
        else addUnverifiedDependent(ref, "the owner is in another cluster");
    }

  const refsByKind = Map.groupBy(localRefs, ({ apiVersion, kind }) => `${apiVersion} ${kind}`);
  const reads = refsByKind.values().map((refs) =>
    cache.getAll(refs).catch((error: unknown) => {
      if (!(error instanceof ApiError && (error.status === 403 || error.status >= 500))) throw error;
      for (const ref of refs) addUnverifiedDependent(ref, `the owner cannot be read (HTTP ${error.status})`);
      return [];
    }),
  );
  const objects = (await Promise.all(reads)).flat();
  return new Map([...(await observeCascades(cache, objects)), ...unverified]);
}

/** No other built-in kind has dependents with data, so deleting one does not require permission to list claims. */
function mayOwnData(kind: Kind): boolean {
  return !isDataKind(kind) && (kind.kind === STATEFUL_SET.kind || !isStableBuiltInApi(kind.apiVersion));
}

/** Saved plans store the `object` string. */
function buildUnverifiedDependent(owner: string, cause: string): Dependent {
  return { object: `any data that ${owner} owns`, reason: `not checked, because ${cause}` };
}
