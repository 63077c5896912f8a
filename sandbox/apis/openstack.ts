// Sources: repositories of the openstack-k8s-operators organization, and rabbitmq/cluster-operator.
import type { Condition, Kind, KubeObject } from "../../kubernetes/objects.ts";
import type { CustomKind } from "../crds.ts";

// config/crd/bases/ of ironic-operator, keystone-operator and openstack-operator
export const IRONIC: Kind = { apiVersion: "ironic.openstack.org/v1beta1", kind: "Ironic" };
export const KEYSTONE_API: Kind = { apiVersion: "keystone.openstack.org/v1beta1", kind: "KeystoneAPI" };
export const APPLICATION_CREDENTIAL: Kind = { ...KEYSTONE_API, kind: "KeystoneApplicationCredential" };
export const OPENSTACK_VERSION: Kind = { apiVersion: "core.openstack.org/v1beta1", kind: "OpenStackVersion" };
// openstack-operator, bindata/crds/
export const GALERA: Kind = { apiVersion: "mariadb.openstack.org/v1beta1", kind: "Galera" };
export const RABBITMQ: Kind = { apiVersion: "rabbitmq.openstack.org/v1beta1", kind: "RabbitMq" };

export const OPENSTACK_CRDS: CustomKind[] = [
  { ...IRONIC, plural: "ironics" },
  { ...KEYSTONE_API, plural: "keystoneapis" },
  { ...APPLICATION_CREDENTIAL, plural: "keystoneapplicationcredentials" },
  { ...OPENSTACK_VERSION, plural: "openstackversions" },
  { ...OPENSTACK_VERSION, kind: "OpenStackControlPlane", plural: "openstackcontrolplanes" },
  { ...GALERA, plural: "galeras" },
  { ...RABBITMQ, plural: "rabbitmqs" },
  // rabbitmq/cluster-operator, config/crd/bases/rabbitmq.com_rabbitmqclusters.yaml
  { apiVersion: "rabbitmq.com/v1beta1", kind: "RabbitmqCluster", plural: "rabbitmqclusters" },
].map((kind) => ({ ...kind, scope: "Namespaced" }));

// ironic-operator, api/v1beta1/ironic_types.go
export const INSPECT_INTERFACE_ANNOTATION = "ironic.openstack.org/inspect-interface";

/**
 * Maps keys of an Ironic's `spec.images` to keys of an OpenStackVersion's `status.containerImages`, except the two
 * console images, which older releases lack.
 * Source: openstack-operator, internal/openstack/ironic.go and api/core/v1beta1/openstackversion_types.go.
 */
export const IRONIC_IMAGE_FIELDS = {
  api: "ironicAPIImage",
  conductor: "ironicConductorImage",
  inspector: "ironicInspectorImage",
  neutronAgent: "ironicNeutronAgentImage",
  pxe: "ironicPxeImage",
  ironicPythonAgent: "ironicPythonAgentImage",
};

// lib-common, modules/common/{service,condition}/types.go
export const ENDPOINT_TYPES = ["public", "internal"] as const;
type PerEndpoint<T> = Partial<Record<(typeof ENDPOINT_TYPES)[number], T>>;

export interface OpenStackCondition extends Condition {
  severity?: string;
}

// ironic-operator, internal/{ironic,ironicinspector}/const.go and internal/controller/ironic{api,inspector}_controller.go
export const IRONIC_SERVICES = [
  { serviceName: "ironic", specField: "ironicAPI", port: 6385 },
  { serviceName: "ironic-inspector", specField: "ironicInspector", port: 5050 },
] as const;
export type IronicService = (typeof IRONIC_SERVICES)[number];

// ironic-operator, api/v1beta1/{common,ironic,ironicapi,ironicinspector}_types.go
interface AuthSpec {
  applicationCredentialSecret?: string;
}

interface ServiceTemplate {
  replicas?: number;
  tls?: { api?: PerEndpoint<{ secretName?: string }> };
  override?: {
    service?: PerEndpoint<{
      metadata?: { annotations?: Record<string, string> };
      spec?: { type?: string };
      endpointURL?: string;
    }>;
  };
}

export interface Ironic extends KubeObject {
  spec?: {
    images?: Record<string, string>;
    auth?: AuthSpec;
    ironicAPI?: ServiceTemplate;
    ironicInspector?: ServiceTemplate & { auth?: AuthSpec };
    ironicNeutronAgent?: { tls?: { ovn?: { secretName?: string } } };
  };
  status?: { observedGeneration?: number; conditions?: OpenStackCondition[] };
}

// keystone-operator, api/v1beta1/keystoneapplicationcredential_types.go
export interface ApplicationCredential extends KubeObject {
  spec: {
    roles: string[];
    unrestricted: boolean;
    accessRules?: object[];
    expirationDays: number;
    gracePeriodDays: number;
  };
  status?: { observedGeneration?: number; secretName?: string; rotationEligibleAt?: string; securityHash?: string };
}
