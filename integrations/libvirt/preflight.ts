// Checks of a whole set of guests.
import { createError, createWarning, type Diagnostic, toWarning } from "../../lib/diagnostics.ts";
import { getGuestState, type GuestSpec, type HostContext } from "./context.ts";
import type { GuestRemoval } from "./removal.ts";
import { formatSize, GIB } from "./sizes.ts";

/** Disks are thin-provisioned, so only the data that a first boot typically writes must fit. */
const INITIAL_DISK_USAGE_BYTES = 10 * GIB;

/** Each of `stages` is a set of guests that run concurrently. Capacity is checked only before the run's first change. */
export function checkHost(context: HostContext, stages: GuestSpec[][], removals: GuestRemoval[] = []): Diagnostic[] {
  const { host, uri, pool, history } = context;
  if (host.architecture !== "x86_64")
    return [createError("libvirt/unsupported-host", `${uri} is ${host.architecture}.`, "Use an x86_64 host.", uri)];
  if (history.attempts.length > 0) return [];

  const guests = [...new Set(stages.flat())];
  const domains = [...guests, ...removals].flatMap((guest) => getGuestState(context, guest).domain ?? []);
  const allocatedMemory = sumBy(domains, ({ isActive, liveSize }) => (isActive ? liveSize.memoryBytes : 0));
  const stageMemory = stages.map((stage) => sumBy(stage, ({ running, memoryBytes }) => (running ? memoryBytes : 0)));
  const requiredMemory = Math.max(...stageMemory) - allocatedMemory;
  const newGuests = guests.filter((guest) => !getGuestState(context, guest).disk);
  const initialBytes = sumBy(newGuests, ({ diskBytes }) => Math.min(diskBytes, INITIAL_DISK_USAGE_BYTES));
  const maximumBytes = sumBy(newGuests, ({ diskBytes }) => diskBytes);
  const poolSpace = `Pool ${pool} on ${uri} has ${formatSize(host.pool.availableBytes)} free`;

  const diagnostics: Diagnostic[] = [];
  const reportInsufficientCapacity = (message: string, isWarning = context.allowOvercommit): void => {
    const hint = `Free some resources, or reduce the guests' sizes${isWarning ? "" : ", or set allowOvercommit: true"}.`;
    const error = createError("libvirt/insufficient-resources", message, hint, uri);
    diagnostics.push(isWarning ? toWarning(error) : error);
  };
  const freeMemory = `${uri} has ${formatSize(host.freeMemoryBytes)} of free memory`;
  if (requiredMemory > host.freeMemoryBytes)
    reportInsufficientCapacity(`${freeMemory}, and the guests to start need ${formatSize(requiredMemory)}.`);
  if (initialBytes > host.pool.availableBytes)
    reportInsufficientCapacity(`${poolSpace}, and the new disks initially need ${formatSize(initialBytes)}.`);
  if (maximumBytes > host.pool.availableBytes)
    reportInsufficientCapacity(`${poolSpace}, and the new disks can grow to ${formatSize(maximumBytes)}.`, true);
  if (newGuests.length > 0 && !host.hasKvm)
    diagnostics.push(createWarning("libvirt/no-kvm", `${uri} has no KVM, so emulation is used.`, undefined, uri));
  return diagnostics;
}

export function checkDuplicateAddresses(guests: { name: string; address?: string; mac?: string }[]): Diagnostic[] {
  return (["address", "mac"] as const).flatMap((key) =>
    [...Map.groupBy(guests, (guest) => guest[key])]
      .filter(([value, group]) => value && group.length > 1)
      .map(([value, group]) => `${group.map(({ name }) => name).join(" and ")} have the same ${key}, ${value}.`)
      .map((message) => createError("config/invalid", message, `Give each guest a unique ${key}.`)),
  );
}

function sumBy<Item>(items: Item[], getValue: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + getValue(item), 0);
}
