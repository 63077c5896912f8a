// How a request reaches an endpoint: affinity, hashing, timeouts and retries.
import { createHash } from "node:crypto";
import { isTrue } from "../../../ingress-nginx/annotations.ts";
import { SnippetError } from "../../../ingress-nginx/snippet/parser.ts";
import type { RuleBuilder } from "./builder.ts";
import { escapeRegex, quoteWord } from "./escape.ts";
import { buildReplacement, escapeReplacement } from "./upstream-responses.ts";
import { findIngressPaths, parseTemplate, type Template, toFormat } from "./variables.ts";

/** HAProxy's timers count milliseconds in 31 bits. */
const MAX_TIMEOUT_SECONDS = 2_147_483;
const RETRY_CONDITIONS: Record<string, string> = {
  error: "conn-failure empty-response",
  timeout: "conn-failure response-timeout",
  invalid_header: "junk-response",
  ...Object.fromEntries([403, 404, 500, 502, 503, 504].map((status) => [`http_${status}`, String(status)])),
};
/** nginx sends these only once. */
const NOT_IDEMPOTENT = "{ method POST PATCH LOCK }";

function getTimeout({ context: { nginx } }: RuleBuilder, name: string, defaultSeconds: number): number {
  const seconds = Number(nginx[`proxy-${name}-timeout`]);
  return seconds > 0 ? Math.min(seconds, MAX_TIMEOUT_SECONDS) : defaultSeconds;
}

/** HAProxy has one timeout for reading from an upstream and for writing to it. */
export function addTimeouts(builder: RuleBuilder): void {
  const readTimeout = getTimeout(builder, "read", 60);
  builder.addRequestRule(`set-timeout server ${readTimeout}s`);
  builder.addRequestRule(`set-timeout tunnel ${readTimeout}s`);
  if (getTimeout(builder, "send", 0) > readTimeout)
    builder.report(
      "proxy-send-timeout",
      "different",
      `an upstream that stops reading times out after proxy-read-timeout (${readTimeout} s)`,
    );
  const connectTimeout = getTimeout(builder, "connect", 0);
  if (connectTimeout > 0) builder.backendLines.push(`timeout connect ${connectTimeout}s`);
}

export function addRetries(builder: RuleBuilder): void {
  const { nginx } = builder.context;
  const causes = (nginx["proxy-next-upstream"] ?? "error timeout").split(/\s+/);
  const conditions = new Set(
    causes.flatMap((cause) => (Object.hasOwn(RETRY_CONDITIONS, cause) && RETRY_CONDITIONS[cause]?.split(" ")) || []),
  );
  const tryCount =
    causes.includes("off") || conditions.size === 0 ? 1 : Number(nginx["proxy-next-upstream-tries"] ?? 3);
  if (causes.includes("http_429") || causes.includes("non_idempotent"))
    builder.report(
      "proxy-next-upstream",
      "different",
      "HAProxy retries neither after 429, nor a POST, PATCH or LOCK that it has sent",
    );
  if (tryCount < 1 || Number(nginx["proxy-next-upstream-timeout"] ?? 0) > 0)
    builder.report("proxy-next-upstream-timeout", "different", "HAProxy limits retries only by their number");
  builder.backendLines.push(
    `retries ${tryCount < 1 ? 2 : Math.min(tryCount - 1, 100)}`,
    "option redispatch 1",
    `retry-on ${[...conditions].join(" ") || "none"}`,
    `http-request disable-l7-retry if ${NOT_IDEMPOTENT}`,
  );
  // HAProxy answers 503 if it cannot connect to the endpoint that it chose, and nginx answers 502.
  builder.addUpstreamResponseRule("set-var(txn.rb_has_response) bool(true)");
  builder.addResponseRule(
    "set-status 502",
    "{ status 503 }",
    "{ srv_id -m found }",
    "!{ var(txn.rb_has_response) -m found }",
  );
}

function buildCookieAttributes(builder: RuleBuilder): Template {
  const { nginx } = builder.context;
  const getAttribute = (name: string, suffix: string, pattern: RegExp): string[] => {
    const value = nginx[`session-cookie-${suffix}`];
    if (value !== undefined && !pattern.test(value)) throw new SnippetError(`session-cookie-${suffix} is invalid`);
    return value === undefined ? [] : [`; ${name}=${value}`];
  };
  const [expires] = getAttribute("Expires", "expires", /^-?\d{1,10}$/);
  const date = `date(${Number(nginx["session-cookie-expires"])}),utime("%a, %d-%b-%y %H:%M:%S GMT")`;
  const [path = `; Path=${findIngressPaths(builder.context)[0]?.path ?? "/"}`] = getAttribute(
    "Path",
    "path",
    /^[!-~]+$/,
  );
  return [
    ...(expires ? ["; Expires=", { expression: date }] : []),
    ...escapeReplacement([
      ...getAttribute("Max-Age", "max-age", /^-?\d+$/),
      ...getAttribute("Domain", "domain", /^[!-~]+$/),
      path,
    ]),
    isTrue(nginx["session-cookie-secure"]) ? "; Secure" : { expression: 'ssl_fc,iif("; Secure",)' },
    "; HttpOnly",
    // nginx's cookie library accepts only this spelling.
    ...getAttribute("SameSite", "samesite", /^\w+$/).filter((attribute) => /=(Strict|Lax|None)$/.test(attribute)),
  ];
}

function addAffinity(builder: RuleBuilder): void {
  const { nginx, ingress } = builder.context;
  const name = nginx["session-cookie-name"] ?? "INGRESSCOOKIE";
  if (!/^[\w.~-]{1,256}$/.test(name)) throw new SnippetError("session-cookie-name is not a valid name");
  const attributes = buildCookieAttributes(builder);
  // The key is the same for all replicas of the controller, and for Ingresses that share a backend.
  const key = createHash("sha256").update(`${ingress.metadata.namespace}/${name}`).digest("hex").slice(0, 32);
  builder.backendLines.push(`cookie ${name} insert dynamic`, `dynamic-cookie-key ${key}`);
  builder.addResponseRule(
    buildReplacement("set-cookie", `^(${escapeRegex(name)}=[0-9a-f]{16}); path=/$`, ["\\1", ...attributes]),
  );
  if (isTrue(nginx["session-cookie-conditional-samesite-none"]))
    builder.report("session-cookie-conditional-samesite-none", "different", "all browsers get the SameSite attribute");
}

function addHashing(builder: RuleBuilder, key: string): void {
  builder.addRequestRule(`set-var-fmt(txn.rb_hash_key) ${toFormat(["key:", ...parseTemplate(builder, key)])}`);
  builder.backendLines.push(
    `balance hash ${quoteWord("var(txn.rb_hash_key)")}`,
    "hash-type consistent sdbm avalanche",
    // By default the position of an endpoint depends on its server slot, which differs between replicas.
    ".if version_atleast(3.0)",
    "default-server hash-key addr-port",
    ".endif",
  );
  if (isTrue(builder.context.nginx["upstream-hash-by-subset"]))
    builder.report("upstream-hash-by-subset", "different", "each key has one endpoint instead of a subset");
}

/** In nginx, affinity takes precedence over hashing, and hashing over `load-balance`. */
export function addBalancing(builder: RuleBuilder): void {
  const { affinity, "upstream-hash-by": hashKey, "load-balance": algorithm } = builder.context.nginx;
  if (affinity === "cookie") builder.attempt("affinity", () => addAffinity(builder), "different");
  else if (hashKey) builder.attempt("upstream-hash-by", () => addHashing(builder, hashKey), "different");
  else if (algorithm === "ewma") {
    builder.annotations["load-balance"] = "leastconn";
    builder.report(
      "load-balance",
      "different",
      "HAProxy prefers the endpoint with the fewest connections, not the fastest",
    );
  }
}
