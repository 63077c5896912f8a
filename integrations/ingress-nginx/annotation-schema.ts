// The annotations that ingress-nginx 1.15 defines, and the values that its validation accepts.
import { parseAddress, parseCidr } from "../../lib/ip-address.ts";

/**
 * The controller's response to an invalid value: it uses the `default`, answers 503 on the routes of the Ingress
 * (`deny`), ignores the whole Ingress (`reject`), or serves the Ingress without external authentication (`skipAuth`).
 */
export type InvalidValueEffect = "default" | "deny" | "reject" | "skipAuth";
type Validator = (value: string) => boolean;

interface AnnotationDefinition {
  isValid: Validator;
  effect: InvalidValueEffect;
}

const match = (pattern: RegExp): Validator => pattern.test.bind(pattern);
/** The controller removes spaces before most comparisons. */
const matchWithoutSpaces =
  (pattern: RegExp): Validator =>
  (value) =>
    pattern.test(value.replaceAll(" ", ""));
const matchTrimmed =
  (pattern: RegExp): Validator =>
  (value) =>
    pattern.test(value.trim());

const isAnyText: Validator = () => true;
export const isBoolean = match(/^(1|0|t|f|T|F|true|false|True|False|TRUE|FALSE)$/);
export const isInteger = match(/^[+-]?\d{1,18}$/);
const isName = matchWithoutSpaces(/^[\w.~/:-]*$/);
const isUrl = matchWithoutSpaces(/^[\w.~/:,?&=-]*$/);
const isUrlWithVariables = matchWithoutSpaces(/^[\w.~/:,?&=$-]*$/);
const isPathWithVariables = match(/^[\w.~/:$-]*$/);
const isVariableList = matchWithoutSpaces(/^[\w${}-]*$/);
const isHeaderList = matchWithoutSpaces(/^[\w,-]*$/);
const isSize = matchWithoutSpaces(/^\d+[bkmg]?$/i);
const isOnOrOff = matchTrimmed(/^(on|off)$/);
const PATTERN = /^[\w.~/:^$[\](){}*+?|&=\\-]*$/;
const isServerName = matchTrimmed(PATTERN);

export const isAddressList: Validator = (value) =>
  value.split(",").every((item) => parseAddress(item.trim()) ?? parseCidr(item.trim()));

/** Entries need no comma between them, so this only checks where `*` and `:` occur. */
const isOriginList: Validator = (value) => {
  const text = value.replaceAll(" ", "");
  return text === "*" || /^[A-Za-z0-9.,-]*$/.test(text.replace(/(?<=[a-z]):\/\/|\*\.|:\d/g, ""));
};

/** Each row has an effect, a validator, and annotation names separated by whitespace. */
const ROWS: [InvalidValueEffect, Validator, string][] = [
  ["default", isAnyText, "configuration-snippet server-snippet stream-snippet auth-snippet modsecurity-snippet"],
  [
    "default",
    isBoolean,
    `ssl-redirect force-ssl-redirect preserve-trailing-slash use-regex use-port-in-redirects canary enable-cors
     cors-allow-credentials session-cookie-secure session-cookie-conditional-samesite-none
     session-cookie-change-on-failure enable-global-auth auth-keepalive-share-vars service-upstream enable-access-log
     enable-rewrite-log enable-opentelemetry opentelemetry-trust-incoming-span enable-modsecurity
     enable-owasp-core-rules ssl-prefer-server-ciphers disable-proxy-intercept-errors`,
  ],
  [
    "default",
    isInteger,
    `proxy-connect-timeout proxy-send-timeout proxy-read-timeout proxy-buffers-number proxy-next-upstream-timeout
     proxy-next-upstream-tries limit-rate limit-rate-after limit-burst-multiplier cors-max-age canary-weight
     canary-weight-total auth-keepalive auth-keepalive-requests auth-keepalive-timeout auth-tls-verify-depth
     proxy-ssl-verify-depth`,
  ],
  ["default", isSize, "proxy-body-size proxy-buffer-size proxy-busy-buffers-size proxy-max-temp-file-size"],
  ["default", isOnOrOff, "proxy-buffering proxy-request-buffering proxy-ssl-verify proxy-ssl-server-name"],
  ["default", isOnOrOff, "mirror-request-body"],
  ["default", isName, "session-cookie-name session-cookie-domain custom-headers auth-proxy-set-headers"],
  ["default", isName, "canary-by-header canary-by-header-value canary-by-cookie"],
  ["default", isUrl, "proxy-cookie-path proxy-redirect-from proxy-redirect-to session-cookie-path"],
  ["default", isUrl, "auth-signin-redirect-param"],
  ["default", isUrlWithVariables, "auth-signin"],
  ["default", isPathWithVariables, "rewrite-target app-root"],
  ["default", isVariableList, "auth-cache-key modsecurity-transaction-id"],
  ["default", isServerName, "proxy-ssl-name mirror-target mirror-host"],
  ["default", match(PATTERN), "canary-by-header-pattern"],
  ["default", isOriginList, "cors-allow-origin"],
  ["default", isHeaderList, "cors-allow-headers"],
  ["default", match(/^[A-Za-z](?:[A-Za-z]|, ?(?![, ])| (?![, ]))*$/), "cors-allow-methods"],
  ["default", match(/^[\w*-](?:[\w*-]|, ?(?![, ])| (?![, ]))*$/), "cors-expose-headers"],
  ["default", matchTrimmed(/^(auto_http|https?|grpcs?|fcgi)$/i), "backend-protocol"],
  ["default", matchTrimmed(/^1\.[01]$/), "proxy-http-version"],
  ["default", match(/^(off|[\w.~/:-]+[ \t]+[\w.~/:-]+)$/), "proxy-cookie-domain"],
  [
    "default",
    match(/^((error|timeout|invalid_header|http_(50[0234]|40[34]|429)|non_idempotent|off) ?)+$/),
    "proxy-next-upstream",
  ],
  ["default", matchTrimmed(/^(any|all)$/), "satisfy"],
  ["default", matchTrimmed(/^cookie$/), "affinity"],
  ["default", matchTrimmed(/^(balanced|persistent)$/), "affinity-mode"],
  ["default", matchTrimmed(/^(sticky|legacy)$/), "affinity-canary-behavior"],
  ["default", matchTrimmed(/^(none|lax|strict)$/i), "session-cookie-samesite"],
  ["default", matchTrimmed(/^-?\d{1,10}$/), "session-cookie-expires session-cookie-max-age"],
  ["default", matchWithoutSpaces(/^[\w+:!-]*$/), "proxy-ssl-ciphers"],
  ["default", matchWithoutSpaces(/^(TLSv1\.[23])*$/), "proxy-ssl-protocols"],
  ["default", matchWithoutSpaces(/^(on|off|optional|optional_no_ca)$/), "auth-tls-verify-client"],

  ["deny", isAddressList, "allowlist-source-range whitelist-source-range denylist-source-range"],
  ["deny", isName, "auth-secret"],
  ["deny", isHeaderList, "auth-response-headers"],
  ["deny", matchWithoutSpaces(/^(GET|HEAD|POST|PUT|PATCH|DELETE|CONNECT|OPTIONS|TRACE)$/), "auth-method"],

  ["skipAuth", match(/^[\w.~/:, -]*$/), "auth-cache-duration"],
  ["skipAuth", isUrl, "auth-request-redirect"],
  ["skipAuth", isBoolean, "auth-always-set-cookie"],

  [
    "reject",
    isBoolean,
    `from-to-www-redirect relative-redirects ssl-passthrough http2-push-preload upstream-hash-by-subset
     auth-tls-pass-certificate-to-upstream`,
  ],
  [
    "reject",
    isInteger,
    "limit-rps limit-rpm limit-connections permanent-redirect-code temporal-redirect-code upstream-hash-by-subset-size",
  ],
  ["reject", isAddressList, "limit-allowlist limit-whitelist"],
  ["reject", match(/^[\w.~/:,?&=-]*$/), "permanent-redirect temporal-redirect"],
  ["reject", isUrlWithVariables, "auth-url"],
  ["reject", match(/basic|digest/), "auth-type"],
  ["reject", match(/auth-file|auth-map/), "auth-secret-type"],
  ["reject", match(/^[\w.~/: -]*$/), "auth-realm"],
  ["reject", isName, "auth-tls-secret proxy-ssl-secret fastcgi-params-configmap"],
  ["reject", matchWithoutSpaces(/^[\w@.:/-]*$/), "auth-tls-error-page"],
  ["reject", matchWithoutSpaces(/^[\w-]*$/), "opentelemetry-operation-name"],
  ["reject", match(/^CN=/), "auth-tls-match-cn"],
  ["reject", isSize, "client-body-buffer-size"],
  ["reject", isVariableList, "upstream-hash-by"],
  ["reject", isServerName, "upstream-vhost"],
  ["reject", (value) => value.split(",").every(isServerName), "server-alias"],
  ["reject", matchWithoutSpaces(/^[\w.~/:$-]*$/), "x-forwarded-prefix"],
  ["reject", matchWithoutSpaces(/^(close|keep-alive)$/), "connection-proxy-header"],
  ["reject", matchWithoutSpaces(/^([45]\d\d,?)*$/), "custom-http-errors"],
  ["reject", match(/^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$/), "default-backend"],
  ["reject", matchWithoutSpaces(/^[\w.-]+$/), "fastcgi-index"],
  ["reject", matchWithoutSpaces(/^([\w!:+-]|@STRENGTH|@SECLEVEL=[0-5])*$/), "ssl-ciphers"],
  ["reject", matchTrimmed(/^(round_robin|chash|chashsubset|sticky_balanced|sticky_persistent|ewma)$/), "load-balance"],
];

export const ANNOTATION_SCHEMA: ReadonlyMap<string, AnnotationDefinition> = new Map(
  ROWS.flatMap(([effect, isValid, names]) => names.split(/\s+/).map((name) => [name, { isValid, effect }] as const)),
);
