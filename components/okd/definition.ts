import { applyLoadBalancerChange } from "../../integrations/haproxy/load-balancer.ts";
import { applyHostChange } from "../../integrations/libvirt/apply.ts";
import type { EntryContext, Step } from "../../reconciler/step.ts";
import { ANCHOR_STEP } from "../../sdk/adapter.ts";
import { defineSection } from "../../sdk/define.ts";
import { getEndpoint } from "./credentials.ts";
import { applyInstallerChange } from "./installer.ts";
import { observe, observeInfrastructure } from "./observe.ts";
import { type OkdChange, plan } from "./plan.ts";
import { okdSchema } from "./schema.ts";
import { resolveSettings, type Settings } from "./settings.ts";
import type { Infrastructure, Observation } from "./state.ts";
import { planDestroy } from "./undo.ts";
import { applyWorkstationChange } from "./workstation.ts";

const install: Step<Settings, Observation, OkdChange> = { observe, plan, apply, getEndpoint };
const undo: Step<Settings, Infrastructure, OkdChange> = { observe: observeInfrastructure, plan: planDestroy, apply };
const onDestroy = "The pools, the HAProxy process, installDir and kustomize are kept";

export const definition = defineSection({
  name: "okd",
  isStandalone: true,
  schema: okdSchema,
  steps: { main: { ...ANCHOR_STEP, undo, onDestroy }, install },
  resolveArgs: (entry: string, config: unknown, { stack = "", stackId, storedConfigs }: EntryContext) =>
    resolveSettings(entry, config, stack, stackId, storedConfigs),
  containsSecret: (config) => /"(pullSecret|ignition|cloudInit)":|"url":"[^"]*\?/.test(JSON.stringify(config ?? {})),
  getSecretNames: () => ["kubeconfig", "kubeadminPassword"],
});

function apply(change: OkdChange, signal: AbortSignal): Promise<void> {
  if ("uri" in change) return applyHostChange(change, signal);
  if ("haproxy" in change) return applyLoadBalancerChange(change, signal);
  return "installer" in change ? applyInstallerChange(change, signal) : applyWorkstationChange(change, signal);
}
