// Decides when a run has ended. The engine does not tell the provider, so the provider counts the finished steps.
import { randomUUID } from "node:crypto";
import { type ActionRecorder, RunRecorder } from "../reconciler/history/recorder.ts";
import type { Session } from "../reconciler/session.ts";
import type { RunProgress } from "./protocol.ts";
import { Redactor } from "./redaction.ts";
import type { StoredProperties } from "./stored-properties.ts";

export function createRunId(): string {
  return randomUUID().slice(0, 8);
}

export class RunHistory {
  readonly #redactor: Redactor;
  #recorder: RunRecorder | undefined;
  /** Undefined in a destroy, which runs no program. */
  #progress: RunProgress | undefined;
  readonly #unfinishedSteps = new Set<string>();
  readonly #finishedSteps = new Set<string>();
  #activeCount = 0;

  constructor(redactor: Redactor) {
    this.#redactor = redactor;
  }

  declareStep(name: string, hasWork: boolean, progress: RunProgress | undefined): void {
    if (hasWork && !this.#finishedSteps.has(name)) this.#unfinishedSteps.add(name);
    if (progress && progress.workStepCount >= (this.#progress?.workStepCount ?? 0)) this.#progress = progress;
  }

  /**
   * Runs `operation`, which creates, updates or deletes `resource`, and stores the run's result if the operation fails
   * or may be the last one. In a destroy, only the caller knows the latter, and sets `isLast`.
   */
  async track<T>(
    { name, stack }: StoredProperties,
    { isDestroy, isLast = false }: { isDestroy: boolean; isLast?: boolean },
    operation: () => Promise<T>,
  ): Promise<T> {
    const id = this.#progress?.id ?? createRunId();
    const recorder = (this.#recorder ??= new RunRecorder({ id, operation: isDestroy ? "destroy" : "up" }));
    // The Cluster resource comes first, and has neither of these values.
    if (recorder.recordedClusterIds.length === 0)
      Object.assign(recorder.run, { id, stack: stack ?? recorder.run.stack });
    recorder.resume();
    this.#activeCount++;
    const result = await operation()
      .finally(() => this.#activeCount--)
      .catch(async (error: unknown) => {
        await recorder.finish(error);
        throw error;
      });
    if (this.#unfinishedSteps.delete(name)) this.#finishedSteps.add(name);
    const isComplete = isDestroy ? isLast : this.#finishedSteps.size >= (this.#progress?.workStepCount ?? 0);
    if (isComplete && this.#activeCount === 0) await recorder.finish();
    else await recorder.flushIfFailed();
    return result;
  }

  /** `secretConfig` is the entry's config as JSON, if it may contain a secret. Pulumi does not say which string that is. */
  createActionRecorder(session: Session | undefined, name: string, secretConfig?: string): ActionRecorder | undefined {
    if (session && this.#progress?.recordedClusterIds.includes(session.clusterId)) this.#recorder?.openJournal(session);
    const configRedactor = new Redactor();
    if (secretConfig !== undefined) configRedactor.add(JSON.parse(secretConfig));
    const redact = (text: string): string => configRedactor.redact(this.#redactor.redact(text));
    return this.#recorder?.createActionRecorder(session, { name, isSecret: secretConfig !== undefined, redact });
  }
}
