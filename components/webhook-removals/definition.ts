import { parseSection } from "../../config/schema.ts";
import { defineStep } from "../../sdk/define.ts";
import { observe } from "./observe.ts";
import { plan } from "./plan.ts";
import { webhookRemovalSchema } from "./schema.ts";

export const definition = defineStep({
  name: "webhookRemovals",
  schema: webhookRemovalSchema,
  resolveArgs: (name: string, config: unknown) => parseSection(name, webhookRemovalSchema, config),
  observe,
  plan,
  isPredictable: true,
  onDestroy: "removed webhooks are not restored, and their record is kept",
});
