// Converts a Kubeinit inventory to the config of the okd section.
import { existsSync } from "node:fs";
import { formatImportedStackFile } from "../../config/imported-stack-file.ts";
import { getDiagnostics, throwError } from "../../lib/diagnostics.ts";
import { getIpv4AddressAt, parseCidr } from "../../lib/ip-address.ts";
import { resolvePath } from "../../lib/process-scope.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { formatList, toSingleLine } from "../../lib/text.ts";
import { getGroup, type Inventory, listHosts, parseInventory, type Variables } from "./ansible-inventory.ts";
import {
  type ClusterSettings,
  expandSpec,
  parseSpec,
  readLegacyCidr,
  SPEC_HINT,
  SPEC_PATTERN,
} from "./kubeinit-spec.ts";
import { MAX_INPUT_SIZE_MIB, parseExtraVariables, VariableReader } from "./kubeinit-variables.ts";
import { resolveSettings } from "./settings.ts";

type Hosts = [host: string, variables: Variables][];
/** `guests` are the controllers, the computes and `bootstrap`, which has at most one of the extras. */
type HostsByRole = Record<keyof typeof GROUP_PATTERNS | "guests" | "bootstrap", Hosts>;

/** The default of Kubeinit's OKD role. */
const POD_CIDR = "10.100.0.0/14";
/** Older releases prefix the distribution, and use the terms master and worker. */
const GROUP_PATTERNS = {
  hypervisors: /^hypervisor_(hosts|nodes)$|^hypervisors$/,
  controllers: /^(okd_|ocp_)?(controller|master|control_plane)(_nodes|s)$/,
  computes: /^(okd_|ocp_)?(compute|worker)(_nodes|s)$/,
  services: /^(okd_|ocp_)?service(_nodes|s)$/,
  extras: /^(okd_|ocp_)?(extra|bootstrap)(_nodes?)?$/,
};
const HOST_VARIABLE =
  /^(ansible_(host|user|port|connection)|ssh_(host|user)name|(when_)?distro|mac|target(_order)?|vcpus|ram|disk|type|os)$/;
const GROUP_OMISSION_REASONS: [RegExp, string][] = [
  [/^bastion_host$/, "no bastion is used; set ProxyJump in the SSH config if you need one"],
  [/^ovn_central_host$/, "OVN is not used"],
  [/^setup_host$/, "Ansible is not used"],
  [
    /^kubeinit_(cluster|network)s?$/,
    "belongs to another cluster; select that with -e kubeinit_inventory_cluster_name=NAME",
  ],
];
const OMISSION_REASONS: [RegExp, string][] = [
  [/^interfaceid$/, "OVN is not used"],
  [/^maxvcpus$/, "adding CPUs requires a restart"],
  [/dhcp_(start|end)(_offset)?$/, "only declared guests get an address"],
  [/_dns_server$/, "libvirt serves the cluster's DNS"],
  [/_version$/, "the installer determines the version"],
  [/^kubeinit_spec$/, "the inventory lists its nodes"],
  [/^(bastion|ovn_central)_host_spec$/, "neither a bastion nor OVN is used"],
  [/^ansible_/, "Ansible is not used"],
];

/** `source` is an inventory file, or a spec for Kubeinit's defaults. */
export async function importKubeinit(
  source: string,
  { spec, extraVars = [] }: { spec?: string; extraVars?: string[] } = {},
): Promise<string> {
  const isSpec = SPEC_PATTERN.test(source) && !existsSync(resolvePath(source));
  const hint = "Pass a Kubeinit inventory, or a spec such as okd-libvirt-3-2-1.";
  const text = isSpec ? "" : await readTextFile(source, MAX_INPUT_SIZE_MIB, "The inventory", hint);
  const specText = spec ?? (isSpec ? source : undefined);
  const extraVariables = await parseExtraVariables(extraVars);
  return convertInventory(text, source, specText ? { ...extraVariables, kubeinit_spec: specText } : extraVariables);
}

export async function convertInventory(text: string, file: string, extraVariables: Variables = {}): Promise<string> {
  const inventory = await parseInventory(text, file);
  const reader = new VariableReader(getGroup(inventory, "all").variables, extraVariables);
  const { distro, ...cluster } = await resolveCluster(inventory, reader, file);
  const hosts = groupHostsByRole(inventory, extraVariables);
  // The round trip removes undefined values.
  const section: unknown = JSON.parse(JSON.stringify(buildConfig(hosts, cluster, reader)));
  const tasks = listTasks(hosts, cluster, distro);
  try {
    resolveSettings("okd", section, "");
  } catch (error) {
    tasks.push(...getDiagnostics(error).map(({ message }) => message));
  }
  const omissions = [...listOmittedHosts(inventory, hosts), ...listOmittedVariables(hosts, reader)];
  return formatImportedStackFile("okd", section, { "To do": tasks, "Not converted": omissions }, 4);
}

/** Adds the nodes of the spec to `inventory`, unless the inventory predates specs and so lists every node. */
async function resolveCluster(
  inventory: Inventory,
  reader: VariableReader,
  file: string,
): Promise<ClusterSettings & { distro: string }> {
  const [[, controller] = []] = groupHostsByRole(inventory).controllers;
  const isListed = controller !== undefined && !controller.target_order;
  const specText = isListed && controller.ansible_host ? undefined : reader.getValue(["kubeinit_spec"]);
  const spec = specText ? parseSpec(specText) : undefined;
  // The inventories before October 2020 name the distribution only in their groups.
  const [groupDistro] = inventory.keys().flatMap((name) => /^(?!all_)[a-z0-9]+(?=_master_nodes$)/.exec(name) ?? []);
  const declaredDistro = reader.getValue(["kubeinit_inventory_cluster_distro", "kubeinit_inventory_distro"]);
  const distro = (spec?.distro ?? declaredDistro ?? groupDistro ?? "okd").toLowerCase();
  if (distro !== "okd" && distro !== "ocp")
    throwError(
      "file/invalid",
      `${file} is for ${toSingleLine(distro)}, not OKD.`,
      "Pass an OKD inventory or spec.",
      file,
    );
  if (spec) return { ...(await expandSpec(inventory, reader, spec)), distro };
  if (!isListed)
    throwError(
      "file/invalid",
      `${file} lists no controller nodes, so Kubeinit generates them from a spec.`,
      SPEC_HINT,
      file,
    );
  return { ...readListedCluster(reader, controller), distro };
}

function readListedCluster(reader: VariableReader, controller: Variables): ClusterSettings {
  const getSetting = (...names: string[]): string | undefined =>
    reader.getValue(names.map((name) => `kubeinit_inventory_${name}`));
  const cidr = readLegacyCidr(reader, controller);
  const lastAddress = parseCidr(cidr)?.family === 4 ? getIpv4AddressAt(cidr, -2) : undefined;
  const gateway = reader.getValue(["kubeinit_inventory_network_gateway", "gateway"], controller) ?? lastAddress;
  const baseDomain = getSetting("cluster_domain", "domain");
  return { name: getSetting("cluster_name"), baseDomain, networkName: getSetting("network_name"), cidr, gateway };
}

function groupHostsByRole(inventory: Inventory, extraVariables: Variables = {}): HostsByRole {
  const findHosts = (role: keyof typeof GROUP_PATTERNS): Hosts => {
    const groupNames = [...inventory.keys()].filter((name) => GROUP_PATTERNS[role].test(name));
    const hosts = new Map(groupNames.flatMap((name) => listHosts(inventory, name)));
    return [...hosts].map(([host, variables]) => [host, { ...variables, ...extraVariables }]);
  };
  const nodes = { controllers: findHosts("controllers"), computes: findHosts("computes"), extras: findHosts("extras") };
  const bootstrap = nodes.extras.filter(([host]) => /bootstrap/i.test(host)).slice(0, 1);
  const guests = [...nodes.controllers, ...nodes.computes, ...bootstrap];
  return { ...nodes, guests, bootstrap, hypervisors: findHosts("hypervisors"), services: findHosts("services") };
}

function buildConfig(hosts: HostsByRole, cluster: ClusterSettings, reader: VariableReader): object {
  const { name = "okdcluster", baseDomain = "kubeinit.local", networkName, cidr, gateway } = cluster;
  const targets = listTargets(hosts);
  const logins = targets.map((target) => getSshLogin(target, new Map(hosts.hypervisors).get(target)));
  const isBridged = targets.length > 1;
  const convertNodes = (nodes: Hosts): [string, object][] =>
    nodes.filter(isVirtual).map(([host, variables]) => {
      const { ansible_host: address, mac, vcpus, ram, disk } = variables;
      const hypervisor = isBridged ? toDnsLabel(getTarget(hosts, variables)) : undefined;
      const [cpus, memory] = [vcpus && (Number(vcpus) || vcpus), ram && formatKib(ram)];
      return [toDnsLabel(host), { address, mac, hypervisor, cpus, memory, disk }];
    });
  const getRange = (kind: string): string | undefined =>
    reader.getValue(["openshift", "okd", "inventory_cluster"].map((prefix) => `kubeinit_${prefix}_${kind}_cidr`));
  const ranges = { pods: getRange("pod") ?? POD_CIDR, services: getRange("service") };
  const link = isBridged
    ? { bridge: reader.getValue(["kubeinit_inventory_network_bridge"]) ?? "br0" }
    : { name: networkName, gateway };
  const uris = logins.map((login) => (login ? `qemu+ssh://${login}/system` : "qemu:///system"));
  return {
    name: toDnsLabel(name),
    baseDomain,
    hypervisors: Object.fromEntries(targets.map((target, index) => [toDnsLabel(target), { uri: uris[index] }])),
    network: { cidr, ...link, ...ranges },
    loadBalancer: { ssh: logins[0], address: isBridged ? (hosts.services[0]?.[1].ansible_host ?? gateway) : undefined },
    bootstrap: convertNodes(hosts.bootstrap)[0]?.[1],
    controllers: Object.fromEntries(convertNodes(hosts.controllers)),
    computes: Object.fromEntries(convertNodes(hosts.computes)),
  };
}

/** The settings that the user must add or check. */
function listTasks(hosts: HostsByRole, { name }: ClusterSettings, distro: string): string[] {
  const [targets, hypervisors] = [listTargets(hosts), new Map(hosts.hypervisors)];
  const logins = targets.map((target) => getSshLogin(target, hypervisors.get(target)));
  const unresolved = targets.filter((target, index) => logins[index] === `root@${target}`);
  const defaulted = Object.entries({ cpus: "vcpus", memory: "ram", disk: "disk" })
    .filter(([, key]) => hosts.guests.some(([, variables]) => !variables[key]))
    .map(([setting]) => setting)
    .concat(name ? [] : "name");
  return [
    "installer: set either path, or version and sha256",
    "sshKey: required to gather bootstrap logs",
    distro === "ocp" && "pullSecret: required by OpenShift",
    defaulted.length > 0 &&
      `${defaulted.join(", ")}: not in the inventory, so defaults replace the values of Kubeinit's playbook`,
    unresolved.length > 0 &&
      `hypervisors: no address is known for ${formatList(unresolved)}; pass -e hypervisor_hosts_spec, or correct uri and loadBalancer.ssh`,
    targets.length > 1 && "network.bridge: OVN is not used; set a bridge that spans the hypervisors, with DHCP and DNS",
    targets.length > 1 && "loadBalancer.address: add this address to HAProxy's host",
    logins[0] && "loadBalancer.publicAddress: required unless this machine has a route to the subnet",
  ].flatMap((task) => task || []);
}

function listOmittedHosts(inventory: Inventory, hosts: HostsByRole): string[] {
  const targets = listTargets(hosts);
  const knownHosts = new Map(Object.values(hosts).flat());
  const hostsByReason = {
    "only virtual nodes are supported": hosts.guests.filter((node) => !isVirtual(node)),
    "libvirt's DNS and HAProxy replace this node; its other services are not installed": hosts.services,
    "add this node to extraNodes, with an image": hosts.extras.filter((node) => !hosts.bootstrap.includes(node)),
    "no node targets this hypervisor": hosts.hypervisors.filter(([host]) => !targets.includes(host)),
  };
  const lines = Object.entries(hostsByReason).flatMap(([reason, group]) => group.map(([host]) => `${host}: ${reason}`));
  for (const [name, { hosts: members, ignoredKeys = [] }] of inventory) {
    const reason = GROUP_OMISSION_REASONS.find(([pattern]) => pattern.test(name))?.[1] ?? `unknown group ${name}`;
    lines.push(...members.keys().flatMap((host) => (knownHosts.has(host) ? [] : [`${host}: ${reason}`])));
    if (ignoredKeys.length > 0)
      lines.push(`${formatList(ignoredKeys)}: not under ${name}.hosts, so Ansible skips it too`);
  }
  return lines;
}

function listOmittedVariables(hosts: HostsByRole, reader: VariableReader): string[] {
  for (const [, variables] of [...hosts.guests, ...hosts.hypervisors]) reader.addKeys(variables);
  const keysByReason = Map.groupBy(
    reader.listUnusedKeys().filter((key) => !HOST_VARIABLE.test(key)),
    (key) => OMISSION_REASONS.find(([pattern]) => pattern.test(key))?.[1] ?? "no equivalent setting",
  );
  return [...keysByReason].map(([reason, names]) => `${names.join(", ")}: ${reason}`);
}

function isVirtual([, { type = "virtual" }]: Hosts[number]): boolean {
  return type.toLowerCase() === "virtual";
}

function listTargets(hosts: HostsByRole): string[] {
  return [...new Set(hosts.guests.filter(isVirtual).map(([, variables]) => getTarget(hosts, variables)))];
}

function getTarget({ hypervisors }: HostsByRole, { target }: Variables): string {
  return target ?? hypervisors[0]?.[0] ?? "localhost";
}

/** Undefined for the local machine. */
function getSshLogin(target: string, variables: Variables = {}): string | undefined {
  const { ansible_host: alias = target, ansible_user: defaultUser = "root", ansible_port: port } = variables;
  const { ssh_hostname: host = alias, ssh_username: user = defaultUser } = variables;
  const isLocal = variables.ansible_connection === "local" || (!port && ["localhost", "127.0.0.1"].includes(host));
  return isLocal ? undefined : `${user}@${host}${port ? `:${port}` : ""}`;
}

function formatKib(kib: string): string {
  const mib = Math.ceil(Number(kib) / 1024);
  return !mib ? kib : mib % 1024 ? `${mib}MiB` : `${mib / 1024}GiB`;
}

function toDnsLabel(name: string): string {
  return name.toLowerCase().replace(/[^a-z0-9]+/g, "-");
}
