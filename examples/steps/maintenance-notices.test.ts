import { buildObject, planStep, runStep, startTestCluster, verifyStep } from "pulumi-runbooks/testing";
import { afterAll, expect, test } from "vitest";
import maintenanceNotices from "./maintenance-notices.ts";

const config = { namespace: "default", deployment: "web", text: "Read-only until 06:00" };
const labels = { app: "web" };
const deployment = {
  apiVersion: "apps/v1",
  kind: "Deployment",
  metadata: { namespace: "default", name: "web" },
  spec: {
    selector: { matchLabels: labels },
    template: { metadata: { labels }, spec: { containers: [{ name: "web", image: "example.com/web" }] } },
  },
};

const cluster = await startTestCluster({ objects: [deployment] });
afterAll(() => cluster.stop());

test("rolls the Deployment only after the notice exists", async () => {
  const plan = await planStep(maintenanceNotices, config, { notice: undefined, app: buildObject(deployment) });
  expect(plan.changes).toMatchObject([
    { verb: "create", object: "ConfigMap default/web-notice", isDue: true },
    { verb: "patch", object: "Deployment default/web", isDue: false },
  ]);
});

test("passes the fault harness", { timeout: 300_000 }, async () => {
  await verifyStep(maintenanceNotices, { cluster, config });
});

test("publishes the notice", { timeout: 60_000 }, async () => {
  await runStep(maintenanceNotices, { cluster, config });
  const notice = await cluster.get({ apiVersion: "v1", kind: "ConfigMap", namespace: "default", name: "web-notice" });
  expect(notice?.data).toEqual({ text: config.text });
});
