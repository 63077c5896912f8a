// Renders previews as one pull request comment. All text from a cluster or a config passes through markdown-escape.ts.
import { SECTIONS } from "../../components/registry.ts";
import type { Diagnostic } from "../../lib/diagnostics.ts";
import { formatCount } from "../../lib/text.ts";
import { type StepReport, UNCHECKED_CODE } from "../../pulumi/protocol.ts";
import { VERBS } from "../../reconciler/change.ts";
import { type FieldChange, formatResourceChange } from "../engine/resource-changes.ts";
import {
  createFailedResult,
  formatErrors,
  formatWarnings,
  isUnchecked,
  type OperationResult,
} from "../engine/result.ts";
import { hasSucceeded, type StackResult } from "../rollout/scheduler.ts";
import { toCodeBlock, toHtmlCode, toInlineCode } from "./markdown-escape.ts";

export const MAX_COMMENT_LENGTH = 64_000;
/** The first line of a report without changes. */
export const NO_CHANGES_MARKER = "<!-- pulumi-runbooks: no changes -->";

/** Space for the notice about omitted sections, and for the marker of `runbook comment`. */
const RESERVED_LENGTH = 1500;
/** A long list is split into sections, so that it is not omitted as a whole. */
const MAX_SECTION_LINES = 40;

/** In the order of the table's rows. */
const STATUS_LABELS = {
  failed: "❌ Failed",
  interrupted: "❌ Interrupted",
  skipped: "⏭️ Skipped",
  changed: "📝 Changes",
  unchanged: "✅ No changes",
};

const TABLE_HEADER = `| Stack | Result | Destructive | Other actions | Pulumi resources |
| --- | --- | ---: | ---: | --- |`;

type StackPreview = Required<Pick<StackResult, "stack" | "status" | "outcome">>;

interface Section {
  /** Printed once, above the first included section that has this heading. */
  heading: string;
  text: string;
}

export function renderMarkdown(results: Pick<StackResult, "stack" | "status" | "outcome">[]): string {
  const statusOrder = Object.keys(STATUS_LABELS);
  const stacks = results
    .map((stackResult) => ({ ...stackResult, outcome: stackResult.outcome ?? createFailedResult() }))
    .toSorted((a, b) => statusOrder.indexOf(a.status) - statusOrder.indexOf(b.status));
  const buildSections = (heading: string, render: (stack: StackPreview) => string[]): Section[] =>
    stacks.flatMap(render).map((text) => ({ heading, text }));
  const buildLists = (heading: string, listItems: (runResult: OperationResult) => string[]): Section[] =>
    buildSections(heading, ({ stack, outcome }) =>
      splitLines([...new Set(listItems(outcome))]).map(
        (items) => `**${toInlineCode(stack)}**\n\n- ${items.join("\n- ")}`,
      ),
    );
  const tables = splitLines(stacks.map(renderRow)).map((rows) => [TABLE_HEADER, ...rows].join("\n"));

  const isUnchanged = stacks.every(({ status }) => status === "unchanged");
  const uncheckedCount = stacks.filter(({ outcome }) => outcome.diagnostics.some(isUnchecked)).length;
  const uncheckedNotice = `> ⚠️ **Some checks were skipped**, in ${formatCount(uncheckedCount, "stack")}. \`up\` may still fail its preflight.`;
  const header = [
    ...(isUnchanged ? [NO_CHANGES_MARKER] : []),
    `## Runbook preview: ${isUnchanged ? "no changes" : formatHeadline(stacks)}`,
    ...tables.slice(0, 1),
    ...(uncheckedCount > 0 ? [uncheckedNotice] : []),
  ];
  return joinWithinLimit(header, [
    ...buildSections("Errors", renderErrors),
    ...buildLists("Interrupted traffic", ({ steps }) => steps.flatMap(({ traffic }) => traffic.map(toInlineCode))),
    ...buildLists("Destructive actions", listDestructiveChanges),
    ...buildLists("Not checked", ({ diagnostics }) => diagnostics.filter(isUnchecked).map(renderWarning)),
    ...buildLists("Depending on later state, up may also", ({ steps }) =>
      steps.flatMap(({ allowances }) => allowances.map(toInlineCode)),
    ),
    ...buildLists("Warnings", listWarnings),
    ...tables.slice(1).map((text) => ({ heading: "More stacks", text })),
    ...buildSections("Details", renderDetails),
  ]);
}

/** The report of a command that failed before it had a result for any stack. */
export function renderFailure(diagnostics: Diagnostic[], stacks = ["the selected stacks"]): string {
  return renderMarkdown([{ stack: stacks.join(", "), status: "failed", outcome: createFailedResult(...diagnostics) }]);
}

/** Omits each section that does not fit in a comment after the sections before it. */
function joinWithinLimit(header: string[], sections: Section[]): string {
  let remainingLength = MAX_COMMENT_LENGTH - RESERVED_LENGTH - header.join("\n\n").length;
  const body: string[] = [];
  const omitted: Section[] = [];
  let currentHeading: string | undefined;
  for (const section of sections) {
    const text = section.heading === currentHeading ? section.text : `### ${section.heading}\n\n${section.text}`;
    if (text.length + 2 > remainingLength) {
      omitted.push(section);
      continue;
    }
    remainingLength -= text.length + 2;
    currentHeading = section.heading;
    body.push(text);
  }
  const counts = [...Map.groupBy(omitted, ({ heading }) => heading)].map(
    ([heading, { length }]) => `${formatCount(length, "section")} of "${heading}"`,
  );
  const notice = `> ✂️ **Omitted to fit a comment:** ${counts.join(", ")}. \`runbook preview --json\` prints everything.`;
  return `${[...header, ...(omitted.length > 0 ? [notice] : []), ...body].join("\n\n")}\n`;
}

function formatHeadline(stacks: StackPreview[]): string {
  const changedCount = stacks.filter(({ status }) => status === "changed").length;
  const failedCount = stacks.filter((stack) => !hasSucceeded(stack)).length;
  const destructiveCount = stacks.flatMap(({ outcome }) => listDestructiveChanges(outcome)).length;
  return [
    `${changedCount} of ${formatCount(stacks.length, "stack")} to change`,
    ...(failedCount > 0 ? [`${failedCount} not passed`] : []),
    ...(destructiveCount > 0 ? [formatCount(destructiveCount, "destructive action")] : []),
  ].join(", ");
}

function renderRow({ stack, status, outcome }: StackPreview): string {
  const { steps, resources, changes } = outcome;
  const otherCount =
    steps.flatMap(({ actions }) => actions).filter(({ verb }) => !VERBS[verb].isDestructive).length +
    resources.filter(({ isOwn, isDestructive }) => !isOwn && !isDestructive).length;
  // The engine's counts are incomplete after a failure.
  const operations = Object.entries(status === "changed" ? changes : {}).map(([op, count]) => `${count} to ${op}`);
  const destructiveCount = listDestructiveChanges(outcome).length;
  const name = toInlineCode(stack).replaceAll("|", "\\|");
  return `| ${name} | ${STATUS_LABELS[status]} | ${destructiveCount} | ${otherCount} | ${operations.join(", ")} |`;
}

function renderErrors({ stack, outcome }: StackPreview): string[] {
  const lines = formatErrors(outcome).flatMap((text) => text.split("\n"));
  return splitLines(lines).map((block) => `**${toInlineCode(stack)}**\n\n${toCodeBlock(block)}`);
}

function listDestructiveChanges({ steps, resources }: OperationResult): string[] {
  const verbOrder = Object.keys(VERBS);
  const stepChanges = steps
    .flatMap(({ actions }) => actions)
    .filter(({ verb }) => VERBS[verb].isDestructive)
    .toSorted((a, b) => verbOrder.indexOf(a.verb) - verbOrder.indexOf(b.verb))
    .map(({ verb, object, reason }) => `**${verb}** ${toInlineCode(object)}: ${toInlineCode(reason)}`);
  const resourceChanges = resources
    .filter(({ isDestructive }) => isDestructive)
    .map(({ op, name, fate }) =>
      fate ? `**undo** ${toInlineCode(name)}: ${toInlineCode(`the entry ${fate}`)}` : `**${op}** ${toInlineCode(name)}`,
    );
  return [...new Set([...stepChanges, ...resourceChanges])];
}

/** The warnings that no other part of the report shows. */
function listWarnings({ steps, diagnostics }: OperationResult): string[] {
  const stepDiagnostics = steps.flatMap((step) => step.diagnostics);
  return [...stepDiagnostics.filter((diagnostic) => !isPermissionWarning(diagnostic)), ...diagnostics]
    .filter(({ severity, code }) => severity === "warning" && code !== "note/traffic" && code !== UNCHECKED_CODE)
    .map(renderWarning);
}

function renderWarning({ code, message, hint }: Diagnostic): string {
  return `${toInlineCode(hint ? `${message} ${hint}` : message)} ${toInlineCode(code)}`;
}

/** Every step of a read-only preview has such a warning, so the report collapses them. */
function isPermissionWarning({ code, severity }: Diagnostic): boolean {
  return code === "rbac/forbidden" && severity === "warning";
}

/** One collapsed block for each step or resource with changes. */
function renderDetails({ stack, outcome: { steps, resources } }: StackPreview): string[] {
  const renderAction = ({ verb, object, reason }: StepReport["actions"][number]): string =>
    `${VERBS[verb].isDestructive ? "-" : "!"} ${verb} ${object}: ${reason}`;
  const linesByName = new Map(steps.map(({ name, actions }) => [name, actions.map(renderAction)]));
  // Every step of an entry stores the entry's config, and the resources of an upstream provider repeat that config.
  const renderedDiffs = new Set<string>();
  for (const change of resources) {
    const [section = "", key] = change.name.split(".");
    if (change.isOwn && SECTIONS[section]?.isUpstreamOnly) continue;
    const entry = SECTIONS[section]?.isSingleton ? section : `${section}.${key}`;
    const diffKey = change.isOwn ? `${entry} ${JSON.stringify(change.fields)}` : change.urn;
    const diff = renderedDiffs.has(diffKey) ? [] : change.fields.flatMap(renderFieldDiff);
    renderedDiffs.add(diffKey);
    const summary = `${change.isDestructive ? "-" : "!"} ${formatResourceChange(change)}`;
    const lines = change.isOwn && !change.fate ? diff : [summary, ...diff];
    linesByName.set(change.name, [...(linesByName.get(change.name) ?? []), ...lines]);
  }
  const permissionWarnings = steps.flatMap(({ diagnostics }) => diagnostics.filter(isPermissionWarning));
  return [...linesByName, ["permissions that up needs", formatWarnings(permissionWarnings)] as const]
    .filter(([, lines]) => lines.length > 0)
    .map(([name, lines]) => {
      const title = `${toHtmlCode(stack)} › ${toHtmlCode(name)}`;
      return `<details><summary>${title}</summary>\n\n${toCodeBlock(lines, "diff")}\n\n</details>`;
    });
}

function renderFieldDiff({ path, before, after }: FieldChange): string[] {
  const [oldValue, newValue] = [before ?? "", after ?? ""];
  if (typeof oldValue === "string" && typeof newValue === "string" && (oldValue + newValue).includes("\n"))
    return renderTextDiff(path, oldValue, newValue);
  const renderLine = (symbol: string, value: unknown): string[] =>
    value === undefined ? [] : [`${symbol} ${path}: ${JSON.stringify(value)}`];
  return [...renderLine("-", before), ...renderLine("+", after)];
}

/** Shows the lines from the first difference to the last. */
function renderTextDiff(path: string, oldText: string, newText: string): string[] {
  const [oldLines = [], newLines = []] = [oldText, newText].map((text) => (text ? text.split("\n") : []));
  const minLength = Math.min(oldLines.length, newLines.length);
  let [prefixLength, suffixLength] = [0, 0];
  while (prefixLength < minLength && oldLines[prefixLength] === newLines[prefixLength]) prefixLength++;
  while (prefixLength + suffixLength < minLength && oldLines.at(-1 - suffixLength) === newLines.at(-1 - suffixLength))
    suffixLength++;
  const renderLines = (symbol: string, lines: string[]): string[] =>
    lines.slice(prefixLength, lines.length - suffixLength).map((line) => `${symbol}   ${line}`);
  return [`  ${path}, from line ${prefixLength + 1}:`, ...renderLines("-", oldLines), ...renderLines("+", newLines)];
}

function splitLines(lines: string[]): string[][] {
  return [...Map.groupBy(lines, (_, index) => Math.floor(index / MAX_SECTION_LINES)).values()];
}
