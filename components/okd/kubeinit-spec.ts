// Since October 2021, Kubeinit generates its nodes from `kubeinit_spec`. This module adds the same nodes to an inventory.
import { throwError } from "../../lib/diagnostics.ts";
import { getIpv4AddressAt, getPrefixLength, parseCidr } from "../../lib/ip-address.ts";
import { getGroup, type Inventory, listHosts, resolveVariables, type Variables } from "./ansible-inventory.ts";
import type { VariableReader } from "./kubeinit-variables.ts";

export interface Spec {
  distro: string;
  counts: Record<"controller" | "compute" | "hypervisor", number>;
}

export interface ClusterSettings {
  name?: string;
  baseDomain?: string;
  networkName?: string;
  cidr: string;
  gateway?: string;
}

interface Context {
  inventory: Inventory;
  reader: VariableReader;
  spec: Spec;
  /** Reads a variable of the cluster or of its network. */
  getSetting: (key: string) => string | undefined;
}

export const SPEC_PATTERN = /^([a-z0-9]+)-([a-z]+)-(\d+)-(\d+)-(\d+)(-[^/]*)?$/i;
export const SPEC_HINT = "Pass Kubeinit's spec, such as --spec okd-libvirt-3-2-1: controllers, computes, hypervisors.";
const MAX_NODE_COUNT = 1000;
/** `ram` is in KiB. */
const NODE_DEFAULTS = {
  controller: { disk: "25G", ram: "25165824", target_order: "hypervisor-01" },
  compute: { disk: "30G", ram: "8388608", target_order: "hypervisor-02,hypervisor-01" },
  extra: { disk: "20G", ram: "16777216", target_order: "hypervisor-02,hypervisor-01" },
};

export function parseSpec(text: string): Spec {
  const [, distro, driver, ...numbers] = SPEC_PATTERN.exec(text.toLowerCase()) ?? [];
  const [controller = 0, compute = 0, hypervisor = 0] = numbers.map(Number);
  const counts = { controller, compute, hypervisor };
  if (
    distro &&
    driver === "libvirt" &&
    controller > 0 &&
    hypervisor > 0 &&
    Math.max(controller + compute, hypervisor) <= MAX_NODE_COUNT
  )
    return { distro, counts };
  const message = `kubeinit_spec must name the driver libvirt, 1 to ${MAX_NODE_COUNT} nodes with a controller, and at least one hypervisor.`;
  throwError("file/invalid", message, SPEC_HINT);
}

/** Sets the address, size and target of each node. Removes the nodes that the spec excludes. */
export async function expandSpec(inventory: Inventory, reader: VariableReader, spec: Spec): Promise<ClusterSettings> {
  const { name, networkName, getSetting } = await selectCluster(inventory, reader, spec);
  const context = { inventory, reader, spec, getSetting };
  const cidr = getSetting("network") ?? readLegacyCidr(reader);
  const getAddress = (key: string, defaultOffset: number, index = 0): string => {
    const offset = Number(getSetting(key) ?? defaultOffset);
    if (parseCidr(cidr)?.family === 4 && Number.isInteger(offset)) return getIpv4AddressAt(cidr, offset + index);
    throwError("file/invalid", `network must be an IPv4 range, and ${key} an integer.`, "Correct both variables.");
  };
  const hypervisors = await addHypervisors(context);
  const extraRules = (await reader.getMaps("extra_nodes_spec")).map((rule) => ({ ...rule, when_group: "extra_nodes" }));
  const rules = [...(await reader.getMaps("cluster_nodes_spec")), ...extraRules].filter((rule) =>
    appliesToDistro(rule, spec),
  );
  let addressIndex = 0;
  for (const role of ["controller", "compute", "extra"] as const) {
    const hostnames = role === "extra" ? addExtraNodes(context, rules) : addClusterNodes(context, role);
    for (const host of hostnames) {
      const variables = resolveNodeVariables(context, role, host, rules);
      const target = variables.target_order?.split(/ *, */).find((candidate) => hypervisors.includes(candidate));
      const address = getAddress("dhcp_start_offset", 1, addressIndex++);
      getGroup(inventory, `${role}_nodes`).hosts.set(host, {
        target: target ?? hypervisors[0] ?? "",
        ...variables,
        ansible_host: address,
      });
    }
  }
  const services = getGroup(inventory, "service_nodes").hosts;
  const [service = "service"] = services.keys();
  const serviceAddress = getAddress(getSetting("nameserver_offset") ? "nameserver_offset" : "dhcp_end_offset", -3);
  services.set(service, { ansible_host: serviceAddress });
  const gateway = reader.getValue(["kubeinit_inventory_network_gateway"]) ?? getAddress("gateway_offset", -2);
  return { name, baseDomain: getSetting("cluster_domain"), networkName, cidr, gateway };
}

/** Until October 2021, the range was an address and a prefix length or netmask. `scope` has the variables of a node. */
export function readLegacyCidr(reader: VariableReader, scope?: Variables): string {
  const getValue = (suffix: string, fallbackKey: string): string | undefined =>
    reader.getValue([`kubeinit_inventory_network_${suffix}`, fallbackKey], scope);
  const [length, netmask] = [getValue("cidr", "prefix"), getValue("netmask", "netmask")];
  const [address, gateway] = [getValue("net", "kubeinit_inventory_network_address"), getValue("gateway", "gateway")];
  const cidr = length?.includes("/")
    ? length
    : `${address ?? gateway ?? "10.0.0.0"}/${length ?? getPrefixLength(netmask) ?? netmask}`;
  return parseCidr(cidr)?.family === 4 ? cidr.replace(/^[^/]+/, getIpv4AddressAt(cidr, 0)) : cidr;
}

/** The cluster and the network are pseudo-hosts. Their groups had plural names until February 2022. */
async function selectCluster(
  inventory: Inventory,
  reader: VariableReader,
  { distro }: Spec,
): Promise<Pick<Context, "getSetting"> & Pick<ClusterSettings, "name" | "networkName">> {
  const selectHost = async (
    kind: "cluster" | "network",
    defaultName: string,
    scope?: Variables,
  ): Promise<[string, Variables]> => {
    const [overrides] = await reader.getMaps(`kubeinit_${kind}_spec`);
    const { hosts } = getGroup(inventory, `kubeinit_${kind}`);
    const [listedName] = hosts.keys();
    const declaredName = reader.getValue([`${kind}_name`], { ...scope, ...overrides });
    const legacyName = reader.getValue([`kubeinit_inventory_${kind}_name`, `default_${kind}_name`]);
    const name = declaredName ?? listedName ?? legacyName ?? defaultName;
    hosts.getOrInsert(name, {});
    return [name, { ...resolveVariables(inventory, name), ...overrides }];
  };
  const [name, cluster] = await selectHost("cluster", `${distro}cluster`);
  const [networkName, network] = await selectHost("network", "kimgtnet0", cluster);
  for (const [group, host] of Object.entries({ kubeinit_cluster: name, kubeinit_network: networkName }))
    for (const suffix of ["", "s"]) inventory.get(group + suffix)?.hosts.delete(host);
  const scope = { ...cluster, ...network };
  return { name, networkName, getSetting: (key) => reader.getValue([key, `kubeinit_inventory_${key}`], scope) };
}

/** Returns the hypervisors that the spec activates. */
async function addHypervisors(context: Context): Promise<string[]> {
  const { inventory, reader, spec } = context;
  const overrides = await reader.getMaps("hypervisor_hosts_spec");
  const listed = listHosts(inventory, "hypervisor_hosts").map(([host]) => host);
  if (listed.length > 0 && listed.length < spec.counts.hypervisor) {
    const message = `kubeinit_spec has ${spec.counts.hypervisor} hypervisors, but the inventory lists ${listed.length}.`;
    throwError("file/invalid", message, "Add the hypervisors to hypervisor_hosts, or correct the spec.");
  }
  const { hosts } = getGroup(inventory, "hypervisor_hosts");
  return generateNames(context, "hypervisor").map((generatedName, index) => {
    const { host: declaredName, ...variables } = overrides[index] ?? {};
    const host = listed[index] ?? declaredName ?? generatedName;
    hosts.set(host, { ...hosts.get(host), ...variables });
    return host;
  });
}

/** Listed nodes precede the generated nodes, and Kubeinit deploys only as many as the spec says. */
function addClusterNodes(context: Context, role: "controller" | "compute"): string[] {
  const { hosts } = getGroup(context.inventory, `${role}_nodes`);
  for (const host of generateNames(context, role)) hosts.getOrInsert(host, {});
  for (const host of [...hosts.keys()].slice(context.spec.counts[role])) hosts.delete(host);
  return [...hosts.keys()];
}

function addExtraNodes({ inventory, spec }: Context, rules: Variables[]): string[] {
  const { hosts } = getGroup(inventory, "extra_nodes");
  for (const [host, variables] of hosts) if (!appliesToDistro(variables, spec)) hosts.delete(host);
  if (!hosts.keys().some((host) => /bootstrap/i.test(host))) hosts.set("bootstrap", {});
  for (const { name, when_group: group } of rules) if (name && group === "extra_nodes") hosts.getOrInsert(name, {});
  return [...hosts.keys()];
}

/** In increasing precedence: Kubeinit's defaults, the inventory, and the matching `rules` of a `*_nodes_spec`. */
function resolveNodeVariables(
  { inventory, reader, spec }: Context,
  role: keyof typeof NODE_DEFAULTS,
  host: string,
  rules: Variables[],
): Variables {
  const getDefault = (key: string, value: string): string => reader.getValue([key]) ?? value;
  const { disk, ram, target_order: targetOrder } = NODE_DEFAULTS[role];
  const variables: Variables = {
    vcpus: getDefault(`${role === "extra" ? "extra" : "cluster"}_node_vcpus`, "8"),
    disk: getDefault(`${role}_node_disk_size`, disk),
    ram: getDefault(`${role}_node_ram_size`, role === "extra" ? getDefault("bootstrap_node_ram_size", ram) : ram),
    target_order: getDefault(`${role}_node_target_order`, targetOrder),
    ...resolveVariables(inventory, host),
  };
  // From April to July 2022, `cluster_nodes_spec` also configured the extra nodes, and `inventory_nodes` had every node.
  const groups = [`${role}_nodes`, "inventory_nodes", ...(role === "extra" ? [] : ["cluster_nodes"])];
  for (const { when_group: group = "cluster_nodes", when_type: type = "virtual", name = host, ...values } of rules)
    if (groups.includes(group) && type === "virtual" && name === host) Object.assign(variables, values);
  // The extra nodes' `ram` can be a map by distribution.
  const [, distroRam] = new RegExp(`["']${spec.distro}["'] *: *["']?(\\d+)`).exec(variables.ram ?? "") ?? [];
  return distroRam ? { ...variables, ram: distroRam } : variables;
}

function appliesToDistro({ when_distro: distros, distro }: Variables, spec: Spec): boolean {
  return (distros ?? distro)?.includes(spec.distro) ?? true;
}

function generateNames({ spec, getSetting }: Context, role: keyof Spec["counts"]): string[] {
  const pattern = getSetting(`${role}_name_pattern`) ?? `${role}-%02d`;
  const [conversion, width = 0] = /%(?:0(\d))?[dis]/.exec(pattern) ?? [];
  if (!conversion) throwError("file/invalid", `${role}_name_pattern has no %d.`, `Use a pattern such as ${role}-%02d.`);
  return Array.from({ length: spec.counts[role] }, (_, index) =>
    pattern.replace(conversion, String(index + 1).padStart(Number(width), "0")),
  );
}
