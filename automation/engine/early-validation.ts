// Reports errors in a stack file without the engine, which needs over a second to start the program. Returns errors
// only if the program would report the same errors and restore no override. Otherwise returns none, and the CLI starts
// the engine.
import { dirname } from "node:path";
import { SECTIONS } from "../../components/registry.ts";
import { type ClusterConfig, clusterSchema } from "../../config/cluster-schema.ts";
import { hasClusterFrom } from "../../config/defaults.ts";
import { loadStackConfig, type StackConfig } from "../../config/load.ts";
import { getShortStackName, readStackFile } from "../../config/project.ts";
import { parseSection } from "../../config/schema.ts";
import type { EntryStep } from "../../config/steps.ts";
import { type Diagnostic, getDiagnostics } from "../../lib/diagnostics.ts";
import { getErrors } from "../../reconciler/plan.ts";
import { hasDefaultProgram, type StackFile } from "./stack-file.ts";

export async function validateWithoutEngine(file: StackFile, isPreview: boolean): Promise<Diagnostic[]> {
  const stackConfig =
    hasDefaultProgram(file.project) && (await loadConfigIfParsedIdentically(file).catch(() => undefined));
  if (!stackConfig) return [];
  const { entries, diagnostics: errors } = stackConfig;
  let cluster: ClusterConfig | undefined;
  try {
    if (stackConfig.declaresCluster || entries.some(({ isStandalone }) => !isStandalone))
      cluster = parseSection("cluster", clusterSchema, stackConfig.cluster);
  } catch (error) {
    errors.push(...getDiagnostics(error));
  }
  // For a valid file, the schemas are the only cost: nothing else is imported, and no request is sent.
  const validations = entries.map(async ({ metadata, name, config }) => {
    parseSection(name, (await metadata.load()).definition.schema, config);
  });
  const schemaResults = await Promise.allSettled(validations);
  if (errors.length === 0 && schemaResults.every(({ status }) => status === "fulfilled")) return [];

  const { resolveSteps } = await import("../../config/steps.ts");
  const originalCwd = process.cwd();
  // Paths in the config are relative to the program's directory.
  process.chdir(dirname(file.project.main));
  try {
    const { steps, diagnostics } = await resolveSteps(entries, `${file.project.name}/${getShortStackName(file.stack)}`);
    errors.push(...diagnostics);
    return errors.length > 0 && (await hasNoPreflightErrorsOrOverrides(cluster, steps, isPreview)) ? errors : [];
  } catch (error) {
    return [...errors, ...getDiagnostics(error)];
  } finally {
    process.chdir(originalCwd);
  }
}

/** Whether the preflight would find no further error and no override to restore. Throws if the connection fails. */
async function hasNoPreflightErrorsOrOverrides(
  cluster: ClusterConfig | undefined,
  steps: EntryStep[],
  isPreview: boolean,
): Promise<boolean> {
  const { planSteps } = await import("../../reconciler/planner.ts");
  const { openSession, verifyCluster } = await import("../../reconciler/session.ts");
  const session = cluster && (await openSession(cluster));
  const { standalone = [], inCluster = [] } = Object.groupBy(steps, ({ entry }) =>
    entry.isStandalone ? "standalone" : "inCluster",
  );
  const results = await Promise.all([
    planSteps(undefined, standalone, isPreview),
    ...(session ? [planSteps(session, inCluster, isPreview)] : []),
  ]);
  const planErrors = results.flatMap((result) => result.steps).flatMap(({ plan }) => getErrors(plan));
  const errors = [...planErrors, ...(await verifyCluster(session, cluster?.id))];
  return errors.length === 0 && results.every(({ overriddenObjects }) => overriddenObjects.length === 0);
}

/** Undefined if the engine might pass other values to the program. */
async function loadConfigIfParsedIdentically({ project, path }: StackFile): Promise<StackConfig | undefined> {
  const { sections, environment } = await readStackFile(project, path);
  // The program parses a string section as JSON, and an empty section as `{}`.
  const hasStringSection = Object.values(sections).some((value) => value === null || typeof value === "string");
  if (environment || hasStringSection || !isParsedIdenticallyByEngine(sections)) return undefined;
  const config = await loadStackConfig(SECTIONS, { sections });
  return config.references.length > 0 || hasClusterFrom(config.cluster) ? undefined : config;
}

/** Only the engine can decrypt a secret, and its YAML parser treats numbers such as 1.10 and 1_000 differently. */
function isParsedIdenticallyByEngine(value: unknown): boolean {
  if (typeof value === "number") return Number.isSafeInteger(value);
  if (typeof value === "string") return !/^[-+]?(\d+_[\d_]*|0b[01]+)$/.test(value);
  if (typeof value !== "object" || value === null) return true;
  return !("secure" in value) && Object.values(value).every(isParsedIdenticallyByEngine);
}
