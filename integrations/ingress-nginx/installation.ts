// Finds the objects of an ingress-nginx that Helm or plain manifests installed.
import { gunzipSync } from "node:zlib";
import * as kinds from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  getDisplayName,
  getObjectRef,
  getNamespacedName,
  type Kind,
  type KubeObject,
} from "../../kubernetes/objects.ts";
import type { Workload } from "../../kubernetes/status/rollout.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { isTrackedBy } from "../argocd/tracking.ts";
import type { ApplicationIndex } from "../argocd/tree.ts";
import { isDefaultBackend, isTrackedByAny, selectsWorkload } from "./controllers.ts";
import { deduplicateObjects } from "./retirement/observe.ts";

export interface NginxInstallation {
  objects: KubeObject[];
  errors: Diagnostic[];
}

interface InstallationInput {
  nginx: { workloads: Workload[] };
  nginxClasses: KubeObject[];
  cluster: { workloads: Workload[]; services: kinds.Service[] };
}

const RBAC_API = "rbac.authorization.k8s.io/v1";
/** The kinds in the chart and in the static manifests of ingress-nginx. */
const NAMESPACED_KINDS: Kind[] = [
  ...[kinds.DEPLOYMENT, kinds.DAEMON_SET, kinds.SERVICE, kinds.CONFIG_MAP, kinds.JOB],
  ...["Role", "RoleBinding"].map((kind) => ({ apiVersion: RBAC_API, kind })),
  { apiVersion: "v1", kind: "ServiceAccount" },
  { apiVersion: "autoscaling/v2", kind: "HorizontalPodAutoscaler" },
  { apiVersion: "policy/v1", kind: "PodDisruptionBudget" },
  { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy" },
  { apiVersion: "monitoring.coreos.com/v1", kind: "ServiceMonitor" },
];
const CLUSTER_KINDS = ["ClusterRole", "ClusterRoleBinding"].map((kind) => ({ apiVersion: RBAC_API, kind }));
const IDENTITY_LABELS = ["app.kubernetes.io/name", "app.kubernetes.io/instance"] as const;
const HELM_ANNOTATIONS = ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"] as const;
const NGINX_CHART = /^(ingress-nginx|nginx-ingress(-controller)?)$/;
const MAX_RELEASE_BYTES = 64 * 2 ** 20;

/** Omits every object that an Application tracks. `retiredApplications` are `namespace/name`. */
export async function observeInstallation(
  cache: ObjectCache,
  input: InstallationInput,
  { applications }: ApplicationIndex,
  retiredApplications: string[],
): Promise<NginxInstallation> {
  const findApplication = (object: KubeObject): string | undefined =>
    applications.entries().find(([, app]) => isTrackedBy(object, app.metadata))?.[0];
  const { objects, errors }: NginxInstallation = { objects: [], errors: [] };
  for (const workload of input.nginx.workloads) {
    if (isTrackedByAny(workload, retiredApplications)) continue;
    const managerError = checkManager(workload, findApplication(workload));
    const releases = managerError ? [] : await listHelmReleases(cache, workload);
    const error = managerError ?? checkChart(workload, releases.at(-1));
    if (error) errors.push(error);
    else objects.push(...(await listInstalledObjects(cache, workload, input)), ...releases);
  }
  objects.push(...(await listWebhooks(cache, input)));
  return { objects: deduplicateObjects(objects).filter((object) => !findApplication(object)), errors };
}

export function isManagedByFlux({ metadata }: KubeObject): boolean {
  return Object.keys(metadata.labels ?? {}).some((key) => key.includes(".fluxcd.io/"));
}

function checkManager(workload: Workload, application: string | undefined): Diagnostic | undefined {
  const object = getDisplayName(workload);
  if (application) {
    const hint = `To delete that Application with all of its resources, list ${application} under nginxApplications.`;
    return createError("nginx/unlisted-application", `${object} belongs to Application ${application}.`, hint, object);
  }
  if (!isManagedByFlux(workload) && !workload.metadata.ownerReferences?.length) return undefined;
  const manager = isManagedByFlux(workload) ? "Flux" : "an operator";
  const message = `${object} is managed by ${manager}, which would recreate it.`;
  return createError("nginx/externally-managed", message, `Remove nginx through ${manager}, then run again.`, object);
}

/** The Secrets in which Helm stores the revisions of the release of `workload`, the latest last. Only that one has data. */
async function listHelmReleases(cache: ObjectCache, { metadata }: Workload): Promise<kinds.DataObject[]> {
  const [name, namespace] = HELM_ANNOTATIONS.map((key) => metadata.annotations?.[key]);
  if (!name) return [];
  const secrets = await cache.list({
    ...kinds.SECRET,
    namespace,
    labels: { owner: "helm", name },
    isMetadataOnly: true,
  });
  const sorted = secrets.toSorted((a, b) => Number(a.metadata.labels?.version) - Number(b.metadata.labels?.version));
  const latest = sorted.pop();
  return latest ? [...sorted, (await cache.get<kinds.DataObject>(getObjectRef(latest))) ?? latest] : [];
}

function checkChart(workload: Workload, release: kinds.DataObject | undefined): Diagnostic | undefined {
  const chart = release && (readChartName(release) ?? "unreadable");
  if (chart === undefined || NGINX_CHART.test(chart)) return undefined;
  const object = getDisplayName(workload);
  const message = `${object} is part of the Helm release ${release?.metadata.labels?.name}, whose chart is ${chart}.`;
  const hint = "Remove nginx from that chart and upgrade the release, then run again.";
  return createError("nginx/externally-managed", message, hint, object);
}

/** Helm stores a release as gzip in base64, inside the Secret's own base64. */
function readChartName(secret: kinds.DataObject): string | undefined {
  try {
    const compressed = Buffer.from(kinds.decodeSecretValue(secret, "release").toString(), "base64");
    const json = gunzipSync(compressed, { maxOutputLength: MAX_RELEASE_BYTES }).toString();
    return (JSON.parse(json) as { chart: { metadata: { name: string } } }).chart.metadata.name;
  } catch {
    return undefined;
  }
}

async function listInstalledObjects(
  cache: ObjectCache,
  workload: Workload,
  { nginx, nginxClasses, cluster }: InstallationInput,
): Promise<KubeObject[]> {
  const { namespace, labels = {}, annotations = {} } = workload.metadata;
  // A label selector also matches an installation that has the same labels and one more.
  const hasSameIdentity = ({ metadata }: KubeObject): boolean =>
    IDENTITY_LABELS.every((key) => metadata.labels?.[key] === labels[key]);
  const isInSameRelease = ({ metadata }: KubeObject): boolean =>
    HELM_ANNOTATIONS.every((key) => [undefined, annotations[key]].includes(metadata.annotations?.[key]));
  // Objects that may belong to one of these workloads are not deleted.
  const otherWorkloads = cluster.workloads.filter(
    (other) => !nginx.workloads.includes(other) && !isDefaultBackend(other) && hasSameIdentity(other),
  );
  const isNamespaceShared = otherWorkloads.some(({ metadata }) => metadata.namespace === namespace);
  const queries = [
    ...(isNamespaceShared ? [] : NAMESPACED_KINDS.map((kind) => ({ ...kind, namespace }))),
    ...(otherWorkloads.length > 0 ? [] : CLUSTER_KINDS),
  ];
  const selector = Object.fromEntries(IDENTITY_LABELS.flatMap((key) => (labels[key] ? [[key, labels[key]]] : [])));
  // Labels that do not mention nginx could select a whole platform.
  const labelled = labels[IDENTITY_LABELS[0]]?.includes("nginx")
    ? await Promise.all(queries.map((query) => cache.list({ ...query, labels: selector })))
    : [];
  const services = cluster.services.filter(
    (service) => selectsWorkload(service, workload) && !otherWorkloads.some((other) => selectsWorkload(service, other)),
  );
  return [workload, ...services, ...nginxClasses, ...labelled.flat().filter(hasSameIdentity)].filter(isInSameRelease);
}

/** A chart's hook may have created the webhook without labels, so the Services that it calls identify it. */
async function listWebhooks(cache: ObjectCache, { nginx, cluster }: InstallationInput): Promise<KubeObject[]> {
  const serviceNames = cluster.services
    .filter((service) => nginx.workloads.some((workload) => selectsWorkload(service, workload)))
    .map(getNamespacedName);
  const callsNginx = ({ clientConfig: { service } }: kinds.Webhook): boolean =>
    service !== undefined && serviceNames.includes(`${service.namespace}/${service.name}`);
  const configurations = await cache.list<kinds.WebhookConfiguration>(kinds.VALIDATING_WEBHOOKS);
  return configurations.filter(({ webhooks = [] }) => webhooks.length > 0 && webhooks.every(callsNginx));
}
