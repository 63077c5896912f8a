import { expect, test } from "vitest";
import { findFailedContainer, findStartError, hasRunningContainer } from "../../../operations/job/pods.ts";

const JOB = { kind: "Job", metadata: { name: "job", uid: "job-uid" } };
const buildPod = (status, spec = {}) => ({
  kind: "Pod",
  metadata: { name: "pod", uid: "pod-uid", creationTimestamp: "" },
  spec: { containers: [{ name: "main" }], ...spec },
  status: { phase: "Pending", ...status },
});
const buildWaitingPod = (reason, message) =>
  buildPod({ containerStatuses: [{ name: "main", state: { waiting: { reason, message } } }] });
const buildEvent = (uid, reason, message) => ({ involvedObject: { uid }, reason, message });
const MISSING_SECRET = buildEvent("pod-uid", "FailedMount", 'volume "tls": secret "tls" not found');
const RUNNING = { name: "main", state: { running: {} } };

test.for([
  [true, "a failed pull", [buildWaitingPod("ImagePullBackOff")], []],
  [true, "a missing Secret of a variable", [buildWaitingPod("CreateContainerConfigError", "secret not found")], []],
  [true, "a missing Secret of a volume", [buildWaitingPod("ContainerCreating")], [MISSING_SECRET]],
  [true, "a denied pod", [], [buildEvent("job-uid", "FailedCreate", "is forbidden: violates PodSecurity")]],
  [false, "a rate-limited pull", [buildWaitingPod("ErrImagePull", "pull QPS exceeded")], []],
  [false, "an exhausted quota", [], [buildEvent("job-uid", "FailedCreate", "is forbidden: exceeded quota")]],
  [false, "an Event of another Job", [], [buildEvent("other-uid", "FailedCreate", "is forbidden")]],
  [false, "an Event before the start", [buildPod({ containerStatuses: [RUNNING] })], [MISSING_SECRET]],
])("findStartError returns %s for %s", ([expected, , pods, events]) => {
  expect(findStartError(JOB, pods, events) !== undefined).toBe(expected);
});

test("a sidecar is neither running work nor the cause of a failure", () => {
  const spec = { initContainers: [{ name: "proxy", restartPolicy: "Always" }] };
  expect(hasRunningContainer(buildPod({ initContainerStatuses: [{ ...RUNNING, name: "proxy" }] }, spec))).toBe(false);
  const buildExit = (name, exitCode) => [{ name, state: { terminated: { exitCode } } }];
  const status = {
    phase: "Failed",
    initContainerStatuses: buildExit("proxy", 143),
    containerStatuses: buildExit("main", 2),
  };
  expect(findFailedContainer([buildPod(status, spec)])).toMatchObject({ container: "main", exitCode: 2 });
});
