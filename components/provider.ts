// The entry point `pulumi-runbooks/provider`, which the stub in Pulumi's state loads.
import { flushCompileCache } from "node:module";
import { RunbookProvider } from "../pulumi/provider.ts";
import { RunContext } from "../pulumi/run-context.ts";
import { loadStep, SECTIONS } from "./registry.ts";

export const provider = new RunbookProvider(new RunContext(), SECTIONS, loadStep);

// Node writes the cache when it exits, but the engine kills the provider's process.
setImmediate(flushCompileCache);
