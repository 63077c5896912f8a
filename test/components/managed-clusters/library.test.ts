import { expect, test } from "vitest";
import { csrState, isHttpsUrl, setCondition } from "../../../components/managed-clusters/library.ts";
import { computeStatus } from "../../../kubernetes/status/compute.ts";

test.for([
  ["https://127.0.0.1:6443", true],
  ["https://[::1]/api", true],
  ["HTTPS://hub.example.test", true],
  ...["", "/path/path/path", "http://127.0.0.1:8080", "https:", "https://", "https:foo", "https:///p"].map((url) => [
    url,
    false,
  ]),
  ...[" https://a", "https://a ", "https://a\nb", "https://\\a", "https://:6443", "https://a:99999"].map((url) => [
    url,
    false,
  ]),
])("%j is an HTTPS URL: %s", ([url, isValid]) => expect(isHttpsUrl(url)).toBe(isValid));

test("lastTransitionTime has whole seconds, and changes only with the status", () => {
  const setStatus = (status, stored, now) => setCondition(stored, { type: "a", status, reason: "Why" }, now);
  const first = setStatus("True", undefined, 1500);
  expect(first).toEqual([
    { type: "a", status: "True", reason: "Why", message: "", lastTransitionTime: "1970-01-01T00:00:01Z" },
  ]);
  expect([setStatus("True", first, 9000), setStatus("False", first, 9000)[0].lastTransitionTime]).toEqual([
    first,
    "1970-01-01T00:00:09Z",
  ]);
});

test.for([
  [undefined, "pending"],
  [{ conditions: [{ type: "Approved" }] }, "approved"],
  [{ conditions: [{ type: "Approved", status: "True" }], certificate: "x" }, "issued"],
  [{ conditions: [{ type: "Denied", status: "True" }] }, "denied"],
  [
    {
      conditions: [
        { type: "Failed", status: "True" },
        { type: "Approved", status: "True" },
      ],
    },
    "failed",
  ],
  [{ conditions: [{ type: "Other", status: "True" }] }, "pending"],
])("a CSR with the status %j is %s", ([status, state]) => expect(csrState({ status })).toBe(state));

test("a cluster whose acceptance has the reason Error, as on old hubs, is not ready", () => {
  const conditions = ["HubAcceptedManagedCluster", "ManagedClusterJoined", "ManagedClusterConditionAvailable"].map(
    (type) => ({ type, status: "True", reason: "Error" }),
  );
  const cluster = {
    apiVersion: "cluster.open-cluster-management.io/v1",
    kind: "ManagedCluster",
    metadata: {},
    status: { conditions },
  };
  expect(computeStatus(cluster).message).toMatch(/HubAccepted.*Error/);
});
