// The lock of a killed run, with the real engine, in a file backend and in a simulated Pulumi Cloud.
import { existsSync, globSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { CLOUD_TOKEN, SimulatedPulumiCloud } from "../../../sandbox/pulumi-cloud.ts";
import { createProject, expectSuccess, listJsonErrors } from "../../support/project.ts";

const BLOCKING_PROGRAM = `
import { writeFileSync } from "node:fs";
writeFileSync("started", "");
setInterval(() => {}, 1000);
`;
const LOCKED = [{ code: "engine/stack-locked", object: "test" }];

/** Starts an update, and waits until its program runs. Later updates do not block. */
async function startBlockedRun(project) {
  writeFileSync(join(project.directory, "index.ts"), BLOCKING_PROGRAM);
  const run = project.startRunbook("up", "--yes", "--skip-preview");
  await expect.poll(() => existsSync(join(project.directory, "started")) || run.output).toBe(true);
  writeFileSync(join(project.directory, "index.ts"), "");
  return run;
}

const runUp = (project) => project.runbook("up", "--yes", "--skip-preview", "--json");

async function killRun(run) {
  run.killTree();
  await run.finished;
}

test("a file backend: a live lock stays, and each file that is deleted after a kill is logged", async () => {
  const project = createProject({});
  const run = await startBlockedRun(project);
  const blocked = await runUp(project);
  expect(listJsonErrors(blocked)).toEqual(LOCKED);
  expect(blocked.stderr).toContain("pulumi cancel --stack 'test'");

  await killRun(run);
  const lockFiles = globSync(join(project.directory, "state/.pulumi/locks/*/*/*/*"));
  expect(JSON.parse(readFileSync(lockFiles.toSorted()[0], "utf8"))).toHaveProperty("pid");
  const emptyFile = join(project.directory, "state/.pulumi/stacks/runbooks/test.json.attrs");
  writeFileSync(emptyFile, "");
  const { stderr } = await expectSuccess(runUp(project));
  const loggedFiles = [...stderr.matchAll(/^Deleted (\S+): /gm)].map(([, path]) => path);
  expect(loggedFiles.toSorted()).toEqual([...lockFiles, emptyFile].toSorted());
  expect(lockFiles.filter(existsSync)).toEqual([]);
});

describe("Pulumi Cloud", () => {
  // The pinned engine has no `pulumi api`.
  const hasApiCommand = Boolean(process.env.RUNBOOKS_PULUMI_BIN);

  async function createCloudProject() {
    const cloud = new SimulatedPulumiCloud();
    onTestFinished(() => cloud[Symbol.dispose]());
    const env = { PULUMI_BACKEND_URL: await cloud.listen(), PULUMI_ACCESS_TOKEN: CLOUD_TOKEN };
    const project = createProject({}, undefined, { env });
    return { cloud, project, listResults: () => cloud.updates.map(({ info }) => info.result) };
  }

  test.runIf(hasApiCommand)("an update is canceled only after its engine has exited", async () => {
    const { cloud, project, listResults } = await createCloudProject();
    const run = await startBlockedRun(project);
    expect([listJsonErrors(await runUp(project)), listResults()]).toEqual([LOCKED, ["in-progress"]]);

    await killRun(run);
    const { stderr } = await expectSuccess(runUp(project));
    expect(listResults()).toEqual(["failed", "succeeded"]);
    expect(stderr).toContain(`Canceled update ${cloud.updates[0].updateID}`);
  });

  test.runIf(hasApiCommand)("an update that starts just after the check is not canceled", async () => {
    const { cloud, project, listResults } = await createCloudProject();
    await killRun(await startBlockedRun(project));
    cloud.onRequest = (request) => {
      if (!request.endsWith("/updates/latest") || cloud.updates.length > 1) return;
      cloud.updates[0].info.result = "failed";
      cloud.updates.push({ updateID: "other", info: { result: "in-progress", environment: {} } });
    };
    expect([listJsonErrors(await runUp(project)), listResults()]).toEqual([LOCKED, ["failed", "in-progress"]]);
  });

  test("the update of a killed run on another host stays, until the named command cancels it", async () => {
    const { cloud, project, listResults } = await createCloudProject();
    await killRun(await startBlockedRun(project));
    const { environment } = cloud.updates[0].info;
    environment["exec.agent"] = environment["exec.agent"].replace("/", "/other-");
    const blocked = await runUp(project);
    expect([listJsonErrors(blocked), listResults()]).toEqual([LOCKED, ["in-progress"]]);
    expect(blocked.stderr).toContain("pulumi cancel --stack 'test'");

    await expectSuccess(project.pulumi("cancel", "--yes"));
    await expectSuccess(runUp(project));
  });
});
