// Compares the plans of a run with the plan that the user approved.
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import {
  applyHmac,
  type Approval,
  findUnapprovedChanges,
  PREVIEW_AGAIN_HINT,
  toApproval,
  toApprovedChanges,
} from "../reconciler/approval.ts";
import { listChanges } from "../reconciler/plan.ts";
import type { NamedPlan } from "../reconciler/preflight.ts";
import { isSameCluster, type Session } from "../reconciler/session.ts";
import type { SavedPlan } from "./protocol.ts";

type StepConfig = Pick<NamedPlan, "name" | "config" | "isRetained" | "args">;

/** The part of a saved plan that approves `namedPlan`. */
export function toApprovedStep(namedPlan: NamedPlan, clusterId: string, hmacKey: string): SavedPlan["steps"][string] {
  const { keys, scopes, values, config } = toApprovedChanges(namedPlan.plan, getBoundConfig(namedPlan));
  const computeHmac = (text: string): string => applyHmac(text, hmacKey);
  return {
    clusterId,
    keys: keys.map(computeHmac),
    scopes: scopes.map(computeHmac),
    values: values?.map(computeHmac),
    config: config && computeHmac(config),
  };
}

/** The approval of `step`, or none if the run has no approved plan. A step that the plan lacks may change nothing. */
export function getApprovals(approvedPlan: SavedPlan | undefined, step: StepConfig): Approval[] {
  if (!approvedPlan) return [];
  // Format 1 binds no config, and lacks the steps that only validate a config.
  const noChanges = { keys: [], scopes: [], config: approvedPlan.format === 1 ? undefined : "" };
  return [toApproval(approvedPlan.steps[step.name] ?? noChanges, getBoundConfig(step), approvedPlan.hmacKey)];
}

/** An error for each part of `namedPlan` that `approvedPlan` does not cover. */
export async function checkApprovedPlan(
  approvedPlan: SavedPlan | undefined,
  namedPlan: NamedPlan,
  session?: Session,
): Promise<Diagnostic[]> {
  const { name, plan, step, hasUpstreamResources } = namedPlan;
  const [approval] = getApprovals(approvedPlan, namedPlan);
  // The plan that restores abandoned overrides has no step, and needs no approval.
  if (!approval || !step) return [];
  const clusterId = approvedPlan?.steps[name]?.clusterId;
  if (clusterId && !(await isSameCluster(session, clusterId)))
    return [createError("plan/wrong-cluster", `The reviewed plan is for cluster ${clusterId}.`, PREVIEW_AGAIN_HINT)];
  const errors = findUnapprovedChanges(approval, listChanges(plan), true);
  const hasUnlistedChanges = plan.allowances.length > 0 || hasUpstreamResources;
  if (errors.length > 0 || !hasUnlistedChanges || !approval.isConfigChanged) return errors;
  const difference = clusterId === undefined ? "the entry is new" : "its config differs from the reviewed one";
  const message = `The reviewed plan does not cover ${name}: ${difference}.`;
  return [createError("plan/not-approved", message, PREVIEW_AGAIN_HINT, name)];
}

function getBoundConfig({ config, isRetained, args }: StepConfig): object | undefined {
  if (config === undefined) return undefined;
  return { ...(JSON.parse(config) as object), retain: isRetained || undefined, inputDigest: args?.inputDigest };
}
