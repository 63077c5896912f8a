// Plans all guests of one entry on one hypervisor.
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { compareOwners, describeOwner, isOwnedBy } from "../../reconciler/ownership.ts";
import { createNote, mergePlans, postponePlan } from "../../reconciler/plan.ts";
import {
  buildGuest,
  type EntrySettings,
  getDomainClaim,
  getGuestState,
  type Guest,
  type GuestSpec,
  type GuestState,
  type HostContext,
  type HostPlan,
} from "./context.ts";
import type { Domain } from "./host.ts";
import { getDiskName } from "./names.ts";
import { checkDomainOwner, checkExistingDomain, checkMissingDisk, planGuest } from "./plan-guest.ts";
import { BASE_IMAGE_SCOPE } from "./plan-volumes.ts";
import { deduplicateSharedActions, type GuestRemoval, listVolumeUsers, planRemovals } from "./removal.ts";

export const DESTROY_REASON = "the entry is destroyed";
export const UNDECLARED_REASON = "the guest is no longer declared";

type GuestPlan = Partial<HostPlan> & { removal?: GuestRemoval; requiredImage?: string };

/**
 * The guests in `removals` are deleted without an opt-in. Deleting any other undeclared guest requires an opt-in, and is
 * postponed while its name is in `blockedNames`.
 */
export function planGuests(
  context: HostContext,
  guests: GuestSpec[],
  removals: GuestRemoval[] = [],
  blockedNames: string[] = [],
): HostPlan {
  const knownNames = new Set([...guests, ...removals].map(({ name }) => name));
  const ownDomains = context.host.domains.filter(({ metadata }) => isOwnedBy(context, metadata));
  const undeclared = ownDomains.filter(({ name }) => !knownNames.has(name));
  const plans = [
    ...undeclared.map((domain) => planUndeclaredGuest(context, domain, blockedNames.includes(domain.name))),
    ...guests.map((guest) => planDeclaredGuest(context, guest)),
  ];
  const requiredImages = plans.flatMap(({ requiredImage }) => requiredImage ?? []);
  const allRemovals = [...removals, ...plans.flatMap(({ removal }) => removal ?? [])];
  const claims = [...guests, ...undeclared].map(({ name }) => getDomainClaim(context, name));
  return deduplicateSharedActions(mergePlans(planRemovals(context, allRemovals, requiredImages), ...plans, { claims }));
}

/** Deletes the entry's domains, and the volumes of declared guests whose domain no longer exists. */
export function planDestroyGuests(context: HostContext, declaredNames: string[]): HostPlan {
  const { domains } = context.host;
  const ownNames = domains.filter((domain) => isDestroyable(context, domain, declaredNames)).map(({ name }) => name);
  const undefinedNames = declaredNames.filter((name) => !domains.some((domain) => domain.name === name));
  const removals = [...ownNames, ...undefinedNames]
    .filter((name) => !context.history.adoptedClaims?.includes(getDomainClaim(context, name)))
    .map((name) => ({ name, reason: DESTROY_REASON }));
  const diagnostics = domains
    .filter(({ name }) => declaredNames.includes(name) && !ownNames.includes(name))
    .flatMap(({ name, metadata }) =>
      metadata && compareOwners(context, metadata) === "otherStackId"
        ? createNote("keep", `Domain ${name}: owned by ${describeOwner(context, metadata)}`, `Domain ${name}`)
        : [],
    );
  return mergePlans(planRemovals(context, removals), { diagnostics });
}

/** With `takeOver`, a destroy ignores the stack ID of declared guests, because `up` may be unable to adopt them. */
export function isDestroyable(settings: EntrySettings, { name, metadata }: Domain, declaredNames: string[]): boolean {
  const isAdopted = settings.takeOver && declaredNames.includes(name);
  return isOwnedBy(isAdopted ? { ...settings, stackId: metadata?.stackId } : settings, metadata);
}

/** Whether the guest of an undeclared `domain` may be deleted. */
export function mayDiscard({ protect, allowDiscard }: EntrySettings, domain: Domain): boolean {
  return !protect || allowDiscard.includes(getHostname(domain));
}

export function getHostname({ name, metadata }: Domain): string {
  return metadata?.hostname ?? name;
}

function planUndeclaredGuest(context: HostContext, domain: Domain, isPostponed: boolean): GuestPlan {
  const diagnostics = checkExistingDomain(context, getGuestState(context, domain));
  const removal = { name: domain.name, reason: UNDECLARED_REASON, isPostponed };
  if (mayDiscard(context, domain)) return { diagnostics, removal };
  return { diagnostics: [...diagnostics, createDiscardError(removal, getHostname(domain))] };
}

function planDeclaredGuest(context: HostContext, spec: GuestSpec): GuestPlan {
  const guest = buildGuest(context, spec);
  const { origin, disk, domain } = guest;
  const errors = checkExistingDomain(context, guest);
  if (errors.length > 0) return { diagnostics: errors };
  // A domain without a disk can still have a boot config that is out of date.
  const diskName = disk?.name ?? domain?.metadata?.disk;
  const isReplaced = diskName && origin && diskName !== getDiskName(guest.volumePrefix, origin);
  const plan = isReplaced ? planReplacement(guest, buildGuest(omitGuest(context, guest), spec)) : planGuest(guest);
  plan.diagnostics.push(...checkMacConflicts(guest));
  return { ...plan, requiredImage: origin?.image };
}

/** The old disk is kept until the new image is in the pool, because the image may be missing or corrupt. */
function planReplacement(guest: Guest, replacement: Guest): HostPlan & GuestPlan {
  const { context, name, hostname, domain, disk, volumes } = guest;
  const plan = postponePlan(planGuest(replacement));
  const uploads = plan.actions.filter(({ scope }) => scope === BASE_IMAGE_SCOPE);
  for (const upload of uploads) upload.isDue = !guest.isPostponed;

  plan.diagnostics.push(...checkMissingDisk(guest), ...checkDomainOwner(context, domain, true));
  for (const volume of volumes) {
    const users = listVolumeUsers(context.host, volume, replacement.context.host.domains);
    if (users.length === 0) continue;
    const message = `${name} cannot be replaced, because ${volume.path} is used by ${users.join(", ")}.`;
    const hint = "Detach the volume, or revert the config change.";
    plan.diagnostics.push(createError("libvirt/volume-in-use", message, hint, `Volume ${volume.name}`));
  }
  const removal = { name, reason: "the image or boot config changed", isPostponed: uploads.length > 0 };
  if (context.allowDiscard.includes(hostname) || (!disk && !domain?.isActive)) return { ...plan, removal };
  return mergePlans(plan, { diagnostics: [createDiscardError(removal, hostname)] });
}

/** The context as it will be after the guest is deleted. */
function omitGuest(context: HostContext, guest: GuestState): HostContext {
  const { host } = context;
  const domains = host.domains.filter((domain) => domain !== guest.domain);
  const volumes = host.volumes.filter((volume) => !guest.volumes.includes(volume));
  const reservations = host.network?.reservations.filter(({ mac }) => mac !== guest.mac);
  const network = host.network && reservations && { ...host.network, reservations };
  return { ...context, host: { ...host, domains, volumes, network } };
}

function createDiscardError({ name, reason }: GuestRemoval, hostname: string): Diagnostic {
  const message = `The disk of ${name} would be deleted, because ${reason}.`;
  const hint = `Revert the config change, or add ${hostname} to allowDiscard.`;
  return createError("libvirt/discard-not-allowed", message, hint, `Disk of ${name}`);
}

function checkMacConflicts({ context: { host, uri }, name, mac }: Guest): Diagnostic[] {
  return host.domains
    .filter((domain) => domain.name !== name && domain.macs.includes(mac))
    .map((domain) => `${name} cannot use the MAC ${mac}, which Domain ${domain.name} on ${uri} uses.`)
    .map((message) => createError("libvirt/address-conflict", message, "Set another mac.", `Domain ${name}`));
}
