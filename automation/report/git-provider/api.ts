// The comments of a GitHub pull request or a GitLab merge request.
export const PAGE_SIZE = 100;

export interface PullRequest {
  provider: "github" | "gitlab";
  apiUrl: string;
  token: string;
  repository: string;
  number: number;
}

export interface Comment {
  id: number;
  body: string;
  author: string;
}

export interface CommentApi {
  getLogin(): Promise<string>;
  /**
   * Lists the oldest comments first, so that a new comment does not shift the pages. Pages are requested by number,
   * because a `Link` header can name another host, which must not receive the token.
   */
  listComments(page: number): Promise<{ comments: Comment[]; hasNextPage: boolean }>;
  createComment(body: string): Promise<Comment>;
  updateComment(id: number, body: string): Promise<unknown>;
  deleteComment(id: number): Promise<unknown>;
}
