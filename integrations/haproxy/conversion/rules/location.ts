// Converts one location of an Ingress, in the order of nginx's phases.
import { isTrue, splitList } from "../../../ingress-nginx/annotations.ts";
import type { LocationContext } from "../contract.ts";
import { addAccessChecks, buildAddressStatements, createAddressCheck } from "./access.ts";
import { addBackendProtocol, getBackendProtocol } from "./backend-tls.ts";
import { addBalancing, addRetries, addTimeouts } from "./balancing.ts";
import { createBasicAuthCheck } from "./basic-auth.ts";
import { createStatement, RuleBuilder, type Statement } from "./builder.ts";
import { addHeaderSizes } from "./controller-config.ts";
import { buildCorsStatements } from "./cors.ts";
import { buildAuthStatements, createExternalAuthCheck, createSignIn } from "./external-auth.ts";
import { addChunkedBodyLimit, addContentLengthLimit, addRequestLimits, parseSize } from "./limits.ts";
import { addForwardedValues, addInputHeaders, addUpstreamHeaders, readHeaderConfigMap } from "./request-headers.ts";
import { ResponseHeaders } from "./response-headers.ts";
import { addError, addRedirect, REDIRECT_STATUS } from "./responses.ts";
import { addScript } from "./script.ts";
import { addPrologue, readServerSnippet } from "./server.ts";
import { addNestedLocations } from "./snippet-locations.ts";
import { inheritValue, readSnippet } from "./statements.ts";
import { addUpstreamResponseRules, buildReplacementStatements } from "./upstream-responses.ts";
import { findDenialReason } from "./validation.ts";
import { readVariable } from "./variables.ts";

const DEFAULT_BODY_SIZE = 2 ** 20;
const ACME_PATH = "/.well-known/acme-challenge";

/** `key` is a setting of nginx's ConfigMap with a list of path prefixes. */
function isExempt({ settings, path }: LocationContext, key: string): boolean {
  return splitList(settings[key] ?? ACME_PATH).some((prefix) => prefix && path.startsWith(prefix));
}

/** Equal for two paths if their locations have the same rules, apart from the rules that read the Ingress. */
export function getPathKey(context: LocationContext): string {
  if ("rewrite-target" in context.nginx || "auth-url" in context.nginx) return context.path;
  return ["no-auth-locations", "no-tls-redirect-locations"].map((key) => isExempt(context, key)).join();
}

function buildRedirectStatements(nginx: Record<string, string>): Statement[] {
  const [key, defaultCode, maxCode] = nginx["temporal-redirect"]
    ? ["temporal-redirect", 302, 307]
    : ["permanent-redirect", 301, 308];
  const [url, code] = [nginx[key], Number(nginx[`${key}-code`])];
  // The controller ignores a temporal redirect to another scheme, or to a path.
  if (!url || (key === "temporal-redirect" && !url.startsWith("http"))) return [];
  return [createStatement(key, "return", [String(code >= 300 && code <= maxCode ? code : defaultCode), url])];
}

function buildRewriteStatements({ nginx, path }: LocationContext, setHeader: string): Statement[] {
  const { "rewrite-target": target, "x-forwarded-prefix": prefix } = nginx;
  if (!target || target === path) return [];
  return [
    createStatement("rewrite-target", "rewrite", [`(?i)${path}`, target, "break"]),
    ...(prefix ? [createStatement("x-forwarded-prefix", setHeader, ["X-Forwarded-Prefix", prefix])] : []),
  ];
}

function buildCustomHeaderStatements(builder: RuleBuilder): Statement[] {
  const key = "custom-headers";
  return readHeaderConfigMap(builder, key, builder.context.nginx[key], "weaker").map(([name, value]) =>
    createStatement(key, "more_set_headers", [`${name}: ${value.replaceAll("$", "${literal_dollar}")}`]),
  );
}

function addHttpsRedirect(builder: RuleBuilder): void {
  const { nginx, settings, hasCertificate } = builder.context;
  const isRedirected =
    isTrue(nginx["force-ssl-redirect"]) || (hasCertificate && isTrue(nginx["ssl-redirect"] ?? "true"));
  if (!isRedirected || isExempt(builder.context, "no-tls-redirect-locations")) return;
  builder.guard ??= "http";
  const read = (name: string): string => readVariable(builder, name);
  const uri = isTrue(nginx["preserve-trailing-slash"]) ? read("request_uri") : `${read("request_uri")},regsub(/$,)`;
  const port = isTrue(nginx["use-port-in-redirects"]) ? ":443" : "";
  const target = ["https://", { expression: `${read("best_http_host")},field(1,:)` }, port, { expression: uri }];
  const status = Number(REDIRECT_STATUS.exec(settings["http-redirect-code"] ?? "")?.[0] ?? 308);
  addRedirect(builder, status, target, `{ ${read("pass_access_scheme")} -m str http }`);
}

function addProxy(builder: RuleBuilder, blocks: [Statement[], Statement[]], setHeader: string): void {
  addBackendProtocol(builder, blocks);
  addBalancing(builder);
  addUpstreamHeaders(builder, blocks[1], setHeader);
  addTimeouts(builder);
  addRetries(builder);
  addHeaderSizes(builder, blocks[0]);
  addUpstreamResponseRules(builder, blocks);
}

export function buildLocation(context: LocationContext): RuleBuilder {
  const { nginx } = context;
  const builder = new RuleBuilder(context, "location");
  const isGrpc = getBackendProtocol(nginx).startsWith("GRPC");
  const setHeader = isGrpc ? "grpc_set_header" : "proxy_set_header";
  const needsAuth = !isExempt(context, "no-auth-locations");
  const hasExternalAuth = needsAuth && "auth-url" in nginx;

  const server = readServerSnippet(builder);
  const cors = buildCorsStatements(builder);
  const snippet = readSnippet(builder, "configuration-snippet", nginx["configuration-snippet"], "location");
  const additions = [
    ...buildCustomHeaderStatements(builder),
    ...buildRedirectStatements(nginx),
    ...buildRewriteStatements(context, setHeader),
  ];
  const location = [
    ...buildAddressStatements(nginx),
    ...cors,
    ...(hasExternalAuth ? buildAuthStatements(builder, setHeader) : []),
    ...(needsAuth && nginx["auth-type"] ? [createStatement("auth-type", setHeader, ["Authorization", ""])] : []),
    ...buildReplacementStatements(nginx),
    ...snippet,
    ...additions,
  ];
  const blocks: [Statement[], Statement[]] = [server, location];
  const maxBodySize =
    parseSize(nginx["proxy-body-size"] ?? "1m") ??
    parseSize(inheritValue(blocks, "client_max_body_size")) ??
    DEFAULT_BODY_SIZE;
  const hasOwnBodyLimit = maxBodySize > 0 && "proxy-body-size" in nginx;
  if (server.length + cors.length + snippet.length + additions.length > 0 || hasOwnBodyLimit) builder.guard = "always";

  addPrologue(builder, blocks);
  const headers = new ResponseHeaders(builder);
  const baseRules = [headers.hsts];
  if (findDenialReason(context)) {
    builder.guard = "always";
    builder.enterScope([...baseRules, ...headers.listRules([server])]);
    addError(builder, 503);
    return builder;
  }
  const addSignIn = hasExternalAuth
    ? createSignIn({ builder, headers, blocks: [server, cors], baseRules: [] })
    : undefined;
  builder.enterScope([...baseRules, ...headers.listRules(blocks)]);
  addContentLengthLimit(builder, maxBodySize);
  const scriptContext = { builder, headers, blocks, baseRules, addUnauthorized: addSignIn };
  addNestedLocations(scriptContext);
  addScript(scriptContext);
  addInputHeaders(builder, blocks.flat());
  addForwardedValues(builder);
  addHttpsRedirect(builder);
  addRequestLimits(builder);
  const checks = [
    createAddressCheck(builder, blocks),
    needsAuth ? createBasicAuthCheck(builder, addSignIn) : undefined,
    hasExternalAuth ? createExternalAuthCheck(builder, location, addSignIn) : undefined,
  ];
  addAccessChecks(builder, checks, nginx.satisfy ?? inheritValue(blocks, "satisfy"));
  if (!isGrpc && nginx["proxy-request-buffering"] !== "off") addChunkedBodyLimit(builder, maxBodySize);
  addProxy(builder, blocks, setHeader);
  return builder;
}
