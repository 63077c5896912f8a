import { spawnSync } from "node:child_process";
import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { Ajv } from "ajv";
import { load } from "js-yaml";
import { describe, expect, test } from "vitest";
import { SECTIONS } from "../../components/registry.ts";
import { stackClusterSchema } from "../../config/cluster-schema.ts";
import { applyDefaults } from "../../config/defaults.ts";
import { loadStackConfig } from "../../config/load.ts";
import { parseSection } from "../../config/schema.ts";
import { extractSections } from "../../config/section.ts";
import { REPOSITORY_ROOT, runCli } from "../support/project.ts";

const EXAMPLES = join(REPOSITORY_ROOT, "examples");
const readText = (path) => readFileSync(resolve(EXAMPLES, path), "utf8");
const readYaml = (path) => load(readText(path));
const validate = new Ajv({ allowUnionTypes: true }).compile(JSON.parse(readText("../stack.schema.json")));

function readSections(file) {
  const project = join(EXAMPLES, dirname(file), "Pulumi.yaml");
  const defaults = existsSync(project) ? readYaml(project).config["runbooks:defaults"].value : {};
  return { defaults, ...extractSections(readYaml(file).config) };
}

describe("stack files", () => {
  test.for(["cluster", ...Object.keys(SECTIONS)])("the section %s has an example", (section) => {
    expect(extractSections(readYaml(`sections/Pulumi.${section}.yaml`).config)).toHaveProperty(section);
  });

  test.for(globSync("*/Pulumi.*.yaml", { cwd: EXAMPLES }))("the program accepts %s", async (file) => {
    const readOutput = async ({ output }) => ({ value: output, isSecret: false });
    const { cluster, entries, diagnostics } = await loadStackConfig(SECTIONS, {
      sections: readSections(file),
      readOutput,
    });
    parseSection("cluster", stackClusterSchema, cluster);
    expect(diagnostics).toEqual([]);
    for (const { metadata, name, config } of entries) {
      const { definition } = await metadata.load();
      // The schema of a procedure applies after each ${item.*} has been replaced.
      if (!config.forEach) parseSection(name, definition.schema, config);
      // Other tests cover the entries that need an upstream provider, or an envFile from the sandbox.
      if (!metadata.isUpstreamOnly && !config.envFile)
        await definition.resolveArgs(name, config, { isSecret: false, stack: "site/test" });
    }
  });

  test.for(globSync("*/Pulumi*.yaml", { cwd: EXAMPLES }))("the JSON schema accepts %s", (file) => {
    const [, schema] = /^# yaml-language-server: \$schema=(.*)/.exec(readText(file));
    expect(resolve(EXAMPLES, dirname(file), schema)).toBe(join(REPOSITORY_ROOT, "stack.schema.json"));
    expect(validate(readYaml(file)), JSON.stringify(validate.errors)).toBe(true);
  });

  test.for([
    [true, { "runbooks:cluster": { kubeconfig: { secure: "v1:x" } }, "aws:region": "x" }],
    [true, { "runbooks:gates": { web: false, db: null }, "runbooks:edgeUpgrade": false }],
    [true, { "runbooks:gates": { web: { objects: { fromStack: "a", output: "b" } } } }],
    [true, { "runbooks:gates": { web: { after: "edgeUpgrade", objects: { kind: "Pod", names: "web" } } } }],
    [false, { "runbooks:gates": { web: { objects: { knd: "Pod" } } } }],
    [false, { "runbooks:gate": {} }],
    [false, { "runbooks:gates": { web: { objects: [{ knd: "Pod" }] } } }],
    [false, { "runbooks:ingressCutovers": { web: { phase: "later" } } }],
    [false, { "runbooks:cluster": { id: { fromStack: "a" } } }],
    [false, { "runbooks:defaults": { value: { edgeUpgrade: { timeot: "1m" } } } }],
  ])("the JSON schema returns %s for %j", ([isValid, config]) => expect(validate({ config })).toBe(isValid));

  test("production keeps the defaults that it does not override", () => {
    expect(applyDefaults(SECTIONS, readSections("environments/Pulumi.production.yaml"))).toMatchObject({
      edgeUpgrade: { allowAdmissionPause: false, neverReplace: ["orch-infra/migrate"], timeout: "30m" },
      gates: { ui: { after: ["edgeUpgrade"], stableFor: "1m", timeout: "5m" } },
    });
  });
});

describe("workflows", () => {
  const files = globSync("github/*.yml", { cwd: EXAMPLES });

  test("actionlint finds nothing", () => {
    const { status, stdout, stderr } = spawnSync("actionlint", files, { cwd: EXAMPLES, encoding: "utf8" });
    expect([files.length, status, stdout + stderr]).toEqual([3, 0, ""]);
  });

  test("only the comment job has write access, forks get no secrets, and no script contains an expression", () => {
    const writers = [];
    for (const workflow of files.map(readYaml)) {
      expect(workflow.permissions).toEqual({});
      expect(JSON.stringify(workflow.on)).not.toMatch(/pull_request_target|workflow_run/);
      for (const [name, job] of Object.entries(workflow.jobs)) {
        for (const [scope, access] of Object.entries(job.permissions))
          if (access !== "read") writers.push(`${name} ${scope}`);
        if (workflow.on === "pull_request") expect(job.if).toContain("head.repo.full_name == github.repository &&");
        expect(job.steps.map(({ run }) => run).join()).not.toContain("${{");
      }
    }
    expect(writers).toEqual(["preview pull-requests"]);
  });

  test("the CLI has every flag that the workflows use", async () => {
    const invocations = [
      ...files
        .map(readText)
        .join("\n")
        .matchAll(/runbook (preview|comment|rollout up) (.*)/g),
    ];
    expect(invocations).toHaveLength(4);
    for (const [, verb, flags] of invocations) {
      const { stdout } = await runCli([...verb.split(" "), "--help"]);
      for (const flag of [`runbook ${verb}`, ...(flags.match(/--[\w-]+/g) ?? [])]) expect(stdout).toContain(`${flag} `);
    }
  });
});
