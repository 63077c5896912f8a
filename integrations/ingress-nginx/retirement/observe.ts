// Finds the remaining resources of the Argo CD Applications that are being retired.
import * as kinds from "../../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../../kubernetes/object-cache.ts";
import { getDisplayName, type KubeObject, type ObjectRef } from "../../../kubernetes/objects.ts";
import { type Application, findManagedResource, getManagedResources, toResourceRef } from "../../argocd/application.ts";
import { type CascadingDeletions, observeCascades } from "../../argocd/cascades.ts";
import { getTrackedOwner, isTrackedBy } from "../../argocd/tracking.ts";

export interface RetiredResources {
  applications: { namespace: string; name: string }[];
  /** The controller's namespace. It is searched for tracked objects that no Application lists any more. */
  workloadNamespace?: string;
  /** The name of the controller's admission webhook, which a chart's hook may have created without tracking. */
  webhook?: string;
}

export interface RemainingResources {
  apps: Application[];
  /** Every resource that the Applications list now, or listed when the retirement was recorded. */
  inventory: ObjectRef[];
  /** The live objects that are still tracked by a retired Application, and not by a replacement. */
  objects: KubeObject[];
  /** The data that would be deleted together with each of `objects`. */
  cascades?: CascadingDeletions;
  /** Workloads that a retired Application has synced, but whose tracking label is not a known one. */
  untracked: KubeObject[];
  /** The admission webhooks of the whole cluster. */
  webhooks: kinds.WebhookConfiguration[];
}

export async function observeRemainingResources(
  cache: ObjectCache,
  retired: RetiredResources,
  recordedInventory: ObjectRef[],
): Promise<RemainingResources> {
  const { applications, workloadNamespace: namespace } = retired;
  const [allApps, validating, mutating, ...unlisted] = await Promise.all([
    cache.list<Application>(kinds.APPLICATION),
    cache.list<kinds.WebhookConfiguration>(kinds.VALIDATING_WEBHOOKS),
    cache.list<kinds.WebhookConfiguration>(kinds.MUTATING_WEBHOOKS),
    ...(namespace ? [kinds.SERVICE, kinds.DEPLOYMENT] : []).map((kind) => cache.list({ ...kind, namespace })),
  ]);
  const apps = allApps.filter(({ metadata }) => isRetiredApplication(metadata, applications));
  const inventory = deduplicateObjects([...recordedInventory, ...apps.flatMap(getManagedResources).map(toResourceRef)]);
  const listed = await Promise.all(inventory.map((ref) => cache.get(ref)));
  const live = deduplicateObjects([...listed.filter((object) => object !== undefined), ...unlisted.flat()]);
  const untracked = live
    .filter((object) => isWorkload(object) && apps.some((app) => findManagedResource(app, object)?.status === "Synced"))
    .filter((workload) => !allApps.some(({ metadata }) => isTrackedBy(workload, metadata)));
  const webhook = validating.find(({ metadata }) => metadata.name === retired.webhook);
  const objects = deduplicateObjects([
    ...live.filter((object) => isRetiredObject(object, retired)),
    ...(webhook && (await isRetiredWebhook(cache, webhook, retired)) ? [webhook] : []),
  ]);
  const cascades = await observeCascades(cache, objects);
  return { apps, inventory, objects, cascades, untracked, webhooks: [...validating, ...mutating] };
}

export function isRetiredApplication(
  { namespace, name }: Pick<ObjectRef, "namespace" | "name">,
  applications: RetiredResources["applications"],
): boolean {
  return applications.some((app) => app.namespace === namespace && app.name === name);
}

function isRetiredObject(object: KubeObject, { applications }: RetiredResources): boolean {
  return applications.some((app) => isTrackedBy(object, app));
}

/** Every installation of ingress-nginx gives its webhook the same name, so the Services that it calls decide. */
async function isRetiredWebhook(
  cache: ObjectCache,
  configuration: kinds.WebhookConfiguration,
  retired: RetiredResources,
): Promise<boolean> {
  if (getTrackedOwner(configuration) !== undefined && !isRetiredObject(configuration, retired)) return false;
  const refs = (configuration.webhooks ?? []).flatMap(({ clientConfig }) => clientConfig.service ?? []);
  if (refs.some(({ namespace }) => namespace !== retired.workloadNamespace)) return false;
  const services = await Promise.all(refs.map((ref) => cache.get({ ...kinds.SERVICE, ...ref })));
  return services.every((service) => !service || isRetiredObject(service, retired));
}

export function isWorkload({ kind }: { kind: string }): boolean {
  return kind === "Deployment" || kind === "DaemonSet";
}

export function deduplicateObjects<T extends ObjectRef | KubeObject>(items: T[]): T[] {
  return [...new Map(items.map((item) => [getDisplayName(item), item])).values()];
}
