import { existsSync, statSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { createWarning, formatDiagnostic } from "../../lib/diagnostics.ts";
import { getCachePath } from "../../lib/home.ts";
import { spawnPulumi } from "../../pulumi/spawn.ts";

/** Older engines probe a provider with a gRPC call that Node 26 rejects, and then retry for 10 s. */
const MIN_PULUMI_VERSION = "3.143.0";

/** `isPinned` is true for the sandbox's engine. */
export function findPulumi({ PATH }: NodeJS.ProcessEnv): { directory: string; isPinned: boolean } | undefined {
  const directory = PATH?.split(delimiter).find((candidate) => existsSync(join(candidate, "pulumi")));
  return directory === undefined ? undefined : { directory, isPinned: directory.includes("/pulumi-runbooks/tools-") };
}

export async function warnAboutOldPulumi(): Promise<void> {
  // The launchers of the sandbox's pinned engine answer the probe. The operation itself reports a missing `pulumi`.
  const pulumi = findPulumi(process.env);
  if (pulumi?.isPinned !== false) return;
  // `pulumi version` takes as much CPU time as the start of the engine, so the last supported executable is recorded.
  const { dev, ino, ctimeMs } = statSync(join(pulumi.directory, "pulumi"));
  const executableId = [dev, ino, ctimeMs].join();
  const recordPath = getCachePath("supported-pulumi");
  if ((await readFile(recordPath, "utf8").catch(() => "")) === executableId) return;
  const version = /\d+\.\d+\.\d+/.exec((await spawnPulumi(["version"])).stdout)?.[0];
  if (!version) return;
  if (version.localeCompare(MIN_PULUMI_VERSION, "en", { numeric: true }) >= 0)
    return mkdir(dirname(recordPath), { recursive: true })
      .then(() => writeFile(recordPath, executableId))
      .catch(() => {});
  const message = `Pulumi ${version} is older than ${MIN_PULUMI_VERSION}, the oldest version that works with Node 26. Each run stalls for at least 10 s.`;
  const warning = createWarning("engine/outdated", message, "Upgrade Pulumi: https://www.pulumi.com/docs/install/");
  console.error(`Warning: ${formatDiagnostic(warning)}`);
}
