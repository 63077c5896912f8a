// Protections that depend on a file or on a generated object, on HAProxy with and without that dependency.
import { afterAll, beforeAll, expect, test } from "vitest";
import { auditObjects, ProxyPair } from "../../../../bench/ingress/proxy-pair.ts";
import { sendRequest } from "../../../../sandbox/data-plane/client.ts";
import { createSelfSignedCertificate } from "../../../../sandbox/tls.ts";
import { buildIngress, buildSecret, instantiateScenario } from "../../../parity/scenario.ts";
import { describeOnProxies } from "../../../parity/suite.ts";

/** `openssl passwd -1 -salt rules secret` */
const PASSWORD_HASH = "$1$rules$GsuLdHwuFOopLca1qqGNV/";
const CREDENTIALS = `X-Token:valid 'Authorization:Basic ${btoa("ann:secret")}'`;
const UPSTREAM_NAME = "upstream.example.com";

function buildVerifiedIngress(service, secretName, annotations) {
  return buildIngress([`/${service} Prefix ${service}`], {
    "backend-protocol": "HTTPS",
    "proxy-ssl-secret": `NAMESPACE/${secretName}`,
    "proxy-ssl-verify": "on",
    ...annotations,
  });
}

describeOnProxies("dependencies of the rules", () => {
  let proxies, scenario, conversion;

  async function getStatuses(...paths) {
    const requests = paths.map((path) => scenario.parseLine(`GET ${path} ${CREDENTIALS} => 0`).request);
    const responses = await Promise.all(requests.map((request) => sendRequest(proxies.dataPlanes.haproxy, request)));
    return responses.map(({ status }) => status);
  }

  beforeAll(async () => {
    proxies = await ProxyPair.start();
    const objects = [
      buildIngress(["/open Prefix open"]),
      buildIngress(["/forced Prefix forced"], { "force-ssl-redirect": true }),
      buildIngress(["/sso Prefix sso"], { "auth-url": "http://AUTH/verify" }),
      buildIngress(["/basic Prefix basic"], { "auth-type": "basic", "auth-secret": "users" }),
      buildVerifiedIngress("trusted", "ca", { "proxy-ssl-name": UPSTREAM_NAME }),
      buildVerifiedIngress("sni", "ca", { "proxy-ssl-name": UPSTREAM_NAME, "proxy-ssl-server-name": "on" }),
      buildVerifiedIngress("unnamed", "ca", {}),
      buildVerifiedIngress("misnamed", "ca", { "proxy-ssl-name": "other.example.com", "proxy-ssl-server-name": "on" }),
      buildVerifiedIngress("untrusted", "other-ca", { "proxy-ssl-name": UPSTREAM_NAME }),
      buildIngress(["/regex Prefix regex"], {
        "configuration-snippet": "if ($uri ~ ^/regex(a|b|/)*key) { return 403; }",
      }),
      buildSecret("users", { auth: `ann:${PASSWORD_HASH}` }),
      buildSecret("ca", { "ca.crt": proxies.upstreams.keyPair.cert }),
      buildSecret("other-ca", { "ca.crt": createSelfSignedCertificate([UPSTREAM_NAME]).cert }),
    ];
    scenario = await instantiateScenario({ objects }, 0, proxies.upstreams);
    conversion = await auditObjects(scenario.objects);
  });
  afterAll(() => proxies.stop());

  test("with all dependencies, HAProxy authenticates clients and verifies upstreams", async () => {
    await proxies.loadHAProxy(scenario.objects, conversion);
    expect(await getStatuses("/sso", "/basic", "/trusted", "/sni")).toEqual([200, 200, 200, 200]);
    expect(await getStatuses("/unnamed", "/misnamed", "/untrusted")).toEqual([502, 502, 502]);
  });

  test("a condition that exceeds PCRE's stack does not skip its denial", async () => {
    await proxies.loadHAProxy(scenario.objects, conversion);
    expect(await getStatuses("/regex/akey", "/regex/a", `/regex/${"a".repeat(7000)}key`)).toEqual([
      403,
      200,
      expect.toBeOneOf([403, 500]),
    ]);
  });

  test("without nginx's ConfigMap, force-ssl-redirect does not loop behind a load balancer", async () => {
    await proxies.loadHAProxy(scenario.objects, conversion);
    const paths = ["/forced", "/forced X-Forwarded-Proto:http", "/forced X-Forwarded-Proto:https"];
    expect(await getStatuses(...paths)).toEqual([308, 308, 200]);
  });

  test("without the Lua file and the userlist, only the routes that need them are denied", async () => {
    const data = { ...conversion.controllerConfig.data };
    data["global-config-snippet"] = data["global-config-snippet"].replace(/^.*lua-load.*\n/m, "");
    const ingresses = conversion.ingresses.map((result) => ({
      ...result,
      generatedObjects: result.generatedObjects.filter(({ metadata }) => !metadata.name.endsWith("-users")),
    }));
    await proxies.loadHAProxy(scenario.objects, { ...conversion, ingresses, controllerConfig: { data, files: {} } });
    expect(await getStatuses("/open", "/sso", "/basic")).toEqual([200, 503, 503]);
  });

  test("without the generated CA, an upstream is not reached", async () => {
    const ingresses = conversion.ingresses.map((result) => ({
      ...result,
      generatedObjects: result.generatedObjects.filter(({ metadata }) => !metadata.name.endsWith("-ca")),
    }));
    await proxies.loadHAProxy(scenario.objects, { ...conversion, ingresses });
    expect(await getStatuses("/open", "/untrusted")).toEqual([200, 503]);
  });
});
