import { expect, test } from "vitest";
import { planDrainForRemoval } from "../../../operations/drain/removal.ts";

const OPTIONS = { scope: "", isKubeletRunning: true };
const CORDONED_NODE = { kind: "Node", metadata: { name: "a" }, spec: { unschedulable: true } };
const buildPod = (name, metadata = {}, nodeName = "a", phase = "Running") => ({
  kind: "Pod",
  metadata: { name, ...metadata },
  spec: { nodeName },
  status: { phase },
});

test("a drain cordons the Node first, and evicts only its running pods that can be rescheduled", () => {
  const pods = [
    buildPod("app"),
    buildPod("agent", { ownerReferences: [{ apiVersion: "apps/v1", kind: "DaemonSet", controller: true }] }),
    buildPod("static", { annotations: { "kubernetes.io/config.mirror": "" } }),
    buildPod("other-node", {}, "b"),
    buildPod("completed", {}, "a", "Succeeded"),
    buildPod("terminating", { deletionTimestamp: "2030-01-01T12:00:00Z" }),
  ];
  const { actions, waits } = planDrainForRemoval({ kind: "Node", metadata: { name: "a" } }, pods, OPTIONS);
  expect(actions.map(({ object, isDue }) => [object, isDue])).toEqual([
    ["Node a", true],
    ["Pod app", false],
  ]);
  expect(waits.map(({ object }) => object)).toEqual(["Pod terminating"]);
});

test("a replacement pod that returns to the cordoned Node does not prolong the drain", () => {
  const pods = [
    buildPod("original", { creationTimestamp: "2030-01-01T11:00:00Z" }),
    buildPod("replacement", { creationTimestamp: "2030-01-01T12:00:01Z" }),
  ];
  const firstEvictionAt = Date.parse("2030-01-01T12:00:00Z");
  const { actions } = planDrainForRemoval(CORDONED_NODE, pods, { ...OPTIONS, firstEvictionAt });
  expect(actions.map(({ object }) => object)).toEqual(["Pod original"]);
});

test("an owner that is not the pod's controller neither exempts nor recreates the pod", () => {
  const pod = buildPod("app", { ownerReferences: [{ apiVersion: "apps/v1", kind: "DaemonSet" }] });
  pod.spec.volumes = [{ emptyDir: {} }];
  expect(planDrainForRemoval(CORDONED_NODE, [pod], OPTIONS).actions[0].reason).toMatch(
    /no controller recreates.*emptyDir/,
  );
});
