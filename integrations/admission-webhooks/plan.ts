import type { WebhookConfiguration } from "../../kubernetes/kinds.ts";
import { buildDeleteRequest, buildPatchRequest, getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import type { PlannedChange } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import { type Application, declaresObject, mayDeclareObject } from "../argocd/application.ts";
import { findSelfHealingApplication } from "../argocd/managers.ts";
import type { ObservedWebhook } from "./observe.ts";
import { describeRules } from "./rules.ts";

export const WEBHOOK_REMOVAL_SCOPE = "remove-webhooks";

/** The `object` of a planned removal. Saved plans store this string. */
export function describeWebhook({ configuration, webhook }: ObservedWebhook): string {
  return `webhook ${webhook.name} in ${getDisplayName(configuration)}`;
}

/** The webhook's current effect on API requests. */
export function describeWebhookEffect({ webhook, serviceRef, state }: ObservedWebhook): string {
  const requests = describeRules(webhook);
  if (!serviceRef || state === "live") return `the webhook is live, and checks ${requests}`;
  const cause = `${getDisplayName(serviceRef)} ${state === "orphaned" ? "does not exist" : "has no ready endpoint"}`;
  return `${cause}, so the webhook ${webhook.failurePolicy === "Ignore" ? "is skipped for" : "blocks"} ${requests}`;
}

/** The Application that declares the webhook's Service, or may declare it. Such a webhook is not orphaned. */
export function findServiceApplication(observed: ObservedWebhook, apps: Application[]): Application | undefined {
  const { serviceRef, configuration } = observed;
  const liveApps = apps.filter((app) => !isTerminating(app));
  return serviceRef && liveApps.find((app) => declaresObject(app, serviceRef) || mayDeclareObject(app, configuration));
}

/** The webhook's Service does not exist, and no Application of `apps` is going to create it. */
export function isOrphaned(observed: ObservedWebhook, apps: Application[]): boolean {
  return observed.state === "orphaned" && !findServiceApplication(observed, apps);
}

/** Removes `webhooks` from their configurations, and deletes each configuration that would be empty. */
export function planWebhookRemovals(webhooks: ObservedWebhook[], apps: Application[]): Plan {
  const groups = Map.groupBy(webhooks, ({ configuration }) => configuration);
  return mergePlans(...groups.entries().map(([configuration, group]) => planConfiguration(configuration, group, apps)));
}

function planConfiguration(
  configuration: WebhookConfiguration,
  removed: ObservedWebhook[],
  apps: Application[],
): Partial<Plan> {
  const name = getDisplayName(configuration);
  const app = findSelfHealingApplication(configuration, apps);
  if (app && !isTerminating(app)) {
    const message = `${getDisplayName(app)} declares ${name} and has selfHeal enabled, so it would recreate the webhook.`;
    const error = createError("webhook/recreated", message, "Remove the webhook from the Application's source.", name);
    return { diagnostics: [{ ...error, warningIf: "deferred" }] };
  }
  const [first, ...implies] = removed.map((observed): PlannedChange => ({
    verb: "disable",
    object: describeWebhook(observed),
    uid: configuration.metadata.uid,
    reason: describeWebhookEffect(observed),
    scope: WEBHOOK_REMOVAL_SCOPE,
    // The patch contains the remaining webhooks, whose CA bundles other controllers rotate.
    values: {},
  }));
  const webhooks = configuration.webhooks?.filter((webhook) =>
    removed.every((observed) => observed.webhook !== webhook),
  );
  const change = webhooks?.length ? buildPatchRequest(configuration, { webhooks }) : buildDeleteRequest(configuration);
  return { actions: first && [{ ...first, implies, isDue: true, change }] };
}
