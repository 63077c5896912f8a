// The status rules that a wait applies: those of Kubernetes, and that of an Argo CD Application.
import {
  type Application,
  describeApplicationStatus,
  getSyncError,
  isApplicationIdle,
  isApplicationReady,
  isHealthy,
  isSynced,
} from "../../integrations/argocd/application.ts";
import type { Kind } from "../../kubernetes/objects.ts";
import {
  computeStatus,
  createInProgressStatus,
  getGroupKind,
  type NotReadyStatus,
  type ObjectWithStatus,
  STATUS_RULES,
  type StatusRules,
} from "../../kubernetes/status/compute.ts";

const RULES: StatusRules = { ...STATUS_RULES, "Application.argoproj.io": evaluateApplication };

/** Returns undefined if `object` is ready. */
export function evaluateReadiness(object: ObjectWithStatus): NotReadyStatus | undefined {
  const status = computeStatus(object, RULES);
  return status.state === "Current" ? undefined : status;
}

export function hasStatusRule(kind: Kind): boolean {
  return getGroupKind(kind) in RULES;
}

/** For a kind that the cluster does not serve yet. `kindName` may be a plural, a prefix or ManagedCluster's short name. */
export function mayHaveStatusRule(kindName: string): boolean {
  const stem = kindName.toLowerCase().replace(/s?(\..*)?$/, "");
  return stem === "mcl" || Object.keys(RULES).some((groupKind) => groupKind.toLowerCase().startsWith(stem));
}

function evaluateApplication(app: Application): NotReadyStatus | undefined {
  if (isApplicationReady(app)) return undefined;
  if (!isSynced(app) || !isHealthy(app)) return createInProgressStatus(describeApplicationStatus(app));
  return createInProgressStatus(
    isApplicationIdle(app)
      ? `a hook of the last sync failed: ${getSyncError(app)}`
      : "a sync is running, or Argo CD has not compared the current spec",
  );
}
