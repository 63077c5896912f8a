// Starts testing/step-process.ts behind a proxy, and optionally kills it at a crash point.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { formatDuration, toMilliseconds } from "../lib/duration.ts";
import { getCachePath } from "../lib/home.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import type { TestCluster } from "./cluster.ts";
import { type CrashPoint, createCrashInjector } from "./crash-points.ts";
import { formatFinding, StepTestError } from "./errors.ts";
import { type Exchange, startApiProxy } from "./proxy.ts";
import { parseRunReport, type RunReport } from "./run-messages.ts";
import { type Operation, REQUEST_VARIABLE, type StepRequest, type StepSource } from "./step-request.ts";
import { DIST_DIRECTORY } from "./step-source.ts";

export interface StepTarget {
  source: StepSource;
  config: unknown;
  /** Undefined for a standalone step. */
  cluster?: TestCluster;
}

/** A request to the API server, or an index into a run's `applyPoints`. */
export type Crash = CrashPoint | number;

export interface OperationResult extends RunReport {
  outcome: "succeeded" | "failed" | "killed";
  writes: Exchange[];
  reads: Exchange[];
}

/** Shorter than a step's default, so that a step that never converges fails before the test framework's timeout. */
const DEFAULT_TIMEOUT = "30s";
/** Added to the step's timeout, for the start of the process, the preflight and the restore of overrides. */
const EXIT_GRACE_PERIOD_MS = 90_000;

export async function runOperation(target: StepTarget, operation: Operation, crash?: Crash): Promise<OperationResult> {
  const { source, config, cluster } = target;
  const directory = mkdtempDisposableSync(join(tmpdir(), "runbooks-step-"));
  const [requestFile, messageFile, kubeconfig] = [
    join(directory.path, "request.json"),
    join(directory.path, "messages.jsonl"),
    join(directory.path, "kubeconfig"),
  ];
  const proxy = cluster && (await startApiProxy(cluster.sandbox.controlPlane, kubeconfig));
  try {
    const timeout = isPlainObject(config) && typeof config.timeout === "string" ? config.timeout : DEFAULT_TIMEOUT;
    const applyPointIndex = typeof crash === "number" ? crash : undefined;
    const request = { source, config, operation, timeout, kubeconfig: proxy?.kubeconfig, messageFile, applyPointIndex };
    writeFileSync(requestFile, JSON.stringify(request satisfies StepRequest));
    writeFileSync(messageFile, "");
    // With this KUBECONFIG, a step that runs kubectl cannot reach the user's own cluster.
    const run = startStepProcess({ [REQUEST_VARIABLE]: requestFile, KUBECONFIG: kubeconfig });
    const injector = typeof crash === "object" ? createCrashInjector(crash) : undefined;
    if (proxy) proxy.interceptor = (exchange) => injector?.interceptor(exchange, run);

    const { code, output } = await run.waitForExit((toMilliseconds(timeout) || 0) + EXIT_GRACE_PERIOD_MS);
    const report = parseRunReport(readFileSync(messageFile, "utf8"), output);
    const isKilled = injector?.hasCrashed ?? report.applyPoints.length > (applyPointIndex ?? Infinity);
    const outcome = isKilled ? "killed" : code === 0 ? "succeeded" : "failed";
    return { ...report, outcome, writes: proxy?.writes ?? [], reads: proxy?.reads ?? [] };
  } finally {
    proxy?.[Symbol.dispose]();
    directory.remove();
  }
}

interface StepProcess {
  killTree(): void;
  waitForExit(timeoutMs: number): Promise<{ code: number | null; output: string }>;
}

function startStepProcess(variables: Record<string, string>): StepProcess {
  const env = { NODE_COMPILE_CACHE: getCachePath("node"), ...process.env, ...variables };
  const child = spawn(process.execPath, [join(DIST_DIRECTORY, "testing/step-process.cjs")], { env, detached: true });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  const killTree = (): void => {
    try {
      if (child.pid) process.kill(-child.pid, "SIGKILL");
    } catch {
      // Every process of the group has exited.
    }
  };
  // A command that the step has left running would keep the output streams open.
  child.on("exit", killTree);
  return {
    killTree,
    async waitForExit(timeoutMs) {
      const signal = AbortSignal.timeout(timeoutMs);
      try {
        const [code] = (await once(child, "close", { signal })) as [number | null];
        return { code, output };
      } catch (error) {
        killTree();
        if (!signal.aborted) throw error;
        const finding = `The step's process did not exit within ${formatDuration(timeoutMs)}.`;
        throw new StepTestError(
          "convergence",
          formatFinding(finding, [output], "Look for an endless loop in the step."),
        );
      }
    },
  };
}
