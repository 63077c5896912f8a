import { hash } from "node:crypto";
import { PASSWORD_HASH } from "../../bench/ingress/referenced-objects.ts";
import { SERVICE_PORT } from "../../sandbox/data-plane/upstreams.ts";
import { createSelfSignedCertificate } from "../../sandbox/tls.ts";
import { buildIngress, buildSecret, type Scenario, WITH_TLS } from "./scenario.ts";

const ROOT = ["/ Prefix"];
const HSTS = "'strict-transport-security=max-age=31536000; includeSubDomains'";
const CLIENT_CERTIFICATE = createSelfSignedCertificate(["client"]);
const BASIC_AUTH = { "auth-type": "basic", "auth-secret": "users", "auth-realm": "Staff only" };
/** `openssl passwd -apr1 -salt parity secret` */
const APR1_HASH = "$apr1$parity$yi5JV0VIab27W5cWwU5ky/";

function buildCredentials(credentials) {
  return `'Authorization:Basic ${btoa(credentials)}'`;
}

function buildScenario(annotations, cases, overrides = {}): Scenario {
  return { objects: [buildIngress(ROOT, annotations)], cases, ...overrides };
}

async function countReplicas(send, line, requestCount = 12) {
  const responses = await Promise.all(Array.from({ length: requestCount }, () => send(line)));
  return new Set(responses.map(({ echo }) => echo?.replica)).size;
}

export const DEFAULT_SCENARIOS: Record<string, Scenario> = {
  "forwarding headers replace those of the client": buildScenario({}, [
    "GET /a?b => 200 upstream.x-real-ip=127.0.0.1 upstream.x-forwarded-port=80 upstream.x-forwarded-proto=http upstream.x-forwarded-host=HOST",
    "GET / X-Forwarded-For:203.0.113.5 X-Real-IP:203.0.113.5 => 200 upstream.x-forwarded-for=127.0.0.1 upstream.x-original-forwarded-for=203.0.113.5",
    "GET / X-Forwarded-Proto:https X-Forwarded-Host:other.example X-Forwarded-Port:1 => 200 upstream.x-forwarded-proto=http",
    "GET / X-Request-ID:abc Proxy:http://other.example => 200 upstream.x-request-id=abc upstream.proxy=",
    "GET https://HOST/ => 200 upstream.x-forwarded-port=443 upstream.x-scheme=https",
  ]),
  "a header with an underscore is dropped": buildScenario({}, ["GET / X_User:root => 200 upstream.x_user="]),
  "methods and upstream statuses pass through": buildScenario({}, [
    "HEAD / => 200",
    "PUT / body=10 => 200",
    "DELETE / => 200",
    "OPTIONS / => 200 service=web",
    "GET / X-Echo-Status:500 => 500 service=web",
    `GET / X-Echo-Status:302 'X-Echo-Headers:{"location":"http://inner/a","set-cookie":["a=1","b=2"]}' => 302 location=http://inner/a`,
  ]),
  "TRACE is rejected": buildScenario({}, ["TRACE / => 405"]),
  "a WebSocket upgrade": buildScenario({}, [
    "GET / Connection:Upgrade Upgrade:websocket Sec-WebSocket-Version:13 Sec-WebSocket-Key:dGhlIHNhbXBsZSBub25jZQ== => 101",
  ]),
  "the default body size is 1m": buildScenario({}, [
    "POST / body=1048576 => 200",
    "POST / Content-Length:1048577 => 413",
  ]),
  "a host with a certificate redirects with 308, and sends HSTS": {
    objects: [
      buildIngress(["/app Prefix"], {}, WITH_TLS),
      buildIngress(["/other Prefix", "/.well-known/acme-challenge/token solver"]),
    ],
    cases: [
      "POST /app/a?b=c => 308 location=https://HOST/app/a?b=c strict-transport-security=",
      "GET http://HOST:8080/app/ => 308 location=https://HOST/app",
      "GET /other => 308",
      "GET /unrouted => 308",
      "GET /app X-Forwarded-Proto:https => 308",
      "GET /.well-known/acme-challenge/token => 200 service=solver",
      `GET https://HOST/app => 200 ${HSTS} 'certificate=DNS:HOST, DNS:*.HOST'`,
      `GET https://HOST/app 'X-Echo-Headers:{"strict-transport-security":"max-age=1"}' => 200 ${HSTS}`,
      `GET https://HOST/unrouted => 404 ${HSTS}`,
    ],
  },
  "spec.tls without a Secret redirects too": {
    objects: [buildIngress(ROOT, {}, { tls: [{ hosts: ["HOST"] }] })],
    cases: ["GET /a => 308", `GET https://HOST/a => 200 ${HSTS}`],
  },
  "names that ingress-nginx does not define have no effect": buildScenario(
    {
      "client-max-body-size": "1k",
      "websocket-services": "web",
      "rate-limit": 1,
      "allow-list": "192.0.2.1",
      "path-rewrite": "/x",
    },
    ["POST /a body=2000 => 200 path=/a", "GET / => 200"],
  ),
};

export const ANNOTATION_SCENARIOS: Record<string, Scenario> = {
  "ssl-redirect false": {
    objects: [buildIngress(ROOT, { "ssl-redirect": false }, WITH_TLS)],
    cases: ["GET / => 200", "GET https://HOST/ => 200"],
  },
  "ssl-redirect without a certificate": buildScenario({ "ssl-redirect": true }, ["GET / => 200"]),
  "force-ssl-redirect with preserve-trailing-slash": buildScenario(
    { "force-ssl-redirect": true, "preserve-trailing-slash": true },
    ["GET /a/ => 308 location=https://HOST/a/", "GET https://HOST/a/ => 200"],
  ),
  "the HTTPS redirect precedes the allow-list": {
    objects: [buildIngress(ROOT, { "whitelist-source-range": "192.0.2.0/24" }, WITH_TLS)],
    cases: ["GET /a => 308", `GET https://HOST/a => 403 ${HSTS}`],
  },
  "permanent-redirect with a code": buildScenario(
    { "permanent-redirect": "https://example.org/a?b=c", "permanent-redirect-code": 308 },
    ["GET /x?y => 308 location=https://example.org/a?b=c"],
  ),
  "temporal-redirect precedes the HTTPS redirect and the allow-list": {
    objects: [
      buildIngress(
        ROOT,
        { "temporal-redirect": "http://example.org", "whitelist-source-range": "192.0.2.1" },
        WITH_TLS,
      ),
    ],
    cases: ["GET /x => 302 location=http://example.org"],
  },
  "a deny-list precedes an allow-list": buildScenario(
    { "allowlist-source-range": "127.0.0.0/29, 127.0.0.20", "denylist-source-range": "127.0.0.3" },
    [
      "GET / from=127.0.0.2 => 200",
      "GET / from=127.0.0.3 => 403",
      "GET / from=127.0.0.8 => 403",
      "GET / from=127.0.0.20 => 200",
    ],
  ),
  "an invalid allow-list denies everyone": buildScenario(
    { "allowlist-source-range": "127.0.0.1, office" },
    ["GET / => 503"],
    { findingKey: "allowlist-source-range" },
  ),
  "proxy-body-size": buildScenario({ "proxy-body-size": "2K" }, ["POST / body=2048 => 200", "POST / body=2049 => 413"]),
  "proxy-body-size with a chunked body": buildScenario({ "proxy-body-size": "2k" }, [
    "POST / Transfer-Encoding:chunked body=2048 => 200",
    "POST / Transfer-Encoding:chunked body=2049 => 413",
  ]),
  "proxy-body-size above 2 GiB": buildScenario({ "proxy-body-size": "3g" }, [
    "POST / Content-Length:3221225473 => 413",
  ]),
  "proxy-body-size 0": buildScenario({ "proxy-body-size": 0 }, ["POST / body=1100000 => 200"]),
  "an invalid size or timeout gives the default": buildScenario(
    { "proxy-body-size": "8MB", "proxy-read-timeout": "1s" },
    ["POST / Content-Length:1048577 => 413", "GET /sleep/1.3 => 200"],
  ),
  "buffer options": buildScenario(
    {
      "proxy-buffering": "on",
      "proxy-request-buffering": "off",
      "proxy-buffer-size": "16k",
      "proxy-http-version": "1.1",
    },
    ["POST / body=50000 => 200"],
  ),
  "CORS defaults": buildScenario({ "enable-cors": true }, [
    "GET / => 200 access-control-allow-origin=* access-control-allow-credentials=true",
    "GET / Origin:https://a.example.org => 200 access-control-allow-origin=*",
    "OPTIONS / => 204 access-control-max-age=1728000",
    `GET / X-Echo-Status:500 'X-Echo-Headers:{"access-control-allow-origin":"x"}' => 500 access-control-allow-origin=*`,
  ]),
  "CORS with a list of origins": buildScenario(
    {
      "enable-cors": true,
      "cors-allow-origin": "https://a.example.org, https://*.b.example.org:8443",
      "cors-allow-methods": "GET, PUT",
      "cors-allow-headers": "X-One, X-Two",
      "cors-expose-headers": "X-Total",
      "cors-allow-credentials": false,
      "cors-max-age": 60,
    },
    [
      "OPTIONS / Origin:https://a.example.org Access-Control-Request-Method:PUT => 204 access-control-allow-origin=https://a.example.org access-control-allow-credentials=",
      "GET / Origin:https://X.b.example.org:8443 => 200 access-control-expose-headers=X-Total",
      "GET / Origin:https://x.y.b.example.org:8443 => 200 access-control-allow-origin=",
      "GET / Origin:https://a.example.org.example.net => 200 access-control-allow-origin=",
      "OPTIONS / Origin:https://aXexample.org => 200 service=web",
    ],
  ),
  "a preflight precedes the HTTPS redirect and authentication": {
    objects: [buildIngress(ROOT, { "enable-cors": true, "auth-url": "http://AUTH/verify" }, WITH_TLS)],
    cases: [
      "OPTIONS / => 204",
      "GET / => 308 access-control-allow-origin=*",
      "GET https://HOST/ => 401 access-control-allow-origin=*",
    ],
  },
  "a rate limit has a burst, the status 503 and an allow-list": buildScenario(
    { "limit-rpm": 1, "limit-burst-multiplier": 2, "limit-whitelist": "127.0.0.9" },
    [
      ...Array(3).fill("GET / => 200"),
      "GET / => 503",
      "GET / from=127.0.0.2 => 200",
      ...Array(5).fill("GET / from=127.0.0.9 => 200"),
    ],
  ),
  "limit-rps": {
    objects: [buildIngress(ROOT, { "limit-rps": 1 })],
    async probe(send) {
      const statuses = (await Promise.all(Array.from({ length: 30 }, () => send("GET /")))).map(({ status }) => status);
      return { admitsBurst: statuses.filter((status) => status === 200).length >= 6, statuses: new Set(statuses) };
    },
    expected: { admitsBurst: true, statuses: new Set([200, 503]) },
  },
  "limit-connections": {
    objects: [buildIngress(ROOT, { "limit-connections": 2 })],
    probe: async (send) =>
      (await Promise.all([1, 2, 3].map(() => send("GET /sleep/1.5")))).map(({ status }) => status).sort(),
    expected: [200, 200, 503],
  },
  "cookie affinity": {
    objects: [buildIngress(["/app Prefix pool"], { affinity: "cookie" })],
    cases: ["GET /app => 200", "GET https://HOST/app/a => 200"],
    async probe(send) {
      const [cookie] = (await send("GET /app")).headers["set-cookie"][0].split(";");
      const { headers } = await send(`GET /app Cookie:${cookie}`);
      return {
        name: cookie.split("=")[0],
        replicaCount: await countReplicas(send, `GET /app Cookie:${cookie}`),
        renewal: headers["set-cookie"],
      };
    },
    expected: { name: "INGRESSCOOKIE", replicaCount: 1, renewal: undefined },
  },
  "the attributes of the affinity cookie": {
    objects: [
      buildIngress(["/ Prefix pool"], {
        affinity: "cookie",
        "affinity-mode": "persistent",
        "session-cookie-name": "route",
        "session-cookie-path": "/app",
        "session-cookie-max-age": 3600,
        "session-cookie-expires": 3600,
        "session-cookie-samesite": "Lax",
        "session-cookie-secure": true,
      }),
    ],
    cases: ["GET / => 200", `GET / 'X-Echo-Headers:{"set-cookie":"own=1"}' => 200`],
  },
  "upstream-hash-by": {
    objects: [buildIngress(["/ Prefix pool"], { "upstream-hash-by": "$request_uri" })],
    probe: (send) => countReplicas(send, "GET /a"),
    expected: 1,
  },
  "basic authentication with an htpasswd file": {
    objects: [buildIngress(ROOT, BASIC_AUTH), buildSecret("users", { auth: `ann:${PASSWORD_HASH}\n` })],
    cases: [
      `GET / => 401 'www-authenticate=Basic realm="Staff only"'`,
      `GET / ${buildCredentials("ann:secret")} => 200 upstream.authorization=`,
      `GET / ${buildCredentials("ann:wrong")} => 401`,
      `GET / ${buildCredentials("bob:secret")} => 401`,
    ],
  },
  "basic authentication with a map, on a subpath": {
    objects: [
      buildIngress(ROOT),
      buildIngress(["/staff Prefix"], { ...BASIC_AUTH, "auth-secret-type": "auth-map" }),
      buildSecret("users", { ann: PASSWORD_HASH }),
    ],
    cases: [
      "GET / => 200",
      "GET //staff => 401",
      "GET /staff/../a => 200",
      `GET /%73taff ${buildCredentials("ann:secret")} => 200`,
    ],
  },
  "basic authentication with hashes that crypt(3) cannot read": {
    objects: [
      buildIngress(ROOT, BASIC_AUTH),
      buildSecret("users", { auth: `ann:${APR1_HASH}\nbob:{SHA}${hash("sha1", "secret", "base64")}\n` }),
    ],
    cases: [
      "GET / => 401",
      `GET / ${buildCredentials("ann:secret")} => 200`,
      `GET / ${buildCredentials("bob:secret")} => 200`,
    ],
    findingKey: "auth-type",
  },
  "satisfy any": {
    objects: [
      buildIngress(ROOT, { ...BASIC_AUTH, satisfy: "any", "whitelist-source-range": "127.0.0.9" }),
      buildSecret("users", { auth: `ann:${PASSWORD_HASH}` }),
    ],
    cases: ["GET / => 401", "GET / from=127.0.0.9 => 200", `GET / ${buildCredentials("ann:secret")} => 200`],
    findingKey: "satisfy",
  },
  "client certificates": {
    objects: [
      buildIngress(ROOT, { "auth-tls-secret": "NAMESPACE/clients" }, WITH_TLS),
      buildSecret("clients", { "ca.crt": CLIENT_CERTIFICATE.cert }),
    ],
    cases: ["GET https://HOST/ => 400"],
    probe: async (send) =>
      (await send("GET https://HOST/", { clientCertificate: CLIENT_CERTIFICATE })).echo?.headers[
        "ssl-client-subject-dn"
      ],
    expected: "CN=client",
    findingKey: "auth-tls-secret",
  },
  "proxy-ssl-verify rejects an upstream with another issuer": {
    objects: [
      buildIngress(ROOT, {
        "backend-protocol": "HTTPS",
        "proxy-ssl-secret": "NAMESPACE/trust",
        "proxy-ssl-verify": "on",
        "proxy-ssl-name": "upstream.example.com",
      }),
      buildSecret("trust", { "ca.crt": CLIENT_CERTIFICATE.cert }),
    ],
    cases: ["GET / => 502"],
    findingKey: "proxy-ssl-secret",
  },
  "an invalid value of some annotations makes ingress-nginx ignore the Ingress": buildScenario(
    { "limit-rps": "ten" },
    ["GET / => 404"],
    { findingKey: "limit-rps" },
  ),
  "backend-protocol HTTPS": buildScenario({ "backend-protocol": "HTTPS" }, ["GET /a => 200 protocol=https"]),
  "backend-protocol GRPC": buildScenario({ "backend-protocol": "GRPC" }, [
    "POST https://HOST/a.B/C body=5 => 200 protocol=h2c",
  ]),
  "backend-protocol GRPCS": buildScenario({ "backend-protocol": "GRPCS" }, [
    "POST https://HOST/a.B/C body=5 => 200 protocol=h2",
  ]),
  "ssl-passthrough": {
    objects: [buildIngress(ROOT, { "ssl-passthrough": true, "backend-protocol": "HTTPS" }, WITH_TLS)],
    cases: ["GET https://HOST/a => 200 certificate=DNS:upstream.example.com upstream.x-real-ip=", "GET /a => 308"],
    findingKey: "ssl-passthrough",
  },
  "backend-protocol FCGI": buildScenario(
    { "backend-protocol": "FCGI" },
    ["POST /a.php?b body=5 => 200 protocol=fastcgi path=/a.php?b"],
    { findingKey: "backend-protocol" },
  ),
  "proxy-redirect-from": buildScenario(
    { "proxy-redirect-from": "http://inner/", "proxy-redirect-to": "https://HOST/app/" },
    [`GET / X-Echo-Status:302 'X-Echo-Headers:{"location":"http://inner/a"}' => 302 location=https://HOST/app/a`],
    { findingKey: "proxy-redirect-from" },
  ),
  "proxy-cookie-path": buildScenario(
    { "proxy-cookie-path": "/inner /outer" },
    [`GET / 'X-Echo-Headers:{"set-cookie":"a=1; Path=/inner/x"}' => 200 'set-cookie=a=1; Path=/outer/x'`],
    { findingKey: "proxy-cookie-path" },
  ),
  "custom-http-errors": buildScenario(
    { "custom-http-errors": "404,503", "default-backend": "errors" },
    [
      "GET /a X-Echo-Status:404 => 404 service=errors path=/ upstream.x-code=404",
      "GET /a X-Echo-Status:500 => 500 service=web",
    ],
    { findingKey: "custom-http-errors" },
  ),
  "default-backend replaces a Service without endpoints": {
    objects: [buildIngress(["/ Prefix idle"], { "default-backend": "errors" })],
    cases: ["GET /a => 200 service=errors upstream.x-code=503"],
    findingKey: "default-backend",
  },
};

export const EXTERNAL_AUTH_SCENARIOS: Record<string, Scenario> = {
  "the status of the authentication service decides": buildScenario({ "auth-url": "http://AUTH/verify?realm=a" }, [
    `GET / => 401 'www-authenticate=Bearer realm="test"'`,
    "POST /a?b X-Token:valid body=20 => 200 service=web",
    "GET / X-Token:204 => 200",
    "GET / X-Token:403 => 403",
    "GET / X-Token:302 => 500",
    "GET / X-Token:404 => 500",
  ]),
  "an authentication service in the cluster": {
    objects: [
      buildIngress(["/ Prefix", "/login Prefix sso"], {
        "auth-url": `http://sso.NAMESPACE.svc.cluster.local:${SERVICE_PORT}/verify`,
      }),
    ],
    cases: ["GET / => 401", "GET / X-Token:valid => 200"],
  },
  "an authentication service over TLS": buildScenario(
    { "auth-url": `https://auth.example.com:${SERVICE_PORT}/verify` },
    ["GET / => 401", "GET / X-Token:valid => 200"],
  ),
  "an unreachable authentication service denies": buildScenario({ "auth-url": "http://CLOSED_PORT/verify" }, [
    "GET / X-Token:valid => 500",
  ]),
  "auth-response-headers replace those of the client": buildScenario(
    { "auth-url": "http://AUTH/verify", "auth-response-headers": "X-Auth-User, X-Auth-Groups" },
    [
      "GET / X-Token:valid X-Auth-User:root X-Auth-Groups:admins => 200 upstream.x-auth-user=alice upstream.x-auth-groups=",
      `GET / X-Token:valid 'X-Auth-Headers:{"x-auth-groups":"a, b","x-other":"c","set-cookie":"s=1"}' => 200 'upstream.x-auth-groups=a, b' upstream.x-other= set-cookie=s=1`,
    ],
  ),
  "oauth2-proxy on the same host": {
    objects: [
      buildIngress(
        ROOT,
        {
          "auth-url": "https://$host:HTTPS_PORT/verify",
          "auth-signin": "https://$host/oauth2/start?rd=$escaped_request_uri",
        },
        WITH_TLS,
      ),
      buildIngress(["/oauth2 Prefix proxy", "/verify Prefix proxy"], {}, WITH_TLS),
    ],
    cases: [
      "GET https://HOST/a?b=c&d => 302 location=https://HOST/oauth2/start?rd=%2Fa%3Fb%3Dc%26d",
      "GET https://HOST/oauth2/start => 200 service=proxy",
      "GET https://HOST/oauth2/../a => 302",
      "GET https://HOST/a X-Token:valid => 200 service=web",
    ],
  },
  "Authelia: auth-method, and a sign-in URL that gets the return URL": buildScenario(
    {
      "auth-url": "http://AUTH/verify",
      "auth-method": "GET",
      "auth-signin": "https://login.example.org?rm=$request_method",
    },
    [
      "POST /a%20b body=1 => 302 location=https://login.example.org?rm=POST&rd=http://HOST%2Fa%2520b",
      "GET / X-Token:403 => 403",
      "POST / X-Token:valid body=1 => 200",
    ],
  ),
  "authentik: auth-snippet": buildScenario(
    {
      "auth-url": "http://AUTH/verify",
      "auth-signin": "https://login.example.org/start?rd=$scheme://$http_host$escaped_request_uri",
      "auth-response-headers": "Set-Cookie,X-Auth-User",
      "auth-snippet": "proxy_set_header X-Forwarded-Host $http_host;",
    },
    [
      `GET /a 'X-Auth-Headers:{"set-cookie":"state=1"}' => 302 set-cookie=state=1`,
      "GET /a X-Token:valid => 200 upstream.x-auth-user=alice",
    ],
  ),
};

export const SNIPPET_SCENARIOS: Record<string, Scenario> = {
  "response headers": buildScenario(
    {
      "configuration-snippet": `
        # Comments; are {ignored}
        more_set_headers "X-Frame-Options: SAMEORIGIN" "Content-Security-Policy: default-src 'self'; img-src *";
        more_clear_headers X-Powered-By;
        proxy_hide_header X-Debug;
        add_header X-Success yes;
        add_header X-Always $request_method always;`,
    },
    [
      `GET / 'X-Echo-Headers:{"x-frame-options":"a","x-powered-by":"b","x-debug":"c","x-success":"d"}' => 200 x-frame-options=SAMEORIGIN x-powered-by= x-debug= 'x-success=d, yes'`,
      "GET / X-Echo-Status:404 => 404 x-success= x-always=GET x-frame-options=SAMEORIGIN",
      "POST / Content-Length:2000000 => 413 x-frame-options=SAMEORIGIN",
    ],
  ),
  "more_set_headers overrides the default HSTS": buildScenario(
    { "configuration-snippet": 'more_set_headers "Strict-Transport-Security: max-age=5";' },
    ["GET https://HOST/ => 200 strict-transport-security=max-age=5"],
  ),
  "request headers with variables": buildScenario(
    {
      "configuration-snippet":
        'proxy_set_header X-Where "$scheme://$host$request_uri"; proxy_set_header X-Copy $http_x_source; proxy_set_header Accept-Encoding "";',
    },
    [
      "GET /a?b X-Source:1 Accept-Encoding:br => 200 upstream.x-where=http://HOST/a?b upstream.x-copy=1 upstream.accept-encoding=",
      "GET / X-Copy:forged => 200 upstream.x-copy=",
    ],
  ),
  "text that has a meaning in HAProxy's configuration stays text": buildScenario(
    { "configuration-snippet": String.raw`add_header X-Text "100% %[src] #a \"b\" 'c' \\d if { x }";` },
    ["GET / => 200"],
  ),
  "return with a body": buildScenario({ "configuration-snippet": 'default_type text/plain; return 200 "ok\\n";' }, [
    "GET / => 200 service= content-type=text/plain",
  ]),
  "allow and deny": buildScenario({ "configuration-snippet": "deny 127.0.0.3; allow 127.0.0.0/29; deny all;" }, [
    "GET / => 200",
    "GET / from=127.0.0.3 => 403",
    "GET / from=127.0.0.9 => 403",
  ]),
  "if with return": buildScenario(
    {
      "configuration-snippet": `
        if ($request_method !~ ^(GET|HEAD)$) { return 405; }
        if ($http_user_agent ~* "crawler") { return 403; }
        if ($host = old.HOST) { return 301 https://HOST$request_uri; }`,
      "server-alias": "old.HOST",
    },
    [
      "GET / => 200",
      "DELETE / => 405",
      "GET / User-Agent:WebCrawler => 403",
      "GET http://old.HOST/a?b => 301 location=https://HOST/a?b",
    ],
  ),
  "rewrite with a redirect flag": buildScenario(
    { "configuration-snippet": "rewrite ^/news/(.*)$ /blog/$1 permanent;" },
    ["GET /news/a?b => 301 location=http://HOST/blog/a?b", "GET /News/a => 200"],
  ),
  "locations of a server-snippet": {
    objects: [
      buildIngress(ROOT, {
        "server-snippet": `
          location /internal { deny all; }
          location ~* \\.(env|bak)$ { return 404; }
          location = /robots.txt { return 200 "Disallow: /"; }
          location ^~ /moved/ { return 301 https://example.org$request_uri; }`,
      }),
      buildIngress(["/api Prefix api", "/internal/open Prefix api"]),
    ],
    cases: [
      "GET /internals => 403",
      "GET //%69nternal => 403",
      "GET /internal/open/a => 200 service=api",
      "GET /api/a.ENV => 404",
      "GET /api/a%2eenv?x => 404",
      "GET /robots.txt => 200 'body=Disallow: /'",
      "GET /moved/a.env => 301 location=https://example.org/moved/a.env",
    ],
  },
  "a server-snippet applies to every Ingress of the host": {
    objects: [
      buildIngress(["/a Prefix"], { "server-snippet": "add_header X-Site main; if ($http_x_blocked) { return 403; }" }),
      buildIngress(["/b Prefix api"]),
      buildIngress(["/c Prefix api"], { "configuration-snippet": "add_header X-Own 1;" }),
    ],
    cases: [
      "GET /b => 200 x-site=main",
      "GET /c => 200 x-site= x-own=1",
      "GET /b X-Blocked:1 => 403",
      "GET /b X-Blocked:0 => 200",
      "GET /none X-Blocked:1 => 403",
    ],
  },
  "an unsupported directive is reported": buildScenario(
    { "configuration-snippet": "valid_referers example.org; if ($invalid_referer) { return 403; }" },
    ["GET / => 403"],
    {
      findingKey: "configuration-snippet",
    },
  ),
};

/** For a controller behind a load balancer that terminates TLS. */
export const FORWARDED_SETTINGS = {
  "use-forwarded-headers": "true",
  "proxy-real-ip-cidr": "127.0.0.1/32",
  "proxy-body-size": "4k",
  "hsts-max-age": "600",
  "limit-req-status-code": "429",
};

export const FORWARDED_SCENARIOS: Record<string, Scenario> = {
  "force-ssl-redirect does not loop": buildScenario({ "force-ssl-redirect": true }, [
    "GET /a X-Forwarded-Proto:https X-Forwarded-Port:443 => 200 upstream.x-forwarded-proto=https upstream.x-forwarded-port=443",
    "GET /a X-Forwarded-Proto:http => 308 location=https://HOST/a",
    "GET /a => 308",
  ]),
  "an allow-list uses the address from a trusted proxy": buildScenario({ "allowlist-source-range": "203.0.113.0/24" }, [
    "GET / X-Forwarded-For:203.0.113.5 => 200 upstream.x-real-ip=203.0.113.5",
    "GET / 'X-Forwarded-For:203.0.113.5, 192.0.2.1' => 403",
    "GET / X-Forwarded-For:203.0.113.5 from=127.0.0.2 => 403",
  ]),
  "the ConfigMap gives the defaults": buildScenario({}, [
    "POST / body=5000 => 413",
    "GET https://HOST/ => 200 'strict-transport-security=max-age=600; includeSubDomains'",
  ]),
  "limit-req-status-code": buildScenario({ "limit-rpm": 1, "limit-burst-multiplier": 1 }, [
    "GET / => 200",
    "GET / => 200",
    "GET / => 429",
  ]),
};
