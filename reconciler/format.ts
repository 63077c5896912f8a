// Plans, progress events and failures as text.
import type { Diagnostic } from "../lib/diagnostics.ts";
import { formatList, toSingleLine } from "../lib/text.ts";
import { getChangeKey, type PlannedChange, VERBS } from "./change.ts";
import { getErrors, getNotes, listChanges, type Plan, type Wait } from "./plan.ts";
import type { ProgressEvent } from "./progress.ts";

/** A reason lists each changed field, so it may be much longer than other text from the cluster. */
const MAX_REASON_LENGTH = 10_000;

export function formatReason(reason: string): string {
  return toSingleLine(reason, MAX_REASON_LENGTH);
}

export function formatChange({ verb, object, reason }: Pick<PlannedChange, "verb" | "object" | "reason">): string {
  return `${verb} ${object} (${formatReason(reason)})`;
}

export function formatProgressEvent(event: ProgressEvent): string {
  switch (event.type) {
    case "applied":
      return formatChange(event);
    case "waiting":
      return `waiting for ${formatList(event.waits.map(formatWait), 2, "; ")}`;
    case "summary":
      return event.message;
  }
}

export function formatPlans(plans: { name: string; plan: Plan<unknown>; hasWork: boolean }[]): string {
  return plans
    .flatMap(({ name, plan, hasWork }, index) => {
      // Omits a step without work that only prepares the main step of its entry.
      if (!hasWork && plans[index + 1]?.name === name.replace(/\.\w+$/, "")) return [];
      return [hasWork ? name : `${name}: nothing to do`, ...formatPlan(plan).map((line) => `  ${line}`)];
    })
    .join("\n");
}

/** Groups the plan's lines under headings, the most harmful first. */
function formatPlan(plan: Plan<unknown>): string[] {
  const changes = listChanges(plan);
  const changedObjects = new Set(changes.map(({ object }) => object));
  const waits = plan.waits.filter(({ object }) => !changedObjects.has(object)).map(formatWait);
  const warnings = plan.diagnostics.filter(({ severity, code }) => severity === "warning" && code !== "note/traffic");
  const nonBlockingErrors = getErrors(plan).filter(({ isNonBlocking }) => isNonBlocking);
  const groups: [heading: string, lines: string[]][] = [
    ["Traffic", getNotes(plan, "traffic").map((message) => `! ${message}`)],
    ...Object.entries(VERBS).map(([verb, { heading, symbol }]): [string, string[]] => [
      heading,
      changes
        .filter((change) => change.verb === verb)
        .map(({ object, reason }) => `${symbol} ${object}: ${formatReason(reason)}`),
    ]),
    ["Wait for", waits.length > 0 ? formatList(waits, 4, "\n").split("\n") : []],
    ["Keep", getNotes(plan, "keep")],
    ["Depending on later state, up may also", plan.allowances.map(({ text }) => `? ${text}`)],
    ["Warnings", warnings.map(formatDiagnosticLine)],
    ["Up makes the other changes, and then fails", nonBlockingErrors.map(formatDiagnosticLine)],
  ];
  const body = groups.flatMap(([heading, lines]) =>
    lines.length > 0 ? [heading, ...[...new Set(lines)].map((line) => `  ${line}`)] : [],
  );
  return [...new Set(getNotes(plan, "status")), ...getNotes(plan, "summary"), ...body];
}

/** The state in which the failed step `stepName` leaves the cluster. */
export function createFailureSummary(
  stepName: string,
  plan: Plan<unknown>,
  applied: PlannedChange[],
  cleanupPlan = plan,
): Diagnostic {
  const formatVerbAndObject = ({ verb, object }: PlannedChange): string => `${verb} ${object}`;
  // If the step has failed before its next plan, `plan` still lists the actions that were applied from it.
  const appliedFromPlan = new Set(applied).intersection(new Set(plan.actions));
  const appliedKeys = new Set(appliedFromPlan.values().map(getChangeKey));
  const remaining = listChanges(plan).filter((change) => !appliedKeys.has(getChangeKey(change)));
  const facts = Object.entries({
    Progress: getNotes(plan, "progress"),
    "Last seen": plan.waits.map(formatWait),
    Done: [...new Set(applied.map(formatVerbAndObject))].toReversed(),
    "Not done": [...new Set(remaining.map(formatVerbAndObject))],
    "Still overridden": getNotes(cleanupPlan, "overridden"),
    Traffic: getNotes(plan, "serving"),
  }).flatMap(([label, items]) =>
    items.length > 0 ? [`${label}: ${formatList(items, 8, `\n${" ".repeat(label.length + 4)}`)}`] : [],
  );
  const message = [`${stepName} stopped.`, ...facts].join("\n  ");
  return { code: "note/stopped", severity: "info", object: stepName, message };
}

function formatDiagnosticLine({ code, message, hint }: Diagnostic): string {
  return `! ${message}${hint ? ` ${hint}` : ""} [${code}]`;
}

function formatWait({ object, state }: Wait): string {
  return `${object}: ${toSingleLine(state)}`;
}
