// The entry of a stack as which a test runs a step.
import { type DeclaredStep, listEntrySteps } from "../reconciler/planner.ts";
import type { StepDefinition } from "../sdk/types.ts";

/** The steps of the entry `NAME.test` with `config`. Throws a RunbookError if `config` is invalid. */
export async function resolveTestEntry(definition: StepDefinition, config: unknown): Promise<DeclaredStep[]> {
  const entry = `${definition.name}.test`;
  const isSecret = definition.containsSecret?.(config) ?? false;
  const args = await definition.resolveArgs(entry, config, { isSecret, stack: "runbooks/test", stackId: "test" });
  return listEntrySteps(entry, definition.stepKeys, definition, { args, after: [] });
}
