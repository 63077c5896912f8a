import type * as z from "zod";
import type { ApiError } from "../kubernetes/api-error.ts";
import type { Endpoint } from "../kubernetes/kubeconfig.ts";
import type { ObjectCache } from "../kubernetes/object-cache.ts";
import type { Kind, WriteRequest } from "../kubernetes/objects.ts";
import type { Diagnostic } from "../lib/diagnostics.ts";
import type { PlannedChange, Verb } from "./change.ts";
import type { Plan } from "./plan.ts";

/** The unit that the reconciler runs. The preview, `up`, drift detection and crash recovery all use its `plan`. */
export interface Step<Args = unknown, Observation = unknown, OwnChange = never> {
  /** Reads the live system, and writes nothing. */
  observe(args: Args, cache: ObjectCache, history: History): Promise<Observation>;
  /** A pure function that returns all remaining work. */
  plan(args: Args, observation: Observation, history: History): Plan<WriteRequest | OwnChange>;
  /** Makes a change that is not a write to the cluster. The next plan finds the result in the `History`. */
  apply?(change: OwnChange, signal: AbortSignal, args?: Args): Promise<unknown>;
  /** Replaces `observe` and `plan` in a preview or a preflight, for a step that otherwise plans only its next changes. */
  preview?: Pick<Step<Args, unknown, OwnChange>, "observe" | "plan">;
  /** Reconciled after the step has failed, timed out or been interrupted, while its overrides are restored. */
  cleanup?: Step<Args>;
  /** The step ends only after its plans have been complete, with the same `fingerprint`, for `ms`. */
  getStability?(args: Args, observation: Observation): { ms: number; fingerprint: string } | undefined;
  /** For a standalone step that creates a cluster: the API server that `cache` reads. */
  getEndpoint?(args: Args): Endpoint;
  /** The step only puts the entry into state before any work begins, so that a failed first run can be undone. */
  isAnchor?: boolean;
  /** The writes in the step's plan are all of its effects, so the step resolves no other error of a successor. */
  isPredictable?: boolean;
  /** If an action conflicts with a procedure's override. By default a predictable step is skipped, and any other waits. */
  onOverrideConflict?: "fail" | "wait";
  /** The step never writes to the cluster, so the reconciler does not watch for overrides. */
  isReadOnly?: boolean;
  /** Describes the effect of a destroy, for the plan of `runbook destroy`. */
  onDestroy?: string;
  /**
   * Reconciled when the entry is destroyed or removed from the config. It may change only objects that the entry owns.
   * A step whose first run fails is not in state, so an earlier step of the entry may have the same undo.
   */
  undo?: Step<Args, unknown, OwnChange>;
  /** `undo` changes nothing if the step never ran, and also reverts the changes of an earlier config. */
  isUndoSafeBeforeRun?: boolean;
  /** Preflight errors for the resources that the engine would delete from `stored`. `declared` has each step of this type. */
  checkDeletions?(stored: StoredResources, declared: Args[], isDestroy: boolean): Diagnostic[];
  /** Identifies the object that the step manages. If the subject changes, the previous arguments are undone. */
  getSubject?(args: Args): string;
  /** Only one entry of the section manages a subject. An undo is skipped if a declared entry has its subject, as after a rename. */
  hasExclusiveSubject?: boolean;
  /** The kinds other than Deployment and Application that the step overrides. Each run lists them to find abandoned overrides. */
  overrideKinds?: Kind[];
}

export type AnyStep = Step<StepArgs, unknown, unknown>;

export interface StepArgs {
  /** The maximum duration of the step, such as `10m`. */
  timeout: string;
  /** The step's undo fails instead of changing anything. */
  protect?: boolean;
  /** A digest of the files that the config names, if no plan lists their values. An approved plan binds it. */
  inputDigest?: string;
}

/** The actions that this run has attempted. A pure planner needs them to do something only once. */
export interface History {
  runId: string;
  /** When the step started, by the cluster's clock. */
  startedAt: number;
  /** An attempt with an error may have taken effect, if its response was lost. `at` is by the local clock. */
  attempts: { action: PlannedChange; error?: ApiError; at?: number; result?: unknown }[];
  /** The attempts by `Action.partition`. */
  partitions?: ReadonlyMap<string, History["attempts"]>;
  /** The partitions with a background action that has not ended yet. */
  busyPartitions?: ReadonlyMap<string, unknown>;
  /** The partitions with an action that has thrown, and so has no attempt and an unknown outcome. */
  abortedPartitions?: ReadonlySet<string | undefined>;
  /** In the preview of an undo: the claims of the declared steps, which adopt those objects before the undo runs. */
  adoptedClaims?: string[];
  /** False if the initial plan has no allowance and no change to an object of `kind`. Undefined in a preview. */
  mayChangeKind?(kind: string): boolean;
}

/** The resources in the stack's state, by URN. */
export type StoredResources = Record<
  string,
  { type: string; outputs: { name?: string; step?: string; result?: object } }
>;

/** The inputs of an entry other than its name and its config. */
export interface EntryContext {
  /** The entry's config is a Pulumi secret, so no value may be printed. */
  isSecret: boolean;
  /** `project/stack`. */
  stack?: string;
  /** Random, and kept in state. It survives a rename, and differs between backends and after state is lost. */
  stackId?: string;
  /** The entry has `retain: true`. */
  isRetained?: boolean;
  /** The entry's configs in state, which an older release may have written. They differ after a failed run. */
  storedConfigs?: unknown[];
}

/** The part of a section that is independent of Pulumi. */
export interface SectionDefinition {
  schema: z.ZodObject;
  steps: Record<string, AnyStep>;
  /** Converts an entry's config to the arguments of its steps, or throws a RunbookError. */
  resolveArgs: (name: string, config: unknown, context: EntryContext) => StepArgs | Promise<StepArgs>;
  /** Whether `config`, which may be invalid, contains a secret that the stack may not have marked as one. */
  containsSecret?(config: unknown): boolean;
  /** The keys that the plan's `outputs.secrets` will have. `config` may be invalid. */
  getSecretNames?(config: unknown): string[];
}

/** The step with the key `main` has the name of its entry. */
export function getStepName(entry: string, key: string): string {
  return key === "main" ? entry : `${entry}.${key}`;
}

/** The inverse of `getStepName`, for the step with the id `stepId` in state. */
export function getEntryName(stepName: string, stepId: string): string {
  return stepId.endsWith(".main") ? stepName : stepName.slice(0, stepName.lastIndexOf("."));
}

export function wasApplied(history: History, verb: Verb, object: string): boolean {
  return history.attempts.some(({ action, error }) => !error && action.verb === verb && action.object === object);
}
