// The stored form of the run history: a ring of ConfigMaps in the state namespace, one for each run.
import * as z from "zod";
import type { ObjectQuery } from "../../kubernetes/client.ts";
import { CONFIG_MAP, type DataObject } from "../../kubernetes/kinds.ts";
import { parseJson } from "../../lib/json.ts";

export const HISTORY_PREFIX = "pulumi-runbooks-history-";
export const HISTORY_LABELS = { "pulumi-runbooks/history": "true" };
/** Distinguishes the requests for the history and for Events from a run's changes, as in an audit log. */
export const HISTORY_USER_AGENT = "pulumi-runbooks/history";
export const MAX_RUN_COUNT = 100;
/** The limit for the changes of one run, as JSON. */
export const MAX_CHANGES_BYTES = 256 * 1024;

/** Each value is redacted and formatted as in a plan. */
const fieldChangeSchema = z.object({ path: z.string(), old: z.string(), new: z.string() });

const changeRecordSchema = z.object({
  time: z.string(),
  step: z.string(),
  verb: z.string(),
  object: z.string(),
  reason: z.string(),
  fields: z.array(fieldChangeSchema),
  /** The change was started, and its outcome is unknown. */
  isUnconfirmed: z.boolean().optional(),
});

const runRecordSchema = z.object({
  id: z.string(),
  operation: z.enum(["up", "destroy"]),
  /** `project/stack`. */
  stack: z.string().optional(),
  /** The user name that the API server has authenticated. */
  user: z.string().optional(),
  /** The user who started the CI job, or else the local account and host. */
  actor: z.string().optional(),
  commit: z.string().optional(),
  hasUncommittedChanges: z.boolean().optional(),
  startedAt: z.string(),
  finishedAt: z.string().optional(),
  /** `unfinished`: the run is active, was killed, or failed outside this program. */
  result: z.enum(["succeeded", "failed", "interrupted", "unfinished"]),
  errorCodes: z.array(z.string()),
  changes: z.array(changeRecordSchema),
  omittedChangeCount: z.number(),
});

const storedRunSchema = z.object({ format: z.literal(1), value: runRecordSchema });

export type FieldChange = z.infer<typeof fieldChangeSchema>;
export type ChangeRecord = z.infer<typeof changeRecordSchema>;
export type RunRecord = z.infer<typeof runRecordSchema>;

export function buildHistoryQuery(namespace: string): ObjectQuery {
  return { ...CONFIG_MAP, namespace, labels: HISTORY_LABELS };
}

/** Undefined if the record of `configMap` was edited, or comes from a later release. */
export function decodeRunRecord(configMap: DataObject | undefined): RunRecord | undefined {
  return storedRunSchema.safeParse(parseJson(configMap?.data?.record ?? "")).data?.value;
}
