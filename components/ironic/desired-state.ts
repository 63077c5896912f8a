// Computes every desired object from the settings and the observed state.
import { isTerminating } from "../../kubernetes/objects.ts";
import { findStaleStatus } from "../../kubernetes/status/compute.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { INSPECT_INTERFACE_ANNOTATION, IRONIC } from "./api.ts";
import { buildOvnCertificate, planCertificateWait } from "./certificates.ts";
import { buildCredentials, type DesiredCredentials } from "./credentials.ts";
import type { DesiredObject } from "./desired-object.ts";
import { buildExposure, buildLoadBalancerPorts, type Exposure } from "./exposure.ts";
import { applyInspectInterface, type ObservedState } from "./observe.ts";
import { DEFAULT_CA_BUNDLE, type Settings } from "./schema.ts";
import { getEnabledServices } from "./services.ts";
import { buildIronicSpec } from "./spec.ts";

export interface DesiredState {
  ironic: DesiredObject;
  exposures: Exposure[];
  credentials: DesiredCredentials;
  /** The neutron agent's client Certificate, if any. The operator waits for its Secret, so it blocks no write. */
  ovn: { objects: DesiredObject[]; waits: Wait[] };
  /** The objects of all other fields. */
  objects: DesiredObject[];
}

export function buildDesiredState(configuredSettings: Settings, observed: ObservedState): DesiredState {
  const settings = applyInspectInterface(configuredSettings, observed);
  const { ironic: live, version, secrets } = observed;
  const exposures = getEnabledServices(settings).map((service) => buildExposure(settings, observed, service));
  const credentials = buildCredentials(settings, observed);
  const usesDefaultBundle = settings.tls.podLevel.enabled || DEFAULT_CA_BUNDLE in secrets;
  const spec = buildIronicSpec(settings, {
    containerImages: version?.status?.containerImages,
    caBundle: settings.tls.caBundle ?? (usesDefaultBundle ? DEFAULT_CA_BUNDLE : undefined),
    routeUrls: Object.fromEntries(exposures.map(({ service, routeUrl }) => [service.name, routeUrl])),
    credentialSecrets: credentials.secretNames,
    loadBalancerPorts: Object.fromEntries(
      exposures.map(({ service }) => [service.name, buildLoadBalancerPorts(observed, service)]),
    ),
    ovnSecret: observed.ovnTls?.secretName,
  });
  const preconditions = new Set(exposures.flatMap((exposure) => exposure.unmetPreconditions));
  if (version && findStaleStatus(version)) preconditions.add("the OpenStackVersion is up to date");
  if (credentials.objects.some(({ replaceReason }) => replaceReason))
    preconditions.add("the old credentials are deleted");
  const { novncproxy, graphicalConsole } = (live && !isTerminating(live) && live.spec?.images) || {};
  const ironic: DesiredObject = {
    ref: { ...IRONIC, namespace: settings.namespace, name: "ironic" },
    live,
    description: `with its data in Galera ${settings.template.databaseInstance}`,
    annotations: settings.inspectInterface && { [INSPECT_INTERFACE_ANNOTATION]: settings.inspectInterface },
    spec,
    fullSpec: { ...spec, images: { novncproxy, graphicalConsole, ...spec.images } },
    configPath: `${settings.entry}.template`,
    blockedUntil: [...preconditions].join(" and ") || undefined,
  };
  const ovnCertificates = [buildOvnCertificate(settings, observed) ?? []].flat();
  const ovn = { objects: ovnCertificates, waits: ovnCertificates.flatMap(planCertificateWait) };
  const objects = [...[...exposures, ovn].flatMap((part) => part.objects), ironic, ...credentials.objects];
  return { ironic, exposures, credentials, ovn, objects };
}
