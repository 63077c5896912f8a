// The preflight under bare Pulumi, with a step that needs no cluster.
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createProject } from "../support/project.ts";

const STEP = `import { existsSync, writeFileSync } from "node:fs";
import { defineStep, planChange, z } from "pulumi-runbooks/sdk";
export default defineStep({
  name: "files",
  isStandalone: true,
  schema: z.object({ path: z.string() }),
  observe: async ({ path }) => existsSync(path),
  plan: ({ path }, exists) => (exists ? [] : planChange({ verb: "create", object: path, reason: "missing", change: path })),
  apply: async (path) => writeFileSync(path, ""),
});`;
const IMPORTS = `import { declareStack, defineComponent } from "pulumi-runbooks";
import files from "./files.ts";`;

test.for([
  [
    "an unknown section",
    { files: { first: { path: "created" } }, clustr: {} },
    "export default () => declareStack({ sections: [files] });",
  ],
  [
    "an invalid component in an earlier tick",
    {},
    `const File = defineComponent(files);
    export default async () => {
      new File("invalid", { pth: "other" });
      await new Promise(setImmediate).then(() => new Promise(setImmediate));
      new File("valid", { path: "created" });
    };`,
  ],
])("%s prevents every change of up --skip-preview", async ([, config, program]) => {
  const project = createProject(config, `${IMPORTS}\n${program}`);
  writeFileSync(join(project.directory, "files.ts"), STEP);
  await project.pulumi("stack", "init");
  const { code, output } = await project.pulumi("up", "--yes", "--skip-preview");
  expect([code === 0, existsSync(join(project.directory, "created"))], output).toEqual([false, false]);
  expect(output).toContain("[config/unknown-key]");
});
