import assert from "node:assert";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { type AddressInfo, createServer, type Server } from "node:net";
import { isAbsolute, join } from "node:path";
import pRetry from "p-retry";
import { getToolPath, getToolsDirectory } from "./tools.ts";

export const LOOPBACK = "127.0.0.1";

/** Kills the program when standard input closes, which also happens if the parent process is killed. */
const WATCHDOG = `"$@" </dev/null & program=$!; read -r _; kill -9 $program; wait $program`;

/** Runs the servers of one sandbox. No server outlives the current process. */
export class ProcessSupervisor {
  readonly #directory: string;
  readonly #running = new Map<string, ChildProcess>();

  constructor(directory: string) {
    this.#directory = directory;
  }

  /** Uses a minimal environment, so that the user's proxy, kubeconfig and Git settings do not affect `program`. */
  start(name: string, program: string, args: string[], environment: Record<string, string> = {}): void {
    const log = openSync(join(this.#directory, `${name}.log`), "a");
    const env = {
      PATH: `${getToolsDirectory()}:${process.env.PATH}`,
      HOME: this.#directory,
      TMPDIR: this.#directory,
      ...environment,
    };
    // Detached, so that a terminal's Ctrl-C reaches the run that uses the sandbox and not the sandbox itself.
    this.#running.set(
      name,
      spawn("sh", ["-c", WATCHDOG, name, isAbsolute(program) ? program : getToolPath(program), ...args], {
        cwd: this.#directory,
        env,
        stdio: ["pipe", log, log],
        detached: true,
      }),
    );
    closeSync(log);
  }

  has(name: string): boolean {
    return this.#running.has(name);
  }

  /** Suspends the server `name` during `callback`, so that its files can be copied consistently. */
  runWhileSuspended(name: string, callback: () => void): void {
    const pid = this.#running.get(name)?.pid;
    assert(pid, `${name} is not running.`);
    process.kill(-pid, "SIGSTOP");
    try {
      callback();
    } finally {
      process.kill(-pid, "SIGCONT");
    }
  }

  async stop(names = [...this.#running.keys()]): Promise<void> {
    const stopping = names.map(async (name) => {
      const child = this.#running.get(name);
      this.#running.delete(name);
      child?.stdin?.end();
      if (child?.exitCode === null && child.signalCode === null) await once(child, "exit");
    });
    await Promise.all(stopping);
  }
}

export function toFlags(values: Record<string, string | number | boolean>): string[] {
  return Object.entries(values).map(([name, value]) => `--${name}=${value}`);
}

/** The ports that `reservePorts` returned in this process. The kernel reassigns a port while its server is stopped. */
const reservedPorts = new Set<number>();

export async function listenOnLoopback(server: Server): Promise<number> {
  await once(server.listen(0, LOOPBACK), "listening");
  const { port } = server.address() as AddressInfo;
  if (!reservedPorts.has(port)) return port;
  await once(server.close(), "close");
  return listenOnLoopback(server);
}

export async function reservePorts<Name extends string>(...names: Name[]): Promise<Record<Name, number>> {
  const servers = names.map(() => createServer());
  const ports = await Promise.all(servers.map(listenOnLoopback));
  for (const port of ports) reservedPorts.add(port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return Object.fromEntries(names.map((name, index) => [name, ports[index]])) as Record<Name, number>;
}

/** Polls until `check` returns a truthy value, and returns that value. */
export function waitUntil<T>(
  description: string,
  check: () => Promise<T> | T,
  timeoutMs = 120_000,
): Promise<NonNullable<T>> {
  const runAttempt = async (): Promise<NonNullable<T>> => {
    const value = await check();
    if (!value) throw new Error(`Timed out waiting until ${description}.`);
    return value;
  };
  return pRetry(runAttempt, { retries: Infinity, factor: 1, minTimeout: 100, maxRetryTime: timeoutMs });
}
