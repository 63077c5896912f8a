// Converts the workspace of an Automation API stack to the options of the engine.
import { statSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, dirname, join, resolve } from "node:path";
import type { Stack } from "@pulumi/pulumi/automation/index.js";
import { loadProject } from "../../config/project.ts";
import { getCachePath } from "../../lib/home.ts";
import type { EngineRun } from "../engine/event-stream.ts";
import type { StackOptions } from "../engine/workspace.ts";

export function toStackOptions(stack: Stack): StackOptions {
  if (typeof (stack as Partial<Stack> | undefined)?.workspace?.workDir !== "string")
    throw new TypeError("The argument stack is not a Stack. Pass `await LocalWorkspace.createOrSelectStack(...)`.");
  const { workDir, pulumiHome, envVars, pulumiCommand, secretsProvider, program } = stack.workspace;
  const env: Record<string, string> = {
    NODE_COMPILE_CACHE: process.env.NODE_COMPILE_CACHE ?? getCachePath("node"),
    ...(pulumiHome && { PULUMI_HOME: pulumiHome }),
    ...envVars,
  };
  const getVariable = (name: string): string[] => [env[name] ?? process.env[name] ?? []].flat();
  // As in the Automation API, the engine also finds its plugins in the command's directory.
  if (pulumiCommand.command.includes("/"))
    env.PATH = [dirname(resolve(pulumiCommand.command)), ...getVariable("PATH")].join(delimiter);
  // The provider runs in the workspace, which need not have the packages that an inline program has imported.
  if (program) env.NODE_PATH = [...getVariable("NODE_PATH"), ...listPackageDirectories()].join(delimiter);
  return { stack: stack.name, cwd: resolve(workDir), env, secretsProvider, loginCache: {} };
}

/** The `node_modules` directories of this package, and of the main script, from which this package may be a symlink. */
function listPackageDirectories(): Set<string> {
  const importers = [import.meta.url, resolve(process.argv[1] ?? join(".", "index.js"))];
  return new Set(importers.flatMap((importer) => createRequire(importer).resolve.paths("pulumi-runbooks") ?? []));
}

/** Undefined for a local program. */
export function createProgramHost(stack: Stack, signal: AbortSignal): EngineRun["hostProgram"] {
  const { program, workDir } = stack.workspace;
  if (!program) return undefined;
  return async (env) => {
    const { serveProgram } = await import("../../pulumi/language-server.ts");
    const { main, directory } = await loadProject(workDir);
    // The engine starts the provider in the same directory, so both resolve a relative path to the same file.
    const cwd = statSync(main, { throwIfNoEntry: false })?.isDirectory() ? main : dirname(main);
    return serveProgram(program, { cwd, projectDirectory: directory, env: { ...process.env, ...env }, signal });
  };
}
