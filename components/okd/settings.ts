import * as z from "zod";
import { parseSection, throwIfInvalid, type Violation } from "../../config/schema.ts";
import type { EntrySettings, GuestSpec } from "../../integrations/libvirt/context.ts";
import type { StoredPlacement } from "../../integrations/libvirt/former-hosts.ts";
import { checkDuplicateAddresses } from "../../integrations/libvirt/preflight.ts";
import { parseSize } from "../../integrations/libvirt/sizes.ts";
import type { SourceSettings } from "../../integrations/libvirt/sources.ts";
import { expandHome } from "../../lib/home.ts";
import { doCidrsOverlap, getIpv4AddressAt, isAssignableAddress } from "../../lib/ip-address.ts";
import { parseJson } from "../../lib/json.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { okdSchema } from "./schema.ts";

export type Role = "bootstrap" | "controller" | "compute" | "extra";
type Config = z.output<typeof okdSchema>;

/** `hostname` is the Node's name. Only an extra node has source settings. */
export type NodeSpec = GuestSpec & Partial<SourceSettings> & { role: Role; hypervisor: string; address: string };

export interface Settings extends Config, EntrySettings {
  /** `NAME.BASEDOMAIN`. */
  clusterDomain: string;
  nodes: NodeSpec[];
  gateway: string;
  /** The load balancer's address for the nodes. */
  internalAddress: string;
  /** The load balancer's address for other clients. */
  publicAddress: string;
  storedPlacements: StoredPlacement[];
  storedLoadBalancers: Config["loadBalancer"][];
}

/** A cluster with several controllers has two routers, which cannot share a node. */
export const ROUTER_COUNT = 2;

const nodeNamesSchema = z.record(z.string(), z.unknown()).default({});
/** Reads only these keys, because an older release may have accepted other values for the rest. */
const storedSchema = z.object({
  ...okdSchema.pick({ name: true, hypervisors: true }).shape,
  ...{ controllers: nodeNamesSchema, computes: nodeNamesSchema, extraNodes: nodeNamesSchema },
});

export function resolveSettings(
  entry: string,
  input: unknown,
  stack: string,
  stackId?: string,
  storedConfigs: unknown[] = [],
): Settings {
  const config = parseSection(entry, okdSchema, input);
  const { name, network, loadBalancer, kubeconfigFile, kustomize } = config;
  const gateway = network.gateway ?? getIpv4AddressAt(network.cidr, 1);
  const internalAddress = loadBalancer.address ?? gateway;
  const settings: Settings = {
    ...config,
    ...{ stack, stackId, entry, gateway, internalAddress },
    nodes: listNodes(config),
    storedPlacements: storedConfigs.flatMap(parseStoredPlacement),
    storedLoadBalancers: storedConfigs.flatMap(parseStoredLoadBalancer),
    isBridged: network.bridge !== undefined,
    publicAddress: loadBalancer.publicAddress ?? internalAddress,
    clusterDomain: `${name}.${config.baseDomain}`,
    networkName: network.bridge ?? network.name ?? name,
    installDir: expandHome(config.installDir),
    kubeconfigFile: kubeconfigFile && expandHome(kubeconfigFile),
    kustomize: kustomize && { ...kustomize, path: expandHome(kustomize.path) },
  };
  const duplicates = checkDuplicateAddresses([...settings.nodes, { name: "loadBalancer", address: internalAddress }]);
  throwIfInvalid(entry, [...validateCluster(settings), ...validateNodes(settings)], duplicates);
  return settings;
}

export function getNodesByRole<Node extends { role: Role }>({ nodes }: { nodes: Node[] }, ...roles: Role[]): Node[] {
  return nodes.filter(({ role }) => roles.includes(role));
}

/** The installer places the router of a single controller on that controller, and the router tolerates no taint. */
export function needsSchedulableControllers(settings: Settings): boolean {
  const { controller = [], compute = [] } = Object.groupBy(settings.nodes, ({ role }) => role);
  return controller.length === 1 || compute.length < ROUTER_COUNT;
}

function parseStoredPlacement(config: unknown): StoredPlacement[] {
  const { data } = storedSchema.safeParse(config);
  if (!data) return [];
  const hostnames = [data.controllers, data.computes, data.extraNodes].flatMap((nodes) => Object.keys(nodes));
  const uris = Object.values(data.hypervisors).map(({ uri }) => uri);
  return [{ uris, domainNames: hostnames.map((hostname) => `${data.name}-${hostname}`) }];
}

function parseStoredLoadBalancer(config: unknown): Config["loadBalancer"] | [] {
  return okdSchema.shape.loadBalancer.safeParse(isPlainObject(config) ? config.loadBalancer : undefined).data ?? [];
}

function listNodes({ name, hypervisors, bootstrap, controllers, computes, extraNodes }: Config): NodeSpec[] {
  const hypervisorNames = Object.keys(hypervisors);

  const toNodeSpecs = (role: Role, nodes: Config["controllers"]): NodeSpec[] =>
    Object.entries(nodes).map(([hostname, { memory, disk, hypervisor, ...node }]) => ({
      ...{ ...node, role, hostname, name: `${name}-${hostname}`, running: true, autostart: true },
      // With several hypervisors, the default is not a valid name, which `validateNodes` reports.
      hypervisor: hypervisor ?? hypervisorNames.join(),
      memoryBytes: parseSize(memory),
      diskBytes: parseSize(disk),
    }));
  return [
    ...toNodeSpecs("bootstrap", { bootstrap }),
    ...toNodeSpecs("controller", controllers),
    ...toNodeSpecs("compute", computes),
    ...toNodeSpecs("extra", extraNodes),
  ];
}

function validateCluster({
  hypervisors,
  isBridged,
  loadBalancer,
  network,
  gateway,
  pullSecret,
}: Settings): Violation[] {
  const uris = Object.values(hypervisors).map(({ uri }) => uri);
  const isGatewayValid = isAssignableAddress(network.cidr, gateway) || network.cidr.startsWith(`${gateway}/`);
  const pullSecretJson = pullSecret === undefined ? { auths: {} } : parseJson(pullSecret);
  return [
    uris.length > 1 && !isBridged && "several hypervisors require network.bridge",
    new Set(uris).size < uris.length && "two hypervisors have the same uri",
    isBridged && !loadBalancer.address && "network.bridge requires loadBalancer.address",
    !isGatewayValid && `the gateway ${gateway} is not in network.cidr`,
    doCidrsOverlap(network.cidr, network.pods) && "network.cidr overlaps network.pods",
    doCidrsOverlap(network.cidr, network.services) && "network.cidr overlaps network.services",
    !(isPlainObject(pullSecretJson) && isPlainObject(pullSecretJson.auths)) && "pullSecret is not JSON with auths",
  ];
}

function validateNodes({ nodes, hypervisors, isBridged, network: { cidr }, gateway }: Settings): Violation[] {
  const hypervisorNames = Object.keys(hypervisors);
  const subnet = cidr.replace(/^[^/]+/, isBridged ? getIpv4AddressAt(cidr, 0) : gateway);
  return nodes.flatMap(({ hostname, hypervisor, address }, index) => [
    nodes.findIndex((other) => other.hostname === hostname) < index && `two nodes are named ${hostname}`,
    ["api", "api-int", "apps"].includes(hostname) && `the name ${hostname} is reserved for the load balancer`,
    !hypervisorNames.includes(hypervisor) &&
      `the hypervisor of ${hostname} must be one of ${hypervisorNames.join(", ")}`,
    !isAssignableAddress(subnet, address) && `the address ${address} of ${hostname} is not assignable in ${cidr}`,
  ]);
}
