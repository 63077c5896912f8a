// Plans the steps of a stack on one observation of the cluster, without writing.
import { ObjectCache } from "../kubernetes/object-cache.ts";
import type { KubeObject, WriteRequest } from "../kubernetes/objects.ts";
import { listScopeKeys, ProjectedCache } from "../kubernetes/projected-cache.ts";
import { createError, type Diagnostic, getDiagnostics, toWarning } from "../lib/diagnostics.ts";
import { type AccessCache, checkAccess, lacksLeaseAccess } from "./access.ts";
import { yieldToProcedures } from "./held-objects.ts";
import { listOverriddenObjects, listOverrideKinds, mayHaveAbandonedOverride } from "./overrides.ts";
import { getWrites, hasWork, mergePlans, type Plan, type PlanDiagnostic } from "./plan.ts";
import { getStepClient, type Session } from "./session.ts";
import { type AnyStep, getStepName, type SectionDefinition, type StepArgs } from "./step.ts";
import { listWrites, type WriteGraph } from "./write-graph.ts";

/** A step of a stack's entry, with its arguments. */
export interface DeclaredStep {
  name: string;
  step: AnyStep;
  args: StepArgs;
  /** The names of the step's predecessors. */
  after: string[];
  /** The step depends on a resource that no plan describes, such as a resource of another provider. */
  isDeferred?: boolean;
  /** A destroy does not run the step's undo. */
  isRetained?: boolean;
  /** The entry's config as JSON, which an approved plan binds where it cannot bind values. */
  config?: string;
  /** The entry also declares resources of an upstream provider, whose values no plan lists. */
  hasUpstreamResources?: boolean;
}

export interface PlannedStep extends DeclaredStep {
  /** After `checkPlan`, each error that does not apply to this run is a warning. */
  plan: Plan<unknown>;
  /** The step or one of its predecessors has work. */
  hasWork: boolean;
  /** The cluster state on which the step was planned. */
  cache: ProjectedCache;
  /** A predecessor may make changes that no plan lists. */
  hasUnpredictablePredecessor?: boolean;
}

/** Shared by the steps that are planned together. */
export interface PlanningContext {
  session?: Session;
  cache?: ObjectCache;
  accessCache: AccessCache;
  isPreview: boolean;
}

/** The combined effects of a set of steps. */
interface Effects {
  /** The planned writes of the predictable steps. */
  writes: WriteGraph;
  hasWork: boolean;
  /** A step may make changes that no plan lists. */
  isUnpredictable: boolean;
}

/** The steps `keys` of `entry`, each after the previous one. `shared.after` names the steps of earlier entries. */
export function listEntrySteps(
  entry: string,
  keys: string[],
  { steps }: SectionDefinition,
  shared: Omit<DeclaredStep, "name" | "step">,
): DeclaredStep[] {
  return keys.map((key, index) => {
    const step = steps[key];
    if (!step) throw new TypeError(`The section of ${entry} defines no step "${key}".`);
    const earlierSteps = keys.slice(0, index).map((earlierKey) => getStepName(entry, earlierKey));
    return { ...shared, name: getStepName(entry, key), step, after: index === 0 ? shared.after : earlierSteps };
  });
}

/** Plans each step on the live cluster with the planned writes of its predecessors applied. */
export async function planSteps(
  session: Session | undefined,
  declaredSteps: DeclaredStep[],
  isPreview: boolean,
): Promise<{ steps: PlannedStep[]; overriddenObjects: KubeObject[]; context: PlanningContext }> {
  const cache = session && new ObjectCache(session.client);
  const context: PlanningContext = { session, cache, accessCache: new Map(), isPreview };
  const stepsByName = new Map(declaredSteps.map((declared) => [declared.name, declared]));
  const results = new Map<DeclaredStep, Promise<[PlannedStep, Effects]>>();

  /** Entries that follow the same section share their `after`, so its effects are combined once. */
  const effectsByAfter = new Map<string[], Promise<Effects>>();
  const plannedScopeKeys = new Set<string>();

  const combineEffects = async (after: string[]): Promise<Effects> => {
    const predecessors = await Promise.all(
      after.flatMap((name) => stepsByName.get(name) ?? []).map(planAfterPredecessors),
    );
    return {
      writes: { own: [], earlier: predecessors.map(([, effects]) => effects.writes) },
      hasWork: predecessors.some(([, effects]) => effects.hasWork),
      isUnpredictable: predecessors.some(([, effects]) => effects.isUnpredictable),
    };
  };
  const planAfterPredecessors = (declared: DeclaredStep): Promise<[PlannedStep, Effects]> =>
    results.getOrInsertComputed(declared, async () => {
      // All steps observe concurrently. Only a step that a predecessor's write affects is planned a second time.
      const [initial, combined] = await Promise.all([
        planStep(declared, context),
        effectsByAfter.getOrInsertComputed(declared.after, combineEffects),
      ]);
      const earlier = { ...combined, isUnpredictable: Boolean(declared.isDeferred) || combined.isUnpredictable };
      const earlierWrites = initial.cache.mayBeAffectedBy(plannedScopeKeys) ? listWrites(earlier.writes) : [];
      const isAffected = earlierWrites.some((write) => initial.cache.isAffectedBy(write));
      const planned = isAffected ? await planStep(declared, context, earlierWrites) : initial;
      const { isPredictable, isAnchor } = declared.step;
      const ownWrites = isPredictable ? getWrites(planned.plan) : [];
      for (const key of ownWrites.flatMap(listScopeKeys)) plannedScopeKeys.add(key);
      const hasPendingWork = planned.hasWork || earlier.hasWork;
      const effects: Effects = {
        writes: { own: ownWrites, earlier: [earlier.writes] },
        hasWork: hasPendingWork,
        isUnpredictable: earlier.isUnpredictable || (hasPendingWork && !isPredictable && !isAnchor),
      };
      return [{ ...(await checkPlan(planned, context, earlier)), hasWork: hasPendingWork }, effects];
    });

  const [overriddenObjects, plannedSteps] = await Promise.all([
    cache ? listOverriddenObjects(cache, listOverrideKinds(declaredSteps)) : [],
    Promise.all(declaredSteps.map(planAfterPredecessors)),
  ]);
  const claimOwners = new Map<string, string>();
  const steps = plannedSteps.map(([step]) => ({
    ...step,
    plan: mergePlans(step.plan, { diagnostics: registerClaims(claimOwners, step) }),
  }));
  return { steps, overriddenObjects: overriddenObjects.filter(mayHaveAbandonedOverride), context };
}

/** Plans `declared` on the cluster as `writes` will leave it. A thrown RunbookError becomes the plan's errors. */
export async function planStep(
  declared: DeclaredStep,
  { session, cache: liveCache }: PlanningContext,
  writes: WriteRequest[] = [],
  adoptedClaims?: string[],
): Promise<PlannedStep> {
  const { step, args } = declared;
  const cache = new ProjectedCache(liveCache ?? new ObjectCache(getStepClient(session, step, args)), writes);
  let plan: Plan<unknown>;
  try {
    const history = { runId: session?.lease.runId ?? "", startedAt: cache.now(), attempts: [], adoptedClaims };
    const planner = step.preview ?? step;
    const [observation, overriddenObjects] = await Promise.all([
      planner.observe(args, cache, history),
      liveCache ? listOverriddenObjects(liveCache, step.overrideKinds) : [],
    ]);
    plan = yieldToProcedures(declared.name, step, planner.plan(args, observation, history), overriddenObjects);
  } catch (error) {
    plan = mergePlans({ diagnostics: getDiagnostics(error) });
  }
  return { ...declared, plan, cache, hasWork: hasWork(plan) };
}

/** Adds the RBAC errors, and converts each error that does not apply to this run to a warning. */
export async function checkPlan(
  planned: PlannedStep,
  { session, accessCache, isPreview }: PlanningContext,
  predecessors: Effects,
): Promise<PlannedStep> {
  const { plan, step, args } = planned;
  const accessErrors = session ? await checkAccess(session, plan, accessCache).catch(getDiagnostics) : [];
  const diagnostics: PlanDiagnostic[] = [...plan.diagnostics, ...accessErrors];
  const needsIdentityCheck = isPreview && diagnostics.some(({ warningIf }) => warningIf === "readOnly");
  const conditions = {
    deferred: predecessors.isUnpredictable,
    previewing: isPreview,
    readOnly: needsIdentityCheck && session && (await lacksLeaseAccess(session)),
    unprotected: args.protect === false && !isPreview,
  };
  const isDowngraded = ({ warningIf, isResolvedBy, isNonBlocking }: PlanDiagnostic): boolean =>
    !isNonBlocking &&
    Boolean(
      (warningIf && conditions[warningIf]) || (isResolvedBy && listWrites(predecessors.writes).some(isResolvedBy)),
    );
  // An unpredictable step also depends on how controllers react to the writes of its predecessors.
  const isDeferred = predecessors.isUnpredictable || (predecessors.hasWork && !step.isPredictable);
  const checkedPlan = {
    ...plan,
    diagnostics: diagnostics.map((diagnostic) => (isDowngraded(diagnostic) ? toWarning(diagnostic) : diagnostic)),
    allowances: plan.allowances.filter(({ isOnlyIfDeferred }) => isDeferred || !isOnlyIfDeferred),
  };
  return { ...planned, plan: checkedPlan, hasUnpredictablePredecessor: predecessors.isUnpredictable };
}

/** Returns an error for each claim that an earlier step has, because the two steps would revert each other's changes. */
function registerClaims(claimOwners: Map<string, string>, { name, plan }: PlannedStep): Diagnostic[] {
  return plan.claims.flatMap((claim) => {
    const owner = claimOwners.getOrInsert(claim, name);
    if (owner === name) return [];
    const message = `${owner} and ${name} both manage ${claim}.`;
    return createError("ownership/duplicate", message, "Remove it from one of the two entries.", claim);
  });
}
