// The edge upgrade, with a new stuck cluster for each run.
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { JOB } from "../kubernetes/kinds.ts";
import { IMAGE_PATH } from "../sandbox/edge/dkam.ts";
import type { Orchestrator } from "../sandbox/edge/orchestrator.ts";
import type { Release } from "../sandbox/edge/releases.ts";
import { isSyncedAndHealthy } from "../sandbox/sandbox.ts";
import { getFirstWriteSeconds, withStuckUpgrade } from "./cluster.ts";
import { compareCandidates, type Job, type Sample, timeProcess, withTemporaryDirectory } from "./measure.ts";
import { settings } from "./settings.ts";
import { createEmptyProgramCandidate, createEnvironment, forEachInterface, type Sections, Stack } from "./stack.ts";
import { writeStubs } from "./stubs.ts";
import { EMPTY_PROGRAM } from "./targets.ts";

const APPLICATIONS = 14;

export function buildEdgeSections({ envFile, controlPlane }: Orchestrator): Sections {
  return {
    edgeUpgrade: { envFile, artifactsDir: controlPlane.directory, allowAdmissionPause: true, bootAddress: "127.0.0.1" },
  };
}

export const runJob: Job = (scale) => withTemporaryDirectory((directory) => compareUpgrades(scale, directory));

async function compareUpgrades(scale: number, emptyProgramDirectory: string): Promise<void> {
  // Neither script rotates the certificate, so both need cert-manager to reissue it.
  const options = {
    certManagerReissues: true,
    extraApplications: APPLICATIONS * (scale - 1),
    transformChildApplications: removeLargeConfig,
  };
  const timeUpgrade = (run: (edge: Orchestrator, directory: string) => Promise<Sample>): Promise<Sample> =>
    withStuckUpgrade(options, async (edge, directory) => ({
      ...(await run(edge, directory)),
      note: await describeEndState(edge),
    }));
  const timeScript = (file: string): Promise<Sample> =>
    timeUpgrade((edge, directory) => {
      copyFileSync(edge.envFile, join(directory, ".env"));
      const env: NodeJS.ProcessEnv = { ...createEnvironment(directory), APPLICATIONS: String(APPLICATIONS * scale) };
      env.PATH = `${writeStubs(join(directory, "stubs"))}:${env.PATH}`;
      // Unlike a run, a script sends no refresh request, so a write that Argo CD's cache loses would stall it for minutes.
      return edge.waitWithArgoResync(timeProcess(["bash", file], { cwd: directory, env }));
    });

  const { script } = settings;
  await compareCandidates(
    `Edge upgrade, ${APPLICATIONS * scale} Applications`,
    forEachInterface((interfaceName) =>
      timeUpgrade(async (edge, directory) => {
        const stack = await Stack.create(directory, interfaceName, buildEdgeSections(edge));
        const { seconds, startedAt } = await stack.run("up");
        return { seconds, firstWriteSeconds: getFirstWriteSeconds(edge.controlPlane, startedAt) };
      }),
    ),
    {
      kubectl: () => timeScript(join(import.meta.dirname, "edge-upgrade.sh")),
      ...(script && scale === 1 && { "fix-ha-proxy.sh": () => timeScript(script) }),
      // The baseline of the first write.
      ...(scale === 1 && { [EMPTY_PROGRAM]: createEmptyProgramCandidate(emptyProgramDirectory, true) }),
    },
  );
}

/** fix-ha-proxy.sh syncs without the Application's options, so it may not be able to apply this object. */
function removeLargeConfig(children: Release): void {
  for (const child of Object.values(children))
    child.manifests = child.manifests.filter(({ metadata }) => metadata.name !== "large-config");
}

async function describeEndState(edge: Orchestrator): Promise<string> {
  const unready = (await edge.listApplications()).filter((app) => !isSyncedAndHealthy(app));
  const unrelatedJob = await edge.client.get({ ...JOB, namespace: "ns-label", name: "nightly-backup" });
  const isCurrent = edge.dkam.files
    .get(IMAGE_PATH)
    ?.body.equals(readFileSync(join(edge.controlPlane.directory, "signed_ipxe.efi")));
  return `${unready.length} not ready, running Job ${unrelatedJob ? "kept" : "destroyed"}, image ${isCurrent ? "current" : "stale"}`;
}
