// The table and the totals that end a rollout.
import { toSingleLine } from "../../lib/text.ts";
import { formatChangedNames, isUnchecked } from "../engine/result.ts";
import type { StackResult } from "../rollout/scheduler.ts";
import { formatElapsed } from "./terminal.ts";

const HEADER = ["WAVE", "STACK", "RESULT", "TIME", "DETAIL"];

export function formatStackStatus(verb: "preview" | "up", { status }: StackResult): string {
  return status === "changed" ? (verb === "up" ? "updated" : "to change") : status;
}

export function formatRolloutSummary(verb: "preview" | "up", results: StackResult[], maxWidth = 160): string {
  const toRow = (result: StackResult): string[] => {
    const time = result.status === "skipped" ? "" : `${result.seconds.toFixed(1)} s`;
    return [String(result.wave), result.stack, formatStackStatus(verb, result), time, formatDetail(result)];
  };
  const rows = [HEADER, ...results.map(toRow)];
  const widths = HEADER.map((_, column) => Math.max(...rows.map((row) => row[column]?.length ?? 0)));
  const lines = rows
    .map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  "))
    .map((line) => line.trimEnd())
    .map((line) => (line.length > maxWidth ? `${line.slice(0, maxWidth - 1)}…` : line));
  const groups = Map.groupBy(results, (result) => formatStackStatus(verb, result));
  const totals = [...groups].map(([status, { length }]) => `${length} ${status}`);
  return `${lines.join("\n")}\n\n${totals.join(", ")} after ${formatElapsed()}.`;
}

function formatDetail({ status, reason = "", outcome }: StackResult): string {
  if (!outcome) return reason;
  const error = outcome.diagnostics.find(({ severity }) => severity === "error");
  if (status !== "changed" && error) return toSingleLine(`[${error.code}] ${error.message}`);
  const uncheckedNotice = outcome.diagnostics.some(isUnchecked) ? "(some checks were skipped) " : "";
  return uncheckedNotice + (status === "changed" ? formatChangedNames(outcome) : "");
}
