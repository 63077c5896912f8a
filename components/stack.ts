import { channel } from "node:diagnostics_channel";
import { RunbookError, throwError } from "../lib/diagnostics.ts";
import { Barrier, selectBarrierLists } from "../pulumi/barrier.ts";
import { Program } from "../pulumi/program.ts";
import * as pulumi from "../pulumi/sdk.ts";
import type { StepDefinition } from "../sdk/types.ts";
import { Cluster, type ClusterArgs } from "./cluster.ts";
import { createRegistry, SECTIONS_CHANNEL } from "./custom-steps.ts";
import { loadStep } from "./registry.ts";
import { Runbook } from "./runbook.ts";
import { readStackConfig } from "./stack-config.ts";

export interface DeclareStackOptions {
  /** Results of `defineStep`. Each is the section `runbooks:NAME` of the stack file, and a step of its procedures. */
  sections?: readonly StepDefinition[];
}

/**
 * Declares a component for each entry of the stack's config, and returns the stack's outputs.
 *
 * @example
 * ```ts
 * export default () => declareStack({ sections: [dnsRecords] });
 * ```
 */
export async function declareStack(options: DeclareStackOptions = {}): Promise<Record<string, unknown>> {
  const sections = getSectionsOption(options);
  const sectionsChannel = channel(SECTIONS_CHANNEL);
  if (sectionsChannel.hasSubscribers) {
    sectionsChannel.publish(sections);
    return {};
  }
  pulumi.disableSourceMaps();
  pulumi.disablePromiseStackTraces();
  const program = Program.getCurrent(loadStep);
  program.entries.isProgramComplete = true;
  const stackConfig = await readStackConfig(createRegistry(sections), program.context.request);
  const { diagnostics, clusterFrom } = stackConfig;
  program.context.redactor.add(stackConfig.secretValues);
  if (stackConfig.entries.length > 0) {
    await program.startProvider();
    // The imports below block the event loop. A round trip to the engine lets the SDK send its pending requests first.
    await pulumi.log.debug("Loading the sections.");
  } else if (diagnostics.length === 0 && !stackConfig.declaresCluster) {
    addPreflightCheck(program, () => program.state.stackOutputs.then(assertNoStoredCluster));
  }
  // A preflight covers only the entries that are declared in one tick, so every await precedes them.
  const entries = await Promise.all(
    stackConfig.entries.map(async (entry) => ({ ...entry, ...(await entry.metadata.load()) })),
  );

  const barrierLists = await selectBarrierLists(entries, program.state);
  if (diagnostics.length > 0) addPreflightCheck(program, () => Promise.reject(new RunbookError(...diagnostics)));

  const outputs: Record<string, unknown> = {};
  const components = new Map<string, Runbook>();
  const dependenciesByAfter = new Map<string[], pulumi.Resource[]>();
  const barriers = new Map<string, Barrier>();
  const listDependencies = (after: string[]): pulumi.Resource[] => {
    const predecessors = after.flatMap((predecessor) => components.get(predecessor) ?? []);
    if (!barrierLists.has(after)) return predecessors;
    const key = [...new Set(after)].toSorted().join();
    return [barriers.getOrInsertComputed(key, () => new Barrier([...new Set(predecessors)]))];
  };
  const markSecret = (name: string, config: unknown): unknown =>
    stackConfig.isSecret(name) ? pulumi.secret(config) : config;
  let cluster: Cluster | undefined;
  const getCluster = (): Cluster => {
    const createdCluster = clusterFrom && { kubeconfig: components.get(clusterFrom)?.secrets.kubeconfig };
    cluster ??= new Cluster(
      "cluster",
      createdCluster || (markSecret("cluster", stackConfig.cluster ?? {}) as ClusterArgs),
    );
    outputs.cluster = { id: cluster.id };
    return cluster;
  };
  if (stackConfig.declaresCluster) getCluster();
  for (const { section, metadata, name, key, config, after, retain, isStandalone, definition } of entries) {
    // The entry's own preflight runs after the cluster is created, which is too late to report invalid config.
    if (clusterFrom && !isStandalone)
      addPreflightCheck(program, async () => definition.resolveArgs(name, config, { isSecret: true }));
    const componentOptions = {
      dependsOn: dependenciesByAfter.getOrInsertComputed(after, listDependencies),
      retainOnDelete: retain,
    };
    const entryCluster = isStandalone ? undefined : getCluster();
    const component = new Runbook(section, name, entryCluster, markSecret(name, config), componentOptions, metadata);
    components.set(name, component);
    outputs[section] = key ? Object.assign(outputs[section] ?? {}, { [key]: component.outputs }) : component.outputs;
    if (section === clusterFrom) getCluster();
    // Each secret is a separate output, because Pulumi hides the whole of an output that contains a secret.
    for (const secret of definition.getSecretNames?.(config) ?? [])
      outputs[`${name}.${secret}`] = component.secrets[secret];
  }
  return outputs;
}

/** A misspelled option would otherwise be reported as an unknown section of the stack file. */
function getSectionsOption(options: DeclareStackOptions): unknown {
  const unknownKey = Object.keys(options).find((key) => key !== "sections");
  if (unknownKey === undefined) return options.sections ?? [];
  throw pulumi.createRunError(`declareStack has no option "${unknownKey}". Call declareStack({ sections: [step] }).`);
}

/** The next preflight fails if `check` throws a RunbookError. */
function addPreflightCheck({ preflight }: Program, check: () => Promise<unknown>): void {
  pulumi.output(preflight.register({ listSteps: () => check().then(() => []) }));
}

/** Pulumi treats a missing or blank stack file as an empty config. */
function assertNoStoredCluster(stackOutputs: object | undefined): void {
  if (stackOutputs && "cluster" in stackOutputs)
    throwError(
      "config/lost",
      "The config has no entry and no cluster, as when the stack file is missing. Every entry would be dropped.",
      "Restore the stack file, or pass --config-file. To drop all entries, run destroy, or keep runbooks:cluster.",
    );
}
