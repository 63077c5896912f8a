// The program's check of an update whose engine saves the state only at its end: see automation/engine/checkpoints.ts.
import type { NamedPlan } from "../reconciler/preflight.ts";
import { parseClusterIds } from "../reconciler/session.ts";
import type { StoredResources } from "../reconciler/step.ts";
import type { WriteAheadStatus } from "./protocol.ts";
import { CLUSTER_TYPE, isOwnResourceType, STEP_TYPE, type StepProperties } from "./stored-properties.ts";

/** A declared step's plan, with the id of the cluster on which it runs. */
export type TargetedPlan = Omit<NamedPlan, "plan"> & { clusterId?: string };

/** Whether the state already has everything that a run needs in order to undo `plans` after a kill. */
export function getWriteAheadStatus(plans: TargetedPlan[], resources: StoredResources): WriteAheadStatus {
  const storedResources = Object.values(resources);
  if (plans.some((plan) => plan.hasUpstreamResources) || !storedResources.every(({ type }) => isOwnResourceType(type)))
    return "checkpointsRequired";
  const listOutputs = (type: string): StepProperties[] =>
    storedResources.flatMap((resource) => (resource.type === type ? (resource.outputs as StepProperties) : []));
  const storedSteps = new Map(listOutputs(STEP_TYPE).map((stored) => [stored.name, stored]));
  const storedClusters = listOutputs(CLUSTER_TYPE);
  const hasStackId = [...storedClusters, ...storedSteps.values()].some(({ stackId }) => stackId);
  const boundIds = new Set(storedClusters.flatMap(({ clusterId }) => parseClusterIds(clusterId)));
  const plansWithWork = plans.filter(({ hasWork }) => hasWork);
  const isBound = plansWithWork.every(({ clusterId }) => hasStackId && (!clusterId || boundIds.has(clusterId)));

  // The steps of an entry share their arguments.
  const entriesWithWork = new Set(plansWithWork.map(({ args }) => args));
  // A step without an undo needs no state, because the next run observes the live system.
  const unstoredPlans = plans.filter(({ name, step, args, config, clusterId }) => {
    const stored = storedSteps.get(name);
    const isStored = stored && stored.args === config && stored.clusterId === clusterId;
    return step?.undo && !(isStored && (stored.stackId || !entriesWithWork.has(args)));
  });
  if (isBound && unstoredPlans.length === 0) return "stored";

  // The engine would run the undo of a dropped or replaced step in the record-only run, before its successor has run.
  const declaredNames = new Set(plans.map(({ name }) => name));
  const hasDroppedStep = storedSteps.keys().some((name) => !declaredNames.has(name));
  const canRecord = ({ name, step, args }: TargetedPlan): boolean => {
    const storedSubject = storedSteps.get(name)?.subject;
    return (
      Boolean(step?.isUndoSafeBeforeRun) && (!storedSubject || storedSubject === (args && step?.getSubject?.(args)))
    );
  };
  return !hasDroppedStep && unstoredPlans.every(canRecord) ? "recordOnly" : "checkpointsRequired";
}
