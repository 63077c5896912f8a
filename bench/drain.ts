// Drains every Node in turn, compared with a loop of `kubectl drain` and `kubectl uncordon`.
import assert from "node:assert";
import type { Client } from "../kubernetes/client.ts";
import { DEPLOYMENT, POD } from "../kubernetes/kinds.ts";
import { DISRUPTION_BUDGET, type DisruptionBudget } from "../operations/drain/budgets.ts";
import { buildAppBudget, buildAppWorkload, watchAvailability } from "../sandbox/availability.ts";
import { buildNode } from "../sandbox/nodes.ts";
import { waitUntil } from "../sandbox/processes.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample, timeProcess } from "./measure.ts";
import { createEnvironment, Stack } from "./stack.ts";

const PODS_PER_NODE = 30;
const REPLICAS = 10;
const POD_DELAYS = { startupMs: 500, shutdownMs: 100 };

const PROCEDURE = { token: "bench", forEach: { kind: "Node" }, overrides: [{ drain: { node: "${item.name}" } }] };
const KUBECTL_LOOP = `for node in $(kubectl get nodes -o name); do
  kubectl drain "$node" --ignore-daemonsets
  kubectl uncordon "$node"
done`;

export const runJob: Job = (scale) => {
  const nodeCount = 10 * scale;
  const runbook = (): Promise<Sample> =>
    measureDrain(nodeCount, async (directory) => {
      const stack = await Stack.create(directory, "runbook", { procedures: { drain: PROCEDURE } });
      return stack.run("up", { measuresMemory: true });
    });
  const kubectl = (): Promise<Sample> =>
    measureDrain(nodeCount, (directory) =>
      timeProcess(["sh", "-ec", KUBECTL_LOOP], { env: createEnvironment(directory) }),
    );
  return compareCandidates(`drain, ${nodeCount} nodes`, { runbook }, scale === 1 ? { kubectl } : {});
};

/** Runs `drainNodes` on a new cluster. Throws unless every pod was replaced within its budget. */
function measureDrain(nodeCount: number, drainNodes: (directory: string) => Promise<Sample>): Promise<Sample> {
  const nodes = generateNames("node", nodeCount).map((name) => buildNode(name));
  const apps = generateNames("app", (nodeCount * PODS_PER_NODE) / REPLICAS);
  const objects = apps.flatMap((name) => [
    buildAppWorkload(DEPLOYMENT, name, { spec: { replicas: REPLICAS }, ...POD_DELAYS }),
    buildAppBudget(name, { maxUnavailable: 1 }),
  ]);
  return withSandbox({ nodes, objects }, async ({ client }, directory) => {
    await waitUntil("every pod is ready", () => areBudgetsSatisfied(client), 600_000);
    const originalUids = await listPodUids(client);
    const watch = await watchAvailability(client);
    const sample = await drainNodes(directory);
    const minReadyCount = Math.min(...Object.values(await watch.stop()));
    assert.equal(minReadyCount, REPLICAS - 1, "The lowest count of ready pods differs from the budgets' minimum.");
    assert(originalUids.isDisjointFrom(await listPodUids(client)), "A pod was not evicted.");
    const availability = `at least ${minReadyCount} of ${REPLICAS} pods ready`;
    return { ...sample, note: [sample.note, availability].filter(Boolean).join("; ") };
  });
}

async function areBudgetsSatisfied(client: Client): Promise<boolean> {
  const { items } = await client.list<DisruptionBudget>(DISRUPTION_BUDGET);
  return items.every(({ status }) => status?.currentHealthy === REPLICAS);
}

async function listPodUids(client: Client): Promise<Set<string>> {
  const { items } = await client.list({ ...POD, isMetadataOnly: true });
  return new Set(items.map(({ metadata }) => metadata.uid));
}
