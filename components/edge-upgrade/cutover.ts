// Step 1: removes nginx, and syncs the whole tree to the new release. The repairs interleave, so they are planners
// over one observation instead of separate steps.
import * as argo from "../../integrations/argocd/application.ts";
import { type CascadingDeletions, observePruneCascades } from "../../integrations/argocd/cascades.ts";
import { buildJobAllowance, observeJobs, planJobs, type RejectedJob } from "../../integrations/argocd/jobs.ts";
import { SYNC_SCOPE } from "../../integrations/argocd/operations.ts";
import { observeSyncWindows, planSyncWindows, type SyncWindowStatus } from "../../integrations/argocd/sync-windows.ts";
import { buildSyncAllowances, hasFreshStatus, planSyncs } from "../../integrations/argocd/syncs.ts";
import { buildTree, hasCurrentRelease, isTreeUpToDate, markSpecsOutdated } from "../../integrations/argocd/tree.ts";
import { type IngressInventory, planUnservedIngresses } from "../../integrations/ingress-nginx/retirement/ingresses.ts";
import { planRetirement } from "../../integrations/ingress-nginx/retirement/plan.ts";
import { type KyvernoState, observeKyverno } from "../../integrations/kyverno/observe.ts";
import { buildPolicyAllowances, planPolicies } from "../../integrations/kyverno/plan.ts";
import { DEPLOYMENT, type Deployment, INGRESS, type Ingress, INGRESS_CLASS } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName } from "../../kubernetes/objects.ts";
import { createError, type Diagnostic, toWarning } from "../../lib/diagnostics.ts";
import { formatList } from "../../lib/text.ts";
import { createNote, hasWork, mergePlans, type Plan, postponePlan } from "../../reconciler/plan.ts";
import { toKubernetesTimestamp } from "../../reconciler/records.ts";
import type { History, Step } from "../../reconciler/step.ts";
import { getRetiredResources, type Installation, observeInstallation, type Progress } from "./observe.ts";
import { buildStartRecordAction } from "./record.ts";
import { planPendingRelease } from "./release.ts";
import type { Settings } from "./schema.ts";
import * as traffic from "./traffic.ts";

interface CutoverState extends Installation {
  ingressInventory: IngressInventory;
  haproxyDeployments: Deployment[];
  jobs: RejectedJob[];
  kyverno: KyvernoState;
  windows?: SyncWindowStatus;
  cascades?: CascadingDeletions;
}

type Observation = Progress & CutoverState;

export const cutoverStep: Step<Settings, Observation> = {
  observe,
  plan: (settings, observation, history) =>
    (observation.phase === "ended" ? planAfterUpgrade : planUpgrade)(settings, observation, history),
  onDestroy: "HAProxy and the record of the upgrade are kept, and nginx is not restored",
};

async function observe(settings: Settings, cache: ObjectCache): Promise<Observation> {
  const installation = await observeInstallation(cache, settings);
  const { phase, tree, nginx, haproxy } = installation;
  const isUpgrading = phase !== "ended";
  const isServing = traffic.isNginxServing(nginx);
  const haproxyResources = haproxy && isServing ? argo.getManagedResources(haproxy) : [];
  const deploymentRefs = haproxyResources.filter(({ kind }) => kind === DEPLOYMENT.kind).map(argo.toResourceRef);
  const syncableNodes = tree.nodes.filter(({ app }) => isUpgrading || (app === haproxy && !argo.isHealthy(app)));
  const [ingresses, classes, haproxyDeployments, jobs, kyverno, windows, cascades] = await Promise.all([
    isUpgrading || isServing ? cache.list<Ingress>(INGRESS) : [],
    isUpgrading || isServing ? cache.list(INGRESS_CLASS) : [],
    cache.getAll<Deployment>(deploymentRefs),
    isUpgrading ? observeJobs(cache, tree) : [],
    isUpgrading ? observeKyverno(cache, settings) : { policies: [] },
    observeSyncWindows(cache, syncableNodes),
    isUpgrading ? observePruneCascades(cache, [tree]) : undefined,
  ]);
  const ingressInventory = { ingresses, classes };
  return { ...installation, ingressInventory, haproxyDeployments, jobs, kyverno, windows, cascades };
}

function planUpgrade(settings: Settings, observation: Observation, history: History): Plan {
  const { phase, record, now, nginx } = observation;
  const pendingRelease = planPendingRelease(settings, observation.tree.root.app, history);
  const isPublished = pendingRelease === undefined;
  const state = isPublished ? observation : { ...observation, tree: markSpecsOutdated(observation.tree) };
  const work = planRetirementAndSyncs(settings, state, isPublished, history);

  // The record is written first, because it is the only list of nginx's objects once its Applications are deleted.
  const isRecorded = phase === "running" && nginx.inventory.length === record.inventory.length;
  const startedAt = phase === "running" ? record.startedAt : toKubernetesTimestamp(now);
  const recordAction = buildStartRecordAction(settings.targetEnv, record, { startedAt, inventory: nginx.inventory });
  return mergePlans(
    pendingRelease ?? {},
    { actions: isRecorded ? [] : [{ ...recordAction, isDue: isPublished }] },
    isRecorded && isPublished ? work : postponePlan(work),
    checkIngresses(settings, state, work, history),
    { diagnostics: [...describeRollout(observation), ...traffic.describeTraffic(settings, observation)] },
    { diagnostics: traffic.describeRetiredHosts(settings, observation, observation.ingressInventory.ingresses) },
  );
}

/** The removal of nginx, the repairs, and the syncs if the release is published. */
function planRetirementAndSyncs(
  settings: Settings,
  observation: Observation,
  isPublished: boolean,
  history: History,
): Plan {
  const { tree, nginx, haproxy, cascades, now } = observation;
  const retirement = planRetirement(nginx, tree, {
    blockedReason: traffic.explainNginxRemovalDelay(settings, observation),
    areReplacementsKnown: isTreeUpToDate(tree),
    retiredApplications: getRetiredResources(settings).applications,
  });
  const policyContext = { ...observation.kyverno, settings, tree, webhooks: nginx.webhooks, now, history };
  const policies = planPolicies(policyContext);
  const jobs = planJobs({ ...settings, isFresh: (app) => hasFreshStatus(app, history) }, observation.jobs, history);
  const windows = planSyncWindows(observation.windows, tree, settings);

  const priorityApp = traffic.isTrafficInterrupted(observation) ? haproxy : undefined;
  const options = { ...settings, pruning: "root", cascades, now, priorityApp } as const;
  const syncs = isPublished ? planSyncs(options, tree, [retirement, jobs, policies, windows], history) : {};
  const repairs = mergePlans(policies, jobs, syncs, windows);
  const allowances = buildPolicyAllowances(policyContext);
  allowances.push(buildJobAllowance(settings.neverReplace, tree), ...buildSyncAllowances(tree, "root"));
  // Before the first write, every error must fail the preflight.
  if (!priorityApp || history.attempts.length === 0) return mergePlans(retirement, repairs, { allowances });
  return mergePlans(retirement, traffic.deferUnrelatedErrors(repairs, priorityApp), { allowances });
}

/** Reports the Ingresses that would lose their controller. */
function checkIngresses(settings: Settings, state: Observation, work: Plan, history: History): Partial<Plan> {
  const { ingressInventory, nginx, tree } = state;
  const plan = planUnservedIngresses(settings, ingressInventory, nginx, tree, history);
  // Without a comparison of the root, no migration of an Ingress is visible. After nginx's removal, an error protects
  // nothing and would keep HAProxy from starting, so it is a warning until the other work is done.
  if (argo.hasValidComparison(tree.root.app) && (traffic.isNginxServing(nginx) || !hasWork(work))) return plan;
  return { diagnostics: plan.diagnostics.map((item) => (item.severity === "error" ? toWarning(item) : item)) };
}

/** The allowances of the upgrade have ended. The step only checks that nginx is absent and HAProxy is healthy. */
function planAfterUpgrade(settings: Settings, observation: Observation, history: History): Plan {
  const { now, tree, nginx, ingressInventory, haproxy } = observation;
  const cleanup = mergePlans(
    planRetirement(nginx, tree, { areReplacementsKnown: isTreeUpToDate(tree) }),
    planUnservedIngresses(settings, ingressInventory, nginx, tree, history),
  );
  const object = `Application ${settings.targetEnv}/${settings.haproxyApplication}`;
  if (!haproxy) {
    const hint = `Sync ${settings.rootApplication}, then run again.`;
    const error = createError("edge/haproxy-missing", `${object} does not exist.`, hint, object);
    return mergePlans(cleanup, { diagnostics: [error] });
  }
  if (argo.isHealthy(haproxy)) return cleanup;

  const haproxyTree = buildTree(haproxy, []);
  const windows = planSyncWindows(observation.windows, haproxyTree, settings);
  const options = { ...settings, pruning: "never", isTrusted: () => true, now } as const;
  const syncs = planSyncs(options, haproxyTree, [windows], history);
  return mergePlans(cleanup, windows, syncs, {
    waits: hasWork(syncs) ? [] : [{ object, state: argo.describeApplicationStatus(haproxy) }],
    allowances: [{ scope: SYNC_SCOPE, text: `stop and sync ${settings.haproxyApplication}, without pruning` }],
    diagnostics: traffic.describeTraffic(settings, observation),
  });
}

function describeRollout({ tree, record, phase }: Observation): Diagnostic[] {
  const root = tree.root.app;
  const outdated = tree.nodes.filter(({ app }) => !hasCurrentRelease(tree, app)).map(({ app }) => app.metadata.name);
  const lines = [
    argo.hasValidComparison(root) && `${getDisplayName(root)} tracks ${argo.describeTargetRevision(root)}.`,
    phase === "running" && `The upgrade started at ${record.startedAt}, and resumes.`,
    root.operation && "Argo CD is already syncing the root. That sync and its pruning continue with or without up.",
    outdated.length > 0 && `Not known yet: the release's changes to ${formatList(outdated)}.`,
  ];
  return lines.filter((line) => typeof line === "string").map((line) => createNote("status", line));
}
