// The override `pause` of a procedure: suspends the managers of an object, and the managers of those managers.
import { parseSection } from "../../config/schema.ts";
import { ApiError } from "../../kubernetes/api-error.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getControllerRef, getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { createError, toWarning } from "../../lib/diagnostics.ts";
import { hasOverride } from "../../reconciler/overrides.ts";
import {
  createDeferrableError,
  createNote,
  mergePlans,
  type Plan,
  type PlanDiagnostic,
} from "../../reconciler/plan.ts";
import { buildUnservedKindError, resolveKind, validateScope } from "../targets/kind.ts";
import { describeMissingObject } from "../targets/missing.ts";
import type { Task } from "../task.ts";
import { findArgoManagers } from "./argocd.ts";
import { findHpaManagers, findKedaManagers } from "./autoscalers.ts";
import { findFluxManagers, mayRevertSuspension } from "./flux.ts";
import { type Manager, type ManagerFinder, ManagerNotFoundError } from "./manager.ts";
import { type Controller, pauseSchema, type PauseSpec } from "./schema.ts";

interface PauseObservation {
  target?: KubeObject;
  /** Each manager precedes the managers that it would revert. */
  managers: Manager[];
  errors: PlanDiagnostic[];
}

const FINDERS: Record<Controller, ManagerFinder> = {
  argocd: findArgoManagers,
  flux: findFluxManagers,
  hpa: findHpaManagers,
  keda: findKedaManagers,
};

/** Autoscalers scale only the target. The other controllers can also revert the override of a manager. */
const GITOPS_CONTROLLERS: Controller[] = ["argocd", "flux"];

export const pauseTask: Task<PauseSpec, PauseObservation> = {
  resolve: (config, { entry }) => ({ ...parseSection(entry, pauseSchema, config), entry }),
  describe: ({ kind, namespace, name }) =>
    `suspend whatever would revert ${getDisplayName({ apiVersion: "", kind, namespace, name })}`,
  observe: observePause,
  plan: planPause,
  isPredictable: true,
};

export async function observePause(spec: PauseSpec, cache: ObjectCache): Promise<PauseObservation> {
  const { servedKind, similarKind } = await resolveKind(cache, spec);
  if (!servedKind) return { managers: [], errors: [buildUnservedKindError(spec, similarKind)] };
  const scopeError = validateScope(spec, servedKind);
  if (scopeError) return { managers: [], errors: [scopeError] };
  const ref = { apiVersion: servedKind.apiVersion, kind: servedKind.kind, namespace: spec.namespace, name: spec.name };
  const [target] = await cache.list({ ...ref, isMetadataOnly: true });
  if (target) return { target, ...(await findAllManagers(spec, cache, target)) };
  const message = `${spec.entry}: ${await describeMissingObject(cache, ref)}`;
  const hint = "Correct kind, namespace or name.";
  return { managers: [], errors: [createDeferrableError("target/not-found", message, hint, getDisplayName(ref))] };
}

/** A depth-first search in post-order. A root can manage itself, so the graph may have cycles. */
async function findAllManagers(spec: PauseSpec, cache: ObjectCache, target: KubeObject): Promise<PauseObservation> {
  const managers: Manager[] = [];
  const errors: PlanDiagnostic[] = [];
  const visitedUids = new Set<string>();
  const visitObject = async (object: KubeObject, controllers: Controller[]): Promise<void> => {
    const searches = controllers
      .filter((controller) => !spec.ignore.includes(controller))
      .map((controller) =>
        FINDERS[controller](cache, object).catch((error: unknown) => {
          errors.push(createUnverifiedError(spec, controller, object, error));
          return [];
        }),
      );
    for (const manager of (await Promise.all(searches)).flat()) {
      const { uid } = manager.object.metadata;
      const isNeeded = object === target || isOverridden(manager) || mayRevertSuspension(manager.object, object);
      if (!isNeeded || visitedUids.has(uid)) continue;
      visitedUids.add(uid);
      if (manager.override) await visitObject(manager.object, GITOPS_CONTROLLERS);
      managers.push(manager);
    }
  };
  await visitObject(target, Object.keys(FINDERS) as Controller[]);
  return { managers, errors };
}

/** Rethrows `error` unless it means that the check cannot be made with this identity in this cluster. */
function createUnverifiedError(
  { entry }: PauseSpec,
  controller: Controller,
  object: KubeObject,
  error: unknown,
): PlanDiagnostic {
  const isForbidden = error instanceof ApiError && error.status === 403;
  if (!isForbidden && !(error instanceof ManagerNotFoundError)) throw error;
  const name = getDisplayName(object);
  const message = `${entry}: cannot check whether ${controller} would revert ${name}: ${isForbidden ? error.reason : error.message}`;
  const hint = `${isForbidden ? "Grant that permission, or suspend" : "Suspend"} it yourself and add ${controller} to ${entry}.ignore.`;
  return createError("pause/unverified", message, hint, name);
}

function isOverridden({ override }: Manager): boolean {
  return override !== undefined && hasOverride(override.target, override.name);
}

export function planPause({ entry }: PauseSpec, { target, managers, errors }: PauseObservation): Plan {
  // A sync that is still running would revert the overrides of the later managers.
  const busyIndex = managers.findIndex(
    (manager) => manager.pendingWork ?? (manager.override && !isOverridden(manager)),
  );
  const plans = managers.map((manager, index): Partial<Plan> => {
    const { object, override, pendingWork } = manager;
    const isDue = isOverridden(manager) || (errors.length === 0 && index === busyIndex && override?.isDue === true);
    return {
      overrides: override ? [{ ...override, isDue }] : [],
      waits: pendingWork ? [{ object: getDisplayName(object), state: pendingWork }] : [],
    };
  });
  const plan = mergePlans(...plans, { diagnostics: errors });
  if (!target) return plan;
  const name = getDisplayName(target);
  const owner = getControllerRef(target);
  if (owner) {
    const message = `${entry}: ${name} is controlled by ${owner.kind} ${owner.name}, which may still revert a change.`;
    const hint = "Pause and change that owner instead, or suspend its operator with a patch override.";
    plan.diagnostics.push(toWarning(createError("pause/unknown-controller", message, hint, name)));
  } else if (plan.overrides.length + errors.length === 0)
    plan.diagnostics.push(createNote("keep", `No active controller would revert ${name}.`, name));
  return plan;
}
