// Decides what the current config means for the run in the record.
import { createError, createWarning, type Diagnostic } from "../../lib/diagnostics.ts";
import { createNote, mergePlans, type Plan } from "../../reconciler/plan.ts";
import { findFinishedRun, type FinishedRun, isSameStack, type Run, type StoredRecord } from "./record.ts";
import { ownsRun, rewindRun } from "./release.ts";
import { describePosition, getCompletedStepCount, isRestoring } from "./sequence.ts";
import type { ProcedureSettings } from "./settings.ts";
import { getTask } from "./tasks.ts";

export type Resumption =
  /** The procedure has finished, or cannot continue. */
  | { type: "stop"; plan: Plan }
  /** The overrides of the recorded run must be restored before `nextRun` replaces it. */
  | { type: "release"; nextRun?: Run; reason: string }
  | { type: "continue"; run?: Run };

export function decideResumption(settings: ProcedureSettings, record: StoredRecord): Resumption {
  const { entry, digests, context } = settings;
  const { run } = record.value;
  if (run && run.digests.token !== digests.token && ownsRun(settings, run))
    return { type: "release", reason: "The unfinished run of the previous token is abandoned." };
  const finished = findFinishedRun(settings, record);
  if (finished) return { type: "stop", plan: planFinished(settings, finished) };
  if (!run) return { type: "continue" };
  if (!ownsRun(settings, run)) {
    const message = `${entry} has an unfinished run with another token or config, which the stack ${run.stack} has started.`;
    const hint = "Finish that run in that stack, or give this procedure another name.";
    return {
      type: "stop",
      plan: mergePlans({ diagnostics: [createError("ownership/conflict", message, hint, entry)] }),
    };
  }
  const diagnostics = checkConfigChanges(settings, run);
  if (diagnostics.length > 0) return { type: "stop", plan: mergePlans({ diagnostics }) };
  const updatedRun = { ...run, digests, stack: context.stack, stackId: context.stackId };
  if (run.digests.overrides === digests.overrides) return { type: "continue", run: updatedRun };
  const activeItems = rewindRun(run).activeItems.map((item) => {
    const states = Object.fromEntries(Object.entries(item.states).filter(([key]) => key.startsWith("steps.")));
    return { ...item, states };
  });
  return {
    type: "release",
    nextRun: { ...updatedRun, activeItems },
    reason: "The overrides have changed, so the previous ones are restored first.",
  };
}

function planFinished(settings: ProcedureSettings, finished: FinishedRun): Plan {
  const { entry, digests } = settings;
  const { finishedAt, itemCount, stack, config } = finished;
  if (!isSameStack(settings, finished) && config !== digests.config) {
    const message = `The stack ${stack} has run ${entry} with this token and another config, so this config has not run.`;
    const hint = "Give this procedure another name, or this stack another cluster.stateNamespace.";
    return mergePlans({ diagnostics: [createError("ownership/conflict", message, hint, entry)] });
  }
  const diagnostics = [createNote("summary", `${entry} finished for this token at ${finishedAt}.`)];
  if (!isSameStack(settings, finished)) {
    const message = `The stack ${stack} has run ${entry} with this token, so this stack does not run it.`;
    diagnostics.push(createWarning("procedure/other-stack", message, "For a separate run, use another name.", entry));
  }
  return mergePlans({ diagnostics, outputs: { finishedAt, itemCount } });
}

/** The record identifies steps by index, so a complete step and a step with a pending effect must keep theirs. */
function checkConfigChanges({ entry, digests, steps }: ProcedureSettings, run: Run): Diagnostic[] {
  const items = run.activeItems.filter((item) => !isRestoring(item));
  const completeCount = Math.max(0, ...items.map(getCompletedStepCount));
  const changedIndex = run.digests.steps
    .slice(0, completeCount)
    .findIndex((digest, index) => digest !== digests.steps[index]);
  const movedKey = items
    .flatMap(({ states }) => Object.keys(states))
    .filter((key) => key.startsWith("steps.") && !steps.some((step) => step.key === key))
    .find((key) => "listRunningWork" in getTask(key) || "apply" in getTask(key));
  const changes = [
    run.digests.forEach !== digests.forEach && "its forEach has changed",
    changedIndex >= 0 && `step ${changedIndex + 1}, which is complete, has changed or moved`,
    movedKey !== undefined &&
      `${describePosition(movedKey)}, which has started, is no longer a ${movedKey.split(".")[2]}`,
  ];
  const hint = "Undo that change to continue the run, or set a new token to start from the first step.";
  return changes.flatMap((change) =>
    change ? createError("procedure/config-changed", `${entry} is unfinished, and ${change}.`, hint, entry) : [],
  );
}
