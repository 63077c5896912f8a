import { writeFiles } from "../../integrations/tls/output-directory.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import { defineStep } from "../../sdk/define.ts";
import { observeCertificate } from "./observe.ts";
import { planCertificate } from "./plan.ts";
import { certificateSchema, resolveSettings } from "./schema.ts";

export const definition = defineStep({
  name: "certificates",
  schema: certificateSchema,
  resolveArgs: (entry: string, config: unknown, { isSecret }: EntryContext) => resolveSettings(entry, config, isSecret),
  observe: observeCertificate,
  plan: planCertificate,
  apply: writeFiles,
  isReadOnly: true,
  onDestroy: "Downloaded files are kept",
});
