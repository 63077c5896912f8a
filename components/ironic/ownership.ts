// The owner record on each managed object, and conflicts with other stacks and controllers.
import { getControllerRef, getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import type { MetadataKeys } from "../../operations/owned-metadata.ts";
import { checkOwnership, isOwnedBy, type Owner } from "../../reconciler/ownership.ts";
import { decodeRecord } from "../../reconciler/records.ts";
import type { ManagedObjects } from "./observe.ts";
import type { Settings } from "./schema.ts";

export const OWNER_ANNOTATION = "pulumi-runbooks/ironic";

/** The stored value of `OWNER_ANNOTATION`. `owner` is the entry's name. */
export interface OwnerRecord extends MetadataKeys, Omit<Owner, "entry"> {
  owner: string;
  /** The digest of the last written spec. */
  digest: string;
  /** A Route's host, if the config set it. */
  host?: string;
}

export function getOwnerRecord(object: KubeObject | undefined): OwnerRecord | undefined {
  const text = object?.metadata.annotations?.[OWNER_ANNOTATION];
  return object && text !== undefined ? decodeRecord<OwnerRecord>(text, object) : undefined;
}

export function getOwner(object: KubeObject): Owner | undefined {
  const record = getOwnerRecord(object);
  return record && { entry: record.owner, stack: record.stack, stackId: record.stackId };
}

/** The record must name the stack: every stack calls its entry `ironic`, so the entry's name proves nothing. */
export function isOwned(current: Owner, object: KubeObject): boolean {
  const owner = getOwner(object);
  return isOwnedBy(current, owner) && owner?.stack === current.stack;
}

export function checkOwners(settings: Settings, objects: KubeObject[], hasChanges: boolean): Diagnostic[] {
  const owners = new Map(objects.map((object) => [getDisplayName(object), getOwner(object)]));
  return checkOwnership(settings, [...owners], hasChanges);
}

/** Without `--cascade=orphan`, deleting a control plane deletes Ironic and its data. */
export function formatOrphanCommand(namespace: string, name: string): string {
  return `kubectl delete openstackcontrolplane ${name} --namespace ${namespace} --cascade=orphan`;
}

/** Errors for each control plane in the namespace, and for each of `objects` that has another controller. */
export function checkControllers(
  { entry, namespace }: Settings,
  { controlPlanes }: ManagedObjects,
  objects: KubeObject[],
): Diagnostic[] {
  const controlPlaneErrors = controlPlanes?.map((controlPlane) => {
    const name = getDisplayName(controlPlane);
    const hint = `Set another ${entry}.namespace, or orphan all services of the control plane: ${formatOrphanCommand(namespace, controlPlane.metadata.name)}`;
    return createError("ironic/control-plane-exists", `${name} would overwrite or delete Ironic.`, hint, name);
  });
  const controllerErrors = objects.flatMap((object) => {
    const controller = getControllerRef(object);
    if (!controller || controlPlanes?.some(({ metadata }) => metadata.uid === controller.uid)) return [];
    const name = getDisplayName(object);
    const message = `${name} has another controller, ${controller.kind} ${controller.name}.`;
    const hint = "Manage the object there, or remove its owner reference.";
    return createError("ironic/other-controller", message, hint, name);
  });
  const message = `This identity may not list the OpenStackControlPlanes in ${namespace}, which would overwrite or delete Ironic.`;
  const unverifiedError = createError("check/unverified", message, "Grant that permission.");
  return [...(controlPlaneErrors ?? [unverifiedError]), ...controllerErrors];
}
