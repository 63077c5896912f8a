import { expect, test } from "vitest";
import { plan } from "../../../components/okd/plan.ts";
import { NOW, settings } from "./fixtures.ts";

const STACK_ID = "current-id";

/** Plans a bootstrapped cluster whose hypervisor also has a domain with the bootstrap node's name and `metadata`. */
function listOwnershipConflicts(metadata) {
  const buildDomain = (name, ownerMetadata) => ({
    name,
    uuid: name,
    state: "shut off",
    macs: [name],
    files: [],
    networks: [],
    unlistedDisks: [],
    metadata: { pool: "default", link: "lab", ...ownerMetadata },
  });
  const owner = { stack: settings.stack, stackId: STACK_ID, entry: settings.entry };
  const domains = [buildDomain("lab-a", { ...owner, phase: "installed" }), buildDomain("lab-bootstrap", metadata)];
  const host = { architecture: "x86_64", pool: {}, domains, volumes: [], overlays: [], otherNetworks: [], now: NOW };
  const observation = {
    hypervisors: [{ hypervisor: "local", ...settings.hypervisors.local, host }],
    loadBalancer: { config: "", stats: [], hostAddresses: [] },
    installDirectory: { incompleteFiles: [] },
    workstation: {},
    now: NOW,
  };
  const { diagnostics } = plan({ ...settings, stackId: STACK_ID }, observation, { startedAt: NOW, attempts: [] });
  return diagnostics.filter(({ code }) => code === "ownership/conflict").map(({ object }) => object);
}

test("after bootstrap, another stack may use the name of the bootstrap node", () => {
  expect(listOwnershipConflicts({ stack: "site/other", entry: "guests.lab" })).toEqual([]);
});

test("a plan with changes fails if a stack with the same name and another ID owns a node", () => {
  const metadata = { stack: settings.stack, stackId: "other-id", entry: settings.entry, role: "bootstrap" };
  expect(listOwnershipConflicts(metadata)).toEqual(["Domain lab-bootstrap"]);
});
