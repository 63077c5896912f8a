// The builder for the deletion of a Kubernetes object, and its checks against the loss of data and of running work.
import { isDataKind } from "../integrations/argocd/application.ts";
import { isRunningJob } from "../integrations/argocd/jobs.ts";
import { deletesClaims, isOrphaning } from "../integrations/argocd/owner-graph.ts";
import { isStableBuiltInApi } from "../kubernetes/discovery.ts";
import { hasKind, POD } from "../kubernetes/kinds.ts";
import {
  buildDeleteRequest,
  buildEvictionRequest,
  describeTermination,
  getDisplayName,
  isTerminating,
  type KubeObject,
} from "../kubernetes/objects.ts";
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { toObjectFields } from "../reconciler/change.ts";
import { checkOwnership, isOwnedBy } from "../reconciler/ownership.ts";
import { createNote } from "../reconciler/plan.ts";
import { assertLiveObject } from "./invalid-result.ts";
import { OBJECT_KEY, readOwners } from "./owner-record.ts";
import type { PlanPart } from "./types.ts";

export interface DeleteOptions {
  /** For the reviewer of the plan. Default: `no longer needed`. */
  reason?: string;
  /** Allows deleting a Namespace, CRD, volume or claim, a StatefulSet that deletes its claims, or a custom resource. */
  allowDataLoss?: boolean;
  /** Allows deleting a running Job or its CronJob. Otherwise the deletion waits for the Job. */
  allowRunning?: boolean;
}

/**
 * Deletes `live`, if it exists, and waits until it is gone. In an undo it deletes only an object that this entry has
 * created with `planObject`. A deletion that may discard data is an error without `allowDataLoss`. A Pod is evicted.
 *
 * @example
 * ```ts
 * undo: ({ allowDataLoss }, claim) => planDelete(claim, { allowDataLoss }),
 * ```
 */
export function planDelete(live: KubeObject | undefined, options: DeleteOptions = {}): PlanPart {
  assertLiveObject("planDelete", live);
  const { reason = "no longer needed", allowDataLoss, allowRunning } = options;
  return {
    build({ identity, isUndo }) {
      if (!live) return {};
      const { object, uid } = toObjectFields(live);
      const owner = readOwners(live).get(OBJECT_KEY);
      if (isUndo && !isOwnedBy(identity, owner))
        return { diagnostics: [createNote("keep", `${object}: ${identity.entry} does not own it`, object)] };
      if (isTerminating(live)) return { waits: [{ object, state: describeTermination(live) }] };
      const errors = [
        ...checkOwnership(identity, [[object, owner]], true),
        ...(allowDataLoss === true ? [] : checkDataLoss(live, identity.entry, isUndo)),
      ];
      if (errors.length > 0) return { diagnostics: errors };
      const isDue = allowRunning === true || !isRunningJob(live);
      const change = (hasKind(live, POD) ? buildEvictionRequest : buildDeleteRequest)(live);
      return {
        actions: [{ verb: "delete", object, uid, reason, isDue, change }],
        waits: isDue ? [] : [{ object, state: "running; the deletion waits until the Job finishes" }],
      };
    },
  };
}

/** A plan cannot read the dependents of `live`, so every custom resource may own data. */
function checkDataLoss(live: KubeObject, entry: string, isUndo: boolean): Diagnostic[] {
  const object = getDisplayName(live);
  const retainHint = isUndo ? ` To keep it, run up with ${entry}.retain: true before you remove the entry.` : "";
  const hint = `To accept the loss, pass { allowDataLoss: true } to planDelete in the step of ${entry}.${retainHint}`;
  if (isDataKind(live) || (deletesClaims(live) && !isOrphaning(live)))
    return [createError("delete/data-loss", `Deleting ${object} permanently discards data.`, hint, object)];
  if (isStableBuiltInApi(live.apiVersion)) return [];
  const message = `Deleting ${object} may discard data: its controller and its dependents cannot be checked.`;
  return [createError("check/unverified", message, hint, object)];
}
