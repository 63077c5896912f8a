// A real libvirtd with QEMU and dnsmasq, in separate Linux namespaces. Stopping it ends all of its processes.
import { execFile, execFileSync, spawnSync } from "node:child_process";
import { chmodSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { getCachePath } from "../../lib/home.ts";
import { ProcessSupervisor, waitUntil } from "../processes.ts";

const REQUIRED_PROGRAMS =
  "libvirtd virsh qemu-system-x86_64 qemu-img dnsmasq haproxy ip iptables busybox socat syslinux mcopy sshd curl xz";
const CACHE_DIRECTORY = getCachePath("libvirt");
const execFileAsync = promisify(execFile);

/** Undefined if a hypervisor can run on this machine. */
export function getUnavailableReason(): string | undefined {
  if (process.getuid?.() !== 0) return "the hypervisor requires root";
  const directories = process.env.PATH?.split(":") ?? [];
  const missing = REQUIRED_PROGRAMS.split(" ").filter(
    (name) => !directories.some((path) => existsSync(join(path, name))),
  );
  if (missing.length > 0) return `the hypervisor requires ${missing.join(", ")}, which .ci/run installs`;
  const mayIsolate = existsSync("/dev/net/tun") && spawnSync("unshare", ["--net", "--mount", "true"]).status === 0;
  return mayIsolate ? undefined : "the hypervisor requires /dev/net/tun, and permission to create namespaces";
}

export function buildTestImage(): string {
  const args = [join(import.meta.dirname, "tiny-image.sh"), CACHE_DIRECTORY];
  return execFileSync("sh", args, { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }).trim();
}

export class Hypervisor {
  readonly directory = mkdtempSync(join(tmpdir(), "runbooks-libvirt-"));
  readonly pool = join(this.directory, "pool");
  readonly uri = `qemu+unix:///system?socket=${this.directory}/run/libvirt/libvirt-sock`;
  readonly processes = new ProcessSupervisor(this.directory);
  #pid = "";

  /** The new hypervisor shares the network namespace, and therefore the bridges, of `networkPeer`. */
  static async start(networkPeer?: Hypervisor): Promise<Hypervisor> {
    const hypervisor = new Hypervisor();
    const { directory, processes } = hypervisor;
    // QEMU runs as a separate user.
    chmodSync(directory, 0o711);
    const unshare = ["unshare", ...(networkPeer ? [] : ["--net"]), "--mount", "--pid", "--kill-child", "--mount-proc"];
    const daemon = ["sh", join(import.meta.dirname, "daemon.sh"), join(CACHE_DIRECTORY, "capabilities")];
    processes.start("libvirtd", "/bin/sh", [
      "-c",
      'echo $$ >pid; exec "$@"',
      "sh",
      ...(networkPeer?.commandPrefix ?? []),
      ...unshare,
      ...daemon,
    ]);
    await waitUntil(`libvirtd responds (logs: ${directory})`, () => hypervisor.runVirsh("version"), 30_000);
    hypervisor.#pid = readFileSync(join(directory, "pid"), "utf8").trim();
    await hypervisor.runVirsh("pool-define-as", "default", "dir", "--target", hypervisor.pool);
    await hypervisor.runVirsh("pool-start", "default");
    return hypervisor;
  }

  /** Runs a command in the hypervisor's network namespace. */
  get commandPrefix(): string[] {
    return ["nsenter", `--net=/proc/${this.#pid}/ns/net`];
  }

  async runVirsh(...args: string[]): Promise<string> {
    return (await execFileAsync("virsh", ["--quiet", "--connect", this.uri, ...args])).stdout.trim();
  }

  async runCommand(...command: string[]): Promise<string> {
    return (await execFileAsync("env", [...this.commandPrefix, ...command], { maxBuffer: 2 ** 24 })).stdout.trim();
  }

  /** Starts a server in the hypervisor's network namespace. `stop` ends the server and its children. */
  startServer(name: string, ...command: string[]): void {
    this.processes.start(name, "/usr/bin/env", [...this.commandPrefix, "unshare", "--pid", "--kill-child", ...command]);
  }

  async defineFromXml(command: "define" | "net-define", text: string): Promise<void> {
    writeFileSync(join(this.directory, "defined.xml"), text);
    await this.runVirsh(command, join(this.directory, "defined.xml"));
  }

  /** An isolated network on `subnet`.0/24, whose bridge has the same name. */
  async addNetwork(name: string, subnet: string, hosts = ""): Promise<void> {
    const dhcp = `<dhcp><range start="${subnet}.200" end="${subnet}.250"/>${hosts}</dhcp>`;
    const ip = `<ip address="${subnet}.1" prefix="24">${dhcp}</ip>`;
    await this.defineFromXml(
      "net-define",
      `<network><name>${name}</name><bridge name="${name}" stp="off"/>${ip}</network>`,
    );
    await this.runVirsh("net-start", name);
  }

  /** Starts an sshd on the namespace's loopback address, which accepts a new key for root. */
  async startSsh(): Promise<{ identityFile: string; knownHostsFile: string }> {
    const [identityFile, hostKey] = [join(this.directory, "id"), join(this.directory, "host-key")];
    const knownHostsFile = join(this.directory, "known_hosts");
    for (const key of [identityFile, hostKey])
      await execFileAsync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", key]);
    writeFileSync(knownHostsFile, `127.0.0.1 ${readFileSync(`${hostKey}.pub`, "utf8")}`);
    const settings = [
      `AuthorizedKeysFile ${identityFile}.pub`,
      "StrictModes no",
      "ListenAddress 127.0.0.1",
      "PidFile none",
    ];
    const sshd = ["/usr/sbin/sshd", "-De", "-f", "/dev/null", "-h", hostKey, ...settings.map((line) => `-o${line}`)];
    this.startServer("sshd", "nsenter", `--mount=/proc/${this.#pid}/ns/mnt`, ...sshd);
    await waitUntil("sshd listens", () => this.runCommand("ss", "-Hltn", "sport = :22"));
    return { identityFile, knownHostsFile };
  }

  async stop(): Promise<void> {
    await this.processes.stop();
    rmSync(this.directory, { recursive: true, force: true, maxRetries: 5 });
  }
}
