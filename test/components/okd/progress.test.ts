import { expect, test } from "vitest";
import { getNodeWaits } from "../../../components/okd/nodes.ts";
import { getBootstrapWaits, getInstallWaits } from "../../../components/okd/progress.ts";
import { getTimestamp, HOUR_MS, MINUTE_MS, NOW, settings } from "./fixtures.ts";

const buildObject = (conditions, conditionFields = {}) => ({
  kind: "ClusterOperator",
  metadata: { name: "a" },
  status: { conditions: Object.entries(conditions).map(([type, status]) => ({ type, status, ...conditionFields })) },
});

test.each([
  ["progressing", { EtcdBootstrapMemberRemoved: "True" }, "", false],
  ["complete", {}, "", false],
  ["complete", { EtcdRunningInCluster: "True" }, "EnoughEtcdMembers", false],
  ["complete", { EtcdRunningInCluster: "True" }, "BootstrapAlreadyRemoved", true],
  ["complete", { EtcdBootstrapMemberRemoved: "True" }, "", true],
  ["complete", { EtcdBoostrapMemberRemoved: "True" }, "", true],
])(
  "bootstrap status %s with etcd conditions %j %s is complete: %s",
  (bootstrapStatus, conditions, reason, isComplete) => {
    const waits = getBootstrapWaits({ bootstrapStatus, etcd: buildObject(conditions, { reason }) });
    expect(waits.length === 0).toBe(isComplete);
  },
);

test.each([
  [{ Failing: "True" }, "False", MINUTE_MS, "Failing is True"],
  [{}, "True", MINUTE_MS, "progressing"],
  [{}, "False", 10_000, "less than 30s"],
  [{}, "False", MINUTE_MS, undefined],
])(
  "ClusterVersion %j and an operator with Progressing=%s for %d ms: %s",
  (conditions, Progressing, ageMs, expected) => {
    const clusterVersion = buildObject({ Available: "True", Failing: "False", Progressing: "False", ...conditions });
    const operators = [buildObject({ Progressing }, { lastTransitionTime: getTimestamp(ageMs) })];
    const waits = getInstallWaits({ clusterVersion, operators, now: NOW });
    expect(waits[0]?.state).toEqual(expected && expect.stringContaining(expected));
  },
);

test.each([
  ["a current heartbeat", {}, undefined],
  ["a heartbeat from before a shutdown", { heartbeatAgeMs: 48 * HOUR_MS }, "stale kubelet heartbeat"],
  [
    "a heartbeat from before this run started the guest",
    { attempts: [{ action: { verb: "start", uid: "u" }, at: NOW - 1000 }] },
    "stale kubelet heartbeat",
  ],
  ["a recent registration and no serving certificate", { ageMs: MINUTE_MS }, "CSRs none"],
])("a Ready Node with %s", (_, { heartbeatAgeMs = MINUTE_MS, ageMs = 99 * HOUR_MS, attempts = [] }, expected) => {
  const node = {
    ...buildObject({ Ready: "True" }, { lastHeartbeatTime: getTimestamp(heartbeatAgeMs) }),
    metadata: { name: "a", creationTimestamp: getTimestamp(ageMs) },
  };
  const state = { settings, api: { nodes: [node], csrs: [], now: NOW, clockSkewMs: 0 }, history: { attempts } };
  const domain = { uuid: "u", state: "running", isActive: true };
  const waits = getNodeWaits(state, { hostname: "a", domain, context: { host: {} } });
  expect(waits[0]?.state).toEqual(expected && expect.stringContaining(expected));
});
