// Times candidates.
import assert from "node:assert";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { appendRecord, reportComparison, type Sample } from "./report.ts";
import { settings, SLOW_SECONDS } from "./settings.ts";
import { TARGETS } from "./targets.ts";

/** `scale` is a multiple of the usual size. */
export type Job = (scale: number) => Promise<void>;

export type { Sample };

export interface ProcessSample extends Sample {
  output: string;
  /** The `Date.now()` of the start. */
  startedAt: number;
  /** The `performance.now()` of the last line of output. */
  lastOutputAt: number;
}

export type Candidates = Record<string, () => Promise<Sample>>;

export interface ProcessOptions {
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  input?: string;
  mustFail?: boolean;
  timeoutSeconds?: number;
  measuresMemory?: boolean;
}

const MEMORY_SAMPLE_INTERVAL_MS = 250;

/** Whether the flags select the candidate `name` of the comparison `title`. */
export function isSelected(title: string, name = "runbook"): boolean {
  const { only, candidates = [""], targets } = settings;
  const hasTarget = TARGETS.some((target) => target.title === title && ["runbook", target.baseline].includes(name));
  return (
    only.test(`${title}: ${name}`) && candidates.some((prefix) => name.startsWith(prefix)) && (!targets || hasTarget)
  );
}

export function generateNames(prefix: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `${prefix}-${index}`);
}

export async function withTemporaryDirectory<T>(callback: (directory: string) => Promise<T>): Promise<T> {
  const directory = mkdtempSync(join(tmpdir(), "runbooks-bench-"));
  return callback(directory).finally(() => rmSync(directory, { recursive: true, force: true, maxRetries: 5 }));
}

/** The candidates run alternately, so that a period of high load affects all of them. */
export async function compareCandidates(
  title: string,
  subjects: Candidates,
  baselines: Candidates = {},
  runCount = settings.runs,
): Promise<void> {
  const candidates = Object.entries({ ...subjects, ...baselines })
    .filter(([name]) => isSelected(title, name))
    .map(([name, run]) => ({ name, run, isBaseline: name in baselines, samples: [] as Sample[] }));
  for (let round = 0; round < runCount; round++)
    for (const { name, run, samples } of candidates) {
      if (round >= (settings.slowRuns ?? runCount) && (samples[0]?.seconds ?? 0) > SLOW_SECONDS) continue;
      const { seconds, firstWriteSeconds, wasStopped, note } = await run();
      const sample = { seconds, firstWriteSeconds, wasStopped, note };
      samples.push(sample);
      appendRecord("sample", { title, candidate: name, ...sample });
    }
  reportComparison(title, candidates);
}

/** Times `command` from its start to its exit. */
export async function timeProcess(command: string[], options: ProcessOptions = {}): Promise<ProcessSample> {
  const [program, ...args] = command;
  assert(program, "The command is empty.");
  const { cwd, env, input = "", mustFail = false, timeoutSeconds = 900, measuresMemory } = options;
  const [startedAt, startDate] = [performance.now(), Date.now()];
  const getElapsedSeconds = (): number => (performance.now() - startedAt) / 1000;
  const child = spawn(program, args, { cwd, env, detached: true });
  const { pid } = child;
  assert(pid, `${program} did not start.`);
  child.stdin.on("error", () => {}).end(input);
  let [output, lastOutputAt] = ["", NaN];
  for (const stream of [child.stdout, child.stderr])
    createInterface(stream).on("line", (line) => {
      output += `${line}\n`;
      lastOutputAt = performance.now();
      if (settings.verbose) console.log(`    ${getElapsedSeconds().toFixed(2)} ${line}`);
    });

  const peak = { total: 0, largest: 0 };
  const sampler = setInterval(() => {
    const sizes = measuresMemory ? readTreeMemory(pid) : [];
    peak.total = Math.max(
      peak.total,
      sizes.reduce((sum, size) => sum + size, 0),
    );
    peak.largest = Math.max(peak.largest, ...sizes);
  }, MEMORY_SAMPLE_INTERVAL_MS);
  const killProcessGroup = (): void => void process.kill(-pid);
  const timer = setTimeout(killProcessGroup, timeoutSeconds * 1000);
  process.on("exit", killProcessGroup);
  await once(child, "close");
  process.off("exit", killProcessGroup);
  clearInterval(sampler);
  clearTimeout(timer);
  const wasStopped = options.timeoutSeconds !== undefined && child.signalCode !== null;
  if (!wasStopped && (child.exitCode !== 0) !== mustFail)
    throw new Error(`${command.join(" ")} exited with ${child.exitCode}:\n${output.slice(-4000)}`);
  const note = measuresMemory ? `${peak.largest.toFixed(0)} MB, ${peak.total.toFixed(0)} MB in total` : undefined;
  return { seconds: getElapsedSeconds(), wasStopped, note, output, startedAt: startDate, lastOutputAt };
}

/** Times `task` in this process. */
export async function timeTask(task: () => Promise<unknown>): Promise<Sample> {
  const startedAt = performance.now();
  await task();
  return { seconds: (performance.now() - startedAt) / 1000 };
}

/** The proportional set size in MB of each process in the tree of `pid`. A shared page counts once in the sum. */
function readTreeMemory(pid: number): number[] {
  try {
    const kibibytes = /^Pss: +(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1] ?? 0;
    const children = readdirSync(`/proc/${pid}/task`).flatMap(
      (task) => readFileSync(`/proc/${pid}/task/${task}/children`, "utf8").match(/\d+/g) ?? [],
    );
    return [(Number(kibibytes) * 1024) / 1e6, ...children.flatMap((child) => readTreeMemory(Number(child)))];
  } catch {
    // The process has just exited.
    return [];
  }
}
