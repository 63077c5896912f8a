// The default program in the host process, which is idle while the engine boots.
import { clusterSchema } from "../config/cluster-schema.ts";
import { hasClusterFrom } from "../config/defaults.ts";
import { loadStackConfig } from "../config/load.ts";
import { loadProject, readStackFile } from "../config/project.ts";
import { parseSection } from "../config/schema.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { toConnection } from "../pulumi/cluster.ts";
import { Program } from "../pulumi/program.ts";
import { isDryRun } from "../pulumi/sdk.ts";
import { openSession } from "../reconciler/session.ts";
import { provider } from "./provider.ts";
import { loadStep, SECTIONS } from "./registry.ts";
import { declareStack } from "./stack.ts";

/** Starts to import the sections of the stack file and to connect to its cluster, and returns the program. */
export function preloadProgram(stackFilePath: string | undefined): () => Promise<unknown> {
  // The program reads the config from the engine, and reports its errors.
  const preload = stackFilePath ? preloadStack(stackFilePath).catch(() => undefined) : undefined;
  return async () => {
    const earlySession = await preload;
    Program.getCurrent(loadStep).earlySession = earlySession;
    // The provider connects second, so that an interactive credential plugin can reuse its token.
    if (!isDryRun())
      earlySession?.session.then(
        () => provider.preconnect(toConnection(earlySession.config)),
        () => {},
      );
    return declareStack();
  };
}

async function preloadStack(stackFilePath: string): Promise<Program["earlySession"]> {
  const { sections } = await readStackFile(await loadProject("."), stackFilePath);
  const { entries, cluster, declaresCluster, diagnostics } = await loadStackConfig(SECTIONS, { sections });
  for (const metadata of new Set(entries.map(({ metadata }) => metadata))) metadata.load().catch(() => {});
  const usesCluster = declaresCluster || entries.some(({ isStandalone }) => !isStandalone);
  if (!usesCluster || diagnostics.length > 0 || hasClusterFrom(cluster)) return undefined;
  // An empty value must not select the ambient cluster.
  if ("cluster" in sections && !isPlainObject(sections.cluster)) return undefined;
  // A secret or a reference is an object in the file, so the schema rejects it.
  const config = parseSection("cluster", clusterSchema, cluster);
  const session = openSession(config);
  session.catch(() => {});
  return { config, session };
}
