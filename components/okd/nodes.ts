// The readiness and the removal of individual nodes.
import type { HostChange } from "../../integrations/libvirt/apply.ts";
import { getHostname, UNDECLARED_REASON } from "../../integrations/libvirt/plan.ts";
import { planShutdown } from "../../integrations/libvirt/power.ts";
import type { DecodedCsr } from "../../kubernetes/csr.ts";
import { buildDeleteRequest, type WriteRequest } from "../../kubernetes/objects.ts";
import { createError } from "../../lib/diagnostics.ts";
import { planDrainForRemoval } from "../../operations/drain/removal.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import { hasWork, mergePlans, type Plan, type Wait } from "../../reconciler/plan.ts";
import { type ApiState, isConditionTrue, type OkdResource } from "./api.ts";
import { getCsrCondition, getCsrNodeName, getCsrPurpose, type Machine } from "./csr.ts";
import { getNodesByRole } from "./settings.ts";
import type { ClusterState, ManagedDomain, ObservedNode } from "./state.ts";

/** `name` is the domain's. */
type NodeRemoval = Plan<WriteRequest | HostChange> & { name: string };

/** Kubernetes deletes an approved CSR after an hour, so an older Node is not required to have a serving CSR. */
const SERVING_CSR_RETENTION_MS = 50 * 60_000;
/** A kubelet reports its status every five minutes. After a shutdown, the last report is still Ready. */
const HEARTBEAT_TIMEOUT_MS = 10 * 60_000;

export function listMachines(state: ClusterState, { clockSkewMs }: ApiState): Machine[] {
  return getNodesByRole(state, "controller", "compute").flatMap(({ hostname, address, domain }) => {
    if (!domain?.isActive || !domain.metadata) return [];
    const createdAt = Date.parse(domain.metadata.createdAt) + clockSkewMs;
    return { names: getNodeNames(state, hostname), address, createdAt, hasNode: !!findNode(state, hostname) };
  });
}

export function getNodeWaits(state: ClusterState, observed: ObservedNode): Wait[] {
  const { api, settings } = state;
  const { hostname, domain, mac, context } = observed;
  const csrs = listNodeCsrs(api, hostname).map((request) => `${getCsrPurpose(request)} ${getCsrCondition(request)}`);
  const notReadyReason = api ? getNotReadyReason(state, api, observed) : "not observed";
  if (domain?.isActive && !notReadyReason) return [];
  const lease = context.host.network?.leases.find((candidate) => candidate.mac === mac);
  const facts = [
    notReadyReason ?? "Ready",
    `guest ${domain?.state ?? "not created"}`,
    ...(settings.isBridged ? [] : [`lease ${lease?.ip ?? "none"}`]),
    `CSRs ${[...new Set(csrs)].join(", ") || (api ? "none" : "not observed")}`,
  ];
  return [{ object: `Node ${hostname}`, state: facts.join("; ") }];
}

function getNotReadyReason(state: ClusterState, api: ApiState, { hostname, domain }: ObservedNode): string | undefined {
  const node = findNode(state, hostname);
  if (!node) return "not registered";
  const ready = node.status?.conditions?.find(({ type }) => type === "Ready");
  if (ready?.status !== "True") return `not Ready (${ready?.message ?? "no message"})`;
  const start = state.history.attempts.findLast(({ action }) => action.verb === "start" && action.uid === domain?.uuid);
  const minHeartbeatTime = Math.max(api.now - HEARTBEAT_TIMEOUT_MS, (start?.at ?? 0) + api.clockSkewMs);
  const isCurrent = ready.lastHeartbeatTime && Date.parse(ready.lastHeartbeatTime) >= minHeartbeatTime;
  if (!isCurrent) return "stale kubelet heartbeat";
  const isNew = api.now - Date.parse(node.metadata.creationTimestamp) < SERVING_CSR_RETENTION_MS;
  const servingCsrs = listNodeCsrs(api, hostname).filter((request) => getCsrPurpose(request) === "serving");
  return isNew && !servingCsrs.map(getCsrCondition).includes("Approved") ? "no approved serving CSR" : undefined;
}

/** A new compute guest cannot join while the Node of a previous guest with the same name exists. */
export function planStaleNode(state: ClusterState, { role, hostname, disk }: ObservedNode): Plan {
  const node = role === "compute" && !disk ? findNode(state, hostname) : undefined;
  if (!node) return mergePlans();
  if (!isConditionTrue(node, "Ready"))
    return mergePlans({ actions: [buildNodeDeletion(node, "its guest is recreated")] });
  const { object } = toObjectFields(node);
  const message = `${object} is Ready, but is not the guest that the stack declares with that name.`;
  const error = createError("okd/node-name-conflict", message, "Rename the compute node, or delete that Node.", object);
  return mergePlans({ diagnostics: [error] });
}

/** The plan is empty once the Node of the undeclared `domain` is drained. */
export function planNodeDrain(state: ClusterState, domain: ManagedDomain): Plan {
  const hostname = getHostname(domain);
  const node = findNode(state, hostname);
  if (!state.api)
    return mergePlans({ waits: [{ object: `Node ${hostname}`, state: "cannot be drained without the API" }] });
  if (!node) return mergePlans();
  const scope = `drain ${hostname}`;
  const evictedAt = state.history.attempts.find(
    ({ action, at }) => at && action.verb === "drain" && action.scope === scope,
  )?.at;
  const firstEvictionAt = evictedAt && evictedAt + state.api.clockSkewMs;
  const isKubeletRunning = domain.isActive && isConditionTrue(node, "Ready");
  return planDrainForRemoval(node, state.api.pods, { scope, isKubeletRunning, firstEvictionAt });
}

/**
 * The Node is deleted after the shutdown, because a running kubelet would register it again. The guest may be deleted
 * once this plan is empty; until then, its metadata leads a later run to the Node.
 */
export function planNodeRemoval(state: ClusterState, domain: ManagedDomain, isBalancerReady: boolean): NodeRemoval {
  const hostname = getHostname(domain);
  const [node, drain, scope] = [findNode(state, hostname), planNodeDrain(state, domain), `drain ${hostname}`];
  const isDrained = !hasWork(drain);
  const needsShutdown = isDrained && isBalancerReady && domain.isActive;
  const shutdown = needsShutdown ? planShutdown(domain.context, domain, { reason: UNDECLARED_REASON }, true) : {};
  const isDue = isDrained && !domain.isActive;
  const actions = node ? [{ ...buildNodeDeletion(node, UNDECLARED_REASON), scope, isDue }] : [];
  const allowances = [{ scope, text: `evict any other pod from ${hostname}, and delete its Node` }];
  return { ...mergePlans<WriteRequest | HostChange>(drain, shutdown, { actions, allowances }), name: domain.name };
}

function buildNodeDeletion(node: OkdResource, reason: string): Action {
  return { verb: "delete", ...toObjectFields(node), reason, isDue: true, change: buildDeleteRequest(node) };
}

function findNode(state: ClusterState, hostname: string): OkdResource | undefined {
  return state.api?.nodes.find(({ metadata }) => getNodeNames(state, hostname).includes(metadata.name));
}

/** A kubelet registers with its short or its fully qualified host name. */
function getNodeNames({ settings }: ClusterState, hostname: string): string[] {
  return [hostname, `${hostname}.${settings.clusterDomain}`];
}

function listNodeCsrs(api: ApiState | undefined, hostname: string): DecodedCsr[] {
  return api?.csrs.filter((request) => getCsrNodeName(request)?.split(".")[0] === hostname) ?? [];
}
