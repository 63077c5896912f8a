import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { applyHostChange } from "../../../integrations/libvirt/apply.ts";
import { buildDomainXml } from "../../../integrations/libvirt/domain-xml.ts";
import { METADATA_NAMESPACE, parseDomainMetadata } from "../../../integrations/libvirt/metadata.ts";
import { deriveMac, deriveUuid } from "../../../integrations/libvirt/names.ts";
import { planShutdown } from "../../../integrations/libvirt/power.ts";
import { parseSize } from "../../../integrations/libvirt/sizes.ts";
import { Virsh } from "../../../integrations/libvirt/virsh.ts";
import { INPUT_PATH } from "../../../integrations/libvirt/virsh-script.ts";
import { getAttributes, getText, parseXmlRoot, xml } from "../../../integrations/libvirt/xml.ts";
import { isRunning } from "../../../lib/process-identity.ts";
import { quoteShellWord } from "../../../lib/shell.ts";
import { isOwnedBy } from "../../../reconciler/ownership.ts";
import { createTemporaryDirectory } from "../../support/project.ts";

const HAS_VIRSH = existsSync("/usr/bin/virsh");

function stubEnv(name, value) {
  vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
}

/** Puts a `virsh` that runs `script` on PATH, and returns its directory. */
function stubVirsh(script) {
  const directory = createTemporaryDirectory();
  writeFileSync(join(directory, "virsh"), `#!/bin/sh\ncd ${directory}\n${script}\n`, { mode: 0o755 });
  stubEnv("PATH", `${directory}:${process.env.PATH}`);
  return directory;
}

test.each([
  ["16GiB", 16384],
  ["25G", 25600],
  ["1.5 gi", 1536],
  ["1GB", 954],
  ["1k", 1],
])("%s is %d MiB", (text, mib) => {
  expect(parseSize(text)).toBe(mib * 2 ** 20);
});

test("the derived UUID and MAC are stable between releases", () => {
  expect([deriveUuid("runbooks/test", "a"), deriveMac("runbooks/test", "a")]).toEqual([
    "a94b4480-9262-8365-a021-d536c637b942",
    "52:6a:36:bf:2b:78",
  ]);
});

test("any string is escaped in XML and in a command", async () => {
  const text = fc.string({ unit: fc.constantFrom(..."<>&'\"\\$`;#é a-") });
  await fc.assert(
    fc.asyncProperty(text, async (value) => {
      const root = parseXmlRoot(xml`<a><b c="${value}">${value}</b></a>`.text);
      const echoed = execFileSync("sh", ["-c", `printf %s ${quoteShellWord(value)}`], { encoding: "utf8" });
      expect([getAttributes(root, "b")[0].c, getText(root, "b"), echoed]).toEqual([value, value, value]);
    }),
    { seed: 1 },
  );
});

test("a KVM domain uses the host's CPU model", () => {
  const root = parseXmlRoot(buildDomainXml({ metadata: {} }, { hasKvm: true, pool: { path: "/pool" } }));
  expect([root.attributes.type, getAttributes(root, "cpu")]).toEqual(["kvm", [{ mode: "host-passthrough" }]]);
});

test("no entry owns a domain whose metadata has no owner", () => {
  const root = parseXmlRoot(`<domain><metadata><mark xmlns="${METADATA_NAMESPACE}"/></metadata></domain>`);
  expect(isOwnedBy({ stack: "site/test", entry: "guests.lab" }, parseDomainMetadata(root))).toBe(false);
});

test.each([
  ["before the first request", [], true, "shutdown"],
  ["immediately after a request", [1], true, undefined],
  ["after an ignored request", [30], true, "shutdown"],
  ["after the timeout, if the disk is deleted", [121, 1], true, "destroy"],
  ["after the timeout, if the disk is kept", [121, 1], false, "libvirt/shutdown-timeout"],
])("planShutdown %s", (_, requestAgesInSeconds, mayPowerOff, expected) => {
  const now = Date.now();
  const attempts = requestAgesInSeconds.map((age) => ({
    action: { verb: "shut down", uid: "u" },
    at: now - age * 1000,
  }));
  const context = { host: { now }, history: { attempts }, shutdownTimeout: "2m" };
  const { actions, diagnostics } = planShutdown(context, { name: "a", uuid: "u", state: "running" }, {}, mayPowerOff);
  expect(diagnostics?.[0].code ?? actions.find(({ isDue }) => isDue)?.change.commands[0][0]).toBe(expected);
});

test("an image in an unsupported format is not uploaded", async () => {
  const directory = stubVirsh("exit 1");
  stubEnv("XDG_CACHE_HOME", directory);
  const baseImage = { location: join(directory, "image"), sha256: hash("sha256", "BZh91AY&SY") };
  writeFileSync(baseImage.location, "BZh91AY&SY");
  const upload = applyHostChange({ uri: "test:///default", pool: "default", baseImage }, new AbortController().signal);
  await expect(upload).rejects.toThrow(/\[file\/invalid\].*bzip2/);
});

test("concurrent reads share a virsh process, in batches of at most 300", async () => {
  // The stub prints the argument of each command, and the delimiters.
  const directory = stubVirsh(
    `echo >>calls; eval "$(echo "$4" | sed "s/'domstate'/echo/g; s/echo --err/echo >\\&2/g")"`,
  );
  const virsh = new Virsh("test:///default");
  const names = Array.from({ length: 301 }, (_, index) => `domain-${index}`);
  expect(await Promise.all(names.map((name) => virsh.read("domstate", name)))).toEqual(names);
  expect(readFileSync(join(directory, "calls"), "utf8")).toBe("\n\n");
});

test("aborting a write ends its virsh process", async () => {
  const directory = stubVirsh("echo $$ >pid\nexec sleep 60");
  const controller = new AbortController();
  const write = new Virsh("test:///default", controller.signal).write(["define", INPUT_PATH], "<domain/>");
  const readPid = () => Number(readFileSync(join(directory, "pid"), "utf8"));
  await expect.poll(readPid).toBeGreaterThan(0);
  controller.abort();
  await expect(write).rejects.toThrow("[run/interrupted]");
  await expect.poll(() => isRunning(readPid())).toBe(false);
});

/** Puts a wrapper of the real virsh on PATH, and returns a function that counts its processes. */
function countVirshProcesses() {
  const directory = stubVirsh('echo >>calls; exec /usr/bin/virsh "$@"');
  return () => readFileSync(join(directory, "calls"), "utf8").length;
}

const buildMinimalDomain = (name) =>
  xml`<domain type="test"><name>${name}</name><memory>1024</memory><os><type>hvm</type></os></domain>`.text;

test.runIf(HAS_VIRSH)("concurrent writes share a process, and each has its own input and its own error", async () => {
  const getProcessCount = countVirshProcesses();
  const virsh = new Virsh("test:///default");
  const inputs = [buildMinimalDomain("a"), "<domain", buildMinimalDomain("b"), "<network/>", buildMinimalDomain("c")];
  const results = await Promise.allSettled(inputs.map((input) => virsh.write(["define", INPUT_PATH], input)));
  expect(results.map(({ reason }) => reason?.message)).toEqual([
    undefined,
    expect.stringMatching(/run define on test:.*Failed to define domain from \/dev\/fd\/4/s),
    undefined,
    expect.stringMatching(/run define on test:.*Failed to define domain from \/dev\/fd\/6/s),
    undefined,
  ]);
  expect(getProcessCount()).toBe(1);
});

test.runIf(HAS_VIRSH)("the arguments of a batch stay text", async () => {
  const texts = ["a'; undefine test; echo 'b", 'a" # b', "a\\\nb;\nquit", "$(a) `b` \\'", "é\t日本"];
  const virsh = new Virsh("test:///default");
  expect(await Promise.all(texts.map((text) => virsh.read("echo", text)))).toEqual(texts);
});

test("after an abort, the writes of a batch that have ended keep their results", async () => {
  // A pipe holds less than the padding, so the parent has read the delimiter when the file appears.
  const directory = stubVirsh('echo "error: ${4##* }" >&2; head -c 1000000 /dev/zero >&2; touch ready; exec sleep 60');
  const controller = new AbortController();
  const virsh = new Virsh("test:///default", controller.signal);
  const results = Promise.allSettled(["a", "b"].map((name) => virsh.write(["undefine", name])));
  await expect.poll(() => existsSync(join(directory, "ready"))).toBe(true);
  controller.abort();
  expect((await results).map(({ reason }) => reason?.message)).toEqual([
    undefined,
    expect.stringContaining("[run/interrupted]"),
  ]);
});

test("if virsh exits during a batch, the remaining writes fail", async () => {
  stubVirsh('echo "error: ${4##* }" >&2; kill -9 $$');
  const virsh = new Virsh("test:///default");
  const results = await Promise.allSettled(["a", "b"].map((name) => virsh.write(["undefine", name])));
  expect(results.map(({ reason }) => reason?.message)).toEqual([undefined, expect.stringContaining("virsh exited")]);
});

test("if virsh exits after a failed lookup, the remaining reads fail instead of reporting missing objects", async () => {
  stubVirsh("echo 'error: failed to get domain a' >&2; exit 1");
  const virsh = new Virsh("test:///default");
  const results = await Promise.allSettled(["a", "b"].map((name) => virsh.read("domstate", name)));
  expect(results.map(({ status }) => status)).toEqual(["rejected", "rejected"]);
});

test("an unwritable TMPDIR fails a write with input", async () => {
  stubEnv("TMPDIR", join(createTemporaryDirectory(), "missing"));
  const write = new Virsh("test:///default").write(["define", INPUT_PATH], "<domain/>");
  await expect(write).rejects.toThrow(/\[file\/unwritable\].*TMPDIR/s);
});
