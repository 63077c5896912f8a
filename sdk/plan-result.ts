// Converts the result of a `plan` function to a validated plan.
import { suggestKey } from "../config/schema.ts";
import { APPLICATION, DEPLOYMENT } from "../kubernetes/kinds.ts";
import { getApiGroup } from "../kubernetes/objects.ts";
import { isPlainObject } from "../lib/plain-object.ts";
import { isWrite, VERBS } from "../reconciler/change.ts";
import { hasWork, mergePlans, type Plan } from "../reconciler/plan.ts";
import { assertJson, getTypeName, InvalidResultError } from "./invalid-result.ts";
import type { BuildContext, PlanPart, StepFunctions } from "./types.ts";

const CHANGE_FIELDS = { verb: "string", object: "string", reason: "string", isDue: "boolean" };
/** The required fields of the items of each list of a plan. */
const ITEM_FIELDS = {
  actions: CHANGE_FIELDS,
  overrides: {
    ...CHANGE_FIELDS,
    name: "string",
    target: "object",
    patch: "object",
    restore: "object",
    expectedFields: "array",
  },
  waits: { object: "string", state: "string" },
  diagnostics: { code: "string", severity: "string", message: "string" },
  allowances: { scope: "string", text: "string" },
  claims: {},
};
const PLAN_KEYS = [...Object.keys(ITEM_FIELDS), "outputs", "statusRefresh"];
const DIAGNOSTIC_CODE = /^[\w-]+\/[\w./-]+$/;

export function buildPlan(result: unknown, context: BuildContext): Plan<unknown> {
  if (result == null || typeof result === "boolean")
    throw new InvalidResultError(`${result}. Return [] if there is nothing to do, and check for a missing return.`);
  const items = [result].flat(Infinity).filter(Boolean);
  const parts = items.map((item) => toPartialPlan(item, context));
  const plan = mergePlans(...parts);
  const secrets = parts.map(({ outputs }) => outputs?.secrets).filter(isPlainObject);
  if (plan.outputs && secrets.length > 1)
    plan.outputs.secrets = Object.fromEntries(secrets.flatMap((values) => Object.entries(values)));
  for (const [key, fields] of Object.entries(ITEM_FIELDS))
    plan[key as keyof typeof ITEM_FIELDS].forEach((item, index) => checkItem(item, key, index, fields));
  assertJson(plan.outputs, "outputs");
  return plan;
}

/** An override counts as work, so a step whose plan kept one would never end. */
export function omitUnusedOverrides(plan: Plan<unknown>): Plan<unknown> {
  const reduced = { ...plan, overrides: plan.overrides.filter(({ isAuxiliary }) => !isAuxiliary) };
  return hasWork(reduced) ? plan : reduced;
}

function toPartialPlan(item: unknown, context: BuildContext): Partial<Plan<unknown>> {
  if (item instanceof Promise) {
    // The error below replaces the rejection, which would otherwise end the process before overrides are restored.
    item.catch(() => {});
    throw new InvalidResultError("a Promise. The function must be synchronous: move each await to observe.");
  }
  if (!isPlainObject(item))
    throw new InvalidResultError(`expected the result of a builder such as planPatch, received ${getTypeName(item)}.`);
  if (typeof item.build === "function") return (item as unknown as PlanPart).build(context);
  const keys = Object.keys(item);
  // The planners of built-in sections return their own fields next to those of a plan.
  const isCompletePlan = Object.keys(ITEM_FIELDS).every((key) => keys.includes(key));
  const unknownKey = isCompletePlan ? undefined : keys.find((key) => !PLAN_KEYS.includes(key));
  if (unknownKey !== undefined)
    throw new InvalidResultError(`${unknownKey} is not a key of a plan. ${suggestKey(unknownKey, PLAN_KEYS)}`);
  return item;
}

function checkItem(item: unknown, key: string, index: number, fields: Record<string, string>): void {
  const fail = (problem: string): never => {
    throw new InvalidResultError(`${key}[${index}]${problem}.`);
  };
  if (key === "claims") return typeof item === "string" ? undefined : fail(" must be a string");
  if (!isPlainObject(item)) return fail(" must be an object");
  for (const field in fields) {
    const actual = getTypeName(item[field]);
    if (actual !== fields[field]) fail(`.${field}: expected ${fields[field]}, received ${actual}`);
  }
  if ("verb" in fields && !Object.hasOwn(VERBS, String(item.verb)))
    fail(`.verb is ${String(item.verb)}. Use one of ${Object.keys(VERBS).join(", ")}`);
  if (key !== "diagnostics") return;
  if (!DIAGNOSTIC_CODE.test(String(item.code))) fail(".code must have the form area/name, such as dns/no-zone");
  if (!/^(error|warning|info)$/.test(String(item.severity))) fail(".severity must be error, warning or info");
}

/** Throws if `plan` has a change that `step` could not make, or could not restore after a crash. */
export function checkCapabilities(
  { actions, overrides }: Plan<unknown>,
  step: Pick<StepFunctions<object>, "apply" | "isReadOnly" | "overrideKinds" | "getEndpoint"> & {
    isStandalone?: boolean;
  },
): void {
  const write = overrides[0] ?? actions.find(({ change }) => isWrite(change));
  const hasNoCluster = step.isStandalone && (overrides.length > 0 || !step.getEndpoint);
  if (write && (hasNoCluster || step.isReadOnly)) {
    const option = hasNoCluster ? "isStandalone" : "isReadOnly";
    throw new InvalidResultError(`"${write.verb} ${write.object}" writes to the cluster, but the step has ${option}.`);
  }
  const ownAction = step.apply ? undefined : actions.find(({ change, isDue }) => isDue && !isWrite(change));
  if (ownAction)
    throw new InvalidResultError(
      `"${ownAction.verb} ${ownAction.object}" needs an apply function, which the step lacks.`,
    );
  const kinds = [APPLICATION, DEPLOYMENT, ...(step.overrideKinds ?? [])];
  const unlisted = overrides.find(
    ({ target }) => !kinds.some((kind) => kind.kind === target.kind && getApiGroup(kind) === getApiGroup(target)),
  );
  if (!unlisted) return;
  const { apiVersion, kind } = unlisted.target;
  throw new InvalidResultError(
    `a later run could not find the override of ${unlisted.object}. Add ${JSON.stringify({ apiVersion, kind })} to the step's overrideKinds.`,
  );
}
