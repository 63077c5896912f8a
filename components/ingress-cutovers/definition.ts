import { Resolver } from "node:dns";
import { parseSection, throwIfInvalid } from "../../config/schema.ts";
import { MAX_CA_FILE_MIB } from "../../integrations/tls/certificates.ts";
import { type Diagnostic, getDiagnostics } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { resolveUpstreamPackage } from "../../pulumi/upstream-packages.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import type { EntryContext, Step } from "../../reconciler/step.ts";
import { defineSection } from "../../sdk/define.ts";
import { type Observation, observeCutover } from "./observe.ts";
import { planBeforeHelmRelease, planCutover } from "./plan.ts";
import { cutoverSchema, isHelmRelease, type Settings } from "./schema.ts";
import { undo } from "./undo.ts";
import { withVerification } from "./verification.ts";

const beforeHelmRelease: Step<Settings, Observation | undefined> = {
  observe: async (settings, cache) =>
    isHelmRelease(settings) && settings.phase === "retire" ? observeCutover(settings, cache) : undefined,
  plan: (settings, observation, history) =>
    observation ? planBeforeHelmRelease(settings, observation, history) : mergePlans(),
  undo,
};

const main: Step<Settings, Observation> = {
  observe: observeCutover,
  plan: planCutover,
  undo,
  onDestroy: "Deletes the copies; keeps HAProxy's Application and converted Ingresses; does not reinstall nginx",
};

async function resolveSettings(entry: string, config: unknown, { stack }: EntryContext): Promise<Settings> {
  const { protect, patience, ...parsed } = parseSection(entry, cutoverSchema, config);
  if (isHelmRelease(parsed)) resolveUpstreamPackage("@pulumi/kubernetes");
  try {
    new Resolver().setServers(parsed.dnsServers);
  } catch {
    throwIfInvalid(`${entry}.dnsServers`, ["expected IP addresses, each with an optional :port"]);
  }
  // The plan reports these errors, because an undo needs no CA file and may run on a machine without it.
  const fileErrors: Diagnostic[] = [];
  const readCaFile = (path: string): Promise<string | undefined> =>
    readTextFile(path, MAX_CA_FILE_MIB, "The CA file", "Correct caFile. It is relative to the Pulumi project.").catch(
      (error: unknown) => void fileErrors.push(...getDiagnostics(error)),
    );
  const probes = await Promise.all(
    parsed.probes.map(async (probe) => ({ ...probe, ca: probe.caFile && (await readCaFile(probe.caFile)) })),
  );
  const degradedTimeoutMs = toMilliseconds(patience);
  return { ...parsed, entry, stack, protectsCopies: protect, degradedTimeoutMs, probes, fileErrors };
}

export const definition = defineSection({
  name: "ingressCutovers",
  schema: cutoverSchema,
  // The keys are step ids in stack state.
  steps: { way: withVerification(beforeHelmRelease), main: withVerification(main) },
  resolveArgs: resolveSettings,
});
