// Plans a cutover against a fake cluster, which is a list of objects.
import { describe, expect, test } from "vitest";
import { definition } from "../../../components/ingress-cutovers/definition.ts";
import { COPY_LABEL } from "../../../integrations/haproxy/routing.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { APPLICATION, CERTIFICATE, CONFIG_MAP, DAEMON_SET, INGRESS_CLASS, SERVICE } from "../../../kubernetes/kinds.ts";
import { getErrors, listChanges } from "../../../reconciler/plan.ts";
import { buildHAProxyManifests, buildNginxIngress, buildNginxManifests } from "../../../sandbox/ingress.ts";
import { buildManifest } from "../../../sandbox/manifests.ts";
import { listUnapprovedChanges } from "../../support/approval.ts";
import {
  buildFakeApplication,
  buildOperationState,
  buildResourceStatus,
  createFakeCache,
  EMPTY_HISTORY,
} from "../../support/objects.ts";

const [NGINX_IP, HAPROXY_IP, CDN_IP] = ["10.0.0.1", "10.0.0.2", "10.0.0.3"];
const RUNNING = { replicas: 1, updatedReplicas: 1, availableReplicas: 1 };
const HAPROXY_CONFIG = "ConfigMap proxy/haproxy";
const RETIRE = { phase: "retire" };
const CHART = { haproxyApplication: "argocd/haproxy", chartVersion: "1.0.0" };
const NODE_PORT = { service: { type: "NodePort" } };
const [CONTROLLER, NGINX_CONFIG, WEB] = [
  "Deployment public/controller",
  "ConfigMap public/controller",
  "Ingress shop/web",
];

/** Edits the first manifest: `pod` is merged into its pod spec, and `args` and `ports` into its container. */
function editWorkload([workload, ...manifests], { pod, args = [], ports, ...fields } = {}) {
  const { spec } = workload.spec.template;
  Object.assign(spec, pod);
  Object.assign(spec.containers[0], { ports, args: [...spec.containers[0].args, ...args] });
  return [{ ...workload, ...fields }, ...manifests];
}

const buildNginx = (edit, values) => editWorkload(buildNginxManifests("public", values), edit);
const buildHAProxy = (edit, values) =>
  editWorkload(buildHAProxyManifests("haproxy", "proxy", values), { status: RUNNING, ...edit });
const buildWebIngress = (annotations) => buildNginxIngress("shop/web", "public", "web.test", annotations);
const setMetadata = (object, metadata) => ({ ...object, metadata: { ...object.metadata, ...metadata } });
const setAddress = (objects, ip) =>
  objects.map((object) =>
    object.spec?.type === "LoadBalancer" ? { ...object, status: { loadBalancer: { ingress: [{ ip }] } } } : object,
  );
const buildDnsAnswers = (host, addresses) =>
  new Map([[host, { addresses }], ...[NGINX_IP, HAPROXY_IP].map((ip) => [ip, { addresses: [ip] }])]);

const matchDiagnostic = (code, object, text = "") => ({ code, object, message: expect.stringContaining(text) });
const matchUnprotected = (object, key) => matchDiagnostic("ingress/unprotected", object, `: ${key}`);
const matchOffline = (object, key) => matchDiagnostic("ingress/offline", object, `: ${key}`);
const matchDnsError = (text) => matchDiagnostic("ingress/dns-unverified", WEB, text);

/** The UID of each of `objects` is its index. */
async function planStep(objects, config, { step = definition.steps.main, dnsAnswers, overrideCache } = {}) {
  const settings = await definition.resolveArgs(
    "ingressCutovers.it",
    { nginxClass: "public", acceptDifferences: ["unverified"], ...config },
    { isSecret: false, stack: "runbooks/test" },
  );
  const cache = createFakeCache(
    objects.flat().map((object, uid) => setMetadata(object, { uid })),
    dnsAnswers,
  );
  const { poll } = cache;
  cache.poll = (key) => (key.startsWith("verification") ? { result: { differences: [], warnings: [] } } : poll(key));
  const plan = step.plan(
    settings,
    await step.observe(settings, { ...cache, ...overrideCache?.(cache) }),
    EMPTY_HISTORY,
  );
  const listObjects = (verb) => listChanges(plan).flatMap((change) => (change.verb === verb ? change.object : []));
  return {
    plan,
    errors: getErrors(plan),
    written: listObjects("write").filter((object) => object !== HAPROXY_CONFIG),
    deleted: listObjects("delete"),
    patched: listObjects("patch"),
    recordWrite: plan.actions.find(({ object }) => object === "ConfigMap kube-system/pulumi-runbooks-cutover-public"),
  };
}

const getPlanErrors = async (...args) => (await planStep(...args)).errors;

describe("a host port that both controllers request", () => {
  const ports = [{ containerPort: 8443, hostPort: 443 }];
  const onAllNodes = { ...DAEMON_SET, ports, pod: { nodeSelector: { "kubernetes.io/os": "linux" } } };
  const pending = { ports, status: {} };
  const hostNetwork = { ports: [{ containerPort: 80 }], pod: { hostNetwork: true } };
  const selectPool = (edit, pool) => ({ ...edit, pod: { nodeSelector: { pool } } });
  const getSeverity = ({ plan }) =>
    plan.diagnostics.find(({ code }) => code === "ingress/host-port-conflict")?.severity ?? "none";

  test.for([
    ["nginx runs on every node", "error", onAllNodes, pending],
    ["HAProxy would run on every node", "error", { ports }, { ...pending, ...DAEMON_SET }],
    ["both select the same pool", "error", selectPool(onAllNodes, "a"), selectPool(pending, "a")],
    ["both use the host network", "error", { ...DAEMON_SET, ...hostNetwork }, { ...pending, ...hostNetwork }],
    ["other nodes may exist", "warning", { ports }, pending],
    ["only nginx selects a pool", "warning", selectPool(onAllNodes, "a"), pending],
    ["HAProxy has more tolerations", "warning", onAllNodes, { ...pending, pod: { tolerations: [{ key: "edge" }] } }],
    ["they select different pools", "none", selectPool(onAllNodes, "a"), selectPool(pending, "b")],
    ["HAProxy is already running", "none", onAllNodes, { ports }],
    ["only the container ports are equal", "none", onAllNodes, { ...pending, ports: [{ containerPort: 8443 }] }],
  ])("if %s, the severity is %s", async ([, expected, nginxEdit, haproxyEdit]) => {
    for (const phase of ["parallel", "retire"])
      expect(getSeverity(await planStep([buildNginx(nginxEdit), buildHAProxy(haproxyEdit)], { phase }))).toBe(expected);
  });

  test.for([
    [{ kind: "DaemonSet", daemonset: { useHostPort: true } }, "error"],
    [{ deployment: { useHostNetwork: true }, containerPort: { https: 443 } }, "error"],
    [{ deployment: { useHostPort: true, hostPorts: { https: 444 } } }, "none"],
    [{ daemonset: { useHostPort: true } }, "none"],
  ])(
    "with the chart values %j, the severity is %s regardless of the installed HAProxy",
    async ([controller, expected]) => {
      const config = { ...CHART, chartValues: { controller } };
      for (const installed of [[], buildHAProxy(pending), buildHAProxy()])
        expect(getSeverity(await planStep([buildNginx(onAllNodes), installed], config))).toBe(expected);
    },
  );
});

describe("copies the Ingresses that nginx serves:", () => {
  const COPY = "Ingress shop/web-haproxy";
  const listCopies = async (...objects) => (await planStep([...objects, buildHAProxy()])).written;

  test("an Ingress without a class only with --watch-ingress-without-class, even for the default class", async () => {
    const classless = buildNginxIngress("shop/web", undefined, "web.test");
    expect(await listCopies(classless, buildNginx({}, { isDefault: true }))).toEqual([]);
    expect(await listCopies(classless, buildNginx({ args: ["--watch-ingress-without-class"] }))).toEqual([COPY]);
  });

  test("an Ingress whose class annotation equals --ingress-class, unless another controller uses that name", async () => {
    const annotated = buildNginxIngress("shop/web", undefined, "web.test", { "kubernetes.io/ingress.class": "nginx" });
    expect(await listCopies(annotated, buildNginx())).toEqual([COPY]);
    expect(await listCopies(buildNginxIngress("shop/web", "nginx", "web.test"), buildNginx())).toEqual([]);
    expect(await listCopies(annotated, buildNginx(), buildNginxManifests("internal"))).toEqual([]);
    expect(await listCopies(annotated, buildNginx(), buildManifest(INGRESS_CLASS, "nginx"))).toEqual([]);
  });

  test("the Ingresses in each namespace that a controller of the class watches", async () => {
    const controllers = ["shop", "blog"].map((namespace) =>
      setMetadata(buildNginx({ args: [`--watch-namespace=${namespace}`] })[0], { namespace }),
    );
    const ingresses = ["shop", "blog", "other"].map((name) => buildNginxIngress(`${name}/web`, "public", "web.test"));
    expect(await listCopies(ingresses, buildNginx().slice(1), controllers)).toEqual([COPY, "Ingress blog/web-haproxy"]);
  });
});

describe("checks the controller's settings:", () => {
  const AWS = "service.beta.kubernetes.io/aws-load-balancer";
  const buildAnnotatedHAProxy = (annotations) =>
    buildHAProxy().map((object) => (object.kind === "Service" ? setMetadata(object, { annotations }) : object));

  test.for([
    ["service.beta.kubernetes.io/load-balancer-source-ranges", "10.0.0.0/8"],
    [`${AWS}-security-groups`, "sg-office"],
    ["metallb.io/address-pool", "private"],
    [`${AWS}-type`, "external"],
  ])("HAProxy's load balancer needs nginx's annotation %s: %s", async ([key, value]) => {
    const annotations = { [key]: value };
    const nginx = buildNginx({}, { annotations });
    expect(await getPlanErrors([nginx, buildHAProxy()])).toMatchObject([
      matchUnprotected("Service public/controller", key),
    ]);
    expect(await getPlanErrors([nginx, buildAnnotatedHAProxy(annotations)])).toEqual([]);
  });

  test("HAProxy's load balancer may be public if nginx's is", async () => {
    const annotations = { [`${AWS}-type`]: "external", [`${AWS}-scheme`]: "internet-facing" };
    expect(await getPlanErrors([buildNginx({}, { annotations }), buildHAProxy()])).toEqual([]);
  });

  test.for([
    ["ClusterIP", "a public load balancer", true, buildHAProxy()],
    ["ClusterIP", "an internal load balancer", false, buildAnnotatedHAProxy({ [`${AWS}-scheme`]: "internal" })],
    ["ClusterIP", "node ports", true, buildHAProxy({}, NODE_PORT)],
    ["NodePort", "a public load balancer", true, buildHAProxy()],
    ["NodePort", "node ports", false, buildHAProxy({}, NODE_PORT)],
  ])("replacing a %s Service with %s is an exposure: %s", async ([type, , isExposure, haproxy]) => {
    const errors = await getPlanErrors([buildNginx({}, { service: { type } }), haproxy]);
    expect(errors).toMatchObject(isExposure ? [matchUnprotected(CONTROLLER, "exposure")] : []);
  });

  test("a missing controller is an error until it is accepted", async () => {
    const objects = [buildWebIngress(), buildHAProxy()];
    expect(await getPlanErrors(objects)).toMatchObject([matchUnprotected("IngressClass public", "controller")]);
    const acceptUnprotected = { "IngressClass public": ["controller"] };
    expect(await planStep(objects, { acceptUnprotected })).toMatchObject({
      errors: [],
      written: ["Ingress shop/web-haproxy"],
    });
    expect(await getPlanErrors(objects, { acceptUnprotected, ...RETIRE })).toMatchObject([
      matchDnsError("no DNS record"),
    ]);
  });

  test("before Argo CD has installed HAProxy, only settings that HAProxy cannot have are errors", async () => {
    const config = { "enable-modsecurity": "true", "whitelist-source-range": "10.0.0.0/8" };
    const objects = [buildNginx({}, { config }), buildFakeApplication("haproxy")];
    const errors = await getPlanErrors(objects, { haproxyApplication: "edge/haproxy" });
    expect(errors).toMatchObject([matchUnprotected(NGINX_CONFIG, "enable-modsecurity")]);
  });

  test.for([
    ["installed", CERTIFICATE, [matchOffline(CONTROLLER, "solver")]],
    ["not installed", undefined, []],
  ])(
    "unreadable issuers block a retirement only if cert-manager is installed: %s",
    async ([, servedKind, expected]) => {
      const overrideCache = ({ list }) => ({
        list: (query) => (query.kind.endsWith("Issuer") ? Promise.reject(new ApiError("list", 403, "")) : list(query)),
        findKind: async () => servedKind,
      });
      expect(await getPlanErrors([buildNginx(), buildHAProxy()], RETIRE, { overrideCache })).toMatchObject(expected);
    },
  );

  test("ssl-passthrough is an error if nginx ignores it", async () => {
    const ingress = buildWebIngress({ "ssl-passthrough": "true" });
    expect(await getPlanErrors([ingress, buildNginx(), buildHAProxy()])).toMatchObject([
      { ...matchUnprotected(CONTROLLER), message: expect.stringMatching(/enable-ssl-passthrough.*shop\/web/) },
    ]);
    expect(await getPlanErrors([ingress, buildNginx({ args: ["--enable-ssl-passthrough"] }), buildHAProxy()])).toEqual(
      [],
    );
  });

  test("a namespace selector is an error", async () => {
    const errors = await getPlanErrors([
      buildNginx({ args: ["--watch-namespace-selector=public=true"] }),
      buildHAProxy(),
    ]);
    expect(errors).toMatchObject([matchUnprotected(CONTROLLER, "watch-namespace-selector")]);
  });

  test("a second controller of the class is an error if it has another ConfigMap", async () => {
    const buildObjects = (namespace) => [
      buildNginx(),
      setMetadata(buildNginx()[0], { namespace, name: "second" }),
      buildHAProxy(),
    ];
    expect(await getPlanErrors(buildObjects("other"))).toMatchObject([
      { ...matchUnprotected(CONTROLLER), message: expect.stringMatching(/controllers.*other\/second/) },
    ]);
    expect(await getPlanErrors(buildObjects("public"))).toEqual([]);
  });
});

describe("a retirement", () => {
  test("of an nginx without an instance label keeps an installation that has the label", async () => {
    const labels = { "app.kubernetes.io/name": "ingress-nginx" };
    const nginx = buildNginx().map((object) => setMetadata(object, { labels }));
    const unrelated = buildManifest(CONFIG_MAP, "public/unrelated", {
      metadata: { labels: { ...labels, "app.kubernetes.io/instance": "internal" } },
    });
    const { deleted } = await planStep([nginx, unrelated, buildNginxManifests("internal"), buildHAProxy()], RETIRE);
    expect(deleted).toContain("ClusterRole public");
    expect(deleted.filter((name) => !name.includes("public") || name.includes("unrelated"))).toEqual([]);
  });

  test("converts no Ingress in a namespace that the deleted nginx did not watch", async () => {
    const ingresses = ["shop", "hr"].map((namespace) => buildNginxIngress(`${namespace}/web`, "public", "web.test"));
    const { recordWrite } = await planStep([buildNginx({ args: ["--watch-namespace=shop"] }), buildHAProxy()], RETIRE);
    expect((await planStep([ingresses, buildHAProxy(), recordWrite.change.body], RETIRE)).patched).toEqual([WEB]);
  });

  test("that has started cannot return to the phase parallel", async () => {
    const { recordWrite } = await planStep([buildNginx(), buildHAProxy()], RETIRE);
    const errors = await getPlanErrors([buildNginx(), buildHAProxy(), recordWrite.change.body]);
    expect(errors).toMatchObject([{ code: "ingress/retirement-unfinished" }]);
  });

  test.for([
    [0, false],
    [1, true],
  ])("with a HAProxy DaemonSet that matches %d nodes starts: %s", async ([desiredNumberScheduled, expected]) => {
    const status = { desiredNumberScheduled, currentNumberScheduled: 1, updatedNumberScheduled: 1, numberAvailable: 1 };
    const haproxy = buildHAProxy({ ...DAEMON_SET, status }, NODE_PORT);
    delete haproxy[0].spec.replicas;
    expect((await planStep([buildNginx(), haproxy], RETIRE)).recordWrite.isDue).toBe(expected);
  });

  test.for([
    ["OutOfSync", []],
    ["Unknown", [matchDiagnostic("check/unverified", "Application edge/nginx")]],
  ])("needs a valid comparison of nginx's parent with Git: %s", async ([sync, expected]) => {
    const resources = [buildResourceStatus(APPLICATION, "edge/nginx", { requiresPruning: true })];
    const apps = [buildFakeApplication("nginx"), buildFakeApplication("platform", { sync, resources })];
    const errors = await getPlanErrors([apps, buildHAProxy()], { ...RETIRE, nginxApplications: "edge/nginx" });
    expect(errors).toMatchObject(expected);
  });

  test("neither checks DNS nor starts while a sync retry hides a possible port conflict", async () => {
    const ingress = { ...buildWebIngress(), status: { loadBalancer: { ingress: [{ ip: NGINX_IP }] } } };
    const planWithRetries = (retryCount) => {
      const operationState = buildOperationState("Running", [], { finishedAt: undefined, retryCount });
      const app = buildFakeApplication("haproxy", { sync: "OutOfSync", operation: {}, operationState });
      const config = { ...RETIRE, haproxyApplication: "edge/haproxy" };
      return planStep([ingress, buildNginx(), buildHAProxy(), app], config, {
        dnsAnswers: buildDnsAnswers("web.test", [NGINX_IP]),
      });
    };
    expect((await planWithRetries(0)).errors).toMatchObject([matchDnsError(NGINX_IP)]);
    expect(await planWithRetries(1)).toMatchObject({ errors: [], recordWrite: { isDue: false } });
  });

  test("of a mistyped class is an error", async () => {
    const errors = await getPlanErrors([buildNginx(), buildHAProxy()], { ...RETIRE, nginxClass: "pubilc" });
    expect(errors).toMatchObject([matchDiagnostic("ingress/class-not-found", "IngressClass pubilc", CONTROLLER)]);
  });
});

describe("the step before a Helm release", () => {
  const planRemoval = async (nodePort) => {
    const step = definition.steps.way;
    const config = {
      ...RETIRE,
      ...CHART,
      chartValues: { controller: { service: { nodePorts: { https: nodePort } } } },
    };
    // Resolving a Helm release requires @pulumi/kubernetes, so the Application is removed from the settings instead.
    const settings = await definition.resolveArgs(
      "ingressCutovers.it",
      { nginxClass: "public", ...config },
      { isSecret: false },
    );
    delete settings.haproxyApplication;
    const nginx = buildNginx({}, { service: { type: "NodePort", ports: [{ port: 443, nodePort: 30443 }] } });
    return step.plan(settings, await step.observe(settings, createFakeCache(nginx)), EMPTY_HISTORY);
  };

  test("does nothing without a conflict", async () => expect((await planRemoval(30444)).actions).toEqual([]));

  test("starts the retirement without waiting for HAProxy if both request one node port", async () => {
    const { actions, waits } = await planRemoval(30443);
    expect(actions.filter(({ isDue }) => isDue)).toMatchObject([{ object: expect.stringContaining("cutover-public") }]);
    expect(waits).toEqual([]);
  });
});

describe("a retirement checks that clients connect to HAProxy:", () => {
  const UNIDENTIFIED = [matchDnsError("does not identify HAProxy")];
  const checkRetirement = ({
    nginx,
    haproxy,
    host = "web.test",
    addresses = [CDN_IP],
    haproxyIp = HAPROXY_IP,
    ...config
  }) => {
    const controllers = [setAddress(buildNginx({}, nginx), NGINX_IP), setAddress(buildHAProxy({}, haproxy), haproxyIp)];
    const objects = [buildNginxIngress("shop/web", "public", host), ...controllers];
    return getPlanErrors(objects, { ...RETIRE, ...config }, { dnsAnswers: buildDnsAnswers("web.test", addresses) });
  };

  test.for([
    ["DNS points at HAProxy", { addresses: [HAPROXY_IP] }, []],
    ["DNS points at both", { addresses: [HAPROXY_IP, NGINX_IP] }, [matchDnsError(`web.test resolves to ${NGINX_IP}.`)]],
    ["a CDN", {}, [matchDnsError(`${CDN_IP}, which does not identify HAProxy`)]],
    ["a CDN, and a NodePort HAProxy", { haproxy: NODE_PORT }, UNIDENTIFIED],
    ["two NodePort controllers", { nginx: NODE_PORT, haproxy: NODE_PORT }, UNIDENTIFIED],
    ["a shared address", { haproxyIp: NGINX_IP, addresses: [NGINX_IP] }, UNIDENTIFIED],
    ["a private zone", { addresses: [] }, [matchDnsError("set dnsServers")]],
    ["a rule without a host", { host: "" }, [matchDnsError("without a host")]],
    ["an acceptance for the Ingress", { acceptOffline: { "shop/web": "dns" } }, []],
    ["an acceptance for another Ingress", { acceptOffline: { "shop/api": "dns" } }, UNIDENTIFIED],
    ["an acceptance for the class", { acceptOffline: { "IngressClass public": "dns" } }, []],
    [
      "an acceptance for the class, and DNS points at nginx",
      { addresses: [NGINX_IP], acceptOffline: { "IngressClass public": "dns" } },
      [matchDnsError(NGINX_IP)],
    ],
  ])("%s", async ([, options, expected]) => expect(await checkRetirement(options)).toMatchObject(expected));

  test.for([
    ["node port", "NodePort", {}, []],
    ["address", "LoadBalancer", { type: "LoadBalancer", loadBalancerIP: NGINX_IP }, []],
    ["node port but not its address", "LoadBalancer", { type: "LoadBalancer" }, UNIDENTIFIED],
  ])("HAProxy takes over nginx's %s", async ([, type, service, expected]) => {
    const nginx = { service: { type, ports: [{ port: 443, nodePort: 30443 }] } };
    const chartValues = { controller: { service: { nodePorts: { https: 30443 }, ...service } } };
    expect(await checkRetirement({ nginx, haproxy: NODE_PORT, ...CHART, chartValues })).toMatchObject(expected);
  });
});

test.for([
  [undefined, [matchDiagnostic("ingress/unprotected", CONTROLLER, "cannot be inspected")]],
  ["LoadBalancer", [matchDiagnostic("ingress/unprotected", CONTROLLER, "not internal")]],
  ["NodePort", []],
])(
  "checks the exposure of a HAProxy from Git that waits for a node port, with the inline type %s",
  async ([type, expected]) => {
    const message = "Invalid value: 30443: provided port is already allocated";
    const failedService = buildResourceStatus(SERVICE, "proxy/haproxy", { status: "SyncFailed", message });
    const app = buildFakeApplication("haproxy", {
      sync: "OutOfSync",
      operationState: buildOperationState("Failed", [failedService]),
    });
    app.spec.source.helm = { valuesObject: { controller: { service: { type } } } };
    const nginx = buildNginx({}, { service: { type: "NodePort", ports: [{ port: 443, nodePort: 30443 }] } });
    const config = { ...RETIRE, haproxyApplication: "edge/haproxy" };
    expect(await getPlanErrors([nginx, buildHAProxy().slice(0, 2), app], config)).toMatchObject(expected);
  },
);

describe("a HAProxy that serves Ingresses without a class", () => {
  const args = ["--empty-ingress-class"];
  const buildIngressWithoutClass = (annotations) =>
    buildNginxIngress("shop/web", undefined, "web.test", { "kubernetes.io/ingress.class": "public", ...annotations });
  const restricted = buildIngressWithoutClass({ "allowlist-source-range": "10.0.0.1" });
  const ERRORS = [matchUnprotected(WEB, "classless")];

  test("is an error if it would serve an original without its protection", async () => {
    expect(await getPlanErrors([restricted, buildNginx(), buildHAProxy({ args })])).toMatchObject(ERRORS);
    expect(await getPlanErrors([restricted, buildNginx(), buildHAProxy()])).toEqual([]);
    const acceptUnprotected = { "shop/web": ["classless"] };
    expect(await getPlanErrors([restricted, buildNginx(), buildHAProxy({ args })], { acceptUnprotected })).toEqual([]);
  });

  test("is an error before it is installed", async () => {
    const config = { ...CHART, chartValues: { controller: { extraArgs: args } } };
    expect(await getPlanErrors([restricted, buildNginx()], config)).toMatchObject(ERRORS);
  });

  test("is a warning if the Ingress has no protection", async () => {
    const { errors, plan } = await planStep([buildIngressWithoutClass(), buildNginx(), buildHAProxy({ args })]);
    expect(errors).toEqual([]);
    expect(plan.diagnostics).toContainEqual(
      expect.objectContaining(matchDiagnostic("ingress/different", WEB, "classless")),
    );
  });
});

test.for([
  [undefined, [matchOffline(WEB, "kubernetes.io/ingress.class")]],
  ["haproxy", []],
])("an Ingress with a copy needs HAProxy's class in spec.ingressClassName: %s", async ([className, expected]) => {
  const ingress = buildNginxIngress("shop/web", className, "web.test", { "kubernetes.io/ingress.class": "haproxy" });
  const copy = buildNginxIngress("shop/web-haproxy", "haproxy", "web.test");
  Object.assign(copy.metadata, { labels: { [COPY_LABEL]: "haproxy" }, ownerReferences: [{ uid: 0 }] });
  expect(await getPlanErrors([ingress, copy, buildNginx(), buildHAProxy()])).toMatchObject(expected);
});

describe("a copy", () => {
  const buildCopy = (owner) =>
    setMetadata(buildNginxIngress("shop/old-haproxy", "haproxy", "old.test", { "pulumi-runbooks/owner": owner }), {
      labels: { [COPY_LABEL]: "haproxy" },
    });
  const ownCopy = buildCopy("ingressCutovers.it in runbooks/test");
  const planUndo = (objects, config, dnsAnswers) =>
    planStep(objects, config, { step: definition.steps.main.undo, dnsAnswers });
  const IN_USE = [{ code: "ingress/copy-in-use", object: "Ingress shop/old-haproxy" }];

  test.for([
    ["ingressCutovers.it in runbooks/test", 1],
    ["ingressCutovers.it", 1],
    ["ingressCutovers.it in runbooks/other", 0],
  ])("of the owner %s without an original causes %d deletions", async ([owner, deletionCount]) =>
    expect((await planStep([buildNginx(), buildHAProxy(), buildCopy(owner)])).deleted).toHaveLength(deletionCount),
  );

  test("does not overwrite an Ingress that has its name", async () => {
    const unrelated = buildNginxIngress("shop/web-haproxy", "other", "other.test");
    expect(await planStep([buildWebIngress(), unrelated, buildNginx(), buildHAProxy()])).toMatchObject({
      errors: [{ code: "ingress/copy-name-conflict", object: "Ingress shop/web-haproxy" }],
      written: [],
    });
  });

  test("is protected once nginx is removed, even if the stored phase is parallel", async () => {
    expect((await planUndo([buildNginx(), ownCopy], { phase: "parallel" })).errors).toEqual([]);
    expect((await planUndo([ownCopy], { phase: "parallel" })).errors).toMatchObject(IN_USE);
  });

  test.for([
    ["node ports", true, "NodePort"],
    ["node ports, with protect: false", false, "NodePort", { protect: false }],
    ["a pending load balancer", false, "LoadBalancer"],
    ["host ports and a pending load balancer", true, "LoadBalancer", {}, [{ containerPort: 8443, hostPort: 443 }]],
    ["a cluster IP", false, "ClusterIP"],
    ["a probe address", true, "ClusterIP", { probeAddress: "127.0.0.1" }],
  ])("of a HAProxy that has only %s is protected: %s", async ([, isProtected, type, config, ports]) => {
    const objects = [buildNginx(), buildHAProxy({ ports }, { service: { type } }), ownCopy];
    expect((await planUndo(objects, config)).errors).toMatchObject(isProtected ? IN_USE : []);
  });

  test.for([
    [[NGINX_IP], false],
    [[HAPROXY_IP], true],
    [[CDN_IP], true],
    [[], true],
  ])("whose host resolves to %j is protected: %s", async ([addresses, isProtected]) => {
    const objects = [setAddress(buildNginx(), NGINX_IP), setAddress(buildHAProxy(), HAPROXY_IP), ownCopy];
    const { errors } = await planUndo(objects, {}, buildDnsAnswers("old.test", addresses));
    expect(errors).toMatchObject(isProtected ? IN_USE : []);
  });

  test("can be deleted without the CA file that the cutover needs", async () => {
    const config = { probes: [{ host: "web.test", caFile: "missing.pem" }] };
    expect(await getPlanErrors([buildNginx(), buildHAProxy()], config)).toMatchObject([
      { code: "file/unreadable", message: expect.stringContaining("missing.pem") },
    ]);
    expect((await planUndo([buildNginx(), ownCopy], config)).deleted).toHaveLength(1);
  });
});

test("an upgrade to a chart whose controller has no snippets is an error", async () => {
  const objects = [buildNginx(), buildHAProxy(), buildWebIngress({ "whitelist-source-range": "10.0.0.1" })];
  const chartValues = { controller: { service: { type: "LoadBalancer" } } };
  const upgrade = { ...CHART, chartVersion: "1.55.0", chartValues };
  const versionError = expect.objectContaining({ object: WEB, message: expect.stringContaining("controller-version") });
  expect(await getPlanErrors(objects, upgrade)).toContainEqual(versionError);
  chartValues.controller.image = { tag: "3.2.1" };
  expect(await getPlanErrors(objects, upgrade)).not.toContainEqual(versionError);
});

describe("a generated object", () => {
  const ingress = buildWebIngress({ "permanent-redirect": "https://example.org/" });
  const findServiceWrite = ({ plan }) => plan.actions.find(({ object }) => object.startsWith("Service shop/"))?.change;

  test("that the user applied gets no owner, so that nothing deletes it", async () => {
    const objects = [buildNginx(), buildHAProxy(), ingress];
    const { body } = findServiceWrite(await planStep(objects));
    expect(body.metadata.ownerReferences).toHaveLength(1);
    const applied = setMetadata(body, { ownerReferences: undefined });
    expect(findServiceWrite(await planStep([...objects, applied]))).toBeUndefined();
  });

  test("is part of the change to make at the source of a managed Ingress", async () => {
    const annotations = { ...ingress.metadata.annotations, "meta.helm.sh/release-name": "shop" };
    const { plan } = await planStep([buildNginx(), buildHAProxy(), setMetadata(ingress, { annotations })]);
    expect(plan.diagnostics.map(({ message }) => message)).toContainEqual(
      expect.stringContaining("deploy Service shop/runbooks-"),
    );
  });
});

describe("an approved plan", () => {
  const ALLOW_LIST = { "whitelist-source-range": "10.0.0.0/8" };
  const newIngress = buildNginxIngress("shop/new", "public", "new.test");
  const newConfigMap = buildManifest(CONFIG_MAP, "public/new", {
    metadata: { labels: buildNginx()[0].metadata.labels },
  });
  const buildPlan = async ({ annotations = ALLOW_LIST, extraObject = [], ...config }) =>
    (await planStep([buildWebIngress(annotations), buildNginx(), buildHAProxy(), extraObject], config)).plan;

  test.for([
    ["nothing", RETIRE, {}, /^$/],
    ["an unrelated annotation", RETIRE, { annotations: { ...ALLOW_LIST, "example.test/seen": "now" } }, /^$/],
    ["a copy's protection", {}, { annotations: {} }, /write Ingress shop\/web-haproxy.* for annotations/],
    ["a converted Ingress's protection", RETIRE, { annotations: {} }, /patch Ingress shop\/web .* for annotations/],
    ["the set of Ingresses", {}, { extraObject: newIngress }, /shop\/new-haproxy/],
    ["the set of nginx's objects", RETIRE, { extraObject: newConfigMap }, /delete ConfigMap public\/new/],
    ["the chart's version", CHART, { chartVersion: "2.0.0" }, /targetRevision/],
    ["the chart's values", CHART, { chartValues: { replicas: 2 } }, /helm.values/],
  ])("after a change of %s", async ([, config, change, expected]) =>
    expect(listUnapprovedChanges(await buildPlan(config), await buildPlan({ ...config, ...change }))).toMatch(expected),
  );
});
