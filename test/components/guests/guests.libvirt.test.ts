import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect, createServer as createRelay } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { gzipSync } from "node:zlib";
import { afterEach, expect, onTestFinished, test } from "vitest";
import { Virsh } from "../../../integrations/libvirt/virsh.ts";
import { buildTestImage, Hypervisor } from "../../../sandbox/libvirt/hypervisor.ts";
import { listenOnLoopback } from "../../../sandbox/processes.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import {
  createRunners,
  describeOnLibvirt,
  fetchFromGuest,
  listDomains,
  listPoolFiles,
  readHypervisorState,
  resetHypervisor,
  useHypervisor,
} from "../../support/libvirt.ts";
import { createProject, createTemporaryDirectory } from "../../support/project.ts";
import { expectErrors, runDestroy, runPreview, runUp } from "../../support/steps.ts";

const buildIgnition = (text) => JSON.stringify({ ignition: { version: "3.4.0" }, note: text });

describeOnLibvirt("LibvirtGuest on a real libvirtd", () => {
  const getHypervisor = useHypervisor((hypervisor) => hypervisor.addNetwork("lab", "10.77.0"));
  const small = { cpus: 1, memory: "192MiB", disk: "64MiB" };
  const stopped = { ...small, running: false };
  const buildConfig = (domains, overrides = {}, entry = "lab") => ({
    guests: {
      [entry]: { uri: getHypervisor().uri, network: "lab", image: { file: buildTestImage() }, domains, ...overrides },
    },
  });
  const { run, expectRunSucceeds, expectPreflightError, previewAndApply } = createRunners(getHypervisor);
  const defineUnmanagedDomain = (name, devices = "") =>
    getHypervisor().defineFromXml(
      "define",
      `<domain type="qemu"><name>${name}</name><memory>65536</memory><os><type>hvm</type></os><devices>${devices}</devices></domain>`,
    );

  afterEach(() => resetHypervisor(getHypervisor()));

  test("40 guests take fewer virsh processes than one for each guest", async () => {
    const directory = createTemporaryDirectory();
    const wrapper = `#!/bin/sh\necho "$4" | cut -d ' ' -f 1 | head -n 1 >>${directory}/calls\nexec /usr/bin/virsh "$@"`;
    writeFileSync(join(directory, "virsh"), wrapper, { mode: 0o755 });
    const names = Array.from({ length: 40 }, (_, index) => `guest-${index}`);
    const domains = names.map((name, index) => [
      name,
      // The reservation of the tenth guest waits for its disk.
      {
        ...stopped,
        cloudInit: `#cloud-config\n# for ${name}.`,
        ...([0, 9].includes(index) && { address: `10.77.0.${index + 2}` }),
      },
    ]);
    const { commandPrefix, pool, directory: cacheDirectory } = getHypervisor();
    const env = { PATH: `${directory}:${process.env.PATH}`, XDG_CACHE_HOME: cacheDirectory };

    const { code, output } = await runUp(buildConfig(Object.fromEntries(domains)), { commandPrefix, env });

    expect(code, output).toBe(0);
    expect(await listDomains(getHypervisor(), "--all")).toEqual(names.toSorted());
    const files = listPoolFiles(getHypervisor());
    expect(files).toHaveLength(81);
    expect((await getHypervisor().runVirsh("net-dumpxml", "lab")).match(/<host mac/g)).toHaveLength(2);
    for (const file of files.filter((name) => name.endsWith(".iso")))
      expect(readFileSync(join(pool, file), "latin1")).toContain(`# for ${file.split(".")[0]}.`);
    const calls = readFileSync(join(directory, "calls"), "utf8").trim().split("\n");
    expect(calls.length, calls.join()).toBeLessThan(40);
  });

  test("a lookup that loses its connection fails instead of reporting a missing domain", async () => {
    await defineUnmanagedDomain("existing");
    let disconnectTrigger = "existing";
    const relay = createRelay((client) => {
      const daemon = connect(new URL(getHypervisor().uri).searchParams.get("socket"));
      client.on("data", (data) => (data.includes(disconnectTrigger) ? client.destroy() : daemon.write(data)));
      pipeline(daemon, client, () => {});
    });
    const socket = join(createTemporaryDirectory(), "relay");
    await once(relay.listen(socket), "listening");
    onTestFinished(() => void relay.close());
    const readStates = () => {
      const virsh = new Virsh(`qemu+unix:///system?socket=${socket}`);
      return Promise.all([virsh.read("domstate", "existing"), virsh.read("domstate", "missing")]);
    };

    await expect(readStates()).rejects.toThrow("qemu+unix");
    disconnectTrigger = "no request contains this text";
    expect(await readStates()).toEqual(["shut off", undefined]);
  });

  test.runIf(IS_EXHAUSTIVE)(
    "guests boot with their config, keep their disks through updates and drift, and are deleted completely",
    async () => {
      const [large, userData] = [buildIgnition(`<'&"> é ${"x".repeat(300_000)}`), "#cloud-config\nhostname: $(web) é"];
      const ignitionFile = join(createTemporaryDirectory(), "core.ign");
      writeFileSync(ignitionFile, `\uFEFF${large}\r\n`);
      const core = { ...small, address: "10.77.0.10", ignitionFile };
      const web = { ...small, address: "10.77.0.11", cloudInit: userData };
      const config = buildConfig({ core, web }, { shutdownTimeout: "60s" });
      const readDnsmasqPid = () => readFileSync(join(getHypervisor().directory, "run/libvirt/network/lab.pid"), "utf8");
      const dnsmasqPid = readDnsmasqPid();

      const first = await previewAndApply(config);
      expect(first.preview.output).toContain("+ Domain core: 1 CPU and 192MiB");
      expect(first.writes.filter((write) => write === "vol-upload")).toHaveLength(3);
      expect(await fetchFromGuest(getHypervisor(), core.address, "ignition")).toBe(large);
      expect(await fetchFromGuest(getHypervisor(), web.address, "seed/user-data")).toBe(userData);
      const seed = join(
        getHypervisor().pool,
        listPoolFiles(getHypervisor()).find((name) => name.endsWith(".iso")),
      );
      expect(await getHypervisor().runCommand("blkid", "-p", seed)).toMatch(/LABEL="cidata" TYPE="iso9660"/);
      expect(JSON.parse(await fetchFromGuest(getHypervisor(), web.address, "seed/meta-data"))["local-hostname"]).toBe(
        "web",
      );
      expect(readDnsmasqPid(), "the network was not restarted").toBe(dnsmasqPid);
      expect(await listDomains(getHypervisor(), "--autostart")).toEqual(["core", "web"]);
      expect((await expectRunSucceeds(runUp, config)).writes).toEqual([]);

      const resizedCore = { ...core, memory: "224MiB", cpus: 2, disk: "128MiB" };
      const resized = await expectRunSucceeds(runUp, buildConfig({ core: resizedCore, web }));
      expect(resized.output).toContain("[libvirt/restart-pending]");
      expect(await getHypervisor().runVirsh("dumpxml", "--inactive", "core")).toMatch(
        />229376<\/currentMemory>\s+<vcpu [^>]*>2</,
      );
      expect(await getHypervisor().runVirsh("domblkinfo", "core", "vda")).toMatch(/Capacity: +134217728/);
      await expectRunSucceeds(
        runUp,
        buildConfig({ core: { ...resizedCore, running: false }, web }, { shutdownTimeout: "60s" }),
      );
      expect([await listDomains(getHypervisor()), await listDomains(getHypervisor(), "--all", "--autostart")]).toEqual([
        ["web"],
        ["web"],
      ]);

      await getHypervisor().runVirsh("undefine core; undefine web");
      const restored = await expectRunSucceeds(runUp, buildConfig({ core: resizedCore, web }));
      expect(restored.outputs["guests.lab.domains"]).toEqual(first.outputs["guests.lab.domains"]);
      expect(await listDomains(getHypervisor(), "--persistent", "--autostart")).toEqual(["core", "web"]);
      expect(await fetchFromGuest(getHypervisor(), web.address, "boots"), "the active domain was not restarted").toBe(
        "1",
      );
      expect(await fetchFromGuest(getHypervisor(), core.address, "boots")).toBe("2");
      expect(await fetchFromGuest(getHypervisor(), core.address, "last-stop")).toBe("clean");

      await expectPreflightError(runDestroy, config, { code: "entry/protected", object: "guests.lab" });
      const { writes } = await expectRunSucceeds(
        runDestroy,
        buildConfig({ core, web }, { protect: false, shutdownTimeout: "60s" }),
      );
      expect(writes).not.toContain("destroy");
      expect(await readHypervisorState(getHypervisor())).toMatchObject({
        definitions: [],
        files: [],
        reservations: [],
        networks: ["lab"],
      });
    },
  );

  test("all conflicts are reported together, before any write", async () => {
    await defineUnmanagedDomain(
      "unmanaged",
      '<interface type="network"><source network="lab"/><mac address="52:54:00:00:00:01"/></interface>',
    );
    await expectRunSucceeds(runUp, buildConfig({ staged: { ...stopped, address: "10.77.0.20" } }), {
      env: { STACK: "site/staging" },
    });
    const domains = {
      unmanaged: stopped,
      staged: stopped,
      duplicate: { ...stopped, mac: "52-54-00-00-00-01", address: "10.77.0.20" },
      oversized: { memory: "60TiB", address: "10.78.0.1" },
    };
    await expectPreflightError(
      runUp,
      buildConfig(domains),
      { code: "libvirt/unmanaged-domain", object: "Domain unmanaged" },
      { code: "ownership/conflict", object: "Domain staged", message: expect.stringContaining("site/staging") },
      { code: "libvirt/address-conflict", object: "Domain duplicate" },
      { code: "libvirt/address-conflict", object: "Reservation of duplicate" },
      { code: "libvirt/address-conflict", object: "Reservation of oversized" },
      "libvirt/insufficient-resources",
    );
    expect(
      (await expectRunSucceeds(runDestroy, buildConfig({ unmanaged: stopped, staged: stopped }, { protect: false })))
        .writes,
    ).toEqual([]);
    const adopted = await expectRunSucceeds(
      runUp,
      buildConfig({ staged: { ...stopped, address: "10.77.0.20" } }, { takeOver: true }),
    );
    expect(adopted.writes).toEqual(["metadata"]);

    await expectPreflightError(runUp, buildConfig({ a: stopped }, { pool: "nowhere" }), {
      code: "libvirt/pool-unusable",
      object: "Pool nowhere",
    });
    await getHypervisor().runVirsh("pool-define-as", "lvm", "logical", "--source-name", "lvm");
    await expectPreflightError(runUp, buildConfig({ a: stopped }, { pool: "lvm" }), "libvirt/pool-unusable", "logical");
    const uri = `qemu+unix:///system?socket=${getHypervisor().directory}/absent`;
    await expectPreflightError(runUp, buildConfig({ a: stopped }, { uri }), "libvirt/unreachable");
  });

  test("a disk is discarded only with an opt-in, and never while another guest uses it", async () => {
    const [a, b] = [{ ...stopped, ignition: buildIgnition("one") }, stopped];
    await expectRunSucceeds(runUp, buildConfig({ a, b }));
    const files = listPoolFiles(getHypervisor());
    const changed = { ...a, ignition: buildIgnition("two") };
    await expectPreflightError(
      runUp,
      buildConfig({ a: changed }),
      { code: "libvirt/discard-not-allowed", object: "Disk of a" },
      { code: "libvirt/discard-not-allowed", object: "Disk of b" },
    );
    const image = { file: "nowhere.qcow2", sha256: "1".repeat(64) };
    await expectPreflightError(runPreview, buildConfig({ a: { ...a, image }, b }, { allowDiscard: ["a"] }), {
      code: "file/unreadable",
      object: "nowhere.qcow2",
    });
    const corrupt = { ...image, file: buildTestImage() };
    await expectPreflightError(
      runUp,
      buildConfig({ a: { ...a, image: corrupt }, b }, { allowDiscard: ["a"] }),
      "download/checksum-mismatch",
    );
    await previewAndApply(buildConfig({ a: changed, b }, { allowDiscard: ["a"] }));
    expect(listPoolFiles(getHypervisor()).filter((name) => !files.includes(name))).toEqual([
      expect.stringMatching(/^a\..*config/),
      expect.stringMatching(/^a\..*disk/),
    ]);
    expect(listPoolFiles(getHypervisor())).toHaveLength(files.length);

    const [, , shared, base] = listPoolFiles(getHypervisor());
    await defineUnmanagedDomain(
      "unmanaged",
      `<disk type="file"><source file="${getHypervisor().pool}/${shared}"/><target dev="vda"/></disk>`,
    );
    const replaced = { ...b, ignition: buildIgnition("three") };
    await expectPreflightError(runUp, buildConfig({ a: changed, b: replaced }, { allowDiscard: ["b"] }), {
      code: "libvirt/volume-in-use",
      object: `Volume ${shared}`,
    });
    const { output } = await expectRunSucceeds(runDestroy, buildConfig({ a: changed, b }, { protect: false }));
    expect(output).toContain("used by Domain unmanaged");
    expect([await listDomains(getHypervisor(), "--all"), listPoolFiles(getHypervisor())]).toEqual([
      ["unmanaged"],
      [shared, base],
    ]);
  });

  const createOverlay = async (backingFile, path) =>
    getHypervisor().runCommand("qemu-img", "create", "-fqcow2", "-Fqcow2", "-b", backingFile, path);

  test("a base image is kept while it backs an overlay that the pool has not listed yet", async () => {
    const { pool } = getHypervisor();
    await expectRunSucceeds(runUp, buildConfig({ a: stopped }));
    const [, base] = listPoolFiles(getHypervisor());
    await createOverlay(join(pool, base), join(pool, "unmanaged.qcow2"));
    await expectRunSucceeds(runDestroy, buildConfig({ a: stopped }, { protect: false }));
    expect(listPoolFiles(getHypervisor())).toEqual([base, "unmanaged.qcow2"]);
  });

  test("a disk is kept while it backs an unused volume of another pool", async () => {
    const { pool } = getHypervisor();
    await expectRunSucceeds(runUp, buildConfig({ a: stopped }));
    const files = listPoolFiles(getHypervisor());
    const directory = join(getHypervisor().directory, "templates");
    mkdirSync(directory);
    await createOverlay(join(pool, files[0]), join(directory, "t.qcow2"));
    await getHypervisor().runVirsh("pool-create-as", "templates", "dir", "--target", directory);
    onTestFinished(() => getHypervisor().runVirsh("pool-destroy", "templates"));
    const { output } = await expectRunSucceeds(runDestroy, buildConfig({ a: stopped }, { protect: false }));
    expect([output, listPoolFiles(getHypervisor())]).toEqual([
      expect.stringContaining("used by Volume t.qcow2"),
      files,
    ]);
  });

  test("a stack with the same name in another backend deletes nothing, and changes a guest only with takeOver", async () => {
    await expectRunSucceeds(runUp, buildConfig({ a: stopped }));
    const runInOtherBackend = (runSteps) => (config, options) =>
      runSteps(config, { ...options, env: { ...options.env, STACK_ID: "other-id" } });
    for (const [runSteps, domains] of [
      [runUp, {}],
      [runUp, { a: stopped }],
      [runDestroy, { a: stopped }],
    ])
      expect(
        (await expectRunSucceeds(runInOtherBackend(runSteps), buildConfig(domains, { protect: false }))).writes,
      ).toEqual([]);
    await expectPreflightError(runInOtherBackend(runUp), buildConfig({ a: { ...stopped, cpus: 2 } }), {
      code: "ownership/conflict",
      object: "Domain a",
    });
    const { writes } = await expectRunSucceeds(
      runInOtherBackend(runUp),
      buildConfig({ a: stopped }, { takeOver: true }),
    );
    expect(writes).toEqual(["metadata"]);
  });

  test("a saved plan binds memory, disk size and boot config, and a rename previews no deletion", async () => {
    const file = join(createTemporaryDirectory(), "a.ign");
    writeFileSync(file, buildIgnition("reviewed"));
    const a = { ...stopped, ignitionFile: file };
    const project = createProject(buildConfig({ a }));
    expect((await project.runbook("preview", "--save-plan=plan.json")).code).toBe(0);
    project.configure(buildConfig({ a: { ...a, memory: "256MiB", disk: "128MiB" } }));
    writeFileSync(file, buildIgnition("edited"));
    const rejected = await project.runbook("up", "--yes", "--plan=plan.json");
    expect(rejected.output).toMatch(/\[plan\/not-approved\].*memory, bootConfig[^]*\[plan\/not-approved\].*\bsize\b/);
    expect([rejected.code, await listDomains(getHypervisor(), "--all")]).toEqual([1, []]);

    project.configure(buildConfig({ a }));
    writeFileSync(file, buildIgnition("reviewed"));
    const applied = await project.runbook("up", "--yes", "--plan=plan.json");
    expect(applied.code, applied.output).toBe(0);
    project.configure(buildConfig({ a }, {}, "renamed"));
    const { code, stdout, output } = await project.runbook("preview", "--json");
    const actions = JSON.parse(stdout).steps.flatMap((step) => step.actions);
    expect([code, actions], output).toMatchObject([0, [{ verb: "patch", object: "Domain a" }]]);
  });

  test("a new uri is accepted for the same hypervisor, and fails if it would orphan guests", async () => {
    const other = await Hypervisor.start(getHypervisor());
    onTestFinished(() => other.stop());
    const link = { network: undefined, bridge: "lab" };
    // The inline boot config makes the stored config a secret.
    const a = { ...stopped, ignition: buildIgnition("secret") };
    const project = createProject(buildConfig({ a: { ...a, disk: "128MiB" } }, link));
    const runCommand = (overrides, ...args) => {
      project.configure(buildConfig({ a }, { ...link, ...overrides }));
      return project.runbook(...args);
    };
    expect((await project.runbook("up", "--yes", "--skip-preview")).code).toBe(0);
    expect(await runCommand({ uri: `${getHypervisor().uri}&no_tty=1` }, "preview")).toMatchObject({
      code: 0,
      output: expect.stringContaining("libvirt/disk-not-shrunk"),
    });
    const rejected = await runCommand({ uri: other.uri }, "up", "--yes", "--skip-preview");
    expect(rejected.output).toMatch(/\[libvirt\/guests-orphaned\].*still has the guests a/);
    expect([rejected.code, await listDomains(other, "--all")]).toEqual([1, []]);
    await runCommand({ uri: other.uri, abandonUris: [getHypervisor().uri] }, "up", "--yes", "--skip-preview");
    expect([await listDomains(getHypervisor(), "--all"), await listDomains(other, "--all")]).toEqual([["a"], ["a"]]);
  });

  test("a guest whose disk is missing gets a blank disk only with an opt-in", async () => {
    await expectRunSucceeds(runUp, buildConfig({ a: small }));
    await getHypervisor().runVirsh("destroy", "a");
    rmSync(join(getHypervisor().pool, listPoolFiles(getHypervisor())[0]));
    for (const a of [small, { ...small, ignition: buildIgnition("new") }])
      await expectPreflightError(runUp, buildConfig({ a }), "libvirt/disk-missing");
    await expectRunSucceeds(runUp, buildConfig({ a: small }, { allowDiscard: ["a"] }));
    expect(await listDomains(getHypervisor())).toEqual(["a"]);
  });

  test("a destroy keeps manually created reservations, copies and clones", async () => {
    const { pool } = getHypervisor();
    const a = { ...stopped, mac: "52:54:00:00:00:0a" };
    const reservation = `<host mac='${a.mac}' name='a' ip='10.77.0.30'/>`;
    await getHypervisor().runVirsh("net-update", "lab", "add", "ip-dhcp-host", reservation, "--live", "--config");
    await expectRunSucceeds(runUp, buildConfig({ a }));
    const [disk, base] = listPoolFiles(getHypervisor());
    writeFileSync(join(pool, `${disk}.bak`), "a copy");
    await getHypervisor().runVirsh("pool-refresh", "default");
    const clone = join(getHypervisor().directory, "clone.qcow2");
    await getHypervisor().runCommand("qemu-img", "create", "-fqcow2", "-Fqcow2", "-b", join(pool, base), clone);
    await defineUnmanagedDomain(
      "clone",
      `<disk type="file"><driver type="qcow2"/><source file="${clone}"/><target dev="vda"/></disk>`,
    );

    await getHypervisor().runCommand("qemu-io", "-c", "write 40M 1M", join(pool, disk));
    await getHypervisor().runCommand("qemu-img", "commit", join(pool, disk));
    expect(
      (await expectRunSucceeds(runUp, buildConfig({ a }))).writes,
      "a modified base image is not uploaded again",
    ).toEqual([]);
    await expectPreflightError(runUp, buildConfig({ a, b: stopped }), "libvirt/base-image-unusable");

    await expectPreflightError(runDestroy, buildConfig({ a }, { protect: false }), {
      code: "libvirt/unchecked-domain",
      object: "Domain clone",
    });
    const { output } = await expectRunSucceeds(
      runDestroy,
      buildConfig({ a }, { protect: false, allowUncheckedDomains: ["clone"] }),
    );
    expect(output).toContain("may back Domain clone");
    expect(listPoolFiles(getHypervisor())).toEqual([`${disk}.bak`, base]);
    expect((await readHypervisorState(getHypervisor())).reservations).toEqual([reservation]);
  });

  test("images are downloaded once, verified and decompressed, and a partial upload is repeated", async () => {
    const rawImage = Buffer.from("a raw disk ".repeat(100_000));
    const bodies = { "/a.gz": gzipSync(rawImage), "/b.xz": execFileSync("xz", { input: rawImage }) };
    const requests = [];
    const server = createServer(({ url }, response) => (requests.push(url), response.end(bodies[url])));
    onTestFinished(() => void server.close());
    const origin = `http://127.0.0.1:${await listenOnLoopback(server)}`;
    const publishStream = (name) => {
      const disk = { location: origin + name, sha256: hash("sha256", bodies[name]) };
      bodies["/stream"] = JSON.stringify({
        architectures: { x86_64: { artifacts: { qemu: { formats: { "qcow2.xz": { disk } } } } } },
      });
    };
    const runInHostNetwork = (config, options) => runUp(config, { ...options, commandPrefix: [] });
    const a = { ...stopped, image: { url: `${origin}/a.gz`, sha256: hash("sha256", bodies["/a.gz"]).toUpperCase() } };
    const config = buildConfig({ a, b: { ...stopped, image: { stream: `${origin}/stream` } } });
    publishStream("/b.xz");
    await expectRunSucceeds(runInHostNetwork, config);
    const bases = listPoolFiles(getHypervisor())
      .filter((name) => name.includes("base"))
      .map((name) => join(getHypervisor().pool, name));
    expect(bases.map((path) => readFileSync(path).equals(rawImage))).toEqual([true, true]);

    publishStream("/a.gz");
    expect(
      (await expectRunSucceeds(runInHostNetwork, config)).writes,
      "a stream's new release is only for new guests",
    ).toEqual([]);
    publishStream("/b.xz");
    truncateSync(bases[0], 1000);
    expect((await expectRunSucceeds(runInHostNetwork, config)).output).toContain("repeats an interrupted upload");
    expect(statSync(bases[0]).size).toBe(rawImage.length);
    expect(requests.filter((url) => url !== "/stream").toSorted()).toEqual(["/a.gz", "/b.xz"]);

    const mismatch = await run(
      runInHostNetwork,
      buildConfig({ c: { ...stopped, image: { ...a.image, sha256: "0".repeat(64) } } }, {}, "other"),
    );
    expectErrors(mismatch, "download/checksum-mismatch");
    expect(mismatch.writes).not.toContain("vol-upload");
  });

  test.runIf(IS_EXHAUSTIVE)(
    "through the engine: no cluster is needed, a rename keeps the volumes, and secrets are redacted",
    async () => {
      const domains = { a: { ...stopped, ignition: buildIgnition("secret-sentinel") } };
      const project = createProject(buildConfig(domains));
      const expectExit = async (code, ...args) => {
        const result = await project.runbook(...args);
        expect(result.code, result.output).toBe(code);
        expect(result.output).not.toContain("secret-sentinel");
        return result.output;
      };
      await expectExit(0, "up", "--yes");
      const files = listPoolFiles(getHypervisor());
      project.configure(buildConfig(domains, {}, "renamed"));
      await expectExit(0, "up", "--yes");
      expect(listPoolFiles(getHypervisor())).toEqual(files);
      expect(await getHypervisor().runVirsh("dumpxml", "a")).toContain('entry="guests.renamed"');
      expect(JSON.stringify(await project.exportState())).not.toContain("secret-sentinel");
      expect(await expectExit(1, "destroy", "--yes", "--skip-preview")).toContain("[entry/protected]");
      expect(listPoolFiles(getHypervisor())).toEqual(files);
      project.configure(buildConfig(domains, { protect: false }, "renamed"));
      expect(await expectExit(1, "destroy", "--yes")).toContain("[entry/not-stored]");

      // A failed up must store the entry in state, so that a destroy can delete its resources.
      const missing = { ...stopped, image: { url: "http://127.0.0.1:1/image", sha256: "1".repeat(64) } };
      project.configure({
        guests: {
          ...buildConfig(domains, { protect: false }, "renamed").guests,
          ...buildConfig({ missing }, { protect: false }).guests,
        },
      });
      await expectExit(1, "up", "--yes");
      expect(await listDomains(getHypervisor(), "--all")).toEqual(["a", "missing"]);
      await expectExit(0, "destroy", "--yes");
      expect(await readHypervisorState(getHypervisor())).toMatchObject({ definitions: [], files: [] });
    },
  );

  test.runIf(IS_EXHAUSTIVE)("a guest is created over SSH", async () => {
    const { identityFile, knownHostsFile } = await getHypervisor().startSsh();
    const ssh = join(createTemporaryDirectory(), "ssh");
    writeFileSync(ssh, `#!/bin/sh\nexec ssh -F /dev/null -o UserKnownHostsFile=${knownHostsFile} "$@"\n`, {
      mode: 0o755,
    });
    const uri = `qemu+ssh://root@127.0.0.1/system?keyfile=${identityFile}&command=${ssh}&no_tty=1`;
    const file = join(createTemporaryDirectory(), "image");
    writeFileSync(file, "a raw disk");
    await expectRunSucceeds(
      runUp,
      buildConfig({ a: { ...stopped, image: { file }, ignition: buildIgnition("remote") } }, { uri }),
    );
    expect(readFileSync(join(getHypervisor().pool, listPoolFiles(getHypervisor())[0]), "utf8")).toBe(
      buildIgnition("remote"),
    );
  });
});
