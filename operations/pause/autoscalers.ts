// Suspends the HorizontalPodAutoscalers and the KEDA ScaledObjects that scale an object.
import { isStableBuiltInApi } from "../../kubernetes/discovery.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  type Condition,
  findStatusCondition,
  getApiGroup,
  getControllerRef,
  getDisplayName,
  type KubeObject,
} from "../../kubernetes/objects.ts";
import { buildFieldOverride, listIfServed, type Manager, selectOverride } from "./manager.ts";

interface Autoscaler extends KubeObject {
  spec?: { scaleTargetRef?: { apiVersion?: string; kind?: string; name: string } };
  status?: { conditions?: Condition[] };
}

const HPA = "HorizontalPodAutoscaler.autoscaling";
const SCALABLE_BUILT_IN_KINDS = ["Deployment", "StatefulSet", "ReplicaSet", "ReplicationController"];
const MAX_INT32 = 2 ** 31 - 1;
const PAUSED_ANNOTATION = "autoscaling.keda.sh/paused";
const PAUSED_REPLICAS_ANNOTATION = "autoscaling.keda.sh/paused-replicas";

/**
 * An HPA has no field that suspends it. The controller enforces the bounds before it considers `behavior`, so the
 * override also widens the bounds. With `minReplicas: 1`, the controller leaves a target at zero replicas unchanged.
 */
export async function findHpaManagers(cache: ObjectCache, object: KubeObject): Promise<Manager[]> {
  const autoscalers = await listAutoscalers(cache, HPA, object);
  return autoscalers
    .filter((hpa) => getControllerRef(hpa)?.kind !== "ScaledObject")
    .map((hpa) => ({
      object: hpa,
      override: buildFieldOverride(hpa, "autoscaling", `disable scaling: it would scale ${getDisplayName(object)}`, [
        [["spec", "behavior", "scaleUp", "selectPolicy"], "Disabled"],
        [["spec", "behavior", "scaleDown", "selectPolicy"], "Disabled"],
        [["spec", "minReplicas"], 1],
        [["spec", "maxReplicas"], MAX_INT32],
      ]),
    }));
}

/** KEDA sets the condition Paused, then stops its scale loop, and then deletes its HPA. */
export async function findKedaManagers(cache: ObjectCache, object: KubeObject): Promise<Manager[]> {
  const scaledObjects = await listAutoscalers(cache, "ScaledObject.keda.sh", object);
  const hpas = scaledObjects.length > 0 ? await listAutoscalers(cache, HPA, object) : [];
  return scaledObjects.map((scaledObject) => {
    const { annotations = {}, uid } = scaledObject.metadata;
    const reason = `pause: it would scale ${getDisplayName(object)}`;
    // With paused-replicas, KEDA scales the target to that count.
    const override = buildFieldOverride(scaledObject, "autoscaling", reason, [
      [["metadata", "annotations", PAUSED_ANNOTATION], "true"],
      [["metadata", "annotations", PAUSED_REPLICAS_ANNOTATION], null],
    ]);
    const isActive = annotations[PAUSED_ANNOTATION] !== "true" || PAUSED_REPLICAS_ANNOTATION in annotations;
    const hasStopped =
      findStatusCondition(scaledObject, "Paused")?.status === "True" &&
      !hpas.some((hpa) => getControllerRef(hpa)?.uid === uid);
    const pendingWork = isActive || hasStopped ? undefined : "KEDA has not stopped scaling";
    return { object: scaledObject, override: selectOverride(isActive, override), pendingWork };
  });
}

async function listAutoscalers(cache: ObjectCache, groupKind: string, object: KubeObject): Promise<Autoscaler[]> {
  const { namespace, name } = object.metadata;
  if (!namespace || (isStableBuiltInApi(object.apiVersion) && !SCALABLE_BUILT_IN_KINDS.includes(object.kind)))
    return [];
  return (await listIfServed<Autoscaler>(cache, groupKind, { namespace })).filter(({ spec }) => {
    // Only a ScaledObject may omit the kind.
    const { kind = "Deployment", apiVersion = object.apiVersion, name: targetName } = spec?.scaleTargetRef ?? {};
    return targetName === name && kind === object.kind && getApiGroup({ apiVersion, kind }) === getApiGroup(object);
  });
}
