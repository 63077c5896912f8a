// Wraps the functions of a step: supplies their context, validates their results, and reports their exceptions.
import { addAbortListener } from "node:events";
import { createError, RunbookError } from "../lib/diagnostics.ts";
import { formatDuration, toMilliseconds } from "../lib/duration.ts";
import { encodeOwner } from "../reconciler/ownership.ts";
import { createNote, mergePlans, type Plan } from "../reconciler/plan.ts";
import type { AnyStep, History, StepArgs } from "../reconciler/step.ts";
import { buildPlan, checkCapabilities, omitUnusedOverrides } from "./plan-result.ts";
import { checkSubject, redactPlan, type SecretOptions } from "./secrets.ts";
import type { EntryIdentity, PlanContext, StepFunctions } from "./types.ts";
import { toStepError } from "./user-errors.ts";

export type EntryArgs = StepArgs & { $entry?: EntryIdentity };
type Section = SecretOptions & { name: string; isStandalone?: boolean };

/** A preview has no deadline of its own. The minimum keeps a short `timeout` from failing a slow first read. */
const MIN_OBSERVE_TIMEOUT_MS = 60_000;
/** How long `apply` may ignore an aborted signal before the overrides are restored anyway. */
const APPLY_GRACE_PERIOD_MS = 30_000;

/** A step without work, which puts its entry into state. Add an `undo` to it, and list it first in `defineSection`. */
export const ANCHOR_STEP = {
  isAnchor: true,
  isReadOnly: true,
  observe: (): Promise<void> => Promise.resolve(),
  plan: (): Plan => mergePlans(),
};

export function adaptStep(
  step: StepFunctions<object>,
  section: Section,
  { isUndo = false, isPreview = false } = {},
): AnyStep {
  const { undo, preview, cleanup, overrideKinds, hasExclusiveSubject } = step;
  const getIdentity = (args: EntryArgs): EntryIdentity => args.$entry ?? { entry: section.name, isSecret: false };
  const toError = (error: unknown, functionName: string, args: EntryArgs): unknown =>
    toStepError(error, section, functionName, getIdentity(args).entry, args);
  const guard =
    <Rest extends unknown[], Result>(functionName: string, call: (args: EntryArgs, ...rest: Rest) => Result) =>
    (args: EntryArgs, ...rest: Rest): Result => {
      try {
        return call(args, ...rest);
      } catch (error) {
        throw toError(error, functionName, args);
      }
    };
  const getContext = (args: EntryArgs, history: History): PlanContext => {
    const identity = getIdentity(args);
    return { ...history, entry: identity.entry, owner: encodeOwner(identity) };
  };

  const getSubject =
    step.getSubject && guard("getSubject", (args) => checkSubject(step.getSubject?.(args), section, args));

  const observe: AnyStep["observe"] = async (args, cache, history) => {
    const timeoutMs = Math.max(toMilliseconds(args.timeout) || 0, MIN_OBSERVE_TIMEOUT_MS);
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(createObserveTimeout(getIdentity(args), timeoutMs)), timeoutMs);
    const signal = cache.signal ? AbortSignal.any([deadline.signal, cache.signal]) : deadline.signal;
    try {
      return await raceWithAbort(step.observe(args, cache, { ...getContext(args, history), signal }), signal, 0);
    } catch (error) {
      throw signal.aborted ? signal.reason : toError(error, "observe", args);
    } finally {
      clearTimeout(timer);
    }
  };

  const plan = guard(isUndo ? "undo" : "plan", (args, observation: unknown, history: History) => {
    const claims = hasExclusiveSubject ? [`${getSubject?.(args)} (${section.name})`] : [];
    if (isUndo && claims.some((claim) => history.adoptedClaims?.includes(claim)))
      return mergePlans({ diagnostics: [createNote("keep", `${claims.join()}: another entry manages it now`)] });
    const context = { args, identity: getIdentity(args), history, isUndo, hasUndo: undo !== undefined };
    const fullPlan = buildPlan(step.plan(args, observation, getContext(args, history)), context);
    if (!isPreview) checkCapabilities(fullPlan, { ...step, isStandalone: section.isStandalone });
    const result = omitUnusedOverrides(fullPlan);
    return redactPlan(isUndo || claims.length === 0 ? result : mergePlans(result, { claims }), section, args);
  });

  const apply: AnyStep["apply"] = async (change, signal, args = { timeout: "" }) => {
    try {
      return await raceWithAbort(step.apply?.(change, signal, args), signal, APPLY_GRACE_PERIOD_MS);
    } catch (error) {
      throw signal.aborted ? error : toError(error, "apply", args);
    }
  };

  const inherited = { apply: step.apply?.bind(step), overrideKinds, getSubject, hasExclusiveSubject };
  const undoStep = typeof undo === "function" ? { observe: step.observe.bind(step), plan: undo } : undo;
  return {
    ...step,
    observe,
    plan,
    apply: step.apply && apply,
    getSubject,
    getStability: step.getStability && guard("getStability", step.getStability.bind(step)),
    undo: undoStep && adaptStep({ ...inherited, ...undoStep }, section, { isUndo: true }),
    preview: preview && adaptStep({ ...step, ...preview, preview: undefined }, section, { isUndo, isPreview: true }),
    cleanup: cleanup && (adaptStep({ overrideKinds, ...cleanup }, section) as AnyStep["cleanup"]),
  };
}

function createObserveTimeout({ entry }: EntryIdentity, timeoutMs: number): RunbookError {
  const message = `The observe function of ${entry} did not return within ${formatDuration(timeoutMs)}.`;
  return new RunbookError(
    createError("run/timeout", message, "Check the system that it reads, then run again.", entry),
  );
}

/** Rejects `gracePeriodMs` after `signal` has aborted, so that a function that ignores the signal cannot block the run. */
async function raceWithAbort<T>(result: T, signal: AbortSignal, gracePeriodMs: number): Promise<Awaited<T>> {
  const { promise, reject } = Promise.withResolvers<never>();
  let timer: NodeJS.Timeout | undefined;
  const listener = addAbortListener(signal, () => {
    timer = setTimeout(() => reject(signal.reason), gracePeriodMs);
  });
  try {
    return await Promise.race([result, promise]);
  } finally {
    listener[Symbol.dispose]();
    clearTimeout(timer);
  }
}
