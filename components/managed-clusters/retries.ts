// Retry limits per object. They are lower than the reconciler's limits, which would stop the step for every cluster.
import { isDeepStrictEqual } from "node:util";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import { type Action, getWriteRequest, type PlannedChange, VERBS } from "../../reconciler/change.ts";
import type { History } from "../../reconciler/step.ts";

const MAX_ATTEMPTS = { writes: 10, deletions: 3, denials: 8 };

/** This run's attempts, by the display name of their object. */
export type AttemptsByObject = Map<string, History["attempts"]>;

/** Returns an error if this run must not attempt `action` again. */
export function checkRetryLimit(action: Action, attemptsByObject: AttemptsByObject): Diagnostic | undefined {
  const { verb, object, uid } = action;
  const attempts = attemptsByObject.get(object)?.filter((attempt) => attempt.action.verb === verb) ?? [];
  const { isDestructive } = VERBS[verb];
  if (isDestructive && verb !== "unblock" && attempts.some((attempt) => attempt.action.uid !== uid))
    return createRecreatedError(object, "Preview again.");
  if (attempts.filter(({ error }) => !error).length >= MAX_ATTEMPTS[isDestructive ? "deletions" : "writes"]) {
    const message = `Another client keeps reverting "${verb} ${object}".`;
    return createError("fleet/write-reverted", message, "Stop the controller or policy that reverts it.", object);
  }
  const denials = attempts.filter(({ error }) => error && !error.isStale && !error.isTransient);
  const lastDenial = denials.at(-1);
  if (!lastDenial || lastDenial !== attempts.at(-1)) return undefined;
  // The hub's webhook runs before the resourceVersion check, so it can deny a write that is only out of date.
  const isSameVersion = isDeepStrictEqual(getPrecondition(lastDenial.action), getPrecondition(action));
  return isSameVersion || denials.length >= MAX_ATTEMPTS.denials ? lastDenial.error?.diagnostics[0] : undefined;
}

export function createRecreatedError(object: string, hint: string): Diagnostic {
  return createError("fleet/object-recreated", `${object} was recreated during this run, and is kept.`, hint, object);
}

function getPrecondition(action: PlannedChange): unknown {
  const body = getWriteRequest(action)?.body;
  return getFieldValue(body, ["metadata", "resourceVersion"]) ?? getFieldValue(body, ["preconditions"]);
}
