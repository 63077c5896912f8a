// Stored formats of release 0.2.0 that need no sandbox. See test/fixtures/format-1/README.md.
import { expect, test } from "vitest";
import { readFixture } from "../support/fixtures.ts";
import { startGitProvider, TOKEN } from "../support/git-provider.ts";
import { CLI_PATH, NODE_COMPILE_CACHE, startProcess } from "../support/project.ts";

const commentsByTarget = JSON.parse(readFixture("comments.json"));

test.for([
  { provider: "github", target: "preview", targetFlags: [] },
  { provider: "gitlab", target: "eu-west/site_1.a b", targetFlags: ["--target", "eu-west/site_1.a b"] },
])("comment updates the recorded comment of target $target in place", async ({ provider, target, targetFlags }) => {
  const server = await startGitProvider(provider);
  for (const body of Object.values(commentsByTarget)) server.addComment("deployer", body);

  const run = startProcess(process.execPath, [CLI_PATH, "comment", ...server.flags, ...targetFlags], {
    env: { NODE_COMPILE_CACHE, GITHUB_TOKEN: TOKEN, GITLAB_TOKEN: TOKEN },
  });
  run.child.stdin.end("## New report");
  const { code, output } = await run.finished;

  expect(code, output).toBe(0);
  expect(server.listWrites()).toEqual([expect.stringMatching(/^(PATCH|PUT) /)]);
  expect(server.comments.map(({ body }) => body)).toEqual(
    Object.entries(commentsByTarget).map(([name, body]) =>
      name === target ? expect.stringMatching(/## New report$/) : body,
    ),
  );
});
