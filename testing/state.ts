// Reads a cluster's objects in a form that is equal between equivalent runs, and compares two states.
import { inspect, isDeepStrictEqual } from "node:util";
import type { Client } from "../kubernetes/client.ts";
import { ApiError } from "../kubernetes/api-error.ts";
import { getApiGroup, getControllerRef, getDisplayName, type KubeObject } from "../kubernetes/objects.ts";

/** Records of activity, which differ between any two runs. */
const IGNORED_KINDS = ["Event", "Lease", "ComponentStatus"];
const SERVER_METADATA = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];
const REVISION_ANNOTATION = "deployment.kubernetes.io/revision";
const ALLOCATED_SERVICE_FIELD = /^(clusterIPs?|nodePort|healthCheckNodePort)$/;
const UUID = /\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b/g;
const TIMESTAMP = /\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;

/** The objects by display name, except those that Kubernetes manages. */
export async function readClusterState(client: Client): Promise<Record<string, Record<string, unknown>>> {
  const servedKinds = (await client.listKinds()).filter(({ kind }) => kind && !IGNORED_KINDS.includes(kind));
  // Discovery lists the preferred version first.
  const kinds = [...Map.groupBy(servedKinds, (kind) => `${kind.kind}.${getApiGroup(kind)}`).values()];
  const lists = await Promise.all(
    kinds
      .flatMap((versions) => versions.slice(0, 1))
      .map(({ apiVersion, kind }) => client.list({ apiVersion, kind }).catch(ignoreUnlistableKind)),
  );
  const objects = lists.flatMap((list) => list?.items ?? []);
  const uids = new Set(objects.map(({ metadata }) => metadata.uid));
  const awaitsGarbageCollection = ({ metadata }: KubeObject): boolean =>
    metadata.ownerReferences?.every(({ uid }) => !uids.has(uid)) ?? false;
  return Object.fromEntries(
    objects
      .filter((object) => !isManagedByKubernetes(object) && !awaitsGarbageCollection(object))
      .map((object) => [getDisplayName(object), normalizeObject(object)]),
  );
}

function ignoreUnlistableKind(error: unknown): undefined {
  if (!(error instanceof ApiError && error.status === 405)) throw error;
}

function isManagedByKubernetes(object: KubeObject): boolean {
  const managers = object.metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  if (managers.some(({ manager }) => !manager?.startsWith("kube-"))) return false;
  return managers.length > 0 || getControllerRef(object) !== undefined;
}

/** Omits the status and the values that the cluster assigns, and replaces each UUID and timestamp. */
function normalizeObject(object: KubeObject): Record<string, unknown> {
  const metadata = Object.entries(object.metadata).filter(([key]) => !SERVER_METADATA.includes(key));
  const annotations = { ...object.metadata.annotations, [REVISION_ANNOTATION]: undefined };
  const fields = { ...object, metadata: { ...Object.fromEntries(metadata), annotations }, status: undefined };
  const json = JSON.stringify(fields, (key, value: unknown) =>
    object.kind === "Service" && ALLOCATED_SERVICE_FIELD.test(key) ? undefined : value,
  );
  return JSON.parse(json.replaceAll(UUID, "UUID").replaceAll(TIMESTAMP, "TIMESTAMP")) as Record<string, unknown>;
}

/** One line for each path at which `actual` differs from `expected`. */
export function listDifferences(expected: unknown, actual: unknown, path: string[] = []): string[] {
  if (isDeepStrictEqual(expected, actual)) return [];
  const [expectedChildren, actualChildren] = [getChildren(expected), getChildren(actual)];
  if (expectedChildren && actualChildren) {
    const keys = new Set([...expectedChildren.keys(), ...actualChildren.keys()]);
    return [...keys].flatMap((key) =>
      listDifferences(expectedChildren.get(key), actualChildren.get(key), [...path, String(key)]),
    );
  }
  return [`${path.join(".") || "state"}: expected ${formatValue(expected)}, actual ${formatValue(actual)}`];
}

function getChildren(value: unknown): Map<unknown, unknown> | undefined {
  if (value instanceof Map) return value;
  const isContainer = Array.isArray(value) || Object.prototype.toString.call(value) === "[object Object]";
  return isContainer ? new Map(Object.entries(value as object)) : undefined;
}

function formatValue(value: unknown): string {
  return value === undefined ? "nothing" : inspect(value, { depth: 4, breakLength: Infinity, compact: true });
}
