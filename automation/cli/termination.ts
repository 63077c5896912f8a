const TERMINATION_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** Until the result is disposed, a termination signal aborts its `signal` instead of ending the process. */
export function trapTerminationSignals(): Disposable & { signal: AbortSignal } {
  const controller = new AbortController();
  const abortRun = (): void => controller.abort();
  for (const name of TERMINATION_SIGNALS) process.on(name, abortRun);
  return {
    signal: controller.signal,
    [Symbol.dispose]: () => TERMINATION_SIGNALS.forEach((name) => process.off(name, abortRun)),
  };
}
