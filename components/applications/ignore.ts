// Implements `ignore`. A parent's status aggregates its children's, so an ignored child is also subtracted from it.
import {
  type Application,
  getFailedResources,
  getManagedResources,
  isApplicationReady,
  isHealthy,
  isOperationSuperseded,
  toResourceRef,
} from "../../integrations/argocd/application.ts";
import { getApplicationSetOwner } from "../../integrations/argocd/managers.ts";
import { mentionsApplication } from "../../integrations/argocd/messages.ts";
import {
  type ApplicationMap,
  type ApplicationTree,
  getChildApplications,
  getLocalNodes,
  indexApplications,
  isApplicationResource,
} from "../../integrations/argocd/tree.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  getDisplayName,
  getNamespacedName,
  getObjectRef,
  type KubeObject,
  type ObjectRef,
} from "../../kubernetes/objects.ts";
import { computeStatus } from "../../kubernetes/status/compute.ts";
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { findNearMatch } from "../../lib/near-match.ts";
import { listChanges, type Plan, type Wait } from "../../reconciler/plan.ts";
import type { Settings } from "./schema.ts";

const WORKLOAD_KINDS = ["apps/Deployment", "apps/StatefulSet", "apps/DaemonSet", "batch/Job"];

/** Omits the ignored Applications. An ancestor that is unready only because of them is replaced by a ready copy. */
export function excludeIgnored(apps: Application[], ignore: string[]): ApplicationMap {
  const applications = indexApplications(apps);
  if (ignore.length === 0) return applications;
  const isIgnored = (app: Application): boolean => matchesIgnore(ignore, getObjectRef(app));
  const results = new Map<Application, Application>();

  const excludeIgnoredChildren = (app: Application): Application => {
    const cached = results.get(app);
    if (cached) return cached;
    // The provisional result ends the recursion in a cycle.
    results.set(app, app);
    const resources = getManagedResources(app);
    const excluded = resources.filter((resource) =>
      getChildApplications(resource, applications).some(
        (child) => isIgnored(child) || excludeIgnoredChildren(child) !== child,
      ),
    );
    const children = excluded.flatMap((resource) => getChildApplications(resource, applications));
    const { status = {} } = app;
    const unhealthy = resources.filter(({ health }) => (health?.status ?? "Healthy") !== "Healthy");
    const causesHealth =
      children.some((child) => child.status?.health?.status === status.health?.status) &&
      unhealthy.every((resource) => excluded.includes(resource));
    const causesOutOfSync =
      status.sync?.status === "OutOfSync" &&
      resources
        .filter((resource) => resource.status !== "Synced")
        .every((resource) => !resource.requiresPruning && getChildApplications(resource, applications).some(isIgnored));
    const blocksOperation = children.some((child) => isOperationBlockedBy(app, child));
    const adjusted: Application = {
      ...app,
      operation: blocksOperation ? undefined : app.operation,
      status: {
        ...status,
        health: causesHealth ? { status: "Healthy" } : status.health,
        sync: causesOutOfSync ? { ...status.sync, status: "Synced" } : status.sync,
        operationState: blocksOperation ? undefined : status.operationState,
      },
    };
    // The adjusted status is used only if it is ready, because every write must be based on the real status.
    const result = !isApplicationReady(app) && isApplicationReady(adjusted) ? adjusted : app;
    results.set(app, result);
    return result;
  };
  return indexApplications(apps.filter((app) => !isIgnored(app)).map(excludeIgnoredChildren));
}

function matchesIgnore(ignore: string[], ref: ObjectRef): boolean {
  return ignore.includes(ref.name) || ignore.includes(getNamespacedName(ref));
}

function isOperationBlockedBy(app: Application, { metadata: { name } }: Application): boolean {
  const hasFailed = getFailedResources(app).some((resource) => resource.name === name);
  const isMentioned = mentionsApplication(name, app.status?.operationState?.message);
  return !isOperationSuperseded(app) && (hasFailed || isMentioned);
}

/** A misspelled name would let the run sync and prune the Application that the name is meant to exclude. */
export function checkIgnoredNames(ignore: string[], apps: Application[], { nodes }: ApplicationTree): Diagnostic[] {
  const listNames = (refs: ObjectRef[]): string[] => refs.flatMap((ref) => [ref.name, getNamespacedName(ref)]);
  const declared = nodes
    .flatMap(({ app }) => getManagedResources(app).filter(isApplicationResource))
    .map(toResourceRef);
  const knownNames = listNames([...apps.map(getObjectRef), ...declared]);
  const included = [
    ...nodes.map(({ app }) => getObjectRef(app)),
    ...declared.filter((ref) => !matchesIgnore(ignore, ref)),
  ];
  return ignore
    .filter((name) => !knownNames.includes(name))
    .map((name) => {
      const message = `ignore lists ${name}, but no Application has that name.`;
      const match = findNearMatch(name, listNames(included));
      if (!match) return createWarning("argocd/ignore-unmatched", message);
      return createError("argocd/ignore-unmatched", message, `Did you mean ${match}? Correct the name, or remove it.`);
    });
}

/** The plan cannot list the objects, such as volumes, that would be deleted with an ignored Application. */
export function checkIgnoredPruning(plan: Plan, apps: Application[], tree: ApplicationTree): Diagnostic[] {
  const ignoredByTarget = new Map<string, string>();
  for (const app of apps.filter((candidate) => !tree.applications.has(getNamespacedName(candidate)))) {
    const applicationSet = getApplicationSetOwner(app);
    const targets = applicationSet ? [app, { ...applicationSet, namespace: app.metadata.namespace }] : [app];
    for (const target of targets) ignoredByTarget.set(getDisplayName(target), getDisplayName(app));
  }
  return listChanges(plan).flatMap(({ verb, object, reason }) => {
    const ignored = ignoredByTarget.get(object);
    if (verb !== "prune" || !ignored) return [];
    const hint = "Remove the Application from ignore to preview its deletion, or declare it again.";
    const message = `A sync would prune ${ignored}, which ignore lists: ${reason}.`;
    return createError("argocd/ignored-pruned", message, hint, ignored);
  });
}

/** Argo CD 3 omits per-resource health, so an unhealthy ignored child can mask an unhealthy workload of its parent. */
export function observeMaskedWorkloads(
  cache: ObjectCache,
  tree: ApplicationTree,
  apps: Application[],
): Promise<KubeObject[]> {
  const unhealthy = new Set(apps.filter((app) => !isHealthy(app)).map(getNamespacedName));
  const workloads = getLocalNodes(tree)
    .flatMap(({ app }) => (isHealthy(app) && unhealthy.has(getNamespacedName(app)) ? getManagedResources(app) : []))
    .filter(({ health, group, kind }) => !health && WORKLOAD_KINDS.includes(`${group}/${kind}`));
  return cache.getAll(workloads.map(toResourceRef));
}

export function buildMaskedWorkloadWaits(workloads: KubeObject[], { degradedTimeoutMs }: Settings): Wait[] {
  const hint = "Fix the workload's pods and run again, or increase the config key patience.";
  return workloads.flatMap((workload) => {
    const { state, message } = computeStatus(workload);
    const timeout = state === "Failed" ? { ms: degradedTimeoutMs, hint } : undefined;
    return state === "Current" ? [] : { object: getDisplayName(workload), state: message, timeout };
  });
}
