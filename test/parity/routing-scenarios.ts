import { SERVICE_PORT } from "../../sandbox/data-plane/upstreams.ts";
import { buildBackend, buildIngress, type Scenario, WITH_TLS } from "./scenario.ts";

const OFFICE_ONLY = { "allowlist-source-range": "127.0.0.8/30" };

function buildExternalName(name, externalName, ports?) {
  return { apiVersion: "v1", kind: "Service", metadata: { name }, spec: { type: "ExternalName", externalName, ports } };
}

async function countCanaryResponses(send, requestCount) {
  let count = 0;
  for (let index = 0; index < requestCount; index++) if ((await send("GET /")).echo?.service === "next") count++;
  return count;
}

export const ROUTING_SCENARIOS: Record<string, Scenario> = {
  "an allow-list on a subpath holds for every spelling of the path": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/staff Prefix"], OFFICE_ONLY)],
    cases: [
      "GET /staffing => 200",
      "GET /STAFF => 200",
      "GET /staff from=127.0.0.9 => 200 path=/staff",
      "GET //staff/./a from=127.0.0.9 => 200 path=//staff/./a",
      "GET /staff/../open => 200 path=/staff/../open",
      ...[
        "/staff",
        "/staff/",
        "/staff?a",
        "//staff",
        "///staff//x",
        "/%73taff",
        "/st%61f%66/x",
        "/./staff",
        "/a/../staff",
      ].map((path) => `GET ${path} => 403`),
      ...[
        "/a/%2e%2e/staff",
        "/a/.%2E/staff",
        "/a%2f..%2fstaff",
        "/%2fstaff",
        "/staff%2Fx",
        "/a//../staff",
        "/a/b/../../staff/.",
      ].map((path) => `GET ${path} => 403`),
      "GET /%2573taff => 200 path=/%2573taff",
      "GET http://HOST./staff => 403",
      "GET http://HOST:80/staff => 403",
      "GET /staff X-Forwarded-For:127.0.0.9 => 403",
    ],
  },
  "a protected path of another Service is not reached through the open one": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/vault Prefix vault"], OFFICE_ONLY)],
    cases: [
      "GET //vault => 403",
      "GET /x/../vault from=127.0.0.9 => 200 service=vault",
      "GET /vault/../x => 200 service=web",
      "GET /vault/%2e%2e/x => 200 service=web",
    ],
  },
  "an open subpath does not open its protected parent": {
    objects: [buildIngress(["/ Prefix"], OFFICE_ONLY), buildIngress(["/public Prefix"])],
    cases: [
      "GET /public/a => 200",
      "GET /public/../a => 403",
      "GET /public/..%2fa => 403",
      "GET /public/.. => 403",
      "GET /publicity => 403",
    ],
  },
  "a fragment in the request target is denied: by nginx with 403, and by HAProxy's parser with 400": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/staff Prefix"], OFFICE_ONLY)],
    probe: async (send) => [400, 403].includes((await send("GET /staff#x")).status),
    expected: true,
  },
  "a path that leaves the only prefix does not reach its Service": {
    objects: [buildIngress(["/published Prefix"])],
    cases: ["GET /published/../internal => 404", "GET /published/%2e%2e/internal => 404", "GET /a/../published => 200"],
  },
  "a malformed path is rejected": {
    objects: [buildIngress(["/ Prefix"])],
    cases: ["/..", "/a/../../b", "/%2e%2e/a", "/%zz", "/a%", "/a%00b"].map((path) => `GET ${path} => 400`),
  },
  "the default backend of an Ingress with rules serves only its hosts, with its protection": {
    objects: [buildIngress(["/manual Prefix"], OFFICE_ONLY, { defaultBackend: buildBackend("private") })],
    cases: [
      "GET /other => 403",
      "GET /other from=127.0.0.9 => 200 service=private",
      "GET /manual from=127.0.0.9 => 200 service=web",
      "GET http://unknown.HOST/ => 404",
      "GET http://unknown.HOST/ from=127.0.0.9 => 404",
    ],
  },
  "a path without a rule gets the first Ingress's protection, and then a 404": {
    objects: [buildIngress(["/app Prefix"], OFFICE_ONLY)],
    cases: ["GET /other => 403", "GET /other from=127.0.0.9 => 404"],
  },
  "path types": {
    objects: [
      buildIngress([
        "/ Prefix",
        "/a Prefix first",
        "/a/b Prefix second",
        "/a/b Exact exact",
        "/c third",
        "/d.txt Exact exact",
      ]),
    ],
    cases: [
      "GET /a => 200 service=first",
      "GET /ab => 200 service=web",
      "GET /a/bc => 200 service=first",
      "GET /a/b?x=/y => 200 service=exact",
      "GET /a/b/ => 200 service=second",
      "GET /c/x => 200 service=third",
      "GET /cx => 200 service=web",
      "GET /d%2Etxt => 200 service=exact",
      "GET /dxtxt => 200 service=web",
    ],
  },
  "a path that ends in a slash redirects the path without it": {
    objects: [buildIngress(["/ Prefix", "/guide/ Prefix guide"])],
    cases: ["GET /guide/ => 200 service=guide", "GET /guide?a=1 => 301 location=http://HOST/guide/?a=1"],
  },
  "a wildcard host matches one label": {
    objects: [buildIngress(["*.HOST/ Prefix", "api.HOST/v1 Prefix api"])],
    cases: [
      "GET http://a.HOST/ => 200 service=web",
      "GET http://A.HOST:8080/ => 200 upstream.host=A.HOST:8080",
      "GET http://a.b.HOST/ => 404",
      "GET http://HOST/ => 404",
      "GET http://api.HOST/v1 => 200 service=api",
      "GET http://api.HOST/v2 => 404",
    ],
  },
  "Ingresses that share a Service keep their own settings": {
    objects: [
      buildIngress(["a.HOST/ Prefix"], { "proxy-read-timeout": 1, "proxy-body-size": "1k" }),
      buildIngress(["b.HOST/ Prefix"], { "proxy-read-timeout": 20, "upstream-vhost": "inner.example.com" }),
    ],
    cases: [
      "POST http://a.HOST/ body=2000 => 413",
      "POST http://b.HOST/ body=2000 => 200 upstream.host=inner.example.com",
      "GET http://a.HOST/ => 200 upstream.host=a.HOST",
    ],
    probe: (send) =>
      Promise.all(["a", "b"].map(async (name) => (await send(`GET http://${name}.HOST/sleep/1.8`)).status)),
    expected: [504, 200],
  },
  "a named port, and a Service without endpoints": {
    objects: [buildIngress(["/ Prefix web:http", "/idle Prefix idle"])],
    cases: ["GET / => 200 service=web", "GET /idle => 503"],
  },
  "a regex host is case-insensitive and ordered by length, also for its other Ingresses": {
    objects: [
      buildIngress(["/item/[0-9]+$ item", "/item/.* fallback", "/(en|de)/help help"], { "use-regex": true }),
      buildIngress(["/ Prefix", "/plain Exact plain"]),
    ],
    cases: [
      "GET /item/12 => 200 service=item",
      "GET /ITEM/%31?x => 200 service=item",
      "GET /item/12/x => 200 service=fallback",
      "GET /De/helpdesk => 200 service=help",
      "GET /x/en/help => 200 service=web",
      "GET /PLAIN => 200 service=plain",
      "GET /plainer/x => 200 service=plain",
    ],
  },
  "a regex host protects every case of a path": {
    objects: [buildIngress(["/(.*)"], { "rewrite-target": "/$1" }), buildIngress(["/staff Prefix"], OFFICE_ONLY)],
    cases: ["GET /x => 200", "GET /STAFF => 403", "GET /staffing => 403", "GET //Staff => 403"],
  },
  "a rewrite uses the decoded path, and encodes it again": {
    objects: [buildIngress(["/shop(/|$)(.*)"], { "rewrite-target": "/v2/$2", "x-forwarded-prefix": "/shop" })],
    cases: [
      "GET /shop => 200 path=/v2/ upstream.x-forwarded-prefix=/shop",
      "GET /Shop/Cart?a=%20&b => 200 path=/v2/Cart?a=%20&b",
      "GET /shop//a/../%62 => 200 path=/v2/b",
      "GET /shop/a%20b%3Fc%23d%25e => 200 path=/v2/a%20b%3Fc%23d%25e",
      "GET /shop/a%2Fb%2Bc%40d => 200 path=/v2/a/b+c@d",
      "GET /shop/%C3%A9 => 200 path=/v2/%C3%A9",
      "GET /shopping => 404",
    ],
  },
  "a rewrite without captures replaces the whole path": {
    objects: [buildIngress(["/old Prefix", "/ Prefix root"], { "rewrite-target": "/" })],
    cases: [
      "GET /old/a?b => 200 service=web path=/?b",
      "GET /older => 200 service=web path=/",
      "GET /a/b => 200 service=root path=/a/b",
    ],
  },
  "a rewrite to a URL redirects": {
    objects: [buildIngress(["/wiki/(.*)"], { "rewrite-target": "https://wiki.example.org/page/$1" })],
    cases: ["GET /wiki/a?b=c => 302 location=https://wiki.example.org/page/a?b=c"],
  },
  "app-root applies to the whole host, before any protection": {
    objects: [
      buildIngress(["/ Prefix"], OFFICE_ONLY),
      buildIngress(["/console Prefix"], { "app-root": "/console/home" }),
    ],
    cases: [
      "GET / => 302 location=http://HOST/console/home",
      "GET /?a=1 => 302 location=http://HOST/console/home",
      "GET /a/.. => 302",
      "GET https://HOST/ => 302 location=https://HOST/console/home",
      "GET /console/home => 200",
    ],
  },
  "server-alias serves every path of the host": {
    objects: [
      buildIngress(["/ Prefix"], { "server-alias": "one.HOST, two.HOST" }),
      buildIngress(["/staff Prefix staff"], OFFICE_ONLY),
    ],
    cases: [
      "GET http://one.HOST/ => 200 upstream.host=one.HOST",
      "GET http://two.HOST/staff => 403",
      "GET http://three.HOST/ => 404",
    ],
  },
  "from-to-www-redirect": {
    objects: [buildIngress(["/ Prefix"], { "from-to-www-redirect": true }, WITH_TLS)],
    cases: [
      "GET http://www.HOST/a?b => 308 location=http://HOST:80/a?b",
      "GET https://www.HOST/a/ => 308 location=https://HOST:443/a",
    ],
  },
  "a canary by header, then by cookie": {
    objects: [
      buildIngress(["/ Prefix"]),
      buildIngress(["/ Prefix next"], { canary: true, "canary-by-header": "X-Beta", "canary-by-cookie": "beta" }),
    ],
    cases: [
      "GET / => 200 service=web",
      "GET / X-Beta:always => 200 service=next",
      "GET / X-Beta:other Cookie:beta=always => 200 service=next",
      "GET / X-Beta:never Cookie:beta=always => 200 service=web",
      "GET / 'Cookie:a=b; beta=always' => 200 service=next",
      "GET / Cookie:notbeta=always => 200 service=web",
    ],
  },
  "a canary by header value or pattern": {
    objects: [
      buildIngress(["/a Prefix", "/b Prefix api"]),
      buildIngress(["/a Prefix next"], {
        canary: true,
        "canary-by-header": "X-Ring",
        "canary-by-header-value": "inner",
      }),
      buildIngress(["/b Prefix next-api"], {
        canary: true,
        "canary-by-header": "X-Ring",
        "canary-by-header-pattern": "^r[12]$",
      }),
    ],
    cases: [
      "GET /a X-Ring:inner => 200 service=next",
      "GET /a X-Ring:always => 200 service=web",
      "GET /b X-Ring:r2 => 200 service=next-api",
      "GET /b X-Ring:R2 => 200 service=api",
    ],
  },
  "a canary keeps the protection and the rewrite of its primary": {
    objects: [
      buildIngress(["/app/(.*)"], { ...OFFICE_ONLY, "rewrite-target": "/$1" }),
      buildIngress(["/app/(.*) next"], { canary: true, "canary-weight": 100 }),
    ],
    cases: ["GET /app/a => 403", "GET /app/a from=127.0.0.9 => 200 service=next path=/a"],
  },
  "a canary by weight gets its share": {
    objects: [
      buildIngress(["/ Prefix"]),
      buildIngress(["/ Prefix next"], { canary: true, "canary-weight": 200, "canary-weight-total": 1000 }),
    ],
    // The mean is 40, and the bounds are 5.6 standard deviations away.
    probe: async (send) => Math.abs((await countCanaryResponses(send, 200)) - 40) <= 32,
    expected: true,
  },
  "a canary without endpoints gets no request": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/ Prefix idle"], { canary: true, "canary-weight": 100 })],
    cases: ["GET / => 200 service=web"],
  },
  "the older of two Ingresses gets a path": {
    objects: [buildIngress(["/ Prefix"], OFFICE_ONLY), buildIngress(["/ Prefix late"])],
    cases: ["GET / => 403", "GET / from=127.0.0.9 => 200 service=web"],
  },
};

/** The conversion of these depends on the Services. */
export const SERVICE_SCENARIOS: Record<string, Scenario> = {
  "an ExternalName Service with ports": {
    objects: [
      buildIngress(["/ Prefix partner"]),
      buildExternalName("partner", "auth.example.com", [{ port: SERVICE_PORT }]),
    ],
    cases: ["GET /a => 200 service=auth.example.com"],
  },
  "an ExternalName Service without ports": {
    objects: [buildIngress(["/ Prefix partner"]), buildExternalName("partner", "auth.example.com")],
    cases: ["GET /a => 200 service=auth.example.com"],
  },
  "a redirect whose Service does not exist": {
    objects: [buildIngress(["/ Prefix missing"], { "permanent-redirect": "https://example.org/new" })],
    cases: ["GET /a => 301 location=https://example.org/new"],
  },
  "a missing Service does not pass its path to a shorter one": {
    objects: [buildIngress(["/ Prefix", "/gone Prefix missing"])],
    cases: ["GET /gone => 503", "GET / => 200"],
  },
  "service-upstream": {
    objects: [buildIngress(["/ Prefix"], { "service-upstream": true })],
    cases: ["GET / => 200 service=web"],
  },
};

/** These take every unknown host, so they share a proxy with no other scenario. */
export const CATCH_ALL_SCENARIOS: Record<string, Scenario> = {
  "an Ingress without rules serves unknown hosts, with its protection": {
    objects: [
      buildIngress([], OFFICE_ONLY, { defaultBackend: buildBackend("fallback") }),
      buildIngress(["_/status Prefix status"]),
      buildIngress(["/app Prefix"]),
    ],
    cases: [
      "GET http://unknown.HOST/ => 403",
      "GET http://unknown.HOST/ from=127.0.0.9 => 200 service=fallback",
      "GET http://unknown.HOST/status => 200 service=status",
      "GET http://unknown.HOST/status/../a => 403",
      "GET /status => 404",
      "GET /other from=127.0.0.9 => 404",
    ],
  },
};
