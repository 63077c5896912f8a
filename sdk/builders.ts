// Builders for external changes, waits, diagnostics and outputs.
import { isDeepStrictEqual } from "node:util";
import { getDisplayName, type ObjectRef } from "../kubernetes/objects.ts";
import type { ObjectWithStatus } from "../kubernetes/status/compute.ts";
import { createError, createWarning, type DiagnosticCode, toWarning } from "../lib/diagnostics.ts";
import { memoizeByIdentity } from "../lib/memoize.ts";
import { evaluateReadiness, hasStatusRule } from "../operations/wait/readiness.ts";
import { computeDigest } from "../reconciler/approval.ts";
import { isWrite, type Verb } from "../reconciler/change.ts";
import { hasOverride } from "../reconciler/overrides.ts";
import { createDeferrableError, hasWork, mergePlans, type Plan, postponePlan } from "../reconciler/plan.ts";
import { assertJson, InvalidResultError } from "./invalid-result.ts";
import { buildPlan } from "./plan-result.ts";
import type { ChangeOf, Falsy, PlanPart, PlanResult } from "./types.ts";

const POLL_INTERVAL_MS = 1000;
const EXTERNAL_VERBS = [
  "create",
  "patch",
  "delete",
  "replace",
  "rotate",
  "run",
  "restart",
  "start",
  "write",
] as const satisfies Verb[];

const getArgsDigest = memoizeByIdentity((args: object) =>
  computeDigest({ ...args, timeout: undefined, $entry: undefined }),
);

export interface ExternalChange<Change> {
  /** Selects the heading in the preview. `delete`, `replace`, `rotate` and `run` count as destructive. */
  verb: (typeof EXTERNAL_VERBS)[number];
  /** The display name of the changed resource, such as `DNS record shop.example.com`. */
  object: string;
  /** For the reviewer of the plan, such as `10.0.0.1 → 10.0.0.2`. */
  reason: string;
  /** The JSON that `apply` receives. It must be the same in a preview and in `up`. */
  change: Change;
}

/**
 * Plans a change outside Kubernetes, which the step's `apply` makes. A run applies it at most once: if a later plan
 * still has it, as with an eventually consistent API, the step waits. An approved plan binds `change` and the config.
 *
 * @example
 * ```ts
 * planChange({ verb: "create", object: `DNS record ${name}`, reason: `A ${address}`, change: { name, address } });
 * ```
 */
export function planChange<const Change>({ verb, object, reason, change }: ExternalChange<Change>): PlanPart<Change> {
  return {
    build({ history, args }) {
      if (!EXTERNAL_VERBS.includes(verb))
        throw new InvalidResultError(`verb must be one of ${EXTERNAL_VERBS.join(", ")}.`);
      if (change === undefined) throw new InvalidResultError(`change is required for "${verb} ${object}".`);
      assertJson(change, "change");
      if (isWrite(change))
        throw new InvalidResultError("change.ref is an object, which marks a request to the cluster. Rename that key.");
      // `apply` also receives the arguments, which may select the system that it changes.
      const values = { "the change": change, "the entry's config": getArgsDigest(args) };
      const isApplied = history.attempts.some(
        ({ action }) => action.object === object && action.verb === verb && isDeepStrictEqual(action.values, values),
      );
      const state = `"${verb}" was applied, but observe does not show its effect`;
      return {
        actions: isApplied ? [] : [{ verb, object, reason, isDue: true, change, values }],
        waits: isApplied ? [{ object, state, requeueAfterMs: POLL_INTERVAL_MS }] : [],
      };
    },
  };
}

/**
 * Keeps the step running. It observes again when a watched object changes, and every `pollIntervalMs` (default 1000).
 *
 * @example
 * ```ts
 * pool.healthyCount < 2 && planWait("pool web", `${pool.healthyCount} of 2 backends are healthy`);
 * ```
 */
export function planWait(object: string, state: string, options: { pollIntervalMs?: number } = {}): PlanPart {
  return { build: () => ({ waits: [{ object, state, requeueAfterMs: options.pollIntervalMs ?? POLL_INTERVAL_MS }] }) };
}

/**
 * Waits until the object `ref` exists and is ready, by the rules of `gates`. A terminal state fails the step.
 *
 * @example
 * ```ts
 * planInOrder(planPatch(deployment, { spec: { replicas: 3 } }), planReady(ref, deployment));
 * ```
 */
export function planReady(ref: ObjectRef, live: ObjectWithStatus | undefined): PlanPart {
  if (!hasStatusRule(ref))
    throw new TypeError(`${ref.kind} has no readiness rule. Use findUnmetCondition and planWait.`);
  const object = getDisplayName(ref);
  const status = live ? evaluateReadiness(live) : { state: "InProgress", message: "does not exist" };
  if (status?.state !== "Failed")
    return { build: () => ({ waits: status ? [{ object, state: status.message }] : [] }) };
  return planError("step/object-failed", `${object} has failed: ${status.message}`, "Fix the object, then run again.", {
    object,
    isDeferrable: true,
  });
}

/**
 * Fails the step. In the preflight it fails the run, before the first change of any step. With `isDeferrable`, it is
 * a warning while an earlier entry, or an earlier stage of `planInOrder`, may resolve it.
 *
 * @example
 * ```ts
 * if (!zone) return planError("dns/no-zone", `The zone ${args.zone} does not exist.`, "Create the zone first.");
 * ```
 */
export function planError(
  code: DiagnosticCode,
  message: string,
  hint: string,
  { object, isDeferrable }: { object?: string; isDeferrable?: boolean } = {},
): PlanPart {
  return {
    build: () => ({ diagnostics: [(isDeferrable ? createDeferrableError : createError)(code, message, hint, object)] }),
  };
}

/** Adds a warning to the preview. */
export function planWarning(code: DiagnosticCode, message: string, hint?: string): PlanPart {
  return { build: () => ({ diagnostics: [createWarning(code, message, hint)] }) };
}

/**
 * Sets the entry's outputs, which must be JSON. The values under the key `secrets` are encrypted.
 *
 * @example
 * ```ts
 * planOutputs({ id: record.id, secrets: { password: record.password } });
 * ```
 */
export function planOutputs(outputs: Record<string, unknown> & { secrets?: Record<string, string> }): PlanPart {
  return { build: () => ({ outputs }) };
}

/** Fails the preflight if another entry of the stack has the same claim. `planObject` and `planPatch` add their own. */
export function planClaim(claim: string): PlanPart {
  return { build: () => ({ claims: [claim] }) };
}

/**
 * Starts each stage only when the earlier stages have no work left. The preview lists all stages. Without this function,
 * the parts of a plan are applied concurrently.
 *
 * @example
 * ```ts
 * planInOrder(planObject(newRef, newObject, fields), planReady(newRef, newObject), planDelete(oldObject));
 * ```
 */
export function planInOrder<const Stages extends (PlanResult | Falsy)[]>(
  ...stages: Stages
): PlanPart<ChangeOf<Stages[number]>>;
export function planInOrder(...stages: unknown[]): PlanPart<unknown> {
  return {
    build(context) {
      const plans = stages.map((stage) => buildPlan([stage], context));
      const currentIndex = plans.findIndex((plan) =>
        hasWork({ ...plan, overrides: plan.overrides.filter(({ target, name }) => !hasOverride(target, name)) }),
      );
      return mergePlans(
        ...plans.map((plan, index) => (currentIndex >= 0 && index > currentIndex ? postponeStage(plan) : plan)),
      );
    },
  };
}

/** The earlier stages may resolve a deferrable error, such as a failed rollout that a patch repairs. */
function postponeStage(plan: Plan<unknown>): Plan<unknown> {
  const diagnostics = plan.diagnostics.map((item) => (item.warningIf === "deferred" ? toWarning(item) : item));
  return { ...postponePlan(plan), diagnostics };
}
