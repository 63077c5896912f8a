// The SDK's provider host ignores both the engine's Cancel request and the engine's exit. This module detects them.
import { subscribe } from "node:diagnostics_channel";
import { createError, RunbookError } from "../lib/diagnostics.ts";

/** The time that the provider may spend on restoring its overrides after the engine has exited. */
const SHUTDOWN_TIMEOUT_MS = 10_000;

/** Returns a signal that aborts on either event. After the engine's exit, the process exits when `waitUntilIdle` resolves. */
export function watchEngineTermination(waitUntilIdle: () => Promise<unknown>): AbortSignal {
  const controller = new AbortController();
  const abortRun = (message: string): void =>
    controller.abort(new RunbookError(createError("run/interrupted", message, "Run up again to finish.")));

  // Each connection is one instance of the provider for the engine, and the host process can serve several. The engine
  // also cancels an instance that it replaces, as after a refresh with a changed config. That instance has changed nothing.
  const writingSessions = new WeakSet<object>();
  const cancelledSessions = new WeakSet<object>();
  subscribe("http2.server.stream.start", (message) => {
    const { headers, stream } = message as { headers: Record<string, string>; stream: { session: object } };
    const method = /^\/pulumirpc\.ResourceProvider\/(Cancel|Create|Update|Delete)$/.exec(headers[":path"] ?? "")?.[1];
    if (!method) return;
    const { session } = stream;
    (method === "Cancel" ? cancelledSessions : writingSessions).add(session);
    if (cancelledSessions.has(session) && writingSessions.has(session)) abortRun("The run was interrupted.");
  });

  // Both streams are pipes to the engine, so a write fails after the engine has exited.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  process.stdin
    .on("end", () => {
      abortRun("The Pulumi engine exited unexpectedly.");
      setTimeout(() => process.exit(1), SHUTDOWN_TIMEOUT_MS);
      void waitUntilIdle().then(() => process.exit());
    })
    .resume();
  return controller.signal;
}
