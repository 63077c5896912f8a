/** The keys of ingress-nginx's ConfigMap that the renderer implements, with their defaults. Snippet annotations are always allowed. */
const DEFAULT_SETTINGS = {
  "compute-full-forwarded-for": "false",
  "denylist-source-range": "",
  "enable-real-ip": "false",
  "enable-underscores-in-headers": "false",
  "force-ssl-redirect": "false",
  "forwarded-for-header": "X-Forwarded-For",
  "global-allowed-response-headers": "",
  hsts: "true",
  "hsts-include-subdomains": "true",
  "hsts-max-age": "31536000",
  "hsts-preload": "false",
  "http-redirect-code": "308",
  "limit-conn-status-code": "503",
  "limit-req-status-code": "503",
  "no-auth-locations": "/.well-known/acme-challenge",
  "no-tls-redirect-locations": "/.well-known/acme-challenge",
  "proxy-body-size": "1m",
  "proxy-buffer-size": "4k",
  "proxy-buffering": "off",
  "proxy-buffers-number": "4",
  "proxy-connect-timeout": "5",
  "proxy-cookie-domain": "off",
  "proxy-cookie-path": "off",
  "proxy-http-version": "1.1",
  "proxy-next-upstream": "error timeout",
  "proxy-next-upstream-timeout": "0",
  "proxy-next-upstream-tries": "3",
  "proxy-read-timeout": "60",
  "proxy-real-ip-cidr": "0.0.0.0/0",
  "proxy-redirect-from": "off",
  "proxy-redirect-to": "off",
  "proxy-request-buffering": "on",
  "proxy-send-timeout": "60",
  "ssl-redirect": "true",
  "use-forwarded-headers": "false",
  "whitelist-source-range": "",
};

export type Settings = typeof DEFAULT_SETTINGS;

export function resolveSettings(overrides: Record<string, string> = {}): Settings {
  const unknownKey = Object.keys(overrides).find((key) => !(key in DEFAULT_SETTINGS));
  if (unknownKey) throw new Error(`The nginx renderer does not implement the ConfigMap key ${unknownKey}.`);
  return { ...DEFAULT_SETTINGS, ...overrides };
}
