// The dynamic resources behind every component.
import type { StepModules } from "../config/section.ts";
import type { Connection } from "../kubernetes/kubeconfig.ts";
import { UNPLANNED_ALLOWANCE } from "../reconciler/approval.ts";
import { mergePlans, type Plan } from "../reconciler/plan.ts";
import { type DeclaredStep, listEntrySteps } from "../reconciler/planner.ts";
import { type ClusterTarget, STANDALONE } from "../reconciler/preflight.ts";
import type { Session } from "../reconciler/session.ts";
import { getStepName, type SectionDefinition } from "../reconciler/step.ts";
import { type DeclaredEntry, findChangedUndo } from "./destroy-checks.ts";
import { logPlans, logUnchecked } from "./program-log.ts";
import type { Program } from "./program.ts";
import type { StepInstructions } from "./protocol.ts";
import * as pulumi from "./sdk.ts";
import { STEP_TYPE } from "./stored-properties.ts";

/**
 * The only code in state. It is a literal because `dynamic.Resource` would load the TypeScript compiler to serialize
 * the provider, and the serialized text could change with the SDK.
 */
const PROVIDER_STUB = `exports.handler = () =>
  require("node:module").createRequire(process.cwd() + "/")("pulumi-runbooks/provider").provider;`;

export class DynamicResource extends pulumi.CustomResource {
  declare readonly result: pulumi.Output<Plan["outputs"]>;
  declare readonly secrets: pulumi.Output<Record<string, string> | undefined>;
  declare readonly clusterId: pulumi.Output<string | undefined>;

  constructor(type: string, name: string, inputs: pulumi.Inputs, options: pulumi.CustomResourceOptions) {
    const common = { format: 1, isPreview: pulumi.isDryRun(), __provider: PROVIDER_STUB };
    const properties = { ...inputs, ...common, result: undefined, secrets: undefined };
    super(type, name, properties, { ...options, additionalSecretOutputs: ["connection", "secrets"] });
  }
}

/** A cluster, as the components that run on it use it. */
export interface ClusterHandle extends ClusterTarget {
  connection: pulumi.Output<Connection>;
  /** The resource that stores the cluster's id. */
  bindingResource: pulumi.Resource;
  /** The upstream providers that several entries share, by resource name. */
  sharedProviders: Map<string, pulumi.ProviderResource>;
  getSession(): Promise<Session>;
}

export interface StepResourceInfo {
  name: string;
  resource: DynamicResource;
  /** The `UpstreamResult.revision` of each preceding entry of an upstream provider. */
  revisions: pulumi.Output<string>[];
}

/** The steps that an entry follows. Entries behind one barrier share this object. */
export interface Predecessors {
  stepNames: string[];
  resources: pulumi.Resource[];
  revisions: pulumi.Output<string>[];
}

export function toPredecessors(steps: StepResourceInfo[]): Predecessors {
  return {
    stepNames: steps.map(({ name }) => name),
    resources: steps.map(({ resource }) => resource),
    revisions: [...new Set(steps.flatMap(({ revisions }) => revisions))],
  };
}

interface EntryDeclaration extends Pick<DeclaredStep, "name" | "isDeferred" | "isRetained" | "hasUpstreamResources"> {
  section: string;
  stepKeys: string[];
  loadDefinition: () => Promise<SectionDefinition>;
  /** Set if the entry may use a custom step. The preflight reports its RunbookError. */
  getModules?: (config: unknown) => Promise<StepModules | undefined>;
  config: pulumi.Output<unknown>;
  /** Undefined for a standalone entry. */
  cluster?: ClusterHandle;
  after: Predecessors;
}

/** Declares a resource for each step of an entry, each dependent on the previous one. */
export function declareSteps(
  program: Program,
  parent: pulumi.Resource,
  declaration: EntryDeclaration,
): StepResourceInfo[] {
  const {
    name,
    section,
    stepKeys,
    loadDefinition,
    getModules,
    config: configOutput,
    cluster,
    after,
    isRetained,
    hasUpstreamResources,
  } = declaration;
  const entry = { name, stepNames: stepKeys.map((key) => getStepName(name, key)), isRetained, hasUpstreamResources };
  const { revisions } = after;
  const connection = cluster?.connection ?? pulumi.output<Connection>({});
  const owner = program.state.getOwner(name);
  program.entries.declaredEntries.add(name);

  const preflightResult = pulumi.all([configOutput, pulumi.unsecret(connection)]).apply(async ([config]) => {
    // The config is stored without defaults, so that a release that adds a default causes no diff.
    const configJson = JSON.stringify(config ?? {});
    let isSecret = false;
    let modules: StepModules | undefined;
    const listSteps = async (): Promise<DeclaredStep[]> => {
      const definition = await loadDefinition();
      modules = await getModules?.(config);
      isSecret = (await pulumi.isSecret(configOutput)) || Boolean(definition.containsSecret?.(config));
      const { stack, stackId } = await owner;
      const storedConfigs = await program.state.getStoredConfigs(name);
      const { request, redactor } = program.context;
      const stored = request.isDestroyPreview ? await findChangedUndo(name, configJson, program.state) : undefined;
      if (stored) redactor.addByIndex(stored.args, stored.secretIndexes);
      const hasSecret = isSecret || (stored !== undefined && !stored.hasNoSecrets);
      const entryContext = { isSecret: hasSecret, stack, stackId, isRetained, storedConfigs };
      return listEntrySteps(name, stepKeys, definition, {
        args: await definition.resolveArgs(name, stored ? JSON.parse(stored.args) : config, entryContext),
        after: after.stepNames,
        isDeferred: declaration.isDeferred || revisions.length > 0,
        config: stored?.args ?? configJson,
        isRetained,
        hasUpstreamResources,
      });
    };
    const results = await program.preflight.register({
      target: cluster ?? STANDALONE,
      entry: { ...entry, config: configJson },
      listSteps,
    });
    const hasEntryWork = entry.stepNames.some((stepName) => results.get(stepName)?.hasWork);
    const { stackId } = await owner;
    const instructions = entry.stepNames.map((stepName) => {
      const result = results.get(stepName) ?? { hasWork: false, allowedChanges: [] };
      return JSON.stringify({ ...result, stackId, hasEntryWork, isSecret } satisfies StepInstructions);
    });
    return { configJson, isSecret, instructions, modules, clusterId: (await cluster?.getSession())?.clusterId };
  });
  // A rejection of `preflightResult` is reported through the resources' inputs.
  void pulumi.getKnownValue(preflightResult).then(
    (value) => (value ? undefined : reportUnplannedEntry(program, entry, configOutput)),
    () => {},
  );

  let dependsOn = [...(cluster ? [cluster.bindingResource] : []), ...after.resources];
  const steps = stepKeys.map((key, index) => {
    const stepName = getStepName(name, key);
    const inputs = {
      name: stepName,
      step: `${section}.${key}`,
      ...(getModules && { modules: pulumi.unsecret(preflightResult.modules) }),
      // The stored config, used only for the diff and the undo. The step runs on `resolvedArgs` in `instructions`.
      args: preflightResult.apply(({ configJson, isSecret }) =>
        isSecret ? pulumi.secret(configJson) : pulumi.output(configJson),
      ),
      connection: pulumi.secret(connection),
      stack: pulumi.output(owner.then(({ stack }) => stack)),
      // For a secret config, the provider would receive a missing id as a secret `null`.
      clusterId: cluster && preflightResult.clusterId,
      ...(revisions.length > 0 && { follows: pulumi.secret(pulumi.all(revisions).apply((values) => values.join())) }),
      instructions: pulumi.secret(preflightResult.apply(({ instructions }) => instructions[index])),
    };
    const resource = new DynamicResource(STEP_TYPE, stepName, inputs, {
      parent,
      dependsOn,
      retainOnDelete: isRetained,
    });
    dependsOn = [resource];
    return { name: stepName, resource, revisions };
  });
  void program.startProvider();
  return steps;
}

/** Reports an entry that a preview cannot plan, because its arguments or its cluster are unknown. */
async function reportUnplannedEntry(
  { context, preflight }: Program,
  entry: DeclaredEntry,
  configOutput: pulumi.Output<unknown>,
): Promise<void> {
  const { name, stepNames, isRetained } = entry;
  const { isDestroyPreview } = context.request;
  if (isDestroyPreview) await preflight.register({ entry });
  const configJson = JSON.stringify(await pulumi.getKnownValue(configOutput));
  const text = isDestroyPreview ? "undo what the entry owns, unless it is retained" : UNPLANNED_ALLOWANCE.text;
  const plan = mergePlans({ allowances: [{ ...UNPLANNED_ALLOWANCE, text }] });
  await logPlans(
    context,
    stepNames.map((stepName) => ({ name: stepName, plan, hasWork: true, config: configJson, isRetained })),
  );
  const message = `${name} cannot be planned yet: its arguments or its cluster depend on a resource that up has not changed yet.`;
  await logUnchecked(context, `${message} ${isDestroyPreview ? "The destroy" : "up"} may ${text}.`, name);
}
