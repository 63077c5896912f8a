import { type Diagnostic, getDiagnostics } from "../lib/diagnostics.ts";
import { type DeclaredStep, listEntrySteps } from "../reconciler/planner.ts";
import type { Entry } from "./entries.ts";

export interface EntryStep extends DeclaredStep {
  entry: Entry;
}

/** Validates the arguments of `entries` and returns their steps, for planning without the engine. */
export async function resolveSteps(
  entries: Entry[],
  qualifiedStackName: string,
  stackId?: string,
): Promise<{ steps: EntryStep[]; diagnostics: Diagnostic[] }> {
  const steps: EntryStep[] = [];
  const diagnostics: Diagnostic[] = [];
  const stepNamesByEntry = new Map<string, string[]>();
  const stepNamesByAfter = new Map<string[], string[]>();
  for (const entry of entries) {
    const { name, metadata, retain: isRetained } = entry;
    const { definition } = await metadata.load();
    try {
      const isSecret = definition.containsSecret?.(entry.config) ?? false;
      const args = await definition.resolveArgs(name, entry.config, {
        isSecret,
        stack: qualifiedStackName,
        stackId,
        isRetained,
      });
      const after = stepNamesByAfter.getOrInsertComputed(entry.after, (names) =>
        names.flatMap((predecessor) => stepNamesByEntry.get(predecessor) ?? []),
      );
      const entrySteps = listEntrySteps(name, metadata.steps ?? ["main"], definition, { args, after, isRetained });
      stepNamesByEntry.set(
        name,
        entrySteps.map((step) => step.name),
      );
      steps.push(...entrySteps.map((step) => ({ ...step, entry })));
    } catch (error) {
      diagnostics.push(...getDiagnostics(error));
    }
  }
  return { steps, diagnostics };
}
