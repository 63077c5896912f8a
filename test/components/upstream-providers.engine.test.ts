// Tests `manifests` and `commands`. Their resources are declared under mocks, and then passed to a real API server and
// shell. The tests with the upstream providers run only if the providers' plugins are on PATH.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { load } from "js-yaml";
import { describe, expect, onTestFinished, test } from "vitest";
import { CONFIG_MAP, CRD, NAMESPACE, SECRET } from "../../kubernetes/kinds.ts";
import { buildManifest } from "../../sandbox/manifests.ts";
import { LOOPBACK, ProcessSupervisor, reservePorts } from "../../sandbox/processes.ts";
import { createTemporaryDirectory, REPOSITORY_ROOT, startProcess } from "../support/project.ts";
import { buildRef, recordWrites, useSandbox } from "../support/sandbox.ts";
import { createStacks, isOnPath, readExample } from "../support/stacks.ts";

const CLAIM = { apiVersion: "v1", kind: "PersistentVolumeClaim" };
const VOLUME = { apiVersion: "v1", kind: "PersistentVolume" };
const COMMAND_PLUGIN = "pulumi-resource-command";
const PASSWORD = "marker's $(password)";
const HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

const sandbox = useSandbox({ objects: [buildManifest(NAMESPACE, "maintenance")] });

/** The kubeconfig's current context points at no cluster. */
function buildConnection(user = "operator") {
  const config = JSON.parse(sandbox().controlPlane.renderKubeconfig(user));
  config.contexts.push({ name: "other", context: { cluster: "none", user: "other" } });
  config.users.push({ name: "other", user: { token: "marker-of-another-cluster" } });
  return { kubeconfig: JSON.stringify({ ...config, "current-context": "other" }), context: "sandbox" };
}

const isSecret = (value) => value?.["4dabf18193072939515e22adb298388d"] !== undefined;
const unwrapSecrets = (inputs) =>
  JSON.parse(JSON.stringify(inputs), (_, value) => (isSecret(value) ? value.value : value));
const stringifyWithoutSecrets = (inputs) => JSON.stringify(inputs, (_, value) => (isSecret(value) ? undefined : value));

async function runMockedProgram(sections, { secret, stored, env } = {}) {
  const args = [join(REPOSITORY_ROOT, "test/support/mocked-stack.ts"), JSON.stringify({ sections, secret, stored })];
  const { code, stdout, output } = await startProcess(process.execPath, args, {
    cwd: join(REPOSITORY_ROOT, "test/upstream"),
    env: { ...process.env, ...env },
  }).finished;
  const resources = stdout.split("\n").flatMap((line) => (line.startsWith("{") ? JSON.parse(line) : []));
  return { code, output, resources, getResource: (name) => resources.find((resource) => resource.name === name) };
}

function readExampleEntry() {
  const { maintenance: entry } = load(readExample("sections/Pulumi.manifests.yaml")).config["runbooks:manifests"];
  return { ...entry, files: entry.files.map((file) => join(REPOSITORY_ROOT, "examples/sections", file)) };
}

const bannerPatch = { kind: "ConfigMap", namespace: "maintenance", name: "banner", set: { "data.until": "noon" } };

describe("under mocks", () => {
  test("resources are declared in order, on the stack's cluster, with their secrets marked", async () => {
    const keys = {
      objects: [buildManifest(SECRET, "maintenance/keys", { stringData: { password: PASSWORD } })],
      retain: true,
    };
    const { code, output, resources, getResource } = await runMockedProgram({
      cluster: buildConnection(),
      commands: {
        before: { run: "kubectl get namespace maintenance --output=name", triggers: ["v2"] },
        remote: {
          after: ["patches"],
          run: "id",
          ssh: { host: "a.test", hostKey: `a.test ${HOST_KEY}\n`, privateKey: PASSWORD },
        },
      },
      manifests: { page: { ...readExampleEntry(), after: ["commands.before"] }, keys },
      // The target is missing, which would be an error if its predecessor could not create it.
      patches: { banner: { ...bannerPatch, after: ["manifests.page"] } },
    });
    expect(code, output).toBe(0);
    const order = [
      "commands.before",
      "maintenance/maintenance",
      "maintenance/page",
      "patches.banner",
      "commands.remote",
    ];
    expect(resources.map(({ name }) => name).filter((name) => order.includes(name))).toEqual(order);
    expect(getResource("patches.banner").after).toEqual(
      expect.arrayContaining(["maintenance/page", "maintenance/banner"]),
    );
    expect(unwrapSecrets(getResource("patches.banner").inputs).follows).toContain("id of commands.before");
    expect(getResource("maintenance/page").after).toContain("maintenance/maintenance");
    expect(getResource("manifests.page.guard"), "a destroy checks the cluster first").toMatchObject({
      type: "pulumi-nodejs:dynamic/runbooks:Cluster",
      inputs: { clusterId: (await sandbox().client.get(buildRef(NAMESPACE, "kube-system"))).metadata.uid },
      after: expect.arrayContaining(["maintenance/maintenance", "maintenance/page", "maintenance/banner"]),
    });
    expect(getResource("maintenance/keys")).toMatchObject({ type: "kubernetes:core/v1:Secret", isRetained: true });
    expect(unwrapSecrets(getResource("manifests-maintenance").inputs)).toMatchObject({
      ...buildConnection(),
      namespace: "maintenance",
      clusterIdentifier: (await sandbox().client.get(buildRef(NAMESPACE, "kube-system"))).metadata.uid,
    });
    for (const secret of [PASSWORD, sandbox().controlPlane.tokens.operator])
      expect(stringifyWithoutSecrets(resources.map(({ inputs }) => inputs))).not.toContain(secret);

    const items = resources
      .filter(({ type }) => type.startsWith("kubernetes:"))
      .map(({ inputs }) => unwrapSecrets(inputs));
    const flags = [
      `--kubeconfig=${sandbox().controlPlane.getKubeconfigPath("admin")}`,
      `--cache-dir=${sandbox().controlPlane.directory}`,
    ];
    const applyOutput = execFileSync(
      "kubectl",
      ["apply", "--server-side", "--dry-run=server", "-n", "maintenance", "-f", "-", ...flags],
      {
        input: JSON.stringify({ apiVersion: "v1", kind: "List", items }),
        encoding: "utf8",
      },
    );
    expect(applyOutput.match(/serverside-applied/g)).toHaveLength(4);

    const { create, stdin, triggers } = unwrapSecrets(getResource("commands.before").inputs);
    const temporaryDirectory = createTemporaryDirectory();
    const env = { PATH: process.env.PATH, HOME: createTemporaryDirectory(), TMPDIR: temporaryDirectory };
    expect(spawnSync("sh", ["-c", create], { input: stdin, env, encoding: "utf8" })).toMatchObject({
      status: 0,
      stdout: "namespace/maintenance\n",
    });
    expect([readdirSync(temporaryDirectory), triggers.at(-1)]).toEqual([[], "v2"]);

    const remote = getResource("commands.remote");
    expect(remote).toMatchObject({ type: "command:remote:Command", ignored: expect.arrayContaining(["connection"]) });
    expect(unwrapSecrets(remote.inputs).connection).toMatchObject({ hostKey: HOST_KEY, privateKey: PASSWORD });
    expect(unwrapSecrets(remote.inputs).stdin, "the host gets no kubeconfig by default").not.toContain("KUBECONFIG");
  });

  test("objects that store data are protected, also in a List, unless the entry allows data loss or is retained", async () => {
    const buildEntry = (name, fields) => {
      const items = [buildManifest(CLAIM, `${name}/data`), buildManifest(CONFIG_MAP, `${name}/settings`)];
      const objects = [buildManifest(NAMESPACE, name), { apiVersion: "v1", kind: "List", items }];
      return {
        objects: [...objects, buildManifest(VOLUME, `${name}-disk`), buildManifest(CRD, `${name}.example.test`)],
        ...fields,
      };
    };
    const { code, output, resources } = await runMockedProgram({
      cluster: buildConnection(),
      manifests: {
        guarded: buildEntry("guarded"),
        disposable: buildEntry("disposable", { allowDataLoss: true }),
        retained: buildEntry("retained", { retain: true }),
      },
    });
    expect(code, output).toBe(0);
    expect(resources.filter(({ type }) => type.startsWith("kubernetes:"))).toHaveLength(15);
    expect(new Set(resources.filter(({ protect }) => protect).map(({ name }) => name))).toEqual(
      new Set(["guarded", "guarded/data", "guarded-disk", "guarded.example.test"]),
    );
  });

  describe("a stored Namespace", () => {
    const namespace = buildManifest(NAMESPACE, "shop");
    const objects = [buildManifest(CONFIG_MAP, "shop/settings")];
    const formatOneResult = { objects: ["Namespace shop"] };
    const protectedResult = { ...formatOneResult, protectedObjects: formatOneResult.objects };
    const unprotectedResult = { ...formatOneResult, protectedObjects: [] };
    const destroying = { IS_DESTROY_PREVIEW: "true" };

    test.for([
      ["is removed in the first run after the upgrade", true, formatOneResult, { shop: { objects } }],
      ["is removed with the last entry", true, formatOneResult, undefined],
      [
        "is removed in the run in which allowDataLoss is set",
        true,
        protectedResult,
        { shop: { objects, allowDataLoss: true } },
      ],
      ["is destroyed", true, protectedResult, { shop: { objects: [namespace] } }, destroying],
      ["is removed after an up with allowDataLoss", false, unprotectedResult, undefined],
      ["moves to another entry", false, protectedResult, { renamed: { objects: [namespace] } }],
    ])("that %s fails the preflight: %s", async ([, isRejected, result, manifests, env]) => {
      const stepType = "pulumi-nodejs:dynamic/runbooks:Step";
      const stored = {
        "urn:pulumi:test::runbooks::kubernetes:core/v1:Namespace::shop": {
          type: "kubernetes:core/v1:Namespace",
          outputs: {},
        },
        [`urn:pulumi:test::runbooks::runbooks:index:Manifests$${stepType}::manifests.shop.check`]: {
          type: stepType,
          outputs: { name: "manifests.shop.check", step: "manifests.check", args: "{}", result },
        },
      };
      const { code, output } = await runMockedProgram({ cluster: buildConnection(), manifests }, { stored, env });
      expect([code !== 0, /\[manifest\/protected].*Namespace shop of manifests.shop/.test(output)], output).toEqual([
        isRejected,
        isRejected,
      ]);
    });
  });

  test("with sendKubeconfig, a host can reach the stack's cluster, and gets no other credentials", async () => {
    const ssh = { host: "a.test", hostKey: HOST_KEY, privateKey: PASSWORD, sendKubeconfig: true };
    const commands = { remote: { run: "kubectl get namespace maintenance --output=name", ssh } };
    const { create, stdin } = unwrapSecrets(
      (await runMockedProgram({ cluster: buildConnection(), commands })).getResource("commands.remote").inputs,
    );
    expect(stdin).not.toContain("marker-of-another-cluster");
    const env = { PATH: process.env.PATH, HOME: createTemporaryDirectory() };
    expect(spawnSync("sh", ["-c", create], { input: stdin, env, encoding: "utf8" }).stdout).toBe(
      "namespace/maintenance\n",
    );
  });

  test("all errors are reported together, before any resource is declared", async () => {
    const { code, output, resources } = await runMockedProgram({
      cluster: buildConnection(),
      commands: { valid: { run: "true" }, remote: { run: "id", ssh: { host: "a.test" } } },
      manifests: { first: readExampleEntry(), duplicate: readExampleEntry(), missing: { files: ["nowhere/*.yaml"] } },
    });
    expect([code === 0, resources.filter(({ type }) => /^(command|kubernetes):/.test(type))]).toEqual([false, []]);
    expect(output).toContain("[config/invalid] commands.remote.ssh.hostKey");
    expect(output).toMatch(/\[ownership\/duplicate].*Service maintenance\/page/);
    expect(output).toContain("[manifest/no-files] manifests.missing.files");
  });
});

describe("with the upstream providers", () => {
  async function createStackOrSkip(skip, programs, sections) {
    const missing = programs.find((name) => !isOnPath(name));
    skip(missing !== undefined, `${missing} is not on PATH`);
    const project = createStacks({}, { test: sections });
    project.useUpstreamProviders();
    await project.pulumi("stack", "init", "test");
    const expectExitCode = async (code, ...args) => {
      const result = await recordWrites(sandbox(), () => project.runbook(...args));
      expect(result.code, result.output).toBe(code);
      return result;
    };
    return { ...project, expectExitCode };
  }

  test("manifests are applied before their successors, survive a rename, and are deleted by a destroy", async ({
    skip,
  }) => {
    const entry = {
      namespace: "made",
      allowDataLoss: true,
      objects: [buildManifest(NAMESPACE, "made"), ...readExampleEntry().objects],
    };
    const buildSections = (name) => ({
      cluster: buildConnection(),
      manifests: { [name]: entry },
      patches: { banner: { ...bannerPatch, namespace: "made", after: ["manifests"] } },
    });
    const project = await createStackOrSkip(skip, ["pulumi-resource-kubernetes"], buildSections("page"));
    const getBanner = () => sandbox().client.get(buildRef(CONFIG_MAP, "made/banner"));
    expect(await project.expectExitCode(0, "preview")).toMatchObject({
      writes: [],
      output: expect.stringContaining("+ create ConfigMap made/banner"),
    });
    await project.expectExitCode(0, "up", "--yes");
    expect((await getBanner()).data).toEqual({ text: "Back at noon", until: "noon" });
    project.writeStack("test", buildSections("renamed"));
    expect((await project.expectExitCode(0, "up", "--yes")).writes).toEqual([]);
    expect((await project.expectExitCode(0, "destroy", "--yes")).output).toContain("! delete ConfigMap made/banner");
    expect(await getBanner()).toBeUndefined();
  });

  test("a command runs once, and runs again with its successors when a trigger changes", async ({ skip }) => {
    const run =
      'kubectl -n maintenance create configmap banner; echo "$(kubectl config view --minify -o jsonpath={.users[0].name})" >>log';
    const buildSections = (trigger, user) => ({
      cluster: buildConnection(user),
      commands: { make: { run, env: { KUBECACHEDIR: "cache" }, triggers: [trigger] } },
      patches: { banner: { ...bannerPatch, after: ["commands"] } },
      absent: { banner: { after: ["patches"], kind: "ConfigMap", namespace: "maintenance", names: ["banner"] } },
    });
    const project = await createStackOrSkip(skip, [COMMAND_PLUGIN], buildSections(1));
    const readLog = () => readFileSync(project.getPath("log"), "utf8");
    expect(await project.expectExitCode(2, "preview", "--detailed-exit-code")).toMatchObject({
      writes: [],
      output: expect.stringContaining("! run commands.make"),
    });
    expect((await project.expectExitCode(0, "up", "--yes")).output).toMatch(
      /commands.make: configmap.banner created[^]*patch ConfigMap[^]*delete ConfigMap/,
    );

    const omitPatches = ({ cluster, commands, absent }) => ({
      cluster,
      commands,
      absent: { banner: { ...absent.banner, after: ["commands"] } },
    });
    project.writeStack("test", omitPatches(buildSections(1, "admin")));
    await project.expectExitCode(0, "up", "--yes");
    await project.expectExitCode(0, "preview", "--detailed-exit-code", "--save-plan", "plan.json");
    expect(readLog(), "new credentials run nothing").toBe("operator\n");

    project.writeStack("test", omitPatches(buildSections(2, "admin")));
    expect((await project.expectExitCode(1, "up", "--yes", "--plan", "plan.json")).output).toMatch(
      /\[plan\/not-approved].*run commands.make/,
    );
    expect((await project.expectExitCode(0, "up", "--yes")).output).toMatch(
      /commands.make: done[^]*absent.banner: delete ConfigMap/,
    );
    expect(readLog()).toBe("operator\nadmin\n");
    expect(JSON.parse((await project.expectExitCode(0, "outputs", "--json", "--show-secrets")).stdout)).toMatchObject({
      "commands.make.stdout": "configmap/banner created",
    });
    await project.expectExitCode(0, "destroy", "--yes");
  });

  test("a secret reaches a command, but no log or state, and a failure stops the command's successors", async ({
    skip,
  }) => {
    const printPassword = 'printf %s "$PASSWORD" | tee got | base64 | tee /dev/stderr; test -e go';
    const project = await createStackOrSkip(skip, [COMMAND_PLUGIN], {
      commands: {
        leaky: { run: printPassword, useCluster: false },
        next: { run: "touch next", after: ["commands.leaky"], useCluster: false },
      },
    });
    await project.pulumi("config", "set", "--secret", "--path", "runbooks:commands.leaky.env.PASSWORD", PASSWORD);
    const previewed = await project.expectExitCode(0, "preview", "--markdown");
    const failed = await project.expectExitCode(1, "up", "--yes");
    expect([failed.stderr, existsSync(project.getPath("next"))]).toEqual([
      expect.stringMatching(/commands.leaky: [^]*set showOutput/),
      false,
    ]);
    writeFileSync(project.getPath("go"), "");
    const succeeded = await project.expectExitCode(0, "up", "--yes", "--json");
    expect([readFileSync(project.getPath("got"), "utf8"), existsSync(project.getPath("next"))]).toEqual([
      PASSWORD,
      true,
    ]);
    expect([previewed.output, failed.output, succeeded.output, project.readBackendText()].join()).not.toMatch(
      /marker|bWFya2Vy/,
    );
  });

  test("over SSH, the command runs only on a host with the configured key", async ({ skip }) => {
    const project = await createStackOrSkip(skip, [COMMAND_PLUGIN, "sshd", "ssh-keygen"], {});
    const directory = createTemporaryDirectory();
    const [identityFile, hostKey, outputFile] = ["id", "host-key", "ran"].map((name) => join(directory, name));
    for (const key of [identityFile, hostKey]) execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
    const { port } = await reservePorts("port");
    const settings = [
      `AuthorizedKeysFile ${identityFile}.pub`,
      "StrictModes no",
      `ListenAddress ${LOOPBACK}:${port}`,
      "PidFile none",
    ];
    const servers = new ProcessSupervisor(directory);
    onTestFinished(() => servers.stop());
    // As root, sshd requires /run/sshd. A mount namespace provides it without modifying the machine's /run.
    const mountNamespacePrefix = [
      "/usr/bin/unshare",
      "--mount",
      "sh",
      "-c",
      'mount -t tmpfs none /run && mkdir -m 755 /run/sshd && exec "$@"',
      "sh",
    ];
    const [program, ...args] = [
      ...(process.getuid() === 0 ? mountNamespacePrefix : []),
      "/usr/sbin/sshd",
      "-De",
      "-f",
      "/dev/null",
    ];
    servers.start("sshd", program, [...args, "-h", hostKey, ...settings.map((line) => `-o${line}`)]);
    const buildSections = (key) => ({
      cluster: buildConnection(),
      commands: {
        remote: {
          run: "kubectl --cache-dir=cache get namespace maintenance --output=name >ran",
          env: { PATH: process.env.PATH },
          dir: directory,
          ssh: {
            host: LOOPBACK,
            port,
            user: userInfo().username,
            identityFile,
            hostKey: readFileSync(`${key}.pub`, "utf8"),
            sendKubeconfig: true,
          },
        },
      },
    });
    project.writeStack("test", buildSections(identityFile));
    const failed = await project.runbook("up", "--yes");
    expect([failed.code, failed.stderr, existsSync(outputFile)]).toEqual([
      1,
      expect.stringContaining("host key mismatch"),
      false,
    ]);
    project.writeStack("test", buildSections(hostKey));
    const succeeded = await project.runbook("up", "--yes");
    expect([succeeded.code, readFileSync(outputFile, "utf8")], succeeded.output).toEqual([
      0,
      "namespace/maintenance\n",
    ]);
  });
});
