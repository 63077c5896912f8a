// Detects a config change that would leave guests on another hypervisor, or the cluster's block in another HAProxy file.
import { describeConfigFile, observeLoadBalancer } from "../../integrations/haproxy/load-balancer.ts";
import { checkFormerHosts } from "../../integrations/libvirt/former-hosts.ts";
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { splitConfig } from "./load-balancer-config.ts";
import type { Settings } from "./settings.ts";
import type { Infrastructure } from "./state.ts";

export async function checkFormerLocations(
  settings: Settings,
  infrastructure: Infrastructure,
  signal: AbortSignal,
): Promise<Diagnostic[]> {
  const { clusterDomain, stack, storedLoadBalancers } = settings;
  const hasBlock = ({ config }: { config: string }): boolean => splitConfig(config, clusterDomain)?.owner === stack;
  const formerTargets = new Map(storedLoadBalancers.map((target) => [describeConfigFile(target), target]));
  formerTargets.delete(describeConfigFile(settings.loadBalancer));
  // Two logins or paths can name one file.
  const pendingBlocks = (hasBlock(infrastructure.loadBalancer) ? [] : [...formerTargets]).map(
    async ([object, target]) => {
      const former = await observeLoadBalancer(target, signal).catch(() => undefined);
      const prefix = `loadBalancer no longer names ${object}, which`;
      const hint = "Move the cluster's block to the new file or delete it, and reload the former HAProxy.";
      if (!former)
        return createWarning(
          "okd/former-load-balancer",
          `${prefix} is unreadable and may still serve ${clusterDomain}.`,
          hint,
          object,
        );
      return hasBlock(former)
        ? createError("okd/former-load-balancer", `${prefix} still has the block of ${clusterDomain}.`, hint, object)
        : [];
    },
  );
  return (await Promise.all([checkFormerHosts(settings, infrastructure.hypervisors, signal), ...pendingBlocks])).flat();
}
