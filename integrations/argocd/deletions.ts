// Finishes stuck deletions of the objects that an Application prunes, or deletes as part of its own deletion.
import { ApiError, ignoreForbidden } from "../../kubernetes/api-error.ts";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import {
  buildDeleteRequest,
  buildRemoveFinalizersRequest,
  FOREGROUND_DELETION,
  getApiGroup,
  getDisplayName,
  isTerminating,
  type KubeObject,
  type ObjectRef,
} from "../../kubernetes/objects.ts";
import { toSingleLine } from "../../lib/text.ts";
import { type Action, type ChangeAllowance, toObjectFields } from "../../reconciler/change.ts";
import { mergePlans, type Plan } from "../../reconciler/plan.ts";
import {
  type Application,
  getManagedResources,
  isApplication,
  isApplicationFinalizer,
  isDataKind,
  isHealthy,
  targetsLocalCluster,
  toResourceRef,
} from "./application.ts";
import { parseUnreachableWebhooks } from "./messages.ts";
import { buildStopOverride } from "./operations.ts";
import type { RootCause, SyncRepair } from "./repairs.ts";
import {
  type ApplicationNode,
  type ApplicationTree,
  getChildApplications,
  getLocalNodes,
  isApplicationResource,
} from "./tree.ts";
import { buildDeletionWait } from "./waits.ts";

interface DeletionChain {
  /** The Application that waits for the deletion. */
  blockedNode: ApplicationNode;
  /** The terminating Applications between `blockedNode` and the object. */
  intermediateApps: Application[];
}

interface PendingDeletion extends DeletionChain {
  object: KubeObject;
  /** The error of a dry run that removed the finalizers of this object, or of another object of its kind. */
  dryRunError?: ApiError;
}

/** A resource that may be terminating. Only reading the object can tell. */
type Candidate = DeletionChain & { ref: ObjectRef };

export interface PendingDeletions {
  pending: PendingDeletion[];
  unreadableKinds: string[];
}

/** The garbage collector gets this long to finish a deletion. After a failure, its retries back off for minutes. */
const GRACE_PERIOD_MS = 5000;

export const DELETION_ALLOWANCE: ChangeAllowance = {
  scope: "finish-deletions",
  text: `finish a deletion under these Applications that is stuck on ${FOREGROUND_DELETION}; no other finalizer is removed`,
};

export function getRemainingGracePeriod({ metadata: { deletionTimestamp } }: KubeObject, now: number): number {
  return deletionTimestamp ? Math.max(Date.parse(deletionTimestamp) + GRACE_PERIOD_MS - now, 0) : 0;
}

export async function observeDeletions(cache: ObjectCache, ...trees: ApplicationTree[]): Promise<PendingDeletions> {
  const walks = trees.map(findCandidates);
  const candidates = walks.flatMap((walk) => walk.candidates);
  const unreadableKinds: string[] = [];
  const groups = Map.groupBy(candidates, ({ ref }) => `${ref.apiVersion} ${ref.kind}`);
  const reads = groups.values().map(async (group) => {
    const refs = group.map(({ ref }) => ref);
    const live = await cache.getAll(refs, { isMetadataOnly: true }).catch((error: unknown) => {
      // A single kind can fail behind a broken conversion webhook or aggregated API, which a sync may fix.
      if (!(error instanceof ApiError && error.status >= 500)) ignoreForbidden(error);
      unreadableKinds.push(...new Set(refs.map(({ kind }) => kind)));
      return [];
    });
    const terminating = live.filter((object) => isTerminating(object) && object.metadata.finalizers);
    const [sample] = terminating;
    // One dry run per kind, so that the request count does not grow with the cluster.
    const { error } = sample ? await cache.dryRun(buildRemoveFinalizersRequest(sample, () => true)) : {};
    const objectsByName = new Map(terminating.map((object) => [getDisplayName(object), object]));
    return group.flatMap(({ ref, ...chain }) => {
      const object = objectsByName.get(getDisplayName(ref));
      return object ? { ...chain, object, dryRunError: error?.isStale ? undefined : error } : [];
    });
  });
  const resources = (await Promise.all(reads)).flat();
  return { pending: [...walks.flatMap((walk) => walk.terminatingApps), ...resources], unreadableKinds };
}

function findCandidates(tree: ApplicationTree): { terminatingApps: PendingDeletion[]; candidates: Candidate[] } {
  const terminatingApps: PendingDeletion[] = [];
  const candidates: Candidate[] = [];
  const visitApplication = (app: Application, chain: DeletionChain): void => {
    const { blockedNode, intermediateApps } = chain;
    // Argo CD reports a terminating object as Progressing, so a Healthy Application declares none.
    const mayDeclareTerminating = !isHealthy(app) || intermediateApps.length > 0;
    for (const resource of getManagedResources(app)) {
      if (!isApplicationResource(resource) && (resource.requiresPruning || mayDeclareTerminating))
        candidates.push({ ...chain, ref: toResourceRef(resource) });
      for (const child of getChildApplications(resource, tree.applications)) {
        if (!isTerminating(child) || child === app || intermediateApps.includes(child)) continue;
        terminatingApps.push({ ...chain, object: child });
        if (targetsLocalCluster(child, tree))
          visitApplication(child, { blockedNode, intermediateApps: [...intermediateApps, child] });
      }
    }
  };
  // A terminating child is visited from its parent.
  for (const node of getLocalNodes(tree).filter(({ app, parent }) => !isTerminating(app) || !parent)) {
    const chain = { blockedNode: node, intermediateApps: [] };
    if (isTerminating(node.app)) terminatingApps.push({ ...chain, object: node.app });
    visitApplication(node.app, chain);
  }
  return { terminatingApps, candidates };
}

export function planDeletions(deletions: PendingDeletion[], now: number): Plan & SyncRepair {
  const distinct = [...new Map(deletions.map((deletion) => [deletion.object.metadata.uid, deletion])).values()];
  const plans = distinct.map((deletion) => planDeletion(deletion, now));
  return {
    ...mergePlans(...plans),
    getRepairState: (app) => String(distinct.some(({ blockedNode }) => blockedNode.app === app)),
    causes: plans.flatMap(({ cause }) => cause ?? []),
  };
}

function planDeletion(deletion: PendingDeletion, now: number): Partial<Plan> & { cause?: RootCause } {
  const { object, dryRunError } = deletion;
  const wait = buildDeletionWait(object);
  if (isApplication(object) && object.operation) {
    const cause = buildCause(deletion, "operation", `the deletion of ${wait.object}, which its running sync blocks`);
    const stop = buildStopOverride(object, "the running sync blocks the deletion");
    return { overrides: [stop], waits: [wait], cause };
  }

  const isDenied = dryRunError?.webhook !== undefined;
  const graceMs = isDenied ? 0 : getRemainingGracePeriod(object, now);
  // The foreground deletion of a workload or an Application legitimately waits for pods to stop.
  const waitsForPods = ["apps", "batch", "argoproj.io"].includes(getApiGroup(object));
  const isStuck = Boolean(object.metadata.finalizers?.includes(FOREGROUND_DELETION)) && (isDenied || !waitsForPods);
  const cause = graceMs === 0 ? findFinalizerCause(deletion, isStuck) : undefined;
  if (!isStuck) return { waits: [wait], cause };
  const action: Action = {
    verb: "unblock",
    ...toObjectFields(object),
    reason: `the deletion is stuck on ${FOREGROUND_DELETION}`,
    scope: DELETION_ALLOWANCE.scope,
    isDue: graceMs === 0,
    mayBeDenied: true,
    // A second deletion with background propagation drops the finalizer without an update, which a webhook could deny.
    change: buildDeleteRequest(object),
  };
  return { actions: [action], waits: [{ ...wait, requeueAfterMs: graceMs || undefined }], cause };
}

function findFinalizerCause(deletion: PendingDeletion, isStuckOnForeground: boolean): RootCause | undefined {
  const { object, dryRunError } = deletion;
  const { finalizers = [], namespace, name } = object.metadata;
  const thirdParty = finalizers.filter((item) => item !== FOREGROUND_DELETION && !isApplicationFinalizer(item));
  const blocking = isStuckOnForeground ? [FOREGROUND_DELETION, ...thirdParty] : thirdParty;
  if (blocking.length === 0) return undefined;
  const text = `the finalizer ${blocking.join(", ")} of ${getDisplayName(object)}${describeDryRun(dryRunError)}`;
  const cause = buildCause(deletion, dryRunError?.webhook ? "webhook" : "finalizer", text);
  if (thirdParty.length === 0) return cause;
  const target = { apiVersion: object.apiVersion, kind: object.kind, namespace, names: [name] };
  const optIn = { ...target, removeFinalizers: thirdParty, ...(isDataKind(object) && { allowDataLoss: true }) };
  return { ...cause, entry: { section: "absent", args: {}, optIn } };
}

function describeDryRun(error: ApiError | undefined): string {
  if (!error?.webhook) return error ? " (a dry run of its removal was not possible)" : "";
  const state = parseUnreachableWebhooks(error.reason).length > 0 ? "unreachable" : "live";
  return `, whose removal the ${state} webhook ${error.webhook} denies in a dry run (${toSingleLine(error.reason)})`;
}

function buildCause(deletion: PendingDeletion, topic: RootCause["topic"], lastLink: string): RootCause {
  const { object, blockedNode, intermediateApps } = deletion;
  const links = intermediateApps.map((app) => `the deletion of ${getDisplayName(app)}`);
  return { topic, object: getDisplayName(object), blockedNode, text: [...links, lastLink].join(", which waits for ") };
}
