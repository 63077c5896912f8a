// Renders nginx.conf as ingress-nginx 1.15 would, for Debian's nginx.
import { join } from "node:path";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import { LOOPBACK } from "../../processes.ts";
import type { DataPlaneOptions } from "../data-plane.ts";
import type { IngressManifest } from "../manifest-types.ts";
import { renderRateLimits } from "./access.ts";
import { isTrue, splitList } from "./annotations.ts";
import { isValidForHost, selectCertificate } from "./certificates.ts";
import { joinLines, type Lines, quoteString, renderBlock, type RenderContext } from "./context.ts";
import {
  type Backend,
  buildModel,
  DEFAULT_HOST,
  getBackendPort,
  getClusterEndpoint,
  getRewriteAnnotations,
  type Server,
} from "./model.ts";
import { renderServer } from "./server.ts";
import { resolveSettings } from "./settings.ts";
import { ObjectStore } from "./store.ts";

/** In the order of the controller's image, where `more_set_headers` overrides the header filter in Lua. */
export const MODULE_PATHS = ["ndk_http", "ngx_http_headers_more_filter", "ngx_http_lua", "ngx_stream"].map(
  (name) => `/usr/lib/nginx/modules/${name}_module.so`,
);

export interface RenderOptions extends DataPlaneOptions, Pick<RenderContext, "writeFile"> {
  /** While a host has `ssl-passthrough`, the other hosts' TLS connections are relayed from `https` to `terminator`. */
  ports: Record<"http" | "https" | "terminator" | "internal", number>;
  defaultPem: string;
  /** `GET /generation` on the internal port returns this number and the worker's process ID. */
  generation: number;
}

export function renderConfig(objects: KubeObject[], options: RenderOptions): string {
  const { ports, hosts = {}, ingressClass = "nginx" } = options;
  const store = new ObjectStore(objects, hosts);
  const context = { store, settings: resolveSettings(options.settings), writeFile: options.writeFile };
  const manifests = objects.filter((object) => object.kind === "Ingress" && getIngressClass(object) === ingressClass);
  const model = buildModel(manifests, store, { address: LOOPBACK, port: ports.internal });
  const servers = [...model.servers.values()];
  const ingresses = new Set(servers.flatMap(({ locations }) => locations.flatMap(({ ingress }) => ingress ?? [])));
  const redirects = new Map(servers.flatMap((server) => getWwwRedirect(server, model.servers)));
  const backends = Object.fromEntries([...model.backends].map(([name, backend]) => [name, toLuaBackend(backend)]));
  const luaConfig = {
    settings: context.settings,
    hosts,
    ports,
    backends,
    served: Object.fromEntries(servers.map(({ hostname }) => [hostname, true])),
  };
  const passthroughEntries = servers.flatMap((server) => renderPassthroughEntry(server, store));
  const tlsPort = passthroughEntries.length > 0 ? ports.terminator : ports.https;
  const renderListeners = (flags: string): Lines => [
    `listen ${LOOPBACK}:${ports.http}${flags};`,
    `listen ${LOOPBACK}:${tlsPort} ssl http2${flags};`,
  ];
  return joinLines([
    MODULE_PATHS.map((path) => `load_module ${path};`),
    process.getuid?.() === 0 && "user root;",
    ["daemon off;", "pid nginx.pid;", "error_log stderr;", "events { worker_connections 4096; }"],
    passthroughEntries.length > 0 && renderPassthrough(passthroughEntries, ports),
    renderBlock(
      "http",
      renderHttpSettings(context),
      renderBlock(
        "init_by_lua_block",
        `controller = dofile(${toLua(join(import.meta.dirname, "controller.lua"))})`,
        `controller.configure(dofile(${toLua(options.writeFile(`return ${toLua(luaConfig)}`))}))`,
      ),
      renderCertificates(servers, redirects, options, store),
      [...ingresses].map((ingress) => renderRateLimits(ingress).zones),
      [...redirects].map(([from, { hostname }]) =>
        renderBlock(
          "server",
          renderListeners(""),
          `server_name ${quoteString(from)};`,
          `set_by_lua_block $redirect_to { return controller.build_host_redirect(${toLua(hostname)}) }`,
          `return ${context.settings["http-redirect-code"]} $redirect_to;`,
        ),
      ),
      servers.map((server) =>
        renderBlock(
          "server",
          renderListeners(server.hostname === DEFAULT_HOST ? " default_server" : ""),
          renderServer(server, context),
        ),
      ),
      renderBlock(
        "server",
        `listen ${LOOPBACK}:${ports.internal};`,
        "location / { return 404; }",
        `location = /generation { return 200 "${options.generation} $pid"; }`,
      ),
    ),
  ]);
}

function getIngressClass({ metadata, spec }: IngressManifest): string | undefined {
  return spec?.ingressClassName ?? metadata.annotations?.["kubernetes.io/ingress.class"];
}

/** The controller, run with --enable-ssl-passthrough, connects to the cluster IP of the Service of the host's `/` location. */
function renderPassthroughEntry({ hostname, ingresses, locations }: Server, store: ObjectStore): string[] {
  if (!ingresses.some(({ annotations }) => annotations.getBoolean("ssl-passthrough"))) return [];
  const { ingress, service } = locations.find(({ path }) => path === "/") ?? {};
  const endpoint =
    service &&
    getClusterEndpoint(store.getService(`${ingress?.metadata.namespace}/${service.name}`), getBackendPort(service));
  return endpoint ? [`${quoteString(hostname)} ${endpoint.address}:${endpoint.port};`] : [];
}

function renderPassthrough(entries: string[], ports: RenderOptions["ports"]): Lines {
  return renderBlock(
    "stream",
    "map_hash_bucket_size 256;",
    renderBlock("map $ssl_preread_server_name $tls_target", entries, `default ${LOOPBACK}:${ports.terminator};`),
    renderBlock(
      "server",
      `listen ${LOOPBACK}:${ports.https};`,
      "ssl_preread on;",
      "proxy_bind $remote_addr;",
      "proxy_pass $tls_target;",
    ),
  );
}

function renderHttpSettings({ settings }: RenderContext): Lines {
  const trustsProxies = isTrue(settings["use-forwarded-headers"]) || isTrue(settings["enable-real-ip"]);
  return [
    ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name}-temp;`),
    "proxy_cache_path auth-cache keys_zone=auth_cache:64k;",
    trustsProxies && [
      `real_ip_header ${settings["forwarded-for-header"]};`,
      "real_ip_recursive on;",
      splitList(settings["proxy-real-ip-cidr"]).map((cidr) => `set_real_ip_from ${cidr};`),
    ],
    `underscores_in_headers ${isTrue(settings["enable-underscores-in-headers"]) ? "on" : "off"};`,
    `limit_req_status ${settings["limit-req-status-code"]};`,
    `limit_conn_status ${settings["limit-conn-status-code"]};`,
    `access_log off;
    include /etc/nginx/mime.types;
    default_type text/html;
    server_tokens off;
    more_clear_headers Server;
    uninitialized_variable_warn off;
    port_in_redirect off;
    client_body_buffer_size 8k;
    ssl_protocols TLSv1.2 TLSv1.3;
    server_names_hash_max_size 65536;
    server_names_hash_bucket_size 256;
    map_hash_max_size 65536;
    map_hash_bucket_size 256;
    variables_hash_max_size 8192;
    variables_hash_bucket_size 256;
    proxy_headers_hash_bucket_size 128;
    geo $literal_dollar { default "$"; }
    map $scheme $pod_port { http 80; https 443; }
    map $http_upgrade $connection_upgrade { "" ""; default upgrade; }
    map $http_x_request_id $req_id { "" $request_id; default $http_x_request_id; }
    map $http_x_forwarded_for $full_x_forwarded_for { "" $realip_remote_addr; default "$http_x_forwarded_for, $realip_remote_addr"; }
    upstream upstream_balancer {
      server ${LOOPBACK}:1;
      balancer_by_lua_block { controller.balance() }
      keepalive 32;
    }`,
  ];
}

/** The host that `from-to-www-redirect` redirects to `server`, unless an Ingress serves that host. */
function getWwwRedirect(server: Server, servers: Map<string, Server>): [string, Server][] {
  const { hostname, locations } = server;
  const isEnabled = locations.some(
    (location) => !location.isPlaceholder && getRewriteAnnotations(location).getBoolean("from-to-www-redirect"),
  );
  const from = hostname.startsWith("www.") ? hostname.slice("www.".length) : `www.${hostname}`;
  return isEnabled && !servers.has(from) ? [[from, server]] : [];
}

/** The certificate is selected by the SNI name, independently of the server block: first by the name, then by its wildcard. */
function renderCertificates(
  servers: Server[],
  redirects: Map<string, Server>,
  { writeFile, defaultPem }: RenderOptions,
  store: ObjectStore,
): Lines {
  const pathsByPattern = new Map<string, string>();
  for (const server of servers) {
    const pem = server.hostname === DEFAULT_HOST ? undefined : selectCertificate(server, store, defaultPem);
    if (!pem) continue;
    const otherNames = [
      ...server.aliases,
      ...[...redirects].flatMap(([from, target]) => (target === server ? from : [])),
    ];
    for (const name of [server.hostname, ...otherNames.filter((otherName) => isValidForHost(pem, otherName))])
      pathsByPattern.set(
        name.startsWith("*.") ? `~*^[^.]+${name.slice(1).replaceAll(".", "\\.")}$` : name,
        writeFile(pem),
      );
  }
  const entries = [...pathsByPattern].map(([pattern, path]) => `${quoteString(pattern)} ${path};`);
  return [
    renderBlock("map $host $host_certificate", entries),
    renderBlock("map $ssl_server_name $sni_certificate", entries, `default ${writeFile(defaultPem)};`),
    "ssl_certificate $sni_certificate;",
    "ssl_certificate_key $sni_certificate;",
  ];
}

function toLuaBackend({ name, endpoints, annotations, affinity, canaryName }: Backend): object {
  const getCookieOption = (option: string): string | undefined =>
    affinity?.annotations.getString(`session-cookie-${option}`);
  return {
    name,
    endpoints,
    hash_key: annotations.getString("upstream-hash-by"),
    canary_name: canaryName,
    policy: {
      header: annotations.getString("canary-by-header"),
      header_value: annotations.getString("canary-by-header-value"),
      header_pattern: annotations.getString("canary-by-header-pattern"),
      cookie: annotations.getString("canary-by-cookie"),
      weight: annotations.getInteger("canary-weight") ?? 0,
      weight_total: Math.max(annotations.getInteger("canary-weight-total") ?? 0, 100),
    },
    cookie: affinity && {
      name: getCookieOption("name") ?? "INGRESSCOOKIE",
      path: getCookieOption("path"),
      domain: getCookieOption("domain"),
      expires: getCookieOption("expires"),
      max_age: getCookieOption("max-age"),
      same_site: getCookieOption("samesite"),
      secure: affinity.annotations.getBoolean("session-cookie-secure"),
      locations: Object.fromEntries(affinity.locations.map((location) => [location, true])),
    },
  };
}

function toLua(value: unknown): string {
  if (Array.isArray(value)) return `{${value.map(toLua).join(",")}}`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value) ?? "nil";
  return `{${Object.entries(value)
    .map(([key, item]) => `[${toLua(key)}]=${toLua(item)}`)
    .join(",")}}`;
}
