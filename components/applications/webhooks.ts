// Removes orphaned admission webhooks that make a sync fail.
import type { ObservedWebhook } from "../../integrations/admission-webhooks/observe.ts";
import {
  describeWebhook,
  describeWebhookEffect,
  isOrphaned,
  planWebhookRemovals,
} from "../../integrations/admission-webhooks/plan.ts";
import { type Application, getComparisonError, getSyncError } from "../../integrations/argocd/application.ts";
import { parseUnreachableWebhooks } from "../../integrations/argocd/messages.ts";
import type { RootCause, SyncRepair } from "../../integrations/argocd/repairs.ts";
import { isTrackedBy } from "../../integrations/argocd/tracking.ts";
import { type ApplicationTree, getLocalNodes } from "../../integrations/argocd/tree.ts";
import { getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { mergePlans, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import type { Settings } from "./schema.ts";

export const UNREADY_WEBHOOK_HINT = "Make the webhook's pods ready.";

export function getUnreachableWebhooks(app: Application): string[] {
  return [getSyncError(app), getComparisonError(app)].flatMap((message) => parseUnreachableWebhooks(message));
}

export function planBlockingWebhooks(
  { removeOrphanedWebhooks }: Settings,
  tree: ApplicationTree,
  webhooks: ObservedWebhook[],
  apps: Application[],
): Plan & SyncRepair {
  const failures = getLocalNodes(tree).flatMap((node) => {
    const names = getUnreachableWebhooks(node.app);
    return webhooks.filter(({ webhook }) => names.includes(webhook.name)).map((observed) => ({ node, observed }));
  });
  const failuresByWebhook = Map.groupBy(failures, ({ observed }) => observed);
  const orphans = [...failuresByWebhook.keys()].filter((observed) => isOrphaned(observed, apps));
  // The webhook of a terminating Application is going to be deleted anyway, so its removal needs no opt-in.
  const hasTerminatingOwner = ({ configuration }: ObservedWebhook): boolean =>
    tree.applications.values().some((app) => isTerminating(app) && isTrackedBy(configuration, app.metadata));
  const removable = orphans.filter((observed) => removeOrphanedWebhooks || hasTerminatingOwner(observed));
  const needingOptIn = orphans.filter((observed) => !removable.includes(observed));
  const diagnostics = needingOptIn.map((observed): PlanDiagnostic => {
    const object = describeWebhook(observed);
    const blocked = failuresByWebhook.get(observed)?.map(({ node }) => getDisplayName(node.app));
    const message = `The ${object} blocks the sync of ${blocked?.[0]}: ${describeWebhookEffect(observed)}.`;
    const hint = "Restore the Service, or set removeOrphanedWebhooks: true.";
    return { ...createError("webhook/orphaned", message, hint, object), warningIf: "deferred" };
  });
  const listBlockingWebhooks = (app: Application): ObservedWebhook[] =>
    failures.filter(({ node }) => node.app === app).map(({ observed }) => observed);
  return {
    ...mergePlans(planWebhookRemovals(removable, apps), { diagnostics }),
    getSyncBlocker(app) {
      const orphan = listBlockingWebhooks(app).find((observed) => orphans.includes(observed));
      return orphan && `the ${describeWebhook(orphan)} blocks the sync`;
    },
    getRepairState: (app) => String(listBlockingWebhooks(app).map(({ state }) => state)),
    causes: failures.map(({ node, observed }): RootCause => ({
      topic: "webhook",
      object: describeWebhook(observed),
      blockedNode: node,
      text: `the ${describeWebhook(observed)}: ${observed.state === "live" ? "no response" : describeWebhookEffect(observed)}`,
      optIn: needingOptIn.includes(observed) ? { removeOrphanedWebhooks: true } : undefined,
      hint: orphans.includes(observed) ? undefined : UNREADY_WEBHOOK_HINT,
    })),
  };
}
