// A user's steps inside a procedure, through the real engine.
import { expect, test } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { createProject, expectSuccess, listJsonErrors } from "../../support/project.ts";
import { buildRef, buildStackConfig, useSandbox } from "../../support/sandbox.ts";
import { RECORDS_STEP, startRecordApi, writeFiles } from "./fixtures.ts";

const MARKS_STEP = `import { defineStep, planInOrder, planOverride, planPatch, z } from "pulumi-runbooks/sdk";
export default defineStep({
  name: "marks",
  schema: z.object({ name: z.string(), address: z.ipv4() }),
  observe: ({ name }, cluster) => cluster.get({ apiVersion: "v1", kind: "ConfigMap", namespace: "default", name }),
  plan: ({ address }, configMap) =>
    planInOrder(planOverride(configMap, { data: { lock: "on" } }), planPatch(configMap, { data: { mark: address } })),
  overrideKinds: [{ apiVersion: "v1", kind: "ConfigMap" }],
});`;
const MARKERS_STEP = `import { defineStep, planDelete, planObject, z } from "pulumi-runbooks/sdk";
const ref = { apiVersion: "v1", kind: "ConfigMap", namespace: "default", name: "marker" };
export default defineStep({
  name: "markers",
  schema: z.object({}),
  observe: (_, cluster) => cluster.get(ref),
  plan: (_, marker) => (marker ? [] : planObject(ref, marker, {})),
  undo: (_, marker) => planDelete(marker),
  getSubject: () => ref.name,
});`;
const IMPORTS = `import * as runbooks from "pulumi-runbooks";
import marks from "./marks.ts";
import { records } from "./records.ts";`;

const sandbox = useSandbox();
const readData = async (name) => (await sandbox().client.get(buildRef(CONFIG_MAP, `default/${name}`))).data;

function createStepProject(sections, program) {
  const project = createProject(buildStackConfig(sandbox(), sections), IMPORTS + program);
  writeFiles(project.directory, { "marks.ts": MARKS_STEP, "records.ts": RECORDS_STEP });
  return project;
}

async function createConfigMap(name, data) {
  await createObjects(sandbox().client, { ...buildManifest(CONFIG_MAP, `default/${name}`), data });
}

test("a procedure runs custom steps for each item, and restores its overrides after an exception", async () => {
  const api = await startRecordApi();
  await createConfigMap("one", { address: "10.0.0.1", mode: "on" });
  await createConfigMap("two", { address: "10.0.0.2", mode: "on" });
  const buildSections = (value, address = "${item.address}") => ({
    marks: { section: { name: "section", address: "10.0.0.3" } },
    procedures: {
      main: {
        token: "a",
        forEach: {
          kind: "ConfigMap",
          namespace: "default",
          names: ["one", "two"],
          values: { address: ".data.address" },
        },
        overrides: [
          { patch: { kind: "ConfigMap", namespace: "default", name: "${item.name}", set: { "data.mode": "off" } } },
        ],
        steps: [{ marks: { name: "${item.name}", address } }, { records: { url: `${api.url}/\${item.name}`, value } }],
      },
    },
  });
  await createConfigMap("section", {});
  const project = createStepProject(
    buildSections("done", "${item.name}"),
    "export default () => runbooks.declareStack({ sections: [marks, records] });",
  );
  const runUp = (...parameters) => {
    project.configure(buildStackConfig(sandbox(), buildSections(...parameters)));
    return project.runbook("up", "--yes", "--json");
  };
  expect(listJsonErrors(await runUp("done", "${item.name}"))).toContainEqual({
    code: "config/invalid",
    object: "procedures.main.steps.0.marks.address",
  });
  expect(await readData("section")).toBeUndefined();

  expect(listJsonErrors(await runUp("invalid"))).toMatchObject([{ code: "step/exception" }]);
  expect(await readData("one")).toEqual({ address: "10.0.0.1", mode: "on", mark: "10.0.0.1" });

  await expectSuccess(runUp("done"));
  expect(api.writes).toEqual(["one=done", "two=done"]);
  expect(await readData("two")).toEqual({ address: "10.0.0.2", mode: "on", mark: "10.0.0.2" });
  expect(await readData("section")).toEqual({ mark: "10.0.0.3" });
  await expectSuccess(project.pulumi("destroy", "--yes", "--skip-preview"));
  expect(api.values).toEqual({ one: "done", two: "done" });
});

test("a program uses a custom step as a component and in a Procedure", async () => {
  const api = await startRecordApi();
  await createConfigMap("component", {});
  const project = createStepProject(
    {},
    `const cluster = new runbooks.Cluster("cluster", ${JSON.stringify(buildStackConfig(sandbox(), {}).cluster)});
    const mark = new (runbooks.defineComponent(marks))("mark", cluster, { name: "component", address: "10.0.0.4" });
    const steps = [{ records: { url: "${api.url}/a", value: "1" } }];
    new runbooks.Procedure("publish", cluster, { token: "a", steps }, { customSteps: [records], dependsOn: mark });`,
  );
  await expectSuccess(project.runbook("up", "--yes"));
  expect(await readData("component")).toEqual({ mark: "10.0.0.4" });
  expect(api.writes).toEqual(["a=1"]);
});

test("a renamed entry keeps an object that its plan no longer has", async () => {
  const project = createProject(
    {},
    `import { declareStack } from "pulumi-runbooks";
    import markers from "./markers.ts";
    export default () => declareStack({ sections: [markers] });`,
  );
  writeFiles(project.directory, { "markers.ts": MARKERS_STEP });
  const uids = [];
  for (const entry of ["first", "second"]) {
    project.configure(buildStackConfig(sandbox(), { markers: { [entry]: { timeout: "1m" } } }));
    await expectSuccess(project.runbook("up", "--yes"));
    uids.push((await sandbox().client.get(buildRef(CONFIG_MAP, "default/marker"))).metadata.uid);
  }
  expect(uids[1]).toBe(uids[0]);
});
