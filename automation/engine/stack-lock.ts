// Releases the lock of a stack whose engine was killed: a lock file, or an update in Pulumi Cloud.
import { hostname } from "node:os";
import { join } from "node:path";
import * as z from "zod";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { parseJson } from "../../lib/json.ts";
import { hasProcessGroupExited, isRunning } from "../../lib/process-identity.ts";
import { quoteShellWord } from "../../lib/shell.ts";
import { AGENT_PREFIX, spawnPulumi } from "../../pulumi/spawn.ts";
import { deleteBackendFile, getFileBackendRoot, getStackFlags, runPulumi, type StackOptions } from "./workspace.ts";

const CLOUD_CONFLICT = "[409] Conflict: Another update is currently in progress";
/** A self-managed backend lists each lock on one line. `path` is relative to the backend's `.pulumi` directory. */
const LOCK_LINE = /\/\.pulumi\/(?<path>locks\/[\w./-]+).*: created by .*@(?<host>\S+) \(pid (?<pid>\d+)\)/g;

const runningUpdateSchema = z.object({
  updateID: z.string().regex(/^[\w-]+$/),
  info: z.object({
    result: z.literal("in-progress"),
    environment: z.object({ "exec.agent": z.string().startsWith(AGENT_PREFIX) }),
  }),
});

export function isStackLocked(stderr: string): boolean {
  return stderr.includes(CLOUD_CONFLICT) || stderr.includes("the stack is currently locked by");
}

export function createLockError(stderr: string, { stack }: StackOptions): Diagnostic {
  const command = stack ? `pulumi cancel --stack ${quoteShellWord(stack)}` : "pulumi cancel";
  const locks = listLocks(stderr).map(({ host, pid }) => `process ${pid} on ${host}`);
  const message = `Another update is in progress: the stack is currently locked by ${locks.join(", ") || "Pulumi Cloud"}.`;
  const hint = `Wait for that update. If its process no longer runs, run ${command} in the project's directory, then run again.`;
  return createError("engine/stack-locked", message, hint, stack);
}

/** Returns whether the lock that `stderr` reports belongs to an exited process on this host, and is now released. */
export async function releaseStaleLock(stderr: string, options: StackOptions): Promise<boolean> {
  if (stderr.includes(CLOUD_CONFLICT)) return cancelAbandonedUpdate(options);
  const locks = listLocks(stderr);
  if (locks.length === 0 || locks.some(({ host, pid }) => host !== hostname() || isRunning(pid))) return false;
  const root = await getFileBackendRoot(options);
  // `pulumi cancel` also deletes a lock that another run has created since the error. Only a bucket needs that command.
  if (!root) await runPulumi(["cancel", "--yes", ...getStackFlags({ stack: options.stack })], options);
  for (const { path, pid } of locks) {
    const reason = `the stack lock of process ${pid}, which no longer runs`;
    if (!root) options.onRepair?.(`Deleted .pulumi/${path}: ${reason}.`);
    else for (const suffix of ["", ".attrs"]) deleteBackendFile(join(root, path + suffix), reason, options);
  }
  return true;
}

function listLocks(stderr: string): { path: string; host: string; pid: number }[] {
  return [...stderr.matchAll(LOCK_LINE)].map(([, path = "", host = "", pid]) => ({ path, host, pid: Number(pid) }));
}

/**
 * Cancels the update by its ID, because `pulumi cancel` cancels whichever update is active by then. `pulumi api` uses
 * the engine's own login. It exists since Pulumi 3.238; with an older engine, no update is canceled.
 */
async function cancelAbandonedUpdate(options: StackOptions): Promise<boolean> {
  const { stack } = options;
  const nameArgs = ["stack", "--show-name", "--fully-qualify-stack-names", ...getStackFlags({ stack })];
  const stackPath = `/api/stacks/${(await runPulumi(nameArgs, options)).trim()}`;
  const { stdout } = await spawnPulumi(["api", `${stackPath}/updates/latest`, "--method=GET"], options);
  const update = runningUpdateSchema.safeParse(parseJson(stdout)).data;
  if (!update || !hasProcessGroupExited(update.info.environment["exec.agent"].slice(AGENT_PREFIX.length))) return false;
  const cancelArgs = ["api", `${stackPath}/update/${update.updateID}/cancel`, "--method=POST"];
  if ((await spawnPulumi(cancelArgs, options)).status === "succeeded")
    options.onRepair?.(`Canceled update ${update.updateID} in Pulumi Cloud: its engine on this host no longer runs.`);
  // The request also fails if another client has just canceled the update, so the next attempt decides.
  return true;
}
