// The SDK's generated messages and services work only with the SDK's own copies of gRPC and Protocol Buffers.
import { createRequire } from "node:module";
import type * as Grpc from "@grpc/grpc-js";

export const requireFromSdk = createRequire(createRequire(import.meta.url).resolve("@pulumi/pulumi")) as <Module>(
  specifier: string,
) => Module;

export const grpc = requireFromSdk<typeof Grpc>("@grpc/grpc-js");
