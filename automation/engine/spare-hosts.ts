// Host processes that load their modules before a stack of a rollout needs them, while the running stacks wait for their
// clusters. A spare host knows no stack: it has read no stack file, opened no connection, and holds no lock.
import { type ChildProcessByStdio, spawn } from "node:child_process";
import { devNull } from "node:os";
import type { Readable, Writable } from "node:stream";
import { isDeepStrictEqual } from "node:util";
import { REQUEST_FILE_VARIABLE } from "../../pulumi/protocol.ts";

export type HostChild = ChildProcessByStdio<Writable, Readable, null>;

export interface HostLaunch {
  /** The arguments of `node`, up to the script. */
  nodeArgs: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
  /** Undefined for a destroy. */
  stackFilePath?: string;
}

/** components/host.ts reads the run's part of a HostLaunch from this file descriptor. */
const LAUNCH_DESCRIPTOR = 3;

export function spawnHost({ nodeArgs, cwd, env, stackFilePath }: HostLaunch, isSpare = false): HostChild {
  const argument = isSpare ? "--spare" : stackFilePath;
  // As for the engine's plugins, PATH selects Node, and the terminal's signals do not reach the process.
  return spawn("node", [...nodeArgs, ...(argument ? [argument] : [])], {
    cwd,
    env,
    detached: true,
    // Only the engine can mask every secret, so the host sends its output to the engine's log.
    stdio: ["pipe", "pipe", "ignore", isSpare ? "pipe" : "ignore"],
  }) as HostChild;
}

export class SpareHosts implements Disposable {
  #spares: HostChild[] = [];
  /** The last launch, from which a spare host takes its command. */
  #template: HostLaunch | undefined;

  /** Assigns `launch` to a spare host, or starts a new host. */
  takeHost(launch: HostLaunch): HostChild {
    const { nodeArgs, cwd, env, stackFilePath } = launch;
    if (!isDeepStrictEqual([nodeArgs, cwd], [this.#template?.nodeArgs, this.#template?.cwd])) this[Symbol.dispose]();
    this.#template = launch;
    const host = this.#spares.shift();
    if (!host) return spawnHost(launch);
    getLaunchPipe(host).end(JSON.stringify({ env, stackFilePath }));
    return host;
  }

  /** Starts hosts until `count` are spare. Does nothing unless a run has used a host. */
  fill(count: number): void {
    while (this.#template && this.#spares.length < count) {
      // A module that reads the request on import must fail, instead of using the plan of another stack.
      const env = { ...this.#template.env, [REQUEST_FILE_VARIABLE]: devNull };
      const host = spawnHost({ ...this.#template, env }, true);
      const discardHost = (): void => void (this.#spares = this.#spares.filter((spare) => spare !== host));
      host.on("error", discardHost).on("exit", discardHost);
      if (host.pid === undefined) return;
      getLaunchPipe(host).on("error", () => {});
      this.#spares.push(host);
    }
  }

  [Symbol.dispose](): void {
    for (const host of this.#spares.splice(0)) host.kill("SIGKILL");
    this.#template = undefined;
  }
}

function getLaunchPipe(host: HostChild): Writable {
  return host.stdio[LAUNCH_DESCRIPTOR] as Writable;
}
