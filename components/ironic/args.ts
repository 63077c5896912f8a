// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `Ironic`, which are also the keys of an entry of `runbooks:ironic`. */
export interface IronicArgs {
  /** Ironic's namespace. A change deletes the previous Ironic. @default "openstack" */
  namespace?: Input<string | undefined>;
  /** `false` deletes Ironic and its data, and requires `protect: false`. @default true */
  enabled?: Input<boolean | undefined>;
  /** The Secret with the service passwords. The default for `template.secret`. */
  secret?: Input<string | undefined>;
  /** The default for `template.storageClass`. */
  storageClass?: Input<string | undefined>;
  /** The default for `template.nodeSelector`. */
  nodeSelector?: Input<Partial<Record<string, string | number | boolean>> | undefined>;
  /** The default for `template.topologyRef`. */
  topologyRef?: Input<TopologyRef | undefined>;
  /** The default bus: `cluster`, `user` and `vhost`. */
  messagingBus?: Input<MessagingBus | undefined>;
  /** The OpenStackVersion that provides the images that `images` does not set. */
  openStackVersion?: Input<string | undefined>;
  /** `api`, `conductor`, `inspector`, `neutronAgent`, `pxe`, `ironicPythonAgent`; optionally `novncproxy` and `graphicalConsole`. */
  images?: Input<Images | undefined>;
  /** `agent`, for Ironic 32 and later, runs no inspector. Default: the OpenStackVersion's, then Ironic's current value. */
  inspectInterface?: Input<"inspector" | "agent" | undefined>;
  /** The spec of the Ironic resource. Any field of the CRD is allowed. */
  template?: Input<Template | undefined>;
  /** TLS for the Routes and the pods. If both are enabled, the Routes re-encrypt. */
  tls?: Input<Tls | undefined>;
  /** Overrides for the API's Route. */
  apiOverride?: Input<ApiOverride | undefined>;
  /** Overrides for the inspector's Route. */
  inspectorOverride?: Input<ApiOverride | undefined>;
  /** Keystone application credentials for both services. */
  applicationCredential?: Input<ApplicationCredential | undefined>;
  /** Destroying or removing the entry fails. A change to this key takes effect with the next `up`. @default true */
  protect?: Input<boolean | undefined>;
  /** Adopt an Ironic that another stack owns, as after state was lost. @default false */
  takeOver?: Input<boolean | undefined>;
  /** Timeout for the deployment. @default "30m" */
  timeout?: Input<string | undefined>;
}

interface TopologyRef {
  name?: string;
  namespace?: string;
  [key: string]: unknown;
}

interface MessagingBus {
  cluster?: string;
  [key: string]: unknown;
}

interface Images {
  api?: string;
  conductor?: string;
  inspector?: string;
  neutronAgent?: string;
  pxe?: string;
  ironicPythonAgent?: string;
  novncproxy?: string;
  graphicalConsole?: string;
}

interface TemplatePasswordSelectors {
  /** @default "IronicPassword" */
  service?: string;
  [key: string]: unknown;
}

interface TemplateAuth {
  applicationCredentialSecret?: string;
  [key: string]: unknown;
}

interface TemplateIronicAPIOverrideServiceMetadata {
  labels?: Partial<Record<string, string | number | boolean>>;
  annotations?: Partial<Record<string, string | number | boolean>>;
}

interface TemplateIronicAPIOverrideServiceSpec {
  type?: "ClusterIP" | "LoadBalancer" | "NodePort" | "ExternalName";
  [key: string]: unknown;
}

interface TemplateIronicAPIOverrideService {
  endpointURL?: string;
  metadata?: TemplateIronicAPIOverrideServiceMetadata;
  spec?: TemplateIronicAPIOverrideServiceSpec;
  [key: string]: unknown;
}

interface TemplateIronicAPIOverride {
  service?: Partial<Record<string, TemplateIronicAPIOverrideService>>;
  [key: string]: unknown;
}

interface TemplateIronicAPITlsApiPublic {
  secretName?: string;
  [key: string]: unknown;
}

interface TemplateIronicAPITlsApi {
  public?: TemplateIronicAPITlsApiPublic;
  internal?: TemplateIronicAPITlsApiPublic;
  [key: string]: unknown;
}

interface TemplateIronicAPITls {
  api?: TemplateIronicAPITlsApi;
  caBundleSecretName?: string;
  [key: string]: unknown;
}

interface TemplateIronicAPI {
  /** The labels of the nodes for the pods. Default: the enclosing selector. */
  nodeSelector?: Partial<Record<string, string | number | boolean>>;
  /** The Topology that places the pods. Default: the enclosing one. */
  topologyRef?: TopologyRef;
  /** The number of pods. @default 1 */
  replicas?: number;
  /** Under `service.public` and `service.internal`: the Service's `metadata` and `spec`, and the `endpointURL` for Keystone. */
  override?: TemplateIronicAPIOverride;
  /** Your own Secrets for the pods: `api.public.secretName`, `api.internal.secretName` and `caBundleSecretName`. */
  tls?: TemplateIronicAPITls;
  [key: string]: unknown;
}

interface TemplateIronicConductorsDhcpRanges {
  cidr: string;
  start: string;
  end: string;
  gateway?: string;
  [key: string]: unknown;
}

interface TemplateIronicConductors {
  /** The labels of the nodes for the pods. Default: the enclosing selector. */
  nodeSelector?: Partial<Record<string, string | number | boolean>>;
  /** The Topology that places the pods. Default: the enclosing one. */
  topologyRef?: TopologyRef;
  /** The number of pods. @default 1 */
  replicas?: number;
  /** The conductor group of the bare metal nodes to manage. */
  conductorGroup?: string;
  /** The size of each pod's volume, such as `10G`. */
  storageRequest: string;
  /** The DHCP pools, each with `cidr`, `start`, `end` and optionally `gateway`. */
  dhcpRanges?: TemplateIronicConductorsDhcpRanges[];
  [key: string]: unknown;
}

interface TemplateIronicInspectorPasswordSelectors {
  /** @default "IronicInspectorPassword" */
  service?: string;
  [key: string]: unknown;
}

interface TemplateIronicInspector {
  /** The labels of the nodes for the pods. Default: the enclosing selector. */
  nodeSelector?: Partial<Record<string, string | number | boolean>>;
  /** The Topology that places the pods. Default: the enclosing one. */
  topologyRef?: TopologyRef;
  /** With 0, the inspector has no Route, Certificate or credential. @default 1 */
  replicas?: number;
  /** Under `service.public` and `service.internal`: the Service's `metadata` and `spec`, and the `endpointURL` for Keystone. */
  override?: TemplateIronicAPIOverride;
  /** Your own Secrets for the pods: `api.public.secretName`, `api.internal.secretName` and `caBundleSecretName`. */
  tls?: TemplateIronicAPITls;
  /** The name of the Keystone user. @default "ironic-inspector" */
  serviceUser?: string;
  /** `service` is the key of the user's password in `secret`. Default: `IronicInspectorPassword`. */
  passwordSelectors?: TemplateIronicInspectorPasswordSelectors;
  /** Keep finished Jobs, such as database migrations, for their logs. @default true */
  preserveJobs?: boolean;
  /** `applicationCredentialSecret` names your own Secret with `AC_ID` and `AC_SECRET`. */
  auth?: TemplateAuth;
  /** The DHCP pools, each with `cidr`, `start`, `end` and optionally `gateway`. */
  dhcpRanges?: TemplateIronicConductorsDhcpRanges[];
  [key: string]: unknown;
}

interface TemplateIronicNeutronAgent {
  /** The labels of the nodes for the pods. Default: the enclosing selector. */
  nodeSelector?: Partial<Record<string, string | number | boolean>>;
  /** The Topology that places the pods. Default: the enclosing one. */
  topologyRef?: TopologyRef;
  /** RabbitMQ's `cluster`, `user` and `vhost`. Default: the enclosing bus. */
  messagingBus?: MessagingBus;
  /** Deprecated and immutable. Use `messagingBus.cluster`. */
  rabbitMqClusterName?: string;
  /** The number of pods. @default 1 */
  replicas?: number;
  [key: string]: unknown;
}

interface Template {
  /** The labels of the nodes for the pods. Default: the enclosing selector. */
  nodeSelector?: Partial<Record<string, string | number | boolean>>;
  /** The Topology that places the pods. Default: the enclosing one. */
  topologyRef?: TopologyRef;
  /** RabbitMQ's `cluster`, `user` and `vhost`. Default: the enclosing bus. */
  messagingBus?: MessagingBus;
  /** Deprecated and immutable. Use `messagingBus.cluster`. */
  rabbitMqClusterName?: string;
  /** The name of the Keystone user. @default "ironic" */
  serviceUser?: string;
  /** `service` is the key of the user's password in `secret`. Default: `IronicPassword`. */
  passwordSelectors?: TemplatePasswordSelectors;
  /** Keep finished Jobs, such as database migrations, for their logs. @default true */
  preserveJobs?: boolean;
  /** `applicationCredentialSecret` names your own Secret with `AC_ID` and `AC_SECRET`. */
  auth?: TemplateAuth;
  /** The Secret with the service passwords. Default: the top-level `secret`. */
  secret?: string;
  /** The StorageClass of the conductors' volumes. Default: the top-level `storageClass`. */
  storageClass?: string;
  images?: unknown;
  /** The Galera instance for Ironic's databases. @default "openstack" */
  databaseInstance?: string;
  /** The RPC transport. `oslo` uses RabbitMQ. @default "json-rpc" */
  rpcTransport?: "json-rpc" | "oslo";
  /** Run without Keystone. The neutron agent must have 0 replicas. @default false */
  standalone?: boolean;
  /** The timeout of the API and of the Routes, in seconds. @default 60 */
  apiTimeout?: number;
  /** The bare metal API. */
  ironicAPI?: TemplateIronicAPI;
  /** At least one conductor. Each needs a `storageRequest` and a unique `conductorGroup`. */
  ironicConductors?: TemplateIronicConductors[];
  /** The hardware inspection service. It does not run with `inspectInterface: agent`. */
  ironicInspector?: TemplateIronicInspector;
  /** The agent that reports bare metal ports to Neutron. */
  ironicNeutronAgent?: TemplateIronicNeutronAgent;
  [key: string]: unknown;
}

interface TlsIngress {
  /** Whether the Routes serve HTTPS. @default true */
  enabled?: boolean;
  /** The cert-manager Issuer of the public certificates. @default "rootca-public" */
  issuer?: string;
  /** The validity period of the certificates. @default "43800h" */
  duration?: string;
  /** How long before expiry to renew. Default: cert-manager's default. */
  renewBefore?: string;
}

interface TlsPodLevel {
  /** Whether the pods serve HTTPS. @default true */
  enabled?: boolean;
  /** The cert-manager Issuer of the internal certificates. @default "rootca-internal" */
  issuer?: string;
  /** The validity period of the certificates. @default "43800h" */
  duration?: string;
  /** How long before expiry to renew. Default: cert-manager's default. */
  renewBefore?: string;
}

interface Tls {
  /** TLS settings for the Routes. */
  ingress?: TlsIngress;
  /** TLS settings for the pods. */
  podLevel?: TlsPodLevel;
  /** The Issuer of the neutron agent's OVN client certificate. Default: `rootca-ovn`. */
  ovnIssuer?: string;
  /** The Secret with the pods' trusted CAs. Default: `combined-ca-bundle`. */
  caBundle?: string;
}

interface ApiOverrideRouteSpecTls {
  termination?: "edge" | "reencrypt" | "passthrough";
  certificate?: string;
  key?: string;
  [key: string]: unknown;
}

interface ApiOverrideRouteSpec {
  host?: string;
  subdomain?: string;
  tls?: ApiOverrideRouteSpecTls;
  [key: string]: unknown;
}

interface ApiOverrideRoute {
  metadata?: TemplateIronicAPIOverrideServiceMetadata;
  spec?: ApiOverrideRouteSpec;
}

interface ApiOverrideTls {
  /** A Secret with `tls.crt`, `tls.key` and optionally `ca.crt`. */
  secretName?: string;
}

interface ApiOverride {
  /** `metadata` and `spec` to merge into the Route. `spec.host` sets the host. */
  route?: ApiOverrideRoute;
  /** A custom certificate for the Route. */
  tls?: ApiOverrideTls;
}

interface ApplicationCredentialAccessRules {
  service: string;
  path: string;
  method: "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE";
}

interface ApplicationCredential {
  /** Authenticate with application credentials instead of passwords. @default false */
  enabled?: boolean;
  /** The validity period of a credential, in days. @default 730 */
  expirationDays?: number;
  /** How many days before expiry a credential is rotated. @default 364 */
  gracePeriodDays?: number;
  /** The Keystone roles of the credentials. @default ["admin","service"] */
  roles?: string[];
  /** Allow the credentials to create other credentials and trusts. @default false */
  unrestricted?: boolean;
  /** The allowed requests, by `service`, `path` and `method`. */
  accessRules?: ApplicationCredentialAccessRules[];
}
