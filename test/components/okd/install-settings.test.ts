import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkFormerLocations } from "../../../components/okd/former-locations.ts";
import { checkInstallSettings } from "../../../components/okd/install-settings.ts";
import { renderBlock } from "../../../components/okd/load-balancer-config.ts";
import { resolveSettings } from "../../../components/okd/settings.ts";
import { createTemporaryDirectory } from "../../support/project.ts";
import { buildNodes, CONFIG } from "./fixtures.ts";

const networking = { clusterNetwork: [{ cidr: "10.128.0.0/14" }], serviceNetwork: ["172.30.0.0/16"] };
const generated = { assets: { config: { networking, controlPlane: { replicas: 1 } } } };
const installed = {
  ...generated,
  nodes: [{ role: "controller", disk: {}, domain: { metadata: { phase: "installed" } } }],
  api: { networking, clusterVersion: { status: { history: [{ version: "4.21.0" }, { version: "4.20.0" }] } } },
};
const withNetwork = (ranges) => ({ network: { ...CONFIG.network, ...ranges } });
const withVersion = (version) => ({ installer: { version, sha256: "0".repeat(64) } });

test.each([
  [{}, {}, undefined],
  [withNetwork({ pods: "10.129.0.0/14" }), {}, /config\/invalid.*start at 10.128.0.0/],
  [withNetwork({ pods: "100.64.0.0/14" }), {}, /config\/invalid.*OVN/],
  [withNetwork({ services: "10.128.0.0/16" }), {}, /config\/invalid.*overlaps network.services/],
  [withNetwork({ services: "172.0.0.0/11" }), {}, /config\/invalid.*\/12/],
  [{ ...withNetwork({ pods: "10.128.0.0/22" }), computes: buildNodes("c", 2, 20) }, {}, /only 2 of the 3 nodes/],
  [{ pullSecret: '{"auths":{}}' }, {}, /config\/invalid.*pullSecret/],
  [{}, generated, undefined],
  [withNetwork({ pods: "10.132.0.0/14" }), generated, /install-dir-conflict.*network.pods 10.128.0.0/],
  [{ controllers: buildNodes("c", 3, 20) }, generated, /install-dir-conflict.*size 1, not 3/],
  [withNetwork({ services: "172.31.0.0/16" }), installed, /immutable-field.*network.services 172.30.0.0/],
  [withVersion("4.20.0"), installed, undefined],
  [withVersion("4.22.0"), installed, /immutable-field.*runs 4.21.0/],
])("the config change %j: %#", (change, { assets, nodes = [], api }, expected) => {
  const settings = resolveSettings("okd", { ...CONFIG, ...change }, "");
  const diagnostics = checkInstallSettings({ settings, nodes, api }, assets, api ? [] : settings.nodes);
  const lines = diagnostics.map(({ code, message }) => `${code} ${message}`);
  expect(lines).toEqual(expected ? [expect.stringMatching(expected)] : []);
});

test("a former hypervisor that is unreachable, and a former HAProxy file with the block, are errors", async () => {
  const directory = createTemporaryDirectory();
  const loadBalancer = { configFile: join(directory, "haproxy.cfg"), masterSocket: join(directory, "absent") };
  const uri = `qemu+unix:///system?socket=${join(directory, "absent")}`;
  const stored = { ...CONFIG, loadBalancer, hypervisors: { former: { uri } } };
  const settings = resolveSettings("okd", CONFIG, "site/test", "id", [stored]);
  const block = renderBlock(settings, []).text;
  writeFileSync(loadBalancer.configFile, block);
  const listErrors = async (domains, config) => {
    const infrastructure = { hypervisors: [{ uri: "qemu:///system", host: { domains } }], loadBalancer: { config } };
    const diagnostics = await checkFormerLocations(settings, infrastructure, new AbortController().signal);
    return diagnostics.map(({ severity, code }) => `${severity} ${code}`);
  };
  expect(await listErrors([], "")).toEqual(["error libvirt/guests-orphaned", "error okd/former-load-balancer"]);
  expect(await listErrors([{ name: "lab-a", metadata: { stack: "site/test", entry: "okd" } }], block)).toEqual([]);
});
