// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `WebhookRemoval`, which are also the keys of an entry of `runbooks:webhookRemovals`. */
export interface WebhookRemovalArgs {
  /** Validating or mutating webhooks, each as a configuration, a webhook, or `configuration/webhook`. */
  names?: Input<string[] | undefined>;
  /** Remove every webhook whose Service does not exist. @default false */
  orphaned?: Input<boolean | undefined>;
  /** Remove a named webhook even if it has a Service or a URL. @default false */
  allowLive?: Input<boolean | undefined>;
  /** Timeout for the removal. @default "2m" */
  timeout?: Input<string | undefined>;
}
