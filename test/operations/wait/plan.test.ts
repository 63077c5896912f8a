import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  CERTIFICATE,
  CONFIG_MAP,
  CRD,
  DAEMON_SET,
  DEPLOYMENT,
  JOB,
  POD,
  SECRET,
  SERVICE,
  STATEFUL_SET,
} from "../../../kubernetes/kinds.ts";
import { computeStatus } from "../../../kubernetes/status/compute.ts";
import { planCheck } from "../../../operations/wait/plan.ts";
import { resolveWait } from "../../../operations/wait/resolve.ts";
import { waitStep } from "../../../operations/wait/step.ts";
import { getErrors } from "../../../reconciler/plan.ts";
import { buildFakeApplication, buildObject, buildOperationState, buildResourceStatus } from "../../support/objects.ts";

const PROPERTY_OPTIONS = { seed: 1, numRuns: 300 };
const WIDGET = { apiVersion: "example.test/v1", kind: "Widget" };
const TERMINATING = { deletionTimestamp: "2027-01-01T00:00:00Z" };

/** Each text has the form `Type=Status=Reason`. */
const buildConditions = (...texts) => ({
  conditions: texts.map((text) => text.split("=")).map(([type, status = "True", reason]) => ({ type, status, reason })),
});
const buildObjectWithStatus = (kind, status, spec = {}, metadata = {}) =>
  buildObject(kind, "ns/x", { metadata: { generation: 2, ...metadata }, spec, status });
const createBuilder = (apiVersion, kind) => (status, spec) => buildObjectWithStatus({ apiVersion, kind }, status, spec);

function planObjects(objects, config) {
  const { apiVersion, kind } = objects[0] ?? POD;
  const [check] = resolveWait("gate", { objects: { kind, namespace: "ns", ...config } }, false).checks;
  // A step's arguments reach the provider as JSON.
  return planCheck(JSON.parse(JSON.stringify(check)), {
    servedKind: { apiVersion, kind, isNamespaced: true },
    isServed: true,
    objects,
  });
}

function summarizeStatus(subject, config) {
  const {
    waits,
    diagnostics: [error],
  } = planObjects([subject], { name: subject.metadata.name, ...config });
  return error ? `fail: ${error.code} ${error.message}` : waits[0] ? `wait: ${waits[0].state}` : "ready";
}

const counts = { observedGeneration: 2, replicas: 3, updatedReplicas: 3, availableReplicas: 3 };
const buildDeployment = (status, spec, metadata) =>
  buildObjectWithStatus(
    DEPLOYMENT,
    { ...counts, ...buildConditions("Available", "Progressing=True=NewReplicaSetAvailable"), ...status },
    { replicas: 3, progressDeadlineSeconds: 600, ...spec },
    metadata,
  );
const buildStatefulSet = (status, updateStrategy) =>
  buildObjectWithStatus(
    STATEFUL_SET,
    { ...counts, currentRevision: "b", updateRevision: "b", ...status },
    { replicas: 3, updateStrategy },
  );
const buildDaemonSet = (status) =>
  buildObjectWithStatus(DAEMON_SET, {
    observedGeneration: 2,
    desiredNumberScheduled: 2,
    currentNumberScheduled: 2,
    updatedNumberScheduled: 2,
    numberAvailable: 2,
    ...status,
  });
const buildPod = (phase, ...conditions) => buildObjectWithStatus(POD, { phase, ...buildConditions(...conditions) });
const buildWaitingContainers = (reason) => [{ name: "main", state: { waiting: { reason } } }];
const [buildNode, buildClaim, buildApiService] = [
  createBuilder("v1", "Node"),
  createBuilder("v1", "PersistentVolumeClaim"),
  createBuilder("apiregistration.k8s.io/v1", "APIService"),
];
const [buildRoute, buildStack] = [
  createBuilder("route.openshift.io/v1", "Route"),
  createBuilder("pulumi.com/v1", "Stack"),
];
const buildManagedCluster = createBuilder("cluster.open-cluster-management.io/v1", "ManagedCluster");
const JOINED = ["HubAcceptedManagedCluster", "ManagedClusterJoined"];
const buildReadyStatus = (observedGeneration) => ({
  conditions: [{ type: "Ready", status: "True", observedGeneration }],
});

test.for([
  ["a rolled-out Deployment", buildDeployment(), "ready"],
  ["a Deployment that is being deleted", buildDeployment({}, {}, TERMINATING), "wait: terminating"],
  [
    "a Deployment with a status from an older generation",
    buildDeployment({ observedGeneration: 1 }),
    "wait: the controller",
  ],
  [
    "a Deployment without observedGeneration",
    buildDeployment({ observedGeneration: undefined }),
    "wait: the controller",
  ],
  [
    "a Deployment past its deadline",
    buildDeployment(buildConditions("Progressing=False=ProgressDeadlineExceeded")),
    "fail: gate/terminal-state",
  ],
  [
    "a Deployment past an earlier deadline",
    buildDeployment({ observedGeneration: 1, ...buildConditions("Progressing=False=ProgressDeadlineExceeded") }),
    "wait",
  ],
  ["a Deployment with too few updated pods", buildDeployment({ updatedReplicas: 2 }), "wait: 2 of 3 pods are updated"],
  ["a Deployment with an old pod left", buildDeployment({ replicas: 4 }), "wait: 1 old pods"],
  [
    "a Deployment with an unavailable pod",
    buildDeployment({ availableReplicas: 2 }),
    "wait: 2 of 3 pods are available",
  ],
  [
    "a Deployment with the default of one replica",
    buildDeployment({ replicas: 0, updatedReplicas: 0 }, { replicas: undefined }),
    "wait: 0 of 1",
  ],
  [
    "a Deployment still progressing",
    buildDeployment(buildConditions("Available", "Progressing=True=ReplicaSetUpdated")),
    "wait: the rollout",
  ],
  [
    "a Deployment without a deadline",
    buildDeployment(buildConditions("Available"), { progressDeadlineSeconds: 2147483647 }),
    "ready",
  ],
  [
    "a Deployment that is not Available",
    buildDeployment(buildConditions("Available=False"), { progressDeadlineSeconds: undefined }),
    "wait: Available is False",
  ],
  ["a rolled-out StatefulSet", buildStatefulSet(), "ready"],
  ["a StatefulSet between revisions", buildStatefulSet({ currentRevision: "a" }), "wait: currentRevision"],
  ["a StatefulSet with a surplus pod", buildStatefulSet({ replicas: 4 }), "wait"],
  [
    "a StatefulSet updated down to its partition",
    buildStatefulSet({ updatedReplicas: 1, currentRevision: "a" }, { rollingUpdate: { partition: 2 } }),
    "ready",
  ],
  [
    "a StatefulSet not updated down to its partition",
    buildStatefulSet({ updatedReplicas: 2 }, { rollingUpdate: { partition: 0 } }),
    "wait: 2 of 3 pods are updated",
  ],
  [
    "an OnDelete StatefulSet with old pods",
    buildStatefulSet({ updatedReplicas: 0, currentRevision: "a" }, { type: "OnDelete" }),
    "ready",
  ],
  [
    "an OnDelete StatefulSet that is down",
    buildStatefulSet({ availableReplicas: 0 }, { type: "OnDelete" }),
    "wait: 0 of 3",
  ],
  ["a rolled-out DaemonSet", buildDaemonSet(), "ready"],
  [
    "a DaemonSet for no node",
    buildObjectWithStatus(DAEMON_SET, { observedGeneration: 2, desiredNumberScheduled: 0 }),
    "ready",
  ],
  ["a DaemonSet without desiredNumberScheduled", buildDaemonSet({ desiredNumberScheduled: undefined }), "wait"],
  ...["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"].map((count) => [
    `a DaemonSet with a low ${count}`,
    buildDaemonSet({ [count]: 1 }),
    "wait: 1 of 2",
  ]),
  ["a complete Job", buildObjectWithStatus(JOB, buildConditions("Complete")), "ready"],
  ["a failed Job", buildObjectWithStatus(JOB, buildConditions("Failed")), "fail: gate/terminal-state"],
  [
    "a Job that has only started",
    buildObjectWithStatus(JOB, { startTime: "2027-01-01T00:00:00Z" }),
    "wait: not complete",
  ],
  ["a suspended Job", buildObjectWithStatus(JOB, buildConditions("Suspended"), { suspend: true }), "wait: suspended"],
  ["a ready Pod", buildPod("Running", "Ready"), "ready"],
  ["a Pod that has succeeded", buildPod("Succeeded"), "ready"],
  ["a failed Pod", buildPod("Failed"), "fail: gate/terminal-state"],
  ["an unready Pod", buildPod("Running", "Ready=False"), "wait"],
  ["a Pod without conditions", buildPod("Running"), "wait: phase is Running; condition Ready is not set"],
  ["a Pod on a lost node", buildPod("Unknown", "Ready"), "wait: phase is Unknown"],
  ["a Pod without a phase", buildObjectWithStatus(POD), "wait"],
  ["an unschedulable Pod", buildPod("Pending", "PodScheduled=False=Unschedulable"), "wait: .*Unschedulable"],
  [
    "a crashing Pod",
    buildObjectWithStatus(POD, { phase: "Running", containerStatuses: buildWaitingContainers("CrashLoopBackOff") }),
    "wait: .*main: CrashLoopBackOff",
  ],
  [
    "a Pod whose init image is missing",
    buildObjectWithStatus(POD, { initContainerStatuses: buildWaitingContainers("ImagePullBackOff") }),
    "wait: .*ImagePullBackOff",
  ],
  ["a ready Node", buildNode(buildConditions("Ready")), "ready"],
  ["an unreachable Node", buildNode(buildConditions("Ready=Unknown")), "wait"],
  ["a bound claim", buildClaim({ phase: "Bound" }), "ready"],
  ["a pending claim", buildClaim({ phase: "Pending" }), "wait: .*WaitForFirstConsumer"],
  ["a ClusterIP Service", buildObjectWithStatus(SERVICE), "ready"],
  [
    "a LoadBalancer without an address",
    buildObjectWithStatus(SERVICE, {}, { type: "LoadBalancer", clusterIP: "127.96.0.2" }),
    "wait",
  ],
  [
    "a LoadBalancer with an address",
    buildObjectWithStatus(SERVICE, { loadBalancer: { ingress: [{ hostname: "lb.test" }] } }, { type: "LoadBalancer" }),
    "ready",
  ],
  ["an established CRD", buildObjectWithStatus(CRD, buildConditions("NamesAccepted", "Established")), "ready"],
  ["a CRD being installed", buildObjectWithStatus(CRD, buildConditions("Established=False=Installing")), "wait"],
  ["a CRD without a status", buildObjectWithStatus(CRD), "wait"],
  [
    "a CRD that was rejected",
    buildObjectWithStatus(CRD, buildConditions("Established=False=NotAccepted")),
    "fail: gate/terminal-state",
  ],
  [
    "a CRD with a name conflict",
    buildObjectWithStatus(CRD, buildConditions("NamesAccepted=False=KindConflict", "Established")),
    "fail: .*KindConflict",
  ],
  ["an available APIService", buildApiService(buildConditions("Available")), "ready"],
  [
    "an APIService without endpoints",
    buildApiService(buildConditions("Available=False=MissingEndpoints")),
    "wait: .*MissingEndpoints",
  ],
  ["a healthy Application", buildFakeApplication("x"), "ready"],
  ["a degraded Application", buildFakeApplication("x", { health: "Degraded" }), "wait: Synced, Degraded"],
  ["an Application out of sync", buildFakeApplication("x", { sync: "OutOfSync" }), "wait"],
  [
    "an Application that was healthy at its previous target revision",
    buildFakeApplication("x", { compared: "v1" }),
    "wait",
  ],
  ["an Application that is syncing", buildFakeApplication("x", { operation: {} }), "wait"],
  [
    "an Application whose hook has failed",
    buildFakeApplication("x", {
      operationState: buildOperationState("Failed", [
        buildResourceStatus(JOB, "a/migrate", { hookType: "PostSync", hookPhase: "Failed" }),
      ]),
    }),
    "wait: .*Job migrate",
  ],
  ["an issued Certificate", buildObjectWithStatus(CERTIFICATE, buildReadyStatus(2)), "ready"],
  [
    "a Certificate issued for its previous spec",
    buildObjectWithStatus(CERTIFICATE, buildReadyStatus(1)),
    "wait: .*from an older generation",
  ],
  [
    "an admitted Route",
    buildRoute({ ingress: [buildConditions("Admitted=False"), buildConditions("Admitted")] }),
    "ready",
  ],
  [
    "a rejected Route",
    buildRoute({ ingress: [buildConditions("Admitted=False=HostAlreadyClaimed")] }),
    "wait: .*HostAlreadyClaimed",
  ],
  [
    "a Route that was admitted under an earlier host",
    { ...buildRoute({ ingress: [{ host: "old.test", ...buildConditions("Admitted") }] }), spec: { host: "new.test" } },
    "wait: no router",
  ],
  ["a new Route", buildRoute({}), "wait: no router"],
  [
    "an available ManagedCluster",
    buildManagedCluster(buildConditions(...JOINED, "ManagedClusterConditionAvailable")),
    "ready",
  ],
  ["a ManagedCluster that has only joined", buildManagedCluster(buildConditions(...JOINED)), "wait"],
  ["a ready Stack", buildStack({ observedGeneration: 2, ...buildConditions("Ready", "Stalled=False") }), "ready"],
  ["a Stack without observedGeneration", buildStack(buildConditions("Ready")), "wait"],
  [
    "a Stack that is reconciling",
    buildStack({ observedGeneration: 2, ...buildConditions("Ready", "Reconciling", "Stalled") }),
    "wait: Reconciling",
  ],
  [
    "a Stack that has stalled",
    buildStack({ observedGeneration: 2, ...buildConditions("Stalled", "Reconciling") }),
    "fail: .*Stalled",
  ],
  ...[
    CONFIG_MAP,
    SECRET,
    WIDGET,
    ...["apps/v1 ReplicaSet", "batch/v1 CronJob", "policy/v1 PodDisruptionBudget", "example.test/v1 Deployment"]
      .map((text) => text.split(" "))
      .map(([apiVersion, kind]) => ({ apiVersion, kind })),
  ].map((kind) => [
    `a ${kind.apiVersion} ${kind.kind}`,
    buildObjectWithStatus(kind, buildConditions("Ready")),
    "fail: gate/no-status-rule",
  ]),
])("the status of %s", ([, subject, expected]) => expect(summarizeStatus(subject)).toMatch(new RegExp(`^${expected}`)));

test.for([
  ["condition=Ready", buildObjectWithStatus(WIDGET), "wait: condition Ready is not set"],
  ["condition=ready", buildObjectWithStatus(WIDGET, buildConditions("Ready")), "ready"],
  ["condition=Ready", buildObjectWithStatus(WIDGET, buildConditions("Ready=Unknown")), "wait"],
  ["condition=Ready=false", buildObjectWithStatus(WIDGET, buildConditions("Ready=False")), "ready"],
  ["condition=Ready", buildObjectWithStatus(WIDGET, buildReadyStatus(1)), "wait: .*from an older generation"],
  [
    "condition=Ready",
    buildObjectWithStatus(WIDGET, { observedGeneration: 1, ...buildConditions("Ready") }),
    "wait: the controller",
  ],
  ["condition=Ready", buildObjectWithStatus(WIDGET, { observedGeneration: "2", ...buildConditions("Ready") }), "ready"],
  ["condition=Ready", buildObjectWithStatus(WIDGET, buildConditions("Ready", "Reconciling")), "wait: Reconciling"],
  ["condition=Ready", buildObjectWithStatus(WIDGET, buildConditions("Stalled")), "fail: gate/terminal-state"],
  ["condition=Stalled", buildObjectWithStatus(WIDGET, buildConditions("Stalled")), "ready"],
  ["condition=Failed", buildObjectWithStatus(JOB, buildConditions("Failed")), "ready"],
  ["condition=Complete", buildObjectWithStatus(JOB, buildConditions("Failed")), "fail: gate/terminal-state"],
  ["create", buildObjectWithStatus(WIDGET, { observedGeneration: 1 }), "ready"],
  ["create", buildObjectWithStatus(WIDGET, {}, {}, TERMINATING), "wait: terminating"],
  ["delete", buildObjectWithStatus(WIDGET, {}, {}, { ...TERMINATING, finalizers: ["a/b"] }), "wait: .*finalizers: a/b"],
  ["jsonpath={.status.n}=3", buildObjectWithStatus(WIDGET, { n: 3 }), "ready"],
  ["jsonpath='{.status.on}'='false'", buildObjectWithStatus(WIDGET, { on: false }), "ready"],
  ["jsonpath=.status.text=a=b", buildObjectWithStatus(WIDGET, { text: "a=b" }), "ready"],
  ["jsonpath={.status.n}=3", buildObjectWithStatus(WIDGET, { n: 3, observedGeneration: 1 }), "wait: the controller"],
  ["jsonpath={.status.list}", buildObjectWithStatus(WIDGET, { list: [] }), "wait: .* is not set"],
  [
    "jsonpath={.status.list[*].n}=1",
    buildObjectWithStatus(WIDGET, { list: [{ n: 1 }, { n: 2 }] }),
    "wait: .* is 2, not 1",
  ],
  ["jsonpath={.status.list[?(@.n>1.5)].n}=2", buildObjectWithStatus(WIDGET, { list: [{ n: 1 }, { n: 2 }] }), "ready"],
  ["jsonpath={.status.text}=done", buildObjectWithStatus(WIDGET, { text: "done\n" }), "ready"],
  ["jsonpath={.status.n}=3", buildObjectWithStatus(WIDGET, { n: 3, conditions: { ready: true } }), "ready"],
  ["jsonpath={.status.n}=3", buildObjectWithStatus(WIDGET, { n: 3, observedGeneration: "7c5f9d" }), "ready"],
  [
    "condition=Ready",
    buildObjectWithStatus(WIDGET, { conditions: [null, { type: "Ready", status: "True" }] }),
    "ready",
  ],
  ["jsonpath={..n}=1", buildObjectWithStatus(WIDGET, { deep: { n: 1 } }), "ready"],
  [
    "jsonpath={.spec.app\\.kubernetes\\.io/part-of}=x",
    buildObjectWithStatus(WIDGET, {}, { "app.kubernetes.io/part-of": "x" }),
    "ready",
  ],
  ["jsonpath={.spec['a.b']}=x", buildObjectWithStatus(WIDGET, {}, { "a.b": "x" }), "ready"],
  [
    "jsonpath={.spec.key}=expected",
    buildObjectWithStatus(SECRET, {}, { key: "actual" }),
    "wait: {.spec.key} has another value$",
  ],
  [["ready", "jsonpath={.status.podIP}"], buildPod("Running", "Ready"), "wait: {.status.podIP} is not set"],
])("for %s", ([predicate, subject, expected]) =>
  expect(summarizeStatus(subject, { for: predicate })).toMatch(new RegExp(`^${expected}`)),
);

test("failOn takes precedence over for, unless its condition is from an older generation", () => {
  const config = { for: "condition=Ready", failOn: "condition=Degraded" };
  const { conditions } = buildConditions("Ready", "Degraded");
  expect(summarizeStatus(buildObjectWithStatus(WIDGET, { conditions }), config)).toMatch(/^fail: .*Degraded is True/);
  expect(
    summarizeStatus(
      buildObjectWithStatus(WIDGET, { conditions: [conditions[0], { ...conditions[1], observedGeneration: 1 }] }),
      config,
    ),
  ).toBe("ready");
});

test("a JSONPath predicate also applies to finished pods", () => {
  const config = { all: true, for: "jsonpath={.status.phase}=Succeeded" };
  expect(planObjects([buildPod("Succeeded")], config)).toMatchObject({ waits: [], diagnostics: [] });
  expect(getErrors(planObjects([buildPod("Succeeded"), buildPod("Failed")], config))).toHaveLength(1);
});

test("an empty list of names is rejected", () =>
  expect(() => planObjects([], { kind: "crd", names: [] })).toThrow(/expected either a name/));

test("the stability fingerprint changes with an object's UID or with a condition's timestamp", () => {
  const args = resolveWait("gate", { objects: { kind: "Pod", name: "ns/x" }, stableFor: "1m" }, false);
  const getFingerprint = (uid, lastTransitionTime) =>
    waitStep.getStability(args, {
      checkResults: [{ members: [buildObjectWithStatus(POD, { conditions: [{ lastTransitionTime }] }, {}, { uid })] }],
    }).fingerprint;
  expect(
    new Set([getFingerprint("a", "1"), getFingerprint("a", "1"), getFingerprint("b", "1"), getFingerprint("a", "2")])
      .size,
  ).toBe(3);
});

describe("for any input", () => {
  test("a set of pods passes exactly when minCount pods are active and all active pods are ready", () => {
    const anyPod = fc.record({
      phase: fc.constantFrom("Pending", "Running", "Running", "Succeeded", "Failed", "Unknown"),
      isReady: fc.boolean(),
      isTerminating: fc.boolean(),
    });
    return fc.assert(
      fc.property(fc.array(anyPod, { maxLength: 4 }), fc.integer({ min: 1, max: 2 }), (pods, minCount) => {
        const objects = pods.map(({ phase, isReady, isTerminating }) =>
          buildObjectWithStatus(
            POD,
            { phase, ...buildConditions(isReady ? "Ready" : "Ready=False") },
            {},
            isTerminating ? TERMINATING : {},
          ),
        );
        const live = pods.filter(
          ({ phase, isTerminating }) => !isTerminating && !["Succeeded", "Failed"].includes(phase),
        );
        const { waits, diagnostics } = planObjects(objects, { all: true, minCount });
        expect([waits.length === 0, diagnostics]).toEqual([
          live.length >= minCount && live.every(({ phase, isReady }) => phase === "Running" && isReady),
          [],
        ]);
      }),
      PROPERTY_OPTIONS,
    );
  });

  test("a workload is ready only with a current status and every desired pod updated and available", () => {
    const count = fc.integer({ min: 2, max: 4 });
    const anyStatus = fc
      .record({
        observedGeneration: fc.integer({ min: 1, max: 2 }),
        replicas: count,
        updatedReplicas: count,
        availableReplicas: count,
      })
      .filter(
        ({ replicas, updatedReplicas, availableReplicas }) => Math.max(updatedReplicas, availableReplicas) <= replicas,
      );
    return fc.assert(
      fc.property(fc.constantFrom(buildDeployment, buildStatefulSet), anyStatus, (buildWorkload, status) => {
        expect(computeStatus(buildWorkload(status)).state === "Current").toBe(
          Object.entries(counts).every(([key, value]) => status[key] === value),
        );
      }),
      PROPERTY_OPTIONS,
    );
  });
});
