// The request headers that nginx removes, changes and sends to the upstream.
import { isTrue } from "../../../ingress-nginx/annotations.ts";
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { Risk } from "../findings.ts";
import {
  checkLineLimits,
  createStatement,
  type ResponseRule,
  type RuleBuilder,
  selectStatements,
  type Statement,
} from "./builder.ts";
import { quoteWord } from "./escape.ts";
import { OBJECT_REFERENCE } from "./generated-objects.ts";
import {
  buildHeaderDirectives,
  buildPrefixRemoval,
  parseHeaderArgument,
  parseHeaderValue,
} from "./response-headers.ts";
import { declareAssignment, getVariableName, readVariable, resolveVariable, toFormat } from "./variables.ts";

/** HAProxy forwards these as needed, also for a WebSocket. */
const HOP_BY_HOP_VALUE =
  /^(upgrade:(\$http_upgrade|websocket)|connection:(upgrade|keep-alive|close|\$connection_upgrade|\$http_connection|))$/i;

const DEFAULT_HEADER =
  /^(host|x-(request-id|real-ip|scheme|forwarded-(for|host|port|proto|scheme)|original-forwarded-(for|host)))$/;

export function getForwardedFor({ context: { settings } }: RuleBuilder): string {
  const isFull = isTrue(settings["use-forwarded-headers"]) && isTrue(settings["compute-full-forwarded-for"]);
  return isFull ? "$full_x_forwarded_for" : "$remote_addr";
}

/** The entries of the ConfigMap `name`. `risk` applies if that is not available. */
export function readHeaderConfigMap(
  builder: RuleBuilder,
  key: string,
  name: string | undefined,
  risk: Risk,
): [string, string][] {
  if (!name) return [];
  const configMap = OBJECT_REFERENCE.test(name) ? builder.context.getObject("ConfigMap", name) : undefined;
  if (configMap && configMap !== "unknown") return Object.entries(configMap.data ?? {}).toSorted();
  builder.report(
    key,
    risk,
    `the ConfigMap is ${configMap ? "not in the input" : "missing"}, so its headers are not sent`,
  );
  return [];
}

/** An application may read `X_User` as `X-User`, so nginx drops such names. */
export function addInvalidHeaderRemoval(builder: RuleBuilder): void {
  const { settings } = builder.context;
  if (!isTrue(settings["ignore-invalid-headers"] ?? "true")) return;
  const pattern = isTrue(settings["enable-underscores-in-headers"]) ? "[^A-Za-z0-9_-]" : "[^A-Za-z0-9-]";
  builder.addRequestRule(`del-header ${pattern} -m reg`);
}

/** The controller's Lua code takes the scheme, the port and the host from a proxy in front of nginx. */
export function addForwardedValues(builder: RuleBuilder): void {
  const { settings, hasSettings, hasCertificate, nginx } = builder.context;
  const assign = (name: string, format: string, condition: string): void => {
    resolveVariable(builder, name);
    builder.addRequestRule(`set-var-fmt(${getVariableName(name)}) ${format}`, condition);
  };
  if (isTrue(settings["use-forwarded-headers"])) {
    for (const [name, header] of Object.entries({
      pass_access_scheme: "proto",
      pass_port: "port",
      best_http_host: "host",
    })) {
      const value = `req.${header === "host" ? "hdr" : "fhdr"}(x-forwarded-${header},1)`;
      assign(name, `%[${value}]`, `{ ${value} -m len gt 0 }`);
    }
  } else if (!hasSettings && !hasCertificate && isTrue(nginx["force-ssl-redirect"])) {
    // A load balancer terminates TLS. Without nginx's ConfigMap, assume the setting under which that does not loop.
    assign("pass_access_scheme", "https", "{ req.fhdr(x-forwarded-proto,1) -m str https }");
  }
  if (!isTrue(settings["use-proxy-protocol"])) return;
  assign("pass_access_scheme", "https", "{ dst_port 443 }");
  if (!isTrue(settings["use-forwarded-headers"])) assign("pass_port", "%[dst_port]", "{ fc_rcvd_proxy }");
}

/** `more_set_input_headers` and `more_clear_input_headers` change the request before the access checks. */
export function addInputHeaders(builder: RuleBuilder, statements: Statement[]): void {
  for (const statement of selectStatements(statements, "more_set_input_headers", "more_clear_input_headers")) {
    builder.attempt(statement, () => {
      for (const argument of statement.args) {
        const { name, value } = parseHeaderArgument(argument, statement.name === "more_clear_input_headers");
        if (name.endsWith("*") && !value) {
          builder.addRequestRule(buildPrefixRemoval(name));
          continue;
        }
        const template = parseHeaderValue(builder, value);
        for (const { action, conditions = [] } of buildHeaderDirectives(checkEndToEnd(name), template, true))
          builder.addRequestRule(action, ...conditions);
        const variable = declareAssignment(builder, `$http_${name.replace(/\W/g, "_")}`);
        builder.addRequestRule(`set-var-fmt(${variable}) ${toFormat(template)}`);
      }
    });
  }
}

function checkEndToEnd(name: string): string {
  if (/^(content-length|transfer-encoding|connection|upgrade)$/i.test(name))
    throw new SnippetError("HAProxy sets the headers of the connection itself");
  return name;
}

/** The headers of the template. They read the request directly where they can, so their order matters. */
function addDefaultHeaders(builder: RuleBuilder, isGrpc: boolean): void {
  const { settings } = builder.context;
  const removed = `proxy|keep-alive|x-original-forwarded-(for|host)${isGrpc ? "" : "|te"}`;
  builder.addRequestRule(`del-header ${quoteWord(`^(${removed})$`)} -m reg`);
  builder.addRequestRule("del-header connection", "!{ req.hdr(upgrade) -m found }");
  for (const suffix of ["For", "Host"]) {
    const name =
      settings[`forwarded-${suffix.toLowerCase()}-header`]?.match(/^\w[\w-]*$/)?.[0] ?? `X-Forwarded-${suffix}`;
    builder.addRequestRule(
      `add-header X-Original-Forwarded-${suffix} %[req.fhdr(${name},1)]`,
      `{ req.fhdr(${name},1) -m len gt 0 }`,
    );
  }
  if (isTrue(settings["generate-request-id"] ?? "true")) {
    const id = readVariable(builder, "request_id");
    builder.addRequestRule(`set-header X-Request-ID %[${id}]`, "!{ req.fhdr(x-request-id,1) -m len gt 0 }");
  }
  const headers = Object.entries({
    "X-Real-IP": "remote_addr",
    "X-Forwarded-For": getForwardedFor(builder).slice(1),
    "X-Forwarded-Host": "best_http_host",
    "X-Forwarded-Port": "pass_port",
    "X-Forwarded-Proto": "pass_access_scheme",
    "X-Forwarded-Scheme": "pass_access_scheme",
    "X-Scheme": "pass_access_scheme",
    ...(isTrue(settings["proxy-add-original-uri-header"]) && { "X-Original-URI": "request_uri" }),
  });
  for (const [name, variable] of headers)
    builder.addRequestRule(`set-header ${name} %[${readVariable(builder, variable)}]`);
}

/** nginx sends one header for each directive, also if a snippet repeats a header of the template. */
export function addUpstreamHeaders(builder: RuleBuilder, location: Statement[], directiveName: string): void {
  const { nginx, settings } = builder.context;
  const convert = (statement: Statement, isFirst: (name: string) => boolean): ResponseRule["directives"] => {
    const [name = "", value = ""] = statement.args;
    if (HOP_BY_HOP_VALUE.test(`${name}:${value}`)) return [];
    const build = (): ResponseRule["directives"] => {
      const directives = buildHeaderDirectives(
        checkEndToEnd(name),
        parseHeaderValue(builder, value),
        isFirst(name.toLowerCase()),
      );
      for (const { action, conditions = [] } of directives) checkLineLimits(action, conditions);
      return directives;
    };
    return builder.attempt(statement, build) ?? [];
  };
  const host = nginx["upstream-vhost"] ?? (isTrue(settings["use-forwarded-headers"]) ? "$best_http_host" : undefined);
  const hostDirectives = host
    ? convert(createStatement("upstream-vhost", directiveName, ["Host", host]), () => true)
    : [];
  const seenNames = new Set<string>();
  const isFirst = (name: string): boolean =>
    !isDefaultHeader(name, settings) && seenNames.size < seenNames.add(name).size;
  // The values are parsed first, so that the default headers know which variables the location has.
  const directives = selectStatements(location, directiveName).flatMap((statement) => convert(statement, isFirst));
  addDefaultHeaders(builder, directiveName === "grpc_set_header");
  for (const { action, conditions = [] } of [...hostDirectives, ...directives])
    builder.addRequestRule(action, ...conditions);
}

function isDefaultHeader(name: string, settings: Record<string, string>): boolean {
  return DEFAULT_HEADER.test(name) || (name === "x-original-uri" && isTrue(settings["proxy-add-original-uri-header"]));
}
