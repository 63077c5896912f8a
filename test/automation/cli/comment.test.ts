import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { runComment } from "../../../automation/cli/comment.ts";
import { NO_CHANGES_MARKER } from "../../../automation/report/markdown.ts";
import { startGitProvider, TOKEN } from "../../support/git-provider.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const EMPTY_REPORT = `${NO_CHANGES_MARKER}\n\n## No changes`;

function writeTemporaryFile(text) {
  const path = join(createTemporaryDirectory(), "file");
  writeFileSync(path, text);
  return path;
}

/** Starts the mock, and sets the variables of its CI. It overrides those of the CI that runs this test. */
async function setUpCi(provider, options) {
  const mock = await startGitProvider(provider, options);
  const variables = {
    GITHUB_ACTIONS: provider === "github" ? "true" : "",
    GITHUB_API_URL: mock.url,
    GITHUB_REPOSITORY: "acme/infra",
    GITHUB_EVENT_PATH: writeTemporaryFile(JSON.stringify({ pull_request: { number: 7 } })),
    GITHUB_TOKEN: TOKEN,
    GH_TOKEN: "",
    GITLAB_CI: provider === "gitlab" ? "true" : "",
    CI_API_V4_URL: mock.url,
    CI_MERGE_REQUEST_PROJECT_ID: "acme/infra",
    CI_MERGE_REQUEST_IID: "7",
    GITLAB_TOKEN: TOKEN,
    no_proxy: "*",
  };
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  for (const method of ["log", "error"]) vi.spyOn(console, method).mockImplementation(() => {});
  onTestFinished(() => void (vi.unstubAllEnvs(), vi.restoreAllMocks()));
  mock.post = (report, flags) =>
    runComment(writeTemporaryFile(report), { target: "preview", timeout: "20s", ...flags });
  mock.listReports = () => mock.comments.map(({ body }) => body.replace(/^<!--.*\n\n/, ""));
  return mock;
}

/** Intercepts only the first request that matches `pattern`. */
function interceptOnce(pattern, intercept) {
  let isDone = false;
  return (exchange) => {
    if (isDone || !pattern.test(exchange.requestName)) return;
    isDone = true;
    intercept(exchange);
  };
}

describe.for(["github", "gitlab"])("on %s", (provider) => {
  test("a report without changes updates the comment, but never creates it", async () => {
    const mock = await setUpCi(provider);
    await mock.post(EMPTY_REPORT);
    expect(mock.listWrites()).toEqual([]);
    await mock.post("first");
    await mock.post("\uFEFFfirst\r\n");
    expect([mock.listReports(), mock.listWrites().length]).toEqual([["first"], 1]);
    await mock.post("other", { target: "preview-eu" });
    await mock.post(EMPTY_REPORT);
    expect(mock.listReports()).toEqual([EMPTY_REPORT, "other"]);
  });

  test("the comment is found on any page by marker and author, and a duplicate is deleted", async () => {
    const mock = await setUpCi(provider);
    // The marker is a stored format.
    const body = "<!-- pulumi-runbooks target: preview -->\n\nfirst";
    const unrelatedComments = [
      mock.addComment("someone", body),
      mock.addComment("deployer", `> ${body}`),
      ...Array.from({ length: 230 }, (_, index) => mock.addComment(index % 2 ? "deployer" : null, `note ${index}`)),
    ].map((comment) => ({ ...comment }));
    const ownComment = mock.addComment("deployer", body);
    mock.addComment("deployer", body);
    await mock.post("second");
    expect(mock.comments).toEqual([...unrelatedComments, { ...ownComment, body: body.replace("first", "second") }]);
  });

  test("the command waits for the quota reset and for Retry-After", async () => {
    const status = provider === "github" ? 403 : 429;
    const pause = interceptOnce(/^POST/, ({ respond }) =>
      respond(status, { message: "Slow down" }, { "retry-after": 1 }),
    );
    const mock = await setUpCi(provider, { quota: 2, interceptor: pause });
    await mock.post("first");
    expect([mock.listReports(), mock.listWrites().length, mock.rateLimitViolations]).toEqual([["first"], 2, []]);
  });

  test("a lost response does not cause a duplicate comment", async () => {
    const mock = await setUpCi(provider, {
      interceptor: interceptOnce(/^POST/, ({ handleRequest, dropConnection }) => (handleRequest(), dropConnection())),
    });
    await mock.post("first");
    expect(mock.listReports()).toEqual(["first"]);
  });
});

test.for([
  ["a secondary rate limit without Retry-After", () => ({}), "60 s"],
  [
    "a late reset",
    (now) => ({ "x-ratelimit-remaining": 0, "x-ratelimit-reset": Math.floor(now / 1000) + 900 }),
    /(89\d|90\d) s/,
  ],
])("after %s, the command fails immediately if --timeout is shorter", async ([, getHeaders, expectedDelay]) => {
  const message = "You have exceeded a secondary rate limit.";
  const mock = await setUpCi("github", {
    interceptor: ({ respond, getServerTime }) => respond(403, { message }, getHeaders(getServerTime())),
  });
  await expect(mock.post("first")).rejects.toMatchObject({
    diagnostics: [{ code: "git/rate-limited", message: expect.stringMatching(expectedDelay) }],
  });
  expect(mock.requests).toHaveLength(1);
});

test("the token of a workflow or a GitHub App cannot read its login", async () => {
  const actions = await setUpCi("github", { login: "github-actions[bot]" });
  await actions.post("first");
  await actions.post("second");
  expect(actions.listReports()).toEqual(["second"]);

  const app = await setUpCi("github", { login: "platform[bot]" });
  await expect(app.post("first")).rejects.toMatchObject({
    diagnostics: [{ code: "git/author-mismatch", hint: "Pass --author 'platform[bot]'." }],
  });
  await app.post("second", { author: "platform[bot]" });
  expect(app.listReports()).toEqual(["second"]);
});

test("pagination does not follow a Link header to another address", async () => {
  const otherServer = await startGitProvider("github");
  const link = `<${otherServer.url}/comments?page=2>; rel="next"`;
  const interceptor = interceptOnce(/^GET .*comments/, ({ respond }) =>
    respond(200, [{ id: 9, body: "note", user: null }], { link }),
  );
  const mock = await setUpCi("github", { interceptor });
  await mock.post("first");
  expect(mock.requests.filter((request) => /^GET .*comments/.test(request))).toHaveLength(2);
  expect(otherServer.requests).toEqual([]);
});

test("a missing permission is not retried as a rate limit", async () => {
  const denial = interceptOnce(/^POST/, ({ respond }) =>
    respond(403, { message: "Resource not accessible by integration" }),
  );
  const mock = await setUpCi("github", { interceptor: denial });
  await expect(mock.post("first")).rejects.toThrow(/\[git\/rejected].*status 403[^]*write to pull requests/);
  expect(mock.listWrites()).toHaveLength(1);
});

const buildFlagError = (object) => ({ code: "cli/invalid-flag", object });

test.for([
  ["", {}, {}, { code: "git/invalid-report" }],
  ["x".repeat(64_000), {}, {}, { code: "git/invalid-report", message: expect.stringContaining("64000") }],
  ["text", { target: "a --> b" }, {}, buildFlagError("--target")],
  ["text", { timeout: "10" }, {}, buildFlagError("--timeout")],
  ["text", { repository: "acme/../user" }, {}, buildFlagError("--repository")],
  ["text", { repository: "acme" }, {}, buildFlagError("--repository")],
  ["text", { number: "8" }, {}, { code: "git/rejected", hint: expect.stringContaining("--number") }],
  ["text", {}, { GITHUB_EVENT_PATH: "" }, buildFlagError("--number")],
  ["text", {}, { GITHUB_TOKEN: "" }, { code: "git/no-token", hint: "Set GITHUB_TOKEN." }],
  ["text", {}, { GITHUB_TOKEN: "two\nlines" }, { code: "git/no-token" }],
  ["text", {}, { GITHUB_TOKEN: "expired" }, { code: "git/rejected", hint: "Renew the token." }],
  ["text", {}, { GITHUB_ACTIONS: "" }, buildFlagError("--forge")],
])("invalid input %# fails without a write", async ([report, flags, variables, expected]) => {
  const mock = await setUpCi("github");
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  await expect(mock.post(report, flags)).rejects.toMatchObject({ diagnostics: [expected] });
  expect(mock.listWrites()).toEqual([]);
});
