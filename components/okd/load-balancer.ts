// Plans the cluster's block in HAProxy, and the drain of the bootstrap node.
import {
  createSocketError,
  describeConfigFile,
  type LoadBalancerChange,
  type ServerStats,
} from "../../integrations/haproxy/load-balancer.ts";
import { DESTROY_REASON } from "../../integrations/libvirt/plan.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import type { Action } from "../../reconciler/change.ts";
import { checkOwnership } from "../../reconciler/ownership.ts";
import { hasWork, mergePlans, type Plan } from "../../reconciler/plan.ts";
import { type Backend, findBindConflicts, renderBlock, splitConfig } from "./load-balancer-config.ts";
import type { Settings } from "./settings.ts";
import type { ClusterState, InfrastructureState } from "./state.ts";

type BalancerPlan = Plan<LoadBalancerChange>;

export const BOOTSTRAP_SCOPE = "bootstrap";
export const LOAD_BALANCER_SCOPE = "balancing";
const BOOTSTRAP_SERVER = "the bootstrap node in HAProxy";

/** The gateway address of a managed network exists only if `isNetworkReady`. */
export function planLoadBalancer(state: ClusterState, backends: Backend[], isNetworkReady: boolean): BalancerPlan {
  const { settings, loadBalancer } = state;
  const { loadBalancer: haproxy, clusterDomain } = settings;
  const { config: oldConfig, stats, socketError } = loadBalancer;
  const object = describeConfigFile(haproxy);
  const parts = splitConfig(oldConfig, clusterDomain);
  if (!parts) {
    const message = `The block of ${clusterDomain} in ${object} lacks its BEGIN or END line.`;
    return mergePlans({ diagnostics: [createError("haproxy/config-conflict", message, "Restore that line.", object)] });
  }
  if (!stats) return mergePlans({ diagnostics: createSocketError(haproxy, socketError).diagnostics });
  const diagnostics = [
    ...checkOwnership(settings, [[`the block of ${clusterDomain} in ${object}`, { stack: parts.owner }]], false),
    ...checkAddresses(state, parts.before + parts.after, isNetworkReady),
  ];
  if (diagnostics.length > 0) return mergePlans({ diagnostics });

  const { text, revision } = renderBlock(settings, backends);
  const newConfig = parts.before + text + parts.after;
  if (newConfig === oldConfig && stats.some(({ proxy }) => proxy === revision)) return mergePlans();
  const hasBootstrap = backends.some(({ role }) => role === "bootstrap");
  const drain = mergePlans(hasBootstrap ? {} : planBootstrapDrain(state, selectClusterStats(settings, stats)));
  const reason = `balance 6443, 22623, 80 and 443 over ${backends.map(({ hostname }) => hostname).join(", ")}`;
  const [isDue, change] = [isNetworkReady && !hasWork(drain), { haproxy, oldConfig, newConfig, reloads: true }];
  const planned = { object, reason, values: { block: text }, scope: LOAD_BALANCER_SCOPE };
  return mergePlans(drain, { actions: [{ verb: "patch", ...planned, isDue, change }] });
}

export function planBlockRemoval({ settings, loadBalancer }: InfrastructureState): Action<LoadBalancerChange>[] {
  const { config, stats } = loadBalancer;
  const { loadBalancer: haproxy, clusterDomain, stack } = settings;
  const parts = splitConfig(config, clusterDomain);
  // An interrupted run can have removed the block from the file without reloading HAProxy.
  const isLoaded = selectClusterStats(settings, stats).length > 0;
  if (!parts || !(parts.owner ? parts.owner === stack : isLoaded)) return [];
  const change = { haproxy, oldConfig: config, newConfig: parts.before + parts.after, reloads: stats !== undefined };
  const object = `The block of ${clusterDomain} in ${describeConfigFile(haproxy)}`;
  return [{ verb: "delete", object, reason: DESTROY_REASON, isDue: true, change }];
}

function checkAddresses(state: ClusterState, otherSections: string, isNetworkReady: boolean): Diagnostic[] {
  const { settings, loadBalancer } = state;
  const object = describeConfigFile(settings.loadBalancer);
  const conflicts = findBindConflicts(settings, otherSections);
  const missingAddress = [settings.internalAddress, settings.publicAddress].find(
    (address) => !loadBalancer.hostAddresses.includes(address) && (isNetworkReady || address !== settings.gateway),
  );
  const hint = "Set loadBalancer.address and publicAddress to unused addresses of HAProxy's host.";
  return [
    ...(conflicts.length > 0 ? [`${object} already binds ${conflicts.join(", ")}.`] : []),
    ...(missingAddress ? [`HAProxy's host does not have the address ${missingAddress}.`] : []),
  ].map((message) => createError("haproxy/config-conflict", message, hint, object));
}

/** The drain precedes the reload, because the new HAProxy process does not count the connections of the old process. */
function planBootstrapDrain({ settings, history, now }: ClusterState, stats: ServerStats[]): Partial<BalancerPlan> {
  const haproxy = settings.loadBalancer;
  const bootstrapStats = stats.filter(({ server }) => server === "bootstrap");
  // A server is UP until its first health check, so the check must have passed too.
  const servedProxies = stats
    .filter(({ status, checkStatus }) => status.startsWith("UP") && /L[47]OK/.test(checkStatus))
    .flatMap(({ server, proxy }) => (server === "bootstrap" ? [] : proxy));
  const unserved = bootstrapStats.find(({ proxy }) => !servedProxies.includes(proxy));
  if (unserved) return { waits: [{ object: unserved.proxy, state: "no controller passes the health check" }] };

  const commands = bootstrapStats
    .filter(({ status }) => status.startsWith("UP"))
    .map(({ proxy }) => `set server ${proxy}/bootstrap state drain`);
  const [object, reason, change] = [BOOTSTRAP_SERVER, "the controllers are healthy", { haproxy, commands }];
  if (commands.length > 0)
    return { actions: [{ verb: "drain", object, reason, scope: BOOTSTRAP_SCOPE, isDue: true, change }] };
  const drainedAt = history.attempts.find(({ action }) => action.object === object)?.at ?? history.startedAt;
  const connectionCount = bootstrapStats.reduce((sum, server) => sum + server.connectionCount, 0);
  const isDraining = connectionCount > 0 && now - drainedAt < toMilliseconds(haproxy.drainTimeout);
  return { waits: isDraining ? [{ object, state: `${connectionCount} connections are open` }] : [] };
}

function selectClusterStats({ clusterDomain }: Settings, stats: ServerStats[] = []): ServerStats[] {
  return stats.filter(({ proxy }) => proxy.startsWith(`${clusterDomain}:`));
}
