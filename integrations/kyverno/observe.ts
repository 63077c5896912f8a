import type { ApiError } from "../../kubernetes/api-error.ts";
import { CLUSTER_POLICY, DEPLOYMENT, type Deployment } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildRemoveFinalizersRequest,
  FOREGROUND_DELETION,
  isTerminating,
  type KubeObject,
  parseNamespacedName,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { listAllOverriddenObjects } from "../../reconciler/overrides.ts";

export interface KyvernoSettings {
  /** The names of the ClusterPolicies to delete. */
  retiredPolicies: string[];
  /** The Deployment of Kyverno's admission controller, as `namespace/name`. */
  admissionDeployment: string;
  allowAdmissionPause: boolean;
}

export interface ObservedPolicy {
  policy: KubeObject;
  /** The error of a dry run that removed the `foregroundDeletion` finalizer. */
  dryRunError?: ApiError;
}

export interface KyvernoState {
  /** The retired policies, and every policy that is terminating with `foregroundDeletion`. */
  policies: ObservedPolicy[];
  controller?: Deployment;
}

export async function observeKyverno(cache: ObjectCache, settings: KyvernoSettings): Promise<KyvernoState> {
  const [allPolicies, controller] = await Promise.all([
    cache.list(CLUSTER_POLICY),
    cache.get<Deployment>({ ...DEPLOYMENT, ...parseNamespacedName(settings.admissionDeployment) }),
    // A pause applies overrides, so this throws if the identity could not find abandoned ones after a crash.
    listAllOverriddenObjects(cache),
  ]);
  const relevant = allPolicies.filter((policy) =>
    isTerminating(policy)
      ? policy.metadata.finalizers?.includes(FOREGROUND_DELETION)
      : settings.retiredPolicies.includes(policy.metadata.name),
  );
  const policies = await Promise.all(
    relevant.map(async (policy) => ({
      policy,
      dryRunError: (await cache.dryRun(buildFinalizerRemoval(policy))).error,
    })),
  );
  return { policies, controller };
}

export function buildFinalizerRemoval(policy: KubeObject): WriteRequest {
  return buildRemoveFinalizersRequest(policy, (finalizer) => finalizer === FOREGROUND_DELETION);
}
