import { getErrors } from "../../reconciler/plan.ts";

/** The verbs that are due and the error codes. If no verb is due, also the waits. `done` for an empty plan. */
export function describePlan(plan) {
  const verbs = [...plan.actions, ...plan.overrides].filter(({ isDue }) => isDue).map(({ verb }) => verb);
  const waits = verbs.length > 0 ? [] : plan.waits.map(({ timeout }) => (timeout ? "wait with timeout" : "wait"));
  return [...verbs, ...getErrors(plan).map(({ code }) => code), ...waits].join(", ") || "done";
}
