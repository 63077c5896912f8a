// Each section for plain objects, compared with the equivalent kubectl commands, which make no checks.
import { NAMESPACE } from "../kubernetes/kinds.ts";
import { ARGO_CRDS } from "../sandbox/argocd.ts";
import type { EtcdKeys } from "../sandbox/etcd.ts";
import { simulateLoadBalancers } from "../sandbox/ingress.ts";
import { buildManifest, createObjects } from "../sandbox/manifests.ts";
import { waitUntilIdle, withSandbox } from "./cluster.ts";
import { compareCandidates, type Job, timeProcess } from "./measure.ts";
import { buildSectionCases, SECTION_NAMES, waitForRollouts } from "./section-cases.ts";
import { createEnvironment, forEachInterface, Stack } from "./stack.ts";

export const runJob: Job = (scale) =>
  withSandbox({ crds: ARGO_CRDS, simulators: [simulateLoadBalancers] }, async (sandbox, directory) => {
    const { client } = sandbox;
    const count = 3 * scale;
    const emptyCluster = await sandbox.saveObjects();
    for (const section of SECTION_NAMES) {
      const id = section.toLowerCase();
      const { objects, entries, script } = buildSectionCases(id, count)[section];
      let initialObjects: EtcdKeys | undefined;
      // Only the first run waits for rollouts, which take over a minute for 300 Deployments.
      const prepareRun = async (): Promise<void> => {
        await sandbox.restoreObjects(initialObjects ?? emptyCluster);
        if (!initialObjects) {
          await createObjects(client, buildManifest(NAMESPACE, id), ...objects);
          await waitForRollouts(client);
          initialObjects = await sandbox.saveObjects();
        }
        await waitUntilIdle();
      };
      await compareCandidates(
        `${section}, ${count} objects`,
        forEachInterface(async (interfaceName) => {
          const stack = await Stack.create(directory, interfaceName, { [section]: entries });
          await prepareRun();
          return stack.run("up");
        }),
        {
          async kubectl() {
            await prepareRun();
            return timeProcess(["sh", "-ec", script], { env: createEnvironment(directory) });
          },
        },
      );
    }
  });
