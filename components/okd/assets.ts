// Plans the installer's files, and the volume in which later runs find the cluster's credentials.
import type { HostChange } from "../../integrations/libvirt/apply.ts";
import { buildHostAction, type HostAction, listUploads } from "../../integrations/libvirt/context.ts";
import { DESTROY_REASON } from "../../integrations/libvirt/plan.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import { formatDuration } from "../../lib/duration.ts";
import type { PlannedChange } from "../../reconciler/change.ts";
import { getErrors, mergePlans, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { encodeCredentials, getCredentialsStem } from "./credentials.ts";
import type { InstallAssets, InstallerChange } from "./installer.ts";
import { createUnrecoverableError } from "./preflight.ts";
import { getNodesByRole } from "./settings.ts";
import type { ClusterState, InfrastructureState } from "./state.ts";

type AssetsPlan = Plan<InstallerChange | HostChange>;

const HOUR_MS = 3_600_000;
/** The installer's certificates are renewed in the second half of their lifetime. */
const CERTIFICATE_LIFETIME_MS = 24 * HOUR_MS;

/** The plan is empty once guests may be created. `assets` are the files in `installDir`, if they are this install's. */
export function planAssets(state: ClusterState, isBootstrapped: boolean): AssetsPlan & { assets?: InstallAssets } {
  const { credentials, installDirectory } = state;
  const nodes = getNodesByRole(state, "bootstrap", "controller", "compute");
  const hasStarted = nodes.some(({ domain, disk }) => domain?.metadata ?? disk);
  const infraId = hasStarted
    ? (nodes.map(({ domain }) => domain?.metadata?.infraId).find(Boolean) ?? credentials?.infraId)
    : installDirectory.assets?.infraId;
  const assets = installDirectory.assets?.infraId === infraId ? installDirectory.assets : undefined;
  const areCredentialsStored = credentials !== undefined && credentials.infraId === infraId;
  if (isBootstrapped && areCredentialsStored) return { ...mergePlans(), assets };

  const diagnostics = checkInstallDirectory(state, assets, hasStarted, isBootstrapped);
  const installer = getErrors({ diagnostics }).length > 0 ? { diagnostics } : planInstaller(state, assets);
  if (getErrors(installer).length > 0) return mergePlans(installer);
  const actions = areCredentialsStored ? [] : planCredentialsUpload(state, assets);
  return { ...mergePlans(installer, { actions, diagnostics }), assets };
}

export function planCredentialsDeletion({ settings, contexts }: InfrastructureState, isDestroy: boolean): HostAction[] {
  const reason = isDestroy ? DESTROY_REASON : "left by an install that never started";
  const planned: PlannedChange = { verb: "delete", object: `Credentials of ${settings.clusterDomain}`, reason };
  return contexts.flatMap((context) =>
    listUploads(context, getCredentialsStem(settings))
      .filter(({ uploadState }) => isDestroy || uploadState === "complete")
      .map(({ path }) => buildHostAction(context, planned, { commands: [["vol-delete", path]] })),
  );
}

function checkInstallDirectory(
  { settings: { installDir, clusterDomain }, installDirectory: { incompleteFiles }, now }: ClusterState,
  assets: InstallAssets | undefined,
  hasStarted: boolean,
  isBootstrapped: boolean,
): PlanDiagnostic[] {
  const reportConflict = (message: string): PlanDiagnostic[] => [
    createError("okd/install-dir-conflict", message, "Move those files, or set another installDir.", installDir),
  ];
  if (hasStarted && !assets) {
    const message = isBootstrapped
      ? `The cluster's credentials are neither on its hypervisors nor in ${installDir}.`
      : `The install has started, but its files are not in ${installDir}. New certificates would not match the guests.`;
    return [createUnrecoverableError(message, "Restore the original directory, or run on the machine that has it.")];
  }
  if (incompleteFiles.length > 0)
    return reportConflict(`${installDir} has an incomplete set of installer files: ${incompleteFiles.join(", ")}.`);
  if (assets && assets.clusterDomain !== clusterDomain)
    return reportConflict(`${installDir} has the files of the cluster ${assets.clusterDomain}.`);
  const ageMs = isBootstrapped || !assets ? 0 : now - assets.issuedAt;
  if (ageMs <= CERTIFICATE_LIFETIME_MS / 2) return [];
  const message = `The certificates in ${installDir} are ${formatDuration(Math.round(ageMs / HOUR_MS) * HOUR_MS)} old, and expire after 24h.`;
  if (ageMs <= CERTIFICATE_LIFETIME_MS)
    return [createWarning("okd/certificates-expiring", message, undefined, installDir)];
  return hasStarted ? [createUnrecoverableError(message)] : reportConflict(message);
}

function planInstaller(state: ClusterState, assets?: InstallAssets): Partial<AssetsPlan> {
  const { settings, image, isInstallerMissing } = state;
  if (assets && image) return {};
  if (isInstallerMissing) {
    const message = `${settings.installer.path ?? "openshift-install"} is not an executable.`;
    const hint = "Set installer.path, or installer.version and sha256.";
    return { diagnostics: [createError("okd/installer-failed", message, hint)] };
  }
  const reason = `run openshift-install for ${assets ? "the CoreOS stream" : "the Ignition configs and credentials"}`;
  const change: InstallerChange = { installer: "generate", settings };
  return { actions: [{ verb: "write", object: settings.installDir, reason, isDue: true, change }] };
}

/** The volume is in the pool of the first controller. */
function planCredentialsUpload(state: ClusterState, assets?: InstallAssets): HostAction[] {
  const { settings, image } = state;
  const deletions = planCredentialsDeletion(state, false);
  const stem = getCredentialsStem(settings);
  const operation = assets && image && { upload: { stem, extension: "json", body: encodeCredentials(assets, image) } };
  const [object, reason] = [`Credentials of ${settings.clusterDomain}`, "a root-only volume, for later runs"];
  const uploads = getNodesByRole(state, "controller")
    .slice(0, 1)
    .map(({ context }) =>
      buildHostAction(context, { verb: "create", object, reason }, operation, deletions.length === 0),
    );
  return [...deletions, ...uploads];
}
