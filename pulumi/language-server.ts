// Runs a Pulumi program in this process, for an engine that was started with `--client`. The SDK's own server cannot
// share a process: each unhandled rejection fails all of its programs. It also lets the engine delete resources before
// the checks at the end of the program have run.
import { addAbortListener } from "node:events";
import { setImmediate } from "node:timers/promises";
import { inspect, promisify } from "node:util";
import type * as grpc from "@grpc/grpc-js";
import { isGrpcError, RunError } from "@pulumi/pulumi/errors.js";
import * as log from "@pulumi/pulumi/log/index.js";
import { LanguageRuntimeService } from "@pulumi/pulumi/proto/language_grpc_pb.js";
import { GetRequiredPluginsResponse, type RunRequest, RunResponse } from "@pulumi/pulumi/proto/language_pb.js";
import { PluginInfo } from "@pulumi/pulumi/proto/plugin_pb.js";
import { setAllConfig } from "@pulumi/pulumi/runtime/config.js";
import * as settings from "@pulumi/pulumi/runtime/settings.js";
import { runInPulumiStack } from "@pulumi/pulumi/runtime/stack.js";
import * as state from "@pulumi/pulumi/runtime/state.js";
import { getProcessScope, type ProcessScope, runInProcessScope } from "../lib/process-scope.ts";
import { requireFromSdk } from "./sdk-dependencies.ts";

/** Declares resources, and returns the stack's outputs. */
export type ProgramFunction = () => Promise<unknown>;

export interface ProgramOptions extends Pick<ProcessScope, "cwd" | "projectDirectory" | "env"> {
  /** Ends the run without waiting for the program. */
  signal?: AbortSignal;
}

/** The SDK's declarations omit these members. */
const internals = { ...settings, ...state } as unknown as {
  withLocalStorage<T>(callback: () => T): T;
  grpcChannelOptions: grpc.ChannelOptions;
  waitForRPCs(): Promise<void>;
  signalAndWaitForShutdown(): Promise<void>;
};

/** Listens on a loopback port until the result is disposed. */
export async function serveProgram(
  program: ProgramFunction,
  options: ProgramOptions,
): Promise<AsyncDisposable & { address: string }> {
  const { Server, ServerCredentials } = requireFromSdk<typeof grpc>("@grpc/grpc-js");
  const server = new Server(internals.grpcChannelOptions);
  const disposal = new AbortController();
  const signal = AbortSignal.any([disposal.signal, ...(options.signal ? [options.signal] : [])]);
  server.addService(LanguageRuntimeService, createLanguageService(program, { ...options, signal }));
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", ServerCredentials.createInsecure());
  return {
    address: `127.0.0.1:${port}`,
    [Symbol.asyncDispose]: () => Promise.resolve([disposal.abort(), server.forceShutdown()]).then(() => {}),
  };
}

/** The handlers of `LanguageRuntimeService` that the engine needs for one operation. */
export function createLanguageService(
  program: ProgramFunction,
  options: ProgramOptions = { cwd: process.cwd(), env: { ...process.env } },
): grpc.UntypedServiceImplementation {
  // A failed program can still cause rejections after its run has ended, so the listener is never removed.
  if (!process.listeners("unhandledRejection").includes(routeRejection))
    process.on("unhandledRejection", routeRejection);
  type Reply = grpc.sendUnaryData<unknown>;
  return {
    getPluginInfo: (_: unknown, reply: Reply) => reply(null, new PluginInfo()),
    getRequiredPlugins: (_: unknown, reply: Reply) => reply(null, new GetRequiredPluginsResponse()),
    run: ({ request }: { request: RunRequest }, reply: Reply) =>
      void internals
        .withLocalStorage(() => runProgram(program, request, options))
        .then((isSuccess) =>
          // `bail` means that the error is in the engine's log already.
          reply(null, new RunResponse().setBail(!isSuccess)),
        ),
  };
}

/** Node calls this listener in the async context of the rejected promise. */
function routeRejection(reason: unknown): void {
  const scope = getProcessScope();
  if (scope) scope.onError(reason);
  // The rejection is the application's own, and would have ended the process without this listener.
  else if (process.listenerCount("unhandledRejection") === 1) throw reason;
}

/** Returns whether the program has succeeded. Never rejects. */
async function runProgram(program: ProgramFunction, request: RunRequest, options: ProgramOptions): Promise<boolean> {
  const { signal = new AbortController().signal, ...location } = options;
  configureRuntime(request);
  const errors = new Set<unknown>();
  const failure = Promise.withResolvers<void>();
  const onError = (error: unknown): void => {
    errors.add(error);
    failure.resolve();
  };
  using cleanup = new DisposableStack();
  cleanup.use(addAbortListener(signal, () => failure.resolve()));
  const hasFailed = (): boolean => errors.size > 0 || signal.aborted || log.hasErrors();
  const scope: ProcessScope = { ...location, onError, endListeners: [] };
  const runToEnd = async (): Promise<void> => {
    await runInPulumiStack(program);
    await waitUntilIdle();
    while (scope.endListeners.length > 0 && !hasFailed()) {
      await Promise.all(scope.endListeners.splice(0).map((listener) => listener()));
      await waitUntilIdle();
    }
    // After this call, the engine deletes the resources that the program has not declared.
    if (!hasFailed()) await internals.signalAndWaitForShutdown();
  };
  // A failed program can leave promises that never settle. The engine itself waits for the running operations.
  await Promise.race([runInProcessScope(scope, () => runToEnd().catch(onError)), failure.promise]);
  await setImmediate();
  const messages = new Set([...errors].flatMap((error) => formatError(error) ?? []));
  await Promise.all([...messages].map((message) => log.error(message)));
  return !hasFailed();
}

function configureRuntime(request: RunRequest): void {
  const [engineAddress = ""] = request.getArgsList();
  settings.resetOptions(
    request.getProject(),
    request.getStack(),
    request.getParallel(),
    engineAddress,
    request.getMonitorAddress(),
    request.getDryrun(),
    request.getOrganization(),
  );
  setAllConfig(Object.fromEntries(request.getConfigMap().toArray()), request.getConfigsecretkeysList());
}

/** Node reports unhandled rejections only when the microtask queue is empty. */
async function waitUntilIdle(): Promise<void> {
  await internals.waitForRPCs();
  await setImmediate();
  await internals.waitForRPCs();
}

/** Undefined for the errors that follow from a failure or a cancellation which the engine reports itself. */
function formatError(error: unknown): string | undefined {
  if (!(error instanceof Error)) return `Unhandled exception: ${inspect(error)}`;
  if (isGrpcError(error)) return undefined;
  const { message, stack, hideStack } = error as Error & { hideStack?: boolean };
  return hideStack || RunError.isInstance(error) ? message : `Unhandled exception: ${stack || message}`;
}
