// The APIs of the OpenStack operators, with only the fields that this section reads.
import type { Condition, Kind, KubeObject } from "../../kubernetes/objects.ts";
import type { ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import type { Template } from "./template.ts";

export const IRONIC: Kind = { apiVersion: "ironic.openstack.org/v1beta1", kind: "Ironic" };
export const CONTROL_PLANE: Kind = { apiVersion: "core.openstack.org/v1beta1", kind: "OpenStackControlPlane" };
export const OPENSTACK_VERSION: Kind = { ...CONTROL_PLANE, kind: "OpenStackVersion" };
export const KEYSTONE_API: Kind = { apiVersion: "keystone.openstack.org/v1beta1", kind: "KeystoneAPI" };
export const APPLICATION_CREDENTIAL: Kind = { ...KEYSTONE_API, kind: "KeystoneApplicationCredential" };
export const GALERA: Kind = { apiVersion: "mariadb.openstack.org/v1beta1", kind: "Galera" };
export const RABBITMQ: Kind = { apiVersion: "rabbitmq.openstack.org/v1beta1", kind: "RabbitMq" };
export const RABBITMQ_CLUSTER: Kind = { apiVersion: "rabbitmq.com/v1beta1", kind: "RabbitmqCluster" };
export const OVN_DB_CLUSTER: Kind = { apiVersion: "ovn.openstack.org/v1beta1", kind: "OVNDBCluster" };
export const ISSUER: Kind = { apiVersion: "cert-manager.io/v1", kind: "Issuer" };

export const INSPECT_INTERFACE_ANNOTATION = "ironic.openstack.org/inspect-interface";

export interface OpenStackCondition extends Condition {
  severity?: string;
}

export interface OpenStackObject<Status = object> extends KubeObject {
  status?: Status & { observedGeneration?: number; conditions?: OpenStackCondition[] };
}

type ReadSpecField =
  "auth" | "databaseInstance" | "rabbitMqClusterName" | `ironic${"API" | "Inspector" | "NeutronAgent"}`;

interface IronicStatus {
  apiEndpoints?: Record<string, { public?: string; internal?: string }>;
  applicationCredentialSecret?: string;
  inspectorApplicationCredentialSecret?: string;
}

export interface Ironic extends OpenStackObject<IronicStatus> {
  spec?: Partial<Pick<Template, ReadSpecField>> & { images?: Record<string, string> };
}

export type ApplicationCredential = OpenStackObject<{
  secretName?: string;
  expiresAt?: string;
  rotationEligibleAt?: string;
}>;
export type OpenStackVersion = OpenStackObject<{
  containerImages?: Record<string, string>;
  serviceDefaults?: { ironicInspectInterface?: string };
}>;

export type Route = ObjectWithStatus<
  { host?: string; subdomain?: string; port?: { targetPort?: string | number }; tls?: Record<string, unknown> },
  { ingress?: { host?: string; conditions?: Condition[] }[] }
>;
