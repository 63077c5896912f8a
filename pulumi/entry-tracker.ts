// Compares the entries that the program declares with the entries in state.
import type { Connection } from "../kubernetes/kubeconfig.ts";
import { type Diagnostic, getDiagnostics } from "../lib/diagnostics.ts";
import type { DeclaredStep } from "../reconciler/planner.ts";
import { isSameCluster, type Session } from "../reconciler/session.ts";
import type { AnyStep } from "../reconciler/step.ts";
import type { DroppedEntry } from "../reconciler/undo.ts";
import { logUnchecked } from "./program-log.ts";
import type { RunContext } from "./run-context.ts";
import { EXPORT_FAILURE, type StackState, type StoredStep } from "./stack-state.ts";

export class EntryTracker {
  /** The program declares no further entry. `declareStack` declares all of its entries before the first preflight. */
  isProgramComplete = false;
  readonly declaredEntries = new Set<string>();
  /** The entries whose undo a preflight has planned. */
  readonly #undoneEntries = new Set<string>();
  readonly #checkedSteps: DeclaredStep[] = [];
  readonly #context: RunContext;
  readonly #state: StackState;

  constructor(context: RunContext, state: StackState) {
    this.#context = context;
    this.#state = state;
  }

  /** Calls `checkDeletions` of each stored type of step, when all entries of its section have reached a preflight. */
  async checkDeletions(steps: DeclaredStep[]): Promise<Diagnostic[]> {
    this.#checkedSteps.push(...steps);
    const isDestroy = Boolean(this.#context.request.isDestroyPreview);
    const errors = isDestroy ? await this.#checkStoredModules() : [];
    if (!this.isProgramComplete) return errors;
    for (const [id, stored] of new Map((await this.#state.steps).map((stored) => [stored.step, stored]))) {
      const step = await findStep(stored);
      if (!step) continue;
      const declaredArgs = this.#checkedSteps.filter((declared) => declared.step === step).map(({ args }) => args);
      const sectionEntries = [...this.declaredEntries].filter((entry) => entry.split(".")[0] === id.split(".")[0]);
      if (step.checkDeletions && declaredArgs.length === sectionEntries.length)
        errors.push(...step.checkDeletions(await this.#state.resources, declaredArgs, isDestroy));
    }
    return errors;
  }

  /** The stored connection of each cluster, by id, that has a dropped entry whose undo no preflight has planned. */
  async listUnplannedClusters(): Promise<Map<string | undefined, Connection>> {
    const clusters = new Map<string | undefined, Connection>();
    for (const stored of await this.#state.steps) {
      if (this.declaredEntries.has(stored.entry) || this.#undoneEntries.has(stored.entry)) continue;
      const step = await findStep(stored);
      if (!step || step.undo) clusters.set(stored.clusterId, stored.connection);
    }
    return clusters;
  }

  /** The entries on the session's cluster whose undo the engine will run. Each entry is returned only once in a run. */
  async takeDroppedEntries(session: Session | undefined, steps: DeclaredStep[]): Promise<DroppedEntry[]> {
    const stepsByName = new Map(steps.map((step) => [step.name, step]));
    const dropped: DroppedEntry[] = [];
    for (const stored of await this.#state.steps) {
      const { entry, stack, stackId, urn, args: config } = stored;
      const move = findMove(stored.subject, stepsByName.get(stored.name));
      if (this.declaredEntries.has(entry) && !move) continue;
      if (!(await isSameCluster(session, stored.clusterId)) || this.#undoneEntries.has(entry)) continue;
      // The engine does not delete a retained step, so its module is not needed.
      if (!(await findStep(stored)) && (await this.#isRetained(urn))) continue;
      const { step, resolveArgs } = await stored.load();
      if (!step.undo) continue;
      this.#undoneEntries.add(entry);
      const resources = await this.#state.exportResources();
      if (!resources)
        await logUnchecked(this.#context, `The undo of ${entry} was not planned: ${EXPORT_FAILURE}.`, entry);
      const exported = resources?.get(urn);
      if (!exported || exported.retainOnDelete) continue;
      this.#context.redactor.addByIndex(config, stored.secretIndexes);
      const isSecret = typeof exported.outputs?.args !== "string";
      const args = await resolveArgs(entry, JSON.parse(config), { isSecret, stack, stackId });
      dropped.push({ name: entry, step, args, config, after: [], move });
    }
    return dropped;
  }

  /** A destroy imports the module of each stored step that is not retained, whether the program declares it or not. */
  async #checkStoredModules(): Promise<Diagnostic[]> {
    const errors = new Set<Diagnostic>();
    for (const { modules, load, urn } of await this.#state.steps) {
      const loadErrors = modules ? await load().then(() => [], getDiagnostics) : [];
      if (loadErrors.length > 0 && !(await this.#isRetained(urn))) for (const error of loadErrors) errors.add(error);
    }
    return [...errors];
  }

  async #isRetained(urn: string): Promise<boolean> {
    return Boolean((await this.#state.exportResources())?.get(urn)?.retainOnDelete);
  }
}

/** Undefined if the module of a custom step cannot be imported. That is an error only if the engine will delete the step. */
function findStep({ load }: StoredStep): Promise<AnyStep | undefined> {
  return load().then(
    ({ step }) => step,
    (error: unknown) => void getDiagnostics(error),
  );
}

function findMove(storedSubject: string | undefined, declared: DeclaredStep | undefined): DroppedEntry["move"] {
  if (!storedSubject) return undefined;
  const subject = declared?.step.getSubject?.(declared.args);
  return subject && subject !== storedSubject ? [storedSubject, subject] : undefined;
}
