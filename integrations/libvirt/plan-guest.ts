// Plans one declared guest. The domain is defined first, so that its metadata leads a later run to all other resources.
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { formatCount } from "../../lib/text.ts";
import type { PlannedChange } from "../../reconciler/change.ts";
import { checkOwnership } from "../../reconciler/ownership.ts";
import { mergePlans, postponePlan } from "../../reconciler/plan.ts";
import { buildHostAction, type Guest, type GuestState, type HostContext, type HostPlan } from "./context.ts";
import { buildDomainXml } from "./domain-xml.ts";
import type { Domain, DomainSize } from "./host.ts";
import { buildMetadataXml, type DomainMetadata, METADATA_NAMESPACE } from "./metadata.ts";
import { getDiskName } from "./names.ts";
import { getSourceValues, planVolumes } from "./plan-volumes.ts";
import { planPowerState } from "./power.ts";
import { planReservation } from "./reservations.ts";
import { formatSize } from "./sizes.ts";
import { INPUT_PATH } from "./virsh-script.ts";

export const METADATA_SCOPE = "marks";
/** The metadata attributes whose values a preview cannot know. */
const GENERATED_KEYS = ["stackId", "createdAt", "infraId", "phase"];
const CREATION_TIME_PRECISION_MS = 600_000;

export function planGuest(guest: Guest): HostPlan {
  const { context, domain } = guest;
  const volumes = planVolumes(guest);
  const metadata = { ...buildMetadata(guest), config: volumes.bootConfigName };
  const isDefined =
    domain?.metadata?.disk === metadata.disk && domain.metadata.config === metadata.config && !domain.isTransient;
  const definition = isDefined
    ? mergePlans(planResize(guest, domain), planMetadataUpdate(context, domain, metadata))
    : planDefinition(guest, metadata);
  const reservation = mergePlans(planReservation(guest));
  const isDeferred = guest.defersReservation && volumes.actions.some(({ isDue }) => !isDue);
  const resources = mergePlans(isDeferred ? postponePlan(reservation) : reservation, volumes);
  const isReady = definition.actions.length + resources.actions.length === 0;
  const startup = [planAutostart(guest, isReady), planPowerState(guest, isReady)];
  const plan = mergePlans(definition, isDefined ? resources : postponePlan(resources), ...startup);
  plan.diagnostics.push(...checkMissingDisk(guest), ...checkDomainOwner(context, domain, plan.actions.length > 0));
  return guest.isPostponed ? postponePlan(plan) : plan;
}

export function checkDomainOwner(context: HostContext, domain: Domain | undefined, hasChanges: boolean): Diagnostic[] {
  return domain ? checkOwnership(context, [[`Domain ${domain.name}`, domain.metadata]], hasChanges) : [];
}

/** The errors that prevent the entry from managing an existing domain at all. */
export function checkExistingDomain(context: HostContext, { domain, mac }: GuestState): Diagnostic[] {
  if (!domain) return [];
  const { metadata, macs } = domain;
  const object = `Domain ${domain.name}`;
  if (!metadata) {
    const message = `${object} on ${context.uri} was not created by pulumi-runbooks.`;
    return [createError("libvirt/unmanaged-domain", message, "Rename the guest, or remove the domain.", object)];
  }
  const conflicts = checkDomainOwner(context, domain, false);
  const isUnchanged = metadata.pool === context.pool && metadata.link === context.networkName && macs.includes(mac);
  if (conflicts.length > 0 || isUnchanged) return conflicts;
  const message = `${object} has the pool ${metadata.pool}, the network or bridge ${metadata.link} and the MAC ${macs.join(", ")}, which are immutable.`;
  const hint = "Restore those values in the config, or remove the guest and declare it again.";
  return [createError("libvirt/immutable-field", message, hint, object)];
}

/** Autostart is enabled only after the disk exists, so it distinguishes a lost disk from a disk not yet created. */
export function checkMissingDisk({ context, name, hostname, domain, disk }: Guest): Diagnostic[] {
  if (!domain || disk) return [];
  const mayRecreate = !domain.autostart || !context.protect || context.allowDiscard.includes(hostname);
  if (mayRecreate && !domain.isActive) return [];
  const message = `Domain ${name} is ${domain.state}, but its disk is no longer in the pool ${context.pool}.`;
  const hint = domain.isActive
    ? "Copy the data out of the running guest, then stop the guest."
    : `Mount the pool's file system or restore the disk, and run virsh pool-refresh. For a blank disk, add ${hostname} to allowDiscard.`;
  return [createError("libvirt/disk-missing", message, hint, `Disk of ${name}`)];
}

function buildMetadata(guest: Guest): DomainMetadata {
  const { stack, stackId, entry, pool, networkName } = guest.context;
  const previous = guest.domain?.metadata;
  const disk = guest.origin ? getDiskName(guest.volumePrefix, guest.origin) : (previous?.disk ?? "");
  const location = { pool, link: networkName, disk, address: guest.address ?? previous?.address };
  return { ...previous, ...guest.extraMetadata, stack, stackId, entry, ...location, createdAt: getCreationTime(guest) };
}

/** OKD compares this time with CSRs, so for a guest with `extraMetadata` it advances until the disk exists. */
function getCreationTime({ context, extraMetadata, domain, disk }: Guest): string {
  const { now } = context.host;
  const recorded = domain?.metadata?.createdAt;
  const isCurrent = recorded && (!extraMetadata || disk || now - Date.parse(recorded) < CREATION_TIME_PRECISION_MS);
  return isCurrent ? recorded : new Date(now).toISOString();
}

function planDefinition(guest: Guest, metadata: DomainMetadata): HostPlan {
  const { context, uuid, mac, domain } = guest;
  const input = buildDomainXml({ ...guest, metadata, isBridged: context.isBridged }, context.host);
  const planned: PlannedChange = {
    verb: domain ? "patch" : "create",
    object: `Domain ${guest.name}`,
    uid: uuid,
    reason: domain ? "redefine with the current volumes" : `${describeSize(guest)} on ${context.uri}`,
    values: { ...getSizeValues(guest), mac, link: context.networkName, ...(!domain && getSourceValues(guest)) },
  };
  const operation = guest.origin && { commands: [["define", INPUT_PATH]], input };
  return mergePlans({ actions: [buildHostAction(context, planned, operation)] });
}

/** Edits the definition in place, which keeps manually added devices. */
function planResize(guest: Guest, domain: Domain): Partial<HostPlan> {
  const { uuid, liveSize } = domain;
  const object = `Domain ${guest.name}`;
  const isDesired = (size: DomainSize): boolean => size.cpus === guest.cpus && size.memoryBytes === guest.memoryBytes;
  const message = `${object} runs with ${describeSize(liveSize)} until its next cold start.`;
  const isRestartPending = domain.isActive && guest.running && !isDesired(liveSize);
  const diagnostics = isRestartPending ? [createWarning("libvirt/restart-pending", message, undefined, object)] : [];
  if (isDesired(domain) && !domain.isBelowMaximum) return { diagnostics };

  const [memoryKib, cpus] = [String(guest.memoryBytes / 1024), String(guest.cpus)];
  const commands = [
    ["setmaxmem", uuid, memoryKib, "--config"],
    ["setmem", uuid, memoryKib, "--config"],
    ["setvcpus", uuid, cpus, "--config", "--maximum"],
    ["setvcpus", uuid, cpus, "--config"],
  ];
  const reason = `resize from ${describeSize(domain)} to ${describeSize(guest)}`;
  const planned: PlannedChange = { verb: "patch", object, uid: uuid, reason, values: getSizeValues(guest) };
  return { diagnostics, actions: [buildHostAction(guest.context, planned, { commands })] };
}

function planMetadataUpdate(context: HostContext, domain: Domain, metadata: DomainMetadata): Partial<HostPlan> {
  const candidates = Object.entries(metadata).filter(([key]) => key !== "stackId" || context.takeOver);
  const changes = candidates.filter(([key, value]) => value !== domain.metadata?.[key]);
  if (changes.length === 0) return {};
  const boundChanges = changes.filter(([key]) => !GENERATED_KEYS.includes(key));
  const planned: PlannedChange = {
    verb: "patch",
    object: `Domain ${domain.name}`,
    uid: domain.uuid,
    reason: `set metadata ${changes.map(([key, value]) => `${key}=${value}`).join(", ")}`,
    values: Object.fromEntries(boundChanges),
    scope: boundChanges.length === 0 ? METADATA_SCOPE : undefined,
  };
  // Only the live metadata remains if the domain is undefined while it is active.
  const flags = ["--set", buildMetadataXml(metadata, false).text, "--config", ...(domain.isActive ? ["--live"] : [])];
  const commands = [["metadata", domain.uuid, METADATA_NAMESPACE, "--key", "runbooks", ...flags]];
  return { actions: [buildHostAction(context, planned, { commands })] };
}

function planAutostart(guest: Guest, isDue: boolean): Partial<HostPlan> {
  const autostart = guest.running && guest.autostart;
  if (autostart === (guest.domain?.autostart ?? false)) return {};
  const [object, reason] = [`Autostart of ${guest.name}`, autostart ? "enable" : "disable"];
  const commands = [["autostart", guest.uuid, ...(autostart ? [] : ["--disable"])]];
  const planned: PlannedChange = { verb: "patch", object, reason, values: { autostart } };
  return { actions: [buildHostAction(guest.context, planned, { commands }, isDue)] };
}

function getSizeValues({ cpus, memoryBytes }: DomainSize): PlannedChange["values"] {
  return { cpus, memory: memoryBytes };
}

function describeSize({ cpus, memoryBytes }: DomainSize): string {
  return `${formatCount(cpus, "CPU")} and ${formatSize(memoryBytes)}`;
}
