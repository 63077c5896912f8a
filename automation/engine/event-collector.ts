// Converts the engine's events to OperationEvents, and collects the result. Only the engine's own texts are matched.
import type { DiagnosticEvent, EngineEvent, StepEventMetadata } from "@pulumi/pulumi/automation/index.js";
import { createError, createWarning, type Diagnostic, formatDiagnostic } from "../../lib/diagnostics.ts";
import { decodeMessages } from "../../pulumi/message-codec.ts";
import { type Message, PROTOCOL_MISMATCH_ERROR, type SavedPlan, type WriteAheadStatus } from "../../pulumi/protocol.ts";
import { DYNAMIC_TYPE_PREFIX, STEP_TYPE, type StepProperties } from "../../pulumi/stored-properties.ts";
import { getResourceName, toResourceChange } from "./resource-changes.ts";
import { createFailedResult, type OperationEvent } from "./result.ts";

/** The engine's last error, which adds nothing to the errors before it. */
const SUMMARY_ERROR = /^(update|preview|destroy) (failed|canceled)$/;
const PLUGIN_ON_PATH_WARNING = /^.*from \$PATH at.*/gm;
const PENDING_OPERATIONS_WARNING = /Attempting to deploy or update resources with \d+ pending operations/;

type ResourceStatus = "started" | "succeeded" | "failed";

export class EventCollector {
  readonly result = createFailedResult();
  readonly approvedSteps: SavedPlan["steps"] = {};
  /** The id of each stored step, by URN. */
  readonly stepIds = new Map<string, string>();
  /** The undo of each stored custom step, by URN. */
  readonly customUndos = new Map<string, { hasUndo: boolean; onDestroy?: string }>();
  /** The untyped part of the engine's log. */
  engineLog = "";
  /** The state has pending operations, all of which are on Step or Cluster resources. */
  hasOwnPendingOperations = false;
  /** Set only in an update with deferred checkpoints. */
  writeAheadStatus: WriteAheadStatus | undefined;
  readonly #operation: { verb: string; isDestroyPreview?: boolean };
  readonly #onEvent: (event: OperationEvent) => void;
  readonly #diagnosticKeys = new Set<string>();

  constructor(operation: { verb: string; isDestroyPreview?: boolean }, onEvent: (event: OperationEvent) => void) {
    this.#operation = operation;
    this.#onEvent = onEvent;
  }

  addEvent({ diagnosticEvent, resourcePreEvent, resOutputsEvent, resOpFailedEvent, summaryEvent }: EngineEvent): void {
    if (diagnosticEvent) this.addLog(diagnosticEvent);
    if (resourcePreEvent) this.#addResource(resourcePreEvent.metadata, "started");
    if (resOutputsEvent) this.#addResource(resOutputsEvent.metadata, "succeeded");
    if (resOpFailedEvent) this.#addResource(resOpFailedEvent.metadata, "failed");
    if (!summaryEvent) return;
    const counts = Object.entries(summaryEvent.resourceChanges).filter(([op]) => op !== "same" && op !== "read");
    this.result.changes = Object.fromEntries(counts);
  }

  addLog({ message: log, severity, urn }: Pick<DiagnosticEvent, "message" | "severity" | "urn">): void {
    // The log of an upstream provider's resource, such as the output of a command, is never decoded.
    const upstreamName =
      urn && !/(runbooks|pulumi:pulumi):[^$]*$/.test(urn.split("::")[2] ?? "") ? getResourceName(urn) : undefined;
    const messages = upstreamName ? [] : decodeMessages(log);
    // The engine's type omits this severity.
    const isDebug = String(severity) === "debug";
    // The text before a frame repeats the message for readers of the engine's own log.
    if (messages.length > 0) return isDebug ? undefined : messages.forEach((message) => this.#addMessage(message));

    const text = log.replace(PLUGIN_ON_PATH_WARNING, "").trimEnd();
    this.engineLog += `${text}\n`;
    if (!text || isDebug) return;
    const message = upstreamName ? `${upstreamName}: ${text}` : text;
    if (severity === "error") this.#addEngineError(message.trim().replace(/^error: /, ""), upstreamName);
    else if (severity !== "warning") this.#onEvent({ type: "log", text: message });
    else if (listsOnlyOwnPendingOperations(text)) this.hasOwnPendingOperations = true;
    else this.addDiagnostic(createWarning("engine/warning", message, undefined, upstreamName));
  }

  /** Ignores a duplicate, because the engine repeats an error for each resource that the error has stopped. */
  addDiagnostic(diagnostic: Diagnostic): void {
    const key = `${diagnostic.severity} ${formatDiagnostic(diagnostic)}`;
    if (this.#diagnosticKeys.has(key)) return;
    this.#diagnosticKeys.add(key);
    this.result.diagnostics.push(diagnostic);
    if (diagnostic.severity === "warning") this.#onEvent({ type: "diagnostic", diagnostic });
  }

  #addMessage(message: Message | undefined): void {
    if (!message) return this.addDiagnostic(PROTOCOL_MISMATCH_ERROR);
    if (message.type === "writeAhead") return void (this.writeAheadStatus = message.code);
    if (message.type === "progress") return this.#onEvent(message);
    if (message.type === "diagnostics")
      return message.diagnostics.forEach((diagnostic) => this.addDiagnostic(diagnostic));
    const { text, steps, approvals } = message;
    this.result.steps.push(...steps);
    Object.assign(this.approvedSteps, approvals);
    if (!text) return;
    (this.result.planTexts ??= []).push(text);
    this.#onEvent({ type: "plan", text, steps });
  }

  #addEngineError(message: string, object?: string): void {
    // The engine ends the run on a reference to a missing stack, before the program can report the reference.
    const stack = /unknown stack "([^"]+)"/.exec(message)?.[1];
    if (stack) {
      const cause = `This stack reads the outputs of ${stack}, which does not exist in this backend.`;
      const hint = "Correct fromStack, or run up on that stack first. A destroy with --skip-preview does not read it.";
      this.addDiagnostic(createError("engine/referenced-stack-missing", cause, hint, stack));
    } else if (!SUMMARY_ERROR.test(message)) {
      this.addDiagnostic({ code: "engine/failed", severity: "error", object, message });
    }
  }

  #addStoredStep(urn: string, outputs: unknown): void {
    const { step, hasUndo, onDestroy } = Object(outputs) as Partial<StepProperties>;
    if (typeof step === "string") this.stepIds.set(urn, step);
    if (hasUndo !== undefined) this.customUndos.set(urn, { hasUndo, onDestroy });
  }

  #addResource(resource: StepEventMetadata, status: ResourceStatus): void {
    const { verb, isDestroyPreview } = this.#operation;
    const { op, urn, type, old } = resource;
    this.result.stack ??= /^urn:pulumi:(.*?)::/.exec(urn)?.[1];
    if (status === "succeeded" && type === "pulumi:pulumi:Stack" && verb === "up")
      this.result.outputs = resource.new?.outputs;
    if (type === STEP_TYPE) this.#addStoredStep(urn, old?.outputs);

    // The preview of a destroy runs the program as usual, so the state determines which resources would be deleted.
    const isDestroyed = isDestroyPreview && !type.startsWith(DYNAMIC_TYPE_PREFIX);
    const change = toResourceChange(isDestroyed ? { ...resource, op: old ? "delete" : "same" } : resource);
    if (status === "started" && change) this.result.resources.push(change);
    if (verb !== "preview" && this.writeAheadStatus !== "recordOnly")
      this.#reportProgress(resource, status, change !== undefined && op !== "replace");
  }

  #reportProgress({ op, urn, type }: StepEventMetadata, status: ResourceStatus, isChange: boolean): void {
    const isRunning = type.startsWith(DYNAMIC_TYPE_PREFIX)
      ? type === STEP_TYPE && (op === "create" || op === "update")
      : op === "create-replacement" || isChange;
    if (!isRunning) return;
    const name = getResourceName(urn);
    if (status === "started") return this.#onEvent({ type: "resourceStarted", name });
    const isDeleted = status === "succeeded" && op === "delete";
    this.#onEvent({ type: "resourceFinished", name, status: isDeleted ? "deleted" : status });
  }
}

function listsOnlyOwnPendingOperations(warning: string): boolean {
  const urns = warning.match(/urn:pulumi:.*/g) ?? [];
  return PENDING_OPERATIONS_WARNING.test(warning) && urns.every((urn) => urn.includes(DYNAMIC_TYPE_PREFIX));
}
