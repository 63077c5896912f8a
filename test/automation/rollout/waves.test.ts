import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { planWaves } from "../../../automation/rollout/waves.ts";
import { loadProject } from "../../../config/project.ts";
import { createTemporaryDirectory, runCli } from "../../support/project.ts";

const buildReference = (fromStack, output = "cluster.id") => ({ fromStack, output });

describe("planWaves", () => {
  const renderDependentStack = (stack) =>
    JSON.stringify({ config: { "runbooks:cluster": { id: buildReference(stack) } } });
  const FILES = {
    staging: "",
    "site-1": "\uFEFF# none\r\n",
    "site-2": "",
    "site-10": "",
    app: renderDependentStack("organization/runbooks/hub"),
    hub: renderDependentStack("other/project/app"),
  };

  async function formatWaves(stacks, flags = {}, files = FILES) {
    const cwd = createTemporaryDirectory();
    mkdirSync(join(cwd, "stacks"));
    writeFileSync(join(cwd, "Pulumi.yaml"), "name: runbooks\nstackConfigDir: stacks");
    for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, `stacks/Pulumi.${name}.yaml`), text);
    const waves = await planWaves(await loadProject(cwd), stacks, { cwd, ...flags });
    return waves.map((wave) => wave.map(({ stack }) => stack).join(" ")).join(" | ");
  }

  test.for([
    [["staging", "s*"], {}, "staging | site-1 site-2 site-10"],
    [["site-*"], { waveSize: 1 }, "site-1 | site-2 | site-10"],
    [["s*"], { wave: ["site-10, staging,"] }, "site-10 staging | site-1 site-2"],
    [["acme/staging", "Pulumi.site-1.yaml"], {}, "acme/staging | site-1"],
    [["app", "staging", "hub"], {}, "hub | app | staging"],
    [["staging", "app", "hub"], {}, "staging | hub | app"],
    [[], { wave: ["app,hub"] }, "hub | app"],
    [["app"], {}, "app"],
  ])("%j with %j is %s", async ([stacks, flags, expected]) => expect(await formatWaves(stacks, flags)).toBe(expected));

  function writeProjectFiles(files) {
    const cwd = createTemporaryDirectory();
    for (const [name, value] of Object.entries(files)) writeFileSync(join(cwd, name), JSON.stringify(value));
    return cwd;
  }

  const cluster = { id: buildReference("hub") };
  test.for([
    ["under a key without a namespace", {}, { cluster }],
    ["in the defaults", { defaults: { value: { cluster } } }, {}],
    ["in a section of the project", { "runbooks:cluster": { value: cluster } }, {}],
  ])("a reference %s orders the stacks", async ([, shared, config]) => {
    const cwd = writeProjectFiles({
      "Pulumi.yaml": { name: "runbooks", config: shared },
      "Pulumi.app.yaml": { config },
      "Pulumi.hub.yaml": {},
    });
    const waves = await planWaves(await loadProject(cwd), ["app", "hub"], { cwd });
    expect(waves.flat().map(({ stack }) => stack)).toEqual(["hub", "app"]);
  });

  test("a stack file with another extension than the project file is rejected", async () => {
    const cwd = writeProjectFiles({ "Pulumi.yaml": { name: "runbooks" }, "Pulumi.a.yaml": {}, "Pulumi.b.yml": {} });
    const project = await loadProject(cwd);
    await expect(planWaves(project, ["*"], { cwd })).rejects.toMatchObject({
      diagnostics: [{ code: "rollout/wrong-extension", object: join(cwd, "Pulumi.b.yaml") }],
    });
    expect(await planWaves(project, ["a"], { cwd })).toEqual([[{ stack: "a", dependencies: [], isCanary: true }]]);
  });

  test.for([[["preview", "--stack", "a,b"]], [["rollout", "preview", "a", "b"]]])(
    "runbook %j prints a report even if it cannot start",
    async ([args]) => {
      const cwd = writeProjectFiles({ "Pulumi.yaml": { name: "runbooks" } });
      const { code, stdout } = await runCli([...args, "--markdown", "--cwd", cwd]);
      expect([code, stdout]).toEqual([1, expect.stringMatching(/^## Runbook preview[^]*\[rollout\/no-stack]/)]);
    },
  );

  test("a preview of one stack prints a report that names the stack, even if it cannot start", async () => {
    const cwd = writeProjectFiles({ "Pulumi.yaml": { name: "runbooks" } });
    const { code, stdout } = await runCli(["preview", "-s", "a", "--markdown", "-C", cwd, "--config-file", "missing"]);
    expect([code, stdout]).toEqual([1, expect.stringMatching(/^## Runbook preview[^]*`a`[^]*\[file\/unreadable]/)]);
  });

  const aliasBomb = `a0: &a0 [x, x]\n${Array.from({ length: 40 }, (_, index) => `a${index + 1}: &a${index + 1} [*a${index}, *a${index}]`).join("\n")}`;
  test.for([
    [[], {}, FILES, { code: "rollout/no-stack" }],
    [["", "hub"], {}, FILES, { code: "rollout/no-stack" }],
    [["hub"], { wave: [""] }, FILES, { code: "rollout/no-stack" }],
    [["stagin"], {}, FILES, { code: "rollout/no-stack", object: "stagin", hint: expect.stringContaining("staging") }],
    [
      ["hub"],
      { wave: ["app"] },
      FILES,
      { code: "rollout/dependency-order", object: "app", hint: "Put hub in an earlier wave." },
    ],
    [
      ["*"],
      {},
      { a: renderDependentStack("b"), b: renderDependentStack("a") },
      { code: "rollout/dependency-order", object: "a" },
    ],
    [["a"], {}, { a: "config:\n  a: [" }, { code: "file/invalid" }],
    [["a"], {}, { a: aliasBomb }, { code: "file/too-large" }],
  ])("invalid selection %# is rejected", ([stacks, flags, files, expected]) =>
    expect(formatWaves(stacks, flags, files)).rejects.toMatchObject({ diagnostics: [expected] }),
  );

  test.for([
    [["rollout", "up", "a"], "[cli/confirmation-required]"],
    [["rollout", "up", "a", "--yes", "--parallel", "0"], "a positive integer"],
    [["rollout", "up", "a", "--yes", "--max-failures", "some"], "such as 10%"],
    [["up", "--yes", "--stack", "a", "--stack", "b"], "[cli/multiple-stacks]"],
  ])("runbook %j is rejected", async ([args, message]) => {
    expect(await runCli(args)).toMatchObject({ code: 1, stderr: expect.stringContaining(message) });
  });
});
