import { watch, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { planAssets } from "../../../components/okd/assets.ts";
import { applyInstallerChange, readInstallDirectory } from "../../../components/okd/installer.ts";
import { createTemporaryDirectory } from "../../support/project.ts";
import { HOUR_MS, NOW, settings } from "./fixtures.ts";

test.each([
  ["new files", {}, []],
  ["files that are 13 hours old", { ageMs: 13 * HOUR_MS }, ["okd/certificates-expiring"]],
  ["expired files", { ageMs: 25 * HOUR_MS }, ["okd/unrecoverable"]],
  ["expired files, after bootstrap", { ageMs: 25 * HOUR_MS, isBootstrapped: true }, []],
  ["another install's files", { infraId: "other" }, ["okd/unrecoverable"]],
  ["another install's files, after bootstrap", { infraId: "other", isBootstrapped: true }, []],
  [
    "another cluster's files, before any guest",
    { clusterDomain: "lab.other.test", nodes: [] },
    ["okd/install-dir-conflict"],
  ],
])("installDir with %s", (_, testCase, expectedCodes) => {
  const controller = { role: "controller", domain: { metadata: { infraId: "id" } } };
  const { ageMs = HOUR_MS, isBootstrapped, nodes = [controller], ...overrides } = testCase;
  const assets = { infraId: "id", clusterDomain: settings.clusterDomain, issuedAt: NOW - ageMs, ...overrides };
  const installDirectory = { incompleteFiles: [], assets };
  const state = { settings, nodes, installDirectory, credentials: { infraId: "id" }, image: {}, now: NOW };
  const { actions, diagnostics } = planAssets(state, isBootstrapped);
  expect([actions, diagnostics.map(({ code }) => code)]).toEqual([[], expectedCodes]);
});

test("partially archived files still identify their install", async () => {
  const installDir = createTemporaryDirectory();
  for (const name of ["metadata.json", "worker.ign", ".openshift_install_state.json"])
    writeFileSync(join(installDir, name), '{"infraID":"id"}');
  expect(await readInstallDirectory(installDir)).toMatchObject({ infraId: "id" });
  const changedNames = [];
  const watcher = watch(installDir, (_, name) => changedNames.push(name));
  await applyInstallerChange({ installer: "archive", settings: { installDir } });
  await expect.poll(() => changedNames.slice(3)).toEqual(["metadata.json"]);
  watcher.close();
  expect(await readInstallDirectory(installDir)).toEqual({ incompleteFiles: [] });
});
