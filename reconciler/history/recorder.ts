// Records the changes and the result of one `up` or `destroy`, on each cluster that it changes.
import { ApiError, NO_RESPONSE } from "../../kubernetes/api-error.ts";
import { POD } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { type KubeObject, type ObjectRef, parseNamespacedName } from "../../kubernetes/objects.ts";
import { RunbookError } from "../../lib/diagnostics.ts";
import { toSingleLine } from "../../lib/text.ts";
import { type Action, getWriteRequest } from "../change.ts";
import { REDACTED } from "../redaction.ts";
import type { Session } from "../session.ts";
import { listFieldChanges } from "./fields.ts";
import { Journal, type RunIdentity, type RunOutcome } from "./journal.ts";
import type { ChangeRecord, RunRecord } from "./record.ts";

/** Calls `apply`, which makes the change of `action`, and returns its result. */
export interface ActionRecorder {
  (action: Action<unknown>, cache: ObjectCache, apply: () => Promise<unknown>): Promise<unknown>;
  /** Starts the reads that the run's first change would wait for. It writes nothing. */
  prefetch?(): void;
}

export interface RecordedStep {
  name: string;
  /** The entry's config may contain a secret, so no value is stored. */
  isSecret: boolean;
  /** Removes the known secrets from a text. */
  redact: (text: string) => string;
}

const MAX_REASON_LENGTH = 2000;

export class RunRecorder {
  readonly run: RunIdentity;
  /** By the cluster id, which includes the state namespace. */
  readonly #journals = new Map<string, Journal>();
  /** Also has the journals that have not been opened. */
  readonly #loadedJournals = new Map<string, Journal>();
  readonly #errorCodes = new Set<string>();

  constructor(run: RunIdentity) {
    this.run = run;
  }

  get recordedClusterIds(): string[] {
    return [...this.#journals.keys()];
  }

  /** Starts the record on the cluster of `session`, or continues the one that another process of the run has started. */
  openJournal(session: Session): Journal {
    const journal = this.#journals.getOrInsert(session.clusterId, this.#loadJournal(session));
    void journal.open();
    return journal;
  }

  #loadJournal({ clusterId, client }: Session): Journal {
    return this.#loadedJournals.getOrInsertComputed(clusterId, () => new Journal(client, this.run));
  }

  /** Undefined for a standalone step, which has no cluster to store a record. */
  createActionRecorder(session: Session | undefined, step: RecordedStep): ActionRecorder | undefined {
    if (!session) return undefined;
    const recordAction: ActionRecorder = async (action, cache, apply) => {
      // These actions change no desired state.
      if (action.isRecordUpdate || action.verb === "refresh" || action.verb === "remind") return apply();
      const journal = this.openJournal(session);
      const change = buildChangeRecord(action, cache, step, journal.getTimestamp());
      journal.addChange(change);
      await journal.open();
      try {
        const result = await apply();
        journal.confirmChange(change, getInvolvedObject(action, result));
        return result;
      } catch (error) {
        if (error instanceof ApiError && error.status !== NO_RESPONSE && error.status < 500)
          journal.removeChange(change);
        throw error;
      }
    };
    return Object.assign(recordAction, { prefetch: () => void this.#loadJournal(session) });
  }

  /** Marks the run as unfinished while more work follows, unless it has failed. */
  resume(): void {
    for (const journal of this.#journals.values()) journal.setOutcome(this.#getOutcome("unfinished"));
  }

  /** Stores the result. It is `succeeded` unless this or an earlier call had an `error`. */
  async finish(error?: unknown): Promise<void> {
    if (error instanceof RunbookError) {
      for (const { code, severity } of error.diagnostics) if (severity === "error") this.#errorCodes.add(code);
    } else if (error !== undefined) this.#errorCodes.add("unexpected");
    for (const journal of this.#journals.values()) journal.setOutcome(this.#getOutcome("succeeded"));
    await this.flush();
  }

  /** After a failure, the process may end as soon as the concurrent steps have ended. */
  async flushIfFailed(): Promise<void> {
    if (this.#errorCodes.size > 0) await this.finish();
  }

  async flush(): Promise<void> {
    await Promise.all(this.#journals.values().map((journal) => journal.flush()));
  }

  #getOutcome(resultWithoutErrors: RunRecord["result"]): RunOutcome {
    const errorCodes = [...this.#errorCodes];
    if (errorCodes.length === 0) return { result: resultWithoutErrors, errorCodes };
    return { result: this.#errorCodes.has("run/interrupted") ? "interrupted" : "failed", errorCodes };
  }
}

function buildChangeRecord(
  action: Action<unknown>,
  cache: ObjectCache,
  step: RecordedStep,
  time: string,
): ChangeRecord {
  const { name, isSecret, redact } = step;
  const write = getWriteRequest(action);
  // Only the planner knows whether an old value is the secret of another entry.
  const hasSecretValue = isSecret || action.reason.includes(REDACTED);
  const fields = write ? listFieldChanges(write, cache.findCachedObject(write.ref), hasSecretValue) : [];
  return {
    time,
    step: name,
    verb: action.verb,
    object: action.object,
    reason: toSingleLine(redact(action.reason), MAX_REASON_LENGTH),
    fields: fields.map((field) => ({ path: redact(field.path), old: redact(field.old), new: redact(field.new) })),
    isUnconfirmed: true,
  };
}

/** Undefined for a change without an object, such as a local command. */
function getInvolvedObject(action: Action<unknown>, result: unknown): (ObjectRef & { uid?: string }) | undefined {
  const write = getWriteRequest(action);
  const { object, uid } = action;
  if (!write) return object.startsWith("Pod ") ? { ...POD, ...parseNamespacedName(object.slice(4)), uid } : undefined;
  const { apiVersion, kind, namespace, name } = write.ref;
  return { apiVersion, kind, namespace, name, uid: (result as Partial<KubeObject> | undefined)?.metadata?.uid ?? uid };
}
