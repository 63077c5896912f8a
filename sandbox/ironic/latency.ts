import { getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";

/** Delays the tasks of a simulated operator, and records when the operator was busy. */
export class SimulatedLatency {
  /** For each task, when the operator first saw the task and when it finished. */
  readonly busyIntervals: [startTime: number, to: number][] = [];
  readonly #startTimes = new Map<string, number>();
  readonly delayMs: number;

  constructor(delayMs: number) {
    this.delayMs = delayMs;
  }

  /** Runs `work` once `task` has been pending for `fraction` of the delay. Returns the remaining time, or Infinity. */
  async runAfterDelay(object: KubeObject, task: string, work: () => Promise<unknown>, fraction = 1): Promise<number> {
    const key = `${getDisplayName(object)} ${object.metadata.uid} ${object.metadata.generation} ${task}`;
    const startTime = this.#startTimes.get(key) ?? performance.now();
    this.#startTimes.set(key, startTime);
    const remainingMs = startTime + this.delayMs * fraction - performance.now();
    if (remainingMs > 0) return remainingMs;
    await work();
    this.#startTimes.delete(key);
    this.busyIntervals.push([startTime, performance.now()]);
    return Infinity;
  }
}

/** Reconciles `objects` concurrently, and returns the delay until the next pass. */
export async function reconcileAll<T>(objects: T[], reconcile: (object: T) => Promise<number | void>): Promise<number> {
  const results = await Promise.allSettled(objects.map(reconcile));
  return Math.min(
    ...results.map((result) => {
      if (result.status === "rejected") throw result.reason;
      return result.value ?? Infinity;
    }),
  );
}
