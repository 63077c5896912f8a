// Repairs a sync that fails because a Service of the previous release still has its node port. Argo CD prunes that
// Service only in a later wave, which the failing wave blocks.
import { SERVICE, type Service } from "../../kubernetes/kinds.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import { buildDeleteRequest, getDisplayName, isTerminating, type KubeObject } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { createNote, mergePlans, type Plan } from "../../reconciler/plan.ts";
import {
  type Application,
  findManagedResource,
  getSyncError,
  hasValidComparison,
  isCascading,
  isDisabledBySyncOption,
  isOperationSuperseded,
  type ManagedResource,
} from "./application.ts";
import { parseAllocatedPorts } from "./messages.ts";
import { buildPruneChanges, guardDataLoss, isPruningEnabled, type PruneOptions } from "./pruning.ts";
import type { RootCause, SyncRepair } from "./repairs.ts";
import { getTrackedOwner, isTrackedBy } from "./tracking.ts";
import { type ApplicationNode, type ApplicationTree, getLocalNodes } from "./tree.ts";

interface NodePortOptions extends PruneOptions {
  /** Whether the status of `app` is recent enough to base a deletion on. */
  isFresh(app: Application): boolean;
}

interface PortConflict {
  blockedNode: ApplicationNode;
  port: number;
  /** The Service to which `port` is allocated. */
  service: Service;
}

export function getNodePorts(services: Pick<Service, "spec">[]): number[] {
  return services.flatMap(({ spec }) => spec?.ports?.flatMap(({ nodePort }) => nodePort ?? []) ?? []);
}

export function getConflictingNodePorts(app: Application): number[] {
  return parseAllocatedPorts(getSyncError(app));
}

export async function observeNodePortServices(cache: ObjectCache, nodes: ApplicationNode[]): Promise<Service[]> {
  return nodes.some(({ app }) => getConflictingNodePorts(app).length > 0) ? cache.list<Service>(SERVICE) : [];
}

export function planNodePorts(options: NodePortOptions, tree: ApplicationTree, services: Service[]): Plan & SyncRepair {
  const nodes = getLocalNodes(tree).filter((node) => node.hasCurrentSpec && !isOperationSuperseded(node.app));
  const results = nodes.flatMap((blockedNode) =>
    getConflictingNodePorts(blockedNode.app).flatMap((port) => {
      const service = services.find((candidate) => getNodePorts([candidate]).includes(port));
      if (!service || findManagedResource(blockedNode.app, service)?.status === "Synced") return [];
      return planPortConflict(options, tree, { blockedNode, port, service });
    }),
  );
  const filterResults = (app: Application): typeof results =>
    results.filter(({ cause }) => cause.blockedNode?.app === app);
  const plansByService = new Map(results.map(({ cause, plan }) => [cause.object, plan ?? {}]));
  return {
    ...mergePlans(...plansByService.values()),
    getSyncBlocker: (app) => filterResults(app).find(({ plan }) => plan)?.cause.text,
    getRepairState: (app) => String(filterResults(app).length),
    causes: results.map(({ cause }) => cause),
  };
}

/** The result has no `plan` if neither this planner nor a pending deletion frees the port. */
function planPortConflict(
  options: NodePortOptions,
  tree: ApplicationTree,
  { blockedNode, port, service }: PortConflict,
): { cause: RootCause; plan?: Partial<Plan> } {
  const object = getDisplayName(service);
  const allocation = `node port ${port}, which is allocated to ${object}`;
  const cause: RootCause = { topic: "port conflict", object, blockedNode, text: allocation };
  const owner = tree.applications.values().find((app) => isTrackedBy(service, app.metadata));
  if (isTerminating(service) || (owner && isTerminating(owner)))
    return { cause: { ...cause, text: `${allocation} until its deletion finishes` }, plan: {} };

  const isDeletedWithOwner = owner && isCascading(owner) && !isDisabledBySyncOption("Delete", owner, service);
  const prunable = findPrunableResources(tree, service) ?? (isDeletedWithOwner && findPrunableResources(tree, owner));
  if (!prunable) {
    const text = `${allocation} of ${getTrackedOwner(service)}`;
    if (owner) return { cause: { ...cause, text, hint: "Assign another node port to one of the two Services." } };
    const { namespace, name } = service.metadata;
    const optIn = { kind: SERVICE.kind, namespace, names: [name] };
    return { cause: { ...cause, entry: { section: "absent", args: {}, optIn } } };
  }

  const { node, target, resource } = prunable;
  const text = `${allocation} until ${node.app.metadata.name} prunes ${getDisplayName(target)}`;
  if (!isPruningEnabled(node, options)) {
    const hint = node.parent ? "Prune the object manually, then run again." : "Set prune: true to prune at the root.";
    const message = `${getDisplayName(blockedNode.app)} waits for ${text}, but that sync policy does not prune.`;
    const diagnostics = [createError("argocd/pruning-disabled", message, hint, object)];
    const remedy = node.parent ? { hint } : { optIn: { prune: true } };
    return { cause: { ...cause, text, ...remedy }, plan: { diagnostics } };
  }
  const [change, ...implies] = buildPruneChanges(resource, node.app, tree.applications, options);
  const isDue = node.hasCurrentSpec && hasValidComparison(node.app) && options.isFresh(node.app);
  const outage = `Node port ${port} is down from the deletion of ${object} until ${blockedNode.app.metadata.name} has synced`;
  const plan = mergePlans({
    actions: [{ ...change, implies, isDue, change: buildDeleteRequest(target) }],
    diagnostics: [createNote("traffic", outage, object)],
  });
  return { cause: { ...cause, text }, plan: guardDataLoss(plan, node.app, options) };
}

/** The node that owns `target` and no longer declares it, unless a sync option exempts `target` from pruning. */
function findPrunableResources(
  tree: ApplicationTree,
  target: KubeObject,
): { node: ApplicationNode; target: KubeObject; resource: ManagedResource } | undefined {
  for (const node of getLocalNodes(tree).filter(({ app }) => isTrackedBy(target, app.metadata))) {
    const resource = findManagedResource(node.app, target);
    if (resource?.requiresPruning && !isDisabledBySyncOption("Prune", node.app, target))
      return { node, target, resource };
  }
  return undefined;
}
