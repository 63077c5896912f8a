// The `pulumi` commands other than preview, up and destroy, and the repairs after a killed run.
import { existsSync, globSync, mkdtempDisposableSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { getShortStackName, loadProject, readSettingsFile } from "../../config/project.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { type SpawnOptions, spawnPulumi } from "../../pulumi/spawn.ts";
import { DYNAMIC_TYPE_PREFIX } from "../../pulumi/stored-properties.ts";

export interface StackOptions {
  /** Default: the selected stack. */
  stack?: string;
  cwd: string;
  configFile?: string;
  /** Added to the environment of each `pulumi` process. */
  env?: Record<string, string>;
  /** For a new stack whose stack file names none. */
  secretsProvider?: string;
  /** Receives a description of each change to the backend that recovers from a killed run. */
  onRepair?: (message: string) => void;
  /** Shared by the operations of one command, so that they run `pulumi whoami` once. */
  loginCache?: { backendUrl?: Promise<string> };
}

/** The environment variables that hold a path, which may be relative to the project. */
const PATH_VARIABLE =
  /^PULUMI_(HOME|CREDENTIALS_PATH|CONFIG_PASSPHRASE_FILE)$|^(AWS_\w+_FILE|GOOGLE_APPLICATION_CREDENTIALS)$/;

export function getStackFlags({ stack, configFile }: Partial<StackOptions>): string[] {
  return [...(stack ? [`--stack=${stack}`] : []), ...(configFile ? [`--config-file=${configFile}`] : [])];
}

/** Returns the command's standard output, or throws a RunbookError. */
export async function runPulumi(
  args: string[],
  options: SpawnOptions & StackOptions,
  mayRepair = true,
): Promise<string> {
  const { status, stdout, stderr } = await spawnPulumi(args, options);
  if (status === "succeeded") return stdout;
  if (status === "notInstalled") throwPulumiMissing();
  const failure = classifyFailure(stderr);
  if (failure === "emptyBackendFile" && mayRepair && (await repairFileBackend(options)))
    return runPulumi(args, options, false);
  // The other lines of the output can contain the stack's secrets.
  const message = `pulumi failed: ${/^error: (.*)/m.exec(stderr)?.[1] ?? "it reported no error message"}`;
  if (failure === "stackMissing") throwError("engine/stack-missing", message, "Check --stack and --cwd.");
  throwError("engine/failed", message, "Check --stack, --cwd and Pulumi's login, then run again.");
}

export function throwPulumiMissing(): never {
  throwError("engine/not-installed", "pulumi is not on PATH.", "Install it: https://www.pulumi.com/docs/install/");
}

/** Recognizes the errors in Pulumi's `output` that the CLI can repair. */
export function classifyFailure(output: string): "stackMissing" | "emptyBackendFile" | undefined {
  if (/failed to load checkpoint: EOF|^error: unexpected end of JSON input/m.test(output)) return "emptyBackendFile";
  return output.includes("no stack named") ? "stackMissing" : undefined;
}

/** Creates a stack that has a stack file. A misspelled name has none, which is an error. */
export async function createStack(options: StackOptions, { shouldSelect }: { shouldSelect: boolean }): Promise<void> {
  const environment = getEnvironment(options);
  const { stack = environment.PULUMI_STACK ?? "", cwd, configFile, secretsProvider } = options;
  const project = await loadProject(cwd);
  const path = configFile ?? project.getStackFilePath(stack);
  if (!configFile && !existsSync(path)) {
    const message = `There is no stack "${stack}", and no ${path} to create it from.`;
    throwError("engine/stack-missing", message, "Check --stack, write that file, or pass --config-file.", stack);
  }
  // `stack init` has no --config-file, and rewrites the stack file of its project, so it runs in a temporary project.
  const encryption = getEncryptionSettings(await readSettingsFile(path));
  const backendDirectory = await getBackendDirectory(options);
  const env = { ...options.env };
  if (backendDirectory) env.PULUMI_BACKEND_URL = `file://${backendDirectory}`;
  for (const [name, value] of Object.entries(environment))
    if (value && PATH_VARIABLE.test(name)) env[name] = resolve(cwd, value);
  using directory = mkdtempDisposableSync(join(tmpdir(), "runbook-project-"));
  const { name, backend } = project;
  writeFileSync(join(directory.path, "Pulumi.yaml"), JSON.stringify({ name, runtime: "nodejs", backend }));
  writeFileSync(join(directory.path, `Pulumi.${getShortStackName(stack)}.yaml`), JSON.stringify(encryption));
  const flags = ["--no-select", `--stack=${stack}`, `--cwd=${directory.path}`];
  if (secretsProvider && !encryption.secretsprovider) flags.push(`--secrets-provider=${secretsProvider}`);
  await runPulumi(["stack", "init", ...flags], { ...options, env });
  if (shouldSelect) await runPulumi(["stack", "select", `--stack=${stack}`], options);
}

/** The keys of a stack file that configure its secrets provider. */
export function getEncryptionSettings(settings: object): Record<string, string> {
  return Object.fromEntries(
    Object.entries(settings).filter(([key]) => ["secretsprovider", "encryptedkey", "encryptionsalt"].includes(key)),
  );
}

export async function getBackendUrl(options: StackOptions): Promise<string> {
  const url = getEnvironment(options).PULUMI_BACKEND_URL;
  if (url) return url;
  const { loginCache = {} } = options;
  return (loginCache.backendUrl ??= runPulumi(["whoami", "--json"], options, false).then(
    (output) => (JSON.parse(output) as { url: string }).url,
    (error: unknown) => {
      loginCache.backendUrl = undefined;
      throw error;
    },
  ));
}

/** The absolute path of a `file://` backend, followed by the URL's query if it has one. */
async function getBackendDirectory(options: StackOptions): Promise<string | undefined> {
  // Pulumi uses the account's home directory, not $HOME.
  const path = /^file:\/\/(.*)/.exec(await getBackendUrl(options))?.[1]?.replace(/^~/, () => userInfo().homedir);
  return path === undefined ? undefined : resolve(options.cwd, path);
}

/** The `.pulumi` directory of a `file://` backend. */
export async function getFileBackendRoot(options: StackOptions): Promise<string | undefined> {
  const directory = await getBackendDirectory(options);
  return directory && join(fileURLToPath(`file://${directory}`), ".pulumi");
}

export function deleteBackendFile(path: string, reason: string, { onRepair }: StackOptions): void {
  if (!existsSync(path)) return;
  rmSync(path, { force: true });
  onRepair?.(`Deleted ${path}: ${reason}.`);
}

function getEnvironment({ env }: StackOptions): NodeJS.ProcessEnv {
  return { ...process.env, ...env };
}

export async function getSelectedStack(options: StackOptions): Promise<string> {
  return getEnvironment(options).PULUMI_STACK ?? (await runPulumi(["stack", "--show-name"], options)).trim();
}

/**
 * Removes the empty files that a killed engine can leave in a file backend: the attributes of a checkpoint, and the
 * temporary file of a lock. The state is complete without them. Returns false for another type of backend.
 */
export async function repairFileBackend(options: StackOptions): Promise<boolean> {
  const root = await getFileBackendRoot(options);
  if (root === undefined) return false;
  for (const file of globSync(["stacks/**/*.attrs", "locks/**/*.tmp"], { cwd: root }).map((name) => join(root, name)))
    if (statSync(file, { throwIfNoEntry: false })?.size === 0)
      deleteBackendFile(file, "an empty file of a killed engine", options);
  // The result is true even without an empty file, because another stack of the same rollout may have removed it.
  return true;
}

/**
 * Every step is idempotent, so its pending operation can be dropped. An import drops all pending operations, so it is
 * skipped if an upstream provider has one: that operation may have created an object, which the user must look for.
 */
export async function dropPendingOperations(options: StackOptions): Promise<void> {
  const { stack } = options;
  const flags = getStackFlags({ stack });
  const state = await runPulumi(["stack", "export", ...flags], options);
  const { deployment } = JSON.parse(state) as { deployment: { pending_operations?: { resource: { type: string } }[] } };
  if (!deployment.pending_operations?.every(({ resource }) => resource.type.startsWith(DYNAMIC_TYPE_PREFIX))) return;
  await runPulumi(["stack", "import", ...flags], { ...options, input: state });
  options.onRepair?.(`Dropped the pending operations of a killed run from the state of ${stack ?? "the stack"}.`);
}

export async function readOutputs(options: StackOptions, showSecrets: boolean): Promise<unknown> {
  const flags = [...getStackFlags({ stack: options.stack }), ...(showSecrets ? ["--show-secrets"] : [])];
  return JSON.parse(await runPulumi(["stack", "output", "--json", ...flags], options));
}
