// Plans a procedure's `drain`: the cordon, the surges, and the evictions.
import { POD } from "../../kubernetes/kinds.ts";
import { findStatusCondition, getDisplayName, isTerminating } from "../../kubernetes/objects.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { type ChangeAllowance, type TemporaryOverride, toObjectFields } from "../../reconciler/change.ts";
import { hasOverride } from "../../reconciler/overrides.ts";
import { createDeferrableError, createNote, mergePlans, type Plan, type Wait } from "../../reconciler/plan.ts";
import type { TaskContext, TaskPlan } from "../task.ts";
import { checkBudgets, checkFailedEvictions, checkLosses, checkSkippedSurges } from "./checks.ts";
import { planEvictions } from "./evictions.ts";
import { CORDON_PATCH, type DrainObservation, type DrainState, getSelection } from "./observe.ts";
import { isCordoned, type Node, type Pod } from "./pods.ts";
import type { DrainSpec } from "./schema.ts";
import { buildSurgeWait, planSurge } from "./surge.ts";

const CORDON_OVERRIDE = "cordon";
/** The error of a comparison between a `creationTimestamp`, in whole seconds, and the estimated clock of the cluster. */
const CLOCK_ERROR_MS = 4000;
const UID_PREFIX_LENGTH = 8;

export function planDrain(
  spec: DrainSpec,
  observation: DrainObservation,
  context: TaskContext<DrainState>,
): TaskPlan<DrainState> {
  const { node, budgets, now } = observation;
  const scope = `drain ${spec.node}`;
  const allowances = [buildAllowance(spec, scope)];
  if (!node) {
    const hint = `Correct ${context.entry}.node.`;
    const error = createDeferrableError(
      "drain/node-not-found",
      observation.notFoundMessage ?? "",
      hint,
      `Node ${spec.node}`,
    );
    return { allowances, diagnostics: [error] };
  }
  const pods = observation.pods.filter((pod) => getRemainingWaitMs(spec, pod, now) > 0);
  const surges = observation.surges.filter(({ skipReason }) => !skipReason);
  const surgeWaits = surges.flatMap((surge) => {
    const wait = buildSurgeWait(surge, now);
    return wait ? { uid: surge.pod.metadata.uid, wait } : [];
  });
  const blockers = new Map(surgeWaits.map(({ uid, wait }) => [uid, `needs a second pod of ${wait.object}`]));
  const evictions = planEvictions(pods, { ...spec, scope, isCordoned: isCordoned(node), budgets, blockers });
  const diagnostics = [
    ...checkLosses(spec, pods, context.entry),
    // While pods are being replaced, a budget can count fewer pods than it will have.
    ...(context.isPreview ? checkBudgets(spec, observation, context.entry) : []),
    ...checkSkippedSurges(observation),
    ...checkFailedEvictions(context.history),
    ...observation.dryRunErrors.flatMap((error) => error.diagnostics),
  ];
  const plan = mergePlans(planCordon(node, scope), ...surges.map((surge) => planSurge(surge, scope)), {
    actions: evictions.actions.map((action) => ({ ...action, mayFail: true })),
    waits: [...surgeWaits.map(({ wait }) => wait), ...evictions.waits, ...listTerminationWaits(spec, node, pods, now)],
    allowances,
    diagnostics,
  });
  return { ...plan, state: isCordoned(node) && !context.isPreview ? buildState(observation, context) : undefined };
}

function buildAllowance({ node, disableEviction, surge }: DrainSpec, scope: string): ChangeAllowance {
  const access = disableEviction ? { verb: "delete" } : { verb: "create", subresource: "eviction" };
  return {
    scope,
    text: `${disableEviction ? "delete" : "evict"} the pods that move to ${node} before its cordon${surge ? ", with a surge" : ""}`,
    requiredAccess: [{ ...POD, ...access }],
  };
}

function planCordon(node: Node, scope: string): Partial<Plan> {
  const object = getDisplayName(node);
  if (isCordoned(node) && !hasOverride(node, CORDON_OVERRIDE))
    return { diagnostics: [createNote("keep", `${object} is already cordoned, and stays cordoned.`, object)] };
  const cordon: TemporaryOverride = {
    verb: "hold",
    ...toObjectFields(node),
    reason: "cordon (spec.unschedulable: false → true)",
    scope,
    target: node,
    name: CORDON_OVERRIDE,
    isDue: true,
    patch: CORDON_PATCH,
    restore: { spec: { unschedulable: null } },
    expectedFields: [[["spec", "unschedulable"], true]],
  };
  return { overrides: [cordon] };
}

/** The time until `skipWaitForDeleteTimeout` applies to `pod`. `deletionTimestamp` is the end of the grace period. */
function getRemainingWaitMs({ skipWaitForDeleteTimeout }: DrainSpec, { metadata }: Pod, now: number): number {
  if (!skipWaitForDeleteTimeout || !metadata.deletionTimestamp) return Infinity;
  return Date.parse(metadata.deletionTimestamp) + toMilliseconds(skipWaitForDeleteTimeout) - now;
}

function listTerminationWaits(spec: DrainSpec, node: Node, pods: Pod[], now: number): Wait[] {
  if (!pods.some(isTerminating)) return [];
  const object = getDisplayName(node);
  if (spec.skipWaitForDeleteTimeout) {
    const requeueAfterMs = Math.min(...pods.map((pod) => getRemainingWaitMs(spec, pod, now)));
    return [{ object, state: "has terminating pods within skipWaitForDeleteTimeout", requeueAfterMs }];
  }
  if (findStatusCondition(node, "Ready")?.status === "True") return [];
  return [{ object, state: "not ready, so its pods may never terminate; see skipWaitForDeleteTimeout" }];
}

function buildState({ pods, newRecords, now }: DrainObservation, context: TaskContext<DrainState>): DrainState {
  const createdBefore = now - CLOCK_ERROR_MS;
  const uidPrefixes = pods
    .filter(({ metadata }) => Date.parse(metadata.creationTimestamp) >= createdBefore)
    .map(({ metadata }) => metadata.uid.slice(0, UID_PREFIX_LENGTH));
  return {
    selection: getSelection(context) ?? { runId: context.history.runId, createdBefore, uidPrefixes },
    workloads: [...(context.state?.workloads ?? []), ...newRecords],
  };
}
