// Ironic's two HTTP services, the API and the inspector: the names of their objects, and their resolved settings.
import type { Settings } from "./schema.ts";
import type { ServiceOverride, Template } from "./template.ts";

export const SERVICES = [
  {
    name: "api",
    catalogName: "ironic",
    specField: "ironicAPI",
    overrideKey: "apiOverride",
    exposedCondition: "APIExposed",
    credentialSpecPath: ["auth", "applicationCredentialSecret"],
    credentialStatusField: "applicationCredentialSecret",
  },
  {
    name: "inspector",
    catalogName: "ironic-inspector",
    specField: "ironicInspector",
    overrideKey: "inspectorOverride",
    exposedCondition: "InspectorExposed",
    credentialSpecPath: ["ironicInspector", "auth", "applicationCredentialSecret"],
    credentialStatusField: "inspectorApplicationCredentialSecret",
  },
] as const;

export type IronicService = (typeof SERVICES)[number] & {
  /** Without replicas, or with the inspect interface `agent`, the inspector has no Services and no Keystone user. */
  isEnabled: boolean;
  user: Pick<Template, "serviceUser" | "passwordSelectors" | "auth">;
  credentialName: string;
  public: Endpoint;
  internal: Endpoint;
  routeOverride: Settings["apiOverride"];
  routeCertificateName: string;
  /** Undefined if the service has no Route. */
  routing?: Routing;
};

/** The source of a certificate and key. */
export interface TlsSource {
  secretName?: string;
  /** The Secret comes from the Certificate `certificateName`, which the entry manages. */
  isIssued: boolean;
  certificateName: string;
  /** The key of `tls` with the settings of the Certificate. */
  layer: "ingress" | "podLevel";
}

interface Endpoint extends TlsSource {
  type: "public" | "internal";
  /** The name of the Kubernetes Service, which is also the name of its Route. */
  serviceName: string;
  override: ServiceOverride;
}

export interface Routing extends TlsSource {
  /** Undefined for plain HTTP. */
  termination?: "edge" | "reencrypt" | "passthrough";
}

export function resolveServices(settings: Settings): IronicService[] {
  const { template } = settings;
  return SERVICES.map((constants) => {
    const { name, catalogName, specField, overrideKey } = constants;
    const resolveEndpoint = (type: Endpoint["type"], layer: Endpoint["layer"]): Endpoint => {
      const serviceName = `${catalogName}-${type}`;
      const certificateName = `${serviceName}-svc`;
      const issuedName = settings.tls.podLevel.enabled ? `cert-${certificateName}` : undefined;
      const { secretName = issuedName } = template[specField].tls?.api?.[type] ?? {};
      const isIssued = issuedName !== undefined && secretName === issuedName;
      const override = template[specField].override?.service?.[type] ?? {};
      return { type, serviceName, override, secretName, isIssued, certificateName, layer };
    };
    const service = {
      ...constants,
      isEnabled: name === "api" || (template.ironicInspector.replicas > 0 && settings.inspectInterface !== "agent"),
      user: name === "api" ? template : template.ironicInspector,
      credentialName: `ac-${catalogName}`,
      public: resolveEndpoint("public", "ingress"),
      internal: resolveEndpoint("internal", "podLevel"),
      routeOverride: settings[overrideKey],
      routeCertificateName: `${catalogName}-public-route`,
    };
    return hasRoute(service.public.override) ? { ...service, routing: resolveRouting(settings, service) } : service;
  });
}

export function getEnabledServices(settings: Settings): IronicService[] {
  return resolveServices(settings).filter(({ isEnabled }) => isEnabled);
}

function hasRoute({ spec, metadata }: ServiceOverride): boolean {
  const isDisabled = metadata?.annotations?.["core.openstack.org/ingress_create"]?.toLowerCase() === "false";
  return !isDisabled && (spec?.type ?? "ClusterIP") === "ClusterIP";
}

function resolveRouting({ tls: { ingress } }: Settings, service: IronicService): Routing {
  const { route, tls: { secretName } = {} } = service.routeOverride;
  const routeTls = route?.spec?.tls;
  const source = { certificateName: service.routeCertificateName, layer: "ingress" as const };
  if (!ingress.enabled && !routeTls && !secretName) return { ...source, isIssued: false };
  const { termination = service.public.secretName ? "reencrypt" : "edge" } = routeTls ?? {};
  const hasCertificate = Boolean(secretName ?? routeTls?.certificate ?? routeTls?.externalCertificate);
  const isIssued = ingress.enabled && !hasCertificate && termination !== "passthrough";
  return { ...source, termination, isIssued, secretName: isIssued ? `cert-${source.certificateName}` : secretName };
}
