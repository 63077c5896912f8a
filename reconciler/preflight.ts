// The start of a run: verify the cluster, restore abandoned overrides, refresh stale statuses, and collect all errors.
import type { Diagnostic } from "../lib/diagnostics.ts";
import { getAllowedChanges } from "./approval.ts";
import { listOverrideKinds, planAbandonedOverrides } from "./overrides.ts";
import { createNote, getBlockingErrors, mergePlans } from "./plan.ts";
import { type DeclaredStep, type PlannedStep, planSteps } from "./planner.ts";
import type { ProgressEvent } from "./progress.ts";
import { NOOP_STEP, reconcile, type ReconcileOptions } from "./reconciler.ts";
import { type Session, verifyCluster } from "./session.ts";
import type { AnyStep } from "./step.ts";
import { type DroppedEntry, orderUndos, planUndos, type UndoPlans } from "./undo.ts";

/** The cluster on which a set of steps runs. */
export interface ClusterTarget {
  name: string;
  getSession(): Promise<Session | undefined>;
  /** The id of the cluster that the stack is bound to. If `mayBind`, an unbound stack is bound to this cluster. */
  getExpectedClusterId(mayBind: boolean, hasWork?: boolean): Promise<string | undefined>;
}

/** The target of the steps that need no cluster. */
export const STANDALONE: ClusterTarget = {
  name: "standalone",
  getSession: () => Promise.resolve(undefined),
  getExpectedClusterId: () => Promise.resolve(undefined),
};

export interface PreflightOptions extends Pick<ReconcileOptions, "onAttempt" | "recordAction"> {
  isPreview: boolean;
  /** The run has already failed another check, such as config validation. */
  hasErrors: boolean;
  dropped?: DroppedEntry[];
  onProgress: (stepName: string, event: ProgressEvent) => void;
}

export type NamedPlan = Pick<PlannedStep, "name" | "plan" | "hasWork"> & Partial<DeclaredStep>;

export interface PreflightResult {
  errors: Diagnostic[];
  plans: NamedPlan[];
  /** A preview found abandoned overrides, which only `up` can restore. */
  hasOverrides?: boolean;
  /** The errors of these plans are not in `errors`. */
  undoPlans?: UndoPlans;
}

const PREFLIGHT_WRITE_ARGS = { timeout: "2m" };

export async function runPreflight(
  target: ClusterTarget,
  declaredSteps: DeclaredStep[],
  { isPreview, hasErrors, onProgress, onAttempt, recordAction, dropped = [] }: PreflightOptions,
): Promise<PreflightResult> {
  const session = await target.getSession();
  const buildOptions = (name: string): ReconcileOptions => ({
    session,
    name,
    onAttempt,
    recordAction,
    allowedChanges: [getAllowedChanges(mergePlans())],
    onProgress: (event) => onProgress(name, event),
  });
  let { steps, overriddenObjects, context } = await planSteps(session, declaredSteps, isPreview);
  const mayPassAfterRefresh = (): boolean =>
    !hasErrors &&
    steps.every(({ plan }) => getBlockingErrors(plan).every((error) => error.mayBeStale && plan.statusRefresh));

  const hasWork = steps.some((step) => step.hasWork);
  const clusterErrors = await verifyCluster(session, await target.getExpectedClusterId(mayPassAfterRefresh(), hasWork));
  if (clusterErrors.length > 0) return { errors: clusterErrors, plans: [] };

  if (!isPreview && overriddenObjects.length > 0) {
    const restoreStep = { ...NOOP_STEP, overrideKinds: listOverrideKinds(declaredSteps) };
    await reconcile(restoreStep, PREFLIGHT_WRITE_ARGS, buildOptions(target.name));
    ({ steps, overriddenObjects, context } = await planSteps(session, declaredSteps, isPreview));
  }
  const staleSteps = steps.filter(({ plan }) => plan.statusRefresh);
  if (!isPreview && staleSteps.length > 0 && mayPassAfterRefresh()) {
    const refreshes = staleSteps.map(({ name, step, args }) =>
      reconcile(
        toRefreshStep(step),
        { ...args, ...PREFLIGHT_WRITE_ARGS },
        { ...buildOptions(name), needsNoLease: true },
      ),
    );
    await Promise.all(refreshes);
    ({ steps, overriddenObjects, context } = await planSteps(session, declaredSteps, isPreview));
  }
  const hasOverrides = overriddenObjects.length > 0;
  const restorePlan = { name: target.name, plan: planAbandonedOverrides(overriddenObjects), hasWork: true };
  return {
    errors: steps.flatMap(({ plan }) => getBlockingErrors(plan)),
    plans: hasOverrides ? [restorePlan, ...steps] : steps,
    hasOverrides: isPreview && hasOverrides,
    undoPlans: await planUndos(dropped, steps, context),
  };
}

export async function runDestroyPreflight(
  target: ClusterTarget,
  declaredSteps: DeclaredStep[],
): Promise<PreflightResult> {
  const session = await target.getSession();
  const errors = await verifyCluster(session, await target.getExpectedClusterId(false));
  if (errors.length > 0) return { errors, plans: [] };
  // The steps of an entry share their arguments, and one plan describes all of their undos.
  const entries = new Map(declaredSteps.filter(({ step }) => step.undo).map((declared) => [declared.args, declared]));
  const undos = orderUndos(declaredSteps, new Set(entries.values()));
  const { steps, overriddenObjects } = await planSteps(session, undos, true);
  const diagnostics = [
    createNote("status", "All entries are removed from the stack's state."),
    ...declaredSteps.flatMap(({ name, step, isRetained }) => {
      if (isRetained) return createNote("keep", `${name}: the entry is retained, so nothing is undone`, name);
      // The undo's own plan lists its changes, so only a step without an undo is listed under "Keep".
      return step.onDestroy ? createNote(step.undo ? "status" : "keep", `${name}: ${step.onDestroy}`, name) : [];
    }),
  ];
  const destroyPlan = mergePlans(planAbandonedOverrides(overriddenObjects), { diagnostics });
  return {
    errors: steps.flatMap(({ plan }) => getBlockingErrors(plan)),
    plans: [{ name: "destroy", plan: destroyPlan, hasWork: true }, ...steps],
  };
}

function toRefreshStep(step: AnyStep): AnyStep {
  return { ...step, plan: (...inputs) => step.plan(...inputs).statusRefresh ?? mergePlans() };
}
