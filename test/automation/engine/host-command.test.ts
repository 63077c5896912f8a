import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { findHostCommand } from "../../../automation/engine/host-command.ts";
import { writeProject } from "../../../sandbox/project.ts";
import { createTemporaryDirectory, REPOSITORY_ROOT } from "../../support/project.ts";

const PROJECT = { name: "site", main: "index.ts", runtime: { name: "nodejs", options: { typescript: false } } };
const PROGRAM = 'import { declareStack } from "pulumi-runbooks";\nexport default declareStack;\n';
const NO_BACKEND_VARIABLE = { PULUMI_BACKEND_URL: "" };

/** `files` replace those of the default project. A value that is not a string is written as JSON. */
function findCommand({ files = {}, env = {} }) {
  const directory = createTemporaryDirectory();
  writeProject(directory);
  for (const [name, content] of Object.entries({ "Pulumi.dev.yaml": { config: {} }, ...files })) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), typeof content === "string" ? content : JSON.stringify(content));
  }
  const defaultEnv = { PULUMI_BACKEND_URL: "file://state", PULUMI_HOME: "home" };
  return findHostCommand(directory, join(directory, "Pulumi.dev.yaml"), { ...defaultEnv, ...env });
}

const withSettings = (settings) => ({ files: { "Pulumi.yaml": { ...PROJECT, ...settings } } });
const withRuntimeOptions = (options) => withSettings({ runtime: { name: "nodejs", options } });

test.for([
  ["the default project", {}],
  ["single quotes and no semicolons", { files: { "index.ts": PROGRAM.replaceAll('"', "'").replaceAll(";", "") } }],
  ["a bucket in Pulumi.yaml", { ...withSettings({ backend: { url: "s3://state" } }), env: NO_BACKEND_VARIABLE }],
  ["a login to a bucket", { files: { "home/credentials.json": { current: "gs://state" } }, env: NO_BACKEND_VARIABLE }],
])("the host process serves %s", async ([, project]) => {
  expect((await findCommand(project)).args).toEqual([join(REPOSITORY_ROOT, "dist/components/host.cjs")]);
});

test.for([
  ["a further import", { files: { "index.ts": `import "./setup.ts";\n${PROGRAM}` } }],
  ["a further statement", { files: { "index.ts": `${PROGRAM}process.chdir("..");` } }],
  ["a CommonJS package", { files: { "package.json": {} } }],
  ["a directory as main", withSettings({ main: "." })],
  ["ts-node", withSettings({ runtime: "nodejs" })],
  ["nodeargs", withRuntimeOptions({ typescript: false, nodeargs: "--import ./setup.js" })],
  ["project plugins", withSettings({ plugins: { providers: [] } })],
  ["an ESC environment", { files: { "Pulumi.dev.yaml": { environment: ["site/dev"] } } }],
  [
    "an upstream provider",
    {
      files: {
        "app/index.ts": PROGRAM,
        "app/node_modules/@pulumi/command/index.js": "",
        ...withSettings({ main: "app/index.ts" }).files,
      },
    },
  ],
  ["Pulumi Cloud", { env: { PULUMI_BACKEND_URL: "https://api.pulumi.test" } }],
  ["no login", { env: NO_BACKEND_VARIABLE }],
  ["an attached provider", { env: { PULUMI_DEBUG_PROVIDERS: "kubernetes:4000" } }],
  ["authenticated plugins", { env: { PULUMI_GRPC_AUTH: "require" } }],
  ["RUNBOOKS_SEPARATE_PROCESSES", { env: { RUNBOOKS_SEPARATE_PROCESSES: "true" } }],
])("the engine starts the processes for %s", async ([, project]) => {
  expect(await findCommand(project)).toBeUndefined();
});
