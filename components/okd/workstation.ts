// The optional files on this machine: the cluster's kubeconfig context, and kustomize.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { dump } from "js-yaml";
import { DESTROY_REASON } from "../../integrations/libvirt/plan.ts";
import { MAX_FILE_MIB } from "../../integrations/libvirt/sources.ts";
import { computeChecksum, downloadProgram, getProgramPath, type Source } from "../../lib/download.ts";
import { wrapIoErrors } from "../../lib/io-errors.ts";
import { replaceFile } from "../../lib/replace-file.ts";
import { readTextFile } from "../../lib/text-file.ts";
import type { Action } from "../../reconciler/change.ts";
import { type Kubeconfig, mergeKubeconfig, parseKubeconfig } from "./kubeconfig.ts";
import type { Settings } from "./settings.ts";
import type { Infrastructure, InfrastructureState } from "./state.ts";

export type WorkstationChange = { path: string } & ({ kustomize: Source } | { admin: Kubeconfig; isRemoval: boolean });
type WorkstationAction = Action<WorkstationChange>;

export async function observeWorkstation(settings: Settings): Promise<Infrastructure["workstation"]> {
  const { kubeconfigFile, kustomize } = settings;
  const paths = kustomize ? [kustomize.path, getProgramPath(getKustomizeSource(kustomize), "kustomize")] : [];
  const [installed, verified] = await Promise.all(paths.map((path) => computeChecksum(path).catch(() => undefined)));
  const isKustomizeCurrent = installed !== undefined && installed === verified;
  return { kubeconfig: kubeconfigFile ? await readKubeconfig(kubeconfigFile) : {}, isKustomizeCurrent };
}

export function planWorkstation(state: InfrastructureState, isDue: boolean): WorkstationAction[] {
  const { kubeconfigFile: path, kustomize, clusterDomain } = state.settings;
  const { kubeconfig, isKustomizeCurrent } = state.workstation;
  const admin = state.credentials?.kubeconfig;
  const actions: WorkstationAction[] = [];
  if (path && !(admin && isDeepStrictEqual(mergeKubeconfig(kubeconfig, admin, false), kubeconfig))) {
    const reason = `merge the context admin@${clusterDomain}`;
    const change = { path, admin: admin ?? {}, isRemoval: false };
    actions.push({ verb: "write", object: path, reason, isDue: isDue && admin !== undefined, change });
  }
  if (kustomize && !isKustomizeCurrent) {
    const change = { path: kustomize.path, kustomize: getKustomizeSource(kustomize) };
    actions.push({ verb: "write", object: kustomize.path, reason: `kustomize ${kustomize.version}`, isDue, change });
  }
  return actions;
}

export function planContextRemoval({ settings, workstation, credentials }: InfrastructureState): WorkstationAction[] {
  const [path, admin] = [settings.kubeconfigFile, credentials?.kubeconfig];
  if (!path || !admin || !workstation.kubeconfig.users?.some((user) => isDeepStrictEqual(user, admin.users?.[0])))
    return [];
  const object = `The context ${admin["current-context"]} in ${path}`;
  return [{ verb: "delete", object, reason: DESTROY_REASON, isDue: true, change: { path, admin, isRemoval: true } }];
}

export function applyWorkstationChange(change: WorkstationChange, signal: AbortSignal): Promise<void> {
  const { path } = change;
  return wrapIoErrors("okd/write-failed", `write ${path}`, async () => {
    if ("kustomize" in change)
      return replaceFile(path, await readFile(await downloadProgram(change.kustomize, "kustomize", signal)), 0o755);
    // The file is read again, so that a login during the install is not lost.
    return replaceFile(path, dump(mergeKubeconfig(await readKubeconfig(path), change.admin, change.isRemoval)), 0o600);
  });
}

async function readKubeconfig(path: string): Promise<Kubeconfig> {
  if (!existsSync(path)) return {};
  return parseKubeconfig(await readTextFile(path, MAX_FILE_MIB, "The kubeconfig", "Correct kubeconfigFile."), path);
}

function getKustomizeSource({ version, sha256, url }: NonNullable<Settings["kustomize"]>): Source {
  const tag = `v${version.replace(/^v/, "")}`;
  const archive = `kustomize_${tag}_${process.platform}_${process.arch === "x64" ? "amd64" : process.arch}.tar.gz`;
  const location =
    url ?? `https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2F${tag}/${archive}`;
  return { location, sha256 };
}
