// Merges Ingresses into servers, locations and backends, in the order and with the precedence of ingress-nginx's controller.
import type { IngressBackend, IngressManifest, ServiceManifest } from "../manifest-types.ts";
import { Annotations } from "./annotations.ts";
import { type Endpoint, getKey, type ObjectStore } from "./store.ts";

export const DEFAULT_HOST = "_";
export const DEFAULT_BACKEND = "upstream-default-backend";

export interface ParsedIngress extends IngressManifest {
  annotations: Annotations;
}

export interface Backend {
  name: string;
  endpoints: Endpoint[];
  /** Of the first Ingress that names the backend. They give the hash key and the canary policy. */
  annotations: Annotations;
  /** The annotations that define the affinity cookie, and the `HOST PATH` pairs at which it is set. */
  affinity?: { annotations: Annotations; locations: string[] };
  canaryName?: string;
}

export interface Location {
  path: string;
  /** The path before a slash is appended. */
  ingressPath: string;
  isExact: boolean;
  isPlaceholder: boolean;
  backendName: string;
  /** The backend of `custom-http-errors`. */
  errorBackendName: string;
  service?: IngressBackend["service"];
  ingress?: ParsedIngress;
  /** The catch-all location ignores the rewrite and redirect annotations of its Ingress. */
  ignoresRewrites?: boolean;
}

export interface Server {
  hostname: string;
  locations: Location[];
  /** The Ingresses with a rule for the host, oldest first, without canaries. */
  ingresses: ParsedIngress[];
  aliases: string[];
}

export interface Model {
  servers: Map<string, Server>;
  backends: Map<string, Backend>;
}

export function buildModel(manifests: IngressManifest[], store: ObjectStore, defaultEndpoint: Endpoint): Model {
  const ingresses = manifests
    .map((manifest) => ({ ...manifest, annotations: new Annotations(manifest.metadata.annotations) }))
    .filter(({ annotations }) => !annotations.findRejectedName())
    .sort(
      (a, b) =>
        compareText(a.metadata.creationTimestamp, b.metadata.creationTimestamp) || compareText(getKey(b), getKey(a)),
    );
  const backends = createBackends(ingresses, store);
  backends.set(DEFAULT_BACKEND, {
    name: DEFAULT_BACKEND,
    endpoints: [defaultEndpoint],
    annotations: new Annotations(),
  });
  const model = { backends, servers: createServers(ingresses.filter((ingress) => !isCanary(ingress))) };
  for (const ingress of ingresses) addLocations(model, ingress);
  for (const ingress of ingresses.filter(isCanary)) attachCanary(model, ingress);
  for (const server of model.servers.values()) {
    for (const location of server.locations) applyCustomDefaultBackend(location, backends, store);
    server.locations.sort((a, b) => b.path.length - a.path.length || compareText(b.path, a.path));
    server.locations = server.locations.flatMap((location) => splitPrefixLocation(location, server.locations));
  }
  return model;
}

/** The annotations that hold the location's rewrites and redirects. */
export function getRewriteAnnotations({ ingress, ignoresRewrites }: Location): Annotations {
  return ingress && !ignoresRewrites ? ingress.annotations : new Annotations();
}

export function getRewriteTarget(location: Location): string | undefined {
  const target = getRewriteAnnotations(location).getString("rewrite-target");
  return target === location.path ? undefined : target;
}

export function requiresRegex(location: Location): boolean {
  return Boolean(getRewriteTarget(location) ?? getRewriteAnnotations(location).getBoolean("use-regex"));
}

function compareText(a = "", b = ""): number {
  return Number(a > b) - Number(a < b);
}

function isCanary({ annotations }: { annotations: Annotations }): boolean {
  return annotations.getBoolean("canary") === true;
}

export function getBackendPort({ port }: NonNullable<IngressBackend["service"]>): string {
  return String(port?.number ?? port?.name);
}

function getBackendName(ingress: ParsedIngress, service: IngressBackend["service"]): string {
  return service ? `${ingress.metadata.namespace}-${service.name}-${getBackendPort(service)}` : DEFAULT_BACKEND;
}

interface Route extends Pick<Location, "path" | "isExact" | "backendName"> {
  host: string;
  service: NonNullable<IngressBackend["service"]>;
}

/** ImplementationSpecific is Prefix. */
function listRoutes(ingress: ParsedIngress): Route[] {
  return (ingress.spec?.rules ?? []).flatMap(({ host, http }) =>
    (http?.paths ?? []).flatMap(({ path, pathType, backend: { service } }) => {
      if (!service) return [];
      const backendName = getBackendName(ingress, service);
      return { host: host || DEFAULT_HOST, path: path || "/", isExact: pathType === "Exact", service, backendName };
    }),
  );
}

function createBackends(ingresses: ParsedIngress[], store: ObjectStore): Map<string, Backend> {
  const backends = new Map<string, Backend>();
  for (const ingress of ingresses) {
    const { annotations } = ingress;
    const addBackend = (reference: Route["service"]): void => {
      const service = store.getService(`${ingress.metadata.namespace}/${reference.name}`);
      const port = getBackendPort(reference);
      const clusterEndpoint = annotations.getBoolean("service-upstream") && getClusterEndpoint(service, port);
      const name = getBackendName(ingress, reference);
      backends.set(name, {
        name,
        annotations,
        endpoints: clusterEndpoint ? [clusterEndpoint] : store.listEndpoints(service, port),
      });
    };
    // A default backend replaces an earlier definition. A path does not.
    if (ingress.spec?.defaultBackend?.service) addBackend(ingress.spec.defaultBackend.service);
    for (const route of listRoutes(ingress)) if (!backends.has(route.backendName)) addBackend(route.service);
  }
  return backends;
}

export function getClusterEndpoint(service: ServiceManifest | undefined, backendPort: string): Endpoint | undefined {
  const address = service?.spec.clusterIP;
  const port = Number(backendPort) || service?.spec.ports?.find(({ name }) => name === backendPort)?.port;
  return address && address !== "None" && port ? { address, port } : undefined;
}

function createRootLocation(ingress?: ParsedIngress): Location {
  const service = ingress?.spec?.defaultBackend?.service;
  const backendName = ingress ? getBackendName(ingress, service) : DEFAULT_BACKEND;
  return {
    path: "/",
    ingressPath: "/",
    isExact: false,
    isPlaceholder: true,
    backendName,
    errorBackendName: DEFAULT_BACKEND,
    service,
    ingress,
  };
}

function createServers(ingresses: ParsedIngress[]): Map<string, Server> {
  const catchAll = ingresses.find(({ spec }) => spec?.defaultBackend?.service && !spec.rules?.length);
  const defaultLocation = { ...createRootLocation(catchAll), isPlaceholder: !catchAll, ignoresRewrites: true };
  const servers = new Map<string, Server>([
    [DEFAULT_HOST, { hostname: DEFAULT_HOST, locations: [defaultLocation], ingresses: [], aliases: [] }],
  ]);
  for (const ingress of ingresses) {
    for (const hostname of new Set(ingress.spec?.rules?.map(({ host }) => host || DEFAULT_HOST))) {
      const server = servers.get(hostname) ?? {
        hostname,
        locations: [createRootLocation(ingress)],
        ingresses: [],
        aliases: [],
      };
      server.ingresses.push(ingress);
      servers.set(hostname, server);
    }
  }
  for (const server of servers.values()) {
    const aliases = findServerAnnotations(server, "server-alias")?.getList("server-alias");
    server.aliases = [...new Set(aliases)].filter((alias) => !servers.has(alias)).sort();
  }
  return new Map([...servers].sort(([a], [b]) => compareText(a, b)));
}

/** For an annotation that applies to a whole host, the oldest Ingress that has it wins. */
export function findServerAnnotations(server: Server, name: string): Annotations | undefined {
  return server.ingresses.find(({ annotations }) => annotations.getString(name))?.annotations;
}

function addLocations({ servers, backends }: Model, ingress: ParsedIngress): void {
  for (const { host, ...route } of listRoutes(ingress)) {
    const server = servers.get(host) ?? servers.get(DEFAULT_HOST);
    const backend = backends.get(route.backendName);
    if (!server || !backend || isCanary(backend)) continue;
    const location = {
      ...route,
      ingressPath: route.path,
      isPlaceholder: false,
      errorBackendName: DEFAULT_BACKEND,
      ingress,
    };
    // Only the first location with the path is compared, so a third one can be a duplicate.
    const index = server.locations.findIndex(({ path }) => path === route.path);
    const existing = server.locations[index];
    if (existing?.isExact !== route.isExact) server.locations.push(location);
    else if (existing.isPlaceholder) server.locations[index] = location;
    if (ingress.annotations.getString("affinity")) {
      const locations = [host, ...server.aliases].map((name) => `${name} ${route.path}`);
      backend.affinity = {
        annotations: ingress.annotations,
        locations: [...(backend.affinity?.locations ?? []), ...locations],
      };
    }
  }
}

function attachCanary({ servers, backends }: Model, ingress: ParsedIngress): void {
  const attachBackend = (canaryName: string, locations: Location[], isMatch: (location: Location) => boolean): void => {
    const canary = backends.get(canaryName);
    if (!canary) return;
    const selfIndex = locations.findIndex(({ backendName }) => backendName === canaryName);
    const primaries = locations
      .slice(0, selfIndex < 0 ? undefined : selfIndex)
      .filter((location) => location.backendName !== DEFAULT_BACKEND && isMatch(location))
      .flatMap(({ backendName }) => backends.get(backendName) ?? [])
      .filter((primary) => !isCanary(primary));
    // The canary attaches to the backend, so it also applies to other routes to that backend. Only the first canary is used.
    for (const primary of primaries) {
      primary.canaryName ??= canaryName;
      if (ingress.annotations.getString("affinity-canary-behavior") !== "legacy") canary.affinity = primary.affinity;
    }
    if (selfIndex < 0 && primaries.length === 0) backends.delete(canaryName);
  };
  const defaultService = ingress.spec?.defaultBackend?.service;
  if (defaultService)
    attachBackend(getBackendName(ingress, defaultService), servers.get(DEFAULT_HOST)?.locations ?? [], () => true);
  for (const { host, path, isExact, backendName } of listRoutes(ingress)) {
    const locations = servers.get(host)?.locations;
    if (locations)
      attachBackend(backendName, locations, (location) => location.path === path && location.isExact === isExact);
  }
}

/** The `default-backend` annotation serves the custom errors, and all requests while the backend has no endpoint. */
function applyCustomDefaultBackend(location: Location, backends: Map<string, Backend>, store: ObjectStore): void {
  const { ingress } = location;
  const backend = backends.get(location.backendName);
  const service = store.getService(
    `${ingress?.metadata.namespace}/${ingress?.annotations.getString("default-backend")}`,
  );
  const endpoints = store.listEndpoints(service, String(service?.spec.ports?.[0]?.port));
  if (!service || !backend || backend.name === DEFAULT_BACKEND || endpoints.length === 0) return;
  const name = `custom-default-backend-${service.metadata.namespace}-${service.metadata.name}`;
  backends.set(name, { ...backend, name, endpoints });
  location.errorBackendName = name;
  if (backend.endpoints.length === 0) location.backendName = name;
}

/** The prefix `/a` becomes the locations `/a/` and `= /a`. */
function splitPrefixLocation(location: Location, siblings: Location[]): Location[] {
  if (location.path === "/" || location.isExact || requiresRegex(location)) return [location];
  const prefix = { ...location, path: location.path.replace(/\/?$/, "/") };
  const hasExactSibling = siblings.some(({ path, isExact }) => isExact && path === location.path);
  return hasExactSibling ? [prefix] : [prefix, { ...location, isExact: true }];
}
