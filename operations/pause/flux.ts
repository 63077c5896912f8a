// Suspends the Kustomization or HelmRelease that Flux names in the labels of an object.
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  type Condition,
  findStatusCondition,
  getApiGroup,
  getDisplayName,
  type KubeObject,
} from "../../kubernetes/objects.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import { buildFieldOverride, listIfServed, type Manager, ManagerNotFoundError, selectOverride } from "./manager.ts";

interface FluxObject extends KubeObject {
  spec?: { suspend?: boolean };
  status?: { conditions?: Condition[] };
}

const KUSTOMIZE_GROUP = "kustomize.toolkit.fluxcd.io";
const HELM_GROUP = "helm.toolkit.fluxcd.io";

export async function findFluxManagers(cache: ObjectCache, object: KubeObject): Promise<Manager[]> {
  const { labels, annotations } = object.metadata;
  const hasDirective = (key: string, value: string): boolean =>
    [labels, annotations].some((map) => map?.[`${KUSTOMIZE_GROUP}/${key}`]?.toLowerCase() === value);
  const isExcluded = hasDirective("reconcile", "disabled") || hasDirective("ssa", "ignore");
  const managers = await Promise.all([
    isExcluded ? [] : observeManager(cache, object, "Kustomization", KUSTOMIZE_GROUP),
    // Without drift detection, the next upgrade still reverts the change.
    observeManager(cache, object, "HelmRelease", HELM_GROUP),
  ]);
  return managers.flat();
}

/**
 * Whether the manager `parent` can revert the suspension of its object `child`. A Kustomization uses server-side apply,
 * so it reverts `spec.suspend` of a Flux object only if its manifest declares that field.
 */
export function mayRevertSuspension(parent: KubeObject, child: KubeObject): boolean {
  if (getApiGroup(parent) !== KUSTOMIZE_GROUP || ![KUSTOMIZE_GROUP, HELM_GROUP].includes(getApiGroup(child)))
    return true;
  const applied = child.metadata.managedFields?.find(
    ({ manager, operation, subresource }) =>
      manager === "kustomize-controller" && operation === "Apply" && !subresource,
  );
  return !applied || getFieldValue(applied.fieldsV1, ["f:spec", "f:suspend"]) !== undefined;
}

async function observeManager(cache: ObjectCache, object: KubeObject, kind: string, group: string): Promise<Manager[]> {
  const { [`${group}/name`]: name, [`${group}/namespace`]: namespace } = object.metadata.labels ?? {};
  if (!name || !namespace) return [];
  const [owner] = await listIfServed<FluxObject>(cache, `${kind}.${group}`, { namespace, name });
  if (!owner)
    throw new ManagerNotFoundError(`its labels name ${kind} ${namespace}/${name}, which is not in this cluster`);
  const reason = `suspend: it would apply ${getDisplayName(object)}`;
  const override = buildFieldOverride(owner, "suspension", reason, [[["spec", "suspend"], true]]);
  // Suspending does not stop a running reconciliation. After a failed one, Reconciling stays true and Ready is false.
  const isRunning =
    findStatusCondition(owner, "Reconciling")?.status === "True" &&
    findStatusCondition(owner, "Ready")?.status === "Unknown";
  const pendingWork = isRunning ? "a reconciliation is running" : undefined;
  return [{ object: owner, override: selectOverride(!owner.spec?.suspend, override), pendingWork }];
}
