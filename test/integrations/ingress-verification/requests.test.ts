// The addresses, requests and acceptances of a verification.
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseControllerAddress } from "../../../integrations/ingress-verification/address.ts";
import { isDifferenceAccepted, isValidAcceptance } from "../../../integrations/ingress-verification/differences.ts";
import { deriveRequests } from "../../../integrations/ingress-verification/requests.ts";
import { listSamplePaths } from "../../../integrations/ingress-verification/sample-paths.ts";
import { buildNginxIngress } from "../../../sandbox/ingress.ts";

const toPorts = (host, httpPort, httpsPort) => ({ http: { host, port: httpPort }, https: { host, port: httpsPort } });

test.for([
  ["lb.test", { ...toPorts("lb.test", 80, 443), hasDefaultPorts: true }],
  ["2001:db8::1", { ...toPorts("2001:db8::1", 80, 443), hasDefaultPorts: true }],
  ["192.0.2.1:30080,30443", toPorts("192.0.2.1", 30080, 30443)],
  ["[2001:db8::1]:81, 444", toPorts("2001:db8::1", 81, 444)],
  ["https://lb.test:444/,http://lb.test", toPorts("lb.test", 80, 444)],
  ["HTTPS://lb.test", { https: { host: "lb.test", port: 443 } }],
  ["lb.test:8443", { ambiguous: { host: "lb.test", port: 8443 } }],
  ...["", "8080", "10.1", "lb.test:0", "lb.test:65536", "[lb.test]", "ftp://lb.test", "http://lb.test/app"]
    .concat("http://ann:secret@lb.test", "http://a.test,http://b.test", "lb.test:1,2,3", "lb.test:80,")
    .map((text) => [text, undefined]),
])("parses the address %j", ([text, expected]) => expect(parseControllerAddress(text)).toEqual(expected));

test.for([
  ["/app.v1", ["/app.v1"]],
  ["/caf\u00e9 menu", ["/caf%C3%A9%20menu"]],
  ["/api(/|$)(.*)", ["/api/", "/api/a", "/api"]],
  ["/(en|de)/v[0-9]+/\\d{2}", ["/en/v1/11", "/de/v1/11"]],
  ["^/(?i)(?P<id>[[:digit:]]++)\\.(png|css)$", ["/1.png", "/1.css"]],
  ["/?((?!api)[^a-z/]*)", ["/", "/1"]],
  ["/(unclosed", undefined],
])("derives sample paths from %s", ([path, expected]) => expect(listSamplePaths(path)).toEqual(expected));

test("each sample of a regular expression matches it", async () => {
  const { pattern } = fc.letrec((tie) => ({
    atom: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom("a", "/", ".", "\\.", "\\d", "\\w", "[^/]", "[x-z]"),
      fc.array(tie("pattern"), { minLength: 1, maxLength: 3 }).map((parts) => `(${parts.join("|")})`),
    ),
    pattern: fc
      .array(fc.tuple(tie("atom"), fc.constantFrom("", "", "?", "{2}")), { maxLength: 3 })
      .map((parts) => parts.flat().join("")),
  }));
  const property = fc.property(pattern, (source) => {
    fc.pre(source.length < 200);
    for (const path of listSamplePaths(`/${source}`)) expect(path).toMatch(new RegExp(`^/${source}$`));
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

const listRequests = (...ingresses) =>
  deriveRequests(ingresses, ["http", "https"]).groups.flatMap(({ subject, host, requests }) =>
    requests.map(({ method, scheme, path, variant }) =>
      [subject, method, `${scheme}://${host}${path}`, variant].filter(Boolean).join(" "),
    ),
  );
const buildIngress = (annotations, host = "web.test", path = "/app", name = "shop/web") =>
  buildNginxIngress(name, "nginx", host, annotations, { path });

test("an open path gets its boundary cases, and no encoded forms", () => {
  expect(listRequests(buildIngress({}))).toEqual([
    ...["http://web.test/app", "https://web.test/app"].map((url) => `shop/web GET ${url}`),
    ...["/app/", "/app/runbook-verify", "/appx", "/APP", "/"].map((path) => `shop/web GET http://web.test${path}`),
    ...["https://web.test/", "http://web.test/runbook-verify"].map((url) => `shop/web GET ${url}`),
    ...["http://runbook-verify.invalid/", "https://runbook-verify.invalid/"].map((url) => `controller GET ${url}`),
    "controller GET http://runbook-verify.invalid/runbook-verify",
  ]);
});

test.for([
  [{ "auth-url": "http://login.test" }, "GET https://web.test/x/../app"],
  [{ "whitelist-source-range": "10.0.0.0/8" }, "GET http://web.test/%61pp"],
  [{ "server-snippet": "location ~* ^/(metrics|debug) { deny all; }" }, "GET http://web.test//debug"],
  [{ "server-alias": "a.test, *.b.test" }, "GET http://runbook-verify.b.test/app"],
  [{ "from-to-www-redirect": "true" }, "GET https://www.web.test/app"],
  [
    { "enable-cors": "true", "cors-allow-origin": "https://a.test" },
    "OPTIONS http://web.test/app preflight-allowed-origin",
  ],
  [{ canary: "true", "canary-by-cookie": "beta" }, "GET http://web.test/app canary-cookie-always"],
])("%j adds the request %s", ([annotations, expected]) => {
  expect(listRequests(buildIngress(annotations))).toContain(`shop/web ${expected}`);
});

test("a wildcard host is requested with one and with two labels", () => {
  expect(listRequests(buildIngress({}, "*.web.test"))).toEqual(
    expect.arrayContaining(["", "a."].map((label) => `shop/web GET http://${label}runbook-verify.web.test/app`)),
  );
});

test("the path of a rule without a host is also requested on a named host", () => {
  const requests = listRequests(buildIngress({}), buildIngress({}, "", "/status", "shop/any"));
  expect(requests).toContain("shop/any GET http://runbook-verify.invalid/status");
  expect(requests).toContain("shop/web GET http://web.test/status");
});

test("a request belongs to the Ingress that declares its path, in any order of the input", () => {
  const ingresses = [buildIngress({}, "web.test", "/app", "shop/a"), buildIngress({}, "web.test", "/", "shop/b")];
  const requests = listRequests(...ingresses);
  expect(requests.filter((request) => request.endsWith("http://web.test/"))).toEqual(["shop/b GET http://web.test/"]);
  expect(listRequests(...ingresses.toReversed())).toEqual(requests);
});

test("a host or a path without a request is a difference", () => {
  const { differences } = deriveRequests([buildIngress({}, "$HOST", "/(")], ["http"]);
  expect(differences.map(({ name }) => name)).toEqual(["shop/web:unverified:/(", "shop/web:unverified:$host"]);
});

test("any text in an Ingress gives a valid request line and valid headers", async () => {
  const text = fc.string({ unit: fc.constantFrom(..."/a.*([\\ \r\n?#:\u00e9\u{1F600}"), maxLength: 12 });
  const keys = ["server-alias", "cors-allow-origin", "canary-by-header", "canary-by-header-value", "canary-by-cookie"];
  const annotations = fc.record(Object.fromEntries(keys.map((key) => [key, text])));
  const property = fc.property(text, text, annotations, (host, path, values) => {
    const ingress = buildIngress(
      { ...values, canary: "true", "enable-cors": "true", "auth-type": "basic" },
      host,
      path,
    );
    for (const group of deriveRequests([ingress], ["http"]).groups)
      for (const request of group.requests) {
        expect(request.path).toMatch(/^\/[!-~]*$/);
        expect([group.host, ...Object.entries(request.headers ?? {}).flat()].join()).toMatch(/^[ -~]+$/);
      }
  });
  await fc.assert(property, { seed: 1 });
});

test.for([
  ["shop/web:status:web.test/a", "shop/web:status:web.test/a", true],
  ["shop/web:status:web.test/a", "shop/web:status:web.test/ab", false],
  ["shop/web:status", "shop/web:status:web.test/a", true],
  ["shop/web:status", "shop/web:exposed:web.test/a", false],
  ["*:cache-control", "shop/web:cache-control", true],
  ["*:exposed", "shop/web:exposed:web.test/a", false],
])("%s accepts %s: %s", ([acceptance, name, expected]) => {
  expect(isDifferenceAccepted({ name }, new Set([acceptance]))).toBe(expected);
});

test.for(["*", "*:*", "*:exposed", "*:status:web.test/", "shop/web", "shop/*:status", "web:status"])(
  "%s is not an acceptance",
  (acceptance) => expect(isValidAcceptance(acceptance)).toBe(false),
);
