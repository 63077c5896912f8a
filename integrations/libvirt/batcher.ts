import { setImmediate } from "node:timers/promises";
import type { LimitFunction } from "p-limit";

/** A batch of virsh commands is one argument, which Linux limits to 128 KiB. */
const MAX_BATCH_SIZE = 300;

type BatchRunner<Item, Result> = (items: Item[]) => Promise<PromiseSettledResult<Result>[]>;

/** Collects items until `limit` admits their batch and the event loop's turn ends. Each item has its own result. */
export class Batcher<Item, Result> {
  readonly #limit: LimitFunction;
  readonly #runBatch: BatchRunner<Item, Result>;
  #openBatch?: { items: Item[]; results: Promise<PromiseSettledResult<Result>[]> };

  constructor(limit: LimitFunction, runBatch: BatchRunner<Item, Result>) {
    this.#limit = limit;
    this.#runBatch = runBatch;
  }

  async add(item: Item): Promise<Result> {
    if (!this.#openBatch || this.#openBatch.items.length >= MAX_BATCH_SIZE) {
      const items: Item[] = [];
      this.#openBatch = { items, results: this.#limit(() => this.#closeAndRun(items)) };
    }
    const index = this.#openBatch.items.push(item) - 1;
    const result = (await this.#openBatch.results)[index];
    if (result?.status !== "fulfilled") throw result?.reason;
    return result.value;
  }

  async #closeAndRun(items: Item[]): Promise<PromiseSettledResult<Result>[]> {
    await setImmediate();
    if (this.#openBatch?.items === items) this.#openBatch = undefined;
    return this.#runBatch(items);
  }
}
