// Runs a preview, an update or a destroy, and streams the engine's events. The Automation API would start four more
// `pulumi` processes for each operation, and would deliver a terminal's Ctrl-C to the engine twice.
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { getCompileCacheDir } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { EngineEvent } from "@pulumi/pulumi/automation/index.js";
import { parseJson } from "../../lib/json.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { REQUEST_FILE_VARIABLE, type RunRequest } from "../../pulumi/protocol.ts";
import { spawnPulumi } from "../../pulumi/spawn.ts";
import { type ConfigCopy, copyStackConfig, saveEncryptionSettings } from "./config-copy.ts";
import { startHostProcess } from "./host-process.ts";
import type { SpareHosts } from "./spare-hosts.ts";
import { getStackFlags, type StackOptions, throwPulumiMissing } from "./workspace.ts";

export type EngineVerb = "preview" | "up" | "destroy";

export interface EngineResult {
  status: "succeeded" | "failed" | "killed" | "interrupted";
  /** The engine's output outside its events, such as the reason why it could not start. */
  stderr: string;
}

/** A language server that runs the program in place of the engine's own language host. */
interface ProgramHost extends AsyncDisposable {
  /** The value of the engine's `--client` flag. */
  address: string;
}

export interface EngineRun {
  request: RunRequest;
  /** Must not throw. */
  onEvent: (event: EngineEvent) => void;
  /** Interrupts the engine, whose provider then restores its overrides. */
  signal?: AbortSignal;
  /** Further arguments of `pulumi`. */
  flags?: string[];
  /** Set for an inline program. `env` has the variables that the engine gets in addition to those of this process. */
  hostProgram?: (env: Record<string, string>) => Promise<ProgramHost>;
  /** Set in a rollout. */
  spareHosts?: SpareHosts;
}

/**
 * A preview never writes the stack file. The other verbs only append missing encryption settings to it. Several calls
 * can be concurrent: this function changes no state of the process, and prints nothing.
 */
export async function runEngine(verb: EngineVerb, options: StackOptions, run: EngineRun): Promise<EngineResult> {
  const { request, onEvent, signal = new AbortController().signal, flags = [], hostProgram } = run;
  using directory = mkdtempDisposableSync(join(tmpdir(), "runbook-"));
  const copy = await copyStackConfig(options, directory.path);
  const env = writeRequest(directory.path, request, options);
  await using inlineHost = verb === "destroy" ? undefined : await hostProgram?.(env);
  // An unknown flag could change the config or the plugins.
  const mayHost = copy && !hostProgram && flags.length === 0;
  await using host = mayHost ? await startHostProcess(verb, options.cwd, copy.path, env, run.spareHosts) : undefined;
  if (signal.aborted) return { status: "interrupted", stderr: "" };

  const onLine = (line: string): void => {
    // The last line of a killed engine can be incomplete.
    const event = parseJson(line);
    if (isPlainObject(event)) onEvent(event as unknown as EngineEvent);
  };
  const defaultFlags = request.defersCheckpoints ? [`--parallel=${getParallelism(env)}`] : [];
  const args = [...getEngineArgs(verb, options, copy, inlineHost ?? host), ...defaultFlags, ...flags];
  const { status, stderr: engineStderr } = await spawnPulumi(args, {
    cwd: options.cwd,
    env: { ...env, ...host?.engineEnv },
    stream: { onLine, signal },
    livenessPipe: host?.livenessPipe,
  });
  if (status === "notInstalled") throwPulumiMissing();
  const stderr = [engineStderr, await host?.stop()].filter(Boolean).join("\n");
  if (copy && verb !== "preview") await saveEncryptionSettings(copy);
  return {
    status: status !== "succeeded" && signal.aborted ? "interrupted" : status,
    stderr: copy ? stderr.replaceAll(copy.path, () => copy.originalPath) : stderr,
  };
}

/** Writes the request file in `directory`, and returns the variables that the engine, the program and the provider get. */
function writeRequest(directory: string, request: RunRequest, options: StackOptions): Record<string, string> {
  const requestFile = join(directory, "runbook-request");
  // The program checks the scalars in the original file, because the engine may have rewritten the copy by then.
  writeFileSync(requestFile, JSON.stringify({ ...request, configFile: options.configFile } satisfies RunRequest));
  const cacheDirectory = getCompileCacheDir();
  return {
    ...(cacheDirectory && { NODE_COMPILE_CACHE: dirname(cacheDirectory) }),
    ...options.env,
    [REQUEST_FILE_VARIABLE]: requestFile,
    PULUMI_ENABLE_STREAMING_JSON_PREVIEW: "true",
    // An inherited value would skip checkpoints without the program's check that the state has every undo.
    PULUMI_SKIP_CHECKPOINTS: request.defersCheckpoints ? "true" : "",
  };
}

/** By default, an old engine starts all steps of a large stack at once, and a new one only four for each core. */
function getParallelism(env: Record<string, string>): number {
  return Number(env.PULUMI_PARALLEL ?? process.env.PULUMI_PARALLEL) || 128;
}

function getEngineArgs(verb: EngineVerb, options: StackOptions, copy?: ConfigCopy, host?: ProgramHost): string[] {
  // The program's preflight makes every check before the first write, so the engine needs no preview of its own.
  const command = verb === "preview" ? [verb] : [verb, "--yes", "--skip-preview"];
  const clientFlags = host && verb !== "destroy" ? [`--client=${host.address}`] : [];
  return [
    ...command,
    "--json",
    "--color=never",
    ...getStackFlags({ ...options, configFile: copy?.path }),
    ...clientFlags,
  ];
}
