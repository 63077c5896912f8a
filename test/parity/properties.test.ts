// Generated Ingresses and requests. All samples of a test share one proxy start, so a failure is not shrunk: it prints its Ingresses.
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { PASSWORD_HASH } from "../../bench/ingress/referenced-objects.ts";
import { ProxyPair } from "../../bench/ingress/proxy-pair.ts";
import { buildIngress, buildSecret, WITH_TLS } from "./scenario.ts";
import { describeOnProxies, runScenarios } from "./suite.ts";

const SEED = Number(process.env.RUNBOOKS_SEED ?? 21);
const SCENARIO_COUNT = 30;
const REQUEST_COUNT = 25;

const pick = fc.constantFrom;
const word = pick("a", "b", "api", "Admin", "v1.0", "a-b");
const literalPath = fc.array(word, { maxLength: 2 }).map((words) => `/${words.join("/")}`);
const literalRoute = fc
  .tuple(literalPath, pick("", "", "", "/"), pick(" Prefix", " Prefix", " Exact", ""))
  .map(([path, slash, type]) => (path === "/" ? path : path + slash) + type);
const regexRoute = fc
  .tuple(
    pick("/a", "/api", "/Admin", "/(?:a|b)", "/v\\d\\.0", "/[^/]+/b"),
    pick("(/|$)(.*)", "/?(.*)", "/(.+)", "(.*)", "$", "/(a|b)/(.*)"),
  )
  .map((parts) => parts.join(""));

function encodeCharacter(text, index, isUpperCase) {
  const position = index % text.length;
  const hex = text.charCodeAt(position).toString(16);
  return `${text.slice(0, position)}%${isUpperCase ? hex.toUpperCase() : hex}${text.slice(position + 1)}`;
}

const segment = fc.oneof(
  { weight: 6, arbitrary: word },
  { weight: 2, arbitrary: fc.tuple(word, fc.nat(4), fc.boolean()).map((args) => encodeCharacter(...args)) },
  { weight: 1, arbitrary: word.chain((text) => pick(text.toUpperCase(), text.toLowerCase(), `${text}x`)) },
  { weight: 2, arbitrary: pick("", ".", "..", "%2e", ".%2E", "%2e%2e", "...") },
  {
    weight: 1,
    arbitrary: pick(
      "a;b",
      "..;",
      "%20",
      "a+b",
      "%25",
      "%2561",
      "%3F",
      "%23",
      "%5C",
      "\\",
      "%C3%A9",
      "%ff",
      "%0A",
      "a%0d%0ab",
      "~",
      "a&b=c",
    ),
  },
);
const requestTarget = fc
  .tuple(
    segment,
    fc.array(fc.tuple(pick("/", "/", "/", "/", "/", "//", "%2F"), segment), { maxLength: 3 }),
    pick("", "", "/", "?", "?x=/../a%20b&y"),
  )
  .map(([first, rest, suffix]) => `/${first}${rest.flat().join("")}${suffix}`);

function generateCases(requestLine) {
  return fc.array(
    requestLine.map((line) => `${line} => 0`),
    { minLength: REQUEST_COUNT, maxLength: REQUEST_COUNT },
  );
}

/** Up to three Ingresses on one host, with different paths. Some of them deny the client. */
function generateHost(routeAndAnnotations) {
  const ingresses = fc.uniqueArray(fc.tuple(routeAndAnnotations, pick("web", "api"), fc.boolean()), {
    minLength: 1,
    maxLength: 3,
    selector: ([[route]]) => route.split(" ")[0].replace(/\/$/, ""),
  });
  const objects = ingresses.map((items) =>
    items.map(([[route, annotations], service, isProtected]) =>
      buildIngress([`${route} ${service}`], {
        ...annotations,
        ...(isProtected && { "allowlist-source-range": "127.0.0.9" }),
      }),
    ),
  );
  return objects.chain((ingresses) => {
    // Most targets start with the literal part of one of the paths, so that they enter and leave its location.
    const prefixes = ingresses.map(({ spec }) => /^(\/[\w.-]+)*/.exec(spec.rules[0].http.paths[0].path)[0]);
    const target = fc.tuple(
      pick("", ...prefixes, ...prefixes),
      fc.oneof(requestTarget, requestTarget, pick("", "/", "/../a")),
    );
    const line = fc
      .tuple(target, pick("", " from=127.0.0.9"))
      .map(([parts, source]) => `GET ${parts.join("") || "/"}${source}`);
    return fc.record({ objects: fc.constant(ingresses), cases: generateCases(line) });
  });
}

const literalIngress = fc.tuple(literalRoute, fc.constant({}));
const rewriteAnnotations = fc.record(
  { "use-regex": fc.constant(true), "rewrite-target": pick("/", "/$1", "/$2", "/new/$2/$1") },
  { requiredKeys: ["use-regex"] },
);

function generateOptional(...values) {
  return fc.oneof({ weight: 2, arbitrary: fc.constant({}) }, { weight: 1, arbitrary: pick(...values) });
}

const annotationSet = fc
  .tuple(
    generateOptional({ "ssl-redirect": false }, { "force-ssl-redirect": true }, { "preserve-trailing-slash": true }),
    generateOptional({ "allowlist-source-range": "127.0.0.8/30" }, { "denylist-source-range": "127.0.0.1" }),
    generateOptional(
      { "enable-cors": true },
      { "enable-cors": true, "cors-allow-origin": "https://*.example.org", "cors-allow-credentials": false },
    ),
    generateOptional({ "proxy-body-size": "1k" }, { "proxy-body-size": 0 }),
    generateOptional(
      { "auth-type": "basic", "auth-secret": "users", "auth-realm": "test" },
      { "auth-url": "http://AUTH/verify", "auth-response-headers": "X-Auth-User" },
      { "auth-url": "http://AUTH/verify", "auth-signin": "https://login.example.org/start" },
    ),
    generateOptional(
      { "rewrite-target": "/new" },
      { "app-root": "/app/home" },
      { "temporal-redirect": "https://example.org/a" },
    ),
    generateOptional(
      { "upstream-vhost": "inner.example.com" },
      { "backend-protocol": "HTTPS" },
      { affinity: "cookie" },
    ),
    generateOptional(
      { "configuration-snippet": 'more_set_headers "X-One: $scheme"; proxy_set_header X-Two $uri;' },
      { "configuration-snippet": "add_header X-One 1; if ($request_method = POST) { return 405; }" },
      { "server-snippet": "add_header X-One 1 always; location /app/private { deny all; }" },
    ),
  )
  .map((groups) => Object.assign({}, ...groups));

const annotatedRequest = fc
  .tuple(
    pick("GET", "GET", "HEAD", "OPTIONS", "POST"),
    pick("http", "https"),
    pick("/", "/app", "/app/", "/app/a?b=c", "//app/private", "/other"),
    fc.subarray([
      "from=127.0.0.9",
      "Origin:https://ui.example.org",
      "X-Token:valid",
      `'Authorization:Basic ${btoa("ann:secret")}'`,
      "X-Auth-User:root",
    ]),
    pick("", "", "X-Echo-Status:404"),
    pick(10, 2000),
  )
  .map(([method, scheme, target, options, status, bodyLength]) =>
    [method, `${scheme}://HOST${target}`, ...options, status, method === "POST" ? `body=${bodyLength}` : ""].join(" "),
  );

const ARBITRARIES = {
  "literal paths": generateHost(literalIngress),
  "regular expressions and rewrites": generateHost(
    fc.oneof(literalIngress, fc.tuple(regexRoute, rewriteAnnotations), fc.tuple(regexRoute, rewriteAnnotations)),
  ),
  "combinations of annotations": fc.record({
    objects: fc
      .tuple(pick("/ Prefix", "/app Prefix"), annotationSet, pick({}, WITH_TLS))
      .map(([route, annotations, spec]) => [
        buildIngress([route], annotations, spec),
        buildSecret("users", { auth: `ann:${PASSWORD_HASH}` }),
      ]),
    cases: generateCases(annotatedRequest),
  }),
};

describeOnProxies(`generated input (RUNBOOKS_SEED=${SEED})`, () => {
  test.each(Object.entries(ARBITRARIES))("%s behave as under nginx, or have a finding", async (_, arbitrary) => {
    const proxies = await ProxyPair.start();
    onTestFinished(() => proxies.stop());
    const scenarios = await fc.sample(arbitrary, { seed: SEED, numRuns: SCENARIO_COUNT, unbiased: true });
    const results = await runScenarios(proxies, scenarios);

    const failures = results.flatMap(({ findings, differences, exposures }, index) => {
      const unexpected = [
        ...exposures.map((text) => `exposed: ${text}`),
        ...(findings.length === 0 ? differences : []),
      ];
      const ingresses = scenarios[index].objects
        .filter(({ spec }) => spec)
        .map(({ metadata, spec }) => JSON.stringify([metadata.annotations, spec.tls, spec.rules[0].http.paths]));
      return unexpected.length > 0 ? [[...ingresses, ...unexpected.slice(0, 5)].join("\n")] : [];
    });
    expect(failures).toEqual([]);
    // A conversion that reports everything must not pass.
    const findings = results
      .filter(({ findings }) => findings.length > 0)
      .map(({ findings: [{ key, reason }] }) => `${key}: ${reason}`);
    expect(findings.length, findings.join("\n")).toBeLessThan(SCENARIO_COUNT / 2);
    const statuses = results.flatMap(({ exchanges }) => exchanges.map(({ nginx }) => nginx.status));
    expect(statuses).toEqual(expect.arrayContaining([200, 403, 404]));
  });
});
