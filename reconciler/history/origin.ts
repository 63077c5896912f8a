// Identifies who started a run, and from which commit. A value that cannot be determined is undefined.
import { execFile } from "node:child_process";
import { hostname, userInfo } from "node:os";
import { promisify } from "node:util";
import type { Client } from "../../kubernetes/client.ts";
import { buildCreateRequest } from "../../kubernetes/objects.ts";
import { getEnvironment, getWorkingDirectory } from "../../lib/process-scope.ts";
import type { RunRecord } from "./record.ts";

export type RunOrigin = Pick<RunRecord, "user" | "actor" | "commit" | "hasUncommittedChanges">;

/** `git status` can take seconds in a large repository, and the run's first change waits for it. */
const STATUS_TIMEOUT_MS = 500;
const COMMIT_TIMEOUT_MS = 3000;

export async function readRunOrigin(client: Client, signal: AbortSignal): Promise<RunOrigin> {
  const { GITHUB_TRIGGERING_ACTOR, GITHUB_ACTOR, GITLAB_USER_LOGIN, GITHUB_SHA, CI_COMMIT_SHA } = getEnvironment();
  const [user, commit, status] = await Promise.all([
    readUserName(client, signal).catch(() => undefined),
    runGit(COMMIT_TIMEOUT_MS, "rev-parse", "--verify", "HEAD"),
    runGit(STATUS_TIMEOUT_MS, "status", "--porcelain", "--untracked-files=no"),
  ]);
  return {
    user,
    actor: GITHUB_TRIGGERING_ACTOR ?? GITHUB_ACTOR ?? GITLAB_USER_LOGIN ?? `${getAccountName()}@${hostname()}`,
    commit: commit ?? GITHUB_SHA ?? CI_COMMIT_SHA,
    hasUncommittedChanges: status === undefined ? undefined : status !== "",
  };
}

/** Every authenticated identity may create this review, which stores nothing. */
async function readUserName(client: Client, signal: AbortSignal): Promise<string | undefined> {
  const ref = { apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview", name: "" };
  type Review = { status?: { userInfo?: { username?: string } } };
  return (await client.write<Review>(buildCreateRequest(ref, {}), { dryRun: true, signal })).status?.userInfo?.username;
}

/** `runProgram` would load execa, which takes longer than these commands. */
async function runGit(timeout: number, ...args: string[]): Promise<string | undefined> {
  const result = await promisify(execFile)("git", ["--no-optional-locks", ...args], {
    timeout,
    cwd: getWorkingDirectory(),
  }).catch(() => undefined);
  return result?.stdout.trim();
}

function getAccountName(): string {
  try {
    return userInfo().username;
  } catch {
    // A container can run with a user id that has no account.
    return `uid-${process.getuid?.()}`;
  }
}
