// The cluster's block in HAProxy's config file. The schema restricts the names and addresses, so none needs escaping.
import { hash } from "node:crypto";
import type { NodeSpec, Settings } from "./settings.ts";

export type Backend = Pick<NodeSpec, "role" | "hostname" | "address">;
type ConfigParts = { before: string; after: string; owner?: string };

const PORTS = { api: 6443, "machine-config": 22623, http: 80, https: 443 };

/** `revision` names an empty backend, by which the stats of a running HAProxy show which block it has loaded. */
export function renderBlock(settings: Settings, backends: Backend[]): { text: string; revision: string } {
  const { clusterDomain, stack } = settings;
  const sections = Object.entries(PORTS).flatMap(([service, port]) => [
    `listen ${clusterDomain}:${service}`,
    ...renderDirectives(settings, port, backends).map((line) => `  ${line}`),
  ]);
  const revision = `${clusterDomain}:revision-${hash("sha256", sections.join()).slice(0, 12)}`;
  const { begin, end } = getDelimiters(clusterDomain);
  return { text: [begin + stack, ...sections, `backend ${revision}`, "  mode tcp", end, ""].join("\n"), revision };
}

/** Returns the text around the cluster's block and the stack that owns the block, or undefined if a delimiter is missing. */
export function splitConfig(config: string, clusterDomain: string): ConfigParts | undefined {
  const { begin, end } = getDelimiters(clusterDomain);
  const lines = config.split(/(?<=\n)/);
  const beginIndex = lines.findIndex((line) => line.startsWith(begin));
  const endIndex = lines.findIndex((line) => line.trimEnd() === end);
  if (beginIndex < 0 && endIndex < 0) return { before: /[^\n]$/.test(config) ? `${config}\n` : config, after: "" };
  if (beginIndex < 0 || endIndex < beginIndex) return undefined;
  const owner = lines[beginIndex]?.slice(begin.length).trim() || undefined;
  return { before: lines.slice(0, beginIndex).join(""), after: lines.slice(endIndex + 1).join(""), owner };
}

/**
 * HAProxy lets two sections bind one address, and splits the connections between them. A wildcard bind would lose its
 * connections to the cluster's block, except on the managed network's gateway, which exists only for the cluster.
 */
export function findBindConflicts(settings: Settings, otherSections: string): string[] {
  const binds = [...otherSections.matchAll(/^[ \t]*bind[ \t]+(\S+)/gm)]
    .flatMap((match) => match[1]?.split(",") ?? [])
    .map((bind) => bind.replace(/^(ipv[46]|tcp[46]?)@/, "").replace(/^(\*|0\.0\.0\.0|::|\[::\])?(:\d+)$/, "*$2"));
  const isManaged = (address: string): boolean => !settings.isBridged && address === settings.gateway;
  return Object.values(PORTS).flatMap((port) =>
    getBindAddresses(settings, port)
      .filter((address) => binds.includes(`${address}:${port}`) || (binds.includes(`*:${port}`) && !isManaged(address)))
      .map((address) => `${address}:${port}`),
  );
}

function renderDirectives(settings: Settings, port: number, backends: Backend[]): string[] {
  const [isApi, isIngress] = [port === PORTS.api, port === PORTS.http || port === PORTS.https];
  // Routers can move to any node. The health checks select the nodes that run one.
  const servers = backends.filter(({ role }) => ["controller", isIngress ? "compute" : "bootstrap"].includes(role));
  const check = `check inter 5s fastinter 1s downinter 1s fall 3 rise 2${isApi ? " check-ssl verify none" : ""}`;
  const getOptions = ({ role }: Backend): string => (role === "bootstrap" ? `${check} backup` : check);
  return [
    // `transparent` lets HAProxy start before libvirt has added the address.
    ...getBindAddresses(settings, port).map((address) => `bind ${address}:${port} transparent`),
    ...["mode tcp", "balance roundrobin", "option redispatch 1", `retries ${Math.max(servers.length, 3)}`],
    // Without `timeout check`, a check times out after its interval, which is 1 s while a server changes state.
    ...["timeout connect 5s", "timeout check 10s", "timeout client 1h", "timeout server 1h"],
    ...(isApi ? ["option httpchk GET /readyz"] : []),
    ...servers.map((server) => `server ${server.hostname} ${server.address}:${port} ${getOptions(server)}`),
  ];
}

/** Any client of the machine config server can join the cluster, so its port is not public. */
function getBindAddresses({ internalAddress, publicAddress }: Settings, port: number): string[] {
  return port === PORTS["machine-config"] ? [internalAddress] : [...new Set([internalAddress, publicAddress])];
}

/** A stored format. The stack's name follows `begin`. */
function getDelimiters(clusterDomain: string): { begin: string; end: string } {
  const begin = `# BEGIN pulumi-runbooks ${clusterDomain}, kept by the stack `;
  return { begin, end: `# END pulumi-runbooks ${clusterDomain}` };
}
