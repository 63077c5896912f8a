// The safety checks that block the deletion of one object.
import { type Application, isCascadeFinalizer, isDataKind } from "../../integrations/argocd/application.ts";
import {
  describeLastWriter,
  findSelfHealingApplication,
  getApplicationSetOwner,
} from "../../integrations/argocd/managers.ts";
import type { Cascade } from "../../integrations/argocd/owner-graph.ts";
import { CRD, hasKind, isPodFinished, NAMESPACE, POD } from "../../kubernetes/kinds.ts";
import {
  getControllerRef,
  getDisplayName,
  isTerminating,
  type KubeObject,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import type { ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import { formatList } from "../../lib/text.ts";
import { createDeferrableError, type PlanDiagnostic } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { needsWrite, projectFinalizers } from "./observe.ts";
import type { DeleteSpec } from "./schema.ts";

const POD_CONTROLLER_KINDS = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob"];

export function checkDataLoss(spec: DeleteSpec, object: KubeObject, cascade: Cascade): Diagnostic | undefined {
  if (spec.allowDataLoss || !needsWrite(spec, object)) return undefined;
  const { entry } = spec;
  const name = getDisplayName(object);
  const dataObjects = [{ kind: object.kind, object: name }, ...cascade.dependents].filter(isDataKind);
  if (dataObjects.length > 0) {
    const cause = isDataKind(object) ? "" : `Deleting ${name} also deletes its dependents. `;
    const message = `${cause}Deleting ${formatList(dataObjects.map(({ object }) => object))} permanently discards data.`;
    return createError("delete/data-loss", message, `To accept the loss, set ${entry}.allowDataLoss: true.`, name);
  }
  if (cascade.unverified.length === 0) return undefined;
  // The message omits the object, so that the errors of many objects are printed once.
  const message = `${entry} cannot check whether its deletions cascade to a Namespace, CRD, volume or claim: ${formatList(cascade.unverified, undefined, "; ")}.`;
  const hint = `Grant each missing permission, or accept the risk with ${entry}.allowDataLoss: true.`;
  return createError("check/unverified", message, hint, entry);
}

/** The propagation policy concerns only owner references. It stops neither Argo CD nor the deletion of a container's contents. */
export function checkOrphaning(spec: DeleteSpec, object: KubeObject): Diagnostic | undefined {
  if (spec.cascade !== "orphan") return undefined;
  const finalizer = projectFinalizers(spec, object).metadata.finalizers?.find(isCascadeFinalizer);
  if (!finalizer && !hasKind(object, NAMESPACE) && !hasKind(object, CRD)) return undefined;
  const name = getDisplayName(object);
  const hint = finalizer ? `Add ${finalizer} to ${spec.entry}.removeFinalizers.` : `Remove ${spec.entry}.cascade.`;
  return createError("delete/data-loss", `cascade: orphan would not keep the contents of ${name}.`, hint, name);
}

/** Returns a check that fails for an object that was created or recreated after this run's first write. */
export function createRecreationCheck(history: History): (object: KubeObject) => Diagnostic | undefined {
  const attemptedUids = new Map(history.attempts.map(({ action }) => [action.object, action.uid]));
  return (object) => {
    const name = getDisplayName(object);
    const { uid, creationTimestamp } = object.metadata;
    const isNew = attemptedUids.has(name)
      ? attemptedUids.get(name) !== uid
      : attemptedUids.size > 0 && Date.parse(creationTimestamp) > history.startedAt;
    if (!isNew) return undefined;
    const message = `${name} was created during this run by ${describeLastWriter(object)}, and is not deleted.`;
    return createError("delete/recreated", message, "Stop that writer from creating the object, then run again.", name);
  };
}

/** An error if a controller, or one of the `applications` that track `object`, would recreate `object`. */
export function checkManagers(object: ObjectWithStatus, applications: Application[]): PlanDiagnostic | undefined {
  const manager = findRecreatingManager(object, applications);
  if (!manager) return undefined;
  const name = getDisplayName(object);
  const hint = "Remove the object from that manager's desired state.";
  const error = createDeferrableError("delete/managed", `${manager} would recreate ${name}.`, hint, name);
  return { ...error, isResolvedBy: (write) => mayRemoveController(write, object) };
}

function findRecreatingManager(object: ObjectWithStatus, applications: Application[]): string | undefined {
  const application = findSelfHealingApplication(object, applications);
  if (application && !isTerminating(application)) return `The self-healing ${getDisplayName(application)}`;
  const isActivePod = hasKind(object, POD) && !isPodFinished(object);
  const owner = isActivePod ? getControllerRef(object) : getApplicationSetOwner(object);
  return owner && !isTerminating(object) ? `${owner.kind} ${owner.name}` : undefined;
}

/** Whether `write` deletes, or scales to zero, an object in the same namespace whose kind can control `object`. */
function mayRemoveController({ verb, ref, body }: WriteRequest, object: KubeObject): boolean {
  const controllerKinds = hasKind(object, POD) ? POD_CONTROLLER_KINDS : [getApplicationSetOwner(object)?.kind];
  const isRemoval = verb === "delete" || getFieldValue(body, ["spec", "replicas"]) === 0;
  return controllerKinds.includes(ref.kind) && isRemoval && ref.namespace === object.metadata.namespace;
}
