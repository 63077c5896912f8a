// The frontend rules that the annotations of an Ingress, or the controller's ConfigMap, produce.
import { isIP } from "node:net";
import { decodeSecretValue } from "../../../kubernetes/kinds.ts";
import type { IngressManifest } from "../manifest-types.ts";
import { type Lookup, parseBoolean, parseDuration, splitWords } from "./annotations.ts";
import { computeId, getNamespace, type Store } from "./store.ts";

/** A frontend has its rules in this order. The order within a phase is the order of their first use. */
export const PHASES = [
  ...["setVariable", "setSource", "deny", "track", "authenticate", "limitRate", "capture", "redirect"],
  ...["forwardedProto", "setHeader", "rewritePath", "setResponseHeader"],
] as const;

export interface Rule {
  phase: (typeof PHASES)[number];
  directive: string;
  condition?: string;
  /** The equivalent directive, which replaces the rule of the HTTPS frontend if any Ingress has ssl-passthrough. */
  tcpDirective?: string;
  isHttpOnly?: boolean;
  /** A section that the rule refers to. Of the sections with one heading, the controller keeps one. */
  section?: [heading: string, ...lines: string[]];
}

const CORS_METHODS = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

/** The controller logs an invalid value and omits its rule, and so does this function. */
export function buildRules(lookup: Lookup, store: Store, ingress?: IngressManifest): Rule[] {
  const [sourceHeader, host] = [lookup("src-ip-header"), lookup("set-host")];
  const sourceRule: Rule = {
    phase: "setSource",
    directive: `http-request set-src hdr(${sourceHeader})`,
    condition: "|| !{ var(txn.path_match) -m found }",
  };
  return [
    ...buildAccessRules(lookup("deny-list") || lookup("blacklist"), "denylist", store),
    ...buildAccessRules(lookup("allow-list") || lookup("whitelist"), "allowlist", store),
    ...(sourceHeader ? [sourceRule] : []),
    ...(host ? [{ phase: "setHeader", directive: `http-request set-header Host ${host}` } as const] : []),
    ...buildRewriteRules(lookup("path-rewrite")),
    ...buildHeaderRules(lookup("request-set-header"), "setHeader", "http-request"),
    ...buildHeaderRules(lookup("response-set-header"), "setResponseHeader", "http-response"),
    ...buildRedirectRules(lookup, ingress),
    ...buildRateLimitRules(lookup),
    ...buildAuthenticationRules(lookup, store, ingress),
    ...buildCaptureRules(lookup),
    ...buildCorsRules(lookup),
  ];
}

export function isAddressOrRange(text: string): boolean {
  const [, address = "", prefixLength = "0"] = /^([^/%]+)(?:\/(\d+))?$/.exec(text) ?? [];
  return isIP(address) !== 0 && Number(prefixLength) <= (isIP(address) === 4 ? 32 : 128);
}

function buildAccessRules(list: string, type: "allowlist" | "denylist", store: Store): Rule[] {
  const addresses = list.split(",").map((address) => address.trim());
  const isPatternFile = list.startsWith("patterns/");
  if (!isPatternFile && !addresses.every(isAddressOrRange)) return [];
  const path = isPatternFile ? list : store.addMap(`${type}-${computeId(list)}`, addresses);
  const condition = `${type === "allowlist" ? "!" : ""}{ src -f ${path} }`;
  const directives = { directive: "http-request deny deny_status 403", tcpDirective: "tcp-request content reject" };
  return [{ phase: "deny", ...directives, condition }];
}

function buildRewriteRules(text: string): Rule[] {
  return takeWhile(text.trim().split("\n").map(splitWords), ({ length }) => length === 1 || length === 2)
    .map((words) => (words.length === 1 ? ["(.*)", ...words] : words))
    .map((words) => ({ phase: "rewritePath", directive: `http-request replace-path ${words.join(" ")}` }));
}

/** The controller encloses the value in quotes, and escapes nothing. */
function buildHeaderRules(text: string, phase: Rule["phase"], keyword: string): Rule[] {
  const lines = takeWhile(text.split("\n").filter(Boolean), (line) => line.includes(" "));
  return lines.map((line) => ({ phase, directive: `${keyword} set-header ${line.replace(" ", ' "')}"` }));
}

function takeWhile<T>(items: T[], isValid: (item: T) => boolean): T[] {
  const index = items.findIndex((item) => !isValid(item));
  return index === -1 ? items : items.slice(0, index);
}

function buildRedirectRules(lookup: Lookup, ingress?: IngressManifest): Rule[] {
  const buildRule = (origin: string, code: string, isHttpOnly: boolean): Rule => ({
    phase: "redirect",
    directive: `http-request redirect location ${origin}%[capture.req.uri] code ${code}`,
    isHttpOnly,
  });
  const [sslRedirect, target] = [lookup("ssl-redirect"), lookup("request-redirect")];
  const hasTlsHost = ingress?.spec?.tls?.some(({ hosts }) => hosts?.length);
  const httpsOrigin = `https://%[hdr(host),field(1,:)]:${lookup("ssl-redirect-port")}`;
  const targetOrigin = /^https?:\/\//.test(target) ? target : `http://${target}`;
  return [
    (sslRedirect ? parseBoolean(sslRedirect) : hasTlsHost) && buildRule(httpsOrigin, lookup("ssl-redirect-code"), true),
    target && buildRule(targetOrigin, lookup("request-redirect-code"), false),
  ].filter((rule) => typeof rule === "object");
}

/** All Ingresses with the same period share one table. */
function buildRateLimitRules(lookup: Lookup): Rule[] {
  const limit = lookup("rate-limit-requests");
  if (!limit) return [];
  const period = parseDuration(lookup("rate-limit-period")) ?? 0;
  const table = `RateLimit-${period}`;
  const storage = `stick-table type ip size ${lookup("rate-limit-size")} peers localinstance store http_req_rate(${period})`;
  return [
    {
      phase: "limitRate",
      directive: `http-request deny deny_status ${lookup("rate-limit-status-code")}`,
      condition: `{ sc0_http_req_rate(${table}) gt ${Number(limit) || 0} }`,
    },
    { phase: "track", directive: `http-request track-sc0 src table ${table}`, section: [`backend ${table}`, storage] },
  ];
}

/** Without its Secret, the list of users is empty. */
function buildAuthenticationRules(lookup: Lookup, store: Store, ingress?: IngressManifest): Rule[] {
  if (lookup("auth-type") !== "basic-auth") return [];
  const list = ingress ? `${getNamespace(ingress)}-${ingress.metadata.name}` : "Global";
  const secret = store.findSecret(lookup("auth-secret"), ingress && getNamespace(ingress));
  const names = Object.keys(secret?.data ?? {});
  const getHash = (name: string): string => decodeSecretValue(secret, name).toString().replace(/\n$/, "");
  return [
    {
      phase: "authenticate",
      directive: `http-request auth realm ${lookup("auth-realm").replaceAll(" ", "-") || "Protected-Content"}`,
      condition: `!{ http_auth_group(${list}) authenticated-users }`,
      section: [
        `userlist ${list}`,
        `group authenticated-users${names.length > 0 ? ` users ${names.join()}` : ""}`,
        ...names.map((name) => `user ${name} password ${getHash(name)} groups authenticated-users`),
      ],
    },
  ];
}

function buildCaptureRules(lookup: Lookup): Rule[] {
  const samples = lookup("request-capture").split("\n").filter(Boolean);
  return samples
    .map((sample) => `capture ${sample} len ${lookup("request-capture-len")}`)
    .map((action) => ({
      phase: "capture",
      directive: `http-request ${action}`,
      tcpDirective: `tcp-request content ${action}`,
    }));
}

function buildCorsRules(lookup: Lookup): Rule[] {
  if (!parseBoolean(lookup("cors-enable"))) return [];
  const origin = lookup("cors-allow-origin");
  const isPattern = origin !== "" && origin !== "*";
  const methods = splitWords(lookup("cors-allow-methods")).join("").toUpperCase().split(",");
  const methodList = methods.every((method) => CORS_METHODS.includes(method)) && `"${methods.join(", ")}"`;
  const maxAgeMs = parseDuration(lookup("cors-max-age"));
  const headers = {
    "Allow-Origin": isPattern ? "%[var(txn.cors_origin)]" : origin,
    "Allow-Methods": lookup("cors-allow-methods") === "*" ? "*" : methodList,
    "Allow-Headers": lookup("cors-allow-headers") && `"${splitWords(lookup("cors-allow-headers")).join("")}"`,
    "Max-Age": maxAgeMs !== undefined && maxAgeMs > -2000 && `"${Math.trunc(maxAgeMs / 1000)}"`,
    "Allow-Credentials": lookup("cors-allow-credentials") === "true" && '"true"',
  };
  const condition = `{ var(txn.cors_origin) -m ${isPattern ? `reg ${origin}` : "found"} }`;
  return [
    { phase: "setVariable", directive: "http-request set-var(txn.cors_origin) req.hdr(origin)" },
    ...Object.entries(headers)
      .filter(([, value]) => value)
      .map(([name, value]): Rule => {
        const directive = `http-response set-header Access-Control-${name} ${value}`;
        return { phase: "setResponseHeader", directive, condition };
      }),
  ];
}
