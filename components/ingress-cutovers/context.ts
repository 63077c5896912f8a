// Derives, from the settings and the observation, the values that the phases of the plan share.
import { type Application, findManagedResource, isSynced } from "../../integrations/argocd/application.ts";
import { getConflictingNodePorts, getNodePorts } from "../../integrations/argocd/node-ports.ts";
import { createOwnerLookup, getTrackingIdOwner } from "../../integrations/argocd/tracking.ts";
import * as chart from "../../integrations/haproxy/chart.ts";
import { getHAProxySettings, type HAProxySettings } from "../../integrations/haproxy/controller.ts";
import { type ControllerConfig, type IngressConversion } from "../../integrations/haproxy/conversion/ingresses.ts";
import { getServiceAddresses } from "../../integrations/ingress-nginx/controllers.ts";
import { isManagedByFlux } from "../../integrations/ingress-nginx/installation.ts";
import type { Ingress } from "../../kubernetes/kinds.ts";
import { getControllerRef, getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import type { Observation } from "./observe.ts";
import { isHelmRelease, type Settings } from "./schema.ts";

interface CutoverIngress extends IngressConversion {
  /** The Application, Helm release or controller that would revert a patch of the Ingress. */
  manager?: string;
  /** The Ingress is one of nginx's own resources, which the retirement deletes. */
  isRetired: boolean;
}

export type ConvertedIngress = CutoverIngress & { converted: Ingress };

export interface CutoverContext extends Observation {
  settings: Settings;
  isRetiring: boolean;
  hasRemainingResources: boolean;
  ingresses: CutoverIngress[];
  /** The `ingresses` that HAProxy will serve. */
  convertedIngresses: ConvertedIngress[];
  controllerConfig: ControllerConfig;
  /** The Application, Helm release or controller that would revert a patch of `object`. */
  findManager: (object: KubeObject) => string | undefined;
  /** Defined if this entry installs the chart. */
  chartValues?: chart.ChartValues;
  /** From `chartValues`, or else from the running controller. */
  haproxySettings: HAProxySettings;
  /** From `chartValues`, or else from the inline values of HAProxy's Application. */
  requestedSettings: HAProxySettings;
  /** A node port or an address of nginx that HAProxy requests too, such as `node port 30443`. */
  conflictingEndpoint?: string;
  /** HAProxy's Application, if it is out of sync and `conflictingEndpoint` does not explain that. */
  unsyncedApplication?: Application;
}

export function buildContext(settings: Settings, observation: Observation): CutoverContext {
  const { routing, applicationIndex, haproxyTree, haproxyParent, remaining } = observation;
  const haproxyApp = haproxyTree?.root.app;
  const installsChart = settings.chartVersion !== undefined && !haproxyParent;
  const chartValues = installsChart ? buildChartValues(settings, observation.conversion.controllerConfig) : undefined;
  const requestedValues = chartValues ?? chart.getInlineValues(haproxyApp);
  const requestedSettings = chart.getSettingsFromValues(requestedValues, settings.chartNamespace);
  const conflictingEndpoint = findConflictingEndpoint(observation, requestedSettings);

  const retiredNames = new Set(remaining.objects.map(getDisplayName));
  const findOwners = createOwnerLookup(applicationIndex.applications.values());
  const findManager = (object: KubeObject): string | undefined => describeManager(object, findOwners(object));
  const ingresses = observation.conversion.ingresses.map<CutoverIngress>((conversion) => ({
    ...conversion,
    manager: findManager(conversion.ingress),
    isRetired: retiredNames.has(conversion.object),
  }));
  return {
    ...observation,
    settings,
    isRetiring: settings.phase === "retire",
    hasRemainingResources: remaining.apps.length + remaining.objects.length > 0,
    ingresses,
    convertedIngresses: ingresses.filter((ingress): ingress is ConvertedIngress => Boolean(ingress.converted)),
    controllerConfig: observation.conversion.controllerConfig,
    findManager,
    chartValues,
    haproxySettings: chartValues ? requestedSettings : getHAProxySettings(routing.haproxy),
    requestedSettings,
    conflictingEndpoint,
    unsyncedApplication: haproxyApp && !conflictingEndpoint && !isSynced(haproxyApp) ? haproxyApp : undefined,
  };
}

function buildChartValues(settings: Settings, { data, files }: ControllerConfig): chart.ChartValues {
  const { chartValues, haproxyClass } = settings;
  if (isHelmRelease(settings)) return chart.buildReleaseValues(chartValues, haproxyClass);
  return chart.buildChartValues(chartValues, haproxyClass, { config: data, hasFiles: Object.keys(files).length > 0 });
}

function findConflictingEndpoint(
  { routing, haproxyTree }: Observation,
  { services = [] }: HAProxySettings,
): string | undefined {
  const requestedPorts = getNodePorts(services).concat(
    haproxyTree ? getConflictingNodePorts(haproxyTree.root.app) : [],
  );
  const port = getNodePorts(routing.nginx.services).find((nodePort) => requestedPorts.includes(nodePort));
  const requestedAddresses = services.map(({ spec }) => spec?.loadBalancerIP);
  const address = getServiceAddresses(routing.nginx.services).find((ip) => requestedAddresses.includes(ip));
  return port !== undefined ? `node port ${port}` : address && `address ${address}`;
}

/** Charts set Argo CD's tracking label too, so an Application in `owners` counts only if it also lists `object`. */
function describeManager(object: KubeObject, owners: Application[]): string | undefined {
  const app = owners.find((owner) => findManagedResource(owner, object));
  if (app) return getDisplayName(app);
  const release = object.metadata.annotations?.["meta.helm.sh/release-name"];
  if (release) return `Helm release ${release}`;
  const trackingOwner = getTrackingIdOwner(object);
  if (trackingOwner !== undefined) return `Application ${trackingOwner}`;
  const controller = getControllerRef(object);
  return controller ? getDisplayName(controller) : isManagedByFlux(object) ? "Flux" : undefined;
}
