import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadAll } from "js-yaml";
import { expect, onTestFinished, test, vi } from "vitest";
import { renderOperatorManifests } from "../../../automation/cli/operator.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const DEFAULT_FLAGS = { namespace: "default", secret: "git", resync: "15m", gitKnownHostsKey: "hosts" };
const SSH_KEY = { gitSshKey: "key" };

async function renderStackSpec(repo, flags) {
  const cwd = createTemporaryDirectory();
  writeFileSync(join(cwd, "Pulumi.yaml"), "{ name: site, runtime: nodejs }");
  writeFileSync(join(cwd, "Pulumi.prod.yaml"), "{}");
  const source = { cwd, repo, commit: "a".repeat(40), backend: "s3://state" };
  return loadAll(await renderOperatorManifests(["prod"], { ...DEFAULT_FLAGS, ...source, ...flags })).at(-1).spec;
}

test.for([
  ["git@git.test:acme/infra.git", { gitTokenKey: "token" }, "--repo"],
  ["ssh://git@git.test/acme/infra.git", {}, "--repo"],
  ["deploy@git.test:acme/infra.git", SSH_KEY, "--repo"],
  ["https://git.test/acme/infra.git", SSH_KEY, "--git-ssh-key"],
  ["http://git.test/acme/infra.git", {}, "--repo"],
  ["https://git.test/infra.git", {}, "--repo"],
  ["/srv/git/infra.git", {}, "--repo"],
])("the operator cannot clone %s with %j", ([repo, flags, object]) =>
  expect(renderStackSpec(repo, flags)).rejects.toMatchObject({ diagnostics: [{ code: "cli/invalid-flag", object }] }),
);

test.for(["git@git.test:acme/infra.git", "git.test:/srv/infra.git", "ssh://git@git.test:2222/acme/infra.git"])(
  "the clone of %s gets only the host keys as a file",
  async (repo) => {
    const { projectRepo, workspaceTemplate } = await renderStackSpec(repo, { ...SSH_KEY, image: "node" });
    expect([projectRepo, workspaceTemplate.spec.image]).toEqual([repo, "node"]);
    expect(workspaceTemplate.spec.podTemplate.spec.volumes).toMatchObject([
      { secret: { secretName: "git", items: [{ key: "hosts" }] } },
    ]);
  },
);

test("a branch over SSH warns that the operator's pod needs the host keys", async () => {
  const printError = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => printError.mockRestore());
  await renderStackSpec("git@git.test:acme/infra.git", { ...SSH_KEY, branch: "main" });
  expect(printError).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("[cli/operator-known-hosts]"));
});
