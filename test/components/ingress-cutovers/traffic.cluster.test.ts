// A whole cutover under continuous requests, with real nginx and HAProxy. It also runs on the real controller.
import { afterAll, beforeAll, expect, test } from "vitest";
import { buildManifests } from "../../../automation/report/ingress-manifests.ts";
import { auditObjects } from "../../../bench/ingress/proxy-pair.ts";
import { FILES_FLAG, FILES_FLAG_VALUE } from "../../../integrations/haproxy/chart.ts";
import { CONFIG_MAP, INGRESS, INGRESS_CLASS, NAMESPACE } from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { sendRequest } from "../../../sandbox/data-plane/client.ts";
import { Upstreams } from "../../../sandbox/data-plane/upstreams.ts";
import {
  buildHAProxyManifests,
  buildNginxManifests,
  LOAD_BALANCER_ADDRESSES,
  simulateLoadBalancers,
} from "../../../sandbox/ingress.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { PROTECTED_ROUTES } from "../../parity/protected-routes.ts";
import { buildIngress, instantiateScenario, WITH_TLS } from "../../parity/scenario.ts";
import { describeOnProxies } from "../../parity/suite.ts";
import { checkCase, startHAProxyInCluster, startNginxInCluster, startTraffic } from "../../support/cluster-proxies.ts";
import { useExternalServices } from "../../support/external-services.ts";
import { buildRef, deleteObject, listUserObjects, patchObject, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, runUp } from "../../support/steps.ts";

const SCENARIOS = [
  {
    objects: [buildIngress(["/ Prefix pool", "/api Prefix api"], { "enable-cors": true }, WITH_TLS)],
    cases: [
      "GET https://HOST/ => 200 service=pool access-control-allow-origin=*",
      "POST https://HOST/api/orders body=2000 => 200 service=api upstream.x-forwarded-for=127.0.0.1",
      "GET /a => 308 location=https://HOST/a",
    ],
  },
  {
    objects: [buildIngress(["/shop(/|$)(.*)"], { "rewrite-target": "/shop/v2/$2" })],
    cases: ["GET /shop/cart => 200 path=/shop/v2/cart", "GET /SHOP => 200 path=/shop/v2/"],
  },
  {
    objects: [
      buildIngress(["/ Prefix"]),
      buildIngress(["/ Prefix next"], { canary: true, "canary-by-header": "X-Next" }),
    ],
    cases: ["GET / => 200 service=web", "GET / X-Next:always => 200 service=next"],
  },
  ...["allow-list", "basic authentication", "external authentication", "an alias", "a default backend"]
    .map((title) => PROTECTED_ROUTES[title])
    .map(({ objects, cases }) => ({ objects, cases: [cases[0], cases[3], ...cases.slice(-2)] })),
];

describeOnProxies("a cutover under continuous requests", () => {
  const sandbox = useSandbox({
    simulators: [simulateLoadBalancers],
    objects: ["nginx", "proxy"].map((name) => buildManifest(NAMESPACE, name)),
  });
  const externalServices = useExternalServices(sandbox);
  const { expectRunSucceeds } = createStepRunners(sandbox);
  const upstreams = new Upstreams();
  const configMaps = { settings: "proxy/haproxy", files: FILES_FLAG_VALUE.replace("$(POD_NAMESPACE)", "proxy") };
  let nginx, haproxy;
  let scenarioCount = 0;

  /** Creates the objects of `scenario` in a new namespace, and returns its cases. */
  async function createScenario(scenario) {
    const { namespace, objects, cases } = await instantiateScenario(scenario, scenarioCount++, upstreams);
    const manifests = objects.filter(({ kind }) => kind !== "EndpointSlice");
    for (const { spec } of manifests) delete spec?.clusterIP;
    await createObjects(sandbox().client, buildManifest(NAMESPACE, namespace), ...manifests);
    return cases;
  }

  async function waitUntilServed(dataPlane, cases) {
    const listFailures = async () =>
      (await Promise.all(cases.map((item) => checkCase(dataPlane, item)))).filter(Boolean);
    await expect
      .poll(listFailures)
      .toEqual([])
      .catch((cause) => {
        throw new Error(`Not served. HAProxy's last sync error: ${haproxy.listSyncErrors().at(-1)}`, { cause });
      });
  }

  /** A new backend needs a reload, which also applies every earlier write. */
  async function waitUntilHAProxyHasReloaded() {
    const objects = [buildIngress(["/ Prefix"], {}, { ingressClassName: "haproxy" })];
    await waitUntilServed(haproxy, await createScenario({ objects, cases: ["GET / => 200"] }));
  }

  beforeAll(async () => {
    const config = { "allow-snippet-annotations": "true", "annotations-risk-level": "Critical" };
    const [deployment, ...haproxyManifests] = buildHAProxyManifests("haproxy", "proxy");
    deployment.spec.template.spec.containers[0].args.push(`--${FILES_FLAG}=${FILES_FLAG_VALUE}`);
    await createObjects(
      sandbox().client,
      ...buildNginxManifests("nginx", { config }),
      deployment,
      ...haproxyManifests,
      buildManifest(INGRESS_CLASS, "haproxy", { spec: { controller: "haproxy.org/ingress-controller/haproxy" } }),
    );
    nginx = await startNginxInCluster(sandbox(), upstreams, { namespace: "nginx", name: "controller" });
    haproxy = await startHAProxyInCluster(sandbox(), upstreams, configMaps);
  });
  afterAll(() => Promise.all([nginx?.stop(), haproxy?.stop(), upstreams.stop()]));

  // The controller adds a route to the maps of the running HAProxy even if it cannot load the route's rules.
  test("a protected route is not served while its Lua file is missing and HAProxy runs an older configuration", async () => {
    const native = buildIngress(["open.HOST/ Prefix"], {}, { ingressClassName: "haproxy" });
    const protectedIngress = buildIngress(["/ Prefix"], { "auth-url": "http://AUTH/verify" });
    const [openCase, deniedCase] = await createScenario({
      objects: [native, protectedIngress],
      cases: ["GET http://open.HOST/ => 200", "GET / => 401"],
    });
    await waitUntilServed(haproxy, [openCase]);
    const original = await sandbox().client.get(buildRef(INGRESS, "scenario-0/ingress-1"));
    const conversion = await auditObjects([original]);
    const converted = buildManifests(conversion).find(({ metadata }) => metadata.name === original.metadata.name);
    const settings = buildRef(CONFIG_MAP, configMaps.settings);

    await patchObject(sandbox(), settings, { data: conversion.controllerConfig.data });
    await expect.poll(() => haproxy.listSyncErrors().join()).toContain(".lua");
    const errorCount = haproxy.listSyncErrors().length;
    await createObjects(sandbox().client, { ...converted, metadata: { ...converted.metadata, name: "converted" } });
    await expect.poll(() => haproxy.listSyncErrors().length).toBeGreaterThan(errorCount);
    const { status, echo } = await sendRequest(haproxy, deniedCase.request);

    for (const name of ["converted", "ingress-1"])
      await deleteObject(sandbox(), buildRef(INGRESS, `scenario-0/${name}`));
    await patchObject(sandbox(), settings, { data: null });
    await waitUntilHAProxyHasReloaded();
    expect({ isDenied: status >= 400, echo }).toEqual({ isDenied: true, echo: undefined });
  });

  test("every request gets its expected response, from parallel to the end of retire", async ({ onTestFinished }) => {
    const cases = [];
    for (const scenario of SCENARIOS) cases.push(...(await createScenario(scenario)));
    const earlierErrorCount = haproxy.listSyncErrors().length;
    const originals = await listUserObjects(sandbox(), INGRESS);
    const formatAddress = ({ address, httpPort, httpsPort }) => `${address}:${httpPort},${httpsPort}`;
    const verifyAddresses = { nginx: formatAddress(nginx), haproxy: formatAddress(haproxy) };
    const runPhase = (phase) =>
      expectRunSucceeds(runUp, {
        ingressCutovers: {
          public: { phase, verifyAddresses, verifyRate: 1000, dnsServers: externalServices.dnsServers, timeout: "90s" },
        },
      });
    await waitUntilServed(nginx, cases);

    let dnsTarget = nginx;
    const traffic = startTraffic(cases, (item) => checkCase(dnsTarget, item));
    // Anyone can reach HAProxy before DNS points at it, so it must never serve a request that nginx denies.
    const deniedTraffic = startTraffic(
      cases.filter(({ expected }) => expected.status !== "200"),
      async ({ request, text }) => (await sendRequest(haproxy, request).catch(() => ({}))).echo && text,
      1,
    );
    onTestFinished(() => Promise.all([traffic.stop(), deniedTraffic.stop()]));

    await runPhase("parallel");
    await waitUntilHAProxyHasReloaded();
    await waitUntilServed(haproxy, cases);
    const hosts = originals.flatMap(({ spec }) => spec.rules.map(({ host }) => host));
    for (const host of [...hosts, ...cases.map(({ request }) => new URL(request.url).hostname)])
      externalServices.records.set(host, LOAD_BALANCER_ADDRESSES.haproxy);
    dnsTarget = haproxy;
    const nginxRequestCount = traffic.result.requestCount;

    const { output } = await runPhase("retire");
    await waitUntilHAProxyHasReloaded();
    const [{ requestCount, failures }, { failures: exposures }] = await Promise.all([
      traffic.stop(),
      deniedTraffic.stop(),
    ]);

    console.log(`${nginxRequestCount} requests through nginx, ${requestCount - nginxRequestCount} through HAProxy`);
    expect({ failures, exposures, syncErrors: haproxy.listSyncErrors().slice(earlierErrorCount) }).toEqual({
      failures: [],
      exposures: [],
      syncErrors: [],
    });
    expect(Math.min(nginxRequestCount, requestCount - nginxRequestCount)).toBeGreaterThan(cases.length);
    expect(output).toMatch(/[1-9]\d* requests to nginx and HAProxy found 0 differences/);
    await expect(sendRequest(nginx, cases[0].request)).rejects.toThrow("ECONNREFUSED");
    const converted = await Promise.all(originals.map((original) => sandbox().client.get(getObjectRef(original))));
    expect(new Set(converted.map(({ spec }) => spec.ingressClassName))).toEqual(new Set(["haproxy"]));
  });
});
