import { expect, test } from "vitest";
import { getTrackedOwner } from "../../../integrations/argocd/tracking.ts";
import { buildTree, isTreeUpToDate } from "../../../integrations/argocd/tree.ts";
import { planUnservedIngresses } from "../../../integrations/ingress-nginx/retirement/ingresses.ts";
import { observeRemainingResources } from "../../../integrations/ingress-nginx/retirement/observe.ts";
import { planRetirement } from "../../../integrations/ingress-nginx/retirement/plan.ts";
import {
  APPLICATION,
  CERTIFICATE,
  CONFIG_MAP,
  DEPLOYMENT,
  INGRESS,
  INGRESS_CLASS,
  NAMESPACE,
  SERVICE,
  VALIDATING_WEBHOOKS,
} from "../../../kubernetes/kinds.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import {
  BASE_TIME,
  buildFakeApplication,
  buildObject,
  buildResourceStatus,
  buildTrackingMetadata,
  createFakeCache,
  EMPTY_HISTORY,
} from "../../support/objects.ts";

const RETIRED = {
  applications: [{ namespace: "edge", name: "nginx" }],
  workloadNamespace: "boots",
  webhook: "admission",
};
const buildTrackedObject = (kind, path, metadata) =>
  buildObject(kind, path, { metadata: { ...buildTrackingMetadata("edge_nginx", kind, path), ...metadata } });
const planDeletions = (remaining, tree, blockedReason) =>
  planRetirement(remaining, tree, { blockedReason, areReplacementsKnown: isTreeUpToDate(tree) });
const buildRootTree = (...resources) => {
  const root = buildFakeApplication("root", { resources });
  return buildTree(root, [root]);
};

test.for([
  [buildTrackingMetadata("edge_nginx", SERVICE, "a/b"), "edge_nginx"],
  [buildTrackingMetadata("nginx", SERVICE, "other/b"), "a copy from nginx"],
  [{ labels: { "app.kubernetes.io/instance": "nginx" } }, "nginx"],
  [{ labels: { "app.kubernetes.io/instance": "chart", "argocd.argoproj.io/instance": "nginx" } }, "nginx"],
  [
    { ...buildTrackingMetadata("haproxy", SERVICE, "a/b"), labels: { "app.kubernetes.io/instance": "nginx" } },
    "haproxy",
  ],
  [
    { annotations: { "meta.helm.sh/release-name": "nginx" }, labels: { "app.kubernetes.io/instance": "nginx" } },
    "Helm release nginx",
  ],
  [{}, undefined],
])("the owner of an object with %j is %s", ([metadata, owner]) => {
  expect(getTrackedOwner(buildObject(SERVICE, "a/b", { metadata }))).toBe(owner);
});

test.for([
  ["calls a deleted Service", "boots", [], true],
  ["calls the retired Service", "boots", [buildTrackedObject(SERVICE, "boots/hook")], true],
  ["calls an untracked Service", "boots", [buildObject(SERVICE, "boots/hook")], false],
  ["calls a Service in another namespace", "other", [], false],
  [
    "calls another installation with the same label",
    "other",
    [buildObject(SERVICE, "other/hook", { metadata: { labels: { "app.kubernetes.io/instance": "nginx" } } })],
    false,
  ],
])("an untracked webhook with nginx's name that %s is retired: %s", async ([, namespace, services, expected]) => {
  const webhook = buildObject(VALIDATING_WEBHOOKS, "admission", {
    webhooks: [{ clientConfig: { service: { namespace, name: "hook" } } }],
  });
  const objects = [webhook, ...services];
  expect((await observeRemainingResources(createFakeCache(objects), RETIRED, [])).objects.includes(webhook)).toBe(
    expected,
  );
});

const [webhook, service, configMap] = [
  buildTrackedObject(VALIDATING_WEBHOOKS, "admission"),
  buildTrackedObject(SERVICE, "boots/nginx"),
  buildTrackedObject(CONFIG_MAP, "boots/nginx"),
];
const buildNginxApps = (metadata) => [buildFakeApplication("nginx", { metadata })];
const CASCADE_FINALIZER = "resources-finalizer.argocd.argoproj.io";

test.for([
  [
    "Argo CD's finalizer is removed first",
    { apps: buildNginxApps({ finalizers: [CASCADE_FINALIZER] }), objects: [webhook, service] },
    ["unblock Application edge/nginx"],
  ],
  [
    "the Application is deleted before its resources",
    { apps: buildNginxApps(), objects: [webhook, service] },
    ["delete Application edge/nginx"],
  ],
  [
    "the webhook is deleted before its Service",
    { objects: [webhook, service] },
    ["delete ValidatingWebhookConfiguration admission"],
  ],
  [
    "nothing is deleted while HAProxy is not ready",
    { apps: buildNginxApps(), objects: [webhook], blockedReason: "not ready" },
    [],
  ],
  [
    "a deletion that has begun is completed while HAProxy is not ready",
    {
      apps: buildNginxApps(),
      objects: [
        buildTrackedObject(INGRESS, "a/b", { deletionTimestamp: BASE_TIME, finalizers: ["foregroundDeletion"] }),
      ],
      blockedReason: "not ready",
    },
    ["delete Ingress a/b"],
  ],
  [
    "a foreign finalizer is awaited",
    {
      objects: [
        buildTrackedObject(INGRESS, "a/b", { deletionTimestamp: BASE_TIME, finalizers: ["example.test/keep"] }),
      ],
    },
    [],
  ],
  [
    "a replacement adopts the objects that it declares, except for a Service",
    {
      objects: [service, configMap],
      declared: [buildResourceStatus(SERVICE, "boots/nginx"), buildResourceStatus(CONFIG_MAP, "boots/nginx")],
    },
    ["delete Service boots/nginx"],
  ],
  [
    "a Certificate waits until the whole release is known",
    {
      objects: [buildTrackedObject(CERTIFICATE, "boots/tls")],
      declared: [buildResourceStatus(APPLICATION, "edge/later", { status: "OutOfSync" })],
    },
    [],
  ],
  [
    "a Certificate is deleted once the release is known",
    { objects: [buildTrackedObject(CERTIFICATE, "boots/tls")] },
    ["delete Certificate boots/tls"],
  ],
  ["a Namespace is kept", { objects: [buildTrackedObject(NAMESPACE, "boots")] }, []],
])("%s", ([, { apps = [], objects, declared = [], blockedReason }, expected]) => {
  const { actions } = planDeletions({ apps, objects, untracked: [] }, buildRootTree(...declared), blockedReason);
  expect(actions.filter(({ isDue }) => isDue).map(({ verb, object: name }) => `${verb} ${name}`)).toEqual(expected);
});

test("only Argo CD's finalizer is removed from an Application", () => {
  const { actions } = planDeletions(
    {
      apps: buildNginxApps({ finalizers: [`${CASCADE_FINALIZER}/background`, "example.test/keep"] }),
      objects: [],
      untracked: [],
    },
    buildRootTree(),
  );
  expect(actions[0].change.body.metadata.finalizers).toEqual(["example.test/keep"]);
});

test("a controller whose owner cannot be checked is an error", async () => {
  const objects = [
    buildFakeApplication("nginx", { resources: [buildResourceStatus(DEPLOYMENT, "boots/nginx")] }),
    buildObject(DEPLOYMENT, "boots/nginx", { metadata: { labels: { "example.test/app": "nginx" } } }),
  ];
  const remaining = await observeRemainingResources(createFakeCache(objects), RETIRED, []);
  expect(getErrors(planDeletions(remaining, buildRootTree()))).toMatchObject([
    { code: "nginx/untracked-workload", object: "Deployment boots/nginx" },
  ]);
});

test("an Ingress whose Application has a stale status is an error only after a refresh", () => {
  const root = buildFakeApplication("root", { resources: [buildResourceStatus(APPLICATION, "edge/shop")] });
  const shop = buildFakeApplication("shop", {
    resources: [buildResourceStatus(INGRESS, "a/b")],
    reconciledAt: BASE_TIME,
  });
  shop.status.sync.revision = "a1";
  const inventory = { ingresses: [buildObject(INGRESS, "a/b", { spec: { ingressClassName: "nginx" } })], classes: [] };
  const plan = planUnservedIngresses(
    { ingressClass: "nginx", acceptOffline: [] },
    inventory,
    { objects: [] },
    buildTree(root, [root, shop]),
    EMPTY_HISTORY,
  );
  expect(plan).toMatchObject({
    diagnostics: [{ code: "nginx/unserved-ingress", object: "Ingress a/b", mayBeStale: true }],
    statusRefresh: { actions: [{ verb: "refresh", object: "Application edge/shop" }] },
  });
});

const defaultClass = buildObject(INGRESS_CLASS, "nginx", {
  metadata: { annotations: { "ingressclass.kubernetes.io/is-default-class": "true" } },
});

test.for([
  ["names the class", { spec: { ingressClassName: "nginx" } }, {}, true],
  [
    "names the class in the annotation",
    { metadata: { annotations: { "kubernetes.io/ingress.class": "nginx" } } },
    {},
    true,
  ],
  [
    "names another class of the same controller",
    { spec: { ingressClassName: "internal" } },
    { classes: [buildTrackedObject(INGRESS_CLASS, "internal")] },
    true,
  ],
  ["has no class while nginx is the default", {}, { classes: [defaultClass] }, true],
  ["has no class while nginx is not the default", {}, {}, false],
  ["names another class", { spec: { ingressClassName: "traefik" } }, {}, false],
  [
    "is served by another nginx",
    { spec: { ingressClassName: "nginx" } },
    {
      classes: [
        buildObject(INGRESS_CLASS, "nginx", { metadata: buildTrackingMetadata("other", INGRESS_CLASS, "nginx") }),
      ],
    },
    false,
  ],
  ["is accepted", { spec: { ingressClassName: "nginx" } }, { acceptOffline: ["a/b"] }, false],
  [
    "is unchanged by the release",
    { spec: { ingressClassName: "nginx" } },
    { declared: [buildResourceStatus(INGRESS, "a/b")] },
    true,
  ],
  [
    "is about to be changed by the release",
    { spec: { ingressClassName: "nginx" } },
    { declared: [buildResourceStatus(INGRESS, "a/b", { status: "OutOfSync" })] },
    false,
  ],
])("an Ingress that %s", ([, fields, { classes = [], acceptOffline = [], declared = [] }, isError]) => {
  const remaining = { objects: classes.filter((item) => getTrackedOwner(item) === "edge_nginx") };
  const plan = planUnservedIngresses(
    { ingressClass: "nginx", acceptOffline },
    { ingresses: [buildObject(INGRESS, "a/b", fields)], classes },
    remaining,
    buildRootTree(...declared),
    EMPTY_HISTORY,
  );
  expect(getErrors(plan)).toMatchObject(isError ? [{ code: "nginx/unserved-ingress", object: "Ingress a/b" }] : []);
});

test.for([
  ["--watch-ingress-without-class", 1],
  ["--watch-ingress-without-class=false", 0],
])("an Ingress without a class, with the nginx flag %s", ([flag, errorCount]) => {
  const controller = buildObject(DEPLOYMENT, "boots/nginx", {
    spec: { template: { spec: { containers: [{ args: [flag] }] } } },
  });
  const inventory = { ingresses: [buildObject(INGRESS, "a/b")], classes: [] };
  const policy = { ingressClass: "nginx", acceptOffline: [] };
  const plan = planUnservedIngresses(policy, inventory, { objects: [controller] }, buildRootTree(), EMPTY_HISTORY);
  expect(getErrors(plan)).toHaveLength(errorCount);
});

test.for(["Delete=false", "Delete=confirm"])("an Application with the sync option %s is not retired", (option) => {
  const app = buildFakeApplication("nginx", { syncPolicy: { syncOptions: [option] } });
  const remaining = { apps: [app], objects: [buildTrackedObject(DEPLOYMENT, "boots/nginx")], untracked: [] };
  const plan = planDeletions(remaining, buildRootTree());
  expect(getErrors(plan)).toMatchObject([{ code: "nginx/deletion-forbidden", object: "Application edge/nginx" }]);
  expect(plan.actions.filter(({ isDue }) => isDue)).toEqual([]);
});
