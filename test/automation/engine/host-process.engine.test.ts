import { appendFileSync, copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { isRunning } from "../../../lib/process-identity.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { createProject, createTemporaryDirectory, expectSuccess, REPOSITORY_ROOT } from "../../support/project.ts";
import { buildRef, buildStackConfig, useSandbox } from "../../support/sandbox.ts";

const PASSWORD = "marker-of-a-password";
const isHost = ({ args }) => args.includes("components/host.cjs");
const isEngine = ({ args }) => /^\S*pulumi up /.test(args);

/** Makes each later Node process of `project` run `code` first. In `code`, `script` is the name of its main module. */
function preloadCode(project, code) {
  const path = join(createTemporaryDirectory(), "preload.cjs");
  writeFileSync(path, `const script = require("node:path").basename(process.argv[1]);\n${code}`);
  project.env.NODE_OPTIONS = `--require ${path}`;
}

/** Returns a function that lists the main module of each Node process that `project` starts from now on. */
function recordScripts(project) {
  const path = join(createTemporaryDirectory(), "scripts");
  preloadCode(project, `require("node:fs").appendFileSync(${JSON.stringify(path)}, script + "\\n");`);
  return () => readFileSync(path, "utf8").trim().split("\n");
}

describe("without a cluster", () => {
  test("the host deletes the resource of another dynamic provider, and the engine masks its output", async () => {
    const providerCode = `exports.handler = () => {
      let password;
      return {
        configure: () => void (password = "${PASSWORD}"),
        create: () => ({ id: "old", outs: { path: "deleted" } }),
        delete(id, { path }) {
          require("node:fs").writeFileSync(path, id + " " + password);
          for (const character of "stdout has " + password + "\\n") process.stdout.write(character);
          console.error("stderr has " + password);
        },
      };
    };`;
    const program = `import { CustomResource } from "@pulumi/pulumi/resource.js";
      new CustomResource("pulumi-nodejs:dynamic:Resource", "old", { __provider: ${JSON.stringify(providerCode)} });`;
    const project = createProject({}, program);
    await expectSuccess(project.pulumi("stack", "init"));
    await expectSuccess(project.pulumi("config", "set", "--secret", "site:password", PASSWORD));
    await expectSuccess(project.runbook("up", "--yes"));

    copyFileSync(join(REPOSITORY_ROOT, "index.ts"), join(project.directory, "index.ts"));
    const listScripts = recordScripts(project);
    const { output } = await expectSuccess(project.runbook("up", "--yes"));
    expect(listScripts()).toEqual(["main.cjs", "host.cjs"]);
    expect(readFileSync(join(project.directory, "deleted"), "utf8")).toBe(`old ${PASSWORD}`);
    expect(output).toMatch(/stdout has \[secret]\n.*stderr has \[secret]/);
  });

  test("a host that cannot load reports the cause", async () => {
    const project = createProject({});
    await expectSuccess(project.pulumi("stack", "init"));
    preloadCode(
      project,
      `if (script === "host.cjs") require("node:module").registerHooks({
        resolve(specifier, context, next) {
          if (specifier.startsWith("@pulumi/")) throw new Error("the SDK is damaged");
          return next(specifier, context);
        },
      });`,
    );
    const { code, output } = await project.runbook("preview");
    expect([code, output]).toEqual([1, expect.stringMatching(/ended with exit code 1.*the SDK is damaged/)]);
  });
});

describe("with a cluster", () => {
  const getSandbox = useSandbox();

  test("a run has one Node process besides the CLI, and stores the same state as separate processes", async () => {
    await createObjects(getSandbox().client, buildManifest(CONFIG_MAP, "default/settings", { data: { mode: "old" } }));
    const patch = { kind: "ConfigMap", namespace: "default", name: "settings", set: { "data.mode": "new" } };
    const project = createProject(buildStackConfig(getSandbox(), { patches: { mode: patch } }));
    const readState = async () => {
      const { deployment } = JSON.parse((await project.pulumi("stack", "export", "--show-secrets")).stdout);
      const volatileKeys = ["created", "modified", "sourcePosition", "stackTrace", "ciphertext"];
      const resources = deployment.resources.toSorted((a, b) => a.urn.localeCompare(b.urn));
      const text = JSON.stringify(resources, (key, value) => (volatileKeys.includes(key) ? typeof value : value));
      // The ids of the providers and of the stack are random.
      return JSON.parse(text.replaceAll(/\w{8}(-\w{4}){3}-\w{12}/g, "UUID"));
    };
    await expectSuccess(project.pulumi("stack", "init"));
    await expectSuccess(project.pulumi("up", "--yes", "--skip-preview"));
    const expectedState = await readState();
    await expectSuccess(project.runbook("destroy", "--yes", "--skip-preview"));

    const listScripts = recordScripts(project);
    await expectSuccess(project.runbook("up", "--yes"));
    expect(listScripts()).toEqual(["main.cjs", "host.cjs"]);
    expect((await getSandbox().client.get(buildRef(CONFIG_MAP, "default/settings"))).data.mode).toBe("new");
    expect(await readState()).toEqual(expectedState);
  });

  test("the engine ignores an inherited PULUMI_SKIP_CHECKPOINTS, and a command gets no variable of the run", async () => {
    const run = "env >environment; cp state/.pulumi/stacks/*/test.json checkpoint";
    const sections = { procedures: { main: { token: "1", steps: [{ command: { run } }] } } };
    const project = createProject(buildStackConfig(getSandbox(), sections), undefined, {
      env: { PULUMI_SKIP_CHECKPOINTS: "true" },
    });
    await expectSuccess(project.runbook("up", "--yes"));
    const readOutput = (name) => readFileSync(join(project.directory, name), "utf8");
    expect(readOutput("checkpoint")).toContain("procedures.main");
    expect(readOutput("environment")).toContain("PULUMI_BACKEND_URL=");
    expect(readOutput("environment")).not.toMatch(/RUNBOOKS_REQUEST_FILE|PULUMI_SKIP_CHECKPOINTS/);
  });

  test("the engine's cancellation of the provider instance of a refresh does not interrupt the update", async () => {
    await createObjects(getSandbox().client, buildManifest(CONFIG_MAP, "default/refreshed", { data: { mode: "old" } }));
    const patch = { kind: "ConfigMap", namespace: "default", name: "refreshed" };
    const project = createProject({});
    appendFileSync(join(project.directory, "Pulumi.yaml"), "options:\n  refresh: always\n");
    for (const mode of ["first", "second"]) {
      project.configure(
        buildStackConfig(getSandbox(), { patches: { mode: { ...patch, set: { "data.mode": mode } } } }),
      );
      await expectSuccess(project.runbook("up", "--yes"));
    }
    expect((await getSandbox().client.get(buildRef(CONFIG_MAP, "default/refreshed"))).data.mode).toBe("second");
  });

  test.for([
    ["the CLI", (run) => run.child.pid, null, ""],
    ["the engine", (run) => run.listProcesses().find(isEngine).pid, 1, "[engine/killed]"],
    ["the host", (run) => run.listProcesses().find(isHost).pid, 1, "ended with SIGKILL"],
  ])("after kill -9 of %s, no process remains", async ([, findPid, expectedCode, expectedOutput]) => {
    const gate = { objects: [{ kind: "ConfigMap", name: "default/missing", for: "create" }] };
    const run = createProject(buildStackConfig(getSandbox(), { gates: { gate } })).startRunbook("up", "--yes");
    await expect.poll(() => run.output).toContain("waiting for");
    const processes = run.listProcesses();
    process.kill(findPid(run), "SIGKILL");
    expect(await run.finished).toMatchObject({ code: expectedCode, output: expect.stringContaining(expectedOutput) });
    await expect.poll(() => processes.filter(({ pid }) => isRunning(pid))).toEqual([]);
  });
});
