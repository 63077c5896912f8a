import assert from "node:assert";
import { readFileSync } from "node:fs";
import { cpus } from "node:os";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { HISTORY_USER_AGENT } from "../reconciler/history/record.ts";
import type { ControlPlane } from "../sandbox/control-plane.ts";
import { Orchestrator, type OrchestratorOptions } from "../sandbox/edge/orchestrator.ts";
import { type Sandbox, type SandboxOptions, startSandbox } from "../sandbox/sandbox.ts";
import { addLatency } from "./latency.ts";
import { withTemporaryDirectory } from "./measure.ts";
import { settings } from "./settings.ts";

const IDLE_CHECK = { intervalMs: 400, idleFraction: 0.8, maxCount: 12 };

export function withSandbox<T>(
  contents: SandboxOptions,
  callback: (sandbox: Sandbox, directory: string) => Promise<T>,
): Promise<T> {
  return withTemporaryDirectory(async (directory) => {
    const sandbox = await startSandbox(directory, contents);
    await addLatency(sandbox.controlPlane, settings.latency);
    return callback(sandbox, directory).finally(() => sandbox.stop());
  });
}

export function withStuckUpgrade<T>(
  options: Partial<OrchestratorOptions>,
  callback: (edge: Orchestrator, directory: string) => Promise<T>,
): Promise<T> {
  return withTemporaryDirectory(async (directory) => {
    await using cleanup = new AsyncDisposableStack();
    const edge = cleanup.adopt(await Orchestrator.start(directory, options), (resource) => resource.stop());
    await addLatency(edge.controlPlane, settings.latency);
    await edge.publishStuckRelease();
    return await callback(edge, directory);
  });
}

/** Keeps the startup of controllers out of the next run. Returns after `IDLE_CHECK.maxCount` intervals at the latest. */
export async function waitUntilIdle(): Promise<void> {
  const getIdleMs = (): number => cpus().reduce((sum, { times }) => sum + times.idle, 0) / cpus().length;
  for (let count = 0; count < IDLE_CHECK.maxCount; count++) {
    const previousIdleMs = getIdleMs();
    await delay(IDLE_CHECK.intervalMs);
    if (getIdleMs() - previousIdleMs >= IDLE_CHECK.intervalMs * IDLE_CHECK.idleFraction) return;
  }
}

/** The time from `startedAt` to the first change in the audit log. Dry runs, the Lease and the history are not changes. */
export function getFirstWriteSeconds({ directory }: ControlPlane, startedAt: number): number {
  const delays = readFileSync(join(directory, "audit.log"), "utf8")
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line) as Record<"requestURI" | "userAgent" | "requestReceivedTimestamp", string>)
    .filter(({ requestURI, userAgent }) => !/dryRun=|\/leases\b/.test(requestURI) && userAgent !== HISTORY_USER_AGENT)
    .map(({ requestReceivedTimestamp }) => (Date.parse(requestReceivedTimestamp) - startedAt) / 1000)
    .filter((seconds) => seconds > 0);
  assert(delays.length > 0, "The audit log has no write of the run.");
  return Math.min(...delays);
}
