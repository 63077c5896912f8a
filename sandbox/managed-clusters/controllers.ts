// The write that the controllers of a hub, the CSR signer or a cluster's agent would make next for each object.
import { CSR, type Csr } from "../../kubernetes/csr.ts";
import { NAMESPACE } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildCreateRequest,
  buildDeleteRequest,
  buildPatchRequest,
  buildRemoveFinalizersRequest,
  findStatusCondition,
  isTerminating,
  type WriteRequest,
} from "../../kubernetes/objects.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import {
  ACCEPTED,
  ADD_ON,
  AVAILABLE,
  CLUSTER_FINALIZER,
  CLUSTER_NAME_LABEL,
  JOINED,
  MANAGED_CLUSTER,
  type ManagedCluster,
  MANIFEST_WORK,
  type ObjectWithConditions,
  UNAVAILABLE_TAINT,
  UNREACHABLE_TAINT,
  WORK_FINALIZER,
} from "../apis/ocm.ts";
import { buildStatusPatch } from "../simulator.ts";
import { encodeBase64 } from "../tls.ts";

/** The faults that a test injects into the simulated agents. */
export interface AgentFaults {
  /** The clusters whose agents do nothing. */
  offlineClusters: Set<string>;
  /** The add-ons, as `cluster/name`, that never become available. */
  brokenAddOns: Set<string>;
}

type HubWrite = { source: object; write: WriteRequest };
type ConditionUpdate = [type: string, status: string, reason: string];

/** Returns at most one write for each object. `certificate` is the PEM text that the signer issues for every CSR. */
export async function planHubWrites(cache: ObjectCache, faults: AgentFaults, certificate: string): Promise<HubWrite[]> {
  const omit = ["metadata.managedFields"];
  const [clusters, csrs, addOns, works, namespaces] = await Promise.all([
    cache.list<ManagedCluster>({ ...MANAGED_CLUSTER, omit }),
    cache.list<Csr>({ ...CSR, omit }),
    cache.list<ObjectWithConditions>({ ...ADD_ON, omit }),
    cache.list<ObjectWithConditions>({ ...MANIFEST_WORK, omit }),
    cache.list({ ...NAMESPACE, omit }),
  ]);
  // The API server rejects a CSR that is both Approved and Denied, so Denied needs no check.
  const approvedCsrs = csrs.filter(
    (csr) => findStatusCondition(csr, "Approved") && !findStatusCondition(csr, "Failed"),
  );
  const { issued = [], unsigned = [] } = Object.groupBy(approvedCsrs, (csr) =>
    csr.status?.certificate ? "issued" : "unsigned",
  );
  const certifiedNames = new Set(issued.map(({ metadata }) => metadata.labels?.[CLUSTER_NAME_LABEL]));
  const namespaceNames = new Set(namespaces.map(({ metadata }) => metadata.name));
  const clustersByName = new Map(clusters.map((cluster) => [cluster.metadata.name, cluster]));
  const workloads = [...addOns, ...works];
  const namesWithWorkloads = new Set(workloads.map(({ metadata }) => metadata.namespace));

  const planCluster = (cluster: ManagedCluster): WriteRequest | undefined => {
    const { name } = cluster.metadata;
    const isFinalizer = (finalizer: string): boolean => finalizer === CLUSTER_FINALIZER;
    if (isTerminating(cluster))
      return namesWithWorkloads.has(name) ? undefined : buildRemoveFinalizersRequest(cluster, isFinalizer);
    return (
      planTaintAndFinalizer(cluster) ??
      (cluster.spec?.hubAcceptsClient
        ? planAcceptedCluster(cluster, namespaceNames.has(name), certifiedNames.has(name), faults)
        : findStatusCondition(cluster, ACCEPTED) &&
          planConditions(cluster, [ACCEPTED, "False", "HubClusterAdminDenied"]))
    );
  };
  const planObjectWrites = <T extends object>(
    objects: T[],
    plan: (object: T) => WriteRequest | undefined,
  ): HubWrite[] =>
    objects.flatMap((source) => {
      const write = plan(source);
      return write ? { source, write } : [];
    });
  return [
    ...planObjectWrites(unsigned, (csr) => buildStatusPatch(csr, { certificate: encodeBase64(certificate) })),
    ...planObjectWrites(clusters, planCluster),
    ...planObjectWrites(workloads, (workload) => planWorkload(workload, clustersByName, faults)),
  ];
}

function planTaintAndFinalizer(cluster: ManagedCluster): WriteRequest | undefined {
  const { finalizers = [] } = cluster.metadata;
  const { taints = [] } = cluster.spec ?? {};
  const available = findStatusCondition(cluster, AVAILABLE)?.status;
  const desiredKey = available === "True" ? undefined : available === "False" ? UNAVAILABLE_TAINT : UNREACHABLE_TAINT;
  const hubTaints = taints.filter(({ key }) => key === UNAVAILABLE_TAINT || key === UNREACHABLE_TAINT);
  const hasDesiredTaint = hubTaints[0]?.key === desiredKey;
  if (hasDesiredTaint && finalizers.includes(CLUSTER_FINALIZER)) return undefined;
  const keptTaints = taints.filter((taint) => !hubTaints.includes(taint) || taint.key === desiredKey);
  const addedTaints = desiredKey && !hasDesiredTaint ? [{ key: desiredKey, effect: "NoSelect" }] : [];
  const metadata = { finalizers: [...new Set([...finalizers, CLUSTER_FINALIZER])] };
  return buildPatchRequest(cluster, { metadata, spec: { taints: [...keptTaints, ...addedTaints] } });
}

function planAcceptedCluster(
  cluster: ManagedCluster,
  hasNamespace: boolean,
  hasCertificate: boolean,
  faults: AgentFaults,
): WriteRequest | undefined {
  const { name } = cluster.metadata;
  if (!hasNamespace)
    return buildCreateRequest({ ...NAMESPACE, name }, { metadata: { labels: { [CLUSTER_NAME_LABEL]: name } } });
  const acceptance = planConditions(cluster, [ACCEPTED, "True", "HubClusterAdminAccepted"]);
  const joined = findStatusCondition(cluster, JOINED);
  if (acceptance || !(hasCertificate || joined)) return acceptance;
  if (faults.offlineClusters.has(name))
    return joined && planConditions(cluster, [AVAILABLE, "Unknown", "ManagedClusterLeaseUpdateStopped"]);
  return planConditions(cluster, [JOINED, "True", JOINED], [AVAILABLE, "True", "ManagedClusterAvailable"]);
}

function planWorkload(
  workload: ObjectWithConditions,
  clustersByName: Map<string, ManagedCluster>,
  faults: AgentFaults,
): WriteRequest | undefined {
  const { namespace = "", name } = workload.metadata;
  const cluster = clustersByName.get(namespace);
  if (!cluster) return undefined;
  if (isTerminating(cluster) && !isTerminating(workload)) return buildDeleteRequest(workload);
  if (faults.offlineClusters.has(namespace) || findStatusCondition(cluster, AVAILABLE)?.status !== "True")
    return undefined;
  if (isTerminating(workload))
    return buildRemoveFinalizersRequest(workload, (finalizer) => finalizer === WORK_FINALIZER);
  const status = faults.brokenAddOns.has(`${namespace}/${name}`) ? "False" : "True";
  return workload.kind === ADD_ON.kind ? planConditions(workload, ["Available", status, "Probed"]) : undefined;
}

/** Like a real controller, writes the whole list with a resourceVersion precondition. */
function planConditions(object: ObjectWithConditions, ...updates: ConditionUpdate[]): WriteRequest | undefined {
  const changed = updates.filter(([type, status]) => findStatusCondition(object, type)?.status !== status);
  if (changed.length === 0) return undefined;
  const lastTransitionTime = toKubernetesTimestamp(Date.now());
  const conditions = [
    ...(object.status?.conditions ?? []).filter((condition) => !changed.some(([type]) => type === condition.type)),
    ...changed.map(([type, status, reason]) => ({ type, status, reason, message: "", lastTransitionTime })),
  ];
  return { ...buildPatchRequest(object, { status: { conditions } }), subresource: "status" };
}
