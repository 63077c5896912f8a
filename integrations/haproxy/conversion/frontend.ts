// The frontend snippet, which is the same for every conversion, and the guards that deny a route without it.
//
// The controller selects a route from the raw path, and runs the rules of annotations, before this snippet. The snippet
// normalizes the URI as nginx does, and selects the route again if that leads to a converted backend.
import { crc32 } from "node:zlib";
import { HOST_VARIABLE, REQUEST_URI_VARIABLE, URI_VARIABLE } from "./contract.ts";
import { quoteWord } from "./rules/escape.ts";

/** Set if the snippet is loaded. */
export const LOADED_VARIABLE = "txn.rb_loaded";
/** Identifies the route table of the request: `@` and the matched host, or a pool. */
export const SERVER_VARIABLE = "txn.rb_server";
/** Set if only converted rules may forward the request. */
export const GUARD_VARIABLE = "txn.rb_guard";
/** Set if the snippet replaced the route that the controller selected. */
export const REROUTED_VARIABLE = "txn.rb_rerouted";

/** An Ingress names a route, or a pool, in this header. */
export const ROUTE_HEADER = "X-Runbooks-Route";
export const POOL_PREFIX = "pool-";
/** A client's path never contains `?`, so only the snippet can select a route whose path starts with this. */
export const PRIVATE_PATH = "/?";
/** The name of a Service without endpoints, followed by the rest of the private path of the Service that it stands for. */
export const GATE_PREFIX = "runbooks-gate-";
/** cert-manager can add a path for this Service to a converted Ingress. */
export const SOLVER_SERVICE_PREFIX = "cm-acme-http-solver-";

/** Each expression is 1 for the requests that its guard denies while the snippets are not loaded, and otherwise 0. */
const GUARD_CONDITIONS = {
  always: "str(1)",
  http: "ssl_fc,not",
  /** The path changes when it is normalized. */
  ambiguous: "path,regsub('^.*(//|[^A-Za-z0-9/._~!&()*+,;=:@-]|/[.][.]?(?![^/])).*',1),regsub('^[^1].*',0)",
};
export type Guard = keyof typeof GUARD_CONDITIONS;
/** `hex` doubles a string up to the size of HAProxy's buffer. */
const FILL_BUFFER = ",hex".repeat(24);
/** A path with more levels of nested `..` segments is rejected. */
const MAX_PARENT_SEGMENTS = 16;

/**
 * A line of `request-set-header`, which is not a snippet and so cannot be disabled. Without the frontend snippet the
 * header does not fit into the buffer, and HAProxy answers 500. The controller shares equal rules among Ingresses.
 */
export function buildGuardHeader(guard: Guard): string {
  const condition = GUARD_CONDITIONS[guard];
  const padding = `${condition},concat(,${LOADED_VARIABLE}),regsub('^(0|1y).*','')${FILL_BUFFER}`;
  return `${getGuardHeaderName(guard)} %[${condition}]%[${padding}]`;
}

function getGuardHeaderName(guard: string): string {
  return `X-Runbooks-Guard-${guard}`;
}

/** The value of `SERVER_VARIABLE` for a host of an Ingress. */
export function getServerId(host: string): string {
  return `@${host.replace(/^\*/, "")}`;
}

/**
 * A line of a backend snippet that shows the frontend that the snippet is loaded. HAProxy accepts a repeated server
 * name only with distinct IDs, and a copy of an Ingress repeats its snippet.
 */
export function buildMarkerServer(serverId: string): string {
  return `server runbooks-${crc32(serverId)} 127.0.0.1:1 disabled id "\${.LINE}"`;
}

function listNormalizationRules(): string[] {
  const isIrregular = "{ var(txn.rb_irregular) -m found }";
  const normalize = [
    'path,field(1,"#"),url_dec',
    String.raw`regsub('(/[.][.]?)\z','\1/')`,
    "regsub('/(?:[.]?/)++',/,g)",
    ...Array<string>(MAX_PARENT_SEGMENTS).fill("regsub('/(?![.][.]/)[^/]++/[.][.](?=/)',,g)"),
  ];
  // These run before the rules of annotations, which read the variables. An empty URI is an invalid one.
  return [
    `set-var(${REQUEST_URI_VARIABLE}) pathq`,
    `set-var(${URI_VARIABLE}) path`,
    `set-var(txn.rb_irregular) bool(1) if { path -m reg ${quoteWord("//|[%#]|/[.][.]?(/|$)")} }`,
    `set-var(${URI_VARIABLE}) str() if ${isIrregular}`,
    `set-var(${URI_VARIABLE}) ${quoteWord(normalize.join())} if ${isIrregular} !{ path -m sub %00 }`,
    `set-var(${URI_VARIABLE}) str() if ${isIrregular} { var(${URI_VARIABLE}) -m sub /../ }`,
    `set-var(txn.rb_forged) bool(1) if { req.fhdr(${ROUTE_HEADER}) -m found }`,
    `set-var(${LOADED_VARIABLE}) str(y)`,
  ].map((rule) => `tcp-request content ${rule}`);
}

function listRoutingRules(requiresRawMatch: boolean): string[] {
  const isSet = (variable: string): string => `{ var(${variable}) -m found }`;
  const hasMarker = (route: string): string =>
    `{ var(${route}),field(1,.),concat(/runbooks-,txn.rb_marker),srv_queue -m found }`;
  const [match, hostMatch, header] = ["txn.rb_match", "txn.rb_host_match", `req.fhdr(${ROUTE_HEADER})`];
  const [isIrregular, hasTarget] = [isSet("txn.rb_irregular"), isSet("txn.rb_target")];
  const hasTrailingDot = "{ var(txn.host) -m end . }";
  const isGuarded = Object.keys(GUARD_CONDITIONS).map((guard) => `{ req.fhdr(${getGuardHeaderName(guard)}) -m str 1 }`);
  const gateKey = quoteWord(String.raw`var(txn.rb_gate),regsub('.*_${GATE_PREFIX}([0-9a-f]*).*','\1')`);
  // The header is `=TARGET`, followed by `;TARGET=CHOICE` for each decision of a canary.
  const canary = quoteWord(
    String.raw`${header},regsub('^=([^;]+)(?=;).*?;\1=([^;]+).*','\2'),map(maps/path-exact.map)`,
  );
  return [
    `deny deny_status 400 if ${isSet("txn.rb_forged")}`,
    // The controller routes by the last value of a list, and an upstream may read the first.
    "deny deny_status 400 if { req.fhdr(host) -m sub , }",
    `set-var(${HOST_VARIABLE}) var(txn.host),rtrim(.)`,
    `set-var(${hostMatch}) var(txn.host_match)`,
    `set-var(${hostMatch}) var(${HOST_VARIABLE}),regsub(^[^.]*,),map(maps/host.map) if ${hasTrailingDot}`,
    `set-var(${hostMatch}) var(${HOST_VARIABLE}),map(maps/host.map) if ${hasTrailingDot}`,
    `set-var(txn.rb_irregular) bool(1) if ${hasTrailingDot}`,
    `set-var(${SERVER_VARIABLE}) str(@),concat(,${hostMatch})`,
    `set-var(${SERVER_VARIABLE}) ${header} if { ${header} -m beg ${POOL_PREFIX} }`,
    `set-var(txn.rb_marker) var(${SERVER_VARIABLE}),crc32`,
    `set-var(${GUARD_VARIABLE}) bool(1) if ${isGuarded.join(" || ")}`,

    `set-var(txn.rb_key) var(${hostMatch}),concat(,${URI_VARIABLE}),regsub([?],_,g) if ${isIrregular}`,
    `set-var(${match}) var(txn.rb_key),concat(/),map_beg(maps/path-prefix.map)`,
    `set-var(${match}) var(txn.rb_key),map(maps/path-exact.map)`,
    `set-var(${match},ifnotset) var(${hostMatch}),concat(${PRIVATE_PATH}),map(maps/path-exact.map) if ${isIrregular} || !${isSet("txn.path_match")}`,

    `set-var(txn.rb_gate) var(txn.path_match)`,
    `set-var(txn.rb_gate) var(${match})`,
    `set-var(txn.rb_gate_key) ${gateKey} if { var(txn.rb_gate) -m sub _${GATE_PREFIX} }`,
    `set-var(${match}) var(${hostMatch}),concat(${PRIVATE_PATH},txn.rb_gate_key),map(maps/path-exact.map) if ${isSet("txn.rb_gate_key")}`,

    `set-var(txn.rb_target) ${header},field(1,;),bytes(1) if { ${header} -m beg = } !{ var(txn.path_match) -m sub ${SOLVER_SERVICE_PREFIX} }`,
    `unset-var(${match}) if ${hasTarget}`,
    `set-var(${match}) var(txn.rb_target),map(maps/path-exact.map)`,
    `set-var(txn.rb_canary) ${canary} if ${hasTarget}`,
    // After a reload, the old worker of HAProxy 2.6 counts no server in any backend, but still serves requests.
    `set-var(${match}) var(txn.rb_canary) if { var(txn.rb_canary),field(1,.),nbsrv gt 0 } || { var(${match}),field(1,.),nbsrv eq 0 }`,
    `deny deny_status 503 if ${hasTarget} !${hasMarker(match)}`,

    `set-var(${REROUTED_VARIABLE}) bool(1) if ${hasMarker(match)} !{ var(${match}),strcmp(txn.path_match) eq 0 }`,
    ...(requiresRawMatch ? [`deny deny_status 403 if ${isSet(REROUTED_VARIABLE)} !${isSet("txn.path_match")}`] : []),
    `set-var(txn.path_match) var(${match}) if ${isSet(REROUTED_VARIABLE)}`,
    `set-var(${GUARD_VARIABLE}) var(${REROUTED_VARIABLE})`,
    `deny deny_status 503 if ${isSet(GUARD_VARIABLE)} !${hasMarker("txn.path_match")}`,
    "del-header x-runbooks- -m beg",
  ].map((rule) => `http-request ${rule}`);
}

/** `requiresRawMatch` denies a request whose raw path has no route, because no rule of an annotation has run for it. */
export function listFrontendLines(requiresRawMatch: boolean): string[] {
  return [...listNormalizationRules(), ...listRoutingRules(requiresRawMatch)];
}
