import { parseSection } from "../../config/schema.ts";
import { toSyncSettings } from "../../integrations/argocd/schema.ts";
import { defineStep } from "../../sdk/define.ts";
import { observe } from "./observe.ts";
import { plan } from "./plan.ts";
import { applicationsSchema } from "./schema.ts";

export const definition = defineStep({
  name: "applications",
  schema: applicationsSchema,
  resolveArgs: (name: string, config: unknown) => toSyncSettings(parseSection(name, applicationsSchema, config)),
  observe,
  plan,
  onDestroy: "the Applications are not changed",
});
