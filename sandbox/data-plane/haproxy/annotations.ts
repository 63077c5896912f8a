// How the controller reads annotations and the keys of its ConfigMap.

/** Values by name, without a prefix. */
export type Annotations = Record<string, string>;

/** Returns the value of an annotation, or "" if it is not set. */
export type Lookup = (name: string) => string;

/**
 * The controller defines these, and the renderer does not implement them. The renderer also omits, without an error, the keys
 * that cannot change a response: those for logs, spare server slots and the removal of unused certificates.
 */
const UNIMPLEMENTED = [
  ...["cr-backend", "cr-defaults", "cr-global"],
  ...["prometheus-endpoint-auth-secret", "quic-alt-svc-max-age", "stats-config-snippet"],
];

const DEFAULTS: Annotations = {
  "auth-realm": "Protected Content",
  check: "true",
  "cors-allow-headers": "*",
  "cors-allow-methods": "*",
  "cors-allow-origin": "*",
  "cors-max-age": "5s",
  "forwarded-for": "true",
  "load-balance": "roundrobin",
  "rate-limit-period": "1s",
  "rate-limit-size": "100k",
  "rate-limit-status-code": "403",
  "request-capture-len": "128",
  "request-redirect-code": "302",
  "ssl-redirect-code": "302",
  "ssl-redirect-port": "8443",
  "tls-alpn": "h2,http/1.1",
};

const MILLISECONDS: Record<string, number> = { "": 1, ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** The controller removes any prefix, so it also reads `nginx.ingress.kubernetes.io/ssl-redirect`. */
export function readAnnotations(owner: string, prefixed: Annotations = {}): Annotations {
  const annotations = new Map<string, string>();
  for (const [key, value] of Object.entries(prefixed)) {
    const name = key.slice(key.indexOf("/") + 1);
    if (UNIMPLEMENTED.includes(name)) throw new Error(`${owner}: the HAProxy renderer does not implement ${key}.`);
    if ((annotations.get(name) ?? value) !== value)
      throw new Error(`${owner} sets ${name} under two prefixes. The controller would choose one value at random.`);
    annotations.set(name, value);
  }
  return Object.fromEntries(annotations);
}

/** The first source that has a name provides its value, even an empty one. */
export function createLookup(...sources: Annotations[]): Lookup {
  return (name) => [...sources, DEFAULTS].find((source) => name in source)?.[name] ?? "";
}

export function parseBoolean(text: string): boolean {
  return /^(1|t|T|true|True|TRUE)$/.test(text) || /^(on|enabled)$/i.test(text);
}

/** Returns milliseconds, or undefined for an invalid duration. */
export function parseDuration(text: string): number | undefined {
  const [, count, unit = ""] = /^([+-]?\d+)(ms|[smhd])?$/.exec(text) ?? [];
  return count === undefined ? undefined : Number(count) * (MILLISECONDS[unit] ?? 1);
}

export function splitWords(text: string): string[] {
  return text.match(/\S+/g) ?? [];
}
