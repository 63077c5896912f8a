// Joins a fleet whose clusters have all registered, with a new hub for each run.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import pLimit from "p-limit";
import { MANAGED_CLUSTER } from "../components/managed-clusters/api.ts";
import { computeStatus } from "../kubernetes/status/compute.ts";
import { SimulatedHub } from "../sandbox/managed-clusters/hub.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample, timeProcess } from "./measure.ts";
import { createEnvironment, forEachInterface, Stack } from "./stack.ts";

const DEFAULTS = { clusterSet: "edge", labels: { region: "west" }, taints: ["example.com/new:NoSelectIfNew"] };
const SCRIPT_TIMEOUT_SECONDS = 60;

export const runJob: Job = async (scale) => {
  const names = generateNames("site", 100 * scale);
  const script = ["bash", join(import.meta.dirname, "fleet.sh")];
  await compareCandidates(
    `Joining ${names.length} clusters`,
    forEachInterface((interfaceName) =>
      withNewHub(names, async (directory) => {
        const file = join(directory, "sites.csv");
        writeFileSync(file, ["name,urls", ...names.map((name) => `${name},https://${name}.example.com`)].join("\n"));
        const stack = await Stack.create(directory, interfaceName, { managedClusters: { file, defaults: DEFAULTS } });
        const sample = await stack.run("up", { measuresMemory: true });
        const { seconds } = await stack.runNoOpPreview();
        return { ...sample, note: `${sample.note}, no-op preview ${seconds.toFixed(1)} s` };
      }),
    ),
    {
      kubectl: () =>
        withNewHub(names, (directory) =>
          timeProcess(script, {
            env: createEnvironment(directory),
            input: names.join("\n"),
            timeoutSeconds: SCRIPT_TIMEOUT_SECONDS,
          }),
        ),
    },
  );
};

async function withNewHub(names: string[], joinAll: (directory: string) => Promise<Sample>): Promise<Sample> {
  const hub = await SimulatedHub.create();
  const { crds, objects, simulator } = hub;
  return withSandbox({ crds, objects, simulators: [simulator] }, async ({ controlPlane, client }, directory) => {
    await hub.attach(controlPlane);
    await pLimit(8).map(names, (name) => hub.register(name));
    const sample = await joinAll(directory);
    const available = (await client.list(MANAGED_CLUSTER)).items.filter(
      (cluster) => computeStatus(cluster).state === "Current",
    );
    return { ...sample, note: [`${available.length} available`, sample.note].filter(Boolean).join(", ") };
  }).finally(() => hub.close());
}
