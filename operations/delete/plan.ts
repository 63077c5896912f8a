import { isCascadeFinalizer } from "../../integrations/argocd/application.ts";
import { isRunningJob } from "../../integrations/argocd/jobs.ts";
import { type Cascade, findCascade, isOrphaning } from "../../integrations/argocd/owner-graph.ts";
import { createOwnerLookup } from "../../integrations/argocd/tracking.ts";
import { buildDeletionWait } from "../../integrations/argocd/waits.ts";
import { isStableBuiltInApi, parseKind, type ServedKind } from "../../kubernetes/discovery.ts";
import { hasKind, POD } from "../../kubernetes/kinds.ts";
import {
  buildDeleteRequest,
  buildEvictionRequest,
  buildRemoveFinalizersRequest,
  findStatusCondition,
  getDisplayName,
  getNamespacedName,
  isTerminating,
  type KubeObject,
  ORPHAN_FINALIZER,
} from "../../kubernetes/objects.ts";
import type { ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import { toWarning } from "../../lib/diagnostics.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { createNote, mergePlans, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { type DisruptionBudget, findBudgets } from "../drain/budgets.ts";
import { buildUnservedKindError, validateScope } from "../targets/kind.ts";
import { listMissingNames } from "../targets/missing.ts";
import { validateName } from "../targets/syntax.ts";
import { checkDataLoss, checkManagers, checkOrphaning, createRecreationCheck } from "./checks.ts";
import { type DeleteObservation, projectFinalizers } from "./observe.ts";
import type { DeleteSpec } from "./schema.ts";

const PROPAGATION_POLICIES = { background: "Background", foreground: "Foreground", orphan: "Orphan" } as const;

export function planDelete(spec: DeleteSpec, observation: DeleteObservation, history: History): Plan {
  const { servedKind, similarKind, targets } = observation;
  // A selector gets no allowance, because it could match any object that is labelled after the review.
  const allowances = (spec.names ?? []).map((name) => {
    const scope = getAllowanceScope(spec, name);
    return { scope, text: `${scope}, after earlier entries have run`, isOnlyIfDeferred: true };
  });
  if (!servedKind) return mergePlans({ allowances, diagnostics: [checkUnservedKind(spec, similarKind)] });
  if (!targets) return mergePlans({ diagnostics: [validateScope(spec, servedKind) ?? []].flat() });

  const { objects, applications, graph, budgets, blockers, notFoundMessages } = targets;
  const diagnostics = [
    ...listMissingNames(spec.names, objects).flatMap((name) => validateName(spec.entry, servedKind, name) ?? []),
    ...notFoundMessages.map((message) => createNote("status", message)),
  ];
  const checkRecreation = createRecreationCheck(history);
  const findApplications = createOwnerLookup(applications);
  const objectPlans = objects.map((object) => {
    const cascade = findCascade(projectFinalizers(spec, object), graph);
    const error =
      checkOrphaning(spec, object) ??
      checkDataLoss(spec, object, cascade) ??
      (spec.allowsRecreation
        ? undefined
        : (checkRecreation(object) ?? checkManagers(object, findApplications(object))));
    return error ? { diagnostics: [error] } : planObject(spec, object, cascade, budgets);
  });
  return mergePlans({ allowances, diagnostics, waits: blockers }, ...objectPlans);
}

function getAllowanceScope({ kind, namespace, allNamespaces }: DeleteSpec, name: string): string {
  return `delete ${kind} ${getNamespacedName({ apiVersion: "", kind, namespace, name })}${allNamespaces ? " in any namespace" : ""}`;
}

/** An unserved kind with a group belongs to a removed CRD, and has no objects. Without a group, it may be misspelled. */
function checkUnservedKind(spec: DeleteSpec, similarKind?: ServedKind): PlanDiagnostic {
  const error = buildUnservedKindError(spec, similarKind);
  const { group } = parseKind(spec.kind, spec.apiVersion);
  if (similarKind || (group !== undefined && isStableBuiltInApi(spec.apiVersion ?? `${group}/v1`)))
    return { ...error, warningIf: undefined };
  if (group !== undefined) return toWarning({ ...error, hint: "No such object exists." });
  return { ...error, hint: "Correct kind. For a CRD that was removed, give its group in kind or apiVersion." };
}

function planObject(
  spec: DeleteSpec,
  object: ObjectWithStatus,
  cascade: Cascade,
  budgets: DisruptionBudget[],
): Partial<Plan> {
  const name = getDisplayName(object);
  const scope = spec.names?.length ? getAllowanceScope(spec, object.metadata.name) : undefined;
  const finalizerRemovals = planFinalizerRemoval(spec, object, scope);
  if (isTerminating(object)) return { actions: finalizerRemovals, waits: [buildDeletionWait(object)] };

  const isPod = hasKind(object, POD);
  const keepsDependents = isOrphaning(projectFinalizers(spec, object));
  const awaitsJob = !spec.allowRunning && isRunningJob(object);
  const budget = isPod ? findBudgets(object, budgets).find(({ status }) => !status?.disruptionsAllowed) : undefined;
  const budgetState = budget && `${getDisplayName(budget)} allows no disruption`;
  const reasons = [
    `declared absent${isPod ? "; uses the Eviction API" : ""}`,
    keepsDependents &&
      `${spec.cascade === "orphan" ? "cascade:" : "the finalizer"} ${ORPHAN_FINALIZER} keeps its dependents`,
    budgetState && `the eviction waits, because ${budgetState}`,
  ];
  const isReady = findStatusCondition(object, "Ready")?.status === "True";
  const dependentReason = `dependent of ${name}`;
  const deletion: Action = {
    verb: "delete",
    ...toObjectFields(object),
    reason: reasons.filter(Boolean).join("; "),
    scope,
    values: { keepsDependents },
    implies: cascade.dependents.map(({ object }) => ({ verb: "delete", object, reason: dependentReason, scope })),
    // A budget can allow the eviction of a pod that is not ready, so the API server decides for such a pod.
    isDue: !awaitsJob && !finalizerRemovals.some(({ isDue }) => isDue) && !(budget && isReady),
    change: (isPod ? buildEvictionRequest : buildDeleteRequest)(object, PROPAGATION_POLICIES[spec.cascade]),
  };
  const state = awaitsJob ? "running; the deletion waits until the Job finishes" : budgetState;
  return { actions: [deletion, ...finalizerRemovals], waits: state ? [{ object: name, state }] : [] };
}

function planFinalizerRemoval({ removeFinalizers }: DeleteSpec, object: KubeObject, scope?: string): Action[] {
  const finalizers = (object.metadata.finalizers ?? []).filter((name) => removeFinalizers.includes(name));
  if (finalizers.length === 0) return [];
  // Once the deletion has started, Argo CD and the garbage collector act on their finalizers before a patch arrives.
  const mustPrecedeDeletion = finalizers.some((name) => isCascadeFinalizer(name) || name === ORPHAN_FINALIZER);
  const isDue = isTerminating(object) || mustPrecedeDeletion;
  const change = buildRemoveFinalizersRequest(object, (name) => finalizers.includes(name));
  return [{ verb: "unblock", ...toObjectFields(object), reason: finalizers.join(", "), scope, isDue, change }];
}
