// Well-known kinds. The interfaces declare only the fields that this project reads.
import type { Kind, KubeObject } from "./objects.ts";
import type { LabelSelector } from "./selector.ts";
import type { ObjectWithStatus } from "./status/compute.ts";
import type { Workload } from "./status/rollout.ts";

export const APPLICATION: Kind = { apiVersion: "argoproj.io/v1alpha1", kind: "Application" };
export const CERTIFICATE: Kind = { apiVersion: "cert-manager.io/v1", kind: "Certificate" };
export const CLUSTER_POLICY: Kind = { apiVersion: "kyverno.io/v1", kind: "ClusterPolicy" };
export const CONFIG_MAP: Kind = { apiVersion: "v1", kind: "ConfigMap" };
export const CRD: Kind = { apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" };
export const DAEMON_SET: Kind = { apiVersion: "apps/v1", kind: "DaemonSet" };
export const STATEFUL_SET: Kind = { apiVersion: "apps/v1", kind: "StatefulSet" };
export const DEPLOYMENT: Kind = { apiVersion: "apps/v1", kind: "Deployment" };
export const ENDPOINT_SLICE: Kind = { apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice" };
export const INGRESS: Kind = { apiVersion: "networking.k8s.io/v1", kind: "Ingress" };
export const INGRESS_CLASS: Kind = { apiVersion: "networking.k8s.io/v1", kind: "IngressClass" };
export const JOB: Kind = { apiVersion: "batch/v1", kind: "Job" };
export const LEASE: Kind = { apiVersion: "coordination.k8s.io/v1", kind: "Lease" };
export const NAMESPACE: Kind = { apiVersion: "v1", kind: "Namespace" };
export const NODE: Kind = { apiVersion: "v1", kind: "Node" };
export const POD: Kind = { apiVersion: "v1", kind: "Pod" };
export const ROUTE: Kind = { apiVersion: "route.openshift.io/v1", kind: "Route" };
export const SECRET: Kind = { apiVersion: "v1", kind: "Secret" };
export const SERVICE: Kind = { apiVersion: "v1", kind: "Service" };
export const VALIDATING_WEBHOOKS: Kind = {
  apiVersion: "admissionregistration.k8s.io/v1",
  kind: "ValidatingWebhookConfiguration",
};
export const MUTATING_WEBHOOKS: Kind = { ...VALIDATING_WEBHOOKS, kind: "MutatingWebhookConfiguration" };

export type Certificate = ObjectWithStatus<{ secretName?: string; dnsNames?: string[]; commonName?: string }>;
export type Deployment = Workload & { spec: { replicas: number; selector: { matchLabels?: Record<string, string> } } };
export type Job = ObjectWithStatus;

/** A ConfigMap, or a Secret, whose values are base64. */
export interface DataObject extends KubeObject {
  type?: string;
  data?: Record<string, string>;
}

export interface EndpointSlice extends KubeObject {
  endpoints?: { conditions?: { ready?: boolean } }[] | null;
}

export interface IngressPath {
  path?: string;
  pathType?: string;
  backend?: { service?: { name: string; port?: { name?: string; number?: number } } };
}

export interface Ingress extends KubeObject {
  spec?: {
    ingressClassName?: string;
    defaultBackend?: IngressPath["backend"];
    tls?: { hosts?: string[]; secretName?: string }[];
    rules?: { host?: string; http?: { paths: IngressPath[] } }[];
  };
}

export interface Lease extends KubeObject {
  spec?: { holderIdentity?: string; renewTime?: string; leaseDurationSeconds?: number };
}

export interface Service extends KubeObject {
  spec?: {
    type?: string;
    selector?: Record<string, string>;
    externalName?: string;
    publishNotReadyAddresses?: boolean;
    ports?: { name?: string; port?: number; targetPort?: number | string; nodePort?: number }[];
    externalIPs?: string[];
    externalTrafficPolicy?: string;
    loadBalancerIP?: string;
    loadBalancerSourceRanges?: string[];
  };
  status?: { loadBalancer?: { ingress?: { ip?: string; hostname?: string }[] } };
}

export interface Webhook {
  name: string;
  clientConfig: { service?: { namespace: string; name: string } };
  failurePolicy?: string;
  rules?: { apiGroups?: string[]; resources?: string[]; operations?: string[] }[];
  matchConditions?: unknown[];
  namespaceSelector?: LabelSelector;
  objectSelector?: LabelSelector;
}

export interface WebhookConfiguration extends KubeObject {
  webhooks?: Webhook[];
}

/** Whether `object` has the kind and the API version of `kind`. */
export function hasKind(object: Kind, { apiVersion, kind }: Kind): boolean {
  return object.apiVersion === apiVersion && object.kind === kind;
}

export function isPodFinished({ status }: { status?: { phase?: string } }): boolean {
  return status?.phase === "Succeeded" || status?.phase === "Failed";
}

/** Returns an empty buffer if the Secret or the key does not exist. */
export function decodeSecretValue(secret: DataObject | undefined, key: string): Buffer {
  return Buffer.from(secret?.data?.[key] ?? "", "base64");
}
