import { defineSection } from "../../sdk/define.ts";
import { artifactsStep } from "./artifacts.ts";
import { bootCertificateStep } from "./boot-certificate.ts";
import { cutoverStep } from "./cutover.ts";
import { edgeUpgradeSchema } from "./schema.ts";
import { resolveSettings } from "./settings.ts";

export const definition = defineSection({
  name: "edgeUpgrade",
  schema: edgeUpgradeSchema,
  steps: { cutover: cutoverStep, bootCertificate: bootCertificateStep, artifacts: artifactsStep },
  resolveArgs: (name: string, config: unknown) => resolveSettings(name, config),
});
