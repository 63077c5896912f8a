// The record of one run on one cluster. No method fails, and none delays the run by more than MAX_WAIT_MS.
import { setTimeout as delay } from "node:timers/promises";
import { ApiError, isTransientApiError } from "../../kubernetes/api-error.ts";
import type { Client } from "../../kubernetes/client.ts";
import type { ObjectRef } from "../../kubernetes/objects.ts";
import { EventPublisher } from "./events.ts";
import { readRunOrigin } from "./origin.ts";
import { type ChangeRecord, HISTORY_USER_AGENT, MAX_CHANGES_BYTES, type RunRecord } from "./record.ts";
import { HistorySlot } from "./slot.ts";

export type RunIdentity = Pick<RunRecord, "id" | "operation" | "stack">;
export type RunOutcome = Pick<RunRecord, "result" | "errorCodes">;

const MAX_WAIT_MS = 2000;
const MAX_RETRY_COUNT = 2;
const REQUEST_TIMEOUT_MS = 5000;
/** The changes within this interval after a write share the next write. */
const WRITE_INTERVAL_MS = 250;

export class Journal {
  readonly #client: Client;
  readonly #slot: HistorySlot;
  readonly #events: EventPublisher;
  readonly #record: RunRecord;
  /** The size of each change of the record, in bytes. */
  readonly #changeSizes = new Map<ChangeRecord, number>();
  readonly #loaded: Promise<void>;
  #opened: Promise<void> | undefined;
  #totalBytes = 0;
  #isDirty = true;
  #isForbidden = false;
  #failureCount = 0;
  #writeLoop: Promise<void> | undefined;
  /** Aborted while the run waits for the record, which ends the pause between two writes. */
  #pause = new AbortController();

  /** Reads the run's origin and selects its slot. Nothing is written before `open`. */
  constructor(client: Client, run: RunIdentity) {
    this.#client = client.withUserAgent(HISTORY_USER_AGENT);
    this.#slot = new HistorySlot(this.#client, run.id);
    this.#events = new EventPublisher(this.#client);
    const startedAt = this.getTimestamp();
    this.#record = { ...run, startedAt, result: "unfinished", errorCodes: [], changes: [], omittedChangeCount: 0 };
    this.#loaded = this.#load();
  }

  /** Resolves when the run is stored, so that a crash after the first change leaves a record. */
  open(): Promise<void> {
    if (this.#opened) return this.#opened;
    const firstWrite = this.#loaded.then(() => this.#write());
    this.#writeLoop = firstWrite.then(() => this.#runWriteLoop());
    return (this.#opened = waitAtMost(firstWrite));
  }

  getTimestamp(): string {
    return new Date(this.#client.now()).toISOString();
  }

  addChange(change: ChangeRecord): void {
    const size = Buffer.byteLength(JSON.stringify(change));
    if (this.#totalBytes + size > MAX_CHANGES_BYTES) this.#record.omittedChangeCount++;
    else {
      this.#changeSizes.set(change, size);
      this.#totalBytes += size;
    }
    this.#scheduleWrite();
  }

  removeChange(change: ChangeRecord): void {
    this.#totalBytes -= this.#changeSizes.get(change) ?? 0;
    if (!this.#changeSizes.delete(change)) this.#record.omittedChangeCount--;
    this.#scheduleWrite();
  }

  /** Creates an Event if `involvedObject` is set. */
  confirmChange(change: ChangeRecord, involvedObject?: ObjectRef & { uid?: string }): void {
    change.isUnconfirmed = undefined;
    if (involvedObject) this.#events.publish(involvedObject, change, this.#record);
    this.#scheduleWrite();
  }

  setOutcome({ result, errorCodes }: RunOutcome): void {
    if (result === "unfinished" && this.#record.result === result) return;
    const finishedAt = result === "unfinished" ? undefined : this.getTimestamp();
    Object.assign(this.#record, { result, errorCodes, finishedAt });
    this.#scheduleWrite();
  }

  /** Waits until the record and the Events are stored. */
  async flush(): Promise<void> {
    this.#pause.abort();
    await waitAtMost(Promise.all([this.#writeLoop, this.#events.waitUntilIdle()]));
    this.#pause = new AbortController();
  }

  async #load(): Promise<void> {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const [origin, stored] = await Promise.all([
      readRunOrigin(this.#client, signal),
      this.#slot.open(signal).catch((error: unknown) => this.#handleError(error)),
    ]);
    Object.assign(this.#record, origin);
    if (!stored) return;
    this.#record.startedAt = stored.startedAt;
    this.#record.omittedChangeCount += stored.omittedChangeCount;
    for (const change of stored.changes) this.addChange(change);
  }

  #scheduleWrite(): void {
    this.#isDirty = true;
    if (this.#opened && !this.#isForbidden) this.#writeLoop ??= Promise.resolve().then(() => this.#runWriteLoop(true));
  }

  /** After a quiet interval, the first write is immediate. */
  async #runWriteLoop(isImmediate = false): Promise<void> {
    if (isImmediate) await this.#write();
    do {
      await delay(WRITE_INTERVAL_MS, undefined, { signal: this.#pause.signal }).catch(() => {});
    } while (await this.#write());
    this.#writeLoop = undefined;
    if (this.#isDirty) this.#scheduleWrite();
  }

  /** Returns whether there was anything to write. A write contains the whole record, so it also repairs a failed one. */
  async #write(): Promise<boolean> {
    if (!this.#isDirty || this.#isForbidden) return false;
    this.#isDirty = false;
    const changes = [...this.#changeSizes.keys()].sort((first, second) => first.time.localeCompare(second.time));
    try {
      await this.#slot.write({ ...this.#record, changes }, AbortSignal.timeout(REQUEST_TIMEOUT_MS));
      this.#failureCount = 0;
    } catch (error) {
      this.#handleError(error);
      if (isTransientApiError(error) && this.#failureCount++ < MAX_RETRY_COUNT) this.#isDirty = true;
    }
    return true;
  }

  #handleError(error: unknown): undefined {
    this.#isForbidden ||= error instanceof ApiError && error.isRbacDenied;
  }
}

async function waitAtMost(promise: Promise<unknown>): Promise<void> {
  const timeout = new AbortController();
  await Promise.race([promise, delay(MAX_WAIT_MS, undefined, { signal: timeout.signal })]);
  timeout.abort();
}
