import { ApiError, ignoreForbidden } from "../kubernetes/api-error.ts";
import { Client, SYSTEM_NAMESPACE } from "../kubernetes/client.ts";
import { NAMESPACE } from "../kubernetes/kinds.ts";
import type { Connection } from "../kubernetes/kubeconfig.ts";
import { createError, type Diagnostic, throwError } from "../lib/diagnostics.ts";
import { getFieldValue } from "../lib/field-path.ts";
import { RunLease } from "./lease.ts";
import type { AnyStep, StepArgs } from "./step.ts";

/** One run's connection to one cluster. */
export interface Session {
  client: Client;
  lease: RunLease;
  /** The UID of `kube-system`, or `NAME/UID` of another state namespace. It does not depend on the identity. */
  clusterId: string;
}

export async function openSession(connection: Connection): Promise<Session> {
  const client = await Client.connect(connection, { expectsConcurrency: true });
  const { server, stateNamespace } = client;
  const clusterId = await readClusterId(client, stateNamespace).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.isRbacDenied)) throw error;
    const message = `Could not read Namespace ${stateNamespace}, whose UID identifies the cluster: ${error.reason}`;
    const hint =
      "Grant get on that Namespace, or set cluster.stateNamespace to a namespace that this identity can use.";
    throwError("cluster/unverified", message, hint);
  });
  if (clusterId !== undefined) return { client, lease: new RunLease(client), clusterId };
  const hint =
    stateNamespace === SYSTEM_NAMESPACE
      ? "Point cluster.kubeconfig at a Kubernetes API server."
      : "Create the Namespace, or correct cluster.stateNamespace, cluster.kubeconfig or cluster.context.";
  throwError("cluster/no-state-namespace", `${server} has no ${stateNamespace} Namespace.`, hint);
}

/** Returns `undefined` if the Namespace does not exist. */
async function readClusterId(client: Client, namespace: string): Promise<string | undefined> {
  const ref = { ...NAMESPACE, name: namespace };
  const object = await client.get(ref).catch(async (error: unknown) => {
    // A read-only role may grant list without get, as examples/rbac/preview.yaml does.
    const isForbidden = error instanceof ApiError && error.isRbacDenied;
    const list = isForbidden && (await client.list(ref).catch(ignoreForbidden));
    if (!list) throw error;
    return list.items[0];
  });
  // A server that is not Kubernetes can answer with any JSON.
  const uid = getFieldValue(object, ["metadata", "uid"]) as string | undefined;
  return uid && (namespace === SYSTEM_NAMESPACE ? uid : `${namespace}/${uid}`);
}

function getNamespaceOfId(clusterId: string): string {
  return clusterId.includes("/") ? clusterId.slice(0, clusterId.indexOf("/")) : SYSTEM_NAMESPACE;
}

/** State stores a comma-separated list of ids for one cluster. The first is the id that the stack was first bound to. */
export function parseClusterIds(clusterIds: string | undefined): string[] {
  return clusterIds?.split(",") ?? [];
}

/** Whether `clusterId` identifies the session's cluster; `undefined` if the identity may not read the id's Namespace. */
export async function matchesCluster(session: Session, clusterId: string): Promise<boolean | undefined> {
  const namespace = getNamespaceOfId(clusterId);
  if (namespace === session.client.stateNamespace) return clusterId === session.clusterId;
  return readClusterId(session.client, namespace).then((actualId) => actualId === clusterId, ignoreForbidden);
}

/** Whether an id from state or from a saved plan refers to the session's cluster. A standalone step has neither. */
export async function isSameCluster(session: Session | undefined, clusterId: string | undefined): Promise<boolean> {
  return session && clusterId ? (await matchesCluster(session, clusterId)) === true : !session && !clusterId;
}

/** Returns an error unless at least one of `expectedIds` is verified to identify the session's cluster. */
export async function verifyCluster(
  session: Session | undefined,
  expectedIds: string | undefined,
): Promise<Diagnostic[]> {
  const ids = parseClusterIds(expectedIds);
  if (!session || ids.length === 0 || ids.includes(session.clusterId)) return [];
  const results = await Promise.all(ids.map((id) => matchesCluster(session, id)));
  if (results.includes(true)) return [];
  const { client, clusterId } = session;
  const mismatchedId = ids[results.indexOf(false)];
  if (mismatchedId === undefined) {
    const namespaces = ids.map(getNamespaceOfId).join(" or ");
    const message = `Cannot verify that ${client.server} is this stack's cluster ${ids[0]}: this identity may not get Namespace ${namespaces}.`;
    const hint = `Run up once with this config and an identity that may get Namespace ${namespaces}. That stores the id ${clusterId}, which this identity can verify.`;
    return [createError("cluster/unverified", message, hint)];
  }
  const recreated = mismatchedId.includes("/") ? `, or if Namespace ${getNamespaceOfId(mismatchedId)} was deleted` : "";
  const message = `Wrong cluster: this stack belongs to cluster ${mismatchedId}, but ${client.server} is cluster ${clusterId}.`;
  const hint = `Correct cluster.kubeconfig or cluster.context. To move the stack on purpose${recreated}, set cluster.id to ${clusterId}.`;
  return [createError("cluster/wrong-cluster", message, hint)];
}

/**
 * Computes the ids to store. `observedClusterId` is the session's id, given only if the run may bind the stack. On the same
 * cluster the first stored id is kept: a new `clusterIdentifier` would make Pulumi replace every object of `manifests`.
 */
export async function bindCluster(
  {
    storedIds,
    configuredId,
    observedClusterId,
  }: { storedIds?: string; configuredId?: string; observedClusterId?: string },
  getSession: () => Promise<Session>,
): Promise<string | undefined> {
  if (observedClusterId === undefined) return configuredId ?? storedIds;
  const stored = parseClusterIds(storedIds);
  const matches = stored.includes(observedClusterId)
    ? [true]
    : await Promise.all(stored.map(async (id) => matchesCluster(await getSession(), id)));
  if (configuredId === undefined && !matches.includes(true)) return storedIds ?? observedClusterId;
  const isMoved = matches.includes(false) && !matches.includes(true);
  const ids = [isMoved ? undefined : stored[0], configuredId, observedClusterId];
  return [...new Set(ids.filter((id) => id !== undefined))].join();
}

/** A standalone step runs without a session, and so without overrides or a Lease. */
export function getStepClient(session: Session | undefined, step: AnyStep, args: StepArgs): Client {
  const noEndpoint = {
    server: "",
    invalidate: () => false,
    getRequestOptions: () => Promise.reject(new Error("this step has no cluster")),
  };
  return session?.client ?? new Client(step.getEndpoint?.(args) ?? noEndpoint);
}
