// An app-of-apps as a tree of Applications.
import { APPLICATION } from "../../kubernetes/kinds.ts";
import { getNamespacedName, isTerminating, type KubeObject, type ObjectRef } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import {
  type Application,
  declaresObject,
  type Destination,
  getManagedResources,
  hasObservedSpec,
  hasOlderRevision,
  hasValidComparison,
  type ManagedResource,
  targetsLocalCluster,
  toResourceRef,
} from "./application.ts";
import { getApplicationSetOwner } from "./managers.ts";
import { getTrackedOwner, isTrackedBy } from "./tracking.ts";

export interface ApplicationNode {
  app: Application;
  parent?: ApplicationNode;
  children: ApplicationNode[];
  wave: number;
  /** The ancestors have applied the current release to the spec. Until then, a sync would redeploy the old release. */
  hasCurrentSpec: boolean;
}

/** Applications by `namespace/name`. */
export type ApplicationMap = Map<string, Application>;

export interface ApplicationIndex {
  /** Every Application of the cluster. */
  applications: ApplicationMap;
  /** The name or URL by which the root refers to this cluster. */
  localDestination?: Destination;
}

export interface ApplicationTree extends ApplicationIndex {
  root: ApplicationNode;
  /** Parents precede their children. */
  nodes: ApplicationNode[];
}

export function indexApplications(apps: Application[]): ApplicationMap {
  return new Map(apps.map((app) => [getNamespacedName(app), app]));
}

export function buildTree(rootApp: Application, apps: Application[] | ApplicationMap): ApplicationTree {
  const applications = Array.isArray(apps) ? indexApplications(apps) : apps;
  // If this cluster has a child of the root, the root's destination is this cluster, whatever its name.
  const hasLocalChild = getManagedResources(rootApp)
    .flatMap((resource) => getChildApplications(resource, applications))
    .some((app) => app !== rootApp && (getTrackedOwner(app) === undefined || isTrackedBy(app, rootApp.metadata)));
  const localDestination = hasLocalChild ? rootApp.spec.destination : undefined;
  const root: ApplicationNode = { app: rootApp, children: [], wave: 0, hasCurrentSpec: true };
  const nodes = new Map([[getNamespacedName(rootApp), root]]);
  // Breadth-first search: the iterator also visits the nodes that the loop adds.
  for (const parent of nodes.values()) {
    if (!targetsLocalCluster(parent.app, { localDestination })) continue;
    for (const resource of getManagedResources(parent.app).filter(({ requiresPruning }) => !requiresPruning)) {
      for (const app of getChildApplications(resource, applications)) {
        if (nodes.has(getNamespacedName(app))) continue;
        const isApplied = parent.hasCurrentSpec && hasObservedSpec(parent.app) && resource.status === "Synced";
        const hasCurrentSpec = isApplied && !isTerminating(app);
        const child = { app, parent, children: [], wave: resource.syncWave ?? 0, hasCurrentSpec };
        parent.children.push(child);
        nodes.set(getNamespacedName(app), child);
      }
    }
  }
  return { root, nodes: [...nodes.values()], applications, localDestination };
}

/** `root` is `namespace/name`. The message lists the Applications of that name in other namespaces. */
export function createRootNotFoundError(root: string, apps: Application[], hint: string): Diagnostic {
  const object = `Application ${root}`;
  const sameName = apps.filter(({ metadata }) => root.endsWith(`/${metadata.name}`)).map(getNamespacedName);
  const alternatives = sameName.length > 0 ? `, only ${formatList(sameName)}` : "";
  return createError("argocd/root-not-found", `This cluster has no ${object}${alternatives}.`, hint, object);
}

export function isApplicationResource({ group, kind }: ManagedResource): boolean {
  return kind === APPLICATION.kind && group === "argoproj.io";
}

/** The live Application that `resource` refers to, or the Applications that it generates as an ApplicationSet. */
export function getChildApplications(resource: ManagedResource, applications: ApplicationMap): Application[] {
  if (isApplicationResource(resource))
    return [applications.get(getNamespacedName(toResourceRef(resource))) ?? []].flat();
  if (resource.kind !== "ApplicationSet") return [];
  return [...applications.values()].filter(
    (app) => app.metadata.namespace === resource.namespace && getApplicationSetOwner(app)?.name === resource.name,
  );
}

export function getLocalNodes(tree: ApplicationTree): ApplicationNode[] {
  return tree.nodes.filter(({ app }) => targetsLocalCluster(app, tree));
}

/** A copy of `tree` for the time before a release is published, when no status describes that release. */
export function markSpecsOutdated(tree: ApplicationTree): ApplicationTree {
  return { ...tree, nodes: tree.nodes.map((node) => ({ ...node, hasCurrentSpec: false })) };
}

/** Every Application has the current release in its spec, and its status lists the resources of that release. */
export function isTreeUpToDate({ nodes }: ApplicationTree): boolean {
  const hasSyncedChildren = (app: Application): boolean =>
    getManagedResources(app)
      .filter(isApplicationResource)
      .every(({ status, requiresPruning }) => status === "Synced" || requiresPruning);
  return nodes.every((node) => node.hasCurrentSpec && hasValidComparison(node.app) && hasSyncedChildren(node.app));
}

/** Whether the status of `app`, which need not be in the tree, describes the root's release. */
export function hasCurrentRelease({ root, nodes }: ApplicationTree, app: Application): boolean {
  if (!hasValidComparison(app) || hasOlderRevision(app, root.app)) return false;
  return nodes.find((node) => node.app === app)?.hasCurrentSpec ?? true;
}

export function findDeclaringApplications(index: ApplicationIndex, target: ObjectRef | KubeObject): Application[] {
  const apps = [...index.applications.values()];
  return apps.filter((app) => targetsLocalCluster(app, index) && declaresObject(app, target));
}
