// Runs a stack file's program under Pulumi's mocks, and prints each resource in the order of registration.
// The argument is { sections, secret, stored } as JSON, where `secret` lists section names.
// If IS_DESTROY_PREVIEW is set, the program runs as in the preview of `runbook destroy`.
import { join } from "node:path";
import * as pulumi from "@pulumi/pulumi";
import { declareStack } from "../../dist/components/index.cjs";
import { formatDiagnostics } from "../../lib/diagnostics.ts";
import { decodeMessages } from "../../pulumi/message-codec.ts";
import { REQUEST_FILE_VARIABLE } from "../../pulumi/protocol.ts";
import { mockRuntime } from "./mocked-runtime.ts";

if (process.env.IS_DESTROY_PREVIEW) {
  process.env[REQUEST_FILE_VARIABLE] = join(import.meta.dirname, "destroy-preview-request.json");
  process.on("uncaughtException", (error) => {
    const diagnostics = decodeMessages(error.message).flatMap((message) => message.diagnostics);
    console.error(formatDiagnostics(diagnostics) || error);
    process.exit(1);
  });
}

const { sections, secret = [], stored } = JSON.parse(process.argv[2]);
const config = Object.entries(sections).map(([name, value]) => [`runbooks:${name}`, JSON.stringify(value)]);
pulumi.runtime.setAllConfig(
  Object.fromEntries(config),
  secret.map((name) => `runbooks:${name}`),
);
await mockRuntime((resource) => console.log(JSON.stringify(resource)), stored);
await declareStack();
