import type { Application } from "../../integrations/argocd/application.ts";
import { getApplicationSetOwner } from "../../integrations/argocd/managers.ts";
import { observeSyncWindows, type SyncWindowStatus } from "../../integrations/argocd/sync-windows.ts";
import * as argoTree from "../../integrations/argocd/tree.ts";
import { getSettingsFromValues, getVersionFromValues } from "../../integrations/haproxy/chart.ts";
import { getChartControllerVersion } from "../../integrations/haproxy/controller.ts";
import {
  type Conversion,
  type ConversionOptions,
  convertIngresses,
} from "../../integrations/haproxy/conversion/ingresses.ts";
import { supportsSnippets } from "../../integrations/haproxy/conversion/without-snippets.ts";
import { isControllerMissing, observeRouting, type Routing } from "../../integrations/haproxy/routing.ts";
import type { NginxScope } from "../../integrations/ingress-nginx/classes.ts";
import { type NginxInstallation, observeInstallation } from "../../integrations/ingress-nginx/installation.ts";
import * as retirement from "../../integrations/ingress-nginx/retirement/observe.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  getDisplayName,
  isTerminating,
  type KubeObject,
  type ObjectRef,
  parseNamespacedName,
} from "../../kubernetes/objects.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { type ClusterRecord, readRecord } from "../../reconciler/records.ts";
import { type DnsObservation, observeDns } from "./dns.ts";
import { observeGeneratedObjects } from "./observe-generated.ts";
import { observeProbes } from "./probes.ts";
import { isHelmRelease, type Settings } from "./schema.ts";

/** Written before the first deletion of a retirement. The field names are a stored format. */
export interface RetirementRecord extends Partial<Omit<NginxScope, "servesIngressWithoutClass">> {
  /** `NginxScope.servesIngressWithoutClass`. */
  takesClassless?: boolean;
  startedAt: number;
  endedAt?: number;
  /** Traffic is down between `startedAt` and `endedAt`. */
  hasGap: boolean;
  /** The resources that nginx's Applications listed. */
  listed: ObjectRef[];
  /** The objects of nginx that no Application tracks. */
  others: (ObjectRef & { uid: string })[];
}

export interface Observation {
  routing: Routing;
  conversion: Conversion;
  /** The result of `observeGeneratedObjects`. */
  generatedObjects: KubeObject[];
  applicationIndex: argoTree.ApplicationIndex;
  /** Contains only HAProxy's Application. Undefined if that does not exist. */
  haproxyTree?: argoTree.ApplicationTree;
  /** The parent Application or the ApplicationSet that declares HAProxy's Application. */
  haproxyParent?: string;
  syncWindows?: SyncWindowStatus;
  record: ClusterRecord<RetirementRecord>;
  /** `record.value`, if that retirement has not ended. */
  activeRetirement?: RetirementRecord;
  /** All that the retirement has yet to delete, including `installation.objects`. Empty in the phase `parallel`. */
  remaining: retirement.RemainingResources;
  installation: NginxInstallation;
  /** Defined only before a retirement starts. */
  dns?: DnsObservation;
  probeWaits: Wait[];
  now: number;
}

type BaseObservation = Pick<Observation, "routing" | "applicationIndex" | "activeRetirement">;

const NO_RESOURCES = { apps: [], inventory: [], objects: [], untracked: [], webhooks: [] };

export async function observeCutover(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const [record, apps] = await Promise.all([
    readRecord<RetirementRecord>(cache, `cutover-${settings.nginxClass}`),
    cache.list<Application>(APPLICATION),
  ]);
  const activeRetirement = record.value?.endedAt === undefined ? record.value : undefined;
  // An Ingress that is created without a class after the retirement has ended was never served by nginx.
  const servesIngressWithoutClass = activeRetirement ? activeRetirement.takesClassless : false;
  const routing = await observeRouting(cache, settings, { ...record.value, servesIngressWithoutClass });
  const applicationIndex = { applications: argoTree.indexApplications(apps) };
  const haproxyApp = settings.haproxyApplication && applicationIndex.applications.get(settings.haproxyApplication);
  const haproxyTree = haproxyApp ? argoTree.buildTree(haproxyApp, []) : undefined;
  const mayServeTraffic = isNginxRunning(routing) || (!record.value && isControllerMissing(routing));
  const needsDns = settings.phase === "retire" && !activeRetirement && mayServeTraffic;

  const haproxyParent = findHAProxyParent(settings, { applicationIndex, haproxyTree });
  const base = { routing, applicationIndex, haproxyTree, haproxyParent, record, activeRetirement };
  const conversion = convertIngresses(routing, {
    ...settings,
    ...(!haproxyParent && getControllerOptions(settings, routing)),
  });
  const [generatedObjects, nginxResources, syncWindows, dns, probeWaits] = await Promise.all([
    observeGeneratedObjects(cache, routing, conversion.ingresses),
    observeNginxResources(cache, settings, base),
    haproxyTree && observeSyncWindows(cache, haproxyTree.nodes),
    needsDns ? observeDns(cache, settings, routing, [...routing.ingresses, ...routing.migrated]) : undefined,
    observeProbes(cache, settings, routing),
  ]);
  return { ...base, ...nginxResources, conversion, generatedObjects, syncWindows, dns, probeWaits, now: cache.now() };
}

function findHAProxyParent(
  { haproxyApplication }: Settings,
  observation: Pick<Observation, "applicationIndex" | "haproxyTree">,
): string | undefined {
  if (!haproxyApplication) return undefined;
  const ref = { ...APPLICATION, ...parseNamespacedName(haproxyApplication) };
  const [parent] = argoTree.findDeclaringApplications(observation.applicationIndex, ref);
  const owner = parent ?? (observation.haproxyTree && getApplicationSetOwner(observation.haproxyTree.root.app));
  return owner && getDisplayName(owner);
}

/**
 * The conversion extends the chart's settings. It is for the chart's version until HAProxy is installed, and also if
 * that version has no snippets, so that the upgrade is rejected before it disables the converted rules.
 */
function getControllerOptions(settings: Settings, { haproxy }: Routing): Partial<ConversionOptions> {
  const { chartVersion, chartValues, chartNamespace, controllerVersion } = settings;
  if (chartVersion === undefined) return {};
  const requestedVersion = getVersionFromValues(chartValues) ?? getChartControllerVersion(chartVersion);
  const chartController =
    haproxy.workloads.length === 0 || !supportsSnippets(requestedVersion) ? requestedVersion : undefined;
  const { config } = getSettingsFromValues(chartValues, chartNamespace);
  return {
    controllerVersion: controllerVersion ?? chartController,
    // An Application's values get the whole result, so a live line in it could never be removed.
    haproxyConfig: { ...(isHelmRelease(settings) && haproxy.configMaps.configmap?.data), ...config },
  };
}

async function observeNginxResources(
  cache: ObjectCache,
  { nginxApplications, phase }: Settings,
  { routing, applicationIndex, activeRetirement }: BaseObservation,
): Promise<Pick<Observation, "remaining" | "installation">> {
  if (phase !== "retire") return { remaining: NO_RESOURCES, installation: { objects: [], errors: [] } };
  const applications = nginxApplications.map(parseNamespacedName);
  const [tracked, installation] = await Promise.all([
    applications.length > 0
      ? retirement.observeRemainingResources(cache, { applications }, activeRetirement?.listed ?? [])
      : NO_RESOURCES,
    activeRetirement
      ? observeRecordedObjects(cache, activeRetirement)
      : observeInstallation(cache, routing, applicationIndex, nginxApplications),
  ]);
  const objects = retirement.deduplicateObjects([...tracked.objects, ...installation.objects]);
  return { remaining: { ...tracked, objects }, installation };
}

/** Compares UIDs, so that an object that was recreated under the same name is not deleted again. */
async function observeRecordedObjects(cache: ObjectCache, { others }: RetirementRecord): Promise<NginxInstallation> {
  const lists = others.map(async ({ uid, ...ref }) =>
    (await cache.list(ref)).filter((live) => live.metadata.uid === uid),
  );
  return { objects: (await Promise.all(lists)).flat(), errors: [] };
}

export function isNginxRunning({ nginx }: Routing): boolean {
  return nginx.workloads.some((workload) => !isTerminating(workload));
}
