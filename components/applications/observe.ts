import { type ObservedWebhook, observeWebhooks } from "../../integrations/admission-webhooks/observe.ts";
import type { Application } from "../../integrations/argocd/application.ts";
import { type CascadingDeletions, observePruneCascades } from "../../integrations/argocd/cascades.ts";
import { observeDeletions, type PendingDeletions } from "../../integrations/argocd/deletions.ts";
import { observeJobs, type RejectedJob } from "../../integrations/argocd/jobs.ts";
import { observeNodePortServices } from "../../integrations/argocd/node-ports.ts";
import { observeSyncWindows, type SyncWindowStatus } from "../../integrations/argocd/sync-windows.ts";
import { type ApplicationTree, buildTree, getLocalNodes } from "../../integrations/argocd/tree.ts";
import { APPLICATION, type Service } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { KubeObject } from "../../kubernetes/objects.ts";
import { excludeIgnored, observeMaskedWorkloads } from "./ignore.ts";
import type { Settings } from "./schema.ts";
import { getUnreachableWebhooks } from "./webhooks.ts";

/** The objects that may block a sync. Each list is read only if the status of an Application refers to it. */
export interface Blockers {
  jobs: RejectedJob[];
  deletions: PendingDeletions;
  services: Service[];
  webhooks: ObservedWebhook[];
  /** Includes the ignored Applications, because any Application may declare the Service of a webhook. */
  apps: Application[];
  windows: SyncWindowStatus;
  cascades: CascadingDeletions;
  now: number;
}

/** `apps` includes the ignored Applications. There is no `tree` if the root is missing or ignored. */
export type Observation =
  | { apps: Application[]; tree?: undefined }
  | { apps: Application[]; tree: ApplicationTree; blockers: Blockers; maskedWorkloads: KubeObject[] };

export async function observe(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const apps = await cache.list<Application>(APPLICATION);
  const included = excludeIgnored(apps, settings.ignore);
  const root = included.get(settings.root);
  if (!root) return { apps };
  const tree = buildTree(root, included);
  const [blockers, maskedWorkloads] = await Promise.all([
    observeBlockers(cache, tree),
    settings.ignore.length > 0 ? observeMaskedWorkloads(cache, tree, apps) : [],
  ]);
  return { apps, tree, blockers, maskedWorkloads };
}

export async function observeBlockers(cache: ObjectCache, ...trees: ApplicationTree[]): Promise<Blockers> {
  const nodes = trees.flatMap((tree) => tree.nodes);
  const localNodes = trees.flatMap(getLocalNodes);
  const hasWebhookError = localNodes.some(({ app }) => getUnreachableWebhooks(app).length > 0);
  const [jobs, deletions, services, webhooks, apps, windows, cascades] = await Promise.all([
    observeJobs(cache, ...trees),
    observeDeletions(cache, ...trees),
    observeNodePortServices(cache, localNodes),
    hasWebhookError ? observeWebhooks(cache) : [],
    hasWebhookError ? cache.list<Application>(APPLICATION) : [],
    observeSyncWindows(cache, nodes),
    observePruneCascades(cache, trees),
  ]);
  return { jobs, deletions, services, webhooks, apps, windows, cascades, now: cache.now() };
}
