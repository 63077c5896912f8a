// Decides which paths and `request-set-header` rules lead the controller to the right backend for a route table.
import type { IngressPath } from "../../../kubernetes/kinds.ts";
import { buildCanaryFormat, type Canary } from "./canaries.ts";
import { PRIVATE_PATH } from "./frontend.ts";
import { END, getLiteralPrefix, translateLiteral, translateRegex } from "./regex.ts";
import type { Entry, Matcher, RouteTable, Source } from "./route-table.ts";
import { createGate, createResponder, getShortHash, type Upstream } from "./services.ts";

export interface NativeRoute {
  source: Source;
  host: string;
  path: string;
  pathType: string;
  upstream: Upstream;
  /** The route names a gate in place of `upstream`, unless its path is private. */
  isGated?: boolean;
}

export interface HostRouting {
  table: RouteTable;
  routes: NativeRoute[];
  /** The `routes` match more requests than the locations of their Ingresses. */
  isApproximate: boolean;
  /** A log-format expression that names the route. Defined if the controller's maps cannot select it. */
  selector?: string;
  /** The log-format expressions of the canaries, which follow the selectors. */
  canaryFormats: string[];
}

type ProxyEntry = Entry & { upstream: Upstream };
type Canaries = Map<string, Canary>;

/** The API server rejects the other paths for the type `Prefix`, or the controller's maps cannot hold them. */
const NATIVE_PATH = /^(?!.*(\/\/|\/\.\.?(\/|$)|%2f))\/[!-"$->@-~]*$/i;

export function getPrivatePath({ id }: Upstream): string {
  return PRIVATE_PATH + getShortHash(id);
}

function getMapKey(host: string, upstream: Upstream): string {
  return host.replace(/^\*/, "") + getPrivatePath(upstream);
}

export function planHostRouting(table: RouteTable, canaries: Canaries): HostRouting {
  const { host, isRegex } = table.server;
  const entries = table.entries.filter((entry): entry is ProxyEntry => entry.upstream !== undefined);
  const upstreams = new Map(entries.map(({ upstream }) => [upstream.id, upstream]));
  const canaryFormats = [...upstreams.values()].flatMap((upstream) => {
    const canary = canaries.get(upstream.id);
    const key = getMapKey(host, upstream);
    return canary
      ? buildCanaryFormat(canary, `;${key}=${getMapKey(canary.host, canary.upstream)}`, `;${key}=${key}`)
      : [];
  });
  const needsSelector = canaryFormats.length > 0 || (isRegex ? upstreams.size > 1 : !fitsMaps(entries));
  const isApproximate = isRegex || needsSelector;

  const foreignPaths = new Set(table.foreignRoutes.map(({ path }) => trimSlash(path.path ?? "")));
  const routes = entries.flatMap(({ location, upstream }): NativeRoute[] => {
    if (!location?.source) return [];
    const [base, path] = [{ source: location.source, host, upstream }, location.ingressPath?.path || "/"];
    if (!isApproximate) return [{ ...base, path, pathType: getNativePathType(location.ingressPath) }];
    const prefix = getLiteralPrefix(path);
    const pathType = path.startsWith("(/|$)", prefix.length) ? "Prefix" : "ImplementationSpecific";
    return [
      ...(foreignPaths.has(trimSlash(prefix)) ? [] : [{ ...base, path: prefix, pathType }]),
      ...(needsSelector ? [{ ...base, path: getPrivatePath(upstream), pathType: "Exact" }] : []),
    ];
  });
  const hasRoot = foreignPaths.has("") || routes.some(({ path, pathType }) => path === "/" && pathType !== "Exact");
  const fallback = hasRoot ? undefined : findFallbackRoute(table, routes);
  // The controller runs the selector only for a request that matches one of its routes.
  if (fallback) routes.push({ ...fallback, ...(needsSelector ? { path: "/", pathType: "Prefix" } : {}) });
  const selector = needsSelector ? buildSelector(host, entries) : undefined;
  const isGated = table.entries.some(({ directives }) => directives.some(({ action }) => action.startsWith("lua.")));
  return { table, routes: isGated ? routes.flatMap(addGate) : routes, isApproximate, selector, canaryFormats };
}

/**
 * While a Lua file is missing, every reload fails, but the controller still adds new routes to the running HAProxy,
 * which lacks their guard. A gate keeps such a route from reaching a backend that this process already has.
 */
function addGate(route: NativeRoute): NativeRoute[] {
  return [
    { ...route, isGated: true },
    { ...route, path: getPrivatePath(route.upstream), pathType: "Exact" },
  ];
}

/** The upstream that the Ingress names for `route`. */
export function getNamedUpstream({ source, path, upstream, isGated }: NativeRoute): Upstream {
  return isGated && !path.startsWith(PRIVATE_PATH) ? createGate(source.context.ingress, upstream) : upstream;
}

function trimSlash(path: string): string {
  return path.replace(/\/$/, "");
}

/** nginx treats `ImplementationSpecific` as `Prefix`. */
function getNativePathType(path: IngressPath | undefined): string {
  return path?.pathType === "Exact" ? "Exact" : "Prefix";
}

/** `Exact /a`, `Prefix /a` and `Prefix /a/` share a key of the controller's maps, where any of them may win. */
function fitsMaps(entries: ProxyEntry[]): boolean {
  const entriesByKey = new Map<string, ProxyEntry>();
  return entries.every((entry) => {
    const { ingressPath, source } = entry.location ?? {};
    const path = ingressPath?.path || "/";
    const first = entriesByKey.getOrInsert(ingressPath?.pathType === "Exact" ? path : trimSlash(path), entry);
    return NATIVE_PATH.test(path) && first.upstream.id === entry.upstream.id && first.location?.source === source;
  });
}

/** The route for the requests that match no other. The frontend snippet finds it by its private path. */
function findFallbackRoute({ server }: RouteTable, routes: NativeRoute[]): NativeRoute | undefined {
  const candidates = routes.filter(({ upstream }) => upstream.existence !== "missing");
  const route = candidates.find(({ source }) => source === server.sources[0]) ?? candidates[0];
  const source = route?.source ?? server.sources.find(({ isServed }) => isServed);
  if (!source) return undefined;
  const upstream = route?.upstream ?? createResponder(source.context.ingress);
  return { source, host: server.host, path: PRIVATE_PATH, pathType: "Exact", upstream };
}

/** A pattern for a selector. Undefined if `matcher` cannot be written there. */
function translateMatcher({ kind, text }: Matcher): string | undefined {
  if (kind === "regex") return translateRegex(text)?.replace(/.+/s, "(?s:.*?)(?:$&)");
  return translateLiteral(text)?.concat(kind === "exact" ? END : "");
}

/** Each converter replaces a URI that it matches with `=KEY`, which the later converters ignore. */
function buildSelector(host: string, entries: ProxyEntry[]): string {
  const hostPattern = translateLiteral(host.replace(/^\*/, ""));
  const converters = entries.flatMap(({ matcher, upstream }) => {
    const pattern = translateMatcher(matcher);
    const flags = matcher.ignoresCase ? ",i" : "";
    return pattern ? `regsub('^(?=/)${pattern}(?s:.*)','=${getMapKey(host, upstream)}'${flags})` : [];
  });
  const uri = `var(txn.host_match),concat(,txn.rb_uri),regsub('^(?:${hostPattern}(?=/)|(?s:.*))','')`;
  return `%[${[uri, ...converters].join()},regsub('^/(?s:.*)','')]`;
}
