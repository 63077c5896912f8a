// Renders one location. The order of the rewrite module's directives (set, if, return, rewrite) and of the snippet follows nginx.tmpl.
import {
  getForwardedFor,
  getOwnSecret,
  isDenied,
  isListedLocation,
  renderAddressLists,
  renderAuthentication,
  renderAuthLocations,
  renderCors,
  renderRateLimits,
} from "./access.ts";
import { Annotations, isTrue } from "./annotations.ts";
import { type Lines, quoteLiteral, quoteString, renderBlock, type RenderContext } from "./context.ts";
import { DEFAULT_BACKEND, getRewriteAnnotations, getRewriteTarget, type Location } from "./model.ts";
import type { Settings } from "./settings.ts";

const PASS_DIRECTIVES: Record<string, string> = {
  AUTO_HTTP: "proxy_pass $scheme://",
  HTTPS: "proxy_pass https://",
  GRPC: "grpc_pass grpc://",
  GRPCS: "grpc_pass grpcs://",
  FCGI: "fastcgi_pass ",
};

export const ERROR_HEADERS = {
  "X-Format": "$http_accept",
  "X-Namespace": "$namespace",
  "X-Ingress-Name": "$ingress_name",
  "X-Service-Name": "$service_name",
  "X-Service-Port": "$service_port",
  "X-Request-ID": "$req_id",
};

/** The properties of the server that change its locations. */
export interface ServerOptions {
  usesRegex: boolean;
  clientCertificateHeaders: Record<string, string>;
}

export function renderLocation(location: Location, server: ServerOptions, context: RenderContext): Lines {
  const annotations = location.ingress?.annotations ?? new Annotations();
  const appRoot = getRewriteAnnotations(location).getString("app-root");
  const modifier = location.isExact ? "= " : "";
  const isServed = !location.ingress || !isDenied(location.ingress, context);
  return [
    // The condition is in the server block, so it applies to every Ingress of the host.
    appRoot?.startsWith("/") && renderBlock("if ($uri = /)", `return 302 $scheme://$http_host${appRoot};`),
    isServed && renderAuthLocations(location, annotations, renderBuffers(annotations, context), context),
    renderBlock(
      `location ${server.usesRegex ? `~* ${quoteString(`^${location.path}`)}` : modifier + quoteString(location.path)}`,
      renderVariables(location, context),
      "rewrite_by_lua_block { controller.rewrite() }",
      "header_filter_by_lua_block { controller.filter_headers() }",
      `port_in_redirect ${annotations.getBoolean("use-port-in-redirects") ? "on" : "off"};`,
      isServed ? renderServedLocation(location, annotations, server, context) : "return 503;",
    ),
  ];
}

export function renderHeaders(directive: string, headers: Record<string, string>): Lines {
  return Object.entries(headers).map(([name, value]) => `${directive} ${name} ${quoteString(value)};`);
}

function getSetting(annotations: Annotations, { settings }: RenderContext, name: keyof Settings): string {
  return annotations.getString(name) ?? settings[name];
}

/** Snippets can read and set these variables, so they have the controller's names. */
function renderVariables(location: Location, context: RenderContext): Lines {
  const { ingress, service } = location;
  const rewrites = getRewriteAnnotations(location);
  const getFlag = (name: keyof Settings): boolean =>
    !location.ignoresRewrites && isTrue(getSetting(rewrites, context, name));
  const literals = {
    namespace: ingress?.metadata.namespace,
    ingress_name: ingress?.metadata.name,
    service_name: service?.name,
    service_port: service?.port?.number ?? service?.port?.name,
    location_path: location.ingressPath,
    force_ssl_redirect: getFlag("force-ssl-redirect"),
    ssl_redirect: getFlag("ssl-redirect"),
    force_no_ssl_redirect: isListedLocation(location, context.settings["no-tls-redirect-locations"]),
    preserve_trailing_slash: rewrites.getBoolean("preserve-trailing-slash"),
    use_port_in_redirects: ingress?.annotations.getBoolean("use-port-in-redirects"),
    proxy_upstream_name: location.backendName,
    proxy_host: location.backendName,
    proxy_alternative_upstream_name: "",
  };
  return [
    Object.entries(literals).map(([name, value = ""]) => `set $${name} ${quoteLiteral(String(value))};`),
    "set $pass_access_scheme $scheme;",
    "set $pass_server_port $pod_port;",
    "set $pass_port $pod_port;",
    "set $best_http_host $http_host;",
  ];
}

function renderServedLocation(
  location: Location,
  annotations: Annotations,
  server: ServerOptions,
  context: RenderContext,
): Lines {
  const protocol = annotations.getString("backend-protocol") ?? "HTTP";
  // Only this comparison is case-sensitive: with `grpc`, the upstream gets none of the forwarding headers.
  const setHeader = protocol.startsWith("GRPC") ? "grpc_set_header" : "proxy_set_header";
  const passDirective = location.backendName === DEFAULT_BACKEND ? undefined : PASS_DIRECTIVES[protocol.toUpperCase()];
  const customHeaders = context.store.getConfigMapData(annotations.getString("custom-headers") ?? "") ?? {};
  const rewriteTarget = getRewriteTarget(location);
  const forwardedPrefix = annotations.getString("x-forwarded-prefix");
  return [
    renderAddressLists(annotations, context),
    renderCors(annotations),
    renderAuthentication(location, setHeader, context),
    location.ingress && renderRateLimits(location.ingress).limits,
    renderHeaders(setHeader, { ...buildForwardingHeaders(annotations, context), ...server.clientCertificateHeaders }),
    renderBuffers(annotations, context),
    renderProxyOptions(annotations, context),
    annotations.getString("configuration-snippet"),
    Object.entries(customHeaders).map(([name, value]) => `more_set_headers ${quoteLiteral(`${name}: ${value}`)};`),
    annotations.getString("satisfy") && `satisfy ${annotations.getString("satisfy")};`,
    renderErrorPages(location, annotations),
    protocol === "FCGI" && renderFastCgi(location, annotations, context),
    renderRedirect(getRewriteAnnotations(location)),
    rewriteTarget && [
      `rewrite ${quoteString(`(?i)${location.path}`)} ${rewriteTarget} break;`,
      forwardedPrefix && renderHeaders(setHeader, { "X-Forwarded-Prefix": forwardedPrefix }),
    ],
    `${passDirective ?? "proxy_pass http://"}upstream_balancer;`,
    renderProxyRedirect(annotations, context),
    renderUpstreamTls(location, annotations, context),
  ];
}

function buildForwardingHeaders(annotations: Annotations, context: RenderContext): Record<string, string> {
  return {
    Host: annotations.getString("upstream-vhost") ?? "$best_http_host",
    Upgrade: "$http_upgrade",
    Connection: annotations.getString("connection-proxy-header") ?? "$connection_upgrade",
    "X-Request-ID": "$req_id",
    "X-Real-IP": "$remote_addr",
    "X-Forwarded-For": getForwardedFor(context),
    "X-Forwarded-Host": "$best_http_host",
    "X-Forwarded-Port": "$pass_port",
    "X-Forwarded-Proto": "$pass_access_scheme",
    "X-Forwarded-Scheme": "$pass_access_scheme",
    "X-Scheme": "$pass_access_scheme",
    "X-Original-Forwarded-For": `$http_${context.settings["forwarded-for-header"].toLowerCase().replaceAll("-", "_")}`,
    "X-Original-Forwarded-Host": "$http_x_forwarded_host",
    Proxy: "",
  };
}

/** The directives that the authentication subrequest shares with its location. */
function renderBuffers(annotations: Annotations, context: RenderContext): Lines {
  const bodySize = getSetting(annotations, context, "proxy-body-size");
  const bufferSize = getSetting(annotations, context, "proxy-buffer-size");
  const busyBuffersSize = annotations.getString("proxy-busy-buffers-size");
  return [
    /^\d+[kmg]?$/i.test(bodySize) && `client_max_body_size ${bodySize};`,
    `proxy_buffer_size ${bufferSize};`,
    `proxy_buffers ${getSetting(annotations, context, "proxy-buffers-number")} ${bufferSize};`,
    busyBuffersSize && `proxy_busy_buffers_size ${busyBuffersSize};`,
    `proxy_request_buffering ${getSetting(annotations, context, "proxy-request-buffering")};`,
    `proxy_http_version ${getSetting(annotations, context, "proxy-http-version")};`,
  ];
}

function renderProxyOptions(annotations: Annotations, context: RenderContext): Lines {
  const timeouts = (["connect", "send", "read"] as const).flatMap((phase) =>
    ["proxy", "grpc"].map(
      (module) => `${module}_${phase}_timeout ${Number(getSetting(annotations, context, `proxy-${phase}-timeout`))}s;`,
    ),
  );
  const names = [
    "buffering",
    "cookie-domain",
    "cookie-path",
    "next-upstream",
    "next-upstream-timeout",
    "next-upstream-tries",
  ] as const;
  return [
    timeouts,
    names.map((name) => `proxy_${name.replaceAll("-", "_")} ${getSetting(annotations, context, `proxy-${name}`)};`),
  ];
}

function renderProxyRedirect(annotations: Annotations, context: RenderContext): Lines {
  const from = getSetting(annotations, context, "proxy-redirect-from");
  const to = getSetting(annotations, context, "proxy-redirect-to");
  if (from === "default" || from === "off") return `proxy_redirect ${from};`;
  return to !== "off" && `proxy_redirect ${from} ${to};`;
}

function renderErrorPages({ backendName, errorBackendName }: Location, annotations: Annotations): Lines {
  const codes = annotations.getList("custom-http-errors");
  return [
    backendName.startsWith("custom-default-backend-") &&
      renderHeaders("proxy_set_header", { "X-Code": "503", ...ERROR_HEADERS }),
    codes.length > 0 && !annotations.getBoolean("disable-proxy-intercept-errors") && "proxy_intercept_errors on;",
    codes.map((code) => `error_page ${code} = @custom_${errorBackendName}_${code};`),
  ];
}

function renderFastCgi({ ingress }: Location, annotations: Annotations, { store }: RenderContext): Lines {
  const configMapName = annotations.getString("fastcgi-params-configmap")?.split("/").at(-1);
  const index = annotations.getString("fastcgi-index");
  return [
    "include /etc/nginx/fastcgi_params;",
    index && `fastcgi_index ${quoteString(index)};`,
    renderHeaders("fastcgi_param", store.getConfigMapData(`${ingress?.metadata.namespace}/${configMapName}`) ?? {}),
  ];
}

function renderRedirect(annotations: Annotations): Lines {
  const getCode = (name: string, maximum: number, defaultCode: number): number => {
    const code = annotations.getInteger(name) ?? 0;
    return code >= 300 && code <= maximum ? code : defaultCode;
  };
  const temporalUrl = annotations.getString("temporal-redirect");
  const permanentUrl = annotations.getString("permanent-redirect");
  if (temporalUrl && !/^http[a-z]*:/i.test(temporalUrl)) return [];
  return [
    annotations.getBoolean("relative-redirects") && "absolute_redirect off;",
    temporalUrl
      ? `return ${getCode("temporal-redirect-code", 307, 302)} ${temporalUrl};`
      : permanentUrl && `return ${getCode("permanent-redirect-code", 308, 301)} ${permanentUrl};`,
  ];
}

/** Without `proxy-ssl-secret`, the controller ignores every proxy-ssl annotation. */
function renderUpstreamTls({ ingress }: Location, annotations: Annotations, context: RenderContext): Lines {
  const secret = ingress && getOwnSecret(ingress, "proxy-ssl-secret", context);
  if (!secret) return [];
  const name = annotations.getString("proxy-ssl-name");
  const keyPairPath = secret["tls.key"] && context.writeFile(`${secret["tls.crt"]}\n${secret["tls.key"]}`);
  return [
    secret["ca.crt"] && [
      `proxy_ssl_trusted_certificate ${context.writeFile(secret["ca.crt"])};`,
      `proxy_ssl_verify ${annotations.getString("proxy-ssl-verify") ?? "off"};`,
      `proxy_ssl_verify_depth ${annotations.getInteger("proxy-ssl-verify-depth") || 1};`,
    ],
    name && `proxy_ssl_name ${name};`,
    `proxy_ssl_server_name ${annotations.getString("proxy-ssl-server-name") ?? "off"};`,
    keyPairPath && [`proxy_ssl_certificate ${keyPairPath};`, `proxy_ssl_certificate_key ${keyPairPath};`],
  ];
}
