import { addAbortListener, setMaxListeners } from "node:events";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import pLimit, { type LimitFunction } from "p-limit";

/** While this many batches of one key are in flight, further reads accumulate in the next batch. */
const MAX_BATCHES_IN_FLIGHT = 3;

/** Starts the requests for a batch. Returns one result for each of `inputs`, in the same order. */
type BatchSender<Input, Output> = (inputs: Input[], signal: AbortSignal) => Promise<Output>[];

interface Batch<Input, Output> {
  inputs: Input[];
  results: Promise<Promise<Output>[]>;
  /** Aborted when a caller has aborted, and no other caller waits for a result. */
  controller: AbortController;
  endedCount: number;
  hasAbortedRead?: boolean;
}

/**
 * Combines concurrent reads. A read joins only a batch that has not been sent, so its result is never older than the
 * call, and includes every write that had finished by then.
 */
export class RequestBatcher<Input, Output> {
  readonly #sendBatch: BatchSender<Input, Output>;
  readonly #unsentBatches = new Map<string, Batch<Input, Output>>();
  readonly #queues = new Map<string, { limit: LimitFunction; batchCount: number }>();

  constructor(sendBatch: BatchSender<Input, Output>) {
    this.#sendBatch = sendBatch;
  }

  /** Only reads with the same `key` share a batch. */
  async read(key: string, input: Input, signal?: AbortSignal): Promise<Output> {
    signal?.throwIfAborted();
    const batch = this.#unsentBatches.getOrInsertComputed(key, () => this.#scheduleBatch(key));
    const index = batch.inputs.push(input) - 1;
    const { promise, resolve, reject } = Promise.withResolvers<Output>();
    batch.results.then((results) => results[index] as Promise<Output>).then(resolve, reject);
    const listener = signal && addAbortListener(signal, () => reject(signal.reason));
    try {
      return await promise;
    } finally {
      listener?.[Symbol.dispose]();
      batch.hasAbortedRead ||= signal?.aborted;
      if (++batch.endedCount === batch.inputs.length && batch.hasAbortedRead) {
        if (this.#unsentBatches.get(key) === batch) this.#unsentBatches.delete(key);
        batch.controller.abort();
      }
    }
  }

  #scheduleBatch(key: string): Batch<Input, Output> {
    const { promise: results, resolve } = Promise.withResolvers<Promise<Output>[]>();
    const batch = { inputs: [], results, controller: new AbortController(), endedCount: 0 };
    const { signal } = batch.controller;
    setMaxListeners(0, signal);
    const queue = this.#queues.getOrInsertComputed(key, () => ({
      limit: pLimit(MAX_BATCHES_IN_FLIGHT),
      batchCount: 0,
    }));
    queue.batchCount++;
    void queue.limit(async () => {
      await yieldToEventLoop();
      if (!signal.aborted) {
        this.#unsentBatches.delete(key);
        const requests = this.#sendBatch(batch.inputs, signal);
        resolve(requests);
        await Promise.allSettled(requests);
      }
      if (--queue.batchCount === 0) this.#queues.delete(key);
    });
    return batch;
  }
}
