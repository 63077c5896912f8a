// Builds the script that the shell reads from standard input. Unlike arguments, standard input appears in no process
// list and in no error of the provider. Unlike environment variables, it needs no AcceptEnv on an SSH host.
import { resolve } from "node:path";
import {
  type Connection,
  getKubeconfigPaths,
  loadKubeconfig,
  minifyKubeconfig,
  readKubeconfigFile,
} from "../../kubernetes/kubeconfig.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { quoteShellWord } from "../../lib/shell.ts";

interface ScriptSettings {
  run: string;
  env: Record<string, string | number | boolean>;
  dir?: string;
  timeout?: string;
}

/** The kubeconfigs of the command, as contents or as paths. */
export interface ClusterAccess {
  texts?: string[];
  paths?: string[];
  context: string;
}

export function buildScript(
  { run, env, dir, timeout }: ScriptSettings,
  access: ClusterAccess | undefined,
  showOutput: boolean,
): string {
  const quotedRun = quoteShellWord(run.replaceAll("\r\n", "\n"));
  // The provider's timeout would kill only the shell, and then wait for the shell's children.
  const runWithTimeout = (ms: number): string =>
    `runbook_run=${quotedRun} timeout -k 10 ${Math.ceil(ms / 1000)} sh -ec 'eval "$runbook_run"'`;
  const body = [
    ...Object.entries(env).map(([name, value]) => `export ${name}=${quoteShellWord(String(value))}`),
    ...(dir ? [`cd -- ${dir.startsWith("~/") ? `~/${quoteShellWord(dir.slice(2))}` : quoteShellWord(dir)}`] : []),
    timeout ? runWithTimeout(toMilliseconds(timeout)) : `eval ${quotedRun}`,
  ];
  const command = `(\nset -e\n${body.join("\n")}\n) </dev/null`;
  // The provider's error includes the output of a failed command, regardless of its `logging` input.
  const hiddenCommand = [
    `runbook_output=$( ${command} 2>/dev/null)`,
    "runbook_status=$?",
    `[ $runbook_status = 0 ] || { echo "The output is hidden, because it may contain a secret. To see it, set showOutput." >&2; exit $runbook_status; }`,
    `printf '%s\\n' "$runbook_output"`,
  ];
  return `${[...(access ? buildKubeconfigSetup(access) : []), ...(showOutput ? [command] : hiddenCommand)].join("\n")}\n`;
}

/** The first file in `KUBECONFIG` sets the current context, so the user's kubeconfig is never modified. */
function buildKubeconfigSetup({ texts = [], paths = [], context }: ClusterAccess): string[] {
  const contents = [JSON.stringify({ apiVersion: "v1", kind: "Config", "current-context": context }), ...texts];
  const files = contents.map((_, index) => `"$runbook_dir/${index}"`);
  return [
    // No trap runs after kill -9, so this deletes stale directories. A directory stays locked while any child process runs.
    'for runbook_old in "${TMPDIR:-/tmp}"/runbook-kubeconfig.*/0; do',
    '  [ -O "$runbook_old" ] && flock -n "${runbook_old%/0}" rm -rf "${runbook_old%/0}"',
    "done 2>/dev/null",
    'runbook_dir=$(mktemp -d "${TMPDIR:-/tmp}/runbook-kubeconfig.XXXXXX") || exit',
    'exec 9<"$runbook_dir"; flock 9 2>/dev/null',
    `trap 'rm -rf "$runbook_dir"' EXIT`,
    "trap 'exit 1' HUP INT TERM",
    ...contents.map((text, index) => `(umask 077; printf '%s\\n' ${quoteShellWord(text)} >${files[index]}) || exit`),
    `KUBECONFIG=${[...files, ...paths.map(quoteShellWord)].join(":")}; export KUBECONFIG`,
  ];
}

/** Undefined for a pod's service account, which the command's clients find without a kubeconfig. */
export async function getClusterAccess(connection: Connection, isRemote: boolean): Promise<ClusterAccess | undefined> {
  const { kubeconfig } = connection;
  const { context } = await loadKubeconfig(connection);
  if (context === undefined) return undefined;
  const paths = getKubeconfigPaths(kubeconfig).map((path) => resolve(path));
  const inlineTexts = kubeconfig && paths.length === 0 ? [kubeconfig] : [];
  if (!isRemote) return { texts: inlineTexts, paths, context };
  const fileTexts = await Promise.all(paths.map(readKubeconfigFile));
  return { texts: [await minifyKubeconfig([...inlineTexts, ...fileTexts], context)], context };
}
