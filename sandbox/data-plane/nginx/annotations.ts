// Reads annotations as ingress-nginx 1.15 does with annotation validation on, which is its default.
import { isIP } from "node:net";

export const ANNOTATION_PREFIX = "nginx.ingress.kubernetes.io/";

type Validator = (value: string) => boolean;

function matchPattern(pattern: RegExp): Validator {
  return (value) => pattern.test(value) && !/[\r\n]/.test(value);
}

function matchIgnoringSpaces(pattern: RegExp): Validator {
  return (value) => matchPattern(pattern)(value.replaceAll(" ", ""));
}

function matchTrimmed(pattern: RegExp): Validator {
  return (value) => pattern.test(value.trim());
}

export function isTrue(value: string): boolean {
  return /^(1|t|T|true|True|TRUE)$/.test(value);
}

function isCidr(text: string): boolean {
  const [, address = "", prefixLength = "0"] = /^([^/]*)(?:\/(\d+))?$/.exec(text.trim()) ?? [];
  return isIP(address) !== 0 && Number(prefixLength) <= (isIP(address) === 4 ? 32 : 128);
}

const isServerName = matchTrimmed(/^[\w.~/:^$[\](){}*+?|&=\\-]*$/);

/** Annotation names, separated by white space, by their validator. Any other annotation accepts every value. */
const VALIDATOR_GROUPS: [Validator, string][] = [
  [
    matchPattern(/^([01tTfF]|true|True|TRUE|false|False|FALSE)$/),
    `auth-always-set-cookie auth-tls-pass-certificate-to-upstream canary cors-allow-credentials disable-proxy-intercept-errors
     enable-cors enable-global-auth force-ssl-redirect from-to-www-redirect preserve-trailing-slash relative-redirects service-upstream
     http2-push-preload session-cookie-secure ssl-passthrough ssl-redirect upstream-hash-by-subset use-port-in-redirects use-regex`,
  ],
  [
    matchPattern(/^[+-]?\d+$/),
    `auth-tls-verify-depth canary-weight canary-weight-total cors-max-age limit-burst-multiplier limit-connections limit-rate
     limit-rate-after limit-rpm limit-rps permanent-redirect-code proxy-buffers-number proxy-connect-timeout proxy-next-upstream-timeout
     proxy-next-upstream-tries proxy-read-timeout proxy-send-timeout proxy-ssl-verify-depth temporal-redirect-code
     upstream-hash-by-subset-size`,
  ],
  [
    matchIgnoringSpaces(/^[\w.~/:-]*$/),
    `auth-proxy-set-headers auth-secret auth-tls-secret canary-by-cookie canary-by-header canary-by-header-value custom-headers
     fastcgi-params-configmap proxy-ssl-secret session-cookie-domain session-cookie-name`,
  ],
  [
    matchIgnoringSpaces(/^[\w.~/:,?&=-]*$/),
    "auth-request-redirect auth-signin-redirect-param proxy-cookie-path proxy-redirect-from proxy-redirect-to session-cookie-path",
  ],
  [matchPattern(/^[\w.~/:,?&=-]*$/), "permanent-redirect temporal-redirect"],
  [matchIgnoringSpaces(/^[\w.~/:,?&=$-]*$/), "auth-signin auth-url"],
  [matchPattern(/^[\w.~/:$-]*$/), "app-root rewrite-target"],
  [matchIgnoringSpaces(/^[\w.~/:$-]*$/), "x-forwarded-prefix"],
  [
    matchIgnoringSpaces(/^\d+[bkmg]?$/i),
    "client-body-buffer-size proxy-body-size proxy-buffer-size proxy-busy-buffers-size proxy-max-temp-file-size",
  ],
  [matchIgnoringSpaces(/^[\w,-]*$/), "auth-response-headers cors-allow-headers"],
  [matchIgnoringSpaces(/^[\w${}-]*$/), "auth-cache-key upstream-hash-by"],
  [(value) => value.split(",").every(isCidr), "allowlist-source-range denylist-source-range limit-allowlist"],
  [isServerName, "canary-by-header-pattern mirror-host mirror-target proxy-ssl-name upstream-vhost"],
  [(value) => value.split(",").every(isServerName), "server-alias"],
  [
    matchTrimmed(/^(on|off)$/),
    "mirror-request-body proxy-buffering proxy-request-buffering proxy-ssl-server-name proxy-ssl-verify",
  ],
  [matchTrimmed(/^cookie$/), "affinity"],
  [matchPattern(/^[\w.~/:, -]*$/), "auth-cache-duration"],
  [matchIgnoringSpaces(/^(GET|HEAD|POST|PUT|PATCH|DELETE|CONNECT|OPTIONS|TRACE)$/), "auth-method"],
  [matchPattern(/^[\w.~/: -]*$/), "auth-realm"],
  [matchIgnoringSpaces(/auth-(file|map)/), "auth-secret-type"],
  [matchIgnoringSpaces(/^(@[\w-]+|((https?:\/\/)?[a-z\d.-]+(:\d+)?)?(\/[\w.-]+)*\/?)$/i), "auth-tls-error-page"],
  [matchPattern(/^CN=/), "auth-tls-match-cn"],
  [matchPattern(/^(on|off|optional|optional_no_ca)$/), "auth-tls-verify-client"],
  [matchIgnoringSpaces(/basic|digest/), "auth-type"],
  [matchTrimmed(/^(auto_http|https?|grpcs?|fcgi)$/i), "backend-protocol"],
  [matchIgnoringSpaces(/^(close|keep-alive)$/), "connection-proxy-header"],
  [matchIgnoringSpaces(/^[a-z]+(,[a-z]+)*,?$/i), "cors-allow-methods"],
  [
    (value) =>
      value.trim() === "*" ||
      value.split(",").every(matchIgnoringSpaces(/^([a-z]+:\/\/)?(\*\.)?[A-Za-z\d.-]*(:\d+)?$/)),
    "cors-allow-origin",
  ],
  [matchIgnoringSpaces(/^[\w*-]+(,[\w*-]+)*,?$/), "cors-expose-headers"],
  [matchIgnoringSpaces(/^([45]\d\d,?)*$/), "custom-http-errors"],
  [matchPattern(/^[a-z]([a-z\d-]{0,61}[a-z\d])?$/), "default-backend"],
  [matchIgnoringSpaces(/^[\w.-]+$/), "fastcgi-index"],
  [matchTrimmed(/^(round_robin|ewma|chash|chashsubset|sticky_balanced|sticky_persistent)$/), "load-balance"],
  [matchPattern(/^(off|[\w.~/:-]+\s+[\w.~/:-]+)$/), "proxy-cookie-domain"],
  [matchTrimmed(/^1\.[01]$/), "proxy-http-version"],
  [
    matchPattern(/^((error|timeout|invalid_header|http_(50[0234]|40[34]|429)|non_idempotent|off) ?)+$/),
    "proxy-next-upstream",
  ],
  [matchIgnoringSpaces(/^([\w!:+-]|@STRENGTH|@SECLEVEL=[0-5])*$/), "ssl-ciphers"],
  [matchTrimmed(/^(any|all)$/), "satisfy"],
  [matchPattern(/^0|[1-9]\d*$/), "session-cookie-expires session-cookie-max-age"],
  [matchTrimmed(/^(none|lax|strict)$/i), "session-cookie-samesite"],
];

const VALIDATORS = new Map(
  VALIDATOR_GROUPS.flatMap(([validator, names]) => names.split(/\s+/).map((name) => [name, validator] as const)),
);

const ALIASES: Record<string, string> = {
  "allowlist-source-range": "whitelist-source-range",
  "limit-allowlist": "limit-whitelist",
};

/** An invalid value of one of these makes the controller ignore the whole Ingress. */
const STRICT_NAMES =
  `auth-type auth-url connection-proxy-header custom-http-errors default-backend fastcgi-index fastcgi-params-configmap
  from-to-www-redirect limit-allowlist limit-connections limit-rpm limit-rps permanent-redirect permanent-redirect-code relative-redirects
  server-alias temporal-redirect upstream-hash-by upstream-hash-by-subset upstream-hash-by-subset-size upstream-vhost x-forwarded-prefix
  auth-tls-secret proxy-ssl-secret load-balance client-body-buffer-size ssl-passthrough http2-push-preload ssl-ciphers`.split(
    /\s+/,
  );

/** The same, but the controller reads these only together with the key's annotation. */
const DEPENDENT_STRICT_NAMES = {
  "auth-type": ["auth-secret-type", "auth-realm"],
  "auth-tls-secret": ["auth-tls-error-page", "auth-tls-pass-certificate-to-upstream", "auth-tls-match-cn"],
  "temporal-redirect": ["temporal-redirect-code"],
};

/** Names have no prefix. A getter treats an invalid value as absent. */
export class Annotations {
  readonly #values: Record<string, string>;

  constructor(values: Record<string, string> = {}) {
    this.#values = values;
  }

  getRawValue(name: string): string | undefined {
    const alias = ALIASES[name];
    return (
      (alias && !this.#values[ANNOTATION_PREFIX + name] && this.getRawValue(alias)) ||
      this.#values[ANNOTATION_PREFIX + name]
    );
  }

  isInvalid(name: string): boolean {
    const value = this.getRawValue(name);
    return Boolean(value) && VALIDATORS.get(name)?.(value ?? "") === false;
  }

  getString(name: string): string | undefined {
    const lines = this.isInvalid(name) ? undefined : this.getRawValue(name)?.split("\n");
    return lines?.map((line) => line.trim()).join("\n") || undefined;
  }

  getBoolean(name: string): boolean | undefined {
    const value = this.getString(name);
    return value === undefined ? undefined : isTrue(value);
  }

  getInteger(name: string): number | undefined {
    const value = this.getString(name);
    return value === undefined ? undefined : Number(value);
  }

  getList(name: string): string[] {
    return splitList(this.getString(name));
  }

  /** The annotation for which the controller ignores the Ingress, if any. */
  findRejectedName(): string | undefined {
    const dependentNames = Object.entries(DEPENDENT_STRICT_NAMES).flatMap(([key, names]) =>
      this.getString(key) ? names : [],
    );
    return [...STRICT_NAMES, ...dependentNames].find((name) => this.isInvalid(name));
  }
}

export function splitList(text = ""): string[] {
  return text.split(",").flatMap((item) => item.trim() || []);
}
