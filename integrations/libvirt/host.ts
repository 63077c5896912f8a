// Reads the state of a hypervisor. `Virsh` batches concurrent reads, so this takes three calls for any number of domains.
import type { XmlElement } from "@rgrove/parse-xml";
import { throwError } from "../../lib/diagnostics.ts";
import { getPrefixLength } from "../../lib/ip-address.ts";
import { type DomainMetadata, parseDomainMetadata, parseMetadata } from "./metadata.ts";
import { getUploadState, hasUploadStem } from "./names.ts";
import type { Virsh } from "./virsh.ts";
import { type Attributes, findElements, findText, getAttributes, getText, parseXmlRoot } from "./xml.ts";

export interface DomainSize {
  cpus: number;
  memoryBytes: number;
}

export interface Domain extends DomainSize {
  name: string;
  uuid: string;
  /** The output of `virsh domstate`. */
  state: string;
  isActive: boolean;
  /** Differs from the defined size until an active domain is restarted. */
  liveSize: DomainSize;
  /** The defined current size is below the defined maximum, as after an interrupted resize. */
  isBelowMaximum: boolean;
  autostart: boolean;
  /** The domain was undefined while it was active. */
  isTransient: boolean;
  macs: string[];
  networks: string[];
  /** The paths of all files that the domain reads, including backing files. */
  files: string[];
  /** The qcow2 disks whose backing files are unknown, because the domain is inactive and no pool lists them. */
  unlistedDisks: string[];
  metadata?: DomainMetadata;
}

export interface Volume {
  name: string;
  path: string;
  capacityBytes: number;
  /** Meaningful only for a volume that this tool uploaded. */
  uploadState: ReturnType<typeof getUploadState>;
  backingPath?: string;
}

/** A DHCP reservation or lease. */
export type DhcpHost = Partial<Record<"mac" | "name" | "ip", string>>;

interface Network {
  isActive: boolean;
  autostart: boolean;
  /** IPv4 only, in the form `GATEWAY/LENGTH`. */
  subnets: string[];
  reservations: DhcpHost[];
  leases: DhcpHost[];
  metadata?: Attributes;
}

interface Pool {
  path: string;
  availableBytes: number;
  /** Includes the volumes of other pools, if requested. */
  volumePaths: string[];
}

export interface Host {
  architecture: string;
  hasKvm: boolean;
  /** Includes reclaimable buffers and caches. */
  freeMemoryBytes: number;
  pool: Pool;
  volumes: Volume[];
  /** The volumes that have a backing file, including those of other pools. */
  overlays: Volume[];
  domains: Domain[];
  network?: Network;
  otherNetworks: { name: string; subnets: string[] }[];
  /** By the local clock. */
  now: number;
}

const KIB = 1024;
const SOURCE_PATHS = Array.from({ length: 8 }, (_, depth) => `devices/disk/${"backingStore/".repeat(depth)}source`);
const FILE_POOL_TYPES = ["dir", "fs", "netfs"];

type ObserveOptions = { networkName?: string; includeOtherPools?: boolean };

/** A run that may delete volumes needs `includeOtherPools`, because an overlay in any pool can depend on them. */
export async function observeHost(virsh: Virsh, poolName: string, options: ObserveOptions = {}): Promise<Host> {
  const { networkName, includeOtherPools } = options;
  const poolPromise = readPool(virsh, poolName, includeOtherPools);
  const [pool, capabilities, domains, network, otherNetworks] = await Promise.all([
    poolPromise,
    readCapabilities(virsh),
    readDomains(virsh, poolPromise),
    networkName ? readNetwork(virsh, networkName) : undefined,
    networkName ? readOtherNetworks(virsh, networkName) : [],
  ]);
  const paths = new Set([...pool.volumePaths, ...domains.flatMap(({ files }) => files)]);
  const volumes = await readVolumes(virsh, [...paths]);
  const backingPaths = new Map(volumes.map(({ path, backingPath }) => [path, backingPath]));
  for (const domain of domains) {
    const backingChain = new Set(domain.files);
    for (const file of backingChain) backingChain.add(backingPaths.get(file) ?? file);
    domain.files = [...backingChain];
    domain.unlistedDisks = domain.unlistedDisks.filter((file) => !backingPaths.has(file));
  }
  const poolVolumes = volumes.filter(({ name, path }) => path === `${pool.path}/${name}`);
  const overlays = volumes.filter(({ backingPath }) => backingPath);
  return { ...capabilities, pool, volumes: poolVolumes, overlays, domains, network, otherNetworks, now: Date.now() };
}

export async function readUploads(virsh: Virsh, poolName: string, stem: string): Promise<Volume[]> {
  const rows = await virsh.readLines("vol-list", "--pool", poolName);
  const names = rows.map((row) => row.replace(/ .*/, "")).filter((name) => hasUploadStem(name, stem));
  return readVolumes(virsh, names, "--pool", poolName);
}

async function readCapabilities(virsh: Virsh): Promise<Pick<Host, "architecture" | "hasKvm" | "freeMemoryBytes">> {
  const [capabilities, memoryStats] = await Promise.all([virsh.read("capabilities"), virsh.readLines("nodememstats")]);
  const root = parseXmlRoot(capabilities);
  const architecture = getText(root, "host/cpu/arch");
  const hasKvm = findElements(root, "guest/arch")
    .filter(({ attributes }) => attributes.name === architecture)
    .some((arch) => getAttributes(arch, "domain").some(({ type }) => type === "kvm"));
  const freeKib = memoryStats.map((line) => Number(/^(?:free|buffers|cached) *: *(\d+)/.exec(line)?.[1] ?? 0));
  return { architecture, hasKvm, freeMemoryBytes: freeKib.reduce((sum, kib) => sum + kib * KIB, 0) };
}

async function readPool(virsh: Virsh, name: string, includeOtherPools?: boolean): Promise<Pool> {
  const [root, activePools] = await Promise.all([
    virsh.read("pool-dumpxml", "--pool", name).then(parseXmlRoot),
    virsh.readLines("pool-list", "--name", "--type", FILE_POOL_TYPES.join()),
  ]);
  const throwHostError = (cause: string, hint: string): never =>
    throwError("libvirt/pool-unusable", `Pool ${name} on ${virsh.uri} ${cause}.`, hint, `Pool ${name}`);
  const type =
    root?.attributes.type ??
    throwHostError("does not exist", "Create the pool with virsh pool-define-as, or set pool.");
  if (!FILE_POOL_TYPES.includes(type))
    throwHostError(
      `has the type ${type}, which is not file-based`,
      `Use a pool of type ${FILE_POOL_TYPES.join(", ")}.`,
    );
  if (!activePools.includes(name)) throwHostError("is not active", "Start the pool with virsh pool-start.");

  const poolNames = includeOtherPools ? activePools : [name];
  const rows = await Promise.all(poolNames.map((poolName) => virsh.readLines("vol-list", "--pool", poolName)));
  // A volume's name can contain spaces but no slash, so the first " /" of a row starts the path.
  const volumePaths = rows.flat().map((row) => row.slice(row.indexOf(" /") + 1));
  return { path: getText(root, "target/path"), availableBytes: Number(findText(root, "available")), volumePaths };
}

/** Omits the volumes that do not exist. */
async function readVolumes(virsh: Virsh, namesOrPaths: string[], ...flags: string[]): Promise<Volume[]> {
  const outputs = await Promise.all(namesOrPaths.map((volume) => virsh.read("vol-dumpxml", ...flags, "--vol", volume)));
  return outputs
    .flatMap((output) => parseXmlRoot(output) ?? [])
    .map((root) => ({
      name: getText(root, "name"),
      path: getText(root, "target/path"),
      capacityBytes: Number(findText(root, "capacity")),
      uploadState: getUploadState(getText(root, "name"), Number(findText(root, "physical") ?? 0)),
      backingPath: findText(root, "backingStore/path"),
    }));
}

/** Without `pool`, the paths of disks that are named as pool volumes are incomplete. */
export async function readDomains(virsh: Virsh, pool?: Promise<Pool>): Promise<Domain[]> {
  const [uuids, inactiveUuids, autostartUuids, transientUuids] = await Promise.all([
    virsh.readLines("list", "--all", "--uuid"),
    virsh.readLines("list", "--inactive", "--uuid"),
    virsh.readLines("list", "--all", "--autostart", "--uuid"),
    virsh.readLines("list", "--transient", "--uuid"),
  ]);
  const domains = uuids.map(async (uuid): Promise<Domain[]> => {
    const isInactive = inactiveUuids.includes(uuid);
    const [definedRoot, liveRoot, state] = await Promise.all([
      virsh.read("dumpxml", "--inactive", uuid).then(parseXmlRoot),
      isInactive ? undefined : virsh.read("dumpxml", uuid).then(parseXmlRoot),
      isInactive ? "shut off" : virsh.read("domstate", uuid),
    ]);
    if (!definedRoot || !(liveRoot ?? isInactive) || !state) return [];
    const isActive = state !== "shut off";
    const fields = parseDomain(definedRoot, isActive ? liveRoot : undefined, (await pool)?.path ?? "");
    const flags = { isActive, autostart: autostartUuids.includes(uuid), isTransient: transientUuids.includes(uuid) };
    return [{ ...fields, ...flags, uuid, state }];
  });
  return (await Promise.all(domains)).flat();
}

function parseDomain(
  definedRoot: XmlElement,
  liveRoot: XmlElement | undefined,
  poolPath: string,
): Omit<Domain, "uuid" | "state" | "isActive" | "autostart" | "isTransient"> {
  const collectValues = (path: string, key: string): string[] => [
    ...new Set([definedRoot, liveRoot].flatMap((root) => getAttributes(root, path)).flatMap((item) => item[key] ?? [])),
  ];
  const parseSize = (root: XmlElement): DomainSize => ({
    cpus: Number(findText(root, "vcpu")),
    memoryBytes: Number(findText(root, "memory")) * KIB,
  });
  return {
    name: getText(definedRoot, "name"),
    ...parseSize(definedRoot),
    liveSize: parseSize(liveRoot ?? definedRoot),
    isBelowMaximum:
      findText(definedRoot, "currentMemory") !== findText(definedRoot, "memory") ||
      getAttributes(definedRoot, "vcpu").some(({ current }) => current),
    macs: collectValues("devices/interface/mac", "address"),
    networks: collectValues("devices/interface/source", "network"),
    files: [
      ...[...SOURCE_PATHS, "sysinfo/entry"].flatMap((path) => collectValues(path, "file")),
      ...collectValues("devices/disk/source", "volume").map((name) => `${poolPath}/${name}`),
    ],
    unlistedDisks: (liveRoot ? [] : findElements(definedRoot, "devices/disk"))
      .filter((disk) => getAttributes(disk, "driver")[0]?.type === "qcow2")
      .flatMap((disk) => getAttributes(disk, "source").map(({ file, volume }) => file ?? `${poolPath}/${volume}`)),
    metadata: parseDomainMetadata(definedRoot),
  };
}

async function readNetwork(virsh: Virsh, name: string): Promise<Network | undefined> {
  const [root, info] = await Promise.all([
    virsh.read("net-dumpxml", "--inactive", "--network", name).then(parseXmlRoot),
    virsh.read("net-info", "--network", name),
  ]);
  if (!root || !info) return undefined;
  const isActive = /^Active: +yes/m.test(info);
  const leaseRows = isActive ? await virsh.readLines("net-dhcp-leases", "--network", name) : [];
  return {
    isActive,
    autostart: /^Autostart: +yes/m.test(info),
    subnets: parseSubnets(root),
    reservations: getAttributes(root, "ip/dhcp/host").map((host) => ({ ...host, mac: host.mac?.toLowerCase() })),
    leases: leaseRows.flatMap<DhcpHost>((row) => /(?<mac>\S+) +ipv4 +(?<ip>[\d.]+)/.exec(row)?.groups ?? []),
    metadata: parseMetadata(root),
  };
}

async function readOtherNetworks(virsh: Virsh, excludedName: string): Promise<Host["otherNetworks"]> {
  const names = (await virsh.readLines("net-list", "--name")).filter((name) => name !== excludedName);
  const outputs = await Promise.all(names.map((name) => virsh.read("net-dumpxml", "--network", name)));
  return names.map((name, index) => ({ name, subnets: parseSubnets(parseXmlRoot(outputs[index])) }));
}

function parseSubnets(network: XmlElement | undefined): string[] {
  return getAttributes(network, "ip").flatMap(({ family, address, prefix, netmask }) =>
    family === "ipv6" ? [] : `${address}/${prefix ?? getPrefixLength(netmask)}`,
  );
}
