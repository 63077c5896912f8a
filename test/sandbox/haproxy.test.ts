// The controller's behavior that conversions depend on. These tests also run on the real controller.
import { afterAll, beforeAll, expect, test } from "vitest";
import { INGRESS, SERVICE } from "../../kubernetes/kinds.ts";
import { getActualFields, parseCase } from "../../sandbox/data-plane/case-file.ts";
import { sendRequest } from "../../sandbox/data-plane/client.ts";
import { readAnnotations } from "../../sandbox/data-plane/haproxy/annotations.ts";
import { getControllerVersion, startHAProxy } from "../../sandbox/data-plane/haproxy/index.ts";
import { SERVICE_PORT, Upstreams } from "../../sandbox/data-plane/upstreams.ts";
import { describeOnProxies } from "../parity/suite.ts";
import { buildObject } from "../support/objects.ts";

const SNIPPET = "haproxy.org/backend-config-snippet";
const buildBackend = (name) => ({ service: { name, port: { number: SERVICE_PORT } } });

/** A route is `HOST/PATH PATH_TYPE SERVICE`. */
function buildIngress(name, routes, annotations = {}, spec = {}) {
  const rules = routes.map((route) => {
    const [, host, path, pathType, service] = /^([^/]*)(\S+) (\w+) (\S+)$/.exec(route);
    return { host: host || undefined, http: { paths: [{ path, pathType, backend: buildBackend(service) }] } };
  });
  return buildObject(INGRESS, `shop/${name}`, {
    metadata: { annotations },
    spec: { ingressClassName: "haproxy", rules, ...spec },
  });
}

describeOnProxies("the haproxytech controller", () => {
  const upstreams = new Upstreams();
  const options = { hosts: upstreams.hosts };
  const services = [];
  let haproxy;
  beforeAll(async () => {
    for (const name of ["web", "api"]) services.push(...(await upstreams.addService({ namespace: "shop", name })));
    await upstreams.addHost("external.test");
    haproxy = await startHAProxy([], options);
  });
  afterAll(() => Promise.all([haproxy?.stop(), upstreams.stop()]));

  async function loadObjects(objects, { settings, files, disableConfigSnippets } = {}) {
    Object.assign(options, { settings, files, disableConfigSnippets });
    await haproxy.update([...services, ...objects]);
  }

  async function expectResponses(...lines) {
    for (const requestCase of lines.map(parseCase)) {
      const response = await sendRequest(haproxy, requestCase.request);
      expect.soft(getActualFields(requestCase, response), requestCase.text).toEqual(requestCase.expected);
    }
  }

  test("routes by host and by the path as it was sent", async () => {
    const routes = ["a.test/ Prefix web", "a.test/admin Prefix api", "a.test/one Exact api"];
    await loadObjects([
      buildIngress("paths", [...routes, "a.test/text/ ImplementationSpecific api", "a.test/lost Prefix missing"]),
      buildIngress("hosts", ["*.b.test/only Prefix api", "/ Prefix web"]),
      buildIngress("other-class", ["c.test/ Prefix api"], {}, { ingressClassName: "nginx" }),
    ]);
    await expectResponses(
      ...["/admin", "/admin/a", "/one", "/text", "/texture"].map(
        (path) => `GET http://A.test:80${path} => 200 service=api`,
      ),
      ...["//admin", "/%61dmin", "/admins", "/one/", "/lost"].map(
        (path) => `GET http://a.test${path} => 200 service=web`,
      ),
      "GET http://x.b.test/only => 200 service=api",
      "GET http://x.b.test/ => 404",
      "GET http://x.y.b.test/only => 200 service=web",
      "GET http://c.test/ => 200 service=web",
      `GET http://c.test/metrics => ${getControllerVersion().startsWith("3.0.") ? 404 : 200}`,
    );
  });

  test("a default backend serves every host, without the rules of its Ingress", async () => {
    const annotations = { "haproxy.org/allow-list": "192.0.2.1" };
    await loadObjects([
      buildIngress("web", ["a.test/a Prefix web"], annotations, { defaultBackend: buildBackend("api") }),
    ]);
    await expectResponses("GET http://a.test/a => 403", "GET http://unrelated.test/ => 200 service=api");
  });

  test("a Service's annotation overrides an Ingress's under any prefix, which overrides the ConfigMap", async () => {
    const externalName = buildObject(SERVICE, "shop/external", {
      metadata: { annotations: { "haproxy.org/forwarded-for": "false" } },
      spec: { type: "ExternalName", externalName: "external.test", ports: [{ port: SERVICE_PORT }] },
    });
    const routes = ["a.test/ Prefix web", "a.test/external Prefix external"];
    await loadObjects(
      [
        externalName,
        buildIngress("a", routes, { "example.com/forwarded-for": "true" }),
        buildIngress("b", ["b.test/ Prefix api"]),
      ],
      { settings: { "forwarded-for": "false" } },
    );
    await expectResponses(
      "GET http://a.test/ => 200 upstream.x-forwarded-for=127.0.0.1",
      "GET http://a.test/external => 200 service=external.test upstream.x-forwarded-for=",
      "GET http://b.test/ => 200 upstream.x-forwarded-for=",
    );
  });

  test("Ingresses share the backend of a Service with its snippets, unless they are standalone", async () => {
    await loadObjects([
      buildIngress("a", ["a.test/ Prefix web"], { [SNIPPET]: "http-request set-header X-Shared 1" }),
      buildIngress("b", ["b.test/ Prefix web"]),
      buildIngress("c", ["c.test/ Prefix web"], { "haproxy.org/standalone-backend": "true" }),
    ]);
    await expectResponses(
      "GET http://b.test/ => 200 upstream.x-shared=1",
      "GET http://c.test/ => 200 upstream.x-shared=",
    );
  });

  test("annotation rules run before the frontend snippet, which can choose another backend", async () => {
    const snippet =
      "http-request set-var(txn.path_match) str(b.test/),map(maps/path-prefix.map) if { path /rewritten }";
    await loadObjects(
      [
        buildIngress("a", ["a.test/ Prefix web"], { "haproxy.org/path-rewrite": "/original /rewritten" }),
        buildIngress("b", ["b.test/ Prefix api"], { "haproxy.org/allow-list": "patterns/clients" }),
      ],
      { settings: { "frontend-config-snippet": snippet }, files: { clients: "127.0.0.2\n" } },
    );
    await expectResponses(
      "GET http://a.test/original => 200 service=api",
      "GET http://b.test/ => 403",
      "GET http://b.test/ from=127.0.0.2 => 200",
    );
  });

  test("a faulty backend snippet is dropped, and its route is served", async () => {
    await loadObjects([
      buildIngress("a", ["a.test/ Prefix web"], { [SNIPPET]: "http-request deny\nhttp-request lua.missing" }),
      buildIngress("b", ["b.test/ Prefix web"], { [SNIPPET]: "http-request set-header X-Valid 1" }),
    ]);
    await expectResponses("GET http://a.test/ => 200 upstream.x-valid=1");
  });

  test("a faulty global snippet fails the whole configuration", async () => {
    const settings = { "global-config-snippet": "lua-load patterns/missing.lua" };
    await expect(loadObjects([], { settings })).rejects.toThrow("missing.lua");
  });

  test.for([
    ["", "upstream.x-global=1 upstream.x-frontend=1 upstream.x-backend=1"],
    ["global, backend", "upstream.x-global=0 upstream.x-frontend=1 upstream.x-backend="],
    ["frontend", "upstream.x-global= upstream.x-frontend= upstream.x-backend=1"],
    ["all", "upstream.x-global= upstream.x-frontend= upstream.x-backend="],
  ])("--disable-config-snippets=%s", async ([disableConfigSnippets, expectedFields]) => {
    const settings = {
      "global-config-snippet": "set-var proc.global int(1)",
      "frontend-config-snippet":
        "http-request set-header X-Frontend 1\nhttp-request set-header X-Global %[var(proc.global,0)]",
    };
    const ingress = buildIngress("a", ["a.test/ Prefix web"], { [SNIPPET]: "http-request set-header X-Backend 1" });
    await loadObjects([ingress], { settings, disableConfigSnippets });
    await expectResponses(`GET http://a.test/ => 200 ${expectedFields}`);
  });

  test("a pattern file can be Lua, whose HTTP client resolves the cluster's names", async () => {
    const script = `core.register_action("call", { "http-req" }, function(txn)
      local response = core.httpclient():get({ url = "http://api.shop.svc.cluster.local:${SERVICE_PORT}/" })
      txn.http:req_set_header("X-Called", response.headers["x-echo-service"][0])
    end)`;
    await loadObjects([buildIngress("a", ["a.test/ Prefix web"], { [SNIPPET]: "http-request lua.call" })], {
      settings: { "global-config-snippet": "lua-load patterns/call.lua\nhttpclient.resolvers.prefer ipv4" },
      files: { "call.lua": script },
    });
    await expectResponses("GET http://a.test/ => 200 upstream.x-called=api");
  });
});

test.for([
  [{ "haproxy.org/cr-backend": "shop/backend" }, "does not implement haproxy.org/cr-backend"],
  [{ "haproxy.org/ssl-redirect": "true", "example.com/ssl-redirect": "false" }, "ssl-redirect under two prefixes"],
])("the renderer rejects %j", ([annotations, message]) => {
  expect(() => readAnnotations("Ingress shop/web", annotations)).toThrow(message);
});
