// The common kinds of the stable built-in APIs. Their names never change, so a request for them needs no discovery.
import { matchKind, parseKind, type ServedKind } from "./discovery.ts";
import type { Kind } from "./objects.ts";

type KindDefinition = [kind: string, resource: string, shortName?: string];

const NAMESPACED_KINDS: Record<string, KindDefinition[]> = {
  v1: [
    ["ConfigMap", "configmaps", "cm"],
    ["Event", "events", "ev"],
    ["PersistentVolumeClaim", "persistentvolumeclaims", "pvc"],
    ["Pod", "pods", "po"],
    ["Secret", "secrets"],
    ["Service", "services", "svc"],
    ["ServiceAccount", "serviceaccounts", "sa"],
  ],
  "apps/v1": [
    ["ControllerRevision", "controllerrevisions"],
    ["DaemonSet", "daemonsets", "ds"],
    ["Deployment", "deployments", "deploy"],
    ["ReplicaSet", "replicasets", "rs"],
    ["StatefulSet", "statefulsets", "sts"],
  ],
  "batch/v1": [
    ["CronJob", "cronjobs", "cj"],
    ["Job", "jobs"],
  ],
  "coordination.k8s.io/v1": [["Lease", "leases"]],
  "discovery.k8s.io/v1": [["EndpointSlice", "endpointslices"]],
  "networking.k8s.io/v1": [["Ingress", "ingresses", "ing"]],
  "policy/v1": [["PodDisruptionBudget", "poddisruptionbudgets", "pdb"]],
};

const CLUSTER_SCOPED_KINDS: Record<string, KindDefinition[]> = {
  v1: [
    ["Namespace", "namespaces", "ns"],
    ["Node", "nodes", "no"],
    ["PersistentVolume", "persistentvolumes", "pv"],
  ],
  "admissionregistration.k8s.io/v1": [
    ["MutatingWebhookConfiguration", "mutatingwebhookconfigurations"],
    ["ValidatingWebhookConfiguration", "validatingwebhookconfigurations"],
  ],
  "apiextensions.k8s.io/v1": [["CustomResourceDefinition", "customresourcedefinitions", "crd"]],
  "authentication.k8s.io/v1": [["SelfSubjectReview", "selfsubjectreviews"]],
  "authorization.k8s.io/v1": [["SelfSubjectAccessReview", "selfsubjectaccessreviews"]],
  "networking.k8s.io/v1": [["IngressClass", "ingressclasses"]],
};

export const BUILT_IN_KINDS: ServedKind[] = [NAMESPACED_KINDS, CLUSTER_SCOPED_KINDS].flatMap((definitions) =>
  Object.entries(definitions).flatMap(([apiVersion, kinds]) =>
    kinds.map(([kind, resource, shortName]) => {
      const names = [kind.toLowerCase(), resource, ...(shortName ? [shortName] : [])];
      return { apiVersion, kind, resource, isNamespaced: definitions === NAMESPACED_KINDS, names };
    }),
  ),
);

export function getBuiltInResourceName({ apiVersion, kind }: Kind): string | undefined {
  return BUILT_IN_KINDS.find((builtIn) => builtIn.kind === kind && builtIn.apiVersion === apiVersion)?.resource;
}

/** The result that `matchKind` has on every cluster. Undefined if the result depends on discovery. */
export function matchBuiltInKind(text: string, apiVersion?: string): ServedKind | undefined {
  const match = matchKind(BUILT_IN_KINDS, text, apiVersion);
  const requestedVersion = apiVersion?.split("/").at(-1) ?? parseKind(text).version ?? "v1";
  return requestedVersion === "v1" ? match : undefined;
}
