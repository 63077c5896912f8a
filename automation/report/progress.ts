// Prints the events of one engine operation.
import { type Diagnostic, formatDiagnostic } from "../../lib/diagnostics.ts";
import { formatCount, formatList, toSingleLine } from "../../lib/text.ts";
import { type Verb, VERBS } from "../../reconciler/change.ts";
import type { ProgressEvent } from "../../reconciler/progress.ts";
import { type Operation, runOperation } from "../engine/operation.ts";
import { formatResourceChanges, type ResourceChange } from "../engine/resource-changes.ts";
import { isUnchecked, type OperationEvent, type OperationResult } from "../engine/result.ts";
import type { Phase } from "../engine/workflow.ts";
import type { StackOptions } from "../engine/workspace.ts";
import { formatElapsed, type Terminal } from "./terminal.ts";

/** In a log, a step reports a later wait only after this long without an applied change. */
const WAIT_LOG_DELAY_MS = 5000;
const MAX_DETAIL_LENGTH = 160;
const FINISH_LABELS = { succeeded: "done", deleted: "removed", failed: "stopped" };
/** These alternate on one object, and the log must end with the object's current state. */
const OVERRIDE_VERBS: Verb[] = ["hold", "suspend", "restore"];

/** What not to print: a plan that the user has just confirmed, or everything. */
export type Suppression = "plan" | "all";

/** A check repeats the preview. `isPlanPrinted` means that a preview has printed the plan of the update. */
export function getSuppression(phase: Phase, isPlanPrinted: boolean): Suppression | undefined {
  if (phase === "check") return "all";
  return phase === "apply" && isPlanPrinted ? "plan" : undefined;
}

/** A change to the user's backend is printed also where progress is suppressed, or the output is JSON. */
export function printRepair(message: string): void {
  console.error(message);
}

interface ReporterOptions {
  /** Starts each line. */
  prefix?: string;
  suppress?: Suppression;
  /** Also receives each event. */
  onEvent?: (event: OperationEvent) => void;
}

/** Runs `operation`, and prints its progress to `terminal`. The caller prints the errors. */
export async function runWithProgress(
  operation: Operation,
  options: StackOptions,
  terminal: Terminal,
  reporterOptions: ReporterOptions,
): Promise<OperationResult> {
  using reporter = new ProgressReporter(terminal, reporterOptions);
  const result = await runOperation(operation, options, (event) => {
    reporter.handleEvent(event);
    reporterOptions.onEvent?.(event);
  });
  if (operation.verb === "preview") reporter.printResourceChanges(result.resources);
  else reporter.printSummary();
  return result;
}

/** Each event redraws these lines, and thousands of steps can run concurrently. */
const MAX_STATUS_LINE_COUNT = 20;

export class ProgressReporter implements Disposable {
  readonly #terminal: Terminal;
  readonly #options: ReporterOptions;
  /** The `performance.now()` at which each running resource started. */
  readonly #startTimes = new Map<string, number>();
  /** The current wait of each step, and the timer that will log it. */
  readonly #waits = new Map<string, { line: string; timer?: NodeJS.Timeout }>();
  readonly #loggedWaits = new Map<string, Set<string>>();
  /** Each change of the plan as `VERB OBJECT`. */
  readonly #plannedChanges = new Set<string>();
  /** The verbs that were printed for each `STEP OBJECT`, in order. */
  readonly #printedVerbs = new Map<string, Verb[]>();

  constructor(terminal: Terminal, options: ReporterOptions = {}) {
    this.#terminal = terminal;
    this.#options = options;
    terminal.statusRenderers.add(this.#renderStatusLines);
  }

  handleEvent(event: OperationEvent): void {
    switch (event.type) {
      case "plan":
        for (const { verb, object } of event.steps.flatMap(({ actions }) => actions))
          this.#plannedChanges.add(`${verb} ${object}`);
        return this.#options.suppress === "plan" ? undefined : this.#print(event.text);
      case "progress":
        if (event.event.type === "waiting") return this.#reportWait(event.step, formatWaits(event.event));
        this.#endWait(event.step);
        if (event.event.type === "summary") return this.#print(`${event.step}: ${event.event.message}`);
        return this.#printChange(event.step, event.event);
      case "diagnostic":
        return this.#print(formatWarning(event.diagnostic));
      case "log":
        return this.#print(event.text);
      case "resourceStarted":
        this.#startTimes.getOrInsert(event.name, performance.now());
        return this.#terminal.redraw();
      case "resourceFinished":
        return this.#finishResource(event.name, FINISH_LABELS[event.status]);
    }
  }

  printResourceChanges(resources: ResourceChange[]): void {
    const lines = formatResourceChanges(resources);
    if (lines.length > 0) this.#print(lines.join("\n"));
  }

  /** Prints the number of applied changes by verb, if there were any. */
  printSummary(): void {
    const verbs = [...this.#printedVerbs.values()].flat();
    const counts = [...Map.groupBy(verbs, (verb) => verb)]
      .toSorted(([, a], [, b]) => b.length - a.length)
      .map(([verb, { length }]) => `${length} ${verb}`);
    if (verbs.length > 0) this.#print(`Applied ${formatCount(verbs.length, "change")}: ${counts.join(", ")}.`);
  }

  [Symbol.dispose](): void {
    for (const { timer } of this.#waits.values()) clearTimeout(timer);
    this.#terminal.statusRenderers.delete(this.#renderStatusLines);
    this.#terminal.redraw();
  }

  #print(text: string): void {
    if (this.#options.suppress !== "all") this.#terminal.print(text, this.#options.prefix);
  }

  readonly #renderStatusLines = (): string[] => {
    const lines = [...this.#startTimes.entries().take(MAX_STATUS_LINE_COUNT)].map(([name, startedAt]) => {
      const activity = this.#waits.get(name)?.line ?? "working";
      return `[${formatElapsed(startedAt)}] ${this.#options.prefix ?? ""}${name}: ${activity}`;
    });
    const hiddenCount = this.#startTimes.size - lines.length;
    return hiddenCount > 0 ? [...lines, `${this.#options.prefix ?? ""}and ${hiddenCount} more`] : lines;
  };

  #finishResource(name: string, label: string): void {
    this.#endWait(name);
    const startedAt = this.#startTimes.get(name);
    if (this.#startTimes.delete(name)) this.#print(`${name}: ${label} after ${formatElapsed(startedAt)}`);
  }

  /** Prints a change once, however often the step repeats it. Only a destructive change outside the plan has a reason. */
  #printChange(step: string, { verb, object, reason }: ProgressEvent & { type: "applied" }): void {
    // A refresh request is a retry, not a change.
    if (verb === "remind") return;
    const verbs = this.#printedVerbs.getOrInsert(`${step} ${object}`, []);
    if (OVERRIDE_VERBS.includes(verb) ? verbs.at(-1) === verb : verbs.includes(verb)) return;
    verbs.push(verb);
    const change = `${verb} ${object}`;
    const needsReason = VERBS[verb].isDestructive && !this.#plannedChanges.has(change);
    this.#print(`${step}: ${change}${needsReason ? ` (${toSingleLine(reason, MAX_DETAIL_LENGTH)})` : ""}`);
  }

  /** Without status lines, logs a step's first wait immediately, and a new wait only if the step has stalled. */
  #reportWait(step: string, line: string): void {
    const wait = this.#waits.getOrInsert(step, { line });
    wait.line = line;
    if (this.#terminal.hasStatusLines && this.#startTimes.has(step)) return this.#terminal.redraw();
    const loggedLines = this.#loggedWaits.getOrInsert(step, new Set());
    const logWait = (): void => {
      wait.timer = undefined;
      if (!loggedLines.has(wait.line)) this.#print(`${step}: ${wait.line}`);
      loggedLines.add(wait.line);
    };
    if (loggedLines.size === 0) logWait();
    else wait.timer ??= setTimeout(logWait, WAIT_LOG_DELAY_MS);
  }

  #endWait(step: string): void {
    clearTimeout(this.#waits.get(step)?.timer);
    this.#waits.delete(step);
  }
}

function formatWaits({ waits }: ProgressEvent & { type: "waiting" }): string {
  const texts = waits.map(({ object, state }) => `${object}: ${toSingleLine(state, MAX_DETAIL_LENGTH)}`);
  return `waiting for ${formatList(texts, 1, "; ")}`;
}

function formatWarning(warning: Diagnostic): string {
  const text = formatDiagnostic({ ...warning, severity: "info", message: `${warning.message} [${warning.code}]` });
  return `${isUnchecked(warning) ? "Not checked" : "Warning"}: ${text}`;
}
