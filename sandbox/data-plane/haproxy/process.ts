// A real HAProxy in master-worker mode, reloaded as the controller reloads it.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { ProcessSupervisor, waitUntil } from "../../processes.ts";

export const CONFIG_FILE = "haproxy.cfg";

export function getHAProxyProgram(): string {
  return process.env.RUNBOOKS_HAPROXY_PROGRAM ?? "/usr/sbin/haproxy";
}

/** Returns HAProxy's errors for the configuration in `directory`, or undefined if it is valid. */
export function validateConfig(directory: string): Promise<string | undefined> {
  const args = ["-c", "-f", join(directory, CONFIG_FILE)];
  return new Promise((resolve) => {
    execFile(getHAProxyProgram(), args, { cwd: directory }, (error) => {
      resolve(error?.message.replaceAll(/^\[(WARNING|NOTICE)\].*\n/gm, ""));
    });
  });
}

/** The number of IPv4 sockets that listen on `port`. Two HAProxy processes can bind the same port. */
export function countListeners(port: number): number {
  const hexadecimalPort = port.toString(16).toUpperCase().padStart(4, "0");
  return readFileSync("/proc/net/tcp", "utf8").split(`:${hexadecimalPort} 00000000:0000 0A `).length - 1;
}

export function sendCommand(masterSocket: string, command: string): Promise<string> {
  return text(connect(masterSocket).end(`${command}\n`));
}

/** Returns the PID of the worker that accepts connections. During a reload there are two, and the result is undefined. */
export async function findActiveWorker(masterSocket: string): Promise<string | undefined> {
  const workers = (await sendCommand(masterSocket, "show proc")).match(/^\d+(?= +worker )/gm) ?? [];
  const infos = await Promise.all(workers.map((pid) => sendCommand(masterSocket, `@!${pid} show info`)));
  const active = workers.filter((_, index) => infos[index]?.includes("Stopping: 0"));
  return active.length === 1 ? active[0] : undefined;
}

export class HAProxyProcess {
  readonly #directory: string;
  readonly #configDirectory: string;
  readonly #socket: string;
  readonly #processes: ProcessSupervisor;
  #workerPid?: string;

  constructor(directory: string, configDirectory: string) {
    this.#directory = directory;
    this.#configDirectory = configDirectory;
    this.#socket = join(directory, "master.sock");
    this.#processes = new ProcessSupervisor(directory);
  }

  /** Starts or reloads HAProxy. Resolves when only a new worker accepts connections. */
  async load(): Promise<void> {
    const args = ["-W", "-S", this.#socket, "-f", join(this.#configDirectory, CONFIG_FILE)];
    // The master may reset the connection when it reloads.
    if (this.#workerPid) await sendCommand(this.#socket, "reload").catch(() => "");
    // A relative path must not depend on the working directory, which differs between versions of the controller.
    else this.#processes.start("haproxy", "/usr/bin/env", ["-C", "/", getHAProxyProgram(), ...args]);
    const findNewWorker = async (): Promise<string | undefined> => {
      const pid = await findActiveWorker(this.#socket);
      return pid === this.#workerPid ? undefined : pid;
    };
    const description = `HAProxy has loaded its configuration (logs: ${this.#directory})`;
    this.#workerPid = await waitUntil(description, findNewWorker, 30_000);
  }

  /** Replaces the rows of a map in the running worker. */
  async replaceMap(path: string, rows: string): Promise<void> {
    if (!this.#workerPid) return;
    const send = (command: string): Promise<string> => sendCommand(this.#socket, `@1 ${command}`);
    const version = /version created: (\d+)/.exec(await send(`prepare map ${path}`))?.[1];
    if (version === undefined) return;
    for (const row of rows.split("\n").filter(Boolean)) await send(`add map @${version} ${path} <<\n${row}\n`);
    await send(`commit map @${version} ${path}`);
  }

  /** The workers exit with the master. */
  async stop(): Promise<void> {
    this.#workerPid = undefined;
    await this.#processes.stop();
  }
}
