// The analysis behind `runbook doctor`: the root causes in the plans of all of a cluster's Application trees.
import { type ObservedWebhook, observeWebhooks } from "../../integrations/admission-webhooks/observe.ts";
import { describeWebhook, describeWebhookEffect, isOrphaned } from "../../integrations/admission-webhooks/plan.ts";
import {
  type Application,
  getManagedResources,
  isApplicationReady,
  isEmptyReleaseBlocked,
  isOperationRetrying,
  targetsLocalCluster,
} from "../../integrations/argocd/application.ts";
import type { RootCause } from "../../integrations/argocd/repairs.ts";
import { toSyncSettings } from "../../integrations/argocd/schema.ts";
import type { SyncChange } from "../../integrations/argocd/syncs.ts";
import {
  type ApplicationNode,
  type ApplicationTree,
  buildTree,
  getChildApplications,
  indexApplications,
} from "../../integrations/argocd/tree.ts";
import { ignoreForbidden } from "../../kubernetes/api-error.ts";
import { APPLICATION } from "../../kubernetes/kinds.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { getDisplayName, getNamespacedName } from "../../kubernetes/objects.ts";
import { toSingleLine } from "../../lib/text.ts";
import { listAllOverriddenObjects, planAbandonedOverrides } from "../../reconciler/overrides.ts";
import { getErrors, listChanges, type Plan } from "../../reconciler/plan.ts";
import { observeBlockers } from "./observe.ts";
import { planTree } from "./plan.ts";
import { applicationsSchema } from "./schema.ts";
import { UNREADY_WEBHOOK_HINT } from "./webhooks.ts";

/** The field names are part of the output of `runbook doctor --json`. */
export interface Finding extends Pick<RootCause, "topic" | "object" | "optIn" | "entry"> {
  /** The waits from the root Application to the cause. */
  chain: string;
  /** The blocked Applications, as `namespace/name`. */
  blocks: string[];
  /** The roots of the affected trees, as `namespace/name`. */
  roots: string[];
  /** The `hint` of the cause. */
  next?: string;
}

interface Diagnosis {
  applications: number;
  /** Sorted by the number of blocked Applications, descending. */
  findings: Finding[];
  warnings: string[];
}

const RETRY_TIMEOUT_MS = 5000;

export async function diagnoseApplications(cache: ObjectCache): Promise<Diagnosis> {
  const [apps, overridden, webhooks] = await Promise.all([
    listSettledApplications(new ObjectCache(cache.client)),
    listAllOverriddenObjects(cache).catch(ignoreForbidden),
    observeWebhooks(cache).catch(ignoreForbidden),
  ]);
  const trees = buildForest(apps);
  const blockers = await observeBlockers(cache, ...trees);
  const history = { runId: "doctor", startedAt: cache.now(), attempts: [] };
  // An unreadable AppProject does not block Argo CD, so it is reported as a warning and not as a cause.
  const acceptUnknownSyncWindows = [...new Set(blockers.windows.unreadable.values())];
  const plans = trees.map((tree) => {
    const defaults = toSyncSettings(applicationsSchema.parse({ root: getNamespacedName(tree.root.app) }));
    const plan = planTree({ ...defaults, acceptUnknownSyncWindows }, tree, blockers, history, true);
    return { ...plan, causes: [...plan.causes, ...findUnexplainedCauses(tree, plan)] };
  });
  const restores = planAbandonedOverrides(overridden ?? []);
  const findings = buildFindings([
    ...plans.flatMap(({ causes }) => causes),
    ...(webhooks ?? []).flatMap((observed) => findWebhookCause(observed, apps) ?? []),
    ...restores.actions.map(({ object, reason }): RootCause => ({
      topic: "hold",
      object,
      text: `${object}: ${reason}`,
    })),
  ]);
  const warnings = [...plans, restores]
    .flatMap(({ diagnostics }) => diagnostics)
    .filter(({ severity, code }) => severity === "warning" && code !== "note/traffic")
    .map(({ message, hint }) => (hint ? `${message} ${hint}` : message));
  if (!overridden) warnings.push("Temporary overrides were not checked: listing Deployments is forbidden.");
  if (!webhooks) warnings.push("Webhooks were not checked: listing them, Services or EndpointSlices is forbidden.");
  return { applications: apps.length, findings, warnings: [...new Set(warnings)] };
}

/** A running retry has erased the error of its sync, so its Application is read again when that attempt has ended. */
async function listSettledApplications(cache: ObjectCache): Promise<Application[]> {
  const deadline = performance.now() + RETRY_TIMEOUT_MS;
  let apps = await cache.list<Application>(APPLICATION);
  try {
    while (apps.some(isOperationRetrying) && performance.now() < deadline) {
      await cache.waitForChange(deadline - performance.now());
      const latest = new Map((await cache.list<Application>(APPLICATION)).map((app) => [app.metadata.uid, app]));
      apps = apps.flatMap((app) => (isOperationRetrying(app) ? (latest.get(app.metadata.uid) ?? []) : app));
    }
    return apps;
  } finally {
    cache.reset();
  }
}

/** Merges the causes that have the same topic and object. */
function buildFindings(causes: RootCause[]): Finding[] {
  const findings = new Map<string, Finding>();
  for (const { blockedNode, text, hint, ...cause } of causes) {
    const ancestors = blockedNode ? getAncestors(blockedNode) : [];
    const finding = findings.getOrInsertComputed(`${cause.topic} ${cause.object}`, () => {
      const [first, ...links] = [...ancestors.map(({ app }) => getDisplayName(app)), toSingleLine(text)];
      const chain = first + links.map((link) => ` waits for ${link}`).join(", which");
      return { ...cause, next: hint, chain, blocks: [], roots: [] };
    });
    if (!blockedNode) continue;
    finding.blocks.push(...listBlockedNodes(blockedNode).map(({ app }) => getNamespacedName(app)));
    finding.roots.push(...ancestors.filter(({ parent }) => !parent).map(({ app }) => getNamespacedName(app)));
  }
  for (const finding of findings.values()) {
    finding.blocks = [...new Set(finding.blocks)].toSorted();
    finding.roots = [...new Set(finding.roots)];
  }
  return [...findings.values()].toSorted((a, b) => b.blocks.length - a.blocks.length);
}

/** Every Application is in a tree, unless a tree is pruning it. */
function buildForest(apps: Application[]): ApplicationTree[] {
  const applications = indexApplications(apps);
  const listChildren = (app: Application): Application[] =>
    getManagedResources(app)
      .flatMap((resource) => getChildApplications(resource, applications))
      .filter((child) => child !== app);
  const children = new Set(apps.flatMap(listChildren));
  const visited = new Set<Application>();
  const trees: ApplicationTree[] = [];
  // A child that no root reaches is part of a cycle, or only has the name of a child in another cluster.
  for (const root of [...apps.filter((app) => !children.has(app)), ...children]) {
    if (visited.has(root)) continue;
    const tree = buildTree(root, applications);
    const reachable = new Set([root]);
    for (const app of reachable) {
      visited.add(app);
      if (targetsLocalCluster(app, tree)) for (const child of listChildren(app)) reachable.add(child);
    }
    trees.push(tree);
  }
  return trees;
}

/** A cause for each unready Application for which no repair planner has one, neither for it nor for a descendant. */
function findUnexplainedCauses(tree: ApplicationTree, plan: Plan & { causes: RootCause[] }): RootCause[] {
  const explained = new Set(plan.causes.flatMap(({ blockedNode }) => (blockedNode ? getAncestors(blockedNode) : [])));
  const syncs = indexByObject<SyncChange>(listChanges(plan).filter(({ verb }) => verb === "stop" || verb === "sync"));
  const [errors, waits] = [indexByObject(getErrors(plan)), indexByObject(plan.waits)];
  const unready = tree.nodes.filter(({ app, hasCurrentSpec }) => hasCurrentSpec && !isApplicationReady(app));
  return unready.toReversed().flatMap((node): RootCause[] => {
    const object = getDisplayName(node.app);
    const [sync, error, wait] = [syncs.get(object), errors.get(object), waits.get(object)];
    if (explained.has(node) && !sync?.isSuperseded) return [];
    for (const ancestor of getAncestors(node)) explained.add(ancestor);
    const text = `${node.app.operation || sync ? "its sync" : "its resources"}: ${error?.message ?? sync?.reason ?? wait?.state}`;
    const needsRootPruning =
      error?.code === "argocd/pruning-disabled" && !node.parent && !isEmptyReleaseBlocked(node.app);
    const remedy = needsRootPruning ? { optIn: { prune: true } } : { hint: (error ?? wait?.timeout)?.hint };
    return [{ topic: node.app.operation ? "operation" : "Application", object, blockedNode: node, text, ...remedy }];
  });
}

function indexByObject<Item extends { object?: string }>(items: Item[]): Map<string | undefined, Item> {
  return new Map(items.map((item) => [item.object, item]));
}

/** An unreachable webhook is a cause even if it has not blocked a sync yet. */
function findWebhookCause(observed: ObservedWebhook, apps: Application[]): RootCause | undefined {
  const { state, webhook, configuration } = observed;
  if (state === "live" || webhook.failurePolicy === "Ignore") return undefined;
  const object = describeWebhook(observed);
  const entry = { section: "webhookRemovals", args: { names: [`${configuration.metadata.name}/${webhook.name}`] } };
  const remedy = isOrphaned(observed, apps) ? { entry } : { hint: UNREADY_WEBHOOK_HINT };
  return { topic: "webhook", object, text: `The ${object}: ${describeWebhookEffect(observed)}`, ...remedy };
}

/** From the root down to `node`, inclusive. */
function getAncestors(node: ApplicationNode): ApplicationNode[] {
  return [...(node.parent ? getAncestors(node.parent) : []), node];
}

/** The ancestors of `blockedNode`, and the subtrees that their blocked syncs have not updated yet. */
function listBlockedNodes(blockedNode: ApplicationNode): ApplicationNode[] {
  const listSubtree = (node: ApplicationNode): ApplicationNode[] => [node, ...node.children.flatMap(listSubtree)];
  return getAncestors(blockedNode).flatMap((node) => {
    const pending = node.parent?.children.filter(({ wave }) => wave > node.wave) ?? blockedNode.children;
    return [node, ...pending.filter(({ hasCurrentSpec }) => !hasCurrentSpec).flatMap(listSubtree)];
  });
}
