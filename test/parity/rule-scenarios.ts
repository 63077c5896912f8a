// The rules of nginx's modules that a conversion of single directives would miss: order, inheritance and encoding.
import { buildIngress, buildSecret, type Scenario, WITH_TLS } from "./scenario.ts";

const ROOT = ["/ Prefix"];
const AUTH_URL = { "auth-url": "http://AUTH/verify" };
const MANY_ADDRESSES = Array.from({ length: 100 }, (_, index) => `127.0.1.${index}`).join();
const LONG_POLICY = `img-src ${"https://images.example.org ".repeat(100)}data:`;

function buildScenario(annotations, cases, spec = {}): Scenario {
  return { objects: [buildIngress(ROOT, annotations, spec)], cases };
}

function buildSnippetScenario(snippet, cases): Scenario {
  return buildScenario({ "configuration-snippet": snippet }, cases);
}

export const RULE_SCENARIOS: Record<string, Scenario> = {
  "the last matching if decides the headers": buildSnippetScenario(
    `add_header X-Outer 1; more_set_headers "X-Inherited: 1";
     if ($arg_a) { add_header X-First 1; more_set_headers "X-More: first"; }
     if ($arg_b = on) { set $unused 1; }`,
    [
      "GET / => 200 x-outer=1 x-first=",
      "GET /?A=1 => 200 x-outer= x-first=1 x-more=first x-inherited=1",
      "GET /?a=0&ba=1 => 200 x-first=",
      "GET /?a=1&b=on => 200 x-outer=1 x-first= x-more=",
    ],
  ),
  "a matching if of a snippet removes the CORS headers": buildScenario(
    {
      "enable-cors": true,
      "configuration-snippet": "if ($http_x_flag) { set $a 1; } add_header X-Origin $http_origin;",
    },
    [
      "GET / Origin:https://a.example.org => 200 access-control-allow-origin=* x-origin=*",
      "GET / X-Flag:1 => 200 access-control-allow-origin=",
    ],
  ),
  "CORS in a snippet": buildSnippetScenario(
    String.raw`set $allowed "";
     if ($http_origin ~* "^https://(\w+)\.example\.org$") { set $allowed $http_origin; set $site $1; }
     if ($request_method = 'OPTIONS') {
       add_header Access-Control-Allow-Origin $allowed; add_header Content-Length 0; return 204;
     }
     add_header Access-Control-Allow-Origin $allowed always; proxy_set_header X-Site $site;`,
    [
      "GET / Origin:https://Shop.example.org => 200 access-control-allow-origin=https://Shop.example.org upstream.x-site=Shop",
      "GET / Origin:https://example.net X-Site:forged => 200 access-control-allow-origin= upstream.x-site=",
      "OPTIONS / Origin:https://a.example.org => 204 access-control-allow-origin=https://a.example.org",
    ],
  ),
  "conditions on variables": buildSnippetScenario(
    `if ($cookie_mode = "a b") { return 402; } if ($http_x_one != $http_x_two) { return 409; }
     if ($args = "") { return 410; }`,
    [
      "GET /?a 'Cookie:xmode=1; Mode=a b; z=2' => 402",
      "GET /?a X-One:1 X-Two:2 => 409",
      "GET /?a X-One:1 X-Two:1 => 200",
      "GET / => 410",
    ],
  ),
  "options of more_set_headers": buildSnippetScenario(
    `more_set_headers -s "404 500" "X-Failed: yes"; more_set_headers -t application/json "X-Json: yes";
     more_clear_headers "X-Debug-*"; more_set_headers "X-Empty: $http_x_none";`,
    [
      `GET / 'X-Echo-Headers:{"x-debug-a":"1","x-empty":"1"}' => 200 x-failed= x-debug-a= x-empty=`,
      "GET / X-Echo-Status:404 => 404 x-failed=yes",
      `GET / 'X-Echo-Headers:{"content-type":"application/json; charset=utf-8"}' => 200 x-json=yes`,
    ],
  ),
  "more_set_headers replaces HSTS, and add_header repeats it": {
    objects: [
      buildIngress(
        ["/a Prefix"],
        { "configuration-snippet": 'more_set_headers "Strict-Transport-Security: max-age=1";' },
        WITH_TLS,
      ),
      buildIngress(["/b Prefix"], { "configuration-snippet": "add_header Strict-Transport-Security max-age=2;" }),
    ],
    cases: ["GET https://HOST/a => 200 strict-transport-security=max-age=1", "GET https://HOST/b => 200"],
  },
  "a long header on a long response": buildSnippetScenario(`add_header Content-Security-Policy "${LONG_POLICY}";`, [
    `GET / X-Padding:${"a".repeat(7000)} => 200`,
  ]),
  expires: buildSnippetScenario(
    String.raw`if ($uri ~ \.css$) { expires max; } if ($uri ~ \.html$) { expires epoch; }`,
    [
      "GET /a.css => 200 cache-control=max-age=315360000",
      "GET /a.html => 200 cache-control=no-cache",
      "GET /a.css X-Echo-Status:404 => 404 cache-control=",
    ],
  ),
  "a snippet repeats a header of the template": buildSnippetScenario(
    `proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; proxy_set_header X-Forwarded-Proto https;
     proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade;
     proxy_set_header X-Target $service_name.$namespace:$service_port; more_set_headers "X-Id: $req_id";`,
    ["GET / X-Forwarded-For:192.0.2.1 X-Request-ID:abc => 200 x-id=abc 'upstream.x-forwarded-proto=http, https'"],
  ),
  "a length that wraps around in 32 bits": buildScenario({}, ["POST / Content-Length:4294967297 => 413"]),
  "input headers": buildSnippetScenario(
    'more_set_input_headers "X-Tenant: blue"; more_clear_input_headers X-Role "X-Internal-*";',
    [
      "GET / X-Tenant:red X-Role:admin X-Internal-Key:1 => 200 upstream.x-tenant=blue upstream.x-role= upstream.x-internal-key=",
    ],
  ),
  "rewrite with break encodes the path again": buildSnippetScenario(
    "rewrite ^/a/(.*) /b/$1 break; rewrite ^/q/(.*) /search?term=$1 break; rewrite ^/drop /c? break; return 418;",
    [
      "GET /a/x%20y%3Fz%25%C3%A9+;=@?k=%20 => 200 path=/b/x%20y%3Fz%25%C3%A9+;=@?k=%20",
      "GET /a/%41%2Fb%0D => 200 path=/b/A/b%0D",
      "GET /q/a%26b?page=2 => 200 path=/search?term=a%26b&page=2",
      "GET /drop?a=1 => 200 path=/c",
      "GET /other => 418",
    ],
  ),
  "redirects of a snippet": buildSnippetScenario(
    `rewrite ^/old/(.*) https://example.org/new/$1?from=old redirect; rewrite ^(/app)$ $1/ permanent;
     if ($uri ~ ^/id/([0-9]+)$) { return 307 /item?id=$1; }`,
    [
      "GET /old/a%20b?c=d => 302 location=https://example.org/new/a%20b?from=old&c=d",
      "GET /app?a => 301 location=http://HOST/app/?a",
      "GET /id/12 => 307 location=http://HOST/item?id=12",
    ],
  ),
  "a return of the server has the server's headers": {
    objects: [
      buildIngress(ROOT, {
        "server-snippet": `add_header X-Level server always; set $blocked $arg_block;
          if ($blocked) { return 403; } location = /ping { return 200 pong; }
          location /staff { allow 127.0.0.2; deny all; } location ~ ^/go/(.+) { return 302 https://example.org/$1; }`,
        "configuration-snippet": "add_header X-Level location always; add_header X-Blocked no$blocked;",
      }),
    ],
    cases: [
      "GET /?block=1 => 403 x-level=server",
      "GET /?block=0 => 200 x-level=location x-blocked=no0",
      "GET /ping => 200 x-level=server body=pong",
      "GET /staff => 403",
      "GET /go/a => 302 location=https://example.org/a",
    ],
  },
  "locations inside a configuration-snippet": buildSnippetScenario(
    String.raw`add_header X-Outer 1 always; location /a { return 410; } location /a/b { return 409; }
      location ~ \.git { deny all; } location = /a/.git { return 301 https://$server_name/; }`,
    [
      "GET / => 200",
      "GET /ab => 410 x-outer=1",
      "GET /a/b => 409",
      "GET /a/b/%2egit => 503",
      "GET /a/.git => 301 location=https://HOST/",
    ],
  ),
  "an auth-snippet answers for some requests": buildScenario(
    {
      ...AUTH_URL,
      "auth-response-headers": "X-Auth-User",
      "auth-snippet": `if ($request_uri = /health) { return 200; } if ($request_method = DELETE) { return 403; }
        proxy_set_header X-Query q$args;`,
    },
    [
      "GET /health X-Auth-User:root => 200 upstream.x-auth-user=",
      "GET /health?a => 401",
      "DELETE / X-Token:valid => 403",
    ],
  ),
  "a location inherits the server's address rules unless it has its own": {
    objects: [
      buildIngress(["/a Prefix"], { "server-snippet": "allow 127.0.0.2; deny all;" }),
      buildIngress(["/b Prefix"], { "denylist-source-range": "127.0.0.3" }),
    ],
    cases: ["GET /a => 403", "GET /a from=127.0.0.2 => 200", "GET /b => 200", "GET /b from=127.0.0.3 => 403"],
  },
  "a long allow-list, host bits, and all of IPv6": buildScenario(
    { "allowlist-source-range": `${MANY_ADDRESSES},127.0.2.77/24,::/0` },
    ["GET / from=127.0.1.99 => 200", "GET / from=127.0.2.1 => 200", "GET / => 403"],
  ),
  "the client's address from a header of trusted proxies": buildSnippetScenario(
    `set_real_ip_from 127.0.0.2; set_real_ip_from 192.0.2.0/24; real_ip_header X-Client; real_ip_recursive on;
     allow 203.0.113.5; deny all;`,
    [
      "GET / from=127.0.0.2 'X-Client:198.51.100.1, 203.0.113.5, 192.0.2.9' => 200 upstream.x-real-ip=203.0.113.5",
      "GET / from=127.0.0.2 'X-Client:203.0.113.5, 198.51.100.1' => 403",
      "GET / X-Client:203.0.113.5 => 403",
    ],
  ),
  "satisfy any with external authentication": buildScenario(
    { ...AUTH_URL, satisfy: "any", "allowlist-source-range": "127.0.0.2", "auth-response-headers": "X-Auth-User" },
    [
      "GET / from=127.0.0.2 X-Auth-User:root => 200 upstream.x-auth-user=",
      "GET / X-Token:valid => 200 upstream.x-auth-user=alice",
      "GET / => 401",
      "GET / X-Token:403 => 403",
      "GET / X-Token:502 => 500",
    ],
  ),
  auth_request_set: buildScenario(
    {
      ...AUTH_URL,
      "auth-method": "POST",
      "configuration-snippet": `auth_request_set $user $upstream_http_x_auth_user; proxy_set_header X-User $user;
        auth_request_set $part $upstream_cookie_session_1; add_header X-Part $part;`,
    },
    [
      `GET / X-Token:valid X-User:root X_Auth_User:root 'X-Auth-Headers:{"set-cookie":"session_1=b; Path=/"}' => 200 upstream.x-user=alice x-part=b`,
    ],
  ),
  "a sign-in redirect has the CORS headers, and not those of the snippet": buildScenario(
    {
      ...AUTH_URL,
      "auth-signin": "https://login.example.org/start",
      "auth-signin-redirect-param": "next",
      "enable-cors": true,
      "configuration-snippet": 'more_set_headers "X-Snippet: 1";',
    },
    ["GET /a?b=c+d => 302 access-control-allow-origin=* x-snippet=", "GET / X-Token:valid => 200 x-snippet=1"],
  ),
  "an ACME path needs no password": {
    objects: [
      buildIngress(["/ Prefix", "/.well-known/acme-challenge/ Prefix"], {
        "auth-type": "basic",
        "auth-secret": "users",
      }),
      buildSecret("users", { auth: "# Comment\nann:$1$rules$GsuLdHwuFOopLca1qqGNV/:remark\n" }),
    ],
    cases: [
      "GET / => 401",
      `GET / 'Authorization:Basic ${btoa("ann:secret")}' => 200`,
      "GET /.well-known/acme-challenge/a => 200",
      "GET /.well-known/acme-challenge/../../a => 401",
    ],
  },
  "the Services of an Ingress share its rate limit": {
    objects: [buildIngress(["/a Prefix", "/b Prefix api"], { "limit-rpm": 1, "limit-burst-multiplier": 1 })],
    cases: ["GET /a => 200", "GET /b => 200", "GET /a => 503", "GET /b => 503"],
  },
  "upstream-vhost and the domain of a cookie": buildScenario(
    { "upstream-vhost": "$service_name.inner:8080", "proxy-cookie-domain": "web.inner example.org" },
    [
      `GET / 'X-Echo-Headers:{"set-cookie":"a=1; Domain=.Web.inner; Path=/"}' => 200 upstream.host=web.inner:8080 upstream.x-forwarded-host=HOST`,
    ],
  ),
};
