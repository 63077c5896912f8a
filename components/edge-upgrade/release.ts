// Checks, from the status of the root Application, whether Git has the release that replaces nginx.
import * as argo from "../../integrations/argocd/application.ts";
import { planStatusRefresh } from "../../integrations/argocd/operations.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { mergePlans, type Plan, postponePlan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import type { Settings } from "./schema.ts";

/** Undefined if the release is published. */
export function planPendingRelease(settings: Settings, root: argo.Application, history: History): Plan | undefined {
  const isDeclared = (name: string): boolean =>
    argo.declaresObject(root, { ...APPLICATION, namespace: settings.targetEnv, name });
  const stillDeclared = settings.retiredApplications.filter(isDeclared);
  const isCompared = argo.hasValidComparison(root);
  if (isCompared && stillDeclared.length === 0 && isDeclared(settings.haproxyApplication)) return undefined;

  const object = getDisplayName(root);
  // Without a refresh, Argo CD takes minutes to notice that a branch or a tag has moved.
  const statusRefresh = planStatusRefresh(root, !(isCompared && argo.isPinnedToCommit(root)), history);
  const refresh = { actions: statusRefresh && postponePlan(statusRefresh).actions, statusRefresh };
  if (isCompared) {
    const reason =
      stillDeclared.length > 0
        ? `still declares ${stillDeclared.join(" and ")}`
        : `does not declare ${settings.haproxyApplication}`;
    const message = `The upgrade is waiting for the release: ${object} at ${argo.describeTargetRevision(root)} ${reason}.`;
    const error = createError("edge/release-pending", message, "Publish the HAProxy release, then run up.", object);
    return mergePlans(refresh, { diagnostics: [{ ...error, warningIf: "previewing", mayBeStale: true }] });
  }

  const comparisonError = argo.getComparisonError(root);
  if (!argo.hasObservedSpec(root) && !comparisonError) return mergePlans(refresh, { waits: statusRefresh?.waits });
  const message = `Argo CD cannot compare ${object} with Git: ${comparisonError}`;
  const hint = "Fix the Application's source, then run again.";
  // After this run's first write, the error may be a transient failure of the repo server.
  const timeout = { ms: settings.degradedTimeoutMs, hint };
  if (history.attempts.length > 0) return mergePlans(refresh, { waits: [{ object, state: message, timeout }] });
  const error = createError("argocd/comparison-failed", message, hint, object);
  return mergePlans(refresh, { diagnostics: [{ ...error, mayBeStale: true }] });
}
