// Suspends the Applications that sync an object, and the ApplicationSet that generates an Application.
import { isDeepStrictEqual } from "node:util";
import {
  type Application,
  declaresObject,
  findManagedResource,
  hasAutoSync,
  hasValidComparison,
  isApplication,
  isRefreshing,
  targetsLocalCluster,
} from "../../integrations/argocd/application.ts";
import { getApplicationSetOwner } from "../../integrations/argocd/managers.ts";
import { buildAutoSyncOverride } from "../../integrations/argocd/operations.ts";
import { getTrackingIdOwner, isTrackedBy } from "../../integrations/argocd/tracking.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { hasOverride, OVERRIDDEN_LABEL, OVERRIDES_ANNOTATION } from "../../reconciler/overrides.ts";
import type { ApplicationSet } from "../patch/conflicting-managers.ts";
import { buildFieldOverride, listIfServed, type Manager, ManagerNotFoundError, selectOverride } from "./manager.ts";

const SKIP_RECONCILE_ANNOTATION = "argocd.argoproj.io/skip-reconcile";

export async function findArgoManagers(cache: ObjectCache, object: KubeObject): Promise<Manager[]> {
  const apps = await listIfServed<Application>(cache, "Application.argoproj.io");
  const trackingApps = apps.filter((app) => isTrackedBy(object, app.metadata));
  const instanceName = getTrackingIdOwner(object);
  if (instanceName !== undefined && trackingApps.length === 0)
    throw new ManagerNotFoundError(`it is tracked by Application ${instanceName}, which is not in this cluster`);
  // The label that tracks resources is configurable, so an Application also matches by its status alone.
  const owners = apps.filter((app) =>
    trackingApps.includes(app)
      ? findManagedResource(app, object) !== undefined || !hasValidComparison(app)
      : targetsLocalCluster(app, {}) && declaresObject(app, object),
  );
  const applicationSet = await readApplicationSet(cache, object);
  return [
    ...(applicationSet ? [buildApplicationSetManager(applicationSet, object)] : []),
    ...(await Promise.all(owners.map((app) => observeApplicationManager(cache, app, object)))),
  ];
}

async function readApplicationSet(cache: ObjectCache, object: KubeObject): Promise<ApplicationSet | undefined> {
  const owner = isApplication(object) ? getApplicationSetOwner(object) : undefined;
  if (!owner) return undefined;
  const { apiVersion, kind, name } = owner;
  return cache.get<ApplicationSet>({ apiVersion, kind, name, namespace: object.metadata.namespace });
}

/** Auto-sync without `selfHeal` counts too, because the sync of any new commit reverts the change. */
async function observeApplicationManager(cache: ObjectCache, app: Application, object: KubeObject): Promise<Manager> {
  const reason = `it would sync ${getDisplayName(object)}`;
  const isRolling = (await readApplicationSet(cache, app))?.spec?.strategy?.type === "RollingSync";
  const syncText = app.operation ? "a sync is running" : undefined;
  // A RollingSync ApplicationSet disables auto-sync, and starts each sync itself.
  if (isRolling && !hasAutoSync(app) && !hasOverride(app, "auto-sync")) {
    const path = ["metadata", "annotations", SKIP_RECONCILE_ANNOTATION];
    const override = buildFieldOverride(app, "reconciliation", `skip reconciliation: ${reason}`, [[path, "true"]]);
    const isActive = app.metadata.annotations?.[SKIP_RECONCILE_ANNOTATION] !== "true";
    // The annotation would interrupt a running sync, so the sync has to end first.
    const isDue = !app.operation && !isRefreshing(app);
    return {
      object: app,
      override: selectOverride(isActive, { ...override, isDue }),
      pendingWork: isActive ? syncText : undefined,
    };
  }
  const override = selectOverride(hasAutoSync(app), buildAutoSyncOverride(app, `pause auto-sync: ${reason}`));
  const refreshText = override && isRefreshing(app) ? "Argo CD has not finished the comparison with Git" : undefined;
  return { object: app, override, pendingWork: syncText ?? refreshText };
}

/**
 * The controller replaces the spec, labels and annotations of each Application, including the override's record.
 * `applicationsSync` cannot prevent that: the controller ignores it unless policy overrides are enabled.
 */
function buildApplicationSetManager(applicationSet: ApplicationSet, app: KubeObject): Manager {
  const { ignoreApplicationDifferences, preservedFields } = applicationSet.spec ?? {};
  const appendItems = (list: unknown[] = [], ...items: unknown[]): unknown[] => [
    ...list,
    ...items.filter((item) => !list.some((existing) => isDeepStrictEqual(existing, item))),
  ];
  // The rule has no name, so that all Applications of the set share one override.
  const rule = { jsonPointers: ["/spec/syncPolicy"] };
  const annotations = appendItems(preservedFields?.annotations, OVERRIDES_ANNOTATION, SKIP_RECONCILE_ANNOTATION);
  const reason = `ignore the sync policy: it would reset ${getDisplayName(app)}`;
  const override = buildFieldOverride(applicationSet, "ignore rules", reason, [
    [["spec", "ignoreApplicationDifferences"], appendItems(ignoreApplicationDifferences, rule)],
    [["spec", "preservedFields", "annotations"], annotations],
    [["spec", "preservedFields", "labels"], appendItems(preservedFields?.labels, OVERRIDDEN_LABEL)],
  ]);
  return { object: applicationSet, override };
}
