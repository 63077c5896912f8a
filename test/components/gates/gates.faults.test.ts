// Ready and CertificateReady in one stack. They only read, so the objects become ready while a run waits.
import { hash } from "node:crypto";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { POD, SECRET } from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { LOOPBACK } from "../../../sandbox/processes.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { testUnderFaults } from "../../faults/harness.ts";
import {
  createPod,
  OSM,
  OSM_CRDS,
  OSM_DEPLOYMENTS,
  READY_POD_STATUS,
  setStatus,
  startWebhook,
  UNREADY_POD_STATUS,
} from "../../support/gates.ts";
import { buildTlsSecret, issueTestCertificate, serveFiles } from "../../support/pki.ts";
import { createProject } from "../../support/project.ts";
import {
  buildRef,
  buildStackConfig,
  deleteObject,
  listUserObjects,
  patchObject,
  recordWrites,
  useSandbox,
} from "../../support/sandbox.ts";

const PASSWORD = "marker-in-secret";
const authority = issueTestCertificate("root");
const pair = issueTestCertificate("boot", { names: ["boot.sandbox.test"], by: authority });
const [webhook, endpoint] = await Promise.all([startWebhook(), serveFiles(pair, { "/boot.efi": "image" })]);
const directory = mkdtempSync(join(tmpdir(), "runbooks-test-"));
afterAll(() => {
  for (const server of [webhook, endpoint]) server.close();
  rmSync(directory, { recursive: true });
});

const sandbox = useSandbox({
  crds: OSM_CRDS,
  objects: [...OSM_DEPLOYMENTS, webhook.buildConfiguration(OSM, OSM, "operatingsystemprofiles")],
});

async function resetCluster() {
  for (const object of await listUserObjects(
    sandbox(),
    { ...SECRET, namespace: "default" },
    { ...POD, namespace: "default" },
  ))
    await deleteObject(sandbox(), getObjectRef(object));
  for (const name of readdirSync(directory)) rmSync(join(directory, name));
  await createPod(sandbox(), "default/db-0", "db", UNREADY_POD_STATUS);
  return sandbox();
}

/** Idempotent. Like a real controller, it repeats its writes while an injected fault keeps the API server down. */
async function makeTargetsReady() {
  const secrets = [
    buildManifest(SECRET, "default/db", { stringData: { password: PASSWORD } }),
    buildTlsSecret("default/tls", pair, authority),
  ];
  await expect
    .poll(async () => {
      await setStatus(sandbox(), POD, "default/db-0", READY_POD_STATUS);
      await Promise.allSettled(secrets.map((secret) => createObjects(sandbox().client, secret)));
      return (await sandbox().client.list({ ...SECRET, namespace: "default" })).items;
    })
    .toHaveLength(2);
}

function buildConfig(_, overrides, kubeconfig) {
  const objects = [
    { kind: "Pod", name: "default/db-0", outputs: { phase: ".status.phase" } },
    { kind: "Secret", name: "default/db", outputs: { password: ".data.password" } },
  ];
  const files = [{ path: "/boot.efi", sha256: hash("sha256", "image") }];
  const boot = {
    secret: "default/tls",
    url: `boot.sandbox.test:${endpoint.port}`,
    address: LOOPBACK,
    files,
    directory,
  };
  const sections = {
    gates: { db: { preset: "operatingSystemManager", objects, ...overrides } },
    certificates: { boot: { ...boot, timeout: overrides?.timeout } },
  };
  return JSON.parse(JSON.stringify(buildStackConfig(sandbox(), sections, kubeconfig)));
}

const readEndState = () =>
  Object.fromEntries(readdirSync(directory).map((name) => [name, readFileSync(join(directory, name), "utf8")]));

testUnderFaults({
  name: "gates",
  midpointRequest: "WATCH pods",
  start: resetCluster,
  makeTargetsReady,
  buildSections: buildConfig,
  readEndState,
  async expectReconciled() {
    expect([readEndState(), sandbox().controlPlane.readAuditedWrites()]).toEqual([{ "boot.efi": "image" }, []]);
    expect((await sandbox().client.get(buildRef(POD, "default/db-0"))).status).toMatchObject(READY_POD_STATUS);
    expect(webhook.reviews.length).toBeGreaterThan(0);
  },
  variants: [{}, { stableFor: "100ms" }],
  invalidVariants: [{ objects: [{ kind: "ConfigMap", name: "default/x" }] }],
  injectSecrets: () => ({ overrides: {}, listSecretMarkers: () => [PASSWORD, pair.key.split("\n")[2]] }),
});

test.runIf(IS_EXHAUSTIVE)(
  "through the engine, a Secret's value is a secret output, and a gate that stops passing appears in the next preview",
  async () => {
    await resetCluster();
    const project = createProject(buildConfig());
    const run = project.startRunbook("up", "--yes");
    await expect.poll(() => run.output, { timeout: 90_000 }).toMatch(/gates.db: waiting for/);
    await makeTargetsReady();
    const { code, output, writes } = await recordWrites(sandbox(), () => run.finished);
    expect([code, writes], output).toEqual([0, []]);
    const getOutputs = async () =>
      JSON.parse((await project.pulumi("stack", "output", "--json", "--show-secrets")).stdout);
    expect(await getOutputs()).toMatchObject({
      gates: { db: { phase: "Running" } },
      "gates.db.password": PASSWORD,
      certificates: { boot: { files: { "boot.efi": hash("sha256", "image") } } },
    });
    const unchanged = await project.runbook("preview", "--detailed-exit-code");
    expect(unchanged.code, unchanged.output).toBe(0);

    await setStatus(sandbox(), POD, "default/db-0", UNREADY_POD_STATUS);
    const drifted = await project.pulumi("preview", "--diff");
    expect(drifted.output).toMatch(/Pod default\/db-0: phase is Running; Ready is False[^]*1 to update/);

    await makeTargetsReady();
    await patchObject(sandbox(), buildRef(SECRET, "default/db"), { stringData: { password: `${PASSWORD}-2` } });
    const rotated = await project.pulumi("up", "--yes", "--skip-preview", "--diff");
    expect((await getOutputs())["gates.db.password"], rotated.output).toBe(`${PASSWORD}-2`);
    expect([output, drifted.output, rotated.output, project.readBackendText()].join()).not.toContain(PASSWORD);
  },
);
