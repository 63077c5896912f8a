// Merges the sync planner with the repair planners for one tree. `runbook doctor` uses the same plan.
import { WEBHOOK_REMOVAL_SCOPE } from "../../integrations/admission-webhooks/plan.ts";
import { type Application, hasOlderRevision, isApplicationReady } from "../../integrations/argocd/application.ts";
import { DELETION_ALLOWANCE, planDeletions } from "../../integrations/argocd/deletions.ts";
import { buildJobAllowance, JOB_SCOPE, planJobs } from "../../integrations/argocd/jobs.ts";
import { planNodePorts } from "../../integrations/argocd/node-ports.ts";
import { SYNC_SCOPE } from "../../integrations/argocd/operations.ts";
import { PRUNE_SCOPE } from "../../integrations/argocd/pruning.ts";
import type { RootCause } from "../../integrations/argocd/repairs.ts";
import { planSyncWindows } from "../../integrations/argocd/sync-windows.ts";
import { buildSyncAllowances, hasFreshStatus, planSyncs } from "../../integrations/argocd/syncs.ts";
import { type ApplicationTree, createRootNotFoundError } from "../../integrations/argocd/tree.ts";
import { getNamespacedName } from "../../kubernetes/objects.ts";
import { createError, createWarning } from "../../lib/diagnostics.ts";
import { hasWork, mergePlans, type Plan } from "../../reconciler/plan.ts";
import type { History } from "../../reconciler/step.ts";
import { buildMaskedWorkloadWaits, checkIgnoredNames, checkIgnoredPruning } from "./ignore.ts";
import type { Blockers, Observation } from "./observe.ts";
import type { HealthyApplicationsOutputs, Settings } from "./schema.ts";
import { planBlockingWebhooks } from "./webhooks.ts";

export function plan(settings: Settings, observation: Observation, history: History): Plan {
  if (!observation.tree) return planMissingRoot(settings, observation.apps);
  const { apps, tree, blockers, maskedWorkloads } = observation;
  const treePlan = planTree(settings, tree, blockers, history);
  const applications = tree.nodes.map(({ app }) => getNamespacedName(app)).toSorted();
  return mergePlans(treePlan, {
    diagnostics: [...checkIgnoredNames(settings.ignore, apps, tree), ...checkIgnoredPruning(treePlan, apps, tree)],
    waits: buildMaskedWorkloadWaits(maskedWorkloads, settings),
    outputs: { applications } satisfies HealthyApplicationsOutputs,
  });
}

/** With `acceptsStaleStatus`, the plan requests no refresh, for a caller that may not write. */
export function planTree(
  settings: Settings,
  tree: ApplicationTree,
  blockers: Blockers,
  history: History,
  acceptsStaleStatus = false,
): Plan & { causes: RootCause[] } {
  const { now, cascades } = blockers;
  const root = tree.root.app;
  const isTreeReady = tree.nodes.every(({ app }) => isApplicationReady(app));
  // A refresh is a write, so a ready tree is not refreshed. In any other tree, Git may already contain the fix.
  const isTrusted = (app: Application): boolean =>
    acceptsStaleStatus || (app === root ? isTreeReady : isApplicationReady(app) && !hasOlderRevision(app, root));
  const isFresh = (app: Application): boolean => isTrusted(app) || hasFreshStatus(app, history);
  const pruning = settings.prune ? "root" : "policy";
  const options = { ...settings, isTrusted, isFresh, pruning, cascades, now } as const;

  // `blockers` may have been observed for several trees.
  const nodes = new Set(tree.nodes);
  const jobs = blockers.jobs.filter(({ node }) => nodes.has(node));
  const deletions = blockers.deletions.pending.filter(({ blockedNode }) => nodes.has(blockedNode));
  const repairs = [
    planSyncWindows(blockers.windows, tree, settings),
    planJobs(options, jobs, history),
    planDeletions(deletions, now),
    planNodePorts(options, tree, blockers.services),
    planBlockingWebhooks(settings, tree, blockers.webhooks, blockers.apps),
  ];
  const work = mergePlans(...repairs, planSyncs(options, tree, repairs, history));

  const allowances = [
    { scope: WEBHOOK_REMOVAL_SCOPE, text: describeWebhookAllowance(settings) },
    DELETION_ALLOWANCE,
    // Most runs replace no Job, so permission to delete one is required only when a Job blocks a sync.
    { ...buildJobAllowance(settings.neverReplace, tree), requiredAccess: [] },
    ...buildSyncAllowances(tree, pruning),
  ].map((allowance) => ({ ...allowance, isOnlyIfDeferred: !hasWork(work) }));
  const { unreadableKinds } = blockers.deletions;
  const warning = `Stuck deletions were not checked for kinds that cannot be read: ${unreadableKinds.join(", ")}.`;
  const diagnostics = unreadableKinds.length > 0 ? [createWarning("check/unverified", warning)] : [];
  return { ...mergePlans(work, { allowances, diagnostics }), causes: repairs.flatMap(({ causes = [] }) => causes) };
}

/** A predecessor may create the root, so the plan allows every change that its tree could need. */
function planMissingRoot(settings: Settings, apps: Application[]): Plan {
  const { root } = settings;
  const error = apps.some((app) => getNamespacedName(app) === root)
    ? createError("argocd/root-not-found", `The root ${root} is listed under ignore.`, "Remove it from ignore.")
    : createRootNotFoundError(root, apps, "Correct the config key root.");
  const pruning = `${settings.prune ? "at the root and " : ""}where the sync policy prunes`;
  const text = `sync ${root} once it exists, prune ${pruning}, replace finished Jobs that block a sync, finish stuck deletions, and ${describeWebhookAllowance(settings)}`;
  const scopes = [SYNC_SCOPE, PRUNE_SCOPE, JOB_SCOPE, DELETION_ALLOWANCE.scope, WEBHOOK_REMOVAL_SCOPE];
  return mergePlans({
    diagnostics: [{ ...error, warningIf: "deferred" }],
    allowances: scopes.map((scope) => ({ scope, text, isOnlyIfDeferred: true })),
  });
}

function describeWebhookAllowance({ removeOrphanedWebhooks }: Settings): string {
  const condition = removeOrphanedWebhooks ? "" : " and its Application is being deleted";
  return `remove a webhook that blocks a sync, if its Service does not exist${condition}`;
}
