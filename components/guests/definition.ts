import { applyHostChange, type HostChange } from "../../integrations/libvirt/apply.ts";
import type { Host } from "../../integrations/libvirt/host.ts";
import { planDestroyGuests } from "../../integrations/libvirt/plan.ts";
import type { EntryContext, Step } from "../../reconciler/step.ts";
import { ANCHOR_STEP } from "../../sdk/adapter.ts";
import { defineSection } from "../../sdk/define.ts";
import { type Observation, observe, observeHypervisor } from "./observe.ts";
import { plan } from "./plan.ts";
import { guestsSchema } from "./schema.ts";
import { resolveSettings, type Settings } from "./settings.ts";

const domains: Step<Settings, Observation, HostChange> = { observe, plan, apply: applyHostChange };
const undo: Step<Settings, Host, HostChange> = {
  observe: observeHypervisor,
  plan: (settings, host, history) => planDestroyGuests({ ...settings, host, history }, Object.keys(settings.domains)),
  apply: applyHostChange,
};

export const definition = defineSection({
  name: "guests",
  isStandalone: true,
  schema: guestsSchema,
  steps: { main: { ...ANCHOR_STEP, undo, onDestroy: "The pool and the network are kept" }, domains },
  resolveArgs: (entry: string, config: unknown, { stack = "", stackId, storedConfigs }: EntryContext) =>
    resolveSettings(entry, config, stack, stackId, storedConfigs),
  containsSecret: (config) => /"(ignition|cloudInit)":|"url":"[^"]*\?/.test(JSON.stringify(config ?? {})),
});
