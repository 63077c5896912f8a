// The managed libvirt network, which serves the cluster's DNS records. Each guest adds its own DHCP reservation.
import {
  buildHostAction,
  type HostAction,
  type HostContext,
  type HostPlan,
} from "../../integrations/libvirt/context.ts";
import { buildMetadataXml } from "../../integrations/libvirt/metadata.ts";
import { INPUT_PATH } from "../../integrations/libvirt/virsh-script.ts";
import { xml } from "../../integrations/libvirt/xml.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { doCidrsOverlap } from "../../lib/ip-address.ts";
import { createNote } from "../../reconciler/plan.ts";
import { getNodesByRole, type Settings } from "./settings.ts";
import type { ObservedNode } from "./state.ts";

export function planNetwork(settings: Settings, context: HostContext): Partial<HostPlan> {
  if (settings.isBridged) return {};
  const { networkName, clusterDomain } = settings;
  const { cidr } = settings.network;
  const { network, otherNetworks } = context.host;
  const [object, definition] = [`Network ${networkName}`, buildNetworkXml(settings)];
  const reportConflict = (cause: string, hint: string): Partial<HostPlan> => ({
    diagnostics: [createError("okd/network-conflict", `${object} on ${context.uri} ${cause}.`, hint, object)],
  });
  const buildAction = (verb: "create" | "start", reason: string, ...names: string[]): HostAction => {
    const commands = names.map((command) => [command, command === "net-define" ? INPUT_PATH : networkName]);
    return buildHostAction(context, { verb, object, reason, values: { definition } }, { commands, input: definition });
  };
  const creation = buildAction("create", `${cidr}, with DHCP and DNS`, "net-define", "net-autostart", "net-start");

  const isCurrent = network?.metadata?.settings === encodeNetworkSettings(settings);
  const overlapping = otherNetworks.find(({ subnets }) => subnets.some((subnet) => doCidrsOverlap(subnet, cidr)));
  if (overlapping && !(isCurrent && network.isActive))
    return reportConflict(`with ${cidr} overlaps the network ${overlapping.name}`, "Set another network.cidr.");
  if (!network) return { actions: [creation] };
  if (network.metadata?.cluster !== clusterDomain)
    return reportConflict(`was not created for ${clusterDomain}`, "Set another network.name.");
  if (!isCurrent) {
    const deletions = planNetworkDeletion(settings, context, []);
    if (deletions.length > 0) return { actions: [...deletions, { ...creation, isDue: false }] };
    return reportConflict(`is in use with ${network.metadata.settings}`, "Revert the config change.");
  }
  if (network.isActive && network.autostart) return {};
  const commandNames = network.isActive ? ["net-autostart"] : ["net-autostart", "net-start"];
  return { actions: [buildAction("start", "with autostart", ...commandNames)] };
}

/** Empty unless the network belongs to this cluster, and only the domains in `removedNames` use it. */
export function planNetworkDeletion(settings: Settings, context: HostContext, removedNames: string[]): HostAction[] {
  const { networkName, clusterDomain } = settings;
  const { network, domains } = context.host;
  const isInUse = domains.some(({ name, networks }) => networks.includes(networkName) && !removedNames.includes(name));
  if (network?.metadata?.cluster !== clusterDomain || isInUse) return [];
  const reason = removedNames.length > 0 ? "the cluster is destroyed" : "the network's settings changed";
  const commands = [...(network.isActive ? [["net-destroy", networkName]] : []), ["net-undefine", networkName]];
  return [buildHostAction(context, { verb: "delete", object: `Network ${networkName}`, reason }, { commands })];
}

/** The records that clients need. On a bridge, the nodes use the same DNS server and need more records. */
export function listDnsRecords(settings: Settings): string[] {
  const { clusterDomain, internalAddress, publicAddress, isBridged } = settings;
  const publicHosts = ["api", "*.apps"].map((hostname) => ({ hostname, address: publicAddress }));
  const nodes = getNodesByRole(settings, "bootstrap", "controller", "compute");
  const hosts = isBridged ? [...publicHosts, { hostname: "api-int", address: internalAddress }, ...nodes] : publicHosts;
  return hosts.map(({ hostname, address }) => `${hostname}.${clusterDomain}. IN A ${address}`);
}

/** Outputs are available only after the install, but the bridge's DHCP and DNS servers need these before a node boots. */
export function describeBridgeRequirements(settings: Settings, newNodes: ObservedNode[]): Diagnostic[] {
  if (!settings.isBridged || newNodes.length === 0) return [];
  return [
    ...newNodes.map(({ address, mac }) => `Required DHCP reservation: ${address} for ${mac}`),
    ...listDnsRecords(settings).map((record) => `Required DNS record: ${record}`),
  ].map((message) => createNote("status", message));
}

/** Stored in the network's metadata, so the wording must not change. */
function encodeNetworkSettings({ gateway, network, internalAddress }: Settings): string {
  return `the gateway ${gateway} in ${network.cidr}, the mode ${network.forward} and the load balancer ${internalAddress}`;
}

/** Without a DHCP range, only declared guests get an address. libvirt's DNS records do not support wildcards. */
function buildNetworkXml(settings: Settings): string {
  const { networkName, clusterDomain: domain, gateway, internalAddress: address, network } = settings;
  return xml`<network xmlns:dnsmasq="http://libvirt.org/schemas/network/dnsmasq/1.0">
  <name>${networkName}</name>
  <metadata>${buildMetadataXml({ cluster: domain, settings: encodeNetworkSettings(settings) })}</metadata>
  <forward mode="${network.forward}"/>
  <bridge stp="off"/>
  <domain name="${domain}" localOnly="yes"/>
  <dns><host ip="${address}"><hostname>api.${domain}</hostname><hostname>api-int.${domain}</hostname></host></dns>
  <ip address="${gateway}" prefix="${network.cidr.split("/")[1]}"/>
  <dnsmasq:options><dnsmasq:option value="address=/apps.${domain}/${address}"/></dnsmasq:options>
</network>`.text;
}
