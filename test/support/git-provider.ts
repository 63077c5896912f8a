// A mock of the comments API of GitHub or GitLab, with the documented pagination and rate limits.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { listenOnLoopback, LOOPBACK } from "../../sandbox/processes.ts";

export const TOKEN = "token-of-the-test";

const APIS = {
  github: {
    basePath: "/api/v3",
    listPath: "/repos/acme/infra/issues/7/comments",
    commentPath: /^\/repos\/acme\/infra\/issues\/comments\/(\d+)$/,
    editMethod: "PATCH",
    pageSize: 30,
    maxBodyLength: 65_536,
    serialize: ({ author, ...comment }) => ({ ...comment, user: author && { login: author } }),
    rateLimitPrefix: "x-ratelimit",
  },
  gitlab: {
    basePath: "/api/v4",
    listPath: "/projects/acme%2Finfra/merge_requests/7/notes",
    commentPath: /^\/projects\/acme%2Finfra\/merge_requests\/7\/notes\/(\d+)$/,
    editMethod: "PUT",
    pageSize: 20,
    maxBodyLength: 1_000_000,
    serialize: ({ author, ...comment }) => ({ ...comment, author: { username: author } }),
    rateLimitPrefix: "ratelimit",
  },
};

/**
 * Allows `quota` requests in each window of two seconds. `interceptor` may respond to a request instead of the mock. The
 * server's clock is an hour ahead.
 */
export async function startGitProvider(
  provider,
  { login = "deployer", quota = Infinity, interceptor = () => {} } = {},
) {
  const api = APIS[provider];
  const mock = { comments: [], requests: [], rateLimitViolations: [], interceptor };
  let lastId = 0;
  mock.addComment = (author, body) => mock.comments[mock.comments.push({ id: ++lastId, author, body }) - 1];
  mock.listWrites = () => mock.requests.filter((request) => !request.startsWith("GET"));
  const getServerTime = () => Date.now() + 3_600_000;
  let window = { endsAt: 0 };
  let blockedUntil = 0;

  function listComments(path, url) {
    const page = Number(url.searchParams.get("page") ?? 1);
    const size = Math.min(100, Number(url.searchParams.get("per_page") ?? api.pageSize));
    const isNewestFirst = provider === "gitlab" && url.searchParams.get("sort") !== "asc";
    const sorted = isNewestFirst ? mock.comments.toReversed() : mock.comments;
    const next = page * size < sorted.length ? page + 1 : "";
    const headers = {
      ...(next && { link: `<${mock.url}${path}?per_page=${size}&page=${next}>; rel="next"` }),
      ...(provider === "gitlab" && { "x-next-page": next }),
    };
    return [200, sorted.slice((page - 1) * size, page * size).map(api.serialize), headers];
  }

  function routeRequest(method, path, url, { body } = {}) {
    const comment = mock.comments.find(({ id }) => id === Number(api.commentPath.exec(path)?.[1]));
    if (body?.length > api.maxBodyLength) return [422, { message: "Validation Failed" }];
    if (path === "/user")
      return login.endsWith("[bot]")
        ? [403, { message: "Resource not accessible by integration" }]
        : [200, provider === "github" ? { login } : { username: login }];
    if (path === api.listPath && method === "POST") return [201, api.serialize(mock.addComment(login, body))];
    if (path === api.listPath) return listComments(path, url);
    if (comment && method === api.editMethod) return [200, api.serialize(Object.assign(comment, { body }))];
    if (comment && method === "DELETE") return (mock.comments.splice(mock.comments.indexOf(comment), 1), [204]);
    return [404, { message: "Not Found" }];
  }

  const server = createServer(async (request, response) => {
    const url = new URL(request.url, "http://localhost");
    const path = url.pathname.startsWith(api.basePath) ? url.pathname.slice(api.basePath.length) : "";
    const payload = await text(request);
    const requestName = `${request.method} ${path}`;
    mock.requests.push(requestName);
    if (getServerTime() >= window.endsAt)
      window = { endsAt: Math.floor(getServerTime() / 1000) * 1000 + 2000, remaining: quota };
    const isOverQuota = --window.remaining < 0;
    if (isOverQuota || getServerTime() < blockedUntil) mock.rateLimitViolations.push(requestName);
    const respond = (status, data, headers = {}) => {
      if (headers["retry-after"]) blockedUntil = getServerTime() + headers["retry-after"] * 1000;
      response.writeHead(status, {
        date: new Date(getServerTime()).toUTCString(),
        [`${api.rateLimitPrefix}-remaining`]: Math.min(Math.max(window.remaining, 0), 4999),
        [`${api.rateLimitPrefix}-reset`]: window.endsAt / 1000,
        ...headers,
      });
      response.end(data && JSON.stringify(data));
    };
    const handleRequest = () => routeRequest(request.method, path, url, payload ? JSON.parse(payload) : undefined);
    if (request.headers.authorization !== `Bearer ${TOKEN}`) return respond(401, { message: "Bad credentials" });
    if (isOverQuota) return respond(provider === "github" ? 403 : 429, { message: "API rate limit exceeded" });
    mock.interceptor({ requestName, respond, handleRequest, dropConnection: () => response.destroy(), getServerTime });
    if (!response.headersSent && !response.destroyed) respond(...handleRequest());
  });
  mock.url = `http://${LOOPBACK}:${await listenOnLoopback(server)}${api.basePath}`;
  mock.flags = ["--forge", provider, "--api-url", mock.url, "--repository", "acme/infra", "--number", "7"];
  onTestFinished(() => void server.close().closeAllConnections());
  return mock;
}
