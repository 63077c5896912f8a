import * as z from "zod";
import { booleanSchema, durationSchema } from "../../config/schema.ts";
import type { Webhook } from "../../kubernetes/kinds.ts";

export const webhookRemovalSchema = z
  .strictObject({
    names: z
      .array(z.string())
      .default([])
      .describe("Validating or mutating webhooks, each as a configuration, a webhook, or `configuration/webhook`."),
    orphaned: booleanSchema.default(false).describe("Remove every webhook whose Service does not exist."),
    allowLive: booleanSchema.default(false).describe("Remove a named webhook even if it has a Service or a URL."),
    timeout: durationSchema.default("2m").describe("Timeout for the removal."),
  })
  .refine(({ names, orphaned }) => orphaned || names.length > 0, "expected names, or orphaned: true");

export type Settings = z.output<typeof webhookRemovalSchema>;

/** The record on the cluster stores these fields. */
export interface RemovedWebhook {
  /** `ValidatingWebhookConfiguration` or `MutatingWebhookConfiguration`. */
  kind: string;
  /** The name of the configuration. */
  configuration: string;
  /** The webhook's Service did not exist at the time of the removal. */
  wasOrphaned: boolean;
  /** The removed item of the configuration's `webhooks`. */
  webhook: Webhook;
}

export interface WebhookRemovalOutputs {
  /** The removed webhooks that match the entry, including those of earlier runs. */
  removed: RemovedWebhook[];
}
