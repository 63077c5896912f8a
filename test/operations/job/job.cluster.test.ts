import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CONFIG_MAP, JOB, POD } from "../../../kubernetes/kinds.ts";
import { getObjectRef } from "../../../kubernetes/objects.ts";
import { IMAGES } from "../../../sandbox/kubelet.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { useKubeletSandbox } from "../../support/kubelet.ts";
import { buildProcedure, getInterruptionKey, killUpAfter } from "../../support/procedure-steps.ts";
import { deleteObject } from "../../support/sandbox.ts";
import { createStepRunners, expectErrors, runPreview, runUp } from "../../support/steps.ts";

const { getSandbox, getPath, readLines } = useKubeletSandbox();
const { run, expectRunSucceeds, expectPreflightError, expectNoChanges } = createStepRunners(getSandbox);

function buildJobSpec(script, fields = {}, image = IMAGES.process) {
  return { ...fields, template: { spec: { containers: [{ name: "main", image, command: ["sh", "-c", script] }] } } };
}

const buildSections = (name, spec, settings) => buildProcedure(name, { job: { namespace: "shop", spec } }, settings);
/** The script appends to the file `name`, and ends when the file `name`.release exists. */
const buildBlockingScript = (name) => `echo run >>${name}; until [ -e ${name}.release ]; do sleep 0.05; done`;

async function listObjects(kind, prefix) {
  const { items } = await getSandbox().client.list({ ...kind, namespace: "shop" });
  return items.filter(({ metadata }) => metadata.name.startsWith(`${prefix}-`));
}

test("runs a CronJob's template once for each item, with the item's values as variables", async () => {
  const spec = buildJobSpec('echo "$ITEM_NAME $ITEM_NOTE" >>cron');
  spec.template.spec.restartPolicy = "Never";
  const jobTemplate = { metadata: { labels: { "app.kubernetes.io/instance": "shop", team: "data" } }, spec };
  await createObjects(
    getSandbox().client,
    buildManifest({ ...JOB, kind: "CronJob" }, "shop/report", { spec: { schedule: "0 0 1 1 *", jobTemplate } }),
    ...["a", "b"].map((name) => buildManifest(CONFIG_MAP, `shop/${name}`, { data: { note: "$(HOME) $$ `id`" } })),
  );
  const forEach = { kind: "ConfigMap", namespace: "shop", names: ["a", "b"], values: { note: ".data.note" } };
  const sections = buildProcedure("cron", { job: { namespace: "shop", fromCronJob: "report" } }, { forEach });
  const preview = await expectRunSucceeds(runPreview, sections);
  expect([preview.writes, preview.output.match(/from CronJob report/g).length]).toEqual([[], 2]);

  await expectRunSucceeds(runUp, sections);
  expect(readLines("cron")).toEqual(["a $(HOME) $$ `id`", "b $(HOME) $$ `id`"]);
  const [job] = await listObjects(JOB, "cron");
  expect(Object.keys(job.metadata.labels).toSorted()).toEqual(["pulumi-runbooks/task", "team"]);
  await expectNoChanges(sections);
});

test("shows the last log lines of a failure, and runs the Job again in the next up", async () => {
  const sections = buildSections("retry", buildJobSpec("echo run >>retry; seq 100 130; [ -e retry.fixed ] || exit 7"));
  const failure = await run(runUp, sections);
  expectErrors(failure, "job/failed", "status 7", /\| 111\n[^]*\| 130/);
  expect([failure.output.includes("| 110"), readLines("retry")]).toEqual([false, ["run"]]);

  writeFileSync(getPath("retry.fixed"), "");
  await expectRunSucceeds(runUp, sections);
  expect(readLines("retry")).toEqual(["run", "run"]);
});

test("stops a Job whose image is missing, and runs the corrected spec", async () => {
  expectErrors(
    await run(runUp, buildSections("image", buildJobSpec("true", {}, IMAGES.missing))),
    "job/cannot-start",
    "ErrImagePull",
  );
  const [job] = await listObjects(JOB, "image");
  expect(job.status.conditions).toContainEqual(expect.objectContaining({ type: "Failed", status: "True" }));
  await expect.poll(() => listObjects(POD, "image")).toEqual([]);

  await expectRunSucceeds(runUp, buildSections("image", buildJobSpec("echo run >>image")));
  expect(readLines("image")).toEqual(["run"]);
});

test("fails early if the Job controller cannot create the pod", async () => {
  const spec = buildJobSpec("true");
  spec.template.spec.priorityClassName = "absent";
  expectErrors(await run(runUp, buildSections("class", spec)), "job/cannot-start", "no PriorityClass");
});

test("a Job that finishes after a crash is not repeated, and gets its TTL only afterwards", async () => {
  const sections = buildSections("crash", buildJobSpec(buildBlockingScript("crash"), { ttlSecondsAfterFinished: 0 }));
  await killUpAfter(getSandbox(), sections, () => expect.poll(() => readLines("crash")).toEqual(["run"]));
  writeFileSync(getPath("crash.release"), "");
  await expect
    .poll(() => listObjects(JOB, "crash"))
    .toMatchObject([{ spec: { ttlSecondsAfterFinished: 2 ** 31 - 1 }, status: { succeeded: 1 } }]);

  await expectRunSucceeds(runUp, sections);
  const [job] = await listObjects(JOB, "crash");
  expect(job.spec.ttlSecondsAfterFinished).toBe(0);
  // The sandbox runs no TTL controller.
  await deleteObject(getSandbox(), getObjectRef(job));
  await expectNoChanges(sections);
  expect(readLines("crash")).toEqual(["run"]);
});

test.for([
  ["done", 1],
  ["retry", 2],
])("a Job that was deleted before its outcome was recorded needs the decision %s", async ([decision, runCount]) => {
  const name = `deleted-${decision}`;
  const spec = buildJobSpec(buildBlockingScript(name));
  const step = { job: { namespace: "shop", spec, timeout: "1s" } };
  expect((await run(runUp, buildProcedure(name, step))).code).toBe(1);
  await expect.poll(() => readLines(name)).toEqual(["run"]);
  writeFileSync(getPath(`${name}.release`), "");
  await deleteObject(getSandbox(), getObjectRef((await listObjects(JOB, name))[0]));

  const result = await expectPreflightError(buildSections(name, spec), "procedure/interrupted");
  await expectRunSucceeds(
    runUp,
    buildSections(name, spec, { interrupted: { [getInterruptionKey(result)]: decision } }),
  );
  expect(readLines(name)).toHaveLength(runCount);
});

test.for([
  ["an unknown field", { spec: buildJobSpec("true", { backofLimit: 1 }) }, "job/rejected"],
  ["a missing namespace", { spec: buildJobSpec("true"), namespace: "absent" }, "job/rejected"],
  ["a missing CronJob", { fromCronJob: "absent" }, "target/not-found"],
  ["a spec without containers", { spec: { template: {} } }, "config/invalid"],
])("the preflight rejects %s", async ([, job, code]) => {
  await expectPreflightError(buildProcedure("invalid", { job: { namespace: "shop", ...job } }), code);
});
