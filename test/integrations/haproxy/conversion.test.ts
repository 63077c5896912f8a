import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createIngressPatch } from "../../../components/ingress-cutovers/copies.ts";
import { getChartControllerVersion } from "../../../integrations/haproxy/controller.ts";
import { isBlocking } from "../../../integrations/haproxy/conversion/findings.ts";
import { convertIngresses, ORIGINAL_ANNOTATION } from "../../../integrations/haproxy/conversion/ingresses.ts";
import { buildNginxIngress } from "../../../sandbox/ingress.ts";

const [SNIPPET, HEADERS] = ["backend-config-snippet", "request-set-header"];
const ALLOW_LIST = { "whitelist-source-range": "10.0.0.1" };
const WEB = { service: { name: "web", port: { number: 80 } } };

function runConversion(ingresses, { migrated = [], services = {}, nginx, haproxy, ...options } = {}) {
  const input = { ingresses, migrated, nginx, haproxy, getObject: ({ name }) => services[name] ?? "unknown" };
  return convertIngresses(input, { haproxyClass: "haproxy", acceptOffline: {}, acceptUnprotected: {}, ...options });
}

function buildIngress(name, path = "/", annotations = {}, { className = "nginx", host = "web.test", ...route } = {}) {
  const fields = { path, pathType: "Prefix", backend: WEB, ...route };
  return buildNginxIngress(`shop/${name}`, className, host, annotations, fields);
}

function buildController(image, data, flags = {}) {
  const workloads = [{ spec: { template: { spec: { containers: [{ image }] } } } }];
  return { workloads, flags, services: [], configMaps: { configmap: { data } } };
}

/** What the cutover leaves of `ingress` after the retirement. */
function convertInPlace({ ingress, converted }) {
  const revertPatch = JSON.stringify(createIngressPatch(converted, ingress));
  const annotations = { ...converted.metadata.annotations, [ORIGINAL_ANNOTATION]: revertPatch };
  return { ...converted, metadata: { ...converted.metadata, annotations } };
}

const convertAll = (...args) => runConversion(...args).ingresses;
const getRisks = ({ findings }) => Object.fromEntries(findings.map(({ key, risk }) => [key, risk]));
const getAnnotation = ({ converted }, name) => converted.metadata.annotations[`haproxy.org/${name}`];
const getGuards = (conversion) => getAnnotation(conversion, HEADERS)?.match(/(?<=^X-Runbooks-Guard-)\w+/gm) ?? [];
const getPaths = ({ converted }) =>
  converted.spec.rules.flatMap(({ http }) => http?.paths ?? []).map(({ path }) => path);
const getOutcome = ({ findings, converted }) =>
  findings.some(isBlocking) ? "blocked" : converted ? "served" : "omitted";

describe("routes", () => {
  test("an ordinary Ingress keeps its path, and adds no rule to the frontend and no object", () => {
    const [conversion] = convertAll([buildIngress("web")]);
    expect([getPaths(conversion), getAnnotation(conversion, HEADERS)]).toEqual([["/"], undefined]);
    expect(conversion).toMatchObject({ findings: [], generatedObjects: [] });
  });

  test("a protection guards its Ingress, and the ambiguous paths of its siblings", () => {
    const other = buildIngress("other", "/", {}, { host: "other.test" });
    const conversions = convertAll([buildIngress("web"), buildIngress("admin", "/admin", ALLOW_LIST), other]);
    expect(conversions.map(getGuards)).toEqual([["ambiguous"], ["always"], []]);
  });

  test("no client's path leads to the Service of a host that needs Lua", () => {
    const conversions = convertAll([
      buildIngress("web"),
      buildIngress("admin", "/admin", { "auth-url": "http://auth.test/" }),
    ]);
    const paths = conversions.flatMap(({ converted }) => converted.spec.rules[0].http.paths);
    const { direct, gated } = Object.groupBy(paths, ({ backend }) =>
      backend.service.name === "web" ? "direct" : "gated",
    );
    expect(direct.every(({ path }) => path.startsWith("/?"))).toBe(true);
    expect(gated.map(({ path }) => path)).toEqual(["/", "/admin"]);
  });

  test("spec.defaultBackend becomes a path of the Ingress's own host", () => {
    const ingress = buildIngress("web", "/docs", ALLOW_LIST);
    ingress.spec.defaultBackend = WEB;
    const [conversion] = convertAll([ingress]);
    expect([conversion.converted.spec.defaultBackend, getPaths(conversion)]).toEqual([undefined, ["/docs", "/"]]);
  });

  test("the result does not depend on the order of the input", async () => {
    const ingresses = [
      buildIngress("web"),
      buildIngress("twin"),
      buildIngress(
        "api",
        "/api/(.*)",
        { "rewrite-target": "/$1" },
        { backend: { service: { name: "api", port: { number: 1 } } } },
      ),
      buildIngress("admin", "/admin", ALLOW_LIST),
    ];
    const expected = convertAll(ingresses);
    const property = fc.property(fc.shuffledSubarray(ingresses, { minLength: 4 }), (shuffled) => {
      expect(convertAll(shuffled)).toEqual(expect.arrayContaining(expected));
    });
    await fc.assert(property, { seed: 1, numRuns: 12 });
  });

  test.for([
    ["an invalid regex", buildIngress("web", "/a(", { "use-regex": "true" }), { "use-regex": "offline" }],
    ["a back reference", buildIngress("web", "/(a)\\1", { "use-regex": "true" }), { "use-regex": "offline" }],
    ["a quote in a path", buildIngress("web", "/a'b"), { paths: "offline" }],
    ["a host with syntax", buildIngress("web", "/", {}, { host: "a'),b" }), { host: "offline" }],
    ["a regex alias", buildIngress("web", "/", { "server-alias": "~^a.*$" }), { "server-alias": "offline" }],
    ["a wildcard alias", buildIngress("web", "/", { "server-alias": "*.a.test" }), { "server-alias": "different" }],
    ["a variable in app-root", buildIngress("web", "/", { "app-root": "/$host" }), { "app-root": "different" }],
    [
      "a native protection on a regex host",
      buildIngress("web", "/a.*", { "use-regex": "true", "haproxy.org/allow-list": "10.0.0.1" }),
      { paths: "unprotected" },
    ],
    [
      "passthrough with a protection",
      buildIngress("web", "/", { ...ALLOW_LIST, "ssl-passthrough": "true", "force-ssl-redirect": "true" }),
      { "whitelist-source-range": "unprotected", "ssl-passthrough": "different" },
    ],
  ])("%s is reported", ([, ingress, risks]) => expect(getRisks(convertAll([ingress])[0])).toEqual(risks));

  test("passthrough needs the path /, as in nginx", () => {
    const convert = (path) => convertAll([buildIngress("web", path, { "ssl-passthrough": "true" })])[0];
    expect(["/", "/app"].map((path) => getAnnotation(convert(path), "ssl-passthrough"))).toEqual(["true", undefined]);
  });

  test("an unconverted server-snippet blocks every Ingress of its host", () => {
    const owner = buildIngress("admin", "/admin", { "server-snippet": "auth_jwt closed;" });
    expect(convertAll([buildIngress("web"), owner]).map(getOutcome)).toEqual(["blocked", "blocked"]);
  });

  test("an Ingress that inherits the verification of its backend from a sibling is blocked", () => {
    const verifying = { "backend-protocol": "HTTPS", "proxy-ssl-secret": "shop/ca", "proxy-ssl-verify": "on" };
    const sibling = buildIngress("web", "/", { "backend-protocol": "HTTPS" });
    const [conversion] = convertAll([sibling, buildIngress("api", "/api", verifying)]);
    expect(getRisks(conversion)).toEqual({ "proxy-ssl-verify": "unprotected" });
  });

  test("a host with too many regex paths is rejected", () => {
    const ingresses = Array.from({ length: 251 }, (_, index) =>
      buildIngress(`a${index}`, `/${index}`, { "use-regex": "true" }),
    );
    expect(getRisks(convertAll(ingresses)[0])).toEqual({ size: "offline" });
  });
});

describe("shared Services", () => {
  const pair = [buildIngress("a"), buildIngress("b", "/", { "backend-protocol": "HTTPS" }, { host: "b.test" })];

  test.for([
    [undefined, undefined, ["offline"]],
    ["3.0.1", undefined, ["offline"]],
    ["3.1.11", "true", []],
    ["v3.2", "true", []],
  ])("two protocols on one Service with controller %s", ([controllerVersion, standalone, risks]) => {
    const conversions = convertAll(pair, { controllerVersion });
    expect(getAnnotation(conversions[0], "standalone-backend")).toBe(standalone);
    expect(conversions.flatMap(({ findings }) => findings.map(({ risk }) => risk))).toEqual(risks);
  });

  test("the size of the output is linear in the number of equal Ingresses", () => {
    const ingresses = Array.from({ length: 40 }, (_, index) =>
      buildIngress(`a${index}`, "/", ALLOW_LIST, { host: `${index}.test` }),
    );
    const conversions = convertAll(ingresses, { controllerVersion: "3.0.1" });
    const listDistinct = (select) => [...new Set(conversions.map(select))];
    expect(listDistinct((conversion) => getAnnotation(conversion, SNIPPET))).toEqual([undefined]);
    expect(listDistinct((conversion) => getAnnotation(conversion, HEADERS))).toHaveLength(1);
    expect(listDistinct(({ generatedObjects }) => JSON.stringify(generatedObjects))).toHaveLength(1);
  });

  test("a Service of a native Ingress is cloned, or reported if its selector is not known", () => {
    const migrated = [buildIngress("native", "/", {}, { className: "haproxy", host: "native.test" })];
    const web = { metadata: {}, spec: { selector: { app: "web" }, ports: [{ port: 80, targetPort: 8080 }] } };
    const [cloned] = convertAll([buildIngress("a")], { migrated, services: { web } });
    expect(cloned).toMatchObject({ findings: [], generatedObjects: [{ kind: "Service", spec: web.spec }] });
    expect(getRisks(convertAll([buildIngress("a")], { migrated })[0])).toEqual({ "shared-backend": "different" });
  });
});

describe("controller versions", () => {
  test("3.4 has no snippets, so a protected host is refused", () => {
    const plain = buildIngress("plain", "/", {}, { host: "plain.test" });
    const haproxy = buildController("haproxytech/kubernetes-ingress:3.4.1", {});
    const { ingresses, controllerConfig } = runConversion(
      [buildIngress("web"), buildIngress("admin", "/admin", ALLOW_LIST), plain],
      { haproxy },
    );
    expect(ingresses.map((conversion) => getRisks(conversion)["controller-version"])).toEqual([
      "unprotected",
      "unprotected",
      "weaker",
    ]);
    expect([getAnnotation(ingresses[2], SNIPPET), controllerConfig.data]).toEqual([undefined, {}]);
  });

  test("a name that the version does not define gets a note", () => {
    const ingress = buildIngress("web", "/", {
      "haproxy.org/rate-limit": "true",
      "haproxy.org/cors-respond-to-options": "true",
    });
    const countNotes = (controllerVersion) => convertAll([ingress], { controllerVersion })[0].notes.length;
    expect(["3.0.1", "3.2.0"].map(countNotes)).toEqual([2, 1]);
  });

  test("an invalid version is an error", () => {
    expect(() => runConversion([], { controllerVersion: "latest" })).toThrow("latest");
  });

  test("a chart determines its controller", () => {
    const charts = ["1.39.4", "1.41.0", "1.54.3", "1.58.0"];
    expect(charts.map(getChartControllerVersion)).toEqual([undefined, "3.0.1", "3.2.13", "3.4.0"]);
  });
});

describe("the controller config", () => {
  const FRONTEND = "frontend-config-snippet";
  const ingresses = [
    buildIngress("web", "/", { "server-snippet": "location /private { deny all; }" }),
    buildIngress("api", "/api/(.*)", { "rewrite-target": "/$1" }),
  ];
  const nginx = buildController("ingress-nginx/controller:v1.15.1", {
    ...ALLOW_LIST,
    "allow-snippet-annotations": "true",
    "annotations-risk-level": "Critical",
  });

  test("keeps the user's lines, and is stable once it is applied", () => {
    const userLines = "http-request set-header X-Edge 1\n";
    const { data } = runConversion(ingresses, { haproxyConfig: { [FRONTEND]: userLines } }).controllerConfig;
    expect(data[FRONTEND].endsWith(userLines)).toBe(true);
    expect(runConversion(ingresses, { haproxyConfig: data }).controllerConfig.data).toEqual(data);
  });

  test("each class of nginx has its own record", () => {
    const listKeys = (name) => {
      const input = { ingresses, migrated: [], nginx, nginxClassRef: { name }, getObject: () => "unknown" };
      const options = { haproxyClass: "haproxy", acceptOffline: {}, acceptUnprotected: {} };
      return Object.keys(convertIngresses(input, options).controllerConfig.data).filter((key) => key.includes("nginx"));
    };
    expect(["nginx", "internal"].flatMap(listKeys)).toEqual([
      "pulumi-runbooks-nginx-settings",
      "pulumi-runbooks-nginx-settings.internal",
    ]);
  });

  test("a run without nginx, and with converted siblings, has the same result", () => {
    const first = runConversion(ingresses, { nginx });
    expect(getAnnotation(first.ingresses[1], SNIPPET)).toMatch(/\/private[^]*10\.0\.0\.1/);
    const haproxy = buildController("", first.controllerConfig.data);
    const migrated = first.ingresses.map(convertInPlace);
    const partial = runConversion(ingresses.slice(1), { haproxy, migrated: migrated.slice(0, 1) });
    expect(partial).toEqual({ ...first, ingresses: first.ingresses.slice(1) });
    expect(runConversion([], { haproxy, migrated })).toEqual({ ...first, ingresses: [] });
  });

  test.for([
    ["v1.8.4", true],
    ["v1.15.1", false],
  ])("by default, nginx %s applies snippets: %s", ([version, isApplied]) => {
    const controller = buildController(
      `ingress-nginx/controller:${version}`,
      isApplied ? {} : { "annotations-risk-level": "Critical" },
    );
    const [conversion] = convertAll(ingresses, { nginx: controller });
    expect(getAnnotation(conversion, SNIPPET).includes("/private")).toBe(isApplied);
  });
});

describe("accepted risks", () => {
  const admin = buildIngress("admin", "/admin", { "enable-modsecurity": "true" });
  const acceptedKeys = { "shop/admin": ["nginx.ingress.kubernetes.io/enable-modsecurity"] };

  test.for([
    [{}, "blocked"],
    [{ acceptUnprotected: acceptedKeys }, "served"],
    [{ acceptOffline: acceptedKeys }, "omitted"],
    [{ acceptOffline: acceptedKeys, acceptUnprotected: acceptedKeys }, "omitted"],
    [{ acceptUnprotected: { "shop/other": ["enable-modsecurity"], "shop/admin": ["auth-signin"] } }, "blocked"],
  ])("%j", ([acceptedRisks, expected]) => expect(getOutcome(convertAll([admin], acceptedRisks)[0])).toBe(expected));

  test("acceptUnprotected does not accept an offline finding", () => {
    const regex = buildIngress("web", "/a(", { "use-regex": "true" });
    expect(getOutcome(convertAll([regex], { acceptUnprotected: { "shop/web": ["use-regex"] } })[0])).toBe("blocked");
  });

  test("omitting a route is blocked if a wider, unconverted route has the same backend", () => {
    const migrated = [buildIngress("web", "/", {}, { className: "haproxy" })];
    const [conversion] = convertAll([admin], { migrated, acceptOffline: acceptedKeys });
    expect(conversion.findings.filter(isBlocking)).toMatchObject([{ key: "fall-through", risk: "unprotected" }]);
  });
});

describe("Ingresses of HAProxy's class", () => {
  const buildMigrated = (name, path, annotations) => buildIngress(name, path, annotations, { className: "haproxy" });
  const listRisks = (...migrated) => convertAll([], { migrated }).map(getRisks);
  const nativeList = { "haproxy.com/allow-list": "10.0.0.1" };

  test("a class that was changed without the annotations is blocked", () => {
    expect(listRisks(buildMigrated("web", "/", ALLOW_LIST))).toEqual([{ "whitelist-source-range": "unprotected" }]);
    expect(listRisks(buildMigrated("web", "/", { ...ALLOW_LIST, ...nativeList }))).toEqual([]);
  });

  test("conflicting prefixes are blocked", () => {
    const ingress = buildMigrated("web", "/", { ...nativeList, "ingress.kubernetes.io/allow-list": "0.0.0.0/0" });
    expect(listRisks(ingress)).toEqual([{ "ingress.kubernetes.io/allow-list": "unprotected" }]);
  });

  test("an earlier release's conversion still makes its host's paths regexes", () => {
    const original = JSON.stringify({ metadata: { annotations: { "nginx.ingress.kubernetes.io/use-regex": "true" } } });
    const migrated = [buildMigrated("old", "/old", { [ORIGINAL_ANNOTATION]: original })];
    expect(getPaths(convertAll([buildIngress("web", "/web(/|$)(.*)")], { migrated })[0])).toContain("/web");
  });

  test("the exposures of an earlier release's conversion are reported", () => {
    const admin = buildMigrated("admin", "/admin", { ...nativeList, [ORIGINAL_ANNOTATION]: "{}" });
    expect(listRisks(admin)).toEqual([]);
    expect(listRisks(admin, buildMigrated("web", "/"))).toEqual([{ normalization: "unprotected" }]);
    expect(listRisks({ ...admin, spec: { ...admin.spec, defaultBackend: WEB } })).toEqual([
      { "default-backend": "unprotected" },
    ]);
  });
});

test.for([
  [{ "haproxy.com/allow-list": "10.0.0.1" }, { "haproxy.org/allow-list": "10.0.0.1" }, {}],
  [{ "deny-list": "10.0.0.1" }, { "haproxy.org/deny-list": "10.0.0.1" }, { "deny-list": "different" }],
  [{ "ingress.kubernetes.io/url-map": "a", team: " b " }, { "ingress.kubernetes.io/url-map": "a", team: " b " }, {}],
  [{ "alb.example.com/ssl-redirect": "443" }, {}, {}],
  [
    { "haproxy.org/allow-list": "10.0.0.1", "haproxy.com/allow-list": "10.0.0.2" },
    {},
    { "haproxy.com/allow-list": "unprotected" },
  ],
])("HAProxy's other prefixes: %j", ([annotations, expectedAnnotations, expectedRisks]) => {
  const ingress = buildIngress("web");
  const [conversion] = convertAll([{ ...ingress, metadata: { ...ingress.metadata, annotations } }]);
  const generatedKey = /^haproxy\.org\/(backend-config-snippet|request-set-header|ssl-redirect|forwarded-for)$/;
  const kept = Object.entries(conversion.converted.metadata.annotations).filter(([key]) => !generatedKey.test(key));
  expect([Object.fromEntries(kept), getRisks(conversion)]).toEqual([expectedAnnotations, expectedRisks]);
});
