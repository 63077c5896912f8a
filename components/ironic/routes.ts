import { ROUTE } from "../../kubernetes/kinds.ts";
import { findStatusCondition, getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { computeStatus } from "../../kubernetes/status/compute.ts";
import { deepMerge } from "../../lib/plain-object.ts";
import type { StringMap } from "../../operations/owned-metadata.ts";
import type { Wait } from "../../reconciler/plan.ts";
import type { Route } from "./api.ts";
import { buildCertificate, type DesiredCertificate } from "./certificates.ts";
import type { DesiredObject } from "./desired-object.ts";
import { getSecretText, type ObservedState } from "./observe.ts";
import { getOwnerRecord } from "./ownership.ts";
import { DEFAULT_CA_BUNDLE, type Settings } from "./schema.ts";
import type { IronicService, Routing } from "./services.ts";

export const INTERNAL_CA_KEY = "internal-ca-bundle.pem";
const TIMEOUT_ANNOTATION = "haproxy.router.openshift.io/timeout";
const TARGET_PORT_ANNOTATION = "core.openstack.org/ingress_target_port_name";
/** A Route's status has no observed generation, so a rejection may predate the last change. */
const REJECTION_TIMEOUT = { ms: 5000, hint: "Set another host or certificate, or delete the Route that has the host." };

export interface DesiredRoute extends DesiredObject<Route> {
  certificate?: DesiredCertificate;
  host?: string;
  url?: string;
  /** Empty once a router has admitted the Route. */
  admissionWaits: Wait[];
}

export function buildRoute(
  settings: Settings,
  observed: ObservedState,
  service: IronicService,
): DesiredRoute | undefined {
  const { routing } = service;
  if (!routing) return undefined;
  const { termination } = routing;
  const ref = { ...ROUTE, namespace: settings.namespace, name: service.public.serviceName };
  const live = observed.routes[ref.name];
  const { metadata = {}, spec: override = {} } = service.routeOverride.route ?? {};
  const { host, keptRoute, replaceReason } = resolveHost(live, override);
  const labels = { "osctlplane-service": `ironic-${service.name}` };
  const certificate = routing.isIssued
    ? buildCertificate(settings, observed, routing, host ? [host] : [], { extraLabels: labels })
    : undefined;
  const isCertificatePending = certificate?.notReadyReason !== undefined;
  const tls = buildTlsConfig(settings, observed, isCertificatePending ? { termination } : routing);
  const spec = deepMerge({ ...buildBackend(observed, service), tls }, override);
  const url = host && `${termination ? "https" : "http"}://${host}`;
  return {
    ref,
    live,
    description: `${url ?? "with a generated host"}, ${termination ?? "without TLS"}`,
    labels: { ...labels, ...metadata.labels },
    annotations: addTimeoutAnnotations(service, settings.template.apiTimeout, metadata.annotations),
    spec,
    fullSpec: { host: keptRoute?.spec?.host, ...spec },
    configPath: `${settings.entry}.${service.overrideKey}.route.spec`,
    // A Route without a host is created before its Certificate, and uses the router's default certificate until then.
    blockedUntil: host && isCertificatePending ? `${getDisplayName(certificate.ref)} is issued` : undefined,
    admissionWaits: planAdmissionWait(getDisplayName(ref), keptRoute, host),
    replaceReason,
    certificate,
    host,
    url,
  };
}

/** `keptRoute` is `live`, unless `live` is terminating or must be replaced. */
function resolveHost(
  live: Route | undefined,
  override: { host?: string; subdomain?: string },
): { host?: string; keptRoute?: Route; replaceReason?: string } {
  if (live && !override.host && (getOwnerRecord(live)?.host || live.spec?.subdomain !== override.subdomain))
    return { replaceReason: "OpenShift generates a host only when a Route is created" };
  if (!live || isTerminating(live)) return { host: override.host };
  return { host: override.host ?? (live.spec?.host || live.status?.ingress?.[0]?.host), keptRoute: live };
}

/**
 * Without `port`, a router uses the Service's only port, whose name depends on the release of ironic-operator. A Route of
 * release 0.2.0 names that port like the Service, and is left unchanged while the Service has such a port.
 */
function buildBackend({ routes, routedServices }: ObservedState, service: IronicService): Record<string, unknown> {
  const { serviceName: name, override } = service.public;
  const keepsPort =
    routes[name]?.spec?.port?.targetPort === name &&
    routedServices[name]?.spec?.ports?.some((port) => port.name === name);
  const targetPort = override.metadata?.annotations?.[TARGET_PORT_ANNOTATION] ?? (keepsPort ? name : undefined);
  return { to: { kind: "Service", name, weight: 100 }, port: targetPort && { targetPort }, wildcardPolicy: "None" };
}

function buildTlsConfig({ tls }: Settings, { secrets }: ObservedState, routing: Partial<Routing>): object | undefined {
  const { termination, secretName } = routing;
  if (!termination) return undefined;
  const secret = secretName ? secrets[secretName] : undefined;
  const caBundle = termination === "reencrypt" ? secrets[tls.caBundle ?? DEFAULT_CA_BUNDLE] : undefined;
  return {
    termination,
    insecureEdgeTerminationPolicy: "Redirect",
    certificate: getSecretText(secret, "tls.crt"),
    key: getSecretText(secret, "tls.key"),
    caCertificate: getSecretText(secret, "ca.crt"),
    destinationCACertificate: getSecretText(caBundle, INTERNAL_CA_KEY),
  };
}

/** As upstream: a timeout that equals the marker annotation follows `apiTimeout`, and any other timeout is kept. */
function addTimeoutAnnotations({ name }: IronicService, seconds: number, annotations: StringMap = {}): StringMap {
  const markerKey = `${name}.ironic.openstack.org/timeout`;
  const { [markerKey]: markerValue, ...others } = annotations;
  const isCustom = TIMEOUT_ANNOTATION in annotations && annotations[TIMEOUT_ANNOTATION] !== markerValue;
  return isCustom ? others : { ...others, [TIMEOUT_ANNOTATION]: `${seconds}s`, [markerKey]: `${seconds}s` };
}

function planAdmissionWait(object: string, route: Route | undefined, host: string | undefined): Wait[] {
  if (!route) return [{ object, state: "not created yet" }];
  const ingress = (route.status?.ingress ?? []).filter((router) => (router.host ?? host) === host);
  const currentRoute: Route = { ...route, status: { ingress } };
  const state = host ? computeStatus(currentRoute).message : "no host yet";
  const isRejected =
    ingress.length > 0 && ingress.every((status) => findStatusCondition({ status }, "Admitted")?.status === "False");
  return state ? [{ object, state, timeout: isRejected ? REJECTION_TIMEOUT : undefined }] : [];
}
