import { type ObservedWebhook, observeWebhooks } from "../../integrations/admission-webhooks/observe.ts";
import type { Application } from "../../integrations/argocd/application.ts";
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { type ClusterRecord, readRecord } from "../../reconciler/records.ts";
import type { RemovedWebhook, Settings } from "./schema.ts";

export interface Observation {
  webhooks: ObservedWebhook[];
  /** Undefined if Argo CD is installed and listing its Applications is forbidden. */
  apps?: Application[];
  record: ClusterRecord<RemovedWebhook[]>;
}

export async function observe({ orphaned }: Settings, cache: ObjectCache): Promise<Observation> {
  const [webhooks, record] = await Promise.all([
    observeWebhooks(cache),
    readRecord<RemovedWebhook[]>(cache, "removed-webhooks"),
  ]);
  const apps = await cache.list<Application>(APPLICATION).catch(async (error: unknown) => {
    // An Application may be about to create a missing Service. But RBAC forbids this list without Argo CD too.
    const hasArgo = await cache.findKind(APPLICATION.kind, APPLICATION.apiVersion);
    if (orphaned && hasArgo) throw error;
    ignoreForbidden(error);
    return hasArgo ? undefined : [];
  });
  return { webhooks, record, apps };
}
