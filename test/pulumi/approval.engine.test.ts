// An approved plan binds `up`, and a preview shows the undo of a dropped entry.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CONFIG_MAP, DEPLOYMENT, SECRET } from "../../kubernetes/kinds.ts";
import { buildDeployment } from "../../sandbox/edge/workloads.ts";
import { buildManifest, createObjects } from "../../sandbox/manifests.ts";
import { encodeBase64 } from "../../sandbox/tls.ts";
import { createProject, expectSuccess, listJsonErrors } from "../support/project.ts";
import { buildRef, buildStackConfig, recordWrites, useSandbox } from "../support/sandbox.ts";

const sandbox = useSandbox();
const getObject = (kind, name) => sandbox().client.get(buildRef(kind, `default/${name}`));
const buildPatch = (kind, name, set, options) => ({ kind, namespace: "default", name, set, ...options });
const listActions = ({ stdout }) =>
  JSON.parse(stdout).steps.flatMap(({ name, actions }) => actions.map((action) => ({ step: name, ...action })));

test("a saved plan allows no other action or value, and contains no secret", async () => {
  const password = "correct-horse";
  await createObjects(
    sandbox().client,
    buildDeployment("default/web", "web:1", 3),
    buildManifest(SECRET, "default/login"),
  );
  const buildSections = (set, secretValue, sections) =>
    buildStackConfig(sandbox(), {
      patches: {
        web: buildPatch("Deployment", "web", set),
        login: buildPatch("Secret", "login", { "stringData.password": secretValue }),
      },
      ...sections,
    });
  const project = createProject(buildSections({ "spec.replicas": 5, "metadata.labels.tier": "gold" }, password));
  await expectSuccess(project.runbook("preview", "--save-plan", "plan.json"));
  const planText = readFileSync(join(project.directory, "plan.json"), "utf8");
  for (const text of [password, encodeBase64(password), "default/login"]) expect(planText).not.toContain(text);

  const edits = { "spec.replicas": 0, "spec.template.spec.containers[0].image": "web:2" };
  const restarts = { web: { namespace: "default", deployments: ["web"], token: "1" } };
  project.configure(buildSections(edits, "another-password", { restarts }));
  const { code, output, stdout, writes } = await recordWrites(sandbox(), () =>
    project.runbook("up", "--yes", "--plan=plan.json", "--json"),
  );
  expect([code, writes], output).toEqual([1, []]);
  const { diagnostics } = JSON.parse(stdout);
  for (const [object, message] of [
    ["Deployment default/web", /patch .* for .*spec\.replicas/],
    ["Secret default/login", /patch .* for data\.password/],
    ["Deployment default/web", /restart /],
  ])
    expect(diagnostics).toContainEqual({
      code: "plan/not-approved",
      severity: "error",
      object,
      message: expect.stringMatching(message),
      hint: expect.any(String),
    });
  expect(output).not.toContain("another-password");

  // A subset of the approved changes is allowed.
  project.configure(buildSections({ "spec.replicas": 5 }, password));
  await expectSuccess(project.runbook("up", "--yes", "--plan=plan.json"));
  expect((await getObject(DEPLOYMENT, "web")).spec.replicas).toBe(5);
  expect((await getObject(SECRET, "login")).data).toEqual({ password: encodeBase64(password) });
});

test("the undo of a dropped entry is planned, and a restart reacts to it in the same run", async () => {
  await createObjects(
    sandbox().client,
    buildDeployment("default/api", "api:1", 1),
    buildManifest(SECRET, "default/ca", { stringData: { certificate: "old" } }),
    ...["retained", "renamed", "hidden-name"].map((name) => buildManifest(CONFIG_MAP, `default/${name}`)),
  );
  const restarts = { api: { namespace: "default", deployments: ["api"], secrets: ["ca"], after: ["patches"] } };
  const renamed = buildPatch("ConfigMap", "renamed", { "data.key": "value" });
  const patches = {
    ca: buildPatch("Secret", "ca", { "stringData.certificate": "new" }),
    retained: buildPatch("ConfigMap", "retained", { "data.key": "value" }, { retain: true }),
    first: renamed,
    hidden: buildPatch("ConfigMap", "placeholder", { "data.key": "value" }),
  };
  const project = createProject(buildStackConfig(sandbox(), { patches, restarts }));
  await expectSuccess(project.pulumi("stack", "init"));
  await expectSuccess(
    project.pulumi("config", "set", "--secret", "--path", "runbooks:patches.hidden.name", "hidden-name"),
  );
  await expectSuccess(project.runbook("up", "--yes"));
  const { generation } = (await getObject(DEPLOYMENT, "api")).metadata;

  project.configure(buildStackConfig(sandbox(), { patches: { second: renamed }, restarts }));
  const previewed = await expectSuccess(project.runbook("preview", "--json", "--save-plan=plan.json"));
  expect(
    listActions(previewed)
      .filter(({ reason }) => !/record|previous values/.test(reason))
      .toSorted((a, b) => a.step.localeCompare(b.step)),
  ).toEqual([
    {
      step: "patches.ca (undo)",
      verb: "restore",
      object: "Secret default/ca",
      reason: expect.stringContaining("data.certificate"),
    },
    {
      step: "patches.hidden (undo)",
      verb: "restore",
      object: "ConfigMap default/[secret]",
      reason: expect.any(String),
    },
    {
      step: "restarts.api (after undo)",
      verb: "restart",
      object: "Deployment default/api",
      reason: expect.any(String),
    },
  ]);

  const { output } = await expectSuccess(project.runbook("up", "--yes", "--plan=plan.json"));
  expect(previewed.output + output).not.toContain("hidden-name");
  expect(output).toMatch(/patches\.ca \(undo\)[^]*Secret default\/ca: .*data\.certificate/);
  expect((await getObject(SECRET, "ca")).data).toEqual({ certificate: encodeBase64("old") });
  expect((await getObject(DEPLOYMENT, "api")).metadata.generation).toBeGreaterThan(generation);
  for (const name of ["retained", "renamed"])
    expect((await getObject(CONFIG_MAP, name)).data).toEqual({ key: "value" });
  await expectSuccess(project.pulumi("preview", "--expect-no-changes"));
});

test("a hand-written program previews the undo of a dropped component, but not of a component that it declares late", async () => {
  await createObjects(
    sandbox().client,
    ...["late", "dropped"].map((name) => buildManifest(CONFIG_MAP, `default/${name}`)),
  );
  const kubeconfig = sandbox().controlPlane.getKubeconfigPath("operator");
  const declarePatch = (name) =>
    `new Patch("${name}", cluster, ${JSON.stringify(buildPatch("ConfigMap", name, { "data.key": "value" }))});`;
  const program = `import { Cluster, Patch } from "pulumi-runbooks";
    const cluster = new Cluster("cluster", { kubeconfig: ${JSON.stringify(kubeconfig)} });
    cluster.id.apply(() => { ${declarePatch("late")} });`;
  const project = createProject({}, `${program}\n${declarePatch("dropped")}`);
  await expectSuccess(project.runbook("up", "--yes"));

  writeFileSync(join(project.directory, "index.ts"), program);
  const { output } = await expectSuccess(project.pulumi("preview"));
  expect(output).toMatch(/dropped \(undo\)[^]*ConfigMap default\/dropped: .*data\.key/);
  expect(output).not.toContain("late (undo)");
});

test("an empty cluster section does not select the ambient cluster", async () => {
  await createObjects(sandbox().client, buildManifest(CONFIG_MAP, "default/ambient"));
  const sections = { cluster: "", absent: { old: { kind: "ConfigMap", namespace: "default", names: ["ambient"] } } };
  const project = createProject(sections, undefined, {
    env: { KUBECONFIG: sandbox().controlPlane.getKubeconfigPath("operator") },
  });
  const result = await recordWrites(sandbox(), () => project.runbook("up", "--yes", "--json"));
  expect([result.code, result.writes]).toEqual([1, []]);
  expect(listJsonErrors(result)).toContainEqual({ code: "config/invalid", object: "runbooks:cluster" });
});

test("the engine masks a secret that the program cannot locate, in plans, progress events and errors", async () => {
  // The secrets are also substrings of the keys and the enum values of a message.
  const [patchedName, missingName] = ["progress", "severity"];
  await createObjects(sandbox().client, buildManifest(CONFIG_MAP, `default/${patchedName}`));
  const never = {
    objects: [{ kind: "ConfigMap", name: `default/${missingName}`, for: "create" }],
    after: ["patches"],
    timeout: "1s",
  };
  const patches = { web: buildPatch("ConfigMap", patchedName, { "data.key": "value" }) };
  const project = createProject(buildStackConfig(sandbox(), { patches, gates: { never } }));
  await expectSuccess(project.pulumi("stack", "init"));
  for (const name of [patchedName, missingName])
    await expectSuccess(project.pulumi("config", "set", "--secret", `other:${name}`, name));

  const result = await project.runbook("up", "--yes", "--json");
  expect(listJsonErrors(result), result.output).toEqual([{ code: "run/timeout", object: "gates.never" }]);
  expect(listActions(result).map(({ object }) => object)).toContain("ConfigMap default/[secret]");
  expect(result.stderr).toMatch(/patch ConfigMap default\/\[secret]/);
  expect(result.output).not.toMatch(/default\/(progress|severity)|[\p{Cc}--\n]/v);
});

test("a secret that contains a color directive of the engine is masked", async () => {
  const secret = "pass<{%word";
  const program = `import { LibvirtGuest } from "pulumi-runbooks"; new LibvirtGuest("lab", { "${secret}": 1 });`;
  const project = createProject({}, program);
  await expectSuccess(project.pulumi("stack", "init"));
  await expectSuccess(project.pulumi("config", "set", "--secret", "other:password", secret));

  const result = await project.runbook("preview", "--json");
  expect(listJsonErrors(result), result.output).toContainEqual({ code: "config/unknown-key", object: "lab.[secret]" });
  expect(result.output).not.toContain(secret);
});

test("a plan that is larger than a pipe's buffer reaches the CLI complete", async () => {
  const names = Array.from({ length: 200 }, (_, index) => `${"x".repeat(200)}-${index}`);
  await createObjects(sandbox().client, ...names.map((name) => buildManifest(CONFIG_MAP, `default/${name}`)));
  const absent = { old: { kind: "ConfigMap", namespace: "default", names } };
  const project = createProject(buildStackConfig(sandbox(), { absent }));

  const result = await expectSuccess(project.runbook("preview", "--json"));
  expect(result.stdout.length).toBeGreaterThan(64 * 1024);
  expect(listActions(result).map(({ object }) => object)).toEqual(
    expect.arrayContaining(names.map((name) => `ConfigMap default/${name}`)),
  );
});
