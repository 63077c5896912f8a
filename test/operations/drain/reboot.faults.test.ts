// The example of a rolling reboot. Its `ssh` is a script that asks the simulated Node to reboot.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect } from "vitest";
import { DAEMON_SET, DEPLOYMENT, STATEFUL_SET } from "../../../kubernetes/kinds.ts";
import { buildAppBudget, buildAppWorkload, watchAvailability } from "../../../sandbox/availability.ts";
import { BOOT_ID_ANNOTATION, buildNode } from "../../../sandbox/nodes.ts";
import { testUnderFaults } from "../../faults/harness.ts";
import { listNodes, preferNode, resetWorkloads } from "../../support/nodes.ts";
import { REPOSITORY_ROOT } from "../../support/project.ts";
import { buildRef, buildStackConfig, useSandbox } from "../../support/sandbox.ts";

const EXAMPLE = join(REPOSITORY_ROOT, "examples/procedures/Pulumi.reboot.yaml");
const FAKE_SSH = `#!/bin/sh -e
kubectl get pods --field-selector "spec.nodeName=$1" -o 'jsonpath={.items[*].metadata.labels.app} ' >>"$APP_LOG"
kubectl annotate --overwrite node "$1" "${BOOT_ID_ANNOTATION}=$(cat /proc/sys/kernel/random/uuid)"
`;

const workers = ["worker-1", "worker-2"].map((name) => buildNode(name, { pool: "workers" }));
const sandbox = useSandbox({ nodes: [buildNode("spare"), ...workers] });
const getPath = (name) => join(sandbox().controlPlane.directory, name);
let watch;
let minReadyCounts;
let initialBootIds;

async function resetCluster() {
  await watch?.stop();
  await resetWorkloads(sandbox(), 6, [
    buildAppWorkload(STATEFUL_SET, "db", { spec: { replicas: 2 }, podSpec: preferNode("worker-1") }),
    buildAppBudget("db", { maxUnavailable: 1 }),
    buildAppWorkload(DEPLOYMENT, "web", { podSpec: preferNode("worker-2"), startupMs: 100 }),
    buildAppWorkload(DAEMON_SET, "agent"),
  ]);
  writeFileSync(getPath("ssh"), FAKE_SSH, { mode: 0o755 });
  writeFileSync(getPath("apps.log"), "");
  initialBootIds = (await listNodes(sandbox())).map(({ status }) => status.nodeInfo.bootID);
  [watch, minReadyCounts] = [await watchAvailability(sandbox().client), undefined];
  return sandbox();
}

function buildSections(_, overrides = {}, kubeconfig) {
  const { reboot } = load(readFileSync(EXAMPLE, "utf8")).config["runbooks:procedures"];
  reboot.steps[0].command.env = {
    PATH: `${getPath("")}:${process.env.PATH}`,
    KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("admin"),
    KUBECACHEDIR: getPath("kubectl"),
    APP_LOG: getPath("apps.log"),
  };
  return buildStackConfig(
    sandbox(),
    { procedures: { reboot: { ...reboot, timeout: "1m", ...overrides } } },
    kubeconfig,
  );
}

async function readEndState() {
  minReadyCounts ??= await watch.stop();
  const web = await sandbox().client.get(buildRef(DEPLOYMENT, "default/web"));
  const nodes = await listNodes(sandbox());
  return {
    minReadyCounts,
    appsAtReboot: [...new Set(readFileSync(getPath("apps.log"), "utf8").trim().split(/\s+/))],
    rebooted: nodes
      .filter(({ status }) => !initialBootIds.includes(status.nodeInfo.bootID))
      .map(({ metadata }) => metadata.name),
    cordonedCount: nodes.filter(({ spec }) => spec.unschedulable).length,
    overriddenCount: [web, ...nodes].filter(({ metadata }) => metadata.labels?.["pulumi-runbooks/held"]).length,
    webReplicas: web.spec.replicas,
  };
}

testUnderFaults({
  name: "rolling reboot",
  skippedSuites: ["secrets", "sequences"],
  start: resetCluster,
  buildSections,
  readEndState,
  async expectReconciled() {
    expect(await readEndState()).toEqual({
      minReadyCounts: { agent: 3, db: 1, web: 1 },
      appsAtReboot: ["agent"],
      rebooted: ["worker-1", "worker-2"],
      cordonedCount: 0,
      overriddenCount: 0,
      webReplicas: 1,
    });
  },
  midpointRequest: "scale up deployments/web",
  blockingFaults: {
    "writes that always fail": () => ({
      interceptor: (exchange) => void (exchange.requestName.endsWith("/eviction") && exchange.respond(500)),
    }),
  },
});
