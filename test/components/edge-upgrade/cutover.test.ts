// The interactions between the planners that the cutover step merges.
import { expect, test } from "vitest";
import { cutoverStep } from "../../../components/edge-upgrade/cutover.ts";
import { planPendingRelease } from "../../../components/edge-upgrade/release.ts";
import { resolveSettings } from "../../../components/edge-upgrade/settings.ts";
import { buildTree } from "../../../integrations/argocd/tree.ts";
import { ApiError } from "../../../kubernetes/api-error.ts";
import {
  APPLICATION,
  CLUSTER_POLICY,
  CONFIG_MAP,
  DEPLOYMENT,
  INGRESS,
  NAMESPACE,
  SERVICE,
} from "../../../kubernetes/kinds.ts";
import { getErrors, getNotes } from "../../../reconciler/plan.ts";
import {
  BASE_TIME,
  buildFakeApplication,
  buildObject,
  buildOperationState,
  buildResourceStatus,
  buildTrackingMetadata,
  EMPTY_HISTORY,
  LATER_TIME,
} from "../../support/objects.ts";
import { describePlan } from "../../support/plans.ts";

const settings = await resolveSettings("edgeUpgrade", { targetEnv: "edge", clusterFqdn: "edge.test" });
const CONTROLLER = "orch-boots/ingress-nginx-controller";
const buildOutOfSyncStatus = (fields) => ({
  sync: "OutOfSync",
  resources: [buildResourceStatus(CONFIG_MAP, "a/b", { status: "OutOfSync", ...fields })],
});

/** Plans the step after its first write. Each child has its own sync wave. */
function planCutover({
  children,
  rootResources = [],
  nginx = [],
  ingresses = [],
  services = [],
  rootSync,
  attempts = [],
  otherApps = [],
  overrides,
  ...observationFields
}) {
  const resources = [
    ...children.map(({ metadata }, syncWave) =>
      buildResourceStatus(APPLICATION, `edge/${metadata.name}`, { syncWave }),
    ),
    ...rootResources,
  ];
  const root = buildFakeApplication("root-app", {
    resources,
    sync: rootSync ?? (rootResources.length > 0 ? "OutOfSync" : "Synced"),
  });
  const objects = nginx.map(() =>
    buildObject(DEPLOYMENT, CONTROLLER, { metadata: buildTrackingMetadata("ingress-nginx", DEPLOYMENT, CONTROLLER) }),
  );
  const observation = {
    phase: "running",
    record: { object: buildObject(CONFIG_MAP, "edge/record"), startedAt: BASE_TIME, inventory: [] },
    now: Date.parse(LATER_TIME),
    tree: buildTree(root, [root, ...children, ...nginx, ...otherApps]),
    haproxy: children.find(({ metadata }) => metadata.name === "ingress-haproxy"),
    nginx: { apps: nginx, objects: [...objects, ...services], inventory: [], untracked: [], webhooks: [] },
    ingressInventory: { ingresses, classes: [] },
    haproxyDeployments: [],
    jobs: [],
    kyverno: { policies: [] },
    ...observationFields,
  };
  return cutoverStep.plan({ ...settings, ...overrides }, observation, {
    runId: "run",
    startedAt: Date.parse(BASE_TIME),
    attempts: [{ action: { verb: "write" } }, ...attempts],
  });
}

test("the root's sync does not prune nginx before HAProxy exists", () => {
  const rootResources = [
    buildResourceStatus(APPLICATION, "edge/ingress-haproxy", { status: "OutOfSync" }),
    buildResourceStatus(APPLICATION, "edge/ingress-nginx", { status: "OutOfSync", requiresPruning: true }),
  ];
  const due = planCutover({
    children: [],
    rootResources,
    nginx: [buildFakeApplication("ingress-nginx")],
  }).actions.filter(({ isDue }) => isDue);
  expect(due).toMatchObject([
    { object: "Application edge/root-app", change: { body: { operation: { sync: { prune: false } } } } },
  ]);
});

test.for([
  [
    "an error",
    buildFakeApplication("early", buildOutOfSyncStatus({ requiresPruning: true })),
    "argocd/pruning-disabled",
  ],
  ["a Degraded Application", buildFakeApplication("early", { health: "Degraded" }), "wait with timeout"],
])(
  "during the outage, %s in an earlier wave neither delays HAProxy nor ends the run",
  ([, early, expectedAfterOutage]) => {
    expect(
      describePlan(planCutover({ children: [early, buildFakeApplication("ingress-haproxy", buildOutOfSyncStatus())] })),
    ).toBe("sync");
    expect(
      describePlan(
        planCutover({ children: [early, buildFakeApplication("ingress-haproxy", { health: "Progressing" })] }),
      ),
    ).toBe("wait, wait");
    expect(describePlan(planCutover({ children: [early, buildFakeApplication("ingress-haproxy")] }))).toBe(
      expectedAfterOutage,
    );
  },
);

test("during the outage, only an error of HAProxy's own Application ends the run", () => {
  const unprunable = buildOutOfSyncStatus({ requiresPruning: true });
  const similarName = buildFakeApplication("ingress-haproxy-metrics", unprunable);
  const starting = buildFakeApplication("ingress-haproxy", { health: "Progressing" });
  expect(getErrors(planCutover({ children: [similarName, starting] }))).toEqual([]);
  expect(getErrors(planCutover({ children: [buildFakeApplication("ingress-haproxy", unprunable)] }))).toMatchObject([
    { code: "argocd/pruning-disabled", object: "Application edge/ingress-haproxy" },
  ]);
});

test("an Ingress that the release changed but left on nginx fails the run, once HAProxy serves", () => {
  const ingresses = [buildObject(INGRESS, "shop/web", { spec: { ingressClassName: "nginx" } })];
  const shop = buildFakeApplication("shop", { resources: [buildResourceStatus(INGRESS, "shop/web")] });
  expect(
    describePlan(
      planCutover({ children: [shop, buildFakeApplication("ingress-haproxy", buildOutOfSyncStatus())], ingresses }),
    ),
  ).toBe("sync");
  expect(describePlan(planCutover({ children: [shop, buildFakeApplication("ingress-haproxy")], ingresses }))).toBe(
    "nginx/unserved-ingress",
  );
});

test("a closed sync window blocks a sync, also during the outage and after the upgrade", () => {
  const buildClosedWindows = (name) => ({
    closed: new Map([[`edge/${name}`, "a deny window is active"]]),
    unreadable: new Map(),
  });
  const children = [
    buildFakeApplication("early", buildOutOfSyncStatus()),
    buildFakeApplication("ingress-haproxy", { health: "Progressing" }),
  ];
  expect(describePlan(planCutover({ children }))).toBe("sync");
  expect(describePlan(planCutover({ children, windows: buildClosedWindows("early") }))).toMatch(/^(wait(, )?)+$/);

  const ended = {
    phase: "ended",
    children: [buildFakeApplication("ingress-haproxy", { ...buildOutOfSyncStatus(), health: "Missing" })],
  };
  expect(describePlan(planCutover(ended))).toBe("sync");
  expect(describePlan(planCutover({ ...ended, windows: buildClosedWindows("ingress-haproxy") }))).toBe(
    "argocd/sync-window-closed, wait",
  );
});

test("during the outage, no sync runs whose windows are unreadable or that would delete data", () => {
  const haproxy = buildFakeApplication("ingress-haproxy", { health: "Progressing" });
  const windows = { closed: new Map(), unreadable: new Map([["edge/early", "AppProject argocd/default"]]) };
  const unreadable = { children: [buildFakeApplication("early", buildOutOfSyncStatus()), haproxy], windows };
  const rootResources = [buildResourceStatus(NAMESPACE, "data", { status: "OutOfSync", requiresPruning: true })];
  for (const [state, overrides] of [
    [unreadable, { acceptUnknownSyncWindows: ["default"] }],
    [{ children: [haproxy], rootResources }, { allowDataLoss: true }],
  ]) {
    expect(describePlan(planCutover(state))).toMatch(/^(wait(, )?)+$/);
    expect(describePlan(planCutover({ ...state, overrides }))).toBe("sync");
  }
});

test.for([
  ["an unpublished release", "Synced", "previewing"],
  ["a root that cannot be compared with Git", "Unknown", undefined],
])("only an unpublished release lets the preview succeed: %s", ([, sync, warningIf]) => {
  const root = buildFakeApplication("root-app", {
    sync,
    conditions: [{ type: "ComparisonError", message: "no repository" }],
  });
  expect(getErrors(planPendingRelease(settings, root, EMPTY_HISTORY)).map((error) => error.warningIf)).toEqual([
    warningIf,
  ]);
});

test("nginx is deleted for a node port conflict only if HAProxy's Deployment was applied", () => {
  const metadata = buildTrackingMetadata("ingress-nginx", SERVICE, CONTROLLER);
  const services = [buildObject(SERVICE, CONTROLLER, { metadata, spec: { ports: [{ nodePort: 31443 }] } })];
  const buildFailedResource = (kind, message) =>
    buildResourceStatus(kind, "a/haproxy", { status: "SyncFailed", message });
  const portConflict = buildFailedResource(SERVICE, "Invalid value: 31443: provided port is already allocated");
  const isNginxDeleted = (...results) => {
    const haproxy = buildFakeApplication("ingress-haproxy", {
      ...buildOutOfSyncStatus(),
      operationState: buildOperationState("Failed", results),
    });
    const { actions } = planCutover({ children: [haproxy], nginx: [buildFakeApplication("ingress-nginx")], services });
    return actions.some(({ verb, isDue }) => verb === "delete" && isDue);
  };
  expect([
    isNginxDeleted(portConflict),
    isNginxDeleted(portConflict, buildFailedResource(DEPLOYMENT, "denied by a policy")),
  ]).toEqual([true, false]);
});

test("while the root cannot be compared, an unserved Ingress is not an error", () => {
  const ingresses = [buildObject(INGRESS, "shop/web", { spec: { ingressClassName: "nginx" } })];
  const state = {
    children: [buildFakeApplication("ingress-haproxy")],
    nginx: [buildFakeApplication("ingress-nginx")],
    ingresses,
  };
  expect([
    getErrors(planCutover(state)).length,
    getErrors(planCutover({ ...state, rootSync: "Unknown" })).length,
  ]).toEqual([1, 0]);
});

test("an unreachable Kyverno is retried, and a denial fails immediately", () => {
  const metadata = { deletionTimestamp: BASE_TIME, finalizers: ["foregroundDeletion"] };
  const policy = buildObject(CLUSTER_POLICY, "stuck", { metadata });
  const controller = buildObject(DEPLOYMENT, "kyverno/controller", { spec: { replicas: 1 } });
  const unreachable = new ApiError("patch", 500, 'failed calling webhook "kyverno.svc"');
  const denial = new ApiError("patch", 400, 'admission webhook "kyverno.svc" denied the request');
  const describeAfterErrors = (dryRunError, ...errors) =>
    describePlan(
      planCutover({
        children: [buildFakeApplication("ingress-haproxy")],
        kyverno: { policies: [{ policy, dryRunError }], controller },
        attempts: errors.map((error) => ({ action: { verb: "unblock", uid: policy.metadata.uid }, error })),
      }),
    );
  expect([describeAfterErrors(unreachable), describeAfterErrors(undefined, unreachable)]).toEqual([
    "wait with timeout, wait",
    "unblock",
  ]);
  for (const result of [
    describeAfterErrors(denial),
    describeAfterErrors(undefined, denial),
    describeAfterErrors(undefined, ...Array(5).fill(unreachable)),
  ])
    expect(result).toBe("kyverno/pause-required, wait");
});

test("Kyverno's Application gets a refresh request while Argo CD has not observed an override", () => {
  const policy = buildObject(CLUSTER_POLICY, "stuck", {
    metadata: { deletionTimestamp: BASE_TIME, finalizers: ["foregroundDeletion"] },
  });
  const controller = buildObject(DEPLOYMENT, "kyverno/controller", { spec: { replicas: 1 } });
  const dryRunError = new ApiError("patch", 400, 'admission webhook "kyverno.svc" denied the request');
  const kyverno = buildFakeApplication("kyverno", {
    resources: [buildResourceStatus(DEPLOYMENT, "kyverno/controller")],
    metadata: { annotations: { "argocd.argoproj.io/refresh": "normal" } },
  });
  const { waits } = planCutover({
    children: [buildFakeApplication("ingress-haproxy")],
    // The override makes the Application OutOfSync in its parent.
    rootResources: [buildResourceStatus(APPLICATION, "edge/kyverno", { status: "OutOfSync" })],
    otherApps: [kyverno],
    kyverno: { policies: [{ policy, dryRunError }], controller },
    overrides: { allowAdmissionPause: true },
  });
  expect(waits.flatMap(({ refreshRequest }) => refreshRequest?.object ?? [])).toEqual(["Application edge/kyverno"]);
});

test.for([
  ["whose Ingress is already deleted", {}, [], ["tinkerbell-nginx.edge.test"]],
  ["unless another Ingress serves it", {}, ["tinkerbell-nginx.edge.test"], []],
  ["unless bootHost is set", { bootHost: "boot.test", isHostDerived: false }, [], []],
])("the plan names the retired boot host, %s", ([, overrides, hosts, expectedHosts]) => {
  const spec = { ingressClassName: "haproxy", rules: hosts.map((host) => ({ host })) };
  const ingresses = [buildObject(INGRESS, "orch-infra/alias", { spec })];
  const plan = planCutover({ children: [buildFakeApplication("ingress-haproxy")], ingresses, overrides });
  expect(getNotes(plan, "traffic").map((note) => note.split(" ")[0])).toEqual(expectedHosts);
});
