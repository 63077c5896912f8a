// Plans the undo of each entry that the stack no longer declares, and the reruns of the declared steps after the undos.
import { listScopeKeys } from "../kubernetes/projected-cache.ts";
import { getWrites, hasWork } from "./plan.ts";
import { checkPlan, type DeclaredStep, type PlannedStep, type PlanningContext, planStep } from "./planner.ts";
import { getProtectedUndo, type UndoSubject } from "./protection.ts";

/** A stored entry with an undo, which was removed from the config or has another subject now. `name` is the entry's. */
export type DroppedEntry = DeclaredStep & UndoSubject;

/** A declared step that runs again after the undos `undoNames` have finished. */
export interface RerunAfterUndo {
  undoNames: string[];
  /** The plan of the second run. Undefined if the step's own plan covers it. */
  plannedStep?: PlannedStep;
}

export interface UndoPlans {
  undos: PlannedStep[];
  /** By the name of the declared step. */
  reruns: Map<string, RerunAfterUndo>;
}

/** The nearest undos among the steps that share one `after`, and among their successors. */
interface Successors {
  lists: Set<string[]>;
  /** The union of `lists`, computed when they are complete. */
  names?: string[];
  isDeferred?: boolean;
}

export function getUndoName(entry: string): string {
  return `${entry} (undo)`;
}

/**
 * The engine deletes last, after a renamed entry has adopted its objects. Each undo is therefore planned on the cluster
 * as `declaredSteps` leave it.
 */
export async function planUndos(
  dropped: DroppedEntry[],
  declaredSteps: PlannedStep[],
  context: PlanningContext,
): Promise<UndoPlans> {
  const declaredWrites = declaredSteps.flatMap(({ plan }) => getWrites(plan));
  const claims = declaredSteps.flatMap(({ plan }) => plan.claims);
  const uncheckedUndos = await Promise.all(
    dropped.flatMap((entry) => {
      const step = getProtectedUndo(entry);
      return step ? [planStep({ ...entry, name: getUndoName(entry.name), step }, context, declaredWrites, claims)] : [];
    }),
  );
  // The engine chooses the order of the undos, so any undo may resolve the error of another.
  const writes = [...declaredWrites, ...uncheckedUndos.flatMap(({ plan }) => getWrites(plan))];
  const writeGraph = { own: writes, earlier: [] };
  const undos = await Promise.all(
    uncheckedUndos.map((undo) =>
      checkPlan(undo, context, { writes: writeGraph, hasWork: false, isUnpredictable: false }),
    ),
  );

  const reruns = new Map<string, RerunAfterUndo>();
  const undoScopeKeys = new Set(undos.flatMap(({ plan }) => getWrites(plan)).flatMap(listScopeKeys));
  const planRerun = async (declared: PlannedStep): Promise<void> => {
    const { name, step, plan, cache } = declared;
    if (!cache.mayBeAffectedBy(undoScopeKeys)) return;
    const undoNames = undos
      .filter((undo) => getWrites(undo.plan).some((write) => cache.isAffectedBy(write)))
      .map((undo) => undo.name);
    if (undoNames.length === 0 || step.isAnchor) return;
    // The projected cache cannot show the effects of an unpredictable step.
    if (!step.isPredictable && hasWork(plan)) return void reruns.set(name, { undoNames });
    const planned = await planStep({ ...declared, name: `${name} (after undo)` }, context, writes);
    if (!planned.hasWork) return;
    const effects = {
      writes: writeGraph,
      hasWork: true,
      isUnpredictable: Boolean(declared.hasUnpredictablePredecessor),
    };
    const checked = await checkPlan(planned, context, effects);
    reruns.set(name, { undoNames, plannedStep: { ...planned, plan: checked.plan } });
  };
  await Promise.all(declaredSteps.map(planRerun));
  return { undos, reruns };
}

/** The plans of the undos of `entries`, followed by the plans of the reruns after those undos. */
export function selectUndoPlans(plans: UndoPlans | undefined, entries: DroppedEntry[]): PlannedStep[] {
  if (!plans) return [];
  const names = new Set<string | undefined>(entries.map(({ name }) => getUndoName(name)));
  const reruns = [...plans.reruns.values()].filter(({ undoNames }) => names.has(undoNames[0]));
  return [
    ...plans.undos.filter(({ name }) => names.has(name)),
    ...reruns.flatMap(({ plannedStep }) => plannedStep ?? []),
  ];
}

/**
 * The undos of the `undoable` steps, in the order of a destroy: each is after the nearest undos among the step's
 * successors. `declaredSteps` is in execution order.
 */
export function orderUndos(declaredSteps: DeclaredStep[], undoable: Set<DeclaredStep>): DeclaredStep[] {
  // Steps that share their `after` share one record, so that N steps after M steps cost N + M.
  const groups = new Map<string[], Successors>();
  const getGroup = (after: string[]): Successors => groups.getOrInsertComputed(after, () => ({ lists: new Set() }));
  const groupsByPredecessor = new Map<string, Successors[]>();
  for (const after of new Set(declaredSteps.map((declared) => declared.after)))
    for (const name of after) groupsByPredecessor.getOrInsert(name, []).push(getGroup(after));

  return declaredSteps.toReversed().flatMap((declared) => {
    const successors = groupsByPredecessor.get(declared.name) ?? [];
    const after = mergeNames(successors.map((group) => (group.names ??= mergeNames([...group.lists]))));
    const isDeferred = successors.some((group) => group.isDeferred);
    const step = undoable.has(declared) && !declared.isRetained && getProtectedUndo(declared);
    const group = getGroup(declared.after);
    group.lists.add(step ? [declared.name] : after);
    group.isDeferred ||= isDeferred || declared.hasUpstreamResources;
    return step ? { ...declared, step, after, isDeferred } : [];
  });
}

/** A single list keeps its identity, by which the planner recognizes shared predecessors. */
function mergeNames(lists: string[][]): string[] {
  return lists.length === 1 && lists[0] ? lists[0] : [...new Set(lists.flat())];
}
