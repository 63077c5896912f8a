// Compares the renderer's files with those of the real controller. It runs only if RUNBOOKS_HAPROXY_CONTROLLER is set.
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { CONFIG_MAP, ENDPOINT_SLICE, INGRESS, SECRET, SERVICE } from "../../kubernetes/kinds.ts";
import { getControllerVersion, startHAProxy } from "../../sandbox/data-plane/haproxy/index.ts";
import { createSimulatedHAProxy } from "../../sandbox/data-plane/haproxy/simulated.ts";
import { createSelfSignedCertificate, encodeBase64 } from "../../sandbox/tls.ts";
import { summarizeConfig } from "../support/haproxy-config.ts";
import { buildObject } from "../support/objects.ts";

/** Values for each annotation, invalid ones included. */
const RULE_ANNOTATIONS = {
  "allow-list": ["10.0.0.0/8, 192.0.2.1", "patterns/addresses", "not-an-address"],
  whitelist: ["2001:db8::/32"],
  "deny-list": ["192.0.2.7"],
  blacklist: ["192.0.2.8"],
  "src-ip-header": ["X-Client"],
  "set-host": ["inner.test"],
  "path-rewrite": ["/fixed", "^/a/(.*) /\\1\n/b /c", "/a /b\none two three\n/c /d"],
  "request-set-header": ["X-One a b\nX-Two %[src]", "X-One 1\ninvalid\nX-Two 2"],
  "response-set-header": ["X-Three 3"],
  "ssl-redirect": ["true", "false", "on", "maybe"],
  "ssl-redirect-port": ["443"],
  "ssl-redirect-code": ["301", "308"],
  "request-redirect": ["other.test", "https://other.test:444"],
  "request-redirect-code": ["301", "307"],
  "rate-limit-requests": ["5"],
  "rate-limit-period": ["1m"],
  "rate-limit-status-code": ["429", "503"],
  "auth-type": ["basic-auth", "basic"],
  "auth-secret": ["users", "shop/users", "missing"],
  "auth-realm": ["Staff only"],
  "request-capture": ["hdr(Host)\npath"],
  "request-capture-len": ["20"],
  "cors-enable": ["true", "false"],
  "cors-allow-origin": ["^https://a\\.test$"],
  "cors-allow-methods": ["get, POST", "PURGE"],
  "cors-allow-headers": ["X-One, X-Two"],
  "cors-max-age": ["1m", "1500", "soon"],
  "cors-allow-credentials": ["true", "on"],
};
const BACKEND_ANNOTATIONS = {
  abortonclose: ["true"],
  "timeout-check": ["2s"],
  "timeout-server": ["90s", "later"],
  "load-balance": ["leastconn", "hdr(Host)", "uri", "fastest"],
  check: ["false"],
  "check-interval": ["1m"],
  "check-http": ["/healthz", "HEAD /healthz"],
  "cookie-persistence": ["route"],
  "pod-maxconn": ["30"],
  "send-proxy-protocol": ["proxy-v1", "proxy-v2"],
  "server-ssl": ["true"],
  "server-crt": ["shop/tls", "tls"],
  "server-ca": ["shop/tls"],
  "server-proto": ["h1", "h2"],
  "forwarded-for": ["false"],
  "standalone-backend": ["true", "false"],
  "backend-config-snippet": ["http-request set-var(txn.one) int(1)\n\nretries 1\n", "http-request unknown-action"],
};

const drawAnnotations = (values) =>
  fc.record(Object.fromEntries(Object.entries(values).map(([name, items]) => [name, fc.constantFrom(...items)])), {
    requiredKeys: [],
  });
const addPrefix = (annotations) =>
  Object.fromEntries(Object.entries(annotations).map(([name, value]) => [`haproxy.org/${name}`, value]));

/** An Ingress with a host and a Service of its own, so that the controller's random order has no effect. */
const site = fc.record({
  annotations: drawAnnotations({ ...RULE_ANNOTATIONS, ...BACKEND_ANNOTATIONS }),
  serviceAnnotations: fc.oneof(fc.constant({}), drawAnnotations(BACKEND_ANNOTATIONS)),
  hostPrefix: fc.constantFrom("", "*."),
  tlsHosts: fc.constantFrom(undefined, [], ["tls.test"]),
  portName: fc.constantFrom(undefined, "web"),
  externalName: fc.constantFrom(undefined, undefined, "external.test"),
  paths: fc.array(
    fc.record({
      path: fc.constantFrom("/", "/a", "/a/", "/a/b"),
      pathType: fc.constantFrom("Exact", "Prefix", "ImplementationSpecific"),
      port: fc.constantFrom({ number: 80 }, { name: "web" }, { number: 81 }),
    }),
    { minLength: 1, maxLength: 3 },
  ),
});

function buildSite({ annotations = {}, serviceAnnotations = {}, hostPrefix = "", paths, ...fields }, index) {
  const { tlsHosts, portName, externalName, defaultBackend } = fields;
  const name = `site-${index}`;
  const http = { paths: paths.map(({ port, ...path }) => ({ ...path, backend: { service: { name, port } } })) };
  const slice = buildObject(ENDPOINT_SLICE, `shop/${name}`, {
    metadata: { labels: { "kubernetes.io/service-name": name } },
    addressType: "IPv4",
    ports: [{ name: portName ?? "", port: 8080 }],
    endpoints: [true, true, false].map((ready, host) => ({
      addresses: [`192.0.2.${host + 1}`],
      conditions: { ready },
    })),
  });
  return [
    buildObject(INGRESS, `shop/${name}`, {
      metadata: { annotations: addPrefix(annotations) },
      spec: {
        ingressClassName: "haproxy",
        defaultBackend,
        tls: tlsHosts && [{ hosts: tlsHosts, secretName: "tls" }],
        rules: [{ host: `${hostPrefix}${name}.test`, http }],
      },
    }),
    buildObject(SERVICE, `shop/${name}`, {
      metadata: { annotations: addPrefix(serviceAnnotations) },
      spec: { ports: [{ name: portName, port: 80 }], ...(externalName && { type: "ExternalName", externalName }) },
    }),
    ...(externalName ? [] : [slice]),
  ];
}

const samples = await fc.sample(fc.tuple(site, fc.array(site, { minLength: 3 })), { seed: 21, numRuns: 25 });
const isRenderedVersion = process.env.RUNBOOKS_HAPROXY_CONTROLLER && getControllerVersion().startsWith("3.0.");

describe.runIf(isRenderedVersion)("the renderer writes the controller's configuration", () => {
  const options = { files: { addresses: "192.0.2.0/24\n" } };
  const paths = [{ path: "/", pathType: "Prefix", port: { number: 80 } }];
  let directory, simulated, real, secrets;
  beforeAll(async () => {
    const { cert, key } = createSelfSignedCertificate(["tls.test"]);
    secrets = [
      buildObject(SECRET, "shop/tls", { data: { "tls.crt": encodeBase64(cert), "tls.key": encodeBase64(key) } }),
      buildObject(SECRET, "shop/users", { data: { alice: encodeBase64("$5$salt$hash\n") } }),
    ];
    directory = mkdtempDisposableSync(join(tmpdir(), "runbooks-renderer-"));
    [simulated, real] = await Promise.all([createSimulatedHAProxy(directory.path, options), startHAProxy([], options)]);
  });
  afterAll(async () => {
    await Promise.all([simulated?.stop(), real?.stop()]);
    directory.remove();
  });

  async function expectSameConfig(sites, settings = {}) {
    const labels = { "pulumi-runbooks/controller-config": "true" };
    const configMap = buildObject(CONFIG_MAP, "shop/settings", { metadata: { labels }, data: settings });
    const objects = [configMap, ...secrets, ...sites.flatMap(buildSite)];
    await Promise.all([simulated.update(objects), real.update(objects)]);
    expect(summarizeConfig(join(directory.path, "config"))).toEqual(summarizeConfig(real.configDirectory));
  }

  // The rules of several Ingresses are in a random order within their phase, so a run has only one Ingress with rules.
  test.for(samples)("for random annotations and paths (%#)", async ([first, others]) => {
    const omitRules = ({ annotations, ...fields }) => ({
      ...fields,
      tlsHosts: undefined,
      annotations: Object.fromEntries(Object.entries(annotations).filter(([name]) => name in BACKEND_ANNOTATIONS)),
    });
    await expectSameConfig([first, ...others.map(omitRules)]);
  });

  test("for the keys of the ConfigMap", async () => {
    await expectSameConfig([{ paths }, { paths, annotations: { "allow-list": "", "timeout-server": "1s" } }], {
      "allow-list": "192.0.2.0/24",
      "load-balance": "source",
      "ssl-certificate": "shop/tls",
      "client-ca": "shop/tls",
      "client-crt-optional": "true",
      "client-strict-sni": "true",
      "tls-alpn": "http/1.1",
      "proxy-protocol": "192.0.2.1, 192.0.2.2",
      "timeout-server": "2m",
      "timeout-client-fin": "3s",
      "http-connection-mode": "http-server-close",
      "hard-stop-after": "1m",
      nbthread: "1",
      "global-config-snippet": "tune.bufsize 32768",
      "frontend-config-snippet": "http-request set-header X-One 1\nhttp-response set-header X-Two 2\n",
      "backend-config-snippet": "http-request set-header X-Three 3",
    });
  });

  test("for ssl-passthrough, route-acl and a default backend", async () => {
    await expectSameConfig(
      [
        { paths, annotations: { "ssl-passthrough": "true", "allow-list": "192.0.2.1" } },
        { paths, tlsHosts: ["tls.test"], serviceAnnotations: { "route-acl": "rand(100) lt 25" } },
        { paths, defaultBackend: { service: { name: "site-2", port: { number: 80 } } } },
      ],
      { "client-strict-sni": "true" },
    );
  });
});
