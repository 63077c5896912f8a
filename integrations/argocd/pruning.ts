// Lists the objects that pruning deletes, and blocks pruning that would lose data.
import { getDisplayName } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import type { PlannedChange } from "../../reconciler/change.ts";
import { listChanges, mergePlans, type Plan, postponePlan } from "../../reconciler/plan.ts";
import {
  type Application,
  getManagedResources,
  getResourceName,
  hasAutoPrune,
  isCascading,
  isDataKind,
  type ManagedResource,
} from "./application.ts";
import type { CascadingDeletions } from "./cascades.ts";
import { type ApplicationMap, type ApplicationNode, getChildApplications, isApplicationResource } from "./tree.ts";

export interface PruneOptions {
  /** `policy` prunes where the sync policy does. `root` also prunes at the root, regardless of its policy. */
  pruning: "never" | "policy" | "root";
  /** Pruning may delete volumes, claims, Namespaces and CRDs. */
  allowDataLoss?: boolean;
  cascades?: CascadingDeletions;
}

export const PRUNE_SCOPE = "prune";

export function isPruningEnabled({ app, parent }: ApplicationNode, { pruning }: PruneOptions): boolean {
  return pruning !== "never" && (hasAutoPrune(app) || (pruning === "root" && parent === undefined));
}

/** The pruning of `resource` from `app`, followed by the Applications and the data that are deleted with it. */
export function buildPruneChanges(
  resource: ManagedResource,
  app: Application,
  applications: ApplicationMap,
  { cascades }: PruneOptions,
  isExcluded?: (dependent: ManagedResource) => boolean,
): [PlannedChange, ...PlannedChange[]] {
  const buildChange = (target: ManagedResource, reason: string): PlannedChange => {
    // No allowance covers the deletion of data, so the initial plan must list it.
    const scope = isDataKind(target) ? undefined : PRUNE_SCOPE;
    return { verb: "prune", object: getResourceName(target), reason, scope };
  };
  const change = buildChange(resource, `${app.metadata.name} no longer declares it`);
  const deletedByArgo = listDependentResources(resource, applications)
    .filter((dependent) => !isExcluded?.(dependent))
    .map((dependent) => buildChange(dependent, `deleted with ${resource.name}`));
  const garbageCollected = (cascades?.get(change.object) ?? [])
    .filter(({ object }) => [change, ...deletedByArgo].every((listed) => listed.object !== object))
    .map((dependent): PlannedChange => ({ verb: "prune", ...dependent }));
  return [change, ...deletedByArgo, ...garbageCollected];
}

/** Blocks `plan`, which prunes for `app`, if the plan deletes data and `allowDataLoss` is not set. */
export function guardDataLoss(plan: Plan, app: Application, { allowDataLoss }: PruneOptions): Plan {
  const dataDeletions = listChanges(plan).filter(({ verb, scope }) => verb === "prune" && scope === undefined);
  if (allowDataLoss || dataDeletions.length === 0) return plan;
  const name = getDisplayName(app);
  const list = formatList(dataDeletions.map(({ object, reason }) => `${object} (${reason})`));
  const hint = "Declare the objects again, or set allowDataLoss: true.";
  const error = createError("argocd/data-loss", `Pruning for ${name} would delete data: ${list}.`, hint, name);
  return mergePlans(postponePlan(plan), { diagnostics: [error] });
}

/** The Applications, volumes and Namespaces that Argo CD deletes with `resource`. Argo CD does not delete CRDs. */
function listDependentResources(
  resource: ManagedResource,
  applications: ApplicationMap,
  visited = new Set<Application>(),
): ManagedResource[] {
  const isListed = (owned: ManagedResource): boolean =>
    isApplicationResource(owned) || (isDataKind(owned) && owned.kind !== "CustomResourceDefinition");
  return getChildApplications(resource, applications).flatMap((child) => {
    const generated = isApplicationResource(resource)
      ? []
      : [{ ...resource, kind: child.kind, name: child.metadata.name }];
    if (visited.has(child) || !isCascading(child)) return generated;
    visited.add(child);
    const cascaded = getManagedResources(child).flatMap((owned) => [
      ...(isListed(owned) ? [owned] : []),
      ...listDependentResources(owned, applications, visited),
    ]);
    return [...generated, ...cascaded];
  });
}
