// Compiles a server of nginx to an ordered list of entries, of which the first match handles a request.
import { isTrue } from "../../ingress-nginx/annotations.ts";
import {
  type Directive,
  HOST_VARIABLE,
  type IngressContext,
  type IngressRules,
  type LocationContext,
  REQUEST_URI_VARIABLE,
  type RuleSet,
  type SnippetLocation,
} from "./contract.ts";
import { GUARD_VARIABLE, REROUTED_VARIABLE } from "./frontend.ts";
import { hasNativeProtection } from "./prefixes.ts";
import { escapeFormat, escapeRegex, quoteWord } from "./rules/escape.ts";
import { convertLocation, convertServerSnippet } from "./rules/index.ts";
import type { Location, Route, Server } from "./servers.ts";
import { createResponder, type ServiceBackend, type Upstream } from "./services.ts";

/** An Ingress that nginx serves, or served until its conversion. */
export interface Source {
  context: IngressContext;
  rules: IngressRules;
  /** False if the Ingress has errors or is omitted. Its locations then deny every request. */
  isServed: boolean;
  resolveUpstream: (backend: ServiceBackend) => Upstream;
}

export interface Matcher {
  kind: "exact" | "prefix" | "regex";
  /** A path, or a PCRE pattern. */
  text: string;
  ignoresCase?: boolean;
}

export interface Entry extends RuleSet {
  matcher: Matcher;
  /** Undefined if `directives` answer every request, which any backend of the host can do. */
  upstream?: Upstream;
  location?: Location<Source>;
  /** Answers 404, but only to requests that came through a converted Ingress. */
  isFallback?: boolean;
}

export interface RouteTable {
  server: Server<Source>;
  entries: Entry[];
  /** The routes of the host that belong to Ingresses that are not converted. */
  foreignRoutes: Route[];
  /** The host has a protection that no single Ingress's routes cover. */
  hasServerGuard: boolean;
}

const ROOT: Matcher = { kind: "prefix", text: "/" };
const SCHEME = "%[ssl_fc,iif(https,http)]";
const DENY_IF_REROUTED = createRequestRule("deny deny_status 403", `{ var(${REROUTED_VARIABLE}) -m found }`);
const DENY_IF_GUARDED = createRequestRule("deny deny_status 403", `{ var(${GUARD_VARIABLE}) -m found }`);
/** The annotations that nginx does not apply to an Ingress without rules. */
const REDIRECT_OR_REWRITE = /^(rewrite-target|use-regex|app-root|force-ssl-redirect|(permanent|temporal)-redirect)$/;

function createRequestRule(action: string, ...conditions: string[]): Directive {
  return { keyword: "http-request", action, conditions };
}

export function buildRouteTable(server: Server<Source>, foreignRoutes: Route[]): RouteTable {
  if (server.redirectHost !== undefined)
    return { server, entries: [buildHostRedirect(server, server.redirectHost)], foreignRoutes, hasServerGuard: false };
  const snippetSource = server.sources.find(({ context }) => context.nginx["server-snippet"]);
  const serverSnippet = snippetSource?.context.nginx["server-snippet"];
  const shared = { isRegex: server.isRegex, hasCertificate: server.hasCertificate, serverSnippet };
  const snippet = snippetSource && convertServerSnippet({ ...snippetSource.context, ...shared, path: "/" });

  const locationEntries = server.locations.map((location) => buildLocationEntry(location, shared, server.sources[0]));
  const snippetEntries = snippet?.locations.map(buildSnippetEntry) ?? [];
  const foreignEntries = foreignRoutes.flatMap((route) => listForeignEntries(route, server.isRegex));
  const prelude = snippet?.directives ?? [];
  const stopPrefixes = snippet?.locations.filter(({ modifier }) => modifier === "^~").map(({ path }) => path) ?? [];
  const entries = [
    ...listAppRootEntries(server),
    ...sortEntries(snippetEntries, [...locationEntries, ...foreignEntries], stopPrefixes),
  ].map((entry) => (prelude.length > 0 ? { ...entry, directives: [...prelude, ...entry.directives] } : entry));
  const hasServerGuard = [snippet, ...snippetEntries].some((rules) => rules?.guard === "always");
  return { server, entries, foreignRoutes, hasServerGuard };
}

function buildLocationEntry(
  location: Location<Source>,
  shared: Omit<LocationContext, keyof IngressContext | "path">,
  firstSource: Source | undefined,
): Entry {
  const { path, isExact, source, isCatchAll } = location;
  const service = location.backend?.service;
  const matcher: Matcher = shared.isRegex
    ? { kind: "regex", text: `^${path}`, ignoresCase: true }
    : { kind: isExact ? "exact" : "prefix", text: path };
  const notFound = createRequestRule("deny deny_status 404");
  if (!source?.isServed) {
    if (service) return { matcher, location, directives: [createRequestRule("deny deny_status 503")], guard: "always" };
    // Only nginx's defaults, such as HSTS, apply.
    const defaults = firstSource && convertLocation({ ...firstSource.context, ...shared, path, nginx: {} });
    return { matcher, location, directives: [...(defaults?.directives ?? []), notFound], isFallback: true };
  }
  const context = { ...source.context, ...shared, path };
  if (isCatchAll) {
    const entries = Object.entries(context.nginx).filter(([name]) => !REDIRECT_OR_REWRITE.test(name));
    context.nginx = { ...Object.fromEntries(entries), "ssl-redirect": "false" };
  }
  const { directives, guard, isTerminal } = convertLocation(context);
  if (!service) return { matcher, location, directives: [...directives, notFound], isFallback: true };
  const resolved = source.resolveUpstream(service);
  const upstream = isTerminal && resolved.existence !== "present" ? createResponder(context.ingress) : resolved;
  if (!hasNativeProtection(context.haproxy)) return { matcher, location, directives, guard, upstream };
  return { matcher, location, directives: [DENY_IF_REROUTED, ...directives], guard: "always", upstream };
}

function buildSnippetEntry({ modifier, path, directives, guard }: SnippetLocation): Entry {
  const kind = modifier === "=" ? "exact" : modifier.startsWith("~") ? "regex" : "prefix";
  return { matcher: { kind, text: path, ignoresCase: modifier === "~*" }, directives, guard };
}

/** A foreign route gets none of the converted rules. Its own rules ran only if the raw path selected it. */
function listForeignEntries({ path: { path, pathType } }: Route, isRegex: boolean): Entry[] {
  const trimmed = pathType === "Exact" ? (path ?? "/") : (path ?? "").replace(/\/$/, "");
  const matchers: Matcher[] = trimmed ? [{ kind: "exact", text: trimmed }] : [];
  if (pathType !== "Exact")
    matchers.push({ kind: "prefix", text: pathType === "Prefix" ? `${trimmed}/` : trimmed || "/" });
  return matchers.map(({ kind, text }) => ({
    matcher: isRegex
      ? { kind: "regex", text: `^${escapeRegex(text)}${kind === "exact" ? "\\z" : ""}` }
      : { kind, text },
    directives: [DENY_IF_GUARDED],
  }));
}

/** nginx tries exact locations, a longest prefix that has `^~`, regex locations in order, and the longest prefix. */
function sortEntries(snippetEntries: Entry[], entries: Entry[], stopPrefixes: string[]): Entry[] {
  const getLength = ({ matcher, location, isFallback }: Entry): number =>
    isFallback ? 0 : (location?.ingressPath?.path ?? matcher.text.replace(/^\^|\\z?/g, "")).length;
  // The locations are in order already. The sort only inserts the foreign entries.
  const hasForeignEntry = entries.some(({ location }) => !location);
  const ordered = hasForeignEntry ? entries.toSorted((a, b) => getLength(b) - getLength(a)) : entries;
  const {
    exact = [],
    regex = [],
    prefix = [],
  } = Object.groupBy([...snippetEntries, ...ordered], ({ matcher }) => matcher.kind);
  prefix.sort((a, b) => b.matcher.text.length - a.matcher.text.length);
  const stopEntries = snippetEntries
    .filter(({ matcher }) => matcher.kind === "prefix" && stopPrefixes.includes(matcher.text))
    .map((entry): Entry => {
      const { text } = entry.matcher;
      const longer = prefix.filter(({ matcher }) => matcher.text !== text && matcher.text.startsWith(text));
      const exclusions = longer.map(({ matcher }) => `(?!${escapeRegex(matcher.text)})`).join("");
      return { ...entry, matcher: { kind: "regex", text: `^${exclusions}${escapeRegex(text)}` } };
    });
  return [...exact, ...listSlashRedirects([...exact, ...prefix]), ...stopEntries, ...regex, ...prefix];
}

/** nginx redirects `/a` to a proxied location `/a/`, unless `/a` is a location too. */
function listSlashRedirects(entries: Entry[]): Entry[] {
  const paths = new Set(entries.map(({ matcher }) => matcher.text));
  return entries.flatMap(({ matcher: { text }, location, directives }): Entry | [] => {
    const path = text.slice(0, -1);
    if (!location?.ingressPath || !path || !text.endsWith("/") || paths.has(path)) return [];
    paths.add(path);
    const isRelative = isTrue(location.source?.context.nginx["relative-redirects"]);
    const query = `%[var(${REQUEST_URI_VARIABLE}),regsub("^[^?]*([?]$)?",)]`;
    const target = `${isRelative ? "" : `${SCHEME}://%[var(${HOST_VARIABLE})]`}${escapeFormat(encodeURI(text))}${query}`;
    const responseRules = directives.filter(
      ({ keyword, action, conditions }) =>
        keyword === "http-after-response" || (action.startsWith("set-var") && !conditions?.length),
    );
    const redirect = createRequestRule(`return status 301 hdr location ${quoteWord(target)}`);
    return { matcher: { kind: "exact", text: path }, directives: [...responseRules, redirect] };
  });
}

/** The `app-root` of any location applies to the whole server. */
function listAppRootEntries({ locations }: Server<Source>): Entry[] {
  const appRoot = locations
    .map(({ source, isCatchAll }) => (isCatchAll ? undefined : source?.context.nginx["app-root"]))
    .find((path) => path?.startsWith("/"));
  if (!appRoot || !isSupportedAppRoot(appRoot)) return [];
  const target = quoteWord(`${SCHEME}://%[req.fhdr(host)]${escapeFormat(appRoot)}`);
  const directives = [createRequestRule(`return status 302 hdr location ${target}`)];
  return [{ matcher: { kind: "exact", text: "/" }, directives }];
}

/** nginx would expand a variable, and end the directive at a space or a semicolon. */
export function isSupportedAppRoot(path: string): boolean {
  return /^[!#%&(-:=?-[\]-z~]+$/.test(path);
}

function buildHostRedirect({ sources: [source] }: Server<Source>, host: string): Entry {
  const { settings = {} } = source?.context ?? {};
  const status = settings["http-redirect-code"]?.match(/^30[1278]$/)?.[0] ?? "308";
  const directives = [
    createRequestRule("set-var(txn.rb_new_scheme) ssl_fc,iif(https,http)"),
    createRequestRule("set-var(txn.rb_new_port) ssl_fc,iif(443,80)"),
  ];
  if (isTrue(settings["use-forwarded-headers"]))
    directives.push(
      createRequestRule("set-var(txn.rb_new_scheme) req.fhdr(x-forwarded-proto)"),
      createRequestRule("set-var(txn.rb_new_port) req.fhdr(x-forwarded-port)"),
    );
  const target = `%[var(txn.rb_new_scheme)]://${escapeFormat(host)}:%[var(txn.rb_new_port)]%[var(${REQUEST_URI_VARIABLE}),regsub(/$,)]`;
  directives.push(createRequestRule(`return status ${status} hdr location ${quoteWord(target)}`));
  return { matcher: ROOT, directives };
}
