// Reads and reconfigures an HAProxy process on this machine or over SSH.
import { hash } from "node:crypto";
import pRetry from "p-retry";
import type { RunbookError } from "../../lib/diagnostics.ts";
import { createIoError } from "../../lib/io-errors.ts";
import { type ProgramOptions, type ProgramResult, runProgram } from "../../lib/process.ts";
import { quoteShellWord } from "../../lib/shell.ts";

export interface HAProxyTarget {
  configFile: string;
  masterSocket: string;
  sudo: boolean;
  ssh?: string;
  identityFile?: string;
  knownHostsFile?: string;
}

/** A row of `show stat`. */
export interface ServerStats {
  proxy: string;
  server: string;
  status: string;
  checkStatus: string;
  connectionCount: number;
}

export interface LoadBalancer {
  /** Decoded as Latin-1, which preserves every byte. */
  config: string;
  hostAddresses: string[];
  /** Absent if the master socket does not respond. `socketError` then has the cause. */
  stats?: ServerStats[];
  socketError: string;
}

type ScriptOptions = ProgramOptions & { args?: string[] };
type ReloadCounts = { total: number; failed: number };
type ConfigUpdate = { haproxy: HAProxyTarget; oldConfig: string; newConfig: string; reloads: boolean };
export type LoadBalancerChange = ConfigUpdate | { haproxy: HAProxyTarget; commands: string[] };

const SEPARATOR = "--pulumi-runbooks--";
const RELOAD_RETRY_OPTIONS = { retries: Infinity, minTimeout: 50, maxTimeout: 500, maxRetryTime: 30_000 };

const SSH_OPTIONS = ["BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=20", "ServerAliveInterval=10"];
const SCRIPT_PRELUDE = 'PATH="$PATH:/usr/sbin:/sbin"; file=$1; socket=$2; shift 2; ';
const SOCKET_SCRIPT = 'socat -t 10 - "UNIX-CONNECT:$socket"';
const OBSERVE_SCRIPT = `base64 <"$file" || exit; echo ${SEPARATOR}; ip -o -4 address; echo ${SEPARATOR}; echo '@1 show stat' | ${SOCKET_SCRIPT}; :`;
/** The arguments are the checksums of the old and the new config, and a non-empty string to validate the new config. */
const WRITE_SCRIPT = `set -e
file=$(readlink -f -- "$file"); temporary="$file.pulumi-runbooks"; trap 'rm -f "$temporary"' EXIT
cp -p "$file" "$temporary"; cat >"$temporary"
[ "$(sha256sum <"$temporary")" = "$2  -" ] || { echo "the new config was truncated" >&2; exit 1; }
[ -z "$3" ] || haproxy -c -q -f "$temporary" || haproxy -c -f "$temporary" >&2
[ "$(sha256sum <"$file")" = "$1  -" ] || { echo "the file was modified concurrently" >&2; exit 1; }
sync "$temporary"; mv "$temporary" "$file"`;

const connectedTargets = new WeakSet<HAProxyTarget>();

/** After `target` has responded once, an unresponsive socket throws, so that the caller can retry during a restart. */
export async function observeLoadBalancer(target: HAProxyTarget, signal: AbortSignal): Promise<LoadBalancer> {
  const { isOk, stdout, stderr } = await runScript(target, OBSERVE_SCRIPT, { signal });
  const hint = "Check loadBalancer: the file and its permissions, and for SSH the login and the known host key.";
  if (!isOk) throw createIoError("haproxy/unreachable", `read ${describeConfigFile(target)}`, stderr, hint);
  const [encodedConfig = "", interfaces = "", csv = ""] = stdout.split(SEPARATOR);
  const [stats, socketError] = [parseStats(csv.trim()), stderr || csv];
  if (stats) connectedTargets.add(target);
  else if (connectedTargets.has(target)) throw createSocketError(target, socketError);
  const config = Buffer.from(encodedConfig, "base64").toString("latin1");
  return { config, hostAddresses: interfaces.match(/(?<=inet )[\d.]+/g) ?? [], stats, socketError };
}

export function describeConfigFile({ configFile, ssh }: HAProxyTarget): string {
  return ssh ? `${configFile} on ${ssh}` : configFile;
}

export function createSocketError({ masterSocket }: HAProxyTarget, cause: string): RunbookError {
  const hint = "Run HAProxy 2.5 or later with -W and -S, install socat, and check loadBalancer.masterSocket and sudo.";
  return createIoError("haproxy/unreachable", `query HAProxy at ${masterSocket}`, cause, hint);
}

export async function applyLoadBalancerChange(change: LoadBalancerChange, signal: AbortSignal): Promise<void> {
  if (!("commands" in change))
    return change.reloads ? updateAndReload(change, signal) : writeConfig(change, true, signal);
  for (const command of change.commands) {
    const response = await sendCommand(change.haproxy, `@1 ${command}`, signal);
    if (response) throw createIoError("haproxy/update-failed", `run the HAProxy command "${command}"`, response);
  }
}

async function updateAndReload(update: ConfigUpdate, signal: AbortSignal): Promise<void> {
  const { haproxy, oldConfig, newConfig } = update;
  const before = await readReloadCounts(haproxy, signal);
  await writeConfig(update, true, signal);
  // The master closes the connection when it reloads, so the result of this command is ignored.
  await runScript(haproxy, `echo reload | ${SOCKET_SCRIPT}`, { signal });
  const readFailedCount = async (): Promise<number> => {
    const { total, failed } = await readReloadCounts(haproxy, signal);
    if (total !== before.total) return failed;
    throw createIoError("haproxy/update-failed", "reload HAProxy", "the master process has not reloaded");
  };
  if ((await pRetry(readFailedCount, { ...RELOAD_RETRY_OPTIONS, signal })) === 0) return;
  // The new config would prevent HAProxy's next start.
  await writeConfig({ ...update, oldConfig: newConfig, newConfig: oldConfig }, false, signal);
  const hint = "Check HAProxy's log. Typically, another process listens on port 6443, 22623, 80 or 443.";
  throw createIoError("haproxy/update-failed", "reload HAProxy", "the previous config is restored and running", hint);
}

async function writeConfig(update: ConfigUpdate, validates: boolean, signal: AbortSignal): Promise<void> {
  const [oldBytes, input] = [Buffer.from(update.oldConfig, "latin1"), Buffer.from(update.newConfig, "latin1")];
  const args = [hash("sha256", oldBytes), hash("sha256", input), validates ? "validate" : ""];
  const { isOk, stderr } = await runScript(update.haproxy, WRITE_SCRIPT, { args, input, signal });
  const cause = stderr.replace(/^\[(NOTICE|WARNING)\].*/gm, "");
  if (!isOk) throw createIoError("haproxy/update-failed", `update ${describeConfigFile(update.haproxy)}`, cause);
}

async function readReloadCounts(target: HAProxyTarget, signal: AbortSignal): Promise<ReloadCounts> {
  const response = await sendCommand(target, "show proc", signal);
  const match = / master +(\d+) +\[failed: (\d+)\]/.exec(response);
  if (!match) throw createSocketError(target, response);
  return { total: Number(match[1]), failed: Number(match[2]) };
}

async function sendCommand(target: HAProxyTarget, command: string, signal: AbortSignal): Promise<string> {
  const { isOk, stdout, stderr } = await runScript(target, SOCKET_SCRIPT, { input: `${command}\n`, signal });
  if (!isOk) throw createSocketError(target, stderr);
  return stdout.trim();
}

function runScript(target: HAProxyTarget, script: string, options: ScriptOptions): Promise<ProgramResult> {
  const { ssh, sudo, identityFile, knownHostsFile, configFile, masterSocket } = target;
  const shellArgs = ["-c", SCRIPT_PRELUDE + script, "sh", configFile, masterSocket, ...(options.args ?? [])];
  const [command, commandArgs] = sudo ? ["sudo", ["-n", "sh", ...shellArgs]] : ["sh", shellArgs];
  if (!ssh) return runProgram(command, commandArgs, options);
  const flags = SSH_OPTIONS.map((option) => `-o${option}`);
  if (knownHostsFile) flags.push(`-oUserKnownHostsFile=${JSON.stringify(knownHostsFile)}`);
  if (identityFile) flags.push("-i", identityFile);
  const remoteCommand = [command, ...commandArgs].map(quoteShellWord).join(" ");
  return runProgram("ssh", [...flags, "--", `ssh://${ssh}`, remoteCommand], options);
}

function parseStats(csv: string): ServerStats[] | undefined {
  if (!csv.startsWith("# pxname")) return undefined;
  const [columns = [], ...rows] = csv.split("\n").map((line) => line.split(","));
  return rows.map((cells) => {
    const getCell = (column: string): string => cells[columns.indexOf(column)] ?? "";
    const connectionCount = Number(getCell("scur"));
    const health = { status: getCell("status"), checkStatus: getCell("check_status") };
    return { proxy: getCell("# pxname"), server: getCell("svname"), ...health, connectionCount };
  });
}
