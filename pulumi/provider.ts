// The dynamic provider of all Step and Cluster resources. The engine runs it in a separate process.
import { isDeepStrictEqual } from "node:util";
import type { dynamic } from "@pulumi/pulumi";
import { memoizeStepLoader, type SectionRegistry, type StepLoader } from "../config/section.ts";
import type { Connection } from "../kubernetes/kubeconfig.ts";
import { getDiagnostics, RunbookError } from "../lib/diagnostics.ts";
import { computeDigest } from "../reconciler/approval.ts";
import type { Plan } from "../reconciler/plan.ts";
import { getProtectedUndo } from "../reconciler/protection.ts";
import { NOOP_STEP, reconcile, type ReconcileOptions } from "../reconciler/reconciler.ts";
import { bindCluster, openSession, parseClusterIds, type Session, verifyCluster } from "../reconciler/session.ts";
import { type AnyStep, getEntryName, type StepArgs } from "../reconciler/step.ts";
import { getUndoName } from "../reconciler/undo.ts";
import { getApprovals } from "./approved-plan.ts";
import { watchEngineTermination } from "./engine-signals.ts";
import { instructionsSchema, type StepInstructions } from "./protocol.ts";
import type { RunContext } from "./run-context.ts";
import { RunHistory } from "./run-history.ts";
import { markSecretOutputs } from "./secret-outputs.ts";
import type { StackFileCache } from "./stack-file-check.ts";
import {
  GUARD_SUFFIX,
  isStep,
  type StepProperties,
  type StoredProperties,
  type TransientInputs,
  UNKNOWN_VALUE,
} from "./stored-properties.ts";

type RunOptions = Pick<ReconcileOptions, "name" | "session" | "allowedChanges" | "expectsWrites"> & {
  /** The entry's config as JSON, unless it is known to have no secret. */
  secretConfig?: string;
};

export class RunbookProvider implements dynamic.ResourceProvider<StoredProperties, StoredProperties> {
  readonly #context: RunContext;
  readonly #registry: SectionRegistry;
  readonly #loadStep: StepLoader;
  readonly #history: RunHistory;
  readonly #runningSteps = new Set<Promise<unknown>>();
  readonly #signal = watchEngineTermination(() => Promise.allSettled(this.#runningSteps));
  /** By the digest of the connection. */
  readonly #sessions = new Map<string, Promise<Session>>();
  /** The connections of this run's config, which are newer than the stored ones, by cluster id. */
  readonly #connections = new Map<string | undefined, Connection>();
  /** The steps that the program has declared in this run, by name. */
  readonly #declaredSteps = new Map<string, { inputs: StepProperties; instructions: StepInstructions }>();
  /** By the name of the Cluster resource. */
  readonly #newStackIds = new Map<string, string>();
  /** By step id. The engine deletes resources only after the program has declared its last step. */
  readonly #declaredSubjects = new Map<string, Set<string>>();
  readonly #stackFiles: StackFileCache = new Map();
  readonly #finishedUndos = new Set<string>();
  /** Undefined in a destroy or a refresh, which run no program. */
  #programMode: "preview" | "update" | undefined;

  constructor(context: RunContext, registry: SectionRegistry, loadStep: StepLoader) {
    this.#context = context;
    this.#registry = registry;
    this.#loadStep = memoizeStepLoader(loadStep);
    this.#history = new RunHistory(context.redactor);
  }

  check(
    olds: Partial<StoredProperties>,
    news: StoredProperties & TransientInputs,
  ): Promise<dynamic.CheckResult<StoredProperties>> {
    return this.#reportErrors(async () => {
      const { instructions, observedClusterId, isPreview, newStackId, ...inputs } = news;
      this.#programMode = isPreview ? "preview" : "update";
      let { clusterId } = inputs;
      if (isStep(inputs)) {
        if (instructions !== undefined) this.#declareStep(inputs, instructions);
        // A module that only the program can import must fail the preview. `modules` is a string if it is unknown.
        if (typeof inputs.modules === "object") await this.#loadStep(inputs.step, inputs.modules);
      } else {
        if (newStackId && newStackId !== UNKNOWN_VALUE) this.#newStackIds.set(inputs.name, newStackId);
        const ids = { storedIds: olds.clusterId, configuredId: clusterId, observedClusterId };
        clusterId = await bindCluster(ids, () => this.#connect(inputs.connection));
      }
      for (const id of parseClusterIds(clusterId)) this.#connections.set(id, inputs.connection);
      return { inputs: clusterId === undefined ? inputs : { ...inputs, clusterId } };
    });
  }

  async diff(_id: string, olds: StoredProperties, news: StoredProperties): Promise<dynamic.DiffResult> {
    const stepDiff = isStep(olds) && isStep(news) ? await this.#diffStep(olds, news) : undefined;
    if (stepDiff?.changes) return stepDiff;
    const lacksStackId = !olds.stackId && this.#newStackIds.has(news.name);
    return {
      changes: lacksStackId || olds.clusterId !== news.clusterId || (await this.#hasInvalidCredentials(olds, news)),
    };
  }

  async create(inputs: StoredProperties): Promise<dynamic.CreateResult<StoredProperties>> {
    return { id: inputs.name, outs: await this.#runOperation(inputs, () => this.#apply(inputs)) };
  }

  async update(
    _id: string,
    olds: StoredProperties,
    news: StoredProperties,
  ): Promise<dynamic.UpdateResult<StoredProperties>> {
    return { outs: await this.#runOperation(news, () => this.#apply({ ...news, stackId: olds.stackId }, olds)) };
  }

  /** A destroy calls no `check` and runs no preflight, so the checks of a destroy are here. */
  delete(_id: string, stored: StoredProperties): Promise<void> {
    return this.#runOperation(stored, async () => {
      if (!this.#programMode) {
        const { assertStackFileAllowsDestroy } = await import("./stack-file-check.ts");
        await assertStackFileAllowsDestroy(
          stored,
          this.#registry,
          this.#loadStep,
          this.#context.request.configFile,
          this.#stackFiles,
        );
      }
      const { name, clusterId, stack } = stored;
      const session = clusterId === undefined ? undefined : await this.#reconnect(stored);
      if (isStep(stored) && (session || stack)) await this.#undoStep(stored, session);
      // The deletion of a Cluster restores the overrides that a killed run has left.
      else if (session) await this.#reconcile(NOOP_STEP, { timeout: "2m" }, { name, session, allowedChanges: [] });
    });
  }

  /** Opens the session of `connection` before a step needs it. After a failure, the step connects again. */
  preconnect(connection: Connection): void {
    this.#connect(connection).catch(() => this.#sessions.delete(computeDigest(connection)));
  }

  #declareStep(inputs: StepProperties, json: string): void {
    const instructions: StepInstructions =
      json === UNKNOWN_VALUE ? { hasWork: true, allowedChanges: [] } : instructionsSchema.parse(JSON.parse(json));
    this.#context.redactor.add(instructions.secretValues);
    this.#history.declareStep(inputs.name, instructions.hasWork, instructions.run);
    this.#declaredSteps.set(inputs.name, { inputs, instructions });
  }

  /** The instructions have the program's observation of the live system. A refresh has none, and finds no change. */
  async #diffStep(olds: StepProperties, news: StepProperties): Promise<dynamic.DiffResult> {
    // An update stores the new location of a moved module, which a later destroy loads.
    const isConfigChanged =
      olds.args !== news.args || olds.follows !== news.follows || !isDeepStrictEqual(olds.modules, news.modules);
    const instructions = this.#declaredSteps.get(news.name)?.instructions;
    if (!instructions) return { changes: isConfigChanged };
    const { resolvedArgs: args, outputs, hasWork, hasEntryWork = false } = instructions;
    const subject = olds.subject && args && (await this.#loadStep(news.step, news.modules)).step.getSubject?.(args);
    // The engine creates the replacement first. It then deletes the old resource, which runs the undo.
    if (subject && subject !== olds.subject) return { changes: true, replaces: ["args"] };
    const areOutputsChanged = !isDeepStrictEqual(splitSecrets(outputs), { result: olds.result, secrets: olds.secrets });
    return { changes: isConfigChanged || hasWork || areOutputsChanged || (!olds.stackId && hasEntryWork) };
  }

  /** New credentials cause no diff. But a destroy has only the stored ones, so `up` replaces those that no longer work. */
  async #hasInvalidCredentials(olds: StoredProperties, news: StoredProperties): Promise<boolean> {
    if (this.#programMode !== "update" || isDeepStrictEqual(olds.connection, news.connection)) return false;
    return this.#connect(olds.connection, olds.clusterId).then(
      () => false,
      () => true,
    );
  }

  async #apply(inputs: StoredProperties, olds: Partial<StepProperties> = {}): Promise<StoredProperties> {
    const outputs = isStep(inputs)
      ? // A record-only run publishes no new outputs.
        { result: olds.result ?? {}, secrets: olds.secrets, ...(await this.#runStep(inputs)) }
      : { stackId: this.#newStackIds.get(inputs.name) ?? inputs.stackId };
    // The engine's protocol has no `undefined`.
    const stored = JSON.parse(JSON.stringify({ ...inputs, ...outputs })) as StoredProperties;
    return isStep(stored) && stored.modules ? markSecretOutputs(stored, this.#context.redactor) : stored;
  }

  /** The fields of `rerun` replace those of the step's instructions. */
  async #runStep(inputs: StepProperties, rerun?: Partial<StepInstructions>): Promise<Partial<StepProperties>> {
    const { name, connection, clusterId } = inputs;
    const {
      resolvedArgs: args,
      stackId,
      allowedChanges,
      expectsWrites,
      isSecret = true,
      isRecordOnly,
    } = {
      ...this.#declaredSteps.get(name)?.instructions,
      ...rerun,
    };
    if (!args || !allowedChanges) throw new Error(`The program sent no instructions for the step ${name}.`);
    const [{ step }, session] = await Promise.all([
      this.#loadStep(inputs.step, inputs.modules),
      clusterId === undefined ? undefined : this.#connect(connection, clusterId),
    ]);
    const secretConfig = isSecret ? inputs.args : undefined;
    const options = { name, session, allowedChanges, expectsWrites, secretConfig };
    const outputs = isRecordOnly ? {} : splitSecrets(await this.#reconcile(step, args, options));
    const indexes = this.#context.redactor.findSecretIndexes(inputs.args);
    const secretIndexes = indexes.length > 0 ? indexes : undefined;
    return {
      ...outputs,
      stackId,
      secretIndexes,
      hasNoSecrets: !isSecret,
      subject: step.getSubject?.(args),
      ...(inputs.modules && { hasUndo: step.undo !== undefined, onDestroy: step.onDestroy }),
    };
  }

  async #undoStep(stored: StepProperties, session: Session | undefined): Promise<void> {
    const { name, args: config, stack, stackId } = stored;
    const { redactor, request } = this.#context;
    const { step, resolveArgs } = await this.#loadStep(stored.step, stored.modules);
    const declaredArgs = this.#declaredSteps.get(name)?.instructions.resolvedArgs;
    // After a forced replacement or a cancelled move, the new resource manages the same subject.
    if (declaredArgs && step.getSubject?.(declaredArgs) === stored.subject) return;
    if (step.hasExclusiveSubject && this.#isSubjectDeclared(stored, step)) return;
    const undo = getProtectedUndo({ name, step });
    if (!undo) return;
    redactor.addByIndex(config, stored.secretIndexes);
    const entry = getEntryName(name, stored.step);
    const undoName = getUndoName(entry);
    // An undo that the approved plan does not list is limited only to the objects that the entry owns.
    const allowedChanges = request.approvedPlan?.steps[undoName]
      ? getApprovals(request.approvedPlan, { name: undoName, config })
      : [];
    const args = await resolveArgs(entry, JSON.parse(config), { isSecret: true, stack, stackId });
    const secretConfig = stored.hasNoSecrets ? undefined : config;
    await this.#reconcile(undo, args, { name, session, allowedChanges, secretConfig });
    await this.#rerunStepsAfterUndo(undoName);
  }

  /** Whether another entry manages the subject of `stored`, as after a rename. */
  #isSubjectDeclared(stored: StepProperties, step: AnyStep): boolean {
    // Without `apply`, the subject is an object of one cluster.
    const listKeys = (subject: string | undefined, clusterId: string | undefined): string[] =>
      (step.apply || step.undo?.apply ? [""] : parseClusterIds(clusterId)).map((id) => `${id} ${subject}`);
    const subjects = this.#declaredSubjects.getOrInsertComputed(stored.step, () => {
      const declaredSteps = this.#declaredSteps.values().filter(({ inputs }) => inputs.step === stored.step);
      return new Set(
        declaredSteps.flatMap(({ inputs, instructions: { resolvedArgs: args } }) =>
          args ? listKeys(step.getSubject?.(args), inputs.clusterId) : [],
        ),
      );
    });
    return listKeys(stored.subject, stored.clusterId).some((key) => subjects.has(key));
  }

  /** Runs each declared step again for which `undoName` is the last undo that affects it. */
  async #rerunStepsAfterUndo(undoName: string): Promise<void> {
    if (this.#finishedUndos.has(undoName)) return;
    this.#finishedUndos.add(undoName);
    const dueReruns = [...this.#declaredSteps.values()].flatMap(({ inputs, instructions: { rerun } }) =>
      rerun?.undoNames.includes(undoName) && rerun.undoNames.every((name) => this.#finishedUndos.has(name))
        ? { inputs, allowedChanges: rerun.allowedChanges }
        : [],
    );
    // The steps run sequentially, in the order of their declaration, which respects `after`.
    for (const { inputs, allowedChanges } of dueReruns)
      await this.#runStep(inputs, { allowedChanges, expectsWrites: false });
  }

  #reconcile(step: AnyStep, args: StepArgs, { secretConfig, ...options }: RunOptions): Promise<Plan["outputs"]> {
    return reconcile(step, args, {
      ...options,
      signal: this.#signal,
      recordAction: this.#history.createActionRecorder(options.session, options.name, secretConfig),
      // The engine logs each line of the provider's output separately.
      onProgress: (event) =>
        console.log(this.#context.serialize({ type: "progress", step: options.name, event }).replaceAll("\n", " ")),
    });
  }

  /** Runs the creation, update or deletion of `resource`, and updates the run's result in the history. */
  #runOperation<T>(resource: StoredProperties, operation: () => Promise<T>): Promise<T> {
    this.#context.hideFromChildProcesses();
    // Every step depends on its Cluster, so a destroy deletes the Cluster last.
    const isLast = !isStep(resource) && !resource.name.endsWith(GUARD_SUFFIX);
    const result = this.#reportErrors(() =>
      this.#history.track(resource, { isDestroy: !this.#programMode, isLast }, operation),
    );
    this.#runningSteps.add(result);
    return result;
  }

  async #connect(connection: Connection, expectedClusterId?: string): Promise<Session> {
    const session = await this.#sessions.getOrInsertComputed(computeDigest(connection), () => openSession(connection));
    const errors = await verifyCluster(session, expectedClusterId);
    if (errors.length > 0) throw new RunbookError(...errors);
    return session;
  }

  #reconnect({ connection, clusterId }: StoredProperties): Promise<Session> {
    const currentConnection = this.#connections.get(parseClusterIds(clusterId)[0]) ?? connection;
    return this.#connect(currentConnection, clusterId).catch((error: unknown) => {
      const hint =
        "A destroy uses the connection of the last up: if the connection has changed, run up first. If the cluster no longer exists, see docs/cli.md.";
      throw new RunbookError(
        ...getDiagnostics(error).map((cause) => ({ ...cause, hint: [cause.hint, hint].join(" ").trim() })),
      );
    });
  }

  /** The engine receives only the `message` of an error, so the diagnostics are serialized into that property. */
  async #reportErrors<T>(operation: () => Promise<T>): Promise<T> {
    try {
      return await operation();
    } catch (error) {
      if (error instanceof RunbookError)
        throw Object.assign(new Error(this.#context.serializeDiagnostics(error.diagnostics)), { stack: "" });
      if (error instanceof Error) error.message = this.#context.redactor.redact(error.message);
      throw error;
    }
  }
}

function splitSecrets({ secrets, ...result }: Plan["outputs"] = {}): Pick<StepProperties, "result" | "secrets"> {
  return { result, secrets };
}
