// The preview of a destroy runs the program, but the destroy itself uses only the state. This module compares the two.
import { createError, createWarning, type Diagnostic } from "../lib/diagnostics.ts";
import type { NamedPlan } from "../reconciler/preflight.ts";
import { createUnstoredError } from "../reconciler/protection.ts";
import { EXPORT_FAILURE, type StackState, type StoredStep } from "./stack-state.ts";
import { isProtected } from "./stored-properties.ts";

export interface DeclaredEntry {
  name: string;
  stepNames: string[];
  /** The entry's config as JSON, which may be invalid. Undefined if the preview does not know it. */
  config?: string;
  isRetained?: boolean;
  hasUpstreamResources?: boolean;
}

/** The stored step whose undo the preview must plan in place of `config`. `compareWithState` rejects a changed `protect`. */
export async function findChangedUndo(
  entry: string,
  config: string,
  state: StackState,
): Promise<StoredStep | undefined> {
  for (const stored of await state.getEntrySteps(entry)) {
    const isChanged = stored.args !== config && !isProtectionChanged(stored.args, config);
    if (isChanged && (await stored.load()).step.undo) return stored;
  }
  return undefined;
}

/** Returns errors, and a warning if the config has changed in another way. `undoPlans` are the plans of the destroy. */
export async function compareWithState(
  entry: DeclaredEntry,
  undoPlans: NamedPlan[],
  state: StackState,
): Promise<Diagnostic[]> {
  const { name, stepNames, config, isRetained = false } = entry;
  const storedSteps = await state.getEntrySteps(name);
  if (storedSteps.length === 0) {
    const hasChanges = undoPlans.some((undo) => stepNames.includes(undo.name) && undo.plan.actions.length > 0);
    const message = `${name} is not in the stack's state, as after a first up that was killed, so a destroy would not undo it.`;
    const hint = "Run up first. To keep the entry's changes, pass --skip-preview.";
    return hasChanges ? [createError("state/entry-missing", message, hint, name)] : [];
  }
  const diagnostics: Diagnostic[] = [];
  for (const stored of storedSteps) {
    const { undo } = (await stored.load()).step;
    if (undo && config !== undefined && config !== stored.args)
      diagnostics.push(compareConfigs(name, stored.args, config));
    if (!undo && !entry.hasUpstreamResources) continue;
    const exported = (await state.exportResources())?.get(stored.urn);
    const message = `The stored value of retain in ${name} could not be read: ${EXPORT_FAILURE}.`;
    if (!exported)
      diagnostics.push(createError("check/unverified", message, "Run again, or pass --skip-preview.", name));
    else if (Boolean(exported.retainOnDelete) !== isRetained) diagnostics.push(createUnstoredError("retain", name));
  }
  return diagnostics;
}

function compareConfigs(name: string, storedConfig: string, config: string): Diagnostic {
  if (isProtectionChanged(storedConfig, config)) return createUnstoredError("protect", name);
  const message = `${name} has changed since its last up. This plan and the destroy use the stored config.`;
  return createWarning("state/entry-changed", message, undefined, name);
}

function isProtectionChanged(storedConfig: string, config: string): boolean {
  return isProtected(JSON.parse(storedConfig)) !== isProtected(JSON.parse(config));
}
