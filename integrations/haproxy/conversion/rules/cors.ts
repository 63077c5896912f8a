// The CORS annotations, as the directives that give them their effect in nginx. They interact with a snippet's `if`.
import { isTrue, splitList } from "../../../ingress-nginx/annotations.ts";
import { createStatement, type RuleBuilder, type Statement } from "./builder.ts";
import { escapeRegex } from "./escape.ts";

const ORIGIN = /^([a-z]+:\/\/(\*\.)?[A-Za-z0-9.-]*(:\d+)?|null)$/;
const DEFAULT_METHODS = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const DEFAULT_HEADERS =
  "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

const create = (name: string, args: string[], block?: Statement[]): Statement =>
  createStatement("enable-cors", name, args, block);

function buildOriginCheck(list: string): Statement[] {
  const origins = splitList(list);
  const allow = create("set", ["$cors", "true"]);
  if (origins.includes("*")) return [create("set", ["$http_origin", "*"]), allow];
  const patterns = origins
    .filter((origin) => ORIGIN.test(origin))
    .map((origin) => escapeRegex(origin).replace("\\*", "[A-Za-z0-9-]+"));
  // nginx anchors only the end. An Origin header starts with its scheme, so no browser sends another prefix.
  return patterns.length > 0 ? [create("if", ["($http_origin", "~*", `(?:${patterns.join("|")})$`, ")"], [allow])] : [];
}

export function buildCorsStatements(builder: RuleBuilder): Statement[] {
  const { nginx } = builder.context;
  if (!isTrue(nginx["enable-cors"])) return [];
  builder.userVariables.add("cors");
  // The controller checks these lists even without validation.
  const getList = (name: string): string | undefined => nginx[name]?.match(/^[\w*, -]+$/)?.[0];
  const headers = Object.entries({
    "Allow-Origin": "$http_origin",
    "Allow-Credentials": isTrue(nginx["cors-allow-credentials"] ?? "true") && "true",
    "Allow-Methods": getList("cors-allow-methods") ?? DEFAULT_METHODS,
    "Allow-Headers": getList("cors-allow-headers") ?? DEFAULT_HEADERS,
    "Expose-Headers": getList("cors-expose-headers"),
    "Max-Age": String(Number(nginx["cors-max-age"] ?? 1_728_000)),
  }).flatMap(([name, value]) => (value ? [`Access-Control-${name}: ${value}`] : []));
  const setHeaders = create("more_set_headers", headers);
  const preflight = [create("more_set_headers", ["Content-Type: text/plain charset=UTF-8"]), create("return", ["204"])];
  return [
    ...buildOriginCheck(nginx["cors-allow-origin"] ?? "*"),
    create("if", ["($request_method", "=", "OPTIONS)"], [create("set", ["$cors", "${cors}options"])]),
    create("if", ["($cors", "=", "true)"], [setHeaders]),
    create("if", ["($cors", "=", "trueoptions)"], [setHeaders, ...preflight]),
  ];
}
