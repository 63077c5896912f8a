// `runbook comment`: maintains one comment for each target on a pull request.
import pRetry from "p-retry";
import { durationSchema } from "../../config/schema.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { readTextFile } from "../../lib/text-file.ts";
import type { Comment, CommentApi, PullRequest } from "../report/git-provider/api.ts";
import { createTransport, GitRequestError } from "../report/git-provider/transport.ts";
import { MAX_COMMENT_LENGTH, NO_CHANGES_MARKER } from "../report/markdown.ts";
import { throwInvalidFlag } from "./options.ts";

interface CommentFlags {
  target: string;
  forge?: PullRequest["provider"];
  apiUrl?: string;
  repository?: string;
  number?: string;
  author?: string;
  timeout: string;
}

const MAX_REPORT_MIB = 1;
const MAX_EVENT_MIB = 32;
const REPOSITORY_PATH = /^\w[\w.-]*(\/(?!\.+(\/|$))[\w.-]+)*$/;

/** Reads the variables of each provider's CI. */
const CI_DEFAULTS = {
  github: (env: NodeJS.ProcessEnv) => ({
    apiUrl: env.GITHUB_API_URL || "https://api.github.com",
    token: env.GITHUB_TOKEN || env.GH_TOKEN,
    repository: env.GITHUB_REPOSITORY,
    readNumber: () => env.GITHUB_EVENT_PATH && readEventNumber(env.GITHUB_EVENT_PATH),
  }),
  gitlab: (env: NodeJS.ProcessEnv) => ({
    apiUrl: env.CI_API_V4_URL || "https://gitlab.com/api/v4",
    token: env.GITLAB_TOKEN,
    repository: env.CI_MERGE_REQUEST_PROJECT_ID || env.CI_PROJECT_ID,
    readNumber: () => env.CI_MERGE_REQUEST_IID,
  }),
};

export async function runComment(file: string, flags: CommentFlags): Promise<void> {
  if (!/^[\w./ -]{1,100}$/.test(flags.target))
    throwInvalidFlag("--target", "is not a valid name", "Use letters, digits and . / - _.");
  if (!durationSchema.safeParse(flags.timeout).success)
    throwInvalidFlag("--timeout", "is not a duration", "Use a value such as 90s or 10m.");
  const pullRequest = await resolvePullRequest(flags);
  const hint = "Create the report with `runbook preview --markdown`.";
  const report = normalizeText(await readTextFile(file, MAX_REPORT_MIB, "The report", hint));
  // Two hyphens would end the HTML comment.
  const marker = `<!-- pulumi-runbooks target: ${flags.target.replaceAll("-", "%2D")} -->`;
  if (!report) throwError("git/invalid-report", "The report is empty, so the preview did not finish.", hint);
  if (`${marker}\n\n${report}`.length > MAX_COMMENT_LENGTH)
    throwError("git/invalid-report", `The report has more than ${MAX_COMMENT_LENGTH} characters.`, hint);

  const { createCommentApi } = await (pullRequest.provider === "github"
    ? import("../report/git-provider/github.ts")
    : import("../report/git-provider/gitlab.ts"));
  const api = createCommentApi(pullRequest, createTransport(pullRequest, toMilliseconds(flags.timeout)));
  // Each retry lists the comments again, because a request whose response was lost may have created one.
  const message = await pRetry(async () => upsertComment(api, flags.author ?? (await api.getLogin()), marker, report), {
    retries: 3,
    minTimeout: 500,
    shouldRetry: ({ error }) => error instanceof GitRequestError && error.isTransient,
  });
  console.log(message);
}

/** Returns a message that describes the result. */
async function upsertComment(api: CommentApi, author: string, marker: string, report: string): Promise<string> {
  const body = `${marker}\n\n${report}`;
  // The marker alone is not enough: anyone can write it, and a quote of the comment copies it.
  const hasAuthor = (comment: Comment): boolean => comment.author.toLowerCase() === author.toLowerCase();
  const comments = await listAllComments(api);
  const [existing, ...duplicates] = comments.filter((comment) => hasAuthor(comment) && comment.body.startsWith(marker));
  if (existing) {
    const isCurrent = normalizeText(existing.body) === body;
    if (!isCurrent) await api.updateComment(existing.id, body);
    // Concurrent runs can each create a comment.
    for (const { id } of duplicates) await api.deleteComment(id);
    return isCurrent ? `Comment ${existing.id} is up to date.` : `Updated comment ${existing.id}.`;
  }
  if (report.startsWith(NO_CHANGES_MARKER)) return "No changes, and no comment to update.";
  const created = await api.createComment(body);
  if (!hasAuthor(created))
    throwError(
      "git/author-mismatch",
      `The author of comment ${created.id} is ${created.author}, not ${author}, so the next run would not find the comment.`,
      `Pass --author '${created.author}'.`,
    );
  return `Created comment ${created.id}.`;
}

async function listAllComments(api: CommentApi, page = 1): Promise<Comment[]> {
  const { comments, hasNextPage } = await api.listComments(page);
  return hasNextPage && comments.length > 0 ? [...comments, ...(await listAllComments(api, page + 1))] : comments;
}

function normalizeText(text: string): string {
  return text.replaceAll("\r\n", "\n").trim();
}

/** A flag takes precedence over the variables of GitHub Actions or GitLab CI. */
async function resolvePullRequest(flags: CommentFlags): Promise<PullRequest> {
  const provider = flags.forge ?? detectProvider();
  const defaults = CI_DEFAULTS[provider](process.env);
  const { apiUrl = defaults.apiUrl, repository = defaults.repository ?? "" } = flags;
  const token = defaults.token?.trim();
  const url = URL.parse(apiUrl);
  // These checks come first because the error of `fetch` for an invalid header or URL includes the value.
  if (!token || !/^[!-~]+$/.test(token))
    throwError("git/no-token", "The token is missing or malformed.", `Set ${provider.toUpperCase()}_TOKEN.`);
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password)
    throwInvalidFlag("--api-url", "is not an HTTP URL without credentials", "Use https://HOST/api/v3 or /api/v4.");
  if (!REPOSITORY_PATH.test(repository) || (provider === "github" && repository.split("/").length !== 2))
    throwInvalidFlag("--repository", "is missing or malformed", "Pass --repository OWNER/NAME.");
  const number = Number((flags.number ?? (await defaults.readNumber()))?.replace(/^[#!]/, ""));
  if (!Number.isSafeInteger(number) || number < 1)
    throwInvalidFlag("--number", "is missing or malformed", "Pass the number of the pull request.");
  return { provider, apiUrl: apiUrl.replace(/\/+$/, ""), token, repository, number };
}

function detectProvider(): PullRequest["provider"] {
  if (process.env.GITLAB_CI) return "gitlab";
  if (process.env.GITHUB_ACTIONS) return "github";
  throwInvalidFlag("--forge", "is required outside GitHub Actions and GitLab CI", "Pass github or gitlab.");
}

async function readEventNumber(path: string): Promise<string | undefined> {
  const text = await readTextFile(path, MAX_EVENT_MIB, "The event file", "Pass --number.");
  const { pull_request, issue } = JSON.parse(text) as Record<string, { number: number } | undefined>;
  return (pull_request ?? issue)?.number.toString();
}
