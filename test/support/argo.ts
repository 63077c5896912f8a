// Applications for the sandbox's real Argo CD.
import { isDeepStrictEqual } from "node:util";
import { isApplicationReady, REFRESH_ANNOTATION } from "../../integrations/argocd/application.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import { getObjectRef } from "../../kubernetes/objects.ts";
import { ARGO_CONTROLLER } from "../../sandbox/argocd.ts";
import { buildManifest } from "../../sandbox/manifests.ts";
import { waitUntil } from "../../sandbox/processes.ts";
import { buildRef, patchObject } from "./sandbox.ts";

export const AUTO_SYNC_POLICY = {
  automated: { prune: true, selfHeal: true },
  retry: { limit: 5, backoff: { duration: "2m" } },
  syncOptions: ["CreateNamespace=true"],
};
export const MANUAL_SYNC_POLICY = { syncOptions: ["CreateNamespace=true"] };
export const CASCADE_FINALIZER = "resources-finalizer.argocd.argoproj.io";

export const getAppRef = (name) => buildRef(APPLICATION, name.includes("/") ? name : `argocd/${name}`);

/** An Application that deploys the repository directory of the same name, at `targetRevision`. */
export function buildArgoApp(
  sandbox,
  name,
  targetRevision,
  { policy = AUTO_SYNC_POLICY, wave = 0, metadata, operation, ...spec } = {},
) {
  const { namespace, name: path } = getAppRef(name);
  return buildManifest(APPLICATION, `${namespace}/${path}`, {
    metadata: {
      annotations: { "argocd.argoproj.io/sync-wave": String(wave) },
      finalizers: [CASCADE_FINALIZER],
      ...metadata,
    },
    operation,
    spec: {
      project: "default",
      destination: { server: "https://kubernetes.default.svc", namespace: "default" },
      ...(!spec.sources && { source: { repoURL: sandbox.repository.url, targetRevision, path } }),
      syncPolicy: policy,
      ...spec,
    },
  });
}

export async function setTargetRevision(sandbox, name, targetRevision) {
  return patchObject(sandbox, getAppRef(name), { spec: { source: { targetRevision } } });
}

export async function readApp(sandbox, name) {
  return sandbox.client.get(getAppRef(name));
}

export async function waitForApp(sandbox, name, check = isApplicationReady) {
  const hasReachedState = async () => {
    const app = await readApp(sandbox, name);
    if (app?.status?.sync && app.status.health && check(app)) return true;
    throw new Error(`Application ${name} did not reach the expected state: ${JSON.stringify(app?.status)}`);
  };
  await sandbox.waitWithArgoResync(waitUntil(`${name} reaches the expected state`, hasReachedState, 60_000));
}

export const matchStatusMessage = (pattern) => (app) =>
  pattern.test(JSON.stringify([app.status.operationState?.message, app.status.conditions]));

/**
 * After a sync, Argo CD can start a second sync from a stale comparison, and a parent can report the earlier health of
 * its child. Waits until a refresh of every Application changes no status, which excludes both.
 */
export async function waitUntilArgoIsIdle(sandbox) {
  if (!sandbox.controlPlane.processes.has(ARGO_CONTROLLER)) return;
  const listApplications = async () =>
    (await sandbox.listApplications()).filter(
      ({ metadata }) => !metadata.deletionTimestamp && !metadata.annotations?.["argocd.argoproj.io/skip-reconcile"],
    );
  const summarizeStatuses = (apps) =>
    apps.map(({ status }) => [status?.sync?.status, status?.health, status?.operationState]);
  const isRefreshPending = ({ metadata }) => metadata.annotations?.[REFRESH_ANNOTATION] !== undefined;
  const hasRedundantSync = ({ operation, status }) => operation && status?.sync?.status === "Synced";

  const isUnchangedByRefresh = async () => {
    const before = await listApplications();
    const request = { metadata: { annotations: { [REFRESH_ANNOTATION]: "normal" } } };
    await Promise.all(before.map((app) => patchObject(sandbox, getObjectRef(app), request)));
    await waitUntil("Argo CD has refreshed", async () => !(await listApplications()).some(isRefreshPending));
    const after = await listApplications();
    return isDeepStrictEqual(summarizeStatuses(before), summarizeStatuses(after)) && !after.some(hasRedundantSync);
  };
  await sandbox.waitWithArgoResync(waitUntil("Argo CD is idle", isUnchangedByRefresh));
}
