// Runs a kubeconfig's credential plugin.
import { execFile } from "node:child_process";
import { resolve } from "node:path";
import { isatty } from "node:tty";
import { promisify } from "node:util";
import { parseJson } from "../lib/json.ts";
import { getEnvironment } from "../lib/process-scope.ts";
import type { Credential } from "./credential-cache.ts";
import type { ExecConfig, KubeconfigCluster } from "./kubeconfig-schema.ts";

interface ClusterInfo {
  cluster: KubeconfigCluster;
  ca: string | undefined;
}

const CONFIG_EXTENSION = "client.authentication.k8s.io/exec";

/**
 * The plugin gets no input, because several processes of one run may start it. Errors include neither its arguments nor
 * its standard output, because both can contain secrets.
 */
export async function runExecPlugin(
  { apiVersion, command, args = [], env = [], installHint, interactiveMode, provideClusterInfo }: ExecConfig,
  directory: string,
  clusterInfo: ClusterInfo,
  signal?: AbortSignal,
): Promise<Credential> {
  // Such a plugin usually needs no input once it has cached a login.
  const inputHint =
    interactiveMode === "Always" ? " (interactiveMode is Always, but a run has no input: log in first)" : "";
  const createError = (cause: string): Error => new Error(`the credential plugin ${command} ${cause}${inputHint}`);
  const spec = { interactive: false, cluster: provideClusterInfo ? buildExecCluster(clusterInfo) : undefined };
  const variables = Object.fromEntries(env.map(({ name, value = "" }) => [name, value]));
  const execInfo = JSON.stringify({ apiVersion, kind: "ExecCredential", spec });
  const options = { env: { ...getEnvironment(), ...variables, KUBERNETES_EXEC_INFO: execInfo }, signal };
  const run = promisify(execFile)(command.includes("/") ? resolve(directory, command) : command, args, options);
  run.child.stdin?.end();
  // A device-code login prints its instructions there.
  if (isatty(2)) run.child.stderr?.pipe(process.stderr);
  const { stdout } = await run.catch(({ code, stderr }: { code?: string | number; stderr?: string }) => {
    if (code === "ENOENT") throw createError(`is not installed. ${installHint ?? ""}`.trim());
    throw createError(`failed: ${stderr?.trim() || code}`);
  });
  const { status } = (parseJson(stdout) ?? {}) as { status?: Credential };
  // Without this check, the run would continue as the anonymous user.
  if (!status?.token && !status?.clientCertificateData) throw createError("printed no token and no certificate");
  return status;
}

function buildExecCluster({ cluster, ca }: ClusterInfo): object {
  return {
    server: cluster.server,
    "tls-server-name": cluster["tls-server-name"],
    "insecure-skip-tls-verify": cluster["insecure-skip-tls-verify"] || undefined,
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    "proxy-url": cluster["proxy-url"],
    "disable-compression": cluster["disable-compression"] || undefined,
    "min-connection-pool-size": cluster["min-connection-pool-size"],
    config: cluster.extensions?.find(({ name }) => name === CONFIG_EXTENSION)?.extension ?? null,
  };
}
