// Distributes the route tables of all hosts to the Ingresses that carry them as paths, headers and backend snippets.
import { compareVersions } from "../controller.ts";
import { buildBackendSnippet, type Program } from "./backend-snippet.ts";
import { attachCanaries, type Canary } from "./canaries.ts";
import { getServerId, type Guard, PRIVATE_PATH } from "./frontend.ts";
import { getPrivatePath, type HostRouting, type NativeRoute, planHostRouting } from "./native-routes.ts";
import { assignPools, listServiceIds, MAX_SNIPPETS_PER_BACKEND, type Pool, replaceFallback } from "./pools.ts";
import type { Entry, RouteTable, Source } from "./route-table.ts";
import { isCanary } from "./servers.ts";
import { canBeStandalone } from "./services.ts";

/** What one converted Ingress carries. */
export interface Placement {
  source: Source;
  /** The Ingress whose backend settings apply: `source`, or the primary of a canary. */
  primary: Source;
  routes: NativeRoute[];
  hosts: Set<HostRouting>;
  guards: Set<Guard>;
  /** The value of the route header. */
  routeHeader?: string;
  snippetLines: string[];
  isStandalone: boolean;
  /** The backend is shared by too many Ingresses for a controller that uses only one of their snippets. */
  needsVersion?: boolean;
  /** Defined if a generated Ingress carries the snippet for all Ingresses with the same rules on one Service. */
  pool?: Pool;
}

const OTHER_BACKEND = [{ keyword: "http-request", action: "deny deny_status 503" } as const];

/** Whether the controller may use only the snippet of the oldest Ingress of a backend. */
export function mayIgnoreSnippets(version: string | undefined): boolean {
  return version === undefined || compareVersions(version, "3.2.13") >= 0;
}

/** `foreignServiceIds` are the Services of the Ingresses that are not converted. */
export function placeRouteTables(
  sources: Source[],
  tables: RouteTable[],
  foreignServiceIds: Set<string>,
): Map<Source, Placement> {
  const tablesByHost = new Map(tables.map((table) => [table.server.host, table]));
  const canaries = attachCanaries(sources.filter(isCanary), tablesByHost);
  const hosts = tables.map((table) => planHostRouting(table, canaries));
  const placements = new Map(sources.map((source) => [source, createPlacement(source)]));
  for (const host of hosts) addHostRoutes(host, canaries, placements);

  const programs = new Map(hosts.map((host) => [host, buildPrograms(host, canaries)]));
  const usersByService = new Map<string, Placement[]>();
  for (const placement of placements.values())
    for (const serviceId of listServiceIds(placement)) usersByService.getOrInsert(serviceId, []).push(placement);
  const listPrograms = (placement: Placement, serviceIds = listServiceIds(placement)): Program[] =>
    [...placement.hosts].flatMap((host) => serviceIds.flatMap((id) => programs.get(host)?.get(id) ?? []));

  const isShared = (id: string): boolean => foreignServiceIds.has(id) || usersByService.get(id)?.length !== 1;
  for (const placement of placements.values())
    placement.isStandalone = canBeStandalone(placement.source.context) && listServiceIds(placement).some(isShared);
  const isCrowded = (placement: Placement): boolean =>
    !placement.isStandalone &&
    listServiceIds(placement).some((id) => (usersByService.get(id)?.length ?? 0) > MAX_SNIPPETS_PER_BACKEND);
  for (const [placement, pool] of assignPools([...placements.values()], programs, isCrowded))
    addToPool(placement, pool);
  const snippets = new Map<string, string[]>();
  for (const placement of placements.values()) {
    if (placement.pool || placement.routes.length === 0) continue;
    const needsAll = !placement.isStandalone && mayIgnoreSnippets(placement.source.context.controllerVersion);
    const siblingPrograms = listServiceIds(placement).flatMap((id) => {
      const users = usersByService.get(id) ?? [];
      if (!needsAll || users.length === 1) return [];
      placement.needsVersion ||= users.length > MAX_SNIPPETS_PER_BACKEND;
      return placement.needsVersion ? [] : users.flatMap((user) => listPrograms(user, [id]));
    });
    const allPrograms = [...new Set([...listPrograms(placement), ...siblingPrograms])];
    const [{ backendLines }, isGuarded] = [placement.primary.rules, placement.guards.has("always")];
    const { namespace } = placement.source.context.ingress.metadata;
    const programNames = allPrograms.map(({ serverId, serviceName }) => `${serverId} ${serviceName}`);
    const key = [namespace, isGuarded, ...programNames, ...backendLines].join("\n");
    placement.snippetLines = snippets.getOrInsertComputed(key, () =>
      buildBackendSnippet(allPrograms, backendLines, isGuarded),
    );
    placement.routeHeader = buildRouteHeader(placement);
  }
  return placements;
}

function createPlacement(source: Source): Placement {
  return {
    source,
    primary: source,
    routes: [],
    hosts: new Set(),
    guards: new Set(),
    snippetLines: [],
    isStandalone: false,
  };
}

function addHostRoutes(host: HostRouting, canaries: Map<string, Canary>, placements: Map<Source, Placement>): void {
  const { entries, hasServerGuard } = host.table;
  const protectedEntries = entries.filter(({ guard }) => guard === "always");
  // No route of its own stands for a location that denies every request.
  const guardsAll = host.isApproximate || hasServerGuard || protectedEntries.some(({ upstream }) => !upstream);
  for (const route of host.routes) {
    const placement = placements.get(route.source);
    placement?.routes.push(route);
    placement?.hosts.add(host);
    if (guardsAll) placement?.guards.add("always");
    // `/a/../b` would take a request outside the path that the Ingress publishes.
    else if (protectedEntries.length > 0 || route.path !== "/") placement?.guards.add("ambiguous");
  }
  for (const { guard, location, upstream } of entries) {
    if (guard && location?.source) placements.get(location.source)?.guards.add(guard);
    const canary = upstream && canaries.get(upstream.id);
    const placement = canary && placements.get(canary.source);
    if (!placement) continue;
    placement.primary = canary.primary;
    placement.hosts.add(host);
    placement.guards.add("always");
    placement.routes.push({ ...canary, path: getPrivatePath(canary.upstream), pathType: "Exact" });
  }
}

/** Returns the program of each Service that may get requests for `host`. */
function buildPrograms({ table, routes }: HostRouting, canaries: Map<string, Canary>): Map<string, Program> {
  const ownEntries = new Map(routes.map(({ upstream }) => [upstream.serviceId, new Set<Entry>()]));
  for (const entry of table.entries)
    for (const upstream of [entry.upstream, entry.upstream && canaries.get(entry.upstream.id)?.upstream])
      if (upstream) ownEntries.getOrInsert(upstream.serviceId, new Set()).add(entry);
  const indexes = new Map(table.entries.map((entry, index) => [entry, index]));
  const common = table.entries.filter(({ upstream }) => !upstream);
  // If the controller has no route for an entry, a wider location of another Service must not take its requests.
  const reserved = new Set(
    table.entries.filter(({ upstream, guard }) => upstream && (guard === "always" || upstream.existence === "missing")),
  );
  const listCovered = indexCoveredEntries(table.entries.filter(({ upstream }) => upstream));
  const programs = [...ownEntries].map(([serviceId, own]) => {
    // The open paths of other Ingresses are not reserved, so that deleting such an Ingress releases them.
    const sources = new Set(own.values().map(({ location }) => location?.source));
    const shadowing = [...new Set(own.values().flatMap(listCovered))].filter(
      (entry) => !own.has(entry) && (reserved.has(entry) || sources.has(entry.location?.source)),
    );
    const entries = [...common, ...own, ...shadowing]
      .sort((a, b) => (indexes.get(a) ?? 0) - (indexes.get(b) ?? 0))
      .map((entry) => (entry.upstream && !own.has(entry) ? { ...entry, directives: OTHER_BACKEND } : entry));
    const serviceName = serviceId.slice(serviceId.indexOf("/") + 1);
    return [serviceId, { serverId: getServerId(table.server.host), serviceName, entries }] as const;
  });
  return new Map(programs);
}

/** Returns a function that lists the `entries` that take precedence over an entry for some of its requests. */
function indexCoveredEntries(entries: Entry[]): (wider: Entry) => Entry[] {
  const entriesByPrefix = new Map<string, Entry[]>();
  for (const entry of entries)
    for (const { index } of entry.matcher.text.matchAll(/\//g))
      entriesByPrefix.getOrInsert(entry.matcher.text.slice(0, index + 1), []).push(entry);
  return (wider) => {
    const { kind, text } = wider.matcher;
    if (kind === "regex") return entries.slice(0, entries.indexOf(wider));
    return (kind === "prefix" && entriesByPrefix.get(text)) || [];
  };
}

function buildRouteHeader({ routes, hosts }: Placement): string | undefined {
  if (routes.every(({ path }) => path.startsWith(PRIVATE_PATH))) return undefined;
  const selectors = [...hosts].flatMap(({ selector }) => selector ?? []);
  return [...selectors, ...[...hosts].flatMap(({ canaryFormats }) => canaryFormats)].join("") || undefined;
}

function addToPool(placement: Placement, pool: Pool): void {
  if (placement.routes.some(({ path }) => path === PRIVATE_PATH)) placement.guards.add("always");
  const routes = placement.routes.map(replaceFallback);
  Object.assign(placement, { pool, routes, routeHeader: pool.id, isStandalone: false, needsVersion: true });
}
