// The stack's state, which the program needs before the engine has compared any resource.
import { randomUUID } from "node:crypto";
import pRetry from "p-retry";
import type { StepLoader } from "../config/section.ts";
import { getEnvironment, getProjectDirectory } from "../lib/process-scope.ts";
import { getEntryName, type StoredResources } from "../reconciler/step.ts";
import * as pulumi from "./sdk.ts";
import { spawnPulumi } from "./spawn.ts";
import { DYNAMIC_TYPE_PREFIX, isStep, type StepProperties, type StoredProperties } from "./stored-properties.ts";

export interface StoredStep extends StepProperties {
  urn: string;
  entry: string;
  /** Imports the step's section. */
  load: () => ReturnType<StepLoader>;
}

/** The fields of a resource that only `pulumi stack export` reveals. */
interface ExportedResource {
  urn: string;
  retainOnDelete?: boolean;
  /** A secret is an object with its ciphertext. */
  outputs?: { args?: string | object };
}

export const EXPORT_FAILURE = "pulumi stack export failed in the program's environment";

/** Reads the state once. The reads start on construction, in parallel with the loading of the sections. */
export class StackState {
  /** The outputs of the last update. Undefined under mocks. */
  readonly stackOutputs = invokeForOutputs<object>("pulumi:pulumi:readStackOutputs", { name: getQualifiedStackName() });
  readonly resources = this.stackOutputs.then((outputs) => this.#readResources(outputs));
  readonly steps: Promise<StoredStep[]>;
  readonly #index: Promise<{ stepsByEntry: Map<string, StoredStep[]>; stackNames: string[] }>;
  readonly #storedStackId = this.resources.then(
    (resources) => listDynamicResources(resources).find(({ stackId }) => stackId)?.stackId,
  );
  readonly #newStackId = randomUUID();
  readonly #warnUnchecked: (message: string) => Promise<void>;
  readonly #isOrdinaryRun: boolean;
  #exported: Promise<Map<string, ExportedResource> | undefined> | undefined;

  /** `isOrdinaryRun` means a preview or an update that the CLI has started, with the engine's usual checkpoints. */
  constructor(loadStep: StepLoader, warnUnchecked: (message: string) => Promise<void>, isOrdinaryRun = false) {
    this.#isOrdinaryRun = isOrdinaryRun;
    this.steps = this.resources.then((resources) => listSteps(resources, loadStep));
    this.#index = this.steps.then((steps) => ({
      stepsByEntry: Map.groupBy(steps, ({ entry }) => entry),
      stackNames: listStackNames(steps),
    }));
    this.#warnUnchecked = warnUnchecked;
    // The preflight reports a failed read.
    void Promise.allSettled([this.#index, this.#storedStackId]);
  }

  /** Waits for both reads, except in a stack without outputs, where a slow export comes between them. Never rejects. */
  async waitForInvocations(): Promise<void> {
    const outputs = await this.stackOutputs.catch(() => undefined);
    if (Object.keys(outputs ?? {}).length > 0) await Promise.allSettled([this.resources]);
  }

  /** The name and id with which `entry` owns objects. Both come from state, so that they survive a rename of the stack. */
  async getOwner(entry: string): Promise<{ stack: string; stackId: string }> {
    const currentName = `${pulumi.getProject()}/${pulumi.getStack()}`;
    const entrySteps = await this.getEntrySteps(entry);
    const names = entrySteps.length > 0 ? listStackNames(entrySteps) : (await this.#index).stackNames;
    return {
      stack: names.includes(currentName) ? currentName : (names[0] ?? currentName),
      stackId: (await this.#storedStackId) ?? this.#newStackId,
    };
  }

  async getEntrySteps(entry: string): Promise<StoredStep[]> {
    return (await this.#index).stepsByEntry.get(entry) ?? [];
  }

  async getStoredConfigs(entry: string): Promise<unknown[]> {
    const configs = (await this.getEntrySteps(entry)).map(({ args }) => args);
    return [...new Set(configs)].map((config): unknown => JSON.parse(config));
  }

  /** The stack's id, if the state does not contain it yet. */
  async getUnstoredStackId(): Promise<string | undefined> {
    return (await this.#storedStackId) ? undefined : this.#newStackId;
  }

  /** By URN. Undefined if the export fails, as in an inline program under `stack.up()`, which lacks the engine's environment. */
  exportResources(): Promise<Map<string, ExportedResource> | undefined> {
    return (this.#exported ??= retryTornReads(runExport).catch(() => undefined));
  }

  async #readResources(stackOutputs: object | undefined): Promise<StoredResources> {
    // `readStackResourceOutputs` crashes the engine if the stack has no checkpoint. A stack with outputs has one.
    if (!stackOutputs || (Object.keys(stackOutputs).length === 0 && !(await this.#hasCheckpoint()))) return {};
    const args = { stackName: getQualifiedStackName() };
    return (await invokeForOutputs<StoredResources>("pulumi:pulumi:readStackResourceOutputs", args)) ?? {};
  }

  async #hasCheckpoint(): Promise<boolean> {
    // A self-managed backend, whose organization has this name, writes each checkpoint before the engine responds.
    const isSavedAtOnce =
      getQualifiedStackName().startsWith("organization/") && !getEnvironment().PULUMI_SKIP_CHECKPOINTS;
    const needsExport = !this.#isOrdinaryRun || pulumi.isDryRun() || !isSavedAtOnce;
    const resources = needsExport ? await this.exportResources() : undefined;
    if (resources) return resources.size > 0;
    // An update has written a checkpoint when it has registered the root resource.
    if (!pulumi.isDryRun()) return pulumi.waitForRootResource().then(() => true);
    await this.#warnUnchecked(`The state of this stack, which has no outputs, was not read: ${EXPORT_FAILURE}.`);
    return false;
  }
}

async function invokeForOutputs<Outputs>(token: string, args: pulumi.Inputs): Promise<Outputs | undefined> {
  return ((await retryTornReads(() => pulumi.invoke(token, args))) as { outputs?: Outputs }).outputs;
}

async function runExport(): Promise<Map<string, ExportedResource>> {
  const { status, stdout, stderr } = await spawnPulumi(["stack", "export", `--stack=${getQualifiedStackName()}`], {
    cwd: getProjectDirectory(),
  });
  if (status !== "succeeded") throw new Error(stderr);
  const { deployment } = JSON.parse(stdout) as { deployment?: { resources?: ExportedResource[] } };
  // A resource precedes the replaced resource with the same URN.
  return new Map(deployment?.resources?.toReversed().map((resource) => [resource.urn, resource]));
}

/** During an update, a read of a file backend can overlap with the engine's write of the checkpoint's attributes. */
function retryTornReads<T>(read: () => Promise<T>): Promise<T> {
  return pRetry(read, {
    retries: 8,
    minTimeout: 5,
    shouldRetry: ({ error }) => /failed to load checkpoint|unexpected end of JSON input/.test(error.message),
  });
}

function listStackNames(steps: StoredStep[]): string[] {
  return [...new Set(steps.flatMap(({ stack }) => stack ?? []))];
}

function listDynamicResources(resources: StoredResources): (StoredProperties & { urn: string })[] {
  return Object.entries(resources)
    .filter(([, { type }]) => type.startsWith(DYNAMIC_TYPE_PREFIX))
    .map(([urn, { outputs }]) => ({ ...(outputs as StoredProperties), urn }));
}

function listSteps(resources: StoredResources, loadStep: StepLoader): StoredStep[] {
  return listDynamicResources(resources).flatMap((stored) =>
    isStep(stored)
      ? { ...stored, entry: getEntryName(stored.name, stored.step), load: () => loadStep(stored.step, stored.modules) }
      : [],
  );
}

function getQualifiedStackName(): string {
  try {
    return `${pulumi.getOrganization()}/${pulumi.getProject()}/${pulumi.getStack()}`;
  } catch {
    // Mocks, and a self-managed backend with the layout before Pulumi 3.61, have no organization.
    return pulumi.getStack();
  }
}
