// Plans the libvirt guests of the cluster's nodes.
import type { GuestSpec, HostContext, HostPlan } from "../../integrations/libvirt/context.ts";
import { planGuests } from "../../integrations/libvirt/plan.ts";
import { checkHost } from "../../integrations/libvirt/preflight.ts";
import { encodeIgnition, parseIgnition } from "../../integrations/libvirt/sources.ts";
import { hasWork, mergePlans } from "../../reconciler/plan.ts";
import type { InstallAssets } from "./installer.ts";
import { BOOTSTRAP_SCOPE } from "./load-balancer.ts";
import { planStaleNode } from "./nodes.ts";
import type { Progress } from "./progress.ts";
import { getNodesByRole } from "./settings.ts";
import type { ClusterState, ObservedNode } from "./state.ts";

/** The results of the planners that precede the guests. */
export interface Prerequisites {
  progress: Progress;
  network: HostPlan;
  assets?: InstallAssets;
  areAssetsReady: boolean;
  isLoadBalancerReady: boolean;
  /** The undeclared domains whose Node is not removed yet. */
  blockedDomainNames: string[];
}

export function planHypervisor(state: ClusterState, context: HostContext, prerequisites: Prerequisites): HostPlan {
  const { progress, network, isLoadBalancerReady, blockedDomainNames } = prerequisites;
  const nodes = state.nodes.filter((node) => node.context === context);
  const guests = nodes
    .filter(({ role }) => role !== "bootstrap" || !progress.phase)
    .map((node) => ({ ...node.spec, ...getGuestOptions(state, node, prerequisites) }));
  const reason = "bootstrap is complete, and the node's etcd member is removed";
  const isPostponed = !progress.isPhaseRecorded || !isLoadBalancerReady;
  const removedNodes = progress.phase && progress.ownsBootstrapName ? getNodesByRole({ nodes }, "bootstrap") : [];
  const removals = removedNodes.map(({ name }) => ({ name, reason, scope: BOOTSTRAP_SCOPE, isPostponed }));
  // The reservations and the subnet of a network that will be replaced cannot conflict.
  const isNetworkReplaced = network.actions.some(({ verb }) => verb === "delete");
  const host = isNetworkReplaced ? { ...context.host, network: undefined } : context.host;
  // The bootstrap node and the compute nodes never run concurrently.
  const stages = ["compute", "bootstrap"].map((excludedRole) => guests.filter(({ role }) => role !== excludedRole));
  const diagnostics = checkHost(context, stages, removals);
  return mergePlans(planGuests({ ...context, host }, guests, removals, blockedDomainNames), { diagnostics });
}

/** Undefined until the installer has generated the node's image reference and Ignition config. */
export function getNodeSource(state: ClusterState, node: ObservedNode, assets?: InstallAssets): GuestSpec["source"] {
  const { role, name, hostname, disk } = node;
  if (role === "extra") return state.extraNodeSources[name];
  // The installer's worker config becomes outdated: upgrades change the Ignition version, and the CA rotates.
  const published = role === "compute" && !disk && state.api?.workerIgnition;
  const ignition = published ? parseIgnition(published, "The cluster's worker-user-data") : assets?.ignition[role];
  const bootConfig = ignition && encodeIgnition(addHostname(ignition, hostname));
  return state.image && (bootConfig ?? disk) ? { image: state.image, bootConfig } : undefined;
}

function getGuestOptions(state: ClusterState, node: ObservedNode, prerequisites: Prerequisites): Partial<GuestSpec> {
  const { settings, credentials } = state;
  const { progress, network, assets, areAssetsReady, isLoadBalancerReady } = prerequisites;
  const { role, hostname, domain, disk } = node;
  const mayJoin =
    role !== "compute" || (progress.isBootstrapRemoved && state.api && !hasWork(planStaleNode(state, node)));
  const infraId = domain?.metadata?.infraId ?? credentials?.infraId;
  const metadata = { cluster: settings.clusterDomain, role, hostname, infraId };
  const controllers = String(getNodesByRole(state, "controller").length);
  return {
    source: getNodeSource(state, node, assets),
    keepsDisk: role !== "extra",
    declaredImage: settings.image && state.image,
    isPostponed: hasWork(network) || !(disk ?? (areAssetsReady && isLoadBalancerReady && mayJoin)),
    extraMetadata: role === "controller" ? { ...metadata, phase: progress.phase, controllers } : metadata,
  };
}

/** With /etc/hostname, the Node's name does not depend on DHCP or reverse DNS. */
function addHostname(ignition: { storage?: { files?: { path: string }[] } }, hostname: string): object {
  const file = { path: "/etc/hostname", mode: 0o644, overwrite: true, contents: { source: `data:,${hostname}` } };
  const otherFiles = ignition.storage?.files?.filter(({ path }) => path !== file.path) ?? [];
  return { ...ignition, storage: { ...ignition.storage, files: [...otherFiles, file] } };
}
