// The directives that restrict access to a location: address lists, CORS, basic and external authentication, and rate limits.
import { hash } from "node:crypto";
import { type Annotations, isTrue, splitList } from "./annotations.ts";
import { type Lines, quoteString, renderBlock, type RenderContext } from "./context.ts";
import type { Location, ParsedIngress } from "./model.ts";
import { getKey } from "./store.ts";

const DEFAULT_CORS_HEADERS =
  "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

/** Whether the controller replaces the Ingress's locations with a 503, because a protection cannot be configured. */
export function isDenied(ingress: ParsedIngress, context: RenderContext): boolean {
  const { annotations } = ingress;
  const isUnusable = (name: string): boolean =>
    annotations.getRawValue(name) !== undefined && !annotations.getString(name);
  const lacksSecret = (name: string): boolean =>
    Boolean(annotations.getString(name)) && !getOwnSecret(ingress, name, context);
  const fastCgiParams = annotations.getString("fastcgi-params-configmap")?.split("/").at(-1);
  return (
    ["allowlist-source-range", "denylist-source-range"].some(isUnusable) ||
    ["auth-tls-secret", "proxy-ssl-secret"].some(lacksSecret) ||
    (Boolean(annotations.getString("auth-type")) && readPasswordFile(ingress, context) === undefined) ||
    (fastCgiParams !== undefined &&
      !context.store.getConfigMapData(`${ingress.metadata.namespace}/${fastCgiParams}`)) ||
    hasForbiddenCustomHeaders(annotations, context) ||
    hasInvalidExternalAuth(ingress, context)
  );
}

/** The Secret that the annotation `name` gives as NAMESPACE/NAME. It must be in the Ingress's namespace. */
export function getOwnSecret(
  ingress: ParsedIngress,
  name: string,
  { store }: RenderContext,
): Record<string, string> | undefined {
  const key = ingress.annotations.getString(name);
  return key?.startsWith(`${ingress.metadata.namespace}/`) ? store.getSecretData(key) : undefined;
}

function hasForbiddenCustomHeaders(annotations: Annotations, { store, settings }: RenderContext): boolean {
  const key = annotations.getString("custom-headers");
  if (!key) return false;
  const headers = store.getConfigMapData(key);
  const allowedNames = splitList(settings["global-allowed-response-headers"]);
  return !headers || Object.keys(headers).some((name) => !allowedNames.includes(name));
}

function hasInvalidExternalAuth({ annotations, metadata }: ParsedIngress, { store }: RenderContext): boolean {
  const url = annotations.getString("auth-url");
  if (!url) return false;
  const headersKey = annotations.getString("auth-proxy-set-headers");
  const lacksHeaders =
    headersKey && !(headersKey.startsWith(`${metadata.namespace}/`) && store.getConfigMapData(headersKey));
  return (
    !getAuthHost(url) ||
    Boolean(lacksHeaders) ||
    ["auth-method", "auth-response-headers"].some((name) => annotations.isInvalid(name))
  );
}

function getAuthHost(url: string): string | undefined {
  return /^[a-z]+:\/\/([^/:?]+)/i.exec(url)?.[1];
}

function readPasswordFile({ annotations, metadata }: ParsedIngress, { store }: RenderContext): string | undefined {
  const name = annotations.getString("auth-secret")?.replace(`${metadata.namespace}/`, "");
  const data = store.getSecretData(`${metadata.namespace}/${name}`);
  if (!data || annotations.getString("auth-secret-type") !== "auth-map") return data?.auth;
  return Object.entries(data)
    .map(([user, passwordHash]) => `${user}:${passwordHash}\n`)
    .join("");
}

export function isListedLocation({ path }: Location, prefixes: string): boolean {
  return splitList(prefixes).some((prefix) => path.startsWith(prefix));
}

export function renderAddressLists(annotations: Annotations, { settings }: RenderContext): Lines {
  const allowed = splitList(annotations.getString("allowlist-source-range") ?? settings["whitelist-source-range"]);
  const denied = splitList(annotations.getString("denylist-source-range") ?? settings["denylist-source-range"]);
  return [
    denied.map((cidr) => `deny ${cidr};`),
    allowed.map((cidr) => `allow ${cidr};`),
    allowed.length && "deny all;",
  ];
}

export function renderCors(annotations: Annotations): Lines {
  if (!annotations.getBoolean("enable-cors")) return [];
  const headers = Object.entries({
    "Allow-Origin": "$http_origin",
    "Allow-Credentials": (annotations.getBoolean("cors-allow-credentials") ?? true) && "true",
    "Allow-Methods": annotations.getString("cors-allow-methods") ?? "GET, PUT, POST, DELETE, PATCH, OPTIONS",
    "Allow-Headers": annotations.getString("cors-allow-headers") ?? DEFAULT_CORS_HEADERS,
    "Expose-Headers": annotations.getString("cors-expose-headers"),
    "Max-Age": annotations.getString("cors-max-age") ?? "1728000",
  }).map(([name, value]) => value && `more_set_headers 'Access-Control-${name}: ${value}';`);
  return [
    renderOriginCheck(splitList(annotations.getString("cors-allow-origin") ?? "*")),
    renderBlock("if ($request_method = OPTIONS)", "set $cors ${cors}options;"),
    renderBlock("if ($cors = true)", headers),
    renderBlock(
      "if ($cors = trueoptions)",
      headers,
      "more_set_headers 'Content-Type: text/plain charset=UTF-8' 'Content-Length: 0';",
      "return 204;",
    ),
  ];
}

/** The pattern is anchored only at its end. */
function renderOriginCheck(origins: string[]): Lines {
  if (origins.includes("*")) return ["set $http_origin *;", "set $cors true;"];
  const patterns = origins
    .filter((origin) => origin === "null" || origin.includes("://"))
    .map((origin) => origin.replaceAll(".", "\\.").replace("*", "[A-Za-z0-9-]+"));
  return patterns.length && renderBlock(`if ($http_origin ~* "(${patterns.join("|")})$")`, "set $cors true;");
}

/** An invalid value of one of three options makes the controller drop external authentication, and serve the location. */
function getAuthUrl(annotations: Annotations): string | undefined {
  const optionNames = ["auth-cache-duration", "auth-request-redirect", "auth-always-set-cookie"];
  return optionNames.some((name) => annotations.isInvalid(name)) ? undefined : annotations.getString("auth-url");
}

function getAuthPath({ path, isExact }: Location): string {
  return `/_external-auth-${Buffer.from(path).toString("base64url")}-${isExact ? "Exact" : "Prefix"}`;
}

function getSignInName(location: Location): string {
  return `@${hash("sha1", getAuthPath(location))}`;
}

/** The internal locations for the authentication subrequest and the sign-in redirect. `bufferLines` are those of `location`. */
export function renderAuthLocations(
  location: Location,
  annotations: Annotations,
  bufferLines: Lines,
  context: RenderContext,
): Lines {
  const url = getAuthUrl(annotations);
  if (!url) return [];
  const method = annotations.getString("auth-method");
  const cacheKey = annotations.getString("auth-cache-key");
  const signInUrl = annotations.getString("auth-signin");
  const headers = {
    "Content-Length": "",
    "X-Forwarded-Proto": "",
    "X-Request-ID": "$req_id",
    ...(method && { "X-Original-URI": "$request_uri", "X-Scheme": "$pass_access_scheme" }),
    Host: getAuthHost(url) ?? "",
    "X-Original-URL": "$scheme://$http_host$request_uri",
    "X-Original-Method": "$request_method",
    "X-Sent-From": "nginx-ingress-controller",
    "X-Real-IP": "$remote_addr",
    "X-Forwarded-For": getForwardedFor(context),
    "X-Auth-Request-Redirect": annotations.getString("auth-request-redirect") ?? "$request_uri",
  };
  const extraHeaders = context.store.getConfigMapData(annotations.getString("auth-proxy-set-headers") ?? "") ?? {};
  const cacheDurations = splitList(annotations.getString("auth-cache-duration") ?? "200 202 401 5m");
  return [
    renderBlock(
      `location = ${getAuthPath(location)}`,
      "internal;",
      cacheKey && [
        "proxy_cache auth_cache;",
        `proxy_cache_key ${quoteString(`$server_name${getAuthPath(location)}${cacheKey}`)};`,
        cacheDurations.map((duration) => `proxy_cache_valid ${duration};`),
        "proxy_buffering on;",
      ],
      "proxy_intercept_errors off;",
      "proxy_pass_request_body off;",
      method && `proxy_method ${method};`,
      [...Object.entries(headers), ...Object.entries(extraHeaders)].map(
        ([name, value]) => `proxy_set_header ${name} ${quoteString(value)};`,
      ),
      bufferLines,
      "proxy_ssl_server_name on;",
      `proxy_ssl_name ${getAuthHost(url)};`,
      annotations.getString("auth-snippet"),
      `set $auth_url ${quoteString(url)};`,
      "set_by_lua_block $target { return controller.resolve_url(ngx.var.auth_url) }",
      "proxy_pass $target;",
    ),
    signInUrl &&
      renderBlock(
        `location ${getSignInName(location)}`,
        "internal;",
        "add_header Set-Cookie $auth_cookie;",
        renderCors(annotations),
        `return 302 ${appendReturnUrl(signInUrl, annotations.getString("auth-signin-redirect-param") ?? "rd")};`,
      ),
  ];
}

function appendReturnUrl(signInUrl: string, parameter: string): string {
  const query = new URLSearchParams(/\?(.*)/.exec(signInUrl)?.[1]);
  if (query.get(parameter)) return signInUrl;
  return `${signInUrl}${query.size > 0 ? "&" : "?"}${parameter}=$pass_access_scheme://$http_host$escaped_request_uri`;
}

export function getForwardedFor({ settings }: RenderContext): string {
  const appendsClient = isTrue(settings["use-forwarded-headers"]) && isTrue(settings["compute-full-forwarded-for"]);
  return appendsClient ? "$full_x_forwarded_for" : "$remote_addr";
}

/** `setHeader` is the directive that sets an upstream request header. */
export function renderAuthentication(location: Location, setHeader: string, context: RenderContext): Lines {
  const { ingress } = location;
  if (!ingress || isListedLocation(location, context.settings["no-auth-locations"])) return [];
  const { annotations } = ingress;
  return [
    getAuthUrl(annotations) && [
      `auth_request ${getAuthPath(location)};`,
      "auth_request_set $auth_cookie $upstream_http_set_cookie;",
      `add_header Set-Cookie $auth_cookie${annotations.getBoolean("auth-always-set-cookie") ? " always" : ""};`,
      annotations
        .getList("auth-response-headers")
        .map((name, index) => [
          `auth_request_set $authHeader${index} $upstream_http_${name.toLowerCase().replaceAll("-", "_")};`,
          `${setHeader} ${name} $authHeader${index};`,
        ]),
      annotations.getString("auth-signin") && [
        "set_by_lua_block $escaped_request_uri { return controller.escape_uri(ngx.var.request_uri) }",
        `error_page 401 = ${getSignInName(location)};`,
      ],
    ],
    annotations.getString("auth-type") && [
      // Debian's nginx lacks the digest module, so it rejects auth_digest.
      `auth_${annotations.getString("auth-type") === "basic" ? "basic" : "digest"} ${quoteString(annotations.getString("auth-realm") ?? "")};`,
      `auth_basic_user_file ${context.writeFile(readPasswordFile(ingress, context) ?? "")};`,
      `${setHeader} Authorization "";`,
    ],
  ];
}

/** The zones belong in the http block. All locations of an Ingress share them. */
export function renderRateLimits(ingress: ParsedIngress): { zones: Lines; limits: Lines } {
  const { annotations } = ingress;
  const id = hash("sha1", getKey(ingress)).slice(0, 12);
  const burstMultiplier = annotations.getInteger("limit-burst-multiplier") ?? 5;
  const connectionLimit = Math.max(annotations.getInteger("limit-connections") ?? 0, 0);
  const rates = ["s", "m"]
    .map((unit) => ({ unit, rate: annotations.getInteger(`limit-rp${unit}`) ?? 0 }))
    .filter(({ rate }) => rate > 0);
  const zones = connectionLimit + rates.length > 0 && [
    renderBlock(
      `geo $exempt_${id}`,
      "default 0;",
      annotations.getList("limit-allowlist").map((cidr) => `${cidr} 1;`),
    ),
    renderBlock(`map $exempt_${id} $key_${id}`, "0 $binary_remote_addr;", '1 "";'),
    connectionLimit && `limit_conn_zone $key_${id} zone=${id}_conn:64k;`,
    rates.map(({ unit, rate }) => `limit_req_zone $key_${id} zone=${id}_${unit}:64k rate=${rate}r/${unit};`),
  ];
  const limits = [
    connectionLimit && `limit_conn ${id}_conn ${connectionLimit};`,
    rates.map(({ unit, rate }) => `limit_req zone=${id}_${unit} burst=${rate * burstMultiplier} nodelay;`),
    ["rate", "rate-after"].map(
      (name) =>
        annotations.getInteger(`limit-${name}`) &&
        `limit_${name.replace("-", "_")} ${annotations.getInteger(`limit-${name}`)}k;`,
    ),
  ];
  return { zones, limits };
}
