// Parses and evaluates the items of `for` and `failOn`, which have the syntax of `kubectl wait --for`.
import {
  createInProgressStatus,
  findControllerCondition,
  findFailureCondition,
  findStaleStatus,
  findUnmetCondition,
  type NotReadyStatus,
  type ObjectWithStatus,
} from "../../kubernetes/status/compute.ts";
import { findValues, type JsonPath, parseJsonPath, stringifyValue } from "./json-path.ts";
import { evaluateReadiness } from "./readiness.ts";

export type FieldPredicate =
  { type: "condition"; condition: string; status: string } | { type: "jsonpath"; path: JsonPath; value?: string };

export type Predicate = { type: "ready" | "create" | "delete" } | FieldPredicate;

export interface Criteria {
  /** All must be true. */
  predicates: Predicate[];
  /** If any is true, the wait fails. */
  failOn: FieldPredicate[];
  /** No message may contain a field's observed or desired value. */
  redactsValues: boolean;
}

/** The path ends at the first `=` outside brackets. */
const PATH_AND_VALUE_PATTERN = /^((?:\[[^\]]*\]|[^=[])+)(?:==?(.+))?$/s;

/** Returns undefined if `text` is invalid. */
export function parsePredicate(text: string): Predicate | undefined {
  const type = text.trim().toLowerCase();
  return type === "ready" || type === "create" || type === "delete" ? { type } : parseFieldPredicate(text);
}

export function parseFieldPredicate(text: string): FieldPredicate | undefined {
  const [keyword = "", argument = ""] = text.trim().split(/=(.*)/s);
  const type = keyword.trim().toLowerCase();
  if (type === "condition") {
    const [, condition, status = "True"] = /^\s*([^=\s]+)\s*(?:=\s*(\w+))?$/.exec(argument) ?? [];
    return condition ? { type, condition: stripQuotes(condition), status } : undefined;
  }
  const [, pathText, value] = PATH_AND_VALUE_PATTERN.exec(argument) ?? [];
  if (type !== "jsonpath" || !pathText) return undefined;
  const path = parseJsonPath(stripQuotes(pathText));
  return path && { type, path, value: value && stripQuotes(value) };
}

/** A predicate that is copied from a command line to a stack file still has its shell quotes. */
function stripQuotes(text: string): string {
  return text.trim().replace(/^(["'])(.*)\1$/s, "$2");
}

/** Returns undefined if `object` meets `criteria`. */
export function evaluateCriteria(object: ObjectWithStatus, criteria: Criteria): NotReadyStatus | undefined {
  const { predicates, failOn, redactsValues } = criteria;
  const readsStatus = failOn.length > 0 || predicates.some(({ type }) => type !== "create");
  const staleStatus = readsStatus || object.metadata.deletionTimestamp ? findStaleStatus(object) : undefined;
  if (staleStatus) return staleStatus;
  const failure = failOn.map((predicate) => evaluateFailOn(object, predicate, redactsValues)).find(Boolean);
  if (failure) return failure;
  const unmet = predicates.map((predicate) => evaluatePredicate(object, predicate, redactsValues)).find(Boolean);
  if (!unmet) return undefined;
  // A terminal status ends any wait. For example, a failed Job never gets the condition Complete.
  const readiness = evaluateReadiness(object);
  return readiness?.state === "Failed" ? readiness : unmet;
}

/** Any text matches an undefined `value`. Surrounding whitespace is ignored, as by kubectl. */
function matchesValue(text: string, value: string | undefined): boolean {
  return value === undefined || text.trim() === value.trim();
}

function evaluateFailOn(
  object: ObjectWithStatus,
  predicate: FieldPredicate,
  redactsValues: boolean,
): NotReadyStatus | undefined {
  if (predicate.type === "condition") return findFailureCondition(object, predicate.condition, predicate.status);
  const { path, value } = predicate;
  if (!findValues(object, path).some((match) => matchesValue(stringifyValue(match), value))) return undefined;
  return { state: "Failed", message: `${path.text} ${value && !redactsValues ? `is ${value}` : "matches failOn"}` };
}

function evaluatePredicate(
  object: ObjectWithStatus,
  predicate: Predicate,
  redactsValues: boolean,
): NotReadyStatus | undefined {
  if (predicate.type === "ready") return evaluateReadiness(object);
  if (predicate.type === "condition") {
    const isControllerCondition = /^(reconciling|stalled)$/i.test(predicate.condition);
    const controllerStatus = isControllerCondition ? undefined : findControllerCondition(object);
    return controllerStatus ?? findUnmetCondition(object, predicate.condition, predicate.status);
  }
  if (predicate.type !== "jsonpath") return undefined;
  const { path, value } = predicate;
  const matches = findValues(object, path).map(stringifyValue);
  if (matches.length === 0) return createInProgressStatus(`${path.text} is not set`);
  const mismatch = matches.find((match) => !matchesValue(match, value));
  if (mismatch === undefined) return undefined;
  return createInProgressStatus(`${path.text} ${redactsValues ? "has another value" : `is ${mismatch}, not ${value}`}`);
}
