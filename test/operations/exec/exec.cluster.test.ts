import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { NODE_NAME, useKubeletSandbox } from "../../support/kubelet.ts";
import { buildProcedure, getInterruptionKey, killUpAfter } from "../../support/procedure-steps.ts";
import { createStepRunners, expectErrors, runPreview, runUp } from "../../support/steps.ts";

const { getSandbox, getKubelet, getPath, readLines, startPod } = useKubeletSandbox();
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(getSandbox);

const buildSections = (name, exec, settings) =>
  buildProcedure(name, { exec: { namespace: "shop", selector: `app=${name}`, ...exec } }, settings);
const startPods = (app, count) =>
  Promise.all(Array.from({ length: count }, (_, index) => startPod(`${app}-${index}`, { app })));

test("runs in each selected pod, and keeps the script and its variables out of the URL", async () => {
  await Promise.all([startPods("all", 2), startPod("unselected")]);
  const exec = { run: 'echo "$HOSTNAME $ITEM_NAME $WORD" >>all', env: { WORD: "it's $HOME" }, node: "${item.name}" };
  const sections = buildSections("all", exec, { forEach: { kind: "Node" } });
  await expectRunSucceeds(runPreview, sections);
  expect(getKubelet().requestUrls).toEqual([]);
  await expectRunSucceeds(runUp, sections);
  await expectNoChanges(sections);
  expect(readLines("all")).toEqual([0, 1].map((index) => `all-${index} ${NODE_NAME} it's $HOME`));
  expect(getKubelet().requestUrls.join()).not.toMatch(/WORD|HOME/);
});

test("runs a program in one pod, in the chosen container", async () => {
  const containers = ["app", "tools"].map((name) => ({ name, image: name }));
  await Promise.all(["one-0", "one-1"].map((name) => startPod(name, { app: "one" }, containers)));
  const command = ["sh", "-c", 'echo "$HOSTNAME $CONTAINER_NAME" >>one'];
  await expectPreflightError(buildSections("one", { command, container: "tool" }), "target/not-found", "app, tools");
  await expectRunSucceeds(runUp, buildSections("one", { command, container: "tools", maxPods: 1 }));
  expect(readLines("one")).toEqual(["one-0 tools"]);
});

test("stops at a failure, and the next up continues with that pod", async () => {
  await startPods("failure", 3);
  const script = 'echo "$HOSTNAME" >>failure; expr 40 + 2; [ "$HOSTNAME" != failure-1 ] || test -e failure.fixed';
  const sections = buildSections("failure", { run: script });
  expectErrors(await run(runUp, sections), "exec/failed", "Pod shop/failure-1", "| 42");
  writeFileSync(getPath("failure.fixed"), "");
  await expectRunSucceeds(runUp, sections);
  expect(readLines("failure")).toEqual(["failure-0", "failure-1", "failure-1", "failure-2"]);
});

test.for(["crash", "disconnect"])("after a %s, the command is not repeated in that pod", async (name) => {
  await startPods(name, 3);
  const exec = { run: `echo "$HOSTNAME" >>${name}; [ "$HOSTNAME" != ${name}-1 ] || sleep 60` };
  const waitForSecondPod = () => expect.poll(() => readLines(name)).toHaveLength(2);
  if (name === "crash") await killUpAfter(getSandbox(), buildSections(name, exec), waitForSecondPod);
  else void waitForSecondPod().then(() => getKubelet().dropConnections());
  const result = await run(runUp, buildSections(name, exec));
  expectErrors(result, "procedure/interrupted", `Pod shop/${name}-1`);
  await expectRunSucceeds(runUp, buildSections(name, exec, { interrupted: { [getInterruptionKey(result)]: "done" } }));
  expect(readLines(name)).toEqual([0, 1, 2].map((index) => `${name}-${index}`));
});

test("the preflight rejects a selector without pods", async () => {
  await expectPreflightError(buildSections("absent", { run: "true" }), "target/not-found");
});
