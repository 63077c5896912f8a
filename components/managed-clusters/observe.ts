// Reads the hub with one list request for each kind, regardless of the number of clusters.
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import type { ObjectQuery } from "../../kubernetes/client.ts";
import { type Csr, decodeCsrs, type DecodedCsr, getCsrApiVersion, getCsrKind } from "../../kubernetes/csr.ts";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, type Kind, type KubeObject } from "../../kubernetes/objects.ts";
import { findUnmetCondition } from "../../kubernetes/status/compute.ts";
import { memoizeByIdentity } from "../../lib/memoize.ts";
import { isOwnedBy } from "../../reconciler/ownership.ts";
import {
  ADD_ON,
  CLUSTER_NAME_LABEL,
  type HubObject,
  JOINED,
  MANAGED_CLUSTER,
  type ManagedCluster,
  MANIFEST_WORK,
} from "./api.ts";
import { AGENT_KEY, OWNER_KEY, tryGetOwnerRecord } from "./ownership.ts";
import { isPendingRegistration, isRegistrationCsr } from "./registration.ts";
import type { AttemptsByObject } from "./retries.ts";
import { type FleetSettings, getDesiredClusters } from "./settings.ts";
import { TEMPLATE_KINDS } from "./templates.ts";

const omit = ["metadata.managedFields", "status.clusterClaims", "status.allocatable", "status.capacity"];
/** Above this number of detached clusters, one list of all ManifestWorks costs less than one for each namespace. */
const MAX_NAMESPACED_LISTS = 10;

export interface HubState {
  /** The required kinds that the API server does not serve. */
  unservedKinds: string[];
  hasCsrApi: boolean;
  server: string;
  /** The current time by the hub's clock, and by the local clock. */
  now: number;
  localNow: number;
  clusters: Map<string, ManagedCluster>;
  namespaces: Map<string, KubeObject>;
  /** Add-ons, Namespaces, roles and bindings, by display name. */
  dependents: Map<string, HubObject>;
  /** The dependents that the entry owns. This map and the next two are keyed by cluster name. */
  ownedDependents: Map<string, HubObject[]>;
  /** The add-ons and ManifestWorks of the clusters in `detach`. */
  workloads: Map<string, KubeObject[]>;
  csrs: Map<string, DecodedCsr[]>;
}

/** The input of the planners of one cluster. */
export interface ClusterContext {
  fleet: FleetSettings;
  hub: HubState;
  attempts: AttemptsByObject;
  name: string;
  live?: ManagedCluster;
}

export async function observeHub(fleet: FleetSettings, cache: ObjectCache): Promise<HubState> {
  const desiredClusters = [...getDesiredClusters(fleet).values()];
  const usedKinds = new Set(desiredClusters.flatMap(({ dependents }) => dependents.map(({ ref }) => ref.kind)));
  const requiredKinds = [MANAGED_CLUSTER, ...(usedKinds.has(ADD_ON.kind) ? [ADD_ON] : [])];
  if (usedKinds.size > 0 || fleet.deleteNamespaces.length > 0) usedKinds.add(NAMESPACE.kind);
  if (fleet.detach.length > 0) usedKinds.add(ADD_ON.kind);

  // An unused kind is listed only to find obsolete objects, so the permission to list it is optional.
  const listDependents = async (kind: Kind): Promise<HubObject[]> => {
    const query = { ...kind, omit, isMetadataOnly: kind === NAMESPACE || undefined };
    if (usedKinds.has(kind.kind)) return cache.list(query);
    return (await cache.list({ ...query, labels: { [OWNER_KEY]: "true" } }).catch(ignoreForbidden)) ?? [];
  };
  const workQuery = { ...MANIFEST_WORK, omit, isMetadataOnly: true };
  const workNamespaces = fleet.detach.length > MAX_NAMESPACED_LISTS ? [undefined] : fleet.detach;
  const [clusterList, csrs, addOns, templateObjects, works, isServed] = await Promise.all([
    cache.list<ManagedCluster>({ ...MANAGED_CLUSTER, omit }),
    desiredClusters.length > 0 ? listCsrs(cache) : [],
    listDependents(ADD_ON),
    Promise.all(TEMPLATE_KINDS.map(listDependents)),
    Promise.all(workNamespaces.map((namespace) => cache.list({ ...workQuery, namespace }))),
    Promise.all(requiredKinds.map((kind) => cache.isServed({ ...kind, omit }))),
  ]);

  const clusters = new Map(clusterList.map((cluster) => [cluster.metadata.name, cluster]));
  const dependents = [...addOns, ...templateObjects.flat()];
  const workloads = fleet.detach.length > 0 ? [...addOns, ...works.flat()] : [];
  const namespaces = dependents.filter(({ kind }) => kind === NAMESPACE.kind);
  const ownedDependents = dependents.filter((object) => isOwnedBy(fleet, tryGetOwnerRecord(object)));
  return {
    csrs: await decodeClusterCsrs(fleet, cache, clusters, csrs ?? []),
    unservedKinds: requiredKinds.filter((_, index) => !isServed[index]).map(({ kind }) => kind),
    hasCsrApi: csrs !== undefined,
    server: cache.server,
    now: cache.now(),
    localNow: Date.now(),
    clusters,
    namespaces: new Map(namespaces.map((namespace) => [namespace.metadata.name, namespace])),
    dependents: new Map(dependents.map((object) => [getDisplayName(object), object])),
    ownedDependents: groupByCluster(ownedDependents, (object) => tryGetOwnerRecord(object)?.cluster),
    workloads: groupByCluster(workloads, ({ metadata }) => metadata.namespace),
  };
}

/** Returns undefined if the hub serves no CSR API. */
async function listCsrs(cache: ObjectCache): Promise<Csr[] | undefined> {
  const buildQuery = (kind: Kind): ObjectQuery => ({ ...kind, selector: CLUSTER_NAME_LABEL, omit });
  const version = await getCsrApiVersion({ isServed: (kind) => cache.isServed(buildQuery(kind)) });
  return version === "none" ? undefined : cache.list<Csr>(buildQuery(getCsrKind(version)));
}

/** The decoded subjects by CSR UID. Decoding is the most expensive part of a plan, and a request is immutable. */
const getSubjectCache = memoizeByIdentity<ObjectCache, Map<string, DecodedCsr["subject"]>>(() => new Map());

/** Groups `csrs` by cluster, and decodes those that can still change the registration of a listed cluster. */
async function decodeClusterCsrs(
  fleet: FleetSettings,
  cache: ObjectCache,
  clusters: HubState["clusters"],
  csrs: Csr[],
): Promise<HubState["csrs"]> {
  const groups = [...groupByCluster(csrs, ({ metadata }) => metadata.labels?.[CLUSTER_NAME_LABEL])];
  const subjects = getSubjectCache(cache);
  const relevantCsrs = groups.flatMap(([name, group]) => {
    const desired = getDesiredClusters(fleet).get(name);
    const live = clusters.get(name);
    const isAgentKnown = live?.metadata.annotations?.[AGENT_KEY] && !findUnmetCondition(live, JOINED);
    return desired && (!isAgentKnown || desired.agent || group.some(isPendingRegistration)) ? group : [];
  });
  const newCsrs = relevantCsrs.filter((csr) => isRegistrationCsr(csr) && !subjects.has(csr.metadata.uid));
  for (const { csr, subject } of await decodeCsrs(newCsrs)) subjects.set(csr.metadata.uid, subject);
  const addSubject = (csr: Csr): DecodedCsr => ({ csr, subject: subjects.get(csr.metadata.uid) });
  return new Map(groups.map(([name, group]) => [name, group.map(addSubject)]));
}

function groupByCluster<T>(items: T[], getCluster: (item: T) => string | undefined): Map<string, T[]> {
  return new Map([...Map.groupBy(items, getCluster)].filter((group): group is [string, T[]] => group[0] !== undefined));
}
