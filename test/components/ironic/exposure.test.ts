import { expect, test } from "vitest";
import { definition } from "../../../components/ironic/definition.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { CERTIFICATE, ROUTE, SECRET, SERVICE } from "../../../kubernetes/kinds.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import { buildImages } from "../../../sandbox/ironic/openstack.ts";
import { encodeBase64 } from "../../../sandbox/tls.ts";
import {
  buildDesiredObjects,
  buildLiveObject,
  buildPlan,
  HOST,
  keyPair,
  listDueActions,
  listErrors,
  otherKeyPair,
  PLAIN_HTTP,
  READY,
} from "../../support/ironic-plans.ts";
import { buildConfig, buildRouteOverride, LOAD_BALANCER_OVERRIDE } from "../../support/ironic.ts";
import { buildObject } from "../../support/objects.ts";

function buildSecret(texts) {
  const data = Object.fromEntries(Object.entries(texts).map(([key, text]) => [key, encodeBase64(text)]));
  return buildObject(SECRET, "os/own", { data });
}

const buildServiceAnnotations = (annotations) => ({
  template: { ironicAPI: { override: { service: { public: { metadata: { annotations } } } } } },
});

test("the Certificates match those of openstack-operator", () => {
  const tls = { ingress: { issuer: "corporate", duration: "2160h", renewBefore: "360h" } };
  const desired = buildDesiredObjects({
    tls,
    apiOverride: buildRouteOverride(HOST),
    ...buildServiceAnnotations({ additionalSubjectNames: "z.test, a.test" }),
  });
  expect(desired["ironic-internal-svc"].spec).toEqual({
    secretName: "cert-ironic-internal-svc",
    secretTemplate: { labels: { "service-cert": "", "backup.openstack.org/restore": "false" } },
    issuerRef: { group: "cert-manager.io", kind: "Issuer", name: "rootca-internal" },
    dnsNames: ["ironic-internal.os.svc", "ironic-internal.os.svc.cluster.local"],
    usages: ["key encipherment", "digital signature", "server auth"],
    duration: "43800h",
  });
  const publicFields = { issuerRef: { name: "corporate" }, duration: "2160h", renewBefore: "360h" };
  expect([desired["ironic-public-svc"].spec, desired["ironic-public-route"].spec]).toMatchObject([
    { ...publicFields, dnsNames: ["a.test", "ironic-public.os.svc", "ironic-public.os.svc.cluster.local", "z.test"] },
    { ...publicFields, dnsNames: [HOST], secretTemplate: { labels: { "osctlplane-service": "ironic-api" } } },
  ]);
});

const TIMEOUT = "haproxy.router.openshift.io/timeout";
const MARKER = "api.ironic.openstack.org/timeout";
test.for([
  [{}, { [TIMEOUT]: "90s", [MARKER]: "90s" }],
  [
    { [TIMEOUT]: "60s", [MARKER]: "60s" },
    { [TIMEOUT]: "90s", [MARKER]: "90s" },
  ],
  [{ [TIMEOUT]: "5m" }, { [TIMEOUT]: "5m" }],
  [{ [TIMEOUT]: "5m", [MARKER]: "60s" }, { [TIMEOUT]: "5m" }],
])("timeouts, given %j", ([annotations, expected]) => {
  const desired = buildDesiredObjects({
    template: { apiTimeout: 90 },
    apiOverride: { route: { metadata: { annotations } } },
  });
  expect(desired["ironic-public"].annotations).toEqual(expected);
});

test("by default both timeouts are 60s", () => {
  expect(buildDesiredObjects()["ironic-inspector-public"].annotations).toEqual({
    [TIMEOUT]: "60s",
    "inspector.ironic.openstack.org/timeout": "60s",
  });
});

test.for([
  [
    "a load balancer",
    { template: { ironicAPI: LOAD_BALANCER_OVERRIDE } },
    ["ironic-public-svc", "ironic-internal-svc"],
  ],
  [
    "ingress_create off",
    buildServiceAnnotations({ "core.openstack.org/ingress_create": false }),
    ["ironic-public-svc", "ironic-internal-svc"],
  ],
  ["edge termination", { tls: { podLevel: { enabled: false } } }, ["ironic-public-route", "ironic-public"]],
  ...[
    { termination: "passthrough" },
    { externalCertificate: { name: "own" } },
    { certificate: keyPair.cert, key: keyPair.key },
  ].map((tls) => [
    Object.keys(tls)[0],
    { apiOverride: buildRouteOverride(HOST, { tls }) },
    ["ironic-public-svc", "ironic-internal-svc", "ironic-public"],
  ]),
])("the API's objects with %s", ([, changes, expected]) => {
  expect(Object.keys(buildDesiredObjects(changes)).filter((name) => /^ironic-(public|internal)/.test(name))).toEqual(
    expected,
  );
});

test("a Route with a host waits for its certificate, and a Route without a host still uses TLS", () => {
  expect(listDueActions(buildPlan({ apiOverride: buildRouteOverride(HOST) }))).not.toContain("create ironic-public");
  expect(listDueActions(buildPlan())).toContain("create ironic-public");
  expect(buildDesiredObjects()["ironic-public"].spec.tls.termination).toBe("reencrypt");
});

test("a live Route sends no TLS to the pods before their certificates are issued", () => {
  const edge = {
    ...PLAIN_HTTP,
    tls: { podLevel: { enabled: false } },
    apiOverride: buildRouteOverride(HOST, { tls: { certificate: keyPair.cert, key: keyPair.key } }),
  };
  const { ironic, "ironic-public": route } = buildDesiredObjects(edge);
  const plan = buildPlan(
    { ...edge, tls: {} },
    { ironic: buildLiveObject(ironic, READY), routes: { "ironic-public": buildLiveObject(route) } },
  );
  expect(listDueActions(plan)).toEqual(["create ironic-public-svc", "create ironic-internal-svc"]);
  expect(plan.actions.find(({ object }) => object.startsWith("Route")).reason).toContain("termination");
});

test("a leftover Secret for another host is not used", () => {
  const changes = { apiOverride: buildRouteOverride(HOST) };
  const certificates = {
    "ironic-public-route": buildLiveObject(buildDesiredObjects(changes)["ironic-public-route"], READY),
  };
  const planVariant = ({ cert, key }) =>
    listDueActions(
      buildPlan(changes, {
        certificates,
        secrets: { "cert-ironic-public-route": buildSecret({ "tls.crt": cert, "tls.key": key }) },
      }),
    );
  expect([keyPair, otherKeyPair].map((item) => planVariant(item).includes("create ironic-public"))).toEqual([
    true,
    false,
  ]);
});

const buildIngress = (status, host = HOST) => ({
  host,
  conditions: [{ type: "Admitted", status, message: "why not" }],
});
test.for([
  ["no status", undefined, "no router has admitted the Route"],
  ["no Admitted", [{ host: HOST }], "condition Admitted is not set"],
  ["True for the last host", [buildIngress("True", "old.example.com")], "no router has admitted the Route"],
  ["False", [buildIngress("False")], "Admitted is False: why not", true],
  ["True", [buildIngress("True")]],
  ["True, then False", [buildIngress("True"), buildIngress("False")]],
])("admission with %s", ([, ingress, state, failsEarly = false]) => {
  const plan = buildPlan(PLAIN_HTTP, {
    routes: {
      "ironic-public": buildLiveObject(buildDesiredObjects(PLAIN_HTTP)["ironic-public"], ingress && { ingress }),
    },
  });
  expect([listDueActions(plan), plan.waits[0]?.state, Boolean(plan.waits[0]?.timeout)]).toEqual([
    state ? [] : ["create ironic"],
    state,
    failsEarly,
  ]);
  expect(plan.outputs.conditions.APIExposed.status).toBe(state ? "False" : "True");
});

test("without any Services or its Route, Ironic keeps its URL and takes new images; each endpoint has its own condition", () => {
  const changes = {
    ...PLAIN_HTTP,
    template: { ironicInspector: { override: { service: { public: { spec: { type: "NodePort" } } } } } },
  };
  const plan = buildPlan(
    { ...changes, images: buildImages("2") },
    { ironic: buildLiveObject(buildDesiredObjects(changes).ironic, READY) },
  );
  expect(listDueActions(plan)).toEqual(["create ironic-public", "patch ironic"]);
  expect(plan.actions[1].change.body.spec).toEqual({ images: buildImages("2") });
  expect(plan.outputs.conditions).toMatchObject({
    APIExposed: { status: "False" },
    InspectorExposed: { status: "True" },
  });
});

const prerequisite = { kinds: [SECRET], name: "own", secretKeys: ["tls.crt", "tls.key"], isServed: true };
test.for([
  [{ "tls.crt": keyPair.cert, "tls.key": keyPair.key }, undefined],
  [{ "tls.crt": keyPair.cert }, "ironic/missing-prerequisite", "tls.key"],
  [{ "tls.key": keyPair.key }, "ironic/missing-prerequisite", "tls.crt"],
  [{ "tls.crt": keyPair.cert, "tls.key": otherKeyPair.key }, "ironic/invalid-certificate", "key"],
])("validates a Route's custom Secret (%#)", ([data, code, text]) => {
  const secret = buildSecret(data);
  const plan = buildPlan(
    { apiOverride: { tls: { secretName: "own" } } },
    { secrets: { own: secret } },
    { prerequisites: [{ ...prerequisite, objects: [secret] }] },
  );
  expect(getErrors(plan)).toMatchObject(
    code ? [{ code, object: "Secret os/own", message: expect.stringContaining(text) }] : [],
  );
});

test("a Certificate or a Route that has a controller is not taken over", () => {
  const metadata = { ownerReferences: [{ kind: "Ingress", name: "x", controller: true }] };
  const liveObjects = {
    routes: { "ironic-public": buildObject(ROUTE, "os/ironic-public", { metadata }) },
    certificates: { "ironic-public-svc": buildObject(CERTIFICATE, "os/ironic-public-svc", { metadata }) },
  };
  expect(listErrors(buildPlan({}, liveObjects))).toEqual([
    "ironic/other-controller Certificate os/ironic-public-svc",
    "ironic/other-controller Route os/ironic-public",
  ]);
});

test("a private key makes the config secret, and no error repeats the key", () => {
  const config = { apiOverride: buildRouteOverride(HOST, { tls: { certificate: keyPair.cert, key: keyPair.key } }) };
  expect([config, buildConfig("os")].map(definition.containsSecret)).toEqual([true, false]);
  const error = new ApiError(
    "patch it",
    422,
    `spec.tls: Invalid value: ${JSON.stringify({ key: keyPair.key, password: "marker" })}`,
  );
  expect(error.message).not.toContain(keyPair.key.split("\n")[1]);
  const plan = buildPlan(config, {}, { dryRuns: { "Route os/ironic-public": { error } }, isSecret: true });
  expect(getErrors(plan)).toMatchObject([
    { code: "ironic/spec-rejected", message: "The API server rejects Route os/ironic-public: status 422, spec.tls" },
  ]);
});

test.for([
  [
    "https://ironic.test",
    "public",
    [{ name: "public", port: 443 }],
    { dnsNames: expect.arrayContaining(["ironic.test"]) },
  ],
  ["https://[2001:db8::1]:13385", "public", [{ name: "public", port: 13385 }], { ipAddresses: ["2001:db8::1"] }],
  ["https://192.0.2.1", "ironic-public", undefined, { ipAddresses: ["192.0.2.1"] }],
])("a load balancer at %s, whose port is named %s, gets that port and name", ([endpointURL, name, ports, names]) => {
  const ironicAPI = { override: { service: { public: { endpointURL, spec: { type: "LoadBalancer" } } } } };
  const loadBalancers = { "ironic-public": buildObject(SERVICE, "os/ironic-public", { spec: { ports: [{ name }] } }) };
  const desired = buildDesiredObjects({ template: { ironicAPI } }, { loadBalancers });
  expect(desired.ironic.spec.ironicAPI.override.service.public.spec.ports).toEqual(ports);
  expect(desired["ironic-public-svc"].spec).toMatchObject(names);
});
