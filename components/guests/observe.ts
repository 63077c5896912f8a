import { type GuestSpec, observeEntryHost } from "../../integrations/libvirt/context.ts";
import { checkFormerHosts } from "../../integrations/libvirt/former-hosts.ts";
import type { Host } from "../../integrations/libvirt/host.ts";
import { observeSource } from "../../integrations/libvirt/sources.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { Diagnostic } from "../../lib/diagnostics.ts";
import { retryAfterFirstSuccess } from "../../lib/io-errors.ts";
import type { Settings } from "./settings.ts";

export interface Observation {
  host: Host;
  guests: GuestSpec[];
  formerHostErrors: Diagnostic[];
}

export async function observe(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const pendingGuests = settings.guests.map(async (guest) => {
    return { ...guest, source: await observeSource(cache, `${settings.entry}.domains.${guest.name}`, guest) };
  });
  const [host, guests] = await Promise.all([observeHypervisor(settings, cache), Promise.all(pendingGuests)]);
  const formerHostErrors = await cache.poll("former hosts", (signal) =>
    checkFormerHosts(settings, [{ uri: settings.uri, host }], signal),
  );
  return { host, guests, formerHostErrors };
}

export function observeHypervisor(settings: Settings, cache: ObjectCache): Promise<Host> {
  return cache.poll("host", (signal) =>
    retryAfterFirstSuccess(settings, signal, () => observeEntryHost(settings, signal)),
  );
}
