import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { applyInstallerChange } from "../../../components/okd/installer.ts";
import { resolveSettings } from "../../../components/okd/settings.ts";
import { planOverrideRemoval, planScheduler } from "../../../components/okd/topology.ts";
import { canScheduleRouters } from "../../../sandbox/okd/topology.ts";
import { createTemporaryDirectory } from "../../support/project.ts";
import { buildNodes, CONFIG, settings } from "./fixtures.ts";

test.each([
  [1, 0, true],
  [1, 2, true],
  [3, 0, true],
  [3, 1, true],
  [3, 2, false],
  [5, 1, true],
  [5, 3, false],
])("%d controllers and %d compute nodes can run the routers", async (controllerCount, computeCount, expected) => {
  const directory = createTemporaryDirectory();
  const [path, installDir] = [join(directory, "openshift-install"), join(directory, "install")];
  const simulator = join(import.meta.dirname, "../../../sandbox/okd/installer.ts");
  writeFileSync(`${path}.json`, '{"certificate":""}');
  writeFileSync(path, `#!/bin/sh\nexec "${process.execPath}" "${simulator}" "$0.json" "$@"\n`, { mode: 0o755 });
  const nodes = {
    controllers: buildNodes("control", controllerCount, 10),
    computes: buildNodes("compute", computeCount, 20),
  };
  const input = { ...CONFIG, ...nodes, installDir, installer: { path }, image: { file: "unused" } };
  await applyInstallerChange({ installer: "generate", settings: resolveSettings("okd", input, "") });

  const { config, scheduler } = JSON.parse(readFileSync(join(installDir, "bootstrap.ign"), "utf8"));
  const isSchedulable = scheduler.includes("mastersSchedulable: true");
  expect([canScheduleRouters(config, isSchedulable, computeCount), isSchedulable]).toEqual([true, expected]);
});

test.each([
  ["an unfinished install with one compute node", false, 1, [], [], true],
  ["an unfinished install with two compute nodes", false, 2, [], [], false],
  ["an installed cluster that loses no node", true, 0, [], [], false],
  ["the removal of one of two compute nodes", true, 1, ["old"], ["old"], true],
  ["the removal of one of three compute nodes", true, 2, ["old"], ["old"], false],
  ["a removal that leaves an undeclared worker", true, 1, ["old"], ["old.lab.example.test", "metal"], false],
])("%s makes the controllers schedulable: %#", (_, isInstalled, computeCount, removed, workerNames, expected) => {
  const declared = { controllers: buildNodes("control", 3, 10), computes: buildNodes("compute", computeCount, 20) };
  const nodes = workerNames.map((name) => ({ metadata: { name, labels: { "node-role.kubernetes.io/worker": "" } } }));
  const api = { nodes, scheduler: { metadata: {}, spec: { mastersSchedulable: false } } };
  const actions = planScheduler(
    { settings: resolveSettings("okd", { ...CONFIG, ...declared }, ""), api },
    isInstalled,
    removed,
  );
  expect(actions.map(({ change }) => change.body.spec)).toEqual(expected ? [{ mastersSchedulable: true }] : []);
});

const ETCD_KEY = "useUnsupportedUnsafeNonHANonProductionUnstableEtcd";

test.each([
  ["4.20.0", { [ETCD_KEY]: true }, [null]],
  ["4.20.0", { [ETCD_KEY]: true, other: 1 }, [{ [ETCD_KEY]: null }]],
  ["4.20.0", { other: 1 }, []],
  ["4.7.0", { [ETCD_KEY]: true }, []],
])("on %s, the overrides %j are patched with %j", (version, unsupportedConfigOverrides, expected) => {
  const etcd = { metadata: {}, spec: { unsupportedConfigOverrides } };
  const actions = planOverrideRemoval({
    settings,
    api: { etcd, clusterVersion: { status: { history: [{ version }] } } },
  });
  expect(actions.map(({ change }) => change.body.spec.unsupportedConfigOverrides)).toEqual(expected);
});
