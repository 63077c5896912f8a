import { createError } from "../../lib/diagnostics.ts";
import { isAssignableAddress } from "../../lib/ip-address.ts";
import { buildHostAction, type Guest, type HostAction, type HostContext, type HostPlan } from "./context.ts";
import type { DhcpHost } from "./host.ts";
import { xml } from "./xml.ts";

const NET_UPDATE_COMMANDS = { create: "add", patch: "modify", delete: "delete" };

/** Updates the live network and its definition together, because a network restart would disconnect its domains. */
export function buildReservationAction(
  context: HostContext,
  verb: keyof typeof NET_UPDATE_COMMANDS,
  guestName: string,
  { mac, name, ip }: DhcpHost,
  reason: string,
): HostAction {
  const network = context.networkName;
  const element = verb === "delete" ? xml`<host mac="${mac}"/>` : xml`<host mac="${mac}" name="${name}" ip="${ip}"/>`;
  const flags = context.host.network?.isActive ? ["--live", "--config"] : ["--config"];
  const commands = [["net-update", network, NET_UPDATE_COMMANDS[verb], "ip-dhcp-host", element.text, ...flags]];
  const planned = { verb, object: `Reservation of ${guestName}`, reason, values: { network, mac, name, ip } };
  return buildHostAction(context, planned, { commands });
}

export function planReservation({ context, name, hostname, address, mac, domain }: Guest): Partial<HostPlan> {
  if (context.isBridged) return {};
  const existing = context.host.network?.reservations.find((reservation) => reservation.mac === mac);
  if (!address) {
    if (!existing || !domain?.metadata?.address) return {};
    return { actions: [buildReservationAction(context, "delete", name, existing, "the guest has no address")] };
  }
  if (existing?.ip === address && existing.name === hostname) return {};
  const desired = { mac, name: hostname, ip: address };
  const diagnostics = findAddressConflicts(context, desired).map((conflict) => {
    const message = `${name} cannot use ${address} on the network ${context.networkName}: ${conflict}.`;
    const hint = "Choose another address or name, or wait until a lease expires.";
    return createError("libvirt/address-conflict", message, hint, `Reservation of ${name}`);
  });
  const verb = existing ? "patch" : "create";
  return { diagnostics, actions: [buildReservationAction(context, verb, name, desired, `${address} for ${mac}`)] };
}

function findAddressConflicts({ host: { network } }: HostContext, { mac, name, ip }: Required<DhcpHost>): string[] {
  if (!network) return [];
  const hasOtherMac = (other: DhcpHost): boolean => other.mac !== mac;
  const reservation = network.reservations.filter(hasOtherMac).find((other) => other.ip === ip || other.name === name);
  const lease = network.leases.filter(hasOtherMac).find((other) => other.ip === ip);
  return [
    reservation && `${reservation.ip} is reserved for ${reservation.name ?? reservation.mac}`,
    lease && `the address is leased to ${lease.mac}`,
    !network.subnets.some((subnet) => isAssignableAddress(subnet, ip)) &&
      `the address is not assignable in ${network.subnets.join(" or ") || "a network without subnets"}`,
  ].filter((conflict) => typeof conflict === "string");
}
