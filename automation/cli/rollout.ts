// `runbook rollout`, and `runbook preview` of several stacks.
import { loadProject } from "../../config/project.ts";
import { resolveIntOrPercent } from "../../lib/int-or-percent.ts";
import { formatList } from "../../lib/text.ts";
import { EXIT_CODES, formatErrors, formatResultJson } from "../engine/result.ts";
import { renderMarkdown } from "../report/markdown.ts";
import { formatRolloutSummary, formatStackStatus } from "../report/rollout-table.ts";
import { Terminal } from "../report/terminal.ts";
import { hasSucceeded, runWaves } from "../rollout/scheduler.ts";
import { createStackRunner, getLinePrefix, type StackRunnerFlags } from "../rollout/stack-runner.ts";
import { planWaves, type WaveFlags } from "../rollout/waves.ts";
import { askYesNo, assertCanConfirm, type PromptFlags } from "./prompt.ts";
import { trapTerminationSignals } from "./termination.ts";

export interface RolloutFlags extends WaveFlags, StackRunnerFlags, PromptFlags {
  /** A count, or a percentage of the stacks. */
  maxFailures?: string;
  json?: boolean;
  markdown?: boolean;
  detailedExitCode?: boolean;
}

export async function runRollout(verb: "preview" | "up", patterns: string[], flags: RolloutFlags): Promise<number> {
  if (verb === "up") assertCanConfirm(flags);
  const project = await loadProject(flags.cwd);
  const waves = await planWaves(project, patterns, flags);
  const stacks = waves.flat().map(({ stack }) => stack);
  const terminal = new Terminal(flags);
  using termination = trapTerminationSignals();
  const { signal } = termination;
  using runner = await createStackRunner(stacks, { ...flags, cwd: project.directory }, terminal, signal);

  const isUp = verb === "up";
  const results = await runWaves({
    // A preview reads the outputs of the last update, so it does not depend on the other previews.
    waves: isUp ? waves : waves.map((wave) => wave.map((member) => ({ ...member, dependencies: [] }))),
    parallel: flags.parallel,
    maxFailures: flags.maxFailures ? resolveIntOrPercent(flags.maxFailures, stacks.length) : isUp ? 0 : Infinity,
    signal,
    run: isUp ? runner.update : runner.preview,
    preview: isUp && runner.previewsBeforeUpdate ? runner.preview : undefined,
    confirm: isUp && !flags.yes ? (wave, names) => askYesNo(`Update wave ${wave}: ${formatList(names)}`) : undefined,
    onWave(wave, names) {
      if (waves.length > 1) terminal.print(`\nWave ${wave} of ${waves.length}: ${formatList(names)}`);
    },
    onResult(stackResult) {
      const errors = new Set(stackResult.outcome && formatErrors(stackResult.outcome));
      terminal.print([...errors, formatStackStatus(verb, stackResult)].join("\n"), getLinePrefix(stackResult.stack));
    },
  });

  const rolloutStatus = signal.aborted ? "interrupted" : results.every(hasSucceeded) ? "succeeded" : "failed";
  const hint = isUp && rolloutStatus !== "succeeded" ? " Run the same command again to resume." : "";
  terminal.print(`\n${formatRolloutSummary(verb, results, terminal.columns)}${hint}`);
  if (flags.markdown) process.stdout.write(renderMarkdown(results));
  if (flags.json) console.log(formatResultJson({ result: rolloutStatus, stacks: results }));
  const hasChanges = results.some(({ status }) => status === "changed");
  return rolloutStatus === "succeeded" && flags.detailedExitCode && hasChanges
    ? EXIT_CODES.changes
    : EXIT_CODES[rolloutStatus];
}
