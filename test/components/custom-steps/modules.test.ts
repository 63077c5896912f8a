// Where the module of a custom step may be, when the program declares it and when state names it.
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createRegistry } from "../../../components/custom-steps.ts";
import { STEP_TASKS } from "../../../components/procedures/tasks.ts";
import { locateStep } from "../../../components/step-modules/locate.ts";
import { getProjectLayout } from "../../../components/step-modules/project-layout.ts";
import { importStoredSteps } from "../../../components/step-modules/stored.ts";
import { defineStep, z } from "../../../sdk/index.ts";
import { createTemporaryDirectory } from "../../support/project.ts";
import { writeFiles } from "./fixtures.ts";

const DEFINE_STEP = 'const defineStep = (step) => ({ ...step, [Symbol.for("pulumi-runbooks.step")]: true });';
const STEP = `${DEFINE_STEP} export const dns = defineStep({ name: "dns" });`;
const SCRIPT = 'process.getBuiltinModule("fs").writeFileSync(`${import.meta.filename}.ran`, "");';
const LOADER = "node:internal/modules/esm/module_job";
const PACKAGE = "site/node_modules/steps";
const buildManifest = (exports) => ({ name: "steps", type: "module", exports });
const getErrorCode = (error) => error.diagnostics[0].code;

/** The project is in `site`. Each package in `links` is linked into the project's node_modules. */
function createFiles(files, links = {}) {
  const directory = createTemporaryDirectory();
  const project = {
    "site/Pulumi.yaml": "name: site",
    "site/package.json": { type: "module" },
    "site/index.ts": SCRIPT,
  };
  writeFiles(directory, { "define.js": "", ...project, ...files });
  mkdirSync(join(directory, "site/node_modules"), { recursive: true });
  for (const [name, path] of Object.entries(links)) symlinkSync(join(directory, path), join(directory, "site", name));
  return directory;
}

test.for([
  ["a module of the project", "./steps/dns.js", { "site/steps/dns.js": STEP }],
  ["the caller of a factory", "./dns.js", { "site/factory.js": "", "site/dns.js": STEP }],
  ["a module that does not export it", "step/not-importable", { "site/dns.js": STEP.replace("export", "") }],
  ["the entry file", "step/not-importable", { "site/index.ts": SCRIPT + STEP }],
  ["a module outside the project", "step/outside-project", { "shared/dns.mjs": STEP }],
  [
    "a package whose main module exports it",
    "steps",
    { [`${PACKAGE}/lib/dns.js`]: STEP },
    {
      [`${PACKAGE}/package.json`]: buildManifest({ import: "./main.js" }),
      [`${PACKAGE}/main.js`]: 'export * from "./lib/dns.js";',
    },
  ],
  [
    "a package with a wildcard export",
    "steps/dns",
    { [`${PACKAGE}/lib/dns.js`]: STEP },
    { [`${PACKAGE}/package.json`]: buildManifest({ "./*": "./lib/*.js" }) },
  ],
  [
    "a package without exports",
    "steps/dns.js",
    { [`${PACKAGE}/dns.js`]: STEP },
    { [`${PACKAGE}/package.json`]: buildManifest() },
  ],
  [
    "a package that hides it",
    "step/not-importable",
    { [`${PACKAGE}/dns.js`]: STEP },
    { [`${PACKAGE}/package.json`]: buildManifest({ "./package.json": "./package.json" }) },
  ],
  [
    "a workspace package",
    "steps",
    { "packages/steps/dns.js": STEP },
    { "packages/steps/package.json": buildManifest("./dns.js") },
    { "node_modules/steps": "packages/steps" },
  ],
])("a step in %s yields %s", async ([, expected, sources, otherFiles, links]) => {
  const directory = createFiles({ ...sources, ...otherFiles }, links);
  const sourceFiles = [...["define.js", ...Object.keys(sources)].map((path) => join(directory, path)), LOADER];
  const layout = await getProjectLayout(join(directory, "site"));
  expect(await locateStep(layout, { name: "dns", sourceFiles, declarationFiles: [] }).catch(getErrorCode)).toBe(
    expected,
  );
  expect(existsSync(join(directory, "site/index.ts.ran"))).toBe(false);
  if (!expected.startsWith("step/"))
    expect(await importStoredSteps({ dns: expected }, layout.root)).toMatchObject([{ name: "dns" }]);
});

test("a step is rejected if its module declares resources at its top level", async () => {
  const directory = createFiles({ "site/resources.js": STEP });
  const files = [join(directory, "define.js"), join(directory, "site/resources.js"), LOADER];
  const layout = await getProjectLayout(join(directory, "site"));
  const origin = { name: "dns", sourceFiles: files, declarationFiles: files };
  await expect(locateStep(layout, origin)).rejects.toThrow("./resources.js, which runs the Pulumi program");
});

test.for([
  "../outside.mjs",
  "./steps/../../outside.mjs",
  "./link.mjs",
  "steps/../../../outside.mjs",
  "DIRECTORY/outside.mjs",
  "file://DIRECTORY/outside.mjs",
  "data:text/javascript,",
  "node:fs",
  "",
])("the stored module %j is not loaded", async (specifier) => {
  const files = { "outside.mjs": SCRIPT + STEP, [`${PACKAGE}/package.json`]: buildManifest() };
  const directory = createFiles(files, { "link.mjs": "outside.mjs" });
  const modules = { dns: specifier.replace("DIRECTORY", directory) };
  expect(await importStoredSteps(modules, join(directory, "site")).catch(getErrorCode)).toBe("step/outside-project");
  expect(existsSync(join(directory, "outside.mjs.ran"))).toBe(false);
});

test.for([
  ["has moved", "dns", { "site/lib/renamed.js": STEP, "site/dns.test.js": STEP, "site/deploy.js": SCRIPT }],
  ["has lost the step to another module", "dns", { "site/dns.js": "", "site/other.js": STEP }],
  ["is deleted", "step/module-missing", {}],
  ["has two copies", "step/module-missing", { "site/a.js": STEP, "site/b.js": STEP }],
  [
    "exists only in a nested project",
    "step/module-missing",
    { "site/a/Pulumi.yaml": "name: a", "site/a/dns.js": STEP },
  ],
  ["throws", "step/import-failed", { "site/dns.js": "throw new Error();" }],
])("a stored module that %s yields %s", async ([, expected, files]) => {
  const directory = createFiles(files);
  const result = importStoredSteps({ dns: "./dns.js" }, join(directory, "site"));
  expect(await result.then(([{ name }]) => name, getErrorCode)).toBe(expected);
  expect(["index.ts", "deploy.js"].filter((name) => existsSync(join(directory, `site/${name}.ran`)))).toEqual([]);
});

const createStep = (name) => defineStep({ name, schema: z.object({}), observe: () => {}, plan: () => [] });
const dns = createStep("dns");

test.for([
  ["one step twice", [dns, dns], []],
  ["two steps with one name", [dns, createStep("dns")], ["step/name-conflict"]],
  ["an undefined import", [dns, undefined], ["step/invalid-option"]],
  ["no array", dns, ["step/invalid-option"]],
  ...["patches", "cluster", "defaults", ...Object.keys(STEP_TASKS)].map((name) => [
    `the name ${name}`,
    [createStep(name)],
    ["step/name-conflict"],
  ]),
])("sections with %s", ([, steps, expectedCodes]) => {
  expect(createRegistry(steps).diagnostics.map(({ code }) => code)).toEqual(expectedCodes);
});
