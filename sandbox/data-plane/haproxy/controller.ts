// Runs the real haproxytech controller, whose path is in RUNBOOKS_HAPROXY_CONTROLLER.
import assert from "node:assert";
import { execFileSync } from "node:child_process";
import type { Socket } from "node:dgram";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { LOOPBACK, ProcessSupervisor, reservePorts, toFlags, waitUntil } from "../../processes.ts";
import { startNameServer } from "./name-server.ts";
import { CONTROLLER_NAMESPACE, DEFAULT_CLASS, type HAProxyOptions } from "./options.ts";
import { countListeners, findActiveWorker, getHAProxyProgram, sendCommand } from "./process.ts";

const PORT_FLAGS = [
  ...["http-bind-port", "https-bind-port", "healthz-bind-port", "stats-bind-port"],
  ...["localpeer-port", "controller-port", "default-backend-port"],
] as const;

const DNS_PORT = 53;
const START_TIMEOUT_MS = 30_000;

/** After a failed sync, the controller may disable a backend snippet and retry immediately. */
const RETRY_TIMEOUT_MS = 2000;

export interface ControllerFlags {
  kubeconfig: string;
  configmap: string;
  "configmap-patternfiles": string;
  "sync-period": string;
}

export function readControllerVersion(program: string): string {
  const output = execFileSync(program, ["--version"], { encoding: "utf8", stdio: "pipe" });
  const version = /Controller v?(\d+\.\d+\.\d+)/.exec(output)?.[1];
  assert(version, `The output of ${program} --version has no version: ${output}`);
  return version;
}

export class Controller {
  readonly ports: Record<(typeof PORT_FLAGS)[number], number>;
  readonly #directory: string;
  readonly #args: string[];
  readonly #options: HAProxyOptions;
  readonly #nameServer: Socket;
  readonly #processes: ProcessSupervisor;

  static async create(
    program: string,
    directory: string,
    flags: ControllerFlags,
    options: HAProxyOptions,
  ): Promise<Controller> {
    assert(
      process.env.RUNBOOKS_NETWORK_NAMESPACE,
      "The controller listens on every interface. Run the command with sandbox/data-plane/in-namespace.sh.",
    );
    const args = toFlags({
      ...flags,
      program: getHAProxyProgram(),
      "config-dir": join(directory, "config"),
      "runtime-dir": join(directory, "run"),
      "ipv4-bind-address": LOOPBACK,
      log: "debug",
    });
    const command = [program, "--external", "--disable-ipv6", "--disable-quic", ...args];
    // The namespace's resolv.conf names the loopback address, so only one controller can run at a time.
    const nameServer = await startNameServer(options, DNS_PORT);
    return new Controller(directory, command, await reservePorts(...PORT_FLAGS), options, nameServer);
  }

  private constructor(
    directory: string,
    command: string[],
    ports: Controller["ports"],
    options: HAProxyOptions,
    nameServer: Socket,
  ) {
    this.#options = options;
    this.#nameServer = nameServer;
    this.ports = ports;
    this.#directory = directory;
    // HAProxy daemonizes. In the controller's PID namespace, it exits with the controller.
    this.#args = ["unshare", "--pid", "--kill-child", ...command, ...toFlags(ports)];
    this.#processes = new ProcessSupervisor(directory);
  }

  /** Starts a new controller process, and waits for its first sync. Rejects if HAProxy rejects the configuration. */
  async restart(): Promise<void> {
    await this.stop();
    for (const name of ["config", "run", "controller.log"])
      rmSync(join(this.#directory, name), { recursive: true, force: true });
    mkdirSync(this.#directory, { recursive: true });
    const environment = { POD_NAMESPACE: CONTROLLER_NAMESPACE, POD_NAME: "haproxy-0-0" };
    const { ingressClass = DEFAULT_CLASS, disableConfigSnippets = "" } = this.#options;
    const flags = toFlags({ "ingress.class": ingressClass, "disable-config-snippets": disableConfigSnippets });
    this.#processes.start("controller", "/usr/bin/env", [...this.#args, ...flags], environment);
    let failedAt = Infinity;
    const getOutcome = async (): Promise<"synced" | "failed" | undefined> => {
      failedAt = this.listSyncErrors().length > 0 ? Math.min(failedAt, performance.now()) : Infinity;
      if (performance.now() - failedAt > RETRY_TIMEOUT_MS) return "failed";
      return (await this.#isSynced()) ? "synced" : undefined;
    };
    const outcome = await waitUntil("the controller has synced", getOutcome, START_TIMEOUT_MS).catch(
      (cause: unknown) => {
        throw new Error(`The controller did not sync. Its log ends with:\n${this.#readLog().slice(-4000)}`, { cause });
      },
    );
    if (outcome === "failed")
      throw new Error(`HAProxy rejected the configuration:\n${this.listSyncErrors().join("\n")}`);
  }

  async stop(): Promise<void> {
    await this.#processes.stop();
    await waitUntil("HAProxy has exited", () => PORT_FLAGS.every((flag) => countListeners(this.ports[flag]) === 0));
  }

  /** Unlike after `stop`, `restart` is no longer possible. */
  async close(): Promise<void> {
    await this.stop();
    this.#nameServer.close();
  }

  /** The log of each failed sync that the controller did not retry without a snippet. */
  listSyncErrors(): string[] {
    const failures = this.#readLog().split("unable to Sync HAProxy configuration").slice(1);
    return failures.filter((log) => !log.includes("disabling some config snippets")).map((log) => log.slice(0, 2000));
  }

  /** The initial HAProxy has no backend. Controller 3.0 replaces its master too, so both can listen for a moment. */
  async #isSynced(): Promise<boolean> {
    const socket = join(this.#directory, "run/haproxy-master.sock");
    const pid = await findActiveWorker(socket);
    const backends = pid ? await sendCommand(socket, `@!${pid} show backend`) : "";
    return backends.includes("default-local-service") && countListeners(this.ports["http-bind-port"]) === 1;
  }

  #readLog(): string {
    return readFileSync(join(this.#directory, "controller.log"), "utf8");
  }
}
