// The library on the real engine and a real API server.
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { createProject } from "../../support/project.ts";
import { buildRef, buildStackConfig, LEASE, useSandbox } from "../../support/sandbox.ts";
import { runScript } from "./script.ts";

const sandbox = useSandbox();
const getConfigMap = (name) => sandbox().client.get(buildRef(CONFIG_MAP, `default/${name}`));
const readModes = (...names) => Promise.all(names.map(async (name) => (await getConfigMap(name)).data.mode));
const createConfigMaps = (...names) =>
  createObjects(
    sandbox().client,
    ...names.map((name) => buildManifest(CONFIG_MAP, `default/${name}`, { data: { mode: "old" } })),
  );
const getKubeconfig = () => sandbox().controlPlane.getKubeconfigPath("operator");

test("concurrent inline programs each get their own environment, secrets and approved plan", async () => {
  await createConfigMaps("east", "west");
  const project = createProject({});
  copyFileSync(getKubeconfig(), join(project.directory, "relative-kubeconfig"));
  const { east, west, logged } = await runScript(
    async ({ createStack, updateStack, getFailure, pulumi, Cluster, Patch, directory, kubeconfig }) => {
      const buildProgram = (name, getMode) => async () => {
        const cluster = new Cluster("cluster");
        new Patch("mode", cluster, { kind: "ConfigMap", namespace: "default", name, set: { "data.mode": getMode() } });
      };
      let westMode = "reviewed";
      const projectSettings = { name: "inline", runtime: "nodejs" };
      const stacks = await Promise.all([
        createStack(
          "east",
          buildProgram("east", () => new pulumi.Config().requireSecret("mode")),
          { KUBECONFIG: kubeconfig },
        ),
        createStack(
          "west",
          buildProgram("west", () => westMode),
          { KUBECONFIG: "relative-kubeconfig" },
          { workDir: directory, projectSettings },
        ),
      ]);
      await stacks[0].setConfig("mode", { value: "top-secret", secret: true });
      const logged = [];
      const onEvent = (event) => logged.push(event);
      const [east, west] = await Promise.all([
        updateStack(stacks[0], { onEvent, approve: (plan) => logged.push(plan) > 0 }),
        getFailure(updateStack(stacks[1], { approve: () => Boolean((westMode = "edited")) })),
      ]);
      return { east, west, logged };
    },
    { project, parameters: { kubeconfig: getKubeconfig() } },
  );
  expect(await readModes("east", "west")).toEqual(["top-secret", "old"]);
  expect(west).toEqual(["failed", "plan/not-approved"]);
  const action = { verb: "patch", object: "ConfigMap default/east" };
  expect(east).toMatchObject({ status: "changed", diagnostics: [] });
  expect(east.plan.steps[0].actions).toContainEqual(expect.objectContaining(action));
  expect(logged).toContainEqual(
    expect.objectContaining({ stack: "east", phase: "apply", event: expect.objectContaining(action) }),
  );
  expect(JSON.stringify([east, logged]) + project.readBackendText()).not.toContain("top-secret");
});

test("an inline program that drops its last component cannot undo it outside of the approved plan", async () => {
  await createConfigMaps("dropped");
  const { failure, plan } = await runScript(
    async ({ createStack, previewStack, updateStack, getFailure, Cluster, Patch, kubeconfig }) => {
      let isDeclared = true;
      const stack = await createStack("test", async () => {
        const cluster = new Cluster("cluster", { kubeconfig });
        const args = { kind: "ConfigMap", namespace: "default", name: "dropped", set: { "data.mode": "new" } };
        if (isDeclared) new Patch("mode", cluster, args);
      });
      await updateStack(stack);
      const unchanged = await previewStack(stack);
      isDeclared = false;
      const failure = await getFailure(updateStack(stack, { plan: unchanged.plan }));
      return { failure, plan: (await previewStack(stack)).plan };
    },
    { parameters: { kubeconfig: getKubeconfig() } },
  );
  expect(failure).toContain("plan/not-approved");
  expect(plan.text).toMatch(/mode \(undo\)[^]*ConfigMap default\/dropped: restore/);
  expect(await readModes("dropped")).toEqual(["new"]);
});

test("a local program is updated with a saved plan, and destroyed after an approval", async () => {
  await createConfigMaps("local");
  const patches = { mode: { kind: "ConfigMap", namespace: "default", name: "local", set: { "data.mode": "new" } } };
  const { statuses, outputs, destroyed } = await runScript(
    async ({ createStack, previewStack, updateStack, destroyStack, directory }) => {
      const stack = await createStack("test");
      const plan = `${directory}/plan.json`;
      const results = [
        await previewStack(stack, { savePlan: plan }),
        await updateStack(stack, { plan }),
        await destroyStack(stack, { approve: () => "yes" }),
      ];
      const destroyed = await destroyStack(stack, { approve: () => true });
      return { statuses: results.map(({ status }) => status), outputs: results[1].outputs, destroyed };
    },
    { project: createProject(buildStackConfig(sandbox(), { patches })) },
  );
  expect(statuses).toEqual(["changed", "changed", "declined"]);
  expect(outputs.cluster.id).toMatch(/^[\da-f-]{36}$/);
  expect([destroyed.status, destroyed.plan.text]).toEqual(["changed", expect.stringContaining("default/local")]);
  expect(await readModes("local")).toEqual(["old"]);
});

test("an approved destroy undoes the stored config of entries that share an object, and reveals no secret", async () => {
  await createConfigMaps("first", "second");
  const { text, status } = await runScript(
    async ({ createStack, updateStack, destroyStack, pulumi, Cluster, Patch, Procedure, kubeconfig }) => {
      const target = { kind: "ConfigMap", namespace: "default", name: "first" };
      let args = { ...target, set: { "data.mode": "top-secret" } };
      const stack = await createStack("test", async () => {
        const cluster = new Cluster("cluster", { kubeconfig });
        new Patch("mode", cluster, args.name === "first" ? pulumi.secret(args) : args);
        const size = new Patch("size", cluster, { ...target, set: { "data.size": "1" } });
        new Patch("zone", cluster, { ...target, set: { "data.zone": "a" } }, { dependsOn: size });
        new Procedure("check", cluster, { token: "1", steps: [{ command: { run: "true" } }] });
      });
      await updateStack(stack);
      args = { ...target, name: "second", set: { "data.mode": "new" } };
      const { plan, status } = await destroyStack(stack, { approve: () => true });
      return { text: plan.text, status };
    },
    { parameters: { kubeconfig: getKubeconfig() } },
  );
  expect([status, text]).toEqual(["changed", expect.stringMatching(/ConfigMap default\/first: restore data\.mode/)]);
  expect(text).not.toContain("top-secret");
  expect((await getConfigMap("first")).data).toEqual({ mode: "old" });
});

test("an exception of onEvent interrupts the run, which restores its override", async () => {
  await createConfigMaps("overridden");
  const target = { kind: "ConfigMap", namespace: "default" };
  const procedure = {
    token: "1",
    overrides: [{ patch: { ...target, name: "overridden", set: { "data.mode": "paused" } } }],
    steps: [{ wait: { objects: [{ ...target, name: "missing", for: "create" }] } }],
  };
  const { failure, verbs } = await runScript(
    async ({ createStack, updateStack, getFailure, Cluster, Procedure, kubeconfig, procedure }) => {
      const stack = await createStack("test", async () => {
        new Procedure("pause", new Cluster("cluster", { kubeconfig }), procedure);
      });
      const verbs = [];
      const onEvent = async ({ event }) => {
        if (event?.verb) verbs.push(event.verb);
        if (event?.verb === "hold") throw new Error("logger failed");
      };
      return { failure: await getFailure(updateStack(stack, { onEvent })), verbs };
    },
    { parameters: { kubeconfig: getKubeconfig(), procedure } },
  );
  expect(failure).toEqual(expect.arrayContaining(["failed", "automation/callback-failed", "logger failed"]));
  expect(verbs).toEqual(expect.arrayContaining(["hold", "restore"]));
  expect(await readModes("overridden")).toEqual(["old"]);
  expect(await sandbox().client.get(LEASE)).toBeUndefined();
});
