// The changes that a plan lists, and the keys by which a reviewed plan identifies them.
import type { AccessRequest } from "../kubernetes/client.ts";
import { getDisplayName, type KubeObject, type MergePatch, type WriteRequest } from "../kubernetes/objects.ts";
import { isPlainObject } from "../lib/plain-object.ts";

/** Every verb, the most harmful first. The keys are stored in saved plans. */
export const VERBS = {
  suspend: { heading: "Security", symbol: "!", isDestructive: true },
  disable: { heading: "Remove a webhook (destroy does not restore it)", symbol: "!", isDestructive: true },
  rotate: { heading: "Rotate", symbol: "!", isDestructive: true },
  detach: { heading: "Detach (removes the cluster's workloads)", symbol: "-", isDestructive: true },
  delete: { heading: "Delete (destroy does not restore these)", symbol: "-", isDestructive: true },
  prune: { heading: "Prune (destroy does not restore these)", symbol: "-", isDestructive: true },
  unblock: { heading: "Remove a finalizer", symbol: "-", isDestructive: true },
  replace: { heading: "Run again", symbol: "±", isDestructive: true },
  drain: { heading: "Drain", symbol: "-", isDestructive: true },
  run: { heading: "Run", symbol: "!", isDestructive: true },
  "shut down": { heading: "Shut down", symbol: "-", isDestructive: false },
  approve: { heading: "Approve", symbol: "!", isDestructive: false },
  accept: { heading: "Accept", symbol: "!", isDestructive: false },
  release: { heading: "Release ownership (the object is kept)", symbol: "~", isDestructive: false },
  patch: { heading: "Change", symbol: "~", isDestructive: false },
  mark: { heading: "Set status conditions", symbol: "~", isDestructive: false },
  restart: { heading: "Restart", symbol: "~", isDestructive: false },
  hold: { heading: "Override temporarily, then restore", symbol: "~", isDestructive: false },
  stop: { heading: "Stop and sync again", symbol: "~", isDestructive: false },
  sync: { heading: "Sync", symbol: "~", isDestructive: false },
  restore: { heading: "Restore", symbol: "~", isDestructive: false },
  refresh: { heading: "Refresh", symbol: "~", isDestructive: false },
  remind: { heading: "Request a refresh", symbol: "~", isDestructive: false },
  create: { heading: "Create", symbol: "+", isDestructive: false },
  start: { heading: "Start", symbol: "+", isDestructive: false },
  write: { heading: "Write", symbol: "+", isDestructive: false },
} as const;

export type Verb = keyof typeof VERBS;

/** One line of a preview. */
export interface PlannedChange {
  verb: Verb;
  object: string;
  uid?: string;
  reason: string;
  /** The scope of the `ChangeAllowance` that covers this change if the initial plan could not list it. */
  scope?: string;
  /**
   * The values that an approved plan binds, by field name. Default: each leaf of the request's body. Set it if parts of
   * the body differ between a preview and `up`, such as a timestamp, and for a change that is not a write request.
   */
  values?: Record<string, unknown>;
  /** If the approved plan lists this change, no allowance covers it with other values. */
  hasFixedValues?: boolean;
  /** Changes only this program's records. A saved plan of format 1 cannot list such a change, and so allows it. */
  isRecordUpdate?: boolean;
  /** The changes that a controller makes as a result, such as the pruning in a sync. */
  implies?: PlannedChange[];
}

/** A planned change with the request that makes it. A `Change` other than a `WriteRequest` goes to `Step.apply`. */
export interface Action<Change = WriteRequest> extends PlannedChange {
  change: Change;
  /** False while a precondition is not met. The preview lists the action in either case. */
  isDue: boolean;
  /** A denial by an admission webhook does not stop the step. The planner finds the error in the `History`. */
  mayBeDenied?: boolean;
  /** No error of the API server stops the step. The planner finds the error in the `History`. */
  mayFail?: boolean;
  /**
   * Identifies one of the independent parts of a step, which has its own limit on repeated changes. A change that is
   * not a write then runs in the background, so that the other parts continue.
   */
  partition?: string;
  /** The target, if it has temporary overrides. Set it for a patch of any kind, so that it yields to a procedure. */
  overriddenTarget?: KubeObject;
  /** Permissions beyond those for the request itself, such as those that a webhook checks. */
  requiredAccess?: AccessRequest[];
}

/** Passes if the field at `path` equals `value`. `null` means that the field is absent. */
export type FieldTest = [path: string[], value: unknown];

/** A change that lasts only while the step's plans include it. Overrides are applied in order, and restored in reverse. */
export interface TemporaryOverride extends PlannedChange {
  target: KubeObject;
  /** Distinguishes the overrides of one object. */
  name: string;
  isDue: boolean;
  patch: MergePatch;
  restore: MergePatch;
  /** If a test fails, another client has changed the field since `patch`, and the field is not restored. */
  expectedFields: FieldTest[];
  /** While this test passes, the override is still taking effect and cannot be restored. */
  pendingWhile?: FieldTest;
  /** The override only supports the plan's other work, so the SDK removes it from a plan without such work. */
  isAuxiliary?: boolean;
}

/** Allows changes to objects that the initial plan cannot observe yet. */
export interface ChangeAllowance {
  scope: string;
  text: string;
  requiredAccess?: AccessRequest[];
  /** Applies only if a predecessor may have effects that no plan lists. */
  isOnlyIfDeferred?: boolean;
}

export function toObjectFields(object: KubeObject): Pick<PlannedChange, "object" | "uid"> {
  return { object: getDisplayName(object), uid: object.metadata.uid };
}

export function addImpliedChanges(changes: PlannedChange[]): PlannedChange[] {
  return changes.flatMap((change) => [change, ...addImpliedChanges(change.implies ?? [])]);
}

export function getChangeKey({ verb, object, uid }: PlannedChange): string {
  return [verb, object, uid].filter(Boolean).join(" ");
}

export function isWrite(change: unknown): change is WriteRequest {
  return isPlainObject(change) && isPlainObject(change.ref);
}

/** The request of `planned`, if `planned` is an action that writes to the cluster. */
export function getWriteRequest(planned: PlannedChange): WriteRequest | undefined {
  return "change" in planned && isWrite(planned.change) ? planned.change : undefined;
}
