// Traefik's ingress-nginx provider is an independent implementation of the annotations, so it is a second opinion on the
// responses that the scenarios expect of the nginx renderer.
import { isDeepStrictEqual } from "node:util";
import pLimit from "p-limit";
import { expect, onTestFinished, test } from "vitest";
import { getActualFields } from "../../sandbox/data-plane/case-file.ts";
import { observeRequest } from "../../sandbox/data-plane/comparison.ts";
import { startTraefik } from "../../sandbox/data-plane/traefik.ts";
import { Upstreams } from "../../sandbox/data-plane/upstreams.ts";
import {
  ANNOTATION_SCENARIOS,
  DEFAULT_SCENARIOS,
  EXTERNAL_AUTH_SCENARIOS,
  SNIPPET_SCENARIOS,
} from "./annotation-scenarios.ts";
import { ROUTING_SCENARIOS } from "./routing-scenarios.ts";
import { instantiateScenario } from "./scenario.ts";

/** By scenario: what Traefik 3.7 does instead, and the indexes of the cases that show it. */
const KNOWN_DISAGREEMENTS: Record<string, [behavior: string, ...caseIndexes: number[]]> = {
  "an allow-list on a subpath holds for every spelling of the path": [
    "forwards the normalized path, and does not decode %2F",
    3,
    4,
    16,
    17,
    18,
  ],
  "an open subpath does not open its protected parent": ["does not decode %2F", 2],
  "a malformed path is rejected": ["accepts .. above the root, and %00", 0, 1, 2, 5],
  "a path without a rule gets the first Ingress's protection, and then a 404": ["has no implicit / location", 0],
  "path types": ["prefers Prefix to Exact, and does not match an encoded dot", 3, 7],
  "a path that ends in a slash redirects the path without it": ["does not redirect", 1],
  "a wildcard host matches one label": ["falls back to the wildcard's paths", 5],
  "Ingresses that share a Service keep their own settings": ["does not limit the body", 0],
  "a regex host is case-insensitive and ordered by length, also for its other Ingresses": [
    "keeps the Exact path of another Ingress exact",
    5,
    6,
  ],
  "a rewrite uses the decoded path, and encodes it again": ["keeps the encoding of reserved characters", 4],
  "a rewrite without captures replaces the whole path": ["replaces only the matched part", 0, 1],
  "app-root applies to the whole host, before any protection": ["applies app-root only to its own Ingress", 0, 1, 2, 3],
  "server-alias serves every path of the host": ["applies the alias only to its own Ingress", 1],
  "from-to-www-redirect": ["omits the port, and keeps the trailing slash", 0, 1],
  "forwarding headers replace those of the client": ["sets other headers, and forwards Proxy", 1, 3, 4],
  "a header with an underscore is dropped": ["forwards the header", 0],
  "TRACE is rejected": ["forwards the request", 0],
  "the default body size is 1m": ["does not limit the body", 1],
  "a host with a certificate redirects with 308, and sends HSTS": [
    "redirects only the Ingress with spec.tls, keeps the trailing slash, and sends no HSTS",
    1,
    2,
    3,
    6,
    7,
    8,
  ],
  "spec.tls without a Secret redirects too": ["sends no HSTS", 1],
  "the HTTPS redirect precedes the allow-list": ["sends no HSTS", 1],
  "temporal-redirect precedes the HTTPS redirect and the allow-list": ["redirects to HTTPS first", 0],
  "a deny-list precedes an allow-list": ["ignores denylist-source-range", 1],
  "an invalid allow-list denies everyone": ["drops the route", 0],
  "proxy-body-size": ["does not limit the body", 1],
  "proxy-body-size with a chunked body": ["does not limit the body", 1],
  "proxy-body-size above 2 GiB": ["does not limit the body", 0],
  "an invalid size or timeout gives the default": ["does not limit the body", 0],
  "CORS defaults": ["forwards an OPTIONS request without preflight headers", 2],
  "CORS with a list of origins": ["answers a preflight with 200", 0],
  "a preflight precedes the HTTPS redirect and authentication": ["redirects to HTTPS first", 0, 1],
  "a rate limit has a burst, the status 503 and an allow-list": [
    "answers 429, has a smaller burst, and ignores limit-whitelist",
    2,
    3,
    7,
    8,
    9,
  ],
  "basic authentication with an htpasswd file": ["rejects the SHA-512 hash's password", 1],
  "basic authentication with a map, on a subpath": ["rejects the SHA-512 hash's password", 3],
  "satisfy any": ["ignores satisfy, and rejects the SHA-512 hash's password", 1, 2],
  "backend-protocol HTTPS": ["negotiates HTTP/2", 0],
  "client certificates": ["fails the handshake instead of answering 400", 0],
  "proxy-ssl-verify rejects an upstream with another issuer": ["answers 500", 0],
  "an invalid value of some annotations makes ingress-nginx ignore the Ingress": ["serves the Ingress", 0],
  "ssl-passthrough": ["does not redirect HTTP", 1],
  "backend-protocol FCGI": ["uses HTTP", 0],
  "proxy-redirect-from": ["ignores the annotation", 0],
  "proxy-cookie-path": ["ignores the annotation", 0],
  "default-backend replaces a Service without endpoints": ["sends no X-Code", 0],
  "the status of the authentication service decides": [
    "passes every status of the authentication service to the client",
    4,
    5,
  ],
  "auth-response-headers replace those of the client": ["drops the authentication service's cookie", 1],
  "authentik: auth-snippet": ["drops the authentication service's cookie", 0],
  "response headers": ["ignores proxy_hide_header, and does not limit the body", 0, 2],
  "request headers with variables": ["adds Accept-Encoding", 0],
  "return with a body": ["answers 404", 0],
  "rewrite with a redirect flag": ["sends a relative Location without the query", 0],
  "locations of a server-snippet": ["does not follow nginx's precedence of locations", 2, 6],
  "a server-snippet applies to every Ingress of the host": ["has no implicit / location", 4],
  "an unsupported directive is reported": ["answers 404", 0],
};

/** Traefik would send an authentication service's name to the machine's resolver, and picks either of two Ingresses for one path. */
function isComparable(title, { objects }) {
  const namesAuthHost = /auth-url":"https?:\/\/(?!AUTH|CLOSED_PORT)/.test(JSON.stringify(objects));
  return !namesAuthHost && title !== "the older of two Ingresses gets a path";
}

test("Traefik gives the responses that are expected of nginx, except for the known disagreements", async () => {
  const upstreams = new Upstreams();
  onTestFinished(() => upstreams.stop());
  const scenarios = {
    ...ROUTING_SCENARIOS,
    ...DEFAULT_SCENARIOS,
    ...ANNOTATION_SCENARIOS,
    ...EXTERNAL_AUTH_SCENARIOS,
    ...SNIPPET_SCENARIOS,
  };
  const instances = [];
  for (const [title, scenario] of Object.entries(scenarios))
    if (isComparable(title, scenario))
      instances.push({ title, ...(await instantiateScenario(scenario, instances.length, upstreams)) });
  const traefik = await startTraefik(instances.flatMap(({ objects }) => objects));
  onTestFinished(() => traefik.stop());

  const disagreements = {};
  await pLimit(8).map(instances, async ({ title, cases }) => {
    for (const [index, requestCase] of cases.entries()) {
      // Traefik does not check the announced length, and would wait for the body.
      const announcesBody = "Content-Length" in requestCase.request.headers;
      const actual = announcesBody
        ? {}
        : getActualFields(requestCase, await observeRequest(traefik, requestCase.request, upstreams));
      if (!isDeepStrictEqual(actual, requestCase.expected)) (disagreements[title] ??= []).push(index);
    }
  });
  const expected = Object.entries(KNOWN_DISAGREEMENTS).map(([title, [, ...caseIndexes]]) => [title, caseIndexes]);
  expect(disagreements).toEqual(Object.fromEntries(expected));
});
