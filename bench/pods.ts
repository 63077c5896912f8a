// Pods without a kubelet. With managed fields and status, each is about as large as a pod of a real chart.
import pLimit from "p-limit";
import type { Client } from "../kubernetes/client.ts";
import { POD } from "../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../sandbox/manifests.ts";
import { generateNames } from "./measure.ts";

const CONTAINERS = ["main", "sidecar"];
const STARTED_AT = "2027-01-01T00:00:00Z";

export async function createPods(client: Client, app: string, count: number): Promise<void> {
  const env = generateNames("SETTING", 20).map((name) => ({ name, value: `the value of ${name}` }));
  const containers = CONTAINERS.map((name) => ({ name, image: `sandbox.test/${name}:1.0.0`, env }));
  const fields = { metadata: { labels: { app } }, spec: { containers } };
  await pLimit(8).map(generateNames(app, count), (name) =>
    createObjects(client, buildManifest(POD, `default/${name}`, fields)),
  );
}

export async function markPodsReady(client: Client, app: string, count: number): Promise<void> {
  const status = {
    phase: "Running",
    conditions: ["PodScheduled", "Initialized", "ContainersReady", "Ready"].map((type) => ({
      type,
      status: "True",
      lastTransitionTime: STARTED_AT,
    })),
    containerStatuses: CONTAINERS.map((name) => ({
      name,
      ready: true,
      imageID: `sha256:${"0".repeat(64)}`,
      state: { running: { startedAt: STARTED_AT } },
    })),
  };
  await pLimit(8).map(generateNames(app, count), (name) =>
    client.write({
      verb: "patch",
      ref: { ...POD, namespace: "default", name },
      subresource: "status",
      body: { status },
    }),
  );
}
