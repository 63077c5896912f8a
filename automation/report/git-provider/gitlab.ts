import { MergeRequestNotes, Users } from "@gitbeaker/core";
import { type Comment, type CommentApi, PAGE_SIZE, type PullRequest } from "./api.ts";
import type { Transport } from "./transport.ts";

type Requester = Users["requester"];

export function createCommentApi({ apiUrl, repository, number }: PullRequest, transport: Transport): CommentApi {
  // Gitbeaker appends /api/v4 to `host`, but `apiUrl` already includes the API's path.
  const requesterFn = ({ url }: { url: string }): Requester =>
    createRequester(url.replace("/api/v4", apiUrl).replace(/\/$/, ""), transport);
  const options = { host: "", requesterFn };
  const notes = new MergeRequestNotes(options);

  return {
    getLogin: async () => (await new Users(options).showCurrentUser()).username,
    async listComments(page) {
      const query = { perPage: PAGE_SIZE, page, orderBy: "created_at", sort: "asc", showExpanded: true } as const;
      const { data, paginationInfo } = await notes.all<true, "offset">(repository, number, query);
      return { comments: data.map(toComment), hasNextPage: paginationInfo.next !== null };
    },
    createComment: async (body) => toComment(await notes.create(repository, number, body)),
    updateComment: (id, body) => notes.edit(repository, number, id, { body }),
    deleteComment: (id) => notes.remove(repository, number, id),
  };
}

/** The requester of `@gitbeaker/rest` is tied to the global `fetch`, so this requester calls `transport` instead. */
function createRequester(baseUrl: string, transport: Transport): Requester {
  const bind =
    (method: string): Requester["get"] =>
    async <Body>(endpoint: string, { body, searchParams = {} }: Parameters<Requester["get"]>[1] = {}) => {
      const url = new URL(`${baseUrl}/${endpoint}`);
      for (const [name, value] of Object.entries(searchParams))
        url.searchParams.set(name.replace(/[A-Z]/g, "_$&").toLowerCase(), String(value));
      const payload = method === "DELETE" ? undefined : JSON.stringify(body);
      const response = await transport(url.href, { method, body: payload });
      const data = (response.body && (await response.json())) as Body;
      return { status: response.status, headers: Object.fromEntries(response.headers), body: data };
    };
  return { get: bind("GET"), post: bind("POST"), put: bind("PUT"), patch: bind("PATCH"), delete: bind("DELETE") };
}

function toComment({ id, body, author }: { id: number; body: string; author?: { username: string | null } }): Comment {
  return { id, body, author: author?.username ?? "" };
}
