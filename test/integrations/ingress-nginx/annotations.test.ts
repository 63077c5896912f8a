import { expect, test } from "vitest";
import { NGINX_PREFIX, parseAnnotations } from "../../../integrations/ingress-nginx/annotations.ts";

function parse(name, value, isValidated?) {
  return parseAnnotations({ metadata: { annotations: { [NGINX_PREFIX + name]: value } } }, isValidated);
}

test.each([
  ["proxy-body-size", "8M"],
  ["proxy-read-timeout", "+30"],
  ["ssl-redirect", "False"],
  ["backend-protocol", " https "],
  ["cors-allow-origin", "https://*.example.org:8443, null"],
  ["cors-allow-methods", "GET, PUT,POST"],
  ["allowlist-source-range", "192.0.2.1,\n2001:db8::/32"],
  ["auth-url", "https://$host/verify?a=b"],
])("%s accepts %j", (name, value) => {
  expect(parse(name, value)).toEqual({ values: { [name]: value.trim() }, invalid: [], undefinedNames: [] });
});

test.each([
  ["proxy-body-size", "8MB", "default"],
  ["proxy-read-timeout", "30s", "default"],
  ["ssl-redirect", "no", "default"],
  ["rewrite-target", "/a?b", "default"],
  ["cors-allow-origin", "https://example.org/", "default"],
  ["cors-allow-headers", "*", "default"],
  ["allowlist-source-range", "192.0.2.1,", "deny"],
  ["permanent-redirect", "https://example.org$request_uri", "reject"],
  ["load-balance", "ip_hash", "reject"],
  ["auth-cache-duration", "200 5m;", "skipAuth"],
])("%s with %j has the effect %s", (name, value, effect) => {
  const { values, invalid } = parse(name, value);
  expect(invalid).toEqual([{ name, effect }]);
  expect(name in values).toBe(effect !== "default");
});

test("without validation, text is used as it is, and an invalid number gives the default", () => {
  expect(parse("rewrite-target", "/a?b", false).values).toEqual({ "rewrite-target": "/a?b" });
  expect(parse("limit-rps", "5r/s", false)).toMatchObject({ invalid: [{ effect: "default" }] });
});

test.each(["websocket-services", "SSL-Redirect", "constructor"])("%s is not defined", (name) => {
  expect(parse(name, "true")).toEqual({ values: {}, invalid: [], undefinedNames: [name] });
});
