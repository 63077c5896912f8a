// The run history as text.
import { toSingleLine } from "../../lib/text.ts";
import type { ChangeRecord, RunRecord } from "../../reconciler/history/record.ts";

const MAX_LINE_LENGTH = 4000;

export function formatHistory(server: string, namespace: string, runs: RunRecord[]): string {
  const location = `Namespace ${namespace} at ${server}`;
  if (runs.length === 0)
    return `No recorded run in ${location}. A run is recorded if its identity may list, create and patch ConfigMaps in its state namespace.`;
  return [`Runs in ${location}, the newest first.`, ...runs.map(formatRun)].join("\n\n");
}

function formatRun(run: RunRecord): string {
  const { id, operation, stack = "an unknown stack", result, errorCodes, user = "an unknown user", actor } = run;
  const errors = errorCodes.length > 0 ? ` [${errorCodes.join(", ")}]` : "";
  const commit = run.commit ? `commit ${run.commit.slice(0, 12)}` : "no commit";
  const details = [
    `by ${user}${actor ? ` (${actor})` : ""}`,
    `${commit}${run.hasUncommittedChanges ? " with uncommitted changes" : ""}`,
    `run ${id}`,
  ];
  return [
    indentLine(0, `${run.startedAt.replace(/\.\d+/, "")} ${operation} of ${stack}: ${result}${errors}`),
    indentLine(1, details.join(", ")),
    ...run.changes.flatMap(formatChange),
    ...(run.omittedChangeCount > 0 ? [indentLine(1, `and ${run.omittedChangeCount} more, over the size limit`)] : []),
  ].join("\n");
}

function formatChange({ time, step, verb, object, reason, fields, isUnconfirmed }: ChangeRecord): string[] {
  const outcome = isUnconfirmed ? " (outcome unknown)" : "";
  const fieldLines = fields.map((field) => `${field.path}: ${field.old} -> ${field.new}`);
  return [
    indentLine(1, `${time.slice(11, 19)} ${step}: ${verb} ${object}${outcome}: ${reason}`),
    ...fieldLines.filter((line) => !reason.includes(line)).map((line) => indentLine(2, line)),
  ];
}

/** The text comes from the cluster, so it may contain terminal control sequences. */
function indentLine(depth: number, text: string): string {
  return "  ".repeat(depth) + toSingleLine(text, MAX_LINE_LENGTH);
}
