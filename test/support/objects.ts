// Fixtures for the unit tests of planners.
import { APPLICATION } from "../../kubernetes/kinds.ts";

export const BASE_TIME = "2027-01-01T12:00:00Z";
export const LATER_TIME = "2027-01-01T12:00:30Z";
export const EMPTY_HISTORY = { runId: "run", attempts: [] };

export function buildObject(kind, path, { metadata, ...fields } = {}) {
  const [name, namespace] = path.split("/").toReversed();
  return {
    ...kind,
    metadata: {
      name,
      namespace,
      uid: `uid-${name}`,
      resourceVersion: "1",
      creationTimestamp: "2027-01-01T00:00:00Z",
      ...metadata,
    },
    ...fields,
  };
}

export function buildTrackingMetadata(app, { apiVersion, kind }, path) {
  const group = apiVersion.includes("/") ? apiVersion.split("/")[0] : "";
  return {
    annotations: {
      "argocd.argoproj.io/tracking-id": `${app}:${group}/${kind}:${path.includes("/") ? path : `default/${path}`}`,
    },
  };
}

/** An entry of an Application's `status.resources`, or of its sync result. */
export function buildResourceStatus({ apiVersion, kind }, path, fields = {}) {
  const [version, group] = apiVersion.split("/").toReversed();
  const [name, namespace] = path.split("/").toReversed();
  return { group, version, kind, namespace, name, status: "Synced", ...fields };
}

/** By default, the Application is Synced and Healthy at `v2`. */
export function buildFakeApplication(
  name,
  { sync = "Synced", health = "Healthy", syncPolicy, metadata, operation, compared = "v2", ...status } = {},
) {
  const destination = { server: "https://kubernetes.default.svc" };
  return buildObject(APPLICATION, `edge/${name}`, {
    metadata,
    operation,
    spec: { source: { targetRevision: "v2" }, destination, syncPolicy },
    status: {
      reconciledAt: LATER_TIME,
      sync: { status: sync, revision: "b2", comparedTo: { source: { targetRevision: compared }, destination } },
      health: { status: health },
      ...status,
    },
  });
}

export function buildOperationState(phase, resources = [], fields = {}) {
  return {
    phase,
    startedAt: BASE_TIME,
    finishedAt: BASE_TIME,
    message: "failed",
    syncResult: { source: { targetRevision: "v2" }, revision: "b2", resources },
    ...fields,
  };
}

/** An `ObjectCache` that contains `objects`. Its `poll` returns `pollResult`. */
export function createFakeCache(objects, pollResult = new Map()) {
  const list = async ({ kind, namespace, name, labels = {} }) =>
    objects.filter(
      ({ metadata, ...object }) =>
        object.kind === kind &&
        (namespace ?? metadata.namespace) === metadata.namespace &&
        (name ?? metadata.name) === metadata.name &&
        Object.entries(labels).every(([key, value]) => metadata.labels?.[key] === value),
    );
  return {
    client: { stateNamespace: "kube-system" },
    list,
    get: async (ref) => (await list(ref))[0],
    getAll: async (refs) => (await Promise.all(refs.map(list))).flat(),
    async findKind(kind) {
      const { apiVersion, metadata } = objects.find((object) => object.kind === kind);
      return { apiVersion, kind, isNamespaced: metadata.namespace !== undefined };
    },
    poll: async () => pollResult,
    now: () => Date.parse(LATER_TIME),
  };
}
