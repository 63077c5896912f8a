// Deletes Applications and all of their resources. Argo CD's cascading deletion is not used: it deletes in the
// foreground and in no order, so the controller's own admission webhook can block it indefinitely.
import { APPLICATION, type Service, type WebhookConfiguration } from "../../../kubernetes/kinds.ts";
import {
  buildDeleteRequest,
  buildRemoveFinalizersRequest,
  FOREGROUND_DELETION,
  getDisplayName,
  isTerminating,
  type KubeObject,
} from "../../../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../../../lib/diagnostics.ts";
import { type Action, toObjectFields } from "../../../reconciler/change.ts";
import { createNote, mergePlans, type Plan } from "../../../reconciler/plan.ts";
import {
  type Application,
  findManagedResource,
  getFailedResources,
  getSyncError,
  isCascadeFinalizer,
  isDataKind,
  isDisabledBySyncOption,
  targetsLocalCluster,
} from "../../argocd/application.ts";
import { getConflictingNodePorts, getNodePorts } from "../../argocd/node-ports.ts";
import type { SyncRepair } from "../../argocd/repairs.ts";
import { getTrackedOwner, isTrackedBy } from "../../argocd/tracking.ts";
import { type ApplicationIndex, findDeclaringApplications } from "../../argocd/tree.ts";
import { buildDeletionWait } from "../../argocd/waits.ts";
import { isRetiredApplication, isWorkload, type RemainingResources, type RetiredResources } from "./observe.ts";

/** Deleting an object of these kinds can rotate a private key, so they wait for `areReplacementsKnown`. */
const KEY_KINDS = ["Certificate", "Issuer", "Secret"];

interface RetirementOptions {
  /** Why the Applications may not be deleted yet. A deletion that has already begun is always completed. */
  blockedReason?: string;
  /** The resources that the replacement Applications declare are known. */
  areReplacementsKnown: boolean;
  /** The Applications that this plan deletes, so that no sync has to prune them. */
  retiredApplications?: RetiredResources["applications"];
}

export function planRetirement(
  remaining: RemainingResources,
  index: ApplicationIndex,
  { blockedReason, areReplacementsKnown, retiredApplications = [] }: RetirementOptions,
): Plan & SyncRepair {
  const { apps } = remaining;
  const deletable = remaining.objects.filter((object) => !getRetentionReason(object, remaining));
  const webhooks = deletable.filter(isWebhook);
  const services = deletable.filter((object): object is Service => object.kind === "Service");

  const planObject = (object: KubeObject): Partial<Plan> => {
    const name = getDisplayName(object);
    const retentionReason = getRetentionReason(object, remaining);
    if (retentionReason) return { diagnostics: [createNote("keep", `${name}: ${retentionReason}`, name)] };
    const replacement = findDeclaringApplications(index, object).find((app) => !apps.includes(app));
    // A Service is deleted even if a replacement declares it, to free its node port.
    if (replacement && object.kind !== "Service" && !isTerminating(object)) {
      const text = `delete ${name} if ${replacement.metadata.name} no longer declares it`;
      return {
        diagnostics: [createNote("keep", `${name}: adopted by ${replacement.metadata.name}`, name)],
        allowances: [{ scope: getDeletionScope(object), text, isOnlyIfDeferred: areReplacementsKnown }],
      };
    }
    const owner = getTrackedOwner(object);
    const hasKey = KEY_KINDS.includes(object.kind);
    // Self-heal would recreate the object while its Application exists.
    const isOrphan = !apps.some((app) => owner === undefined || isTrackedBy(object, app.metadata));
    // A webhook without its Service fails every request that it matches.
    const isUnblocked = object.kind === "Service" ? webhooks.length === 0 : !hasKey || areReplacementsKnown;
    const reason = `part of ${owner?.split("_").at(-1) ?? "the retired controller"}${hasKey ? ", unless a replacement adopts it" : ""}`;
    return planDeletion(object, reason, isTerminating(object) || (isOrphan && isUnblocked));
  };

  const appPlans = apps.map((app) => planApplication(app, index, blockedReason));
  const diagnostics = remaining.untracked.map(createUntrackedError);
  return {
    ...mergePlans(...appPlans, ...remaining.objects.map(planObject), { diagnostics }),
    deletesObject: (ref) => ref.kind === APPLICATION.kind && isRetiredApplication(ref, retiredApplications),
    // Pruning a retired Application would start Argo CD's cascading deletion before the replacement is ready.
    defersPruning: (parent) => apps.some((app) => !isTerminating(app) && findManagedResource(parent, app)),
    getSyncBlocker: (app) => findSyncBlocker(services, webhooks, app),
    getRepairState: () => String(services.length + webhooks.length > 0),
  };
}

/** Describes the retired Service or webhook that caused the last sync of `app` to fail. */
export function findSyncBlocker(
  services: Service[],
  webhooks: WebhookConfiguration[],
  app: Application,
): string | undefined {
  const port = getNodePorts(services).find((nodePort) => getConflictingNodePorts(app).includes(nodePort));
  // Freeing the port does not help an Application whose workload cannot be created.
  const hasFailedWorkload = getFailedResources(app).some((entry) => isWorkload(entry) && entry.status === "SyncFailed");
  if (port !== undefined && !hasFailedWorkload) return `the retired controller uses node port ${port}`;
  const webhook = webhooks.find((configuration) =>
    configuration.webhooks?.some(({ name }) => getSyncError(app)?.includes(`webhook "${name}"`)),
  );
  return webhook && `${getDisplayName(webhook)} blocks the sync`;
}

export function isWebhook(object: KubeObject): object is WebhookConfiguration {
  return object.kind.endsWith("WebhookConfiguration");
}

/** Retains data, and the objects that Argo CD's cascading deletion would skip. */
function getRetentionReason(object: KubeObject, { cascades }: RemainingResources): string | undefined {
  const [dependent] = cascades?.get(getDisplayName(object)) ?? [];
  if (dependent) return `deleting it would delete ${dependent.object} (${dependent.reason})`;
  if (isDataKind(object)) return "its kind contains data";
  const isKept = object.metadata.annotations?.["helm.sh/resource-policy"] === "keep";
  return isKept || isDisabledBySyncOption("Delete", undefined, object) ? "an annotation forbids deletion" : undefined;
}

function createUntrackedError(workload: KubeObject): Diagnostic {
  const object = getDisplayName(workload);
  const message = `${object} has no Argo CD tracking annotation or known tracking label, so its owner cannot be checked.`;
  const hint = "Set application.resourceTrackingMethod to annotation+label in argocd-cm, and sync the Application.";
  return createError("nginx/untracked-workload", message, hint, object);
}

function planApplication(app: Application, index: ApplicationIndex, blockedReason: string | undefined): Partial<Plan> {
  const object = getDisplayName(app);
  if (!targetsLocalCluster(app, index)) {
    const message = `${object} deploys to another cluster, so this run cannot delete its resources.`;
    const hint = "Delete the Application in Argo CD, then run again.";
    return { diagnostics: [createError("nginx/remote-application", message, hint, object)] };
  }
  if (isDisabledBySyncOption("Delete", app)) {
    const message = `The sync option Delete of ${object} forbids the deletion of its resources.`;
    const hint = "Remove Delete=false or Delete=confirm from spec.syncPolicy.syncOptions, then run again.";
    return { diagnostics: [createError("nginx/deletion-forbidden", message, hint, object)] };
  }
  const isDue = isTerminating(app) || blockedReason === undefined;
  const waits = isDue ? [] : [{ object, state: `deletion is postponed: ${blockedReason}` }];
  const reason = isTerminating(app) ? "retired; its deletion has not finished" : "retired";
  const finalizer = app.metadata.finalizers?.find(isCascadeFinalizer);
  if (!finalizer) return mergePlans(planDeletion(app, reason, isDue), { waits });
  const finalizerRemoval: Action = {
    verb: "unblock",
    ...toObjectFields(app),
    reason: `remove finalizer ${finalizer}; this run deletes the Application's resources itself`,
    isDue,
    change: buildRemoveFinalizersRequest(app, isCascadeFinalizer),
  };
  return { actions: [finalizerRemoval, buildDeletion(app, reason, false)], waits };
}

/** A second deletion, in the background, ends a stuck foreground deletion. Any other finalizer is awaited. */
function planDeletion(object: KubeObject, reason: string, isDue: boolean): Partial<Plan> {
  const isFinalizing = isTerminating(object) && !object.metadata.finalizers?.includes(FOREGROUND_DELETION);
  return isFinalizing ? { waits: [buildDeletionWait(object)] } : { actions: [buildDeletion(object, reason, isDue)] };
}

/** An allowance covers a single object, so that a retirement deletes nothing that the plan does not name. */
function getDeletionScope({ metadata }: KubeObject): string {
  return `retire ${metadata.uid}`;
}

function buildDeletion(object: KubeObject, reason: string, isDue: boolean): Action {
  const [scope, change] = [getDeletionScope(object), buildDeleteRequest(object)];
  return { verb: "delete", ...toObjectFields(object), reason, scope, isDue, mayBeDenied: true, change };
}
