// Verifications of real proxies: nginx as the old controller, and HAProxy or Traefik as the new one.
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { buildManifests } from "../../../automation/report/ingress-manifests.ts";
import { auditObjects } from "../../../bench/ingress/proxy-pair.ts";
import { parseControllerAddress } from "../../../integrations/ingress-verification/address.ts";
import { DEFAULT_RATE } from "../../../integrations/ingress-verification/defaults.ts";
import { verifyIngresses } from "../../../integrations/ingress-verification/verify.ts";
import { startHAProxy } from "../../../sandbox/data-plane/haproxy/index.ts";
import { startNginx } from "../../../sandbox/data-plane/nginx/index.ts";
import { startTraefik } from "../../../sandbox/data-plane/traefik.ts";
import { SERVICE_PORT, Upstreams } from "../../../sandbox/data-plane/upstreams.ts";
import { buildNginxIngress } from "../../../sandbox/ingress.ts";
import { createSelfSignedCertificate } from "../../../sandbox/tls.ts";
import { describeOnProxies } from "../../parity/suite.ts";
import { buildTlsSecret } from "../../support/pki.ts";

const OFFICE = "192.0.2.0/24";
const toBackend = (name) => ({ service: { name, port: { number: SERVICE_PORT } } });

function buildIngress(name, url, service, annotations, spec) {
  const { hostname, pathname } = new URL(url);
  const route = { path: pathname, backend: toBackend(service) };
  const ingress = buildNginxIngress(`shop/${name}`, "nginx", hostname, annotations, route);
  return { ...ingress, spec: { ...ingress.spec, ...spec } };
}

const TLS = { tls: [{ hosts: ["shop.test"], secretName: "shop" }] };
const ALLOW_LIST = { "whitelist-source-range": OFFICE };
const STORE = buildIngress("store", "https://shop.test/", "web", {}, TLS);
const BACK_OFFICE = buildIngress("back-office", "https://shop.test/admin", "web", ALLOW_LIST, TLS);
const WIKI = buildIngress("wiki", "http://wiki.test/pages", "web", ALLOW_LIST, { defaultBackend: toBackend("api") });

describeOnProxies("a verification of real proxies", () => {
  const upstreams = new Upstreams();
  let backends;
  beforeAll(async () => {
    const services = ["web", "api"].map((name) => upstreams.addService({ namespace: "shop", name, replicas: 2 }));
    const secret = buildTlsSecret("shop/shop", createSelfSignedCertificate(["shop.test"]));
    backends = [JSON.parse(JSON.stringify(secret)), ...(await Promise.all(services)).flat()];
  });
  afterAll(() => upstreams.stop());

  async function startProxy(start, ingresses) {
    const dataPlane = await start([...backends, ...ingresses]);
    onTestFinished(() => dataPlane.stop());
    return parseControllerAddress(`${dataPlane.address}:${dataPlane.httpPort},${dataPlane.httpsPort}`);
  }

  async function listDifferences(ingresses, startNew, newIngresses = ingresses) {
    const addresses = { old: await startProxy(startNginx, ingresses), new: await startProxy(startNew, newIngresses) };
    const { differences } = await verifyIngresses(ingresses, addresses, { rate: DEFAULT_RATE, timeoutMs: 10_000 });
    return differences.map(({ name }) => name);
  }

  test("finds no difference between equal controllers, with a canary and a rate limit", async () => {
    const ingresses = [
      ...[STORE, BACK_OFFICE, WIKI],
      buildIngress("login", "http://login.test/a", "web", { "limit-rps": "4", "limit-burst-multiplier": "1" }),
      buildIngress("stable", "http://*.apps.test/", "web"),
      buildIngress("canary", "http://*.apps.test/", "api", { canary: "true", "canary-weight": "50" }),
    ];
    expect(await listDifferences(ingresses, startNginx)).toEqual([]);
  });

  test("finds the exposures of a conversion that only renames the allow-list for HAProxy", async () => {
    const ingresses = [STORE, BACK_OFFICE, WIKI];
    const converted = ingresses.map(({ metadata, spec, ...type }) => ({
      ...type,
      metadata: { ...metadata, annotations: metadata.name === "store" ? {} : { "haproxy.org/allow-list": OFFICE } },
      spec: { ...spec, ingressClassName: "haproxy" },
    }));
    expect(await listDifferences(ingresses, startHAProxy, converted)).toEqual(
      expect.arrayContaining([
        ...["//admin", "/%61dmin", "/x/../admin"].map((path) => `shop/back-office:exposed:https://shop.test${path}`),
        "shop/wiki:exposed:http://wiki.test/runbook-verify",
        "controller:exposed:http://runbook-verify.invalid/",
        "shop/store:strict-transport-security",
      ]),
    );
  });

  test("finds no difference between nginx and HAProxy with the audit's output", async () => {
    const ingresses = [STORE, BACK_OFFICE, WIKI];
    const conversion = await auditObjects([...backends, ...ingresses]);
    const manifests = JSON.parse(JSON.stringify(buildManifests(conversion)));
    const applied = [...manifests, ...upstreams.buildEndpointSlices(manifests)];
    expect(await listDifferences(ingresses, startHAProxy, applied)).toEqual([]);
  });

  test("finds no exposure if the audit's output omits a blocked Ingress", async () => {
    const blocked = buildIngress(
      "back-office",
      "https://shop.test/admin",
      "web",
      { ...ALLOW_LIST, "enable-modsecurity": "true" },
      TLS,
    );
    const manifests = JSON.parse(JSON.stringify(buildManifests(await auditObjects([...backends, STORE, blocked]))));
    const names = await listDifferences([STORE, BACK_OFFICE], startHAProxy, [
      ...manifests,
      ...upstreams.buildEndpointSlices(manifests),
    ]);
    expect(names.filter((name) => name.includes(":exposed:"))).toEqual([]);
  });

  test("finds only the changed backend and the lost allow-list on Traefik", async () => {
    const buildIngresses = (service, annotations) => [
      buildIngress("same", "http://same.test/", "web"),
      buildIngress("moved", "http://moved.test/", service),
      buildIngress("private", "http://private.test/", "web", annotations),
      buildIngress("protected", "http://protected.test/", "web", ALLOW_LIST),
    ];
    const names = await listDifferences(buildIngresses("web", ALLOW_LIST), startTraefik, buildIngresses("api"));
    expect(names).toEqual(
      expect.arrayContaining(["shop/moved:content:http://moved.test/", "shop/private:exposed:http://private.test/"]),
    );
    // Traefik sends no HSTS header by default.
    expect(names.filter((name) => !/moved:content|private:exposed|:strict-transport-security/.test(name))).toEqual([]);
  });
});
