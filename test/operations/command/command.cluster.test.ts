import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { isRunning } from "../../../lib/process-identity.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { useKubeletSandbox } from "../../support/kubelet.ts";
import { buildProcedure, getInterruptionKey, killUpAfter } from "../../support/procedure-steps.ts";
import { buildStackConfig } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runPreview, runUp, startSteps } from "../../support/steps.ts";

const { getSandbox, getPath, readLines } = useKubeletSandbox();
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(getSandbox);

const buildSections = (name, command, settings) =>
  buildProcedure(name, { command: { dir: getPath(""), ...command } }, settings);
/** Only the first run blocks. It writes the process id of its child to the file `name`.pid. */
const buildBlockingScript = (name) =>
  `echo run >>${name}; [ -e ${name}.pid ] || { sleep 600 & echo $! >${name}.pid; wait; }`;
const waitForStart = (name) => expect.poll(() => readLines(`${name}.pid`)).toHaveLength(1);

test("runs once for each item, on the stack's cluster, and an item's value is never parsed", async () => {
  const note = "'; touch injected; $(touch injected) \"";
  await createObjects(
    getSandbox().client,
    ...["a", "b"].map((name) => buildManifest(CONFIG_MAP, `shop/${name}`, { data: { note } })),
  );
  const forEach = { kind: "ConfigMap", namespace: "shop", names: ["a", "b"], values: { note: ".data.note" } };
  const script = 'echo "$PREFIX $(kubectl --cache-dir cache get cm -n shop "$ITEM_NAME" -o name) $ITEM_NOTE" >>items';
  const sections = buildSections("items", { run: script, env: { PREFIX: "item" } }, { forEach });
  await expectRunSucceeds(runPreview, sections);
  expect(readLines("items")).toEqual([]);
  await expectRunSucceeds(runUp, sections);
  await expectNoChanges(sections);
  expect(readLines("items")).toEqual([`item configmap/a ${note}`, `item configmap/b ${note}`]);
});

test("shows the output of a failure, and runs again in the next up", async () => {
  const sections = buildSections("failure", { run: "echo run >>failure; expr 40 + 2; test -e failure.fixed" });
  expectErrors(await run(runUp, sections), "command/failed", "status 1", "| 42");
  writeFileSync(getPath("failure.fixed"), "");
  await expectRunSucceeds(runUp, sections);
  expect(readLines("failure")).toEqual(["run", "run"]);
});

test.for([
  ["done", 1],
  ["retry", 2],
])("after kill -9, the run stops until the decision is %s", async ([decision, runCount]) => {
  const command = { run: buildBlockingScript(decision) };
  await killUpAfter(getSandbox(), buildSections(decision, command), () => waitForStart(decision));
  const result = await run(runUp, buildSections(decision, command));
  expectErrors(result, "procedure/interrupted");
  await expectRunSucceeds(
    runUp,
    buildSections(decision, command, { interrupted: { [getInterruptionKey(result)]: decision } }),
  );
  expect(readLines(decision)).toHaveLength(runCount);
});

test("Ctrl-C ends the process group, and an idempotent command is repeated", async () => {
  const sections = buildSections("interrupt", { run: buildBlockingScript("interrupt"), idempotent: true });
  const up = startSteps(buildStackConfig(getSandbox(), sections));
  await waitForStart("interrupt");
  up.child.kill("SIGINT");
  expectErrors(await up.finished, "run/interrupted");
  expect(isRunning(Number(readLines("interrupt.pid")[0]))).toBe(false);
  await expectRunSucceeds(runUp, sections);
  expect(readLines("interrupt")).toEqual(["run", "run"]);
});

test("the timeout ends the process group, and counts as an interruption", async () => {
  const sections = buildSections("timeout", { run: buildBlockingScript("timeout"), timeout: "2s" });
  expectErrors(await run(runUp, sections), "run/timeout");
  expect(isRunning(Number(readLines("timeout.pid")[0]))).toBe(false);
  await expectPreflightError(sections, "procedure/interrupted");
});
