// Installs and syncs HAProxy's Argo CD Application, and waits for the controller.
import { SYNC_SCOPE } from "../../integrations/argocd/operations.ts";
import type { SyncRepair } from "../../integrations/argocd/repairs.ts";
import { planSyncWindows } from "../../integrations/argocd/sync-windows.ts";
import { buildSyncAllowances, planSyncs } from "../../integrations/argocd/syncs.ts";
import { CHART_NAME } from "../../integrations/haproxy/chart.ts";
import { getServiceAddresses, usesHostPorts } from "../../integrations/ingress-nginx/controllers.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import {
  buildCreateRequest,
  buildPatchRequest,
  getDisplayName,
  parseNamespacedName,
} from "../../kubernetes/objects.ts";
import { describePendingRollout, hasZeroDesiredPods } from "../../kubernetes/status/rollout.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import { matchesDesired } from "../../lib/field-path.ts";
import { type ChangeAllowance, toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan, type Wait } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import type { CutoverContext } from "./context.ts";

/** Identifies an Application whose spec this section manages. */
const DECLARED_LABEL = "pulumi-runbooks/declared";

export function planApplication({ settings, haproxyParent, haproxyTree, chartValues }: CutoverContext): Plan {
  if (!settings.haproxyApplication) return mergePlans();
  const ref = { ...APPLICATION, ...parseNamespacedName(settings.haproxyApplication) };
  const [object, app] = [getDisplayName(ref), haproxyTree?.root.app];
  if (haproxyParent) {
    const message = `${haproxyParent} declares ${object}, so chartVersion and chartValues are ignored.`;
    return mergePlans({
      waits: app ? [] : [{ object, state: `not yet created by ${haproxyParent}` }],
      diagnostics: settings.chartVersion ? [createWarning("ingress/chart-ignored", message, undefined, object)] : [],
    });
  }
  if (!settings.chartVersion) {
    const hint = "Set chartVersion to create the Application, or add it to a parent Application.";
    const error = createError("ingress/haproxy-not-found", `${object} does not exist and has no parent.`, hint, object);
    return mergePlans({ diagnostics: app ? [] : [{ ...error, warningIf: "deferred" }] });
  }

  // As a string, the values are replaced as a whole by a merge patch, and may contain nulls.
  const helm = { values: JSON.stringify(chartValues, null, 2) };
  const spec = {
    project: settings.project,
    source: { repoURL: settings.chartRepository, chart: CHART_NAME, targetRevision: settings.chartVersion, helm },
    destination: { server: "https://kubernetes.default.svc", namespace: settings.chartNamespace },
  };
  const reason = `chart ${CHART_NAME} ${settings.chartVersion} in ${settings.chartNamespace}`;
  if (!app) {
    const syncPolicy = { automated: { prune: true, selfHeal: true }, syncOptions: ["CreateNamespace=true"] };
    const metadata = { labels: { [DECLARED_LABEL]: "true" } };
    const change = buildCreateRequest(ref, { metadata, spec: { ...spec, syncPolicy } });
    return mergePlans({ actions: [{ verb: "write", object, reason, isDue: true, change }] });
  }
  if (!app.metadata.labels?.[DECLARED_LABEL]) {
    const message = `${object} exists, and was not created by pulumi-runbooks.`;
    const hint = `Remove chartVersion to use the Application unchanged, or label it ${DECLARED_LABEL}=true to adopt it.`;
    return mergePlans({ diagnostics: [createError("ownership/conflict", message, hint, object)] });
  }
  if (matchesDesired(app.spec, spec)) return mergePlans();
  const change = buildPatchRequest(app, { spec });
  return mergePlans({ actions: [{ verb: "patch", ...toObjectFields(app), reason, isDue: true, change }] });
}

/** Plans no sync while `application` has yet to update the spec. */
export function planApplicationSync(
  { settings, haproxyTree, syncWindows, activeRetirement, now }: CutoverContext,
  application: Plan,
  nginxRemoval: SyncRepair,
  history: History,
): Partial<Plan> {
  if (!haproxyTree || application.actions.length > 0) return {};
  const windows = planSyncWindows(syncWindows, haproxyTree, settings);
  const { degradedTimeoutMs } = settings;
  const priorityApp = activeRetirement && haproxyTree.root.app;
  const options = { isTrusted: () => true, pruning: "never" as const, degradedTimeoutMs, priorityApp, now };
  return mergePlans(planSyncs(options, haproxyTree, [nginxRemoval, windows], history), windows);
}

export function buildSyncAllowance({ settings, haproxyTree }: CutoverContext, hasWork: boolean): ChangeAllowance[] {
  if (!settings.haproxyApplication) return [];
  const allowances = haproxyTree ? buildSyncAllowances(haproxyTree, "never") : [];
  const requiredAccess = allowances.flatMap((allowance) => allowance.requiredAccess ?? []);
  const text = `stop and sync ${settings.haproxyApplication}`;
  return [{ scope: SYNC_SCOPE, text, requiredAccess, isOnlyIfDeferred: !hasWork }];
}

interface Readiness {
  waits: Wait[];
  /** HAProxy has passed every check that is possible while nginx exists. */
  isReady: boolean;
  canProbe: boolean;
  /** The checks have seen all of HAProxy's settings that they can see before nginx is removed. */
  areSettingsKnown: boolean;
}

export function getReadiness(context: CutoverContext): Readiness {
  const { conflictingEndpoint, haproxySettings, probeWaits } = context;
  const [rolloutWaits, serviceWaits] = [listRolloutWaits(context), listServiceWaits(context)];
  const isRunning = rolloutWaits.length === 0;
  // With a conflict, HAProxy's Service cannot work until nginx is removed.
  const hasConflict = conflictingEndpoint !== undefined;
  return {
    waits: [...rolloutWaits, ...serviceWaits],
    isReady: isRunning && (hasConflict || serviceWaits.length + probeWaits.length === 0),
    canProbe: isRunning && !(hasConflict && context.hasRemainingResources),
    areSettingsKnown: Boolean(haproxySettings.config && (haproxySettings.services || hasConflict || isRunning)),
  };
}

function listRolloutWaits({ routing: { haproxy } }: CutoverContext): Wait[] {
  if (haproxy.workloads.length === 0) return [{ object: "HAProxy", state: "not installed" }];
  return haproxy.workloads.flatMap((workload) => {
    const state = hasZeroDesiredPods(workload) ? "0 pods are desired" : describePendingRollout(workload);
    return state ? { object: getDisplayName(workload), state } : [];
  });
}

function listServiceWaits({ settings, routing: { haproxy } }: CutoverContext): Wait[] {
  const isExposed = haproxy.services.length > 0 || usesHostPorts(haproxy) || settings.probeAddress !== undefined;
  if (haproxy.workloads.length > 0 && !isExposed)
    return [{ object: "HAProxy", state: "no LoadBalancer or NodePort Service exists" }];
  return haproxy.services
    .filter((service) => service.spec?.type === "LoadBalancer" && getServiceAddresses([service]).length === 0)
    .map((service) => ({ object: getDisplayName(service), state: "the load balancer has no address" }));
}
