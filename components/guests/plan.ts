import { getGuestState, type HostPlan } from "../../integrations/libvirt/context.ts";
import { planGuests } from "../../integrations/libvirt/plan.ts";
import { checkHost } from "../../integrations/libvirt/preflight.ts";
import { createError } from "../../lib/diagnostics.ts";
import { mergePlans } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import type { Observation } from "./observe.ts";
import type { LibvirtGuestOutputs } from "./schema.ts";
import type { Settings } from "./settings.ts";

/**
 * libvirt makes one reservation at a time, and each takes about as long as ten disks. If one reservation in ten waits
 * for its disk, the others overlap with the uploads, and the creation of all disks adds no time.
 */
const DISKS_PER_RESERVATION = 10;

export function plan(settings: Settings, { host, guests, formerHostErrors }: Observation, history: History): HostPlan {
  const context = { ...settings, host, history };
  const outputs: LibvirtGuestOutputs = {};
  for (const guest of guests) {
    const { uuid, mac } = getGuestState(context, guest);
    outputs[guest.name] = { uuid, mac, ...(guest.address && { address: guest.address }) };
  }
  const diagnostics = [...formerHostErrors, ...checkHost(context, [guests])];
  if (!settings.isBridged && !host.network?.isActive) {
    const object = `Network ${settings.networkName}`;
    const message = `${object} on ${settings.uri} ${host.network ? "is not active" : "does not exist"}.`;
    const hint = "Start the network with virsh net-start, or set network or bridge.";
    diagnostics.push(createError("libvirt/network-inactive", message, hint, object));
  }
  const specs = guests.map((guest, index) => ({
    ...guest,
    defersReservation: (index + 1) % DISKS_PER_RESERVATION === 0,
  }));
  return mergePlans(planGuests(context, specs), { diagnostics, outputs });
}
