import { isDeepStrictEqual } from "node:util";
import type { ObservedWebhook } from "../../integrations/admission-webhooks/observe.ts";
import {
  describeWebhook,
  describeWebhookEffect,
  findServiceApplication,
  isOrphaned,
  planWebhookRemovals,
  WEBHOOK_REMOVAL_SCOPE,
} from "../../integrations/admission-webhooks/plan.ts";
import type { Application } from "../../integrations/argocd/application.ts";
import { describeLastWriter } from "../../integrations/argocd/managers.ts";
import { isTrackedBy } from "../../integrations/argocd/tracking.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import { getDisplayName, type WriteRequest } from "../../kubernetes/objects.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import { createNote, mergePlans, type Plan, type PlanDiagnostic, postponePlan } from "../../reconciler/plan.ts";
import { buildRecordAction } from "../../reconciler/records.ts";
import { type History, wasApplied } from "../../reconciler/step.ts";
import type { Observation } from "./observe.ts";
import type { RemovedWebhook, Settings, WebhookRemovalOutputs } from "./schema.ts";

export function plan(settings: Settings, { webhooks, apps, record }: Observation, history: History): Plan {
  const { names, orphaned } = settings;
  const toRecordItem = (observed: ObservedWebhook): RemovedWebhook => ({
    kind: observed.configuration.kind,
    configuration: observed.configuration.metadata.name,
    wasOrphaned: apps !== undefined && isOrphaned(observed, apps),
    webhook: observed.webhook,
  });
  const isSelected = (item: RemovedWebhook): boolean =>
    (orphaned && item.wasOrphaned) || names.some((name) => matchesName(item, name));
  const targets = webhooks.filter((observed) => isSelected(toRecordItem(observed)));
  const recorded = record.value ?? [];
  const items = [
    ...new Map([...recorded, ...targets.map(toRecordItem)].map((item) => [getItemKey(item), item])).values(),
  ];

  // The record is written first, because it is the only copy of a removed webhook.
  const removals = planWebhookRemovals(targets, apps ?? []);
  const recordAction = buildRecordAction(record, items, "the removed webhooks, so that they can be restored");
  const work = isDeepStrictEqual(items, recorded)
    ? removals
    : mergePlans(postponePlan(removals), { actions: [{ ...recordAction, scope: WEBHOOK_REMOVAL_SCOPE, values: {} }] });

  const skipped = webhooks.filter((observed) => orphaned && observed.state !== "live" && !targets.includes(observed));
  const unmatchedNames = names.filter((name) => !items.some((item) => matchesName(item, name)));
  const selection = orphaned ? [...names, "any webhook whose Service does not exist"] : names;
  const text = `remove ${selection.join(", ")} once the earlier entries have run`;
  return mergePlans(work, {
    diagnostics: [
      ...targets.flatMap((observed) => checkRemoval(settings, observed, apps, history) ?? []),
      ...skipped.map((observed) => {
        const message = `The ${describeWebhook(observed)} is kept: ${explainNotOrphaned(observed, apps)}.`;
        return createWarning("webhook/unready", message, "Check the webhook's pods.", describeWebhook(observed));
      }),
      ...unmatchedNames.map((name) => createNote("status", `No webhook is named ${name}.`)),
    ],
    allowances: [{ scope: WEBHOOK_REMOVAL_SCOPE, text, isOnlyIfDeferred: true }],
    outputs: { removed: items.filter(isSelected) } satisfies WebhookRemovalOutputs,
  });
}

function checkRemoval(
  { allowLive }: Settings,
  observed: ObservedWebhook,
  apps: Application[] | undefined,
  history: History,
): PlanDiagnostic | undefined {
  const object = describeWebhook(observed);
  if (wasApplied(history, "disable", object)) {
    const message = `The ${object} was removed, and ${describeLastWriter(observed.configuration)} recreated it.`;
    return createError("webhook/recreated", message, "Remove the webhook at its source, then run again.", object);
  }
  if (allowLive || (apps && isOrphaned(observed, apps))) return undefined;
  const message = `The ${object} is not orphaned: ${explainNotOrphaned(observed, apps)}.`;
  const error = createError("webhook/not-orphaned", message, "Set allowLive: true to remove it anyway.", object);
  // No predecessor can orphan a webhook that has a URL, or grant permission to list Applications.
  if (!observed.serviceRef || !apps) return error;
  return { ...error, warningIf: "deferred", isResolvedBy: (write) => deletesServiceOwner(write, observed) };
}

/** Whether the garbage collector or Argo CD deletes the webhook's Service as a result of the write. */
function deletesServiceOwner({ verb, ref }: WriteRequest, { service }: ObservedWebhook): boolean {
  if (verb !== "delete" || !service) return false;
  if (ref.kind === APPLICATION.kind) return isTrackedBy(service, ref);
  return (service.metadata.ownerReferences ?? []).some(({ kind, name }) => kind === ref.kind && name === ref.name);
}

function getItemKey({ kind, configuration, webhook }: RemovedWebhook): string {
  return `${kind}/${configuration}/${webhook.name}`;
}

function matchesName({ configuration, webhook }: RemovedWebhook, name: string): boolean {
  return [configuration, webhook.name, `${configuration}/${webhook.name}`].includes(name);
}

function explainNotOrphaned(observed: ObservedWebhook, apps: Application[] | undefined): string {
  const effect = describeWebhookEffect(observed);
  if (observed.state !== "orphaned") return effect;
  if (!apps) return `${effect}, but this identity cannot list the Applications that may declare that Service`;
  const app = findServiceApplication(observed, apps);
  return app ? `${effect}, but ${getDisplayName(app)} declares that Service` : effect;
}
