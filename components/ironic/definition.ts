import { getDisplayName } from "../../kubernetes/objects.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import type { Step } from "../../reconciler/step.ts";
import { ANCHOR_STEP } from "../../sdk/adapter.ts";
import { defineSection } from "../../sdk/define.ts";
import { buildDesiredState } from "./desired-state.ts";
import { type ManagedObjects, observeManagedObjects, observeState } from "./observe.ts";
import { DISABLED_OUTPUTS } from "./outputs.ts";
import { type Observation, planIronicInstall } from "./plan.ts";
import { observePrerequisites } from "./prerequisites.ts";
import { planIronicRemoval, planUndo } from "./removal.ts";
import { ironicSchema, type Settings } from "./schema.ts";
import { findStringPaths, mayContainSecret } from "./secrets.ts";
import { resolveSettings } from "./settings.ts";
import { runDryRun } from "./writes.ts";

const install: Step<Settings, Observation | ManagedObjects> = {
  async observe(settings, cache) {
    if (!settings.enabled) return observeManagedObjects(settings, cache);
    const observed = await observeState(settings, cache);
    const prerequisites = await observePrerequisites(settings, observed, cache);
    const desired = buildDesiredState(settings, observed);
    const dryRuns = desired.objects.map(
      async (object) => [getDisplayName(object.ref), await runDryRun(cache, settings, object)] as const,
    );
    return { observed, prerequisites, desired, dryRuns: Object.fromEntries(await Promise.all(dryRuns)) };
  },
  plan: (settings, observation) =>
    mergePlans(
      { claims: [`Ironic in ${settings.namespace}`], outputs: { ...DISABLED_OUTPUTS } },
      "observed" in observation ? planIronicInstall(settings, observation) : planIronicRemoval(settings, observation),
    ),
};

const main: Step<Settings, unknown, unknown> = {
  ...ANCHOR_STEP,
  undo: { observe: observeManagedObjects, plan: planUndo },
  getSubject: ({ namespace }) => namespace,
  onDestroy: "the Secrets, the Issuers, the database server and Keystone are kept",
};

export const definition = defineSection({
  name: "ironic",
  schema: ironicSchema,
  steps: { main, install },
  resolveArgs: resolveSettings,
  containsSecret: (config) =>
    findStringPaths(config, mayContainSecret).length > 0 || JSON.stringify(config ?? {}).includes('"key":'),
});
