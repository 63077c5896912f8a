// Keeps other steps from undoing the overrides that a procedure has left in place, for example under a running Job.
import { apply as applyMergePatch } from "tiny-merge-patch";
import { getDisplayName, type KubeObject, type WriteRequest } from "../kubernetes/objects.ts";
import { createError, createWarning } from "../lib/diagnostics.ts";
import { type Action, isWrite } from "./change.ts";
import {
  type ActiveOverride,
  buildOwnerWait,
  getActiveOverrides,
  hasOverride,
  isOverrideModified,
} from "./overrides.ts";
import { getWrites, mergePlans, type Plan, type PlanDiagnostic, postponePlan } from "./plan.ts";
import type { AnyStep } from "./step.ts";

/**
 * A predictable step only sets values, and may precede the procedure. It is therefore skipped until a later run. Any
 * other step waits for the procedure before a conflicting action.
 */
export function yieldToProcedures(
  name: string,
  step: AnyStep,
  plan: Plan<unknown>,
  overriddenObjects: KubeObject[],
): Plan<unknown> {
  const entry = name.replace(/(\.anchor| \(undo\))$/, "");
  const targets = plan.actions.flatMap(({ overriddenTarget }) => overriddenTarget ?? []);
  const held = getActiveOverrides([...overriddenObjects, ...targets]).filter(
    (live) => live.procedure !== undefined && live.step !== entry,
  );
  if (held.length === 0) return plan;
  if (step.onOverrideConflict === "fail") return blockUndo(name, plan, held);
  const isSkipped = step.isPredictable && step.onOverrideConflict !== "wait";
  const conflicts = new Map(plan.actions.map((action) => [action, held.find((live) => isConflict(action, live))]));
  const overrides = [...new Set(conflicts.values())].filter((live) => live !== undefined);
  if (overrides.length === 0) return plan;
  const diagnostics = overrides.map((live) => {
    const { object, state } = buildOwnerWait(live);
    const message = `${name} ${isSkipped ? "is skipped" : "has to wait"}, because it would change ${object}, and ${state}.`;
    return createWarning("override/held", message, `Finish ${live.step}, then run up again.`, object);
  });
  if (isSkipped) return mergePlans({ diagnostics, claims: plan.claims, allowances: plan.allowances });
  const actions = plan.actions.map((action) => (conflicts.get(action) ? { ...action, isDue: false } : action));
  return mergePlans({ ...plan, actions }, { diagnostics, waits: overrides.map(buildOwnerWait) });
}

/**
 * An undo has no later run, because its entry leaves the state. Each of its patches to an overridden object conflicts:
 * it would keep an overridden value as another client's, and the procedure would then restore the entry's value.
 */
function blockUndo(name: string, plan: Plan<unknown>, held: ActiveOverride[]): Plan<unknown> {
  const diagnostics = held
    .filter((live) => getWrites(plan).some((write) => isPatchOf(write, live)))
    .map((live): PlanDiagnostic => {
      const { object, state } = buildOwnerWait(live);
      const message = `${name} cannot change ${object}, because ${state}.`;
      return {
        ...createError("override/held", message, `Finish or destroy ${live.step}, then run again.`, object),
        // The same run may finish or destroy the procedure first.
        isResolvedBy: (write) => isPatchOf(write, live) && !hasOverride(applyPatch(live.target, write), live.name),
      };
    });
  return diagnostics.length > 0 ? mergePlans(postponePlan(plan), { diagnostics }) : plan;
}

function isPatchOf({ verb, ref }: WriteRequest, { target }: ActiveOverride): boolean {
  return verb === "patch" && getDisplayName(ref) === getDisplayName(target);
}

function applyPatch(object: KubeObject, { body }: WriteRequest): KubeObject {
  return applyMergePatch(object, JSON.parse(JSON.stringify(body)) as unknown) as KubeObject;
}

/** A sync would apply the replica count from Git, whichever field of the Application is overridden. */
function isConflict({ verb, change }: Action<unknown>, live: ActiveOverride): boolean {
  if (!isWrite(change) || !isPatchOf(change, live)) return false;
  if (verb === "sync" || verb === "stop") return true;
  const target = applyPatch(live.target, change);
  return !isOverrideModified(live) && isOverrideModified({ ...live, target });
}
