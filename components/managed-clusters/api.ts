// The Open Cluster Management API, with only the fields that this section uses.
import { type Condition, getDisplayName, type Kind, type KubeObject } from "../../kubernetes/objects.ts";

export const MANAGED_CLUSTER: Kind = { apiVersion: "cluster.open-cluster-management.io/v1", kind: "ManagedCluster" };
export const ADD_ON: Kind = { apiVersion: "addon.open-cluster-management.io/v1alpha1", kind: "ManagedClusterAddOn" };
export const MANIFEST_WORK: Kind = { apiVersion: "work.open-cluster-management.io/v1", kind: "ManifestWork" };
export const RBAC_GROUP = "rbac.authorization.k8s.io";

export const CLUSTER_NAME_LABEL = "open-cluster-management.io/cluster-name";
export const ADD_ON_NAME_LABEL = "open-cluster-management.io/addon-name";
export const CLUSTER_SET_LABEL = "cluster.open-cluster-management.io/clusterset";
export const ARN_ANNOTATION = "agent.open-cluster-management.io/managed-cluster-arn";
export const CLEANUP_PRIORITY_ANNOTATION = "open-cluster-management.io/cleanup-priority";

// The condition types of a ManagedCluster.
export const ACCEPTED = "HubAcceptedManagedCluster";
export const JOINED = "ManagedClusterJoined";
export const AVAILABLE = "ManagedClusterConditionAvailable";

export interface Taint {
  key: string;
  value?: string;
  effect: string;
  timeAdded?: string | null;
}

export interface ClientConfig {
  url: string;
  caBundle?: string;
}

export interface Status {
  conditions?: Condition[];
  [field: string]: unknown;
}

export interface HubObject extends KubeObject {
  spec?: object;
  status?: Status;
}

export interface ManagedCluster extends HubObject {
  spec?: { hubAcceptsClient?: boolean; taints?: Taint[]; managedClusterClientConfigs?: ClientConfig[] };
}

export function getClusterDisplayName(name: string): string {
  return getDisplayName({ ...MANAGED_CLUSTER, name });
}
