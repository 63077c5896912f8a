// Plans one check: its waits, its errors and its outputs.
import { isStableBuiltInApi, type ServedKind } from "../../kubernetes/discovery.ts";
import { hasKind, isPodFinished, POD, SECRET } from "../../kubernetes/kinds.ts";
import { describeTermination, getDisplayName, getNamespacedName, isTerminating } from "../../kubernetes/objects.ts";
import type { NotReadyStatus, ObjectWithStatus } from "../../kubernetes/status/compute.ts";
import { createError } from "../../lib/diagnostics.ts";
import { isPlainObject } from "../../lib/plain-object.ts";
import { toSingleLine } from "../../lib/text.ts";
import { createDeferrableError, createNote, type Plan, type PlanDiagnostic } from "../../reconciler/plan.ts";
import { describeUnservedKind, isSecretKind } from "../targets/kind.ts";
import { listMissingNames } from "../targets/missing.ts";
import { validateName } from "../targets/syntax.ts";
import { findValues, stringifyValue } from "./json-path.ts";
import { type CheckObservation, isDeletionCheck, isNamespaceMissing } from "./observe.ts";
import { type Criteria, evaluateCriteria, type Predicate } from "./predicates.ts";
import { evaluateReadiness, hasStatusRule, mayHaveStatusRule } from "./readiness.ts";
import type { ObjectCheck } from "./resolve.ts";

export interface CheckResult extends Partial<Plan> {
  check: ObjectCheck;
  /** The objects to which the check applies. */
  members: ObjectWithStatus[];
}

const UNDISCOVERED: NotReadyStatus = { state: "InProgress", message: "not in API discovery yet" };

export function planCheck(check: ObjectCheck, observation: CheckObservation): CheckResult {
  const { servedKind, isServed, objects, notFoundMessage } = observation;
  const errors = validateCheck(check, observation);
  if (errors.length > 0) return { check, members: [], diagnostics: errors };
  if (isDeletionCheck(check)) {
    const members = objects.filter(({ metadata }) => check.targetUids?.includes(metadata.uid) ?? true);
    const diagnostics = notFoundMessage ? [createNote("status", notFoundMessage)] : [];
    const waits = members.map((object) => ({
      object: getDisplayName(object),
      state: isTerminating(object) ? describeTermination(object) : "still exists",
    }));
    return { check, members, diagnostics, waits };
  }
  if (servedKind && isServed) return planReadiness(check, servedKind, observation);
  const waits = [{ object: describeCheck(check, servedKind), state: "the cluster does not serve this kind" }];
  return { check, members: [], waits };
}

function planReadiness(check: ObjectCheck, kind: ServedKind, observation: CheckObservation): CheckResult {
  const { objects, workloads = [], undiscoveredCrds = [] } = observation;
  const { names, minCount } = check;
  const criteria = { ...check, predicates: listPredicates(check, kind) };
  const members = names.length > 0 ? objects : objects.filter((object) => isSelectionMember(object, criteria));

  const missing = listMissingNames(names, members).map((name) => describeCheck({ ...check, names: [name] }, kind));
  const waits = missing.map((object) => ({ object, state: "not found" }));
  if (names.length === 0 && members.length < minCount)
    waits.push({ object: describeCheck(check, kind), state: `${members.length} of at least ${minCount} exist` });
  const diagnostics: PlanDiagnostic[] = [];
  const addStatus = (object: string, status: NotReadyStatus | undefined): void => {
    if (status?.state === "Failed") diagnostics.push(buildTerminalError(object, status.message));
    else if (status) waits.push({ object, state: status.message });
  };
  for (const member of members) {
    const discoveryStatus = undiscoveredCrds.includes(member.metadata.name) ? UNDISCOVERED : undefined;
    addStatus(getDisplayName(member), evaluateCriteria(member, criteria) ?? discoveryStatus);
  }
  for (const workload of workloads) addStatus(getDisplayName(workload), evaluateReadiness(workload));
  return { check, members, waits, diagnostics };
}

function buildTerminalError(object: string, reason: string): PlanDiagnostic {
  const message = `${object} will not become ready: ${toSingleLine(reason)}`;
  const error = createDeferrableError("gate/terminal-state", message, "Fix the object, then run again.", object);
  // After a write to any other object, the status is still terminal when the gate starts.
  return { ...error, isResolvedBy: ({ ref }) => getDisplayName(ref) === object };
}

function listPredicates({ predicates, outputs }: ObjectCheck, kind: ServedKind): Predicate[] {
  const defaults: Predicate[] = predicates.length === 0 && hasStatusRule(kind) ? [{ type: "ready" }] : [];
  return [...defaults, ...predicates, ...Object.values(outputs).map((path): Predicate => ({ type: "jsonpath", path }))];
}

/** Excludes terminating objects, and finished pods unless the check reads only fields or `failOn` matches the pod. */
function isSelectionMember(object: ObjectWithStatus, criteria: Criteria): boolean {
  if (isTerminating(object)) return false;
  const isFinishedPod = hasKind(object, POD) && isPodFinished(object);
  if (!isFinishedPod || criteria.predicates.every(({ type }) => type === "jsonpath" || type === "create")) return true;
  return evaluateCriteria(object, { ...criteria, predicates: [] })?.state === "Failed";
}

function validateCheck(check: ObjectCheck, { servedKind, similarKind, objects }: CheckObservation): PlanDiagnostic[] {
  const error =
    (servedKind ? validateNamespace(check, servedKind) : validateUnservedKind(check, similarKind)) ??
    validateStatusRule(check, servedKind);
  if (error) return [error];
  if (!servedKind) return [];
  return listMissingNames(check.names, objects).flatMap((name) => validateName(check.entry, servedKind, name) ?? []);
}

function validateNamespace(check: ObjectCheck, kind: ServedKind): PlanDiagnostic | undefined {
  if (!isNamespaceMissing(check, kind)) return undefined;
  const object = describeCheck(check, kind);
  return createError("target/wrong-scope", `${object} needs a namespace.`, "Set namespace or allNamespaces.", object);
}

/** A CRD may add the kind later. A wait for deletion still fails, because it would pass for any misspelled kind. */
function validateUnservedKind(check: ObjectCheck, similarKind: ServedKind | undefined): PlanDiagnostic | undefined {
  const isBuiltIn = [check, similarKind].some((kind) => kind?.apiVersion && isStableBuiltInApi(kind.apiVersion));
  if (!isBuiltIn && !isDeletionCheck(check)) return undefined;
  const hint = `Correct kind.${isDeletionCheck(check) ? "" : " For a CRD that is not installed yet, give its group."}`;
  const error = createError("target/unknown-kind", describeUnservedKind(check, similarKind), hint, check.entry);
  return { ...error, warningIf: isBuiltIn || similarKind ? undefined : "deferred" };
}

function validateStatusRule(check: ObjectCheck, kind: ServedKind | undefined): PlanDiagnostic | undefined {
  const { predicates, outputs } = check;
  const needsRule =
    predicates.some(({ type }) => type === "ready") || predicates.length + Object.keys(outputs).length === 0;
  if (!needsRule || (kind ? hasStatusRule(kind) : mayHaveStatusRule(check.kind))) return undefined;
  const message = `The kind ${kind?.kind ?? check.kind} has no built-in status rule${kind ? "" : ", and the cluster does not serve it"}.`;
  const hint = `${kind ? "Add" : "Correct kind, or add"} a predicate under "for": condition=TYPE, jsonpath={.PATH}=VALUE or create.`;
  return createError("gate/no-status-rule", message, hint, describeCheck(check, kind));
}

function describeCheck(check: ObjectCheck, kind: ServedKind | undefined): string {
  const { names, selector } = check;
  const namespace = kind?.isNamespaced === false ? undefined : check.namespace;
  const kindName = kind?.kind ?? check.kind;
  return names.length > 0
    ? `${kindName} ${namespace ? `${namespace}/` : ""}${names.join(", ")}`
    : `${kindName} objects${selector ? ` with ${selector}` : ""}${namespace ? ` in ${namespace}` : ""}`;
}

/** An output is a single value if the check names one object, and otherwise a list sorted by the objects' names. */
export function collectOutputs({ check: { kind, names, outputs }, members }: CheckResult): [string, unknown][] {
  return Object.entries(outputs).map(([key, path]) => {
    const isBase64 = (object: ObjectWithStatus): boolean => hasKind(object, SECRET) && /^\W*data\b/.test(path.text);
    const values = members
      .toSorted((a, b) => (getNamespacedName(a) < getNamespacedName(b) ? -1 : 1))
      .flatMap((object) => findValues(object, path).map((value) => (isBase64(object) ? decodeData(value) : value)));
    const value = names.length === 1 && values.length === 1 ? values[0] : values;
    return [key, isSecretKind(kind) ? stringifyValue(value) : value];
  });
}

/** Decodes a Secret's `data`, or one of its values. */
function decodeData(data: unknown): unknown {
  return isPlainObject(data)
    ? Object.fromEntries(Object.entries(data).map(([key, value]) => [key, decodeData(value)]))
    : Buffer.from(String(data), "base64").toString();
}
