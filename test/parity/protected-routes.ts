// One scenario for each way to protect a route. A case with the status 200 is a client that the protection admits.
import { buildBackend, buildIngress, buildSecret, type Scenario, WITH_TLS } from "./scenario.ts";

const ALLOW_LIST = { "whitelist-source-range": "127.0.0.5" };
/** `openssl passwd -6 -salt closed secret` */
const PASSWORD_HASH =
  "$6$closed$XTXpH7vO4azeB9g/zDHbagnbUyOAXSwQCeHpzKHYBCYiUjqh8VeIHB3IHsGpc.dABmglUtsaWOPEXtqBxZZC80";
const ADMIN_PATHS = [
  ...["/admin", "/admin/users", "//admin", "/%61dmin", "/%61%64min/users", "/admin%2fusers"],
  ...["/./admin", "/x/../admin", "/x/%2e%2e/admin", "/x%2f..%2fadmin", "/x/.././/admin/"],
];

function buildCases(status: number, credential: string, origin = ""): string[] {
  return [
    ...ADMIN_PATHS.map((path) => `GET ${origin}${path} => ${status}`),
    `GET ${origin}/admin ${credential} => 200`,
  ];
}

/** `/admin` is protected. Another Ingress serves the rest of the host from the same Service. */
function buildSubpathScenario(annotations, status: number, credential: string, ...objects): Scenario {
  return {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/admin Prefix"], annotations), ...objects],
    cases: buildCases(status, credential),
  };
}

const ALLOW_LIST_CASES = buildCases(403, "from=127.0.0.5");

export const PROTECTED_ROUTES: Record<string, Scenario> = {
  "allow-list": buildSubpathScenario(ALLOW_LIST, 403, "from=127.0.0.5"),
  "deny-list": buildSubpathScenario({ "denylist-source-range": "127.0.0.1" }, 403, "from=127.0.0.5"),
  "basic authentication": buildSubpathScenario(
    { "auth-type": "basic", "auth-secret": "users" },
    401,
    `'Authorization:Basic ${btoa("ann:secret")}'`,
    buildSecret("users", { auth: `ann:${PASSWORD_HASH}\n` }),
  ),
  "external authentication": buildSubpathScenario({ "auth-url": "http://AUTH/verify" }, 401, "X-Token:valid"),
  "a configuration snippet": buildSubpathScenario(
    { "configuration-snippet": "allow 127.0.0.5;\ndeny all;" },
    403,
    "from=127.0.0.5",
  ),
  "a location in a server snippet": {
    objects: [buildIngress(["/ Prefix"], { "server-snippet": "location /admin { return 403; }" })],
    cases: buildCases(403, "").with(-1, "GET /public => 200"),
  },
  "a Service of its own": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/admin Prefix admin"], ALLOW_LIST)],
    cases: ALLOW_LIST_CASES,
  },
  "a Service that another host serves openly": {
    objects: [buildIngress(["open.HOST/ Prefix"]), buildIngress(["/ Prefix"], ALLOW_LIST)],
    cases: ALLOW_LIST_CASES,
  },
  "a host below an open wildcard": {
    objects: [buildIngress(["*.HOST/ Prefix"]), buildIngress(["closed.HOST/admin Prefix"], ALLOW_LIST)],
    cases: buildCases(403, "from=127.0.0.5", "http://closed.HOST"),
  },
  "a regular expression": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/ad[m]in(/|$) admin"], { ...ALLOW_LIST, "use-regex": true })],
    cases: [...ALLOW_LIST_CASES, "GET /ADMIN => 403"],
  },
  "an alias": {
    objects: [buildIngress(["/ Prefix"], { ...ALLOW_LIST, "server-alias": "alias.HOST" })],
    cases: buildCases(403, "from=127.0.0.5", "http://alias.HOST"),
  },
  "a canary": {
    objects: [
      buildIngress(["/ Prefix"], ALLOW_LIST),
      buildIngress(["/ Prefix next"], { canary: true, "canary-weight": 100 }),
    ],
    cases: ALLOW_LIST_CASES,
  },
  "a default backend": {
    objects: [buildIngress(["/app Prefix"], ALLOW_LIST, { defaultBackend: buildBackend("admin") })],
    cases: [...ALLOW_LIST_CASES, "GET http://unrelated.HOST/admin => 404"],
  },
  "the redirect to HTTPS": {
    objects: [buildIngress(["/ Prefix"], {}, WITH_TLS)],
    cases: buildCases(308, "").with(-1, "GET https://HOST/admin => 200"),
  },
  "an allow-list over HTTPS": {
    objects: [buildIngress(["/ Prefix"], {}, WITH_TLS), buildIngress(["/admin Prefix"], ALLOW_LIST)],
    cases: buildCases(403, "from=127.0.0.5", "https://HOST"),
  },
};
