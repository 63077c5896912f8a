// Applies random sequences of configs through the engine.
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createProject } from "../support/project.ts";
import { recordWrites } from "../support/sandbox.ts";
import { expectEndState, IS_EXHAUSTIVE, SEED } from "./fault-case.ts";

/** A section without named entries has a fixed name in a stack file, so a rename needs a program. */
const renderProgram = ({ component, name: section }) =>
  component &&
  `
  import { Config } from "@pulumi/pulumi";
  import { Cluster, ${component} } from "pulumi-runbooks";
  const config = new Config();
  const cluster = new Cluster("cluster", config.getObject("cluster"));
  const args = config.getObject("${section}");
  export const outputs = args && new ${component}(config.require("name"), cluster, args).outputs;`;

async function readStoredOutputs(project) {
  // The ciphertext of a secret differs in each run.
  const { resources } = JSON.parse((await project.pulumi("stack", "export", "--show-secrets")).stdout).deployment;
  const runbookResources = resources.filter(({ type }) => !type.startsWith("pulumi:providers:"));
  return Object.fromEntries(runbookResources.map(({ urn, outputs }) => [urn, { ...outputs, stackId: undefined }]));
}

export async function testSequences(scenario, baselineRun) {
  const renameEntries = ({ cluster, ...sections }) => {
    const renameSectionEntries = (entries) =>
      Object.fromEntries(Object.entries(entries).map(([key, args]) => [`${key}-renamed`, args]));
    return {
      cluster,
      ...Object.fromEntries(
        Object.entries(sections).map(([section, entries]) => [section, renameSectionEntries(entries)]),
      ),
    };
  };
  const withOverrides = (overrides) => (sandbox) => scenario.buildSections(sandbox, overrides);
  const VALID_CONFIGS = {
    ...Object.fromEntries(scenario.variants.map((overrides) => [JSON.stringify(overrides), withOverrides(overrides)])),
    renamed: (sandbox) =>
      scenario.component
        ? { ...scenario.buildSections(sandbox), name: "renamed" }
        : renameEntries(scenario.buildSections(sandbox)),
    removed: (sandbox) => ({ cluster: scenario.buildSections(sandbox).cluster }),
  };
  const INVALID_CONFIGS = {
    "an unknown key": withOverrides({ unknownKey: true }),
    "another cluster": (sandbox) => ({
      ...scenario.buildSections(sandbox),
      cluster: { ...scenario.buildSections(sandbox).cluster, id: "another" },
    }),
    ...Object.fromEntries(
      scenario.invalidVariants.map((overrides) => [JSON.stringify(overrides), withOverrides(overrides)]),
    ),
  };
  const configNames = Object.keys({ ...VALID_CONFIGS, ...INVALID_CONFIGS });
  const length = IS_EXHAUSTIVE ? configNames.length : 2;
  const sequences = await fc.sample(fc.shuffledSubarray(configNames, { minLength: length, maxLength: length }), {
    seed: SEED,
    numRuns: IS_EXHAUSTIVE ? 3 : 1,
  });

  test.for(sequences.map((sequence) => [sequence.join(" > "), sequence]))(
    "the sequence %s ends in the same state as a new stack with its last config",
    { timeout: 600_000 },
    async ([, sequence]) => {
      const sandbox = await scenario.start();
      await scenario.makeTargetsReady?.(sandbox);
      const buildConfig = (configName) =>
        JSON.parse(
          JSON.stringify({
            name: scenario.component && scenario.name,
            ...{ ...VALID_CONFIGS, ...INVALID_CONFIGS }[configName](sandbox),
          }),
        );
      const project = createProject({}, renderProgram(scenario));
      let lastValidName = Object.keys(VALID_CONFIGS)[0];

      async function applyConfig(configName) {
        project.configure(buildConfig(configName));
        const preview = await project.runbook("preview", "--json", "--save-plan", "plan.json");
        const result = await recordWrites(sandbox, () =>
          project.runbook("up", "--yes", ...(preview.code === 0 ? ["--plan", "plan.json"] : [])),
        );
        expect(result.code, `${configName}: ${result.output}`).toBe(configName in INVALID_CONFIGS ? 1 : 0);
        const { steps, changes } = JSON.parse(preview.stdout);
        if (
          configName in INVALID_CONFIGS ||
          !(changes.delete || changes.replace || steps.some(({ hasWork }) => hasWork))
        )
          expect(result.writes, configName).toEqual([]);
      }

      for (const configName of [...sequence, ...(sequence.at(-1) === "removed" ? [lastValidName] : [])]) {
        await applyConfig(configName);
        if (configName in INVALID_CONFIGS) await applyConfig(lastValidName);
        else lastValidName = configName;
      }
      const newProject = createProject(buildConfig(lastValidName), renderProgram(scenario));
      expect((await newProject.runbook("up", "--yes")).code).toBe(0);
      expect(await readStoredOutputs(project)).toEqual(await readStoredOutputs(newProject));
      expect((await project.runbook("preview", "--detailed-exit-code")).code).toBe(0);
      if (lastValidName !== Object.keys(VALID_CONFIGS)[0]) await applyConfig(Object.keys(VALID_CONFIGS)[0]);
      await expectEndState(scenario, sandbox, baselineRun);
    },
  );
}
