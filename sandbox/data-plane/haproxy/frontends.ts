// The frontend sections, and the maps from which they choose a backend.
import { createLookup, parseBoolean } from "./annotations.ts";
import { renderSnippet } from "./backends.ts";
import { isAddressOrRange, PHASES, type Rule } from "./rules.ts";
import { computeId, type Store } from "./store.ts";

export interface Route {
  host: string;
  path: string;
  pathType?: string;
  backend: string;
  /** The Service's `route-acl`. Such a route is in no map, so the rules of its Ingress do not apply to it. */
  acl?: string;
  isPassthrough: boolean;
  rules: Rule[];
}

export interface Listeners {
  http: string;
  https: string;
  /** Where TLS is terminated if a TCP frontend takes the `https` address for ssl-passthrough. */
  offload: string;
}

export interface FrontendInput {
  routes: Route[];
  /** The rules of the ConfigMap. They apply to every request, unless an Ingress has the same rule. */
  globalRules: Rule[];
  ingressRules: Rule[];
  defaultBackend: string;
  hasPassthrough: boolean;
  snippet: string;
}

type MapName = "host" | "sni" | "path-exact" | "path-prefix";

export function renderFrontends(input: FrontendInput, listeners: Listeners, store: Store): string[][] {
  const { routes, hasPassthrough, snippet, defaultBackend } = input;
  const maps = addMaps(
    routes.filter(({ acl }) => !acl),
    store,
  );
  const rules = listRules(input);
  const proxyProtocol = renderProxyProtocol(store);
  const renderFrontend = (name: string, bind: string[], selected: ScopedRule[]): string[] => {
    const renderRules = (isResponse: boolean): string[] =>
      selected
        .filter(({ phase }) => (phase === "setResponseHeader") === isResponse)
        .map((rule) => renderRule(rule, rule.directive, "txn.path_match"));
    return [
      `frontend ${name}`,
      "mode http",
      ...bind,
      ...renderLookups(maps),
      ...renderRules(false),
      ...renderSnippet(snippet),
      ...routes.toReversed().flatMap(renderCustomRoute),
      "use_backend %[var(txn.path_match),field(1,.)]",
      `default_backend ${defaultBackend}`,
      ...renderRules(true),
    ];
  };
  const httpRules = rules.filter(({ phase }) => phase !== "forwardedProto");
  const httpsRules = rules.filter(({ isHttpOnly, tcpDirective }) => !isHttpOnly && !(hasPassthrough && tcpDirective));
  const httpsBind = hasPassthrough
    ? [`bind ${listeners.offload} accept-proxy${renderTlsOptions(store)}`]
    : [`bind ${listeners.https}${renderTlsOptions(store)}`, ...proxyProtocol];
  return [
    renderFrontend("http", [`bind ${listeners.http}`, ...proxyProtocol], httpRules),
    renderFrontend("https", httpsBind, httpsRules),
    ...(hasPassthrough ? renderPassthrough(rules, listeners, maps.sni, store) : []),
  ];
}

type ScopedRule = Rule & { id?: string };

function getRuleId({ directive, condition, section }: Rule): string {
  return computeId(JSON.stringify([directive, condition, section]));
}

function listRules({ globalRules, ingressRules }: FrontendInput): ScopedRule[] {
  const forwardedProto: Rule = {
    phase: "forwardedProto",
    directive: "http-request set-header X-Forwarded-Proto https",
  };
  const rules = new Map<string, ScopedRule>([forwardedProto, ...globalRules].map((rule) => [getRuleId(rule), rule]));
  for (const rule of ingressRules) rules.set(getRuleId(rule), { ...rule, id: getRuleId(rule) });
  return [...rules.values()].sort((first, second) => PHASES.indexOf(first.phase) - PHASES.indexOf(second.phase));
}

/** A map's value is the backend and the ids of the rules that apply, joined by dots. */
function renderRule({ id, condition }: ScopedRule, directive: string, variable: string): string {
  const conditions = [id && `{ var(${variable}) -m dom ${id} }`, condition].filter(Boolean);
  return conditions.length > 0 ? `${directive} if ${conditions.join(" ")}` : directive;
}

function addMaps(routes: Route[], store: Store): Record<MapName, string> {
  const rows = routes.flatMap(listMapRows);
  const addMap = (name: MapName): string =>
    store.addMap(
      name,
      rows.filter(([map]) => map === name).map(([, key, value]) => `${key}\t\t\t${value}`),
    );
  return {
    host: addMap("host"),
    sni: addMap("sni"),
    "path-exact": addMap("path-exact"),
    "path-prefix": addMap("path-prefix"),
  };
}

function listMapRows(route: Route): [map: MapName, key: string, value: string][] {
  const { path, pathType, isPassthrough } = route;
  const host = route.host.replace(/^\*/, "");
  if (!host && (isPassthrough || !path)) return [];
  const value = [route.backend, ...new Set(route.rules.map(getRuleId))].join(".");
  const trimmed = host + path.replace(/\/$/, "");
  const isRoot = path === "" || path === "/";
  const keys: Record<MapName, string | false> = {
    host: host !== "" && host,
    sni: isPassthrough && host,
    "path-exact": pathType === "Exact" ? host + path : !isRoot && trimmed,
    "path-prefix": pathType !== "Exact" && (isRoot || pathType === "Prefix" ? `${trimmed}/` : trimmed),
  };
  return Object.entries(keys).flatMap(([map, key]) =>
    key === false ? [] : [[map as MapName, key, map === "host" ? key : value]],
  );
}

function renderLookups(maps: Record<MapName, string>): string[] {
  const key = "var(txn.host_match),concat(,txn.path,)";
  return [
    "(txn.base) base",
    "(txn.path) path",
    "(txn.host) req.hdr(Host),field(1,:),lower",
    `(txn.host_match) var(txn.host),map(${maps.host})`,
    `(txn.host_match) var(txn.host),regsub(^[^.]*,,),map(${maps.host},'') if !{ var(txn.host_match) -m found }`,
    `(txn.path_match) ${key},map(${maps["path-exact"]})`,
    `(txn.path_match) ${key},map_beg(${maps["path-prefix"]}) if !{ var(txn.path_match) -m found }`,
  ].map((assignment) => `http-request set-var${assignment}`);
}

function renderCustomRoute({ host, path, pathType, backend, acl }: Route): string[] {
  if (!acl) return [];
  const tests = [
    host && `var(txn.host) -m str ${host}`,
    path && `path ${pathType === "Exact" ? "" : "-m beg "}${path}`,
    acl,
  ];
  return [`use_backend ${backend} if { ${tests.filter(Boolean).join(" } { ")} }`];
}

/** Without any certificate, the HTTPS port serves plain HTTP. */
function renderTlsOptions(store: Store): string {
  if (!store.files.keys().some((path) => path.startsWith("certs/frontend/"))) return "";
  const lookup = createLookup(store.settings);
  const authority = store.addCertificate(store.findSecret(lookup("client-ca")), "ca/", ["tls.crt"]);
  // Controller 3.0.1 loses strict-sni when it adds a client CA.
  const isStrict = lookup("client-strict-sni") === "true" && !authority;
  const verification = parseBoolean(lookup("client-crt-optional")) ? "optional" : "required";
  return [
    ` crt ${store.directory}/certs/frontend ssl`,
    authority && ` ca-file ${authority} verify ${verification}`,
    lookup("tls-alpn") && ` alpn ${lookup("tls-alpn")}${isStrict ? " strict-sni" : ""}`,
  ].join("");
}

function renderProxyProtocol(store: Store): string[] {
  const list = store.settings["proxy-protocol"];
  if (!list) return [];
  const addresses = list.split(",").map((address) => address.trim());
  const path = store.addMap(`proxy-protocol-${computeId(list)}`, addresses.filter(isAddressOrRange));
  return [`tcp-request connection expect-proxy layer4 if { src -f ${path} }`];
}

function renderPassthrough(rules: ScopedRule[], listeners: Listeners, sniMap: string, store: Store): string[][] {
  const frontend = [
    "frontend ssl",
    "mode tcp",
    `bind ${listeners.https}`,
    "tcp-request content reject if !{ req_ssl_hello_type 1 }",
    `tcp-request inspect-delay ${store.settings["timeout-client"] ?? 5000}`,
    ...renderProxyProtocol(store),
    "tcp-request content set-var(sess.sni) req_ssl_sni",
    `tcp-request content set-var(txn.sni_match) req_ssl_sni,map(${sniMap})`,
    `tcp-request content set-var(txn.sni_match) req_ssl_sni,regsub(^[^.]*,,),map(${sniMap})`,
    ...rules.flatMap((rule) => (rule.tcpDirective ? renderRule(rule, rule.tcpDirective, "txn.sni_match") : [])),
    "use_backend %[var(txn.sni_match),field(1,.)]",
    "default_backend ssl",
  ];
  return [frontend, ["backend ssl", "mode tcp", `server https ${listeners.offload} send-proxy-v2`]];
}
