// The gRPC servers of the host process.
import type { Server as Listener } from "node:net";
import { inspect } from "node:util";
import type { handleUnaryCall, ServiceDefinition, UntypedServiceImplementation } from "@grpc/grpc-js";
import { LanguageRuntimeService } from "@pulumi/pulumi/proto/language_grpc_pb.js";
import type { RunRequest } from "@pulumi/pulumi/proto/language_pb.js";
import { ResourceProviderService } from "@pulumi/pulumi/proto/provider_grpc_pb.js";
import * as settings from "@pulumi/pulumi/runtime/settings.js";
import { getProcessScope } from "../lib/process-scope.ts";
import { EngineLog } from "./engine-log.ts";
import { createLanguageService, type ProgramFunction } from "./language-server.ts";
import { createProviderHandlers, type ProviderHandler } from "./provider-service.ts";
import { grpc } from "./sdk-dependencies.ts";
import { dropDebugMessages } from "./sdk.ts";

/** Serves `program` and the dynamic providers, and takes over the output and the uncaught errors of the process. */
export function serveEngine(listeners: Record<"language" | "provider", Listener>, program: ProgramFunction): void {
  const log = new EngineLog();
  log.captureStream(process.stdout);
  log.captureStream(process.stderr);
  // An error of the program fails the run. As in the SDK's provider process, any other error is only logged.
  process.on("uncaughtException", (error) => (getProcessScope()?.onError ?? logError)(error));
  // The engine interrupts the process group of a plugin that it closes.
  process.on("exit", () => process.on("SIGINT", () => {}).kill(-process.pid, "SIGINT"));
  // The CLI shows no debug message.
  dropDebugMessages(/^/);

  const language = createLanguageService(program);
  const run: handleUnaryCall<RunRequest, unknown> = (call, respond) => {
    log.connect(call.request.getArgsList()[0] ?? "");
    (language.run as typeof run)(call, (...args) => void log.flush().then(() => respond(...args)));
  };
  serve(listeners.language, LanguageRuntimeService, { ...language, run });
  const handlers = Object.entries(createProviderHandlers(process.env.PULUMI_PROJECT ?? "", log));
  const provider = Object.fromEntries(handlers.map(([name, handler]) => [name, toUnaryCall(handler, log)]));
  serve(listeners.provider, ResourceProviderService, provider);
}

function logError(error: unknown): void {
  console.error(error instanceof Error ? error.stack || error.message : inspect(error));
}

function serve(listener: Listener, service: ServiceDefinition, implementation: UntypedServiceImplementation): void {
  const server = new grpc.Server((settings as { grpcChannelOptions?: object }).grpcChannelOptions);
  server.addService(service, implementation);
  const injector = server.createConnectionInjector(grpc.ServerCredentials.createInsecure());
  listener.on("connection", (socket) => injector.injectConnection(socket));
}

/** The response follows the handler's output, because the engine may exit right after the response. */
function toUnaryCall(handler: ProviderHandler, log: EngineLog): handleUnaryCall<unknown, unknown> {
  return ({ request }, respond) =>
    void Promise.try(handler, request as never)
      .catch((error: unknown) => {
        // The response has only the message. An expected error has an empty stack.
        if (error instanceof Error && error.stack) logError(error);
        throw error;
      })
      .finally(() => log.flush())
      .then((response) => respond(null, response), respond);
}
