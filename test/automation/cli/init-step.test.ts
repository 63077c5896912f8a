import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CLI_PATH, createTemporaryDirectory, startProcess } from "../../support/project.ts";

function createPackage(packageJson) {
  const cwd = createTemporaryDirectory();
  if (packageJson) writeFileSync(join(cwd, "package.json"), JSON.stringify(packageJson));
  return {
    cwd,
    initStep: (name) => startProcess(process.execPath, [CLI_PATH, "init", "step", name], { cwd }).finished,
    readFile: (path) => readFileSync(join(cwd, path), "utf8"),
    listFiles: () => readdirSync(cwd, { recursive: true }).toSorted(),
  };
}

test("init step writes a step and its test, and overwrites no file", async () => {
  const { cwd, initStep, readFile, listFiles } = createPackage({ type: "module" });
  writeFileSync(join(cwd, "tsconfig.json"), "{}");
  expect((await initStep("dns-records")).stdout).toMatch(
    /vitest run steps\/dns-records.test.ts.*runbooks:dnsRecords:/s,
  );
  expect(readFile("steps/dns-records.ts")).toContain('name: "dnsRecords"');
  expect(readFile("steps/dns-records.test.ts")).toContain('"./dns-records.ts"');

  rmSync(join(cwd, "steps/dns-records.ts"));
  expect((await initStep("dnsRecords")).stderr).toMatch(/\[cli\/directory-in-use].*dns-records.test.ts/);
  expect(listFiles()).toEqual(["package.json", "steps", "steps/dns-records.test.ts", "tsconfig.json"]);
  expect(readFile("tsconfig.json")).toBe("{}");
});

test("in a CommonJS project, init step imports without an extension and adds no tsconfig.json", async () => {
  const { initStep, readFile, listFiles } = createPackage({});
  await initStep("banners");
  expect(readFile("steps/banners.test.ts")).toContain('"./banners"');
  expect(listFiles()).not.toContain("tsconfig.json");
});

test.for([
  ["../outside", {}, "cli/invalid-step-name"],
  ["patches", {}, "step/name-conflict"],
  ["banners", undefined, "cli/no-package"],
])("init step %s fails without writing", async ([name, packageJson, code]) => {
  const { initStep, listFiles } = createPackage(packageJson);
  expect(await initStep(name)).toMatchObject({ code: 1, stderr: expect.stringContaining(`[${code}]`) });
  expect(listFiles()).toEqual(packageJson ? ["package.json"] : []);
});
