import { Octokit } from "@octokit/rest";
import { type Comment, type CommentApi, PAGE_SIZE, type PullRequest } from "./api.ts";
import { GitRequestError, type Transport } from "./transport.ts";

export function createCommentApi({ apiUrl, repository, number }: PullRequest, transport: Transport): CommentApi {
  const noop = (): void => {};
  const log = { debug: noop, info: noop, warn: noop, error: noop };
  const { hook, rest } = new Octokit({ baseUrl: apiUrl, request: { fetch: transport }, log });
  // Octokit wraps each error of the transport.
  hook.error("request", (error) => Promise.reject(error.cause instanceof Error ? error.cause : error));
  const [owner = "", repo = ""] = repository.split("/");
  const issue = { owner, repo, issue_number: number };

  return {
    async getLogin() {
      try {
        return (await rest.users.getAuthenticated()).data.login;
      } catch (error) {
        // A workflow's token belongs to a GitHub App, which may not call this endpoint.
        if (error instanceof GitRequestError && error.status === 403) return "github-actions[bot]";
        throw error;
      }
    },
    async listComments(page) {
      const { data, headers } = await rest.issues.listComments({ ...issue, per_page: PAGE_SIZE, page });
      return { comments: data.map(toComment), hasNextPage: headers.link?.includes('rel="next"') ?? false };
    },
    createComment: async (body) => toComment((await rest.issues.createComment({ ...issue, body })).data),
    updateComment: (id, body) => rest.issues.updateComment({ owner, repo, comment_id: id, body }),
    deleteComment: (id) => rest.issues.deleteComment({ owner, repo, comment_id: id }),
  };
}

/** `user` is null for a deleted account. */
function toComment({ id, body, user }: { id: number; body?: string; user: { login: string } | null }): Comment {
  return { id, body: body ?? "", author: user?.login ?? "" };
}
