// Source: open-cluster-management-io/ocm. Paths that start with api/ are under vendor/open-cluster-management.io/.
import type { Condition, Kind, KubeObject } from "../../kubernetes/objects.ts";
import type { CustomKind } from "../crds.ts";

// manifests/cluster-manager/hub/crds/
export const MANAGED_CLUSTER: Kind = { apiVersion: "cluster.open-cluster-management.io/v1", kind: "ManagedCluster" };
export const ADD_ON: Kind = { apiVersion: "addon.open-cluster-management.io/v1alpha1", kind: "ManagedClusterAddOn" };
export const MANIFEST_WORK: Kind = { apiVersion: "work.open-cluster-management.io/v1", kind: "ManifestWork" };
export const OCM_CRDS: CustomKind[] = [
  { ...MANAGED_CLUSTER, plural: "managedclusters", scope: "Cluster" },
  { ...ADD_ON, plural: "managedclusteraddons", scope: "Namespaced" },
  { ...MANIFEST_WORK, plural: "manifestworks", scope: "Namespaced" },
];

// api/cluster/v1/types.go
export const CLUSTER_NAME_LABEL = "open-cluster-management.io/cluster-name";
export const CLUSTER_FINALIZER = "cluster.open-cluster-management.io/api-resource-cleanup";
export const UNAVAILABLE_TAINT = "cluster.open-cluster-management.io/unavailable";
export const UNREACHABLE_TAINT = "cluster.open-cluster-management.io/unreachable";
export const ACCEPTED = "HubAcceptedManagedCluster";
export const JOINED = "ManagedClusterJoined";
export const AVAILABLE = "ManagedClusterConditionAvailable";

// api/cluster/v1beta2/types_managedclusterset.go
export const CLUSTER_SET_LABEL = "cluster.open-cluster-management.io/clusterset";

// api/work/v1/types.go
export const WORK_FINALIZER = "cluster.open-cluster-management.io/manifest-work-cleanup";

// pkg/registration/hub/user/identity.go and pkg/registration/register/csr/csr.go
export const SUBJECT_PREFIX = "system:open-cluster-management:";
export const AGENT_SIGNER = "kubernetes.io/kube-apiserver-client";

export interface ObjectWithConditions extends KubeObject {
  status?: { conditions?: Condition[] };
}

export interface ManagedCluster extends ObjectWithConditions {
  spec?: {
    hubAcceptsClient?: boolean;
    managedClusterClientConfigs?: { url: string }[];
    taints?: { key: string; value?: string; effect: string; timeAdded?: string | null }[];
  };
}
