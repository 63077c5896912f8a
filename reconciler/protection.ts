// Pulumi's own `protect` would also block a rename, which removes nothing. This check blocks only real removals.
import { createError, type Diagnostic } from "../lib/diagnostics.ts";
import { formatList } from "../lib/text.ts";
import { mergePlans } from "./plan.ts";
import type { AnyStep } from "./step.ts";

export interface UndoSubject {
  name: string;
  step: AnyStep;
  /** Set if the undo runs because the entry's subject has changed. */
  move?: [from: string, to: string];
}

/** The step's undo, which plans an error instead of any action if the entry has `protect: true`. */
export function getProtectedUndo({ name, step: { undo }, move }: UndoSubject): AnyStep | undefined {
  if (!undo) return undefined;
  const planUnlessProtected: AnyStep["plan"] = (args, observation, history) => {
    const plan = undo.plan(args, observation, history);
    if (!args.protect || plan.actions.length === 0) return plan;
    const objects = formatList([...new Set(plan.actions.map(({ object }) => object))]);
    const effect = move ? `a move to ${move[1]} would remove it from ${move[0]}` : `its undo would affect ${objects}`;
    const hint = move
      ? `Restore ${move[0]} in the config. To move the entry, first run up there with protect: false, and with retain: true to keep its objects.`
      : "To remove the objects, first run up with protect: false. To keep them, first run up with retain: true.";
    const error = createError("entry/protected", `${name} is protected, and ${effect}.`, hint, name);
    return mergePlans({ diagnostics: [error] });
  };
  return { ...undo, plan: planUnlessProtected };
}

/** The preview of a destroy plans from the config, but the destroy itself uses the state. */
export function createUnstoredError(key: "retain" | "protect", name: string): Diagnostic {
  const message = `The value of ${key} in ${name} differs from the value of the last up, which a destroy uses.`;
  return createError("entry/not-stored", message, "Run up first, or restore the previous value.", name);
}
