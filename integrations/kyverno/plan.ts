// Deletes retired ClusterPolicies, and finishes the deletions that Kyverno's own webhook blocks.
import type { ApiError } from "../../kubernetes/api-error.ts";
import { CLUSTER_POLICY, type WebhookConfiguration } from "../../kubernetes/kinds.ts";
import {
  buildDeleteRequest,
  FOREGROUND_DELETION,
  getDisplayName,
  getObjectRef,
  isTerminating,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { describePendingRollout } from "../../kubernetes/status/rollout.ts";
import { createError, createWarning, type Diagnostic, type DiagnosticCode } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { type Action, type ChangeAllowance, toObjectFields } from "../../reconciler/change.ts";
import { createNote, mergePlans, type Plan, postponePlan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import * as argo from "../argocd/application.ts";
import { getRemainingGracePeriod } from "../argocd/deletions.ts";
import { parseUnreachableWebhooks } from "../argocd/messages.ts";
import type { SyncRepair } from "../argocd/repairs.ts";
import { type ApplicationTree, findDeclaringApplications, hasCurrentRelease } from "../argocd/tree.ts";
import { buildControllerWait } from "../argocd/waits.ts";
import { buildFinalizerRemoval, type KyvernoSettings, type KyvernoState, type ObservedPolicy } from "./observe.ts";
import { buildPauseOverrides, getOwnerChain, isPaused, PAUSE_SCOPE } from "./pause.ts";

interface PolicyContext extends KyvernoState {
  settings: KyvernoSettings;
  tree: ApplicationTree;
  webhooks: WebhookConfiguration[];
  now: number;
  history: History;
}

const UNBLOCK_SCOPE = "unblock-policies";
const DELETE_SCOPE = "delete-policies";
/** A pod may take 30 s to stop. If the webhook still exists after this time, Kyverno has not removed it. */
const PAUSE_TIMEOUT_MS = 60_000;
const MAX_ATTEMPTS = 5;

export function planPolicies(context: PolicyContext): Plan & SyncRepair {
  const { settings, policies, controller, tree, history } = context;
  const stuck = policies.filter(({ policy }) => isTerminating(policy));
  const pause = planPause(context, stuck);
  const isScaledDown = isPaused(controller);
  const needsOwners = controller && (isScaledDown || pause.overrides.length > 0);
  const owners = needsOwners ? getOwnerChain(controller, tree).map(({ app }) => app) : [];
  const ownerWaits = owners
    .filter((app) => argo.isRefreshing(app) || argo.isOperationStartingOrStopping(app))
    .map((app) => buildControllerWait(app, "Argo CD has not observed the last change"));

  const wasPaused = history.attempts.some(({ action }) => action.verb === "suspend");
  const rollout = controller && wasPaused && !isScaledDown ? describePendingRollout(controller) : undefined;
  const rolloutWaits =
    controller && rollout ? [{ object: getDisplayName(controller), state: `scaling up: ${rollout}` }] : [];
  const isUnavailable = isScaledDown || rollout !== undefined;
  const policyPlans = policies.map((observed) =>
    (stuck.includes(observed) ? planStuckPolicy : planRetiredPolicy)(context, observed),
  );
  return {
    ...mergePlans(pause, ...policyPlans, { waits: [...ownerWaits, ...rolloutWaits] }),
    deletesObject: ({ kind, name }) =>
      kind === CLUSTER_POLICY.kind &&
      (settings.retiredPolicies.includes(name) || stuck.some(({ policy }) => policy.metadata.name === name)),
    getSyncBlocker: (app) =>
      owners.includes(app) || (isUnavailable && parseUnreachableWebhooks(argo.getSyncError(app)).length > 0)
        ? "Kyverno is paused or scaling up"
        : undefined,
    getRepairState: (app) =>
      String([
        wasPaused && !isUnavailable,
        policies.filter(({ policy }) => argo.findManagedResource(app, policy)).length,
      ]),
  };
}

export function buildPolicyAllowances({ settings, policies, controller, tree }: PolicyContext): ChangeAllowance[] {
  const allowances: ChangeAllowance[] = [];
  if (controller && settings.allowAdmissionPause) {
    const targets = [controller, ...getOwnerChain(controller, tree).map(({ app }) => app)];
    allowances.push({
      scope: PAUSE_SCOPE,
      text: `scale ${getDisplayName(controller)} to zero while a policy is stuck, with auto-sync of its Applications paused; no policy is enforced meanwhile`,
      requiredAccess: targets.map((target) => ({ ...getObjectRef(target), verb: "patch" })),
    });
  }
  const retired = policies
    .map(({ policy }) => policy.metadata.name)
    .filter((name) => settings.retiredPolicies.includes(name));
  if (retired.length > 0) {
    const text = `delete ClusterPolicy ${retired.join(", ")} once no Application declares it`;
    allowances.push({ scope: DELETE_SCOPE, text, requiredAccess: [{ ...CLUSTER_POLICY, verb: "delete" }] });
  }
  const text = `remove ${FOREGROUND_DELETION} from a ClusterPolicy that is stuck terminating`;
  const requiredAccess = retired.length > 0 ? [{ ...CLUSTER_POLICY, verb: "patch" }] : [];
  return [...allowances, { scope: UNBLOCK_SCOPE, text, requiredAccess }];
}

function planRetiredPolicy(context: PolicyContext, observed: ObservedPolicy): Partial<Plan> {
  const { policy, dryRunError } = observed;
  const { settings, tree } = context;
  const object = getDisplayName(policy);
  const declaringApp = findDeclaringApplications(tree, policy).find((app) => hasCurrentRelease(tree, app));
  if (declaringApp)
    return { diagnostics: [createNote("keep", `${object}: ${declaringApp.metadata.name} still declares it`, object)] };

  const owners = [...tree.applications.values()].filter((app) => argo.findManagedResource(app, policy));
  const isDue = owners.every((app) => hasCurrentRelease(tree, app));
  const ownerNames = owners.map((app) => app.metadata.name).join(", ");
  const reason = isDue ? "no Application declares it" : `once ${ownerNames} no longer declares it`;
  const change = buildDeleteRequest(policy);
  const actions: Action[] = [{ verb: "delete", ...toObjectFields(policy), reason, scope: DELETE_SCOPE, isDue, change }];
  if (isDue || !owners.some(argo.hasAutoPrune)) return { actions };

  // Argo CD will prune the policy first, in the foreground. That deletion ends with the update that the dry run tested.
  if (dryRunError?.webhook) return mergePlans({ actions }, postponePlan(planPause(context, [observed])));
  return { actions, diagnostics: settings.allowAdmissionPause ? [] : [createDryRunWarning(context, observed)] };
}

function createDryRunWarning({ settings }: PolicyContext, { policy, dryRunError }: ObservedPolicy): Diagnostic {
  const object = getDisplayName(policy);
  const cause = dryRunError ? `a dry run was not possible (${dryRunError.reason})` : "a dry run cannot predict that";
  const hint = settings.allowAdmissionPause ? undefined : "Set allowAdmissionPause: true, or up fails in that case.";
  const message = `Kyverno may block the deletion of ${object}: ${cause}.`;
  return createWarning("kyverno/dry-run-inconclusive", message, hint, object);
}

function planStuckPolicy(context: PolicyContext, observed: ObservedPolicy): Partial<Plan> {
  const { settings, controller, now, history } = context;
  const { policy, dryRunError } = observed;
  const object = getDisplayName(policy);
  const denial = getWebhookError(observed, history);
  const graceMs =
    denial || settings.retiredPolicies.includes(policy.metadata.name) ? 0 : getRemainingGracePeriod(policy, now);
  const action: Action = {
    verb: "unblock",
    ...toObjectFields(policy),
    reason: `the deletion is stuck on ${FOREGROUND_DELETION}`,
    scope: UNBLOCK_SCOPE,
    isDue: isPaused(controller) ? !dryRunError?.webhook : !denial && graceMs === 0,
    mayBeDenied: true,
    change: buildFinalizerRemoval(policy),
  };
  const hint = "Kyverno removes its webhooks only on a clean shutdown. Check its pods, then run again.";
  const timeout = isPaused(controller) ? { ms: PAUSE_TIMEOUT_MS, hint } : undefined;
  const waits = [{ object, state: denial?.reason ?? "terminating", timeout, requeueAfterMs: graceMs || undefined }];
  const isInconclusive = dryRunError && !dryRunError.webhook && !dryRunError.isStale;
  return { actions: [action], waits, diagnostics: isInconclusive ? [createDryRunWarning(context, observed)] : [] };
}

/** Pauses Kyverno if its webhook denies the finalizer removal for any of `candidates`, or reports why it cannot. */
function planPause(context: PolicyContext, candidates: ObservedPolicy[]): Plan {
  const { settings, controller, tree, webhooks, history } = context;
  // During the pause the dry run succeeds, but the pause must last until the real write has been made.
  if (controller && isPaused(controller) && candidates.length > 0)
    return mergePlans({ overrides: buildPauseOverrides(controller, tree, "a policy is stuck") });
  const denied = candidates.filter((observed) => getWebhookError(observed, history));
  const [first] = denied;
  const denial = first && getWebhookError(first, history);
  if (!denial) return mergePlans();

  const object = getDisplayName(first.policy);
  const names = formatList(denied.map(({ policy }) => getDisplayName(policy)));
  const state = `${names} cannot be deleted, because a webhook denies the removal of ${FOREGROUND_DELETION} (${denial.reason})`;
  const configuration = webhooks.find((candidate) => candidate.webhooks?.some(({ name }) => name === denial.webhook));
  // The dry run reached the live webhook, whereas `webhooks` includes the planned writes of predecessors.
  const isResolvedBy = ({ ref }: WriteRequest): boolean =>
    ref.kind.endsWith("WebhookConfiguration") &&
    (!configuration || getDisplayName(ref) === getDisplayName(configuration));
  const planError = (code: DiagnosticCode, detail: string, hint: string): Plan =>
    mergePlans({ diagnostics: [{ ...createError(code, `${state}; ${detail}.`, hint, object), isResolvedBy }] });

  if (configuration && !isKyvernoConfiguration(configuration))
    return planError("kyverno/foreign-webhook", "the webhook is not Kyverno's", "Make the webhook allow the update.");
  if (!controller) {
    const hint = "Set admissionDeployment to Kyverno's admission controller.";
    return planError("kyverno/controller-unavailable", `${settings.admissionDeployment} does not exist`, hint);
  }
  if (controller.spec.replicas === 0) {
    const hint = "Scale Kyverno up, or delete its webhook configurations, then run again.";
    return planError("kyverno/controller-unavailable", "Kyverno already has zero replicas", hint);
  }
  if (settings.allowAdmissionPause)
    return mergePlans({ overrides: buildPauseOverrides(controller, tree, `${denial.webhook} blocks a deletion`) });
  const hint = "Set allowAdmissionPause: true to scale Kyverno to zero temporarily. No policy is enforced meanwhile.";
  const timeout = { ms: PAUSE_TIMEOUT_MS, hint };
  // After this run's first write, an unreachable Kyverno may only be restarting.
  if (first.dryRunError?.isTransient && history.attempts.length > 0)
    return mergePlans({ waits: [{ object: getDisplayName(controller), state, timeout }] });
  return planError("kyverno/pause-required", "Kyverno must be paused", hint);
}

function isKyvernoConfiguration({ metadata, webhooks }: WebhookConfiguration): boolean {
  return /kyverno/i.test(JSON.stringify([metadata.name, metadata.labels, webhooks]));
}

/** A webhook can deny the real write although it allowed the dry run. An unreachable webhook is retried first. */
function getWebhookError({ policy, dryRunError }: ObservedPolicy, history: History): ApiError | undefined {
  const { uid } = policy.metadata;
  const attempts = history.attempts.filter(({ action }) => action.verb === "unblock" && action.uid === uid);
  const lastError = attempts.at(-1)?.error;
  const willRetry = lastError?.isTransient && attempts.length < MAX_ATTEMPTS;
  return [dryRunError, willRetry ? undefined : lastError].find((error) => error?.webhook);
}
