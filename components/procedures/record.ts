// The progress of a procedure, in a ConfigMap. Its size does not depend on the number of items.
import { hash } from "node:crypto";
import type { ObjectCache } from "../../kubernetes/object-cache.ts";
import type { Kind } from "../../kubernetes/objects.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { toCanonicalJson } from "../../lib/json.ts";
import type { Action } from "../../reconciler/change.ts";
import { buildRecordAction, type ClusterRecord, readRecord } from "../../reconciler/records.ts";
import type { EntryContext } from "../../reconciler/step.ts";
import type { ProcedureOutputs } from "./schema.ts";
import type { Digests, ProcedureSettings } from "./settings.ts";

export interface ProcedureRecord {
  /** The most recent last. */
  finished: FinishedRun[];
  /** The run that has started and not finished. */
  run?: Run;
}

/** The last stack that has continued a run. */
export type RunOwner = Pick<EntryContext, "stack" | "stackId">;

export interface FinishedRun extends ProcedureOutputs, RunOwner {
  /** `Digests.token`. */
  token: string;
  /** `Digests.config`. */
  config: string;
}

export interface Run extends RunOwner {
  /** The owner of the run's overrides. Stacks with different state namespaces may have procedures of the same name. */
  procedureId: string;
  /** The last `up` that has continued the run. */
  runId?: string;
  /** Those of the config with which the record was last written. */
  digests: Digests;
  itemCount: number;
  finishedCount: number;
  /** The `creationTimestamp` of the newest item at the start. A newer object is not an item. */
  createdUntil: string;
  /** The key of the last item that has started. Items start in the order of their keys. */
  cursor?: string;
  activeItems: ItemProgress[];
  /** Where to list the objects with this run's overrides. A scope is stored before its first override is applied. */
  overrideScopes: (Kind & { namespace?: string })[];
}

export interface Item {
  /** The display name of the object. Empty without `forEach`. */
  key: string;
  /** By name, for `${item.NAME}`. */
  values: Record<string, string>;
}

export interface ItemProgress extends Item {
  /** The number of complete overrides. It returns to 0 if the overrides are restored before the steps are complete. */
  overrideIndex: number;
  stepIndex: number;
  /** The step at which to continue after the overrides and the leading `wait` steps have been repeated. */
  resumeIndex?: number;
  /** Set when all steps are complete: the number of overrides whose `afterRestore` is complete. */
  afterRestoreIndex?: number;
  /** The keys of the temporary overrides that last until the steps are complete. */
  overrideKeys: string[];
  /** The run that has last stored a baseline in `states`. */
  baselineRunId?: string;
  /** `TaskContext.state`, by `TaskConfig.key`. */
  states: Record<string, unknown>;
}

export type StoredRecord = ClusterRecord<ProcedureRecord> & { value: ProcedureRecord };

export const MAX_FINISHED_COUNT = 200;
/** The limit of a ConfigMap is 1 MiB. */
const MAX_RECORD_BYTES = 900_000;

export async function readProcedureRecord(settings: ProcedureSettings, cache: ObjectCache): Promise<StoredRecord> {
  const name = settings.entry.replace(/^procedures\./, "");
  const slug = name
    .toLowerCase()
    .replace(/[^a-z\d]+/g, "-")
    .slice(0, 40);
  const recordName = `procedure-${slug}-${hash("sha256", name).slice(0, 8)}`;
  const record = await readRecord<ProcedureRecord>(cache, recordName, { isFallbackOptional: true });
  const value = record.value ?? { finished: [] };
  if (record.object) return { ...record, value };
  // The value is from kube-system, so it applies only if this stack has changed its state namespace.
  const finished = value.finished.filter((finishedRun) => isSameStack(settings, finishedRun));
  return { ...record, value: { finished, run: value.run && isSameStack(settings, value.run) ? value.run : undefined } };
}

export function findFinishedRun({ digests }: ProcedureSettings, record: StoredRecord): FinishedRun | undefined {
  return record.value.finished.find(({ token }) => token === digests.token);
}

/** The id survives a rename of the stack, and the name survives the loss of its state. */
export function isSameStack({ context: { stack, stackId } }: ProcedureSettings, owner: RunOwner): boolean {
  return owner.stack === (stack ?? owner.stack) || (stackId !== undefined && owner.stackId === stackId);
}

export function isSameJson(first: unknown, second: unknown): boolean {
  return toCanonicalJson([first]) === toCanonicalJson([second]);
}

/** An approved plan binds the token of the write, and none of its other values. */
export function buildProgressAction(
  { entry, digests }: ProcedureSettings,
  record: StoredRecord,
  value: ProcedureRecord,
  reason: string,
): Action {
  if (Buffer.byteLength(JSON.stringify(value)) > MAX_RECORD_BYTES) {
    const message = `The progress of ${entry} exceeds ${MAX_RECORD_BYTES} bytes, which its ConfigMap cannot store.`;
    throwError(
      "procedure/record-too-large",
      message,
      "Lower maxUnavailable, or select fewer objects in each step.",
      entry,
    );
  }
  return {
    ...buildRecordAction(record, value, reason),
    values: { token: digests.token },
    isRecordUpdate: true,
    partition: getRecordPartition(record),
    requiredAccess: [{ ...record.ref, verb: "patch" }],
  };
}

/** A change may repeat after each advance of the procedure without counting as reverted. */
export function getRecordPartition({ object }: StoredRecord): string {
  return `record ${object?.metadata.resourceVersion}`;
}
