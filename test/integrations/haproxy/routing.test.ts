// The routing of converted Ingresses where nginx is no reference: beside native Ingresses, copies and omitted Ingresses.
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { buildManifests } from "../../../automation/report/ingress-manifests.ts";
import { auditObjects } from "../../../bench/ingress/proxy-pair.ts";
import { convertIngresses } from "../../../integrations/haproxy/conversion/ingresses.ts";
import { translateRegex } from "../../../integrations/haproxy/conversion/regex.ts";
import { getActualFields } from "../../../sandbox/data-plane/case-file.ts";
import { sendRequest } from "../../../sandbox/data-plane/client.ts";
import { startHAProxy } from "../../../sandbox/data-plane/haproxy/index.ts";
import { Upstreams } from "../../../sandbox/data-plane/upstreams.ts";
import { buildIngress, instantiateScenario } from "../../parity/scenario.ts";
import { describeOnProxies } from "../../parity/suite.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const ALLOW_LIST = { "whitelist-source-range": "127.0.0.5" };

function buildNativeIngress(routes, annotations = {}) {
  return { ...buildIngress(routes, {}, { ingressClassName: "haproxy" }), metadata: { annotations } };
}

const SCENARIOS = {
  "a native Ingress on another host keeps its raw paths and gets no converted rule": {
    objects: [
      buildIngress(["/ Prefix"], ALLOW_LIST),
      buildNativeIngress(["native.HOST/ Prefix", "native.HOST/a Prefix other"]),
    ],
    cases: [
      "GET / => 403",
      "GET http://native.HOST//a => 200 service=web path=//a",
      "GET http://native.HOST/.. => 200",
      "POST http://native.HOST/ body=1100000 => 200",
    ],
  },
  "a native Ingress on the same host keeps its path and its protection": {
    objects: [
      buildIngress(["/ Prefix", "/app/[0-9]+ app"], { "use-regex": true }),
      buildNativeIngress(["/.well-known/acme-challenge/x Exact solver"]),
      buildNativeIngress(["/staff Prefix"], { "haproxy.org/allow-list": "127.0.0.5" }),
    ],
    cases: [
      "GET /.well-known/acme-challenge/x => 200 service=solver",
      "GET /APP/1 => 200 service=app",
      "GET /staff from=127.0.0.5 => 200",
      "GET /staff => 403",
      "GET //staff => 403",
    ],
  },
  "an open native Ingress does not lead to a protected path": {
    objects: [buildNativeIngress(["/ Prefix"]), buildIngress(["/admin Prefix"], ALLOW_LIST)],
    cases: ["GET /a => 200", "GET //admin => 403", "GET /%61dmin from=127.0.0.5 => 200"],
  },
  "the paths of an Ingress with errors are denied": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/admin Prefix"], { "enable-modsecurity": true })],
    cases: ["GET / => 200", "GET /admin => 503", "GET //admin/a => 503"],
  },
  "a path cannot leave the only published prefix": {
    objects: [buildIngress(["/published Prefix"])],
    cases: ["GET /published/a%20b => 200", "GET /published/../internal => 404", "GET /published/%2e%2e/a => 404"],
  },
  "a list of hosts does not lead through an open wildcard": {
    objects: [buildIngress(["*.HOST/ Prefix"]), buildIngress(["admin.HOST/ Prefix"], ALLOW_LIST)],
    cases: ["GET http://x.HOST/ => 200", "GET http://admin.HOST:80,x.HOST/ => 400"],
  },
  "a path that exhausts PCRE does not skip a location": {
    objects: [buildIngress(["/ Prefix"], { "server-snippet": "location ~ ^/(a|b|/)*secret { deny all; }" })],
    cases: ["GET /ab => 200", "GET /absecret => 403", `GET /${"a".repeat(7000)}secret => 500`],
  },
  "a client cannot name a route": {
    objects: [buildIngress(["/app Prefix"], ALLOW_LIST)],
    cases: ["GET /app X-Runbooks-Route:pool-0 => 400", "GET /%3F => 403", "GET /app X-Runbooks-Guard-always:0 => 403"],
  },
  "a Service whose name ends with another's name keeps its rules": {
    objects: [buildIngress(["/ Prefix"]), buildIngress(["/a Prefix my-web", "/b Prefix web"], ALLOW_LIST)],
    cases: ["GET /a => 403", "GET /a from=127.0.0.5 => 200 service=my-web", "GET /c => 200 service=web"],
  },
  "many equal Ingresses on one Service share their rules": {
    objects: [
      ...Array.from({ length: 9 }, (_, index) => buildIngress([`h${index}.HOST/app Prefix`], ALLOW_LIST)),
      buildIngress(["/ Prefix"]),
    ],
    cases: [
      "GET / => 200",
      "GET http://h0.HOST/app => 403",
      "GET http://h8.HOST//app from=127.0.0.5 => 200 path=//app",
      "GET http://h8.HOST/other from=127.0.0.5 => 404",
    ],
  },
  "many equal hosts with two Ingresses share their rules": {
    objects: Array.from({ length: 5 }, (_, index) => [
      buildIngress([`h${index}.HOST/ Prefix`]),
      buildIngress([`h${index}.HOST/admin Prefix`, `h${index}.HOST/api Prefix api`], ALLOW_LIST),
    ]).flat(),
    cases: [
      "GET http://h0.HOST/ => 200 upstream.x-real-ip=127.0.0.1",
      "GET http://h1.HOST//admin => 403",
      "GET http://h2.HOST/%61pi from=127.0.0.5 => 200 service=api",
    ],
  },
  "the locations of a server-snippet have nginx's precedence": {
    objects: [
      buildIngress(["/ Prefix", "/static/live Prefix live"], {
        "server-snippet": "location ^~ /static/ { return 410; } location ~ \\.php$ { return 418; }",
      }),
    ],
    cases: ["GET /static/a.php => 410", "GET /static/live/a.php => 418", "GET /static/live/a => 200 service=live"],
  },
  "directives run once, although a copy repeats the snippet": {
    objects: [
      buildIngress(["/a/(.*)"], { "rewrite-target": "/a/b/$1", "configuration-snippet": "add_header X-Once 1;" }),
    ],
    cases: ["GET /a/c => 200 path=/a/b/c x-once=1 upstream.x-forwarded-for=127.0.0.1"],
  },
};

describeOnProxies("converted routes", () => {
  const upstreams = new Upstreams();
  const proxyOptions = { hosts: upstreams.hosts };
  const instances = [];
  let haproxy;
  beforeAll(async () => {
    for (const [index, scenario] of Object.values(SCENARIOS).entries())
      instances.push(await instantiateScenario(scenario, index, upstreams));
    const objects = instances.flatMap((instance) => instance.objects);
    // Without the Services, the conversion cannot separate its backends from those of the native Ingresses.
    const conversion = await auditObjects(objects.filter(({ kind }) => kind === "Ingress"));
    const manifests = JSON.parse(JSON.stringify(buildManifests(conversion)));
    const copies = manifests
      .filter(({ kind }) => kind === "Ingress")
      .map((ingress) => ({ ...ingress, metadata: { ...ingress.metadata, name: `${ingress.metadata.name}-copy` } }));
    const existing = objects.filter(({ spec }) => spec?.ingressClassName !== "nginx");
    haproxy = await startHAProxy([...existing, ...manifests, ...copies], proxyOptions);
  });
  afterAll(() => Promise.all([haproxy?.stop(), upstreams.stop()]));

  test.for([...Object.keys(SCENARIOS).entries()])("$1", async ([index]) => {
    for (const requestCase of instances[index].cases) {
      const response = await sendRequest(haproxy, requestCase.request);
      expect.soft(getActualFields(requestCase, response), requestCase.text).toEqual(requestCase.expected);
    }
  });

  test("normalization does not bypass an allow-list in the controller's ConfigMap", async () => {
    const scenario = { objects: [buildIngress(["/app Prefix"])] };
    const { objects, parseLine } = await instantiateScenario(scenario, instances.length, upstreams);
    const settings = { "allow-list": "127.0.0.5" };
    const input = { ingresses: objects.slice(0, 1), migrated: [], getObject: () => "unknown" };
    const options = { haproxyClass: "haproxy", haproxyConfig: settings, acceptOffline: {}, acceptUnprotected: {} };
    const manifests = JSON.parse(JSON.stringify(buildManifests(convertIngresses(input, options))));
    proxyOptions.settings = settings;
    await haproxy.update([...objects.slice(1), ...manifests]);
    for (const line of ["GET /app from=127.0.0.5 => 200", "GET /app => 403", "GET //app => 403"]) {
      const { request, expected } = parseLine(line);
      expect(String((await sendRequest(haproxy, request)).status), line).toBe(expected.status);
    }
  });

  test("HAProxy compiles every translated regex", async () => {
    const tokens = String.raw`a / . - ^ $ | ( ) ) (?: (?i) (?! (?<n> [ [^ ] ] [:alpha:] : = z-a a-z * + ? {2} {3,1} { } \d \W \. \- \] \^ \\ \1`;
    const patterns = await fc.sample(fc.string({ unit: fc.constantFrom(...tokens.split(" ")), maxLength: 7 }), {
      seed: 1,
      numRuns: 20_000,
    });
    const translated = [...new Set(patterns.map(translateRegex))].filter(Boolean);
    expect(translated.length).toBeGreaterThan(1000);
    expect(translated.filter((pattern) => /["#$'\\]/.test(pattern))).toEqual([]);
    const rules = translated.map((pattern) => `http-request set-header A "%[path,regsub('(?:${pattern})','')]"`);
    const path = join(createTemporaryDirectory(), "haproxy.cfg");
    writeFileSync(
      path,
      ["frontend test", "mode http", "timeout client 1s", "bind 127.0.0.1:1", ...rules, ""].join("\n"),
    );
    const { status, stderr } = spawnSync(process.env.RUNBOOKS_HAPROXY_PROGRAM ?? "haproxy", ["-c", "-f", path], {
      encoding: "utf8",
    });
    expect(status, stderr).toBe(0);
  });
});

test("a translated regex matches the same paths", async () => {
  const tokens = String.raw`a b / . - ^ | ( ) [a-c] [^/] [\d.\-] [\]^] * + ? {2} \d \W \. \^ \( $`.split(" ");
  const patterns = fc.string({ unit: fc.constantFrom(...tokens), maxLength: 5 });
  const paths = fc.string({ unit: fc.constantFrom(..."ab/.-^~(]1"), maxLength: 4 });
  const property = fc.property(patterns, fc.array(paths, { minLength: 10 }), (pattern, samples) => {
    // JavaScript has no possessive quantifier, and needs an escape for a bracket in a class.
    const translated = translateRegex(pattern)?.replaceAll("[]", "[\\]");
    fc.pre(translated !== undefined && !/[*+?}]\+|\(\?/.test(pattern));
    return samples.every((path) => new RegExp(pattern).test(path) === new RegExp(translated).test(path));
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});
