// One call of the library: it runs the phases on a stack, isolates the caller's callbacks, and builds the result.
import { addAbortListener } from "node:events";
import type { Stack } from "@pulumi/pulumi/automation/index.js";
import { createError, getDiagnostics } from "../../lib/diagnostics.ts";
import { type Operation, runOperation } from "../engine/operation.ts";
import { createFailedResult, type OperationEvent, type OperationResult } from "../engine/result.ts";
import { findStackFile } from "../engine/stack-file.ts";
import type { Phase, Workflow } from "../engine/workflow.ts";
import type { StackOptions } from "../engine/workspace.ts";
import type { DestroyOptions } from "./options.ts";
import { StackError, StackPlan, type StackResult, toStackResult } from "./result.ts";
import { createProgramHost, toStackOptions } from "./workspace.ts";

/** Ends the workflow after a preview that was not approved. */
class NotApprovedError extends Error {}

export class StackRun {
  readonly stackOptions: StackOptions;
  readonly #stack: Stack;
  readonly #options: DestroyOptions;
  readonly #callbackFailure = new AbortController();
  readonly #signal: AbortSignal;
  #failedCallback: string | undefined;
  #phase: Phase = "preview";
  #lastResult = createFailedResult();
  #preview: OperationResult | undefined;

  constructor(stack: Stack, options: DestroyOptions) {
    this.stackOptions = { ...toStackOptions(stack), onRepair: (text) => this.#emitEvent({ type: "repair", text }) };
    this.#stack = stack;
    this.#options = options;
    this.#signal = AbortSignal.any([this.#callbackFailure.signal, ...(options.signal ? [options.signal] : [])]);
  }

  readonly runPhase = async (phase: Phase, operation: Operation): Promise<OperationResult> => {
    const { name, workspace } = this.#stack;
    this.#phase = phase;
    if (!workspace.program && operation.verb !== "destroy" && !operation.isDestroyPreview)
      await findStackFile(this.stackOptions);
    const signal = this.#signal;
    const flags = await workspace.serializeArgsForOp(name);
    this.#lastResult = await runOperation(
      { ...operation, signal, flags, hostProgram: createProgramHost(this.#stack, signal) },
      this.stackOptions,
      // The check repeats the events of the preview.
      (event) => (phase === "check" ? undefined : this.#emitEvent(event)),
    );
    if (phase === "preview") this.#preview = this.#lastResult;
    if (this.#lastResult.result === "succeeded") await workspace.postCommandCallback(name);
    return this.#lastResult;
  };

  /** The `approve` of the workflow. The signal also ends the wait for a callback that never returns. */
  createApprover(): Workflow["approve"] {
    const { approve } = this.#options;
    if (approve === undefined) return undefined;
    return async (preview) => {
      const { promise: decision, resolve } = Promise.withResolvers<unknown>();
      using cleanup = new DisposableStack();
      cleanup.use(addAbortListener(this.#signal, () => resolve(false)));
      if (!this.#signal.aborted)
        void this.#invokeCallback("approve", () => approve(new StackPlan(this.#stack.name, preview))).then(resolve);
      if ((await decision) !== true) throw new NotApprovedError();
    };
  }

  /** Converts the outcome of `operation` to the public result, or to a StackError. */
  async complete(operation: () => Promise<OperationResult>, isApprovable = false): Promise<StackResult> {
    let isDeclined = false as boolean;
    const outcome = await operation().catch((error: unknown): OperationResult => {
      isDeclined = error instanceof NotApprovedError;
      if (isDeclined) return { ...this.#lastResult, result: this.#signal.aborted ? "interrupted" : "succeeded" };
      const diagnostics = [...this.#lastResult.diagnostics, ...getDiagnostics(error)];
      return { ...this.#lastResult, result: "failed", diagnostics };
    });
    const isSuccess = outcome.result === "succeeded";
    // The update plans again, but a destroy has only the plan of its preview.
    const planned = outcome.steps.length > 0 ? outcome : (this.#preview ?? outcome);
    const result = toStackResult(new StackPlan(this.#stack.name, planned, isApprovable && isSuccess), outcome);
    if (this.#failedCallback) {
      // The exception's message is not masked, so it is only in `cause`.
      const message = `The callback ${this.#failedCallback} threw an exception, which is the cause of this error.`;
      const error = createError("automation/callback-failed", message, "Correct the callback, then run again.");
      const diagnostics = [error, ...result.diagnostics];
      throw new StackError(
        { ...result, status: "failed", diagnostics },
        { cause: this.#callbackFailure.signal.reason },
      );
    }
    if (!isSuccess) throw new StackError(result, this.#signal.aborted ? { cause: this.#signal.reason } : undefined);
    return isDeclined ? { ...result, status: "declined" } : result;
  }

  #emitEvent(event: OperationEvent | { type: "repair"; text: string }): void {
    const { onEvent } = this.#options;
    // The callback gets a copy, so that it cannot change the result.
    if (onEvent)
      void this.#invokeCallback("onEvent", () =>
        onEvent({ ...structuredClone(event), stack: this.#stack.name, phase: this.#phase }),
      );
  }

  /** Never rejects. An exception interrupts the engine, which then restores the overrides and releases the lock. */
  async #invokeCallback(name: string, callback: () => unknown): Promise<unknown> {
    try {
      return await callback();
    } catch (error) {
      this.#failedCallback ??= name;
      this.#callbackFailure.abort(error);
      return undefined;
    }
  }
}
