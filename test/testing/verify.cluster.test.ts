// The fault harness on steps for Kubernetes.
import { existsSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { buildManifest, buildSchemalessCrd } from "../../sandbox/manifests.ts";
import { runStep, startTestCluster, verifyStep } from "../../testing/index.ts";
import * as steps from "./cluster-steps.ts";

const WIDGET = { apiVersion: "example.com/v1", kind: "Widget" };
const labels = { app: "web" };
const template = { metadata: { labels }, spec: { containers: [{ name: "web", image: "example.com/web" }] } };
const deployment = buildManifest({ apiVersion: "apps/v1", kind: "Deployment" }, "default/web", {
  spec: { replicas: 1, selector: { matchLabels: labels }, template },
});

let cluster;
beforeAll(async () => {
  const objects = [buildManifest(WIDGET, "first"), buildSchemalessCrd(WIDGET, "widgets", "Cluster"), deployment];
  cluster = await startTestCluster({ objects });
});
afterAll(async () => {
  await cluster.stop();
  expect(existsSync(cluster.kubeconfig)).toBe(false);
});

test("a step with an override is killed at each write, and the caller's objects are restored", async () => {
  const { uid } = (await cluster.get(steps.APP)).metadata;
  const objects = [buildManifest(WIDGET, "second")];
  const { crashPoints } = await verifyStep(steps.withOverride, { cluster, objects, config: {} });
  expect(crashPoints).toEqual(
    ["POST configmaps/marker", "scale down deployments/web", "scale up deployments/web"].flatMap((write) => [
      `up: before ${write} #1`,
      `up: after ${write} #1`,
    ]),
  );
  expect(await cluster.get(steps.MARKER)).toBeUndefined();
  expect(await cluster.get(steps.APP)).toMatchObject({ metadata: { uid }, spec: { replicas: 1 } });
  expect(await cluster.list(WIDGET)).toMatchObject([{ metadata: { name: "first" } }]);
});

test.for([
  ["earlyMarker", "crash-safety", /after POST configmaps\/marker.*default\/web\.spec\.replicas: expected 2, actual 1/s],
  ["withRunId", "idempotence", /is not idempotent.*ConfigMap default\/marker/s],
  ["unlistedChange", "preview", /preview did not list.*does not cover: patch Deployment default\/web/s],
  ["writingInObserve", "preview", /writes in observe.*patch deployments\/web/s],
])("verifyStep rejects the step %s", async ([name, check, message]) => {
  const error = await verifyStep(steps[name], { cluster, config: {} }).catch((cause) => cause);
  expect(error).toMatchObject({ check, message: expect.stringMatching(message) });
});

test("runStep changes the cluster, and requires a cluster", async () => {
  await runStep(steps.withOverride, { cluster, config: {} });
  expect((await cluster.get(steps.MARKER)).data).toEqual({ value: "1" });
  await cluster.patch(steps.MARKER, { data: { value: "2" } });
  expect((await cluster.get(steps.MARKER)).data).toEqual({ value: "2" });
  await cluster.delete(steps.MARKER);
  expect(await cluster.get(steps.MARKER)).toBeUndefined();
  await expect(runStep(steps.withOverride, { config: {} })).rejects.toMatchObject({ check: "setup" });
});
