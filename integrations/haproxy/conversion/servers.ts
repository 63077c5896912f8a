// Models the servers and locations that ingress-nginx derives from Ingresses.
import type { Ingress, IngressPath } from "../../../kubernetes/kinds.ts";
import { getNamespacedName } from "../../../kubernetes/objects.ts";
import { isTrue, splitList } from "../../ingress-nginx/annotations.ts";
import type { IngressContext } from "./contract.ts";

export interface Route {
  host: string;
  path: IngressPath;
}

export interface Location<Source> {
  /** The path in nginx's configuration. */
  path: string;
  isExact: boolean;
  /** The path as the Ingress has it. Undefined for the implicit `/` of a server. */
  ingressPath?: IngressPath;
  /** Undefined if nginx's default backend answers. */
  backend?: IngressPath["backend"];
  /** The Ingress whose annotations apply. Undefined for the implicit `/` of the default server. */
  source?: Source;
  /** The location of an Ingress without rules, to which nginx applies no redirect and no rewrite. */
  isCatchAll?: boolean;
}

export interface Server<Source> {
  /** Empty for the default server. */
  host: string;
  /** The Ingresses with a rule for the host, oldest first, without canaries. */
  sources: Source[];
  /** Longest first, which is the order in which nginx tries regex locations. */
  locations: Location<Source>[];
  /** Every location is `~* "^path"`. */
  isRegex: boolean;
  hasCertificate: boolean;
  /** The server only redirects to this host. */
  redirectHost?: string;
}

interface HasContext {
  context: IngressContext;
}

export function listRoutes({ spec }: Ingress): Route[] {
  return (spec?.rules ?? []).flatMap(({ host = "", http }) => (http?.paths ?? []).map((path) => ({ host, path })));
}

export function listHosts({ spec }: Ingress): string[] {
  const hosts = new Set(spec?.rules?.map(({ host = "" }) => host));
  return hosts.size === 0 && spec?.defaultBackend ? [""] : [...hosts];
}

export function isCanary({ context }: HasContext): boolean {
  return isTrue(context.nginx.canary);
}

/** nginx's order of precedence: oldest first, and then by name in reverse. */
export function sortByPrecedence<Source extends HasContext>(sources: Source[]): Source[] {
  const keyed = sources.map((source) => {
    const { ingress } = source.context;
    return {
      source,
      time: Date.parse(ingress.metadata.creationTimestamp) || Infinity,
      name: getNamespacedName(ingress),
    };
  });
  return keyed.sort((a, b) => a.time - b.time || compareDescending(a.name, b.name)).map(({ source }) => source);
}

function compareDescending(a: string, b: string): number {
  return Number(a < b) - Number(a > b);
}

/** `sources` are in order of precedence. An alias is a server of its own, with the same locations. */
export function buildServers<Source extends HasContext>(sources: Source[]): Server<Source>[] {
  const routesByHost = new Map<string, Map<Source, IngressPath[]>>();
  for (const source of sources.filter((item) => !isCanary(item))) {
    const { ingress } = source.context;
    for (const host of listHosts(ingress)) routesByHost.getOrInsert(host, new Map()).set(source, []);
    for (const { host, path } of listRoutes(ingress)) routesByHost.get(host)?.get(source)?.push(path);
  }
  const servers = new Map([...routesByHost].map(([host, paths]) => [host, buildServer(host, paths)]));
  const primaries = [...servers.values()];
  for (const server of [...primaries.flatMap(listAliasServers), ...primaries.flatMap(listRedirectServers)])
    servers.getOrInsert(server.host, server);
  return [...servers.values()].map((server) => {
    const wildcard = servers.get(server.host.replace(/^[^.]+\./, "*."));
    return wildcard?.hasCertificate ? { ...server, hasCertificate: true } : server;
  });
}

function buildServer<Source extends HasContext>(host: string, paths: Map<Source, IngressPath[]>): Server<Source> {
  const sources = [...paths.keys()];
  const root = buildRootLocation(host, sources);
  const locations = new Map([["false /", root]]);
  for (const [source, ingressPaths] of paths) {
    for (const ingressPath of ingressPaths.filter(({ backend }) => backend?.service)) {
      const [path, isExact] = [ingressPath.path || "/", ingressPath.pathType === "Exact"];
      const existing = locations.get(`${isExact} ${path}`);
      if (existing && (existing !== root || root.isCatchAll)) continue;
      locations.set(`${isExact} ${path}`, { path, isExact, ingressPath, backend: ingressPath.backend, source });
    }
  }
  const sorted = [...locations.values()].sort(
    (a, b) => Buffer.byteLength(b.path) - Buffer.byteLength(a.path) || compareDescending(a.path, b.path),
  );
  const hasCertificate = host !== "" && sources.some(({ context }) => context.ingress.spec?.tls?.length);
  return { host, sources, locations: expandPrefixes(sorted), isRegex: sorted.some(enablesRegex), hasCertificate };
}

function buildRootLocation<Source extends HasContext>(host: string, sources: Source[]): Location<Source> {
  const source = sources.find(({ context }) => host !== "" || !context.ingress.spec?.rules?.length);
  const backend = source?.context.ingress.spec?.defaultBackend;
  const isCatchAll = host === "" && backend?.service !== undefined;
  return { path: "/", isExact: false, backend: backend?.service && backend, source, isCatchAll };
}

function enablesRegex({ path, source, isCatchAll }: Location<HasContext>): boolean {
  const nginx = isCatchAll ? undefined : source?.context.nginx;
  return isTrue(nginx?.["use-regex"]) || (nginx?.["rewrite-target"] ?? path) !== path;
}

/** The prefix `/a` becomes the locations `/a/` and `= /a`, unless its own Ingress makes it a regex. */
function expandPrefixes<Source extends HasContext>(locations: Location<Source>[]): Location<Source>[] {
  const exactPaths = new Set(locations.filter(({ isExact }) => isExact).map(({ path }) => path));
  return locations.flatMap((location) => {
    const { path, isExact } = location;
    if (isExact || path === "/" || enablesRegex(location)) return location;
    const prefix = { ...location, path: path.endsWith("/") ? path : `${path}/` };
    return exactPaths.has(path) ? prefix : [prefix, { ...location, isExact: true }];
  });
}

export function listAliases({ context }: HasContext): string[] {
  return splitList(context.nginx["server-alias"]?.toLowerCase()).filter(Boolean);
}

export function isValidHost(host: string): boolean {
  return /^(\*\.)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/.test(host);
}

function listAliasServers<Source extends HasContext>(server: Server<Source>): Server<Source>[] {
  const aliases = server.sources.map(listAliases).find(({ length }) => length > 0) ?? [];
  return aliases.filter(isValidHost).map((host) => ({ ...server, host, hasCertificate: coversHost(server, host) }));
}

/** Assumes that a certificate has the names in `spec.tls`. */
function coversHost({ sources }: Server<HasContext>, host: string): boolean {
  const names = sources.flatMap(({ context }) => context.ingress.spec?.tls ?? []).flatMap(({ hosts = [] }) => hosts);
  return names.includes(host) || names.includes(host.replace(/^[^.]+\./, "*."));
}

function listRedirectServers<Source extends HasContext>({ host, locations }: Server<Source>): Server<Source>[] {
  const source = locations.find(
    (location) => location.ingressPath && isTrue(location.source?.context.nginx["from-to-www-redirect"]),
  )?.source;
  if (!source || !/^\w/.test(host)) return [];
  const from = host.startsWith("www.") ? host.slice("www.".length) : `www.${host}`;
  return [{ host: from, sources: [source], locations: [], isRegex: false, hasCertificate: false, redirectHost: host }];
}
