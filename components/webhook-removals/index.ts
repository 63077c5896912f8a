import { defineClusterComponent } from "../runbook.ts";
import type { WebhookRemovalArgs } from "./args.ts";
import type { WebhookRemovalOutputs } from "./schema.ts";

export type { WebhookRemovalArgs, WebhookRemovalOutputs };

/** Removes admission webhooks, by name or because their Service no longer exists. */
export class WebhookRemoval extends defineClusterComponent<WebhookRemovalArgs, WebhookRemovalOutputs>(
  "webhookRemovals",
) {}
