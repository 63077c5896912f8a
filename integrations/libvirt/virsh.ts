// A libvirt client. It runs virsh, which supports every transport. Concurrent commands share a process.
import pLimit, { type LimitFunction } from "p-limit";
import { createIoError } from "../../lib/io-errors.ts";
import { runProgram } from "../../lib/process.ts";
import { Batcher } from "./batcher.ts";
import { type Command, type CommandResult, runScript } from "./virsh-script.ts";

/** sshd rejects more than ten concurrent logins. */
const MAX_CONCURRENT_CALLS = 6;
const READ_TIMEOUT_MS = 60_000;
const NOT_FOUND_ERROR =
  /failed to get (domain|network|pool|vol)|(Domain|Network|Storage \w+) not found|cannot (stat|open) (file|volume).*No such file/;
/** A lookup that loses its connection also prints a `NOT_FOUND_ERROR`. */
const DISCONNECTED_ERROR = /Disconnected from .*|Reconnected to .*/;
/** These commands wait for QEMU, so separate connections are faster than one batch. */
const UNBATCHED_COMMANDS = ["start", "destroy", "shutdown"];
/** Node gives a child a socket, which it cannot open as /dev/stdout. */
const STDOUT_WRAPPER = 'virsh "$@" | cat';

type Task = () => Promise<void>;
type SharedState = Record<"calls" | "storage", LimitFunction> & { clients: WeakMap<AbortSignal, Virsh> };
/** Process-wide, because concurrent steps share a hypervisor. */
const statesByUri = new Map<string, SharedState>();

function getSharedState(uri: string): SharedState {
  return statesByUri.getOrInsertComputed(uri, () => ({
    calls: pLimit(MAX_CONCURRENT_CALLS),
    storage: pLimit(1),
    clients: new WeakMap(),
  }));
}

export class Virsh {
  readonly uri: string;
  readonly #connectionArgs: string[];
  readonly #signal: AbortSignal | undefined;
  readonly #shared: SharedState;
  readonly #reads: Batcher<Command, CommandResult>;
  /** By command name, so that a slow command such as `net-update` delays no other kind of command. */
  readonly #writes = new Map<string, Batcher<Command, CommandResult>>();
  readonly #storageGroups = new Map<string, Batcher<Task, void>>();

  /** The client of all callers with the same `uri` and `signal`, whose commands can therefore share batches. */
  static getShared(uri: string, signal: AbortSignal): Virsh {
    return getSharedState(uri).clients.getOrInsertComputed(signal, () => new Virsh(uri, signal));
  }

  constructor(uri: string, signal?: AbortSignal) {
    this.uri = uri;
    this.#connectionArgs = ["--quiet", "--connect", uri];
    this.#signal = signal;
    this.#shared = getSharedState(uri);
    this.#reads = new Batcher(this.#shared.calls, (commands) => this.#runReads(commands));
  }

  /** Returns undefined if the object does not exist. */
  async read(...args: string[]): Promise<string | undefined> {
    const { hasEnded, isOk, stdout, stderr } = await this.#reads.add({ args });
    if (hasEnded && NOT_FOUND_ERROR.test(stderr)) return undefined;
    if (!isOk) throw this.#createError(stderr, args[0]);
    return stdout;
  }

  async readLines(...args: string[]): Promise<string[]> {
    const lines = (await this.read(...args))?.split("\n") ?? [];
    return lines.map((line) => line.trim()).filter(Boolean);
  }

  /** The command can read `input` from `INPUT_PATH`. An error that matches `ignoredError` counts as success. */
  async write(args: string[], input?: string | Buffer, ignoredError?: RegExp): Promise<void> {
    const [name = ""] = args;
    const createBatcher = (): Batcher<Command, CommandResult> =>
      new Batcher(pLimit(1), (commands) => this.#shared.calls(runScript, this.#connectionArgs, commands, this.#signal));
    const batcher = UNBATCHED_COMMANDS.includes(name)
      ? createBatcher()
      : this.#writes.getOrInsertComputed(name, createBatcher);
    const { hasEnded, isOk, stderr } = await batcher.add({ args, input });
    const isIgnored = hasEnded && ignoredError?.test(stderr) && !DISCONNECTED_ERROR.test(stderr);
    if (!isOk && !isIgnored) throw this.#createError(stderr, name);
  }

  async downloadVolume(path: string): Promise<string> {
    const args = ["-c", STDOUT_WRAPPER, "sh", ...this.#connectionArgs, "vol-download", path, "/dev/stdout"];
    const { stdout, stderr } = await this.#shared.calls(runProgram, "sh", args, { signal: this.#signal });
    if (/^error:/m.test(stderr)) throw this.#createError(stderr, "vol-download");
    return stdout;
  }

  /**
   * A pool cannot be refreshed during the creation of a volume, and two entries can upload the same base image. Tasks
   * of one `group` hold the lock together. They must run the same commands, and so advance from batch to batch together.
   */
  withStorageLock(task: Task, group?: string): Promise<void> {
    const { storage } = this.#shared;
    if (group === undefined) return storage(task);
    const runTasks = (tasks: Task[]): Promise<PromiseSettledResult<void>[]> =>
      Promise.allSettled(tasks.map((runTask) => runTask()));
    return this.#storageGroups.getOrInsertComputed(group, () => new Batcher(storage, runTasks)).add(task);
  }

  /** Fails as a whole after a timeout, an abort or a disconnection, because the output may be incomplete. */
  async #runReads(commands: Command[]): Promise<PromiseSettledResult<CommandResult>[]> {
    const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
    const signal = this.#signal ? AbortSignal.any([timeout, this.#signal]) : timeout;
    const results = await runScript(this.#connectionArgs, commands, signal);
    if (timeout.aborted) throw this.#createError(`no response within ${READ_TIMEOUT_MS / 1000}s`);
    for (const result of results) {
      if (result.status === "rejected") throw result.reason;
      const disconnection = DISCONNECTED_ERROR.exec(result.value.stderr);
      if (disconnection) throw this.#createError(disconnection[0]);
    }
    signal.throwIfAborted();
    return results;
  }

  #createError(cause: string, command = "a query"): Error {
    const hint = "Check uri, that libvirtd runs on the hypervisor, and that this user may connect to it.";
    return cause.includes("failed to connect to the hypervisor")
      ? createIoError("libvirt/unreachable", `connect to ${this.uri}`, cause, hint)
      : createIoError("libvirt/command-failed", `run ${command} on ${this.uri}`, cause);
  }
}
