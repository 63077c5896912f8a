// Runs one operation on a stack, after the repairs that the engine needs in order to start.
import { getSection, loadStep } from "../../components/registry.ts";
import { createError, type Diagnostic } from "../../lib/diagnostics.ts";
import { PROTOCOL_MISMATCH_ERROR, type SavedPlan } from "../../pulumi/protocol.ts";
import { STEP_TYPE } from "../../pulumi/stored-properties.ts";
import { applyHmac, UNPLANNED_ALLOWANCE } from "../../reconciler/approval.ts";
import { getEntryName } from "../../reconciler/step.ts";
import { type Attempt, runWithDeferredCheckpoints, shouldDeferCheckpoints } from "./checkpoints.ts";
import { EventCollector } from "./event-collector.ts";
import { type EngineRun, type EngineVerb, runEngine } from "./event-stream.ts";
import { createPlanKey } from "./plan-key.ts";
import { getResourceName, type ResourceChange } from "./resource-changes.ts";
import type { OperationEvent, OperationResult } from "./result.ts";
import { findUnapprovedOperations } from "./saved-plan.ts";
import { createLockError, isStackLocked, releaseStaleLock } from "./stack-lock.ts";
import {
  classifyFailure,
  createStack,
  dropPendingOperations,
  repairFileBackend,
  type StackOptions,
} from "./workspace.ts";

export interface Operation extends Pick<EngineRun, "signal" | "flags" | "hostProgram" | "spareHosts"> {
  verb: EngineVerb;
  /** The approved plan. Only a preview can check its `operations`. */
  plan?: SavedPlan;
  isDestroyPreview?: boolean;
  /** If the stack has to be created, it also becomes the selected stack. */
  selectsNewStack?: boolean;
}

/** One `kill -9` can leave both a lock and an unreadable checkpoint. */
const MAX_REPAIR_COUNT = 2;

export async function runOperation(
  operation: Operation,
  options: StackOptions,
  onEvent: (event: OperationEvent) => void,
): Promise<OperationResult> {
  const { verb, plan, isDestroyPreview, signal, flags, hostProgram, spareHosts } = operation;
  const hmacKey = verb === "preview" ? createPlanKey() : undefined;
  const runAttempt = async (defersCheckpoints: boolean, listener: typeof onEvent): Promise<Attempt> => {
    const collector = new EventCollector(operation, listener);
    if (signal?.aborted) return { status: "interrupted", stderr: "", collector };
    const request = { approvedPlan: plan, isDestroyPreview, hmacKey, ...(defersCheckpoints && { defersCheckpoints }) };
    const run: EngineRun = {
      request,
      signal,
      flags,
      hostProgram,
      spareHosts,
      onEvent: (event) => collector.addEvent(event),
    };
    return { ...(await runEngine(verb, options, run)), collector };
  };
  const defersCheckpoints = await shouldDeferCheckpoints(operation, options);
  const runToEnd = (): Promise<Attempt> =>
    defersCheckpoints ? runWithDeferredCheckpoints(runAttempt, onEvent) : runAttempt(false, onEvent);

  let attempt = await runToEnd();
  for (let count = 0; count < MAX_REPAIR_COUNT && (await repairStack(attempt, operation, options)); count++)
    attempt = await runToEnd();
  const { status, stderr, collector } = attempt;
  if (status === "failed" && isStackLocked(stderr)) collector.addDiagnostic(createLockError(stderr, options));
  else if (status !== "succeeded") collector.addLog({ message: stderr, severity: "error" });
  if (status === "killed")
    collector.addDiagnostic(createError("engine/killed", "The Pulumi engine was killed.", "Run again to finish."));
  // A killed engine still has the stack's lock.
  if (collector.hasOwnPendingOperations && verb !== "preview" && (status === "succeeded" || status === "failed"))
    await dropPendingOperations(options);

  const { result, approvedSteps } = collector;
  result.resources = await Promise.all(result.resources.map((change) => addUndoDetails(change, collector)));
  const errors = verb === "preview" && status === "succeeded" ? checkPreview(collector, plan) : [];
  if (isDestroyPreview) await approveUndos(collector, hmacKey);
  const isSuccess = status === "succeeded" && errors.length === 0;
  return {
    ...result,
    result: status === "interrupted" ? status : isSuccess ? "succeeded" : "failed",
    diagnostics: [...result.diagnostics, ...errors],
    approvals: { steps: approvedSteps, hmacKey },
  };
}

/** Returns whether the cause of a failed attempt is removed, so that the operation can be repeated. */
async function repairStack(
  { status, stderr, collector }: Attempt,
  { verb, isDestroyPreview, selectsNewStack = false }: Operation,
  options: StackOptions,
): Promise<boolean> {
  if (status !== "failed") return false;
  if (isStackLocked(stderr)) return releaseStaleLock(stderr, options);
  const failure = classifyFailure(stderr);
  if (failure === "stackMissing" && verb !== "destroy" && !isDestroyPreview) {
    await createStack(options, { shouldSelect: selectsNewStack });
    return true;
  }
  // The failure to read a referenced stack is reported in an event.
  const isBackendCorrupt =
    failure === "emptyBackendFile" || classifyFailure(collector.engineLog) === "emptyBackendFile";
  // An update that has started to change resources is not repeated automatically.
  const isRepeatable = verb === "preview" || collector.result.resources.length === 0;
  return isBackendCorrupt && (await repairFileBackend(options)) && isRepeatable;
}

/** The program reports the plan of an undo, but nothing about a step that is only removed from state. */
async function addUndoDetails(
  change: ResourceChange,
  { stepIds, customUndos }: EventCollector,
): Promise<ResourceChange> {
  const stepId = stepIds.get(change.urn);
  if (!stepId || (change.op !== "delete" && change.op !== "replace")) return change;
  let undo = customUndos.get(change.urn);
  if (!undo) {
    if (getSection(stepId.replace(/\..*/, "")).isUpstreamOnly) return { ...change, isDestructive: false };
    const { step } = await loadStep(stepId);
    undo = { hasUndo: step.undo !== undefined, onDestroy: step.onDestroy };
  }
  const isUndone = change.isDestructive && undo.hasUndo;
  const detail = change.isDestructive && undo.onDestroy ? `: ${undo.onDestroy}` : "";
  return { ...change, isDestructive: isUndone, fate: `is ${isUndone ? "undone" : "forgotten"}${detail}` };
}

/**
 * The preview of a destroy names each plan after a step. The provider looks it up by the name of the entry's undo. An
 * entry that could not be planned gets no approval, so its undo is limited only to what it owns.
 */
async function approveUndos({ stepIds, approvedSteps }: EventCollector, hmacKey?: string): Promise<void> {
  const { getUndoName } = await import("../../reconciler/undo.ts");
  const unplannedScope = applyHmac(UNPLANNED_ALLOWANCE.scope, hmacKey);
  for (const [urn, stepId] of stepIds) {
    const name = getResourceName(urn);
    const approved = approvedSteps[name];
    if (approved && !approved.scopes.includes(unplannedScope))
      approvedSteps[getUndoName(getEntryName(name, stepId))] = approved;
  }
}

function checkPreview(
  { result: { resources }, approvedSteps }: EventCollector,
  approvedPlan?: SavedPlan,
): Diagnostic[] {
  // A program with an older version of the package ignores the request, and therefore also the approved plan.
  const hasStepChanges = resources.some(({ op, urn }) => op !== "delete" && urn.includes(STEP_TYPE));
  // Unlike `result.steps`, the approvals include the steps that only validate a config.
  if (hasStepChanges && Object.keys(approvedSteps).length === 0) return [PROTOCOL_MISMATCH_ERROR];
  return approvedPlan ? findUnapprovedOperations(approvedPlan, resources) : [];
}
