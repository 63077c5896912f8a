// With language-server.ts, the only module that uses internals of Pulumi's SDK. It imports the SDK's modules by path: the runtime has loaded them
// already, while the SDK's index would add the Automation API and the provider server, which take 0.3 s to load.
import { createRequire } from "node:module";
import { RunError } from "@pulumi/pulumi/errors.js";
import { Output } from "@pulumi/pulumi/output.js";
import { getMonitor, hasMonitor, rpcKeepAlive } from "@pulumi/pulumi/runtime/settings.js";
import { getStackResource } from "@pulumi/pulumi/runtime/stack.js";
import * as state from "@pulumi/pulumi/runtime/state.js";
import { getProcessScope } from "../lib/process-scope.ts";

export * as log from "@pulumi/pulumi/log/index.js";
export { getOrganization, getProject, getStack } from "@pulumi/pulumi/metadata.js";
export {
  all,
  type Input,
  type Inputs,
  isSecret,
  output,
  type Output,
  secret,
  unsecret,
} from "@pulumi/pulumi/output.js";
export {
  ComponentResource,
  type ComponentResourceOptions,
  CustomResource,
  type CustomResourceOptions,
  DependencyResource,
  type ProviderResource,
  type Resource,
  type ResourceOptions,
} from "@pulumi/pulumi/resource.js";
export { allConfig } from "@pulumi/pulumi/runtime/config.js";
export { invoke } from "@pulumi/pulumi/runtime/invoke.js";
export { isDryRun } from "@pulumi/pulumi/runtime/settings.js";
export { StackReference } from "@pulumi/pulumi/stackReference.js";

export function isOutput(value: unknown): value is Output<unknown> {
  return Output.isInstance(value);
}

/** Returns undefined if the value is unknown, which no public API reveals. */
export async function getKnownValue<T>(output: Output<T>): Promise<T | undefined> {
  const internals = output as unknown as { isKnown: Promise<boolean>; promise(): Promise<T> };
  return (await internals.isKnown) ? internals.promise() : undefined;
}

/** The config keys whose value is or contains a secret. */
export function getSecretConfigKeys(): string[] {
  const { config } = (state as unknown as { getStore(): { config: Record<string, string> } }).getStore();
  return JSON.parse(config.PULUMI_CONFIG_SECRET_KEYS || "[]") as string[];
}

/** An error that the SDK prints without a stack trace, and without the name of each input that depended on it. */
export function createRunError(message: string): Error {
  const error = Object.assign(new RunError(message), { stack: "" });
  return Object.defineProperty(error, "message", { get: () => message, set: () => {} });
}

/** An object that identifies the current run. With the Automation API, one process can run several inline programs. */
export function getRunKey(): object {
  const monitor = getMonitor();
  if (!monitor) throw createRunError("The program is not connected to a Pulumi engine. Run it with runbook or pulumi.");
  return monitor;
}

/** Calls `listener` if the program ends successfully. The engine deletes resources only after that. */
export function onProgramEnd(listener: () => unknown): void {
  const scope = getProcessScope();
  if (scope) return void scope.endListeners.push(listener);
  const runKey = getRunKey();
  process.once("beforeExit", (exitCode) => {
    // An inline program of the Automation API ends long before its process does.
    if (exitCode === 0 && hasMonitor() && getMonitor() === runKey) listener();
  });
}

/** An inline program ends with its last request to the engine. This function delays that end until `work` settles. */
export function keepProgramAlive(work: Promise<unknown>): void {
  if (!getProcessScope()) return;
  const release = rpcKeepAlive();
  work.then(release, release);
}

/** Resolves when the engine has registered the stack's root resource. */
export async function waitForRootResource(): Promise<void> {
  const root = getStackResource();
  if (root) await getKnownValue(root.urn);
}

/** The SDK captures a stack trace for each of its promises, and searches for a source map for each frame. */
export function disableSourceMaps(): void {
  // Only a program's own process has this variable. In an inline program, the hook belongs to the application.
  if (process.env.PULUMI_NODEJS_PROJECT) Reflect.deleteProperty(Error, "prepareStackTrace");
}

/** The SDK sends each debug message in its own request, and makes up to five for each resource that it registers. */
export function dropDebugMessages(pattern: RegExp): void {
  const log = createRequire(import.meta.url)("@pulumi/pulumi/log") as {
    debug: (message: string, ...args: unknown[]) => Promise<void>;
  };
  const { debug } = log;
  log.debug = (message, ...args) => (pattern.test(message) ? Promise.resolve() : debug(message, ...args));
}

dropDebugMessages(
  /^Register(ing resource|Resource\w* RPC prepared|Resource\w* RPC finished): .*runbooks:(index:)?[A-Z]/,
);

/** The SDK creates three promises for each input of a resource, and captures for each a stack trace that only its leak report prints. */
export function disablePromiseStackTraces(): void {
  type Debuggable = { debugPromiseLeaks?: boolean; debuggablePromise?: (...args: unknown[]) => unknown };
  const debuggable = createRequire(import.meta.url)("@pulumi/pulumi/runtime/debuggable") as Debuggable;
  const { debuggablePromise, debugPromiseLeaks } = debuggable;
  if (!debuggablePromise || debugPromiseLeaks || debuggablePromise.name === "trackWithoutStackTrace") return;
  debuggable.debuggablePromise = function trackWithoutStackTrace(...args) {
    const { stackTraceLimit } = Error;
    // Unlike 0, a limit that is not a number also skips the formatting.
    Reflect.set(Error, "stackTraceLimit", undefined);
    try {
      return debuggablePromise(...args);
    } finally {
      Error.stackTraceLimit = stackTraceLimit;
    }
  };
}
