// What the rules report and generate. test/parity compares their effect with nginx.
import { describe, expect, test } from "vitest";
import {
  convertIngressRules,
  convertLocation,
  getRulesConfig,
} from "../../../../integrations/haproxy/conversion/rules/index.ts";
import { NGINX_PREFIX, parseAnnotations } from "../../../../integrations/ingress-nginx/annotations.ts";

const BASIC_AUTH = { "auth-type": "basic", "auth-secret": "users" };
const AUTH_URL = { "auth-url": "http://sso.example.org/verify" };
const CRYPT_HASH = "$5$salt$0123456789abcdefghijABCDEFGHIJ0123456789abc";

/** `secrets` has the text of each key, by the Secret's name. Any other object is unknown. */
function buildContext(annotations, { secrets = {}, name = "site", ...overrides } = {}) {
  const entries = Object.entries(annotations).map(([key, value]) => [NGINX_PREFIX + key, value]);
  const ingress = {
    metadata: { namespace: "shop", name, annotations: Object.fromEntries(entries) },
    spec: { rules: [{ host: "a.example.com", http: { paths: [{ path: "/" }] } }] },
  };
  const encode = (data) => Object.fromEntries(Object.entries(data).map(([key, text]) => [key, btoa(text)]));
  const getObject = (_, key) => (key in secrets ? secrets[key] && { data: encode(secrets[key]) } : "unknown");
  const { values } = parseAnnotations(ingress);
  return {
    ingress,
    nginx: values,
    settings: {},
    haproxy: {},
    haproxyClass: "edge",
    isValidated: true,
    getObject,
    path: "/",
    ...overrides,
  };
}

function listFindings(annotations, options?) {
  return convertIngressRules(buildContext(annotations, options)).findings.map(({ key, risk }) => `${key} ${risk}`);
}

function formatLocation(annotations, options?) {
  const { directives } = convertLocation(buildContext(annotations, options));
  return directives.map(({ keyword, action }) => `${keyword} ${action}`).join("\n");
}

test.each([
  [{ "auth-type": "digest" }, "auth-type unprotected"],
  [{ "auth-tls-secret": "shop/ca" }, "auth-tls-secret unprotected"],
  [{ "enable-modsecurity": "true" }, "enable-modsecurity unprotected"],
  [{ "auth-url": "ftp://sso.example.org" }, "auth-url unprotected"],
  [{ ...AUTH_URL, "auth-method": "PATCH" }, "auth-url unprotected"],
  [{ ...AUTH_URL, "auth-snippet": "proxy_ssl_verify on;" }, "auth-snippet unprotected"],
  [{ ...AUTH_URL, "auth-proxy-set-headers": "shop/headers" }, "auth-proxy-set-headers unprotected"],
  [{ ...AUTH_URL, "auth-always-set-cookie": "yes" }, "auth-always-set-cookie different"],
  [{ "backend-protocol": "HTTPS", "proxy-ssl-secret": "shop/ca" }, "proxy-ssl-secret unprotected"],
  [{ "limit-rps": "5r/s" }, "limit-rps unprotected"],
  [{ "allowlist-source-range": "office" }, "allowlist-source-range offline"],
  [{ "backend-protocol": "FCGI" }, "backend-protocol offline"],
  [{ "permanent-redirect": "https://example.org$request_uri" }, "permanent-redirect different"],
  [{ "proxy-read-timeout": "10", "proxy-send-timeout": "20" }, "proxy-send-timeout different"],
  [{ "proxy-buffer-size": "128k" }, "proxy-buffer-size different"],
  [{ "limit-rate": "100", "proxy-buffering": "on" }, "limit-rate weaker"],
  [{ "custom-headers": "shop/headers" }, "custom-headers weaker"],
])("%j is reported", (annotations, expected) => {
  expect(listFindings(annotations)).toEqual([expected]);
});

test.each([
  {
    "enable-modsecurity": "false",
    "modsecurity-snippet": "SecRuleEngine On",
    "limit-rate": "100",
    "proxy-buffering": "off",
  },
  { "auth-tls-verify-client": "on", "auth-realm": "(unused)" },
  { "server-snippet": "server_tokens off; client_max_body_size 1g; proxy_ssl_verify off; access_log off;" },
])("%j has no effect to convert", (annotations) => {
  expect(listFindings(annotations)).toEqual([]);
});

test("undefined names and ignored values are notes", () => {
  const { findings, notes } = convertIngressRules(buildContext({ "rate-limit": "5", "proxy-body-size": "8MB" }));
  expect(findings).toEqual([]);
  expect(notes).toEqual([expect.stringContaining("rate-limit"), expect.stringContaining("proxy-body-size")]);
});

test.each([
  "access_by_lua_block { ngx.exit(403) }",
  "proxy_pass http://other;",
  "if (-f $request_filename) { return 403; }",
  "if ($geoip2_country_code = XX) { return 403; }",
  "if ($args) { deny all; }",
  'if ($uri ~ "a(") { return 403; }',
  "set $proxy_upstream_name other;",
  "rewrite ^/a /b last;",
  "allow unix:;",
  "client_max_body_size 1k;",
  'add_header X-A "a\\nX-B: b";',
  "add_header 'X A' b;",
  "add_header X-A $1;",
  "proxy_set_header Transfer-Encoding chunked;",
  "} location /a { return 200;",
])("the snippet %j is an error", (snippet) => {
  expect(listFindings({ "configuration-snippet": snippet })).toEqual(["configuration-snippet unprotected"]);
});

test("a finding quotes no argument, and the other directives are still converted", () => {
  const annotations = { "configuration-snippet": "secure_link_secret hunter2;\ndeny 192.0.2.1;" };
  expect(JSON.stringify(convertIngressRules(buildContext(annotations)))).not.toContain("hunter2");
  expect(formatLocation(annotations)).toContain("deny_status 403");
});

test.each([
  [{}, undefined],
  [{ "force-ssl-redirect": "true" }, "http"],
  [{ "denylist-source-range": "192.0.2.1" }, "always"],
  [{ "limit-connections": "1" }, "always"],
  [{ "proxy-body-size": "1k" }, "always"],
  [{ "configuration-snippet": "add_header X-Frame-Options DENY;" }, "always"],
  [AUTH_URL, "always"],
  [BASIC_AUTH, "always"],
])("%j has the guard %s", (annotations, expected) => {
  expect(convertLocation(buildContext(annotations)).guard).toBe(expected);
});

test("Ingresses with equal annotations have separate rate limits", () => {
  const settings = {};
  const [first, second] = ["a", "b"].map((name) => formatLocation({ "limit-rps": "1" }, { name, settings }));
  expect(first).not.toBe(second);
});

test("the controller gets the Lua file and the stick table only if a snippet uses them", () => {
  expect(getRulesConfig([formatLocation({})])).toMatchObject({ files: {}, frontendLines: [] });
  const { files, globalLines, frontendLines } = getRulesConfig([formatLocation({ ...AUTH_URL, "limit-rps": "1" })]);
  expect(globalLines).toContain(`lua-load patterns/${Object.keys(files)[0]}`);
  expect(frontendLines).toHaveLength(1);
});

test("the largest proxy-buffer-size sets the size of HAProxy's buffers", () => {
  const snippets = ["32k", "1m", "8k"].map((size) =>
    convertIngressRules(buildContext({ "proxy-buffer-size": size })).backendLines.join("\n"),
  );
  expect(getRulesConfig(snippets).globalLines).toContain(`tune.bufsize ${(64 + 8) * 1024}`);
});

test("the controller keeps the settings that the Ingresses of another conversion need", () => {
  const annotations = { ...AUTH_URL, "limit-rps": "1", "proxy-buffer-size": "32k" };
  const first = getRulesConfig([
    formatLocation(annotations),
    ...convertIngressRules(buildContext(annotations)).backendLines,
  ]);
  const installed = [...first.globalLines, ...first.frontendLines].join("\n");
  expect(getRulesConfig([formatLocation({})], installed)).toEqual(first);
});

test.each([
  ["auth-secret", { ...BASIC_AUTH, "auth-secret": "vault/users" }],
  ["proxy-ssl-secret", { "backend-protocol": "HTTPS", "proxy-ssl-secret": "vault/users" }],
  ["auth-proxy-set-headers", { ...AUTH_URL, "auth-proxy-set-headers": "vault/users" }],
])("%s may name another namespace only if nginx allows that", (key, annotations) => {
  const secrets = { "vault/users": { auth: `ann:${CRYPT_HASH}`, "tls.crt": "certificate", "tls.key": "key" } };
  const rules = convertIngressRules(buildContext(annotations, { secrets }));
  expect(rules).toMatchObject({ findings: [{ key, risk: "offline" }], generatedObjects: [] });
  expect(JSON.stringify(rules.annotations)).not.toContain("vault");
  const settings = { "allow-cross-namespace-resources": "true" };
  expect(listFindings(annotations, { secrets, settings })).not.toContain(`${key} offline`);
});

test.each([
  [{ hasSettings: true }, ["server-snippet unprotected"]],
  [{ hasSettings: true, settings: { "annotations-risk-level": "Critical" } }, []],
  [{ hasSettings: false }, []],
])("a snippet above nginx's risk level is reported with %j", (options, expected) => {
  expect(listFindings({ "server-snippet": "location /admin { deny all; }" }, options)).toEqual(expected);
});

describe("basic authentication", () => {
  const secrets = {
    users: { auth: `ann:${CRYPT_HASH}\r\nann:$1$later$x\nbob:$apr1$salt$hash\neve@example.org:${CRYPT_HASH}\n` },
  };

  test("only the generated Secret has the hashes that HAProxy can use", () => {
    const { generatedObjects, ...rest } = convertIngressRules(buildContext(BASIC_AUTH, { secrets }));
    const [secret, ingress] = generatedObjects;
    expect(secret.data).toEqual({ ann: btoa(CRYPT_HASH) });
    expect(ingress.metadata.annotations["haproxy.org/auth-secret"]).toBe(secret.metadata.name);
    expect(rest.findings).toMatchObject([{ key: "auth-type", risk: "offline" }]);
    expect(JSON.stringify([rest, ingress, formatLocation(BASIC_AUTH, { secrets })])).not.toMatch(/salt|JDUk/);
  });

  test.each([{}, { users: undefined }, { users: { other: "" } }])(
    "without users, all requests are denied: %j",
    (input) => {
      expect(listFindings(BASIC_AUTH, { secrets: input })).toEqual(["auth-type offline"]);
      expect(convertLocation(buildContext(BASIC_AUTH, { secrets: input })).isTerminal).toBe(true);
    },
  );

  test("haproxy.org/auth-secret replaces nginx's Secret, and is not copied", () => {
    const options = { secrets: { own: { ann: CRYPT_HASH } }, haproxy: { "auth-secret": "own" } };
    expect(convertIngressRules(buildContext(BASIC_AUTH, options))).toMatchObject({
      findings: [],
      generatedObjects: [{ kind: "Ingress", metadata: { annotations: { "haproxy.org/auth-secret": "own" } } }],
    });
  });

  test.each([
    ["3.2.22", "shop-site"],
    ["3.2.23", "shop_site"],
  ])("controller %s names the userlist %s", (controllerVersion, prefix) => {
    expect(formatLocation(BASIC_AUTH, { secrets, controllerVersion })).toContain(`http_auth(${prefix}-`);
  });
});
