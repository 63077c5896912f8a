import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect, onTestFinished, test } from "vitest";
import { isConditionTrue } from "../../../components/okd/api.ts";
import { CONFIG_MAP, NAMESPACE, POD, SECRET } from "../../../kubernetes/kinds.ts";
import { AUTHENTICATION, CLUSTER_VERSION, ETCD, MACHINE_CONFIG } from "../../../sandbox/apis/openshift.ts";
import { buildTestImage, Hypervisor } from "../../../sandbox/libvirt/hypervisor.ts";
import { buildManifest, createObjects } from "../../../sandbox/manifests.ts";
import { CLUSTER_DOMAIN, EXISTING_HAPROXY_CONFIG, SUBNET } from "../../../sandbox/okd/sandbox.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import {
  describeOnLibvirt,
  fetchFromGuest,
  listDiagnostics,
  listDomains,
  listPoolFiles,
  splitLines,
  waitForListener,
} from "../../support/libvirt.ts";
import {
  BOOT_POLL_OPTIONS,
  expectNoResources,
  getCsrCondition,
  listReadyNodes,
  readHAProxyConfig,
  readHAProxyStats,
  readInstallerCalls,
  sendRequests,
  useOkdSandbox,
} from "../../support/okd.ts";
import { createProject, createTemporaryDirectory } from "../../support/project.ts";
import { buildRef, recordWrites } from "../../support/sandbox.ts";
import { expectErrors, runDestroy, runPreview, runUp, startSteps } from "../../support/steps.ts";

const PULL_SECRET = '{"auths":{"quay.test":{"auth":"secret-sentinel"}}}';
const INSTALL_TEST_OPTIONS = { timeout: 400_000 };

describeOnLibvirt("OkdCluster on real guests", () => {
  const { getOkdSandbox, run, expectRunSucceeds, expectPreflightError, previewAndApply } = useOkdSandbox({
    isShared: true,
  });

  test(
    "three controllers: the bootstrap node is removed without a failed request, and a compute node is replaced",
    INSTALL_TEST_OPTIONS,
    async ({ annotate }) => {
      const okdSandbox = getOkdSandbox();
      const { hypervisor, components, sandbox } = okdSandbox;
      const okd = { ...okdSandbox.buildConfig(3, 1), kubeconfigFile: okdSandbox.getPath("config") };
      writeFileSync(
        okd.kubeconfigFile,
        "current-context: existing\r\ncontexts:\r\n- { name: existing, context: { cluster: existing } }\r\n",
      );
      mkdirSync(okd.installDir);
      writeFileSync(join(okd.installDir, ".gitignore"), "notes");
      const undeclaredCsr = await components.createCsr("undeclared", "client");
      components.keepsBootstrapMember = true;

      const install = previewAndApply({ okd });
      const isComplete = () => sandbox.client.get(buildRef(CONFIG_MAP, "kube-system/bootstrap"));
      await Promise.race([install, expect.poll(isComplete, BOOT_POLL_OPTIONS).toBeDefined()]);
      const stopRequests = await sendRequests(okdSandbox);
      await expect
        .poll(() => fetchFromGuest(hypervisor, `${SUBNET}.10`, "apps"), BOOT_POLL_OPTIONS)
        .toContain(`Address: ${SUBNET}.1`);
      expect(
        await hypervisor.runCommand("busybox", "nslookup", "-type=a", `api-int.${CLUSTER_DOMAIN}`, `${SUBNET}.1`),
      ).toMatch(/Name:.*\nAddress: 10.88.0.1$/);
      expect(await listDomains(hypervisor), "the bootstrap node is kept while it is an etcd member").toContain(
        "demo-bootstrap",
      );
      components.keepsBootstrapMember = false;
      await Promise.race([
        install,
        expect.poll(() => listDomains(hypervisor, "--all"), BOOT_POLL_OPTIONS).not.toContain("demo-bootstrap"),
      ]);
      const statuses = await stopRequests();
      expect(new Set(statuses), statuses.join()).toEqual(new Set(["200"]));
      await annotate(`${statuses.length} requests during the removal of the bootstrap node`);

      const { output, outputs, preview } = await install;
      expect(listDiagnostics(preview)).toContainEqual(expect.objectContaining({ code: "okd/undersized-node" }));
      expect(await listReadyNodes(okdSandbox)).toEqual(["compute0", "control0", "control1", "control2"]);
      expect(
        [readHAProxyConfig(okdSandbox), await readHAProxyStats(okdSandbox), listPoolFiles(hypervisor)].join(),
      ).not.toContain("bootstrap");
      expect(readHAProxyConfig(okdSandbox).startsWith(EXISTING_HAPROXY_CONFIG)).toBe(true);
      // HAProxy routes to a guest only after the guest has passed a health check.
      expect(await fetchFromGuest(hypervisor, `${SUBNET}.1`, "boots"), "ingress is balanced").toBe("1");
      const password = readFileSync(join(okd.installDir, "auth/kubeadmin-password"), "utf8");
      expect(outputs["okd.install"]).toMatchObject({
        consoleUrl: `https://console.apps.${CLUSTER_DOMAIN}`,
        dnsRecords: [`api.${CLUSTER_DOMAIN}. IN A ${SUBNET}.1`, `*.apps.${CLUSTER_DOMAIN}. IN A ${SUBNET}.1`],
        secrets: { kubeadminPassword: password },
      });
      for (const secret of [password, sandbox.controlPlane.tokens.operator]) expect(output).not.toContain(secret);
      expect(statSync(join(okd.installDir, "auth/kubeconfig")).mode & 0o077).toBe(0);
      const unignored = execFileSync("sh", ["-c", "git init -q && git ls-files -o --exclude-standard"], {
        cwd: okd.installDir,
      });
      expect(splitLines(String(unignored))).toEqual([".gitignore", "coreos-stream.json", "metadata.json"]);
      const kubectl = [
        "kubectl",
        `--kubeconfig=${okd.kubeconfigFile}`,
        `--cache-dir=${okdSandbox.getPath("kube")}`,
        `--context=admin@${CLUSTER_DOMAIN}`,
      ];
      expect(await hypervisor.runCommand(...kubectl, "get", "node", "compute0")).toContain("Ready");

      // The remaining runs simulate another machine.
      const remoteConfig = { ...okd, installDir: okdSandbox.getPath("absent"), installer: { path: "/absent" } };
      const second = await recordWrites(sandbox, async () => ({
        run: await expectRunSucceeds(runUp, { okd: remoteConfig }),
      }));
      expect([second.writes, second.run.attempts, second.run.outputs]).toEqual([[], [], outputs]);
      expect(listDiagnostics(second.run)).toContainEqual(
        expect.objectContaining({ code: "okd/csr-not-approved", object: `CertificateSigningRequest ${undeclaredCsr}` }),
      );

      const buildPod = (name) =>
        buildManifest(POD, `default/${name}`, {
          spec: { nodeName: "compute0", containers: [{ name, image: name }] },
        });
      await createObjects(sandbox.client, buildPod("app"));
      const sshKey = "ssh-ed25519 AAAAfirst";
      const scaled = { ...remoteConfig, sshKey, computes: { compute1: okdSandbox.buildNodeConfig(21) } };
      await expectPreflightError(
        runUp,
        { okd: scaled },
        { code: "libvirt/discard-not-allowed", object: "Disk of demo-compute0" },
      );
      const { attempts } = await previewAndApply({ okd: { ...scaled, allowDiscard: ["compute0"] } });
      const order = attempts.map(({ verb, object }) => `${verb} ${object}`).filter((line) => /compute0|Pod/.test(line));
      expect([...new Set(order)].slice(0, 4)).toEqual([
        "patch Node compute0",
        "drain Pod default/app",
        "shut down Domain demo-compute0",
        "delete Node compute0",
      ]);
      expect(await listReadyNodes(okdSandbox)).toEqual(["compute1", "control0", "control1", "control2"]);
      const { spec } = await sandbox.client.get(buildRef(MACHINE_CONFIG, "99-worker-ssh"));
      expect(spec.config.passwd.users).toEqual([{ name: "core", sshAuthorizedKeys: [sshKey] }]);
      expect(components.kubelets.get("compute1").ignition.origin).toBe("the cluster");
      expect(
        [readHAProxyConfig(okdSandbox), listPoolFiles(hypervisor), await listDomains(hypervisor, "--all")].join(),
      ).not.toMatch(/compute0|bootstrap/);
      expect(await getCsrCondition(okdSandbox, undeclaredCsr)).toBe("Pending");
      expect(readInstallerCalls(okdSandbox).match(/ignition-configs/g)).toHaveLength(1);

      const finalConfig = { ...okd, sshKey, computes: scaled.computes };
      await expectPreflightError(
        runUp,
        { okd: { ...finalConfig, protect: false, controllers: { control0: okdSandbox.buildNodeConfig(10) } } },
        "okd/immutable-field",
        "3 controllers",
      );
      await expectPreflightError(runDestroy, { okd: finalConfig }, "entry/protected");
      await expectRunSucceeds(runDestroy, { okd: { ...finalConfig, protect: false } });
      await expectNoResources(okdSandbox);
      expect(load(readFileSync(okd.kubeconfigFile, "utf8"))).toMatchObject({
        "current-context": "existing",
        contexts: [{ name: "existing" }],
        users: [],
      });
      expect(existsSync(join(okd.installDir, "bootstrap.ign")), "the next cluster gets new certificates").toBe(false);
    },
  );

  test("a hypervisor in format 1 is readable, and another stack cannot change it", async () => {
    const okdSandbox = getOkdSandbox();
    const { hypervisor } = okdSandbox;
    const text = readFileSync(join(import.meta.dirname, "../../fixtures/format-1/hypervisor.json"), "utf8");
    const { network, domains, files, base, disks, haproxy } = JSON.parse(text.replaceAll("@POOL@", hypervisor.pool));
    for (const [name, contents] of Object.entries(files)) writeFileSync(join(hypervisor.pool, name), contents);
    for (const disk of disks)
      await hypervisor.runCommand(
        "qemu-img",
        "create",
        "-fqcow2",
        "-Fraw",
        "-b",
        join(hypervisor.pool, base),
        join(hypervisor.pool, disk),
        "64M",
      );
    await hypervisor.defineFromXml("net-define", network.join(""));
    for (const domain of domains) await hypervisor.defineFromXml("define", domain.join(""));
    await hypervisor.runVirsh("pool-refresh default; net-start demo; net-autostart demo; autostart demo-control0");
    writeFileSync(okdSandbox.getPath("haproxy.cfg"), EXISTING_HAPROXY_CONFIG + haproxy.join("\n"), "latin1");
    writeFileSync(okdSandbox.getPath("image"), files[base]);

    const okd = { ...okdSandbox.buildConfig(1, 0), protect: false };
    const web = {
      ...okdSandbox.buildNodeConfig(50),
      ignition: '{ "ignition": { "version": "3.4.0" } }',
      running: false,
    };
    const guests = {
      lab: {
        uri: hypervisor.uri,
        network: "demo",
        image: { file: okdSandbox.getPath("image") },
        domains: { web },
        protect: false,
      },
    };
    const { plans } = await expectRunSucceeds(runPreview, { okd, guests });
    expect(plans.flatMap(({ allowedChanges }) => allowedChanges.keys)).toEqual([
      `patch ${okdSandbox.getPath("haproxy.cfg")}`,
      expect.stringMatching(/^start Domain demo-control0/),
    ]);
    expect(plans[1].outputs.secrets).toEqual({
      kubeadminPassword: "stored-password",
      kubeconfig: expect.stringContaining("stored-token"),
    });

    const sameNameConfig = { okd: { ...okd, controllers: { other: okdSandbox.buildNodeConfig(11) } } };
    const otherStack = { env: { STACK: "site/staging" } };
    expect(await run(runUp, sameNameConfig, otherStack)).toMatchObject({
      code: 1,
      writes: [],
      errors: expect.arrayContaining([
        expect.objectContaining({ code: "ownership/conflict", object: "Domain demo-control0" }),
      ]),
    });
    expect((await expectRunSucceeds(runDestroy, sameNameConfig, otherStack)).attempts).toEqual([]);
    await expectPreflightError(
      runUp,
      { okd: { ...okd, name: "second" } },
      "okd/network-conflict",
      "overlaps the network demo",
    );

    await expectRunSucceeds(runDestroy, { guests });
    await expectRunSucceeds(runDestroy, { okd });
    await expectNoResources(okdSandbox);
  });
});

describeOnLibvirt("OkdCluster on real guests, with a new lab for each test", () => {
  const { getOkdSandbox, run, expectRunSucceeds, expectPreflightError, previewAndApply } = useOkdSandbox();

  test.runIf(IS_EXHAUSTIVE)(
    "one controller and a compute node: install, repair, and changes after the install",
    INSTALL_TEST_OPTIONS,
    async () => {
      const okdSandbox = getOkdSandbox();
      const { client } = okdSandbox.sandbox;
      const readObject = (kind, path) => client.get(buildRef(kind, path));
      const patchObject = (kind, path, body) => client.write({ verb: "patch", ref: buildRef(kind, path), body });
      const isUpgradeable = async () => isConditionTrue(await readObject(CLUSTER_VERSION, "version"), "Upgradeable");
      const readPullSecret = async () =>
        JSON.parse(atob((await readObject(SECRET, "openshift-config/pull-secret")).data[".dockerconfigjson"]));
      const okd = { ...okdSandbox.buildConfig(1, 1), sshKey: "ssh-ed25519 AAAAold", timeout: "90s" };
      await previewAndApply({ okd });
      expect([await listReadyNodes(okdSandbox), await isUpgradeable()]).toEqual([["compute0", "control0"], true]);

      // Release 0.2.0 left these overrides.
      for (const [kind, suffix] of [
        [ETCD, "Etcd"],
        [AUTHENTICATION, "OAuthServer"],
      ]) {
        const unsupportedConfigOverrides = { [`useUnsupportedUnsafeNonHANonProductionUnstable${suffix}`]: true };
        await patchObject(kind, "cluster", { spec: { unsupportedConfigOverrides } });
      }
      await expect.poll(isUpgradeable).toBe(false);
      const changed = { ...okd, sshKey: "ssh-ed25519 AAAAnew", pullSecret: PULL_SECRET };
      const { output, preview } = await previewAndApply({ okd: changed });
      for (const text of [output, preview.output]) expect(text).not.toContain("secret-sentinel");
      await expect.poll(isUpgradeable).toBe(true);
      expect(await readPullSecret()).toEqual(JSON.parse(PULL_SECRET));
      for (const role of ["master", "worker"])
        expect((await readObject(MACHINE_CONFIG, `99-${role}-ssh`)).spec.config.passwd.users).toEqual([
          { name: "core", sshAuthorizedKeys: [changed.sshKey] },
        ]);
      expect((await expectRunSucceeds(runUp, { okd: changed })).attempts).toEqual([]);

      const network = { ...okd.network, pods: "10.132.0.0/14", services: "172.31.0.0/16" };
      await expectPreflightError(
        runUp,
        { okd: { ...changed, network } },
        "okd/immutable-field",
        "network.pods",
        "network.services",
      );
    },
  );

  test.runIf(IS_EXHAUSTIVE)(
    "through the engine: one node, a section on the new cluster, a long shutdown, and destroy",
    INSTALL_TEST_OPTIONS,
    async () => {
      const okdSandbox = getOkdSandbox();
      const okd = { ...okdSandbox.buildConfig(1, 0), protect: false, pullSecret: PULL_SECRET };
      const sections = {
        cluster: { from: "okd" },
        okd,
        absent: { old: { kind: "ConfigMap", namespace: "default", names: ["old"] } },
      };
      await createObjects(okdSandbox.sandbox.client, buildManifest(CONFIG_MAP, "default/old"));
      const project = createProject({ ...sections, edgeUpgrade: { typo: true } }, undefined, {
        commandPrefix: okdSandbox.hypervisor.commandPrefix,
      });
      const expectExit = async (code, ...args) => {
        const result = await project.runbook(...args);
        expect(result.code, result.output).toBe(code);
        for (const secret of [okdSandbox.sandbox.controlPlane.tokens.operator, "secret-sentinel"])
          expect(result.output).not.toContain(secret);
        return result;
      };
      expect((await expectExit(1, "up", "--yes")).output).toContain("[config/unknown-key] edgeUpgrade.typo");
      expect(await listDomains(okdSandbox.hypervisor, "--all")).toEqual([]);

      project.configure(sections);
      await expectExit(2, "preview", "--detailed-exit-code");
      await expectExit(0, "up", "--yes");
      expect(await okdSandbox.sandbox.client.get(buildRef(CONFIG_MAP, "default/old"))).toBeUndefined();
      expect(JSON.stringify(await project.exportState())).not.toContain("secret-sentinel");
      const outputs = JSON.parse((await expectExit(0, "outputs", "--json")).stdout);
      const { metadata } = await okdSandbox.sandbox.client.get(buildRef(NAMESPACE, "kube-system"));
      expect(outputs).toMatchObject({
        cluster: { id: metadata.uid },
        "okd.kubeconfig": "[secret]",
        "okd.kubeadminPassword": "[secret]",
      });
      expect(outputs.okd.apiUrl).toBe(`https://api.${CLUSTER_DOMAIN}:6443`);
      expect(project.readBackendText()).not.toContain(okdSandbox.sandbox.controlPlane.tokens.operator);
      await expectExit(0, "preview", "--detailed-exit-code");

      await okdSandbox.hypervisor.runVirsh("destroy demo-control0; undefine demo-control0");
      okdSandbox.components.haveCertificatesExpired = true;
      project.configure({ ...sections, okd: { ...okd, approveRenewals: true } });
      await expectExit(0, "up", "--yes");
      expect(await getCsrCondition(okdSandbox, okdSandbox.components.kubelets.get("control0").clientCsrName)).toBe(
        "Approved",
      );
      expect(await listDomains(okdSandbox.hypervisor, "--all"), "the bootstrap node is not recreated").toEqual([
        "demo-control0",
      ]);
      expect(await fetchFromGuest(okdSandbox.hypervisor, `${SUBNET}.10`, "boots")).toBe("2");

      await expectExit(0, "destroy", "--yes");
      await expectNoResources(okdSandbox);
    },
  );

  test.runIf(IS_EXHAUSTIVE)("an install continues after a restart of HAProxy", INSTALL_TEST_OPTIONS, async () => {
    const okdSandbox = getOkdSandbox();
    // The run reaches HAProxy's socket through socat. This wrapper records a failed connection.
    const wrapperDirectory = createTemporaryDirectory();
    const failureFile = join(wrapperDirectory, "failed");
    const script = `#!/bin/sh\n/usr/bin/socat "$@" || { touch ${failureFile}; exit 1; }\n`;
    writeFileSync(join(wrapperDirectory, "socat"), script, { mode: 0o755 });
    const env = { PATH: `${wrapperDirectory}:${process.env.PATH}` };
    const install = startSteps(
      { okd: okdSandbox.buildConfig(1, 0) },
      { commandPrefix: okdSandbox.hypervisor.commandPrefix, env },
    );
    await expect.poll(() => listDomains(okdSandbox.hypervisor), BOOT_POLL_OPTIONS).toContain("demo-bootstrap");
    // A connection may also have failed during the reload that precedes the first boot.
    rmSync(failureFile, { force: true });
    await okdSandbox.hypervisor.processes.stop(["haproxy"]);
    await expect.poll(() => existsSync(failureFile)).toBe(true);
    await okdSandbox.startHAProxy();
    const { code, output } = await install.finished;
    expect([code, await listReadyNodes(okdSandbox)], output).toEqual([0, ["control0"]]);
    expect(await readHAProxyStats(okdSandbox)).not.toContain("bootstrap");
  });

  test.runIf(IS_EXHAUSTIVE)(
    "two hypervisors on a bridge, with HAProxy over SSH, an extra node and downloaded tools",
    INSTALL_TEST_OPTIONS,
    async () => {
      const okdSandbox = getOkdSandbox();
      const other = await Hypervisor.start(okdSandbox.hypervisor);
      onTestFinished(() => other.stop());
      const buildNode = (host, hypervisor) => ({
        ...okdSandbox.buildNodeConfig(host),
        hypervisor,
        mac: `52:54:00:00:00:${host}`,
      });
      await okdSandbox.hypervisor.addNetwork(
        "site",
        SUBNET,
        [10, 19, 20, 30].map((host) => `<host mac="${buildNode(host).mac}" ip="${SUBNET}.${host}"/>`).join(""),
      );
      const keys = await okdSandbox.hypervisor.startSsh();
      mkdirSync(okdSandbox.getPath("www"));
      writeFileSync(okdSandbox.getPath("kustomize"), "#!/bin/sh\necho v5.1.0\n");
      const publishArchive = (name) => {
        execFileSync("tar", ["-czf", `www/${name}.tar.gz`, name], { cwd: okdSandbox.hypervisor.directory });
        return {
          url: `http://127.0.0.1:8001/${name}.tar.gz`,
          sha256: hash("sha256", readFileSync(okdSandbox.getPath(`www/${name}.tar.gz`))),
        };
      };
      okdSandbox.hypervisor.startServer(
        "mirror",
        "busybox",
        "httpd",
        "-f",
        "-p",
        "127.0.0.1:8001",
        "-h",
        okdSandbox.getPath("www"),
      );
      await waitForListener(okdSandbox.hypervisor, 8001);
      const base = okdSandbox.buildConfig(1, 0);
      const okd = {
        ...base,
        protect: false,
        installer: { version: "4.20.0", ...publishArchive("openshift-install") },
        kustomize: { version: "5.1.0", path: okdSandbox.getPath("bin/kustomize"), ...publishArchive("kustomize") },
        hypervisors: { first: { uri: okdSandbox.hypervisor.uri }, second: { uri: other.uri } },
        network: { ...base.network, bridge: "site" },
        loadBalancer: {
          ...base.loadBalancer,
          ...keys,
          address: `${SUBNET}.1`,
          publicAddress: "127.0.0.1",
          ssh: "root@127.0.0.1",
        },
        bootstrap: buildNode(19, "second"),
        controllers: { control0: buildNode(10, "first") },
        computes: { compute0: buildNode(20, "second") },
        extraNodes: {
          tools: { ...buildNode(30, "first"), image: { file: buildTestImage() }, cloudInit: "#cloud-config" },
        },
      };
      const unknownHost = { ...okd.loadBalancer, knownHostsFile: "/dev/null" };
      await expectPreflightError(
        runUp,
        { okd: { ...okd, loadBalancer: unknownHost } },
        "haproxy/unreachable",
        "Host key verification failed",
      );

      const { outputs, preview } = await previewAndApply({ okd });
      expect(preview.output).toContain(`${SUBNET}.10 for 52:54:00:00:00:10`);
      expect([await listDomains(okdSandbox.hypervisor), await listDomains(other, "--all")]).toEqual([
        ["demo-control0", "demo-tools"],
        ["demo-compute0"],
      ]);
      expect(await listReadyNodes(okdSandbox)).toEqual(["compute0", "control0"]);
      expect(await fetchFromGuest(okdSandbox.hypervisor, `${SUBNET}.30`, "seed/user-data")).toBe("#cloud-config");
      expect(outputs["okd.install"].dnsRecords).toEqual(
        expect.arrayContaining([
          `api.${CLUSTER_DOMAIN}. IN A 127.0.0.1`,
          `api-int.${CLUSTER_DOMAIN}. IN A ${SUBNET}.1`,
        ]),
      );
      expect(await okdSandbox.hypervisor.runCommand("ss", "-Hltn", "sport = :22623")).not.toContain("127.0.0.1");
      expect(execFileSync(okd.kustomize.path, { encoding: "utf8" })).toBe("v5.1.0\n");
      expect((await expectRunSucceeds(runUp, { okd })).attempts).toEqual([]);
      await expectRunSucceeds(runDestroy, { okd });
      expect([listPoolFiles(okdSandbox.hypervisor), listPoolFiles(other), readHAProxyConfig(okdSandbox)]).toEqual([
        [],
        [],
        EXISTING_HAPROXY_CONFIG,
      ]);
    },
  );

  test.runIf(IS_EXHAUSTIVE)(
    "a failing installer, HAProxy errors, a bootstrap timeout and a lost installDir are diagnosed",
    INSTALL_TEST_OPTIONS,
    async () => {
      const okdSandbox = getOkdSandbox();
      const okd = {
        ...okdSandbox.buildConfig(1, 0),
        bootstrapTimeout: "3s",
        pullSecret: PULL_SECRET,
      };
      const env = { STACK: "runbooks/test" };
      const expectFailure = async (config, ...expectations) => {
        const result = await run(runUp, { okd: config }, { env });
        expectErrors(result, ...expectations);
        expect(result.output).not.toContain("secret-sentinel");
      };
      writeFileSync(
        okdSandbox.getPath("failing-installer"),
        `#!/bin/sh\n[ "$1" = coreos ] || { cat "$4/install-config.yaml" | grep pullSecret >&2; exit 1; }`,
        { mode: 0o755 },
      );
      await expectFailure(
        { ...okd, installer: { path: okdSandbox.getPath("failing-installer") } },
        "okd/installer-failed",
        "[secret]",
      );

      writeFileSync(okdSandbox.getPath("haproxy.cfg"), `${EXISTING_HAPROXY_CONFIG}  nonsense\n`, "latin1");
      await expectFailure(okd, "haproxy/update-failed", "unknown keyword 'nonsense'");
      expect(readHAProxyConfig(okdSandbox)).toBe(`${EXISTING_HAPROXY_CONFIG}  nonsense\n`);
      writeFileSync(okdSandbox.getPath("haproxy.cfg"), EXISTING_HAPROXY_CONFIG, "latin1");
      okdSandbox.hypervisor.startServer("port-conflict", "socat", `TCP-LISTEN:443,bind=${SUBNET}.1`, "-");
      await waitForListener(okdSandbox.hypervisor, 443);
      await expectFailure(okd, "haproxy/update-failed", "reload");
      expect([readHAProxyConfig(okdSandbox), await listDomains(okdSandbox.hypervisor, "--all")]).toEqual([
        EXISTING_HAPROXY_CONFIG,
        [],
      ]);
      await okdSandbox.hypervisor.processes.stop(["port-conflict"]);

      okdSandbox.components.keepsBootstrapMember = true;
      await expectFailure(
        okd,
        "okd/bootstrap-timeout",
        // The guest may finish booting while the logs are gathered.
        /([^]*Node control0: not observed; guest running; lease.*CSRs|Etcd cluster: the bootstrap node is still a member)/,
      );
      expect(readFileSync(join(okd.installDir, "log-bundle.tar.gz"), "utf8")).toContain(
        `--bootstrap ${SUBNET}.9 --master ${SUBNET}.10`,
      );
      renameSync(okd.installDir, okdSandbox.getPath("moved"));
      await expectFailure(okd, "okd/unrecoverable");

      // Follows the error's hint. This project has another stack ID than the previous runs, so it needs takeOver.
      const project = createProject(
        { okd: { ...okd, protect: false, takeOver: true, shutdownTimeout: "1s" } },
        undefined,
        {
          commandPrefix: okdSandbox.hypervisor.commandPrefix,
        },
      );
      expect(await project.runbook("up", "--yes", "--skip-preview")).toMatchObject({
        code: 1,
        output: expect.stringContaining("[okd/unrecoverable]"),
      });
      const destroyed = await project.runbook("destroy", "--yes");
      expect(destroyed.code, destroyed.output).toBe(0);
      await expectNoResources(okdSandbox);
    },
  );
});
