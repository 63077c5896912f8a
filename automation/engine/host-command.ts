// Decides whether the host process behaves like the engine's own language host and provider process for a stack.
import { existsSync, readFileSync } from "node:fs";
import { createRequire, findPackageJSON } from "node:module";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { findProjectFile, loadProject, type Project, readSettingsFile } from "../../config/project.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { findPulumi } from "./pulumi-version.ts";
import { hasDefaultProgram } from "./stack-file.ts";

interface HostCommand {
  /** The arguments of `node`, up to the script. */
  args: string[];
  cwd: string;
  env: Record<string, string>;
}

const DEFAULT_RUNTIME = { name: "nodejs", options: { typescript: false } };
/** The settings of Pulumi.yaml that select other plugins, or another source of the config. */
const UNSUPPORTED_SETTINGS = ["plugins", "packages", "environment"];
/** The variables that change how the engine starts, traces or authenticates its plugins, and the switch of this package. */
const UNSUPPORTED_VARIABLE = /^(PULUMI_(DEBUG_|GRPC_AUTH|LANGUAGE_NODEJS_|NODEJS_|OTEL_)|RUNBOOKS_SEPARATE_PROCESSES$)/;
/** Only the engine's language host tells the engine to install their plugins before the run. */
const UPSTREAM_PACKAGES = ["@pulumi/kubernetes", "@pulumi/command"];

/** Returns undefined if the engine must start the processes itself. The engine also reports every unreadable file. */
export async function findHostCommand(
  cwd: string,
  stackFilePath: string,
  env: NodeJS.ProcessEnv,
): Promise<HostCommand | undefined> {
  if (Object.keys(env).some((name) => env[name] && UNSUPPORTED_VARIABLE.test(name))) return undefined;
  try {
    const project = await loadProject(cwd);
    const settings = await readSettingsFile(findProjectFile(project.directory) ?? "");
    if (!isDeepStrictEqual(settings.runtime, DEFAULT_RUNTIME) || UNSUPPORTED_SETTINGS.some((key) => key in settings))
      return undefined;
    if (!hasDefaultProgram(project) || !hasSelfManagedBackend(project, cwd, env)) return undefined;
    // In a CommonJS package, the engine's language host loads the program differently.
    if (readJsonFile(findPackageJSON(".", project.main) ?? "").type !== "module") return undefined;
    // The engine passes the variables of a Pulumi ESC environment only to the processes that it starts.
    const { environment } = await readSettingsFile(stackFilePath);
    if (environment || UPSTREAM_PACKAGES.some((name) => resolveModule(name, project.main))) return undefined;
    // The project's copy of the package can be another release than the CLI.
    const script = join(dirname(createRequire(project.main).resolve("pulumi-runbooks/provider")), "host.cjs");
    if (!existsSync(script)) return undefined;
    return {
      args: [...getProbeArgs(env), script],
      cwd: dirname(project.main),
      env: { PULUMI_PROJECT: project.name, PULUMI_NODEJS_PROJECT: project.name },
    };
  } catch {
    return undefined;
  }
}

/** Pulumi Cloud can store a stack's config and environment remotely, and would tag the stack with the runtime `client`. */
function hasSelfManagedBackend({ backend }: Project, cwd: string, env: NodeJS.ProcessEnv): boolean {
  const credentialsDirectory = env.PULUMI_CREDENTIALS_PATH || env.PULUMI_HOME || join(homedir(), ".pulumi");
  const url =
    env.PULUMI_BACKEND_URL ||
    (isPlainObject(backend) && backend.url) ||
    readJsonFile(resolve(cwd, credentialsDirectory, "credentials.json")).current;
  return typeof url === "string" && /^(file|s3|gs|azblob|postgres):/.test(url);
}

/** The sandbox's pinned engine is too old for Node 26, so each of its gRPC servers needs the sandbox's workaround. */
function getProbeArgs(env: NodeJS.ProcessEnv): string[] {
  const pulumi = findPulumi(env);
  return pulumi?.isPinned ? ["--require", join(pulumi.directory, "../host/readiness-probe.cjs")] : [];
}

function resolveModule(specifier: string, parentPath: string): string | undefined {
  try {
    return createRequire(parentPath).resolve(specifier);
  } catch {
    return undefined;
  }
}

function readJsonFile(path: string): Record<string, unknown> {
  return JSON.parse(readFileSync(path, "utf8")) as Record<string, unknown>;
}
