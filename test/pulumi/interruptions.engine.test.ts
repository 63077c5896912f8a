// Ctrl-C and kill -9 during each kind of temporary override, through the real engine.
import { expect, test } from "vitest";
import { isRunning } from "../../lib/process-identity.ts";
import { ARGO_CONTROLLER } from "../../sandbox/argocd.ts";
import { IS_EXHAUSTIVE, sampleBySeed } from "../faults/fault-case.ts";
import {
  buildEdgeConfig,
  expectUpgraded,
  KYVERNO_DEPLOYMENT,
  listOverriddenObjects,
  readOverridableFields,
  useSharedOrchestrator,
} from "../support/edge.ts";
import { createProject, killProcesses } from "../support/project.ts";
import { startProxy } from "../support/proxy.ts";
import { LEASE, recordWrites } from "../support/sandbox.ts";

const getOrchestrator = useSharedOrchestrator();

const OVERRIDE_WRITES = {
  "auto-sync is paused": "pause auto-sync applications/root-app",
  "Kyverno is stopped": "scale down deployments/kyverno-admission-controller",
  "a sync is stopped": "terminate operation applications/ingress-haproxy",
};
const isEngine = ({ args }) => /^pulumi .*\bup\b/.test(args);

/** Starts `runbook up`, and calls `interrupt` after the API server has applied `write`, before the run receives the response. */
async function runUpUntilWrite(edge, write, interrupt) {
  const interrupted = Promise.withResolvers();
  const proxy = await startProxy(edge.controlPlane, async (exchange) => {
    if (exchange.requestName !== write || (await exchange.forward()).statusCode !== 200) return;
    proxy.interceptor = async () => {};
    interrupted.resolve(interrupt(run));
  });
  const project = createProject(buildEdgeConfig(edge, {}, proxy.kubeconfig));
  const run = project.startRunbook("up", "--yes");
  const processes = await Promise.race([
    interrupted.promise,
    run.finished.then(({ output }) =>
      Promise.reject(new Error(`The run ended without the write "${write}":\n${output}`)),
    ),
  ]);
  return { project, run, processes };
}

async function expectNextRunFinishes(edge, project, originalFields) {
  const next = await project.runbook("up", "--yes");
  expect(next.code, next.output).toBe(0);
  await expectUpgraded(edge);
  expect(await readOverridableFields(edge)).toEqual(originalFields);
  expect(await edge.client.get(LEASE)).toBeUndefined();
  expect((await project.exportState()).deployment.pending_operations ?? []).toEqual([]);
}

test.runIf(IS_EXHAUSTIVE).for(Object.entries(OVERRIDE_WRITES))(
  "after kill -9 of the whole tree while %s, the next run finishes",
  async ([, write]) => {
    const edge = await getOrchestrator("stuck");
    const originalFields = await readOverridableFields(edge);
    const { project, run } = await runUpUntilWrite(edge, write, (target) => target.killTree());
    await run.finished;
    expect(await listOverriddenObjects(edge)).not.toEqual([]);
    await expectNextRunFinishes(edge, project, originalFields);
  },
);

test.for(await sampleBySeed(Object.entries(OVERRIDE_WRITES), 1, "engine"))(
  "after kill -9 of the engine alone while %s, no process remains, and the next run finishes",
  async ([, write]) => {
    const edge = await getOrchestrator("stuck");
    const originalFields = await readOverridableFields(edge);
    const { project, run, processes } = await runUpUntilWrite(edge, write, (target) => {
      const tree = target.listProcesses();
      killProcesses(tree.filter(isEngine).map(({ pid }) => pid));
      return tree;
    });
    expect((await run.finished).output).toContain("[engine/killed]");
    await expect.poll(() => processes.filter(({ pid }) => isRunning(pid))).toEqual([]);
    expect(await readOverridableFields(edge)).toEqual(originalFields);
    await expectNextRunFinishes(edge, project, originalFields);
  },
);

test("an active run blocks other runs, and Ctrl-C ends its wait and restores its overrides", async () => {
  const edge = await getOrchestrator("stuck");
  const originalFields = await readOverridableFields(edge);
  edge.behaviour.kyvernoStopsCleanly = false;
  const { project, run } = await runUpUntilWrite(edge, OVERRIDE_WRITES["Kyverno is stopped"], () => {});

  const sameStack = await project.runbook("up", "--yes");
  expect([sameStack.code, sameStack.output]).toEqual([1, expect.stringContaining("the stack is currently locked")]);
  const otherStack = await createProject(buildEdgeConfig(edge)).runbook("up", "--yes");
  expect([otherStack.code, otherStack.output]).toEqual([1, expect.stringContaining("[lease/conflict]")]);
  expect((await edge.client.get(KYVERNO_DEPLOYMENT)).spec.replicas).toBe(0);

  // A terminal sends the signal to the whole process group, and a user may send it more than once.
  process.kill(-run.child.pid, "SIGINT");
  process.kill(run.child.pid, "SIGINT");
  const { code, output } = await run.finished;
  expect(code, output).toBe(130);
  expect(output).toContain("[run/interrupted]");
  expect(output).toMatch(/Last seen: ClusterPolicy restart-mps[^]*Done: [^]*Not done: [^]*Traffic: /);
  expect(output).toContain("Next: ");
  expect([await listOverriddenObjects(edge), await readOverridableFields(edge)]).toEqual([[], originalFields]);

  // In the default run, the test that kills the engine covers finishing an interrupted upgrade.
  if (!IS_EXHAUSTIVE) return;
  edge.behaviour.kyvernoStopsCleanly = true;
  await expectNextRunFinishes(edge, project, originalFields);
});

test.runIf(IS_EXHAUSTIVE)(
  "after a crash, a preview lists the overrides, and even a run with invalid config restores them",
  async () => {
    const edge = await getOrchestrator("stuck");
    const originalFields = await readOverridableFields(edge);
    const { project, run } = await runUpUntilWrite(edge, OVERRIDE_WRITES["Kyverno is stopped"], (target) =>
      target.killTree(),
    );
    await run.finished;

    const previewed = await recordWrites(edge, () => project.runbook("preview"));
    expect(previewed.writes).toEqual([]);
    expect(previewed.output).toMatch(/Restore\n +~ .*: its .* is overridden by run/);

    project.configure(buildEdgeConfig(edge, { timeout: 90 }));
    await project.pulumi("cancel", "--yes");
    // Bare Pulumi previews first, and stops if the preview fails.
    const failed = await project.pulumi("up", "--yes");
    expect(failed.code).not.toBe(0);
    expect(failed.output).toMatch(/\[config\/invalid] edgeUpgrade.timeout/);
    expect([await listOverriddenObjects(edge), await readOverridableFields(edge)]).toEqual([[], originalFields]);
  },
);

test.runIf(IS_EXHAUSTIVE)(
  "Ctrl-C also ends a wait before the first step, and so does a kill of only the CLI",
  async () => {
    const edge = await getOrchestrator("v1");
    // Argo CD then never answers the refresh.
    await edge.controlPlane.processes.stop([ARGO_CONTROLLER]);
    const project = createProject(buildEdgeConfig(edge));
    for (const signal of ["SIGINT", "SIGKILL"]) {
      const run = project.startRunbook("up", "--yes");
      await expect.poll(() => run.output).toContain("waiting for Application edge/root-app");
      const processes = run.listProcesses();
      process.kill(run.child.pid, signal);
      await expect.poll(() => processes.filter(({ pid }) => isRunning(pid))).toEqual([]);
    }
  },
);
