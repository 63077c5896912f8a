// Runs openshift-install. Its files are generated once per cluster, and appear in installDir atomically.
import { X509Certificate } from "node:crypto";
import { existsSync } from "node:fs";
import { appendFile, mkdir, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { MAX_FILE_MIB, parseIgnition } from "../../integrations/libvirt/sources.ts";
import { downloadProgram } from "../../lib/download.ts";
import { createIoError, wrapIoErrors } from "../../lib/io-errors.ts";
import { parseJson } from "../../lib/json.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { type ProgramResult, runProgram } from "../../lib/process.ts";
import { readTextFile } from "../../lib/text-file.ts";
import { getNodesByRole, needsSchedulableControllers, type Settings } from "./settings.ts";

/** The same fields are in the install config and in the cluster's Network object. */
export interface Networking {
  clusterNetwork?: { cidr: string; hostPrefix?: number }[];
  serviceNetwork?: string[];
}

interface InstallConfig {
  controlPlane?: { replicas?: number };
  networking?: Networking;
}

export interface InstallAssets {
  infraId: string;
  clusterDomain: string;
  /** When the certificates were issued. */
  issuedAt: number;
  ignition: Record<"bootstrap" | "controller" | "compute", Record<string, unknown>>;
  kubeconfig: string;
  password: string;
  hasStream: boolean;
  /** The config from which the files were generated, if the installer's state file exists. */
  config?: InstallConfig;
}

export interface InstallDirectory {
  /** Identifies the install, even if some of its files are missing. */
  infraId?: string;
  assets?: InstallAssets;
  /** The installer files that exist, if the set is incomplete. */
  incompleteFiles: string[];
}

export type InstallerChange = { installer: "generate" | "gather" | "archive"; settings: Settings };

export const STREAM_FILE = "coreos-stream.json";
/** The prefix length of each node's pod subnet. */
export const HOST_PREFIX = 23;
export const GATHER_LOG = "gather.log";
const CONFIG_FILE = "install-config.yaml";
const METADATA_FILE = "metadata.json";
const STATE_FILE = ".openshift_install_state.json";
const IGNITION_FILES = ["bootstrap.ign", "master.ign", "worker.ign"];
const REQUIRED_FILES = [...IGNITION_FILES, "auth/kubeconfig", "auth/kubeadmin-password", METADATA_FILE];
/** The installer writes to the draft directory, which is renamed to the ready directory when it is complete. */
const [DRAFT_DIRECTORY, READY_DIRECTORY] = [".draft", ".ready"];
/** Lists the files by name, because installDir can contain other files. */
const GITIGNORE = "\n/auth\n/*.ign\n/.openshift_install*\n/.draft\n/.ready\n/destroyed-*\n/log-bundle*\n";
const GATHER_TIMEOUT_MS = 600_000;
/** The installer requires a pull secret, although OKD's registries need no login. */
export const PLACEHOLDER_AUTHS = { none: { auth: btoa("no:login") } };

export async function readInstallDirectory(directory: string): Promise<InstallDirectory> {
  const hasFile = (name: string): boolean => existsSync(join(directory, name));
  const readText = (name: string): Promise<string> =>
    readTextFile(join(directory, name), MAX_FILE_MIB, "The file", "Check installDir.");
  const readIgnition = async (name: string): Promise<Record<string, unknown>> =>
    parseIgnition(await readText(name), join(directory, name));
  if (hasFile(READY_DIRECTORY)) return { incompleteFiles: [] };
  const metadata = hasFile(METADATA_FILE) && parseJson(await readText(METADATA_FILE));
  // A user's own install-config.yaml is reported, because the install would silently ignore it.
  const incompleteFiles = [...REQUIRED_FILES, STATE_FILE, CONFIG_FILE].filter(hasFile);
  if (!isPlainObject(metadata) || typeof metadata.infraID !== "string") return { incompleteFiles };
  const infraId = metadata.infraID;
  if (!REQUIRED_FILES.every(hasFile)) return { infraId, incompleteFiles };
  const [kubeconfig, controller] = [await readText("auth/kubeconfig"), await readIgnition("master.ign")];
  const assets: InstallAssets = {
    infraId,
    clusterDomain: /https:\/\/api\.([\w.-]+)/.exec(kubeconfig)?.[1] ?? String(metadata.clusterName),
    issuedAt: getCaIssueTime(controller) ?? (await stat(join(directory, METADATA_FILE))).mtimeMs,
    ignition: { bootstrap: await readIgnition("bootstrap.ign"), controller, compute: await readIgnition("worker.ign") },
    kubeconfig,
    password: (await readText("auth/kubeadmin-password")).trim(),
    hasStream: hasFile(STREAM_FILE),
    config: hasFile(STATE_FILE) ? parseInstallerState(await readText(STATE_FILE)) : undefined,
  };
  return { infraId, assets, incompleteFiles: [] };
}

/** The state file has each asset under the name of its Go type. */
function parseInstallerState(text: string): InstallConfig | undefined {
  const assets = Object(parseJson(text)) as Record<string, { config?: InstallConfig } | undefined>;
  return assets["*installconfig.InstallConfig"]?.config;
}

/** Reads the CA that `ignition` trusts, because copying a file resets its modification time. */
function getCaIssueTime(ignition: object): number | undefined {
  const certificate = /base64,([\w+/=]+)/.exec(JSON.stringify(ignition))?.[1];
  try {
    return certificate ? new X509Certificate(Buffer.from(certificate, "base64")).validFromDate.getTime() : undefined;
  } catch {
    return undefined;
  }
}

export async function checkInstallerMissing(settings: Settings): Promise<boolean> {
  const { path = "openshift-install", sha256 } = settings.installer;
  return !sha256 && !(await runProgram("sh", ["-c", 'test -x "$(command -v -- "$1")"', "sh", path])).isOk;
}

export function applyInstallerChange({ installer, settings }: InstallerChange, signal: AbortSignal): Promise<void> {
  const operation = { generate: generateAssets, gather: gatherLogs, archive: archiveAssets }[installer];
  return wrapIoErrors("okd/write-failed", `write to ${settings.installDir}`, () => operation(settings, signal));
}

async function generateAssets(settings: Settings, signal: AbortSignal): Promise<void> {
  const { installDir } = settings;
  const [draft, ready] = [join(installDir, DRAFT_DIRECTORY), join(installDir, READY_DIRECTORY)];
  const runCommand = async (...args: string[]): Promise<string> => {
    const { isOk, stdout, stderr } = await runInstaller(settings, args, signal);
    if (!isOk) throw createIoError("okd/installer-failed", `run openshift-install ${args[0]} ${args[1]}`, stderr);
    return stdout;
  };
  await mkdir(installDir, { recursive: true, mode: 0o700 });
  const gitignore = await readFile(join(installDir, ".gitignore"), "utf8").catch(() => "");
  if (!gitignore.includes("/.openshift_install*")) await appendFile(join(installDir, ".gitignore"), GITIGNORE);
  if (!existsSync(ready)) {
    await rm(draft, { recursive: true, force: true });
    await mkdir(draft, { mode: 0o700 });
    if (!settings.image) await writeFile(join(draft, STREAM_FILE), await runCommand("coreos", "print-stream-json"));
    if (!existsSync(join(installDir, METADATA_FILE))) {
      await writeFile(join(draft, CONFIG_FILE), JSON.stringify(buildInstallConfig(settings), null, 2));
      await runCommand("create", "manifests", "--dir", draft);
      if (!needsSchedulableControllers(settings)) {
        const path = join(draft, "manifests/cluster-scheduler-02-config.yml");
        await writeFile(path, (await readFile(path, "utf8")).replace(/(mastersSchedulable:) true/, "$1 false"));
      }
      await runCommand("create", "ignition-configs", "--dir", draft);
    }
    await rename(draft, ready);
  }
  for (const name of await readdir(ready)) await rename(join(ready, name), join(installDir, name));
  await rm(ready, { recursive: true });
}

/** An error is only logged, so that it does not hide the bootstrap timeout. */
async function gatherLogs(settings: Settings, runSignal: AbortSignal): Promise<void> {
  const args = ["gather", "bootstrap", "--dir", settings.installDir];
  for (const { role, address } of getNodesByRole(settings, "bootstrap", "controller"))
    args.push(role === "bootstrap" ? "--bootstrap" : "--master", address);
  const signal = AbortSignal.any([runSignal, AbortSignal.timeout(GATHER_TIMEOUT_MS)]);
  const output = await runInstaller(settings, args, signal).then(({ stdout, stderr }) => stdout + stderr, String);
  await writeFile(join(settings.installDir, GATHER_LOG), output, { mode: 0o600 });
}

/** Moves the files of a destroyed cluster to a subdirectory, so that the next install generates new certificates. */
async function archiveAssets({ installDir }: Settings): Promise<void> {
  const archive = join(installDir, `destroyed-${Date.now()}`);
  await mkdir(archive, { mode: 0o700 });
  // The metadata file moves last, because it identifies the remaining files after a kill.
  for (const name of [STATE_FILE, STREAM_FILE, ...REQUIRED_FILES.map((path) => path.replace(/\/.*/, ""))])
    if (existsSync(join(installDir, name))) await rename(join(installDir, name), join(archive, name));
}

async function runInstaller(settings: Settings, args: string[], signal: AbortSignal): Promise<ProgramResult> {
  const { path = "openshift-install", version, sha256, url } = settings.installer;
  const location =
    url ?? `https://github.com/okd-project/okd/releases/download/${version}/openshift-install-linux-${version}.tar.gz`;
  const program = sha256 ? await downloadProgram({ location, sha256 }, "openshift-install", signal) : path;
  // An existing installDir can be readable by other users.
  const result = await runProgram("sh", ["-c", 'umask 077; exec "$@"', "sh", program, ...args], { signal });
  // The installer's errors can quote the pull secret.
  const secrets = settings.pullSecret?.match(/(?<=: *")[^"]{4,}(?=")/g) ?? [];
  return { ...result, stderr: secrets.reduce((text, secret) => text.replaceAll(secret, "[secret]"), result.stderr) };
}

function buildInstallConfig(settings: Settings): object {
  const { name, baseDomain, network, pullSecret = JSON.stringify({ auths: PLACEHOLDER_AUTHS }), sshKey } = settings;
  return {
    apiVersion: "v1",
    baseDomain,
    metadata: { name },
    controlPlane: { name: "master", replicas: getNodesByRole(settings, "controller").length },
    // The installer creates no machines on the platform `none`.
    compute: [{ name: "worker", replicas: 0 }],
    networking: {
      networkType: "OVNKubernetes",
      machineNetwork: [{ cidr: network.cidr }],
      clusterNetwork: [{ cidr: network.pods, hostPrefix: HOST_PREFIX }],
      serviceNetwork: [network.services],
    },
    platform: { none: {} },
    pullSecret: JSON.stringify(parseJson(pullSecret)),
    sshKey,
  };
}
