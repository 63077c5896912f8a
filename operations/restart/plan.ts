import { hash } from "node:crypto";
import { describeLastWriter } from "../../integrations/argocd/managers.ts";
import { buildPatchRequest, getDisplayName } from "../../kubernetes/objects.ts";
import { describePendingRollout, getRolloutFailure, type Workload } from "../../kubernetes/status/rollout.ts";
import { createError } from "../../lib/diagnostics.ts";
import { computeSlowHash } from "../../lib/slow-hash.ts";
import { toObjectFields } from "../../reconciler/change.ts";
import { createDeferrableError, mergePlans, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { type History, wasApplied } from "../../reconciler/step.ts";
import type { RestartObservation } from "./observe.ts";
import type { RestartSpec } from "./schema.ts";

export const RESTART_ANNOTATION = "pulumi-runbooks/restart";
const RESTART_SCOPE = "restart";
const DIGEST_BYTE_COUNT = 12;

/** In a procedure, `taskId` replaces the triggers of the config. */
export function planRestarts(
  { token }: RestartSpec,
  observation: RestartObservation,
  history: History,
  taskId?: string,
): Plan {
  const { workloads, sources, missingRefs } = observation;
  const allowances = [
    { scope: RESTART_SCOPE, text: "restart the workloads for the changes of earlier entries", isOnlyIfDeferred: true },
  ];
  const hint = "Correct the name, or create the object first.";
  const missingErrors = missingRefs
    .map(getDisplayName)
    .map((name) => createDeferrableError("target/not-found", `${name} does not exist.`, hint, name));
  if (missingErrors.length > 0) return mergePlans({ allowances, diagnostics: missingErrors });

  // This text is hashed into the stored annotation, so its wording must not change.
  const triggers = [...(token === undefined ? [] : ["the token"]), ...sources.map(getDisplayName)].join(", ");
  // The key depends only on the triggers, so entries can share a workload, and renaming an entry restarts nothing.
  const annotation = `${RESTART_ANNOTATION}-${taskId ? "procedure" : hash("sha256", triggers).slice(0, 8)}`;
  const contents = sources.map(({ data, binaryData }) => Object.entries({ ...data, ...binaryData }).toSorted());
  const digest = taskId ?? computeSlowHash(JSON.stringify([token, contents]), triggers, DIGEST_BYTE_COUNT);
  // Another item or procedure may restart the same workload after this task, which must not restart it again.
  const getToken = (workload: Workload): string =>
    (taskId &&
      wasApplied(history, "restart", getDisplayName(workload)) &&
      workload.spec.template.metadata?.annotations?.[annotation]) ||
    digest;
  const plans = workloads.map((workload) => ({
    ...planRestart(
      workload,
      getToken(workload),
      taskId ? "a step of the procedure" : `for a new value of ${triggers}`,
      annotation,
    ),
    claims: [`when ${getDisplayName(workload)} restarts for ${triggers}`],
  }));
  const diagnostics = workloads.flatMap((workload) => checkReverted(workload, annotation, history) ?? []);
  return mergePlans(...plans, { diagnostics, allowances });
}

/** Restarts `workload` once for each value of `token`, by storing `token` in an annotation of the pod template. */
export function planRestart(
  workload: Workload,
  token: string,
  reason: string,
  annotation = RESTART_ANNOTATION,
): Partial<Plan> {
  const object = getDisplayName(workload);
  const hasToken = workload.spec.template.metadata?.annotations?.[annotation] === token;
  const state = describePendingRollout(workload);
  const strategyError = checkUpdateStrategy(workload, hasToken, state === undefined);
  if (strategyError) return { diagnostics: [strategyError] };
  if (!hasToken) {
    const metadata = { annotations: { [annotation]: token } };
    const change = buildPatchRequest(workload, { spec: { template: { metadata } } });
    return {
      actions: [{ verb: "restart", ...toObjectFields(workload), reason, scope: RESTART_SCOPE, isDue: true, change }],
    };
  }
  if (state === undefined) return {};
  const failure = getRolloutFailure(workload);
  if (!failure) return { waits: [{ object, state }] };
  const message = `The rollout of ${object} failed after the restart: ${failure}`;
  return { diagnostics: [createDeferrableError("restart/rollout-failed", message, "Fix the pods.", object)] };
}

/** An error if the controller of `workload` would leave old pods running. */
function checkUpdateStrategy(workload: Workload, hasToken: boolean, isRolledOut: boolean): PlanDiagnostic | undefined {
  const object = getDisplayName(workload);
  const { paused, updateStrategy } = workload.spec;
  const buildError = (cause: string, hint: string): PlanDiagnostic =>
    createDeferrableError("restart/blocked", `${object} cannot be restarted, because ${cause}.`, hint, object);
  if (paused && !(hasToken && isRolledOut)) return buildError("it is paused", "Resume the rollout, then run again.");
  if (updateStrategy?.type === "OnDelete")
    return buildError("its update strategy is OnDelete", "Use RollingUpdate, or delete the pods yourself.");
  if (!hasToken && updateStrategy?.rollingUpdate?.partition)
    return buildError("its rolling update has a partition", "Set the partition to 0, then run again.");
  return undefined;
}

function checkReverted(workload: Workload, annotation: string, history: History): PlanDiagnostic | undefined {
  const object = getDisplayName(workload);
  const hasAnnotation = Boolean(workload.spec.template.metadata?.annotations?.[annotation]);
  if (hasAnnotation || !wasApplied(history, "restart", object)) return undefined;
  const message = `A mutating policy or ${describeLastWriter(workload)} removed the restart annotation from ${object}.`;
  const hint = "Configure that writer to keep the pod template's annotations, then run again.";
  return createError("restart/reverted", message, hint, object);
}
