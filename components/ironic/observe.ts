import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import {
  CERTIFICATE,
  type DataObject,
  decodeSecretValue,
  ROUTE,
  SECRET,
  type Service,
  SERVICE,
} from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { Kind, KubeObject } from "../../kubernetes/objects.ts";
import {
  APPLICATION_CREDENTIAL,
  type ApplicationCredential,
  CONTROL_PLANE,
  INSPECT_INTERFACE_ANNOTATION,
  type Ironic,
  IRONIC,
  OPENSTACK_VERSION,
  type OpenStackVersion,
  type Route,
} from "./api.ts";
import { isOvnRequired, OVN_CERTIFICATE_NAME, resolveOvnTls } from "./ovn.ts";
import { DEFAULT_CA_BUNDLE, type Settings } from "./schema.ts";
import { getEnabledServices, resolveServices, type TlsSource } from "./services.ts";

type ByName<T> = Record<string, T>;

/** Every object that an entry may have created, regardless of its current config. */
export interface ManagedObjects {
  ironic?: Ironic;
  routes: ByName<Route>;
  certificates: ByName<KubeObject>;
  credentials: ByName<ApplicationCredential>;
  /** The control planes in the namespace. Undefined if the identity may not list them. */
  controlPlanes?: KubeObject[];
}

export interface ObservedState extends ManagedObjects {
  now: number;
  version?: OpenStackVersion;
  /** The TLS Secrets and the CA bundle. */
  secrets: ByName<DataObject>;
  /** The public Services that should have the type LoadBalancer. */
  loadBalancers: ByName<Service>;
  /** The public Services that should have a Route. Empty if the identity may not list them. */
  routedServices: ByName<Service>;
  /** Set if the neutron agent connects to OVN. */
  ovnTls?: TlsSource;
}

/** Returns `settings` with the inspect interface that applies: the config's, the OpenStackVersion's, or Ironic's own. */
export function applyInspectInterface(settings: Settings, { version, ironic }: ObservedState): Settings {
  const inspectInterface = [
    settings.inspectInterface,
    version?.status?.serviceDefaults?.ironicInspectInterface,
    ironic?.metadata.annotations?.[INSPECT_INTERFACE_ANNOTATION],
  ].find(Boolean) as Settings["inspectInterface"];
  return { ...settings, inspectInterface };
}

export function listDependents({ routes, certificates, credentials }: ManagedObjects): KubeObject[] {
  return [routes, certificates, credentials].flatMap(Object.values<KubeObject>);
}

export async function observeManagedObjects(settings: Settings, cache: ObjectCache): Promise<ManagedObjects> {
  const { namespace } = settings;
  const listObjectsByName = async <T extends KubeObject>(kind: Kind, names: string[]): Promise<ByName<T>> =>
    indexByName((await cache.list<T>({ ...kind, namespace })).filter(({ metadata }) => names.includes(metadata.name)));
  const services = resolveServices(settings);
  const routeNames = services.map((service) => service.public.serviceName);
  const credentialNames = services.map(({ credentialName }) => credentialName);
  const certificateNames = services.flatMap((service) => [
    service.public.certificateName,
    service.internal.certificateName,
    service.routeCertificateName,
  ]);
  const [ironic, routes, certificates, credentials, controlPlanes] = await Promise.all([
    cache.get<Ironic>({ ...IRONIC, namespace, name: "ironic" }),
    listObjectsByName<Route>(ROUTE, routeNames),
    listObjectsByName(CERTIFICATE, [...certificateNames, OVN_CERTIFICATE_NAME]),
    listObjectsByName<ApplicationCredential>(APPLICATION_CREDENTIAL, credentialNames),
    cache.list({ ...CONTROL_PLANE, namespace, isMetadataOnly: true }).catch(ignoreForbidden),
  ]);
  return { ironic, routes, certificates, credentials, controlPlanes };
}

export async function observeState(settings: Settings, cache: ObjectCache): Promise<ObservedState> {
  const { namespace, openStackVersion, tls } = settings;
  // Each object is read by name, because an OpenStack namespace has hundreds of unrelated Secrets.
  const getObjectsByName = async <T extends KubeObject>(
    kind: Kind,
    names: (string | undefined)[],
  ): Promise<ByName<T>> => {
    const lists = await Promise.all(names.flatMap((name) => (name ? cache.list<T>({ ...kind, namespace, name }) : [])));
    return indexByName(lists.flat());
  };
  const services = getEnabledServices(settings);
  const tlsSources = services.flatMap((service) => [service.routing, service.public, service.internal]);
  const ovnTls = (await isOvnRequired(settings, cache)) ? resolveOvnTls(settings) : undefined;
  const secretNames = [...tlsSources, ovnTls].map((source) => source?.secretName);
  const loadBalancerNames = services.flatMap(({ public: { override, serviceName } }) =>
    override.spec?.type === "LoadBalancer" ? serviceName : [],
  );
  const routedNames = services.map((service) => service.routing && service.public.serviceName);
  const [managed, versions, secrets, loadBalancers, routedServices = {}] = await Promise.all([
    observeManagedObjects(settings, cache),
    getObjectsByName<OpenStackVersion>(OPENSTACK_VERSION, [openStackVersion]),
    getObjectsByName<DataObject>(SECRET, [...secretNames, tls.caBundle ?? DEFAULT_CA_BUNDLE]),
    getObjectsByName<Service>(SERVICE, loadBalancerNames),
    getObjectsByName<Service>(SERVICE, routedNames).catch(ignoreForbidden),
  ]);
  return {
    ...managed,
    now: cache.now(),
    version: Object.values(versions)[0],
    secrets,
    loadBalancers,
    routedServices,
    ovnTls,
  };
}

export function getSecretText(secret: DataObject | undefined, key: string): string | undefined {
  return decodeSecretValue(secret, key).toString() || undefined;
}

function indexByName<T extends KubeObject>(objects: T[]): ByName<T> {
  return Object.fromEntries(objects.map((object) => [object.metadata.name, object]));
}
