// The environment and the working directory of a run. An inline program of the Automation API shares its process with
// other stacks, so code that runs in a program reads both from here instead of from `process`.
import { AsyncLocalStorage } from "node:async_hooks";
import { resolve } from "node:path";

export interface ProcessScope {
  cwd: string;
  /** The directory of Pulumi.yaml, if it is not `cwd` or one of its parents. */
  projectDirectory?: string;
  /** The complete environment. */
  env: NodeJS.ProcessEnv;
  /** Receives each unhandled rejection of the program. */
  onError: (error: unknown) => void;
  /** The checks that run after the program has declared its last resource. */
  endListeners: (() => unknown)[];
}

const STORAGE_KEY = Symbol.for("pulumi-runbooks/process-scope");
/** Global, because each bundle and each installed copy of the package has its own instance of this module. */
const storage = ((globalThis as { [STORAGE_KEY]?: AsyncLocalStorage<ProcessScope> })[STORAGE_KEY] ??=
  new AsyncLocalStorage());

export function runInProcessScope<T>(scope: ProcessScope, callback: () => T): T {
  return storage.run(scope, callback);
}

/** Undefined if the run has its own process. */
export function getProcessScope(): ProcessScope | undefined {
  return storage.getStore();
}

export function getEnvironment(): NodeJS.ProcessEnv {
  return getProcessScope()?.env ?? process.env;
}

export function getWorkingDirectory(): string {
  return getProcessScope()?.cwd ?? process.cwd();
}

/** The directory from which Pulumi finds the run's project. */
export function getProjectDirectory(): string {
  return getProcessScope()?.projectDirectory ?? getWorkingDirectory();
}

/** Like `path.resolve`, relative to the working directory of the run. */
export function resolvePath(...segments: string[]): string {
  return resolve(getWorkingDirectory(), ...segments);
}
