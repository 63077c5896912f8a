// Plans the deletion of guests. A domain is undefined last, so that its metadata leads a later run to any remainder.
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import type { PlannedChange } from "../../reconciler/change.ts";
import { createNote, mergePlans, postponePlan } from "../../reconciler/plan.ts";
import { wasApplied } from "../../reconciler/step.ts";
import { POOL_BUSY_ERROR } from "./apply.ts";
import {
  buildHostAction,
  getGuestState,
  type GuestState,
  type HostAction,
  type HostContext,
  type HostPlan,
} from "./context.ts";
import type { Domain, Host, Volume } from "./host.ts";
import { getBaseImageStem, hasUploadStem, parseDiskName } from "./names.ts";
import { planShutdown } from "./power.ts";
import { buildReservationAction } from "./reservations.ts";

export interface GuestRemoval extends Pick<PlannedChange, "reason" | "scope"> {
  name: string;
  isPostponed?: boolean;
}

interface VolumeUsage {
  remainingDomains: Domain[];
  /** The volumes of the removed guests that nothing else uses. */
  deletedVolumes: Volume[];
  /** The short checksums of the base images that declared guests need. */
  requiredImages: string[];
}

export function planRemovals(context: HostContext, removals: GuestRemoval[], requiredImages: string[] = []): HostPlan {
  const { host } = context;
  const guests = removals.map((removal) => ({ ...removal, ...getGuestState(context, removal) }));
  const remainingDomains = host.domains.filter((domain) => !guests.some((guest) => guest.domain === domain));
  const deletedVolumes = guests
    .flatMap(({ volumes }) => volumes)
    .filter((volume) => listVolumeUsers(host, volume, remainingDomains).length === 0);
  const plans = guests.map((guest) => {
    const plan = planRemoval(context, guest, { remainingDomains, deletedVolumes, requiredImages });
    return guest.isPostponed ? postponePlan(plan) : plan;
  });
  return deduplicateSharedActions(mergePlans(...plans));
}

/** The display names of the `domains` and overlays that depend on `volume`. */
export function listVolumeUsers(host: Host, volume: Volume, domains: Domain[], ignored: Volume[] = []): string[] {
  const { path } = volume;
  const users = domains.filter(({ files, metadata }) => files.includes(path) || isBaseOf(volume, metadata?.disk));
  const overlays = host.overlays.filter((overlay) => overlay.backingPath === path && !ignored.includes(overlay));
  return [...users.map(({ name }) => `Domain ${name}`), ...overlays.map(({ name }) => `Volume ${name}`)];
}

/** Keeps one action for each shared object, and prefers a due action. */
export function deduplicateSharedActions(plan: HostPlan): HostPlan {
  const shared = new Map<string, HostAction>();
  for (const action of plan.actions)
    if (action.change.isShared && !shared.get(action.object)?.isDue) shared.set(action.object, action);
  return { ...plan, actions: [...shared.values(), ...plan.actions.filter(({ change }) => !change.isShared)] };
}

function planRemoval(context: HostContext, guest: GuestRemoval & GuestState, usage: VolumeUsage): HostPlan {
  const { name, reason, scope, domain, uuid, mac } = guest;
  const resources = planVolumeDeletion(context, guest, usage);
  const reservation = context.host.network?.reservations.find((candidate) => candidate.mac === mac);
  if (reservation && (!domain || domain.metadata?.address)) {
    const deletion = buildReservationAction(context, "delete", name, reservation, reason);
    resources.actions.push({ ...deletion, scope, isDue: !domain?.isActive });
  }
  if (!domain) return resources;
  const commands = [["undefine", uuid, "--managed-save", "--snapshots-metadata", "--checkpoints-metadata"]];
  const planned: PlannedChange = { verb: "delete", object: `Domain ${name}`, uid: uuid, reason, scope };
  const undefine = buildHostAction(context, planned, { commands }, !domain.isActive && resources.actions.length === 0);
  const shutdown = domain.isActive ? planShutdown(context, domain, guest, true) : {};
  return mergePlans(shutdown, resources, { actions: [undefine] });
}

function planVolumeDeletion(context: HostContext, guest: GuestRemoval & GuestState, usage: VolumeUsage): HostPlan {
  const { host, pool, uri } = context;
  const { name, reason, scope, domain, volumes } = guest;
  const { remainingDomains, deletedVolumes } = usage;
  const poolObject = `Pool ${pool} on ${uri}`;
  const isRefreshed = wasApplied(context.history, "refresh", poolObject);
  const buildDeletion = (object: string, { path }: Volume, isShared: boolean, isReady = true): HostAction =>
    buildHostAction(
      context,
      { verb: "delete", object, reason, scope, values: scope ? {} : { path } },
      { commands: [["vol-delete", path]], needsStorageLock: true, ignoredError: /failed to get vol/, isShared },
      isReady && isRefreshed && !domain?.isActive,
    );
  const refresh = buildHostAction(
    context,
    { verb: "refresh", object: poolObject, reason: "detect overlays created outside this libvirt daemon", scope },
    { commands: [["pool-refresh", pool]], needsStorageLock: true, ignoredError: POOL_BUSY_ERROR, isShared: true },
    !domain?.isActive,
  );

  const ownVolumes = volumes.filter((volume) => deletedVolumes.includes(volume));
  const baseImages = findUnusedBaseImages(host, guest, usage);
  // A domain is unchecked if libvirt cannot report its backing files, so it may use any volume.
  const uncheckedDomains = remainingDomains.filter((other) => !other.metadata && other.unlistedDisks.length > 0);
  const deletions = ownVolumes.map((volume) =>
    buildDeletion(`${parseDiskName(volume.name) ? "Disk" : "Boot config"} of ${name}`, volume, false),
  );
  for (const image of uncheckedDomains.length > 0 ? [] : baseImages) {
    // Without a domain, only the disk refers to the base image, so the image cannot be deleted after the disk.
    const isReady = !domain || !deletedVolumes.some(({ backingPath }) => backingPath === image.path);
    deletions.push(buildDeletion(`Volume ${image.name}`, image, true, isReady));
  }
  const diagnostics = volumes
    .filter((volume) => !deletedVolumes.includes(volume))
    .map((volume) => `${volume.path}: used by ${listVolumeUsers(host, volume, remainingDomains).join(", ")}`)
    .concat(uncheckedDomains.flatMap((user) => baseImages.map(({ path }) => `${path}: may back Domain ${user.name}`)))
    .map((message) => createNote("keep", message));
  // The only guest with a scope is OKD's bootstrap node, whose disk exists only during an install.
  const deletesDisk = !scope && ownVolumes.some((volume) => parseDiskName(volume.name));
  if (deletions.length > 0 && !isRefreshed) deletions.unshift(refresh);
  if (deletesDisk) diagnostics.push(...checkUnlistedDisks(context, uncheckedDomains, name));
  return mergePlans({ actions: deletions, diagnostics });
}

function findUnusedBaseImages(host: Host, { domain, volumes }: GuestState, usage: VolumeUsage): Volume[] {
  const diskNames = [domain?.metadata?.disk, ...volumes.map(({ name }) => name)];
  return host.volumes.filter(
    (volume) =>
      diskNames.some((diskName) => isBaseOf(volume, diskName)) &&
      !usage.requiredImages.some((image) => hasUploadStem(volume.name, getBaseImageStem(image))) &&
      listVolumeUsers(host, volume, usage.remainingDomains, usage.deletedVolumes).length === 0,
  );
}

function checkUnlistedDisks(context: HostContext, uncheckedDomains: Domain[], guestName: string): Diagnostic[] {
  return uncheckedDomains
    .filter(({ name }) => !context.allowUncheckedDomains.includes(name))
    .map(({ name, unlistedDisks }) => {
      const message = `Deleting the disk of ${guestName} could destroy Domain ${name}: no pool lists its disk ${unlistedDisks[0]}, so the backing file is unknown.`;
      const hint = `Define a pool for that directory. Or check the file with qemu-img info --backing-chain, and run up with ${name} in allowUncheckedDomains.`;
      return createError("libvirt/unchecked-domain", message, hint, `Domain ${name}`);
    });
}

function isBaseOf(volume: Volume, diskName: string | undefined): boolean {
  const origin = parseDiskName(diskName);
  return origin !== undefined && hasUploadStem(volume.name, getBaseImageStem(origin.image));
}
