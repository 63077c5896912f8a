import { RunbookError } from "../lib/diagnostics.ts";
import { Barrier } from "../pulumi/barrier.ts";
import { Program } from "../pulumi/program.ts";
import { declareSteps, type StepResourceInfo, toPredecessors } from "../pulumi/resources.ts";
import * as pulumi from "../pulumi/sdk.ts";
import type { Cluster } from "./cluster.ts";
import { getSection, loadStep, type Section } from "./registry.ts";

/**
 * Declares a section's steps and its upstream resources. `declareStack` instantiates this class directly for each entry
 * of a stack file. The subclasses, such as `Patch`, are only for programs that declare components in code.
 */
export class Runbook<Outputs = unknown> extends pulumi.ComponentResource {
  readonly outputs: pulumi.Output<Outputs>;
  readonly secrets: pulumi.Output<Record<string, string>>;
  readonly steps: StepResourceInfo[];

  constructor(
    sectionName: string,
    name: string,
    cluster: Cluster | undefined,
    config: unknown,
    options: pulumi.ComponentResourceOptions,
    section: Section = getSection(sectionName),
  ) {
    super(`runbooks:${section.isCustom ? "custom" : "index"}:${section.component}`, name, {}, options);
    const { retainOnDelete } = options;
    const dependencies = [options.dependsOn ?? []].flat();
    const barrier = dependencies.find((dependency) => dependency instanceof Barrier);
    const configOutput = pulumi.output(config);
    this.steps = declareSteps(Program.getCurrent(loadStep), this, {
      name,
      section: sectionName,
      stepKeys: section.steps ?? ["main"],
      loadDefinition: async () => (await section.load()).definition,
      getModules: section.getModules,
      config: configOutput,
      cluster: cluster?.handle,
      after:
        barrier?.predecessors ??
        toPredecessors(dependencies.flatMap((dependency) => (dependency instanceof Runbook ? dependency.steps : []))),
      isDeferred:
        !barrier && dependencies.some((dependency) => !(dependency instanceof Runbook) && dependency !== cluster),
      isRetained: retainOnDelete,
      hasUpstreamResources: section.loadUpstream !== undefined,
    });
    const [firstStep, lastStep] = [this.steps[0], this.steps.at(-1)];
    if (!firstStep || !lastStep) throw new TypeError(`The section ${sectionName} has no steps.`);

    // A step is registered after its preflight has passed, so the arguments are valid when its URN resolves.
    const upstream = pulumi.all([configOutput, firstStep.resource.urn]).apply(async ([knownConfig]) => {
      try {
        const module = await section.loadUpstream?.();
        const upstreamOptions = { dependsOn: firstStep.resource, retainOnDelete };
        return await module?.declare(cluster, knownConfig, await pulumi.isSecret(configOutput), upstreamOptions, name);
      } catch (error) {
        // A preview passes with invalid arguments if it precedes a destroy, or if there are overrides to restore.
        if (!(error instanceof RunbookError && pulumi.isDryRun())) throw error;
      }
    });
    pulumi.keepProgramAlive(pulumi.getKnownValue(upstream));
    this.outputs = lastStep.resource.result as pulumi.Output<Outputs>;
    this.secrets = lastStep.resource.secrets.apply((secrets) => secrets ?? {});
    if (section.isUpstreamOnly) {
      lastStep.revisions = [...lastStep.revisions, upstream.apply((result) => pulumi.output(result?.revision ?? ""))];
      this.secrets = pulumi.secret(upstream.apply((result) => pulumi.all(result?.secrets ?? {})));
    }
    this.registerOutputs({ outputs: this.outputs });
  }
}

export type ClusterComponentClass<Args, Outputs> = new (
  name: string,
  cluster: Cluster,
  args?: pulumi.Input<Args>,
  options?: pulumi.ComponentResourceOptions,
) => Runbook<Outputs>;

export function defineClusterComponent<Args, Outputs>(section: string): ClusterComponentClass<Args, Outputs> {
  return class extends Runbook<Outputs> {
    constructor(name: string, cluster: Cluster, args: unknown = {}, options: pulumi.ComponentResourceOptions = {}) {
      super(section, name, cluster, args, options);
    }
  };
}

export type StandaloneComponentClass<Args, Outputs> = new (
  name: string,
  args: pulumi.Input<Args>,
  options?: pulumi.ComponentResourceOptions,
) => Runbook<Outputs>;

export function defineStandaloneComponent<Args, Outputs>(section: string): StandaloneComponentClass<Args, Outputs> {
  return class extends Runbook<Outputs> {
    constructor(name: string, args: unknown, options: pulumi.ComponentResourceOptions = {}) {
      super(section, name, undefined, args, options);
    }
  };
}
