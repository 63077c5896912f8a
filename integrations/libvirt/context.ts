// The inputs and helpers that the libvirt planners share. A guest is a domain with its volumes and its DHCP reservation.
import type { Action, PlannedChange } from "../../reconciler/change.ts";
import type { Plan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import type { HostChange, HostOperation } from "./apply.ts";
import { type Domain, type DomainSize, type Host, observeHost, type Volume } from "./host.ts";
import {
  deriveMac,
  deriveUuid,
  type DiskOrigin,
  getVolumePrefix,
  hasUploadStem,
  isGuestVolume,
  parseDiskName,
  shortenChecksum,
} from "./names.ts";
import type { SafetySettings } from "./schema.ts";
import type { GuestSource, Image } from "./sources.ts";
import { Virsh } from "./virsh.ts";
import type { Attributes } from "./xml.ts";

export type HostPlan = Plan<HostChange>;
export type HostAction = Action<HostChange>;

export interface EntrySettings extends SafetySettings {
  stack: string;
  stackId?: string;
  entry: string;
  /** The name of the libvirt network, or of the bridge if `isBridged`. */
  networkName: string;
  isBridged: boolean;
}

/** The settings of one entry, with the observed state of one hypervisor. */
export interface HostContext extends EntrySettings {
  uri: string;
  pool: string;
  host: Host;
  history: History;
}

export interface GuestSpec extends DomainSize {
  /** The domain's name. */
  name: string;
  /** The guest's name in the config and in DHCP. */
  hostname: string;
  diskBytes: number;
  mac?: string;
  address?: string;
  running: boolean;
  autostart: boolean;
  /** Absent until an installer has generated it. */
  source?: GuestSource;
  /** An existing disk is kept even if `source` changes. */
  keepsDisk?: boolean;
  /** The image in the config, for a guest whose `source` depends on generated files. */
  declaredImage?: Image;
  /** The guest's changes are listed, but none is due. */
  isPostponed?: boolean;
  /** The reservation is made together with the disk, instead of with the uploads that precede the disk. */
  defersReservation?: boolean;
  extraMetadata?: Attributes;
}

export interface GuestState {
  domain?: Domain;
  uuid: string;
  mac: string;
  volumePrefix: string;
  volumes: Volume[];
  disk?: Volume;
}

/** A declared guest with its state. The desired `origin` is undefined until the guest has a source or a disk. */
export type Guest = GuestSpec & GuestState & { context: HostContext; origin?: DiskOrigin };

/** An existing domain keeps its UUID and MAC, even if another stack created it. */
export function getGuestState({ host, stack }: HostContext, { name, mac }: { name: string; mac?: string }): GuestState {
  const domain = host.domains.find((candidate) => candidate.name === name);
  const uuid = domain?.uuid ?? deriveUuid(stack, name);
  const volumePrefix = getVolumePrefix(name, uuid);
  const volumes = host.volumes.filter((volume) => isGuestVolume(volumePrefix, volume.name));
  const disk = volumes.find((volume) => parseDiskName(volume.name));
  return { domain, uuid, mac: mac ?? domain?.macs[0] ?? deriveMac(stack, name), volumePrefix, volumes, disk };
}

export function buildGuest(context: HostContext, spec: GuestSpec): Guest {
  const state = getGuestState(context, spec);
  return { ...spec, ...state, context, origin: getDesiredOrigin(spec, state) };
}

function getDesiredOrigin({ source, keepsDisk }: GuestSpec, { disk }: GuestState): DiskOrigin | undefined {
  const current = parseDiskName(disk?.name);
  if (!source || (current && keepsDisk)) return current;
  const config = source.bootConfig ? shortenChecksum(source.bootConfig.sha256) : "none";
  const keepsRelease = source.image.isFromStream && current?.config === config;
  return { image: keepsRelease ? current.image : shortenChecksum(source.image.sha256), config };
}

export function listUploads({ host }: HostContext, stem: string): Volume[] {
  return host.volumes.filter(({ name }) => hasUploadStem(name, stem));
}

export function observeEntryHost(settings: Omit<HostContext, "host" | "history">, signal: AbortSignal): Promise<Host> {
  const { uri, pool, isBridged, networkName, protect, allowDiscard } = settings;
  const includeOtherPools = !protect || allowDiscard.length > 0;
  const options = { networkName: isBridged ? undefined : networkName, includeOtherPools };
  return observeHost(new Virsh(uri, signal), pool, options);
}

export function getDomainClaim({ uri }: HostContext, name: string): string {
  return `Domain ${name} on ${uri}`;
}

/** An undefined `operation` is not known yet, so the action is listed but not due. */
export function buildHostAction(
  { uri, pool }: HostContext,
  planned: PlannedChange,
  operation: HostOperation | undefined,
  isDue = true,
): HostAction {
  const change = { ...(operation ?? { commands: [] }), uri, pool };
  return { ...planned, values: { uri, pool, ...planned.values }, isDue: isDue && operation !== undefined, change };
}
