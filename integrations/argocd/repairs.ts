// The interface between `planSyncs` and the planners that remove whatever blocks a sync.
import type { ObjectRef } from "../../kubernetes/objects.ts";
import type { Application } from "./application.ts";
import type { ApplicationNode } from "./tree.ts";

export interface SyncRepair {
  /** The reason why a sync of `app` cannot succeed yet. */
  getSyncBlocker?(app: Application): string | undefined;
  /** Changes whenever a possible cause of a failed sync of `app` has been repaired, which justifies another sync. */
  getRepairState?(app: Application): string;
  /** Whether this planner deletes the object, so that no sync needs to prune it. */
  deletesObject?(ref: ObjectRef): boolean;
  /** Whether a sync of `app` must not prune yet. */
  defersPruning?(app: Application): boolean;
  causes?: RootCause[];
}

/** The end of a chain of waits, for `runbook doctor`. */
export interface RootCause {
  /** The values are part of the JSON output. `hold` is an abandoned temporary override. */
  topic:
    "webhook" | "immutable Job" | "finalizer" | "port conflict" | "sync window" | "operation" | "Application" | "hold";
  /** Chains with the same `topic` and `object` are reported as one cause. */
  object: string;
  /** The last Application of the chain that is in the tree. */
  blockedNode?: ApplicationNode;
  /** The remainder of the chain. It completes the sentence "`blockedNode` waits for". */
  text: string;
  /** The keys that the `applications` entry needs for the repair. */
  optIn?: Record<string, unknown>;
  /** An entry of another section that makes the repair. */
  entry?: { section: string; args: Record<string, unknown>; optIn?: Record<string, unknown> };
  /** The manual remedy, if no config can make the repair. */
  hint?: string;
}
