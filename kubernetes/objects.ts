export const LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration";

export interface Kind {
  apiVersion: string;
  kind: string;
}

export interface ObjectRef extends Kind {
  namespace?: string;
  name: string;
}

export interface KubeObject extends Kind {
  metadata: {
    name: string;
    namespace?: string;
    uid: string;
    resourceVersion: string;
    generation?: number;
    creationTimestamp: string;
    deletionTimestamp?: string;
    finalizers?: string[];
    ownerReferences?: OwnerReference[];
    managedFields?: { manager?: string; operation?: string; time?: string; subresource?: string; fieldsV1?: object }[];
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
  };
}

export interface OwnerReference extends Kind {
  name: string;
  uid: string;
  controller?: boolean;
}

export interface Condition {
  type: string;
  status?: string;
  reason?: string;
  message?: string;
  observedGeneration?: number;
  lastTransitionTime?: string;
}

type StatusWithConditions = { conditions?: Condition[] };

/** A JSON merge patch. */
export interface MergePatch {
  metadata?: {
    labels?: Record<string, string | null>;
    annotations?: Record<string, string | null>;
    finalizers?: string[];
    ownerReferences?: OwnerReference[];
  };
  [field: string]: unknown;
}

export interface WriteRequest {
  verb: "create" | "update" | "patch" | "delete";
  ref: ObjectRef;
  subresource?: "status" | "scale" | "resize" | "finalize" | "approval" | "eviction";
  body: object;
  /** An unknown field fails the write. By default, the API server drops such a field. */
  isStrict?: boolean;
}

/** The built-in finalizer that a foreground deletion adds. */
export const FOREGROUND_DELETION = "foregroundDeletion";
/** The built-in finalizer that makes the garbage collector keep the object's dependents. */
export const ORPHAN_FINALIZER = "orphan";

export function getObjectRef(object: KubeObject): ObjectRef {
  const { namespace, name } = object.metadata;
  return { apiVersion: object.apiVersion, kind: object.kind, namespace, name };
}

export function getApiGroup({ apiVersion }: Kind): string {
  return apiVersion.includes("/") ? apiVersion.slice(0, apiVersion.indexOf("/")) : "";
}

/** `namespace/name`, or the name alone for a cluster-scoped object. */
export function getNamespacedName(target: ObjectRef | KubeObject): string {
  const { namespace, name } = "metadata" in target ? target.metadata : target;
  return namespace ? `${namespace}/${name}` : name;
}

export function parseNamespacedName(text: string): { namespace: string; name: string } {
  const [namespace = "", name = ""] = text.split("/");
  return { namespace, name };
}

/** The name of an object in plans and messages, such as `Job shop/migrate`. */
export function getDisplayName(target: ObjectRef | KubeObject): string {
  return `${target.kind} ${getNamespacedName(target)}`;
}

export function describeTermination(object: KubeObject): string {
  // A Namespace has a second list of finalizers, and has a true condition for each cause that blocks its deletion.
  type Namespace = { spec?: { finalizers?: string[] }; status?: StatusWithConditions };
  const { spec, status } = (object.kind === "Namespace" ? object : {}) as Namespace;
  const finalizers = [...(object.metadata.finalizers ?? []), ...(spec?.finalizers ?? [])];
  const messages = (status?.conditions ?? []).flatMap(({ status, message }) => (status === "True" && message) || []);
  return [`being deleted; finalizers: ${finalizers.join(", ") || "none"}`, ...messages].join("; ");
}

export function isTerminating(object: KubeObject): boolean {
  return object.metadata.deletionTimestamp !== undefined;
}

export function getControllerRef(object: KubeObject): OwnerReference | undefined {
  return object.metadata.ownerReferences?.find(({ controller }) => controller);
}

export function findStatusCondition(object: { status?: StatusWithConditions }, type: string): Condition | undefined {
  return object.status?.conditions?.find((condition) => condition.type === type);
}

export function describeCondition({ type, status, reason, message }: Condition): string {
  return [`${type} is ${status}`, reason, message].filter(Boolean).join(": ");
}

export function buildCreateRequest(ref: ObjectRef, fields: MergePatch): WriteRequest {
  const { apiVersion, kind, namespace, name } = ref;
  const body = { ...fields, apiVersion, kind, metadata: { ...fields.metadata, namespace, name } };
  return { verb: "create", ref, body };
}

/** A merge patch with optimistic locking: it fails if `object` has changed since it was observed. */
export function buildPatchRequest(object: KubeObject, patch: MergePatch): WriteRequest {
  const metadata = { ...patch.metadata, resourceVersion: object.metadata.resourceVersion };
  return { verb: "patch", ref: getObjectRef(object), body: { ...patch, metadata } };
}

/** Removes the lock from a patch, so that a controller's status update cannot fail its dry run with a conflict. */
export function omitResourceVersion(write: WriteRequest): WriteRequest {
  if (write.verb !== "patch") return write;
  const patch = write.body as MergePatch;
  return { ...write, body: { ...patch, metadata: { ...patch.metadata, resourceVersion: undefined } } };
}

export function buildRemoveFinalizersRequest(
  object: KubeObject,
  isRemoved: (finalizer: string) => boolean,
): WriteRequest {
  const finalizers = object.metadata.finalizers?.filter((name) => !isRemoved(name)) ?? [];
  return buildPatchRequest(object, { metadata: { finalizers } });
}

type PropagationPolicy = "Background" | "Foreground" | "Orphan";

/**
 * The preconditions protect a new object with the same name, and an object whose owner has changed. `policy` defaults to
 * `Background`, because a foreground deletion ends with an update that any admission webhook can block. An object with
 * the `orphan` finalizer keeps its dependents: any other policy would remove that finalizer.
 */
export function buildDeleteRequest(object: KubeObject, policy: PropagationPolicy = "Background"): WriteRequest {
  const { uid, resourceVersion, finalizers } = object.metadata;
  // If the deletion itself removes a finalizer, the API server fails any resourceVersion precondition.
  const preconditions = finalizers?.includes(FOREGROUND_DELETION) ? { uid } : { uid, resourceVersion };
  const body = { preconditions, propagationPolicy: finalizers?.includes(ORPHAN_FINALIZER) ? "Orphan" : policy };
  return { verb: "delete", ref: getObjectRef(object), body };
}

/** Deletes `pod` with a UID precondition. The API server returns 429 while a PodDisruptionBudget forbids that. */
export function buildEvictionRequest(pod: KubeObject, policy?: PropagationPolicy): WriteRequest {
  const { name, namespace, uid, finalizers } = pod.metadata;
  const body = {
    apiVersion: "policy/v1",
    kind: "Eviction",
    metadata: { name, namespace },
    deleteOptions: {
      preconditions: { uid },
      propagationPolicy: finalizers?.includes(ORPHAN_FINALIZER) ? "Orphan" : policy,
    },
  };
  return { verb: "create", ref: getObjectRef(pod), subresource: "eviction", body };
}
