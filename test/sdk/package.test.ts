// The built package, in a project that has only the package's dependencies.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { createTemporaryDirectory, REPOSITORY_ROOT } from "../support/project.ts";

const TSC = join(REPOSITORY_ROOT, "node_modules/.bin/tsc");

function createUserProject() {
  const directory = createTemporaryDirectory();
  const packageDirectory = join(directory, "node_modules/pulumi-runbooks");
  for (const name of ["package.json", "dist"])
    cpSync(join(REPOSITORY_ROOT, name), join(packageDirectory, name), { recursive: true });
  const { dependencies } = JSON.parse(readFileSync(join(REPOSITORY_ROOT, "package.json"), "utf8"));
  for (const name of [...Object.keys(dependencies), "@types/node"]) {
    const link = join(directory, "node_modules", name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(REPOSITORY_ROOT, "node_modules", name), link);
  }
  writeFileSync(join(directory, "package.json"), '{ "type": "module" }');
  return { directory, packageDirectory };
}

function runScript(directory, source) {
  writeFileSync(join(directory, "script.js"), source);
  return JSON.parse(execFileSync(process.execPath, ["script.js"], { cwd: directory, encoding: "utf8" }));
}

test("the SDK loads no module of Pulumi, and no dependency but zod", () => {
  const paths = runScript(
    createUserProject().directory,
    `import { createRequire } from "node:module";
    import { defineStep } from "pulumi-runbooks/sdk";
    console.log(JSON.stringify(Object.keys(createRequire(import.meta.url).cache)));`,
  );
  const packageNames = paths.map((path) => /.*node_modules\/([^/]+)/.exec(path)[1]);
  expect(new Set(packageNames)).toEqual(new Set(["pulumi-runbooks", "zod"]));
});

test("an exception has the user's frames, and none of the package", () => {
  const message = runScript(
    createUserProject().directory,
    `import { defineStep, planPatch } from "pulumi-runbooks/sdk";
    import { z } from "zod";
    const planCordon = (name) => [planPatch(name, {})];
    const schema = z.object({ port: z.number() });
    const step = defineStep({ name: "cordons", schema, observe() {}, plan: () => planCordon("worker-1") });
    try {
      step.steps.main.plan(step.resolveArgs("cordons.a", { port: "80" }, {}), undefined, { attempts: [] });
    } catch (error) {
      console.log(JSON.stringify(error.diagnostics[0].message));
    }`,
  );
  expect(message.split("\n")).toEqual([
    expect.stringMatching(/^The plan function of cordons\.a threw TypeError: planPatch expects/),
    expect.stringMatching(/at planCordon .*script\.js:3:/),
    expect.stringMatching(/script\.js:5:/),
  ]);
});

test("the published types compile, and infer the arguments, the observation and the changes", () => {
  const { directory, packageDirectory } = createUserProject();
  execFileSync(TSC, ["-p", "tsconfig.build.json", "--outDir", join(packageDirectory, "types")], {
    cwd: REPOSITORY_ROOT,
  });
  cpSync(join(import.meta.dirname, "inferred-types.ts"), join(directory, "index.ts"));
  const flags = "--strict --declaration --module nodenext --target es2023 --types node --skipLibCheck false index.ts";
  const { status, stdout } = spawnSync(TSC, flags.split(" "), { cwd: directory, encoding: "utf8" });
  expect([status, stdout]).toEqual([0, ""]);
});
