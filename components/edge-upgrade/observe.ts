// Determines the phase of the upgrade, which all three steps depend on.
import { type Application, isSynced } from "../../integrations/argocd/application.ts";
import { findRejectedJobs } from "../../integrations/argocd/jobs.ts";
import {
  type ApplicationTree,
  buildTree,
  createRootNotFoundError,
  findDeclaringApplications,
} from "../../integrations/argocd/tree.ts";
import {
  observeRemainingResources,
  type RemainingResources,
  type RetiredResources,
} from "../../integrations/ingress-nginx/retirement/observe.ts";
import { getSecretCertificates, parseCertificates } from "../../integrations/tls/certificates.ts";
import { APPLICATION, CLUSTER_POLICY } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getNamespacedName } from "../../kubernetes/objects.ts";
import { RunbookError } from "../../lib/diagnostics.ts";
import { CERTIFICATE_FILE, fetchBootFile, readBootSecret } from "./boot-files.ts";
import { readUpgradeRecord, type UpgradeRecord } from "./record.ts";
import type { Settings } from "./schema.ts";

/** A cluster that was upgraded by other means has no record, and is in the phase `ended`. */
export type Progress =
  | { phase: "running"; record: UpgradeRecord; now: number }
  | { phase: "pending" | "ended"; record?: UpgradeRecord; now: number };

export interface Installation {
  tree: ApplicationTree;
  /** The Applications and objects of nginx that still exist. */
  nginx: RemainingResources;
  haproxy?: Application;
}

/** A sync that started later than this after the HAProxy release is assumed to be for a later release. */
const MAX_ROLLOUT_MS = 24 * 3_600_000;

export function getRetiredResources(settings: Settings): RetiredResources {
  return {
    applications: settings.retiredApplications.map((name) => ({ namespace: settings.targetEnv, name })),
    workloadNamespace: settings.ingressNamespace,
    webhook: settings.admissionWebhook,
  };
}

export async function observeProgress(cache: ObjectCache, settings: Settings): Promise<Progress> {
  const record = await readUpgradeRecord(cache, settings.targetEnv);
  return record && !record.endedAt
    ? { phase: "running", record, now: cache.now() }
    : observeInstallation(cache, settings);
}

export async function observeInstallation(cache: ObjectCache, settings: Settings): Promise<Progress & Installation> {
  const { targetEnv, haproxyApplication } = settings;
  const [record, apps] = await Promise.all([readUpgradeRecord(cache, targetEnv), cache.list<Application>(APPLICATION)]);
  const rootName = `${targetEnv}/${settings.rootApplication}`;
  const root = apps.find((app) => getNamespacedName(app) === rootName);
  const hint = "Check the cluster, TARGET_ENV (targetEnv) and rootApplication.";
  if (!root) throw new RunbookError(createRootNotFoundError(rootName, apps, hint));
  const tree = buildTree(root, apps);
  const isRunning = record !== undefined && record.endedAt === undefined;
  const inventory = isRunning ? record.inventory : [];
  const nginx = await observeRemainingResources(cache, getRetiredResources(settings), inventory);
  const installation = { tree, nginx, haproxy: tree.applications.get(`${targetEnv}/${haproxyApplication}`) };
  if (isRunning) return { ...installation, phase: "running", record, now: cache.now() };
  // If nginx's Applications exist after the upgrade has ended, the release was reverted, and a new upgrade is pending.
  const isPending = nginx.apps.length > 0 || (!record && (await hasUnfinishedUpgrade(cache, settings, installation)));
  return { ...installation, phase: isPending ? "pending" : "ended", record, now: cache.now() };
}

/** Argo CD can remove nginx and leave the other work undone. After `fix-ha-proxy.sh`, none of these checks match. */
async function hasUnfinishedUpgrade(cache: ObjectCache, settings: Settings, state: Installation): Promise<boolean> {
  const { tree, nginx, haproxy } = state;
  if (!haproxy || nginx.objects.length > 0 || isReleaseStuck(tree, haproxy.metadata.creationTimestamp)) return true;
  const [policies, secret, download] = await Promise.all([
    cache.list(CLUSTER_POLICY),
    readBootSecret(cache, settings),
    fetchBootFile(cache, settings, CERTIFICATE_FILE),
  ]);
  const hasRetiredPolicy = policies
    .filter(({ metadata }) => settings.retiredPolicies.includes(metadata.name))
    .some((policy) => findDeclaringApplications(tree, policy).length === 0);
  const leaves = [getSecretCertificates(secret, "tls.crt")[0], download.body && parseCertificates(download.body)[0]];
  return hasRetiredPolicy || leaves.some((leaf) => leaf && !leaf.checkHost(settings.bootHost));
}

/** Whether the root, or an Application with an immutable Job, has never finished a sync of the HAProxy release. */
function isReleaseStuck({ root, nodes }: ApplicationTree, releasedAt: string): boolean {
  const countSyncs = ({ status }: Application): number =>
    status?.history?.filter(({ deployedAt }) => deployedAt >= releasedAt).length ?? 0;
  const isStuckOnJob = (app: Application): boolean => {
    const startedAt = app.status?.operationState?.startedAt;
    const isInRollout = startedAt !== undefined && Date.parse(startedAt) < Date.parse(releasedAt) + MAX_ROLLOUT_MS;
    return isInRollout && countSyncs(app) === 0 && findRejectedJobs(app).length > 0;
  };
  if (countSyncs(root.app) === 0 && (root.app.operation || !isSynced(root.app))) return true;
  return countSyncs(root.app) <= 1 && nodes.some(({ app }) => isStuckOnJob(app));
}
