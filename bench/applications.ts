// A tree of Applications whose syncs all fail on an immutable Job.
import assert from "node:assert";
import { join } from "node:path";
import type { Application } from "../integrations/argocd/application.ts";
import { APPLICATION } from "../kubernetes/kinds.ts";
import { buildPatchRequest } from "../kubernetes/objects.ts";
import { buildApplicationSpec, buildRepositoryDirectories, buildSyncPolicy } from "../sandbox/edge/releases.ts";
import { buildJob } from "../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../sandbox/manifests.ts";
import { waitUntil } from "../sandbox/processes.ts";
import { isSyncedAndHealthy } from "../sandbox/sandbox.ts";
import { withSandbox } from "./cluster.ts";
import { compareCandidates, generateNames, type Job, type Sample, timeProcess } from "./measure.ts";
import { createEnvironment, forEachInterface, Stack } from "./stack.ts";

const LAYOUT = { targetEnv: "argocd", isMultiSource: true, followsBranch: false };
const ARGO = { argoNamespace: "argocd", tracking: "annotation", waveDelaySeconds: 2 } as const;

export const runJob: Job = async (scale) => {
  const names = generateNames("service", 4 * scale);
  const script = `source ${join(import.meta.dirname, "argocd.sh")}; TARGET_ENV=argocd
    kubectl -n shop delete job ${names.join(" ")} --wait=false; resync ${names.join(" ")}; await_all ${names.length + 1}`;
  const sections = { applications: { shop: { root: "argocd/root-app" } } };
  await compareCandidates(
    `Argo CD recovery, ${names.length} immutable Jobs`,
    forEachInterface((interfaceName) =>
      withStuckTree(names, async (directory) => (await Stack.create(directory, interfaceName, sections)).run("up")),
    ),
    {
      kubectl: () =>
        withStuckTree(names, (directory) =>
          timeProcess(["bash", "-ec", script], { env: createEnvironment(directory) }),
        ),
    },
  );
};

function withStuckTree(names: string[], repair: (directory: string) => Promise<Sample>): Promise<Sample> {
  return withSandbox({ argo: ARGO }, async (sandbox, directory) => {
    const { client, repository } = sandbox;
    const countApplications = async (predicate: (app: Application) => unknown): Promise<number> =>
      (await sandbox.listApplications()).filter(predicate).length;
    const [before, after] = ["v1", "v2"].map((version) => {
      const children = names.map((name) => {
        const manifests = [buildJob(`shop/${name}`, `sandbox.test/job:${version}`)];
        return [name, { wave: 0, namespace: "shop", manifests, syncPolicy: buildSyncPolicy(5) }] as const;
      });
      repository.commit(
        version,
        buildRepositoryDirectories(Object.fromEntries(children), LAYOUT, repository.url, version),
      );
      return {
        ...buildApplicationSpec(LAYOUT, repository.url, "root-app", version, "argocd"),
        syncPolicy: buildSyncPolicy(5),
      };
    });
    await createObjects(client, buildManifest(APPLICATION, "argocd/root-app", { spec: before }));
    await waitUntil("v1 is installed", async () => (await countApplications(isSyncedAndHealthy)) > names.length);
    const root = (await sandbox.listApplications()).find(({ metadata }) => metadata.name === "root-app");
    assert(root, "Application argocd/root-app does not exist.");
    await client.write(buildPatchRequest(root, { spec: after }));
    const isStuck = ({ status }: Application): unknown => status?.operationState?.message?.includes("immutable");
    await waitUntil("v2 is stuck", async () => (await countApplications(isStuck)) === names.length);

    return {
      ...(await repair(directory)),
      note: `${await countApplications((app) => !isSyncedAndHealthy(app))} not ready`,
    };
  });
}
