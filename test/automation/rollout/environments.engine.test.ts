// Pull requests, references, rollouts and the operator's objects, through the real engine on a real API server.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { load, loadAll } from "js-yaml";
import { describe, expect, test } from "vitest";
import { CONFIG_MAP, NAMESPACE, SECRET, SERVICE } from "../../../kubernetes/kinds.ts";
import { HAS_REAL_CRDS, loadCrds } from "../../../sandbox/crds.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { encodeBase64 } from "../../../sandbox/tls.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { startGitProvider, TOKEN } from "../../support/git-provider.ts";
import { CLI_PATH, createProject } from "../../support/project.ts";
import { buildRef, recordWrites, useSandbox } from "../../support/sandbox.ts";
import { createStacks, grantExampleRole, isOnPath, readExample } from "../../support/stacks.ts";

const STACK = { apiVersion: "pulumi.com/v1", kind: "Stack" };
const PASSWORD = "marker-of-the-database";

const sandbox = useSandbox({
  crds: loadCrds([{ ...STACK, plural: "stacks", scope: "Namespaced" }]),
  objects: [
    ...["platform", "shop"].map((name) => buildManifest(NAMESPACE, name)),
    buildManifest(SERVICE, "platform/postgres", { spec: { clusterIP: "127.96.0.54", ports: [{ port: 5432 }] } }),
    buildManifest(SECRET, "platform/postgres", { stringData: { password: PASSWORD } }),
    buildManifest(CONFIG_MAP, "shop/settings"),
    buildManifest(SECRET, "shop/database"),
  ],
});

const buildClusterConfig = () => ({ cluster: { kubeconfig: sandbox().controlPlane.getKubeconfigPath("operator") } });
const createConfigMaps = (...names) =>
  createObjects(sandbox().client, ...names.map((name) => buildManifest(CONFIG_MAP, `default/${name}`)));
const getConfigMap = (name) => sandbox().client.get(buildRef(CONFIG_MAP, `default/${name}`));
const CONFIG_MAP_TARGET = { kind: "ConfigMap", namespace: "default" };
/** A stack's sections, which rely on `buildReleaseDefaults`. */
const buildReleaseStack = (name) => ({ patches: { release: { name } } });
const buildReleaseDefaults = () => ({
  ...buildClusterConfig(),
  patches: { release: { ...CONFIG_MAP_TARGET, set: { "data.release": "v2" } } },
});
const readReleases = (...names) => Promise.all(names.map(async (name) => (await getConfigMap(name))?.data?.release));

test("bare Pulumi does not empty a stack whose file is missing, even on a second run", async () => {
  await createConfigMaps("lost");
  const project = createProject({
    ...buildClusterConfig(),
    patches: { it: { ...CONFIG_MAP_TARGET, name: "lost", set: { "data.release": "v2" } } },
  });
  expect((await project.runbook("up", "--yes")).code).toBe(0);
  const runUp = () => project.pulumi("up", "--yes", "--skip-preview");
  rmSync(project.stackFile);
  for (const { code, output } of [await runUp(), await runUp()]) {
    expect(output).toContain("[config/lost]");
    expect([code === 0, await readReleases("lost")]).toEqual([false, ["v2"]]);
  }
  project.configure(buildClusterConfig());
  expect([(await runUp()).code, await readReleases("lost")]).toEqual([0, [undefined]]);
});

describe("a pull request", () => {
  test("a read-only preview of two stacks becomes one comment, and the saved plans bind up", async () => {
    await createConfigMaps("pr", "old", "marker-in-config");
    await grantExampleRole(sandbox().client, "preview");
    const patches = { release: { ...CONFIG_MAP_TARGET, name: "pr", set: { "data.note": "@all </details>" } } };
    const project = createStacks(
      { absent: { old: CONFIG_MAP_TARGET } },
      {
        staging: { patches, absent: { old: { names: ["old"] } } },
        production: { absent: {}, gates: { bad: { timeot: "1s" } } },
      },
      { KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("guest"), GITHUB_TOKEN: TOKEN },
    );
    await project.pulumi("stack", "init", "production");
    await project.pulumi("config", "set", "--secret", "--path", "runbooks:absent.old.names[0]", "marker-in-config");

    const flags = ["--stack", "staging", "--stack", "production", "--markdown", "--save-plan", "plans"];
    const {
      code,
      stdout: report,
      output,
      writes,
    } = await recordWrites(sandbox(), () => project.runbook("preview", ...flags));
    expect([code, writes], output).toEqual([1, []]);
    expect(output).not.toContain("marker-in-config");
    expect(report).toMatch(/^## Runbook preview: 1 of 2 stacks to change, 1 not passed, 2 destructive actions/);
    expect(report).toMatch(/Some checks were skipped[^]*Did you mean timeout[^]*`ConfigMap default\/\[secret\]`/);
    expect(report).toMatch(/### Not checked[^#]*dry runs need write access.*patch ConfigMap default\/pr/);
    expect(report).toContain('+ config.names[0]: "old"');
    expect(existsSync(project.getPath("plans/production.json")), "a failed stack has no plan").toBe(false);

    const gitProvider = await startGitProvider("github", { login: "github-actions[bot]" });
    const commentRun = project.startProcess(process.execPath, [CLI_PATH, "comment", ...gitProvider.flags]);
    commentRun.child.stdin.end(report);
    expect((await commentRun.finished).output).toBe("Created comment 1.\n");
    expect(gitProvider.comments[0].body).toContain(report.trim());

    const runUp = () =>
      recordWrites(sandbox(), () => {
        const args = [CLI_PATH, "up", "--stack", "staging", "--yes", "--plan", "plans/staging.json"];
        return project.startProcess(process.execPath, args, {
          KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("operator"),
        }).finished;
      });
    expect(await runUp()).toMatchObject({ code: 0 });
    expect([await getConfigMap("old"), (await getConfigMap("pr")).data]).toEqual([
      undefined,
      { note: "@all </details>" },
    ]);

    // The entry is removed after the review.
    project.writeStack("staging", { absent: { old: { names: ["old"] } } });
    const afterRemoval = await runUp();
    expect([afterRemoval.code, afterRemoval.writes]).toEqual([1, []]);
    expect(afterRemoval.output).toMatch(/\[plan\/not-approved].* restore ConfigMap default\/pr .*data\.note/);
  });
});

describe("two stacks", () => {
  const readExamples = () =>
    Object.fromEntries(["platform", "shop"].map((stack) => [stack, readExample(`two-stacks/Pulumi.${stack}.yaml`)]));

  test("the second stack reads the outputs of the first, and a secret stays secret", async () => {
    const project = createStacks(buildClusterConfig(), readExamples());
    const { code, output } = await project.runbook("rollout", "up", "shop", "platform", "--yes", "--json");
    expect(code, output).toBe(0);
    expect((await sandbox().client.get(buildRef(CONFIG_MAP, "shop/settings"))).data).toEqual({
      database: "127.96.0.54",
    });
    expect((await sandbox().client.get(buildRef(SECRET, "shop/database"))).data).toEqual({
      password: encodeBase64(PASSWORD),
    });

    // As an object's name, the secret would appear in the plan and in the error.
    const { config } = load(readExamples().shop);
    const name = { fromStack: "platform", output: "gates.database.password" };
    project.writeStack("shop", {
      patches: { ...config["runbooks:patches"], named: { ...CONFIG_MAP_TARGET, name, set: { "data.a": "b" } } },
    });
    const named = await project.runbook("preview", "--stack", "shop", "--json");
    expect(named.stderr).toMatch(/\[target\/not-found].*ConfigMap default\/\[secret]/);
    expect(JSON.parse(named.stdout).steps.filter(({ hasWork }) => hasWork)).toMatchObject([{ name: "patches.named" }]);
    const allText = [output, named.output, project.readBackendText()].join();
    for (const secret of [PASSWORD, encodeBase64(PASSWORD)]) expect(allText).not.toContain(secret);
  });

  test.runIf(IS_EXHAUSTIVE)("a missing stack or output is reported, and a second preview is empty", async () => {
    const project = createStacks(buildClusterConfig(), readExamples());
    const runPreview = () => project.runbook("preview", "--stack", "shop", "--detailed-exit-code");
    expect((await runPreview()).stderr).toMatch(/^\[engine\/referenced-stack-missing].*platform.*\n.*\n$/);
    await project.pulumi("stack", "init", "platform");
    expect((await runPreview()).stderr).toContain("Run up on that stack first");
    await project.runbook("rollout", "up", "*", "--yes");
    expect(await runPreview()).toMatchObject({ code: 0 });

    const file = project.getPath("Pulumi.shop.yaml");
    writeFileSync(file, readFileSync(file, "utf8").replace("database.address", "database.adress"));
    expect((await runPreview()).stderr).toMatch(
      /set.data.database reads gates.database.adress[^]*gates.database.address/,
    );
    expect(await project.runbook("destroy", "--stack", "shop", "--yes")).toMatchObject({ code: 0 });
  });
});

test("outputs redacts a nested secret, except with --show-secrets", async () => {
  const program = `import { secret } from "@pulumi/pulumi";
    export const database = { host: "h", password: secret("${PASSWORD}") };`;
  const project = createProject({}, program);
  await project.runbook("up", "--yes");
  const readDatabaseOutput = async (...flags) =>
    JSON.parse((await project.runbook("outputs", "--json", ...flags)).stdout).database;
  expect([await readDatabaseOutput(), await readDatabaseOutput("--show-secrets")]).toEqual(
    ["[secret]", PASSWORD].map((password) => ({ host: "h", password })),
  );
});

describe("a rollout", () => {
  test("the preview continues after the first stack has failed", async () => {
    const project = createStacks(buildClusterConfig(), {
      first: { gates: { bad: { timeot: "1s" } } },
      second: buildClusterConfig(),
    });
    const { stdout } = await project.runbook("rollout", "preview", "first", "second", "--json");
    expect(JSON.parse(stdout).stacks.map(({ status }) => status)).toEqual(["failed", "changed"]);
  });

  test.runIf(IS_EXHAUSTIVE)("up stops at --max-failures, distinguishes skipped from failed, and resumes", async () => {
    await createConfigMaps("canary", "b");
    const project = createStacks(buildReleaseDefaults(), {
      canary: buildReleaseStack("canary"),
      a: buildReleaseStack("a"),
      b: buildReleaseStack("b"),
    });
    const runRollout = () =>
      recordWrites(sandbox(), () => project.runbook("rollout", "up", "canary", "*", "--yes", "--json", "-p", "1"));
    const parseStatuses = ({ stdout }) => JSON.parse(stdout).stacks.map(({ stack, status }) => `${stack} ${status}`);

    const first = await runRollout();
    expect([first.code, parseStatuses(first)], first.output).toEqual([1, ["canary changed", "a failed", "b skipped"]]);
    expect(first.stderr).toMatch(
      /^2 +a +failed .* \[target\/not-found].*ConfigMap default\/a.*\n2 +b +skipped +1 failed/m,
    );
    expect(await readReleases("canary", "b")).toEqual(["v2", undefined]);

    await createConfigMaps("a");
    const second = await runRollout();
    expect([second.code, parseStatuses(second)], second.output).toEqual([
      0,
      ["canary unchanged", "a changed", "b changed"],
    ]);
    expect(second.writes.filter(({ resource }) => resource === "configmaps").map(({ name }) => name)).toEqual([
      "a",
      "b",
    ]);
    expect((await project.pulumi("stack", "--show-name")).code, "a rollout selects no stack").not.toBe(0);
  });

  test.runIf(IS_EXHAUSTIVE)("on a terminal, up shows each wave's plans and prompts", async ({ skip }) => {
    skip(!isOnPath("script"), "script is not on PATH");
    await createConfigMaps("yes", "no");
    const project = createStacks(buildReleaseDefaults(), {
      first: buildReleaseStack("yes"),
      second: buildReleaseStack("no"),
    });
    const run = project.startProcess("script", ["-qec", `node ${CLI_PATH} rollout up first second`, "/dev/null"]);
    await expect.poll(() => run.output).toMatch(/set data.release[^]*Update wave 1: first\? \[y\/N\]/);
    expect(await readReleases("yes")).toEqual([undefined]);
    run.child.stdin.write("y\n");
    await expect.poll(() => run.output).toContain("Update wave 2: second?");
    run.child.stdin.write("n\n");
    expect(await run.finished).toMatchObject({
      code: 1,
      output: expect.stringMatching(/skipped +wave 2 was declined/),
    });
    expect(await readReleases("yes", "no")).toEqual(["v2", undefined]);
  });

  test.runIf(IS_EXHAUSTIVE)("an entry that is removed during the prompt is not undone", async ({ skip }) => {
    skip(!isOnPath("script"), "script is not on PATH");
    await createConfigMaps("kept", "asked");
    const buildPatch = (name) => ({ ...CONFIG_MAP_TARGET, name, set: { "data.release": "v2" } });
    const project = createStacks(buildClusterConfig(), { only: { patches: { kept: buildPatch("kept") } } });
    expect((await project.runbook("up", "--stack", "only", "--yes")).code).toBe(0);
    project.writeStack("only", { patches: { kept: buildPatch("kept"), asked: buildPatch("asked") } });
    const run = project.startProcess("script", ["-qec", `node ${CLI_PATH} rollout up only`, "/dev/null"]);
    await expect.poll(() => run.output).toContain("Update wave 1: only?");
    project.writeStack("only", { patches: { asked: buildPatch("asked") } });
    run.child.stdin.write("y\n");
    expect(await run.finished).toMatchObject({
      code: 1,
      output: expect.stringMatching(/\[plan\/not-approved].* restore ConfigMap default\/kept/),
    });
    expect(await readReleases("kept", "asked")).toEqual(["v2", undefined]);
  });

  test.runIf(IS_EXHAUSTIVE)("Ctrl-C interrupts the running stacks, and skips the others", async () => {
    const waiting = { gates: { never: { objects: [{ kind: "ConfigMap", name: "default/never", for: ["create"] }] } } };
    const project = createStacks(buildClusterConfig(), { a: waiting, b: waiting, c: waiting });
    const run = project.startProcess(process.execPath, [
      CLI_PATH,
      "rollout",
      "up",
      "--wave",
      "*",
      "-p",
      "2",
      "--yes",
      "--json",
    ]);
    await expect.poll(() => run.output.match(/gates.never: waiting for/g)?.length).toBe(2);
    process.kill(-run.child.pid, "SIGINT");
    const { code, stdout } = await run.finished;
    expect([code, JSON.parse(stdout).stacks.map(({ status }) => status)]).toEqual([
      130,
      ["interrupted", "interrupted", "skipped"],
    ]);
  });
});

describe("the operator's objects", () => {
  const LONG_NAME = `Site_${"x".repeat(40)}`;
  const stacks = { canary: {}, "site-1": {}, [`${LONG_NAME}1`]: {}, [`${LONG_NAME}2`]: {} };
  const runKubectl = (input, ...args) =>
    execFileSync(
      "kubectl",
      [
        `--kubeconfig=${sandbox().controlPlane.getKubeconfigPath("admin")}`,
        `--cache-dir=${sandbox().controlPlane.directory}`,
        ...args,
      ],
      { input, encoding: "utf8" },
    );

  test(`${HAS_REAL_CRDS ? "the upstream CRD" : "a schemaless CRD (RUNBOOKS_CRDS is not set)"} accepts every field`, async () => {
    const project = createStacks({}, stacks);
    const runGit = (...args) => execFileSync("git", args, { cwd: project.getPath("."), encoding: "utf8" }).trim();
    runGit("init", "--quiet");
    runGit("remote", "add", "origin", "https://git.test/acme/infra.git");
    runGit(
      "-c",
      "user.name=Test",
      "-c",
      "user.email=test@example.com",
      "commit",
      "--quiet",
      "--allow-empty",
      "--message=Start",
    );
    const flags =
      "--backend s3://state --git-token-key git --cluster-role runbooks-up --image pulumi --resync 1h -n shop";
    const { code, stdout, stderr } = await project.runbook(
      "operator",
      "canary",
      "*",
      "--wave-size",
      "2",
      ...flags.split(" "),
    );
    expect(code, stderr).toBe(0);

    runKubectl(stdout, "apply", "--validate=strict", "--filename=-");
    const { items } = await sandbox().client.list(STACK);
    const printed = loadAll(stdout).filter(({ kind }) => kind === "Stack");
    expect(items).toHaveLength(4);
    for (const { metadata, spec } of printed)
      expect(items.find((item) => item.metadata.name === metadata.name).spec).toMatchObject(spec);
    const names = printed.map(({ metadata: { name } }) => ({ name }));
    expect(printed.map(({ spec }) => spec.prerequisites)).toEqual([
      undefined,
      [names[0]],
      [names[0]],
      names.slice(1, 3),
    ]);
    expect(printed[0].spec).toMatchObject({
      stack: "canary",
      projectRepo: "https://git.test/acme/infra.git",
      commit: runGit("rev-parse", "HEAD"),
      continueResyncOnCommitMatch: true,
      resyncFrequencySeconds: 3600,
      envRefs: { PULUMI_CONFIG_PASSPHRASE: { type: "Secret" } },
    });
    const account = `--as=system:serviceaccount:shop:${printed[0].spec.serviceAccountName}`;
    expect(runKubectl("", "auth", "can-i", "create", "tokenreviews", "--all-namespaces", account)).toBe("yes\n");

    const sshFlags = "--backend s3://state --repo git@git.test:acme/infra.git --git-ssh-key key -n shop".split(" ");
    const { stdout: sshManifests } = await project.runbook("operator", "canary", ...sshFlags);
    runKubectl(sshManifests, "apply", "--validate=strict", "--filename=-");
    const { spec } = await sandbox().client.get({ ...STACK, namespace: "shop", name: names[0].name });
    const { initContainers, volumes } = spec.workspaceTemplate.spec.podTemplate.spec;
    const [{ name, env, volumeMounts }] = initContainers;
    const { secretName, items: files } = volumes.find((volume) => volume.name === volumeMounts[0].name).secret;
    expect([name, secretName, files.map(({ key }) => key)]).toEqual(["fetch", "pulumi-runbooks", ["known_hosts"]]);
    expect(env).toEqual([{ name: "SSH_KNOWN_HOSTS", value: `${volumeMounts[0].mountPath}/${files[0].path}` }]);
  });

  test.for([
    ["--branch main --repo https://git.test/a", "backend file:"],
    [
      "--backend s3://state --branch main --repo https://hunter2@git.test/a",
      "--repo or its default contains credentials",
    ],
    ["--backend postgres://db.test/state?password=hunter2", "--backend or its default contains credentials"],
    ["--backend s3://state --resync 10s", "from 1m to 24h"],
  ])("%s is rejected", async ([flags, message]) => {
    const { code, stdout, stderr } = await createStacks({}, stacks).runbook("operator", "*", ...flags.split(" "));
    expect([code, stdout, stderr.includes("hunter2")]).toEqual([1, "", false]);
    expect(stderr).toContain("[cli/invalid-flag]");
    expect(stderr).toMatch(message);
  });
});
