// Runs an operation on waves of stacks, and decides which stacks are skipped. It does not depend on Pulumi.
import pLimit from "p-limit";
import { getResultStatus, type OperationResult } from "../engine/result.ts";
import type { WaveMember } from "./waves.ts";

/** An element of `stacks` in the output of `--json`. */
export interface StackResult {
  stack: string;
  /** Starts at 1. */
  wave: number;
  status: ReturnType<typeof getResultStatus> | "skipped";
  /** Why the stack was skipped. */
  reason?: string;
  seconds: number;
  outcome?: OperationResult;
}

export type StackOperation = (stack: string) => Promise<OperationResult>;

export interface Schedule {
  waves: WaveMember[][];
  parallel: number;
  /** One more failure stops the rollout. Unless this is `Infinity`, so does any failure of a canary or in wave 1. */
  maxFailures: number;
  signal: AbortSignal;
  run: StackOperation;
  /** If set, each wave is previewed first, and only its stacks with changes are run. */
  preview?: StackOperation;
  /** Called before `run` with the stacks that have changes. `false` stops the rollout. */
  confirm?: (wave: number, stacks: string[]) => Promise<boolean>;
  onWave: (wave: number, stacks: string[]) => void;
  onResult: (result: StackResult) => void;
}

export function hasSucceeded({ status }: Pick<StackResult, "status">): boolean {
  return status === "changed" || status === "unchanged";
}

export async function runWaves(schedule: Schedule): Promise<StackResult[]> {
  const { waves, maxFailures, signal, run, preview, confirm, onWave, onResult } = schedule;
  const limit = pLimit(schedule.parallel);
  const results = new Map<string, StackResult>();
  let failureCount = 0;
  let stopReason: string | undefined;

  const getStopReason = (): string | undefined => (signal.aborted ? "the rollout was interrupted" : stopReason);
  const getSkipReason = ({ dependencies }: WaveMember): string | undefined => {
    const failed = dependencies.flatMap((stack) => results.get(stack) ?? []).find((result) => !hasSucceeded(result));
    return getStopReason() ?? (failed && `its dependency ${failed.stack} did not succeed`);
  };
  /** Returns whether the stack has changes. */
  const runMember = async (member: WaveMember, wave: number, operation: StackOperation): Promise<boolean> => {
    const { stack, isCanary } = member;
    const previewSeconds = results.get(stack)?.seconds ?? 0;
    const reason = getSkipReason(member);
    const startedAt = performance.now();
    const outcome = reason ? undefined : await operation(stack);
    const status = outcome ? getResultStatus(outcome) : "skipped";
    const seconds = Number((previewSeconds + (performance.now() - startedAt) / 1000).toFixed(1));
    const result: StackResult = { stack, wave, status, reason, seconds, outcome };
    results.set(stack, result);
    if (status === "failed" && maxFailures < Infinity) {
      if (++failureCount > maxFailures) stopReason ??= `${failureCount} failed, and --max-failures is ${maxFailures}`;
      if ((wave === 1 || isCanary) && waves.length > 1) stopReason = `the canary ${stack} failed`;
    }
    // A preview with changes is not the stack's final result.
    if (outcome && (operation === run || status !== "changed")) onResult(result);
    return status === "changed";
  };

  for (const [index, members] of waves.entries()) {
    const wave = index + 1;
    if (!getStopReason()) onWave(wave, getStackNames(members));
    const hasChanges = preview && (await limit.map(members, (member) => runMember(member, wave, preview)));
    const pending = members.filter((_, memberIndex) => hasChanges?.[memberIndex] ?? true);
    if (confirm && pending.length > 0 && !getStopReason() && !(await confirm(wave, getStackNames(pending))))
      stopReason = `wave ${wave} was declined`;
    await limit.map(pending, (member) => runMember(member, wave, run));
  }
  return waves.flat().flatMap(({ stack }) => results.get(stack) ?? []);
}

function getStackNames(members: WaveMember[]): string[] {
  return members.map(({ stack }) => stack);
}
