// The Certificates and the Route that expose one service.
import { SERVICE } from "../../kubernetes/kinds.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { computeStatus } from "../../kubernetes/status/compute.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { buildCertificate, type DesiredCertificate, planCertificateWait } from "./certificates.ts";
import { type DesiredObject, getAppliedObject } from "./desired-object.ts";
import type { ObservedState } from "./observe.ts";
import { buildRoute, type DesiredRoute } from "./routes.ts";
import type { Settings } from "./schema.ts";
import type { IronicService } from "./services.ts";

export interface Exposure {
  service: IronicService;
  objects: DesiredObject[];
  waits: Wait[];
  routeUrl?: string;
  /** What must happen before Ironic gets a new URL or Secret. A URL or Secret that Ironic already has blocks nothing. */
  unmetPreconditions: string[];
}

export function buildExposure(settings: Settings, observed: ObservedState, service: IronicService): Exposure {
  const route = buildRoute(settings, observed, service);
  const podCertificates = buildPodCertificates(settings, observed, service, route);
  const needsCertificates = podCertificates.some(({ notReadyReason, isInUse }) => notReadyReason && !isInUse);
  const exposure: Exposure = {
    service,
    objects: podCertificates,
    waits: [...podCertificates.flatMap(planCertificateWait), ...planLoadBalancerWait(settings, observed, service)],
    unmetPreconditions: needsCertificates ? ["the certificates are issued"] : [],
  };
  if (!route) return exposure;

  const liveSpec = observed.ironic?.spec?.[service.specField];
  const changesTermination = route.live && route.live.spec?.tls?.termination !== service.routing?.termination;
  // A Route that sends TLS to pods without certificates would take the service down.
  if (liveSpec && needsCertificates && changesTermination) route.blockedUntil ??= "the pods' certificates are issued";
  const liveUrl = liveSpec?.override?.service?.public?.endpointURL;
  if (isNewUrlPending(service, route, liveUrl)) exposure.unmetPreconditions.push("the Routes are admitted");
  const routeCertificates = route.certificate ? [route.certificate] : [];
  exposure.waits.push(...routeCertificates.flatMap(planCertificateWait), ...route.admissionWaits);
  return { ...exposure, objects: [...podCertificates, ...routeCertificates, route], routeUrl: route.url ?? liveUrl };
}

/** Keystone sends every client to the URL, and a host that the router rejects may belong to another Route. */
function isNewUrlPending(service: IronicService, route: DesiredRoute, liveUrl: string | undefined): boolean {
  const isAdmitted = getAppliedObject(route) && !route.blockedUntil && route.admissionWaits.length === 0;
  return !service.public.override.endpointURL && !isAdmitted && (!route.url || route.url !== liveUrl);
}

function buildPodCertificates(
  settings: Settings,
  observed: ObservedState,
  service: IronicService,
  route: DesiredRoute | undefined,
): (DesiredCertificate & { isInUse: boolean })[] {
  const issuedEndpoints = [service.public, service.internal].filter(({ isIssued }) => isIssued);
  return issuedEndpoints.map((endpoint) => {
    const { type, serviceName, override, secretName } = endpoint;
    const serviceHost = `${serviceName}.${settings.namespace}.svc`;
    const extraHosts = override.metadata?.annotations?.additionalSubjectNames?.match(/[^\s,]+/g) ?? [];
    const hosts = [serviceHost, `${serviceHost}.cluster.local`, ...extraHosts];
    // Clients verify this host, unless a Route terminates TLS. A URL has brackets around an IPv6 address.
    if (override.endpointURL) hosts.push(new URL(override.endpointURL).hostname.replace(/^\[|\]$/g, ""));
    if (type === "public" && service.routing?.termination === "passthrough" && route?.host) hosts.push(route.host);
    const isInUse = observed.ironic?.spec?.[service.specField]?.tls?.api?.[type]?.secretName === secretName;
    return { ...buildCertificate(settings, observed, endpoint, hosts), isInUse };
  });
}

/**
 * The `ports` override with which a load balancer listens on the port of its `endpointURL`. An ironic-operator that
 * accepts the override names the port `public`.
 */
export function buildLoadBalancerPorts({ loadBalancers }: ObservedState, service: IronicService): object[] | undefined {
  const { serviceName, secretName, override } = service.public;
  const [livePort, otherPort] = loadBalancers[serviceName]?.spec?.ports ?? [];
  if (!override.endpointURL || !secretName || livePort?.name !== "public" || otherPort) return undefined;
  const { port, protocol } = new URL(override.endpointURL);
  return [{ name: livePort.name, port: Number(port) || (protocol === "https:" ? 443 : 80) }];
}

function planLoadBalancerWait({ namespace }: Settings, observed: ObservedState, service: IronicService): Wait[] {
  const { serviceName: name, override } = service.public;
  if (override.spec?.type !== "LoadBalancer") return [];
  const live = observed.loadBalancers[name];
  const state = live?.spec?.type === "LoadBalancer" ? computeStatus(live).message : "no load balancer yet";
  return state ? [{ object: getDisplayName({ ...SERVICE, namespace, name }), state }] : [];
}
