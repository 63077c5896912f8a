// Sources: repositories of the openshift organization.
import type { Condition, Kind, KubeObject } from "../../kubernetes/objects.ts";
import type { CustomKind } from "../crds.ts";

// api, {route,operator,config,machineconfiguration}/v1/zz_generated.crd-manifests/
export const ROUTE: Kind = { apiVersion: "route.openshift.io/v1", kind: "Route" };
export const ETCD: Kind = { apiVersion: "operator.openshift.io/v1", kind: "Etcd" };
export const AUTHENTICATION: Kind = { apiVersion: "operator.openshift.io/v1", kind: "Authentication" };
export const CLUSTER_OPERATOR: Kind = { apiVersion: "config.openshift.io/v1", kind: "ClusterOperator" };
export const CLUSTER_VERSION: Kind = { apiVersion: "config.openshift.io/v1", kind: "ClusterVersion" };
export const SCHEDULER: Kind = { apiVersion: "config.openshift.io/v1", kind: "Scheduler" };
export const NETWORK: Kind = { apiVersion: "config.openshift.io/v1", kind: "Network" };
export const MACHINE_CONFIG: Kind = { apiVersion: "machineconfiguration.openshift.io/v1", kind: "MachineConfig" };
export const ROUTE_CRD: CustomKind = { ...ROUTE, plural: "routes", scope: "Namespaced" };
export const OPENSHIFT_CRDS: CustomKind[] = [
  ROUTE_CRD,
  { ...ETCD, plural: "etcds", scope: "Cluster" },
  { ...AUTHENTICATION, plural: "authentications", scope: "Cluster" },
  { ...CLUSTER_OPERATOR, plural: "clusteroperators", scope: "Cluster" },
  { ...CLUSTER_VERSION, plural: "clusterversions", scope: "Cluster" },
  { ...SCHEDULER, plural: "schedulers", scope: "Cluster" },
  { ...NETWORK, plural: "networks", scope: "Cluster" },
  { ...MACHINE_CONFIG, plural: "machineconfigs", scope: "Cluster" },
];

// cluster-machine-approver, pkg/controller/{csr_check,controller}.go and vendor/k8s.io/api/certificates/v1/types.go
export const NODE_BOOTSTRAPPER = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
export const KUBELET_SIGNERS = {
  client: "kubernetes.io/kube-apiserver-client-kubelet",
  serving: "kubernetes.io/kubelet-serving",
};

export interface Route extends KubeObject {
  spec?: { host?: string; subdomain?: string };
  status?: { ingress?: { host?: string; conditions?: Condition[] }[] };
}

/** An Etcd, an Authentication or a Scheduler. */
export interface OperatorConfig extends KubeObject {
  spec?: { unsupportedConfigOverrides?: Record<string, unknown> | null; mastersSchedulable?: boolean };
  status?: object;
}
