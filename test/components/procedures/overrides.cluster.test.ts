import { expect, test, vi } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { ObjectCache } from "../../../kubernetes/object-cache.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { buildRef, useSandbox } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runDestroy, runPreview, runUp } from "../../support/steps.ts";

const sandbox = useSandbox();
const { run, expectRunSucceeds, expectPreflightError } = createStepRunners(sandbox);

const target = { kind: "ConfigMap", namespace: "default" };
const getRef = (name) => buildRef(CONFIG_MAP, `default/${name}`);
const readData = async (name) => (await sandbox().client.get(getRef(name)))?.data;
const createConfigMap = (name, data = { mode: "open" }, labels = {}) =>
  createObjects(sandbox().client, buildManifest(CONFIG_MAP, `default/${name}`, { metadata: { labels }, data }));
const buildSections = (name, config) => ({ procedures: { [name]: { token: "a", ...config } } });
const buildModePatch = (selection, mode) => ({ patch: { ...target, ...selection, set: { "data.mode": mode } } });
const buildCommand = (script) => ({ command: { run: script } });

test("an override whose selector matches nothing fails the preflight, and a step only warns", async () => {
  const patch = buildModePatch({ selector: "app=typo" }, "closed");
  await expectPreflightError(buildSections("unmatched", { overrides: [patch] }), "target/not-found", "app=typo");
  const { output } = await expectRunSucceeds(runPreview, buildSections("unmatched", { steps: [patch] }));
  expect(output).toContain("patch/no-match");
});

test("a continued run fails if the target of an override is missing and no step deletes", async () => {
  await createConfigMap("renamed");
  const buildConfig = (name, script) =>
    buildSections("renamed", {
      overrides: [buildModePatch({ name }, "closed")],
      steps: [buildCommand("true"), buildCommand(script)],
    });
  expectErrors(await run(runUp, buildConfig("renamed", "false")), "command/failed");
  await expectPreflightError(buildConfig("renamed-typo", "true"), "target/not-found");
});

test("an override is skipped with a warning after a step has deleted its target", async () => {
  await createConfigMap("deleted");
  const buildConfig = (script) =>
    buildSections("deleted", {
      overrides: [buildModePatch({ name: "deleted" }, "closed")],
      steps: [{ delete: { ...target, names: "deleted" } }, buildCommand(script)],
    });
  expectErrors(await run(runUp, buildConfig("false")), "command/failed");
  const { output } = await expectRunSucceeds(runPreview, buildConfig("true"));
  expect(output).toMatch(/override 1 of procedures.deleted is skipped.*target\/not-found/);
  const { outputs } = await expectRunSucceeds(runUp, buildConfig("true"));
  expect([outputs["procedures.deleted"].itemCount, await readData("deleted")]).toEqual([1, undefined]);
});

test("the undo of a patch fails while a procedure overrides its object, and succeeds after the restore", async () => {
  await createConfigMap("patched");
  const patches = { mode: buildModePatch({ name: "patched" }, "patched").patch };
  const procedure = buildSections("patched", {
    overrides: [buildModePatch({ name: "patched" }, "closed")],
    steps: [buildCommand("false")],
    onFailure: "keep",
  });
  await expectRunSucceeds(runUp, { patches });
  expectErrors(await run(runUp, procedure), "command/failed");
  const blocked = await run(runDestroy, { patches });
  expectErrors(blocked, "override/held");
  expect([blocked.attempts, await readData("patched")]).toEqual([[], { mode: "closed" }]);
  procedure.procedures.patched.after = ["patches.mode"];
  await expectRunSucceeds(runDestroy, { patches, ...procedure });
  expect(await readData("patched")).toEqual({ mode: "open" });
});

test("an override with a selector changes and restores each object that lacks the value", async () => {
  const names = ["a", "b", "c", "d"].map((name) => `selected-${name}`);
  for (const name of names)
    await createConfigMap(name, { mode: name === "selected-a" ? "closed" : "open" }, { app: "selected" });
  const override = buildModePatch({ selector: "app=selected" }, "closed");
  const sections = buildSections("selected", {
    overrides: [override],
    steps: [buildCommand("false")],
    onFailure: "keep",
  });
  const listModes = () => Promise.all(names.map(async (name) => (await readData(name)).mode));
  expectErrors(await run(runUp, sections), "command/failed");
  expect(await listModes()).toEqual(["closed", "closed", "closed", "closed"]);
  await expectRunSucceeds(runDestroy, sections);
  expect(await listModes()).toEqual(["closed", "open", "open", "open"]);
});

test("listPage visits only the objects up to the end of the page, and finds an object that is added later", async () => {
  const labels = { app: "paged" };
  for (const name of ["a", "b", "d", "e", "f", "g"]) await createConfigMap(`paged-${name}`, {}, labels);
  const cache = new ObjectCache(sandbox().client);
  const filter = vi.fn(({ metadata }) => metadata.name !== "paged-d");
  const listNames = async () => {
    const page = await cache.listPage({ ...CONFIG_MAP, labels }, { after: "default/paged-b", maxCount: 2, filter });
    return page.map(({ metadata }) => metadata.name);
  };
  expect([await listNames(), filter.mock.calls.length]).toEqual([["paged-e", "paged-f"], 3]);
  await createConfigMap("paged-c", {}, labels);
  await cache.waitForChange(1000);
  await expect.poll(listNames).toEqual(["paged-c", "paged-e"]);
  cache.reset();
});
