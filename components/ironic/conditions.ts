// Computes readiness from the conditions of the OpenStack operators.
import { describeCondition, findStatusCondition, getDisplayName } from "../../kubernetes/objects.ts";
import { findStaleStatus } from "../../kubernetes/status/compute.ts";
import { getFieldValue } from "../../lib/field-path.ts";
import type { Wait } from "../../reconciler/plan.ts";
import type { Ironic, OpenStackCondition, OpenStackObject } from "./api.ts";
import { SERVICES } from "./services.ts";

const PRIORITIES = ["False Error", "False Warning", "False Info", "Unknown", "True"];
/** The operators use the severity Error only for failures that they do not expect to recover from. */
const ERROR_TIMEOUT = { ms: 30_000, hint: "Fix the cause that the operator reports, and run again." };

/** Like `Conditions.Mirror` in lib-common: a true `Ready`, or else the most severe, then latest, then last condition. */
export function selectMirrorCondition(conditions: OpenStackCondition[]): OpenStackCondition | undefined {
  const ready = conditions.find(({ type, status }) => type === "Ready" && status === "True");
  const getRank = ({ status, severity }: OpenStackCondition): number => {
    const index = PRIORITIES.indexOf(status === "False" ? `${status} ${severity}` : String(status));
    return index < 0 ? PRIORITIES.length : index;
  };
  const getTime = ({ lastTransitionTime }: OpenStackCondition): number => Date.parse(lastTransitionTime ?? "") || 0;
  return ready ?? conditions.toReversed().sort((a, b) => getRank(a) - getRank(b) || getTime(b) - getTime(a))[0];
}

export function buildProgressCondition(message: string): OpenStackCondition {
  return { type: "Ready", status: "False", reason: "Requested", severity: "Info", message };
}

/** The result has the status True only if `Ready` is True for the current generation of `object`. */
export function getReadyCondition(object: OpenStackObject): OpenStackCondition {
  const { observedGeneration, conditions = [] } = object.status ?? {};
  const staleReason =
    observedGeneration === undefined ? "the operator has not set a status" : findStaleStatus(object)?.message;
  if (staleReason) return buildProgressCondition(staleReason);
  const isReady = findStatusCondition(object, "Ready")?.status === "True";
  // Without this filter, another true condition would outrank a false `Ready` that has no severity.
  const mirror = selectMirrorCondition(conditions.filter(({ status }) => isReady || status !== "True"));
  return mirror ? { ...mirror, ...(isReady && { reason: "Ready" }) } : buildProgressCondition("in progress");
}

/** Also requires that the status names no previous credential Secret, which it does until no pod uses that Secret. */
export function getIronicReadyCondition(ironic: Ironic | undefined): OpenStackCondition {
  if (!ironic) return { type: "Ready", status: "Unknown", reason: "Init", message: "not created yet" };
  const ready = getReadyCondition(ironic);
  const [oldSecret] = SERVICES.flatMap((service) => {
    const secretInUse = ironic.status?.[service.credentialStatusField];
    const desiredSecret = getFieldValue(ironic.spec, [...service.credentialSpecPath]);
    return secretInUse && secretInUse !== desiredSecret ? secretInUse : [];
  });
  return ready.status === "True" && oldSecret ? buildProgressCondition(`some pods still use ${oldSecret}`) : ready;
}

export function planReadyWait(object: OpenStackObject | undefined, ready: OpenStackCondition | undefined): Wait[] {
  if (!object || !ready || ready.status === "True") return [];
  const timeout = ready.severity === "Error" ? ERROR_TIMEOUT : undefined;
  return [{ object: getDisplayName(object), state: describeCondition(ready), timeout }];
}
