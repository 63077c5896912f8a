// The decision to start a retirement, on a fake cluster. No request is sent.
import { expect, test } from "vitest";
import { definition } from "../../../components/ingress-cutovers/definition.ts";
import { getControllerAddresses } from "../../../components/ingress-cutovers/probes.ts";
import { withVerification } from "../../../components/ingress-cutovers/verification.ts";
import { observeCutover } from "../../../components/ingress-cutovers/observe.ts";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { mergePlans } from "../../../reconciler/plan.ts";
import { buildRecordAction, encodeRecord } from "../../../reconciler/records.ts";
import { buildHAProxyManifests, buildNginxIngress, buildNginxManifests } from "../../../sandbox/ingress.ts";
import { buildManifest } from "../../../sandbox/manifests.ts";
import { createFakeCache, EMPTY_HISTORY } from "../../support/objects.ts";

const [NGINX_IP, HAPROXY_IP, NODE_IP] = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
const PROBES = { probes: [{ host: "web.test" }] };
const UNVERIFIED = { acceptDifferences: ["unverified"] };
const UNREACHABLE = { failure: "The old controller is unreachable." };
const SHARED_ADDRESS = {
  chartVersion: "1.0.0",
  haproxyApplication: "argocd/haproxy",
  chartValues: { controller: { service: { loadBalancerIP: NGINX_IP } } },
};
const toOutcome = (name, newStatus) => ({ result: { differences: name ? [{ name, newStatus }] : [], warnings: [] } });

/** A step whose only action is the start of the retirement. */
const step = withVerification({
  observe: observeCutover,
  plan: (_, { record }) => mergePlans({ actions: [buildRecordAction(record, {}, "start")] }),
});

async function planStart(config, outcome, { objects = [], replicas = 1, attempts = [] } = {}) {
  const [nginx, ...nginxObjects] = buildNginxManifests("public", { service: { externalIPs: [NGINX_IP] } });
  nginx.spec.replicas = replicas;
  const cache = createFakeCache([
    ...[nginx, ...nginxObjects, ...objects],
    ...buildHAProxyManifests("haproxy", "proxy", { service: { externalIPs: [HAPROXY_IP] } }),
    buildNginxIngress("shop/web", "public", "web.test"),
    buildNginxIngress("shop/admin", "public", "admin.test", { "enable-modsecurity": "true" }),
  ]);
  const { poll } = cache;
  cache.poll = (key) => (key.startsWith("verification") ? { startedAt: 100_000, ...outcome } : poll(key));
  const entry = { phase: "retire", nginxClass: "public", ...config };
  const settings = await definition.resolveArgs("ingressCutovers.public", entry, { isSecret: false });
  const plan = step.plan(settings, await step.observe(settings, cache), { ...EMPTY_HISTORY, attempts });
  const problems = plan.diagnostics.filter(({ code }) => code.startsWith("ingress/"));
  const results = [...problems.map(({ severity, code }) => `${severity} ${code}`), ...plan.waits.map(() => "wait")];
  return [plan.actions[0].isDue, ...results];
}

const TLS_INGRESS = buildNginxIngress("shop/tls", "public", "tls.test");
const DIFFERS = [false, "error ingress/response-differs"];
const OFFLINE = { acceptOffline: { "shop/admin": ["enable-modsecurity"] } };
const RECORD = buildManifest(CONFIG_MAP, "kube-system/pulumi-runbooks-cutover-public", {
  data: { record: encodeRecord({ startedAt: 1, listed: [], others: [] }) },
});

test.for([
  ["equal responses", [true], {}, toOutcome()],
  ["a pending verification", [false], {}, {}],
  ["a difference, despite probes and unverified", DIFFERS, { ...PROBES, ...UNVERIFIED }, toOutcome("shop/web:content")],
  ["an accepted difference", [true], { acceptDifferences: ["shop/web:content"] }, toOutcome("shop/web:content")],
  ["an omitted Ingress that is offline", [true], OFFLINE, toOutcome("shop/admin:status", 404)],
  ["an omitted Ingress that is served", DIFFERS, OFFLINE, toOutcome("shop/admin:exposed", 200)],
  [
    "a difference soon after a write",
    [false, "wait"],
    {},
    toOutcome("shop/web:content"),
    { attempts: [{ at: 90_000 }] },
  ],
  ["a difference long after a write", DIFFERS, {}, toOutcome("shop/web:content"), { attempts: [{ at: 10_000 }] }],
  ["an unreachable controller", [false, "error ingress/unverified"], {}, UNREACHABLE],
  ["an unreachable controller and probes", [true, "warning ingress/unverified"], PROBES, UNREACHABLE],
  ["an unreachable controller and unverified", [true, "warning ingress/unverified"], UNVERIFIED, UNREACHABLE],
  [
    "an Ingress with TLS, and no HTTPS port",
    [false, "error ingress/unverified", "warning ingress/not-compared"],
    {},
    { result: { differences: [], warnings: [{ code: "ingress/not-compared", severity: "warning", object: "https" }] } },
    { objects: [{ ...TLS_INGRESS, spec: { ...TLS_INGRESS.spec, tls: [{ hosts: ["tls.test"] }] } }] },
  ],
  ["a shared address", [false, "error ingress/unverified"], SHARED_ADDRESS, toOutcome()],
  ["a shared address and probes", [true, "warning ingress/unverified"], { ...SHARED_ADDRESS, ...PROBES }, toOutcome()],
  ["a retirement that has started", [true], {}, UNREACHABLE, { objects: [RECORD] }],
  ["an nginx without pods", [true], {}, UNREACHABLE, { replicas: 0 }],
  ["phase: parallel", [true], { phase: "parallel" }, UNREACHABLE],
])("with %s, whether the start is due and the diagnostics are %j", async ([, expected, ...inputs]) => {
  expect(await planStart(...inputs)).toEqual(expected);
});

const buildLoadBalancer = (ip) => ({ spec: { type: "LoadBalancer" }, status: { loadBalancer: { ingress: [{ ip }] } } });
const buildNodePorts = (base) => ({
  spec: { type: "NodePort", ports: [80, 443].map((port) => ({ port, nodePort: base + port })) },
});

test.for([
  [
    "load balancers",
    {},
    buildLoadBalancer(NGINX_IP),
    buildLoadBalancer(HAPROXY_IP),
    [`${NGINX_IP}:80,443`, `${HAPROXY_IP}:80,443`],
  ],
  [
    "node ports",
    { probeAddress: NODE_IP },
    buildNodePorts(30_000),
    buildNodePorts(31_000),
    [`${NODE_IP}:30080,30443`, `${NODE_IP}:31080,31443`],
  ],
  ["node ports without probeAddress", {}, buildNodePorts(30_000), buildNodePorts(31_000), [undefined, undefined]],
  [
    "verifyAddresses",
    { verifyAddresses: { nginx: "lb.test:1,2" } },
    buildLoadBalancer(NGINX_IP),
    {},
    ["lb.test:1,2", undefined],
  ],
])("finds the addresses of %s", ([, settings, nginx, haproxy, expected]) => {
  const routing = { nginx: { services: [nginx] }, haproxy: { services: [haproxy] }, ingresses: [] };
  const addresses = Object.values(getControllerAddresses({ verifyAddresses: {}, ...settings }, routing));
  expect(addresses.map((ports) => ports && `${ports.http.host}:${ports.http.port},${ports.https.port}`)).toEqual(
    expected,
  );
});
